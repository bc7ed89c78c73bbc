"""The parallel beam through a volume, one view at a time, with no stored attenuation factors.

Arrays here have the slice as their last axis, so that a run of cells is one block of memory.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dapsim.algorithms.problem import Floats, Indices, ParallelBeam
from dapsim.algorithms.reference.blur import Diffusion, tent
from dapsim.algorithms.reference.camera import Camera


class VolumeBeam:
    def __init__(self, system: ParallelBeam, views: Indices) -> None:
        self.system, self.views, self.camera = system, views, Camera(system)
        self.attenuation: Floats | None = None
        self.bin_survival: Floats | float = 1.0
        if system.attenuation is None or not system.attenuation.any():
            return
        per_pixel = system.attenuation * system.geometry.millimeters / 10
        if system.modality == "pet":
            clear = VolumeBeam(replace(system, attenuation=None), views)
            self.bin_survival = np.exp(-clear.forward(per_pixel, across_slices=False))
        else:
            self.attenuation = np.moveaxis(per_pixel, 0, 2)
            both = np.stack([_losses(np.rot90(self.attenuation, k)) for k in (0, 1)])
            self.typical_loss = max(float(np.vdot(both, both) / both.sum()), 1e-6)

    def forward(self, image: Floats, across_slices: bool = True) -> Floats:
        data = np.empty((self.views.size, *self.system.data_shape[1:]))
        for turns, views in self._quadrants():
            turned = np.rot90(np.moveaxis(image, 0, 2), -turns).copy()
            for k, view in views:
                data[k] = view.forward(turned, across_slices).T
        return data * self.bin_survival

    def back(self, data: Floats) -> Floats:
        data = data * self.bin_survival
        image = np.zeros(self.system.image_shape)
        for turns, views in self._quadrants():
            turned = np.zeros((*image.shape[1:], len(image)))
            for k, view in views:
                view.add_back(data[k].T, turned)
            image += np.moveaxis(np.rot90(turned, turns), 2, 0)
        return image

    def _quadrants(self) -> Iterator[tuple[int, Iterator[tuple[int, _View]]]]:
        quarter_turns = self.camera.quarter_turns[self.views]
        for turns in np.unique(quarter_turns).tolist():
            losses = (
                None if self.attenuation is None else _losses(np.rot90(self.attenuation, -turns))
            )
            rows = np.flatnonzero(quarter_turns == turns).tolist()
            yield turns, ((k, _View(self, self.views[k : k + 1], losses)) for k in rows)


class _View:
    """A volume [row, col, slice] that has been turned to have the camera above it.

    Each pixel is divided between its nearest ray and the next nearest that crosses the same row,
    and each ray's part is multiplied by its survival.
    """

    def __init__(self, beam: VolumeBeam, view: Indices, losses: Floats | None) -> None:
        self.camera = camera = beam.camera
        self.size, self.slices = camera.size, beam.system.image_shape[0]
        tilt = float(camera.tilts[view[0]])
        heights = (self.size - 1) / 2 - np.arange(self.size, dtype=np.float64)
        slides: Floats = np.round(math.tan(tilt) * heights, 9)
        wholes = _nearest(slides, tilt)
        self.parts = slides - wholes
        self.starts = wholes + camera.overhang
        self.rebin = camera.overlaps(view, camera.cells)
        self.losses = losses
        if losses is not None:
            # A ray reads its own column or the next, so that on average it reads where it is.
            offsets = np.cumsum(self.parts + math.tan(tilt) / 2).round(6)
            self.detours = np.diff(_nearest(offsets, tilt), prepend=0)
            diagonals = 1 / math.cos(tilt) / math.sqrt(2)  # from one row to the next
            self.scale = (1 - (1 - beam.typical_loss) ** diagonals) / beam.typical_loss
        self.band, self.diffusion = self.size, None
        if camera.blur:
            self.band = camera.knot_spacing
            knots = self.size / 2 - np.arange(0, self.size + self.band, self.band, dtype=np.float64)
            self.diffusion = Diffusion(camera, view, knots[::-1], abs(self.parts)[None])
            self.kernels = camera.axial_kernels(self.diffusion.sigmas[::-1, 0])
        self.shares = tent(np.c_[0, self.band].T - 0.5 - np.arange(self.band), self.band)

    def forward(self, image: Floats, across_slices: bool) -> Floats:
        knots = np.zeros((-(-self.size // self.band) + 1, self.camera.cells.size, self.slices))
        for k, window, rows in self._bands():
            cells = np.zeros((self.band, window.stop - window.start, self.slices))
            for row, rays, survival in rows:
                cells[row % self.band, rays] = survival * _divided(image[row], self.parts[row])
            knots[k : k + 2, window] += np.tensordot(self.shares, cells, 1)
        if self.diffusion is None:
            return np.asarray(self.rebin @ knots.sum(0))
        knots = self._across_slices(knots) if across_slices else knots
        return np.asarray(self.rebin @ self.diffusion.forward(knots[None, ::-1])[0])

    def add_back(self, data: Floats, image: Floats) -> None:
        line = self.rebin.T @ data
        if self.diffusion is None:
            knots = np.stack([line, line])
        else:
            knots = self._across_slices(self.diffusion.back(line[None])[0, ::-1])
        for k, window, rows in self._bands():
            cells = np.tensordot(self.shares.T, knots[k : k + 2, window], 1)
            for row, rays, survival in rows:
                image[row] += _interpolated(
                    survival * cells[row % self.band, rays], self.parts[row]
                )

    def _across_slices(self, knots: Floats) -> Floats:
        """It is its own transpose."""
        taps = self.kernels.shape[-1]
        padded = np.pad(knots, [(0, 0), (0, 0), (taps // 2,) * 2])
        windows = sliding_window_view(padded, self.slices, axis=-1)
        return np.asarray(np.einsum("kcts,kct->kcs", windows, self.kernels))

    def _bands(self) -> Iterator[tuple[int, slice, Iterator[tuple[int, slice, Floats]]]]:
        """For each band from the camera: its number, its cells, and its rows."""
        survival = np.ones((self.camera.cells.size, self.slices))
        for k, top in enumerate(range(0, self.size, self.band)):
            starts = self.starts[top : top + self.band]
            window = slice(starts.min(), starts.max() + self.size)
            yield k, window, self._rows(range(top, top + len(starts)), window.start, survival)

    def _rows(
        self, rows: range, origin: int, survival: Floats
    ) -> Iterator[tuple[int, slice, Floats]]:
        """Each row, with the rays that cross it and their survival from its middle."""
        for row in rows:
            start = self.starts[row]
            crossing = survival[start : start + self.size]
            if self.losses is not None:
                to, of = _overlap(self.detours[row])
                crossing[to] *= 1 - self.scale * self.losses[row, of]
            yield row, slice(start - origin, start - origin + self.size), crossing


def _losses(attenuation: Floats) -> Floats:
    """The part that a pixel's diagonal would absorb, at the boundary above each row and below."""
    padded = np.pad(np.ascontiguousarray(attenuation), [(1, 1), (0, 0), (0, 0)])
    return np.asarray(1 - np.exp(-math.sqrt(2) * (padded[:-1] + padded[1:]) / 2))


def _nearest(values: Floats, tilt: float) -> Indices:
    """Halves go the way of the tilt, so that a mirrored view is sampled as a mirror image."""
    sense = 1 if tilt >= 0 else -1
    return sense * np.floor(sense * values + 0.5).astype(np.intp)


def _overlap(columns: float) -> tuple[slice, slice]:
    """Where the columns of a row go to, and those that do, if it moves by one that way."""
    left, right, every = slice(-1), slice(1, None), slice(None)
    return (right, left) if columns > 0 else (left, right) if columns < 0 else (every, every)


def _divided(pixels: Floats, part: float) -> Floats:
    """Each pixel passes `part` of itself to the next ray, on the side of that sign."""
    to, of = _overlap(part)
    rays, passed = pixels.copy(), abs(part) * pixels[of]
    rays[of] -= passed
    rays[to] += passed
    return rays


def _interpolated(rays: Floats, part: float) -> Floats:
    """The transpose of `_divided`, in place."""
    to, of = _overlap(part)
    rays[of] += abs(part) * (rays[to] - rays[of])
    return rays
