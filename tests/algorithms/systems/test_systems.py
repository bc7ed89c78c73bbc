from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import oracle_array
from rays import absorber, at_pixels, ray_integrals, relative, source, view_angles, width_ratios
from scipy import signal, stats

import dapsim as dap
from dapsim.algorithms.em.reconstruct import estimate
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Blur, Convolution, Geometry, Identity, ParallelBeam
from dapsim.algorithms.reference.systems import operator
from dapsim.algorithms.systems import (
    back,
    forward,
    held_shape,
    load_system,
    project,
    to_array_order,
    to_user_order,
)
from dapsim.scenarios import phantoms
from dapsim.scenarios.phantoms import Ellipse


def reference_project(system, image):
    return operator(system).forward(image)


both = pytest.mark.parametrize("project", [project, reference_project], ids=["array", "reference"])


def there_and_back(system, image, data, dtype=dap.float32, views=None, array=None):
    array = array or dap.Array()
    loaded = load_system(array, system, dtype, views)
    held = forward(loaded, array.load(image, dtype)).read()
    assert held.shape == held_shape(system, views)
    pixels = back(loaded, array.load(to_array_order(system, data, views), dtype)).read()
    return to_user_order(system, held, views).astype(float), pixels.astype(float)


def noise(shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def full_physics(size=12, views=10, bins=15):
    geometry = Geometry(size, views, bins, start_angle=7, center_offset=0.3, pixel_size=5)
    return ParallelBeam(geometry, 0.2 * noise((size, size)), Blur(4, 0.1, 50))


@both
@pytest.mark.parametrize("shapes", [phantoms.ELLIPSES, [Ellipse(0.1, -0.05, 0.8, 0.6, 30)]])
def test_projections_match_exact_ellipse_integrals(project, shapes):
    geometry = Geometry(64, 64, 96)
    found = project(ParallelBeam(geometry), phantoms.ellipses(64, shapes).activity)
    assert relative(found, phantoms.ellipse_integrals(geometry, shapes)) < 0.01


@both
@pytest.mark.parametrize("direction", ["cw", "ccw"])
@pytest.mark.parametrize(
    ("size", "start", "offset", "modality"),
    [
        (64, 0, 0, "spect"),
        (64, 45, -2.5, "spect"),
        (63, 100, 1.3, "spect"),
        (63, -163, 4, "spect"),
        (63, 20, -0.7, "pet"),
    ],
)
def test_attenuation_matches_ray_integrals(project, direction, size, start, offset, modality):
    geometry = Geometry(size, 12, 72, 360, start, direction, offset, pixel_size=4)
    system = ParallelBeam(geometry, at_pixels(absorber, size), modality=modality)
    found = project(system, at_pixels(source, size))
    assert max(map(relative, found, ray_integrals(geometry, modality))) < 0.02


@both
def test_axis_views_are_plain_sums(project):
    image = noise((6, 6))
    down, across = image.sum(0), image.sum(1)
    found = project(ParallelBeam(Geometry(6, 4, 6)), image)
    np.testing.assert_allclose(found, [down, across[::-1], down[::-1], across], rtol=1e-6)


@both
def test_every_view_sums_to_the_image(project):
    image = noise((9, 9))
    found = project(ParallelBeam(Geometry(9, 24, 17, center_offset=0.4)), image)
    np.testing.assert_allclose(found.sum(1), image.sum(), rtol=1e-6)


@st.composite
def beams(draw):
    size, bins = draw(st.integers(1, 14)), draw(st.integers(1, 40))
    geometry = Geometry(
        size,
        draw(st.sampled_from([1, 2, 3, 4, 7, 8, 12])),
        bins,
        draw(st.sampled_from([360, 180, 33.3, 720])),
        draw(st.sampled_from([0, 45, -90, 135, 17.2, 1e-7, 269.9])),
        draw(st.sampled_from(["cw", "ccw"])),
        draw(st.sampled_from([0, 0.1, -0.2, 0.25, -0.45])) * min(size, bins),
        pixel_size=5,
    )
    modality = draw(st.sampled_from(["spect", "spect", "pet"]))
    slope = draw(st.sampled_from([0, 0.05, 0.3])) * (modality == "spect")
    blur = draw(st.sampled_from([None, None, Blur(6, slope, 60), Blur(0, slope, 10)]))
    attenuation = draw(st.sampled_from([None, 0.3])) and 0.3 * noise((size, size))
    return ParallelBeam(geometry, attenuation, blur, modality)


def assert_agree_and_are_adjoint(system, array):
    image, data = noise(system.image_shape, 1), noise(system.data_shape, 2)
    sinogram, pixels = there_and_back(system, image, data, array=array)
    reference = operator(system)
    assert relative(sinogram, reference.forward(image)) < 1e-5
    assert relative(pixels, reference.back(data)) < 1e-5
    assert np.vdot(sinogram, data) == pytest.approx(np.vdot(image, pixels), rel=1e-5)
    expected = np.vdot(reference.forward(image), data)
    assert np.vdot(image, reference.back(data)) == pytest.approx(expected, rel=1e-12)


@settings(max_examples=25)
@given(beams())
def test_array_and_reference_agree_and_are_adjoint(system):
    # NumPy runs the program, since each new geometry would be seconds of compiling.
    assert_agree_and_are_adjoint(system, oracle_array())


@pytest.mark.parametrize(
    "system",
    [
        ParallelBeam(Geometry(1, 1, 1)),
        ParallelBeam(Geometry(2, 3, 40, pixel_size=5), 0.3 * noise((2, 2)), Blur(6, 0, 60), "pet"),
    ],
)
def test_the_fast_engine_takes_the_smallest_systems(system):
    assert_agree_and_are_adjoint(system, dap.Array())


def test_no_projection_is_negative_and_unseen_pixels_get_exactly_zero():
    rng = np.random.default_rng(3)
    system = full_physics()
    image, data = (
        10 ** rng.uniform(-15, 15, shape) * (rng.random(shape) < 0.2)
        for shape in (system.image_shape, system.data_shape)
    )
    for model in (system, replace(system, blur=None)):
        assert all((part >= 0).all() for part in there_and_back(model, image, data))
    narrow = ParallelBeam(Geometry(8, 2, 4, start_angle=180))
    sinogram, seen = there_and_back(narrow, np.zeros((8, 8)), np.ones((2, 4)))
    assert not sinogram.any()
    np.testing.assert_array_equal(seen, np.tile([0, 0, 2, 2, 2, 2, 0, 0], (8, 1)))


@pytest.mark.parametrize("dtype", [dap.float16, dap.float24, dap.float64])
def test_any_word_length(dtype):
    system = full_physics()
    image, data = noise(system.image_shape), noise(system.data_shape)
    sinogram, pixels = there_and_back(system, image, data, dtype)
    tolerance = max(8 * dtype.epsilon, 1e-8)  # both round the geometry to nine places
    assert relative(sinogram, operator(system).forward(image)) < tolerance
    assert relative(pixels, operator(system).back(data)) < tolerance


@pytest.mark.parametrize("views", [[7], [9, 2, 5, 0]])
def test_a_subset_is_those_rows_of_the_system(views):
    system = full_physics()
    image, data = noise(system.image_shape), noise(system.data_shape)
    kept = np.zeros_like(data)
    kept[views] = data[views]
    expected = operator(system).forward(image)[views], operator(system).back(kept)
    subset = operator(system, views)
    for found in (
        there_and_back(system, image, data, views=views),
        (subset.forward(image), subset.back(data[views])),
    ):
        assert max(map(relative, found, expected)) < 1e-5


@pytest.mark.parametrize("views", [[], [10], [-1], [0.5]])
def test_bad_subsets_are_refused(views):
    with pytest.raises(dap.InputError, match="subset"):
        load_system(dap.Array(), full_physics(), views=views)


def test_a_system_with_no_views_has_no_subsets():
    with pytest.raises(dap.InputError, match="use 1 subset"):
        operator(Identity((3, 3)), [0])


@pytest.mark.parametrize(("start", "direction"), [(0, "ccw"), (45, "cw"), (101.7, "cw")])
def test_opposite_views_share_their_work_unless_attenuation_parts_them(start, direction):
    system = ParallelBeam(Geometry(32, 24, 40, 360, start, direction, 0.7, pixel_size=4))
    image, data = noise(system.image_shape), noise(system.data_shape)
    expected = operator(system).forward(image), operator(system).back(data)
    cycles = []
    for model in (system, replace(system, attenuation=np.zeros((32, 32)))):
        assert max(map(relative, there_and_back(model, image, data), expected)) < 1e-5
        cycles.append(estimate(model, Method("none", iterations=2)).cycles_per_iteration)
    assert cycles[0] < 0.6 * cycles[1]


@both
@pytest.mark.parametrize("blur", [Blur(4, 0.05, 120), Blur(5, 0.1, 80), Blur(8, 0, 150)])
@pytest.mark.parametrize("place", [(32, 32), (5, 30), (14, 50), (50, 12), (33, 60)])
def test_a_point_has_the_width_of_the_blur_model(project, blur, place):
    _, ratios = width_ratios(project, Geometry(64, 24, 96, pixel_size=2), blur, *place)
    np.testing.assert_allclose(ratios, 1, atol=0.05)


@pytest.mark.parametrize("place", [(64, 64), (22, 24), (110, 95)])
def test_a_blurred_point_is_a_gaussian_that_keeps_its_counts(place):
    geometry, blur = Geometry(129, 16, 257, pixel_size=1), Blur(6, 0.1, 70)
    point = np.zeros((129, 129))
    point[place] = 1
    t, x, y = view_angles(geometry)[:, None], place[1] - 64, 64 - place[0]
    sigma = (6 + 0.1 * (70 + x * np.sin(t) - y * np.cos(t))) / 2.35482
    gaussians = stats.norm.pdf(np.arange(257) - 128, x * np.cos(t) + y * np.sin(t), sigma)
    found = project(ParallelBeam(geometry, blur=blur), point)
    assert max(map(relative, found, gaussians)) < 0.05
    np.testing.assert_allclose(found.sum(1), 1, rtol=1e-4)


@pytest.mark.parametrize("mapping", ["crinkle", "sheet"])
def test_the_microcode_gives_the_same_projections(mapping):
    system, machine = full_physics(9, 5, 11), replace(dap.load_machine("dap510"), rows=4, cols=8)
    image, data = noise(system.image_shape), noise(system.data_shape)
    array = dap.Array(machine, mapping=mapping, engine="bits")
    found = there_and_back(system, image, data, array=array)
    expected = operator(system).forward(image), operator(system).back(data)
    assert max(map(relative, found, expected)) < 1e-4


@pytest.mark.parametrize(("blur", "seconds"), [(None, 0.5), (Blur(4, 0.05, 150), 0.75)])
def test_goods_roughness_is_well_within_mccarthy_and_millers_time(blur, seconds):
    system = ParallelBeam(Geometry(64, 96, 64, pixel_size=4), phantoms.brain(64).attenuation, blur)
    result = estimate(system, Method("good", 1, iterations=2), machine="dap610")
    assert result.cycles_per_iteration / 10e6 <= seconds


def test_slices_of_256_pixels_and_views_fit_a_dap510():
    system = ParallelBeam(Geometry(256, 256, 384, pixel_size=1), np.full((256, 256), 0.1))
    array = dap.Array("dap510", engine="count")
    loaded = load_system(array, system)
    back(loaded, forward(loaded, array.load(system.attenuation)))
    assert 256**3 * 32 / 1024 < array.ledger.memory.bits <= 1 << 20


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("kernel", [noise((5, 3)), noise((1, 3)), noise((9, 1)) * noise((1, 3))])
def test_convolution_matches_scipy(periodic, kernel):
    system = Convolution((6, 7), kernel, periodic)
    image, data = noise((6, 7), 1), noise((6, 7), 2)
    edges = {"mode": "same", "boundary": "wrap" if periodic else "fill"}
    expected = (
        signal.convolve2d(image, system.kernel, **edges),
        signal.correlate2d(data, system.kernel, **edges),
    )
    reference = operator(system)
    for found in (
        there_and_back(system, image, data),
        (reference.forward(image), reference.back(data)),
    ):
        assert max(map(relative, found, expected)) < 1e-6


@both
@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_identity_at_any_scale(project, scale):
    image = scale * noise((3, 4))
    np.testing.assert_allclose(project(Identity((3, 4)), image), image, rtol=1e-6)
