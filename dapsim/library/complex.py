"""Complex values. A PE has no complex word, so each is a pair of real planes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dapsim.language.functions import maximum, minimum, sqrt
from dapsim.language.operands import as_real, common_dtype, where
from dapsim.language.plane import Plane


class _Parts(NamedTuple):
    real: Plane
    imag: Plane


class Complex(_Parts):
    """Two planes of one shape. Its arithmetic takes another `Complex`, a plane or a number."""

    __slots__ = ()
    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the work to this class

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape

    def read(self) -> NDArray[Any]:
        """Bring both planes to the host, as one complex array."""
        return packed(self.real.read(), self.imag.read())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.read(), dtype)

    def map(self, function: Callable[[Plane], Plane]) -> Complex:
        """A function of each part, as in `z.map(lambda x: x.sum(0))`."""
        return Complex(function(self.real), function(self.imag))

    def __getitem__(self, key: Any) -> Complex:  # type: ignore[override]
        """Elements, as in NumPy. A tuple's `z[:4]` would silently give all of them."""
        return self.map(lambda x: x[key])

    def conj(self) -> Complex:
        return Complex(self.real.copy(), -self.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __abs__(self) -> Plane:
        """Scaled by the larger part, so that no square overflows or vanishes."""
        a, b = (abs(as_real(part)) for part in self)
        large, small = maximum(a, b), minimum(a, b)
        ratio = where(a == b, 1, small / large)
        return large * sqrt(1 + ratio * ratio)

    def __eq__(self, other: Any) -> Plane:  # type: ignore[override]
        real, imag = (other.real, other.imag) if _is_complex(other) else (other, 0)
        equal: Plane = (self.real == real) & (self.imag == imag)
        return equal

    def __ne__(self, other: Any) -> Plane:  # type: ignore[override]
        return ~self.__eq__(other)

    def __add__(self, other: Any) -> Complex:
        if _is_complex(other):
            return Complex(self.real + other.real, self.imag + other.imag)
        return self._with_real(self.real + other)

    def __sub__(self, other: Any) -> Complex:
        if _is_complex(other):
            return Complex(self.real - other.real, self.imag - other.imag)
        return self._with_real(self.real - other)

    def _with_real(self, real: Plane) -> Complex:
        word = common_dtype([real, self.imag])
        return Complex(real, self.imag.astype(word).broadcast(real.shape))

    def __rsub__(self, other: Any) -> Complex:
        return (-self).__add__(other)

    def __mul__(self, other: Any) -> Complex:
        a, b = self
        if _is_complex(other):
            return Complex(a * other.real - b * other.imag, a * other.imag + b * other.real)
        return Complex(a * other, b * other)

    def __truediv__(self, other: Any) -> Complex:
        if isinstance(other, Complex):
            return self * other._reciprocal()
        return self * (1 / other) if _is_complex(other) else self.map(lambda x: x / other)

    def __rtruediv__(self, other: Any) -> Complex:
        return self._reciprocal().__mul__(other)

    def _reciprocal(self) -> Complex:
        a, b = map(as_real, self)
        scale = maximum(abs(a), abs(b))  # so that no square overflows or vanishes
        c, d = a / scale, b / scale
        return Complex(c, -d) / (a * c + b * d)

    __radd__ = __add__
    __rmul__ = __mul__


def _is_complex(value: Any) -> bool:
    return isinstance(value, Complex | complex | np.complexfloating)


def packed(real: NDArray[Any], imag: NDArray[Any]) -> NDArray[Any]:
    """Two host arrays as one complex array."""
    real, imag = np.broadcast_arrays(real, imag)
    both = real.astype(np.result_type(real, imag, np.complex64), order="C")
    both.imag = imag
    return both
