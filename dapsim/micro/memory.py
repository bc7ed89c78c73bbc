"""Places a program's values in local memory, so that those live at one time do not overlap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(eq=False)
class Buffer:
    """A run of bit planes, in use from one step of a program to another."""

    name: str
    bits: int
    first: int
    last: int
    offset: int = 0


def place(buffers: Sequence[Buffer]) -> int:
    """Set the offsets, largest buffer first and each as low as it fits. Gives the bits used."""
    ordered = sorted(buffers, key=lambda buffer: -buffer.bits)
    first, last = np.array([(b.first, b.last) for b in ordered], np.int64).reshape(-1, 2).T
    for k, buffer in enumerate(ordered):
        rivals = np.flatnonzero((first[:k] <= buffer.last) & (last[:k] >= buffer.first))
        buffer.offset = 0
        for offset, bits in sorted((ordered[i].offset, ordered[i].bits) for i in rivals.tolist()):
            if offset >= buffer.offset + buffer.bits:
                break
            buffer.offset = max(buffer.offset, offset + bits)
    return max((buffer.offset + buffer.bits for buffer in buffers), default=0)


def at_peak(buffers: Sequence[Buffer]) -> Counter[str]:
    """The bits under each name, at the step where the most are live."""
    changes = np.zeros(max((buffer.last for buffer in buffers), default=0) + 2)
    for buffer in buffers:
        changes[buffer.first] += buffer.bits
        changes[buffer.last + 1] -= buffer.bits
    peak = changes.cumsum().argmax()
    holders: Counter[str] = Counter()
    for buffer in buffers:
        if buffer.first <= peak <= buffer.last:
            holders[buffer.name] += buffer.bits
    return holders
