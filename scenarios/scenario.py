"""Scenarios: a TOML file of settings, and the kind of experiment that they are for.

A kind of experiment is a module in `dapsim.scenarios.bundled` with a `Settings` class and a function
`run(settings) -> Outcome`. It writes nothing itself, so a sweep pays for no figure.
"""

from __future__ import annotations

import dataclasses
import importlib
import pkgutil
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_origin

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

import dapsim as dap
from dapsim import machine
from dapsim.array import EngineName
from dapsim.errors import InputError
from dapsim.scenarios import bundled
from dapsim.settings import read_settings, unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dapsim.scenarios.film import Run

Row = dict[str, Any]
S = TypeVar("S", bound="Common")


class Common(BaseModel):
    """The settings of every scenario. Keys are flat, so that a sweep can vary any of them."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    title: str = "Untitled"
    description: str = ""
    machine: str = "dap510"  # a preset, or a machine file
    grid: str | None = None  # "64" or "32x64": that machine with another number of PEs
    mapping: machine.Mapping = "crinkle"
    engine: EngineName = "fast"
    precision: Literal[16, 24, 32, 64] = 32
    seed: int = Field(0, ge=0)

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        wanted = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and wanted not in (bool, bool | None):
            raise ValueError("this is no switch: give it a value")
        if get_origin(wanted) is tuple and not isinstance(value, list | tuple):
            return (value,)
        return value

    def load_machine(self) -> dap.Machine:
        chosen = dap.load_machine(self.machine)
        return chosen if self.grid is None else regrid(chosen, self.grid)

    def array(self) -> dap.Array:
        """A fresh array, with an empty ledger."""
        return dap.Array(self.load_machine(), mapping=self.mapping, engine=self.engine)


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
    runs: dict[str, Run] = field(default_factory=dict)  # shown in the report, under these labels
    ledger: dap.Ledger | None = None  # what the report profiles; by default, all of `runs`
    summary: dict[str, Any] = field(default_factory=dict)  # more entries for result.json


@dataclass(frozen=True)
class Scenario:
    name: str
    experiment: str
    settings: Common

    def run(self) -> Outcome:
        outcome: Outcome = _experiment(self.experiment).run(self.settings)
        return outcome

    def changed(self, **changes: Any) -> Scenario:
        """This scenario with some settings replaced, and checked again."""
        values = self.settings.model_dump(exclude_unset=True) | changes
        return dataclasses.replace(self, settings=_checked(type(self.settings), values, self.name))

    def parse(self, key: str, text: str) -> Any:
        """A setting's value as typed on a command line: TOML, but text needs no quotes."""
        known = type(self.settings).model_fields
        if key not in known:
            raise InputError(f"{self.name}: {unknown('setting', key, known)}")
        if known[key].annotation is str:
            return text
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            return text


def bundled_files() -> dict[str, Path]:
    """The scenarios that come with dapsim, by name."""
    return {path.stem: path for path in sorted(Path(bundled.__file__).parent.glob("*.toml"))}


def scenario_file(source: str | Path) -> Path:
    """The file of a bundled name, or else `source` as a path."""
    path = bundled_files().get(source, Path(source)) if isinstance(source, str) else source
    if not path.is_file() and not path.suffix:
        raise InputError(unknown("scenario", str(source), bundled_files()))
    return path


def load_scenario(source: str | Path, **changes: Any) -> Scenario:
    """A bundled scenario by name, or a TOML file, with any settings replaced."""
    path = scenario_file(source)
    values = read_settings(path)
    if "experiment" not in values:
        raise InputError(
            f'{path} names no experiment: add a line such as experiment = "emission" at the top, '
            "or start from a copy made by `dapsim run emission --copy FILE`"
        )
    experiment = str(values.pop("experiment"))
    if str(values.get("machine")).lower().endswith(".toml"):  # it travels with the scenario file
        values["machine"] = str(path.parent / values["machine"])
    settings = _checked(_experiment(experiment).Settings, values | changes, str(path))
    return Scenario(path.stem, experiment, settings)


def _experiment(name: str) -> ModuleType:
    kinds = [module.name.replace("_", "-") for module in pkgutil.iter_modules(bundled.__path__)]
    if name not in kinds:
        raise InputError(unknown("experiment", name, kinds))
    return importlib.import_module(f"{bundled.__name__}.{name.replace('-', '_')}")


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
