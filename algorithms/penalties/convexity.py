"""Whether a discrepancy gives a convex penalty (O'Sullivan, eqs. 15 to 20 and Lemmas 1 and 2)."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from dapsim.algorithms.penalties import Penalty
from dapsim.errors import InputError

ROUNDING = 2.0**-30  # relative: far above float64's, and far below any real bend


class Convexity(NamedTuple):
    convex: bool
    reason: str


def check_convexity(penalty: Penalty, delta: float = 1.0, level: float = 1.0) -> Convexity:
    """Test h on pairs of pixels within a factor of 16 of `level`, and name the rule that applies.

    The test is numerical: it can prove h non-convex, but convex only where it looks.
    """

    def h(x: Any, xi: Any) -> Any:
        return penalty.discrepancy(x, xi, delta)

    values = level * 2.0 ** np.linspace(-4, 4, 33)
    x, xi = np.meshgrid(values, values)
    here = _probed(penalty, delta, x, xi)
    slack = ROUNDING * here.max()
    if here.min() < -slack or np.diag(here).max() > slack or here.max() <= 0:
        raise InputError(f"{penalty.name} is no discrepancy: h must be 0 at x = xi, and else above")

    def same(a: Any, b: Any) -> bool:
        return bool(np.allclose(a, b, ROUNDING, slack))

    # Eq. 15: a convex h lies below its chords in every direction.
    turns = np.linspace(0, np.pi, 24, endpoint=False)[:, None, None]
    dx, dxi = x * np.cos(turns) / 4, xi * np.sin(turns) / 4
    chord = (h(x + dx, xi + dxi) + h(x - dx, xi - dxi)) / 2
    convex = bool((chord >= here - slack).all())
    verdict = "convex" if convex else "not convex"
    if same(h(3 * x, 3 * xi), 3 * here):
        reason = f"h is xi f(x / xi), and f is {verdict} (Lemma 1)"
    elif same(h(3 * x, 3 * xi), here):
        reason = "h is f(x / xi), whose Hessian has a negative eigenvalue (Lemma 2)"
    elif same(h(x + level, xi + level), here):
        reason = f"h is v(x - xi), and v is {verdict} (eq. 17)"
    else:
        reason = f"h is {verdict} in x and xi together (eq. 15)"
    return Convexity(convex, reason)


def _probed(penalty: Penalty, delta: float, x: Any, xi: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            values = np.broadcast_to(penalty.discrepancy(x, xi, delta), x.shape)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{penalty.name} fails on arrays ({error}): write it with NumPy's functions, "
            "and np.where for a choice"
        ) from error
    if not np.isfinite(values).all():
        raise InputError(
            f"{penalty.name} is not finite for pixels of {x.min():.3g} to {x.max():.3g}"
        )
    return values
