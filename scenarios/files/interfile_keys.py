"""The `key := value` lines of an Interfile header, as they are found in the wild."""

from __future__ import annotations

import difflib
import math
import re
from collections import defaultdict
from pathlib import Path

from dapsim.errors import InputError

MAX_BYTES = 1 << 22
_ASSIGNMENT = re.compile(r": ?=")
_BARE_EXPONENT = re.compile(r"(?<=[\d.])([+-]\d+)$")  # Fortran's +2.000000+00


def squeezed(text: str) -> str:
    """Text without the case, spacing and marks that carry no meaning in a header."""
    return re.sub(r"[\s_!%\"']", "", text).lower().replace("center", "centre")


class Keys:
    """A key may be repeated, as it is for each head or image. An empty value counts as absent."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES).decode("utf-8-sig", errors="replace")
        self.commented_out = {squeezed(key) for key in re.findall(r"(?m)^;([^;:\n]*):=", text)}
        self._values: dict[str, list[str]] = defaultdict(list)
        self._malformed: list[tuple[int, str]] = []
        lines = re.sub(r"\\[ \t]*\r?\n", "", text).splitlines()
        for number, line in enumerate(lines, 1):
            key, *value = _ASSIGNMENT.split(line.partition(";")[0], maxsplit=1)
            if squeezed(key).startswith("endofinterfile"):
                break
            if not value:
                self._malformed.append((number, squeezed(key)))
            elif value[0].strip():
                self._values[squeezed(key)].append(value[0].strip())
        if not self._values:
            raise InputError("it has no `key := value` lines: save the header as UTF-8 text")

    def texts(self, key: str) -> list[str]:
        """Every value of a key, in order."""
        name = squeezed(key)
        for number, line in self._malformed:
            if line.startswith(name) and name not in self._values:
                raise InputError(f"line {number} has no `:=`: write `{key} := value`")
        return self._values.get(name) or self._values.get(f"{name}[1]", [])

    def check_spelling(self, *keys: str) -> None:
        """A key that is mistyped must not pass for one that is left to its default."""
        for key in keys:
            close = difflib.get_close_matches(squeezed(key), self._values, 1, cutoff=0.87)
            if close and not self.texts(key):
                raise InputError(f"it has the unknown key `{close[0]}`: write `{key}`")

    def text(self, key: str) -> str | None:
        values = self.texts(key)
        _check_agree(key, [squeezed(value) for value in values])
        return values[0] if values else None

    def word(self, key: str) -> str:
        return squeezed(self.text(key) or "")

    def numbers(self, key: str) -> list[float]:
        """Every number of a key, through its repeats and its {lists}."""
        listed = (re.sub(r"[{}\"]", "", value).split(",") for value in self.texts(key))
        return [_number(key, item) for items in listed for item in items if item.strip()]

    def number(self, key: str) -> float | None:
        for value in self.texts(key):
            if "," in value and "{" not in value:
                raise InputError(f"`{key}` is {value!r}: write one number, with a decimal point")
        values = self.numbers(key)
        _check_agree(key, values)
        return values[0] if values else None

    def count(self, key: str, default: int | None = None) -> int:
        value = self.number(key)
        if value is None and default is not None:
            return default
        if value is None:
            raise InputError(f"it lacks the key `{key}`: add it to the header")
        if value < 0 or not value.is_integer():
            raise InputError(f"`{key}` is {value:g}: give a whole number that is not negative")
        return int(value)


def _number(key: str, text: str) -> float:
    try:
        value = float(_BARE_EXPONENT.sub(r"e\1", text.strip()))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"`{key}` is {text.strip()[:40]!r}: write a plain number, such as 3.5")
    return value


def _check_agree(key: str, values: list[str] | list[float]) -> None:
    if other := [value for value in values if value != values[0]]:
        raise InputError(f"`{key}` is given as both {values[0]} and {other[0]}: keep one")
