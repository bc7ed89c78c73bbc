"""A radar image as the solvers take it, and what its speckle is like. NumPy only."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dapsim.algorithms.problem import Floats
from dapsim.errors import InputError
from dapsim.settings import unknown

Kind = Literal["complex", "amplitude", "intensity", "db"]

MAX_PIXELS = 2**27
MAX_DECIBELS = 120  # from the median: float32 can still multiply two such intensities
FAINTEST = 10 ** (-MAX_DECIBELS / 10)
MIN_PAIRS = 100  # of neighbouring samples, to measure speckle by
_LAGS = np.arange(1, 5)
_SINGLE_LOOK = 4 / 3  # the median of (a - b)^2 / (a b) for independent exponential a and b


def to_intensity(image: ArrayLike, kind: str | None = None, no_data: float | None = None) -> Floats:
    """Linear intensity, with NaN where there is no data.

    `kind` is "complex", "amplitude", "intensity" or "db".
    No data are NaN, masked values, the value `no_data`, and runs of zeros that reach an edge.
    With `no_data=nan`, every zero is a sample.
    """
    try:
        given = np.asanyarray(image)
    except ValueError:
        raise InputError("a radar image is one 2-D array: make its rows equally long") from None
    values = np.asarray(given)
    values = values.squeeze() if values.ndim > 2 else values
    _check_layout(values)
    kind = kind_of(values, kind)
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
            z = 10 ** (z / 10)
        elif negative := np.count_nonzero(z < 0):
            raise InputError(
                f"{negative:,} values are negative, which no {kind} is: for decibels use "
                "--kind db, and for a fill value use --no-data VALUE"
            )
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
    z[z < median * FAINTEST] = 0  # such as the -300 dB that stands for log 0
    if no_data is None or not np.isnan(no_data):
        z[_zero_border(z)] = np.nan
    return z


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


def _zero_border(z: Floats) -> NDArray[np.bool_]:
    """The zeros that are fill, not samples: long connected runs that reach an edge or a NaN."""
    zero = z == 0
    if not zero.any():
        return np.asarray(zero)
    from scipy import ndimage

    runs, count = ndimage.label(zero)
    outside = ndimage.binary_dilation(np.isnan(z), border_value=1)
    reaches = np.bincount(runs[outside & zero], minlength=count + 1) > 0
    sizes = np.bincount(runs[zero], minlength=count + 1)
    # Rounding to whole numbers makes scattered zeros, and some of those fall side by side.
    share = sizes[~reaches].sum() / np.count_nonzero(z > 0)
    longest_by_chance = np.log(z.size) / -np.log(min(4 * share, 0.9)) if share else 1
    border: NDArray[np.bool_] = (reaches & (sizes > max(longest_by_chance, 1)))[runs]
    return border


@dataclass(frozen=True)
class Speckle:
    """Its equivalent number of looks, and its intensity's correlation with the next pixel."""

    looks: float = 1.0
    correlation: tuple[float, float] = (0.0, 0.0)  # down a column, and along a row

    def __str__(self) -> str:
        down, along = self.correlation
        return f"{self.looks:.1f}-look speckle, correlated {down:.2f} down and {along:.2f} across"

    def correlate(self, noise: Floats) -> Floats:
        """White noise of unit variance, given the correlation r^(lag^2) along each axis."""
        spectrum = np.fft.fft2(noise)
        for axis, (r, n) in enumerate(zip(self.correlation, noise.shape, strict=True)):
            lag = np.minimum(np.arange(n), n - np.arange(n))
            power = np.maximum(np.fft.fft(r ** (lag**2)).real, 0)
            spectrum *= np.expand_dims(np.sqrt(power), 1 - axis)
        return np.fft.ifft2(spectrum).real


def measure_speckle(z: Floats) -> Speckle:
    """Fit the median of (a - b)^2 / (a b) over samples a and b that are 1 to 4 pixels apart.

    For L looks and correlation r that ratio is 2 (1 - r) T^2 / L, whatever the mean, where T is
    Student's t with 2 L degrees of freedom. The scene adds a part that grows with the distance.
    """
    from scipy import optimize, special

    medians = np.array([[_median_ratio(lines, int(lag)) for lag in _LAGS] for lines in (z, z.T)])
    known = medians > 0
    if not known[:, -1].any():  # too small or too smooth to tell
        return Speckle()

    def misfit(p: Floats) -> Floats:
        speckle, scene = p[0] * (1 - p[1:3, None] ** _LAGS**2), p[3:, None] * _LAGS
        return np.asarray((speckle + scene)[known] / medians[known] - 1)

    level = min(medians[known].mean(), _SINGLE_LOOK)
    medians /= level
    upper = [_SINGLE_LOOK / level, 0.9, 0.9, np.inf, np.inf]
    fit = optimize.least_squares(misfit, [0.9, 0.3, 0.3, 0.01, 0.01], bounds=(0, upper)).x
    looks = np.geomspace(1, 1e6, 600)
    levels = 2 * special.stdtrit(2 * looks, 0.75) ** 2 / looks
    down, along = (round(float(r), 2) for r in fit[1:3] * known[:, 0])
    return Speckle(float(f"{np.interp(-fit[0] * level, -levels, looks):.2g}"), (down, along))


def _median_ratio(z: Floats, lag: int) -> float:
    a, b = z[lag:], z[:-lag]
    pairs = (a > 0) & (b > 0)
    if np.count_nonzero(pairs) < MIN_PAIRS:
        return 0.0
    ratio = a[pairs] / b[pairs]
    return float(np.median((ratio - 1) ** 2 / ratio))


def speckled(mean: ArrayLike, correlation: float = 0.0, seed: int = 0) -> NDArray[np.complex128]:
    """A single-look complex image of a scene (O'Sullivan's eq. 45): its intensity has this mean."""
    scene = np.asarray(mean, float)
    field = Speckle(1, (correlation**0.5, correlation**0.5))  # intensity has its square
    real, imaginary = map(
        field.correlate, np.random.default_rng(seed).normal(size=(2, *scene.shape))
    )
    image: NDArray[np.complex128] = np.sqrt(scene / 2) * (real + 1j * imaginary)
    return image
