"""A radar image's default weight: the one whose estimate should fit fresh speckle best."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import dapsim as dap
from dapsim.algorithms.problem import Floats, Image
from dapsim.algorithms.radar.estimator import Estimator
from dapsim.algorithms.radar.intensity import without_zeros
from dapsim.algorithms.radar_problem import CONTRAST, DIVERGENCE, Chip
from dapsim.algorithms.result import Result
from dapsim.algorithms.solve import all_or_nothing
from dapsim.algorithms.speckle import FAINTEST, Speckle

SEARCH = "weight search"  # its section of the ledger
TRIAL_TOLERANCE = 1.5e-3  # enough to rank weights by
PATCH = 80  # pixels on a side
PATCHES = 16
_ENOUGH = 2**14  # pixels
_NUDGE = 0.2  # standard deviations: enough to feel the jumps that a non-convex penalty makes
# Stein's term is multiplied by the truth over the estimate. That is unknown, but on simulated
# scenes it averages a little under 1, except where the estimate follows speckle into a dark hole.
_TRUTH_OVER_ESTIMATE = 0.95

# The weights to choose from, for intensities in units of their median.
_WEIGHTS = {CONTRAST: 2 ** (np.arange(-18, 16) / 3), DIVERGENCE: 2 ** (np.arange(-40, 21) / 2)}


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


@all_or_nothing()
def default_weight(z: Floats, speckle: Speckle, estimator: Estimator) -> float:
    """The weight with the least risk: the negative log-likelihood of new speckle on the same scene.

    That is the old speckle's, plus the degree to which the estimate follows its own noise (Stein's
    lemma). Solving again, with the data nudged by noise of the speckle's correlation, measures it.
    """
    solvers, method = replace(estimator.solvers, check=False), estimator.method
    if solvers.booked and solvers.booked.engine == "count":
        raise dap.InputError("with no data, no weight can be chosen: give one")
    z = without_zeros(z)
    if z.size < _ENOUGH:  # copies with their own noise steady a small image's estimate
        z = _side_by_side([z] * min(-(-_ENOUGH // z.size), PATCHES))
    noise = speckle.correlate(np.random.default_rng(0).choice([-1.0, 1.0], z.shape))
    noise /= speckle.looks**0.5
    nudged = z * np.exp(_NUDGE * noise)
    grain = 1 / (1 - max(speckle.correlation))  # coarse speckle takes longer to smooth away
    tolerance = TRIAL_TOLERANCE / min(grain, 4)
    surroundings = Chip(z, 0).geometric_mean(1.5 * grain**0.5)

    earlier: dict[float, tuple[Image, Image]] = {}  # each weight's estimates, plain and nudged

    def fitted(
        data: Floats, weight: float, iterations: int | None, start: Image | None
    ) -> tuple[Floats, Result]:
        rough = replace(method, weight=weight, iterations=iterations, tolerance=tolerance)
        trial = replace(estimator, solvers=solvers, method=rough)
        result = trial.solve(data, start=start)
        mean = np.maximum(trial.scene(result.image) + trial.noise_floor, FAINTEST)
        return mean, result

    def risk(weight: float) -> float:
        nearest = min(earlier, key=lambda tried: abs(np.log(tried / weight)), default=0.0)
        starts = earlier.get(nearest, (None, None))
        mean, first = fitted(z, weight, None, starts[0])
        other, second = fitted(nudged, weight, first.iterations, starts[1])
        # Under the contrast penalty, a warm start would keep targets that the real run then loses.
        if method.penalty is DIVERGENCE:
            earlier[weight] = first.image, second.image
        following = noise * np.log(other / mean) / _NUDGE
        holes = np.clip(surroundings / mean - 2, 0, 10) * np.maximum(following, 0)
        return float(np.nanmean(np.log(mean) + z / mean + _TRUTH_OVER_ESTIMATE * following + holes))

    down, across = speckle.correlation
    first = 2 / np.cbrt((1 - down) * (1 - across)) / speckle.looks**0.5  # near most scenes' best
    return _least(risk, _WEIGHTS[method.roughness or CONTRAST], first)


def _least(function: Callable[[float], float], weights: Floats, first: float) -> float:
    """Go downhill from `first`, two weights at a time, until neither neighbour is lower."""

    @functools.cache
    def at(k: int) -> float:
        return function(float(weights[k])) if 0 <= k < len(weights) else np.inf

    k = int(np.argmin(abs(np.log(weights / first))))
    while step := next((step for step in (-1, 1) if at(k + step) < at(k)), 0):
        k += step
        while at(k + 2 * step) < at(k):
            k += 2 * step
    below, above = at(k - 1) - at(k), at(k + 1) - at(k)
    if not 0 < below + above < np.inf:
        return float(weights[k])
    # A parabola's lowest point, rounded so that the data's last digits cannot move it.
    shift = round(2 * (below - above) / (below + above)) / 4
    return float(f"{weights[k] * (weights[1] / weights[0]) ** shift:.3g}")


def with_search(solve: dap.Ledger, search: dap.Ledger) -> dap.Ledger:
    """One ledger, in which all the trials of the search are booked to a section of their own."""
    moved = (e._replace(account=e.account._replace(section=SEARCH)) for e in search.entries)
    return solve + replace(search, postings=tuple(moved))
