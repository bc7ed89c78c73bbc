"""Tables, pictures and charts as text or as HTML, for terminals, notebooks and reports."""

from __future__ import annotations

import base64
import io
import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from jinja2 import Environment

Rows = Sequence[Mapping[str, Any]]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
NO_DATA = "#7a9cc6"
MAX_SIDE = 320  # pixels of an image in a page
MAX_SLICES = 196
MAX_DOTS = 3_000_000  # in all the slices of a volume in a page
DARK = 0.02  # of white
GRAY_SHARE = 0.75  # of a scale that goes on past white

_HOT = np.array([(255, 255, 255), (255, 220, 60), (240, 110, 0), (170, 0, 40)])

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


def table_letters(rows: Rows) -> int:
    """About how many letters wide a table is, once its headings and its long text have wrapped."""
    return sum(
        2
        + max(
            *map(len, re.split("[ _]", name)), *(min(len(cell(r.get(name))), 24) for r in rows), 1
        )
        for name in columns(rows)
    )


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


class Scale(NamedTuple):
    """Greys from `black` to `white`. Any values above, up to `top`, run from yellow to red."""

    black: float
    white: float
    top: float

    @classmethod
    def of(cls, image: NDArray[Any], from_zero: bool = True) -> Scale:
        """The scale for an activity or, if not `from_zero`, for an image such as decibels."""
        known = image[np.isfinite(image)]
        if not known.size:
            return cls(0, 1, 1)
        black = float(min(known.min(), 0) if from_zero else np.quantile(known, 0.01))
        top = float(known.max()) if known.max() > black else black + 1
        scene = black + 1.25 * (float(np.quantile(known, 0.995)) - black)
        white = white_point(known) if from_zero else scene
        return cls(black, white if black < white < top else top, top)

    @property
    def knots(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Some values, and their places in `colors` from 0 to 1. The hot part is logarithmic."""
        if self.top <= self.white:
            return np.array([self.black, self.white]), np.array([0.0, 1.0])
        hot = self.black + np.geomspace(self.white - self.black, self.top - self.black, 9)
        return np.r_[self.black, hot], np.r_[0, np.linspace(GRAY_SHARE, 1, len(hot))]

    @property
    def colors(self) -> NDArray[np.uint8]:
        """255 rows of red, green and blue."""
        stops, places = (
            np.vstack([(0, 0, 0), _HOT]),
            np.r_[0, np.linspace(GRAY_SHARE, 1, len(_HOT))],
        )
        levels = np.linspace(0, 1 if self.top > self.white else GRAY_SHARE, 255)
        channels = [np.interp(levels, places, channel) for channel in stops.T]
        return np.column_stack(channels).round().astype(np.uint8)

    def __str__(self) -> str:
        hot = f" Yellow to red goes on to {cell(self.top)}." if self.top > self.white else ""
        return f"Black is {cell(self.black)}, and white is {cell(self.white)}.{hot}"


def white_point(activity: NDArray[Any]) -> float:
    """The largest value, unless a hot spot, such as a bladder, would leave the body dark."""
    known = activity[np.isfinite(activity) & (activity > 0)]
    if not known.size:
        return 1.0
    body = known[known >= known.sum(dtype=float) / np.isfinite(activity).sum() / 4]
    bright, largest = float(np.quantile(body, 0.9)), float(body.max())
    return largest if largest <= 5 * bright else 2 * bright


def block_maxima(values: NDArray[Any], *steps: int) -> NDArray[Any]:
    """A smaller copy that keeps each block's largest value, so that no small target is lost."""
    for axis, step in enumerate(steps):
        rows = values.swapaxes(0, axis)
        largest = rows[::step].copy(order="K")
        for offset in range(1, min(step, len(rows))):
            others = rows[offset::step]
            np.fmax(largest[: len(others)], others, out=largest[: len(others)])
        values = largest.swapaxes(0, axis)
    return values


def thumbnail(image: NDArray[Any], side: int = MAX_SIDE) -> NDArray[Any]:
    """A copy of at most `side` pixels each way."""
    return block_maxima(image, *[math.ceil(max(image.shape) / side)] * image.ndim)


class Sheet(NamedTuple):
    """A volume's slices, few and small enough to be shown side by side."""

    tiles: NDArray[Any]
    numbers: range  # of the first slice in each tile
    remarks: list[str]  # how the tiles differ from the slices
    margin: int  # pixels left out on each side
    step: int  # pixels in a dot, each way

    @classmethod
    def of(cls, volume: NDArray[Any], margin: int, side: int = MAX_SIDE) -> Sheet:
        slices, rows, cols = volume.shape
        middle = volume[:, margin : rows - margin, margin : cols - margin]
        depth = math.ceil(slices / MAX_SLICES)
        side = min(side, math.isqrt(MAX_DOTS * depth // slices))
        step = math.ceil(max(middle.shape[1:]) / side)
        remarks = ["the middle {}x{} pixels".format(*middle.shape[1:])] * bool(margin)
        remarks += [f"each tile is the maximum over {depth} slices"] * (depth > 1)
        remarks += [f"each dot is the maximum over {step}x{step} pixels"] * (step > 1)
        tiles = block_maxima(middle, depth, step, step)
        return cls(tiles, range(0, slices, depth), remarks, margin, step)


def dark_margin(volume: NDArray[Any], white: float) -> int:
    """Most of the pixels, on every side, that are dark in all the slices."""
    peaks = np.fmax.reduce(volume)
    lit = np.argwhere(peaks > DARK * white)
    gaps = (lit.min(), *(np.array(peaks.shape) - 1 - lit.max(axis=0))) if lit.size else (0,)
    return int(min(gaps)) * 3 // 4


def busiest(volume: NDArray[Any]) -> int:
    """The slice with the largest sum."""
    return int(np.nansum(volume, axis=(1, 2), dtype=float).argmax())


def is_missing(image: NDArray[Any]) -> bool:
    return bool(np.isnan(image).all())


def image_url(image: NDArray[Any], scale: Scale) -> str:
    """An image as an inline PNG of the scale's colours, with one more for no-data."""
    levels = np.interp(np.atleast_2d(image), *scale.knots) * 254
    palette = scale.colors.tobytes() + bytes.fromhex(NO_DATA[1:])
    return palette_url(np.nan_to_num(levels.round(), nan=255), palette)


def palette_url(levels: NDArray[Any], palette: bytes, channels: str = "RGB") -> str:
    from PIL import Image

    picture = Image.fromarray(levels.astype(np.uint8))
    picture.putpalette(palette, channels)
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
    helpers: tuple[Any, ...] = (columns, numeric_columns, table_letters, ticks, data_url, image_url)
    helpers += (Scale, Sheet, dark_margin, thumbnail, is_missing)
    environment.globals |= {helper.__name__: helper for helper in helpers} | {"COLORS": COLORS}
    return environment


def html(part: str, *data: Any) -> str:
    """One macro of display.jinja with its style, as a notebook shows it."""
    macros = templates().get_template("display.jinja").module
    style, body = vars(macros)["style"](), vars(macros)[part](*data)
    return f'{style}<div class="dapsim">{body}</div>'
