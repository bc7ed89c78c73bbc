"""Simulated scans with the troubles of real ones, each with the part of the body to judge it by."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from dapsim.algorithms import Geometry, ParallelBeam, Problem
from dapsim.algorithms.reference.systems import operator
from dapsim.algorithms.systems.views import view_angles
from dapsim.scenarios.phantoms import simulate

CLEARANCE = 4  # pixels between a spoiler and the part of the body that is judged


class Scan:
    """A phantom seen through its attenuation. Each problem drawn from it has new noise."""

    def __init__(self, phantom, counts, seed=0):
        size = len(phantom.activity)
        geometry = Geometry(size, size, size, pixel_size=phantom.pixel_size)
        self.camera, self.counts = ParallelBeam(geometry, phantom.attenuation), counts
        self.forward, self.rng = operator(self.camera).forward, np.random.default_rng(seed)
        self.truth = phantom.activity * counts / self.forward(phantom.activity).sum()
        self.mean = self.forward(self.truth)
        self.scatter = 0.5 * ndimage.gaussian_filter(self.mean, (0, size / 10))
        self.body = ndimage.binary_fill_holes(self.truth > 0)
        rows, cols = np.indices(self.truth.shape) - (size - 1) / 2
        self.x, self.y, self.half = cols, -rows, size / 2
        self.bad_bin = round(0.4 * size)
        self.bad_ray = self.bad_bin - (size - 1) / 2

    def problem(self):
        return Problem(self.camera, self.rng.poisson(self.mean))

    def error(self, image, where):
        return np.linalg.norm((image - self.truth)[where]) / np.linalg.norm(self.truth[where])

    def spot(self, x, y, radius, times):
        """The counts of a disc with so many times the body's, and the pixels well clear of it."""
        outside = np.hypot(self.x - x * self.half, self.y - y * self.half) - radius * self.half
        mean = self.forward(1.0 * (outside < 0))
        return self.rng.poisson(mean * times * self.counts / mean.sum()), outside > CLEARANCE


def pet_scan(activity, width, counts, randoms=0):
    """PET of a body of water, `width` cm across, and its truth. It may be a volume."""
    water, size = ndimage.binary_fill_holes(activity > 0, axes=(-2, -1)), activity.shape[-1]
    across = np.ptp(np.nonzero(water)[-1]) + 1
    slices = len(activity) if activity.ndim == 3 else None
    geometry = Geometry(size, size, size, 180, pixel_size=10 * width / across, slices=slices)
    camera = ParallelBeam(geometry, 0.096 * water, modality="pet")
    return simulate(camera, activity, counts * (1 + randoms), randoms / (1 + randoms))


def _hot_spot(*disc):
    def spoil(scan):
        counts, clear = scan.spot(*disc)
        return Problem(scan.camera, scan.problem().counts + counts), scan.body & clear

    return spoil


def _bad_pixel(gain, offset):
    def spoil(scan):
        counts = scan.problem().counts.copy()
        counts[:, scan.bad_bin] = gain * counts[:, scan.bad_bin] + offset
        clear = abs(np.hypot(scan.x, scan.y) - abs(scan.bad_ray)) > CLEARANCE
        return Problem(scan.camera, counts), scan.body & clear

    return spoil


def _wild_count(scan):
    counts, t = scan.problem().counts.copy(), np.radians(view_angles(scan.camera.geometry)[7])
    counts[7, scan.bad_bin] = 32767
    clear = abs(scan.x * np.cos(t) + scan.y * np.sin(t) - scan.bad_ray) > CLEARANCE
    return Problem(scan.camera, counts), scan.body & clear


def _truncation(scan):
    geometry = scan.camera.geometry
    cut = geometry.bins * 3 // 16
    camera = replace(scan.camera, geometry=replace(geometry, bins=geometry.bins - 2 * cut))
    seen = np.hypot(scan.x, scan.y) < scan.half - cut - CLEARANCE / 2
    return Problem(camera, scan.problem().counts[:, cut:-cut]), scan.body & seen


def _measured_background(scan):
    counts = scan.rng.poisson(scan.mean + scan.scatter)
    return Problem(scan.camera, counts, 2.5 * scan.rng.poisson(scan.scatter / 2.5)), scan.body


SPOILERS = {
    "nothing": lambda scan: (scan.problem(), scan.body),
    "marker": _hot_spot(0.42, -0.58, 0.05, 1.6),
    "bladder": _hot_spot(0.05, -0.33, 0.16, 1),
    "hot pixel": _bad_pixel(1, 300),
    "dead pixel": _bad_pixel(0, 0),
    "wild count": _wild_count,
    "truncation": _truncation,
    "measured background": _measured_background,
}
