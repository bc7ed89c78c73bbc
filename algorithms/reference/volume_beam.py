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
        self.losses: Floats | None = None
        self.bin_survival: Floats | float = 1.0
        if system.attenuation is None or not system.attenuation.any():
            return
        per_pixel = system.attenuation * system.geometry.millimeters / 10
        if system.modality == "pet":
            clear = VolumeBeam(replace(system, attenuation=None), views)
            self.bin_survival = np.exp(-clear.forward(per_pixel, across_slices=False))
        else:
            # The part that is lost over half of a pixel's diagonal.
            self.losses = np.moveaxis(-np.expm1(-per_pixel / math.sqrt(2)), 0, 2).copy()
            self.typical_loss = float((self.losses**2).sum() / self.losses.sum())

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
            losses = None if self.losses is None else np.rot90(self.losses, -turns).copy()
            rows = np.flatnonzero(quarter_turns == turns).tolist()
            yield turns, ((k, _View(self, self.views[k : k + 1], losses)) for k in rows)


class _View:
    """A volume [row, col, slice] that has been turned to have the camera above it.

    Each pixel is divided between its nearest ray and the next nearest, and each part is multiplied
    by that ray's survival.
    """

    def __init__(self, beam: VolumeBeam, view: Indices, losses: Floats | None) -> None:
        self.camera = camera = beam.camera
        self.size, self.slices = camera.size, beam.system.image_shape[0]
        tilt = float(camera.tilts[view[0]])
        heights = (self.size - 1) / 2 - np.arange(self.size)
        slides = np.round(math.tan(tilt) * heights, 9)
        wholes = _nearest(slides, tilt)
        self.parts = slides - wholes
        self.starts = wholes + camera.overhang
        self.rebin = camera.overlaps(view, camera.cells)
        self.losses = losses
        if losses is not None:
            # A ray reads its own column or the next, so that on average it reads where it is.
            self.detours = np.diff(_nearest(np.cumsum(self.parts).round(6), tilt), prepend=0)
            half_row = 1 / math.cos(tilt) / math.sqrt(2)  # in halves of a pixel's diagonal
            self.scale = (1 - (1 - beam.typical_loss) ** half_row) / beam.typical_loss
        self.band, self.diffusion = self.size, None
        if camera.blur:
            self.band = camera.knot_spacing
            knots = self.size / 2 - np.arange(0, self.size + self.band, self.band)
            self.diffusion = Diffusion(camera, view, knots[::-1], abs(self.parts)[None])
            self.kernels = camera.axial_kernels(self.diffusion.sigmas[::-1, 0])
        self.shares = tent(np.c_[0, self.band].T - 0.5 - np.arange(self.band), self.band)

    def forward(self, image: Floats, across_slices: bool) -> Floats:
        knots = np.zeros((-(-self.size // self.band) + 1, self.camera.cells.size, self.slices))
        for k, window, rows in self._bands():
            cells = np.zeros((self.band, window.stop - window.start, self.slices))
            for row, rays, weights in rows:
                cells[row % self.band, rays] += weights * image[row]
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
            for row, rays, weights in rows:
                image[row] += weights * cells[row % self.band, rays]

    def _across_slices(self, knots: Floats) -> Floats:
        """It is its own transpose."""
        taps = self.kernels.shape[-1]
        padded = np.pad(knots, [(0, 0), (0, 0), (taps // 2,) * 2])
        windows = sliding_window_view(padded, self.slices, axis=-1)
        return np.asarray(np.einsum("kcts,kct->kcs", windows, self.kernels))

    def _bands(self) -> Iterator[tuple[int, slice, Iterator[tuple[int, slice, Floats]]]]:
        """For each band from the camera: its number, its cells, and the parts of its rows."""
        survival = np.ones((self.camera.cells.size, self.slices))
        for k, top in enumerate(range(0, self.size, self.band)):
            starts = self.starts[top : top + self.band]
            window = slice(
                max(starts.min() - 1, 0), min(starts.max() + 1 + self.size, len(survival))
            )
            yield k, window, self._parts(range(top, top + len(starts)), window.start, survival)

    def _parts(
        self, rows: range, origin: int, survival: Floats
    ) -> Iterator[tuple[int, slice, Floats]]:
        """Each row twice, with the rays that take a part of it and their weights."""
        for row in rows:
            start, part = self.starts[row], self.parts[row]
            side = int(np.sign(part))
            own = beside = np.ones(1)
            if self.losses is not None:
                kept = 1 - self.scale * _moved(self.losses[row], self.detours[row])
                crossing = survival[start : start + self.size]
                own = crossing * kept
                np.multiply(own, kept, out=crossing)
                beside = own.take(np.arange(self.size) + side, axis=0, mode="clip")
            first = start - origin
            yield row, slice(first, first + self.size), (1 - abs(part)) * own
            yield row, slice(first + side, first + side + self.size), abs(part) * beside


def _nearest(values: Floats, tilt: float) -> Indices:
    """Halves go the way of the tilt, so that a mirrored view is sampled as a mirror image."""
    sense = 1 if tilt >= 0 else -1
    return sense * np.floor(sense * values + 0.5).astype(np.intp)


def _moved(row: Floats, columns: int) -> Floats:
    if not columns:
        return row
    moved = np.roll(row, columns, axis=0)
    moved[0 if columns > 0 else -1] = 0
    return moved
