"""The parallel-beam projector for one slice: attenuate, shear, add down the columns, and rebin."""

from __future__ import annotations

from dataclasses import dataclass, replace

import dapsim as dap
from dapsim.algorithms.problem import ParallelBeam, Views
from dapsim.algorithms.sums import total
from dapsim.algorithms.systems.blur import Blurring, load_blurring
from dapsim.algorithms.systems.collimator import Perfect, Planes, load_perfect
from dapsim.algorithms.systems.discretization import discretize
from dapsim.algorithms.systems.rebin import Rebin, load_rebin
from dapsim.algorithms.systems.shear import Shear, load_fractions, load_shear, toward, widened
from dapsim.algorithms.systems.views import HeldViews, ViewRange
from dapsim.algorithms.systems.words import (
    SURVIVAL,
    attenuated_word,
    real_word,
    sum_word,
    table_word,
)


@dataclass(frozen=True)
class Projector:
    shear: Shear
    collimator: Perfect | Blurring
    rebin: Rebin
    dtype: dap.DType
    runs: tuple[ViewRange, ...]
    paired: bool  # each run's second half faces its first, through no blur
    pixel_survival: dap.Plane | None = None  # SPECT: a plane for each view, transposed as it is

    @dap.section("project")
    def forward(self, image: dap.Plane) -> dap.Plane:
        sums = self.collimator.empty(self.rebin.lines_shape[0], self.dtype)
        for run in self.runs:
            turned = image.T if run.transposed else image
            if self.pixel_survival is None:  # once for all the views
                turned = widened(turned, self.shear.plan.sheared_length)
            for k in dap.loop(run.views - self._copied):
                view = run.first + k
                cells = self.shear.forward(self._attenuated(turned, view, self.dtype), view)
                self.collimator.collect(sums, view, cells)
        return self.rebin.forward(self._with_opposites(self.collimator.forward(sums), -1))

    @dap.section("back-project")
    def back(self, data: dap.Plane) -> dap.Plane:
        size = self.shear.plan.size
        word = self.dtype if self.pixel_survival is None else attenuated_word(self.dtype)
        lines = self.rebin.back(data.broadcast(self.rebin.data_shape))
        sums, parts = self.collimator.back(self._with_opposites(lines, 1)), []
        for run in self.runs:
            image = dap.variable(dap.zeros((size, size), sum_word(word, run.views)))
            for k in dap.loop(run.views - self._copied):
                view = run.first + k
                cells = self.collimator.spread(sums, view)
                image += self._attenuated(self.shear.back(cells, view), view, word)
            parts.append(image.T if run.transposed else image)
        return total(parts)

    @property
    def _copied(self) -> int:
        """The views of each run that need no work, as their opposites have the same lines."""
        return self.runs[0].views // 2 if self.paired and self.pixel_survival is None else 0

    def _with_opposites(self, lines: Planes, sense: int) -> Planes:
        if not self._copied:
            return lines
        return tuple(x + x.neighbor(sense * self._copied, 0, edges="planar") for x in lines)

    def _attenuated(self, image: dap.Plane, view: dap.Plane, word: dap.DType) -> dap.Plane:
        if self.pixel_survival is None:
            return image
        return dap.multiply(image, self.pixel_survival[view], word)


@dap.program
@dap.section("attenuation")
def pixel_survival(
    shear: Shear,
    quadrants: tuple[ViewRange, ...],
    row_lengths: dap.Plane,
    attenuation: dap.Plane,
    word: dap.DType,
) -> dap.Plane:
    """exp(-integral of the attenuation), from the middle of each pixel to each view's camera."""
    survival = dap.variable(dap.zeros((row_lengths.shape[0], *attenuation.shape), word))
    for run in quadrants:
        turned = attenuation.T if run.transposed else attenuation
        for k in dap.loop(run.views):
            view = run.first + k
            fraction = shear.fraction[view]
            crossed = toward(shear.forward(turned, view), -1, fraction)
            path = dap.cumsum(crossed, 0, reverse=run.camera_below) - crossed / 2
            path = shear.back(toward(path, 1, fraction), view)
            survival[view] = dap.exp(path * -row_lengths[view, 0]).astype(word)
    return survival


def load_projector(
    array: dap.Array, system: ParallelBeam, dtype: dap.DType, views: Views
) -> Projector:
    geometry = system.geometry
    held = HeldViews(geometry, views)
    plan, blur = discretize(geometry, system.blur), system.blur
    shear, rebin = load_shear(array, held, plan, dtype), load_rebin(array, held, plan, dtype)
    collimator = (
        load_blurring(array, held, blur, shear, dtype)
        if blur
        else load_perfect(array, held, shear, dtype)
    )
    paired = held.paired and not blur
    projector = Projector(shear, collimator, rebin, dtype, held.orientations, paired)
    if system.attenuation is None or system.modality == "pet":
        return projector
    if (real := real_word(dtype)) != dtype:
        shear = replace(shear, fraction=load_fractions(array, held, real))
    attenuation = array.load(system.attenuation, real, "attenuation map")
    row_lengths = array.load(geometry.millimeters / 10 / held.cell_width, real, "row lengths")
    word = table_word(dtype, SURVIVAL)
    survival = pixel_survival(shear, held.quadrants, row_lengths, attenuation, word)
    return replace(projector, pixel_survival=survival)
