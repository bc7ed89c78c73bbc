"""Small scans, and the penalized likelihood written out from the manual's formulas for scipy."""

import numpy as np
from scipy import optimize, special

from dapsim.algorithms import Geometry, ParallelBeam
from dapsim.algorithms.reference.systems import operator
from dapsim.scenarios import phantoms


def _relative_difference(x, n):
    scale = x + n + 2 * abs(x - n)
    return (x - n) ** 2 / scale, (x - n) * (2 * abs(x - n) + x + 3 * n) / scale**2


# What an edge between x and n costs, and that cost's slope in x, for delta = d.
EDGES = {
    "quadratic": lambda x, n, d: ((x - n) ** 2, 2 * (x - n)),
    "divergence": lambda x, n, d: ((x - n) * np.log(x / n), np.log(x / n) + 1 - n / x),
    "good": lambda x, n, d: (4 * (x**0.5 - n**0.5) ** 2, 4 - 4 * (n / x) ** 0.5),
    "itakura-saito": lambda x, n, d: (x / n + n / x - 2, 1 / n - n / x**2),
    "huber": lambda x, n, d: (special.huber(d, x - n), np.clip(x - n, -d, d)),
    "log-cosh": lambda x, n, d: (
        d**2 * (np.logaddexp((x - n) / d, (n - x) / d) - np.log(2)),
        d * np.tanh((x - n) / d),
    ),
    "relative-difference": lambda x, n, d: _relative_difference(x, n),
}
CONVEX = [name for name in EDGES if name != "itakura-saito"]


def scan(size=16, counts=3e4, phantom="brain", views=None, background=0.05, seed=0):
    """An attenuated scan of a phantom, and the true image."""
    body = phantoms.phantom(phantom, size)
    geometry = Geometry(size, views or size, size * 3 // 2, pixel_size=body.pixel_size)
    system = ParallelBeam(geometry, body.attenuation)
    return phantoms.simulate(system, body.activity, counts, background, seed)


def objective(problem, method, system=None):
    """A function of the image that gives its objective and that objective's gradient."""
    system, y = system or operator(problem.system), problem.counts

    def evaluate(x):
        mean = problem.efficiency * system.forward(x) + problem.background
        value = -special.kl_div(y, mean).sum()
        gradient = system.back(problem.efficiency * (y / mean - 1))
        for axis in range(x.ndim):
            for step in (1, -1):
                cost, slope = EDGES[method.penalty](x, np.roll(x, step, axis), method.delta)
                present = np.ones(x.shape)
                np.moveaxis(present, axis, 0)[0 if step == 1 else -1] = method.periodic
                value -= method.weight * np.sum(present * cost) / 2
                gradient -= method.weight * present * slope
        return value, gradient

    return evaluate


def optimum(problem, method, system=None):
    """The best image, by L-BFGS on its square root."""
    evaluate, shape = objective(problem, method, system), problem.system.image_shape

    def loss(roots):
        value, gradient = evaluate(roots.reshape(shape) ** 2)
        return -value, -2 * roots * gradient.ravel()

    start = np.ones(np.prod(shape))
    options = {"maxiter": 20_000, "maxfun": 40_000, "ftol": 1e-15, "gtol": 1e-9}
    bounds = optimize.Bounds(1e-6, np.inf)
    found = optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return found.x.reshape(shape) ** 2
