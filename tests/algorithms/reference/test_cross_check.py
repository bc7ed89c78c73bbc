"""`--check` finds a bug that is planted at the root of the array's geometry, blur or neighbours."""

import numpy as np
import pytest
from oracle import oracle_array

from dapsim.algorithms import (
    Blur,
    Geometry,
    Identity,
    Method,
    ParallelBeam,
    Problem,
    reconstruct,
)
from dapsim.algorithms.penalties import m_steps, weak_terms
from dapsim.algorithms.systems import discretization, views
from dapsim.scenarios import cli, phantoms
from dapsim.scenarios.output import read_result


def reverse_the_rotation(patch):
    angles = views.view_angles
    patch.setattr(views, "view_angles", lambda geometry: -angles(geometry) % 360)


def drop_a_penalty_axis(patch):
    shifts_on = m_steps.shifts_on
    patch.setattr(m_steps, "shifts_on", lambda *args: shifts_on(*args)[1:])


def take_the_fwhm_for_sigma(patch):
    patch.setattr(discretization, "FWHM_PER_SIGMA", 1)


def ignore_the_slice_spacing(patch):
    patch.setattr(Geometry, "slice_pitch", 1)


BUGS = [None, reverse_the_rotation, drop_a_penalty_axis, take_the_fwhm_for_sigma]


@pytest.fixture
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    system = ParallelBeam(Geometry(12, 10, 12, pixel_size=5), blur=Blur(6, 0.05, 60))
    np.save("scan.npy", phantoms.simulate(system, phantoms.letter_f(12).activity, 1e4)[0].counts)
    discretization.discretize.cache_clear()
    yield "scan.npy --pixel-size 5 --blur 6,0.05 --radius 60"
    discretization.discretize.cache_clear()


@pytest.mark.parametrize("plant", BUGS)
def test_the_command_reports_a_bug_in_the_arrays_path(scan, plant, monkeypatch):
    if plant:
        plant(monkeypatch)
    # The bit engine needs nothing compiled for each new program.
    line = f"reconstruct {scan} --weight 1 --iterations 5 --engine bits --check --quiet --out out"
    cli.main(line.split())
    error = read_result("out")["check"]["relative_error"]
    assert error > 0.01 if plant else error < 1e-4


@pytest.mark.usefixtures("scan")
@pytest.mark.parametrize("plant", [*BUGS, ignore_the_slice_spacing])
def test_a_bug_is_reported_in_a_volume_too(plant, monkeypatch):
    geometry = Geometry(4, 3, 5, pixel_size=5, slices=3, slice_spacing=10)
    system = ParallelBeam(geometry, blur=Blur(8, 0.05, (50, 70, 60)))
    problem = Problem(system, np.random.default_rng(0).integers(99, size=system.data_shape))
    if plant:
        plant(monkeypatch)
    method = Method("good", 1, iterations=2)
    error = reconstruct(problem, method, array=oracle_array(), check=True).check_error
    assert error > 0.01 if plant else error < 1e-4


def test_a_wrong_stencil_of_the_weak_plate_is_reported(monkeypatch):
    problem = Problem(Identity((4, 5)), np.random.default_rng(0).poisson(9, (4, 5)))
    method = Method("weak-plate", 0.1, break_cost=100, iterations=3)
    assert reconstruct(problem, method, array=oracle_array(), check=True).check_error < 1e-4
    model = weak_terms._model
    monkeypatch.setattr(weak_terms, "_model", lambda *args: [model(*args)[0][::2]])
    assert reconstruct(problem, method, array=oracle_array(), check=True).check_error > 0.01
