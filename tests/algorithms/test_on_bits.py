"""A whole reconstruction, run as microcode."""

import numpy as np

import dapsim as dap
from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Geometry, ParallelBeam
from dapsim.scenarios.phantoms import phantom, simulate


def test_the_bit_engine_reconstructs_as_the_fast_engine_does():
    brain = phantom("brain", 64)
    geometry = Geometry(64, 64, 64, pixel_size=brain.pixel_size)
    problem, _ = simulate(ParallelBeam(geometry, brain.attenuation), brain.activity, counts=3e5)
    method = Method(penalty="divergence", weight=1.0, iterations=10)
    array = dap.Array(engine="bits")
    fast, bits = reconstruct(problem, method), reconstruct(problem, method, array=array)
    assert np.abs(bits.image - fast.image).max() < 1e-5 * fast.image.max()
    assert array.executed_cycles == bits.ledger.cycles == fast.ledger.cycles
