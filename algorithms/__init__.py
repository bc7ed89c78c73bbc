"""Imaging as per-PE programs. Each name here loads its module when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dapsim.algorithms.coloring import color_lattice, color_permutations
    from dapsim.algorithms.constrained import reconstruct_constrained
    from dapsim.algorithms.constraints import Constraints
    from dapsim.algorithms.convergence import convergence_rate
    from dapsim.algorithms.convexity import check_convexity
    from dapsim.algorithms.defaults import with_defaults
    from dapsim.algorithms.despeckle import denoise
    from dapsim.algorithms.method import Method
    from dapsim.algorithms.penalties import Penalty
    from dapsim.algorithms.problem import (
        Blur,
        Convolution,
        Geometry,
        Identity,
        ParallelBeam,
        Problem,
    )
    from dapsim.algorithms.radar_curve import tradeoff
    from dapsim.algorithms.reference.roughness import penalty_value
    from dapsim.algorithms.result import Result
    from dapsim.algorithms.solve import estimate, reconstruct
    from dapsim.algorithms.systems import project

_HOMES = {
    "Constraints": "constraints",
    "reconstruct_constrained": "constrained",
    "convergence_rate": "convergence",
    "denoise": "despeckle",
    "tradeoff": "radar_curve",
    "color_lattice": "coloring",
    "color_permutations": "coloring",
    "check_convexity": "convexity",
    "with_defaults": "defaults",
    "Method": "method",
    "Penalty": "penalties",
    "Blur": "problem",
    "Convolution": "problem",
    "Geometry": "problem",
    "Identity": "problem",
    "ParallelBeam": "problem",
    "Problem": "problem",
    "penalty_value": "reference.roughness",
    "Result": "result",
    "estimate": "solve",
    "reconstruct": "solve",
    "project": "systems",
}

__all__ = [
    "Blur",
    "Constraints",
    "Convolution",
    "Geometry",
    "Identity",
    "Method",
    "ParallelBeam",
    "Penalty",
    "Problem",
    "Result",
    "check_convexity",
    "color_lattice",
    "color_permutations",
    "convergence_rate",
    "denoise",
    "estimate",
    "penalty_value",
    "project",
    "reconstruct",
    "reconstruct_constrained",
    "tradeoff",
    "with_defaults",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
