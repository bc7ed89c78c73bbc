"""Tidy tables as CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
import json
from typing import Any

from dapsim.display import Rows, columns
from dapsim.scenarios.output import plain

_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_text(rows: Rows) -> str:
    """Text is quoted, and gains an apostrophe where a spreadsheet would run it as a formula."""
    names = columns(rows)
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_inert, names))
    writer.writerows([_inert(plain(row.get(name))) for name in names] for row in rows)
    return buffer.getvalue()


def _inert(value: Any) -> Any:
    if isinstance(value, list):
        return json.dumps(value)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
