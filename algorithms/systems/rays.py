"""One view's rays through a volume, a row at a time from the camera, with no stored survival.

A row of the volume is a plane of slices by columns, and one ray passes through each of its voxels.
The rays' survival is carried from row to row, and moves 0 or 1 columns as a line does on a raster.
Over a band of rows, then, the rays fill a window that is only one band wider than a row.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import dapsim as dap
from dapsim.algorithms.systems.diffusion import Index
from dapsim.algorithms.systems.discretization import Discretization
from dapsim.algorithms.systems.ray_paths import RayPaths
from dapsim.algorithms.systems.slides import Slide, load_slide, load_whole_numbers, widened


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

    def cross(self, survival: dap.Variable, view: dap.Plane, k: Index) -> None:
        losses = self.losses[dap.minimum(self.boundaries[view, k], self.losses.shape[0] - 1)]
        kept = 1 - self.scales[view, 0] * self.detours(losses, view, k)
        survival.set(self.steps(survival, view, k, fill=1) * kept)


@dataclass(frozen=True)
class Rays:
    """Tables of [view, k], where k counts rows from the camera.

    A voxel is divided between its own ray and the next nearest. At the edge, where there is no such
    ray, its own takes the whole.
    """

    plan: Discretization
    slices: int
    rows: dap.Plane  # which plane of `both_ways(volume)`
    weights: tuple[dap.Plane, ...]  # the whole, the own ray's part, and the other's
    edges: dap.Plane  # the column that has no other ray
    to_other: Slide
    from_other: Slide
    places: dap.Plane  # the row's first column in its band's window
    to_window: Slide  # by that many, and round the edge
    from_window: Slide
    absorber: Absorber | None = None

    def full(self, width: int, value: int) -> dap.Variable:
        return dap.variable(dap.full((self.slices, width), value, self.weights[0].dtype))

    def split(self, window: dap.Plane) -> Window:
        return Window(window[:, : self.plan.size], window[:, self.plan.size :])

    def emit(self, volume: dap.Plane, survival: dap.Variable, view: dap.Plane, k: Index) -> Window:
        """The photons of row k that leave the body."""
        voxels, (own, other) = volume[self._row(view, k)], self._weights(view, k)
        photons = own * voxels + other * self.to_other(voxels, view, k)
        photons = self.to_window(self._attenuated(photons, survival, view, k), view, k)
        wrapped = self._columns < self.places[view, k]
        rest = widened(dap.where(wrapped, photons, 0), self.plan.band)
        return Window(dap.where(wrapped, 0, photons), rest)

    def receive(
        self,
        volume: dap.Variable,
        survival: dap.Variable,
        view: dap.Plane,
        k: Index,
        window: Window,
    ) -> None:
        """The transpose of `emit`, added to the volume."""
        row, (own, other) = self._row(view, k), self._weights(view, k)
        wrapped = self._columns < self.places[view, k]
        rays = dap.where(wrapped, widened(window.rest, self.plan.size), window.main)
        rays = self._attenuated(self.from_window(rays, view, k), survival, view, k)
        volume[row] = volume[row] + (own * rays + other * self.from_other(rays, view, k))

    def _attenuated(
        self, rays: dap.Plane, survival: dap.Variable, view: dap.Plane, k: Index
    ) -> dap.Plane:
        if self.absorber is None:
            return rays
        self.absorber.cross(survival, view, k)
        return rays * survival

    def _row(self, view: dap.Plane, k: Index) -> dap.Plane:
        return dap.minimum(self.rows[view, k], 2 * self.plan.size - 1)

    def _weights(self, view: dap.Plane, k: Index) -> tuple[dap.Plane, dap.Plane]:
        whole, own, other = (table[view, k] for table in self.weights)
        return dap.where(self._columns == self.edges[view, k], whole, own), other

    @property
    def _columns(self) -> dap.Plane:
        return dap.coordinates((1, self.plan.size))[1]


def load_rays(array: dap.Array, paths: RayPaths, dtype: dap.DType, weight: float) -> Rays:
    plan, slices, sides = paths.plan, paths.slices, paths.sides
    whole, part, last = weight * paths.real, abs(paths.parts), plan.band - 1
    return Rays(
        plan,
        slices,
        load_whole_numbers(
            array, paths.rows + plan.size * paths.held.transposed, 2 * plan.size - 1
        ),
        tuple(array.load(whole * w, dtype, "ray tables") for w in (part**0, 1 - part, part)),
        load_whole_numbers(array, (sides > 0) * (plan.size - 1), plan.size - 1),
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
