"""The views of a parallel beam, in the order that the array holds them.

A view within 45 degrees of vertical shears the image's rows; any other shears its transpose's. So
the array holds views quadrant by quadrant. In two quadrants the bins run against the columns, and
since a mesh has no cheap reversal, the host flips those views as it loads and reads them.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from dapsim.algorithms.problem import Floats, Geometry, Indices, Views

ALL = slice(None)  # as an index into a table of views
_QUADRANTS = (0, 2, 1, 3)  # top and bottom, then left and right


def view_angles(geometry: Geometry) -> Floats:
    """Each view's angle in degrees, from 0 to 360, free of the rounding of its steps."""
    step = geometry.arc / geometry.views * (1 if geometry.direction == "ccw" else -1)
    turned = step * np.arange(geometry.views, dtype=np.float64)
    return np.round(geometry.start_angle % 360 + turned, 9) % 360


def quadrants_and_tilts(geometry: Geometry) -> tuple[Indices, Floats]:
    """The side of the image that each view is nearest, and its angle from that side in radians.

    The sides are 0 top, 1 left, 2 bottom and 3 right.
    """
    past_diagonal = view_angles(geometry) + 45
    return (past_diagonal // 90).astype(np.intp) % 4, np.radians(past_diagonal % 90 - 45)


class ViewRange(NamedTuple):
    """Consecutive views that one loop can take."""

    first: int
    views: int
    transposed: bool
    camera_below: bool = False


class HeldViews:
    """Columns with one entry for each view, in the array's order."""

    def __init__(self, geometry: Geometry, views: Views = None) -> None:
        chosen = geometry.subset(views)
        quadrants, tilts = quadrants_and_tilts(geometry)
        rank = np.argsort(_QUADRANTS)[quadrants[chosen]]
        self.geometry = geometry
        self.order = np.lexsort((tilts[chosen], rank))  # of the chosen views
        self.numbers = chosen[self.order]
        quadrants, tilts = quadrants[self.numbers, None], tilts[self.numbers, None]
        self.flipped = (quadrants == 1) | (quadrants == 2)
        self.camera_below = quadrants >= 2
        self.transposed = quadrants % 2 == 1
        self.cell_width = np.cos(tilts)  # in bins
        self.slope = np.where(quadrants % 2, -1, 1) * np.tan(tilts)  # cells for each row

        counts = np.bincount(rank, minlength=4).tolist()
        self.quadrants = tuple(
            ViewRange(sum(counts[:k]), counts[k], bool(quadrant % 2), quadrant >= 2)
            for k, quadrant in enumerate(_QUADRANTS)
            if counts[k]
        )
        upright = sum(counts[:2])
        runs = ViewRange(0, upright, False), ViewRange(upright, len(self) - upright, True)
        self.orientations = tuple(run for run in runs if run.views)

        # Four equal quadrants, each with its opposite's tilts, as in most full circles.
        quarters = np.array_split(tilts.round(9), 4)
        self.paired = len(set(counts)) == 1 and np.array_equal(quarters[::2], quarters[1::2])

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def slides(self) -> Floats:
        """A column for each view: how many cells each row lies off its rays to the middle row."""
        size = self.geometry.size
        return np.atleast_3d(np.round(self.slope * ((size - 1) / 2 - np.arange(size)), 9))

    def held(self, sinogram: Floats) -> Floats:
        """These views of a whole sinogram."""
        return self._flip(sinogram[self.numbers])

    def released(self, held: Floats) -> Floats:
        """These views, in the order in which they were chosen."""
        return self._flip(held)[np.argsort(self.order)]

    def _flip(self, rows: Floats) -> Floats:
        flipped = self.flipped if rows.ndim == 2 else self.flipped[:, None]
        return np.where(flipped, rows[..., ::-1], rows)
