"""The style that every figure shares. Figures need no display, and leave pyplot alone."""

from __future__ import annotations

import io
import math
import warnings
from pathlib import Path
from typing import IO, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colorbar import Colorbar
from matplotlib.colors import FuncNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike, NDArray

from dapsim import display
from dapsim.display import COLORS as COLORS
from dapsim.display import white_point as white_point
from dapsim.scenarios.figures import layout

DPI = 150
MAX_SIDE = 1024  # pixels drawn of one image
MONTAGE_PIXELS = 1400  # along a side
SHARP_SIDE = 128  # a larger image may have more pixels than its panel, and is averaged into them

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": f"cycler(color={list(COLORS)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.titlesize": 11,
    "font.size": 9,
    "image.interpolation_stage": "data",  # colouring a large image first takes far more memory
    "legend.frameon": False,
    "lines.linewidth": 1.4,
}


def figure(
    rows: int = 1, cols: int = 1, size: tuple[float, float] | None = None, **subplots: Any
) -> tuple[Figure, NDArray[Any]]:
    """A figure of `size` inches, and its axes as a rows x cols array."""
    matplotlib.rcParams.update(STYLE)
    made = Figure(figsize=size or (3.6 * cols + 0.6, 3.2 * rows), layout="constrained")
    return made, made.subplots(rows, cols, squeeze=False, **subplots)


def literal(text: str) -> str:
    """A user's text, kept from being read as mathematics."""
    return display.readable(text).replace("$", r"\$")


def show(
    axes: Axes, image: ArrayLike, title: str = "", label: str | None = None, **imshow: Any
) -> AxesImage:
    """Draw an image in grey, with NaN as no-data. A `label` adds a colour bar."""
    values = np.asanyarray(image)
    rows, cols = values.shape[:2]
    style: dict[str, Any] = {
        "cmap": matplotlib.colormaps["gray"].with_extremes(bad=display.NO_DATA),
        "interpolation": "nearest" if max(rows, cols) <= SHARP_SIDE else "antialiased",
    }
    if values.ndim == 2 and max(rows, cols) > MAX_SIDE:
        values = display.thumbnail(values, MAX_SIDE)
        style["extent"] = (-0.5, cols - 0.5, rows - 0.5, -0.5)
    drawn = axes.imshow(values, **style | imshow)
    axes.set_title(literal(title))
    if "extent" not in imshow:
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
    if label is not None:
        clipped = np.any(np.greater(values, drawn.get_clim()[1]))
        place = axes.inset_axes((1.03, 0, 0.04, 1))
        axes.figure.colorbar(drawn, cax=place, label=label, extend="max" if clipped else "neither")
    return drawn


def with_hot_colors(
    values: NDArray[Any], imshow: dict[str, Any]
) -> tuple[dict[str, Any], list[float]]:
    """A style that colours what lies above `vmax`, and then the marks for its colour bar."""
    top = float(np.max(values, initial=-np.inf, where=np.isfinite(values)))
    if "cmap" in imshow or "vmin" not in imshow or not 0 < imshow.get("vmax", top) < top:
        return imshow, []
    style = dict(imshow)
    scale = display.Scale(style.pop("vmin"), style.pop("vmax"), top)
    knots, places = scale.knots
    both_ways = (lambda v: np.interp(v, knots, places), lambda p: np.interp(p, places, knots))
    style["norm"] = FuncNorm(both_ways, scale.black, top)
    style["cmap"] = ListedColormap(scale.colors / 255).with_extremes(bad=display.NO_DATA)
    return style, [*display.ticks(scale.black, scale.white), knots[len(knots) // 2], top]


def mark(bar: Colorbar | None, marks: list[float]) -> None:
    if bar and marks:
        bar.set_ticks(marks, labels=[display.cell(float(f"{value:.3g}")) for value in marks])


def _show_alone(
    made: Figure, image: NDArray[Any], title: str, label: str, imshow: dict[str, Any]
) -> None:
    made.suptitle(literal(title))
    style, marks = with_hot_colors(image, imshow)
    mark(show(made.axes[0], image, label=label, **style).colorbar, marks)


def picture(
    image: NDArray[Any], title: str, label: str, pixel_size: float | None = None, **imshow: Any
) -> Figure:
    """One image with a colour bar, on axes through its centre."""
    made, axes = figure(size=(5.6, 4.8))
    rows, cols = (side * (pixel_size or 1) / 2 for side in image.shape)
    _show_alone(made, image, title, label, {"extent": (-cols, cols, -rows, rows), **imshow})
    unit = "mm" if pixel_size else "pixels"
    axes[0, 0].set(xlabel=f"x ({unit})", ylabel=f"y ({unit})")
    return made


def montage(volume: NDArray[Any], title: str, label: str, **imshow: Any) -> Figure:
    """Slices on one scale, numbered from 0, less any margin that is dark in them all."""
    side = MONTAGE_PIXELS // math.ceil(math.sqrt(min(len(volume), display.MAX_SLICES)))
    margin = display.dark_margin(volume, imshow.get("vmax") or white_point(volume))
    shown, numbers, remarks, *_ = display.Sheet.of(volume, margin, side)
    across = math.ceil(math.sqrt(len(numbers)))
    down = math.ceil(len(numbers) / across)
    _, rows, cols = shown.shape
    tiles = np.zeros((down * across, rows, cols), np.float32)
    tiles[: len(numbers)] = shown
    sheet = tiles.reshape(down, across, rows, cols).swapaxes(1, 2).reshape(down * rows, -1)
    made, [[axes]] = figure(size=(10, 8.2 * down / across + 0.7))
    _show_alone(made, sheet, "; ".join([title, *remarks]), label, imshow)
    for place, (number, tile) in enumerate(zip(numbers, shown, strict=True)):
        corner = ((place % across + 0.03) * cols - 0.5, (place // across + 0.03) * rows - 0.5)
        missing = display.is_missing(tile)
        text, color = (f"{number}\nmissing", "black") if missing else (str(number), COLORS[4])
        axes.text(*corner, text, color=color, va="top", in_layout=False)
    return made


def images(
    values: NDArray[Any], title: str, label: str, pixel_size: float | None = None, **imshow: Any
) -> Figure:
    """The picture of a slice, or the montage of a volume."""
    if values.ndim == 3:
        return montage(values, title, label, **imshow)
    return picture(values, title, label, pixel_size, **imshow)


def sinogram(counts: NDArray[Any], title: str) -> Figure:
    """Views against bins. Of a volume, the slice with the most counts."""
    if counts.ndim == 3:
        busiest = counts.sum(axis=(0, 2)).argmax()
        counts, title = counts[:, busiest], f"{title}, slice {busiest}"
    made, axes = figure(size=(5.4, 4.6))
    views, bins = counts.shape
    extent = (-0.5, bins - 0.5, views - 0.5, -0.5)
    show(axes[0, 0], counts, title, "counts", extent=extent, aspect="auto")
    axes[0, 0].set(xlabel="bin", ylabel="view")
    return made


def save(made: Figure, file: Path | IO[bytes]) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is drawn as a box
        layout.wrap_titles(made)
        made.savefig(file, dpi=DPI)


def png(made: Figure) -> bytes:
    buffer = io.BytesIO()
    save(made, buffer)
    return buffer.getvalue()


def narrow_png(made: Figure) -> bytes:
    """The figure for a phone. It is rearranged in place, so save its usual form first."""
    layout.stack_panels(made)
    return png(made)
