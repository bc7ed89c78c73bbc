"""Constrained problems, and scipy's answer to each from the objective written out afresh."""

import numpy as np
from objectives import objective
from scipy import optimize

from dapsim.algorithms import Constraints, Convolution, Identity, Method, Problem

PENALTY_NAMES = ("divergence", "good", "quadratic", "none")


def cases():
    """Each name's problem, its constraints, and a useful weight for the divergence."""
    rng = np.random.default_rng(0)
    t = np.arange(24.0)
    sample = Problem(Identity(24), rng.poisson(6 * np.exp(-(((t - 10) / 5) ** 2))), efficiency=50)
    image = 5.0 + 20 * np.outer(np.hanning(5), np.hanning(6))
    blurred = Problem(
        Convolution((5, 6), np.outer([1, 6, 1], [1, 6, 1]) / 64), rng.poisson(image), 0.5
    )
    margins = np.vstack([np.kron(np.eye(5), np.ones(6)), np.kron(np.ones(5), np.eye(6))])
    return {
        "sum": (sample, Constraints.total(24), 30),
        "moments": (sample, Constraints([t**0, t, t**2], [1, 11, 137]), 30),
        "margins": (blurred, Constraints(margins, margins @ image.ravel()), 0.2),
    }


def lopsided(shape):
    """All but a billionth of the mass on one colour."""
    return np.where(np.indices(shape).sum(axis=0) % 2, 1e-9, 1)


def scipy_optimum(problem, constraints, penalty, weight):
    shape = problem.system.image_shape
    evaluate = objective(problem, Method(penalty if weight else "quadratic", weight or 0))
    rows, values = constraints.matrix, constraints.values
    if np.linalg.matrix_rank(rows) < len(rows):  # the last margin follows from the others
        rows, values = rows[:-1], values[:-1]
    unit = problem.counts.mean() / problem.efficiency

    def cost(v):
        value, gradient = evaluate(unit * v.reshape(shape))
        return -value, -unit * gradient.ravel()

    best = optimize.minimize(
        cost,
        np.ones(rows.shape[1]),
        method="SLSQP",
        jac=True,
        bounds=optimize.Bounds(1e-10, np.inf),
        constraints=optimize.LinearConstraint(rows * unit / values[:, None], 1, 1),
        options={"ftol": 1e-12, "maxiter": 500},
    )
    return unit * best.x.reshape(shape)
