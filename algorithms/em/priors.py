"""The penalty that a method names, for each of the two solvers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import dapsim as dap
from dapsim.algorithms.em.likelihood import image_dtype
from dapsim.algorithms.method import Method
from dapsim.algorithms.penalties.line_process import Weak, load_weak
from dapsim.algorithms.penalties.m_steps import Roughness, load_roughness
from dapsim.algorithms.penalties.stacking import CUBES, Stacking
from dapsim.algorithms.problem import ParallelBeam, System
from dapsim.algorithms.systems import image_axes

if TYPE_CHECKING:
    from dapsim.algorithms.reference import roughness, weak_energy


def stacking_of(system: System) -> Stacking:
    if isinstance(system, ParallelBeam) and system.geometry.slices:
        return Stacking(system.geometry.slice_pitch, image_axes(system))
    return CUBES


def roughness_on_array(array: dap.Array, system: System, method: Method) -> Roughness | None:
    if not method.weight:
        return None
    shape, word = system.image_shape, image_dtype(method)
    return load_roughness(array, shape, method.weighted, word, stacking=stacking_of(system))


def weak_on_array(array: dap.Array, system: System, method: Method) -> Weak:
    assert method.weight and method.break_cost
    return load_weak(
        array,
        system.image_shape,
        image_dtype(method),
        model=str(method.penalty),
        periodic=method.periodic,
        weight=method.weight,
        break_cost=method.break_cost,
        seed=method.seed,
        stacking=stacking_of(system),
    )


def roughness_in_reference(system: System, method: Method) -> roughness.Roughness | None:
    from dapsim.algorithms.reference.roughness import Roughness  # scipy is slow to import

    if not method.weight:
        return None
    return Roughness(system.image_shape, method, spacing=stacking_of(system).spacing)


def weak_in_reference(system: System, method: Method) -> weak_energy.Weak:
    from dapsim.algorithms.reference.weak_energy import Weak  # scipy is slow to import

    return Weak(system.image_shape, method, stacking_of(system))
