"""Routines that carry words between PEs over the neighbour links, one step a cycle for each bit.

Each works on one line of words along an axis, and is repeated over the words across it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from dapsim.dtypes import RouteType
from dapsim.micro.assembler import Assembler, chained, clearing, copying, repeat
from dapsim.micro.isa import ONE, Address, Bit, Routine, Source, operand
from dapsim.micro.layout import Axis, Layout
from dapsim.micro.movement.highways import picking, turning

Patterns = dict[int, int]  # for each word, one bit for each PE that takes part


class Sources(NamedTuple):
    """Where the elements of one word come from."""

    trips: dict[int, Patterns]  # by distance: the words to send, and the PEs that send each
    zeros: int  # the PEs whose element comes from past a planar edge


def _pattern(pes: Iterable[int]) -> int:
    return sum(1 << pe for pe in pes)


def shorter(distance: int, ring: int) -> int:
    """The same place on a ring of PEs, by the shorter way round."""
    return min(distance, distance % ring, distance % ring - ring, key=abs)


@cache
def sources_of(old: Axis, new: Axis, ring: int, offset: int, cyclic: bool) -> list[Sources]:
    """For each word of new[i] = old[i + offset]."""
    pe_step, word_step, words = old.pe_step, old.word_step, old.words  # `place`, but quicker
    found = []
    for word in range(new.words):
        senders: dict[tuple[int, int], int] = defaultdict(int)
        zeros = 0
        for pe, element in enumerate(new.elements(word)):
            source = (element + offset) % old.length if cyclic else element + offset
            if 0 <= source < old.length:
                sender = source // pe_step % old.pes
                senders[sender - pe, source // word_step % words] |= 1 << sender
            else:
                zeros |= 1 << pe
        trips: dict[int, Patterns] = {}
        for (distance, source_word), pes in senders.items():
            same = (known for known in trips if (known - distance) % ring == 0)
            patterns = trips.setdefault(next(same, shorter(distance, ring)), {})
            patterns[source_word] = patterns.get(source_word, 0) | pes
        found.append(Sources(trips, zeros))
    return found


def arrival(sources: Sources, distance: int, ring: int) -> tuple[int, bool]:
    """The PEs that a trip fills, and whether the array's own planar edge supplies the zeros."""
    everyone, pes, turn = (1 << ring) - 1, sum(sources.trips[distance].values()), distance % ring
    receivers = (pes >> turn | pes << ring - turn) & everyone
    inside = everyone >> distance if distance > 0 else everyone << -distance
    alone = len(sources.trips) == 1
    return receivers, alone and not sources.zeros & inside and not receivers & ~inside


class Line:
    """Writes the code for one line of words, of `bits` bits, along an axis of `ring` PEs."""

    def __init__(self, axis: int, ring: int, bits: int) -> None:
        self.asm = Assembler()
        self.axis, self.ring, self.bits = axis, ring, bits
        self.spare = self.asm.reserve(bits)

    def mask(self, pes: int | None, control: Bit = ONE) -> bool:
        """Activate those of `pes` (None for all) that have `control`, unless that is every PE."""
        if pes is None and control == ONE:
            return False
        self.asm.activate(ONE if pes is None else self.asm.pattern(self.axis, pes), control)
        return True

    def copy(
        self, out: Address, a: Address, masked: bool, distance: int = 0, cyclic: bool = True
    ) -> None:
        self.asm.call(copying(self.bits, masked, self.axis, distance, cyclic), out, a)

    def clear(self, out: Address, pes: int | None, control: Bit = ONE) -> None:
        if pes != 0:
            self.asm.call(clearing(self.bits, self.mask(pes, control)), out)

    def merge(
        self, out: Address, words: Sequence[Address] | dict[int, Address], senders: Patterns
    ) -> None:
        """Let each PE put the word that it will send in one place."""
        for k, (word, pes) in enumerate(senders.items()):
            self.copy(out, words[word], self.mask(pes if k else None))

    def slide(
        self, out: Address, words: Sequence[Address], sources: Sources, control: Bit = ONE
    ) -> None:
        """Fill one word, in the PEs where `control` holds."""
        trips, zeros = sources
        if not trips:
            return self.clear(out, None, control)
        for k, (distance, senders) in enumerate(trips.items()):
            source = words[next(iter(senders))]
            if len(senders) > 1:
                self.merge(source := self.spare, words, senders)
            receivers, planar = arrival(sources, distance, self.ring)
            if planar:
                zeros = 0
            anywhere = k == 0 and (control == ONE or len(trips) == 1)
            masked = self.mask(None if anywhere else receivers, control)
            self.copy(out, source, masked, distance, not planar)
        self.clear(out, zeros, control)

    def squeeze(self, word: Address, wide: Sequence[int], spreading: bool) -> None:
        """Move the elements in the PEs `wide` to PEs 0, 1, 2, ..., or back, in binary stages."""
        gaps = [pe - k for k, pe in enumerate(wide)]
        stages = [(gaps[0], list(wide))] if gaps[0] else []
        gaps = [gap - gaps[0] for gap in gaps]
        for step in (1 << stage for stage in range(gaps[-1].bit_length())):
            if movers := [k + (gap & -step) for k, gap in enumerate(gaps) if gap & step]:
                stages.append((step, movers))
        for step, movers in reversed(stages) if spreading else stages:
            self.mask(_pattern(movers) >> (0 if spreading else step))
            self.copy(word, word, True, shorter(-step if spreading else step, self.ring))

    def reblock(
        self, outs: Sequence[Address], words: Sequence[Address], old: Axis, new: Axis
    ) -> None:
        """Change a crinkled axis's block size. No two elements of a word of the larger blocks
        share a PE among the smaller, so each such word travels just once."""
        spreading = new.words < old.words
        large, small = (old, new) if spreading else (new, old)
        for word in range(large.words):
            places = [small.place(i) for i in large.elements(word) if i < small.length]
            patterns: Patterns = defaultdict(int)
            for pe, small_word in places:
                patterns[small_word] |= 1 << pe
            if places and spreading:
                self.copy(self.spare, words[word], False)
                self.squeeze(self.spare, [pe for pe, _ in places], spreading)
                for small_word, pes in patterns.items():
                    self.copy(outs[small_word], self.spare, self.mask(pes))
            elif places:
                self.merge(outs[word], words, patterns)
                self.squeeze(outs[word], [pe for pe, _ in places], spreading)
        for word, out in enumerate(outs):
            past = (pe for pe, i in enumerate(new.elements(word)) if i >= old.length)
            self.clear(out, _pattern(past))

    def repeated(self, name: str, *layouts: Layout) -> Routine:
        across = 1 - self.axis
        strides = [layout.stride(across) for layout in layouts]
        return repeat(self.asm.routine(name), layouts[0].axes[across].words, strides)


def _addresses(number: int, layout: Layout, axis: int) -> list[Address]:
    """The words of one line of an operand."""
    return [operand(number).plus(k * layout.stride(axis)) for k in range(layout.axes[axis].words)]


@cache
def shifting(layout: Layout, axis: int, offset: int, cyclic: bool) -> Routine:
    """Operands out and a: out[i] = a[i + offset]."""
    along = layout.axes[axis]
    line, words = Line(axis, along.pes, layout.bits), _addresses(1, layout, axis)
    plan = sources_of(along, along, along.pes, offset, cyclic)
    for out, sources in zip(_addresses(0, layout, axis), plan, strict=True):
        line.slide(out, words, sources)
    return line.repeated("shift", layout, layout)


@cache
def moving(layout: Layout, controls: Layout, route: RouteType) -> Routine:
    """Operands a and its route: one masked shift of `a`, in place, for each stage."""
    axis = route.axis
    along, outs = layout.axes[axis], _addresses(0, layout, axis)
    line = Line(axis, along.pes, layout.bits)
    backups: list[Address] = []
    for stage, step in enumerate(route.steps):
        plan = sources_of(along, along, along.pes, step, route.cyclic)
        order = range(along.words)[:: 1 if step > 0 else -1]
        written: set[int] = set()
        stale: set[int] = set()  # the words that are read after they have changed
        for word in order:
            for senders in plan[word].trips.values():
                stale |= written & senders.keys()
                written.add(word)
            written.add(word)
        backups += [line.asm.reserve(layout.bits) for _ in range(len(stale) - len(backups))]
        words = list(outs)
        for word, backup in zip(sorted(stale), backups, strict=False):
            line.copy(backup, outs[word], False)
            words[word] = backup
        for word in order:
            control = Bit(Source.STORE, operand(1).plus(word * controls.stride(axis) + stage))
            line.slide(outs[word], words, plan[word], control)
    return line.repeated("move", layout, controls)


@cache
def _relaying(new: Layout, old: Layout, axis: int) -> Routine:
    """Operands out and a, which differ in the length of one axis or in the PEs that it uses."""
    before, after = old.axes[axis], new.axes[axis]
    if after.length == 1:
        return picking(new, old, axis, line=0)
    line = Line(axis, max(before.pes, after.pes), new.bits)
    outs, words = _addresses(0, new, axis), _addresses(1, old, axis)
    if before.pe_step != after.pe_step:
        line.reblock(outs, words, before, after)
    else:
        for out, sources in zip(outs, sources_of(before, after, line.ring, 0, False), strict=True):
            line.slide(out, words, sources)
    return line.repeated("resize", new, old)


@cache
def resizing(new: Layout, old: Layout) -> Routine:
    """Operands out and a: cut or pad, one axis at a time, by way of the smaller plane."""
    changed = [axis for axis in (0, 1) if new.axes[axis] != old.axes[axis]]
    if len(changed) < 2:
        return _relaying(new, old, *changed) if changed else copying(new.planes)
    first = min(changed, key=lambda axis: old.along(axis, new.axes[axis]).planes)
    middle = old.along(first, new.axes[first])
    steps = _relaying(middle, old, first), middle.planes, _relaying(new, middle, 1 - first)
    return chained("resize", *steps)


@cache
def transposing(new: Layout, old: Layout) -> Routine:
    """Operands out and a. An oblong grid first folds the plane into its square corner."""
    if all(axis.length == 1 for axis in old.axes):
        return copying(old.planes)
    side = min(axis.pes for axis in old.axes)

    def square(layout: Layout) -> Layout:
        rows, cols = (axis if axis.length == 1 else replace(axis, pes=side) for axis in layout.axes)
        return replace(layout, axes=(rows, cols))

    folded, turned = square(old), square(new)
    asm = Assembler()
    source, target = operand(1), operand(0)
    if folded != old:
        source = asm.reserve(folded.planes)
        asm.call(resizing(folded, old), source, operand(1))
    if turned != new:
        target = asm.reserve(turned.planes)
    asm.call(turning(turned, folded), target, source)
    if turned != new:
        asm.call(resizing(new, turned), operand(0), target)
    return asm.routine("transpose")
