"""Simulated annealing's step at each pixel, on the array."""

from __future__ import annotations

from dataclasses import dataclass

import dapsim as dap
from dapsim.algorithms.penalties.m_steps import positive_root


@dataclass(frozen=True)
class Metropolis:
    """One Metropolis-Hastings step for each pixel, with its random numbers drawn beforehand.

    It keeps the density `exp(-beta E(x))` on x > 0, where `E = stiffness x^2 + slope x - c log x`.
    The proposal ignores the present x. It is a logistic curve with about the density's centre and
    width and with heavier tails, so most moves are taken and no start can trap a pixel.
    """

    beta: dap.Plane
    step: dap.Plane  # a standard logistic number
    threshold: dap.Plane  # the log of a uniform number times the density of that step

    @classmethod
    @dap.section("random numbers")
    def of(cls, words: tuple[dap.Plane, dap.Plane], beta: dap.Plane, real: dap.DType) -> Metropolis:
        u, chance = (dap.random.to_uniform(bits, real) for bits in words)
        return cls(beta, dap.log(u / (1 - u)), dap.log(chance * u * (1 - u)))

    def move(self, x: dap.Plane, c: dap.Plane, slope: dap.Plane, stiffness: dap.Plane) -> dap.Plane:
        counts = c + 1 / self.beta
        center = positive_root(2 * stiffness, slope, counts)  # the mode of log x
        sharpness = self.beta * (counts + 2 * stiffness * center * center)  # its curvature
        scale = center * dap.sqrt((sharpness + 2) * (1 / 3)) / sharpness
        proposal = center + scale * self.step

        # With no counts and every line broken, a pixel that no ray sees has no density: it stays.
        allowed = (proposal > 0) & ((slope > 0) | (stiffness > 0))
        new = dap.where(allowed, proposal, x)
        rise = (new - x) * (slope + stiffness * (new + x)) - c * dap.log(new / x)
        distance = abs(x - center) / scale
        way_back = -distance - 2 * dap.log(1 + dap.exp(-distance))  # the log-density of proposing x
        return dap.where(self.threshold < way_back - self.beta * rise, new, x)
