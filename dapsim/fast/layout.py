"""How planes lie in host memory: each row fills whole cache lines, and so whole vectors."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.ir import Type

LINE = 64  # bytes in a cache line, and in a vector


def pitch(type: Type) -> int:
    """Elements from one row to the next. A column is packed."""
    cols, per_line = type.extent[1], LINE // type.dtype.storage.itemsize
    return 1 if cols == 1 else -(-cols // per_line) * per_line


def size(type: Type) -> int:
    """Bytes, in whole cache lines."""
    used = type.depth * type.extent[0] * pitch(type) * type.dtype.storage.itemsize
    return -(-used // LINE) * LINE


class Buffer:
    """Aligned, zeroed host memory."""

    def __init__(self, size: int) -> None:
        raw = np.zeros(size + LINE, np.uint8)
        start = -raw.ctypes.data % LINE
        self.bytes = raw[start : start + size]
        self.address: int = raw.ctypes.data + start

    def view(self, type: Type, offset: int = 0) -> NDArray[Any]:
        """The plane that lies here, without its padding."""
        storage, rows = type.dtype.storage, type.extent[0]
        steps = [n * storage.itemsize for n in (rows * pitch(type), pitch(type), 1)]
        return np.ndarray(type.shape, storage, self.bytes, offset, steps[3 - len(type.shape) :])
