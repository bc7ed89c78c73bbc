"""Fills in the settings that a user left out, and says why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Problem


def with_defaults(method: Method, problems: Sequence[Problem]) -> Method:
    """One choice for all these problems, such as the slices of a volume."""
    if method.penalty is None:
        method = replace(method, penalty="divergence")
    if method.penalty != "none" and method.weight is None:
        method = replace(method, weight=1.0)
    if method.roughness and method.roughness.takes_delta and method.delta is None:
        method = replace(method, delta=1.0)
    return method
