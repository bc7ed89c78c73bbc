"""The systems in float64 NumPy and scipy, with data in the user's order."""

from __future__ import annotations

from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from dapsim.algorithms.problem import (
    Convolution,
    Floats,
    Indices,
    ParallelBeam,
    System,
    Views,
    refuse_subset,
)
from dapsim.algorithms.reference.blur import Diffusion, tent
from dapsim.algorithms.reference.camera import Camera
from dapsim.algorithms.reference.volume_beam import VolumeBeam
from dapsim.errors import InputError

MAX_STORED = 1 << 29  # attenuation factors, one for each pixel and view: 4 GiB
BATCH = 1 << 16  # pixels times views that are worked on at once, so as to stay in the cache


class Operator(Protocol):
    def forward(self, image: Floats, /) -> Floats: ...

    def back(self, data: Floats, /) -> Floats: ...


def operator(system: System, views: Views = None) -> Operator:
    """A system's matrix and its transpose. With `views`, the data are those views' alone."""
    if isinstance(system, ParallelBeam):
        kind = VolumeBeam if system.geometry.slices else _Beam
        return kind(system, system.geometry.subset(views))
    refuse_subset(views)
    if isinstance(system, Convolution):
        return _Filter(system.kernel, system.periodic)
    return _Filter(np.ones((1, 1)), periodic=False)


class _Filter:
    def __init__(self, kernel: Floats, periodic: bool) -> None:
        self.kernel = kernel
        self.periodic = periodic

    def forward(self, image: Floats) -> Floats:
        return self._correlate(image, self.kernel[::-1, ::-1])

    def back(self, data: Floats) -> Floats:
        return self._correlate(data, self.kernel)

    def _correlate(self, plane: Floats, kernel: Floats) -> Floats:
        reaches = [(side // 2,) * 2 for side in kernel.shape]
        padded = np.pad(plane, reaches, "wrap") if self.periodic else np.pad(plane, reaches)
        return np.asarray(np.einsum("ijkl,kl", sliding_window_view(padded, kernel.shape), kernel))


class _Beam:
    """Batches of views that make lines, and one sparse matrix from all lines to all bins."""

    def __init__(self, system: ParallelBeam, views: Indices) -> None:
        geometry = system.geometry
        attenuated = system.attenuation is not None
        if attenuated and system.modality == "spect" and views.size * geometry.size**2 > MAX_STORED:
            raise InputError(
                f"the reference solver holds at most {MAX_STORED:,} attenuation factors, one for "
                "each pixel and view: use a smaller image or fewer views"
            )
        camera = Camera(system)
        self.shape = system.image_shape
        kind = _BlurredRays if system.blur else _SharpRays
        cells = np.add.outer(kind.OFFSETS, camera.cells)
        self.lines_shape = (views.size, *cells.shape)
        self.rebin = camera.overlaps(views, cells.ravel())
        self.batches = []
        for quadrant in range(4):
            rows = np.flatnonzero(camera.quarter_turns[views] == quadrant)
            count = max(1, BATCH // geometry.size**2)
            for batch in (rows[start : start + count] for start in range(0, rows.size, count)):
                self.batches.append((batch, kind(system, camera, quadrant, views[batch])))
        if system.attenuation is not None and system.modality == "pet":
            path = self.forward(system.attenuation)
            survival = np.exp(-path.ravel() * geometry.millimeters / 10)
            self.rebin = (sparse.diags_array(survival) @ self.rebin).tocsr()
        self.unbin = self.rebin.T

    def forward(self, image: Floats) -> Floats:
        lines = np.empty(self.lines_shape)
        for rows, rays in self.batches:
            lines[rows] = rays.forward(np.rot90(image, -rays.quadrant))
        return np.reshape(self.rebin @ lines.ravel(), (len(lines), -1))

    def back(self, data: Floats) -> Floats:
        lines = np.reshape(self.unbin @ np.ravel(data), self.lines_shape)
        image = np.zeros(self.shape)
        for rows, rays in self.batches:
            image += np.rot90(rays.back(lines[rows]), rays.quadrant)
        return image


class _Rays:
    """Views of an image that has been turned to have the camera above it, give or take a tilt.

    The ray through the pixel at (x, y) crosses the middle row at x + y tan(tilt).
    """

    def __init__(self, system: ParallelBeam, camera: Camera, quadrant: int, views: Indices) -> None:
        geometry, tilts = system.geometry, camera.tilts[views]
        self.quadrant, self.size, self.line_length = quadrant, geometry.size, camera.cells.size
        self.heights = (geometry.size - 1) / 2 - np.arange(geometry.size)
        starts = np.round(np.outer(np.tan(tilts), self.heights), 9)
        first = np.floor(starts).astype(np.intp) + camera.overhang
        self.rows = (np.arange(tilts.size)[:, None], np.arange(geometry.size), first)
        self.fraction = np.asarray(starts % 1, np.float64)[:, :, None]
        self.survival: Floats | None = None
        if system.attenuation is not None and system.modality == "spect":
            near = self._placed(np.rot90(system.attenuation, -quadrant))
            crossed = (1 - self.fraction) * near + self.fraction * np.roll(near, 1, axis=2)
            path = np.cumsum(crossed, axis=1) - crossed / 2
            path = self._picked((1 - self.fraction) * path + self.fraction * np.roll(path, -1, 2))
            self.survival = np.exp(-path * geometry.millimeters / 10 / np.cos(tilts)[:, None, None])

    def _added(self, image: Floats, weights: Floats) -> Floats:
        """For each view, sums down the columns, each with its own weights of the rows."""
        return weights @ self._placed(image if self.survival is None else image * self.survival)

    def _spread(self, sums: Floats, weights: Floats) -> Floats:
        """The transpose of `_added`."""
        pixels = self._picked(weights.transpose(0, 2, 1) @ sums)
        return np.asarray((pixels if self.survival is None else pixels * self.survival).sum(axis=0))

    def _placed(self, pixels: Floats) -> Floats:
        """Each row of pixels, slid along its row of cells by a whole number of them."""
        cells = np.zeros((len(self.fraction), self.size, self.line_length))
        sliding_window_view(cells, self.size, axis=2, writeable=True)[self.rows] = pixels
        return cells

    def _picked(self, cells: Floats) -> Floats:
        return np.asarray(sliding_window_view(cells, self.size, axis=2)[self.rows])


class _SharpRays(_Rays):
    """A row is divided between the two nearest multiples of half a cell."""

    OFFSETS = (0, 0.5, 1)

    @cached_property
    def weights(self) -> Floats:
        return tent(self.fraction - np.array(self.OFFSETS), 0.5).transpose(0, 2, 1).copy()

    def forward(self, image: Floats) -> Floats:
        return self._added(image, self.weights)

    def back(self, lines: Floats) -> Floats:
        return self._spread(lines, self.weights)


class _BlurredRays(_Rays):
    """A row is divided between two whole cells of two knots, which diffuse toward the camera."""

    OFFSETS = (0,)

    def __init__(self, system: ParallelBeam, camera: Camera, quadrant: int, views: Indices) -> None:
        super().__init__(system, camera, quadrant, views)
        spacing, edge = camera.knot_spacing, self.heights[0]
        spaced = np.arange(0, self.size + spacing, spacing, dtype=np.float64)
        y: Floats = edge - spaced[::-1] if quadrant < 2 else spaced - edge  # farthest first
        rows, fraction = tent(y[:, None] - self.heights, spacing), self.fraction.transpose(0, 2, 1)
        self.weights = np.concatenate([rows * (1 - fraction), rows * fraction], axis=1)
        self.diffusion = Diffusion(camera, views, y, fraction[:, 0])

    def forward(self, image: Floats) -> Floats:
        own, spilt = np.split(self._added(image, self.weights), 2, axis=1)
        return self.diffusion.forward(own + np.roll(spilt, 1, axis=2))[:, None]

    def back(self, lines: Floats) -> Floats:
        knots = self.diffusion.back(lines[:, 0])
        return self._spread(np.concatenate([knots, np.roll(knots, -1, axis=2)], 1), self.weights)
