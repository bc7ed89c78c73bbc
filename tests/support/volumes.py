"""3-D bodies, and scans of them by ray sums that share nothing with the projectors."""

import numpy as np

from dapsim.algorithms import Blur, Geometry, ParallelBeam, Problem
from dapsim.scenarios import phantoms
from dapsim.scenarios.bundled import _nema_scan as rays

FIELD = rays.FIELD


def _grid(size, slices):
    z, y, x = np.ogrid[: 2 * slices, : 2 * size, : 2 * size]
    return (x + 0.5) / size - 1, 1 - (y + 0.5) / size, (z + 0.5 - slices) / size


def _radius(grid, center, axes):
    return np.sqrt(sum(((v - c) / a) ** 2 for v, c, a in zip(grid, center, axes, strict=True)))


def nema(size, slices):
    return rays.fine_body(Geometry(size, 1, 1, pixel_size=FIELD / size, slices=slices), 8)[:2]


def head(size, slices):
    """A folded shell round a faint core, with two nuclei."""
    x, y, z = grid = _grid(size, slices)
    radius = _radius(grid, (0, 0, 0), (0.55, 0.7, 0.45))
    grey = radius > 0.75 + 0.12 * np.sin(14 * x) * np.cos(13 * y) * np.cos(15 * z + 1)
    grey |= _radius((abs(x), y, z), (0.15, 0.05, 0), (0.08, 0.15, 0.1)) < 1
    return (radius < 1) * (1 + 3.0 * grey), 0.15 * (radius < 1.08)


def chest(size, slices):
    """A heart's wall and a liver in a torso with lungs, which runs past both ends of the field."""
    x, y, z = grid = _grid(size, slices)
    torso = np.hypot(x / 0.85, y / 0.6) + 0 * z < 1
    lungs = _radius((abs(x), y, z), (0.45, 0, 0.3), (0.25, 0.4, 0.5)) < 1
    heart = _radius(grid, (0.15, 0.15, 0.1), (0.2, 0.2, 0.27))
    liver = _radius(grid, (-0.3, 0, -0.45), (0.45, 0.42, 0.3)) < 1
    activity = np.select([(heart < 1) & (heart > 0.65), liver, lungs], [8.0, 4, 0.3], 1)
    return torso * activity, torso * np.where(lungs, 0.05, 0.15)


def lesions(size, slices):
    """Thirty hot and cold lumps of many sizes."""
    grid, rng = _grid(size, slices), np.random.default_rng(5)
    body = _radius(grid, (0, 0, 0), (0.8, 0.65, 0.9)) < 1
    activity = np.ones(body.shape)
    for _ in range(30):
        lump = _radius(grid, rng.uniform(-0.5, 0.5, 3), rng.uniform(0.04, 0.2, 3)) < 1
        activity[lump] = rng.choice([0, 2, 3, 5])
    return body * activity, 0.15 * body


def rods(size, slices):
    """The same in every slice."""
    return [np.repeat(image[None], 2 * slices, 0) for image in phantoms.rods(2 * size)[:2]]


def scan(body, size, slices, counts, blur=None, thickness=1, seed=0):
    """A noisy problem and its truth. Each of its slices is `thickness` pixels thick."""
    pixel, fine = FIELD / size, body(size, slices * thickness)
    geometry = Geometry(size, size, size, 360, 0, "ccw", 0, pixel, slices, pixel * thickness)
    mean = rays.ray_sums(rays.Body(*fine, [], None), geometry, blur or Blur(0, 0, 1))
    mean = mean.reshape(size, slices, thickness, size).mean(axis=2)
    blocks = (slices, 2 * thickness, size, 2, size, 2)
    truth, mu = (np.reshape(image, blocks).mean(axis=(1, 3, 5)) for image in fine)
    noisy = np.random.default_rng(seed).poisson(mean * counts / mean.sum())
    return Problem(ParallelBeam(geometry, mu, blur), noisy), truth * counts / mean.sum()
