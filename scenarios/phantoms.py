"""Generated test objects at any size, and simulated scans of them.

Shapes are placed on a square from -1 to 1, with x to the right and y up.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dapsim.algorithms.problem import Floats, Geometry, Problem, System
from dapsim.errors import InputError

WATER, BONE = 0.15, 0.25  # 1/cm at 140 keV
FINEST = 512  # samples across the image that edge pixels are averaged from, at the least


class Phantom(NamedTuple):
    activity: Floats
    attenuation: Floats  # 1/cm
    pixel_size: float  # mm, which gives the object its natural size


class Ellipse(NamedTuple):
    x: float
    y: float
    a: float  # the half-axis along x, before turning
    b: float
    angle: float = 0  # degrees, anticlockwise
    value: float = 1

    def holds(self, x: Floats, y: Floats) -> NDArray[np.bool_]:
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        x, y = x - self.x, y - self.y
        return np.hypot((x * cos + y * sin) / self.a, (y * cos - x * sin) / self.b) <= 1


ELLIPSES = (
    Ellipse(0, 0, 0.72, 0.88),
    Ellipse(0.25, 0.2, 0.16, 0.34, -20, 1),
    Ellipse(-0.3, -0.1, 0.2, 0.3, 25, -0.6),
    Ellipse(0.1, -0.55, 0.14, 0.1, 0, 2),
)
_BODY = Ellipse(0, 0, 0.9, 0.9)


def draw(size: int, shape: Callable[[Floats, Floats], Floats], *, sharp: bool = False) -> Floats:
    """The mean of `shape(x, y)` over each pixel or, if `sharp`, its value at the pixel's centre."""
    Geometry(size, 1, 1)
    fine = 1 if sharp else math.ceil(FINEST / size)
    x = (np.arange(size * fine) + 0.5) * 2 / (size * fine) - 1
    values = np.broadcast_to(shape(x[None, :], -x[:, None]), (size * fine,) * 2)
    return np.asarray(values.reshape(size, fine, size, fine).mean(axis=(1, 3)))


def ellipses(size: int, shapes: Iterable[Ellipse] = ELLIPSES) -> Phantom:
    """A sum of ellipses, whose projections `ellipse_integrals` gives exactly."""
    parts = tuple(shapes)
    activity = draw(size, lambda x, y: np.sum([e.value * e.holds(x, y) for e in parts], axis=0))
    return Phantom(activity, _water(size, parts[0]), 256 / size)


def ellipse_integrals(geometry: Geometry, shapes: Iterable[Ellipse] = ELLIPSES) -> Floats:
    """The sinogram of ellipses in closed form: the area that each bin's strip cuts from them."""
    half = geometry.size / 2
    edges = (np.arange(geometry.bins + 1) - geometry.bins / 2 - geometry.center_offset) / half
    step = geometry.arc / geometry.views * (1 if geometry.direction == "ccw" else -1)
    t = np.radians(geometry.start_angle + step * np.arange(geometry.views))[:, None]
    sinogram = np.zeros((geometry.views, geometry.bins))
    for e in shapes:
        turned = t - math.radians(e.angle)
        shadow = np.hypot(e.a * np.cos(turned), e.b * np.sin(turned))
        s = np.clip((edges - e.x * np.cos(t) - e.y * np.sin(t)) / shadow, -1, 1)
        sinogram += e.value * e.a * e.b * half**2 * np.diff(np.arcsin(s) + s * np.sqrt(1 - s * s))
    return sinogram


def brain(size: int) -> Phantom:
    """A slice in the style of Hoffman's phantom: grey matter 4, white matter 1, ventricles 0."""

    def tissue(x: Floats, y: Floats) -> Floats:
        across = abs(x)
        radius = np.hypot(x / (0.68 - 0.06 * y), y / 0.84)
        angle = np.arctan2(x, y)
        folds = np.cos(15 * angle + 1.2 * np.sin(4 * angle + 0.7) + 5 * radius)
        grey = radius > 0.8 - 0.09 * folds
        grey |= (across < 0.075 + 0.025 * np.cos(30 * y)) & (abs(y - 0.02) > 0.42)
        for nucleus in (
            Ellipse(0.16, 0.24, 0.055, 0.1, -15),  # caudate
            Ellipse(0.3, 0.08, 0.06, 0.16, 12),  # putamen
            Ellipse(0.11, -0.11, 0.085, 0.125, 10),  # thalamus
        ):
            grey |= nucleus.holds(across, y)
        fluid = (radius > 1) | (radius > 0.84) & (folds > 0.93)
        fluid |= (across < 0.012) & (abs(y - 0.02) > 0.5)
        for ventricle in (Ellipse(0.06, 0.25, 0.04, 0.13, -18), Ellipse(0.2, -0.33, 0.04, 0.1, 30)):
            fluid |= ventricle.holds(across, y)
        return np.where(fluid, 0.0, np.where(grey, 4.0, 1.0))

    def head(x: Floats, y: Floats) -> Floats:
        radius = np.hypot(x / (0.68 - 0.06 * y), y / 0.84)
        return np.select([radius < 1.03, radius < 1.09, radius < 1.13], [WATER, BONE, WATER])

    return Phantom(draw(size, tissue), draw(size, head), 220 / size)


def piecewise(size: int) -> Phantom:
    """Flat regions with sharp edges and a peak of 15, in the style of Lee's phantom.

    As it is, at 64x64, it gives his 800,000 attenuated counts in 64 views.
    """
    body = Ellipse(0, 0, 0.78, 0.9, 0, 10)
    regions = (
        Ellipse(-0.3, 0.35, 0.22, 0.22, 0, 15),
        Ellipse(0.32, 0.32, 0.17, 0.26, -20, 5),
        Ellipse(-0.3, -0.35, 0.2, 0.2, 0, 5),
        Ellipse(0.28, -0.38, 0.24, 0.16, 25, 15),
        body,
    )

    def levels(x: Floats, y: Floats) -> Floats:
        return np.select([e.holds(x, y) for e in regions], [float(e.value) for e in regions])

    return Phantom(draw(size, levels, sharp=True), _water(size, body), 128 / size)


def ramp(size: int) -> Phantom:
    """A disc that rises steadily from 3 to 15, left to right, with one flat, cold disc in it."""
    body, hole = Ellipse(0, 0, 0.85, 0.85), Ellipse(0.2, 0.4, 0.2, 0.2)

    def levels(x: Floats, y: Floats) -> Floats:
        return np.select([hole.holds(x, y), body.holds(x, y)], [3.0, 9 + 6 * x / body.a])

    return Phantom(draw(size, levels, sharp=True), _water(size, body), 200 / size)


def rods(size: int) -> Phantom:
    """Six sectors of ever thinner hot rods, at 4, in a warm cylinder, at 1."""

    def levels(x: Floats, y: Floats) -> Floats:
        hot = np.zeros(np.broadcast_shapes(x.shape, y.shape), bool)
        for sector, radius in enumerate((0.09, 0.075, 0.06, 0.05, 0.04, 0.03)):
            turned = (x + 1j * y) * np.exp(-1j * math.pi / 3 * sector)
            for row in range(4):
                for place in range(row + 1):
                    center = 0.14 + 2 * radius * complex(1 + math.sqrt(3) * row, 2 * place - row)
                    if abs(center) + radius < 0.84:
                        hot |= abs(turned - center) <= radius
        return np.where(hot, 4.0, _BODY.holds(x, y))

    return Phantom(draw(size, levels), _water(size, _BODY), 240 / size)


def letter_f(size: int) -> Phantom:
    """A letter that shows any turn or mirroring, with an absorber to its lower right."""
    strokes = ((-0.45, -0.2, -0.6, 0.6), (-0.45, 0.45, 0.35, 0.6), (-0.45, 0.2, -0.1, 0.15))

    def letter(x: Floats, y: Floats) -> Floats:
        inside = [(x0 < x) & (x < x1) & (y0 < y) & (y < y1) for x0, x1, y0, y1 in strokes]
        return np.asarray(np.any(inside, axis=0), np.float64)

    return Phantom(draw(size, letter), _water(size, Ellipse(0.3, -0.35, 0.35, 0.3)), 256 / size)


PHANTOMS: dict[str, Callable[[int], Phantom]] = {
    "brain": brain,
    "ellipses": ellipses,
    "piecewise": piecewise,
    "ramp": ramp,
    "rods": rods,
    "letter-f": letter_f,
}


def phantom(name: str, size: int) -> Phantom:
    if name not in PHANTOMS:
        raise InputError(f"there is no phantom {name!r}: choose from {', '.join(PHANTOMS)}")
    return PHANTOMS[name](size)


def simulate(
    system: System,
    activity: Floats,
    counts: float | None = None,
    background: float = 0,
    seed: int = 0,
) -> tuple[Problem, Floats]:
    """A Poisson scan, and the true image at its scale.

    The activity is scaled to give `counts` in all, if that is given. `background` is the share of
    all the counts that fall evenly on the bins.
    """
    from dapsim.algorithms.reference.systems import operator

    if not 0 <= background < 1 or (counts is not None and not 0 < counts < 1e18):
        raise InputError("a scan needs counts above 0, and a background share from 0 to below 1")
    mean = operator(system).forward(activity)
    scale = 1.0 if counts is None else counts * (1 - background) / mean.sum()
    level = scale * mean.mean() * background / (1 - background)
    noisy = np.random.default_rng(seed).poisson(scale * mean + level)
    return Problem(system, noisy, level), scale * activity


def _water(size: int, body: Ellipse) -> Floats:
    return draw(size, lambda x, y: np.where(body.holds(x, y), WATER, 0.0))
