"""From a radar image as it was saved to linear intensities, with NaN for no-data."""

from __future__ import annotations

from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dapsim.algorithms.problem import Floats
from dapsim.algorithms.radar.border import zero_border
from dapsim.algorithms.speckle import FAINTEST, MAX_DECIBELS
from dapsim.errors import InputError
from dapsim.settings import unknown

Kind = Literal["complex", "amplitude", "intensity", "db"]

MAX_PIXELS = 2**27
_SAMPLES = 2**18  # enough to judge a distribution by


def to_intensity(image: ArrayLike, kind: str | None = None, no_data: float | None = None) -> Floats:
    """Linear intensity, with NaN where there is no data. It is negative if noise was subtracted.

    `kind` is "complex", "amplitude", "intensity" or "db".
    No data are NaN, masked values, the value `no_data`, and a border of zeros (or of 0 dB).
    With `no_data=nan`, every zero is a sample.
    """
    try:
        given = np.asanyarray(image)
    except ValueError:
        raise InputError("a radar image is one 2-D array: make its rows equally long") from None
    values = np.asarray(given)
    values = values.squeeze() if values.ndim > 2 else values
    _check_layout(values)
    stated, kind = bool(kind), kind_of(values, kind)
    finds_border = no_data is None or not np.isnan(no_data)
    absent = np.ma.getmaskarray(given).reshape(values.shape)
    if no_data is not None:
        absent = absent | (values == no_data)
    with np.errstate(over="ignore", invalid="ignore"):
        z = (
            np.hypot(values.real, values.imag, dtype=float)
            if kind == "complex"
            else values.astype(float)
        )
        z[absent] = np.nan
        if kind == "db":
            if finds_border:
                z[zero_border(z)] = np.nan
            z = 10 ** (z / 10)
        elif (z < 0).any():
            _check_negatives(z, kind, stated)
        elif kind != "intensity":
            z *= z
    if not (z > 0).any():
        raise InputError("the image holds no data: every pixel is zero or no-data")
    median = typical(z)
    if not np.nanmax(z) * FAINTEST < median:
        raise InputError(
            f"some pixels are infinite, or over {MAX_DECIBELS} dB above the median: "
            "check --kind, and name a fill value with --no-data VALUE"
        )
    z[(z > 0) & (z < median * FAINTEST)] = 0  # such as the -300 dB that stands for log 0
    if finds_border:
        z[zero_border(z)] = np.nan
    return z


def subtracted_noise(z: Floats) -> float:
    """The least noise that, once subtracted from intensities, can have left these values."""
    return max(0.0, -float(np.nanmin(z)))


def without_zeros(z: Floats) -> Floats:
    """Each zero raised to a fraction of the faintest sample near it.

    A zero has been rounded or clipped. The likelihood takes it as exact, and rewards an estimate
    without limit for following a patch of them down.
    """
    zero = z == 0
    if not zero.any() or not (z > 0).any():
        return z
    from scipy import ndimage

    positive = np.where(z > 0, z, np.inf)
    faintest = ndimage.minimum_filter(positive, 7)
    return np.where(zero, np.where(np.isinf(faintest), positive.min(), faintest) / 4, z)


def _check_negatives(z: Floats, kind: str, stated: bool) -> None:
    """Refuse negative values, unless they are what subtracting the receiver's noise leaves."""
    count, lowest = np.count_nonzero(z < 0), np.nanmin(z)
    start = f"{count:,} values are negative"
    if kind != "intensity":
        raise InputError(
            f"{start}, which no {kind} is: for decibels use --kind db, for intensities with the "
            "noise subtracted use --kind intensity, and for a fill value use --no-data VALUE"
        )
    others = z[(z > lowest) & (z != 0)]
    gap = others.min() - lowest if others.size else np.inf
    repeated = count > 1 and not (others < 0).any()
    if repeated or not others.size or gap > np.median(others) - others.min():
        raise InputError(
            f"{start}, and {lowest:g} looks like a fill value: name it with "
            f"--no-data {float(lowest)!r}, or for decibels use --kind db"
        )
    if not (stated or _is_skewed_like_speckle(z[(z != 0) & ~np.isnan(z)][:_SAMPLES])):
        raise InputError(
            f"{start}: for decibels use --kind db, and for intensities with the noise subtracted "
            "use --kind intensity"
        )


def _is_skewed_like_speckle(values: Floats) -> bool:
    """Speckle has a long upper tail in intensity, and a long lower tail in decibels.

    A scene can skew all the values, so triples of nearby ones must show the same.
    """
    low, middle, high = np.sort([values[:-4], values[2:-2], values[4:]], axis=0)
    votes = np.sign((high - middle) - (middle - low))
    lowest, median, highest = np.quantile(values, (0.001, 0.5, 0.999))
    return bool(votes.sum() > 3 * votes.size**0.5 and highest - median > 1.25 * (median - lowest))


def kind_of(image: Any, kind: str | None) -> str:
    """The kind that was named or, by default, complex or intensity."""
    is_complex = np.iscomplexobj(image)
    kind = (kind or ("complex" if is_complex else "intensity")).lower()
    if kind not in get_args(Kind):
        raise InputError(unknown("kind of radar image", kind, get_args(Kind)))
    if is_complex != (kind == "complex"):
        raise InputError(
            f"the image is {'complex' if is_complex else 'real'}, so its kind is not {kind}: "
            + ("leave the kind out" if is_complex else "say amplitude, intensity or db")
        )
    return kind


def _check_layout(values: NDArray[Any]) -> None:
    if values.ndim != 2 or not values.size or values.dtype.kind not in "iufc":
        raise InputError(
            f"a radar image is one 2-D array of numbers, not {values.dtype} of shape "
            f"{values.shape}: give one band, and join I and Q as I + 1j * Q"
        )
    if values.size > MAX_PIXELS:
        raise InputError(
            f"this image has {values.size:,} pixels, and the limit is {MAX_PIXELS:,}: crop it"
        )


def typical(z: Floats) -> float:
    """The median of the positive samples: the unit in which the solvers work."""
    return float(np.median(z[z > 0], overwrite_input=True))
