"""How planes lie in host memory: each row fills whole cache lines, and so whole vectors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dapsim.ir import Type

LINE = 64  # bytes in a cache line, and in a vector


class Extent(NamedTuple):
    """A value's lengths, in an order that lets ROW, COL and DEPTH index them."""

    rows: int
    cols: int
    depth: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.depth, self.rows, self.cols

    def with_length(self, axis: int, length: int) -> Extent:
        return self._replace(**{self._fields[axis]: length})


def extent(type: Type) -> Extent:
    return Extent(*type.extent, type.depth)


def steps(type: Type) -> Extent:
    """Elements from one place to the next along each axis. A column lies as a row does."""
    (rows, cols), per_line = type.extent, LINE // type.dtype.storage.itemsize

    def padded(length: int) -> int:
        return 1 if length == 1 else -(-length // per_line) * per_line

    return Extent(padded(cols), 1, padded(rows * padded(cols)))


def size(type: Type) -> int:
    """Bytes, in whole cache lines."""
    used = type.depth * steps(type).depth * type.dtype.storage.itemsize
    return -(-used // LINE) * LINE


def runs(type: Type) -> tuple[int, int, int, int]:
    """Bytes in an unbroken run, runs in a group, and bytes to the next run and the next group."""
    (rows, cols, depth), (row, _, plane) = extent(type), steps(type)
    word = type.dtype.storage.itemsize
    if cols < row:
        return cols * word, rows, row * word, plane * word
    return rows * cols * word * (depth if rows * cols == plane else 1), 1, 0, plane * word


def view(type: Type, memory: Any, offset: int = 0) -> NDArray[Any]:
    """The value that lies in `memory`, without its padding."""
    storage = type.dtype.storage
    strides = [step * storage.itemsize for step in steps(type).shape]
    return np.ndarray(type.shape, storage, memory, offset, strides[3 - len(type.shape) :])


class Buffer:
    """Aligned, zeroed host memory."""

    def __init__(self, size: int) -> None:
        raw = np.zeros(size + LINE, np.uint8)
        start = -raw.ctypes.data % LINE
        self.bytes = raw[start : start + size]
        self.address: int = raw.ctypes.data + start
