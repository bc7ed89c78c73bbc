"""A line of 2**n elements as a hypercube, in which places that differ in one bit are partners.

Sorting networks and the FFT both pair elements in this way. On the mesh, partners are a fixed
distance apart along one axis. In a long vector, the low bits of a place count columns and the high
bits count rows.
"""

from __future__ import annotations

from dapsim.dtypes import DType, boolean
from dapsim.ir import COL, ROW
from dapsim.language.functions import coordinates
from dapsim.language.plane import Plane
from dapsim.language.rules import Long, axis_of
from dapsim.language.shapes import positions, shifted
from dapsim.library.vectors import fold, unfold


class Hypercube:
    """The lines along one axis of x. Its methods work on `fold(x)`, and on values of that shape."""

    def __init__(self, x: Plane, axis: int) -> None:
        self._length = x.size if x.ndim == 1 else None
        self._shape = shape = fold(x).shape
        axes = (COL, ROW) if x.ndim == 1 else (axis_of(shape, axis),)
        self._links = [(a, 1 << k) for a in axes for k in range(shape[a - 2].bit_length() - 1)]
        self._places = {a: positions(shape, a) for a in axes}
        self.bits = [bit_of(self._places[a], step.bit_length() - 1) for a, step in self._links]

    def ahead(self, x: Plane, bit: int) -> Plane:
        """The partner's value, in the places where this bit is clear."""
        axis, step = self._links[bit]
        return shifted(x, axis, step, True)

    def behind(self, x: Plane, bit: int) -> Plane:
        """The partner's value, in the places where this bit is set."""
        axis, step = self._links[bit]
        return shifted(x, axis, -step, True)

    def partners(self, x: Plane, bit: int) -> tuple[Plane, Plane]:
        """Both of those. Half-way round a ring, one shift serves for the two."""
        axis, step = self._links[bit]
        ahead = self.ahead(x, bit)
        return ahead, ahead if 2 * step == self._shape[axis - 2] else self.behind(x, bit)

    def across(self, x: Plane, clear: int, set: int) -> Plane:
        """The value from the place that has the bit `clear` set, and the bit `set` clear."""
        (axis, forward), (other, back) = self._links[clear], self._links[set]
        if axis == other:
            return shifted(x, axis, forward - back, True)
        return self.behind(self.ahead(x, clear), set)

    def low_bits(self, count: int, word: DType) -> Plane:
        """Each place's number, modulo 2**count."""
        number = None
        for axis, place in self._places.items():
            own = [k for k, link in enumerate(self._links[:count]) if link[0] == axis]
            if own:
                part = place.astype(f"uint{len(own)}").astype(word) << own[0]
                number = part if number is None else number | part
        assert number is not None
        return number

    def restored(self, x: Plane) -> Plane:
        """As a long vector again, if it was one."""
        return unfold(x, self._length) if self._length else x


def bit_of(number: Plane, bit: int) -> Plane:
    return (number >> bit if bit else number).astype("uint1").astype(boolean)


def resized(x: Plane, axis: int, length: int) -> Plane:
    """Cut or padded with zeros along one axis."""
    return x.resize([length if k == axis % x.ndim else n for k, n in enumerate(x.shape)])


def places(x: Plane, axis: int, word: DType) -> Plane:
    """Each element's position along one axis, in a shape that broadcasts to x's."""
    if x.ndim == 1:
        return coordinates(Long(x.shape), word)[0]
    return positions(x.shape, axis_of(x.shape, axis), word)
