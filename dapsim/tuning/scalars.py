"""Finds the scalars that the control unit can work out without the PEs."""

from __future__ import annotations

from dapsim.ir import BITS, ELEMENTWISE, Block, Graph, Value

_WORK = {*ELEMENTWISE, "const", "argument"}


def control_scalars(graph: Graph) -> set[Value]:
    """The integers and bools that depend only on constants, arguments and loop counters."""
    refused: set[Value] = set()  # carried values that turned out to need the PEs

    def fits(value: Value) -> bool:
        return not value.type.shape and value.type.dtype.kind in BITS

    def follow(block: Block, found: set[Value]) -> None:
        for op in block.ops:
            if body := op.body:
                carried = zip(op.args[1:], body.params[1:], body.results, op.results, strict=False)
                hoped = [each for each in carried if each[0] in found and each[1] not in refused]
                found.update(body.params[:1], *((param, result) for _, param, _, result in hoped))
                follow(body, found)
                refused.update(param for _, param, following, _ in hoped if following not in found)
            elif op.name in _WORK and fits(op.result) and found.issuperset(op.args):
                found.add(op.result)

    while True:
        found: set[Value] = set()
        before = len(refused)
        follow(graph, found)
        if len(refused) == before:
            return found
