"""The text of a kernel: statements, each placed in the outermost loop that it can run in."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from enum import IntEnum

from dapsim.dtypes import DType, int32
from dapsim.fast.fusion import COSTS
from dapsim.fast.layout import LINE, Extent
from dapsim.ir import Type, Value

_NAME = re.compile(r"\b(?:v\d+|d|r|c)\b")

Entry = int | Value | Type  # a value stands for its address, and a type for that of some zeros
Span = tuple[str, str]  # the kernel's columns from the first up to the second


class Level(IntEnum):
    """A step does one vector: the columns from `c` on, in row `r` of plane `d`."""

    KERNEL, PLANE, ROW, STEP = range(4)


class Source:
    """Sizes and addresses are read from a table, so that one text serves planes of any shape."""

    def __init__(self, extent: Extent) -> None:
        self.table: list[Entry] = []
        self.types: dict[str, tuple[DType, bool]] = {}
        self.strays: dict[Value, set[int]] = {}  # the axes along which it reaches for each value
        self.cost = 0  # of one step
        self._narrow = extent.cols == 1  # then there is nothing to vectorise
        self.deep = extent.depth > 1  # then there is a loop over planes
        self._widest = 1
        self._lines: dict[Level, list[str]] = defaultdict(list)
        self._endings: dict[Level, dict[str, None]] = defaultdict(dict)
        self._edge_step: list[str] = []
        self._levels = {"d": Level.PLANE, "r": Level.ROW, "c": Level.STEP}
        self._names: dict[Hashable, str] = {}

    @property
    def lanes(self) -> int:
        return 1 if self._narrow else LINE // self._widest

    def let(self, expression: str) -> str:
        """A name for the expression. Repeats share it."""
        if _NAME.fullmatch(expression):
            return expression
        if expression not in self._names:
            level = max(map(self.level, _NAME.findall(expression)), default=Level.KERNEL)
            self._names[expression] = self._declare(expression, level, level)
            if level == Level.STEP:
                self.cost += COSTS.get(expression.partition("(")[0].rstrip("_"), 1)
        return self._names[expression]

    def variable(self, key: Hashable, initial: str) -> str:
        """A name that starts each row as `initial`, for the steps to change."""
        if key not in self._names:
            self._names[key] = self._declare(initial, Level.ROW, Level.STEP)
        return self._names[key]

    def _declare(self, expression: str, place: Level, level: Level) -> str:
        name = f"v{len(self._levels)}"
        self._levels[name] = level
        self._lines[place].append(f"{name} = {expression}")
        return name

    def finally_do(self, level: Level, statement: str) -> None:
        """Run a statement when a step or a row has read all it needs; or as a plane starts."""
        self._endings[level][statement] = None

    def level(self, name: str) -> Level:
        return self._levels.get(name, Level.KERNEL)

    def varies(self, name: str) -> bool:
        """Whether a name changes along a row."""
        return self.level(name) == Level.STEP

    def number(self, role: Hashable, number: int) -> str:
        return self._entry((role, number), number, "table[{}]")

    def address(self, value: Value | Type) -> str:
        return self._entry(value, value, "slots[table[{}]]")

    def _entry(self, key: Hashable, entry: Entry, access: str) -> str:
        if key not in self._names:
            self._names[key] = self.let(access.format(len(self.table)))
            self.table.append(entry)
        return self._names[key]

    def type(self, dtype: DType, wide: bool) -> str:
        """The name of a vector type, of all lanes or of one."""
        dtype = int32 if dtype.kind == "route" else dtype
        if wide:
            self._widest = max(self._widest, dtype.storage.itemsize)
        name = f"{dtype}{'s' if wide else '_'}".capitalize()
        self.types[name] = dtype, wide
        return name

    def keep_step_for_edges(self) -> None:
        """Start the step afresh, to write a shorter one for the interior."""
        self._edge_step, self.cost = self._take_step(), 0
        self._names = {
            key: name
            for key, name in self._names.items()
            if not (isinstance(key, str) and self.varies(name))
        }

    def _take_step(self) -> list[str]:
        return [*self._lines.pop(Level.STEP, []), *self._endings.pop(Level.STEP, {})]

    def text(self, columns: Span, interior: Span | None) -> str:
        stride = self.number("lanes", self.lanes)  # hidden from LLVM: unrolling slows short rows
        advance = f"c += {stride}"
        step = [*self._take_step(), advance]
        if interior:
            low, high = interior
            run = _block(f"while c + LANES <= {high}:", step)
            step = _block(f"if {low} <= c and c + LANES <= {high}:", run)
            step += _block("else:", [*self._edge_step, advance])
        row = [
            *self._lines[Level.ROW],
            f"c = {columns[0]}",
            f"end = {columns[1]}",
            *_block("while c < end:", step),
            *self._endings[Level.ROW],
        ]
        plane = [
            *self._lines[Level.PLANE],
            *self._endings[Level.PLANE],
            *_block("for r in range(first, stop):", row),
        ]
        planes = _block("for d in range(front, back):", plane) if self.deep else plane
        body = [*self._lines[Level.KERNEL], *planes]
        header = f"def kernel(table, slots, front, back, first, stop):  # {self.lanes} lanes"
        return "\n".join(_block(header, body))


def _block(header: str, lines: list[str]) -> list[str]:
    return [header, *("    " + line for line in lines)]
