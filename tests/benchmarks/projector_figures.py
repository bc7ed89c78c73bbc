"""Prints the figures in docs/projector.md: python tests/benchmarks/projector_figures.py"""

import itertools
import sys
from pathlib import Path

import numpy as np

import dapsim as dap
from dapsim.algorithms.em.reconstruct import estimate, reconstruct
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Blur, Geometry, ParallelBeam, Problem
from dapsim.algorithms.reference.systems import operator
from dapsim.algorithms.systems import back, forward, load_system, project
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


def iteration(blur=None, attenuated=True, size=64, views=96, bins=64, pixel=4, machine="dap610"):
    """The ledger of one iteration of Good's-roughness EM."""
    attenuation = phantoms.brain(size).attenuation if attenuated else None
    system = ParallelBeam(Geometry(size, views, bins, pixel_size=pixel), attenuation, blur)
    one, two = (estimate(system, Method("good", 1, iterations=n), machine=machine) for n in (1, 2))
    return two.ledger - one.ledger


def part(account):
    if account.section.endswith(("rebin", "knots", "blur")):
        return account.section.rpartition("/")[2]
    if not account.section.endswith("project"):
        return "EM and objective"
    return {"communication": "shear", "reduction": "column sums"}.get(account.kind, "weights")


def cycles():
    for blur, attenuated in ((None, False), (None, True), (BLUR, True)):
        ledger = iteration(blur, attenuated)
        print(f"{blur}, attenuation {attenuated}: {ledger.cycles:,} cycles, {ledger.seconds:.3f} s")
        print("\n".join(f"  {name:20}{count:12,}" for name, count in ledger.by(part).items()))
    for slope in (0, 0.025, 0.05, 0.075, 0.1):
        seconds = [iteration(Blur(4, slope, radius)).seconds for radius in (130, 200, 300)]
        print(f"slope {slope}, radius 130 to 300 mm: {min(seconds):.2f} to {max(seconds):.2f} s")
    for blur, views in ((None, 256), (BLUR, 128), (BLUR, 256)):
        bits = iteration(blur, True, 256, views, 384, 1, "dap510").memory.bits
        print(f"256x256, {views} views, {blur}: {bits:,} bits per PE on dap510")


def stir():
    folder = Path(__file__).parents[3] / "shared" / "data" / "stir_spect"
    if folder.is_dir():
        counts = np.fromfile(folder / "input.s", "<f4").reshape(120, 64, 128)[:, 32]
        problem = Problem(ParallelBeam(Geometry(128, 120, 128, direction="cw")), counts)
        image = reconstruct(problem, Method("none", iterations=20)).image
        error = rays.relative(image, np.load(folder / "stir_mlem20_slice32.npy"))
        print(f"20 ML-EM iterations against STIR's: {error:.2%}")


def agreement():
    activity, attenuation, pixel = phantoms.brain(64)
    system = ParallelBeam(Geometry(64, 64, 96, pixel_size=pixel), attenuation, BLUR)
    error = rays.relative(project(system, activity), operator(system).forward(activity))
    array, image = dap.Array(), activity.astype(np.float32)
    data = np.random.default_rng(0).random(system.data_shape, np.float32)
    loaded = load_system(array, system)
    there = np.vdot(forward(loaded, array.load(image)).read().astype(float), data)
    home = np.vdot(back(loaded, array.load(data)).read().astype(float), image)
    print(f"array against reference {error:.1e}, adjoint test {abs(there / home - 1):.1e}")


if __name__ == "__main__":
    for figure in (ellipses, attenuation, widths, agreement, stir, cycles):
        figure()
