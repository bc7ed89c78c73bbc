"""Any choice of elements along an axis, such as x[::2], x[::-1] or a repeat.

Each word of the result is filled over the links or over the highways, whichever is quicker.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from dapsim.micro.assembler import Assembler, repeat
from dapsim.micro.isa import Routine, operand
from dapsim.micro.layout import Layout
from dapsim.micro.movement.highways import Traffic
from dapsim.micro.movement.links import Line, Patterns, shorter

Numbers = NDArray[np.int64]
Senders = tuple[tuple[int, int], ...]  # for each PE in turn: a PE, and an address in its store
Stage = tuple[int, int]  # a distance, and the PEs that take a word from that far on


@cache
def striding(new: Layout, old: Layout, axis: int, start: int, step: int, times: int) -> Routine:
    """Operands out and a: out[i] = a[start + i // times * step]."""
    return gathering(new, old, axis, lambda i: start + i // times * step)


def gathering(new: Layout, old: Layout, axis: int, source: Callable[[Numbers], Numbers]) -> Routine:
    """Operands out and a: out[i] = a[source(i)]."""
    before, after = old.axes[axis], new.axes[axis]
    calls: dict[Routine, list[tuple[int, int]]] = defaultdict(list)
    known: dict[bytes, Routine] = {}
    for word in range(after.words):
        held = after.elements(word)
        elements: Numbers = np.arange(held.start, held.stop, held.step)
        elements = elements.repeat(after.pes) if after.length == 1 else elements
        pes, words = before.place(source(elements))
        first = int(words.min())
        senders = np.array([pes, (words - first) * old.stride(axis)])
        if (key := senders.tobytes()) not in known:
            known[key] = _filling(
                axis, after.pes, new.bits, (*zip(*senders.tolist(), strict=True),)
            )
        calls[known[key]].append((word * new.stride(axis), first * old.stride(axis)))
    asm, across = Assembler(), 1 - axis
    for routine, offsets in calls.items():
        asm.call_at(routine, offsets)
    strides = new.stride(across), old.stride(across)
    return repeat(asm.routine("stride"), new.axes[across].words, strides)


@cache
def _filling(axis: int, ring: int, bits: int, senders: Senders) -> Routine:
    """Operands out and a: one word of the result."""
    receivers: dict[tuple[int, int], int] = defaultdict(int)
    for pe, sender in enumerate(senders):
        receivers[sender] |= 1 << pe
    traffic = Traffic(axis, axis)
    for (line, address), pes in receivers.items():
        traffic.send(bits, line, address, 0, pes)
    highways = traffic.routine("stride")
    links = _over_links(axis, ring, bits, senders, highways.cycles)
    return links if links and links.cycles <= highways.cycles else highways


def _over_links(axis: int, ring: int, bits: int, senders: Senders, limit: int) -> Routine | None:
    """In rounds, in each of which a PE sends one word. None if paths cross, or past `limit`."""
    rounds: list[tuple[dict[int, int], dict[int, int]]] = []  # senders' addresses, and distances
    for pe, (sender, address) in enumerate(senders):
        free = (each for each in rounds if each[0].get(sender, address) == address)
        if not (found := next(free, None)):
            rounds.append(found := ({}, {}))
        found[0][sender], found[1][pe] = address, sender - pe
    line = Line(axis, ring, bits)
    for k, (addresses, distances) in enumerate(rounds):
        if not (plan := _stages(distances, ring)) or line.asm.cycles > limit:
            return None
        (common, _), *stages = plan
        patterns: Patterns = defaultdict(int)
        for sender, address in addresses.items():
            patterns[address] |= 1 << sender
        words = {address: operand(1).plus(address) for address in patterns}
        word, source = line.spare if k else operand(0), next(iter(words.values()))
        if len(words) > 1:
            line.merge(source := word, words, patterns)
        if common or source != word:
            line.copy(word, source, False, common)
        for distance, pes in stages:
            line.copy(word, word, line.mask(pes), distance)
        if k:
            line.copy(operand(0), word, line.mask(sum(1 << pe for pe in distances)))
    return line.asm.routine("stride")


def _stages(distances: dict[int, int], ring: int) -> list[Stage] | None:
    """A shift of all PEs, and then masked shifts by powers of two, that cover each distance.

    Words that close up take the short steps first, and words that open out take them last.
    """
    low, high = min(distances.values()), max(distances.values())
    powers = [1 << bit for bit in range((high - low).bit_length())]
    plans = []
    for common, sign in ((low, 1), (high, -1)):
        for order in (powers, powers[::-1]):
            paths = {pe: abs(distance - common) for pe, distance in distances.items()}
            stages: list[Stage] = []
            for power in order:  # back from the receivers, so the last stage comes first
                if pes := sum(1 << pe for pe, left in paths.items() if left & power):
                    stages.insert(0, (shorter(sign * power, ring), pes))
                moved = {
                    ((pe + sign * (left & power)) % ring, left & ~power)
                    for pe, left in paths.items()
                }
                if len(paths := dict(moved)) < len(moved):
                    break
            else:
                plans.append([(shorter(common, ring), -1), *stages])
    return min(plans, key=lambda plan: sum(abs(step) + 2 for step, _ in plan), default=None)
