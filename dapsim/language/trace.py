"""Records the operations of a program as its Python function runs."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

from dapsim.errors import ProgramError
from dapsim.ir import OPERATIONS, Block, Op, Place, Type, Value
from dapsim.machine import Edge

_LIBRARY = ("dapsim", "dapsim.language")


def user_line() -> tuple[str, int]:
    """The innermost running line that is not the language's own."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_globals.get("__package__") in _LIBRARY
        or frame.f_globals.get("__name__") == "contextlib"
    ):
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
    variables: list[Any] = field(default_factory=list)
    activity: Op | None = None
    until: Value | None = None


class Trace:
    def __init__(self, name: str, edges: tuple[Edge, Edge]) -> None:
        self.name = name
        self.edges = edges
        self.sections: list[str] = []
        self.scopes = [Scope("program", self.place(), [])]

    @property
    def scope(self) -> Scope:
        return self.scopes[-1]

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
        if name not in ("index", "update", "loop") and any(len(a.type.shape) > 2 for a in args):
            raise misuse(f"{name} takes planes, not a stack: loop over it and use stack[i]")
        results = tuple(map(Value, types))
        op = Op(name, tuple(args), results, attr, self.place(), self.scope.activity, body)
        self.scope.ops.append(op)
        return op

    def open(self, kind: Literal["loop", "mask"]) -> Scope:
        ops = self.scope.ops if kind == "mask" else []
        self.scopes.append(Scope(kind, self.place(), ops, activity=self.scope.activity))
        return self.scope

    def close(self, scope: Scope) -> None:
        if self.scope is not scope:
            raise ProgramError(
                f"{self.scope.place}: this loop was left by break or return, but its body is "
                "traced once for all trips: end it with dap.until(condition)"
            )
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
        yield trace
    finally:
        active.reset(token)
