"""The options that say how a scan's slices belong together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from dapsim.errors import InputError
from dapsim.scenarios.cli.shared import options

if TYPE_CHECKING:
    from dapsim.scenarios.cli.shared.inputs import Scan
    from dapsim.scenarios.files import Dataset


@dataclass(frozen=True)
class VolumeOptions:
    slice_spacing: Annotated[
        float | None,
        options.geometry("From one slice to the next.", metavar="MM", show_default="a pixel"),
    ] = None
    independent_slices: Annotated[
        bool,
        options.geometry("No blur and no penalty between slices.", "--independent-slices"),
    ] = False

    def scan(
        self,
        counts: Dataset,
        geometry: options.GeometryOptions,
        physics: options.PhysicsOptions,
        axes: str | None = None,
    ) -> Scan:
        """The scan that these options and the others describe, with the spacing in its volume."""
        from dapsim.scenarios.cli.shared import inputs

        if self.slice_spacing is not None:
            if not 0 < self.slice_spacing < float("inf"):
                raise InputError(f"--slice-spacing is {self.slice_spacing:g}: give mm, above 0")
            counts = replace(
                counts, header=replace(counts.header, slice_spacing=self.slice_spacing)
            )
        scan = inputs.scan(counts, geometry, physics, axes)
        header, volume = scan.header, scan.volume
        if self.slice_spacing and not header.pixel_size:
            raise InputError("a slice spacing needs the pixel size beside it: add --pixel-size MM")
        if header.pixel_size:
            volume = volume.spaced(header.slice_spacing)
        if len(volume) > 1 and scan.chosen is not None and not self.independent_slices:
            header = header.noting(
                f"slice {scan.chosen} is taken alone, with no blur or penalty between slices: "
                "it will differ from that slice of the whole volume"
            )
        settings = scan.settings | {"independent_slices": self.independent_slices}
        return replace(scan, volume=volume, header=header, settings=settings)
