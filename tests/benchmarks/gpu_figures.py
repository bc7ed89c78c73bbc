"""Checks and times the GPU engine, beside the fast engine and the torch peers on the same device.

With no GPU it runs on the CPU at small sizes. That tests the benchmark, and says nothing of a card.
"""

import contextlib
import io
import os
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import jax
import numpy as np
import peer3d
from clock import best, per_iteration, scan, show
from manual import ROOT, run_page

import dapsim as dap
from dapsim.algorithms import Method, reconstruct
from dapsim.fast.runner import cores
from dapsim.gpu import device

STEPS = 20


class Sizes(NamedTuple):
    lattices: tuple[int, ...]
    slices: tuple[int, ...]  # with as many views
    volumes: tuple[tuple[int, int, int], ...]  # size, slices and views


ON_A_CARD = Sizes(
    (128, 256, 512, 1024, 4096), (64, 128, 256, 512), ((32, 32, 32), (64, 64, 96), (128, 128, 120))
)
ON_A_CPU = Sizes((128, 512), (64, 128), ((32, 16, 24),))


def new_array(engine="fast", threads=None):
    return dap.Array("mpp", engine=engine, threads=threads, overcommit=True)


class Lattice(NamedTuple):
    """A program of the tutorial, whose results must be equal on both engines."""

    program: dap.Program
    start: np.ndarray
    arguments: tuple
    tolerance = 0

    def result(self, array):
        return self._run(array.load(self.start))[0].read()

    def seconds(self, array):
        """A step's, with the wait for the device but no copy to the host."""
        plane = array.load(self.start)
        return best(lambda: device.wait(self._run(plane)[0].handle), 0.2) / STEPS

    def _run(self, plane):
        made = self.program(plane, *self.arguments, STEPS)
        return made if isinstance(made, tuple) else (made,)


class MlEm(NamedTuple):
    problem: object
    tolerance = 1e-4

    def result(self, array):
        return self._run(array, 4).image

    def seconds(self, array):
        return per_iteration(partial(self._run, array, 10**4))

    def _run(self, array, iterations, callback=None):
        method = Method("none", iterations=iterations)
        return reconstruct(self.problem, method, array=array, callback=callback)


def jobs(sizes):
    with contextlib.redirect_stdout(io.StringIO()):
        tutorial = run_page(ROOT / "docs" / "tutorial.md")
    soups = {n: np.random.default_rng(n).random((n, n)) < 0.3 for n in sizes.lattices}
    return [
        {f"Life {n}x{n}": Lattice(tutorial["life"], soup, ()) for n, soup in soups.items()},
        {
            f"Ising {n}x{n}": Lattice(tutorial["ising"], np.int8(2 * soup - 1), (0.4, 1))
            for n, soup in soups.items()
        },
        {f"ML-EM {n}x{n}, {n} views": MlEm(scan(n, n)) for n in sizes.slices},
        {
            f"ML-EM {n}x{n}x{slices}, {views} views": MlEm(peer3d.scan(n, slices, views))
            for n, slices, views in sizes.volumes
        },
    ]


def peer_figures(problem, ours, place):
    """The torch peer is set up on the host, and then all its tensors move to the device."""
    import peer
    import torch

    def moved(item):
        if type(item) in (list, tuple):
            return type(item)(map(moved, item))
        return item.to(place) if isinstance(item, torch.Tensor) else item

    def steps(count):
        for _ in range(count):
            solver.step()
        solver.image.ravel()[0].item()  # waits for the device

    geometry = problem.system.geometry
    if geometry.slices:
        solver = peer3d.Peer(problem)
        if place != "cpu":
            solver.product = torch.matmul  # its own is for CPUs
    else:
        solver = peer.PeerSlice(peer.PeerGeometry(geometry), problem)
    vars(solver).update({name: moved(item) for name, item in vars(solver).items()})
    steps(4)
    theirs = solver.image.cpu().numpy().T.reshape(ours.shape)
    apart = float(np.linalg.norm(theirs - ours) / np.linalg.norm(ours))
    return {"torch": 1e3 * best(partial(steps, 4)) / 4, "its image differs by": apart}


def torch_device(on_a_card):
    if not find_spec("torch"):
        return print("torch is not installed, so the peers are left out")
    import torch

    if on_a_card and not torch.cuda.is_available():
        return print("This torch cannot use the card, so the peers are left out")
    return "cuda" if on_a_card else "cpu"


def compare(name, job, place):
    """One row of the table, and whether the engines agree."""
    arrays = fast, gpu = new_array(), new_array("gpu")
    expected, start = job.result(fast), time.perf_counter()
    found, first_call = job.result(gpu), time.perf_counter() - start
    error = float(abs(found.astype(float) - expected).max() / abs(expected).max())
    same_ledger = fast.ledger.entries == gpu.ledger.entries
    slow, quick = (1e3 * job.seconds(array) for array in arrays)
    row = {"": name, "fast": slow, "gpu": quick, "fast / gpu": slow / quick}
    row |= {"first call, s": first_call, "error": error, "same ledger": same_ledger}
    if place and isinstance(job, MlEm):
        row |= peer_figures(job.problem, found, place)
        row["torch / gpu"] = row["torch"] / quick
    return row, same_ledger and error <= job.tolerance


def main():
    start = time.perf_counter()
    try:
        device.find()
    except dap.InputError:
        jax.config.update("jax_platforms", "cpu")
    on_a_card = device.find().platform == "gpu"
    print(f"Device: {device.find().device_kind}. Host cores: {cores()}. JAX {jax.__version__}")
    if not on_a_card:
        print("There is no GPU, so the sizes are small and the times say nothing of a card")

    settings = os.environ | {"JAX_PLATFORMS": "cuda" if on_a_card else "cpu"}
    line = [sys.executable, "-m", "pytest", "-q", "-k", "gpu", "tests/machine"]
    failures = ["the tests"] if subprocess.run(line, cwd=ROOT, env=settings).returncode else []

    groups, place = jobs(ON_A_CARD if on_a_card else ON_A_CPU), torch_device(on_a_card)
    for group in groups:
        compared = {name: compare(name, job, place) for name, job in group.items()}
        show("Milliseconds a step or an iteration", [row for row, _ in compared.values()])
        failures += [name for name, (_, agrees) in compared.items() if not agrees]

    counts = [count for count in (1, 2, 4, 8, 16) if count <= cores()]
    rows = [
        {"": name} | {count: 1e3 * job.seconds(new_array(threads=count)) for count in counts}
        for group in groups
        for name, job in group.items()
        if "128x128" in name or job is [*group.values()][-1]
    ]
    show("The fast engine by its number of threads: milliseconds", rows)
    print(f"\nAll this took {time.perf_counter() - start:.0f} s")
    if failures:
        sys.exit(f"The GPU engine failed: {'; '.join(failures)}")
