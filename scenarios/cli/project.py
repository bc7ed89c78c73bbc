"""`dapsim project`: the counts that a camera would record from an image."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dapsim.algorithms.method import (
    Method,
    Precision,
)
from dapsim.scenarios.cli.shared import options, terminal
from dapsim.scenarios.cli.shared.volume_options import VolumeOptions
from dapsim.scenarios.output import Output, cost_keys


@options.flattened
def project(
    image: Annotated[Path, typer.Argument(help="A square image or a volume, in any format.")],
    *,
    views: options.Views = None,
    bins: options.Bins = None,
    counts: Annotated[
        float | None, options.data("Scale the image to give this many in all.", metavar="TOTAL")
    ] = None,
    seed: Annotated[int | None, options.data("Add Poisson noise, from this seed.", min=0)] = None,
    geometry: options.GeometryOptions,
    volume: VolumeOptions,
    physics: options.PhysicsOptions,
    precision: Precision = Method.precision,
    hardware: options.MachineOptions,
    out: options.Out = None,
    format: options.Formats = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> dict[str, Any]:
    """Project an image or a volume into expected counts or, with --seed, noisy ones."""
    from dataclasses import replace

    from dapsim.algorithms.result import verdict
    from dapsim.scenarios import files
    from dapsim.scenarios.cli.shared import forward_model, inputs
    from dapsim.scenarios.figures import pictures

    formats = files.check_formats(format)
    with Output(out, "project", overwrite) as output:
        activity = forward_model.read_activity(image, geometry.size)
        slices, size, _ = activity.values.shape
        views, bins = (size if n is None else n for n in (views, bins))
        empty = inputs.blank(views, slices, bins, activity.header)
        scan = volume.scan(empty, replace(geometry, size=size), physics)
        made = forward_model.project(scan, activity.values, precision, hardware, quiet)
        sinogram, scale = forward_model.recorded(scan, made.signal, counts, seed)

        header = replace(scan.header, content="projections", units="counts", georeference=None)
        files.write_image(output, "sinogram", sinogram, header, formats)
        output.figure("sinogram.png", lambda: pictures.sinogram(sinogram, Path(image).name))
        given = {"image": image, "counts": counts, "seed": seed, "precision": precision}
        record = output.finish(
            given | scan.settings | vars(hardware),
            notes=header.notes,
            total_counts=sinogram.sum(),
            image_scale=scale,
            **cost_keys(made.ledger),
            check=None if made.check_error is None else {"relative_error": made.check_error},
        )
    if not quiet:
        kind = "expected" if seed is None else "with Poisson noise"
        terminal.summarize(
            {
                "geometry": "\n".join([scan.describe(), *header.notes]),
                "counts": f"{sinogram.sum():,.7g}, {kind}",
                **terminal.cost_rows(made.ledger),
                "cross-check": verdict(made.check_error, precision),
                "results": output.folder,
            }
        )
    return record
