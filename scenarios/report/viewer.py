"""What the page needs to show a volume. It holds each slice once, and its script cuts the rest."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dapsim import display
from dapsim.scenarios.figures.sections import PLANES, TINT, Body, Plane, crossing, tissue

TINTS = 12  # levels of the map, up to twice that of tissue: few enough to compress well


class View(NamedTuple):
    plane: Plane
    numbers: range  # of the slices, rows or columns that the slider reaches
    first: int  # the slider's position when the page opens
    proportions: float  # width over height
    image: str
    overlay: str | None


class Viewer(NamedTuple):
    sheet: display.Sheet
    scale: display.Scale
    views: list[View]
    overlays: list[str]  # the map over each tile

    @classmethod
    def of(cls, body: Body) -> Viewer:
        scale = display.Scale.of(body.image)
        sheet = display.Sheet.of(body.image, body.margin(scale.white))
        tints = None
        if body.attenuation is not None:
            tiles = display.Sheet.of(body.attenuation, sheet.margin).tiles
            tints = np.minimum(tiles * TINTS / tissue(body.attenuation) / 2, TINTS).round()
        starts, steps = (0, sheet.margin, sheet.margin), (sheet.numbers.step, *[sheet.step] * 2)
        lengths = np.multiply(sheet.tiles.shape, steps) * body.spacings
        point = crossing(sheet.tiles, scale.white)
        views = [
            View(
                plane,
                range(
                    starts[axis], starts[axis] + steps[axis] * sheet.tiles.shape[axis], steps[axis]
                ),
                first,
                float(lengths[plane.axes[1]] / lengths[plane.axes[0]]),
                display.image_url(sheet.tiles.take(first, axis), scale),
                None if tints is None else _tint_url(tints.take(first, axis)),
            )
            for axis, (plane, first) in enumerate(zip(PLANES, point, strict=True))
        ]
        return cls(sheet, scale, views, [] if tints is None else list(map(_tint_url, tints)))


def _tint_url(levels: NDArray[Any]) -> str:
    palette = [(*TINT, 255 * level // TINTS) for level in range(TINTS + 1)]
    return display.palette_url(levels, np.array(palette, np.uint8).tobytes(), "RGBA")
