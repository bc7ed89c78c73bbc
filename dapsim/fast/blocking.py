"""Cuts kernel calls into blocks of planes or rows, for the caches and for the threads.

Run one after the other on a large stack, `t = f(x)` and `y = g(t)` pass all of `t` through main
memory. If `g` reads only the plane that it writes, the two can take turns on a few planes at a
time, while those are in the cache. Blocks that are independent in this way can also go to
different threads, which then need not wait for each other between the kernels. The same holds for
rows, and for all the trips of a loop whose kernels keep to their own rows.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from dapsim.fast import layout
from dapsim.fast.kernels import Compiled
from dapsim.ir import DEPTH, ROW, Type, Value

_BLOCK_BYTES = 256 << 10  # well within a core's second cache; smaller blocks were no faster
_LONGEST_CALL = 1 << 24  # in rough cycles; Ctrl-C waits for a call to end
_MOST_LOOP_BLOCKS = 64  # as each has its own copy of the loop

Cut = tuple[int, int, int]  # an axis, and the first and the stop along it
Swap = tuple[int, int]  # two slots that trade buffers at the end of each trip


class Call(NamedTuple):
    kernel: Compiled
    slots: dict[Value | Type, int]

    @property
    def written(self) -> set[int]:
        return {self.slots[value] for value in self.kernel.outputs}

    def part(self, cut: Cut | None) -> tuple[tuple[int, ...], int]:
        """The planes and the rows that a cut leaves it, and the work that they are."""
        ends = {axis: (0, length) for axis, length in self.kernel.lengths.items()}
        if not cut or cut[0] not in self.kernel.free:
            return (*ends[DEPTH], *ends[ROW]), self.kernel.work
        axis, first, stop = cut
        ends[axis] = first, stop
        work = self.kernel.work * (stop - first) // self.kernel.lengths[axis]
        return (*ends[DEPTH], *ends[ROW]), work


def chain_axes(calls: Sequence[Call]) -> list[int]:
    """The axes along which these calls can be cut alike, into blocks that run in any order."""
    written = set.union(*(call.written for call in calls))
    axes = calls[0].kernel.free
    return [axis for axis in axes if _keep_apart(calls, axis, written, {}) or len(calls) == 1]


def chain_cuts(calls: Sequence[Call], tasks: int) -> Sequence[Cut | None]:
    if not (axes := chain_axes(calls)):
        return [None]
    count = _fewest_blocks(calls)
    if len(calls) > 1:
        count = max(count, _bytes(calls) // _BLOCK_BYTES)
    count, lengths = tasks * -(-count // tasks), calls[0].kernel.lengths
    even = lengths[DEPTH] % tasks == 0 or lengths[DEPTH] >= 8 * tasks
    axis = DEPTH if DEPTH in axes and even else max(axes, key=lengths.__getitem__)
    return [(axis, *ends) for ends in split(lengths[axis], count)]


def loop_cuts(
    calls: Sequence[Call], carried: Sequence[int], swaps: Sequence[Swap], tasks: int
) -> list[Cut]:
    """Blocks of rows that can each run all the trips of a loop, if there are any.

    Every block repeats the calls that have one row, so those must keep nothing between trips.
    """
    tall = [call for call in calls if call.kernel.lengths != {DEPTH: 1, ROW: 1}]
    if not tall:
        return []
    alias: dict[int, int] = {}  # slots that trade buffers count as one
    for pair in swaps:
        names = {alias.get(slot, slot) for slot in pair}
        alias |= dict.fromkeys([*pair, *(s for s in alias if alias[s] in names)], min(names))
    kept = {*carried, *alias}.union(*(call.written for call in tall))
    if any(kept & {*call.slots.values()} for call in calls if call not in tall):
        return []
    if not _keep_apart(tall, ROW, kept, alias):
        return []
    count = min(_bytes(tall) // _BLOCK_BYTES, _MOST_LOOP_BLOCKS)
    count = max(count, _fewest_blocks(tall))
    blocks = split(tall[0].kernel.lengths[ROW], tasks * -(-count // tasks))
    return [(ROW, *ends) for ends in blocks] if len(blocks) > 1 else []


def _keep_apart(calls: Sequence[Call], axis: int, written: set[int], alias: dict[int, int]) -> bool:
    """Whether each call touches the written buffers only at its own place along the axis."""
    length, layouts = calls[0].kernel.lengths[axis], defaultdict(set)
    for kernel, slots in calls:
        if axis not in kernel.free or kernel.lengths[axis] != length:
            return False
        for value, strays in kernel.strays.items():
            if (slot := slots[value]) in written:
                if axis in strays:
                    return False
                word, steps = value.type.dtype.storage.itemsize, layout.steps(value.type)
                layouts[alias.get(slot, slot)].add((word * steps.rows, word * steps.depth))
    return all(len(found) == 1 for found in layouts.values())


def _fewest_blocks(calls: Sequence[Call]) -> int:
    return 1 + max(call.kernel.work for call in calls) // _LONGEST_CALL


def _bytes(calls: Sequence[Call]) -> int:
    """About how much memory they touch."""
    used = {
        slots[value]: layout.size(value.type) // value.type.depth * planes
        for kernel, slots in calls
        for value in kernel.strays
        if value.type.extent[0] >= kernel.lengths[ROW]
        for planes in [min(value.type.depth, kernel.lengths[DEPTH])]
    }
    return sum(used.values())


def split(count: int, parts: int) -> list[tuple[int, int]]:
    parts = min(parts, count)
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))
