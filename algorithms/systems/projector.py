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
from dapsim.algorithms.systems.shear import Shear, load_shear, toward
from dapsim.algorithms.systems.views import HeldViews, ViewRange


@dataclass(frozen=True)
class Projector:
    shear: Shear
    collimator: Perfect | Blurring
    rebin: Rebin
    runs: tuple[ViewRange, ...]
    paired: bool  # each run's second half faces its first, through no blur
    pixel_survival: dap.Plane | None = None  # SPECT: a plane for each view, transposed as it is
    bin_survival: dap.Plane | None = None  # PET

    @property
    def dtype(self) -> dap.DType:
        return self.shear.fraction.dtype

    @dap.section("project")
    def forward(self, image: dap.Plane) -> dap.Plane:
        sums = self.collimator.empty(self.rebin.lines_shape[0], self.dtype)
        for run in self.runs:
            turned = image.T if run.transposed else image
            for k in dap.loop(run.views - self._copied):
                view = run.first + k
                cells = self.shear.forward(self._attenuated(turned, view), view)
                self.collimator.collect(sums, view, cells)
        data = self.rebin.forward(self._with_opposites(self.collimator.forward(sums), -1))
        return data if self.bin_survival is None else data * self.bin_survival

    @dap.section("back-project")
    def back(self, data: dap.Plane) -> dap.Plane:
        data = data.broadcast(self.rebin.data_shape)
        lines = self.rebin.back(data if self.bin_survival is None else data * self.bin_survival)
        sums, parts = self.collimator.back(self._with_opposites(lines, 1)), []
        for run in self.runs:
            image = dap.variable(dap.zeros((self.shear.plan.size,) * 2, self.dtype))
            for k in dap.loop(run.views - self._copied):
                view = run.first + k
                cells = self.collimator.spread(sums, view)
                image += self._attenuated(self.shear.back(cells, view), view)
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

    def _attenuated(self, image: dap.Plane, view: dap.Plane) -> dap.Plane:
        return image if self.pixel_survival is None else image * self.pixel_survival[view]


@dap.program
@dap.section("attenuation")
def pixel_survival(
    shear: Shear, quadrants: tuple[ViewRange, ...], row_lengths: dap.Plane, attenuation: dap.Plane
) -> dap.Plane:
    """exp(-integral of the attenuation), from the middle of each pixel to each view's camera."""
    survival = dap.variable(
        dap.zeros((row_lengths.shape[0], *attenuation.shape), attenuation.dtype)
    )
    for run in quadrants:
        turned = attenuation.T if run.transposed else attenuation
        for k in dap.loop(run.views):
            view = run.first + k
            fraction = shear.fraction[view]
            crossed = toward(shear.forward(turned, view), -1, fraction)
            path = dap.cumsum(crossed, 0, reverse=run.camera_below) - crossed / 2
            path = shear.back(toward(path, 1, fraction), view)
            survival[view] = dap.exp(path * -row_lengths[view, 0])
    return survival


@dap.program
@dap.section("attenuation")
def bin_survival(projector: Projector, pixel_length: float, attenuation: dap.Plane) -> dap.Plane:
    """exp(-integral of the attenuation) along each bin's whole line."""
    return dap.exp(projector.forward(attenuation) * -pixel_length)


def load_projector(
    array: dap.Array, system: ParallelBeam, dtype: dap.DType, views: Views
) -> Projector:
    geometry = system.geometry
    held = HeldViews(geometry, views)
    plan, blur = discretize(geometry, system.blur), system.blur
    shear, rebin = load_shear(array, held, plan, dtype), load_rebin(array, held, plan, dtype)
    collimator = (
        load_blurring(array, held, blur, shear) if blur else load_perfect(array, held, shear)
    )
    projector = Projector(shear, collimator, rebin, held.orientations, held.paired and not blur)
    if system.attenuation is None:
        return projector
    attenuation = array.load(system.attenuation, dtype, "attenuation map")
    centimeters = geometry.millimeters / 10
    if system.modality == "pet":
        return replace(projector, bin_survival=bin_survival(projector, centimeters, attenuation))
    row_lengths = array.load(centimeters / held.cell_width, dtype, "row lengths")
    survival = pixel_survival(projector.shear, held.quadrants, row_lengths, attenuation)
    return replace(projector, pixel_survival=survival)
