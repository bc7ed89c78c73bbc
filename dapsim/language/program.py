"""Programs: functions that are traced once for each set of shapes and types."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

import numpy as np

from dapsim import dtypes
from dapsim.dtypes import float32, float64
from dapsim.ir import Graph, Type, Value
from dapsim.language import rules
from dapsim.language.plane import Edges, Plane, edge_pair
from dapsim.language.trace import Trace, active, misuse, tracing
from dapsim.language.tree import Form, flatten, form
from dapsim.machine import Edge

P = ParamSpec("P")
R = TypeVar("R")


class Traced(NamedTuple):
    graph: Graph
    results: Form


@dataclass(slots=True)
class Call:
    """A call's arguments: the planes, the run-time scalars, and the forms that pick a trace."""

    forms: tuple[tuple[Any, Form], ...] = ()
    planes: list[Any] = field(default_factory=list)
    scalars: list[float] = field(default_factory=list)


class Program(Generic[P, R]):
    """A per-PE program. Called with loaded planes it runs; called by a program it is inlined."""

    def __init__(self, function: Callable[P, R], edges: Edges | None, fixed: Collection[str]):
        functools.update_wrapper(self, function)
        self.function = function
        self.name: str = function.__name__
        self._edges = edge_pair(edges) if edges else None
        names = list(inspect.signature(function).parameters)
        if unknown := set(fixed) - set(names):
            raise misuse(f"fixed names {sorted(unknown)}, but the parameters are {names}")
        self._fixed = {*fixed, *map(names.index, fixed)}
        self._traces: dict[Any, Traced] = {}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if trace := active.get():
            outer, trace.edges = trace.edges, self._edges or trace.edges
            result = self.function(*args, **kwargs)
            trace.edges = outer
            return result
        return self._run(self.gather(args, kwargs))

    def bind(self, *leading: Any) -> Callable[..., R]:
        """Like functools.partial, but large bundles of tables are taken apart only once."""
        bound = self.gather(leading, {})
        return lambda *args, **kwargs: self._run(self.gather(args, kwargs, bound))

    def _run(self, call: Call) -> R:
        if not call.planes:
            raise misuse(f"no plane says which array should run {self.name}: use array.run()")
        result: R = call.planes[0].array.execute(self, call)
        return result

    def gather(self, args: Any, kwargs: dict[str, Any], bound: Call | None = None) -> Call:
        """Sort the arguments. A number passed directly is a run-time scalar."""
        forms = [*bound.forms] if bound else []
        planes = [*bound.planes] if bound else []
        scalars = [*bound.scalars] if bound else []
        for key, item in (*enumerate(args, len(forms)), *kwargs.items()):
            if isinstance(item, int | float | np.number | np.bool_) and key not in self._fixed:
                scalars.append(item)  # type: ignore[arg-type]
                forms.append((key, _scalar_form(item)))
            else:
                forms.append((key, flatten(item, planes)))
        return Call(tuple(forms), planes, scalars)

    def trace(self, call: Call, edges: tuple[Edge, Edge]) -> Traced:
        """The IR for this call, on a machine whose default edge geometry is `edges`."""
        key = (call.forms, self._edges or edges)
        if key not in self._traces:
            with tracing(Trace(self.name, key[1])) as trace:
                self._traces[key] = self._record(call, trace)
        return self._traces[key]

    def _record(self, call: Call, trace: Trace) -> Traced:
        params: list[Value] = []
        scalars = iter(range(len(call.scalars)))
        real = float64 if any(plane.dtype == float64 for plane in call.planes) else float32

        def param(type: Type) -> Plane:
            params.append(Value(type))
            return Plane(params[-1])

        def argument(form: Form) -> Any:
            if form.kind is not _Scalar:
                return form.fill(param)
            type = Type(form.detail or real, ())
            op = trace.record("argument", [], [type], next(scalars))
            return Plane(op.result, weak=form.detail is None)

        given = {key: argument(form) for key, form in call.forms}
        args = [item for key, item in given.items() if isinstance(key, int)]
        kwargs = {key: item for key, item in given.items() if isinstance(key, str)}
        planes: list[Plane] = []
        shape = flatten(self.function(*args, **kwargs), planes)
        results = tuple(plane.ir() for plane in planes)
        trace.close(scope := trace.scopes[0])
        return Traced(Graph(tuple(params), tuple(scope.ops), results, self.name), shape)


class _Scalar:
    """The kind of a run-time scalar's form. Its detail is a word type, or None if it is weak."""


_WEAK_FLOAT = form(_Scalar, None)


def _scalar_form(number: Any) -> Form:
    if isinstance(number, float):
        return _WEAK_FLOAT
    if isinstance(number, np.number):
        word = dtypes.dtype(number.dtype)
    elif not (word := rules.number_dtype(number)).min <= number <= word.max:
        raise misuse(f"{number} does not fit in {word}: pass it as a float")
    return form(_Scalar, word)


@overload
def program(function: Callable[P, R], /) -> Program[P, R]: ...
@overload
def program(
    *, edges: Edges | None = None, fixed: Collection[str] = ()
) -> Callable[[Callable[P, R]], Program[P, R]]: ...
def program(
    function: Any = None, /, *, edges: Edges | None = None, fixed: Collection[str] = ()
) -> Any:
    """Mark a function as a per-PE program.

    `edges` overrides the machine's edge geometry. Numbers passed to the parameters named in
    `fixed` stay Python numbers, and each new value is traced anew.
    """
    if function is None:
        return lambda function: Program(function, edges, fixed)
    return Program(function, edges, fixed)
