"""A volume's transaxial, coronal and sagittal views, and below them the same under its map."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from dapsim import display
from dapsim.scenarios.figures import pictures
from dapsim.scenarios.figures.sections import PLANES, TINT, Body, crossing, tissue

WIDTH = 11.5  # inches
TALLEST = 5.5  # of a row of views
MARK = display.COLORS[4]


def volume_views(body: Body, title: str, label: str) -> Figure:
    """The three views have one scale of length, and one of activity."""
    white = display.white_point(body.image)
    margin, point = body.margin(white), np.array(crossing(body.image, white))
    _, rows, cols = body.image.shape
    kept = np.s_[:, margin : rows - margin, margin : cols - margin]
    image, place = body.image[kept], point - (0, margin, margin)
    lengths = np.multiply(image.shape, body.spacings)
    tiers = 1 if body.attenuation is None else 2
    height = min((WIDTH - 1.3) * max(lengths[:2]) / (2 * lengths[2] + lengths[1]), TALLEST)
    made, panels = pictures.figure(tiers, 3, (WIDTH, tiers * (height + 0.35) + 0.6))
    style, marks = pictures.with_hot_colors(image, {"vmin": 0, "vmax": white})
    for (tier, axis), panel in np.ndenumerate(panels):
        plane = PLANES[axis]
        down, across = plane.axes
        name = "with the attenuation map" if tier else f"{plane.name}, {plane.unit} {point[axis]}"
        aspect = body.spacings[down] / body.spacings[across]
        drawn = pictures.show(panel, image.take(place[axis], axis), name, aspect=aspect, **style)
        if tier and body.attenuation is not None:
            section = body.attenuation[kept].take(place[axis], axis)
            _overlay(panel, section, tissue(body.attenuation), aspect)
        _annotate(panel, place[down], place[across], plane.sides)
    pictures.mark(made.colorbar(drawn, ax=panels, label=label, fraction=0.03, pad=0.015), marks)
    missing = sum(map(display.is_missing, image))
    made.suptitle(pictures.literal(title + f"; {missing} slices are missing" * bool(missing)))
    return made


def _overlay(panel: Axes, section: NDArray[Any], usual: float, aspect: float) -> None:
    """A tint that deepens with attenuation, and a line round the body and the lungs."""
    colors = np.empty((*section.shape, 4))
    colors[..., :3], colors[..., 3] = np.divide(TINT, 255), np.clip(section / usual / 4, 0, 0.5)
    panel.imshow(colors, aspect=aspect, interpolation="nearest")
    if min(section.shape) > 1 and section.min() < 0.6 * usual < section.max():
        panel.contour(section, [0.6 * usual], colors=[np.divide(TINT, 255)], linewidths=0.9)


def _annotate(panel: Axes, row: int, col: int, sides: str) -> None:
    """Ticks where the other two views cut this one, and letters for the patient's sides."""
    for start, end in ((0, 0.03), (0.97, 1)):
        panel.axhline(row, start, end, color=MARK, linewidth=1)
        panel.axvline(col, start, end, color=MARK, linewidth=1)
    for letter, x, side in zip(sides, (0.015, 0.985), ("left", "right"), strict=True):
        style: dict[str, Any] = {"ha": side, "va": "top", "color": MARK, "in_layout": False}
        panel.text(x, 0.985, letter, transform=panel.transAxes, **style)
