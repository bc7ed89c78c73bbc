"""The projector for volumes, against a brute-force sum, the blur's formula and its reference."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import oracle_array
from rays import ray_sums, relative, torso, width_ratios

import dapsim as dap
from dapsim.algorithms import Blur, Geometry, Method, ParallelBeam, estimate
from dapsim.algorithms.reference.systems import operator
from dapsim.algorithms.systems import (
    back,
    forward,
    held_shape,
    load_subsets,
    load_system,
    project,
    to_array_image,
    to_array_order,
    to_user_image,
    to_user_order,
)


def reference_project(system, image):
    return operator(system).forward(image)


def noise(shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def contoured(views, radius=150):
    return radius * (1 + 0.2 * np.cos(np.arange(views)))


def full_physics(size=9, slices=3, views=8):
    geometry = Geometry(size, views, size + 2, 360, 7, "cw", 0.3, 5, slices, slice_spacing=7)
    return ParallelBeam(
        geometry, 0.3 * noise(geometry.image_shape), Blur(4, 0.2, contoured(views, 50))
    )


def there_and_back(system, image, data, array, dtype=dap.float32, views=None):
    loaded = load_system(array, system, dtype, views)
    held = forward(loaded, array.load(to_array_image(system, image), dtype)).read()
    assert held.shape == held_shape(system, views)
    voxels = back(loaded, array.load(to_array_order(system, data, views), dtype)).read()
    return to_user_order(system, held.astype(float), views), to_user_image(
        system, voxels.astype(float)
    )


def assert_agree_and_are_adjoint(system, array, dtype=dap.float32, tolerance=1e-5):
    image, data = noise(system.image_shape, 1), noise(system.data_shape, 2)
    reference = operator(system)
    expected = reference.forward(image), reference.back(data)
    found = there_and_back(system, image, data, array, dtype)
    assert max(map(relative, found, expected)) < tolerance
    for (sinogram, voxels), rel in ((found, tolerance), (expected, 1e-12)):
        assert np.vdot(sinogram, data) == pytest.approx(np.vdot(image, voxels), rel=rel)


def test_projections_match_a_brute_force_sum():
    activity, attenuation = torso(41, 8)
    geometry = Geometry(41, 7, 46, 357, 45, "cw", 0.3, 4.4, slices=8, slice_spacing=3.5)
    system = ParallelBeam(geometry, attenuation, Blur(4, 0.05, contoured(7)))
    expected = ray_sums(system, activity)
    for found in (project(system, activity), reference_project(system, activity)):
        assert max(map(relative, found, expected)) < 0.02
    circular = replace(system, blur=Blur(4, 0.05, 200))
    assert relative(reference_project(circular, activity), expected) > 0.02


@pytest.mark.parametrize("modality", ["spect", "pet"])
def test_unblurred_slices_are_projected_one_by_one(modality):
    geometry = Geometry(48, 7, 60, start_angle=45, pixel_size=4)
    x = np.linspace(-1, 1, 48)
    blobs = np.array([np.exp(-((x - k / 9) ** 2 + x[:, None] ** 2) / 0.1) for k in (-2, 0, 3)])
    attenuation = 0.2 * blobs[::-1]
    system = ParallelBeam(replace(geometry, slices=3), attenuation, modality=modality)
    for k, found in enumerate(reference_project(system, blobs).swapaxes(0, 1)):
        one = ParallelBeam(geometry, attenuation[k], modality=modality)
        assert relative(found, reference_project(one, blobs[k])) < 0.01


@pytest.mark.parametrize("slices", [None, 17])
@pytest.mark.parametrize("blur", [Blur(8, 0, 90), Blur(12, 0, 90), Blur(3, 0.05, contoured(8))])
def test_a_narrow_blur_has_the_width_of_the_model(slices, blur):
    geometry = Geometry(32, 8, 47, 120, 0, "ccw", 0.2, 4, slices, slice_spacing=5)
    for place in [(16, 16), (3, 13), (22, 27), (26, 8)]:
        model, ratios = width_ratios(reference_project, geometry, blur, *place)
        assert (abs(ratios - 1) < np.where(model < 3, 0.1, 0.05))[:, model >= 2].all()
        assert (model >= 2).sum() > 4


@st.composite
def volumes(draw):
    size, bins = draw(st.sampled_from([1, 2, 5, 8, 17])), draw(st.integers(1, 30))
    views = draw(st.integers(1, 5))
    geometry = Geometry(
        size,
        views,
        bins,
        draw(st.sampled_from([360, 180, 33.3, 720])),
        draw(st.sampled_from([0, 45, -90, 135, 17.2, 1e-7, 269.9])),
        draw(st.sampled_from(["cw", "ccw"])),
        draw(st.sampled_from([0, 0.1, -0.2, 0.25])) * min(size, bins),
        pixel_size=5,
        slices=draw(st.sampled_from([3, 1, 6])),
        slice_spacing=draw(st.sampled_from([None, 2.5, 12])),
    )
    modality = draw(st.sampled_from(["spect", "spect", "pet"]))
    slope = draw(st.sampled_from([0.05, 0, 0.3])) * (modality == "spect")
    blur = draw(st.sampled_from([Blur(6, slope, contoured(views, 60)), None, Blur(0, slope, 20)]))
    attenuation = draw(st.sampled_from([0.3, None, 0]))
    if attenuation is not None:
        attenuation *= noise(geometry.image_shape)
    return ParallelBeam(geometry, attenuation, blur, modality)


@settings(max_examples=15)
@given(volumes())
def test_array_and_reference_agree_and_are_adjoint(system):
    assert_agree_and_are_adjoint(system, oracle_array())


def test_the_fast_engine_gives_the_same():
    assert_agree_and_are_adjoint(full_physics(), dap.Array())


@pytest.mark.parametrize("dtype", [dap.float16, dap.float24, dap.float64])
def test_any_word_length(dtype):
    tolerance = max(8 * dtype.epsilon, 1e-8)  # both round the geometry to nine places
    assert_agree_and_are_adjoint(full_physics(views=3), oracle_array(), dtype, tolerance)


def test_the_microcode_gives_the_same_in_the_ledgers_cycles():
    array = dap.Array(dap.Machine("small", 2, 4), engine="bits")
    assert_agree_and_are_adjoint(full_physics(5, 3, 2), array, tolerance=1e-4)
    assert array.executed_cycles == array.ledger.cycles


def test_nothing_is_negative_and_nothing_passes_an_opaque_wall():
    rng, system = np.random.default_rng(3), full_physics()
    image, data = (
        10 ** rng.uniform(-15, 15, shape) * (rng.random(shape) < 0.2)
        for shape in (system.image_shape, system.data_shape)
    )
    assert all((part >= 0).all() for part in there_and_back(system, image, data, dap.Array()))
    geometry = Geometry(30, 1, 30, pixel_size=40, slices=1)
    behind = np.zeros(geometry.image_shape)
    behind[0, 25:] = 1
    assert project(ParallelBeam(geometry, 4.5 + 0 * behind), behind, oracle_array()).max() < 1e-30


def test_equal_subsets_are_rows_of_the_system_and_share_a_program():
    system, array, subsets = full_physics(), oracle_array(), ([0, 4], [7, 2], [1, 6])
    image = noise(system.image_shape)
    held, whole = array.load(to_array_image(system, image)), operator(system).forward(image)
    loaded = load_subsets(array, system, dap.float32, subsets)
    assert len({id(array.graph(forward, each, held)) for each in loaded}) == 1
    for each, views in zip(loaded, subsets, strict=True):
        found = to_user_order(system, forward(each, held).read(), views)
        assert relative(found, whole[views]) < 1e-5
        assert relative(operator(system, views).forward(image), whole[views]) < 1e-12


def test_goods_roughness_takes_a_third_of_mccarthy_and_millers_time_for_64_slices():
    geometry = Geometry(64, 96, 64, pixel_size=4, slices=64)
    system = ParallelBeam(geometry, torso(64, 64)[1], Blur(4, 0.05, 150))
    result = estimate(system, Method("good", 1, iterations=2), machine="dap610")
    assert result.cycles_per_iteration / 10e6 <= 64 * 1.5 / 3
