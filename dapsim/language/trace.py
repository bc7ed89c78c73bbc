"""Records the operations of a program as its Python function runs."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal, NoReturn

from dapsim.dtypes import DType, float64
from dapsim.errors import ProgramError
from dapsim.ir import OPERATIONS, Block, Op, Place, Type, Value
from dapsim.machine import Edge

_FOLDERS = ("language", "language.state", "library", "fast", "bits", "gpu")
_INTERNAL = {"dapsim", *(f"dapsim.{folder}" for folder in _FOLDERS)}


def is_internal(frame: FrameType) -> bool:
    names = frame.f_globals
    return names.get("__package__") in _INTERNAL or names.get("__name__") == "contextlib"


def user_line() -> tuple[str, int]:
    """The innermost running line that is not the language's own."""
    frame = sys._getframe(1)
    while frame.f_back and is_internal(frame):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def misuse(message: str) -> ProgramError:
    """An error at the user's line."""
    file, line = user_line()
    return ProgramError(f"{file}:{line}: {message}")


@dataclass(eq=False)
class Scope:
    """A program, one pass over a loop's body, or a mask. Planes made inside end with it."""

    kind: Literal["program", "loop", "mask"]
    place: Place
    ops: list[Op]  # a mask shares the list of the scope around it
    cells: list[Any] = field(default_factory=list)  # of the variables that were made in it
    activity: Op | None = None
    on: Any = None  # that mask, as a plane
    until: Value | None = None


def why_stale(subject: str, scope: Scope) -> str:
    kind = scope.kind
    why = "is not masked" if kind == "mask" else "does not reach the next trip"
    return (
        f"{subject} inside the {kind} at line {scope.place.line}, and a change to a Python name or "
        f"container {why}: make x = dap.variable(...) before the {kind}, and write x.set(...) or "
        "x += ... in it"
    )


class Refusing:
    """Something that may not meet a plane, and knows why."""

    def refuse(self) -> NoReturn:
        raise NotImplementedError


class Trace:
    def __init__(self, name: str, edges: tuple[Edge, ...], real: DType) -> None:
        self.frame: FrameType | None = sys._getframe(1)  # which calls the program
        self.cleanup = ExitStack()
        self.producer: dict[Value, Op] = {}
        self.has_float64 = self.chose_real = False
        self._real = real
        self.name = name
        self.edges = edges
        self.sections: list[str] = []
        self.scopes = [Scope("program", self.place(), [])]

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

    @property
    def real(self) -> DType:
        """The type of a real that no plane gives a type to."""
        self.chose_real = True
        return self._real

    def place(self) -> Place:
        return Place(*user_line(), "/".join(self.sections) or self.name)

    def record(
        self,
        name: str,
        args: Sequence[Value],
        types: Sequence[Type],
        attr: Any = None,
        body: Block | None = None,
    ) -> Op:
        """Append one operation: the only way into the IR, so the one place that validates it."""
        if args and name != "loop" and args[0].type.dtype.kind not in OPERATIONS[name].kinds:
            kinds = " or ".join(OPERATIONS[name].kinds)
            raise misuse(f"{name} takes {kinds} planes, not {args[0].type.dtype}: use .astype()")
        if name not in ("index", "loop") and any(type.dtype.kind == "route" for type in types):
            raise misuse(
                "PEs cannot address each other, so a program cannot make a route: load its "
                "offsets on the host, with array.load(offsets, dap.route(low, high))"
            )
        self.has_float64 |= any(type.dtype == float64 for type in types)
        results = tuple(map(Value, types))
        op = Op(name, tuple(args), results, attr, self.place(), self.scope.activity, body)
        self.scope.ops.append(op)
        self.producer.update(dict.fromkeys(results, op))
        return op

    def open(self, kind: Literal["loop", "mask"]) -> Scope:
        ops = self.scope.ops if kind == "mask" else []
        self.scopes.append(
            Scope(kind, self.place(), ops, activity=self.scope.activity, on=self.scope.on)
        )
        return self.scope

    def check_open(self, scope: Scope) -> None:
        if self.scope is not scope:
            raise ProgramError(
                f"{self.scope.place}: this {self.scope.kind} was left by break, return or an "
                "exception, but its body is traced once for all PEs and trips: end a loop with "
                "dap.until(condition)"
            )

    def close(self, scope: Scope) -> None:
        self.check_open(scope)
        self.scopes.pop()


active: ContextVar[Trace | None] = ContextVar("trace", default=None)


def current() -> Trace:
    trace = active.get()
    if trace is None:
        raise misuse(
            "planes compute only inside a program: put this in a function marked @dap.program, "
            "or use .read() to bring the plane to the host"
        )
    return trace


@contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    token = active.set(trace)
    try:
        with trace.cleanup:
            yield trace
    finally:
        active.reset(token)
        trace.frame = None
