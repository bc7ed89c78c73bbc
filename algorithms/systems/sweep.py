"""One view of a volume: a sweep over its rows that makes a line of cells for each slice."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

import dapsim as dap
from dapsim.algorithms.problem import Blur, Floats
from dapsim.algorithms.sums import total
from dapsim.algorithms.systems.diffusion import Diffusion, Index, Knots, load_diffusion
from dapsim.algorithms.systems.discretization import binned
from dapsim.algorithms.systems.ray_paths import RayPaths
from dapsim.algorithms.systems.rays import Beam, Rays, Window, load_rays
from dapsim.algorithms.systems.slides import Placement, load_placement
from dapsim.algorithms.systems.words import WEIGHT, part_word, sum_word, table_word


@dataclass(frozen=True)
class SharpSweep:
    """With no blur, the rows are simply added up."""

    rays: Rays
    on_line: Placement  # of each band's window

    def forward(self, volume: dap.Plane, view: dap.Plane) -> dap.Plane:
        rays, plan = self.rays, self.rays.plan
        beam, line = Beam(rays, view), rays.full(plan.line_length, 0, _sums(rays, plan.size))
        for band in dap.loop(plan.bands):
            window = _empty(rays, _sums(rays, plan.band))
            for k in dap.loop(plan.band):
                _add(window, beam.emit(volume, band * plan.band + k))
            line += self.on_line.forward(window.joined(), view, band)
        return line

    def back(self, line: dap.Plane, view: dap.Plane, volume: dap.Variable) -> None:
        rays, plan = self.rays, self.rays.plan
        beam = Beam(rays, view)
        for band in dap.loop(plan.bands):
            window = rays.split(self.on_line.back(line, view, band))
            for k in dap.loop(plan.band):
                beam.receive(volume, band * plan.band + k, window)


@dataclass(frozen=True)
class BlurredSweep:
    """Each row is divided between the knots at the two ends of its band, which are then blurred.

    The near knot's weights fall by equal steps from row to row, so a running sum of the band's
    running sum applies them with no multiplication.
    """

    rays: Rays
    on_near: Placement  # of each band's window in its near knot's
    on_far: Placement
    on_line: Placement  # of each knot's window
    kernels: tuple[dap.Plane, ...]  # the part that goes 0, 1, ... slices away: [knot, view, cell]
    diffusion: Diffusion

    def forward(self, volume: dap.Plane, view: dap.Plane) -> dap.Plane:
        rays, plan = self.rays, self.rays.plan
        beam, word = Beam(rays, view), _sums(rays, plan.band)
        far = rays.full(self.on_far.wide, 0, word)
        knots = dap.variable(dap.zeros((plan.bands + 1, *far.shape), far.dtype))
        for band in dap.loop(plan.bands):
            once, twice = _empty(rays, word), _empty(rays, sum_word(word, plan.band))
            for k in dap.loop(plan.band):
                _add(once, beam.emit(volume, band * plan.band + k))
                _add(twice, once)
            with dap.section("knots"):
                whole = once.joined()
                near = ((twice.joined() - whole * 0.5) * (1 / plan.band)).astype(word)
                knot = (self.on_near.forward(near, view, band) + far).astype(word)
                far.set(self.on_far.forward((whole - near).astype(word), view, band))
            knots[band] = self._across_slices(knot, view, band)
        knots[plan.bands] = self._across_slices(far, view, plan.bands)
        with dap.section("blur"):
            return self.diffusion.forward(
                lambda k: self.on_line.forward(knots[plan.bands - k], view, plan.bands - k), view
            )

    def back(self, line: dap.Plane, view: dap.Plane, volume: dap.Variable) -> None:
        rays, plan = self.rays, self.rays.plan
        with dap.section("blur"):
            knots = self.diffusion.back(
                line, lambda k, cells: self.on_line.back(cells, view, plan.bands - k), view
            )
        beam = Beam(rays, view)
        knot = dap.variable(self._across_slices(knots[plan.bands], view, 0))
        for band in dap.loop(plan.bands):
            following = self._across_slices(knots[plan.bands - 1 - band], view, band + 1)
            with dap.section("knots"):
                near = rays.split(self.on_near.back(knot, view, band))
                far = rays.split(self.on_far.back(following, view, band))
                window, rises = map(Window._make, zip(*map(self._ramp, near, far), strict=True))
            knot.set(following)
            for k in dap.loop(plan.band):
                beam.receive(volume, band * plan.band + k, window)
                _add(window, rises)

    def _ramp(self, near: dap.Plane, far: dap.Plane) -> tuple[dap.Variable, dap.Plane]:
        """From one knot to the next: the value in the band's first row, and what each row adds."""
        band, span = self.rays.plan.band, far - near
        rise = span.astype(part_word(span.dtype, band)) * (1 / band)
        return dap.variable(near + rise * 0.5, rise.dtype), rise

    @dap.section("axial blur")
    def _across_slices(self, window: dap.Plane, view: dap.Plane, knot: Index) -> dap.Plane:
        """It is its own transpose. What spreads past the first or last slice is lost."""

        def both_sides(slices: int) -> dap.Plane:
            return total(window.neighbor(step, 0, edges="planar") for step in {slices, -slices})

        parts = (kernel[knot, view] * both_sides(k) for k, kernel in enumerate(self.kernels))
        return total(parts).astype(window.dtype) if self.kernels else window.copy()


Sweep = SharpSweep | BlurredSweep


def _sums(rays: Rays, rows: int) -> dap.DType:
    """A ray at the edge of a row takes up to a voxel and a half."""
    return sum_word(rays.dtype, 2 * rows)


def _empty(rays: Rays, word: dap.DType) -> Window:
    return Window(rays.full(rays.plan.size, 0, word), rays.full(rays.plan.band, 0, word))


def _add(variables: Window, window: Window) -> None:
    for variable, part in zip(variables, window, strict=True):
        assert isinstance(variable, dap.Variable)
        variable.set(variable + part)


def load_sweep(array: dap.Array, paths: RayPaths, blur: Blur | None, dtype: dap.DType) -> Sweep:
    held, plan = paths.held, paths.plan
    place = partial(load_placement, array)
    last_cell, band_width = plan.line_length - plan.size, plan.size + plan.band
    if blur is None:
        on_line = place(paths.band_cells, last_cell, band_width, plan.line_length)
        return SharpSweep(load_rays(array, paths, dtype), on_line)
    from_camera = plan.band * np.arange(plan.bands, -1, -1)[:, None, None] - plan.size / 2
    knots = Knots(held, blur, plan, np.where(held.camera_below, -from_camera, from_camera))
    width = min(band_width + plan.band, plan.line_length)
    return BlurredSweep(
        load_rays(array, paths, dtype),
        place(paths.band_cells - paths.knot_cells[:, :-1], plan.band, band_width, width),
        place(paths.band_cells - paths.knot_cells[:, 1:], plan.band, band_width, width),
        place(paths.knot_cells, last_cell, width, plan.line_length),
        _load_kernels(array, paths, knots, width, dtype),
        load_diffusion(array, knots, dtype),
    )


def _load_kernels(
    array: dap.Array, paths: RayPaths, knots: Knots, width: int, dtype: dap.DType
) -> tuple[dap.Plane, ...]:
    """A Gaussian for each cell of each knot's window, with the knots counted from the camera."""
    plan, geometry = paths.plan, paths.held.geometry

    @cache
    def exponents() -> tuple[Floats, Floats]:
        cells = np.minimum(paths.knot_cells.T[:, :, None] + np.arange(width), plan.line_length - 1)
        model = np.take_along_axis(knots.model[::-1], cells, axis=2) / geometry.slice_pitch**2
        exponent = -0.5 / np.maximum(binned(model), 1e-9)
        sides = sum(np.exp(exponent * k**2) for k in range(1, plan.axial_reach + 1))
        return exponent, np.asarray(1 + 2 * sides)

    def kernel(slices: int) -> dap.Plane:
        # No Gaussian is denser at a distance d than 0.242 / d.
        word = table_word(dtype, WEIGHT, below=0.25 / slices if slices else 1)

        def weights() -> Floats:
            exponent, whole = exponents()
            return word.cast(np.exp(exponent * slices**2) / whole)

        shape = (plan.bands + 1, len(paths.held), width)
        return array.load(dap.Lazy(shape, weights), word, "axial blur")

    return tuple(map(kernel, range(min(plan.axial_reach + 1, paths.slices))))
