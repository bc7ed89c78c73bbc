"""Measures how well any image at all could explain a sinogram under a geometry.

The counts are smoothed to a few hundred values, and ML-EM fits them with a coarse image, on the
host, in milliseconds. Smoothing along the bins blurs the object, and adding neighbouring views
smears it round the axis, so consistent data stay consistent. The model also has room for what
users often leave out: attenuation, a flat background, decay, and a body wider than the detector.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dapsim.algorithms.problem import Floats, Geometry

Singles = NDArray[np.float32]

BINS, VIEWS = 16, 24  # of the coarse sinogram, at most
# Standard deviations, in coarse bins. The data are smoother than one coarse pixel's projection,
# so that a point between pixels can be matched.
DATA_BLUR, PIXEL_BLUR = 0.8, 0.55
OUTSKIRTS = 0.003  # the fraction of the counts that may be cropped from each end of the detector
OPTICAL_RADIUS = 2.5  # with no map: mu times radius, for a stand-in body like 33 cm of water
GAIN_WITH_MAP, GAIN_WITHOUT = 1.2, 3.0  # the most by which a whole view may be brighter or darker
FAULT = 3  # times its neighbours: a bin so bright is left out
ITERATIONS = 60
MOMENTUM = 0.85
TINY = 1e-4  # of the mean count: added to every bin, so that none is empty
CHI_SQUARE_MEDIAN = 0.455


class Slab(NamedTuple):
    """Neighbouring slices as one: the sums of their values, and their mean map."""

    counts: Floats  # [view, bin], as are the next two
    background: Floats
    efficiency: Floats
    attenuation: Floats | None


@dataclass(frozen=True)
class Coarse:
    """A slab, smoothed. Its values are [view, bin], in units of its mean count."""

    counts: Singles
    background: Singles
    efficiency: Singles
    attenuation: Floats | None
    views: Floats  # the middle of each group of views, as a view number
    bins: Floats  # the middle of each coarse bin, as a bin number
    unit: float
    noise: float  # the deviance that noise alone would leave with the true image

    @property
    def total(self) -> float:
        return self.unit * self.counts.size

    @property
    def structure(self) -> float:
        """The deviance of a model in which all views are alike: what a geometry has to explain."""
        typical = (self.counts - self.background).sum(axis=0) / (self.efficiency.sum(axis=0) + TINY)
        return self._deviance(self.efficiency * np.maximum(typical, 0) + self.background)

    @property
    def motion(self) -> float:
        """The same, if each view may also have a brightness of its own."""
        y = self.counts
        return self._deviance(y.sum(axis=1, keepdims=True) * y.sum(axis=0) / y.sum())

    def _deviance(self, mean: Singles) -> float:
        y = self.counts
        return 2 * self.unit * float((y * np.log(y / mean) + mean - y).sum())

    def deviance(self, geometry: Geometry, pet: bool, enough: float = 0) -> float:
        """What is left after the best fit, or after one that leaves no more than `enough`."""
        matrix = self._matrix(geometry, pet)
        y, shape = self.counts, self.counts.shape
        limit = GAIN_WITHOUT if self.attenuation is None else GAIN_WITH_MAP
        per_view = matrix.reshape(len(matrix), *shape).sum(axis=2) + np.float32(1e-6)
        gain = np.ones(len(y), np.float32)
        x = ahead = np.full(len(matrix), y.size / per_view.sum(), np.float32)
        least = math.inf
        for iteration in range(1, ITERATIONS + 1):
            signal = gain[:, None] * (ahead @ matrix).reshape(shape)
            mean = signal + self.background
            ratio = y / mean
            if iteration % 4 == 0:
                least = min(least, self._deviance(mean))
                if least <= enough:
                    break
            step = (matrix @ (gain[:, None] * ratio).ravel()) / (per_view @ gain)
            x, last = np.maximum(ahead * step, 1e-9), x
            ahead = x * np.clip(x / last, 0.5, 2) ** MOMENTUM
            gain *= (signal * ratio).sum(axis=1) / (signal.sum(axis=1) + 1e-9)
            gain = np.clip(gain / max(gain.mean(), 1e-9), 1 / limit, limit)
        return least

    def axis(self, geometry: Geometry) -> float:
        """The centre offset about which the views' centres of mass swing."""
        net = np.maximum(self.counts - self.background, 0) / np.maximum(self.efficiency, 0.1)
        t, weights = self._angles(geometry), np.sqrt(net.sum(axis=1)) + 1e-9
        swing = np.column_stack([np.ones_like(t), np.cos(t), np.sin(t)]) * weights[:, None]
        middle = np.linalg.lstsq(swing, net @ self.bins / weights)[0][0]
        return float(middle) - (geometry.bins - 1) / 2

    def _angles(self, geometry: Geometry) -> Floats:
        step = geometry.arc / geometry.views * (1 if geometry.direction == "ccw" else -1)
        return np.radians(geometry.start_angle + step * self.views)

    def _matrix(self, geometry: Geometry, pet: bool) -> Singles:
        """[unknown, view and bin]. The unknowns are pixels, and last a flat background."""
        spacing = self.bins[1] - self.bins[0]
        s = (self.bins - (geometry.bins - 1) / 2 - geometry.center_offset) / spacing
        truncated = (self.counts - self.background)[:, [0, -1]].mean() > 0.25
        radius = min(abs(s).max(), BINS) * (1.4 if truncated else 1) + 0.5
        line = np.arange(-math.ceil(radius), math.ceil(radius) + 1)
        grid = (line + 1j * line[:, None]).ravel()
        t = self._angles(geometry)
        # Each pixel as each camera sees it: across the detector, and towards it.
        seen = (grid[abs(grid) <= radius, None] * np.exp(-1j * t)).astype(np.complex64)
        across, towards = seen.real, seen.imag
        distance = np.minimum(abs(across[..., None] - s.astype(np.float32)), 3)
        pixels = np.exp(distance**2 * (-0.5 / PIXEL_BLUR**2))
        if self.attenuation is not None:
            survival = _survival(self.attenuation, geometry, t, spacing * seen, pet)
            pixels *= survival[..., None]
        elif not pet:
            depth = np.sqrt(np.maximum(radius**2 - across**2, 0)) - towards
            survival = np.exp(-OPTICAL_RADIUS * (depth / radius - 1))
            pixels = np.concatenate([pixels, pixels * survival[..., None]], dtype=np.float32)
        matrix = np.concatenate([pixels, np.ones_like(pixels[:1])]) * self.efficiency
        return np.asarray(matrix.reshape(len(matrix), -1), np.float32)


def coarsened(slab: Slab) -> Coarse | None:
    """None if the slab has no counts above its background."""
    views, bins = slab.counts.shape
    sound = ~_faulty(slab.counts)
    counts, background, efficiency = (part * sound for part in slab[:3])
    if counts.sum() <= background.sum():
        return None
    rising = np.cumsum(np.maximum((counts - background).sum(axis=0), 0))
    first, last = np.searchsorted(rising, rising[-1] * np.array([OUTSKIRTS, 1 - OUTSKIRTS]))
    margin = max(1, (BINS - last + first) / 2)
    first, last = max(first - margin, 0), min(last + margin, bins - 1)
    centers = np.linspace(first, last, min(BINS, int(last - first) + 1))
    width = DATA_BLUR * (centers[1] - centers[0])
    smoothing = np.exp(-0.5 * ((np.arange(bins)[:, None] - centers) / width) ** 2)

    group = max(1, round(views / VIEWS))
    starts = np.linspace(0, views - group, min(views // group, VIEWS)).round().astype(np.intp)
    members = starts[:, None] + np.arange(group)
    smooth = [part @ smoothing for part in (counts, background, efficiency)]
    y, background, efficiency = (part[members].sum(axis=1) for part in smooth)
    unit = y.mean()
    if not (unit and efficiency.any()):
        return None
    dispersion = _dispersion(smooth[0]) + _dispersion(smooth[1]) * background.sum() / y.sum()
    return Coarse(
        (y / unit + TINY).astype(np.float32),
        (background / unit + TINY).astype(np.float32),
        (efficiency / efficiency.max()).astype(np.float32),
        slab.attenuation,
        members.mean(axis=1),
        centers,
        float(unit),
        float(dispersion * np.sum(y / (y + dispersion / 4 + TINY * unit))),
    )


def _faulty(counts: Floats) -> NDArray[np.bool_]:
    """A hot detector pixel, or one wild count, which is no evidence about the geometry."""

    def beside(values: Floats) -> Floats:
        return np.maximum(np.roll(values, 1), np.roll(values, -1))

    totals = counts.sum(axis=0)
    wild = counts > FAULT * beside(counts.max(axis=1))[:, None]
    return np.asarray(wild | (totals > FAULT * beside(totals)))


def noise_deviance(counts: Floats) -> float:
    """About the deviance that noise alone would give, from the change between neighbouring bins."""
    change, level = _differenced(*_differenced(counts, counts, axis=0), axis=-1)
    lit = level > 0
    terms = change[lit] ** 2 / level[lit]
    return float(terms.sum() * counts.size / level.size) if counts.size > 1 else 0.0


def _dispersion(counts: Floats) -> float:
    """The variance over the mean, from the change between views, which cameras never smooth."""
    change, level = _differenced(counts, counts, axis=0)
    if not (lit := level > 0).any():
        return 0.0
    ratios = change[lit] ** 2 / level[lit]
    median = np.quantile(ratios, 0.5, weights=level[lit], method="inverted_cdf")
    return float(median) / CHI_SQUARE_MEDIAN


def _differenced(values: Floats, variance: Floats, axis: int) -> tuple[Floats, Floats]:
    """The fourth difference, which stops a slow change and passes noise, and its variance."""
    order = min(4, values.shape[axis] - 1)
    taps = np.array([(-1) ** k * math.comb(order, k) for k in range(order + 1)])
    taps = taps / np.linalg.norm(taps)
    values, variance = (sliding_window_view(part, len(taps), axis) for part in (values, variance))
    return values @ taps, variance @ taps**2


def _survival(
    attenuation: Floats, geometry: Geometry, t: Floats, seen: NDArray[np.complex64], pet: bool
) -> Singles:
    """The fraction of each coarse pixel's photons that reach each view's camera."""
    size, steps = len(attenuation), 3 * BINS
    reach = size / math.sqrt(2)
    line = np.linspace(-reach, reach, steps)
    rays = (line[:, None] + 1j * line) * np.exp(1j * t)[:, None, None]  # [view, across, towards]
    row, col = (
        np.clip(size / 2 + at + 1, 0, size + 1).astype(np.intp) for at in (-rays.imag, rays.real)
    )
    mu = np.pad(attenuation, 1)[row, col] * (line[1] - line[0]) * geometry.millimeters / 10
    whole = mu.sum(axis=2, keepdims=True)
    path = np.broadcast_to(whole, mu.shape) if pet else whole - mu.cumsum(axis=2) + mu / 2
    across, towards = (
        np.clip((at + reach) / (2 * reach) * (steps - 1) + 0.5, 0, steps - 1).astype(np.intp)
        for at in (seen.real, seen.imag)
    )
    return np.asarray(np.exp(-path[np.arange(len(t)), across, towards]), np.float32)
