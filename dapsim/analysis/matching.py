"""Finds which source lines of two runs are the same line, though they have moved or been edited."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from difflib import SequenceMatcher
from typing import NamedTuple

from dapsim.profile import Profile, opening

Location = tuple[str, int]  # a file and a line number

LEAST_LIKENESS = 0.6  # of an edited line to its original, as difflib measures it


class _Line(NamedTuple):
    at: Location
    file: str  # its short name, which stays the same when a folder is moved
    function: str  # empty outside any function
    text: str  # empty where the source could not be read


# From the surest sign that two lines are one to the least sure. A false key matches nothing.
_KEYS: tuple[Callable[[_Line], Hashable], ...] = (
    lambda line: line.text and (line.at[0], line.function, line.text),
    lambda line: line.text and (line.file, line.function, line.text),
    lambda line: line.text and (line.function, line.text),
    lambda line: line.text and (line.file, line.text),
    lambda line: line.text,
    lambda line: not line.text and (line.file, line.at[1]),
)


def matched_lines(a: Profile, b: Profile) -> list[tuple[Location | None, Location | None]]:
    """Every line of each profile once, beside its counterpart in the other if it has one."""
    old, new = _lines(a), _lines(b)
    pairs: list[tuple[Location | None, Location | None]] = []

    def pair(first: _Line, second: _Line) -> None:
        pairs.append((old.pop(first.at).at, new.pop(second.at).at))

    for key in _KEYS:
        waiting = _grouped(new, key)
        for line in [*old.values()]:
            if (name := key(line)) and waiting[name]:
                pair(line, waiting[name].popleft())
    in_function = _grouped(new, lambda line: line.function)
    edits = [
        (likeness, first, second)
        for first in old.values()
        for second in in_function[first.function]
        if (likeness := _likeness(first.text, second.text)) >= LEAST_LIKENESS
    ]
    for _, first, second in sorted(edits, key=lambda edit: -edit[0]):
        if first.at in old and second.at in new:
            pair(first, second)
    return [*pairs, *((at, None) for at in old), *((None, at) for at in new)]


def _lines(profile: Profile) -> dict[Location, _Line]:
    texts = {
        file: [lines.get(number, "") for number in range(1, max(lines, default=0) + 1)]
        for file, lines in profile.sources.items()
    }
    found = {}
    for at in sorted(profile.lines):
        file, number = at
        header = profile.source(file, opening(texts.get(file, []), number))
        function = header.partition("(")[0] if header.startswith("def ") else ""
        found[at] = _Line(at, profile.place(file), function, profile.source(*at))
    return found


def _grouped(
    lines: dict[Location, _Line], key: Callable[[_Line], Hashable]
) -> dict[Hashable, deque[_Line]]:
    groups: dict[Hashable, deque[_Line]] = defaultdict(deque)
    for line in lines.values():
        groups[key(line)].append(line)
    return groups


def _likeness(first: str, second: str) -> float:
    """From 0 to 1. Lines that assign to the same name are alike enough, whatever follows."""
    if not first or not second:
        return 0
    ratio = SequenceMatcher(None, first, second).ratio()
    target, equals, _ = first.partition("= ")
    same_target = equals and second.startswith(target + equals)
    return max(ratio, LEAST_LIKENESS) if same_target else ratio
