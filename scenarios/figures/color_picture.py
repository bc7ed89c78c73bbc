"""A drawing of a colouring."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from dapsim.algorithms.coloring import Coloring
from dapsim.scenarios.figures import pictures

SHOWN = 64  # sites along an axis
NUMBERED = 24
PLANES = 4


def color_picture(coloring: Coloring, boundary: str) -> Figure:
    """The far corner of the lattice, where a torus has its seam: of a volume, the last planes."""
    shape = coloring.colors.shape
    volume = coloring.colors.reshape((1,) * (3 - len(shape)) + shape)
    first = np.maximum(np.subtract(volume.shape, (PLANES, SHOWN, SHOWN)), 0)
    corner = volume[first[0] :, first[1] :, first[2] :]
    planes, rows, cols = corner.shape
    if coloring.count <= len(pictures.COLORS):
        palette = ListedColormap(pictures.COLORS[: coloring.count])
    else:
        palette = ListedColormap(matplotlib.colormaps["turbo"](np.linspace(0, 1, coloring.count)))

    width = 5.6 if planes == 1 else 3
    height = width * min(rows / cols, 1.2) + 1.7
    figure, axes = pictures.figure(1, planes, size=(max(width * planes, 6) + 0.8, height))
    extent = (first[2] - 0.5, first[2] + cols - 0.5, first[1] + rows - 0.5, first[1] - 0.5)
    scale: dict[str, Any] = {"cmap": palette, "vmin": -0.5, "vmax": coloring.count - 0.5}
    for number, (panel, plane) in enumerate(zip(axes[0], corner, strict=True), first[0]):
        title = f"plane {number}" if len(shape) == 3 else ""
        drawn = pictures.show(panel, plane, title, extent=extent, **scale)
        panel.locator_params(integer=True, min_n_ticks=1)
        panel.set(xlabel="column", ylabel="row")
        if len(shape) == 1:
            panel.set(xlabel="site", ylabel="", yticks=[])
        if max(rows, cols) <= NUMBERED:
            for (row, col), value in np.ndenumerate(plane):
                place = (first[2] + col, first[1] + row)
                panel.text(*place, str(value), color="white", size=7, ha="center", va="center")
    bar = figure.colorbar(drawn, ax=axes, label="colour", location="bottom", aspect=50, shrink=0.7)
    bar.set_ticks(range(0, coloring.count, 1 + coloring.count // 20))
    part = "" if corner.shape == volume.shape else " (its far corner)"
    figure.suptitle(f"{'x'.join(map(str, shape))} {boundary} lattice{part}\n{coloring}")
    return figure
