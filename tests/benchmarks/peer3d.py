"""Fully 3-D ML-EM, side by side with the fastest peer that we know of.

    python tests/benchmarks/peer3d.py [target] [sizes] [memory]

The peer is written in torch, in float32 on all cores. For each view it rotates the volume with a
stored CSR matrix, multiplies by stored survival probabilities, and blurs each plane parallel to the
camera with two dense matrix products. It computes no objective, where dapsim does, and keeps its
ledger too. The two take turns, so only the ratios from one run mean anything.
"""

import resource
import statistics
import subprocess
import sys
import time
import warnings

import numpy as np
from clock import per_iteration
from rays import relative, torso, view_angles
from scipy import sparse

from dapsim.algorithms import Blur, Geometry, Method, ParallelBeam, Problem, reconstruct
from dapsim.algorithms.systems import project

TARGET = (128, 64, 120)  # size, slices and views
SIZES = ((64, 64, 96), (97, 51, 90), (127, 63, 120), (128, 128, 120), (192, 96, 120))
LARGE = (256, 160, 240)
warnings.filterwarnings("ignore", "Sparse")


def rotation(size, angle):
    """Bilinear interpolation, from [row, col] to [distance from the camera, bin]."""
    s = np.arange(size) - (size - 1) / 2
    x = s * np.cos(angle) + s[:, None] * np.sin(angle)
    y = s * np.sin(angle) - s[:, None] * np.cos(angle)
    row, col = (size - 1) / 2 - y.ravel(), (size - 1) / 2 + x.ravel()
    rows, cols = np.floor(row) + np.c_[[0, 0, 1, 1]], np.floor(col) + np.c_[[0, 1, 0, 1]]
    weights = (1 - abs(rows - row)) * (1 - abs(cols - col))
    kept = (weights > 1e-9) & (np.minimum(rows, cols) >= 0) & (np.maximum(rows, cols) < size)
    places = np.nonzero(kept)[1].astype(np.int32), (rows * size + cols)[kept].astype(np.int32)
    return sparse.csr_array((weights[kept].astype(np.float32), places), (size**2,) * 2)


def gaussians(length, sigmas):
    """A matrix for each width. Its far tails are cut, as denormal numbers would slow the peer."""
    steps = np.arange(1 - length, length)
    kernels = np.exp(-((steps / sigmas[:, None]) ** 2) / 2)
    kernels = np.where(kernels > 1e-6, kernels / kernels.sum(1, keepdims=True), 0)
    return kernels[:, np.subtract.outer(np.arange(length), np.arange(length)) + length - 1]


class Peer:
    """The image is [row * col, slice], and the data are [view, bin, slice]."""

    def __init__(self, problem):
        import torch  # here, so that the memory figure is of dapsim alone

        def tensor(values):
            return torch.tensor(np.ascontiguousarray(values), dtype=torch.float32)

        def csr(matrix):
            parts = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
            return torch.sparse_csr_tensor(*parts, matrix.shape)

        self.torch, system = torch, problem.system
        geometry, blur = system.geometry, system.blur
        size, slices, pixel = geometry.size, geometry.slices, geometry.pixel_size
        self.shape = (size, size, slices)
        loss = tensor(system.attenuation.reshape(slices, -1).T * pixel / 10)
        self.views = []
        for angle in view_angles(geometry):
            matrix = rotation(size, angle)
            turn, unturn = csr(matrix), csr(matrix.T.tocsr())
            crossed = (turn @ loss).view(self.shape)
            survival = (crossed / 2 - crossed.cumsum(0)).exp_().view(-1, slices)
            self.views.append((turn, unturn, survival))
        distances = blur.radius + pixel * (np.arange(size) - (size - 1) / 2)
        sigmas = np.maximum((blur.fwhm + blur.slope * distances) / pixel / 2.35482, 1e-3)
        self.axial = tensor(gaussians(slices, sigmas))
        self.transaxial = tensor(gaussians(size, sigmas).reshape(-1, size))
        self.transaxial_t = self.transaxial.T.contiguous()
        self.turned, self.blurred = torch.empty(size**2, slices), torch.empty(size**2, slices)
        self.counts = tensor(problem.counts.swapaxes(1, 2))
        self.scale = (1 / self.back(torch.ones_like(self.counts))).nan_to_num_(posinf=0)
        self.image = torch.ones_like(self.scale)

    def product(self, a, b):
        """By oneDNN, which is much quicker than torch's default on some processors."""
        return self.torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")

    def forward(self, image):
        torch, data = self.torch, self.torch.empty_like(self.counts)
        for out, (turn, _, survival) in zip(data, self.views, strict=True):
            self.turned.addmm_(turn, image, beta=0).mul_(survival)
            torch.bmm(self.turned.view(self.shape), self.axial, out=self.blurred.view(self.shape))
            out.copy_(self.product(self.transaxial_t, self.blurred))
        return data

    def back(self, data):
        torch, image = self.torch, self.torch.zeros_like(self.turned)
        for view, (_, unturn, survival) in zip(data, self.views, strict=True):
            spread = self.product(self.transaxial, view)
            torch.bmm(spread.view(self.shape), self.axial, out=self.turned.view(self.shape))
            image.addmm_(unturn, self.turned.mul_(survival))
        return image

    def step(self):
        ratio = (self.counts / self.forward(self.image)).nan_to_num_(posinf=0)
        self.image.mul_(self.back(ratio)).mul_(self.scale)

    def volume(self):
        return self.image.numpy().T.reshape(-1, *self.shape[:2])


def scan(size, slices, views):
    """A torso in a field 512 mm wide, seen from 250 mm."""
    activity, attenuation = torso(size, slices)
    geometry = Geometry(size, views, size, pixel_size=512 / size, slices=slices)
    system = ParallelBeam(geometry, attenuation, Blur(4, 0.05, 250))
    return Problem(system, np.random.default_rng(0).poisson(project(system, activity)))


def solve(problem, iterations, callback=None):
    method = Method("none", iterations=iterations)
    return reconstruct(problem, method, callback=callback, check_geometry=False)


def side_by_side(size, slices, views, rounds=5):
    problem = scan(size, slices, views)
    peer = Peer(problem)
    for _ in range(4):
        peer.step()
    apart = relative(peer.volume(), solve(problem, 4).image)
    theirs, ours = [], []
    for _ in range(rounds):
        start = time.perf_counter()
        peer.step()
        peer.step()
        theirs.append((time.perf_counter() - start) / 2)
        time.sleep(0.3)  # so that the peer's threads have stopped spinning
        ours.append(per_iteration(lambda tick: solve(problem, 10**4, tick), budget=1))
    peer_ms, our_ms = (1e3 * statistics.median(times) for times in (theirs, ours))
    print(
        f"{size}x{size}x{slices}, {views} views: peer {peer_ms:.0f} ms, dapsim {our_ms:.1f} ms an "
        f"iteration: {peer_ms / our_ms:.1f}x. After 4 iterations the images differ by {apart:.1%}",
        flush=True,
    )


def target():
    side_by_side(*TARGET)


def sizes():
    for size in SIZES:
        side_by_side(*size, rounds=3)


def memory():
    """In a process of its own. The peer's survival probabilities alone would take 10 GB."""
    subprocess.run([sys.executable, __file__, "large"], check=True)


def large():
    problem = scan(*LARGE)
    seconds = per_iteration(lambda tick: solve(problem, 100, tick))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    size, slices, views = LARGE
    print(f"{size}x{size}x{slices}, {views} views: {seconds:.2f} s an iteration, in {peak:.2f} GB")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["target", "sizes", "memory"]:
        {"target": target, "sizes": sizes, "memory": memory, "large": large}[part]()
