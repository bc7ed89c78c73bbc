"""Prints the figures in docs/projector.md, or those that are named as arguments."""

import itertools
import sys
from pathlib import Path

import numpy as np

import dapsim as dap
from dapsim.algorithms.em.reconstruct import estimate, reconstruct
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Blur, Geometry, ParallelBeam, Problem
from dapsim.algorithms.reference.systems import operator
from dapsim.algorithms.systems import back, forward, load_system, project, to_array_image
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


def volume():
    """Against the brute-force sum, on an orbit whose radius runs from 120 to 180 mm."""
    activity, attenuation = rays.torso(64, 16)
    geometry = Geometry(64, 24, 72, 357, 45, "cw", 0.3, 4.4, slices=16, slice_spacing=3.5)
    for blur in (Blur(4, 0.05, 150 + 30 * np.cos(np.arange(24))), None):
        system = ParallelBeam(geometry, attenuation, blur)
        found, expected = project(system, activity), rays.ray_sums(system, activity)
        whole, worst = rays.relative(found, expected), max(map(rays.relative, found, expected))
        print(f"a volume, {'blurred' if blur else 'sharp'}: {whole:.2%}, worst view {worst:.2%}")


def point_widths(geometry, blur, view):
    """The model's FWHM at each pixel of the inscribed circle, and the widths found over it.

    Back-projecting 1, s and s^2 gives the moments of all pixels' projections at once.
    """
    beam, size = operator(ParallelBeam(geometry, blur=blur), [view]), geometry.size
    x, t = np.arange(size) - (size - 1) / 2, rays.view_angles(geometry)[view]
    behind = x[:, None] * np.cos(t) + x * np.sin(t)
    found = [(blur.fwhm + blur.slope * blur.radius) / geometry.pixel_size + blur.slope * behind]
    for s in np.indices((1, *geometry.data_shape[1:]))[:0:-1]:
        images = (beam.back(s**power).reshape(-1, size, size) for power in (0.0, 1.0, 2.0))
        whole, first, second = (image[len(image) // 2] for image in images)
        variance = second / whole - (first / whole) ** 2
        found.append(2.35482 * np.sqrt(np.maximum(variance - 1 / 6, 0)) / found[0])
    return np.array(found)[:, np.hypot(x, x[:, None]) < size / 2]


def widths():
    """By the model's FWHM in pixels, for every point of the inscribed circle."""
    blurs = [Blur(4 * pixels, 0, 150) for pixels in (1, 2, 3)]
    blurs += [BLUR, Blur(6, 0.06, 200), Blur(5, 0.1, 140)]
    for slices in (None, 25):
        cameras = [
            Geometry(size, 30, 111, 90, center_offset=offset, pixel_size=4, slices=slices)
            for size, offset in ((64, 0), (63, 0.3))
        ]
        cases = itertools.product(cameras, blurs, range(30))
        model, *ratios = np.concatenate([point_widths(*case) for case in cases], axis=1)
        for low, high in itertools.pairwise((1, 1.5, 2, 3, 4, 12)):
            errors = (r[(low <= model) & (model < high)] - 1 for r in ratios)
            spans = (f"{e.min():+.1%} to {e.max():+.1%}, mean {e.mean():+.1%}" for e in errors)
            print(f"slices {slices}, FWHM {low} to {high} pixels:", "; axially ".join(spans))


def iteration(
    blur=None, attenuated=True, size=64, views=96, bins=64, pixel=4, machine="dap610", slices=None
):
    """The ledger of one iteration of Good's-roughness EM."""
    geometry = Geometry(size, views, bins, pixel_size=pixel, slices=slices)
    attenuation = np.broadcast_to(phantoms.brain(size).attenuation, geometry.image_shape)
    system = ParallelBeam(geometry, attenuation if attenuated else None, blur)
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


def volume_cycles():
    def section(account):
        return account.section.rpartition("/")[2] if "project" in account.section else "EM"

    for blur, attenuated in ((None, False), (None, True), (BLUR, True)):
        ledger = iteration(blur, attenuated, slices=64)
        print(f"64 slices, {blur}, attenuation {attenuated}: {ledger.seconds:.1f} s")
        print("\n".join(f"  {name:20}{count:14,}" for name, count in ledger.by(section).items()))
    for blur in (Blur(4, 0.05, 250), Blur(4, 0.1, 150)):
        print(f"64 slices, {blur}: {iteration(blur, slices=64).seconds:.1f} s")
    print(f"a volume one slice thick: {iteration(BLUR, slices=1).seconds:.1f} s")
    bits = iteration(BLUR, True, 128, 120, 128, 4, "dap510", 64).memory.bits
    print(f"128x128x64, 120 views: {bits:,} bits per PE on dap510")


def stir():
    folder = Path(__file__).parents[3] / "shared" / "data" / "stir_spect"
    if folder.is_dir():
        counts = np.fromfile(folder / "input.s", "<f4").reshape(120, 64, 128)[:, 32]
        problem = Problem(ParallelBeam(Geometry(128, 120, 128, direction="cw")), counts)
        image = reconstruct(problem, Method("none", iterations=20)).image
        error = rays.relative(image, np.load(folder / "stir_mlem20_slice32.npy"))
        print(f"20 ML-EM iterations against STIR's: {error:.2%}")


def agreement():
    activity, attenuation, pixel = phantoms.brain(64)[:3]
    for slices, (image, mu) in ((None, (activity, attenuation)), (16, rays.torso(64, 16))):
        system = ParallelBeam(Geometry(64, 64, 96, pixel_size=pixel, slices=slices), mu, BLUR)
        error = rays.relative(project(system, image), operator(system).forward(image))
        array, held = dap.Array(), to_array_image(system, image.astype(np.float32))
        data = np.random.default_rng(0).random(system.data_shape, np.float32)
        loaded = load_system(array, system)
        there = np.vdot(forward(loaded, array.load(held)).read().astype(float), data)
        home = np.vdot(back(loaded, array.load(data)).read().astype(float), held)
        print(
            f"slices {slices}: from the reference {error:.1e}, adjoint {abs(there / home - 1):.1e}"
        )


if __name__ == "__main__":
    figures = (ellipses, attenuation, volume, widths, agreement, stir, cycles, volume_cycles)
    for figure in figures:
        if figure.__name__ in sys.argv or not sys.argv[1:]:
            figure()
