"""The engine that only counts. It holds no planes, and works out just the lengths of loops."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.errors import ProgramError
from dapsim.ir import Block, Graph, Op, Type, Value

_SCALAR: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ["add", "sub", "mul", "neg", "abs", "xor", "lt", "le", "eq", "ne"]
    },
    "and": operator.and_,
    "or": operator.or_,
    "min": min,
    "max": max,
    "floordiv": lambda a, b: b and a // b,
    "mod": lambda a, b: b and a % b,
    "where": lambda a, b, mask: a if mask else b,
    "convert": operator.pos,
    "shl": operator.lshift,
    "shr": operator.rshift,
}


class CountEngine:
    """Compiles nothing, so that only the ledger moves. Planes read as NaN or 0."""

    def load(self, type: Type, words: Callable[[], NDArray[Any]]) -> None:
        return None

    def read(self, type: Type, handle: None) -> NDArray[Any]:
        unknown = np.nan if type.dtype.kind == "float" else 0
        return np.broadcast_to(type.dtype.cast(unknown), type.shape)

    peek = read

    def prepare(self, graph: Graph) -> _Counter:
        return _Counter(graph)


class _Counter:
    """Follows the integers that come from constants, arguments and loop counters alone."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._open = {op: k for k, op in enumerate(graph.tallied) if op.body}
        self._steering = _steering(graph) if self._open else set()
        self.tallies = np.array([0 if op.body else -1 for op in graph.tallied], np.int64)

    def __call__(self, planes: Sequence[Any], scalars: Sequence[float]) -> Sequence[Any]:
        if self._open:
            trips = np.zeros_like(self.tallies)
            self._follow(self._graph, {}, scalars, trips)
            self.tallies += trips
        return [None] * len(self._graph.results)

    def _follow(
        self, block: Block, known: dict[Value, Any], scalars: Sequence[float], trips: NDArray[Any]
    ) -> None:
        for op in block.ops:
            if op.body:
                self._loop(op, op.body, known, scalars, trips)
            elif self._steering.intersection(op.results):
                known[op.result] = _value(op, [known.get(arg) for arg in op.args], scalars)

    def _loop(
        self,
        op: Op,
        body: Block,
        known: dict[Value, Any],
        scalars: Sequence[float],
        trips: NDArray[Any],
    ) -> None:
        pairs = zip(op.args[1:], body.params[1:], strict=True)
        count = known.get(op.args[0])
        carried = [known.get(arg) if param in self._steering else None for arg, param in pairs]
        if count is None:
            raise _depends_on_data(op)
        # One trip stands for all, unless knowing each would tell more.
        each, once = np.zeros_like(trips), known | dict.fromkeys(body.params)
        try:
            if not op.attr and all(value is None for value in carried):
                self._follow(body, once, scalars, each)
                each[self._open.get(op, slice(0))] = 1
                trips += max(count, 0) * each
                return
        except ProgramError:
            pass
        for trip in range(count):
            known.update(zip(body.params, [trip, *carried], strict=True))
            self._follow(body, known, scalars, trips)
            trips[self._open.get(op, slice(0))] += 1
            carried = [known.get(value) for value in body.results]
            if op.attr and (done := carried.pop()) is not False:
                if done is None:
                    raise _depends_on_data(op)
                break
        known.update(zip(op.results, carried, strict=True))


def _steering(graph: Graph) -> set[Value]:
    """The values that the length of some loop depends on."""
    sources: dict[Value, Sequence[Value]] = {}
    waiting: list[Value] = []
    for op in graph.walk():
        sources |= dict.fromkeys(op.results, op.args)
        if body := op.body:
            waiting += [op.args[0], *body.results[len(op.results) :]]
            carried = zip(op.args[1:], body.params[1:], body.results, op.results, strict=False)
            for initial, param, following, result in carried:
                sources |= {param: (initial, following), result: (param,)}
    found: set[Value] = set()
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += sources.get(value, ())
    return found


def _value(op: Op, args: list[Any], scalars: Sequence[float]) -> Any:
    word = op.result.type.dtype
    if op.result.type.shape or word.kind == "float" or None in args:
        return None
    if op.name in ("const", "argument"):
        number = op.attr if op.name == "const" else scalars[op.attr]
    elif op.name == "not":
        number = not args[0] if word.kind == "bool" else ~args[0]
    elif op.name in _SCALAR:
        number = _SCALAR[op.name](*args, *[op.attr] * (op.attr is not None))
    else:
        return None
    if word.kind == "bool":
        return bool(number)
    return (int(number) - int(word.min)) % 2**word.bits + int(word.min)


def _depends_on_data(loop: Op) -> ProgramError:
    return ProgramError(
        f"{loop.place}: this loop's length depends on the data, so its cost does too: "
        "pass its count as a number, or run it on the fast engine"
    )
