"""The style that every figure shares. Figures need no display, and leave pyplot alone."""

from __future__ import annotations

import io
import math
import textwrap
from pathlib import Path
from typing import IO, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike, NDArray

from dapsim.display import COLORS as COLORS
from dapsim.display import NO_DATA, readable

DPI = 150
MONTAGE_SLICES = 144
MONTAGE_PIXELS = 2400  # along a side
TITLE_LETTERS = 64
DARK = 0.02  # of the brightest pixel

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
    return readable(text).replace("$", r"\$")


def show(
    axes: Axes, image: ArrayLike, title: str = "", label: str | None = None, **imshow: Any
) -> AxesImage:
    """Draw an image in grey, with NaN as no-data. A `label` adds a colour bar."""
    gray = matplotlib.colormaps["gray"].with_extremes(bad=NO_DATA)
    drawn = axes.imshow(image, **{"cmap": gray, "interpolation": "nearest", **imshow})
    axes.set_title(
        "\n".join(textwrap.fill(line, TITLE_LETTERS) for line in literal(title).split("\n"))
    )
    if "extent" not in imshow:
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
    if label is not None:
        clipped = np.any(np.greater(image, drawn.get_clim()[1]))
        bar = axes.inset_axes((1.03, 0, 0.04, 1))
        axes.figure.colorbar(drawn, cax=bar, label=label, extend="max" if clipped else "neither")
    return drawn


def picture(
    image: NDArray[Any], title: str, label: str, pixel_size: float | None = None, **imshow: Any
) -> Figure:
    """One image with a colour bar, on axes through its centre."""
    made, axes = figure(size=(5.4, 4.6))
    rows, cols = (side * (pixel_size or 1) / 2 for side in image.shape)
    show(axes[0, 0], image, title, label, extent=(-cols, cols, -rows, rows), **imshow)
    unit = "mm" if pixel_size else "pixels"
    axes[0, 0].set(xlabel=f"x ({unit})", ylabel=f"y ({unit})")
    return made


def montage(volume: NDArray[Any], title: str, label: str, **imshow: Any) -> Figure:
    """Slices on one grey scale, numbered from 0, less any margin that is dark in them all."""
    numbers = range(0, len(volume), math.ceil(len(volume) / MONTAGE_SLICES))
    across = math.ceil(math.sqrt(len(numbers)))
    down = math.ceil(len(numbers) / across)
    shown = _cropped(volume[:: numbers.step])
    if shown.shape[1:] != volume.shape[1:]:
        title += "; the middle {}x{} pixels".format(*shown.shape[1:])
    stride = math.ceil(across * max(shown.shape[1:]) / MONTAGE_PIXELS)
    shown = shown[:, ::stride, ::stride]
    _, rows, cols = shown.shape
    tiles = np.full((down * across, rows, cols), np.nan, np.float32)
    tiles[: len(numbers)] = shown
    sheet = tiles.reshape(down, across, rows, cols).swapaxes(1, 2).reshape(down * rows, -1)
    made, axes = figure(size=(9.8, 8.2 * down / across + 0.5))
    show(axes[0, 0], sheet, title, label, **{"cmap": "gray", **imshow})
    for place, number in enumerate(numbers):
        corner = ((place % across + 0.03) * cols - 0.5, (place // across + 0.03) * rows - 0.5)
        axes[0, 0].text(*corner, str(number), color=COLORS[4], size=7, va="top", in_layout=False)
    return made


def _cropped(volume: NDArray[Any]) -> NDArray[Any]:
    peaks = np.nan_to_num(np.fmax.reduce(volume))
    lit = np.argwhere(peaks > DARK * peaks.max())
    if not lit.size:
        return volume
    rows, cols = peaks.shape
    margin = min(lit.min(), *(np.array(peaks.shape) - 1 - lit.max(axis=0))) * 3 // 4
    return volume[:, margin : rows - margin, margin : cols - margin]


def images(
    values: NDArray[Any], title: str, label: str, pixel_size: float | None = None, **imshow: Any
) -> Figure:
    """The picture of a slice, or the montage of a volume."""
    if values.ndim == 3:
        return montage(values, title, label, **imshow)
    return picture(values, title, label, pixel_size, **imshow)


def white_point(activity: NDArray[Any]) -> float:
    """The brightest value, unless a few hot pixels would leave all the rest dark."""
    body = activity[activity >= np.nanmean(activity) / 2]
    return float(min(body.max(), 1.5 * np.quantile(body, 0.99))) or 1.0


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
    made.savefig(file, dpi=DPI)


def png(made: Figure) -> bytes:
    buffer = io.BytesIO()
    save(made, buffer)
    return buffer.getvalue()
