"""Per-PE random numbers, written in the language itself.

The functions use Threefry-2x32 with 20 rounds, which only adds, rotates and exclusive-ors. It has
no state: a number is a function of the element's place in the plane, a `seed`, a `counter` and a
`stream`, so it is the same on every grid, mapping and engine. Count the counter up for each new
draw, and give each use within a draw its own stream. All three are taken modulo 2**32.

`Lagged` is for programs that draw many times. It keeps a state, and takes far fewer cycles.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral

from dapsim import dtypes
from dapsim.dtypes import DType, DTypeSpec, float32, int32, uint32
from dapsim.language.control import loop
from dapsim.language.functions import clip, coordinates, log, sqrt, zeros
from dapsim.language.operands import as_plane, where
from dapsim.language.plane import Plane
from dapsim.language.rules import checked_shape
from dapsim.language.trace import misuse
from dapsim.language.variable import Variable, variable

Word = Plane | int
Pair = tuple[Plane, Plane]

ROUNDS = 20
ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
KEY_PARITY = 0x1BD11BDA

# x**89 + x**74 + x**51 + x**20 + 1 is primitive, so the period is a multiple of 2**89 - 1. No two
# gaps between its terms are equal, and 89 words leave room for a program in a PE of 4 Kbit.
LAGS = (20, 51, 74, 89)
KEPT = max(LAGS)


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


class Lagged:
    """An additive lagged Fibonacci generator for each element of a plane.

    A draw is x[n] = x[n - 20] + x[n - 51] + x[n - 74] + x[n - 89], modulo 2**32. The last 89 draws
    lie in a stack, so a lag is only an address and a draw costs three additions. There are four
    lags because two tie each draw to two earlier ones, which is known to bias simulations.

    Make one with `Lagged.seeded`, before the loops that draw from it. To go on in a later call,
    return its `state()` and give that to `Lagged`. A mask does not stop it: all elements advance.
    """

    def __init__(self, state: Plane) -> None:
        if not isinstance(state, Plane) or (state.dtype, state.shape[:-2]) != (uint32, (KEPT,)):
            raise misuse(
                f"Lagged takes the stack of {KEPT} uint32 planes that a generator's state() gave: "
                "to start a new one, use dap.random.Lagged.seeded(shape, seed)"
            )
        self._words = _Unmasked(variable(state).cell)
        self._oldest = _Unmasked(variable(0, int32).cell)  # the plane that the next draw replaces

    @classmethod
    def seeded(cls, shape: Sequence[int], seed: Word, stream: Word = 0) -> Lagged:
        """A new generator, whose state comes from Threefry."""
        if len(shape := checked_shape(shape)) != 2:
            raise misuse(
                f"a lagged generator's shape is (rows, cols), not {shape}: fill a stack one plane "
                "at a time in a dap.loop, and a long vector from a plane with .ravel()"
            )
        words = variable(zeros((KEPT, *shape), uint32))
        for k in loop((KEPT + 1) // 2):
            # Negative counters keep clear of the program's own draws with this seed.
            words[2 * k], words[(2 * k + 1) % KEPT] = bits(shape, seed, -1 - k, stream)
        return cls(words)

    def bits(self) -> Plane:
        """The next plane of uint32 words. The high bits are the best, so shorten them with >>."""
        first, *others = (self._words[self._place(KEPT - lag)] for lag in LAGS)
        drawn = sum(others, first)
        self._words[self._place(0)] = drawn
        self._oldest.set(self._place(1))
        return drawn

    def uniform(self, dtype: DTypeSpec = float32) -> Plane:
        """The next plane, as reals between 0 and 1, never either."""
        return to_uniform(self.bits(), dtype)

    def state(self) -> Plane:
        """A stack of the last 89 draws, oldest first, from which `Lagged` goes on."""
        ordered = variable(zeros(self._words.shape, uint32))
        for k in loop(KEPT):
            ordered[k] = self._words[self._place(k)]
        return ordered.copy()

    def _place(self, after_oldest: Word) -> Plane:
        """An index into the stack, which is a ring. The control unit would take longer over %."""
        if not self._words.is_usable:
            raise misuse(
                "this generator ended with the program, loop or mask that made it: make it before "
                "the loop or mask, or return its state() and go on with dap.random.Lagged(state)"
            )
        place = self._oldest + after_oldest
        return clip(where(place < KEPT, place, place - KEPT), 0, KEPT - 1)


class _Unmasked(Variable):
    """Written in every PE. All share one address, so none can sit a draw out."""

    def _on(self) -> None:
        return None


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
