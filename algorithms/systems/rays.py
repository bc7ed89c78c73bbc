"""One view's rays through a volume, a row at a time from the camera, with no stored survival.

A row of the volume is a plane of slices by columns, and one ray passes through each of its voxels.
The rays' survival is carried from row to row, and moves 0 or 1 columns as a line does on a raster.
A voxel is divided between its own ray and the one beside it, and lands in a window on the view's
line. The window is a little wider than a row, and moves only once for each band of rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

import dapsim as dap
from dapsim.algorithms.problem import Floats, Indices
from dapsim.algorithms.systems.diffusion import Index
from dapsim.algorithms.systems.discretization import Discretization
from dapsim.algorithms.systems.views import HeldViews


@dataclass(frozen=True)
class Slide:
    """Moves a plane along by a distance that the control unit reads from a table."""

    routes: dap.Plane  # a stack, with one for each distance
    choices: dap.Plane  # which of them, for each view and each row or knot

    def __call__(self, plane: dap.Plane, view: dap.Plane, k: Index) -> dap.Plane:
        return plane.move(self.routes[self.choices[view, k]])

    def filled(
        self, plane: dap.Plane, view: dap.Plane, k: Index, fill: dap.Plane | int
    ) -> dap.Plane:
        """With `fill`, and not 0, for what comes in over the edge."""
        route = self.routes[self.choices[view, k]]
        return dap.where(dap.full(plane.shape, True).move(route), plane.move(route), fill)


@dataclass(frozen=True)
class Placement:
    """Puts a plane into a wider or equal one, at a column from a table. `back` is the transpose."""

    outward: Slide
    homeward: Slide
    narrow: int
    wide: int

    def forward(self, plane: dap.Plane, view: dap.Plane, k: Index) -> dap.Plane:
        return _cut(self.outward(_cut(plane, max(self.narrow, self.wide)), view, k), self.wide)

    def back(self, plane: dap.Plane, view: dap.Plane, k: Index) -> dap.Plane:
        return _cut(self.homeward(_cut(plane, max(self.narrow, self.wide)), view, k), self.narrow)


def _cut(plane: dap.Plane, width: int) -> dap.Plane:
    return plane.resize((plane.shape[0], width))


@dataclass(frozen=True)
class Absorber:
    losses: dap.Plane  # the part of a ray that is lost over half of each voxel's diagonal
    scales: dap.Plane  # for each view, from that to the loss over half a row
    steps: Slide  # to the rays of the next row
    detours: Slide  # to the voxels whose losses they meet
    sides: Slide  # to the ray beside each voxel's own

    def cross(
        self, survival: dap.Variable, view: dap.Plane, k: Index, row: dap.Plane
    ) -> tuple[dap.Plane, dap.Plane]:
        """Take the rays across a row. Gives the survival at its middle, of own and other rays."""
        kept = 1 - self.scales[view, 0] * self.detours(self.losses[row], view, k)
        own = self.steps.filled(survival, view, k, 1) * kept
        survival.set(own * kept)
        return own, self.sides.filled(own, view, k, own)


@dataclass(frozen=True)
class Rays:
    """Tables of [view, k], where k counts rows, or knots, from the camera."""

    plan: Discretization
    rows: dap.Plane  # which plane of `both_ways(volume)`
    own_weights: dap.Plane
    other_weights: dap.Plane
    own_places: Placement  # of a row in the window
    other_places: Placement
    windows: Placement  # of each knot's window on the line
    absorber: Absorber | None = None

    def full(self, width: int, value: int) -> dap.Variable:
        slices = self.windows.outward.routes.shape[1]
        return dap.variable(dap.full((slices, width), value, self.own_weights.dtype))

    def emit(
        self, volume: dap.Plane, survival: dap.Variable, view: dap.Plane, k: Index
    ) -> dap.Plane:
        """The photons of row k that leave the body, in the window."""
        row, own, other = self._cross(survival, view, k)
        voxels = volume[row]
        return self.own_places.forward(voxels * own, view, k) + self.other_places.forward(
            voxels * other, view, k
        )

    def receive(
        self,
        volume: dap.Variable,
        survival: dap.Variable,
        view: dap.Plane,
        k: Index,
        window: dap.Plane,
    ) -> None:
        """The transpose of `emit`, added to the volume."""
        row, own, other = self._cross(survival, view, k)
        own = own * self.own_places.back(window, view, k)
        other = other * self.other_places.back(window, view, k)
        volume[row] = volume[row] + (own + other)

    def _cross(
        self, survival: dap.Variable, view: dap.Plane, k: Index
    ) -> tuple[dap.Plane, dap.Plane, dap.Plane]:
        row = dap.minimum(self.rows[view, k], 2 * self.plan.size - 1)
        own, other = self.own_weights[view, k], self.other_weights[view, k]
        if self.absorber is None:
            return row, own, other
        own_survival, other_survival = self.absorber.cross(survival, view, k, row)
        return row, own * own_survival, other * other_survival


class RayPaths:
    """Where the rays of some views run, on the host: [view, k], with k counted from the camera.

    The last band may end past the volume. Those rows weigh nothing.
    """

    def __init__(self, held: HeldViews, plan: Discretization) -> None:
        self.held, self.plan = held, plan
        self.width = plan.size + 2 * plan.band + 1  # of a window
        self.real = np.arange(plan.bands * plan.band) < plan.size
        k = np.minimum(np.arange(self.real.size), plan.size - 1)
        self.rows = np.where(held.camera_below, plan.size - 1 - k, k)
        self.sense = np.where((held.slope >= 0) != held.camera_below, 1, -1)
        slides = np.take_along_axis(held.slides[:, :, 0], self.rows, axis=1)
        self.wholes = self._nearest(slides)
        self.parts = slides - self.wholes
        self.sides = np.sign(self.parts).astype(np.intp)

    def _nearest(self, values: Floats) -> Indices:
        """Halves go the way that the rays lean, so that a mirrored view is sampled as one."""
        return np.asarray(self.sense * np.floor(self.sense * values + 0.5).astype(np.intp))

    @property
    def detours(self) -> Indices:
        """A ray reads its own column or the next, so that on average it reads where it is."""
        return np.diff(self._nearest(np.cumsum(self.parts, axis=1).round(6)), axis=1, prepend=0)

    @cached_property
    def origins(self) -> Indices:
        """The slide at which each knot's window begins. It holds the bands on both sides."""
        least = self.wholes.reshape(len(self.held), self.plan.bands, -1).min(axis=2)
        least = np.pad(least, [(0, 0), (1, 1)], "edge")
        return np.asarray(np.minimum(least[:, :-1], least[:, 1:]) - 1)

    @property
    def first_cells(self) -> Indices:
        """The cell of the line at which each knot's window begins."""
        return self.origins + self.plan.margin + self.plan.spare


def load_slide(array: dap.Array, paths: RayPaths, distances: Indices, low: int, high: int) -> Slide:
    word = dap.dtype(f"uint{max(high - low, 1).bit_length()}")
    every = np.minimum(low + np.arange(2**word.bits), high)
    routes = np.broadcast_to(every[:, None, None], (every.size, paths.held.geometry.slices or 1, 1))
    return Slide(
        array.load(routes, dap.route(low, high), "ray routes"),
        array.load(distances - low, word, "ray tables"),
    )


def load_placement(
    array: dap.Array, paths: RayPaths, columns: Indices, span: tuple[int, int], *widths: int
) -> Placement:
    low, high = span
    outward = load_slide(array, paths, -columns, -high, -low)
    return Placement(outward, load_slide(array, paths, columns, low, high), *widths)


def load_rays(array: dap.Array, paths: RayPaths, dtype: dap.DType, weight: float) -> Rays:
    plan, part = paths.plan, abs(paths.parts)
    columns = paths.wholes - paths.origins[:, :-1].repeat(plan.band, axis=1)

    def table(values: ArrayLike, word: dap.DType) -> dap.Plane:
        return array.load(values, word, "ray tables")

    def places(columns: Indices) -> Placement:
        span = (0, 2 * plan.band + 1)
        return load_placement(array, paths, columns, span, plan.size, paths.width)

    span = (-1, plan.line_length - plan.size - 1)
    return Rays(
        plan,
        table(
            paths.rows + plan.size * paths.held.transposed,
            dap.dtype(f"uint{(2 * plan.size - 1).bit_length()}"),
        ),
        table(weight * paths.real * (1 - part), dtype),
        table(weight * paths.real * part, dtype),
        places(columns),
        places(columns + paths.sides),
        load_placement(array, paths, paths.first_cells, span, paths.width, plan.line_length),
    )


def half_diagonal_losses(attenuation: Floats, millimeters: float) -> Floats:
    return np.asarray(-np.expm1(attenuation * (-millimeters / 10 / math.sqrt(2))))


def load_absorber(array: dap.Array, paths: RayPaths, losses: dap.Plane, typical: float) -> Absorber:
    """The loss over a shorter path is in proportion, and exact where the loss is `typical`."""
    half_row = 1 / (math.sqrt(2) * paths.held.cell_width)  # in halves of a diagonal
    scales = -np.expm1(half_row * np.log(max(1 - typical, 1e-300))) / typical
    steps = np.diff(paths.wholes, axis=1, prepend=paths.wholes[:, :1])
    return Absorber(
        losses,
        array.load(scales, losses.dtype, "ray tables"),
        *(load_slide(array, paths, d, -1, 1) for d in (steps, -paths.detours, paths.sides)),
    )
