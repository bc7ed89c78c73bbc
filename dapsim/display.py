"""Tables, pictures and charts as text or as HTML, for terminals, notebooks and reports."""

from __future__ import annotations

import base64
import io
import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from jinja2 import Environment

Rows = Sequence[Mapping[str, Any]]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
NO_DATA = "#7a9cc6"

_NUMBER = re.compile(r"[-+\d.,e%]*|nan|-?inf")


def readable(text: str) -> str:
    """Text that can be encoded and drawn, though it holds a file name that is not UTF-8."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def cell(value: Any) -> str:
    """A value as a table shows it."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1e3 <= abs(float(value)) < 1e12 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return "; ".join(map(cell, value))
    return "" if value is None else str(value)


def columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def numeric_columns(rows: Rows) -> set[str]:
    """The columns that hold numbers, written out or not, and so line up on the right."""
    return {
        name for name in columns(rows) if all(_NUMBER.fullmatch(cell(r.get(name))) for r in rows)
    }


def ticks(low: float, high: float) -> list[float]:
    """A few round numbers from `low` to `high`."""
    rough = (high - low) / 6
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * k for k in range(math.ceil(low / step), math.floor(high / step) + 1)]


def table_text(rows: Rows) -> str:
    padded, numeric = [], numeric_columns(rows)
    for name in columns(rows):
        cells = [name, *(cell(row.get(name)) for row in rows)]
        pad = str.rjust if name in numeric else str.ljust
        width = max(map(len, cells))
        padded.append([pad(text, width) for text in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*padded, strict=True))


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def gray_range(image: NDArray[Any], from_zero: bool = True) -> tuple[float, float]:
    """The values to draw as black and white. A few stray pixels do not set the scale."""
    known = image[np.isfinite(image)].astype(float)
    if not known.size:
        return 0, 1
    low = float(min(known.min(), 0) if from_zero else np.quantile(known, 0.01))
    high = float(np.quantile(known, 0.999))
    high = high if high > low else float(known.max())
    return low, high if high > low else low + 1


def gray_url(image: NDArray[Any], low: float, high: float) -> str:
    """An image as an inline PNG of 255 greys, with one more colour for no-data."""
    from PIL import Image

    levels = np.clip((np.atleast_2d(image).astype(float) - low) / (high - low), 0, 1) * 254
    picture = Image.fromarray(np.nan_to_num(levels.round(), nan=255).astype(np.uint8))
    grays = np.linspace(0, 255, 255).round().astype(np.uint8).repeat(3)
    picture.putpalette(grays.tobytes() + bytes.fromhex(NO_DATA[1:]))
    buffer = io.BytesIO()
    picture.save(buffer, "png")
    return data_url(buffer.getvalue())


@cache
def templates() -> Environment:
    """The package's templates. They escape all that they are given."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": cell, "percent": "{:.1%}".format}
    helpers = (columns, numeric_columns, ticks, gray_range, gray_url, data_url)
    environment.globals |= {helper.__name__: helper for helper in helpers} | {"COLORS": COLORS}
    return environment


def html(part: str, *data: Any) -> str:
    """One macro of display.jinja with its style, as a notebook shows it."""
    macros = templates().get_template("display.jinja").module
    style, body = vars(macros)["style"](), vars(macros)[part](*data)
    return f'{style}<div class="dapsim">{body}</div>'
