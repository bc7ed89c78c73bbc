"""`dapsim color`: the fewest sets of sites that hold no two neighbours."""

import re
from typing import Annotated, Any

from dapsim.algorithms.method import (
    Boundary,
)
from dapsim.errors import InputError
from dapsim.scenarios.cli.shared import options, terminal
from dapsim.scenarios.output import Output


@options.flattened
def color(
    *,
    shape: Annotated[
        str, options.geometry("The lattice: 100, 63x64 or 16x16x16.", metavar="ROWSxCOLS")
    ],
    offsets: Annotated[
        str | None,
        options.geometry(
            'The shifts, each of which works both ways: "0,1 1,0".',
            metavar="LIST",
            show_default="one step along each axis",
        ),
    ] = None,
    boundary: Boundary = "free",
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> dict[str, Any]:
    """Colour a lattice so that no neighbours match, and say whether fewer colours could do."""
    from dapsim.algorithms.coloring import color_lattice
    from dapsim.scenarios.figures.color_picture import color_picture

    sides = _numbers(shape, "--shape", "63x64")
    if offsets is None:
        shifts = [[int(a == b) for a in range(len(sides))] for b in range(len(sides))]
    else:
        words = re.sub(r"\s*,\s*", ",", offsets).split()
        shifts = [_numbers(word, "--offsets", '"0,1 1,0"') for word in words]
    with Output(out, "color", overwrite) as output:
        coloring = color_lattice(sides, shifts, boundary == "periodic")
        output.array("colors.npy", coloring.colors)
        output.figure("colors.png", lambda: color_picture(coloring, boundary))
        record = output.finish(
            {"shape": sides, "offsets": shifts, "boundary": boundary},
            colors=coloring.count,
            lower_bound=coloring.lower_bound,
            proven_minimal=coloring.proven_minimal,
            reason=coloring.reason,
        )
    if not quiet:
        terminal.summarize({"colouring": coloring, "results": output.folder})
    return record


def _numbers(text: str, option: str, example: str) -> list[int]:
    try:
        return [int(part) for part in re.split("[xX,]", text)]
    except ValueError:
        raise InputError(f"{option} takes whole numbers, as in {example}, not {text!r}") from None
