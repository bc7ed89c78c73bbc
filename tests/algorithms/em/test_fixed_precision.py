"""The projector in fixed point: what it saves, and what it loses against float64 NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from rays import relative, torso

import dapsim as dap
from dapsim.algorithms.em.reconstruct import estimate, reconstruct
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Blur, Convolution, Geometry, ParallelBeam, Problem
from dapsim.algorithms.reference.systems import operator
from dapsim.algorithms.systems import (
    back,
    load_system,
    project,
    to_array_order,
    to_user_image,
)
from dapsim.algorithms.systems.words import system_dtype
from dapsim.scenarios.phantoms import brain, simulate

BLUR = Blur(4, 0.05, 150)
FIXED = Method("divergence", 0.16, iterations=30, precision="fixed")


def beam(size, views, slices=None, mu=0.15, blur=None, modality="spect", bins=None):
    geometry = Geometry(size, views, bins or size, start_angle=5, pixel_size=4, slices=slices)
    shape = (slices, size, size) if slices else (size, size)
    return ParallelBeam(geometry, mu and np.full(shape, mu), blur, modality)


def head(spot, counts=3e5):
    """With four pixels that are `spot` times as bright as the rest."""
    activity, attenuation, pixel = brain(32)
    activity[10:12, 16:18] = spot * activity[activity > 0].mean()
    system = ParallelBeam(Geometry(32, 32, 48, pixel_size=pixel), attenuation)
    return simulate(system, activity, counts)[0]


@pytest.mark.parametrize(
    "system",
    [
        beam(16, 8, mu=None),
        beam(16, 6, blur=BLUR),
        beam(17, 5, modality="pet"),
        beam(16, 5, slices=3),
        beam(19, 5, slices=3, blur=BLUR),  # its last band ends past the volume
        Convolution((9, 8), 50 * np.arange(15).reshape(3, 5), periodic=True),
    ],
)
def test_full_and_sparse_operands_neither_wrap_nor_stray(system):
    array, exact, rng = dap.Array(engine="bits"), operator(system), np.random.default_rng(0)
    word = system_dtype(system, "fixed")
    loaded = load_system(array, system, word)

    def operands(shape):
        sparse = rng.choice([0, word.epsilon, 1], shape, p=[0.6, 0.3, 0.1])
        return np.ones(shape), sparse

    for x in (*operands(system.image_shape), rng.normal(size=system.image_shape)):
        assert relative(project(system, x, array, word), exact.forward(x)) < 0.01
    for y in operands(system.data_shape):
        found = back(loaded, array.load(to_array_order(system, y))).read()
        assert found.min() >= 0
        assert relative(to_user_image(system, found), exact.back(y)) < 0.01
    assert array.executed_cycles == array.ledger.cycles


@pytest.mark.parametrize("spot", [1, 100])
def test_a_slice_is_within_half_a_percent(spot):
    result = reconstruct(head(spot), FIXED, check=True)
    assert result.check_error < 0.005
    assert not result.method.notes


def test_so_is_a_volume_with_a_hot_spot_on_the_machine_itself():
    activity, attenuation = torso(16, 4)
    activity[2, 8:10, 5:7] = 100 * activity[activity > 0].mean()
    system = ParallelBeam(Geometry(16, 12, 16, pixel_size=16, slices=4), attenuation, BLUR)
    problem, array = simulate(system, activity, 2e5)[0], dap.Array(engine="bits")
    result = reconstruct(problem, replace(FIXED, iterations=10), array=array, check=True)
    assert result.check_error < 0.005
    assert array.executed_cycles == result.ledger.cycles


def test_the_fast_schedule_converges():
    problem, method = head(100), replace(FIXED, iterations=None)
    result = reconstruct(problem, method)
    optimum = reconstruct(problem, replace(method, distance=1e-4), solver="reference")
    assert result.stop_reason == "converged"
    assert relative(result.image, optimum.image) < 0.01


def test_stray_counts_take_no_digits_from_the_rest():
    problem = head(1)
    reach = operator(problem.system).forward(np.ones((32, 32)))
    grazing = (reach > 1e-3) & (reach < 0.1)
    assert grazing.sum() > 4
    result = reconstruct(Problem(problem.system, problem.counts + grazing), FIXED, check=True)
    assert result.check_error < 0.005


def test_a_range_that_it_cannot_hold_is_noted():
    (note,) = reconstruct(head(3000, counts=3e7), FIXED).method.notes
    assert "fainter than its brightest pixel" in note


def test_a_scan_with_no_counts_gives_zeros():
    system = head(1).system
    assert not reconstruct(Problem(system, np.zeros(system.data_shape)), FIXED).image.any()


@pytest.mark.parametrize(
    ("machine", "system", "most_seconds"),
    [("dap510", beam(64, 64, bins=96), 1), ("dap610", beam(64, 96, 64, blur=BLUR), 7.8)],
)
def test_it_takes_a_third_of_the_cycles(machine, system, most_seconds):
    fixed, floats = (
        estimate(system, replace(FIXED, iterations=1, precision=precision), machine=machine)
        for precision in ("fixed", 32)
    )
    assert floats.cycles_per_iteration >= 3 * fixed.cycles_per_iteration
    assert fixed.cycles_per_iteration / fixed.ledger.machine.clock_hz <= most_seconds
