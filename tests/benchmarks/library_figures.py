"""Remakes the figures of docs/library.md: `python tests/benchmarks/library_figures.py [PART ...]`.

The parts are `cycles`, which prints the page's table, and `speed`.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # read when NumPy loads

import sys
import time
from functools import partial

import numpy as np
import scipy.fft
from clock import show
from workloads import GALLERY, gallery_row, noise

import dapsim as dap


def cpu_times(*calls, budget=0.3):
    """The least CPU time of each call. They take turns, so that all meet the same noise."""
    times, end = [], time.process_time() + budget
    while len(times) < 5 or time.process_time() < end:
        times.append([])
        for call in calls:
            start = time.process_time()
            call()
            times[-1].append(time.process_time() - start)
    return np.min(times, 0)


def races(shape):
    """A name, the routine, NumPy's or scipy's, and the data."""
    x, other, pixels = noise(*shape), noise(*shape)[::-1].copy(), noise(*shape, dtype="u1")
    for name in ("sort", "floor", "ceil", "round", "sin", "cos", "mean", "argmax", "argmin"):
        yield name, getattr(dap, name), getattr(np, name), [x]
    for name in ("sort", "mean", "argmax"):
        for axis in range(x.ndim - (name == "sort")):
            ours, theirs = (partial(getattr(m, name), axis=axis) for m in (dap, np))
            yield f"{name}, axis {axis}", ours, theirs, [x]
    yield "sort, no axis", partial(dap.sort, axis=None), partial(np.sort, axis=None), [x]
    for name in ("fft", "ifft", "fft2", "ifft2"):
        yield name, getattr(dap, name), getattr(scipy.fft, name), [x + 1j * other]
    yield "fft2 of reals", dap.fft2, scipy.fft.fft2, [x]
    yield "matmul", dap.matmul, np.matmul, [x, other]
    yield "matmul, int32", dap.matmul, np.matmul, [pixels.astype("i4")] * 2
    for word in ("u1", "f4"):
        table = noise(256, dtype=word)
        yield f"lookup, {table.dtype}", dap.lookup, np.take, [table, pixels]
    yield "bincount", partial(dap.bincount, length=256), lambda x: np.bincount(x.ravel()), [pixels]
    ours, theirs = (partial(m.histogram, bins=256, range=(-4, 4)) for m in (dap, np))
    yield "histogram", ours, theirs, [x]


def race(name, ours, theirs, data):
    array, program = dap.Array(threads=1), dap.program(lambda *planes: ours(*planes))
    planes = [
        dap.Complex(array.load(x.real), array.load(x.imag))
        if x.dtype.kind == "c"
        else array.load(x)
        for x in data
    ]
    start = time.process_time()
    program(*planes)
    first = time.process_time() - start
    own, numpy = 1e3 * cpu_times(lambda: program(*planes), lambda: theirs(*data))
    return {
        "routine": name,
        "first call s": first,
        "ms": own,
        "NumPy ms": numpy,
        "ratio": own / numpy,
    }


def cycles():
    print(*map(gallery_row, GALLERY), sep="\n")


def speed():
    for shape in (512, 512), (64, 64, 64):
        show(f"One thread, {shape}", [race(*entry) for entry in races(shape)])


if __name__ == "__main__":
    for part in sys.argv[1:] or ["cycles", "speed"]:
        globals()[part]()
