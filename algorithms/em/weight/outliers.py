"""Finds the bins that say nothing of the body: the detector's faults, and the view of a hot spot.

A few such bins can hold more power than all the rest, and would then set the default weight. They
are left out of that choice alone. The reconstruction still fits them.
"""

from __future__ import annotations

import functools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dapsim.algorithms.problem import Floats, Geometry, Indices
from dapsim.algorithms.systems.views import view_angles

Mask = NDArray[np.bool_]

SIGNIFICANT = 6  # standard deviations
AROUND = ((-1, -1), (-1, 0), (-1, 1), (0, -3), (0, 3), (1, -1), (1, 0), (1, 1))
WILD_HIGH, WILD_LOW = 2.5, 0.25  # times the counts around, which an object's detail seldom reaches
MOST_WILD = 0.002  # of the bins; any more are the object's own detail
UNEVEN = 0.1  # the least error in a detector pixel's gain that counts as a fault
# A hot spot is at least so many times a typical pixel of the body, and at most so much of its area.
HOT_RATIO, HOT_AREA = 4, 0.15
GLARING_RATIO, GLARING_AREA = 20, 0.3  # the same, where its scatter leaves no gap between the two
STREAKS = 0.1  # of a preview's brightest pixel; anything fainter may be that pixel's artifact
MOST_HIDDEN = 0.7  # of the body's bins, behind hot spots
LEAST_BODY = 0.05  # of all the counts; with less, the hot spots are the object
MOST_SCATTER = 0.5  # of its source's counts
HALO_OFFSET = 0.12  # of its own standard deviation
HALO_KURTOSIS = 2.5  # between a disc's, 2, and a Gaussian's, 3
PREVIEW_SIDE, PREVIEW_VIEWS = 64, 128  # at most


def bridged(values: Floats, gaps: Mask) -> Floats:
    """The values with a line across each gap in a row, averaged over five rows against noise."""
    if not gaps.any() or gaps.all():
        return values
    filled = values.copy()
    filled[gaps] = np.interp(np.flatnonzero(gaps), np.flatnonzero(~gaps), values[~gaps])
    rows = sliding_window_view(np.pad(filled, ((2, 2), (0, 0)), "edge"), 5, axis=0)
    filled[gaps] = rows[gaps].mean(axis=1)
    return filled


def wild_counts(counts: Floats) -> Mask:
    """The few counts, alone or up to three in a row, far above or below all those around them."""
    if len(counts) == 1 < counts.size:
        return wild_counts(counts.T).T
    roots = np.sqrt(counts)  # whose noise is the same at any level
    if len(counts) < 3 or not (seen := roots[1:] + roots[:-1] > 0).any():
        return np.zeros(counts.shape, bool)
    deviation = abs(np.diff(roots, axis=0))[seen].mean()
    padded, (rows, cols) = np.pad(roots, 3, "reflect"), roots.shape
    around = [padded[3 + r :, 3 + c :][:rows, :cols] for r, c in AROUND if c == 0 or cols > 3]
    high, low = functools.reduce(np.maximum, around), functools.reduce(np.minimum, around)
    wild: Mask = roots > np.maximum(high + SIGNIFICANT * deviation, high * math.sqrt(WILD_HIGH))
    wild |= roots < np.minimum(low - SIGNIFICANT * deviation, low * math.sqrt(WILD_LOW))
    wild &= wild.sum() <= 3 + MOST_WILD * wild.size
    return wild


def silent_pixels(counts: Floats) -> Mask:
    """The bins that never count though the body is before them: a dead strip, or a masked rim."""
    profile, bins = counts.mean(axis=0), np.arange(counts.shape[1])
    live = np.flatnonzero(profile)
    if len(counts) < 16 or len(live) < max(8, len(bins) / 2):
        return np.zeros(len(bins), bool)
    silent: Mask = np.interp(bins, live, profile[live]) > UNEVEN * np.median(profile[live])
    silent &= np.interp(bins, live, np.count_nonzero(counts, axis=0)[live]) > len(counts) / 2
    # A body's own outline slopes down to nothing, where a truncated one ends in a cliff.
    silent[: live[0]] &= profile[live[0]] > (1 - UNEVEN) * profile[live[2]]
    silent[live[-1] :] &= profile[live[-1]] > (1 - UNEVEN) * profile[live[-3]]
    silent &= profile == 0
    return silent


def faulty_pixels(geometry: Geometry, net: Floats) -> Mask:
    """The bins that count more, or less, than those beside them over all the views."""
    views, bins = net.shape
    if views < 4 or bins < 8:
        return np.zeros(bins, bool)
    profile = net.mean(axis=0)
    usual = np.median(sliding_window_view(np.pad(profile, 2), 5), axis=1)
    off = profile - usual
    # A hot spot's track lingers where it turns, but a fault is there in every view.
    beside = np.pad(net, ((0, 0), (2, 2)), "reflect")
    excess = net - (beside[:, :-4] + beside[:, 4:]) / 2
    margin = SIGNIFICANT * excess.std(axis=0) / math.sqrt(views)
    faulty: Mask = excess.mean(axis=0) * np.sign(off) > margin
    faulty &= abs(off) > np.maximum(UNEVEN * usual, margin / 2)
    # A ring in the object, such as the cortex, shows alike on both sides of the axis.
    here = np.arange(bins)
    opposite = round(bins - 1 + 2 * geometry.center_offset) - here
    ring = (np.interp(opposite, here, off, 0, 0) * np.sign(off) > abs(off) / 4) & (opposite != here)
    faulty &= ~ring
    return faulty


def hot_spots(geometry: Geometry, net: Floats) -> Mask:
    """The bins that see a small region far brighter than the body, such as a marker or bladder."""
    hidden = np.zeros(net.shape, bool)
    points, spacing = _preview_grid(geometry)
    # The brightest spot's streaks may hide a fainter one, so look again once it is gone.
    for _ in range(3):
        image, noise = _preview(geometry, bridged(net, hidden))
        hot = _hot_pixels(image, noise)
        if not hot.any():
            break
        seen = np.zeros(net.shape, bool)
        np.put_along_axis(seen, _bins_of(geometry, points[hot], slice(None)), True, axis=1)
        reach = math.ceil(spacing)
        padded = np.pad(seen, ((0, 0), (reach, reach)))
        wider = hidden | sliding_window_view(padded, 2 * reach + 1, axis=1).any(axis=2)
        body = bridged(net, wider)
        if body[wider].sum() >= MOST_HIDDEN * body.sum() or body.sum() < LEAST_BODY * net.sum():
            break
        hidden = wider
    return hidden & (hidden.any() and not _only_a_halo(net, bridged(net, hidden)))


def _hot_pixels(image: Floats, noise: float) -> Mask:
    bright: Mask = image > STREAKS * image.max()
    if (rest := image[~bright & (image > 0)]).size:
        typical = rest @ rest / rest.sum()
        area = rest.sum() / typical
        if image.max() > GLARING_RATIO * typical and bright.sum() < GLARING_AREA * area:
            return bright
    return bright & (image > ceiling(image, HOT_RATIO, HOT_AREA, noise))


def _only_a_halo(net: Floats, rest: Floats) -> bool:
    """Whether what is left without the hot spots is just their scatter, so they are the object.

    Scatter has far fewer counts than its source, is centred on it, and has long tails where a body
    has an outline.
    """
    spots, rest = np.maximum(net - rest, 0), np.maximum(rest, 0)
    views = spots.any(axis=1) & (np.count_nonzero(rest, axis=1) > 1)
    if rest.sum() > MOST_SCATTER * spots.sum() or not views.any():
        return False
    spots, rest, bins = spots[views], rest[views], np.arange(net.shape[1])
    distance = bins - (spots @ bins / spots.sum(axis=1))[:, None]
    mean, second, fourth = (np.average(distance**k, axis=1, weights=rest) for k in (1, 2, 4))
    centered = np.median(abs(mean) / np.sqrt(second)) < HALO_OFFSET
    return bool(centered and np.median(fourth / second**2) > HALO_KURTOSIS)


def ceiling(values: Floats, ratio: float, most: float, noise: float = 0) -> float:
    """The value above which lie only outliers, or infinity if there are none.

    They exceed `ratio` times a typical value of the rest, and number at most `most` of the rest.
    Both measures weight each value by itself, so that empty space does not count.
    """
    rising = np.sort(values)
    sums, squares = np.cumsum(rising)[:-1], np.cumsum(rising**2 - noise**2)[:-1]
    solid = np.flatnonzero((sums > 0) & (squares > 0))
    typical = squares[solid] / sums[solid]
    limits = np.maximum(ratio * typical, typical + SIGNIFICANT * noise)
    few = len(sums) - solid <= most * sums[solid] / typical
    splits = np.flatnonzero(few & (rising[solid + 1] > limits))
    return float(limits[splits[0]]) if splits.size else math.inf


def _preview(geometry: Geometry, net: Floats) -> tuple[Floats, float]:
    """A coarse filtered back-projection, on no particular scale, and the size of its noise."""
    views, table, response = _preview_tables(geometry)
    # Filtering the steps between bins keeps a truncated view from ending in a cliff.
    steps = np.fft.rfft(np.diff(net[views]) / (abs(net).max() or 1), 2 * geometry.bins)
    filtered = np.fft.irfft(steps * response)[:, : geometry.bins].astype(np.float32)
    spread = filtered.take(table)
    even, odd = (spread[first::2].sum(axis=0).astype(np.float64) for first in (0, 1))
    return even + odd, float(np.std(even - odd))


@functools.lru_cache(maxsize=1)
def _preview_tables(geometry: Geometry) -> tuple[slice, Indices, NDArray[np.complex128]]:
    """The views that a preview uses, where each of its pixels falls in them, and its filter."""
    points, spacing = _preview_grid(geometry)
    views = slice(None, None, math.ceil(geometry.views / PREVIEW_VIEWS))
    bins = _bins_of(geometry, points, views)
    turn = 2 * np.pi * np.fft.rfftfreq(2 * geometry.bins)
    response = -1j * np.exp(-0.5j * turn - (spacing * turn) ** 2 / 2)
    return views, bins + geometry.bins * np.arange(len(bins))[:, None], response


def _preview_grid(geometry: Geometry) -> tuple[Floats, float]:
    """The (x, y) of a preview's pixels, which fill the field of view, and their spacing."""
    width = min(geometry.bins, geometry.size * math.sqrt(2))
    side = min(math.ceil(width), PREVIEW_SIDE)
    points = (np.indices((side, side)).reshape(2, -1).T - (side - 1) / 2) * width / side
    return points[np.hypot(*points.T) <= width / 2], width / side


def _bins_of(geometry: Geometry, points: Floats, views: slice) -> Indices:
    """For each view, the bin nearest to each point."""
    t = np.radians(view_angles(geometry)[views])[:, None]
    s = points[:, 0] * np.cos(t) + points[:, 1] * np.sin(t)
    nearest = np.rint(s + (geometry.bins - 1) / 2 + geometry.center_offset)
    return np.clip(nearest, 0, geometry.bins - 1).astype(np.intp)
