"""Word types: what one PE holds of a plane."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dapsim.errors import InputError

EXPONENT_BITS = {16: 5, 24: 8, 32: 8, 64: 11}
FIXED_BITS = 63  # the most in a fixed-point word, as rounding takes one more


@dataclass(frozen=True)
class DType:
    """A word of `bits` bits. Integers wrap; floats are laid out as in IEEE 754."""

    kind: Literal["bool", "int", "uint", "float", "fixed", "ufixed", "route"]
    bits: int

    def __post_init__(self) -> None:
        lengths = {"bool": [1], "float": EXPONENT_BITS}.get(self.kind, range(1, 65))
        known = self.kind in ("bool", "int", "uint", "float") or isinstance(self, RouteType)
        if not known or self.bits not in lengths:
            raise _no_such_word(f"{self.kind}{self.bits}")

    def __str__(self) -> str:
        return "bool" if self.kind == "bool" else f"{self.kind}{self.bits}"

    __repr__ = __str__

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_fixed(self) -> bool:
        return self.kind in ("fixed", "ufixed")

    @property
    def raw(self) -> DType:
        """The word as the IR and the engines see it."""
        return self

    @property
    def exponent_bits(self) -> int:
        return EXPONENT_BITS[self.bits]

    @property
    def fraction_bits(self) -> int:
        return self.bits - 1 - self.exponent_bits

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next float, or a fixed-point word's step."""
        return 2.0**-self.fraction_bits

    @property
    def tiny(self) -> float:
        """The smallest positive normal float."""
        return 2.0 ** int(2 - 2 ** (self.exponent_bits - 1))

    @property
    def max(self) -> float:
        """The largest finite value."""
        if self.kind == "float":
            return (2 - self.epsilon) * (2 / self.tiny)
        return (1 << (self.bits - (self.kind == "int"))) - 1

    @property
    def min(self) -> float:
        """The smallest finite value."""
        return {"float": -self.max, "int": -self.max - 1}.get(self.kind, 0)

    @property
    def storage(self) -> np.dtype[Any]:
        """The NumPy type that holds these words on the host."""
        if self.is_integer:
            return np.dtype(f"{self.kind}{max(8, 1 << (self.bits - 1).bit_length())}")
        if self.kind == "float":
            return np.dtype(f"float{max(32, self.bits)}")
        return np.dtype(bool if self.kind == "bool" else np.int32)

    def cast(self, values: ArrayLike) -> NDArray[Any]:
        """Host values as words of this type: floats round to nearest and integers wrap."""
        values = np.asarray(values)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.kind == "float" and self.bits < 32:
                values = values.astype(np.float64)
                binade = np.ldexp(0.5, np.frexp(values)[1])
                gap = np.maximum(binade, self.tiny) * self.epsilon
                values = np.rint(values / gap) * gap
                values = np.where(abs(values) > self.max, values * np.inf, values)
            words = values.astype(self.storage)
        if self.is_integer and (spare := 8 * words.itemsize - self.bits):
            return np.asarray(words << spare >> spare)
        return words


@dataclass(frozen=True, repr=False)
class RouteType(DType):
    """The control word of a move along `axis`: bit k says whether a PE takes part in stage k.

    In stage k, an element that takes part copies the element `steps[k]` further along the axis.
    On the host, a route is the plane of total offsets instead.
    """

    axis: int
    steps: tuple[int, ...]
    cyclic: bool


@dataclass(frozen=True, repr=False)
class FixedType(DType):
    """An integer that counts steps of 2**-point. For small numbers, point may exceed bits."""

    point: int

    def __post_init__(self) -> None:
        lengths = range(FIXED_BITS + 1)
        if not self.is_fixed or self.bits not in lengths[1:] or self.point not in lengths:
            raise _no_such_word(str(self))

    def __str__(self) -> str:
        return f"{self.kind}{self.whole_bits}.{self.point}"

    __repr__ = __str__

    @property
    def raw(self) -> DType:
        return DType("int" if self.kind == "fixed" else "uint", self.bits)

    @property
    def whole_bits(self) -> int:
        return self.bits - self.point

    @property
    def fraction_bits(self) -> int:
        return self.point

    @property
    def tiny(self) -> float:
        return self.epsilon

    @property
    def max(self) -> float:
        return self.raw.max * self.epsilon

    @property
    def min(self) -> float:
        return self.raw.min * self.epsilon

    @property
    def storage(self) -> np.dtype[Any]:
        return np.dtype(np.float64)

    def steps(self, values: ArrayLike) -> NDArray[np.float64]:
        """The nearest numbers of steps, which may not fit. A tie goes away from zero."""
        with np.errstate(over="ignore"):
            part, whole = np.modf(np.asarray(values, np.float64) / self.epsilon)
        return np.asarray(whole + np.trunc(2 * part))

    def cast(self, values: ArrayLike) -> NDArray[Any]:
        """Host values as a program converts floats: they saturate, and NaN gives 0."""
        return np.asarray(np.nan_to_num(self.steps(values) * self.epsilon).clip(self.min, self.max))


def fixed(whole_bits: int, fraction_bits: int, signed: bool = True) -> FixedType:
    """A fixed-point word. A sign counts among its whole bits: `fixed(1, 15)` runs from -1 to 1."""
    return FixedType("fixed" if signed else "ufixed", whole_bits + fraction_bits, fraction_bits)


boolean = DType("bool", 1)
int8, int16, int32, int64 = (DType("int", bits) for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (DType("uint", bits) for bits in (8, 16, 32, 64))
float16, float24, float32, float64 = (DType("float", bits) for bits in EXPONENT_BITS)

DTypeSpec = DType | DTypeLike


def dtype(spec: DTypeSpec) -> DType:
    """The word type named by "int12", "float24", "fixed8.8", "bool", a NumPy type or a DType."""
    if isinstance(spec, DType):
        return spec
    name = spec if isinstance(spec, str) else np.dtype(spec).name
    if name == "bool":
        return boolean
    if match := re.fullmatch(r"(int|uint|float)(\d+)", name):
        kind: Any = match[1]
        return DType(kind, int(match[2]))
    if match := re.fullmatch(r"(u?)fixed(-?\d+)\.(\d+)", name):
        return fixed(int(match[2]), int(match[3]), signed=not match[1])
    raise _no_such_word(name)


def _no_such_word(name: str) -> InputError:
    return InputError(
        f"a PE cannot hold {name!r}: use bool, int1 to int64, uint1 to uint64, "
        "float16, float24, float32, float64, or fixed point of up to "
        f"{FIXED_BITS} bits, such as fixed4.12 or ufixed0.16 (bits before and after the point)"
    )
