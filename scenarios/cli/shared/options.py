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


data, geometry, physics, method, annealing, machine, output = map(
    _panel, ("Data", "Geometry", "Physics", "Method", "Annealing", "Machine", "Output")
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

Slice = Annotated[
    int | None, geometry("One slice of a volume, from 0.", metavar="K", show_default="all")
]
Size = Annotated[
    int | None, geometry("The image's side, in pixels.", metavar="N", show_default="the bins")
]

Views = Annotated[
    int | None, geometry("The number of views.", metavar="V", show_default="the size")
]
Bins = Annotated[int | None, geometry("The bins in a view.", metavar="B", show_default="the size")]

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
class DataOptions:
    energy_window: Annotated[
        int | None, data("Which of a file's energy windows, from 1.", metavar="N")
    ] = None
    axes: Annotated[
        str | None,
        data(
            "The order of an array with no header, such as bin,view.",
            metavar="NAMES",
            show_default="view,slice,bin",
        ),
    ] = None
    clip_negative: Annotated[bool, data("Set negative counts to 0.", "--clip-negative")] = False


@dataclass(frozen=True)
class GeometryOptions:
    """None stands for the header's value or, failing that, the default."""

    size: Size = None
    arc: Annotated[
        float | None, geometry("The angle that the views span.", metavar="DEG", show_default="360")
    ] = None
    start_angle: Annotated[
        float | None,
        geometry("The first view; at 0 the camera is above.", metavar="DEG", show_default="0"),
    ] = None
    direction: Annotated[
        Literal["ccw", "cw"] | None, geometry("How the camera turns.", show_default="ccw")
    ] = None
    center_offset: Annotated[
        float | None,
        geometry("The axis, from the detector's middle.", metavar="BINS", show_default="0"),
    ] = None
    pixel_size: Annotated[
        float | None, geometry("The width of a pixel and of a bin.", metavar="MM")
    ] = None
    slice: Slice = None


@dataclass(frozen=True)
class PhysicsOptions:
    attenuation: Annotated[Path | None, physics("A map in 1/cm.", metavar="FILE")] = None
    background: Annotated[
        str | None, physics("Expected scatter and randoms in each bin.", metavar="VALUE|FILE")
    ] = None
    efficiency: Annotated[
        str | None, physics("The relative sensitivity of each bin.", metavar="VALUE|FILE")
    ] = None
    blur: Annotated[
        str | None,
        physics("The width at the camera face, and its growth per mm.", metavar="FWHM_MM,SLOPE"),
    ] = None
    radius: Annotated[float | None, physics("From the axis to the camera face.", metavar="MM")] = (
        None
    )
    modality: Annotated[
        Literal["spect", "pet"] | None,
        physics("PET attenuates along the whole line.", show_default="spect"),
    ] = None


@dataclass(frozen=True)
class MethodOptions:
    """Named as the fields of a `Method`."""

    penalty: Penalty = None
    weight: Weight = None
    delta: Annotated[float | None, method("The step that huber and log-cosh treat as an edge.")] = (
        None
    )
    boundary: Boundary = "free"
    iterations: Iterations = None
    tolerance: Annotated[
        float | None, method("Converged: an iteration gains under this share of the objective.")
    ] = None
    subsets: Annotated[int, method("Ordered subsets of the views.", metavar="N")] = 1
    schedule: Annotated[
        Literal["shared", "per-color"], method("One E-step for all colours, or one for each.")
    ] = "shared"
    initial: Initial = None
    precision: Precision = 32
    break_cost: Annotated[float | None, annealing("What a weak penalty pays for an edge.")] = None
    anneal: Annotated[
        Literal["deterministic", "quench", "simulated"],
        annealing("deterministic, quench or simulated.", metavar="HOW"),
    ] = "deterministic"
    beta_start: Annotated[float | None, annealing("The first inverse temperature.")] = None
    beta_end: Annotated[float | None, annealing("The last.")] = None
    beta_factor: Annotated[float | None, annealing("The ratio of each to the one before.")] = None
    beta_tolerance: Annotated[
        float | None,
        annealing("Beta moves on when the energy falls by this share of the deviance."),
    ] = None
    seed: Annotated[int, annealing("For simulated annealing.")] = 0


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
