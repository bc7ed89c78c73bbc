import numpy as np
import pytest
from radar_scenes import decibel_error, scenes, speckle, stripes, texture
from scipy import optimize

import dapsim as dap
from dapsim.algorithms import denoise, tradeoff
from dapsim.algorithms.radar import default_weight, second_pass, tiles
from dapsim.algorithms.solve import relative_error

PENALTIES = ["contrast", "divergence"]


@pytest.fixture(scope="module")
def array():
    return dap.Array()


@pytest.fixture(scope="module")
def z():
    return scenes(48)["fields"] * speckle((48, 48))


def objective(x, z, penalty, weight, floor):
    """The formulas of docs/radar.md, for a free boundary."""
    v = x + floor if penalty == "contrast" else x
    a = np.concatenate([v[1:].ravel(), v[:, 1:].ravel()])
    b = np.concatenate([v[:-1].ravel(), v[:, :-1].ravel()])
    if penalty == "contrast":
        edges = np.sqrt((a - b) ** 2 / (a**2 + b**2) + 0.07**2) - 0.07
    else:
        edges = (a - b) * np.log(a / b)
    return -np.sum(np.log(x + floor) + z / (x + floor)) - weight * edges.sum()


@pytest.mark.parametrize(
    ("penalty", "weight", "floor"),
    [("contrast", 3, 0), ("divergence", 0.5, 0), ("divergence", 0.5, 1)],
)
def test_the_limit_is_scipys_optimum(array, penalty, weight, floor):
    z = (np.linspace(2, 8, 9) + floor) * speckle((7, 9))
    best = optimize.minimize(
        lambda u: -objective(np.exp(u).reshape(z.shape), z, penalty, weight, floor),
        np.full(z.size, np.log(z.mean())),
        jac="3-point",
    )
    options = {"penalty": penalty, "weight": weight, "noise_floor": floor, "keep_intensity": False}
    result = denoise(z, **options, iterations=400, array=array)
    assert relative_error(result.image, np.exp(best.x).reshape(z.shape)) < 1e-4
    assert result.objective[-1] == pytest.approx(-best.fun + np.sum(1 + np.log(z)), rel=1e-5)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("boundary", ["free", "periodic"])
@pytest.mark.parametrize("weight", [1e-6, 1e-2, 3, 1e4])
def test_the_solvers_agree_and_the_objective_never_falls(array, z, penalty, boundary, weight):
    holed = z[:21, :30].copy()
    holed[5:9, 7], holed[15, 15] = np.nan, 0
    options = {"penalty": penalty, "boundary": boundary, "weight": weight, "noise_floor": 0.3}
    result = denoise(holed, **options, iterations=100, array=array, check=True)
    exact = denoise(holed, **options, iterations=100, solver="reference")
    assert result.check_error < 1e-4
    assert exact.ledger is None
    assert np.diff(exact.objective).min() > -1e-10 * (1 + abs(exact.objective).max())
    assert result.objective == pytest.approx(exact.objective, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_with_no_weight_the_estimate_is_the_data_less_the_floor(array, z, penalty):
    result = denoise(z, penalty=penalty, weight=0, noise_floor=0.5, array=array)
    assert result.image == pytest.approx(np.maximum(z - 0.5, 0), rel=1e-2, abs=1e-2)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_the_bit_engine_gives_the_same_image_and_cycles(z, penalty):
    fast, bits = (
        denoise(z[:20, :20], penalty=penalty, weight=2, iterations=3, array=dap.Array(engine=name))
        for name in ("fast", "bits")
    )
    assert relative_error(bits.image, fast.image) < 1e-4
    assert bits.ledger.cycles == fast.ledger.cycles


@pytest.mark.parametrize("weight", [0.01, 2, 30])
def test_the_second_pass_solves_the_equation_of_the_manual(array, z, weight):
    z = z[:12, :14]
    m = denoise(z, weight=weight, keep_intensity=False, array=array).image.ravel()
    system, index = np.diag(m**0.75), np.arange(z.size).reshape(z.shape)
    for first, second in ((index[1:], index[:-1]), (index[:, 1:], index[:, :-1])):
        for pair in zip(first.flat, second.flat, strict=True):
            a, b = m[list(pair)]
            tie = 30 * weight * (min(a, b) / (1 + (a - b) ** 2 / (a * b * 0.04**2))) ** 0.75
            system[np.ix_(pair, pair)] += [[tie, -tie], [-tie, tie]]
    exact = m**0.75 * np.linalg.solve(system, z.ravel())
    assert denoise(z, weight=weight, array=array).image.ravel() == pytest.approx(exact, rel=3e-3)


def test_bright_stripes_keep_their_intensity_and_the_search_is_booked_apart(array):
    truth = stripes(128, 8)
    z = truth * speckle(truth.shape, seed=3)
    result = denoise(z, array=array)
    assert result.image[truth == 4].mean() > 3.7
    assert result.intensity_kept == pytest.approx(result.image.sum() / z.sum())
    before = array.ledger
    given = denoise(z, weight=result.method.weight, array=array)
    assert np.array_equal(given.image, result.image)
    assert given.search_cycles is None
    assert result.ledger.cycles - result.search_cycles == (array.ledger - before).cycles
    assert result.ledger.by_section["second pass"] == given.ledger.by_section["second pass"] > 0


def test_cycles_can_be_counted_without_data(array, z):
    counted, run = (
        denoise(z, weight=2, iterations=2, array=a) for a in (dap.Array(engine="count"), array)
    )
    assert counted.ledger.cycles == run.ledger.cycles


def test_the_second_pass_fits_wherever_the_first_does():
    both, first = (
        denoise(np.ones((256, 256)), weight=2, iterations=1, keep_intensity=keep, array=array)
        for keep, array in ((True, dap.Array(engine="count")), (False, dap.Array(engine="count")))
    )
    assert both.ledger.memory.bits == first.ledger.memory.bits


def test_ctrl_c_in_the_second_pass_keeps_the_first(array, z, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    first = denoise(z, weight=2, keep_intensity=False, array=array)
    monkeypatch.setattr(second_pass, "restore_intensity", interrupt)
    result = denoise(z, weight=2, array=array)
    assert result.stop_reason == "interrupted"
    assert np.array_equal(result.image, first.image)


@pytest.mark.parametrize("scene", ["flat", "fields"])
def test_resampled_speckle_is_removed(array, scene):
    truth = scenes(64).get(scene, np.ones((64, 64)))
    z, truth = (np.kron(a, np.ones((2, 2))) for a in (truth * speckle(truth.shape, seed=3), truth))
    assert decibel_error(denoise(z, array=array).image, truth) < (1 if scene == "flat" else 1.3)


@pytest.mark.parametrize("looks", [None, 7])
def test_texture_under_multi_look_speckle_is_kept(array, looks):
    truth = texture(128, 1.2, 0.5, seed=8)
    z = truth * speckle(truth.shape, 0.3, looks=7)
    others = (denoise(z, weight=w, array=array).image for w in np.geomspace(0.25, 1, 5))
    error = decibel_error(denoise(z, looks=looks, array=array).image, truth)
    assert error < 1.1 * min(decibel_error(x, truth) for x in others)
    assert error < 0.7 * decibel_error(z, truth)


def test_a_dark_river_in_whole_numbers_is_smoothed_like_the_land(array):
    land = np.ones((128, 128))
    land[50:80] = 0.003
    levels = np.round(8 * np.sqrt(land * speckle(land.shape)))
    image = denoise(levels, kind="amplitude", array=array).image
    assert decibel_error(image[54:76], np.mean(levels[50:80] ** 2)) < 1
    assert decibel_error(image[:46], 64) < 1


@pytest.mark.parametrize(("looks", "noise"), [(1, 0.02), (1, 2), (5, 2)])
def test_subtracted_noise_gives_the_image_that_a_noise_floor_gives(array, looks, noise):
    truth = np.where(np.arange(128) < 64, 0.5, 4) * np.ones((128, 1))
    z = (truth + noise) * speckle(truth.shape, looks=looks)
    result = denoise(z - noise, array=array)
    assert result.image.sum() == pytest.approx(np.sum(z - noise), rel=0.01)
    assert result.image[:, :56].mean() == pytest.approx(0.5, rel=0.1)
    with_floor = denoise(z, noise_floor=noise, array=array).image
    assert relative_error(result.image, truth) < 1.15 * relative_error(with_floor, truth)
    assert any("after subtracting noise" in note for note in result.notes)


@pytest.mark.parametrize("correlation", [0, 0.4])
@pytest.mark.parametrize("scene", ["fields", "hills", "forest", "town"])
def test_the_default_weight_is_near_the_best(array, scene, correlation):
    truth = scenes(128)[scene]
    z = truth * speckle(truth.shape, correlation)
    chosen = denoise(z, array=array)
    others = (denoise(z, weight=w, array=array).image for w in np.geomspace(1, 6, 7))
    assert decibel_error(chosen.image, truth) < 1.1 * min(decibel_error(x, truth) for x in others)
    assert chosen.image.sum() == pytest.approx(z.sum(), rel=0.002)
    assert chosen.stop_reason == "converged"
    assert any("least estimated risk" in note for note in chosen.notes)


@pytest.mark.parametrize(
    ("weight", "decibels", "kept"), [(2, 20, 0.8), (2, 30, 0.97), (10, 27, 0.85), (2, 90, 0.999)]
)
def test_a_bright_target_keeps_its_intensity_and_has_no_glow(array, z, weight, decibels, kept):
    z = z.copy()
    background = denoise(z, weight=weight, array=array).image
    z[20, 20] = background[20, 20] * 10 ** (decibels / 10)
    image = denoise(z, weight=weight, array=array).image
    assert kept < image[20, 20] / z[20, 20] < 1.001
    assert image[20, 22] < 1.5 * background[20, 22]


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("fill", [0, np.nan, -9999])
def test_a_border_stays_no_data_and_changes_nothing_inside(array, z, penalty, fill):
    options = {"penalty": penalty, "weight": 2, "no_data": -9999, "array": array}
    framed = denoise(np.pad(z, 4, constant_values=fill), **options).image
    assert np.isnan(framed).sum() == 56**2 - 48**2
    assert framed[4:-4, 4:-4] == pytest.approx(denoise(z, **options).image, rel=1e-3)


@pytest.mark.parametrize("place", [(20, 20), (0, 20), (0, 0)])
def test_a_lone_zero_is_a_sample(array, place):
    z = speckle((48, 48))
    z[place] = 0
    image = denoise(z, array=array).image
    assert 0.5 < image.min() <= image.max() < 2


def test_winnipeg_has_one_answer(shared_data, array):
    c = np.load(shared_data / "radar" / "winnipeg.npy")
    first = denoise(c, array=array)
    assert np.array_equal(np.isnan(first.image), c == 0)
    z = abs(c) ** 2
    assert np.nansum(first.image) == pytest.approx(z.sum(), rel=0.002)
    with np.errstate(divide="ignore"):
        forms = [(abs(c), "amplitude", 1), (z, "intensity", 1), (10 * np.log10(z), "db", 1)]
    forms += [(z * 1e-6, None, 1e-6), (z * 1e6, None, 1e6), (c * 1e6, None, 1e12)]
    for image, kind, scale in forms:
        other = denoise(image, kind=kind, array=array).image / scale
        assert relative_error(other, first.image) < 1e-4
        np.testing.assert_allclose(other, first.image, rtol=1e-2)


def test_the_divergence_default_follows_the_scale_and_shows_its_bias(array, z):
    small, large = (denoise(z * s, penalty="divergence", array=array) for s in (1e-20, 1e20))
    assert small.method.weight == pytest.approx(large.method.weight * 1e40)
    x, weight = large.image, large.method.weight
    penalty = (
        objective(x, x, "divergence", 0, 0) - objective(x, x, "divergence", weight, 0)
    ) / x.size
    assert large.mean_ratio == pytest.approx(1 + penalty, abs=0.01)


def test_tiles_leave_no_seams(array, monkeypatch):
    truth = scenes(200)["hills"][:150]
    z = truth * speckle(truth.shape)
    whole = denoise(z, weight=2, iterations=60, array=array)
    monkeypatch.setattr(tiles, "SIDE", 128)
    tiled = denoise(z, weight=2, iterations=60, array=array, check=True)
    assert "solved in 6 tiles that overlap by 64 pixels" in tiled.notes
    assert tiled.image == pytest.approx(whole.image, rel=1e-3)
    assert tiled.check_error < 1e-4

    def interrupt(step):
        if step.iteration == 70:
            raise KeyboardInterrupt

    part = denoise(z, weight=2, iterations=60, array=array, callback=interrupt)
    assert part.stop_reason == "interrupted"
    assert np.array_equal(part.image[:60, :60], tiled.image[:60, :60])
    assert np.isnan(part.image[-1, -1])


@pytest.mark.parametrize("shape", [(1, 769), (769, 1473), (5000, 2177)])
def test_tiles_decide_each_pixel_once(shape):
    decided = np.zeros(shape, np.int8)
    for tile in tiles.cover(shape):
        assert max(decided[tile.window].shape) < tiles.SIDE + 16
        decided[tile.window][tile.within] += 1
    assert (decided == 1).all()


def test_the_sample_of_a_large_image_finds_its_data():
    z = np.full((500, 500), np.nan)
    z[485:, 490:] = 1
    assert np.nansum(default_weight.sample(z)) == 150
    ramp = default_weight.sample(np.ones((800, 1)) * np.arange(1, 1281))
    assert ramp.size < 110_000
    assert np.nanmean(ramp) == pytest.approx(640, rel=0.2)


def test_a_curve_is_concave_with_its_corner_inside(array, z):
    curve = tradeoff(z, np.geomspace(0.01, 100, 9), penalty="divergence", array=array)
    assert (curve.weights[:-1] < curve.slopes).all()
    assert (curve.slopes < curve.weights[1:]).all()
    chord = np.ptp(curve.likelihood) / np.ptp(curve.roughness)
    assert curve.slopes[curve.corner - 1] < chord < curve.slopes[curve.corner]


@pytest.mark.parametrize("shape", [(1, 2), (1, 300), (300, 1), (3, 3), (40, 40)])
def test_a_constant_image_of_any_shape_stays_as_it_is(array, shape):
    assert denoise(np.full(shape, 7), array=array).image == pytest.approx(7, rel=1e-4)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((4, 4)), {}, "no data"),
        (np.full((4, 4), np.nan), {}, "no data"),
        (-np.eye(4), {}, "4 values are negative.*--kind db"),
        ([[1, 2, -0.1]], {"kind": "amplitude"}, "which no amplitude is"),
        ([[1, 2]], {"looks": 0}, "number of looks"),
        ([[1, 2]], {"looks": np.nan}, "number of looks"),
        ([[1, 2]], {"penalty": "divergence", "keep_intensity": True}, "contrast penalty only"),
        (np.ones((4, 4, 3)), {}, "one band"),
        ([[1, 2], [3]], {}, "one 2-D array"),
        (np.broadcast_to(1.0, (20_000, 20_000)), {}, "limit"),
        ([[1.0]], {}, "one pixel"),
        ([[1, 2, np.inf]], {}, "infinite"),
        ([[1, 2, 3e38]], {}, "--no-data"),
        ([[1, 2j]], {"kind": "amplitude"}, "is complex"),
        ([[1, 2]], {"kind": "complex"}, "is real"),
        ([[1, 2]], {"kind": "amplitud"}, "did you mean 'amplitude'"),
        ([[1, 2]], {"noise_floor": -25}, "linear intensity"),
        ([[1, 2]], {"noise_floor": 3}, "brightest"),
        ([[1, 2]], {"penalty": "good"}, "radar penalty"),
        ([[1, 2]], {"weight": 1e30}, "nothing of the data"),
        ([[1, 2]], {"precision": 16}, "24 bits"),
        (np.ones((2, 800)), {"boundary": "periodic"}, "free boundary"),
    ],
)
def test_bad_input_is_refused_by_name(image, options, message):
    with pytest.raises(dap.InputError, match=message):
        denoise(image, **options)
