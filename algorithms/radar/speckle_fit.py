"""Measure an image's speckle, apart from the texture of the ground beneath it.

The variogram is the mean squared difference in log intensity between pixels some lag apart.
Speckle and scene each add a part that grows with the lag until their correlation is lost. Speckle
is the finer of the two, so a fit of both parts can tell them apart.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from dapsim.algorithms.problem import Floats
from dapsim.algorithms.speckle import Speckle, correlation_at

BLOCK = 16  # pixels on a side
QUIET = 1.8  # a block is left out if it varies this many times more than the lower quartile's
MIN_PAIRS = 100  # of samples at one lag
MAX_LOOKS = 1e6
MAX_CORRELATION = 0.97
COARSER = 1.5  # the least ratio of the texture's correlation length to the speckle's
# Interpolated speckle can be fitted as smooth texture under faint noise. So texture must improve
# the fit to be believed, and must not explain most of the difference between adjacent pixels.
TEXTURE_COST = 0.02
MAX_TEXTURE = 0.55
LINEARITY_COST = 0.03  # where the fit cannot tell, the speckle is as a radar makes it

_STEPS = (1, 2, 3, 4, 5, 7, 10)
_LAGS = np.array(  # rows down, and columns across
    [(k, 0) for k in _STEPS] + [(0, k) for k in _STEPS] + [(k, k) for k in _STEPS[:3]]
)


class _Model(NamedTuple):
    """A variogram. The scene's parts are in units of the largest measured value."""

    log_looks: float
    down: float  # the speckle's correlations
    across: float
    blockiness: float
    linearity: float  # 0 for speckle as a radar makes it; up to 1 once intensities are resampled
    texture: float  # the height of a bell-shaped part
    log_length: float  # its correlation length, over the least that is allowed
    slope_down: float  # edges and wide features add a part that grows steadily
    slope_across: float

    def speckle(self, rows: Floats, cols: Floats) -> Floats:
        """Twice the variance of a gamma variable's log, less twice a pair's covariance."""
        from scipy import special

        along = partial(correlation_at, blockiness=self.blockiness)
        r = np.multiply(along(rows, self.down), along(cols, self.across))
        looks, n = np.exp(self.log_looks), np.arange(1, 100)
        variance = special.zeta(2, looks)
        covariance = r * (np.vander(r, len(n), increasing=True) @ (special.beta(n, looks) / n))
        return np.asarray(
            2 * (variance - covariance + self.linearity * (covariance - r * variance))
        )

    def scene(self, rows: Floats, cols: Floats) -> Floats:
        reach = (rows**2 * (1 - self.down) + cols**2 * (1 - self.across)) / COARSER**2
        texture = -self.texture * np.expm1(-reach / np.exp(2 * self.log_length))
        return np.asarray(texture + np.hypot(self.slope_down * rows, self.slope_across * cols))


_UPPER = _Model(np.log(MAX_LOOKS), MAX_CORRELATION, MAX_CORRELATION, 1, 1, 2, 2, 1, 1)
_SCALE = _Model(1, 0.1, 0.1, 1, 1, 0.3, 1, 0.02, 0.02)  # changes of about equal effect


def measure_speckle(z: Floats, looks: float | None = None) -> Speckle:
    """The speckle of these intensities. If `looks` is given, only its correlation is measured."""
    from scipy import optimize

    measured = _variogram(z)
    known = measured > 0
    if not known.any():  # too small or too smooth to tell
        return Speckle(looks or 1.0)
    down, across = np.clip(1 - measured[[0, len(_STEPS)]] / measured.max(), 0.01, 0.96)
    lags, measured = _LAGS[known].T, measured[known]
    distance, height = np.hypot(*lags), measured.max()
    nearest = distance == distance.min()

    def misfit(parameters: Floats) -> Floats:
        model = _Model(*parameters)
        model = model._replace(log_looks=np.log(looks)) if looks else model
        scene = height * model.scene(*lags) / measured
        errors = (model.speckle(*lags) / measured + scene - 1) / distance**0.5
        finest = scene[nearest].mean()
        excess = 0 if looks else max(finest - MAX_TEXTURE, 0)
        cost = TEXTURE_COST * finest / (1 - min(model.down, model.across))
        return np.append(errors, (cost, excess, LINEARITY_COST * model.linearity))

    most, fewest = np.clip(np.log(2 / np.array([measured.min(), height])), 0.01, _UPPER.log_looks)
    starts = (
        _Model(fewest, down, across, 0.1, 0.5, 0.01, 0.7, 0.001, 0.001),  # all speckle
        _Model(most, 0.1, 0.1, 0.3, 0.3, 0.3, 0.5, 0.001, 0.001),  # white speckle over texture
    )
    fits = [
        optimize.least_squares(
            misfit, start, bounds=(0, _UPPER), ftol=1e-3, x_scale=_SCALE, max_nfev=50
        )
        for start in starts
    ]
    best = _Model(*map(float, min(fits, key=lambda fit: fit.cost).x))
    return Speckle(
        looks or float(f"{np.exp(best.log_looks):.2g}"),
        (round(best.down * bool(lags[0].any()), 2), round(best.across * bool(lags[1].any()), 2)),
        round(best.blockiness, 1),
    )


def _variogram(z: Floats) -> Floats:
    """At each lag, or 0 where it is unknown: the mean over the blocks that vary least.

    Speckle is alike everywhere, so towns and edges are best left out.
    """
    logs = np.log(z, out=np.full(z.shape, np.nan), where=z > 0)
    sums, counts = np.stack([_squared_differences(logs, *lag) for lag in _LAGS], axis=1)
    filled = (2 * counts >= counts.max(axis=1, keepdims=True)) & (sums > 0)
    filled &= counts.sum(axis=1, keepdims=True) >= MIN_PAIRS
    far = _LAGS.max(axis=1) >= 4
    if not (blocks := filled[far].any(axis=0)).any():
        return np.zeros(len(_LAGS))
    variation = sums[far].sum(axis=0) / np.maximum(counts[far].sum(axis=0), 1)
    filled &= blocks & (variation <= QUIET * np.quantile(variation[blocks], 0.25))
    means = sums / np.maximum(counts, 1)
    return np.array([m[k].mean() if k.any() else 0 for m, k in zip(means, filled, strict=True)])


def _squared_differences(logs: Floats, down: int, across: int) -> tuple[Floats, Floats]:
    """Their sum and their number in each block, for pixels this far apart."""
    rows, cols = (max(side - lag, 0) for side, lag in zip(logs.shape, (down, across), strict=True))
    squares = np.full(logs.shape, np.nan)
    pairs = squares[down // 2 : down // 2 + rows, across // 2 : across // 2 + cols]
    pairs[:] = (logs[down:, across:] - logs[:rows, :cols]) ** 2
    if down and across:  # both diagonals
        pairs[:] = (pairs + (logs[:rows, across:] - logs[down:, :cols]) ** 2) / 2
    paired = ~np.isnan(squares)
    return _block_sums(np.where(paired, squares, 0)), _block_sums(paired * 1.0)


def _block_sums(values: Floats) -> Floats:
    rows, cols = values.shape
    height = max(BLOCK, BLOCK**2 // cols)  # a narrow image's blocks hold as many pixels
    width = max(BLOCK, BLOCK**2 // rows)
    strips = np.add.reduceat(values, range(0, cols, width), axis=1)
    return np.add.reduceat(strips, range(0, rows, height), axis=0).ravel()
