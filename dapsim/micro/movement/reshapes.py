"""Changes of shape that keep the elements in row-major order. Whole lines cross the highways."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import cache

from dapsim.ir import COL, DEPTH, ROW
from dapsim.micro.assembler import Assembler, chained, clearing, copying, repeat
from dapsim.micro.isa import ONE, Routine, operand
from dapsim.micro.layout import Axis, Layout
from dapsim.micro.movement.highways import Traffic, exchanging
from dapsim.micro.movement.links import resizing, shorter, transposing
from dapsim.micro.movement.strides import Numbers, gathering


@cache
def reshaping(new: Layout, old: Layout) -> Routine:
    """Operands out and a. A column is first turned into a row, which fills the highways."""
    count = min(new.size, old.size)
    if _is_column(old):
        row = _turned(old)
        first = _turning(row, old)
        return first if row == new else chained("reshape", first, row.planes, reshaping(new, row))
    if _is_column(new):
        row = _turned(new)
        last = _turning(new, row)
        return last if row == old else chained("reshape", reshaping(row, old), row.planes, last)
    if _is_row(new) and _is_row(old):
        return resizing(new, old)
    for row, other in ((new, old), (old, new)):
        if blocks := _blocks(row, other, whole=count == new.size):
            fits = row.axes[COL].used <= row.axes[ROW].pes
            dealing = (_dealing if fits else _dealing_when_oblong)(row, blocks, row is new)
            if blocks == other:
                return dealing
            if row is new:
                return chained("reshape", _refolding(blocks, old, count), blocks.planes, dealing)
            return chained("reshape", dealing, blocks.planes, _refolding(new, blocks, count))
    return _refolding(new, old, count)


def _is_column(layout: Layout) -> bool:
    return layout.axes[COL].length == 1 < layout.axes[ROW].length


def _is_row(layout: Layout) -> bool:
    return layout.depth == layout.axes[ROW].length == 1


def _turned(layout: Layout) -> Layout:
    rows, cols = layout.axes
    return replace(layout, axes=(replace(rows, length=1), replace(cols, length=rows.length)))


def _turning(new: Layout, old: Layout) -> Routine:
    strides = new.stride(DEPTH), old.stride(DEPTH)
    return repeat(transposing(new.plane, old.plane), new.depth, strides)


def _is_crinkled(axis: Axis) -> bool:
    return axis.pe_step > 1 and axis.pes > 1


def _blocks(row: Layout, other: Layout, whole: bool) -> Layout | None:
    """For a crinkled row: a plane whose k-th row of PEs holds what the row's k-th PE does."""
    rows, cols = row.axes
    if not _is_row(row) or not _is_crinkled(cols):
        return None
    held = other.axes[ROW].words * other.axes[COL].length
    blocked = other.depth == 1 and other.axes[ROW].word_step == 1
    if whole and blocked and held == cols.words and cols.used <= rows.pes:
        return other
    return replace(row, axes=(replace(rows, length=cols.used), Axis(cols.words, cols.pes, "sheet")))


def _dealing(row: Layout, blocks: Layout, to_row: bool) -> Routine:
    """Operands out and a. Each word of the row is one word of one column of PEs in `blocks`."""
    cols = blocks.axes[COL]
    traffic = Traffic(COL, ROW) if to_row else Traffic(ROW, COL)
    for word in range(row.words):
        row_word, element = divmod(word, cols.length)
        pe, col_word = cols.place(element)
        address = (row_word * cols.words + col_word) * row.bits
        if to_row:
            traffic.send(row.bits, pe, address, word * row.bits)
        else:
            traffic.send(row.bits, 0, word * row.bits, address, 1 << pe)
    return traffic.routine("reshape")


def _dealing_when_oblong(row: Layout, blocks: Layout, to_row: bool) -> Routine:
    """A column of PEs is too short to fill a row, so `blocks` is transposed as a plane is."""
    rows, cols = blocks.axes
    across = replace(rows, pes=cols.pes)
    turned = Layout((replace(cols, pes=rows.pes), across), row.bits)
    words = Layout((row.axes[ROW], across), row.bits, row.words)
    if to_row:
        steps = transposing(turned, blocks), exchanging(words, turned, ROW)
    else:
        steps = exchanging(turned, words, ROW), transposing(blocks, turned)
    return chained("reshape", steps[0], turned.planes, steps[1])


class _Rows:
    """A value whose element number n, in row-major order, lies in column n % pes of the PEs.

    In this form a row can pass to any other row over the highways, with no sideways step. Where
    all rows are made of whole tiles of `block` * pes elements, each tile may stay crinkled.
    """

    def __init__(self, layout: Layout, result: bool, block: int) -> None:
        self.layout, self.result, self.block = layout, result, block
        self.rows, self.cols = layout.axes
        spread = self.cols.length == 1 and not result  # so every column has it already
        self.skewed = bool(self.cols.length % self.cols.pes) and not spread and not _is_row(layout)
        unlike = self.cols.pe_step != block and self.cols.pes > 1
        self.dealt = unlike or (self.cols.length == 1 < self.cols.pes and result)
        self.stride = (self.cols.words + self.skewed) * layout.bits
        self.planes = layout.depth * self.rows.words * self.stride

    def find(self, number: int) -> tuple[int, int]:
        """The row of PEs that holds an element, and its address."""
        row, pes = number // self.cols.length, self.cols.pes
        plane, within = divmod(row, self.rows.length)
        pe, word = self.rows.place(within)
        along = number // pes - row * self.cols.length // pes
        return pe, (plane * self.rows.words + word) * self.stride + along * self.layout.bits

    def converting(self) -> Routine:
        """Operands out and a: to this form or, for a result, from it (in place if unskewed)."""
        line = Layout((replace(self.rows, length=1), self.cols), self.layout.bits)
        dealing = _tiling(line, self.block, self.result) if self.dealt else copying(line.planes)
        calls: dict[Routine, list[tuple[int, int]]] = defaultdict(list)
        for k in range(self.layout.depth * self.rows.words):
            plane, word = divmod(k, self.rows.words)
            held = self.rows.elements(word) if self.rows.length > 1 else [0] * self.rows.pes
            starts = ((plane * self.rows.length + row) * self.cols.length for row in held)
            skews = (*(start % self.cols.pes for start in starts),) if self.skewed else ()
            offsets = k * self.stride, k * line.planes
            routine = _converting(line, skews, dealing, self.result)
            calls[routine].append(offsets[::-1] if self.result else offsets)
        asm = Assembler()
        for routine, places in calls.items():
            asm.call_at(routine, places)
        return asm.routine("reshape")


@cache
def _tiling(line: Layout, block: int, back: bool) -> Routine:
    """Operands out and a: cut a row into tiles that give each PE `block` elements, or undo that."""
    pes = line.axes[COL].pes
    tiled, tile = line.along(COL, replace(line.axes[COL], mapping="sheet")), block * pes

    def source(place: Numbers) -> Numbers:
        start, within = place - place % tile, place % tile
        if back:
            return start + within % block * pes + within // block
        return start + within % pes * block + within // pes

    return gathering(*((line, tiled) if back else (tiled, line)), COL, source)


@cache
def _converting(line: Layout, skews: tuple[int, ...], dealing: Routine, back: bool) -> Routine:
    """Operands out and a, for one word of rows. Each row of PEs slides east by its skew."""
    asm, bits, cols = Assembler(), line.bits, line.axes[COL]
    if not skews:
        return chained("deal", copying(line.planes), line.planes, dealing) if back else dealing
    words = operand(int(back))
    powers = (1 << bit for bit in range(max(skews).bit_length()))
    stages = [(n, sum(1 << pe for pe, skew in enumerate(skews) if skew & n)) for n in powers]
    stages = [(power, pes) for power, pes in stages if pes]
    (stays,) = asm.own([ONE])  # false where an element has come round into the next word
    for power, pes in stages:
        asm.activate(asm.pattern(ROW, pes))
        asm.call(copying(1, True, COL, -power, cyclic=False), stays.at, stays.at)

    def rotate(sign: int) -> None:
        for power, pes in stages:
            asm.activate(asm.pattern(ROW, pes))
            asm.call(copying(line.planes, True, COL, shorter(sign * power, cols.pes)), words, words)

    if back:
        asm.activate(~stays)
        asm.call(copying(line.planes, True), words, words.plus(bits))
        rotate(1)
        asm.call(dealing, operand(0), words)
    else:
        asm.call(dealing, words, operand(1))
        rotate(-1)
        asm.activate(~stays)
        ends = words.plus(line.planes), words.plus(line.planes - bits)
        asm.call(copying(bits, True), *ends, times=cols.words, strides=(-bits, -bits))
    return asm.routine("skew")


def _refolding(new: Layout, old: Layout, count: int) -> Routine:
    """Operands out and a: the first `count` elements, and then zeros."""
    cols = old.axes[COL]
    if new.axes[COL] == cols and not count % cols.length:  # rows stay whole, in whatever order
        filled = Axis(cols.words * cols.pes, cols.pes, "sheet")
        new, old = new.along(COL, filled), old.along(COL, filled)
        count = count // cols.length * filled.length
    narrow = min(new.axes[COL], old.axes[COL], key=lambda axis: axis.length)
    tile = narrow.pe_step * narrow.pes
    whole = not any(n % tile for n in (new.axes[COL].length, old.axes[COL].length, count))
    block = narrow.pe_step if whole else 1
    source, target = _Rows(old, False, block), _Rows(new, True, block)
    asm, out, a = Assembler(), operand(0), operand(1)
    if source.skewed or source.dealt:
        a = asm.reserve(source.planes)
        asm.call(source.converting(), a, operand(1))
    if target.skewed:
        out = asm.reserve(target.planes)
    if count < new.size:
        asm.call(clearing(target.planes), out)
    asm.call(_passing_rows(target, source, count), out, a)
    if target.skewed or target.dealt:
        asm.call(target.converting(), operand(0), out)
    return asm.routine("reshape")


def _passing_rows(new: _Rows, old: _Rows, count: int) -> Routine:
    """Operands out and a. Each run of elements that lies in one row of both crosses together."""
    traffic, pes, bits = Traffic(ROW, ROW), old.cols.pes, old.layout.bits
    start, widths = 0, (new.cols.length, old.cols.length)
    while start < count:
        left = min(count - start, *(width - start % width for width in widths))
        (line, source), (pe, address) = old.find(start), new.find(start)
        receivers = 1 << pe if new.rows.length > 1 else None
        if start % pes or left < pes:
            taken = min(left, pes - start % pes)
            traffic.send(bits, line, source, address, receivers, (1 << taken) - 1 << start % pes)
        else:
            taken = left - left % pes
            traffic.send(taken // pes * bits, line, source, address, receivers)
        start += taken
    return traffic.routine("reshape")
