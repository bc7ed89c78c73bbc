"""What becomes of Python's own state when it changes inside a mask or a loop.

Python runs a mask's block once for all PEs, and a loop's body for no trip in particular. So a name
that the block rebinds, or a container that it changes, has no one value afterwards. Variables that
merely traded places are put right by exchanging their contents. Any other such slot gets a `Stale`
object, which raises at the line that uses it, so temporaries that are never read again do no harm.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from types import FrameType
from typing import Any, NoReturn

from dapsim.errors import ProgramError
from dapsim.ir import Place
from dapsim.language.plane import Plane
from dapsim.language.state import bytecode
from dapsim.language.state.host import MISSING, PLAIN, Slot, Snapshot, same
from dapsim.language.trace import Refusing, Scope, current, is_internal, misuse, why_stale
from dapsim.language.variable import Cell, Variable

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_USES = (
    "bool int float index complex len iter next contains getitem setitem call hash array format "
    "str repr neg pos abs invert round lt le gt ge eq ne lshift rshift rlshift rrshift matmul enter"
)


class Stale(Refusing):
    """Stands where a value would depend on the PE or on the trip."""

    __array_ufunc__ = None
    label_: str
    scope_: Scope
    is_number_: bool

    def __init__(self, label: str, scope: Scope, is_number: bool) -> None:
        vars(self).update(label_=label, scope_=scope, is_number_=is_number)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise misuse(why_stale(f"`{self.label_}` changed", self.scope_))

    def _absorb(self, other: Any) -> Stale:
        """A counter may go on counting, as long as nothing comes to depend on it."""
        if not (self.is_number_ and isinstance(other, (*PLAIN, Stale))):
            self.refuse()
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # which isinstance asks for
        return Stale if is_internal(sys._getframe(1)) else self.refuse()

    __getattr__ = __setattr__ = refuse


for _name in _USES.split():
    setattr(Stale, f"__{_name}__", Stale.refuse)
for _name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)):
    setattr(Stale, f"__{_name}__", Stale._absorb)


def user_frames() -> list[FrameType]:
    """The frames from the caller out to the program's own, unless the caller is the library."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not current().frame:
        if not is_internal(frame):
            frames.append(frame)
        frame = frame.f_back
    return frames


class Watch:
    """Python's state at the start of a block, for `settle` to compare with that at its end."""

    def __init__(self, frames: list[FrameType]) -> None:
        self._frames = frames
        self._snapshot = Snapshot(frames)
        current().cleanup.callback(self._snapshot.release)
        current().cleanup.callback(frames.clear)

    def settle(self) -> dict[Slot, tuple[Any, Any]]:
        """Exchange the variables that traded places, and give the other changes."""
        changes = {
            slot: (old, new)
            for slot, (old, new) in self._snapshot.changes().items()
            if _cell(old) is None or _cell(old) is not _cell(new)
        }
        successor = _cycles(changes.values())
        if successor:
            fresh = Variable.exchanged(successor)
            for slot, (old, new) in [*changes.items()]:
                if (cell := _cell(old)) and successor.get(cell) is _cell(new) is not None:
                    slot.write(fresh[cell])
                    del changes[slot]
        return changes

    def retire(self, changes: dict[Slot, tuple[Any, Any]], scope: Scope) -> None:
        """Make each of these slots raise an error when it is next used."""
        tests = [names for f in self._frames for names in bytecode.identity_tests(f.f_code)]
        tested = frozenset[str]().union(*tests)
        for slot, (old, new) in changes.items():
            if type(new) is Stale:
                continue
            # `is` cannot be made to raise, so a slot that it may test is refused now.
            singular = bool(tests) and any(isinstance(v, bool | Enum | type) for v in (old, new))
            escapes = slot.key in tested or old is None or new is None or singular
            if escapes and old is not MISSING and type(old) is not Stale:
                _refuse(scope.place, why_stale(f"`{slot.label}` changes", scope))
            slot.write(Stale(slot.label, scope, isinstance(new, PLAIN)))
            if not isinstance(slot.holder.item, FrameType):
                current().cleanup.callback(_restore, slot, new)


def lasting(changes: dict[Slot, tuple[Any, Any]]) -> dict[Slot, tuple[Any, Any]]:
    """Leave out the local names that the block was the first to bind, which have one meaning."""
    return {
        slot: (old, new)
        for slot, (old, new) in changes.items()
        if old is not MISSING or not isinstance(slot.holder.item, FrameType)
    }


def repeated(
    first: dict[Slot, tuple[Any, Any]], second: dict[Slot, tuple[Any, Any]], scope: Scope
) -> Iterator[Slot]:
    """The slots that two passes over a loop's body both filled anew, and in the same way."""
    earlier = {(id(_home(slot)), slot.key): new for slot, (_, new) in first.items()}
    for slot, (old, new) in second.items():
        before = earlier.get((id(_home(slot)), slot.key), MISSING)
        alike = same(before, new) or (type(before) is type(new) and not isinstance(new, PLAIN))
        if type(before) is type(new) is int and not alike:
            _refuse(scope.place, why_stale(f"`{slot.label}` changes", scope))
        if type(old) is Stale and (alike or isinstance(new, Plane)):
            yield slot


def _home(slot: Slot) -> Any:
    item = slot.holder.item
    return getattr(item, "namespace", item) if isinstance(item, tuple) else item


def _cell(item: Any) -> Cell | None:
    return item.cell if type(item) is Variable else None


def _cycles(moves: Iterable[tuple[Any, Any]]) -> dict[Cell, Cell]:
    """For each variable in a closed ring of like ones, the one that has taken its place."""
    successor: dict[Cell, Cell] = {}
    for old, new in moves:
        if _cell(old) and _cell(new) and old.is_usable and new.is_usable and old.type == new.type:
            successor.setdefault(old.cell, new.cell)
    while loose := [
        a for a, b in successor.items() if b not in successor or a not in successor.values()
    ]:
        del successor[loose[0]]
    return successor


def _restore(slot: Slot, value: Any) -> None:
    if type(slot.read()) is Stale:
        slot.write(value)


def _refuse(place: Place, message: str) -> NoReturn:
    raise ProgramError(f"{place}: {message}")
