"""Classic workloads of array processors, each with its data and a NumPy check.

docs/library.md lists their cycles.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

import dapsim as dap

TAPS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]


def faces(x):
    """The sum of the six neighbours in a volume."""
    return x.north + x.south + x.east + x.west + x.neighbor(depth=1) + x.neighbor(depth=-1)


@dap.program(edges="cyclic", fixed=["steps"])
def heat(start, steps):
    u = dap.variable(start)
    for _ in dap.loop(steps):
        u += 0.1 * (faces(u) - 6 * u)
    return u


@dap.program(edges="cyclic", fixed=["sweeps"])
def ising(start, sweeps):
    """Metropolis at a temperature of 4. One draw serves both colours of a sweep."""
    spin, (k, i, j) = dap.variable(start), dap.coordinates(start.shape, "uint8")
    odd = (k ^ i ^ j) & 1 == 1
    for sweep in dap.loop(sweeps):
        allowance = -2 * dap.log(dap.random.uniform(start.shape, 1, sweep))
        for color in odd, ~odd:
            spin[color & (spin * faces(spin) < allowance)] = -spin
    return spin


@dap.program(edges="cyclic", fixed=["cycles"])
def multigrid(source, cycles):
    u = dap.variable(dap.zeros(source.shape))
    for _ in dap.loop(cycles):
        u.set(v_cycle(u, source, lambda x: x.north + x.south + x.east + x.west))
    return u


def v_cycle(u, source, around):
    """For -laplacian(u) = source. It takes planes, or NumPy's arrays."""
    for _ in range(2):
        u = 0.2 * u + 0.2 * (around(u) + source)
    if u.shape[0] > 2:
        residual = source + around(u) - 4 * u
        pairs = residual[::2] + residual[1::2]
        coarse = pairs[:, ::2] + pairs[:, 1::2]
        u = u + v_cycle(0 * coarse, coarse, around).repeat(2, 1).repeat(2, 0)
    for _ in range(2):
        u = 0.2 * u + 0.2 * (around(u) + source)
    return u


def convolved(x, weights, product, word):
    """A 3x3 layer. `weights[9 * c + tap]` holds one weight for each output channel."""
    total = dap.variable(dap.zeros((weights.shape[0], *x.shape[1:]), word))
    for c in dap.loop(x.shape[0]):
        channel, own = x[c], weights[:, c, None]
        for tap, step in enumerate(TAPS):
            total += product(channel.neighbor(*step), own[..., tap, None])
    return total


@dap.program
def int8_layer(x, weights):
    total = convolved(x, weights, lambda a, b: a.astype("int16") * b.astype("int16"), "int24")
    return dap.clip(total >> 9, 0, 127).astype("int8")


@dap.program
def binary_layer(x, weights):
    return convolved(x, weights, lambda a, b: a ^ b, "uint7") > 36


@dap.program(fixed=["point"])
def mandelbrot(re, im, point=None):
    """Steps before escape, up to 100. Integers have `point` bits after the binary point."""
    wide = lambda a, b: (a.astype("int32") * b >> point).astype(a.dtype)  # noqa: E731
    times, limit = (wide, 4 << point) if point else (lambda a, b: a * b, 4)
    x, y, inside = dap.variable(re), dap.variable(im), dap.variable(dap.full(re.shape, True))
    steps = dap.variable(dap.zeros(re.shape, "uint7"))
    for _ in dap.loop(100):
        xx, yy, xy = times(x, x), times(y, y), times(x, y)
        inside &= xx + yy <= limit
        steps += inside
        x.set(xx - yy + re)
        y.set(xy + xy + im)
    return steps


def numpy_faces(x):
    return sum(np.roll(x, step, axis) for axis in range(x.ndim) for step in (1, -1))


def numpy_heat(u, steps):
    for _ in range(steps):
        u = u + 0.1 * (numpy_faces(u) - 6 * u)
    return u


def numpy_ising(spin, sweeps):
    odd = np.indices(spin.shape).sum(0) % 2 == 1
    for sweep in range(sweeps):
        chance = dap.Array().run(dap.program(dap.random.uniform), spin.shape, 1, sweep).read()
        for color in odd, ~odd:
            spin = np.where(color & (chance < np.exp(-spin * numpy_faces(spin) / 2)), -spin, spin)
    return spin


def numpy_multigrid(source, cycles):
    u = np.zeros_like(source)
    for _ in range(cycles):
        u = v_cycle(u, source, numpy_faces)
    return u


def scipy_layer(x, weights):
    def output(kernels):
        pairs = zip(x.astype(int), kernels.reshape(-1, 3, 3), strict=True)
        return sum(ndimage.correlate(*pair, mode="constant") for pair in pairs)

    return np.array([output(kernels) for kernels in weights])


def scipy_binary_layer(x, weights):
    """x ^ w is w + x (1 - 2w)."""
    return scipy_layer(x, 1 - 2 * weights.astype(int)) + weights.sum((1, 2), keepdims=True) > 36


def numpy_mandelbrot(re, im, point=None):
    def times(a, b):
        return (a.astype("i4") * b >> point).astype("i2") if point else a * b

    x, y, steps = re.copy(), im.copy(), np.zeros(re.shape, int)
    for step in range(100):
        on = (steps == step) & (times(x, x) + times(y, y) <= (4 << (point or 0)))
        a, b = x[on], y[on]
        x[on], y[on] = times(a, a) - times(b, b) + re[on], 2 * times(a, b) + im[on]
        steps += on
    return steps


def noise(*shape, dtype="f4"):
    rng = np.random.default_rng(shape)
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=shape).astype(dtype)
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return rng.integers(low, high, shape, dtype, endpoint=True)


def complex_plane(n, scale=1, dtype="f4"):
    axes = np.meshgrid(np.linspace(-2, 1, n), np.linspace(-1.5, 1.5, n))
    return [(scale * axis).astype(dtype) for axis in axes]


class Workload(NamedTuple):
    program: dap.Program
    arguments: Callable  # of the length of a side
    expected: Callable

    def loaded(self, array, n):
        values = self.arguments(n)
        return [array.load(x) if isinstance(x, np.ndarray) else x for x in values]

    def cycles(self, n, machine="dap510"):
        """Those of the program alone, without loading or reading."""
        array = dap.Array(machine, engine="count")
        arguments, before = self.loaded(array, n), array.ledger
        self.program(*arguments)
        return (array.ledger - before).cycles


def routine(function, expected, *words):
    """A routine of the library on square planes of these types."""
    return Workload(
        dap.program(function),
        lambda n: [np.roll(noise(n, n, dtype=word), k) for k, word in enumerate(words)],
        expected,
    )


WORKLOADS = {
    "heat": Workload(heat, lambda n: [noise(n, n, n), 10], numpy_heat),
    "ising": Workload(ising, lambda n: [np.ones((n, n, n), "i1"), 2], numpy_ising),
    "multigrid": Workload(
        multigrid, lambda n: [noise(n, n) - noise(n, n).mean(), 5], numpy_multigrid
    ),
    "int8 layer": Workload(
        int8_layer,
        lambda n: [noise(8, n, n, dtype="i1"), noise(16, 8, 9, dtype="i1")],
        lambda x, weights: np.clip(scipy_layer(x, weights) >> 9, 0, 127),
    ),
    "binary layer": Workload(
        binary_layer,
        lambda n: [noise(8, n, n, dtype="bool"), noise(16, 8, 9, dtype="bool")],
        scipy_binary_layer,
    ),
    "mandelbrot": Workload(mandelbrot, complex_plane, numpy_mandelbrot),
    "fixed-point mandelbrot": Workload(
        mandelbrot, lambda n: [*complex_plane(n, 512, "i2"), 9], numpy_mandelbrot
    ),
    "sort": routine(lambda x: dap.sort(x, None), lambda x: np.sort(x, None), "i4"),
    "fft2": routine(
        lambda re, im: dap.fft2(dap.Complex(re, im)),
        lambda re, im: np.fft.fft2(re + 1j * im),
        *("f4", "f4"),
    ),
    "lookup": Workload(
        dap.program(dap.lookup),
        lambda n: [noise(1, 256, dtype="u1"), noise(n, n, dtype="u1")],
        np.take,
    ),
    "bincount": routine(
        lambda x: dap.bincount(x, 256), lambda x: np.bincount(x.ravel(), minlength=256), "u1"
    ),
    "histogram": routine(
        lambda x: dap.histogram(x, 64, (-4, 4)), lambda x: np.histogram(x, 64, (-4, 4))[0], "f4"
    ),
    "matmul": routine(dap.matmul, np.matmul, "f4", "f4"),
    **{
        name: routine(getattr(dap, name), getattr(np, name), "f4")
        for name in ("cumsum", "argmax", "mean", "floor", "round", "sin")
    },
}

PRESETS = ("dap510", "dap610", "icl-dap", "mpp")
GALLERY = {  # the length of a side, and the words for it
    "sort": (128, "`sort(x, None)`, `int32`"),
    "fft2": (128, "`fft2`, complex"),
    "matmul": (128, "`a @ b`"),
    "lookup": (128, "`lookup`, 256 entries, `uint8`"),
    "bincount": (128, "`bincount`, 256 values, `uint8`"),
    "histogram": (128, "`histogram`, 64 bins"),
    **{name: (128, f"`{name}`") for name in ("cumsum", "argmax", "mean", "floor", "round", "sin")},
    "heat": (64, "Heat equation, 64x64x64, 10 steps"),
    "ising": (64, "Ising model, 64x64x64, `int8`, 2 sweeps"),
    "multigrid": (128, "Multigrid, 5 V-cycles"),
    "int8 layer": (128, "3x3 convolution layer, 8 to 16 channels, `int8`"),
    "binary layer": (128, "The same layer, `bool`"),
    "mandelbrot": (128, "Mandelbrot set, 100 steps"),
    "fixed-point mandelbrot": (128, "The same set, `int16` fixed point"),
}


def gallery_row(name):
    """A line of the table in docs/library.md."""
    n, words = GALLERY[name]
    return (
        " | ".join([f"| {words}", *(f"{WORKLOADS[name].cycles(n, m):,}" for m in PRESETS)]) + " |"
    )
