"""Where a volume is cut for its three views, in a figure or in a page. It needs no matplotlib."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dapsim import display

TINT = (0, 170, 255)  # of an attenuation map over an image


class Plane(NamedTuple):
    name: str
    unit: str  # what its position counts
    axes: tuple[int, int]  # of the volume, down and across
    sides: str  # of the patient, at its left and right


PLANES = (
    Plane("transaxial", "slice", (1, 2), "RL"),
    Plane("coronal", "row", (0, 2), "RL"),
    Plane("sagittal", "column", (0, 1), "AP"),
)


class Body(NamedTuple):
    """A volume, the mm or other equal units between its voxels, and any map on the same grid."""

    image: NDArray[Any]
    spacings: tuple[float, float, float] = (1, 1, 1)
    attenuation: NDArray[Any] | None = None

    def margin(self, white: float) -> int:
        """The pixels on each side that have neither activity nor matter."""
        margins = [display.dark_margin(self.image, white)]
        if self.attenuation is not None and self.attenuation.any():
            margins.append(display.dark_margin(self.attenuation, 10 * tissue(self.attenuation)))
        return min(margins)


def tissue(attenuation: NDArray[Any]) -> float:
    """The value of most of the matter in a map."""
    matter = attenuation[attenuation > attenuation.mean() / 2]
    return float(np.quantile(matter, 0.7)) if matter.size else 1.0


def crossing(volume: NDArray[Any], white: float) -> tuple[int, ...]:
    """The hottest voxel if it is above `white`, or else the busiest slice's centre of mass."""
    known = np.nan_to_num(volume, posinf=0, neginf=0).clip(0)
    if known.max() > white:
        return tuple(map(int, np.unravel_index(known.argmax(), known.shape)))
    deep = display.busiest(known)
    profiles = (known[deep].sum(axis, float) for axis in (1, 0))
    return deep, *(
        round(np.average(range(len(p)), weights=p if p.any() else None)) for p in profiles
    )
