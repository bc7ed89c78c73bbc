"""Which columns of a table name or number its rows, judged by their headings and their values."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dapsim.errors import InputError

NUMERIC = re.compile(r"[-+(]?[.,]?\d[-+\d.,eE ]*\)?|[-+]?(?i:nan|inf)")
MOST_LABELS = 3  # more columns or rows than this that step evenly are a ramp in the data
# The fewer the values, the better they must fit, or noise could pass for labels.
FEWEST_EXACT, FEWEST_ANGLES, FEWEST_ROUGH = 5, 8, 12
EXACT, ROUGH = 0.02, 0.25  # of a step

_ANGLE = re.compile(r"angle|theta|phi|deg|azimuth|°|θ|φ")
_ORDINAL = re.compile(r"view|proj|frame|index|idx|row|^(?:i|k|n|no|nr|number)$")
_OTHER_LABEL = re.compile(r"time|date|duration|head|detector|radius|slice|name|label|^(?:id|t)$")
_NO_VALUE = re.compile(r"(?i)n/?a|null|none|missing|[-?.]+|#.*")

Spacing = Literal["even", "uneven"]


def spacing(cells: Sequence[str], named: bool = False) -> Spacing | None:
    """How cells step if they are indices or angles, which may be rounded or wrap round a circle.

    None means that they look like data, which cells that are `named` as labels are not.
    """
    try:
        values = np.array([_number(cell) for cell in cells])
    except ValueError:
        return None
    if len(values) < (2 if named else FEWEST_EXACT) or not np.isfinite(values).all():
        return None
    units = (unit for unit in (1, 0.1, 0.01) if np.allclose(values / unit, np.rint(values / unit)))
    unit = next(units, 0.0)
    turns = (180.0, 360.0) if unit == 1 else (180.0, 360.0, math.pi, math.tau)
    if _is_even(values, turns, unit, named):
        return "even"
    for turn in turns:
        if np.ptp(values) <= turn:
            unwrapped = np.unwrap(values, period=turn)
            if np.ptp(unwrapped) <= turn + unit and _is_even(unwrapped, turns, unit, named):
                return "even"
    steps = np.diff(values)
    usual = np.median(steps)
    with_gaps = usual and np.isclose(steps, usual, rtol=EXACT, atol=0).mean() >= 0.75
    shuffled = _is_even(np.sort(values), turns, 0, False)
    return "uneven" if named or (len(values) >= FEWEST_ROUGH and (with_gaps or shuffled)) else None


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _is_even(values: NDArray[np.float64], turns: Sequence[float], unit: float, named: bool) -> bool:
    count = len(values)
    line, step = np.linspace(values[0], values[-1], count, retstep=True)
    step = abs(step)
    angles = count >= FEWEST_ANGLES and any(abs(count * step - t) <= 1.1 * step for t in turns)
    slack = step * (ROUGH if named or angles else EXACT)
    rounded = (named or angles or count >= FEWEST_ROUGH) and step > unit
    if rounded and np.ptp(np.diff(values)) < 1.5 * unit and (named or angles or step > 2 * unit):
        slack = max(slack, unit)
    return bool(step and abs(values - line).max() <= slack)


def leading_labels(lines: Sequence[Sequence[str]]) -> int:
    """How many of a table's first rows, or columns, are labels by their values alone."""
    kinds = (spacing(cells) for cells in lines[: MOST_LABELS + 1])
    count = next((k for k, kind in enumerate(kinds) if kind is None), 0)
    return 0 if count and _alike(lines[count - 1], lines[count]) else count


def _alike(edge: Sequence[str], inner: Sequence[str]) -> bool:
    """The edge of a smooth image may step evenly, but it is close to the line beside it."""
    try:
        outer, beside = np.array([[_number(cell) for cell in cells] for cells in (edge, inner)])
    except ValueError:
        return False
    return bool(abs(outer - beside).max() < ROUGH * np.ptp(outer))


def _stem(name: str) -> str:
    """A heading without its number: `bin` for `Bin 12`."""
    return "" if NUMERIC.fullmatch(name) else re.sub(r"[\d\s_.,+-]+", "", name.casefold())


def common_stem(names: Sequence[str]) -> str | None:
    """What most headings share, if they are a numbered series."""
    stems = Counter(_stem(name) for name in names if re.search(r"\d", name))
    stem, count = stems.most_common(1)[0] if stems else (None, 0)
    return stem if count > 1 and 2 * count > len(names) else None


def data_columns(rows: Sequence[Sequence[str]], names: Sequence[str], notes: list[str]) -> range:
    """The columns between any labels on the left and on the right. A name may be empty."""
    stem = common_stem(names)
    remaining = range(len(names))
    found: dict[int, Spacing | None] = {}
    for _ in ("from the left", "from the right"):
        while len(remaining) > 1:
            k = remaining[0]
            columns = [[row[j] for row in rows] for j in remaining[: MOST_LABELS + 1]]
            if not _is_label(k, names[k], stem, columns, last=remaining.step < 0):
                break
            if any(cells := columns[0]):
                name = names[k].casefold()
                angle, ordinal = _ANGLE.search(name), _ORDINAL.search(name)
                found[k] = kind = spacing(cells, bool(angle or ordinal))
                falling = kind and ordinal and not angle and _number(cells[0]) > _number(cells[-1])
                if (falling and kind == "even") or (angle and kind == "uneven"):
                    raise _refuse_unsorted(k, names[k])
                span = f"{cells[0][:20]}, ..., {cells[-1][:20]}"
                notes.append(f"took {_column(k, names[k])} as labels: {span}")
                if angle:
                    notes.append("the geometry comes from the options, and not from those angles")
            remaining = remaining[1:]
        remaining = remaining[::-1]
    uneven = [k for k, kind in found.items() if kind == "uneven"]
    if uneven and "even" not in found.values():  # each head may number its own views
        raise _refuse_unsorted(uneven[0], names[uneven[0]])
    return remaining


def column_order(names: Sequence[str], notes: list[str]) -> list[int]:
    """The order of the columns of data, by the numbers in their headings if they are numbered."""
    given, stem = list(range(len(names))), common_stem(names)
    matches = [re.fullmatch(r"[^\d+-]*(\d{1,9})\D*", name) for name in names]
    numbers = [int(match[1]) for match in matches if match and _stem(match[0]) == stem]
    if len(numbers) < len(names):
        return given
    order = sorted(given, key=numbers.__getitem__)
    steps = np.diff(sorted(numbers))
    if stem and stem.startswith("bin") and np.ptp(steps):
        before = names[order[abs(steps - np.median(steps)).argmax()]]
        raise InputError(f"a column is missing or repeated after {before[:40]!r}: correct that")
    if order == given or (steps != 1).any():
        return given
    notes.append("put the columns in the order of the numbers in their headings")
    return order


def _is_label(k: int, name: str, stem: str | None, columns: list[list[str]], last: bool) -> bool:
    """Whether the first of `columns`, which run inwards from an edge of the table, is not data."""
    cells, own = columns[0], _stem(name)
    in_series = own == stem and bool(re.search(r"\d", name))
    apart = stem is not None and not in_series
    if not any(cells):
        if in_series:
            raise refuse_blank(k, name)
        return True
    if in_series and own.startswith("bin"):  # other series, such as V1 and V2, number any column
        return False
    if not any(map(NUMERIC.fullmatch, cells)):
        spoiled = any(_NO_VALUE.fullmatch(cell) or (last and cell[:1].isdigit()) for cell in cells)
        return not spoiled or bool(name and apart)
    if not re.search(r"\d", name) and (_ANGLE.search(own) or _ORDINAL.search(own)):
        return True
    if leading_labels(columns) or (apart and (_OTHER_LABEL.search(own) or spacing(cells))):
        return True
    if name and apart:
        raise InputError(
            f"{_column(k, name)} is not named like the others, and may not be data: "
            "delete it, or name it as they are"
        )
    return False


def _column(k: int, name: str) -> str:
    return f"column {k + 1}" + (f" ({name[:40]!r})" if name else "")


def refuse_blank(k: int, name: str) -> InputError:
    return InputError(f"{_column(k, name)} is blank: fill it in, or delete its heading")


def _refuse_unsorted(k: int, name: str) -> InputError:
    return InputError(
        f"{_column(k, name)} labels the rows, and does not step evenly through one scan: "
        "sort the rows and supply any that are missing, or delete that column"
    )
