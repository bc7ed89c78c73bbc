"""Where the rays of some views cross the rows of a volume, worked out once on the host."""

from __future__ import annotations

import math

import numpy as np

from dapsim.algorithms.problem import Floats, Indices
from dapsim.algorithms.systems.discretization import Discretization
from dapsim.algorithms.systems.views import HeldViews


class RayPaths:
    """Tables of [view, k], where k counts rows, bands or knots from the camera.

    The last band may end past the volume, in copies of its last row.
    """

    def __init__(self, held: HeldViews, plan: Discretization) -> None:
        self.held, self.plan, self.slices = held, plan, held.geometry.slices or 1
        k = np.minimum(np.arange(plan.bands * plan.band), plan.size - 1)
        self.rows = np.where(held.camera_below, plan.size - 1 - k, k)
        self.lean = np.where(held.camera_below, -held.slope, held.slope)  # columns for each row
        slides = np.take_along_axis(held.slides[:, :, 0], self.rows, axis=1)
        wholes = self._nearest(slides)
        self.parts = slides - wholes  # from each voxel's own ray to its middle
        self.sides = np.sign(self.parts).astype(np.intp)
        self.steps = np.diff(wholes, axis=1, prepend=wholes[:, :1])

        cells = wholes + plan.margin + plan.spare  # of each row's first ray, on the line
        self.band_cells = cells.reshape(len(held), plan.bands, plan.band).min(axis=2)
        self.places = cells - self.band_cells.repeat(plan.band, axis=1)
        around = np.pad(self.band_cells, [(0, 0), (1, 1)], "edge")
        self.knot_cells = np.minimum(around[:, :-1], around[:, 1:])  # it holds both its bands

    def _nearest(self, values: Floats) -> Indices:
        """Halves go the way that the rays lean, so that a mirrored view is sampled as one."""
        sense = np.where(self.lean >= 0, 1, -1)
        return np.asarray(sense * np.floor(sense * values + 0.5).astype(np.intp))

    @property
    def detours(self) -> Indices:
        """A ray meets the loss of its own column or the next, so as to be right on average."""
        at_boundaries = self.parts + self.lean / 2
        return np.diff(self._nearest(at_boundaries.cumsum(axis=1).round(6)), axis=1, prepend=0)

    def loss_scales(self, typical: float) -> Floats:
        """The loss from row to row over that along a diagonal, where that one is `typical`."""
        diagonals = 1 / (math.sqrt(2) * self.held.cell_width)
        return np.asarray((1 - (1 - typical) ** diagonals) / typical)


def boundary_losses(attenuation: Floats) -> tuple[Floats, float]:
    """From a map [row, slice, col] in 1/pixel, the part of a ray that one diagonal would absorb.

    There is a plane for each boundary between rows, with their mean, and then likewise between
    columns. The number is a typical loss, weighted by loss: in a body, about that of water.
    """
    size, slices, _ = attenuation.shape
    losses = np.zeros((2, size + 1, slices, size))
    for half, turned in zip(losses, (attenuation, attenuation.swapaxes(0, 2)), strict=True):
        half[:-1] += turned
        half[1:] += turned
    np.negative(np.expm1(np.multiply(losses, -1 / math.sqrt(2), losses), losses), losses)
    flat = losses.ravel()
    typical = float(flat @ flat / flat.sum()) if flat.any() else 1
    return losses.reshape(-1, slices, size), max(typical, 1e-6)
