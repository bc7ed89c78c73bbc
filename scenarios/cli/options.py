"""The options that commands share, each declared once.

A command takes single options by their types (`weight: Weight = None`), or a whole group as one
dataclass parameter, which `flattened` spreads out.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer

from dapsim.array import Array

R = TypeVar("R")


def _panel(title: str) -> Callable[..., Any]:
    def option(help: str, *names: str, **settings: Any) -> Any:
        return typer.Option(*names, help=help, rich_help_panel=title, **settings)

    return option


data, geometry, physics, method, machine, output = map(
    _panel, ("Data", "Geometry", "Physics", "Method", "Machine", "Output")
)

Out = Annotated[
    Path | None,
    output("The folder for the results.", metavar="DIR", show_default="a new one in results/"),
]
Overwrite = Annotated[bool, output("Replace an earlier result in that folder.", "--overwrite")]
Quiet = Annotated[bool, output("Show no progress and no summary.", "--quiet", "-q")]
Formats = Annotated[
    list[str] | None,
    output("Also write nifti or interfile; repeat for both.", "--format", metavar="NAME"),
]

Variable = Annotated[
    str | None, data("The array to read from a .npz or .mat file with several.", metavar="NAME")
]
Slice = Annotated[
    int | None, geometry("One slice of a volume, from 0.", metavar="K", show_default="all")
]
Size = Annotated[
    int | None, geometry("The image's side, in pixels.", metavar="N", show_default="the bins")
]

Penalty = Annotated[
    str | None,
    method("none, quadratic, divergence, good, weak-membrane, weak-plate, ...", metavar="NAME"),
]
Weight = Annotated[
    float | None, method("The penalty's weight.", show_default="chosen from the data")
]
Boundary = Annotated[
    Literal["free", "periodic"], method("Whether the penalty wraps round the image's edges.")
]
Iterations = Annotated[
    int | None, method("Run exactly this many.", metavar="N", show_default="until converged")
]
Initial = Annotated[
    Path | None, method("The image to start from.", metavar="FILE", show_default="uniform")
]
Precision = Annotated[int, method("The array's float length: 16, 24, 32 or 64.", metavar="BITS")]

MachineName = Annotated[
    str, machine("dap510, dap610, icl-dap, mpp, or a TOML file.", metavar="NAME|FILE")
]
Mapping = Annotated[
    Literal["crinkle", "sheet"], machine("A block of pixels for each PE, or tiles of the image.")
]
Engine = Annotated[Literal["fast", "bits"], machine("Compiled loops, or the microcode bit by bit.")]
Solver = Annotated[
    Literal["array", "reference"], machine("The per-PE program, or plain float64 NumPy.")
]
Check = Annotated[bool, machine("Run both solvers and compare.", "--check")]


@dataclass(frozen=True)
class MachineOptions:
    machine: MachineName = "dap510"
    mapping: Mapping = "crinkle"
    engine: Engine = "fast"
    solver: Solver = "array"
    check: Check = False

    def array(self, threads: int | None = None) -> Array:
        return Array(self.machine, mapping=self.mapping, engine=self.engine, threads=threads)


def flattened(command: Callable[..., R]) -> Callable[..., R]:
    """`command` with each dataclass parameter replaced by that class's fields, as keywords."""
    parameters = inspect.signature(command, eval_str=True).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if is_dataclass(p.annotation)
    }
    flat: list[inspect.Parameter] = []
    for parameter in parameters:
        if parameter.name in groups:
            members = inspect.signature(parameter.annotation, eval_str=True).parameters.values()
            flat += [member.replace(kind=member.KEYWORD_ONLY) for member in members]
        else:
            flat.append(parameter)
    signature = inspect.Signature(flat)

    @functools.wraps(command)
    def call(*args: Any, **kwargs: Any) -> R:
        given = signature.bind(*args, **kwargs).arguments
        bundles = {
            name: group(**{f.name: given.pop(f.name) for f in fields(group) if f.name in given})
            for name, group in groups.items()
        }
        return command(**given, **bundles)

    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call
