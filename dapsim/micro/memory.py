"""Places a program's values in local memory, so that those live at one time do not overlap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dapsim.micro.control import Register


@dataclass(eq=False)
class Buffer:
    """A run of bit planes, in use from one step of a program to another."""

    name: str
    bits: int
    first: int
    last: int
    offset: int = 0


@dataclass(frozen=True)
class View:
    """Where each plane of a value lies. A step in depth makes a new view of the same buffer."""

    buffer: Buffer
    size: int  # the bits of one plane
    starts: Sequence[int | None]  # None means the plane in `zeros`. A single one broadcasts
    zeros: Buffer | None = None
    moved: tuple[Register, ...] = ()  # what run-time indices add to the starts

    @staticmethod
    def of(buffer: Buffer, depth: int = 1) -> View:
        size = buffer.bits // depth
        return View(buffer, size, range(0, buffer.bits, size))

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return (self.buffer, self.zeros) if self.zeros else (self.buffer,)

    def locate(self, plane: int = 0) -> tuple[Buffer, int]:
        start = self.starts[plane % len(self.starts)]
        return (self.buffers[-1], 0) if start is None else (self.buffer, start)

    def pick(self, planes: Iterable[int | None]) -> View:
        """These planes, in this order, with zeros for None."""
        starts = [None if k is None else self.starts[k % len(self.starts)] for k in planes]
        first = starts[0] or 0
        dense = range(first, first + len(starts) * self.size, self.size)
        zeros = self.zeros if None in starts else None
        return replace(self, starts=dense if starts == [*dense] else (*starts,), zeros=zeros)

    def is_dense(self, depth: int) -> bool:
        """Whether it is `depth` planes that lie one after another."""
        return isinstance(self.starts, range) and len(self.starts) == depth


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
