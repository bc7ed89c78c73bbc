"""`python tests/benchmarks/operations.py [PART ...]` times the fast engine piece by piece.

Every figure is CPU time on one thread, so other work on the machine disturbs it little.
"""

import gc
import itertools
import operator
import os
import resource
import sys
import tempfile
import time
import timeit
from functools import partial

import numpy as np
from clock import scan, show

import dapsim as dap
from dapsim.algorithms import Method, reconstruct

SHAPE, STACK = (512, 512), (64, 64, 64)
TYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
BITS, WHOLE, REAL, NUMBER = "biu", "iu", "f", "iuf"
REDUCTIONS = {"sum": "b" + NUMBER, "cumsum": "b" + NUMBER, "max": NUMBER, "min": NUMBER}
REDUCTIONS |= {"any": "b", "all": "b"}


def same(kinds, function):
    return kinds, function, function


def method(kinds, name, *args):
    """An operation that planes and NumPy's arrays spell alike."""
    return same(kinds, lambda a, b: getattr(a, name)(*args))


# By name: the kinds of word that it takes, and the function for planes and for NumPy's arrays.
OPERATIONS = {
    **{n: same(NUMBER, getattr(operator, n)) for n in ("add", "sub", "mul", "lt", "eq")},
    **{n: same(WHOLE, getattr(operator, n)) for n in ("floordiv", "mod")},
    **{n: same(BITS, getattr(operator, n)) for n in ("and_", "xor")},
    "div": same(REAL, operator.truediv),
    "// 7": same(WHOLE, lambda a, b: a // 7),
    "neg": same(NUMBER, lambda a, b: -a),
    "abs": same(NUMBER, lambda a, b: abs(a)),
    "not": same(BITS, lambda a, b: ~a),
    ">> 2": same(WHOLE, lambda a, b: a >> 2),
    "maximum": (NUMBER, dap.maximum, np.maximum),
    "where": (NUMBER, lambda a, b: dap.where(a < b, a, b), lambda a, b: np.where(a < b, a, b)),
    "sqrt": (REAL, lambda a, b: dap.sqrt(a), lambda a, b: np.sqrt(a)),
    "log": (REAL, lambda a, b: dap.log(a), lambda a, b: np.log(a)),
    "exp": (REAL, lambda a, b: dap.exp(-a / 2), lambda a, b: np.exp(-a / 2)),
    "to float32": method("b" + NUMBER, "astype", "float32"),
    "to int32": method("b" + NUMBER, "astype", "int32"),
}


def rearranging(function):
    """NumPy only makes a view, so it is timed with the copy that a new plane is."""
    return "b" + NUMBER, lambda a, b: function(a), lambda a, b: function(a).copy()


def along_axes(ndim):
    """The operations that have a direction, for a plane or a stack."""
    found = {
        "roll": (
            "b" + NUMBER,
            lambda a, b: a.neighbor(1, 1, depth=ndim - 2, edges="cyclic"),
            lambda a, b: np.roll(a, -1, (*range(ndim),)),
        ),
        "reshape": rearranging(lambda a: a.reshape(-1, a.shape[-1] // 2)),
        "ravel": rearranging(lambda a: a.ravel()),
    }
    for order in [*itertools.permutations(range(ndim))][1:]:
        found[f"transpose{order}"] = rearranging(lambda a, order=order: a.transpose(order))
    parts = {"1:-1": slice(1, -1), **{f"::{k}": slice(None, None, k) for k in (2, 3, -1)}}
    for axis in range(ndim):
        for name, part in parts.items():
            key = (slice(None),) * axis + (part,)
            found[f"[{':, ' * axis}{name}]"] = rearranging(operator.itemgetter(key))
        found[f"repeat(2, {axis})"] = method("b" + NUMBER, "repeat", 2, axis)
    for name, kinds in REDUCTIONS.items():
        for axis in (None, *range(ndim)):
            found[f"{name}({'' if axis is None else axis})"] = method(kinds, name, axis)
    return found


def cpu_times(*calls, number=5):
    """The quickest time of each call. They take turns, to meet the same disturbances."""
    timers = [timeit.Timer(call, timer=time.thread_time) for call in calls]
    return np.min([[timer.timeit(number) for timer in timers] for _ in range(8)], 0) / number


def operations(shape=SHAPE, chosen=lambda name: True):
    def times(ours, numpys, decided_last, dtype, shape):
        data = np.random.default_rng(0).random((2, *shape))
        data = data < 0.5 if dtype.kind == "b" else (1 + 99 * data).astype(dtype)
        if decided_last:  # or NumPy would stop at the first element
            data[...] = decided_last == "all"
        array = dap.Array("mpp", threads=1)
        planes = [array.load(each, dtype.name) for each in data]
        calls = partial(dap.program(ours), *planes), partial(numpys, *data)
        np.testing.assert_allclose(calls[0]().read().ravel(), calls[1]().ravel(), 1e-4)
        return cpu_times(*calls)

    rows = []
    for name, (kinds, *functions) in (OPERATIONS | along_axes(len(shape))).items():
        if not chosen(name):
            continue
        rows.append(row := {"": name} | dict.fromkeys(TYPES, ""))
        search = name[:3] if name[:3] in ("any", "all") else None
        for dtype in map(np.dtype, TYPES):
            if dtype.kind in kinds:
                ours, numpys = times(*functions, search, dtype, shape)
                row[dtype.name] = f"{ours / numpys:.2f} ({1e6 * ours:.1f})"
    show(f"Multiples of NumPy's time at {shape} (and dapsim's microseconds)", rows)


def stacks():
    operations(STACK)


def precisions():
    def iteration(problem, bits):
        ticks, method = [], Method("none", iterations=8, precision=bits)
        array = dap.Array("mpp", threads=1)
        reconstruct(
            problem, method, array=array, callback=lambda _: ticks.append(time.thread_time())
        )
        return np.diff(ticks).min()

    rows = []
    for size in (50, 128, 200, 384):
        problem = scan(size, 96)
        times = np.min([[iteration(problem, bits) for bits in (32, 16, 24)] for _ in range(4)], 0)
        rows.append({"size": size, "16 bits": times[1] / times[0], "24 bits": times[2] / times[0]})
    show("An ML-EM iteration, as a multiple of the time at 32 bits", rows)


@dap.program
def median(x):
    """Of 9x9 neighbours, by Batcher's odd-even merge sort."""
    values = [x.neighbor(r, c) for r in range(-4, 5) for c in range(-4, 5)]
    for run in 2 ** np.arange(7):
        for gap in run >> np.arange(int(run).bit_length()):
            for i in range(gap % run, len(values) - gap):
                if (i - gap % run) // gap % 2 == 0 and i // (2 * run) == (i + gap) // (2 * run):
                    a, b = values[i], values[i + gap]
                    values[i], values[i + gap] = dap.minimum(a, b), dap.maximum(a, b)
    return values[40]


def compiling():
    data = np.random.default_rng(0).random(SHAPE, np.float32)
    x = dap.Array("mpp", threads=1).load(data)
    dap.program(lambda x: -x)(x)  # the runner is compiled once for all programs
    with tempfile.TemporaryDirectory() as os.environ["DAPSIM_CACHE"]:
        start = time.process_time()
        found = median(x).read()
        print(f"\nA 9x9 median, with an empty cache: {time.process_time() - start:.1f} s")
    del os.environ["DAPSIM_CACHE"]
    assert found[4, 4] == np.median(data[:9, :9])
    print(f"Each later call: {1e3 * cpu_times(partial(median, x), number=1)[0]:.1f} ms")


def memory(programs=1000):
    """Run this part alone, with DAPSIM_CACHE at an empty folder, and then again. Linux only."""

    def run(number):
        def chain(x):
            for bit in f"{number:010b}":
                x = x * x if bit == "1" else x + x
            return x

        dap.program(chain)(dap.Array().load(np.eye(32)))

    run(programs)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for number in range(programs):
        run(number)
    gc.collect()
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"\n{programs} distinct programs add {grown * 1024 / 1e6:.0f} MB to the peak memory")


PARTS = {part.__name__: part for part in (memory, operations, stacks, precisions, compiling)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"unknown parts {sorted(unknown)}: choose from {', '.join(PARTS)}")
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
