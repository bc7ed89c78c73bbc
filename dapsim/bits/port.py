"""The host's side of I/O: turns words into the lines of bits that the array exchanges, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.micro.layout import Axis, Layout
from dapsim.micro.movement.highways import port_axis


def _slots(axis: Axis) -> NDArray[np.int64]:
    """The element in each word and PE. Padding counts on past the end."""
    return np.add.outer(np.arange(axis.words) * axis.word_step, np.arange(axis.pes) * axis.pe_step)


def occupied(layout: Layout) -> NDArray[np.bool_]:
    """For each word, the PEs that hold an element. A repeated element counts once."""
    rows, cols = (_slots(axis) < axis.length for axis in layout.axes)
    return np.tile(rows[:, None, :, None] & cols[None, :, None, :], (layout.depth, 1, 1, 1))


def blank_lines(layout: Layout) -> NDArray[np.uint8]:
    """Room for a value's lines, by line, word, bit and byte."""
    along, across = layout.axes[:: -1 if port_axis(layout) else 1]
    return np.zeros((along.used, layout.words, layout.bits, -(-across.pes // 8)), np.uint8)


def to_lines(patterns: NDArray[np.uint64], layout: Layout) -> NDArray[np.uint8]:
    lines = blank_lines(layout)
    slots = [np.minimum(_slots(axis), axis.length - 1) for axis in layout.axes]
    axis = port_axis(layout)
    slots[axis] = slots[axis][:, : len(lines)]
    planes = patterns.reshape(layout.depth, *(axis.length for axis in layout.axes))
    words = planes[:, slots[0][:, None, :, None], slots[1][None, :, None, :]]
    words = np.moveaxis(words.reshape(-1, *words.shape[3:]), 1 + axis, 0)
    for bit in range(layout.bits):
        lines[:, :, bit] = np.packbits(words & 1 << bit != 0, -1, "little")
    return lines


def from_lines(lines: NDArray[np.uint8], layout: Layout) -> NDArray[np.uint64]:
    words: Any = 0
    for bit in range(layout.bits):
        words |= np.unpackbits(lines[:, :, bit], -1, bitorder="little").astype(np.uint64) << bit
    words = np.moveaxis(words, 0, 1 + port_axis(layout))
    words = words.reshape(layout.depth, *(axis.words for axis in layout.axes), *words.shape[1:])
    (row_pe, row_word), (col_pe, col_word) = (a.place(np.arange(a.length)) for a in layout.axes)
    return np.asarray(words[:, row_word[:, None], col_word, row_pe[:, None], col_pe])
