"""The options that commands share, each declared once.

A command takes single options by their types (`weight: Weight = None`), or a whole group as one
dataclass parameter, which `flattened` spreads out. A `Method`'s settings become options here.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_type_hints

import typer

from dapsim.algorithms.method import PENALTY, SETTINGS, Method, Setting, SolverName
from dapsim.array import Array
from dapsim.machine import Mapping as Layout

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
    output("Also write nifti, interfile or geotiff; may be repeated.", "--format", metavar="NAME"),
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

Initial = Annotated[
    Path | None, method("The image to start from.", metavar="FILE", show_default="uniform")
]

_MACHINES = "dap510, dap610, icl-dap, mpp, or a TOML file."
MachineName = Annotated[str, machine(_MACHINES, metavar="NAME|FILE")]
OptionalMachine = Annotated[
    str | None,
    machine(
        _MACHINES, metavar="NAME|FILE", show_default="dap510, with as much memory as the run needs"
    ),
]
Mapping = Annotated[Layout, machine("A block of pixels for each PE, or tiles of the image.")]
Engine = Annotated[
    Literal["fast", "gpu", "bits"], machine("Compiled loops, a GPU, or the microcode bit by bit.")
]
Solver = Annotated[SolverName, machine("The per-PE program, or plain float64 NumPy.")]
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
    scatter_windows: Annotated[
        str | None,
        physics("The energy windows that measure scatter, such as 1,3.", metavar="LOWER[,UPPER]"),
    ] = None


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
    attenuation: Annotated[
        Path | None, physics("A map in 1/cm, or a CT in Hounsfield units.", metavar="FILE|FOLDER")
    ] = None
    background: Annotated[
        str | None,
        physics(
            "Expected scatter and randoms in each bin. FILE:N is a file's energy window N.",
            metavar="VALUE|FILE",
        ),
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
    photon_energy: Annotated[
        float | None,
        physics("For converting a CT.", metavar="KEV", show_default="the photopeak window's"),
    ] = None


@dataclass(frozen=True)
class MachineOptions:
    """Only a machine that the user named refuses a run that exceeds its memory."""

    machine: OptionalMachine = None
    mapping: Mapping = "crinkle"
    engine: Engine = "fast"
    solver: Solver = "array"
    check: Check = False

    def __post_init__(self) -> None:
        """Resolve the default, as these attributes are what result.json records."""
        vars(self).update(machine=self.machine or "dap510", overcommit=not self.machine)

    def array(self, threads: int | None = None) -> Array:
        setup = {name: vars(self)[name] for name in ("machine", "mapping", "engine", "overcommit")}
        return Array(**setup, threads=threads)


def _members(group: type) -> dict[str, inspect.Parameter]:
    if group is Method:
        kinds = SETTINGS | {"penalty": (str | None, PENALTY)}  # only a name can be typed
        hints = {name: Annotated[kind, setting] for name, (kind, setting) in kinds.items()}
    else:
        hints = get_type_hints(group, include_extras=True)
    keyword = inspect.Parameter.KEYWORD_ONLY
    return {
        name: inspect.Parameter(name, keyword, default=getattr(group, name), annotation=hint)
        for name, hint in hints.items()
    }


def _option(hint: Any) -> Any:
    """A method's setting as an option. Any other parameter is one already."""
    kind, *notes = get_args(hint)
    if not isinstance(setting := notes[0], Setting):
        return hint
    shown: dict[str, Any] = {"metavar": setting.metavar, "show_default": setting.otherwise or True}
    if {int, str} <= {*get_args(kind)}:  # typer takes no such union
        kind, shown = str | None, shown | {"parser": setting.chosen}
    return Annotated[kind, _panel(setting.topic)(setting.help, **shown)]


def flattened(command: Callable[..., R]) -> Callable[..., R]:
    """`command` with each dataclass parameter replaced by that class's fields, as keywords."""
    parameters = inspect.signature(command, eval_str=True).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if is_dataclass(p.annotation)
    }
    members = {key: _members(group) for key, group in groups.items()}
    flat: list[inspect.Parameter] = []
    for parameter in parameters:
        if parameter.name in groups:
            flat += members[parameter.name].values()
        else:
            flat.append(parameter)
    flat = [parameter.replace(annotation=_option(parameter.annotation)) for parameter in flat]
    signature = inspect.Signature(flat)

    @functools.wraps(command)
    def call(*args: Any, **kwargs: Any) -> R:
        given = signature.bind(*args, **kwargs).arguments
        bundles = {
            key: group(**{name: given.pop(name) for name in members[key] if name in given})
            for key, group in groups.items()
        }
        return command(**given, **bundles)

    call.__signature__ = signature  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call
