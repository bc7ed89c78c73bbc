"""Tables of numbers in text, as programs and spreadsheets save them."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import Dataset, Header, Request
from dapsim.scenarios.files.text_labels import (
    MOST_LABELS,
    NUMERIC,
    column_order,
    common_stem,
    data_columns,
    leading_labels,
    refuse_blank,
)

MAX_BYTES = 1 << 26
_COMMENT = re.compile(r"#(?![A-Z]+[/!?]|#*[,;\t][-\d]).*")  # not a spreadsheet's #N/A or ###
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def numbers(self) -> list[str]:
        return [cell for cell in self.cells if NUMERIC.fullmatch(cell)]


def read(path: Path, request: Request) -> Dataset:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is text of over {MAX_BYTES:,} bytes: save it as .npy")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError("it is not UTF-8 text: save it with the UTF-8 encoding")
    whole = list(enumerate(text.split("\n"), 1))
    lines = [(n, bare) for n, line in whole if (bare := _COMMENT.sub("", line)).strip()]
    delimiter = _delimiter([line for _, line in lines])
    rows = [row for row in _split(lines, delimiter) if row.cells]
    notes: list[str] = []
    rows = _without_headings(rows, notes)
    above = [(n, line.lstrip("# ")) for n, line in whole[: rows[0].line - 1]]  # NumPy comments them
    names = _names(list(_split(above, delimiter)), _width(rows), delimiter)
    kept = data_columns([row.cells for row in rows], names, notes)
    values = _parse([Row(n, cells[kept.start : kept.stop]) for n, cells in rows], delimiter, kept)
    for name, table in (("row", values), ("column", values.T)):
        if _ends_in_total(table):
            raise InputError(f"its last {name} is the total of the others: delete it")
    values = values[:, column_order(names[kept.start : kept.stop], notes)]
    return Dataset(values, Header(notes=tuple(notes)))


def _delimiter(lines: list[str]) -> str | None:
    """What most lines have between their numbers. None is any white space."""
    votes: Counter[str | None] = Counter()
    for line in lines[:: len(lines) // 100 + 1]:
        spaced = re.search(r'[\d"] +[-+.\d"]', line) and not re.search(r'"\s*,|,\S*,|,\s', line)
        marks = [mark for mark in ";\t|" if mark in line.strip()]
        votes[marks[0] if marks else None if spaced or "," not in line else ","] += len(line)
    return votes.most_common(1)[0][0] if votes else None


def _split(lines: list[tuple[int, str]], delimiter: str | None) -> Iterator[Row]:
    for number, line in lines:
        line = line.replace("\u2212", "-").rstrip("\x1a")
        if delimiter:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        else:
            cells = line.split()
        cells = [cell.strip().strip("\"'") for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        yield Row(number, cells)


def _without_headings(rows: list[Row], notes: list[str]) -> list[Row]:
    """The rows of data, less any titles and column names above them and remarks below."""
    sample = sorted(len(row.numbers()) for row in rows[:: len(rows) // 100 + 1])
    width = max(sample[len(sample) * 3 // 4], 1) if sample else 1

    def is_data(row: Row) -> bool:
        numbers = len(row.numbers())
        return numbers == sum(map(bool, row.cells)) or 2 * numbers > width

    first = next((k for k, row in enumerate(rows) if is_data(row)), None)
    if first is None:
        raise InputError("it has no rows of numbers: give a table with a row for each line")
    last = next(k for k in reversed(range(len(rows))) if is_data(rows[k]))
    # Headings may be numbers too, beside a corner cell and the names of any columns of labels.
    numeric = [k for k, cell in enumerate(rows[first].cells) if NUMERIC.fullmatch(cell)]
    if numeric:
        top = rows[first : last + 1][: MOST_LABELS + 1]
        first += leading_labels([row.cells[numeric[0] or 1 : numeric[-1] + 1] for row in top])
    if skipped := [str(row.line) for row in (*rows[:first], *rows[last + 1 :])]:
        notes.append(f"took these lines as headings or remarks: {', '.join(skipped[:12])}")
    return rows[first : last + 1]


def _width(rows: list[Row]) -> int:
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    for line, cells in rows:
        if len(cells) != width:
            raise InputError(
                f"line {line} has {len(cells)} values, and most have {width}: complete or delete it"
            )
    return width


def _names(above: list[Row], width: int, delimiter: str | None) -> list[str]:
    """The columns' headings, from the lines above the data. They are empty if there are none."""
    for _, names in sorted(above, key=lambda row: (common_stem(row.cells) is None, -row.line)):
        if not delimiter:  # a unit is part of the name before it
            names = [name for name in names if not name.startswith(("(", "["))]
        series = common_stem(names) is not None
        # A title's commas, or the spaces in a name, also make a line longer than the data.
        if len(names) > width and (series or (delimiter and len(names) == width + 1 > 4)):
            raise refuse_blank(width, names[width])
        if len(names) == width:
            return names
        if series and len(names) == width - 1:  # R gives its column of row names no heading
            return ["", *names]
    return [""] * width


def _parse(rows: list[Row], delimiter: str | None, columns: range) -> NDArray[np.float64]:
    marks = {mark for row in rows for mark in ".," if mark in "".join(row.cells)}
    mark = "," if marks == {","} else "."
    # Programs write tabs and three decimals throughout; spreadsheets group only the large numbers.
    mixed = delimiter == "\t" and any("." not in cell for row in rows for cell in row.cells)
    if mark == "," or delimiter == ";" or mixed:
        _check_unambiguous(rows, mark)
    values = np.empty((len(rows), len(rows[0].cells)))
    for target, (line, cells) in zip(values, rows, strict=True):
        for column, cell in enumerate(cells):
            try:
                target[column] = float(cell.replace(mark, "."))
            except ValueError:
                found = f"is {cell[:40]!r}" if cell else "is empty"
                raise InputError(
                    f"line {line}, value {columns[column] + 1} {found}: write plain numbers, "
                    "with one kind of decimal mark and no thousands separators"
                ) from None
    return values


def _check_unambiguous(rows: list[Row], mark: str) -> None:
    """Refuse a table in which every `mark` could just as well separate thousands."""
    example = None
    for line, cells in rows:
        for cell in cells:
            if mark in cell:
                if not _GROUPED.fullmatch(cell):
                    return
                example = example or (line, cell)
    if example:
        raise InputError(
            f"line {example[0]} has {example[1]}, where {mark!r} may mark decimals or thousands: "
            "save it with commas between values, decimal points and no thousands separators"
        )


def _ends_in_total(table: NDArray[np.float64]) -> bool:
    parts, last = table[:-1], table[-1]
    telling = np.count_nonzero(parts.any(axis=1)) > 2 and np.count_nonzero(last) > 2
    return bool(telling and np.allclose(last, parts.sum(axis=0), rtol=1e-3, atol=0))
