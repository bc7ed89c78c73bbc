"""The fit check's false alarms and detections, on random bodies: `fit_figures.py [SEED [SCANS]]`.

The scans come from stepping along rays through random ellipses, with no code of the projector's.
"""

import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from random_scans import Body, photograph
from scipy import ndimage

from dapsim.algorithms import Geometry, ParallelBeam
from dapsim.algorithms.em.diagnosis import diagnose_slices


def troubles(rng, mean):
    """Counts that are no fault of the geometry, with some expected total."""
    views, bins = mean.shape

    def drawn(mean, total=None):
        return rng.poisson(mean * (total or 10 ** rng.uniform(4, 6.5)) / mean.sum()).astype(float)

    yield "plain", drawn(mean)
    yield "100 to 3,000 counts", drawn(mean, 10 ** rng.uniform(2, 3.5))
    yield "10^10 counts", drawn(mean, 1e10)
    yield "scaled", drawn(mean) * 10 ** rng.uniform(-4, 4)
    randoms = drawn(mean).mean() * np.ones_like(mean)
    prompts = drawn(mean + mean.mean(), 2 * randoms.sum())
    factors = rng.uniform(0.7, 1.4, bins)
    corrected = (rng.poisson(factors * prompts) - rng.poisson(factors * randoms)) / factors
    yield "precorrected and clipped", np.maximum(corrected, 0)
    yield "smoothed", ndimage.gaussian_filter1d(drawn(mean), 1.5, axis=1)
    scatter = ndimage.gaussian_filter1d(mean, bins / 8, axis=1, mode="constant")
    yield "scatter", drawn(mean + 0.5 * scatter + 0.05 * mean.mean())
    yield "truncation", drawn(mean[:, bins // 5 : -(bins // 5)])
    yield "decay", drawn(mean * np.linspace(1, 0.8, views)[:, None])
    yield "a dead bin", drawn(mean * (np.arange(bins) != rng.integers(bins)))


def judged(counts, body, pet, mapped, **geometry):
    views, bins = counts.shape
    layout = Geometry(len(body.mu), views, bins, pixel_size=body.pixel_size, **geometry)
    camera = ParallelBeam(layout, modality="pet" if pet else "spect")
    maps = body.mu[None] if mapped else None
    return diagnose_slices(camera, counts[:, None], np.array(0.0), np.array(1.0), maps)


def main(seed=2000, scans=100):
    rng = np.random.default_rng(seed)
    alarms, faults, seconds = defaultdict(Counter), defaultdict(Counter), []
    for scan in range(scans):
        body = Body.random(rng, size := int(rng.choice([48, 64, 96])))
        views, arc = int(rng.choice([32, 45, 60, 64, 90, 120])), int(rng.choice([180, 360]))
        pet, mapped = rng.random() < 0.25, rng.random() < 0.5
        degrees = np.arange(views) * arc / views
        mean = photograph(body, degrees, pet=pet)
        for name, counts in troubles(rng, mean):
            start = time.process_time()
            verdict = judged(counts, body, pet, mapped, arc=arc)
            seconds.append(time.process_time() - start)
            alarm = verdict and not verdict.consistent
            alarms[name][
                "refused" if alarm and verdict.would_fit else "warned" if alarm else "passed"
            ] += 1
            if alarm:
                print(f"scan {scan}, {name}, arc {arc}, {pet=}, {mapped=}: {verdict}")

        counts = rng.poisson(mean * 10 ** rng.uniform(4.5, 6) / mean.sum()).astype(float)
        offset = rng.choice([-1, 1]) * rng.uniform(0.03, 0.1) * size
        cases = [
            (f"{arc} degrees read as {540 - arc}", counts, {"arc": 540 - arc}, {"arc": arc}),
            ("transposed", counts.T, {"arc": arc}, {"axes": "bin,view"}),
            (
                f"offset, over {arc}",
                counts,
                {"arc": arc, "center_offset": offset},
                {"center_offset": 0},
            ),
        ]
        if not pet:
            name = f"direction, with {'a' if mapped else 'no'} map"
            cases.append((name, counts, {"arc": arc, "direction": "cw"}, {"direction": "ccw"}))
        for name, counts, geometry, truth in cases:
            verdict = judged(counts, body, pet, mapped, **geometry)
            found = dict(verdict.would_fit)
            if abs(found.get("center_offset", np.inf)) < 0.02 * size:
                found["center_offset"] = 0
            outcome = "named" if found == truth else "misnamed" if found else "warned"
            faults[name]["missed" if verdict.consistent else outcome] += 1
            if outcome == "misnamed":
                print(f"scan {scan}, {name}, {pet=}, {mapped=}: {verdict}")
    for name, outcomes in [*alarms.items(), *sorted(faults.items())]:
        print(f"{name:28}", dict(outcomes.most_common()))
    print(
        "CPU ms for a sound scan: median, mean, most",
        np.round(1e3 * np.array([np.median(seconds), np.mean(seconds), max(seconds)]), 1),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
