"""Where a value's elements lie: which PE holds each, and in which of its words.

An axis of length 1 is held by every PE along it, so a scalar, a row or a column is ready to use
wherever it broadcasts. Slots past the end of any other axis are padding, and may hold anything.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dapsim.ir import DEPTH, Type
from dapsim.machine import Machine, Mapping

Index = TypeVar("Index", int, NDArray[np.int64])


class WordRange(NamedTuple):
    """Consecutive words that hold elements in the same PEs."""

    first: int
    words: int
    pes: int  # one bit for each PE


@dataclass(frozen=True)
class Axis:
    """Crinkle gives each PE a block of neighbours; sheet deals the elements out in turn."""

    length: int
    pes: int
    mapping: Mapping

    @property
    def words(self) -> int:
        return -(-self.length // self.pes)

    @property
    def pe_step(self) -> int:
        """How far apart the elements of one word are, in neighbouring PEs."""
        return self.words if self.mapping == "crinkle" else 1

    @property
    def word_step(self) -> int:
        """How far apart the elements of one PE are, in consecutive words."""
        return 1 if self.mapping == "crinkle" else self.pes

    def place(self, element: Index) -> tuple[Index, Index]:
        """The PE and the word that hold an element."""
        return element // self.pe_step % self.pes, element // self.word_step % self.words

    def elements(self, word: int) -> range:
        """What one word holds, PE by PE."""
        return range(word * self.word_step, self.length, self.pe_step)[: self.pes]

    @property
    def used(self) -> int:
        """The PEs that hold any element."""
        return len(self.elements(0))

    def runs(self) -> list[WordRange]:
        groups = itertools.groupby(range(self.words), lambda word: len(self.elements(word)))
        listed = [(count, list(words)) for count, words in groups]
        return [WordRange(words[0], len(words), (1 << count) - 1) for count, words in listed]


@dataclass(frozen=True)
class Layout:
    """A value's bit planes run by depth, then row word, then column word, then bit."""

    axes: tuple[Axis, Axis]
    bits: int
    depth: int = 1

    @staticmethod
    def of(type: Type, machine: Machine, mapping: Mapping) -> Layout:
        rows, cols = type.extent
        axes = Axis(rows, machine.rows, mapping), Axis(cols, machine.cols, mapping)
        return Layout(axes, type.dtype.bits, type.depth)

    @property
    def words(self) -> int:
        return self.depth * self.axes[0].words * self.axes[1].words

    @property
    def planes(self) -> int:
        return self.words * self.bits

    @property
    def size(self) -> int:
        return self.depth * self.axes[0].length * self.axes[1].length

    @property
    def plane(self) -> Layout:
        """That of one plane of a stack."""
        return self if self.depth == 1 else Layout(self.axes, self.bits)

    @property
    def occupancy(self) -> float:
        return self.size / (self.words * self.axes[0].pes * self.axes[1].pes)

    def axis(self, axis: int) -> Axis:
        """Any of the three. The whole depth lies in one PE."""
        return Axis(self.depth, 1, "sheet") if axis == DEPTH else self.axes[axis]

    def stride(self, axis: int) -> int:
        """The planes from one word to the next along an axis: 0 where it broadcasts."""
        if self.axis(axis).length == 1:
            return 0
        if axis == DEPTH:
            return self.plane.planes
        return self.bits if axis else self.bits * self.axes[1].words

    def along(self, axis: int, new: Axis) -> Layout:
        """The same, with one axis changed."""
        return replace(self, axes=(self.axes[0], new) if axis else (new, self.axes[1]))
