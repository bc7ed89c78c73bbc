"""How the slices of a volume lie, as far as a penalty needs to know."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Stacking(NamedTuple):
    """The default suits a plane, and a volume of cubes that is held as [slice, row, col]."""

    spacing: float = 1.0  # between slices, in pixels
    axes: tuple[int, ...] | None = None  # of the user's image, in the order that the array holds

    def held(self, lengths: Sequence[int]) -> tuple[int, ...]:
        """A shape or an offset, in the array's order."""
        return tuple(lengths[axis] for axis in self.axes or range(len(lengths)))

    def held_image(self, image: NDArray[Any]) -> NDArray[Any]:
        return image.transpose(self.axes) if self.axes else image

    def user_image(self, held: NDArray[Any]) -> NDArray[Any]:
        return held.transpose(np.argsort(self.axes)) if self.axes else held


CUBES = Stacking()
