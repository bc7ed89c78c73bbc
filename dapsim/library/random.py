"""Per-PE random numbers, written in the language itself.

The generator is Threefry-2x32 with 20 rounds, which only adds, rotates and exclusive-ors. It has
no state: a number is a function of the element's place in the plane, a `seed`, a `counter` and a
`stream`, so it is the same on every grid, mapping and engine. Count the counter up for each new
draw, and give each use within a draw its own stream. All three are taken modulo 2**32.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral

from dapsim import dtypes
from dapsim.dtypes import DType, DTypeSpec, float32, uint32
from dapsim.language.functions import coordinates, log, sqrt
from dapsim.language.plane import Plane, as_plane
from dapsim.language.rules import checked_shape
from dapsim.language.trace import misuse

Word = Plane | int
Pair = tuple[Plane, Plane]

ROUNDS = 20
ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
KEY_PARITY = 0x1BD11BDA


def threefry(block: Pair, key: Pair) -> Pair:
    """Encipher a block of two uint32 words."""
    keys = (*key, key[0] ^ key[1] ^ KEY_PARITY)
    a, b = block[0] + keys[0], block[1] + keys[1]
    for done in range(1, ROUNDS + 1):
        turn = ROTATIONS[(done - 1) % 8]
        a = a + b
        b = (b << turn | b >> (32 - turn)) ^ a
        if done % 4 == 0:
            n = done // 4
            a, b = a + keys[n % 3], b + (keys[(n + 1) % 3] + n)
    return a, b


def bits(shape: Sequence[int], seed: Word, counter: Word, stream: Word = 0) -> Pair:
    """Two independent planes of uint32 words."""
    if not (shape := checked_shape(shape)) or math.prod(shape) > 2**32:
        raise misuse("random numbers fill a plane, a stack or a vector of up to 2**32 elements")
    place, *later = coordinates(shape, uint32)
    for length, position in zip(shape[1:], later, strict=True):
        place = place * length + position
    return threefry((place, _word(counter)), (_word(seed), _word(stream)))


def uniform(
    shape: Sequence[int], seed: Word, counter: Word, stream: Word = 0, *, dtype: DTypeSpec = float32
) -> Plane:
    """A plane of reals between 0 and 1, never either."""
    return to_uniform(bits(shape, seed, counter, stream)[0], dtype)


def normal(
    shape: Sequence[int], seed: Word, counter: Word, stream: Word = 0, *, dtype: DTypeSpec = float32
) -> Plane:
    """A plane of standard normal reals, by Box and Muller's transform."""
    radial, angular = (to_uniform(words, dtype) for words in bits(shape, seed, counter, stream))
    return sqrt(-2 * log(radial)) * _sine(math.pi * (angular - 0.5), radial.dtype)


def to_uniform(words: Plane, dtype: DTypeSpec = float32) -> Plane:
    """Random words as reals: the midpoints of as many equal parts of (0, 1) as `dtype` can hold."""
    real = dtypes.dtype(dtype)
    if real.kind != "float":
        raise misuse(f"random reals need a float type, not {real}: for integers, use random.bits")
    kept = min(real.fraction_bits, 32)
    return ((words >> (32 - kept)).astype(real) + 0.5) * 2.0**-kept


def _sine(angle: Plane, real: DType) -> Plane:
    """Taylor's series, to the precision of `real`, for angles up to a quarter turn."""
    last = next(n for n in range(3, 32, 2) if (math.pi / 2) ** n < real.epsilon * math.factorial(n))
    square, series = angle * angle, as_plane(1, real)
    for n in range(last - 2, 1, -2):
        series = 1 - series * square * (1 / (n * (n - 1)))
    return angle * series


def _word(number: Word) -> Plane:
    if isinstance(number, Plane) and number.dtype.is_integer:
        return number.astype(uint32)
    if isinstance(number, Integral):
        return as_plane(int(number) % 2**32, uint32)
    raise misuse("a seed, a counter and a stream are integers: pass 1, not 1.0")
