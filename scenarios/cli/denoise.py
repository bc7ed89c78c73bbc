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
    noise_floor: Annotated[
        float,
        options.physics("The receiver's noise, a linear intensity to subtract.", metavar="N0"),
    ] = 0.0,
    penalty: Annotated[
        str | None,
        options.method(
            "contrast, which is unbiased, or O'Sullivan's divergence.",
            metavar="NAME",
            show_default="contrast",
        ),
    ] = None,
    weight: Weight = None,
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

    By default the weight comes from the data. Ctrl-C keeps the latest image.
    """
    from dapsim.scenarios.cli.shared import radar
    from dapsim.scenarios.cli.shared.publish import publish
    from dapsim.scenarios.files import check_formats, read

    formats = check_formats(format)
    with Output(out, "denoise", overwrite) as output:
        dataset = read(image)
        reading = {"kind": kind, "no_data": no_data}
        model = {"noise_floor": noise_floor, "penalty": penalty, "boundary": boundary}
        model |= {"precision": precision, "solver": hardware.solver}
        run = radar.solve(
            dataset, quiet, **reading, **model, weight=weight, iterations=iterations,
            array=hardware.array(), check=hardware.check,
        )  # fmt: skip
        if tradeoff:
            run = radar.with_curve(run, **model, array=hardware.array())
        settings = {"image": image, **reading, **model, **vars(hardware)}
        return publish(output, radar.described(run, settings), formats, quiet)
