"""A radar image's default weight: the one whose estimate should fit fresh speckle best."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import numpy as np

from dapsim.algorithms.problem import Floats
from dapsim.algorithms.result import Result
from dapsim.algorithms.speckle import FAINTEST, Speckle

PATCH = 80  # pixels on a side
PATCHES = 16
_ENOUGH = 2**14  # pixels
_NUDGE = 0.2  # standard deviations: enough to feel the jumps that a non-convex penalty makes

Solve = Callable[[Floats, float, int | None], Result]  # intensities, weight, iterations


def sample(z: Floats) -> Floats:
    """A small image itself, or patches from all over a large one, parted by no-data."""
    if z.size <= PATCHES * PATCH**2:
        return z
    rows = min(z.shape[0], max(PATCH, PATCH**2 // z.shape[1]))
    cols = min(z.shape[1], PATCH**2 // rows)
    corners = itertools.product(
        range(0, z.shape[0] - rows + 1, rows), range(0, z.shape[1] - cols + 1, cols)
    )
    patches = [z[top : top + rows, left : left + cols] for top, left in corners]
    filled = np.array([np.count_nonzero(patch > 0) for patch in patches])
    if not filled.any():  # all the data lie in the margin that whole patches leave
        return sample(z[tuple(slice(kept.min(), kept.max() + 1) for kept in np.nonzero(z > 0))])
    full = np.flatnonzero(2 * filled >= filled.max())
    # Golden-ratio steps spread evenly, where equal steps could pick a single column of patches.
    picks = np.unique((np.arange(0.5, PATCHES) * 0.618034 % 1 * len(full)).astype(int))
    return _side_by_side([patches[k] for k in full[picks]])


def _side_by_side(images: list[Floats]) -> Floats:
    return np.hstack([np.pad(z, ((0, 0), (0, 1)), constant_values=np.nan) for z in images])


def least_risk(
    z: Floats, noise_floor: float, speckle: Speckle, solve: Solve, ladder: Floats, first: float
) -> float:
    """Walk a ladder of weights from the rung nearest `first`, for as long as the risk falls.

    The risk is the negative log-likelihood of new speckle over the same scene. That is the old
    speckle's, plus the degree to which the estimate follows its own noise (Stein's lemma). Solving
    again with the data nudged by noise of the speckle's correlation measures that degree.
    """
    if z.size < _ENOUGH:  # copies with their own noise steady a small image's estimate
        z = _side_by_side([z] * min(-(-_ENOUGH // z.size), PATCHES))
    noise = speckle.correlate(np.random.default_rng(0).choice([-1.0, 1.0], z.shape))
    noise /= speckle.looks**0.5
    nudged = z * np.exp(_NUDGE * noise)

    @functools.cache
    def risk(rung: int) -> float:
        result = solve(z, ladder[rung], None)
        moved = solve(nudged, ladder[rung], result.iterations)
        mean, other = (np.maximum(r.image + noise_floor, FAINTEST) for r in (result, moved))
        return float(np.nanmean(np.log(mean) + z / mean + noise * np.log(other / mean) / _NUDGE))

    rung, best = -1, int(np.argmin(abs(np.log(ladder / first))))
    while rung != best:  # looking two rungs each way steps over bumps
        rung = best
        best = min(range(max(rung - 2, 0), min(rung + 3, len(ladder))), key=risk)
    return float(ladder[best])
