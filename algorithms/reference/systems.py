"""The systems in float64 NumPy and scipy, with data in the user's order."""

from __future__ import annotations

from typing import Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, sparse

from dapsim.algorithms.problem import (
    Blur,
    Convolution,
    Floats,
    Geometry,
    Indices,
    ParallelBeam,
    System,
    Views,
    refuse_subset,
)
from dapsim.algorithms.sampling import Rung, Sampling, blur_variance, sampling
from dapsim.errors import InputError

MAX_STORED = 1 << 29  # attenuation factors, one for each pixel and view: 4 GiB
BATCH = 1 << 16  # pixels times views that are worked on at once, so as to stay in the cache


class Operator(Protocol):
    def forward(self, image: Floats, /) -> Floats: ...

    def back(self, data: Floats, /) -> Floats: ...


def operator(system: System, views: Views = None) -> Operator:
    """A system's matrix and its transpose. With `views`, the data are those views' alone."""
    if isinstance(system, ParallelBeam):
        return _Beam(system, system.geometry.subset(views))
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
        plane = np.asarray(plane, np.float64)
        return ndimage.correlate(plane, kernel, mode="wrap" if self.periodic else "constant")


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
        plan = sampling(geometry, system.blur)
        self.shape = system.image_shape
        self.lines_shape = (views.size, plan.line_length)
        self.rebin = _overlaps(geometry, views, plan)
        self.batches = []
        for quadrant in range(4):
            rows = np.flatnonzero(geometry.quadrants[views] == quadrant)
            count = max(1, BATCH // geometry.size**2)
            for batch in (rows[start : start + count] for start in range(0, rows.size, count)):
                self.batches.append((batch, _Rays(system, quadrant, geometry.tilts[views[batch]])))
        if system.attenuation is not None and system.modality == "pet":
            path = _Beam(ParallelBeam(geometry), views).forward(system.attenuation)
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


def _overlaps(geometry: Geometry, views: Indices, plan: Sampling) -> sparse.csr_array:
    """The share of each cell of each line that falls in each bin."""
    width = np.cos(geometry.tilts[views])[:, None]
    left = width * (plan.cell_centers - 0.5) + geometry.bins / 2 + geometry.center_offset
    first = np.floor(np.round(left, 9))
    share = np.round(np.clip((first + 1 - left) / width, 0, 1), 12)
    bins, shares = np.stack([first, first + 1]).astype(np.intp), np.stack([share, 1 - share])
    kept = (bins >= 0) & (bins < geometry.bins) & (shares > 0)
    _, view, cell = np.nonzero(kept)
    places = (view * geometry.bins + bins[kept], view * plan.line_length + cell)
    return sparse.csr_array((shares[kept], places), (len(views) * geometry.bins, left.size))


class _Rays:
    """Views of an image that has been turned to have the camera above it, give or take a tilt.

    The pixel at (x, y) lands between the two cells around x + y tan(tilt).
    """

    def __init__(self, system: ParallelBeam, quadrant: int, tilts: Floats) -> None:
        geometry = system.geometry
        self.quadrant = quadrant
        self.plan = sampling(geometry, system.blur)
        self.size = geometry.size
        self.heights = (self.size - 1) / 2 - np.arange(self.size)
        starts = np.round(np.outer(np.tan(tilts), self.heights), 9)
        whole, fraction = np.divmod(starts + self.plan.margin + self.plan.spare, 1)
        self.rows = (np.arange(tilts.size)[:, None], np.arange(self.size), whole.astype(np.intp))
        self.fraction = fraction[:, :, None]

        self.survival: Floats | None = None
        if system.attenuation is not None and system.modality == "spect":
            near = self._placed(np.rot90(system.attenuation, -quadrant))
            crossed = (1 - self.fraction) * near + self.fraction * np.roll(near, 1, axis=2)
            path = self._sampled(np.cumsum(crossed, axis=1) - crossed / 2)
            self.survival = np.exp(-path * geometry.millimeters / 10 / np.cos(tilts)[:, None, None])

        self.knot_shares = np.ones((1, self.size))
        self.steps: list[list[tuple[Floats, int]]] = [[]]  # those that follow each knot
        if system.blur:
            self._plan_blur(geometry, system.blur, tilts[:, None])

    def _plan_blur(self, geometry: Geometry, blur: Blur, tilts: Floats) -> None:
        """For each knot from the farthest, its share of each row and its diffusion to the next."""
        plan, edge = self.plan, self.heights[0]
        spaced = plan.band * np.arange(plan.bands + 1)
        knots = edge - spaced[::-1] if self.quadrant < 2 else spaced - edge
        self.knot_shares = np.maximum(1 - abs(knots[:, None] - self.heights) / plan.band, 0)

        reach = edge * (1 + abs(np.tan(tilts)))
        cells = np.clip(plan.cell_centers, -reach, reach)
        y = knots[:, None, None]
        x = cells - y * np.tan(tilts)
        behind = np.minimum(x * np.sin(tilts) - y * np.cos(tilts), plan.farthest)
        variances = blur_variance(geometry, blur, behind) / np.cos(tilts) ** 2
        self.steps = [_steps(gain, plan.knot_ladder) for gain in variances[:-1] - variances[1:]]
        self.steps.append(_steps(variances[-1], plan.last_ladder))

    def forward(self, image: Floats) -> Floats:
        placed = self._placed(image if self.survival is None else image * self.survival)
        spilt = self.knot_shares * self.fraction.transpose(0, 2, 1)
        knots = (self.knot_shares - spilt) @ placed + np.roll(spilt @ placed, 1, axis=2)
        lines = np.zeros((len(placed), self.plan.line_length))
        for k, steps in enumerate(self.steps):
            lines += knots[:, k]
            for rate, stride in steps:
                lines += _second_difference(rate * lines, stride)
        return lines

    def back(self, lines: Floats) -> Floats:
        knots: list[Floats] = []
        for steps in reversed(self.steps):
            for rate, stride in reversed(steps):
                lines = lines + rate * _second_difference(lines, stride)
            knots.insert(0, lines)
        cells = self.knot_shares.T @ np.stack(knots, axis=1) if self.plan.bands else lines[:, None]
        pixels = self._sampled(
            np.broadcast_to(cells, (len(lines), self.size, self.plan.line_length))
        )
        return np.asarray((pixels if self.survival is None else pixels * self.survival).sum(axis=0))

    def _placed(self, pixels: Floats) -> Floats:
        """Each row of pixels, slid along its row of cells by a whole number of them."""
        cells = np.zeros((len(self.fraction), self.size, self.plan.line_length))
        sliding_window_view(cells, self.size, axis=2, writeable=True)[self.rows] = pixels
        return cells

    def _sampled(self, cells: Floats) -> Floats:
        """The cells' values at the pixels."""
        around = sliding_window_view(cells, self.size + 1, axis=2)[self.rows]
        return np.asarray((1 - self.fraction) * around[..., :-1] + self.fraction * around[..., 1:])


def _steps(variance: Floats, ladder: tuple[Rung, ...]) -> list[tuple[Floats, int]]:
    """The rate and stride of each of the diffusion steps that together add `variance`."""
    steps = []
    for stride, room in ladder:
        taken = np.minimum(variance, room)
        steps.append((taken / (2 * stride**2), stride))
        variance = variance - taken
    return steps


def _second_difference(lines: Floats, stride: int) -> Floats:
    difference = -2 * lines
    difference[:, stride:] += lines[:, :-stride]
    difference[:, :-stride] += lines[:, stride:]
    return difference
