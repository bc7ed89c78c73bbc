"""The parallel-beam projector for a volume [row, slice, col], with data [view, slice, bin]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import dapsim as dap
from dapsim.algorithms.problem import ParallelBeam, Views
from dapsim.algorithms.systems.discretization import discretize
from dapsim.algorithms.systems.ray_paths import RayPaths, boundary_losses
from dapsim.algorithms.systems.rays import load_absorber
from dapsim.algorithms.systems.rebin import Rebin, load_rebin
from dapsim.algorithms.systems.sweep import BlurredSweep, Sweep, load_sweep
from dapsim.algorithms.systems.views import HeldViews


@dataclass(frozen=True)
class VolumeProjector:
    """All that differs between views is in tables, so equal subsets share one traced program."""

    sweep: Sweep
    rebin: Rebin
    slices: int
    bin_survival: dap.Plane | None = None  # PET

    @dap.section("project")
    def forward(self, image: dap.Plane) -> dap.Plane:
        views, length = self.rebin.closing.shape
        volume = both_ways(image)
        anchors = dap.variable(dap.zeros((views, self.slices, length), image.dtype))
        for view in dap.loop(views):
            anchors[view] = self.rebin.gather([self.sweep.forward(volume, view)], view)
        data = self.rebin.pack(anchors.swapaxes(0, 1)).swapaxes(0, 1)
        return data if self.bin_survival is None else data * self.bin_survival

    @dap.section("back-project")
    def back(self, data: dap.Plane) -> dap.Plane:
        (views, bins), size = self.rebin.data_shape, self.sweep.rays.plan.size
        data = data.broadcast((views, self.slices, bins))
        data = data if self.bin_survival is None else data * self.bin_survival
        anchors = self.rebin.unpack(data.swapaxes(0, 1)).swapaxes(0, 1)
        volume = dap.variable(dap.zeros((2 * size, self.slices, size), data.dtype))
        for view in dap.loop(views):
            (line,) = self.rebin.scatter(anchors[view], view)
            self.sweep.back(line, view, volume)
        with dap.section("turn"):
            return volume[:size] + volume[size:].swapaxes(0, 2)


@dap.section("turn")
def both_ways(volume: dap.Plane) -> dap.Plane:
    """The rows of a volume, and then its columns, which the views from the sides sweep over."""
    return dap.concatenate([volume, volume.swapaxes(0, 2)])


@dap.program
@dap.section("attenuation")
def bin_survival(projector: VolumeProjector, mu: dap.Plane) -> dap.Plane:
    """exp(-integral of the attenuation) along each bin's whole line, within its own slice."""
    if isinstance(projector.sweep, BlurredSweep):
        projector = replace(projector, sweep=replace(projector.sweep, kernels=()))
    return dap.exp(-projector.forward(mu))


def load_volume_projectors(
    array: dap.Array, system: ParallelBeam, dtype: dap.DType, subsets: Sequence[Views]
) -> list[VolumeProjector]:
    """One for each subset of the views. They share one attenuation map."""
    geometry, mu = system.geometry, system.attenuation
    plan = discretize(geometry, system.blur)
    paths = [RayPaths(HeldViews(geometry, views), plan) for views in subsets]
    projectors = [
        VolumeProjector(
            load_sweep(array, each, system.blur, dtype),
            load_rebin(array, each.held, plan, dtype),
            system.image_shape[0],
        )
        for each in paths
    ]
    if mu is None:
        return projectors
    per_pixel = mu.swapaxes(0, 1) * (geometry.millimeters / 10)
    if system.modality == "pet":
        held = array.load(per_pixel, dtype, "attenuation map")
        return [replace(p, bin_survival=bin_survival(p, held)) for p in projectors]
    losses, typical = boundary_losses(per_pixel)
    held = array.load(losses, dtype, "attenuation map")
    for k, (projector, each) in enumerate(zip(projectors, paths, strict=True)):
        rays = replace(projector.sweep.rays, absorber=load_absorber(array, each, held, typical))
        projectors[k] = replace(projector, sweep=replace(projector.sweep, rays=rays))
    return projectors
