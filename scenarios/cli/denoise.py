"""`dapsim denoise`: from a speckled radar image to the scene's mean intensity."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from dapsim.algorithms.method import (
    Boundary,
    Iterations,
    Method,
    Precision,
    Weight,
)
from dapsim.scenarios.cli.shared import options
from dapsim.scenarios.output import Output


@options.flattened
def denoise(
    image: Annotated[
        Path, typer.Argument(help="A 2-D image: .npy, .npz, .mat, TIFF, PNG, NIfTI or text.")
    ],
    *,
    band: Annotated[
        str | None,
        options.data("One band of several: its number, from 1, or its name.", metavar="N|NAME"),
    ] = None,
    kind: Annotated[
        Literal["complex", "amplitude", "intensity", "db"] | None,
        options.data(
            "What its values are.", show_default="complex, or else intensity", case_sensitive=False
        ),
    ] = None,
    no_data: Annotated[
        float | None,
        options.data(
            "A fill value, besides NaN and a border of zeros. With nan, zeros are data.",
            metavar="VALUE",
        ),
    ] = None,
    looks: Annotated[
        float | None,
        options.data(
            "The speckle's equivalent number of looks.", metavar="L", show_default="measured"
        ),
    ] = None,
    noise_floor: Annotated[
        float,
        options.physics("The receiver's noise, a linear intensity to subtract.", metavar="N0"),
    ] = 0.0,
    penalty: Annotated[
        str | None,
        options.method(
            "contrast, which keeps edges, or O'Sullivan's divergence.",
            metavar="NAME",
            show_default="contrast",
        ),
    ] = None,
    weight: Weight = None,
    keep_intensity: Annotated[
        bool | None,
        options.method(
            "Restore the intensity that the penalty takes.",
            "--keep-intensity/--no-keep-intensity",
            show_default="with contrast",
        ),
    ] = None,
    boundary: Boundary = "free",
    iterations: Iterations = None,
    precision: Precision = Method.precision,
    hardware: options.MachineOptions,
    tradeoff: Annotated[
        bool, options.output("Also draw likelihood against penalty, over weights.", "--tradeoff")
    ] = False,
    out: options.Out = None,
    format: options.Formats = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> dict[str, Any]:
    """Remove speckle from a radar image. The result is linear intensity, NaN where no data are.

    By default the weight comes from the data. A georeferenced image is also written as a GeoTIFF.
    Ctrl-C keeps the latest image.
    """
    from dapsim.scenarios.cli.shared import radar
    from dapsim.scenarios.cli.shared.publish import publish
    from dapsim.scenarios.files import check_formats

    formats = check_formats(format)
    with Output(out, "denoise", overwrite) as output:
        dataset = radar.read_band(image, band)
        if dataset.header.georeference:
            formats = check_formats([*formats, "geotiff"])
        reading = {"kind": kind, "no_data": no_data, "looks": looks}
        model = {"noise_floor": noise_floor, "penalty": penalty, "boundary": boundary}
        model |= {"precision": precision, "solver": hardware.solver}
        run = radar.solve(
            dataset, quiet, **reading, **model, weight=weight, iterations=iterations,
            keep_intensity=keep_intensity, array=hardware.array(), check=hardware.check,
        )  # fmt: skip
        if tradeoff:
            run = radar.with_curve(run, **model, array=hardware.array())
        settings = {"image": image, "band": band, **reading, **model, **vars(hardware)}
        return publish(output, radar.described(run, settings), formats, quiet)
