import numpy as np
import pytest

from dapsim import InputError
from dapsim.algorithms.problem import (
    Blur,
    Convolution,
    Geometry,
    Identity,
    ParallelBeam,
    Problem,
    check_attenuation_scale,
    checked_image,
)
from dapsim.algorithms.reference.systems import operator
from dapsim.algorithms.systems.views import view_angles
from dapsim.scenarios import phantoms

GEOMETRY = Geometry(16, 3, 4, pixel_size=4)
SYSTEM = ParallelBeam(GEOMETRY)
VOLUME = ParallelBeam(Geometry(16, 3, 4, pixel_size=4, slices=2))
COUNTS = np.arange(12.0).reshape(3, 4)
HEAD = phantoms.brain(16).attenuation


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Geometry(0, 3, 4), "size must be a whole number"),
        (lambda: Geometry(8, 2.5, 4), "views must be a whole number"),
        (lambda: Geometry(8, 3, 10**12), "from 1 to 8,192"),
        (lambda: Geometry(8, 3, 4, arc=-180), "direction cw"),
        (lambda: Geometry(8, 3, 4, start_angle=np.nan), "start angle must be a finite"),
        (lambda: Geometry(8, 3, 4, direction="left"), "ccw or cw"),
        (lambda: Geometry(8, 3, 4, center_offset=64), "beyond all 4 bins"),
        (lambda: Geometry(8, 3, 4, pixel_size=0), "pixel size"),
        (lambda: Geometry(8, 3, 4, slices=0), "number of slices must be a whole"),
        (lambda: Geometry(8, 3, 4, slices=2, slice_spacing=-1), "slice spacing is -1"),
        (lambda: Geometry(4096, 3, 4, slices=64), "image would have 64x4096x4096"),
        (lambda: Geometry(8, 8000, 8000, slices=64), "data would have 8000x64x8000"),
        (lambda: Blur(4, 0.05, [[100, 120]]), "radii are 1x2"),
        (lambda: Blur(4, 0.05, [100, 0]), "radius is 0"),
        (lambda: Blur(4, 0.05, [100, np.nan]), "radii is NaN"),
        (lambda: ParallelBeam(GEOMETRY, blur=Blur(4, 0.05, [90, 95])), "2 radii for 3 views"),
        (lambda: ParallelBeam(VOLUME.geometry, HEAD), "is 16x16, but the image is 2x16x16"),
        (lambda: Problem(VOLUME, COUNTS), "is 3x4, but .* is 3x2x4"),
        (lambda: Blur(-1, 0.05, 100), "no collimator's"),
        (lambda: Blur(4, 5, 100), "no collimator's"),
        (lambda: Blur(4, 0.05, 0), "radius"),
        (lambda: ParallelBeam(Geometry(16, 3, 4), HEAD), "need the pixel size"),
        (lambda: ParallelBeam(Geometry(16, 3, 4), blur=Blur(4, 0, 90)), "need the pixel size"),
        (lambda: ParallelBeam(GEOMETRY, blur=Blur(400, 0, 90)), "limit is 64"),
        (lambda: ParallelBeam(GEOMETRY, blur=Blur(4, 0.1, 90), modality="pet"), "slope 0"),
        (lambda: ParallelBeam(GEOMETRY, blur=Blur(4, 0.05, 7)), "in mm, not cm"),
        (lambda: ParallelBeam(GEOMETRY, modality="ct"), "spect or pet"),
        (lambda: ParallelBeam(GEOMETRY, HEAD[1:]), "is 15x16, but the image is 16x16"),
        (lambda: ParallelBeam(GEOMETRY, HEAD * np.nan), "256 of the 256 .* NaN"),
        (lambda: ParallelBeam(GEOMETRY, 1000 * (HEAD / 0.15 - 1)), "Hounsfield"),
        (lambda: ParallelBeam(GEOMETRY, 1000 * HEAD / 0.15), "too dense"),
        (lambda: ParallelBeam(GEOMETRY, np.digitize(HEAD, [0.1, 0.18])), "labels"),
        (lambda: ParallelBeam(GEOMETRY, HEAD > 0), "mask"),
        (lambda: ParallelBeam(GEOMETRY, HEAD - 0.01), "clip it at 0"),
        (lambda: check_attenuation_scale(HEAD / 10), "1/mm: multiply it by 10"),
        (lambda: check_attenuation_scale(HEAD / 0.15), "g/cm3"),
        (lambda: Identity((2, 3, 4)), "rows, cols"),
        (lambda: Identity((10**5, 10**5)), "number of pixels"),
        (lambda: Convolution((4, 4), np.ones((2, 3))), "odd sides"),
        (lambda: Convolution((4, 4), np.zeros((3, 3))), "all zeros"),
        (lambda: Convolution((4, 4), [-1, 3, -1]), "2 of the 3 values in the kernel are negative"),
        (lambda: Problem(SYSTEM, COUNTS - 4.5), "5 of the 12 values in the counts are negative"),
        (lambda: Problem(SYSTEM, np.where(COUNTS == 3, np.inf, 1)), "1 of the 12 .* is NaN"),
        (lambda: Problem(SYSTEM, COUNTS.T), "is 4x3, but .* is 3x4: transpose it"),
        (lambda: Problem(SYSTEM, COUNTS * 1j), "real numbers"),
        (lambda: Problem(SYSTEM, [[1, 2], [3]]), "differ in length"),
        (lambda: Problem(SYSTEM, COUNTS, background=-1), "the background is negative"),
        (lambda: Problem(SYSTEM, COUNTS, background=np.ones(3)), "the background is 3, but"),
        (lambda: Problem(SYSTEM, COUNTS, efficiency=0), "every efficiency is 0"),
        (lambda: checked_image(SYSTEM, COUNTS), "the image is 3x4"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize("scale", [0, 0.096 / 0.15, 1, 3])
def test_real_attenuation_maps_pass(scale):
    check_attenuation_scale(scale * HEAD)
    np.testing.assert_array_equal(ParallelBeam(GEOMETRY, scale * HEAD).attenuation, scale * HEAD)


def test_a_problem_keeps_its_own_copy():
    counts = COUNTS / 2
    problem = Problem(SYSTEM, counts, background=0.5, efficiency=[1, 0, 2, 1])
    counts[:] = -1
    np.testing.assert_array_equal(problem.counts, COUNTS / 2)
    np.testing.assert_array_equal(problem.efficiency, [[1, 0, 2, 1]] * 3)
    assert problem.background.shape == ()
    assert not problem.counts.flags.writeable


@pytest.mark.parametrize("shape", [(1, 1, 4), (3, 1, 4), (1, 2, 4), (3, 2, 4)])
def test_a_volumes_background_may_leave_out_the_views_or_the_slices(shape):
    given = np.random.default_rng(0).random(shape)
    problem = Problem(VOLUME, np.ones((3, 2, 4)), background=given.squeeze())
    np.testing.assert_array_equal(problem.background, np.broadcast_to(given, (3, 2, 4)))


def test_a_blur_with_a_radius_for_each_view_can_be_a_key():
    assert len({Blur(4, 0.05, np.array([90, 95])), Blur(4, 0.05, (90.0, 95.0))}) == 1


def test_one_length_is_a_row():
    assert Problem(Identity(5), np.arange(5)).counts.shape == (1, 5)


def test_views_turn_either_way():
    clockwise = Geometry(8, 4, 8, arc=180, start_angle=30, direction="cw")
    np.testing.assert_array_equal(view_angles(clockwise), [30, 345, 300, 255])


def test_a_constant_blur_needs_no_real_radius():
    near, far = (ParallelBeam(GEOMETRY, blur=Blur(4, 0, radius)) for radius in (1, 200))
    np.testing.assert_array_equal(operator(near).forward(HEAD), operator(far).forward(HEAD))
