"""Whole programs give the fast engine's results and ledger, with one wait an iteration."""

import numpy as np
import pytest

import dapsim as dap
from dapsim.algorithms import Blur, Geometry, Method, ParallelBeam, reconstruct
from dapsim.scenarios import cli, phantoms

pytest.importorskip("jax")
from dapsim.gpu import device


def scan(slices=None):
    activity, attenuation, pixel = phantoms.brain(12)[:3]
    if slices:
        taper = np.linspace(1, 0.5, slices)[:, None, None]
        activity, attenuation = activity * taper, attenuation * taper
    geometry = Geometry(12, 10, 14, pixel_size=pixel, slices=slices)
    system = ParallelBeam(geometry, attenuation, Blur(12, 0.02, 200) if slices else None)
    return phantoms.simulate(system, activity, 1e5)[0]


@pytest.mark.parametrize(("slices", "penalty"), [(None, "divergence"), (3, "none")])
def test_reconstructions_agree(slices, penalty, monkeypatch):
    problem, method = scan(slices), Method(penalty, 1 if penalty != "none" else None, iterations=6)
    waits, seen, results = [], [], []
    monkeypatch.setattr(device, "wait", waits.append)
    for engine in "fast", "gpu":
        array = dap.Array(engine=engine)
        results.append(
            reconstruct(problem, method, array=array, callback=lambda _: seen.append(len(waits)))
        )
    fast, gpu = results
    np.testing.assert_allclose(gpu.image, fast.image, atol=1e-4 * fast.image.max())
    np.testing.assert_allclose(gpu.objective, fast.objective, rtol=1e-4)
    assert gpu.ledger.entries == fast.ledger.entries
    assert np.diff(seen[6:]).tolist() == [1] * 5


def test_a_command_takes_the_engine(tmp_path):
    np.save(tmp_path / "body.npy", phantoms.brain(12).activity)
    for engine in "fast", "gpu":
        line = f"project {tmp_path}/body.npy --views 8 --engine {engine} --out {tmp_path}/{engine}"
        assert cli.main([*line.split(), "--quiet"]) == 0
    fast, gpu = (np.load(tmp_path / engine / "sinogram.npy") for engine in ("fast", "gpu"))
    np.testing.assert_allclose(gpu, fast, atol=1e-4 * fast.max())
