"""What is to be reconstructed: a system, its counts, and the checks that they make sense.

The expected counts are `efficiency * forward(image) + background`. Both solvers read these
descriptions, and each works out its own angles and blur widths from them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dapsim.errors import InputError

Floats = NDArray[np.float64]
Image = NDArray[np.floating[Any]]
Indices = NDArray[np.intp]
Views = Sequence[int] | Indices | None

GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread out evenly

MAX_SIDE = 8192  # pixels along an image's side, views, or bins
MAX_PIXELS = MAX_SIDE**2
MAX_VOXELS = 1 << 28  # in a volume, and counts in its data: 512 x 512 x 1,024
MAX_KERNEL_SIDE = 127
MAX_BLUR_PIXELS = 64  # the widest collimator blur, as a FWHM
MAX_BLUR_SLOPE = 0.3
SMALL_RADIUS = 50  # mm; only a small animal's orbit is tighter
MAX_ATTENUATION = 5.0  # 1/cm, above steel's at the energies of emission imaging


@dataclass(frozen=True)
class Geometry:
    """A square image, and the views and bins of a parallel-beam camera that circles it.

    Angles are in degrees, `center_offset` is in bins and `pixel_size` in mm. A bin is as wide as a
    pixel. At angle 0 the camera is above the image. With `slices`, the image is a volume and the
    detector has a row of bins for each slice. They are `slice_spacing` mm apart, or else one pixel.
    """

    size: int
    views: int
    bins: int
    arc: float = 360
    start_angle: float = 0
    direction: Literal["ccw", "cw"] = "ccw"
    center_offset: float = 0
    pixel_size: float | None = None
    slices: int | None = None
    slice_spacing: float | None = None

    def __post_init__(self) -> None:
        for name in ("size", "views", "bins"):
            _store(self, name, _whole(name, getattr(self, name), MAX_SIDE))
        for name in ("arc", "start_angle", "center_offset"):
            _store(self, name, _real(name, getattr(self, name)))
        if self.arc <= 0:
            raise InputError(
                f"the arc is {self.arc:g} degrees: give a positive one, and direction cw for a "
                "camera that turns clockwise"
            )
        if self.direction not in ("ccw", "cw"):
            raise InputError(f"the direction is ccw or cw, not {self.direction!r}")
        if abs(self.center_offset) >= (self.bins + self.size) / 2:
            raise InputError(
                f"a centre offset of {self.center_offset:g} puts the image beyond all {self.bins} "
                "bins: give it in bins, from the middle of the detector"
            )
        for name in ("pixel_size", "slice_spacing"):
            if getattr(self, name) is not None:
                _store(self, name, length := _real(name, getattr(self, name)))
                if length <= 0:
                    words = name.replace("_", " ")
                    raise InputError(f"the {words} is {length:g}: give it in mm, above 0")
        if self.slices is not None:
            _store(self, "slices", _whole("number of slices", self.slices, MAX_SIDE))
            for name, shape in (("image", self.image_shape), ("data", self.data_shape)):
                if math.prod(shape) > MAX_VOXELS:
                    raise InputError(
                        f"the {name} would have {_sides(shape)} values, and the limit is "
                        f"{MAX_VOXELS:,}: use a smaller size, or fewer slices"
                    )

    @property
    def image_shape(self) -> tuple[int, ...]:
        return (*self._slices, self.size, self.size)

    @property
    def data_shape(self) -> tuple[int, ...]:
        return (self.views, *self._slices, self.bins)

    @property
    def _slices(self) -> tuple[int, ...]:
        return () if self.slices is None else (self.slices,)

    @property
    def slice_pitch(self) -> float:
        """The distance from one slice to the next, in pixels."""
        if self.slice_spacing is None:
            return 1.0
        if self.pixel_size is None:
            raise InputError("a slice spacing needs the pixel size beside it: give both in mm")
        return self.slice_spacing / self.pixel_size

    @property
    def millimeters(self) -> float:
        """The pixel size, for physics that cannot do without it."""
        if self.pixel_size is None:
            raise InputError("attenuation and blur need the pixel size: give it in mm")
        return self.pixel_size

    def subset(self, views: Views) -> Indices:
        """The numbers of some views, or with None, of all."""
        chosen = np.arange(self.views) if views is None else np.asarray(views)
        if chosen.ndim != 1 or not chosen.size or chosen.dtype.kind not in "iu":
            raise InputError(f"a subset is one or more view numbers: there are {self.views} views")
        if chosen.min() < 0 or chosen.max() >= self.views:
            raise InputError(f"a subset names views that are not among 0 to {self.views - 1}")
        return chosen.astype(np.intp)


@dataclass(frozen=True)
class Blur:
    """A collimator's Gaussian blur, whose FWHM is `fwhm + slope * distance` from the camera face.

    The face is `radius` from the centre of the image: one number or, for an orbit that follows the
    body's contour, one for each view. Lengths are in mm.
    """

    fwhm: float
    slope: float
    radius: float | tuple[float, ...]

    def __post_init__(self) -> None:
        if np.iterable(self.radius) and not isinstance(self.radius, str):
            radii = finite("the camera's radii", self.radius)
            if radii.ndim != 1 or not radii.size:
                raise InputError(
                    f"the camera's radii are {_sides(radii.shape)}: give one, or one for each view"
                )
            _store(self, "radius", tuple(radii.tolist()))
        else:
            _store(self, "radius", _real("blur's radius", self.radius))
        for name in ("fwhm", "slope"):
            _store(self, name, _real(f"blur's {name}", getattr(self, name)))
        if self.fwhm < 0 or not 0 <= self.slope <= MAX_BLUR_SLOPE:
            raise InputError(
                f"a blur of {self.fwhm:g},{self.slope:g} is no collimator's: give the FWHM at the "
                f"camera face in mm, and its growth in mm per mm (at most {MAX_BLUR_SLOPE}), "
                "such as 4,0.05"
            )
        if (least := np.min(self.radius)) <= 0:
            raise InputError(f"the camera's radius is {least:g}: give it in mm, above 0")

    def radii(self, views: int) -> Floats:
        """One for each view."""
        if isinstance(self.radius, tuple) and len(self.radius) != views:
            raise InputError(
                f"the camera has {len(self.radius)} radii for {views} views: give one number, or "
                "one for each view"
            )
        return np.full(views, self.radius, np.float64)


@dataclass(frozen=True, eq=False)
class ParallelBeam:
    """Line integrals in pixel units, through an attenuation map in 1/cm and a collimator.

    SPECT photons are attenuated from their source to the camera; PET pairs along the whole line.
    """

    geometry: Geometry
    attenuation: Floats | None = None
    blur: Blur | None = None
    modality: Literal["spect", "pet"] = "spect"

    def __post_init__(self) -> None:
        if self.modality not in ("spect", "pet"):
            raise InputError(f"the modality is spect or pet, not {self.modality!r}")
        if self.attenuation is not None:
            _match("the attenuation map", np.shape(self.attenuation), "the image", self.image_shape)
            _store(self, "attenuation", checked_attenuation(self.attenuation))
            _ = self.geometry.millimeters
        if self.blur:
            if self.modality == "pet" and self.blur.slope:
                raise InputError("PET has no collimator, so its blur cannot grow: give slope 0")
            pixel = self.geometry.millimeters
            field = pixel * self.geometry.size
            radii = self.blur.radii(self.geometry.views)
            if self.blur.slope and radii.min() < min(field / 8, SMALL_RADIUS):
                raise InputError(
                    f"a radius of {radii.min():g} mm puts the camera deep inside an image "
                    f"{field:g} mm wide: give it in mm, not cm"
                )
            corner = radii.max() + field / math.sqrt(2)
            finest = pixel * min(self.geometry.slice_pitch, 1) if self.geometry.slices else pixel
            if (widest := (self.blur.fwhm + self.blur.slope * corner) / finest) > MAX_BLUR_PIXELS:
                raise InputError(
                    f"the blur grows to {widest:.0f} pixels, and the limit is {MAX_BLUR_PIXELS}: "
                    "check that it, the radius and the pixel size are in mm, or use larger pixels"
                )

    @property
    def image_shape(self) -> tuple[int, ...]:
        """[row, col], or [slice, row, col]."""
        return self.geometry.image_shape

    @property
    def data_shape(self) -> tuple[int, ...]:
        """[view, bin], or [view, slice, bin]."""
        return self.geometry.data_shape


@dataclass(frozen=True, eq=False)
class _OnePerPixel:
    """A system with one count for each pixel. One length alone is a single row."""

    shape: tuple[int, int]

    def __post_init__(self) -> None:
        sides = np.atleast_1d(self.shape).tolist()
        if len(sides) not in (1, 2):
            raise InputError(f"an image's shape is (rows, cols), not {self.shape}")
        rows, cols = (_whole("image's side", side, MAX_PIXELS) for side in [1, *sides][-2:])
        _whole("number of pixels", rows * cols, MAX_PIXELS)
        _store(self, "shape", (rows, cols))

    @property
    def image_shape(self) -> tuple[int, int]:
        return self.shape

    @property
    def data_shape(self) -> tuple[int, int]:
        return self.shape


@dataclass(frozen=True, eq=False)
class Identity(_OnePerPixel):
    """Each pixel is counted directly."""


@dataclass(frozen=True, eq=False)
class Convolution(_OnePerPixel):
    """A shift-invariant blur. What spreads past an edge is lost or, if `periodic`, wraps round."""

    kernel: Floats
    periodic: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        kernel = np.atleast_2d(nonnegative("the kernel", self.kernel))
        if kernel.ndim != 2 or not all(n % 2 and n <= MAX_KERNEL_SIDE for n in kernel.shape):
            raise InputError(
                f"the kernel is {_sides(kernel.shape)}: give it odd sides of at most "
                f"{MAX_KERNEL_SIDE}, with its centre in the middle"
            )
        if not kernel.any():
            raise InputError("the kernel is all zeros, so nothing would be counted: check it")
        _store(self, "kernel", kernel)


System = ParallelBeam | Identity | Convolution


@dataclass(frozen=True, eq=False, init=False)
class Problem:
    """Poisson counts with the mean `efficiency * forward(image) + background`.

    Those two are each one number, one row for all views, or an array like the counts. For a volume
    they may also be [view, bin] or [slice, bin]. They are kept with shape () or with the counts'
    shape. Counts need not be whole numbers.
    """

    system: System
    counts: Floats
    background: Floats
    efficiency: Floats

    def __init__(
        self,
        system: System,
        counts: ArrayLike,
        background: ArrayLike = 0,
        efficiency: ArrayLike = 1,
    ) -> None:
        shape = system.data_shape
        counts = np.atleast_2d(nonnegative("the counts", counts))
        _match("the array of counts", counts.shape, "the system's data", shape)
        _store(self, "system", system)
        _store(self, "counts", counts)
        for name, given in (("background", background), ("efficiency", efficiency)):
            _store(self, name, by_bin(name, nonnegative(f"the {name}", given), shape))
        if not self.efficiency.any():
            raise InputError("every efficiency is 0, so nothing would be counted: check them")


def by_bin(name: str, values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """A background or efficiency, as one number or with the counts' shape.

    Where a volume has as many views as slices, a table is read as [view, bin].
    """
    if not values.shape:
        return values
    views, *slices, bins = shape
    if slices and values.shape == (views, bins):
        values = values[:, None]
    elif slices and values.shape == (bins, 1):
        values = values.T
    elif values.shape not in ((bins,), (1, bins), (*slices, bins)):
        _match(f"the {name}", values.shape, "the array of counts", shape)
    return np.broadcast_to(values, shape)


def finite(name: str, data: ArrayLike) -> Floats:
    """A read-only copy of real, finite data."""
    try:
        values = np.asarray(data)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length: give a full table") from None
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} must be real numbers, not {values.dtype}")
    values = np.array(values, np.float64, order="C")
    if bad := np.count_nonzero(~np.isfinite(values)):
        raise InputError(f"{_tally(bad, values, name)} NaN or infinite: replace them with numbers")
    values.flags.writeable = False
    return values


def nonnegative(name: str, data: ArrayLike) -> Floats:
    """A read-only copy of data that can be Poisson counts or their means."""
    values = finite(name, data)
    if bad := np.count_nonzero(values < 0):
        raise InputError(
            f"{_tally(bad, values, name)} negative, down to {values.min():.4g}: use data from "
            "before any subtraction, or clip them to 0"
        )
    return values


def checked_image(system: System, image: ArrayLike) -> Floats:
    """An image that `system` can project."""
    values = np.atleast_2d(finite("the image", image))
    _match("the image", values.shape, "the system's image", system.image_shape)
    return values


def checked_attenuation(data: ArrayLike) -> Floats:
    """A map of any shape, refused if its values cannot be in 1/cm."""
    values = finite("the attenuation map", data)
    low, high = values.min(initial=0), values.max(initial=0)
    if low < -MAX_ATTENUATION:
        cause = "looks like Hounsfield units: convert it to 0.15 * max(0, 1 + HU / 1000)"
    elif high > MAX_ATTENUATION:
        cause = "is too dense for tissue: rescale it, or replace its labels, so that water is 0.15"
    elif low < 0:
        cause = "has negative values: clip it at 0, with water at 0.15"
    elif high and np.array_equal(values, values.round()):
        cause = "has only whole numbers, like labels or a mask: replace them, with water at 0.15"
    else:
        return values
    raise InputError(
        f"the attenuation map must be in 1/cm, but runs from {values.min():.4g} to "
        f"{values.max():.4g} and {cause} (that is at 140 keV; for PET, use 0.096)"
    )


def check_attenuation_scale(data: ArrayLike) -> None:
    """Refuse the map of a whole body that is in 1/mm or g/cm3, which one slice may not show."""
    values = checked_attenuation(data)
    if not values.any():
        return
    typical = np.median(values[values > np.quantile(values[values > 0], 0.99) / 10])
    if 0.009 <= typical <= 0.017 and values.max() < 0.05:
        remedy = "1/mm: multiply it by 10"
    elif 0.9 <= typical <= 1.1:
        remedy = "g/cm3: multiply it by 0.15 for 140 keV, or by 0.096 for PET"
    else:
        return
    raise InputError(
        f"the attenuation map must be in 1/cm, but its typical value, {typical:.3g}, is that of "
        f"water in {remedy}"
    )


def refuse_subset(views: Views) -> None:
    """For systems that have no views."""
    if views is not None:
        raise InputError("subsets divide a camera's views, and this system has none: use 1 subset")


def _store(description: object, name: str, value: object) -> None:
    object.__setattr__(description, name, value)


def _whole(name: str, value: Any, limit: int) -> int:
    if not isinstance(value, Integral) or not 1 <= int(value) <= limit:
        raise InputError(f"the {name} must be a whole number from 1 to {limit:,}, not {value!r}")
    return int(value)


def _real(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"the {name.replace('_', ' ')} must be a finite number, not {value!r}")
    return float(value)


def _match(name: str, shape: tuple[int, ...], other: str, expected: tuple[int, ...]) -> None:
    if shape != expected:
        remedy = "transpose it" if shape[::-1] == expected else "give them one shape"
        raise InputError(f"{name} is {_sides(shape)}, but {other} is {_sides(expected)}: {remedy}")


def _sides(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape)) or "one number"


def _tally(bad: Any, values: Floats, name: str) -> str:
    if not values.shape:
        return f"{name} is"
    return f"{bad:,} of the {values.size:,} values in {name} {'is' if bad == 1 else 'are'}"
