"""What a running frame is doing, read from its bytecode, since a program may have no source."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_SHUFFLES = ("NOP", "POP_TOP", "SWAP", "EXTENDED_ARG", "NOT_TAKEN")
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_COLLECTORS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")


class _Code(NamedTuple):
    instructions: list[dis.Instruction]
    handlers: list[Any]

    def after(self, offset: int) -> list[dis.Instruction]:
        return [each for each in self.instructions if each.offset > offset]

    def at(self, offset: int) -> dis.Instruction:
        return [each for each in self.instructions if each.offset <= offset][-1]

    def handler(self, offset: int) -> int:
        return int(next(h.target for h in self.handlers if h.start <= offset < h.end))

    def path(self, offset: int) -> Iterator[dis.Instruction]:
        """The work done after the instruction at `offset`, as long as no test jumps."""
        for each in self.after(offset):
            if each.opname in _JUMPS:
                yield from self.path(each.argval - 1)
                return
            if each.opname not in _SHUFFLES:
                yield each
            if each.opname.startswith(("RETURN", "RAISE", "RERAISE")):
                return


@lru_cache(256)
def _decoded(code: CodeType) -> _Code:
    bytecode: Any = dis.Bytecode(code)
    return _Code([*bytecode], bytecode.exception_entries)


def end_of_with(frame: FrameType) -> int | None:
    """If the frame is entering a `with` block, the offset from which it carries on afterwards.

    That is where the block's own handler goes once it has swallowed an exception.
    """
    code = _decoded(frame.f_code)
    before = [each.opname for each in code.instructions if each.offset <= frame.f_lasti]
    if before[-1] != "BEFORE_WITH" and before[-2:] != ["LOAD_SPECIAL", "CALL"]:
        return None
    handler = code.handler(code.after(frame.f_lasti)[0].offset)
    swallowed = next(each.argval for each in code.after(handler) if "JUMP" in each.opname)
    return next(each.offset for each in code.after(swallowed) if each.opname == "POP_EXCEPT")


def leaves_early(frame: FrameType, end: int) -> bool:
    """Whether a frame that is leaving a `with` block does so by return, break or continue."""
    code = _decoded(frame.f_code)
    call = next(i for i in code.after(code.at(frame.f_lasti).offset - 1) if i.opname != "PRECALL")
    # Python may copy a short ending, so the two paths are compared and not just their starts.
    for taken, usual in itertools.zip_longest(code.path(call.offset), code.path(end)):
        if taken is usual:
            return False
        if not (taken and usual) or _meaning(taken) != _meaning(usual):
            return True
    return False


def _meaning(instruction: dis.Instruction) -> tuple[str, str]:
    name = instruction.opname.replace("_CHECK", "").replace("_BORROW", "")
    return name, repr(instruction.argval)


def starts_a_for(frame: FrameType) -> bool:
    """Whether the frame asks for an iterator itself, and not through zip, list or the like."""
    code = _decoded(frame.f_code)
    if code.at(frame.f_lasti).opname not in ("GET_ITER", "GET_YIELD_FROM_ITER"):
        return False
    following = code.after(frame.f_lasti)[0].opname
    return following in ("FOR_ITER", "EXTENDED_ARG", "LOAD_CONST") and not _collects(frame)


def _collects(frame: FrameType) -> bool:
    """Whether this loop is a comprehension's, which Python may have inlined."""
    code = _decoded(frame.f_code)
    ahead = code.after(frame.f_lasti)
    end = next((each.argval for each in ahead[:3] if each.opname == "FOR_ITER"), 0)
    last = [each.opname for each in ahead if each.offset < end and each.opname not in _SHUFFLES]
    return frame.f_code.co_name in _COMPREHENSIONS or any(n in _COLLECTORS for n in last[-2:])


@lru_cache(256)
def identity_tested(code: CodeType) -> frozenset[str]:
    """The names that the code compares with `is`, a test that no object can take part in."""
    steps = _decoded(code).instructions
    return frozenset(
        name
        for k, step in enumerate(steps)
        if step.opname == "IS_OP" or step.opname.endswith("_NONE")
        for load in steps[k - 1 - (step.opname == "IS_OP") : k]
        if load.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_ATTR"))
        for name in (load.argval if isinstance(load.argval, tuple) else [load.argval])
    )
