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
from dapsim.algorithms.systems.diffusion import Index
from dapsim.algorithms.systems.discretization import Discretization
from dapsim.algorithms.systems.ray_paths import RayPaths
from dapsim.algorithms.systems.shear import widened
from dapsim.algorithms.systems.slides import Slide, load_slide, load_whole_numbers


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
    rows: dap.Plane  # which plane of `both_ways(volume)`
    weight: float  # of a whole voxel
    own: dap.Plane  # the part of it that goes to its own ray
    other: dap.Plane
    edges: dap.Plane  # the column that has no other ray
    to_other: Slide
    from_other: Slide
    places: dap.Plane  # the row's first column in its band's window
    to_window: Slide  # by that many, and round the edge
    from_window: Slide
    absorber: Absorber | None = None

    def full(self, width: int, value: int) -> dap.Variable:
        return dap.variable(dap.full((self.slices, width), value, self.own.dtype))

    def split(self, window: dap.Plane) -> Window:
        return Window(window[:, : self.plan.size], window[:, self.plan.size :])


class Beam:
    """The rays of one view, as they cross rows k = 0, 1, ... in turn."""

    def __init__(self, rays: Rays, view: dap.Plane) -> None:
        self._rays, self._view = rays, view
        self._columns = dap.coordinates((1, rays.plan.size))[1]
        if rays.absorber:
            self._survival, self._scale = (
                rays.full(rays.plan.size, 1),
                rays.absorber.scales[view, 0],
            )

    def emit(self, volume: dap.Plane, k: Index) -> Window:
        """The photons of row k that leave the body."""
        rays, view = self._rays, self._view
        voxels, (own, other) = volume[self._row(k)], self._weights(k)
        photons = self._attenuated(own * voxels + other * rays.to_other(voxels, view, k), k)
        photons = rays.to_window(photons, view, k)
        wrapped = self._columns < rays.places[view, k]
        rest = widened(dap.where(wrapped, photons, 0), rays.plan.band)
        return Window(dap.where(wrapped, 0, photons), rest)

    def receive(self, volume: dap.Variable, k: Index, window: Window) -> None:
        """The transpose of `emit`, added to the volume."""
        rays, view = self._rays, self._view
        row, (own, other) = self._row(k), self._weights(k)
        wrapped = self._columns < rays.places[view, k]
        cells = dap.where(wrapped, widened(window.rest, rays.plan.size), window.main)
        cells = self._attenuated(rays.from_window(cells, view, k), k)
        volume[row] = volume[row] + (own * cells + other * rays.from_other(cells, view, k))

    def _attenuated(self, cells: dap.Plane, k: Index) -> dap.Plane:
        absorber, view = self._rays.absorber, self._view
        if absorber is None:
            return cells
        boundary = dap.minimum(absorber.boundaries[view, k], absorber.losses.shape[0] - 1)
        kept = 1 - self._scale * absorber.detours(absorber.losses[boundary], view, k)
        self._survival.set(absorber.steps(self._survival, view, k, fill=1) * kept)
        return cells * self._survival

    def _row(self, k: Index) -> dap.Plane:
        return dap.minimum(self._rays.rows[self._view, k], 2 * self._rays.plan.size - 1)

    def _weights(self, k: Index) -> tuple[dap.Plane, dap.Plane]:
        rays, view = self._rays, self._view
        at_edge = self._columns == rays.edges[view, k]
        return dap.where(at_edge, rays.weight, rays.own[view, k]), rays.other[view, k]


def load_rays(array: dap.Array, paths: RayPaths, dtype: dap.DType, weight: float) -> Rays:
    plan, slices, sides = paths.plan, paths.slices, paths.sides
    whole, part, last = weight * paths.real, abs(paths.parts), plan.band - 1
    edges = np.where(sides > 0, plan.size - 1, 0)
    return Rays(
        plan,
        slices,
        load_whole_numbers(
            array, paths.rows + plan.size * paths.held.transposed, 2 * plan.size - 1
        ),
        weight,
        array.load(whole * (1 - part), dtype, "ray tables"),
        array.load(whole * part, dtype, "ray tables"),
        load_whole_numbers(array, np.where(paths.real, edges, plan.size), plan.size),
        load_slide(array, slices, -sides, (-1, 1)),
        load_slide(array, slices, sides, (-1, 1)),
        load_whole_numbers(array, paths.places, last),
        load_slide(array, slices, -paths.places, (-last, 0), cyclic=True),
        load_slide(array, slices, paths.places, (0, last), cyclic=True),
    )


def load_absorber(array: dap.Array, paths: RayPaths, losses: dap.Plane, typical: float) -> Absorber:
    held, size = paths.held, paths.plan.size
    boundaries = paths.rows + held.camera_below + (size + 1) * held.transposed
    return Absorber(
        losses,
        load_whole_numbers(array, boundaries, 2 * size + 1),
        array.load(paths.loss_scales(typical), losses.dtype, "ray tables"),
        load_slide(array, paths.slices, paths.steps, (-1, 1)),
        load_slide(array, paths.slices, -paths.detours, (-1, 1)),
    )
