"""What a data file holds, and how large it may be."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dapsim.errors import InputError

MAX_VALUES = 1 << 28  # a volume of 512 x 512 x 1,024

Content = Literal["projections", "image"]
Direction = Literal["ccw", "cw"]
Position = tuple[float | None, ...]  # in mm, towards the patient's left, back and feet
HOUNSFIELD = "HU"


class Window(NamedTuple):
    """An energy window. It may have several ranges, each from and to so many keV."""

    ranges: tuple[tuple[float, float], ...] = ()
    name: str = ""

    @property
    def width(self) -> float:
        return sum(high - low for low, high in self.ranges)

    @property
    def energy(self) -> float | None:
        """The middle of its range, if it has just one."""
        return sum(self.ranges[0]) / 2 if len(self.ranges) == 1 else None

    def __str__(self) -> str:
        limits = (f"{low:g}-{high:g} keV" for low, high in self.ranges)
        return ", ".join(filter(None, (self.name, *limits)))


@dataclass(frozen=True)
class Header:
    """What a file says of its values, in dapsim's conventions. None where it is silent."""

    content: Content | None = None
    modality: Literal["spect", "pet"] | None = None
    arc: float | None = None
    start_angle: float | None = None
    direction: Direction | None = None
    center_offset: float | None = None
    radius: float | tuple[float, ...] | None = None  # one for all views, or one for each
    pixel_size: float | None = None
    slice_spacing: float | None = None
    center: Position = (None, None, None)  # of the image, or of the one that projections give
    tilt: tuple[Position, ...] | None = None  # where columns, rows and slices run, if askew
    frame: str | None = None  # DICOM's name for the coordinates that `center` is in
    windows: tuple[Window, ...] = ()
    window: int | None = None  # the one that was read, from 1
    kilovolts: float | None = None  # of a CT's tube
    units: str | None = None
    bands: tuple[str, ...] = ()  # the names of a TIFF's bands or pages, if it has several
    georeference: Mapping[str, Any] | None = None  # opaque: `write_image` puts it into a GeoTIFF
    notes: tuple[str, ...] = ()  # what the reader did that the user should know of

    def noting(self, *notes: str) -> Header:
        return replace(self, notes=(*self.notes, *notes))

    @property
    def is_placed(self) -> bool:
        return any(mm is not None for mm in self.center)

    @property
    def spacings(self) -> tuple[float, float, float]:
        """Between slices, rows and columns. Voxels of unknown size are cubes, or 1 mm wide."""
        across = self.pixel_size or 1.0
        return self.slice_spacing or across, across, across

    def affine(self, shape: Sequence[int]) -> NDArray[np.float64]:
        """From (slice, row, col, 1) to mm towards the left, back and feet. No centre means 0."""
        matrix = np.eye(4)
        matrix[:3, :3] = np.array(self.tilt or np.eye(3), float)[::-1].T * self.spacings
        middle = (np.array(shape) - 1) / 2
        matrix[:3, 3] = [mm or 0 for mm in self.center] - matrix[:3, :3] @ middle
        return matrix


@dataclass(frozen=True)
class Dataset:
    """Projections are [view, slice, bin] or [view, bin]. Images are [slice, row, col] or 2-D."""

    values: NDArray[Any]
    header: Header = field(default_factory=Header)
    scatter: NDArray[Any] | None = None  # expected among projections, if other windows gave it


@dataclass(frozen=True)
class Request:
    """What the caller wants from a file."""

    content: Content = "image"
    variable: str | None = None
    energy_window: int | None = None
    band: int | str | None = None
    choosing: str = "with --energy-window"  # how this caller's user picks a window


def sides(shape: Sequence[float], style: str = ",") -> str:
    return " x ".join(f"{side:{style}}" for side in shape) or "1"


def check_size(shape: Sequence[int]) -> None:
    """Refuse a shape that a file declares, before anything is allocated for it."""
    if any(side < 1 for side in shape):
        raise InputError(f"it declares {sides(shape)} values, which is none: export it again")
    if math.prod(map(int, shape)) > MAX_VALUES:
        raise InputError(
            f"it has {sides(shape)} values, and the limit is {MAX_VALUES:,}: "
            "crop it to the part that you need, or split it into several files"
        )


def pick_band(names: Sequence[str], band: int | str) -> int:
    """The index of the band that the user chose by its number, from 1, or by its name."""
    wanted = str(band).strip().casefold()
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    found = [k for k, name in enumerate(names) if name.strip().casefold() == wanted]
    if len(found) != 1:
        raise InputError(
            f"{band!r} does not name one of its bands ({', '.join(names[:12])}): "
            f"give a name, or a number from 1 to {len(names)}"
        )
    return found[0]


def check_gray(channels: NDArray[Any]) -> None:
    """Grey may be saved as equal channels of colour."""
    if not all(np.array_equal(channel, channels[0], equal_nan=True) for channel in channels[1:]):
        raise InputError("it has colours: save the measured values as one grey band")


def check_length(name: str, needed: int, present: int) -> None:
    if present < needed:
        raise InputError(
            f"{name} is truncated: the header calls for {needed:,} bytes, and it has "
            f"{present:,}. Copy it again, or correct the header"
        )


def check_content(found: Content | None, request: Request) -> None:
    if found == "image" and request.content == "projections":
        raise InputError(
            "it is an image, already reconstructed, and not projections: "
            "export the raw acquisition, or make projections of it with `dapsim project`"
        )
    if found == "projections" and request.content == "image":
        raise InputError("it holds projections, and an image is needed here: reconstruct it first")


def refuse_planar(kind: str) -> InputError:
    return InputError(
        f"it is a planar study ({kind}), taken without turning the camera: "
        "give a tomographic one, which has views from many angles"
    )


def check_square(width: float | None, height: float | None) -> None:
    if width and height and not math.isclose(width, height, rel_tol=1e-3):
        raise InputError(f"its pixels are {width:g} x {height:g} mm: resample it to square ones")
