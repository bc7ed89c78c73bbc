"""ML-EM with attenuation, side by side with the fastest peer that we know of.

The peer is a stored float32 system matrix, with two entries for each pixel and view, and a second
copy for its transpose. Both are CSR with 32-bit indices, and torch multiplies by them on all cores.
The slices of a volume share their indices. It computes no objective, where dapsim does, and keeps
its ledger too. The two take turns, so only the ratios from one run mean anything.
"""

import statistics
import time
import warnings
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import affine_grid, grid_sample

from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Geometry, ParallelBeam
from dapsim.algorithms.systems.views import view_angles
from dapsim.scenarios import phantoms
from dapsim.scenarios.volume import Volume, reconstruct_volume

SLICES = ((64, 64, 96), (128, 128, 192), (256, 256, 384))
warnings.filterwarnings("ignore", "Sparse")


class PeerGeometry:
    """The sparsity patterns and the rotations, which are the same for every slice."""

    def __init__(self, geometry):
        self.geometry = geometry
        size, views, bins = geometry.size, geometry.views, geometry.bins
        angles = torch.tensor(np.radians(view_angles(geometry)), dtype=torch.float32)
        cos, sin = angles.cos(), angles.sin()
        x = torch.arange(size) - (size - 1) / 2
        s = (x[None, :, None] * cos - x[:, None, None] * sin).reshape(-1, views, 1)
        s += (bins - 1) / 2 + geometry.center_offset
        hit = s.floor() + torch.arange(2)
        weights = 1 - (s - hit).abs()
        kept = (hit >= 0) & (hit < bins) & (weights > 0)
        rays = (hit.int() + bins * torch.arange(views, dtype=torch.int32)[:, None])[kept]
        starts = np.concatenate([[0], kept.sum((1, 2)).cumsum(0)]).astype(np.int32)
        place = torch.arange(views) * size**2 + torch.arange(size**2)[:, None]
        place, weights = place.int()[:, :, None].expand_as(kept)[kept], weights[kept]

        by_pixel = sparse.csr_array(
            (np.arange(len(rays), dtype=np.int32), rays.numpy(), starts), (size**2, views * bins)
        )
        self.patterns = [
            (*map(torch.from_numpy, (m.indptr, m.indices)), m.shape, weights[m.data], place[m.data])
            for m in (by_pixel.T.tocsr(), by_pixel)
        ]
        turn = torch.stack([cos, sin, 0 * cos, -sin, cos, 0 * cos], 1).reshape(views, 2, 3)
        unturn = torch.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], 1).reshape(views, 2, 3)
        self.grids = [affine_grid(m, (views, 1, size, size), False) for m in (turn, unturn)]

    def matrices(self, attenuation):
        """One slice's matrix and its transpose: rotate the map, add toward the camera, and back."""
        loss = torch.tensor(attenuation * self.geometry.pixel_size / 10, dtype=torch.float32)
        maps = loss.expand(self.geometry.views, 1, -1, -1)
        turned = grid_sample(maps, self.grids[0], align_corners=False)
        minus_path = turned.cumsum(2).neg_().add_(turned, alpha=0.5)
        survival = grid_sample(minus_path, self.grids[1], "bilinear", "border", False).exp_()
        return [
            torch.sparse_csr_tensor(
                starts, columns, survival.ravel().index_select(0, place).mul_(weights), shape
            )
            for starts, columns, shape, weights, place in self.patterns
        ]


class PeerSlice:
    def __init__(self, shared, problem):
        self.matrix, self.transpose = shared.matrices(problem.system.attenuation)
        self.counts = torch.tensor(problem.counts.ravel(), dtype=torch.float32)
        self.scale = (1 / (self.transpose @ torch.ones_like(self.counts))).nan_to_num_(posinf=0)
        self.image = torch.ones_like(self.scale)

    def step(self):
        ratio = (self.counts / (self.matrix @ self.image)).nan_to_num_(posinf=0)
        self.image.mul_(self.transpose @ ratio).mul_(self.scale)


class Timing(NamedTuple):
    setup: float  # seconds
    iteration: float
    images: np.ndarray


def time_peer(problems, iterations):
    start = time.perf_counter()
    shared = PeerGeometry(problems[0].system.geometry)
    slices = [PeerSlice(shared, problem) for problem in problems]
    ready = time.perf_counter()
    for peer in slices:  # slice by slice, which is kindest to its caches
        for _ in range(iterations):
            peer.step()
    done = time.perf_counter()
    images = np.array([peer.image.numpy() for peer in slices])
    return Timing(ready - start, (done - ready) / iterations, images)


def time_dapsim(problems, iterations):
    """Whole calls of two lengths: the slope is an iteration, and all the rest counts as set-up."""
    short, _ = _timed_reconstruction(problems, 1)
    long, images = _timed_reconstruction(problems, iterations)
    iteration = (long - short) / (iterations - 1)
    return Timing(short - iteration, iteration, np.reshape(images, (len(problems), -1)))


def _timed_reconstruction(problems, iterations):
    method = Method("none", iterations=iterations)
    counts = np.stack([problem.counts for problem in problems], axis=1)
    maps = np.stack([problem.system.attenuation for problem in problems])
    start = time.perf_counter()
    if len(problems) == 1:
        result = reconstruct(problems[0], method)
    else:
        volume = Volume(problems[0].system, counts, maps)
        result = reconstruct_volume(volume, method, independent_slices=True).whole
    return time.perf_counter() - start, result.image


def side_by_side(problems, iterations, rounds):
    """Median seconds and their ratios, and how far apart the two sides' images are."""
    # Too few iterations for noise to have taken over. They also compile our side.
    theirs, mine = (side(problems[:2], 10).images for side in (time_peer, time_dapsim))
    figures = {"images differ by": float(np.linalg.norm(theirs - mine) / np.linalg.norm(mine))}
    timings = {time_peer: [], time_dapsim: []}
    for _ in range(rounds):
        for side, results in timings.items():
            time.sleep(0.3)  # so that the other side's threads have stopped spinning
            results.append(side(problems, iterations))
    peer, ours = timings.values()
    for part in ("iteration", "setup"):
        theirs, mine = (statistics.median(getattr(t, part) for t in side) for side in (peer, ours))
        figures |= {f"peer {part}": theirs, f"dapsim {part}": mine, f"{part} ratio": theirs / mine}
    return figures


def scans(size, views, bins, slices=1):
    """Brain scans whose attenuation differs from slice to slice."""
    activity, attenuation, pixel_size = phantoms.brain(size)[:3]
    geometry = Geometry(size, views, bins, pixel_size=pixel_size)
    systems = [ParallelBeam(geometry, attenuation * (1 - k / 200)) for k in range(slices)]
    return [phantoms.simulate(s, activity, 1e6, seed=k)[0] for k, s in enumerate(systems)]


def compare_slice(size, views, bins, rounds=5):
    return side_by_side(scans(size, views, bins), max(100, 8_000_000 // size**2), rounds)


def compare_volume(slices=64, rounds=3):
    return side_by_side(scans(128, 120, 128, slices), 20, rounds)


def show(title, figures):
    print(title)
    for part in ("iteration", "setup"):
        peer, ours = (1e3 * figures[f"{side} {part}"] for side in ("peer", "dapsim"))
        ratio = figures[f"{part} ratio"]
        print(f"  {part:10} peer {peer:9.3f} ms, dapsim {ours:8.3f} ms: {ratio:5.1f}x", flush=True)
    print(f"  after 10 iterations, the images differ by {figures['images differ by']:.1%}")


def main():
    for size, views, bins in SLICES:
        show(f"{size}x{size}, {views} views, {bins} bins", compare_slice(size, views, bins))
    show("128x128, 120 views, 128 bins: 64 independent slices", compare_volume())
