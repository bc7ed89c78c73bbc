"""Prints the figures in docs/projector.md: python tests/benchmarks/projector_figures.py"""

import itertools
import sys
from collections import Counter
from pathlib import Path

import numpy as np

from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Blur, Geometry, ParallelBeam
from dapsim.algorithms.reference.systems import operator
from dapsim.algorithms.sampling import sampling
from dapsim.algorithms.solve import estimate, reconstruct
from dapsim.algorithms.systems import project
from dapsim.scenarios import phantoms

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
import rays

BLUR = Blur(4, 0.05, 150)


def ellipses():
    cases = {"one": 1, "four": 4}
    for (name, count), size in itertools.product(cases.items(), (64, 128, 256)):
        geometry, shapes = Geometry(size, size, 3 * size // 2), phantoms.ELLIPSES[:count]
        found = project(ParallelBeam(geometry), phantoms.ellipses(size, shapes).activity)
        error = rays.relative(found, phantoms.ellipse_integrals(geometry, shapes))
        print(f"ellipses: {name}, {size}x{size}: {error:.3%}")


def attenuation():
    for modality in ("spect", "pet"):
        errors = []
        for size, *turn in itertools.product((63, 64), (0, 45, 100), ("cw", "ccw"), (0, 1.3, -2.5)):
            geometry = Geometry(size, 12, 72, 360, *turn, pixel_size=4)
            system = ParallelBeam(geometry, rays.at_pixels(rays.absorber, size), modality=modality)
            found = project(system, rays.at_pixels(rays.source, size))
            errors += map(rays.relative, found, rays.ray_integrals(geometry, modality))
        print(f"{modality} attenuation, worst of {len(errors)} views: {max(errors):.2%}")


def widths():
    """By the model's FWHM in pixels, for points all over the inscribed circle."""
    ratios = []
    blurs = (BLUR, Blur(6, 0.06, 200), Blur(5, 0.1, 140))
    for pixel, blur, row, col in itertools.product((2, 4), blurs, *[range(2, 64, 5)] * 2):
        if np.hypot(row - 31.5, col - 31.5) < 32:
            geometry = Geometry(64, 24, 96, pixel_size=pixel)
            ratios.append(rays.width_ratios(project, geometry, blur, row, col))
    added, whole, model = np.concatenate(ratios, axis=1)
    for low, high in itertools.pairwise((2, 3, 4, 6, 12)):
        kept = (low <= model) & (model < high)
        spans = (f"{r[kept].min() - 1:+.1%} to {r[kept].max() - 1:+.1%}" for r in (added, whole))
        print("FWHM {} to {} pixels: added width {}, whole width {}".format(low, high, *spans))


def iteration(blur, size=64, views=96, bins=64, pixel=4, machine="dap610", mapping="crinkle"):
    """The ledger of one iteration of Good's-roughness EM with attenuation."""
    geometry = Geometry(size, views, bins, pixel_size=pixel)
    system = ParallelBeam(geometry, phantoms.brain(size).attenuation, blur)
    one, two = (
        estimate(system, Method("good", 1, iterations=n), machine=machine, mapping=mapping).ledger
        for n in (1, 2)
    )
    return two - one


def cycles():
    for blur in (None, BLUR):
        ledger, parts = iteration(blur), Counter()
        for (section, kind), count in ledger.by(lambda a: (a.section, a.kind)).items():
            parts[section] += count
            parts[f"({kind})"] += count
        print(f"{blur}: {ledger.cycles:,} cycles, {ledger.seconds:.3f} s on dap610")
        print("\n".join(f"  {name:32}{count:12,}" for name, count in sorted(parts.items())))
    for blur, pixel in ((None, 4), (BLUR, 4), (Blur(4, 0.05, 128), 4), (Blur(6, 0.08, 250), 3)):
        plan = sampling(Geometry(64, 96, 64, pixel_size=pixel), blur)
        seconds = [
            f"{iteration(blur, bins=bins, pixel=pixel, mapping=mapping).seconds:.3f}"
            for mapping, bins in itertools.product(("crinkle", "sheet"), (64, 96))
        ]
        print(f"{blur}, {pixel} mm, {plan}; crinkle and sheet, 64 and 96 bins:", *seconds)
    for blur in (None, BLUR):
        bits = iteration(blur, 256, 256, 384, 1, "dap510").memory.bits
        print(f"256x256, 256 views, {blur}: {bits:,} bits per PE on dap510")


def agreement():
    activity, attenuation, pixel = phantoms.brain(64)
    system = ParallelBeam(Geometry(64, 64, 96, pixel_size=pixel), attenuation, BLUR)
    error = rays.relative(project(system, activity), operator(system).forward(activity))
    problem, _ = phantoms.simulate(system, activity, 3e5)
    check = reconstruct(problem, Method("none", iterations=20), check=True).check_error
    print(f"array against reference: projection {error:.1e}, 20 ML-EM iterations {check:.1e}")


if __name__ == "__main__":
    for figure in (ellipses, attenuation, widths, agreement, cycles):
        figure()
