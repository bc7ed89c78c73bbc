"""Words that find faults in arithmetic, and the distance between floats."""

import numpy as np

from dapsim import dtypes


def float_edges(dtype, special=True):
    one, tiny, eps = 1.0, dtype.tiny, dtype.epsilon
    values = [0, one, 1 + eps, 1 - eps / 2, 2 - eps, 2, 3, 0.5, 0.75, 1.5, 0.1, eps, eps / 2, 255]
    values += [tiny, tiny * (1 + eps), tiny * (2 - eps), tiny**0.5, dtype.max, dtype.max**0.5]
    if special:
        values += [tiny * eps, tiny / 2, tiny * (1 - eps), np.inf, np.nan]
    return dtype.cast([*values, *(-np.array(values))])


def floats(rng, dtype, count, special=True):
    """Every exponent, ordinary sizes, short mantissas and long runs of ones, in equal parts."""
    kind, precision = rng.integers(4, size=count), dtype.fraction_bits
    top = 2 ** (dtype.exponent_bits - 1) - 1
    lowest = 1 - top - (precision if special else 0)
    exponent = np.where(kind == 0, rng.integers(lowest, top + 1, count), rng.integers(-6, 7, count))
    fraction = rng.integers(2**precision, size=count)
    cut = rng.integers(precision + 1, size=count)
    fraction = np.select(
        [kind == 2, kind == 3], [fraction >> cut << cut, fraction | (1 << cut) - 1], fraction
    )
    return dtype.cast(rng.choice([-1, 1], count) * np.ldexp(1 + fraction * dtype.epsilon, exponent))


def integers(rng, dtype, count):
    """Every length of magnitude, of either sign."""
    raw = rng.integers(2**64, size=count, dtype=np.uint64)
    raw >>= rng.integers(64 - dtype.bits, 64, count).astype(np.uint64)
    return dtype.cast(np.where(rng.random(count) < 0.5, raw, ~raw))


def pairs(rng, dtype, count, special=True):
    """Two operands: all pairs of edge cases, then random ones of which some nearly cancel."""
    if dtype.kind == "float":
        edges = float_edges(dtype, special)
        a, b = (floats(rng, dtype, count, special) for _ in range(2))
        nudge = rng.choice([-1, 1], count) * (1 + rng.integers(-4, 5, count) * dtype.epsilon)
        near = (rng.random(count) < 0.2) & (abs(a) > 2 * dtype.tiny) & (abs(a) < dtype.max / 2)
        b = np.where(near, dtype.cast(np.where(near, a, 0) * nudge), b)
    else:
        numbers = [0, 1, 2, 3, -1, -2, dtype.max, dtype.max - 1, dtype.min, dtype.min + 1]
        edges = dtype.cast(np.array([number % 2**64 for number in numbers], np.uint64))
        a, b = (integers(rng, dtype, count) for _ in range(2))
    if dtype == dtypes.boolean:
        return rng.random((2, count)) < 0.5
    first, second = (grid.ravel() for grid in np.meshgrid(edges, edges))
    return np.concatenate([first, a]), np.concatenate([second, b])


def ulps(got, exact, dtype):
    """Errors in units of the last place of the exact result."""
    exact = np.asarray(exact, np.longdouble)
    binade = np.ldexp(np.longdouble(0.5), np.frexp(exact)[1])
    return abs(got - exact) / (
        np.where(abs(exact) < dtype.tiny, dtype.tiny, binade) * dtype.epsilon
    )
