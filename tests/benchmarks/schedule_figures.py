"""The figures in docs/convergence.md. Name sections to run only those; all take a few minutes.

`rods` needs ../shared/data and torch, and a quiet machine.
"""

import math
import sys
import tempfile
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from clock import SPECT, command, show  # it puts tests/support on the path
from objectives import optimum

import dapsim as dap
from dapsim.algorithms import (
    Blur,
    Geometry,
    Method,
    ParallelBeam,
    Problem,
    reconstruct,
    systems,
    with_defaults,
)
from dapsim.algorithms.solve import relative_error
from dapsim.scenarios import phantoms
from dapsim.scenarios.output import read_result

BLUR = Blur(4, 0.05, 220)


class Scan(NamedTuple):
    phantom: str
    size: int
    views: int
    counts: float  # in a slice
    penalty: str = "divergence"
    slices: int | None = None
    attenuated: bool = True
    blur: Blur | None = None
    background: float = 0
    arc: float = 360
    modality: str = "spect"

    def simulate(self):
        activity, attenuation, pixel = phantoms.phantom(self.phantom, self.size)[:3]
        if self.slices:  # the slice fades into its mirror image, and is dimmer at both ends
            z = np.linspace(0, 1, self.slices)[:, None, None]
            activity = np.where(z < 0.6, activity, activity[::-1]) * (0.2 + np.sin(np.pi * z))
            attenuation = np.broadcast_to(
                np.maximum(attenuation, attenuation[::-1]), activity.shape
            )
        shape = (self.size, self.views, self.size, self.arc)
        geometry = Geometry(*shape, pixel_size=pixel, slices=self.slices)
        attenuation = attenuation if self.attenuated else None
        system = ParallelBeam(geometry, attenuation, self.blur, self.modality)
        counts = self.counts * (self.slices or 1)
        return phantoms.simulate(system, activity, counts, self.background, seed=1)

    def __str__(self):
        sides = "x".join(map(str, [self.size] * 2 + [self.slices] * bool(self.slices)))
        traits = {
            "no attenuation": not self.attenuated,
            "blur": self.blur,
            "background": self.background,
            f"{self.arc} degrees": self.arc != 360,
            "PET": self.modality == "pet",
        }
        words = [f"{self.phantom} {sides}", f"{self.views} views", f"{self.counts:,.0f} counts"]
        return ", ".join([*words, *(name for name, has in traits.items() if has), self.penalty])


TUNED_ON = (
    Scan("brain", 64, 64, 3e5),
    Scan("brain", 64, 64, 5e3, attenuated=False),
    Scan("rods", 64, 64, 2e6, blur=BLUR),
    Scan("brain", 64, 64, 1e7, "good", blur=BLUR, background=0.2),
    Scan("brain", 64, 16, 2e5, "quadratic"),
    Scan("piecewise", 64, 48, 5e5, "huber", background=0.3, arc=180, modality="pet"),
    Scan("brain", 32, 32, 4e4, slices=12, blur=BLUR),
)
# These played no part in setting any constant. Keep it so.
HELD_OUT = (
    Scan("ellipses", 96, 120, 1e6, "good", background=0.1),
    Scan("ramp", 48, 60, 5e3, "relative-difference", arc=180),
    Scan("piecewise", 56, 90, 1e7, "quadratic", attenuated=False),
    Scan("rods", 72, 16, 1e5, background=0.25, blur=BLUR),
    Scan("ellipses", 64, 67, 4e5, "log-cosh", blur=BLUR),
    Scan("rods", 40, 48, 2e5, "good", slices=10, background=0.15, arc=180, modality="pet"),
    Scan("piecewise", 32, 40, 1e4, "relative-difference", slices=16, blur=BLUR, background=0.2),
)


class OnArray:
    """A system in 64 bits, for L-BFGS, which would wait long for the reference's."""

    def __init__(self, system):
        self.system, self.array = system, dap.Array(overcommit=True, threads=1)
        self.loaded = systems.load_system(self.array, system, dap.float64)

    def forward(self, image):
        held = self.array.load(systems.to_array_image(self.system, image), dap.float64)
        return systems.to_user_order(self.system, systems.forward(self.loaded, held).read())

    def back(self, data):
        held = self.array.load(systems.to_array_order(self.system, data), dap.float64)
        return systems.to_user_image(self.system, systems.back(self.loaded, held).read())


def solve(problem, method, callback=None):
    array = dap.Array(overcommit=True, threads=1)
    return reconstruct(problem, method, array=array, callback=callback, check_geometry=False)


def timed(problem, method):
    """A run, and the least CPU time of three. Each loads and prepares a new array."""
    times = []
    for _ in range(3):
        start = time.process_time()
        result = solve(problem, method)
        times.append(time.process_time() - start)
    return result, min(times)


def compare(scan):
    """The default run, and plain GEM stopped as soon as it is as near the optimum."""
    problem, _ = scan.simulate()
    method = with_defaults(Method(scan.penalty), [problem])
    best = optimum(problem, method, OnArray(problem.system))
    fast, fast_time = timed(problem, method)
    distance = relative_error(fast.image, best)
    own_rule = solve(problem, replace(method, schedule="shared"))

    course = []

    def is_as_near(step):
        course.append(relative_error(step.image(), best))
        return course[-1] <= distance

    count = solve(problem, replace(method, iterations=10_000), is_as_near).iterations
    gem, gem_time = timed(problem, replace(method, iterations=count))
    return {
        "scan": str(scan),
        "ending": fast.stop_reason,
        "off, %": 100 * distance,
        "bound, %": 100 * (fast.distance or math.inf),
        "passes": fast.passes,
        "GEM's": count,
        "GEM's to 1%": 1 + int(np.argmax(np.array(course) <= 0.01)),
        # Set-up makes one pass, and GEM also projects its first image.
        "fewer passes": (count + 1.5) / (fast.passes + 1),
        "fewer cycles": gem.ledger.cycles / fast.ledger.cycles,
        "less time": gem_time / fast_time,
        "GEM stops off, %": 100 * relative_error(own_rule.image, best),
    }


def scans(title, chosen):
    rows = []
    for scan in chosen:
        rows.append(compare(scan))
        print(f"done: {scan}", file=sys.stderr)
    ratios = ("fewer passes", "fewer cycles", "less time")
    means = {key: math.prod(row[key] for row in rows) ** (1 / len(rows)) for key in ratios}
    show(title, [*rows, dict.fromkeys(rows[0], "") | {"scan": "geometric mean"} | means])


def tuned():
    scans("Scans that the constants were set on", TUNED_ON)


def held_out():
    scans("Scans that were held out", HELD_OUT)


def annealing():
    rows = []
    cases = ("piecewise", 8e5, "weak-membrane"), ("piecewise", 1e5, "weak-membrane")
    for phantom, counts, penalty in (*cases, ("ramp", 8e5, "weak-plate")):
        scan = Scan(phantom, 64, 64, counts, penalty)
        problem, truth = scan.simulate()
        for name in ("shared", "fast"):
            result = solve(problem, Method(penalty, schedule=name))
            rows.append(
                {
                    "scan": str(scan),
                    "schedule": name,
                    "energy": round(result.energy),
                    "error": relative_error(result.image, truth),
                    "million cycles": round(result.ledger.cycles / 1e6),
                }
            )
    show("Deterministic annealing", rows)


def rods():
    """The whole command, in turns with the peer. Neither's first run counts."""
    from peer3d import Peer

    rows, cols = np.ogrid[-63.5:64, -63.5:64]
    water = np.broadcast_to(0.15 * (np.hypot(rows, cols) < 32), (64, 128, 128))
    geometry = Geometry(128, 120, 128, direction="cw", pixel_size=3.32, slices=64)
    counts = np.fromfile(SPECT / "input.s", "<f4").reshape(geometry.data_shape)
    problem = Problem(ParallelBeam(geometry, water, Blur(4, 0.05, 150)), counts)
    line = ["reconstruct", SPECT / "input.hs", "--attenuation", "water.npy", "--blur", "4,0.05"]
    found = []
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/water.npy", water)
        for _ in range(4):
            start = time.perf_counter()
            peer = Peer(problem)
            ready = time.perf_counter()
            for _ in range(8):
                peer.step()
            theirs = time.perf_counter() - ready
            time.sleep(0.3)  # so that the peer's threads have stopped spinning
            ours, _ = command(folder, *line, "--out", "rods", "--overwrite")
            record = read_result(f"{folder}/rods")
            found.append(
                {
                    "dapsim, s": ours,
                    **{key: record[key] for key in ("stop_reason", "passes")},
                    "the peer's 8 iterations, s": theirs,
                    "its set-up, s": ready - start,
                }
            )
    show("STIR's rods, from the file to the report", found[1:])


SECTIONS = (tuned, held_out, annealing, rods)

if __name__ == "__main__":
    for section in SECTIONS:
        if section.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section()
