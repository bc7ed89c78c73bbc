"""`dapsim reconstruct`: from a file of projections to an image, and what it cost."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from dapsim.algorithms.method import Method
from dapsim.errors import InputError
from dapsim.scenarios.cli.shared import options
from dapsim.scenarios.cli.shared.volume_options import VolumeOptions
from dapsim.scenarios.output import Output


@options.flattened
def reconstruct(
    sinogram: Annotated[
        Path, typer.Argument(help="Interfile, DICOM, NIfTI, .npy, .npz, .mat, TIFF, PNG or text.")
    ],
    *,
    data: options.DataOptions,
    geometry: options.GeometryOptions,
    volume: VolumeOptions,
    physics: options.PhysicsOptions,
    method: Method,
    initial: options.Initial = None,
    hardware: options.MachineOptions,
    out: options.Out = None,
    format: options.Formats = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> dict[str, Any]:
    """Reconstruct a slice or a volume from SPECT or PET projections.

    A header supplies the geometry, and an option overrides it. Ctrl-C keeps the latest image.
    """
    from dapsim.scenarios.cli.shared import fit_check, inputs, tomography
    from dapsim.scenarios.cli.shared.publish import publish
    from dapsim.scenarios.files import check_formats

    formats = check_formats(format)
    with Output(out, "reconstruct", overwrite) as output:
        counts = inputs.read_counts(sinogram, data)
        scan = volume.scan(counts, geometry, physics, data.axes)
        defaulted = fit_check.defaults(counts.header, data, geometry)
        solved = tomography.solve(scan, inputs.started(method, initial), hardware, defaulted, quiet)
        given = {"sinogram": sinogram, **vars(data), "initial": initial}
        settings = given | scan.settings | solved.result.method.settings() | vars(hardware)
        try:
            record = publish(output, tomography.described(scan, solved, settings), formats, quiet)
        except KeyboardInterrupt:  # how `publish` ends once it has saved an unfinished run
            if failure := solved.result.failure:
                raise InputError(f"{failure}. The other slices are in {output.folder}") from None
            raise
    if warning := fit_check.warning(solved.result.fit, data.axes):
        print(f"dapsim: {warning}", file=sys.stderr)
    return record
