"""The scatter in a photopeak, from the counts in the energy windows beside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import Dataset, Window
from dapsim.scenarios.files.formats import read_projections, split_name

SMOOTHING = 20.0  # mm, FWHM: scatter has little detail, and narrow windows have much noise
USUAL_BIN = 4.0  # mm
SIGMAS_IN_FWHM = 2.355


def read_with_scatter(path: Path, beside: Sequence[int], peak: int | None = None) -> Dataset:
    """The photopeak's projections, with their `scatter`. Windows are numbered from 1.

    `beside` is a lower window, with or without an upper one. `peak` may be left out if only one
    window can be meant.
    """
    file, named = split_name(path)
    windows = dict(enumerate(read_projections(file, 1).header.windows, 1))
    if len(windows) < 2:
        raise InputError(f"{file} has no second energy window: leave out --scatter-windows")
    sides = [read_projections(file, n, choosing="for --scatter-windows") for n in beside]
    _check_limits(file, windows, beside)
    counts = read_projections(path, peak if peak or named else _photopeak(windows, beside))
    peak = counts.header.window or 1
    _check_limits(file, windows, [peak])
    _check_beside(windows, beside, peak)
    if any(side.values.shape != counts.values.shape for side in sides):
        raise InputError(f"{file}: its energy windows have different views: export it again")
    per_kev = sum(side.values / windows[n].width for n, side in zip(beside, sides, strict=True))
    scatter = _smoothed(np.maximum(per_kev * windows[peak].width / 2, 0), counts)
    fraction = scatter.sum() / (counts.values.sum(dtype=float) or 1)
    used = " and ".join(f"{n} ({windows[n]})" for n in beside)
    if fraction >= 1:
        raise InputError(
            f"the scatter from {used} is {fraction:.0%} of the counts in window {peak}: check "
            "the windows' numbers, and that the counts have not been corrected already"
        )
    note = f"{fraction:.0%} of the counts in window {peak} ({windows[peak]}) are scatter, by {used}"
    return replace(counts, header=counts.header.noting(note), scatter=scatter)


def _check_limits(file: Path, windows: dict[int, Window], numbers: Sequence[int]) -> None:
    for number in numbers:
        if len(windows[number].ranges) != 1 or windows[number].width <= 0:
            raise InputError(
                f"{file} does not give window {number} one lower and one upper limit in keV, "
                "which --scatter-windows needs: add them, or give the scatter as --background"
            )


def _photopeak(windows: dict[int, Window], beside: Sequence[int]) -> int | None:
    """The only window that is left, or the only one that lies between the two."""
    others = [n for n in windows if n not in beside]
    if len(others) > 1:
        ends = [windows[n].energy or 0 for n in beside]
        others = [n for n in others if min(ends) < (windows[n].energy or 0) < max(ends)]
    return others[0] if len(others) == 1 else None


def _check_beside(windows: dict[int, Window], beside: Sequence[int], peak: int) -> None:
    [(low, high)] = windows[peak].ranges
    sides = sorted(windows[n].ranges[0] for n in beside)
    gaps = [low - sides[0][1], *(start - high for start, _ in sides[1:])]
    # Windows may overlap a little, and one that is further off belongs to another peak.
    if len(sides) > 2 or not all(-(high - low) / 4 <= gap <= high - low for gap in gaps):
        listing = "; ".join(f"{n} ({window})" for n, window in windows.items())
        raise InputError(
            f"--scatter-windows needs the window just below photopeak {peak} and, if there is one, "
            f"the window just above it: choose from {listing}"
        )


def _smoothed(scatter: NDArray[Any], counts: Dataset) -> NDArray[Any]:
    """Blurred within each view, and not into the blank rows beyond the detector's ends."""
    from scipy.ndimage import gaussian_filter

    across = counts.header.pixel_size or USUAL_BIN
    spacings = (np.inf, counts.header.slice_spacing or across, across)
    sigmas = SMOOTHING / SIGMAS_IN_FWHM / np.array(spacings)
    frames = scatter.reshape(len(scatter), -1, scatter.shape[-1])
    live = counts.values.reshape(frames.shape).any(axis=(0, 2), keepdims=True)
    weights = np.where(live, gaussian_filter(live.astype(float), sigmas), np.inf)
    smooth: NDArray[Any] = gaussian_filter(frames * live, sigmas) / weights
    return smooth.reshape(scatter.shape)
