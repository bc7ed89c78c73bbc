"""Runs a chain of steps on stacks one plane at a time, to save memory.

A stack that is made and used up within such a sweep needs room for just one plane. The cycles are
the same in either order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from dapsim.micro.control import Order
from dapsim.micro.memory import Buffer, View
from dapsim.micro.program import Item, Loop, Probe, Step, Sweep, leaves


def swept(items: Sequence[Item], results: Sequence[Buffer]) -> tuple[Item, ...]:
    """The items with each step on a stack in a `Sweep`. Buffers' sizes and lives change to suit."""
    uses = Counter(results)
    uses.update(buffer for item in leaves(items) for buffer, _ in _accesses(item))
    return (*_swept(items, uses),)


def _accesses(item: Step | Order | Probe) -> list[tuple[Buffer, View]]:
    if isinstance(item, Order):
        return []
    views = item.operands if isinstance(item, Step) else (item.mask,)
    return [(buffer, view) for view in views for buffer in view.buffers]


def _on_stacks(item: Item) -> bool:
    return isinstance(item, Step) and item.depth > 1


def _swept(items: Sequence[Item], uses: Counter[Buffer]) -> Iterator[Item]:
    position = 0
    while position < len(items):
        item, chain = items[position], []
        if isinstance(item, Loop):
            yield item._replace(body=(*_swept(item.body, uses),))
        elif isinstance(item, Step) and item.depth > 1:
            chain = [*_chain(items[position:], item.depth)]
            yield from _cut(chain, uses)
        else:
            yield item
        position += len(chain) or 1


def _chain(items: Sequence[Item], depth: int) -> Iterator[Step | Order | Probe]:
    """The leading steps that can share a sweep, and items among them that can run before it."""
    views: dict[Buffer, set[View]] = {}
    written: set[Buffer] = set()
    for item in items:
        if isinstance(item, Loop | Sweep):
            return
        accesses = _accesses(item)
        changed = {item.operands[0].buffer} if isinstance(item, Step) else set()
        if isinstance(item, Step) and item.depth == depth:
            written |= changed
            for buffer, view in accesses:
                views.setdefault(buffer, set()).add(view)
            if any(buffer in written and len(views[buffer]) > 1 for buffer, _ in accesses):
                return  # one plane's work would need another's
        elif (
            _on_stacks(item)
            or item.op.body  # a loop's count or flag must stay in N
            or changed & views.keys()
            or any(buffer in written for buffer, _ in accesses)
        ):
            return
        yield item


def _cut(chain: Sequence[Step | Order | Probe], uses: Counter[Buffer]) -> Iterator[Item]:
    """A sweep keeps all its operands alive, so each ends as soon as no passing stack needs it."""
    steps = {k: item for k, item in enumerate(chain) if isinstance(item, Step) and item.depth > 1}
    inside = Counter(buffer for step in steps.values() for buffer, _ in _accesses(step))
    last = {buffer: k for k, step in steps.items() for buffer, _ in _accesses(step)}
    outs = (step.operands[0] for step in steps.values())
    passing = {out.buffer: out for out in outs if inside[out.buffer] == uses[out.buffer]}
    start = end = 0
    for k, item in enumerate(chain):
        if k in steps and (out := steps[k].operands[0].buffer) in passing:
            end = max(end, last[out])
        if k >= end:
            yield from _joined(chain[start : k + 1], passing) if k in steps else [item]
            start = k + 1


def _joined(items: Sequence[Step | Order | Probe], passing: dict[Buffer, View]) -> Iterator[Item]:
    steps = [item for item in items if isinstance(item, Step) and item.depth > 1]
    start, end = steps[0].time, steps[-1].time
    for item in items:
        for buffer, view in _accesses(item):
            if buffer in passing:
                buffer.bits = view.size
            elif _on_stacks(item) or buffer.last >= end:
                buffer.first, buffer.last = min(buffer.first, start), max(buffer.last, end)
        if not _on_stacks(item):
            yield item

    def narrowed(step: Step) -> Step:
        views = (View.of(v.buffer) if v.buffer in passing else v for v in step.operands)
        return step._replace(operands=(*views,))

    yield Sweep(steps[0].depth, (*map(narrowed, steps),))
