"""The text of a kernel: statements, each placed in the outermost loop that it can run in."""

from __future__ import annotations

import re
from collections.abc import Hashable
from enum import IntEnum
from typing import Any

from dapsim.dtypes import DType, int32
from dapsim.fast.fusion import COSTS
from dapsim.fast.layout import LINE
from dapsim.ir import Value

_NAME = re.compile(r"\b(?:v\d+|r|c)\b")


class Level(IntEnum):
    KERNEL, ROW, STEP = range(3)


class Source:
    """Sizes and addresses are read from a table, so that one text serves planes of any shape."""

    def __init__(self, narrow: bool) -> None:
        self.table: list[int | Value] = []  # numbers, and values that stand for their addresses
        self.types: dict[str, tuple[DType, bool]] = {}
        self.cost = 0
        self._narrow = narrow  # the planes have one column, so there is nothing to vectorise
        self._widest = 1
        self._lines: dict[Level, list[str]] = {level: [] for level in Level}
        self._levels = {"r": Level.ROW, "c": Level.STEP}
        self._carries: list[str] = []
        self._names: dict[Hashable, str] = {}

    @property
    def lanes(self) -> int:
        return 1 if self._narrow else LINE // self._widest

    def let(self, expression: str) -> str:
        """A name for the expression. Repeats share it."""
        if _NAME.fullmatch(expression):
            return expression
        if expression not in self._names:
            name = self._names[expression] = f"v{len(self._levels)}"
            levels = [self._levels[used] for used in _NAME.findall(expression)]
            self._levels[name] = level = max(levels, default=Level.KERNEL)
            self._lines[level].append(f"{name} = {expression}")
            if level == Level.STEP:
                self.cost += COSTS.get(expression.partition("(")[0].rstrip("_"), 1)
        return self._names[expression]

    def previous(self, name: str, dtype: DType) -> str:
        """What a name held one step earlier in the row; zero at the first step."""
        key = "previous", name
        if key not in self._names:
            held = self._names[key] = f"v{len(self._levels)}"
            self._levels[held] = Level.STEP
            self._lines[Level.ROW].append(f"{held} = zeros({self.type(dtype, True)})")
            self._carries.append(f"{held} = {name}")
        return self._names[key]

    def varies(self, name: str) -> bool:
        """Whether a name changes along a row."""
        return self._levels.get(name) == Level.STEP

    def number(self, role: Hashable, number: int) -> str:
        return self._entry((role, number), number, "table[{}]")

    def address(self, value: Value) -> str:
        return self._entry(value, value, "slots[table[{}]]")

    def _entry(self, key: Hashable, entry: int | Value, access: str) -> str:
        if key not in self._names:
            self._names[key] = self.let(access.format(len(self.table)))
            self.table.append(entry)
        return self._names[key]

    def type(self, dtype: DType, wide: Any) -> str:
        """The name of a vector type, of all lanes or of one."""
        dtype = int32 if dtype.kind == "route" else dtype
        if wide:
            self._widest = max(self._widest, dtype.storage.itemsize)
        name = f"{dtype}{'s' if wide else '_'}".capitalize()
        self.types[name] = dtype, bool(wide)
        return name

    def text(self, columns: tuple[str, str], extra: dict[str, list[str]]) -> str:
        """The function. `extra` holds the sinks' statements for five places in the loops."""
        low, high = columns
        blocks = [
            (1, [*self._lines[Level.KERNEL], *extra["start"], "for r in range(first, stop):"]),
            (2, [*self._lines[Level.ROW], *extra["row start"]]),
            (2, [f"for c in range({low}, {high}, LANES):"]),
            (3, [*self._lines[Level.STEP], *extra["step"], *self._carries]),
            (2, extra["row end"]),
        ]
        body = ["    " * depth + line for depth, lines in blocks for line in lines]
        return "\n".join([f"def kernel(table, slots, first, stop):  # {self.lanes} lanes", *body])
