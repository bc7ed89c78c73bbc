"""Volumes: one problem by default, or each slice alone, however many threads share the work."""

import signal
import threading
import time
from functools import partial

import numpy as np
import pytest

from dapsim import InputError
from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Blur, Geometry, ParallelBeam, Problem
from dapsim.scenarios.figures import pictures
from dapsim.scenarios.volume import SliceError, Volume, reconstruct_volume

RANDOM = np.random.default_rng(0)
GEOMETRY = Geometry(12, 10, 14, pixel_size=5)
CAMERA = ParallelBeam(GEOMETRY)
COUNTS = RANDOM.poisson(20, (10, 5, 14))
MAPS = RANDOM.uniform(0, 0.3, (5, 12, 12))

by_slices = partial(reconstruct_volume, independent_slices=True)
as_one = partial(reconstruct_volume, solver="reference")


def test_a_volume_is_one_problem():
    blur, method = Blur(8, 0.05, 60), Method("good", 1, iterations=3)
    volume = Volume(ParallelBeam(GEOMETRY, blur=blur), COUNTS, MAPS, background=2).spaced(7)
    geometry = Geometry(12, 10, 14, pixel_size=5, slices=5, slice_spacing=7)
    expected = reconstruct(
        Problem(ParallelBeam(geometry, MAPS, blur), COUNTS, 2), method, solver="reference"
    )
    steps = []
    done = as_one(volume, method, callback=lambda k, step: steps.append((k, step.image().shape)))
    np.testing.assert_allclose(done.whole.image, expected.image, rtol=1e-4)
    assert steps == [(None, MAPS.shape)] * 3 and not done.slices


def test_a_penalty_fills_in_a_dead_row_and_an_unfinished_slice_starts_afresh():
    counts, efficiency = np.repeat(COUNTS[:, :1], 5, axis=1).astype(float), np.ones((5, 14))
    counts[:, 2], efficiency[2] = np.nan, 0
    initial = np.ones(MAPS.shape)
    initial[3:] = np.nan
    method = Method("good", 1, iterations=25, initial=initial)
    whole = as_one(Volume(CAMERA, counts, efficiency=efficiency), method).whole
    np.testing.assert_allclose(whole.image.sum(axis=(1, 2)), whole.image[0].sum(), rtol=0.03)
    assert any("0 in slice 2" in note for note in whole.notes)


def test_a_volume_in_the_wrong_geometry_is_a_misfit():
    track = np.arange(24) - 11.5 - 7 * np.cos(np.arange(24)[:, None] * np.pi / 24 + 1)
    half_turn = np.repeat(100 * np.exp(-(track[:, None] ** 2) / 4), 2, axis=1)
    volume = Volume(ParallelBeam(Geometry(24, 24, 24)), half_turn)
    method = Method("none", tolerance=0.1)
    alone = reconstruct(volume.problem(), method, solver="reference")
    for result in (alone, as_one(volume, method).whole):
        assert (result.stop_reason, result.fit.geometry.would_fit) == ("misfit", {"arc": 180})


def test_each_slice_has_its_own_data():
    background, flood = RANDOM.uniform(0, 2, COUNTS.shape), RANDOM.uniform(1, 2, (5, 14))
    initial = RANDOM.uniform(1, 2, MAPS.shape)
    volume = Volume(CAMERA, COUNTS, MAPS, background, flood)
    whole = by_slices(volume, Method("none", iterations=4, initial=initial)).whole
    objective = 0
    for k in range(5):
        problem = Problem(ParallelBeam(GEOMETRY, MAPS[k]), COUNTS[:, k], background[:, k], flood[k])
        method = Method("none", iterations=4, initial=initial[k])
        alone = reconstruct(problem, method, solver="reference")
        np.testing.assert_allclose(whole.image[k], alone.image, rtol=1e-4)
        objective += alone.objective
    np.testing.assert_allclose(whole.objective, objective, rtol=1e-4)


def test_the_cost_does_not_depend_on_the_hosts_cores():
    volume, method = Volume(CAMERA, COUNTS, MAPS), Method("none", iterations=2)
    together = threading.Barrier(3, timeout=60)

    def meet(k, step):
        if k < 3:
            together.wait()

    one = by_slices(volume, method, workers=1).whole
    three = by_slices(volume, method, workers=3, callback=meet).whole
    np.testing.assert_array_equal(one.image, three.image)
    assert one.ledger.by_section == three.ledger.by_section
    assert one.ledger.memory.bits == three.ledger.memory.bits


def test_all_slices_share_one_default_weight():
    counts = COUNTS * np.array([0, 1e-35, 1, 5, 20])[:, None]
    done = by_slices(Volume(CAMERA, counts), Method(iterations=2))
    assert len({part.method.weight for part in done.slices.values()}) == 1
    assert np.isfinite(done.whole.image).all()


def test_ctrl_c_keeps_the_slices_so_far():
    def interrupt(k, step):
        if k == 1 and step.iteration == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        if k == 1:
            time.sleep(0.1)  # the main thread's turn

    method = Method("none", iterations=200)
    done = by_slices(Volume(CAMERA, COUNTS), method, workers=1, callback=interrupt)
    assert [part.stop_reason for part in done.slices.values()] == ["iterations", "interrupted"]
    assert done.whole.stop_reason == "interrupted"
    assert np.isfinite(done.whole.image[:2]).all() and np.isnan(done.whole.image[2:]).all()
    again = Method("none", iterations=1, initial=done.whole.image)
    assert np.isfinite(by_slices(Volume(CAMERA, COUNTS), again).whole.image).all()


def test_a_bad_slice_is_refused_before_any_work():
    maps = MAPS.copy()
    maps[4, 0, 0] = np.nan
    with pytest.raises(InputError, match=r"slice 4.*NaN"):
        by_slices(Volume(CAMERA, COUNTS, maps), callback=lambda *_: pytest.fail("began"))


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "infinite"), (-1, "negative"), (1e30, "range")]
)
def test_a_bad_initial_value_in_the_last_slice_is_refused_before_any_work(value, message):
    initial = np.ones(MAPS.shape)
    initial[4, 3, 3] = value
    with pytest.raises(InputError, match=f"slice 4.*initial image.*{message}"):
        by_slices(
            Volume(CAMERA, COUNTS),
            Method(initial=initial),
            callback=lambda *_: pytest.fail("began"),
        )


@pytest.mark.parametrize("k", [0, 4])
def test_a_slice_that_overflows_loses_no_other(k):
    method, efficiency = Method("none", iterations=3), np.ones((5, 14))
    sound = by_slices(Volume(CAMERA, COUNTS, efficiency=efficiency), method).whole.image
    efficiency[k] = 1e-38  # so its pixels would be above the largest 32-bit float
    with pytest.raises(SliceError, match=f"slice {k} failed: .*overflowed") as caught:
        by_slices(Volume(CAMERA, COUNTS, efficiency=efficiency), method)
    sound[k] = np.nan
    np.testing.assert_array_equal(caught.value.partial.whole.image, sound)
    assert f"slice {k} failed" in caught.value.partial.whole.facts["stop reason"]


def test_a_dead_detector_row_gives_an_empty_slice_and_a_note():
    method, efficiency = Method("none", iterations=3), np.ones((5, 14))
    sound = by_slices(Volume(CAMERA, COUNTS, None, 1, efficiency), method).whole
    efficiency[2] = 0
    whole = by_slices(Volume(CAMERA, COUNTS, None, 1, efficiency), method).whole
    sound.image[2] = 0
    np.testing.assert_array_equal(whole.image, sound.image)
    assert any("0 in slice 2" in note for note in whole.notes)
    assert whole.fit.counts == COUNTS.sum() - COUNTS[:, 2].sum()
    with pytest.raises(InputError, match="every efficiency is 0"):
        by_slices(Volume(CAMERA, COUNTS, efficiency=0))


def test_a_montage_crops_dark_margins_and_thins_a_long_volume():
    volume = np.zeros((300, 40, 40))
    volume[:, 16:24, 18:22] = 1
    axes = pictures.montage(volume, "title", "label").axes[0]
    assert [text.get_text() for text in axes.texts] == [str(k) for k in range(0, 300, 2)]
    assert axes.images[0].get_array().shape == (192, 208)
    assert axes.images[0].get_array().sum() == 150 * 32


def test_slices_that_fade_to_nothing_do_not_stop_a_volume():
    scales = 10.0 ** -np.arange(0, 30, 2)
    volume = Volume(CAMERA, COUNTS[:, :1] * scales[:, None])
    image = by_slices(volume, Method("none", iterations=3)).whole.image
    np.testing.assert_allclose(image, image[0] * scales[:, None, None], rtol=1e-4, atol=1e-12)
