"""Scenarios: a TOML file of settings, and the kind of experiment that they are for.

A kind of experiment is a module in `dapsim.scenarios.bundled` with a `Settings` class and a
function `run(settings) -> Outcome`. It writes nothing itself, so a sweep draws no figure.
"""

from __future__ import annotations

import dataclasses
import importlib
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, get_origin

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

import dapsim as dap
from dapsim.algorithms.method import Method, Precision, Seed, Setting
from dapsim.algorithms.solve import all_or_nothing
from dapsim.array import EngineName
from dapsim.errors import InputError
from dapsim.machine import Mapping as Layout
from dapsim.scenarios.film import Recording, total_ledger
from dapsim.settings import read_settings, unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Row = dict[str, Any]
S = TypeVar("S", bound="Base")

BUNDLED = Path(__file__).with_name("bundled")
SCRIPT = "script"  # the experiment of a Python file; no TOML file can name it


class Base(BaseModel):
    """The settings of every scenario. Keys are flat, so that a sweep can vary any of them."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    title: str = "Untitled"
    description: str = ""
    machine: str = "dap510"  # a preset, or a machine file
    grid: str | None = None  # "64" or "32x64": that machine with another number of PEs
    alu_bits: int | None = None  # these three change that machine's PEs
    neighbors: int | None = None
    shift_register: int | None = None
    mapping: Layout = "crinkle"
    engine: EngineName = "fast"
    threads: int | None = Field(None, ge=1)  # of the host, for the fast engine

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        wanted = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and wanted not in (bool, bool | None):
            raise ValueError("this is no switch: give it a value")
        if get_origin(wanted) is tuple and not isinstance(value, list | tuple):
            return (value,)
        return value

    @field_validator("*")
    @classmethod
    def _in_range(cls, value: Any, info: ValidationInfo) -> Any:
        for setting in cls.model_fields[str(info.field_name)].metadata:
            if isinstance(setting, Setting):
                value = setting.checked("it", value)
        return value

    @property
    def in_force(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def load_machine(self) -> dap.Machine:
        return self.varied(dap.load_machine(self.machine))

    def varied(self, machine: dap.Machine) -> dap.Machine:
        """A machine with the PEs and the grid that these settings ask for, if any."""
        asked = self.model_dump(include={"alu_bits", "neighbors", "shift_register"})
        for key, value in asked.items():
            if value not in (None, getattr(machine, key)):
                name = f"{machine.name} {key}={value}"
                machine = dataclasses.replace(machine, name=name, **{key: value})
        return machine if self.grid is None else regrid(machine, self.grid)

    def array(self) -> dap.Array:
        """A fresh array, with an empty ledger."""
        return dap.Array(
            self.load_machine(), mapping=self.mapping, engine=self.engine, threads=self.threads
        )


class Common(Base):
    """What every kind of experiment takes."""

    precision: Precision = Method.precision
    seed: Seed = Method.seed


def regrid(original: dap.Machine, grid: str) -> dap.Machine:
    """The same PEs, clock and links on a grid such as "64" or "32x64"."""
    sides = grid.lower().split("x")
    if len(sides) > 2 or not all(side.strip().isdecimal() and int(side) for side in sides):
        raise InputError(f'grid = {grid!r}: give the PEs on a side, as 64, or both, as "32x64"')
    rows, cols = int(sides[0]), int(sides[-1])
    return dataclasses.replace(
        original, name=f"{original.name} {rows}x{cols}", rows=rows, cols=cols
    )


@dataclass
class Outcome:
    """What an experiment found."""

    rows: list[Row]  # one for each case, of plain numbers and text: the table, and a sweep's rows
    keys: tuple[str, ...] = ()  # the columns that name a case; the others are its figures
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)  # each becomes NAME.npy
    figures: dict[str, Callable[[], Figure]] = field(default_factory=dict)  # each becomes NAME.png
    runs: dict[str, Recording] = field(default_factory=dict)  # the report shows these
    ledger: dap.Ledger | None = None  # the work to profile, where it is not that of `runs`
    summary: dict[str, Any] = field(default_factory=dict)  # more entries for result.json

    @property
    def cost(self) -> dap.Ledger | None:
        """`ledger`, or else the sum of the runs, if they were on one machine."""
        return self.ledger or total_ledger(self.runs.values())

    @property
    def check_error(self) -> float | None:
        """The largest distance of a run from the reference solver, if any was checked."""
        errors = [run.result.check_error for run in self.runs.values()]
        return max((error for error in errors if error is not None), default=None)


@dataclass(frozen=True)
class Scenario:
    name: str
    experiment: str
    settings: Base

    @all_or_nothing()
    def run(self) -> Outcome:
        outcome: Outcome = _module(self.experiment).run(self.settings)
        return outcome

    def to_dict(self) -> dict[str, Any]:
        """Plain data, which `from_dict` takes back in another process."""
        given = self.settings.model_dump(mode="json", exclude_unset=True)
        return {"name": self.name, "experiment": self.experiment, "values": given}

    @classmethod
    def from_dict(cls, name: str, experiment: str, values: Mapping[str, Any]) -> Scenario:
        return cls(name, experiment, _checked(_module(experiment).Settings, values, name))

    def changed(self, **changes: Any) -> Scenario:
        """This scenario with some settings replaced, and checked again."""
        return self.from_dict(self.name, self.experiment, self.to_dict()["values"] | changes)

    def parse(self, key: str, text: str) -> Any:
        """A setting's value as typed on a command line: TOML, with no need for quotes."""
        known = type(self.settings).model_fields
        if key not in known:
            raise InputError(f"{self.name}: {unknown('setting', key, known)}")
        wanted = known[key].annotation
        if get_origin(wanted) is tuple:
            return [_typed(item.strip()) for item in text.strip("[]").split(",") if item.strip()]
        return text if wanted is str else _typed(text)


def _typed(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def bundled_files() -> dict[str, Path]:
    """The scenarios that come with dapsim, by name."""
    return {path.stem: path for path in sorted(BUNDLED.glob("*.toml"))}


def scenario_file(source: str | Path) -> Path:
    """The file of a bundled name, or else `source` as a path."""
    path = bundled_files().get(source, Path(source)) if isinstance(source, str) else source
    if not path.is_file() and not path.suffix:
        raise InputError(unknown("scenario", str(source), bundled_files()))
    return path


def load_scenario(source: str | Path, **changes: Any) -> Scenario:
    """A bundled scenario by name, a TOML file or a Python script, with any settings replaced."""
    path = scenario_file(source)
    if path.suffix == ".py":
        given = {"title": path.name, "script": str(path.absolute())}
        return Scenario.from_dict(path.stem, SCRIPT, given | changes)
    values = read_settings(path)
    if "experiment" not in values:
        raise InputError(
            f'{path} names no experiment: add a line such as experiment = "emission" at the top, '
            "or start from a copy made by `dapsim run emission --copy FILE`"
        )
    experiment = str(values.pop("experiment"))
    kinds = [module.stem.replace("_", "-") for module in sorted(BUNDLED.glob("[!_]*.py"))]
    if experiment not in kinds:
        raise InputError(f"{path}: {unknown('experiment', experiment, kinds)}")
    if str(values.get("machine")).lower().endswith(".toml"):  # it travels with the scenario file
        values["machine"] = str(path.parent / values["machine"])
    for key in ("phantom", "attenuation_map"):  # and so do these, where they name files
        if "." in str(values.get(key)):
            values[key] = str(path.parent / values[key])
    settings = _checked(_module(experiment).Settings, values | changes, str(path))
    return Scenario(path.stem, experiment, settings)


def _module(experiment: str) -> ModuleType:
    package = __package__ if experiment == SCRIPT else f"{__package__}.{BUNDLED.name}"
    return importlib.import_module(f"{package}.{experiment.replace('-', '_')}")


def _checked(model: type[S], values: Mapping[str, Any], source: str) -> S:
    try:
        settings = model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if problem["type"] == "extra_forbidden":
            reason = unknown("setting", str(problem["loc"][0]), model.model_fields)
        elif problem["type"] == "missing":
            reason = f"the setting {problem['loc'][0]} is missing: add it"
        elif problem["loc"]:
            reason = f"{problem['loc'][0]} = {problem['input']!r}: {reason}"
        raise InputError(f"{source}: {reason}") from None
    settings.load_machine()
    return settings
