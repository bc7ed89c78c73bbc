"""The figures on volumes in docs/algorithms.md. Name sections to run only those."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import volumes

import dapsim as dap
from dapsim.algorithms import Blur, Geometry, Method, ParallelBeam, reconstruct, with_defaults
from dapsim.algorithms.solve import relative_error
from dapsim.display import table_text
from dapsim.scenarios import files
from dapsim.scenarios.volume import Volume, reconstruct_volume

RODS = Path(__file__).parents[3] / "shared" / "data" / "stir_spect" / "input.hs"
BLUR = Blur(7, 0.08, 200)
ARRAY = dap.Array(overcommit=True)


def over_the_best(problem, truth):
    """Double or halve the weight for as long as the error falls."""
    weight = with_defaults(Method(), [problem]).weight

    def error(power):
        method = Method("divergence", weight * 2**power, tolerance=1e-5)
        image = reconstruct(problem, method, array=ARRAY, check_geometry=False).image
        return relative_error(image, truth)

    best = default = error(0)
    for sense in (1, -1):
        power = sense
        while (found := error(power)) < best:
            best, power = found, power + sense
        if best < default:
            break
    return round(default / best, 2)


def weights():
    """The default weight's error over the best weight's."""
    kinds = {"blur": (20, BLUR, 1), "thick slices": (10, BLUR, 2), "no blur": (20, None, 1)}
    for body in (volumes.chest, volumes.lesions, volumes.rods):
        for kind, (slices, blur, thickness) in kinds.items():
            yield {"body": body.__name__, "scan": kind} | {
                f"{counts:.0e}": over_the_best(
                    *volumes.scan(body, 40, slices, counts, blur, thickness)
                )
                for counts in (1e5, 1e6, 1e7)
            }


def rods():
    """The correlation of neighbours' noise, from two halves of the counts of STIR's phantom."""
    scan = files.read_projections(RODS)
    counts, header = np.rint(scan.values[:, 4:44]).astype(int), scan.header
    half = np.random.default_rng(0).binomial(counts, 0.5)
    geometry = Geometry(72, 120, 128, 360, header.start_angle, header.direction, 0, 3.32)
    camera = ParallelBeam(geometry, blur=Blur(4, 0.05, header.radius))
    for independent in (True, False):
        method, images = Method(), []
        for part in (half, counts - half):
            done = reconstruct_volume(Volume(camera, part), method, independent_slices=independent)
            method = Method(weight=done.whole.method.weight)
            images.append(done.whole.image)
        noise = np.subtract(*images)[8:30, 18:54, 18:54]  # inside the tank
        yield {"independent slices": independent} | {
            name: round(float(np.corrcoef(along[1:].ravel(), along[:-1].ravel())[0, 1]), 2)
            for axis, name in enumerate(("slices", "rows", "columns"))
            for along in [np.moveaxis(noise, axis, 0)]
        }


if __name__ == "__main__":
    for section in (weights, rods):
        if section.__name__ in sys.argv or len(sys.argv) == 1:
            print(section.__doc__, table_text(list(section())), "", sep="\n", flush=True)
