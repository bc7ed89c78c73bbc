"""`dapsim reconstruct`: from a file of projections to an image, and what it cost."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dapsim.algorithms.method import (
    Method,
)
from dapsim.scenarios.cli.shared import options
from dapsim.scenarios.output import Output


@options.flattened
def reconstruct(
    sinogram: Annotated[
        Path, typer.Argument(help="Interfile, DICOM, NIfTI, .npy, .npz, .mat, TIFF, PNG or text.")
    ],
    *,
    data: options.DataOptions,
    geometry: options.GeometryOptions,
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
    from dapsim.scenarios.cli.shared import inputs, tomography
    from dapsim.scenarios.cli.shared.publish import publish
    from dapsim.scenarios.files import check_formats

    formats = check_formats(format)
    with Output(out, "reconstruct", overwrite) as output:
        scan = inputs.scan(inputs.read_counts(sinogram, data), geometry, physics, data.axes)
        solved = tomography.solve(scan, inputs.started(method, initial), hardware, quiet)
        given = {"sinogram": sinogram, **vars(data), "initial": initial}
        settings = given | scan.settings | solved.result.method.settings() | vars(hardware)
        return publish(output, tomography.described(scan, solved, settings), formats, quiet)
