"""Pictures of a stepper: its registers and its named planes, at one cycle or as an animation."""

from __future__ import annotations

import hashlib
import itertools
import linecache
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dapsim import display
from dapsim.analysis.names import held_at, moments, tenancies
from dapsim.bits.engine import Execution
from dapsim.errors import InputError
from dapsim.ir import Place, Value
from dapsim.micro.control import Order
from dapsim.micro.memory import Buffer
from dapsim.micro.program import Step
from dapsim.micro.words import decode

Window = tuple[slice, slice]  # the rows and columns of PEs that are drawn

CORNER: Window = (slice(0, 8), slice(0, 8))
MAX_SIDE = 32  # of a window
MAX_FRAMES = 2000
MAX_NAMED = 12  # values drawn besides those that the present operation uses
MAX_SCRATCH = 64  # planes

_ADDRESSES = re.compile(r"S\[(\d+)(?: to (\d+))?\]")
_PALETTE = bytes.fromhex(f"88888830{display.COLORS[0][1:]}ff")


class Bits(NamedTuple):
    """One bit in each PE of the window."""

    label: str
    packed: bytes
    used: bool = False  # by the next instruction


class Panel(NamedTuple):
    """The registers, or one word of a value."""

    name: str
    detail: str
    planes: tuple[Bits, ...]  # the most significant first
    numbers: tuple[tuple[str, ...], ...] = ()


class Frame(NamedTuple):
    cycle: int
    instruction: str | None  # the next one, with names in place of addresses
    line: str
    panels: tuple[Panel, ...]


class _Held(NamedTuple):
    """A run of the store that has a name."""

    name: str
    addresses: range
    value: Value | None = None  # None for scratch and other working space
    bits: int = MAX_SCRATCH  # of one word, which may be shorter than its type

    def spelled(self, first: int, last: int) -> str:
        offsets = first - self.addresses.start, last - self.addresses.start
        several = self.value and len(self.addresses) > self.bits
        word = f" word {offsets[0] // self.bits}" if several else ""
        low, high = (offset % self.bits if self.value else offset for offset in offsets)
        return f"{self.name}{word}[{low}{f' to {high}' if high != low else ''}]"


class Camera:
    """Takes frames of a running call, with the program's `names` for its values."""

    def __init__(self, run: Execution, names: Mapping[Value, str], window: Window) -> None:
        self._run, self._window, self._processor = run, window, run.processor
        graph = run.runner.graph
        results = enumerate(graph.results)
        self._names = {v: f"result {k}" if graph.results[1:] else "result" for k, v in results}
        self._names |= names
        self._history = tenancies(run.program, graph.params)
        self._words: dict[Value | None, int] = {}  # the last that was used, of each value
        self._moments = moments(run.program)
        self.pes = _checked(window, run.processor.shape)

    def frame(
        self, cycle: int, step: Step | Order | None, instruction: str | None, place: Place | None
    ) -> Frame:
        held = self._held(step)
        used: set[int] = set()

        def named(match: re.Match[str]) -> str:
            first, last = int(match[1]), int(match[2] or match[1])
            used.update(range(min(first, last), max(first, last) + 1))
            owner = next((each for each in held if first in each.addresses), None)
            return owner.spelled(first, last) if owner else match[0]

        text = instruction and _ADDRESSES.sub(named, instruction)
        panels = self._registers(instruction or ""), *(self._panel(each, used) for each in held)
        return Frame(cycle, text, _quoted(place) if place else "", panels)

    def _registers(self, instruction: str) -> Panel:
        """Q, C and A, with the lower slices of a wide ALU and any shift register."""
        planes = []
        for name, grids in self._processor.registers(self._run.runner.engine.machine.pe).items():
            numbers = range(1, len(grids) + 1) if name == "SR" else range(len(grids))[::-1]
            used = bool(re.search(rf"\b{name}\b", instruction))
            for number, grid in zip(numbers, grids, strict=True):
                planes.append(self._bits(f"{name}{number}" if grids[1:] else name, grid, used))
        return Panel("registers", self._scalars(), (*planes,))

    def _scalars(self) -> str:
        """The control unit's registers that hold named values, such as a loop's counter."""
        numbers = self._run.registers
        held = [
            f"{self._names[value]} = {numbers[register]} in {register}"
            for value, register in self._run.program.registers.items()
            if value in self._names and register in numbers
        ]
        return f"control unit: {', '.join(held)}" if held else ""

    def _held(self, step: Step | Order | None) -> list[_Held]:
        """The step's operands and scratch, and the newest value of each other name."""
        run = self._run
        time: float = run.program.scratch.last
        operands, scratch = set(run.program.results), 0
        if isinstance(step, Step):
            time, scratch = step.time, step.routine.scratch_bits
            operands = {buffer for view in step.operands for buffer in view.buffers}
        elif step:
            time, operands = self._moments[step.op], set()
        values = held_at(time, self._history, run.program.params)
        newest = {self._names[value]: b for b, value in values.items() if value in self._names}
        others = [buffer for buffer in newest.values() if buffer not in operands][-MAX_NAMED:]
        taken: Counter[str] = Counter()

        def labelled(buffer: Buffer) -> _Held:
            value = values[buffer]
            name = self._names.get(value) or self._unnamed(value)
            name = name if newest.get(name, buffer) is buffer else f"earlier {name}"
            taken[name] += 1
            name += "'" * (taken[name] - 1)
            bits = run.program.plan.stored(value).bits
            return _Held(name, self._addresses(buffer, buffer.bits), value, bits)

        held = [labelled(buffer) for buffer in values if buffer in operands]
        spare = sorted(operands - values.keys(), key=run.address)  # such as a stack's zeros
        held += [_Held("(temporary)", self._addresses(each, each.bits)) for each in spare]
        if scratch:
            held.append(_Held("scratch", self._addresses(run.program.scratch, scratch)))
        return held + [labelled(buffer) for buffer in others]

    def _unnamed(self, value: Value) -> str:
        """A part of an expression is called after the operation that makes it."""
        op = self._run.runner.graph.producer.get(value)
        return f"({op.name if op else 'carried'})"

    def _addresses(self, buffer: Buffer, bits: int) -> range:
        return range(start := self._run.address(buffer), start + bits)

    def _panel(self, held: _Held, used: set[int]) -> Panel:
        """The word that is in use, or else the one that was used last."""
        value, bits, words = held.value, held.bits, -(-len(held.addresses) // held.bits)
        if inside := [address for address in used if address in held.addresses]:
            self._words[value] = (min(inside) - held.addresses.start) // bits
        word = min(self._words.get(value, 0), words - 1)
        addresses = held.addresses[word * bits :][:bits]
        grids = [self._processor.unpack(self._processor.store[k]) for k in addresses]
        labels = itertools.count(0 if value else word * bits)
        planes = [
            self._bits(str(label), grid, address in used)
            for label, grid, address in zip(labels, grids, addresses, strict=False)
        ]
        detail = f"S[{addresses[0]}{f' to {addresses[-1]}' if addresses[1:] else ''}]"
        if not value:
            return Panel(held.name, detail, (*planes[::-1],))
        needed = self._run.program.plan.computed(value).bits
        remarks = [f"only {needed} bits needed"] * (needed < value.type.dtype.bits)
        remarks += [f"word {word} of {words}"] * (words > 1)
        detail = ", ".join([str(value.type), *remarks, detail])
        return Panel(held.name, detail, (*planes[::-1],), self._numbers(value, grids))

    def _numbers(self, value: Value, grids: Sequence[NDArray[Any]]) -> tuple[tuple[str, ...], ...]:
        dtype = self._run.program.plan.computed(value)
        if dtype.kind in ("bool", "route"):
            return ()
        shifted = [grid[self._window].astype(np.uint64) << k for k, grid in enumerate(grids)]
        with np.errstate(invalid="ignore"):  # a word that is half written may be any NaN
            rows = decode(np.bitwise_or.reduce(shifted), dtype).tolist()
        form = "{:.3g}" if dtype.kind == "float" else "{}"
        return tuple(tuple(map(form.format, row)) for row in rows)

    def _bits(self, label: str, grid: NDArray[np.bool_], used: bool) -> Bits:
        return Bits(label, np.packbits(grid[self._window]).tobytes(), used)


@dataclass(frozen=True)
class Drawing:
    """One frame, or several with a slider. A notebook displays it, and `save` writes a page."""

    title: str
    pes: tuple[range, range]
    frames: Sequence[Frame]

    def page(self) -> str:
        """A whole HTML document, which needs no other file."""
        return self._rendered("page")

    def save(self, path: str | Path) -> None:
        Path(path).write_text(self.page(), "utf-8")

    def __repr__(self) -> str:
        return f"<a drawing of {self.title}, {len(self.frames):,} frames: .save() writes its page>"

    def _repr_html_(self) -> str:
        """An animation goes in a frame of its own, where its script can run."""
        return self._rendered("framed" if self.frames[1:] else "still")

    def _rendered(self, macro: str) -> str:
        """Each different panel and bit plane is written once, and the frames refer to them."""
        panels = _numbered(panel for frame in self.frames for panel in frame.panels)
        images = {
            packed: _class_name(packed, self.pes)
            for packed in {bits.packed: None for panel in panels for bits in panel.planes}
        }
        macros = display.templates().get_template("analysis/drawing.jinja").module
        urls = {name: self._url(packed) for packed, name in images.items()}
        frames = [[*frame[:-1], [panels[each] for each in frame.panels]] for frame in self.frames]
        return display.readable(str(vars(macros)[macro](self, [*panels], images, urls, frames)))

    def _url(self, packed: bytes) -> str:
        rows, cols = map(len, self.pes)
        bits = np.unpackbits(np.frombuffer(packed, np.uint8), count=rows * cols)
        return display.palette_url(bits.reshape(rows, cols), _PALETTE, "RGBA")


def _class_name(packed: bytes, pes: tuple[range, range]) -> str:
    """It depends only on the picture, because a notebook's cells share their styles."""
    return f"b{hashlib.sha256(repr((packed, *map(len, pes))).encode()).hexdigest()[:12]}"


def _numbered(panels: Iterable[Panel]) -> dict[Panel, int]:
    return {panel: k for k, panel in enumerate(dict.fromkeys(panels))}


def _quoted(place: Place) -> str:
    text = linecache.getline(place.file, place.line).strip()
    return f"{PurePath(place.file).name}:{place.line}  {text}"


def _checked(window: Window, shape: tuple[int, int]) -> tuple[range, range]:
    if isinstance(window, tuple) and [*map(type, window)] == [slice, slice]:
        rows, cols = (range(length)[part] for length, part in zip(shape, window, strict=True))
        if all(0 < len(lines) <= MAX_SIDE and lines.step == 1 for lines in (rows, cols)):
            return rows, cols
    raise InputError(
        f"pes is {window!r}: choose 1 to {MAX_SIDE} adjacent rows and columns of the "
        f"{shape[0]}x{shape[1]} PEs, as in np.s_[:8, :8]"
    )
