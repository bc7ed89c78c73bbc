"""JAX's own routines, for the shortcuts where they are much quicker than the mesh's way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from jax import Array

from dapsim.gpu import movement
from dapsim.ir import Block, Op, Shortcut

B = TypeVar("B", bound=Block)


def _lookup(cut: Shortcut, table: Array, index: Array) -> Sequence[Array]:
    return [table[0].at[index.astype("int32")].get(mode="promise_in_bounds")]


def _rotate(cut: Shortcut, a: Array, distance: Array) -> Sequence[Array]:
    return [movement.rotate(a, distance, cut.options[0] - 2)]


ROUTINES: dict[str, Callable[..., Sequence[Array]]] = {"lookup": _lookup, "rotate": _rotate}


def taken(block: B) -> B:
    """With one operation, "shortcut", in place of those that a routine stands for."""
    ops, at = [], 0
    while at < len(block.ops):
        op, at = block.ops[at], at + 1
        if op.name != "shortcut":
            ops.append(replace(op, body=taken(op.body)) if op.body else op)
        elif op.attr.name in ROUTINES:
            ops.append(Op(op.name, op.attr.inputs, op.attr.outputs, op.attr, op.place))
            at += op.attr.length
    return replace(block, ops=tuple(ops))
