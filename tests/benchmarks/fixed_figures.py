"""The figures for `precision="fixed"`: python tests/benchmarks/fixed_figures.py [SECTION ...]"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_dilation

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from clock import per_iteration
from rays import relative, torso
from spoiled_scans import pet_scan

from dapsim.algorithms.em.reconstruct import estimate, reconstruct
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Blur, Geometry, ParallelBeam, Problem
from dapsim.display import table_text
from dapsim.scenarios.phantoms import brain, simulate

BLUR = Blur(4, 0.05, 150)
PHYSICS = {"neither": (False, None), "attenuation": (True, None), "and blur": (True, BLUR)}
RODS = Path(__file__).parents[3] / "shared" / "data" / "stir_spect" / "input.s"


def uniform(size, views, slices, attenuated, blur):
    shape = (slices, size, size) if slices else (size, size)
    geometry = Geometry(size, views, size, pixel_size=256 / size, slices=slices)
    return ParallelBeam(geometry, np.full(shape, 0.15) if attenuated else None, blur)


def cycles():
    """An iteration of GEM in fixed point: seconds, and how many times fewer than in 32 bits."""
    for machine, size, views, slices in (
        ("dap510", 32, 32, None),
        ("dap510", 64, 64, None),
        ("dap510", 128, 120, None),
        ("dap610", 64, 96, None),
        ("dap610", 64, 96, 64),
    ):
        row = {"machine": machine, "size": size, "views": views, "slices": slices}
        for name, physics in PHYSICS.items():
            system = uniform(size, views, slices, *physics)
            fixed, floats = (
                estimate(system, Method("good", 1, iterations=1, precision=word), machine=machine)
                for word in ("fixed", 32)
            )
            seconds = fixed.cycles_per_iteration / fixed.ledger.machine.clock_hz
            gain = floats.cycles_per_iteration / fixed.cycles_per_iteration
            row[name] = f"{seconds:.3g} s, {gain:.2f}x"
        yield row


def scan(size=64, slices=None, blur=None, spot=None, counts=3e5, stray=0, modality="spect"):
    """A problem, and the pixels that are away from its hot spot."""
    activity, mu, pixel = (*torso(size, slices), 320 / size) if slices else brain(size)
    near = np.zeros(activity.shape, bool)
    if spot:
        near[(slice(slices // 2, slices // 2 + 2) if slices else ...), 30:32, 21:23] = True
        activity = np.where(near, spot * activity[activity > 0].mean(), activity)
    geometry = Geometry(size, 96, size if slices else 96, pixel_size=pixel, slices=slices)
    system = ParallelBeam(geometry, mu, blur, modality)
    measured = simulate(system, activity, counts, stray)[0].counts
    return Problem(system, measured), ~binary_dilation(near, iterations=3)


def rods():
    rows, cols = np.ogrid[-63.5:64, -63.5:64]
    water = np.broadcast_to(0.15 * (np.hypot(rows, cols) < 32), (64, 128, 128))
    geometry = Geometry(128, 120, 128, direction="cw", pixel_size=3.32, slices=64)
    counts = np.fromfile(RODS, "<f4").reshape(geometry.data_shape)
    return Problem(ParallelBeam(geometry, water, BLUR), counts), water >= 0


SCANS = {
    "brain": scan,
    "with blur": lambda: scan(blur=BLUR, counts=3e6),
    "5,000 counts": lambda: scan(counts=5e3),
    "blur, 2% of stray counts": lambda: scan(blur=BLUR, stray=0.02),
    "100:1": lambda: scan(spot=100),
    "100:1, PET": lambda: scan(spot=100, modality="pet"),
    "PET, 50 cm wide": lambda: (pet_scan(brain(64).activity, 50, 1e7)[0], ...),
    "1,000:1": lambda: scan(spot=1000, counts=3e6),
    "10,000:1": lambda: scan(spot=10**4, counts=3e7),
    "torso 64x64x64, blur": lambda: scan(slices=64, blur=BLUR, counts=2e7),
    "torso, 100:1": lambda: scan(slices=64, blur=BLUR, spot=100, counts=2e7),
} | ({"STIR's rods": rods} if RODS.exists() else {})


def accuracy():
    """Per cent from the 32-bit image: in all (and away from the hot spot)."""
    methods = {
        "ML-EM, 30": Method("none", iterations=30),
        "GEM, 60": Method("divergence", iterations=60),
        "to convergence": Method("divergence"),
    }
    for name, make in SCANS.items():
        (problem, away), row = make(), {"scan": name}
        for column, method in methods.items():
            floats = reconstruct(problem, method, check_geometry=False)
            method = replace(method, weight=floats.method.weight, precision="fixed")
            fixed = reconstruct(problem, method, check_geometry=False)
            errors = (100 * relative(fixed.image[at], floats.image[at]) for at in (..., away))
            row[column] = "{:.2f} ({:.2f})".format(*errors)
        ending = f"{fixed.stop_reason}, {fixed.passes} passes for {floats.passes}"
        yield row | {"which": ending, "gain": floats.ledger.cycles / fixed.ledger.cycles}


def host():
    """The host's time for an iteration of ML-EM, over that in 32 bits."""
    for size, views, slices in ((64, 64, None), (256, 256, None), (64, 96, 64)):
        row = {"size": size, "slices": slices}
        for name, physics in PHYSICS.items():
            system = uniform(size, views, slices, *physics)
            problem = Problem(system, np.random.default_rng(0).poisson(20, system.data_shape))

            def seconds(word, problem=problem):
                method = Method("none", iterations=10**5, precision=word)
                return per_iteration(
                    lambda tick: reconstruct(problem, method, callback=tick, check_geometry=False)
                )

            row[name] = np.median([seconds("fixed") / seconds(32) for _ in range(3)])
        yield row


if __name__ == "__main__":
    for section in (cycles, accuracy, host):
        if section.__name__ in sys.argv or len(sys.argv) == 1:
            print(section.__doc__, table_text(list(section())), "", sep="\n", flush=True)
