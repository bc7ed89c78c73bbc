"""What a data file holds, and how large it may be."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

from dapsim.errors import InputError

MAX_VALUES = 1 << 28  # a volume of 512 x 512 x 1,024


@dataclass(frozen=True)
class Header:
    """What a file says of its values, in dapsim's conventions. None where it is silent."""

    content: Literal["projections", "image"] | None = None
    modality: Literal["spect", "pet"] | None = None
    arc: float | None = None
    start_angle: float | None = None
    direction: Literal["ccw", "cw"] | None = None
    center_offset: float | None = None
    radius: float | None = None
    pixel_size: float | None = None
    slice_spacing: float | None = None
    units: str | None = None


@dataclass(frozen=True)
class Dataset:
    """Projections are [view, slice, bin] or [view, bin]. Images are [slice, row, col] or 2-D."""

    values: NDArray[Any]
    header: Header = field(default_factory=Header)


def check_size(shape: Sequence[int]) -> None:
    """Refuse a shape that a file declares, before anything is allocated for it."""
    sides = " x ".join(f"{side:,}" for side in shape)
    if any(side < 1 for side in shape):
        raise InputError(f"it declares {sides} values, which is none: export it again")
    if math.prod(map(int, shape)) > MAX_VALUES:
        raise InputError(
            f"it declares {sides} values, and the limit is {MAX_VALUES:,}: "
            "correct the header, or split the data into fewer slices"
        )
