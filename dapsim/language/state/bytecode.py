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
    """Whether the frame is starting a `for` statement that hands its trips to nothing else."""
    code = _decoded(frame.f_code)
    ahead = [each for each in code.after(frame.f_lasti) if each.opname not in _SHUFFLES]
    if code.at(frame.f_lasti).opname != "GET_ITER" or ahead[0].opname != "FOR_ITER":
        return False
    body = [each.opname for each in ahead if each.offset < ahead[0].argval]
    # Python may inline a comprehension, whose body then ends by collecting an item.
    return "YIELD_VALUE" not in body and not any(name in _COLLECTORS for name in body[-2:])


@lru_cache(256)
def identity_tests(code: CodeType) -> tuple[frozenset[str], ...]:
    """The names in each of the code's tests with `is`, which no object can take part in."""
    steps = _decoded(code).instructions
    return tuple(
        frozenset(
            name
            for load in steps[k - 1 - (step.opname == "IS_OP") : k]
            if load.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_ATTR"))
            for name in (load.argval if isinstance(load.argval, tuple) else [load.argval])
        )
        for k, step in enumerate(steps)
        if step.opname == "IS_OP" or step.opname.endswith("_NONE")
    )
