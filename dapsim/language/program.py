"""Programs: functions that are traced once for each set of shapes and types."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

import numpy as np

from dapsim import dtypes
from dapsim.dtypes import boolean, float32, float64, int32, int64
from dapsim.ir import Graph, Type, Value
from dapsim.language import rules
from dapsim.language.plane import Edges, Plane, edges_by_axis
from dapsim.language.state.inputs import Inputs
from dapsim.language.trace import Trace, active, misuse, tracing
from dapsim.language.tree import Form, flatten, form
from dapsim.machine import Edge

P = ParamSpec("P")
R = TypeVar("R")

_NUMBERS = (int, float, np.number, np.bool_)


class Traced(NamedTuple):
    graph: Graph
    results: Form
    inputs: Inputs


@dataclass(slots=True)
class Call:
    """A call's arguments: the planes, the run-time scalars, and the forms that pick a trace."""

    forms: tuple[tuple[Any, Form], ...] = ()
    planes: list[Any] = field(default_factory=list)
    scalars: list[float] = field(default_factory=list)


class Program(Generic[P, R]):
    """A per-PE program. Called with loaded planes it runs; called by a program it is inlined."""

    __watched__ = ("function",)

    def __init__(self, function: Callable[P, R], edges: Edges | None, fixed: Collection[str]):
        functools.update_wrapper(self, function)
        self.function = function
        self.name: str = getattr(function, "__name__", "program")
        self._edges = (*edges_by_axis(edges).values(),) if edges else None
        fixed = [fixed] if isinstance(fixed, str) else fixed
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
        if bound:
            forms, planes, scalars = [*bound.forms], [*bound.planes], [*bound.scalars]
        else:
            forms, planes, scalars = [], [], []
        items = enumerate(args, len(forms))
        for key, item in (*items, *kwargs.items()) if kwargs else items:
            if isinstance(item, Plane) and item.form:
                planes.append(item)
                forms.append((key, item.form))
            elif isinstance(item, _NUMBERS) and key not in self._fixed:
                scalars.append(item)  # type: ignore[arg-type]
                forms.append((key, _scalar_form(item)))
            else:
                forms.append((key, flatten(item, planes)))
        return Call(tuple(forms), planes, scalars)

    def trace(self, call: Call, edges: tuple[Edge, Edge]) -> Traced:
        """The IR for this call, on a machine whose default edge geometry is `edges`."""
        key = (call.forms, self._edges or edges)
        if key not in self._traces or not self._traces[key].inputs.are_unchanged():
            for real in (float32, float64)[any(p.dtype == float64 for p in call.planes) :]:
                with tracing(Trace(self.name, key[1], real)) as trace:
                    graph, results = self._record(call, trace)
                if not (trace.has_float64 and trace.chose_real):
                    break
            fixed = [item for _, form in call.forms for item in form.fixed()]
            inputs = Inputs([self.function, *fixed])
            self._traces[key] = Traced(graph, results, inputs)
        return self._traces[key]

    def _record(self, call: Call, trace: Trace) -> tuple[Graph, Form]:
        params: list[Value] = []
        scalars = iter(range(len(call.scalars)))

        def param(type: Type) -> Plane:
            params.append(Value(rules.folded(type)))
            return Plane(params[-1], type=type)

        def argument(form: Form) -> Any:
            if form.kind is not _Scalar:
                return form.fill(param)
            word, bounds, role = form.detail
            op = trace.record("argument", [], [Type(word or trace.real, ())], next(scalars))
            return Plane(op.result, bounds, role)

        given = {key: argument(form) for key, form in call.forms}
        args = [item for key, item in given.items() if isinstance(key, int)]
        kwargs = {key: item for key, item in given.items() if isinstance(key, str)}
        planes: list[Plane] = []
        shape = flatten(self.function(*args, **kwargs), planes)
        results = tuple(plane.ir() for plane in planes)
        trace.close(scope := trace.scopes[0])
        return Graph(tuple(params), tuple(scope.ops), results, self.name), shape


class _Scalar:
    """The kind of a run-time scalar's form. Its detail is a word type, its bounds and its role."""


_REAL = form(_Scalar, (None, None, "weak"))
_BOOL = form(_Scalar, (boolean, None, None))
# Knowing roughly how large an int is lets arithmetic on it stay in 32 bits where that is exact.
_INTS = [
    (low, high, form(_Scalar, (word, (low, high), "number")))
    for word, most in ((int32, 2**15), (int32, 2**31), (int64, 2**63))
    for low, high in ((0, most - 1), (-most, -1))
]


def _scalar_form(number: Any) -> Form:
    if isinstance(number, float):
        return _REAL
    if isinstance(number, bool):
        return _BOOL
    if isinstance(number, np.generic):
        return form(_Scalar, (dtypes.dtype(number.dtype), None, None))
    for low, high, fitting in _INTS:
        if low <= number <= high:
            return fitting
    raise misuse(f"{number} does not fit in int64: pass it as a float")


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
