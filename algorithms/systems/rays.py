"""One view's rays through a volume, a row at a time from the camera, with no stored survival.

A row of the volume is a plane of slices by columns, and one ray passes through each of its voxels.
The rays' survival is carried from row to row, and moves 0 or 1 columns as a line does on a raster.
Over a band of rows, then, the rays fill a window that is only one band wider than a row.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import dapsim as dap
from dapsim.algorithms.problem import GOLDEN, Floats
from dapsim.algorithms.systems.diffusion import Index
from dapsim.algorithms.systems.discretization import Discretization
from dapsim.algorithms.systems.ray_paths import RayPaths
from dapsim.algorithms.systems.shear import widened
from dapsim.algorithms.systems.slides import (
    Slide,
    entry,
    load_slide,
    load_table,
    load_whole_numbers,
)
from dapsim.algorithms.systems.words import (
    LOSS,
    POSITION,
    WEIGHT,
    attenuated_word,
    sum_word,
    table_word,
)


class Window(NamedTuple):
    """Held in two parts, since a mesh must move every element of a plane to make it wider."""

    main: dap.Plane  # as wide as a row
    rest: dap.Plane

    def joined(self) -> dap.Plane:
        return dap.concatenate(list(self), axis=1)


@dataclass(frozen=True)
class Absorber:
    """Attenuation from the middle of each row to the middle of the next."""

    losses: dap.Plane  # see `boundary_losses`
    boundaries: dap.Plane  # which of them the rays have just crossed
    scales: dap.Plane  # for each view, from the loss along a diagonal to that along its rays
    steps: Slide  # from the rays of the row before
    detours: Slide  # from the voxels whose losses they meet


@dataclass(frozen=True)
class Rays:
    """Tables of [view, k], where k counts rows from the camera.

    A voxel is divided between its own ray and the next nearest. At the edge, where there is no such
    ray, its own takes the whole.
    """

    plan: Discretization
    slices: int
    dtype: dap.DType  # of a voxel
    rows: dap.Plane  # which plane of `both_ways(volume)`
    other: dap.Plane  # the part of a voxel that goes to the other ray
    edges: dap.Plane  # the column that has no other ray
    to_other: Slide
    from_other: Slide
    places: dap.Plane  # the row's first column in its band's window
    to_window: Slide  # by that many, and round the edge
    from_window: Slide
    absorber: Absorber | None = None

    @property
    def received(self) -> dap.DType:
        """The word of what a voxel gets from one view of a back-projection."""
        return attenuated_word(self.dtype) if self.absorber else self.dtype

    def full(self, width: int, value: float, dtype: dap.DType) -> dap.Variable:
        return dap.variable(dap.full((self.slices, width), value, dtype))

    def split(self, window: dap.Plane) -> Window:
        return Window(window[:, : self.plan.size], window[:, self.plan.size :])


class Beam:
    """The rays of one view, as they cross rows k = 0, 1, ... in turn."""

    def __init__(self, rays: Rays, view: dap.Plane) -> None:
        self._rays, self._view = rays, view
        self._columns = dap.coordinates((1, rays.plan.size))[1]
        if rays.absorber:
            word = rays.absorber.losses.dtype
            self._all = float(word.cast(1))
            self._survival = rays.full(rays.plan.size, self._all, word)
            self._scale = entry(rays.absorber.scales, view, 0)

    def emit(self, volume: dap.Plane, k: Index) -> Window:
        """The photons of row k that leave the body."""
        rays, view = self._rays, self._view
        voxels, other = self._inside(volume[self._row(k)], k), entry(rays.other, view, k)
        leaving = other * voxels
        photons = voxels - self._off_edge(leaving, k) + rays.to_other(leaving, view, k)
        word = sum_word(rays.dtype, 2)
        photons = self._attenuated(photons.astype(word), k, word)
        photons = rays.to_window(photons, view, k)
        wrapped = self._columns < entry(rays.places, view, k)
        rest = widened(dap.where(wrapped, photons, 0), rays.plan.band)
        return Window(dap.where(wrapped, 0, photons), rest)

    def receive(self, volume: dap.Variable, k: Index, window: Window) -> None:
        """The transpose of `emit`, added to the volume."""
        rays, view = self._rays, self._view
        row, wrapped = self._row(k), self._columns < entry(rays.places, view, k)
        cells = dap.where(wrapped, widened(window.rest, rays.plan.size), window.main)
        cells = cells.astype(rays.dtype)
        cells = self._attenuated(rays.from_window(cells, view, k), k, rays.received)
        rise = self._off_edge(entry(rays.other, view, k), k) * (
            rays.from_other(cells, view, k) - cells
        )
        volume[row] = volume[row] + self._inside((cells + rise).astype(cells.dtype), k)

    def _attenuated(self, cells: dap.Plane, k: Index, word: dap.DType) -> dap.Plane:
        absorber, view = self._rays.absorber, self._view
        if absorber is None:
            return cells
        boundary = dap.minimum(entry(absorber.boundaries, view, k), absorber.losses.shape[0] - 1)
        loss = self._scale * absorber.detours(absorber.losses[boundary], view, k)
        arriving = absorber.steps(self._survival, view, k, fill=self._all)
        self._survival.set(arriving - arriving * loss)
        return dap.multiply(cells, self._survival, word)

    def _row(self, k: Index) -> dap.Plane:
        return dap.minimum(entry(self._rays.rows, self._view, k), 2 * self._rays.plan.size - 1)

    def _inside(self, voxels: dap.Plane, k: Index) -> dap.Plane:
        """The last band may end past the volume."""
        plan = self._rays.plan
        return dap.where(k < plan.size, voxels, 0) if plan.size % plan.band else voxels

    def _off_edge(self, plane: dap.Plane, k: Index) -> dap.Plane:
        return dap.where(self._columns == entry(self._rays.edges, self._view, k), 0, plane)


def load_rays(array: dap.Array, paths: RayPaths, dtype: dap.DType) -> Rays:
    plan, slices, sides = paths.plan, paths.slices, paths.sides
    edges, last = np.where(sides > 0, plan.size - 1, 0), plan.band - 1
    part = table_word(dtype, POSITION, below=1 / 2)
    return Rays(
        plan,
        slices,
        dtype,
        load_whole_numbers(
            array, paths.rows + plan.size * paths.held.transposed, 2 * plan.size - 1
        ),
        load_table(array, part.cast(abs(paths.parts)), part),
        load_whole_numbers(array, edges, plan.size - 1),
        load_slide(array, -sides, (-1, 1)),
        load_slide(array, sides, (-1, 1)),
        load_whole_numbers(array, paths.places, last),
        load_slide(array, -paths.places, (-last, 0), cyclic=True),
        load_slide(array, paths.places, (0, last), cyclic=True),
    )


def load_losses(array: dap.Array, losses: Floats, dtype: dap.DType) -> dap.Plane:
    """Fixed point rounds each row differently, or a uniform body's errors would add up."""
    word = table_word(dtype, LOSS)
    if word.is_fixed:
        dither = np.arange(len(losses))[:, None, None] * GOLDEN % 1
        losses = word.cast(losses + (dither - 0.5) * word.epsilon)
    return array.load(losses, word, "attenuation map")


def load_absorber(
    array: dap.Array, paths: RayPaths, losses: dap.Plane, typical: float, dtype: dap.DType
) -> Absorber:
    held, size = paths.held, paths.plan.size
    boundaries = paths.rows + held.camera_below + (size + 1) * held.transposed
    scale = table_word(dtype, WEIGHT - 1)
    return Absorber(
        losses,
        load_whole_numbers(array, boundaries, 2 * size + 1),
        load_table(array, scale.cast(paths.loss_scales(typical)), scale),
        load_slide(array, paths.steps, (-1, 1)),
        load_slide(array, -paths.detours, (-1, 1)),
    )
