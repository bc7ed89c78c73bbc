"""The parallel-beam projector for a volume [row, slice, col], with data [view, slice, bin]."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import dapsim as dap
from dapsim.algorithms.problem import ParallelBeam, Views
from dapsim.algorithms.systems.discretization import discretize
from dapsim.algorithms.systems.ray_paths import RayPaths, boundary_losses
from dapsim.algorithms.systems.rays import load_absorber, load_losses
from dapsim.algorithms.systems.rebin import Rebin, load_rebin
from dapsim.algorithms.systems.sweep import BlurredSweep, Sweep, load_sweep
from dapsim.algorithms.systems.views import HeldViews
from dapsim.algorithms.systems.words import sum_word


@dataclass(frozen=True)
class VolumeProjector:
    """All that differs between views is in tables, so equal subsets share one traced program."""

    sweep: Sweep
    rebin: Rebin
    slices: int

    def within_slices(self) -> VolumeProjector:
        """With no blur from slice to slice."""
        if isinstance(self.sweep, BlurredSweep):
            return replace(self, sweep=replace(self.sweep, kernels=()))
        return self

    @dap.section("project")
    def forward(self, image: dap.Plane) -> dap.Plane:
        views, length = self.rebin.closing.shape
        volume = both_ways(image)
        word = sum_word(self.sweep.rays.dtype, 2 * image.shape[0])  # for a diagonal
        anchors = dap.variable(dap.zeros((views, self.slices, length), word))
        for view in dap.loop(views):
            anchors[view] = self.rebin.gather([self.sweep.forward(volume, view)], view)
        return self.rebin.pack(anchors.swapaxes(0, 1)).swapaxes(0, 1)

    @dap.section("back-project")
    def back(self, data: dap.Plane) -> dap.Plane:
        (views, bins), size = self.rebin.data_shape, self.sweep.rays.plan.size
        data = data.broadcast((views, self.slices, bins))
        anchors = self.rebin.unpack(data.swapaxes(0, 1)).swapaxes(0, 1)
        word = sum_word(self.sweep.rays.received, views)
        volume = dap.variable(dap.zeros((2 * size, self.slices, size), word))
        for view in dap.loop(views):
            (line,) = self.rebin.scatter(anchors[view], view)
            self.sweep.back(line, view, volume)
        with dap.section("turn"):
            return volume[:size] + volume[size:].swapaxes(0, 2)


@dap.section("turn")
def both_ways(volume: dap.Plane) -> dap.Plane:
    """The rows of a volume, and then its columns, which the views from the sides sweep over."""
    return dap.concatenate([volume, volume.swapaxes(0, 2)])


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
    if mu is None or system.modality == "pet":
        return projectors
    losses, typical = boundary_losses(mu.swapaxes(0, 1) * (geometry.millimeters / 10))
    held = load_losses(array, losses, dtype)
    for k, (projector, each) in enumerate(zip(projectors, paths, strict=True)):
        rays = replace(
            projector.sweep.rays, absorber=load_absorber(array, each, held, typical, dtype)
        )
        projectors[k] = replace(projector, sweep=replace(projector.sweep, rays=rays))
    return projectors
