"""A machine's description, and the TOML files that hold one."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from dapsim import dtypes
from dapsim.errors import InputError
from dapsim.ir import ELEMENTWISE
from dapsim.settings import read_settings, unknown

Edge = Literal["cyclic", "planar"]
Mapping = Literal["crinkle", "sheet"]
Rounding = Literal["nearest", "chop"]

MAX_SIDE = 4096
MAX_ALU_BITS = 8
MAX_SHIFT_REGISTER = 64

_PRESETS = Path(__file__).with_name("presets")


@dataclass(frozen=True)
class Override:
    """A published cycle count for one word of an operation, such as "float32.mul"."""

    operation: str
    cycles: int
    source: str

    def __post_init__(self) -> None:
        word, _, name = self.operation.partition(".")
        dtype = dtypes.dtype(word)
        names = [name for name, signature in ELEMENTWISE.items() if dtype.kind in signature.kinds]
        if name not in names:
            raise InputError(unknown(f"elementwise {dtype} operation", name, names))
        _check_count(f"cycles for {self.operation}", self.cycles, 10**9)
        if not isinstance(self.source, str) or not self.source.strip():
            raise InputError(f'{self.operation} needs source = "where its cycles come from"')

    def __str__(self) -> str:
        return f"{self.operation} at {self.cycles:,} cycles ({self.source})"


@dataclass(frozen=True)
class OwnRoutine:
    """A user's microcode for one operation, as `dapsim.bits.custom.with_routine` has checked it."""

    operation: str
    rounding: Rounding
    scratch_bits: int
    code: tuple[tuple[int, ...], ...]


class PE(NamedTuple):
    """The parts of a machine that decide how its arithmetic is done."""

    alu_bits: int = 1
    shift_register: int = 0


@dataclass(frozen=True)
class EnergyPrices:
    """The joules that each PE spends on one of each. What is not priced is left out of the sum."""

    cycle: float | None = None
    store_access: float | None = None
    link_step: float | None = None
    highway_use: float | None = None

    def __post_init__(self) -> None:
        for key, price in asdict(self).items():
            if price is not None and not (_is_number(price) and 0 <= price < math.inf):
                raise InputError(f"energy.{key} is {price!r}: give joules per PE, such as 2e-12")


UNPRICED = EnergyPrices()


@dataclass(frozen=True)
class Machine:
    """A grid of PEs. Vary one with `dataclasses.replace`, which checks the new values."""

    name: str
    rows: int = 32
    cols: int = 32
    clock_hz: float = 10e6
    memory_bits: int = 1 << 20
    edges: tuple[Edge, Edge] = ("planar", "planar")  # north-south, east-west
    rounding: Rounding = "chop"
    host_link_bytes_per_second: float = 1.5e6
    fast_io_bytes_per_second: float = 50e6
    fast_io_steal: float = 0.035  # the share of the array's cycles that fast I/O takes
    overrides: tuple[Override, ...] = ()
    energy: EnergyPrices = UNPRICED
    alu_bits: int = 1
    neighbors: int = 4
    shift_register: int = 0  # its length in bits, or 0 for none
    routines: tuple[OwnRoutine, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise InputError(f'name is {self.name!r}: give some text, such as "my-array"')
        _check_count("rows", self.rows, MAX_SIDE)
        _check_count("cols", self.cols, MAX_SIDE)
        _check_count("memory_bits", self.memory_bits, 1 << 40)
        for key in ("clock_hz", "host_link_bytes_per_second", "fast_io_bytes_per_second"):
            if not _is_number(rate := getattr(self, key)) or not 0 < rate < math.inf:
                raise InputError(f"{key} is {rate!r}: give a positive number, such as 10e6")
        if not _is_number(self.fast_io_steal) or not 0 <= self.fast_io_steal < 1:
            raise InputError(
                f"fast_io_steal is {self.fast_io_steal!r}: give a share below 1, such as 0.035"
            )
        if not isinstance(self.edges, tuple) or len(self.edges) != 2:
            raise InputError(
                f'edges is {self.edges!r}: give one for each axis, such as ["cyclic", "planar"]'
            )
        for edge in self.edges:
            _check_choice("edge", edge, get_args(Edge))
        _check_choice("rounding", self.rounding, get_args(Rounding))
        for key, choices in (("alu_bits", (1, 2, 4, MAX_ALU_BITS)), ("neighbors", (4, 8))):
            if type(value := getattr(self, key)) is not int or value not in choices:
                listed = ", ".join(map(str, choices[:-1]))
                raise InputError(f"{key} is {value!r}: give {listed} or {choices[-1]}")
        _check_count("shift_register", self.shift_register, MAX_SHIFT_REGISTER, least=0)

    @property
    def pe(self) -> PE:
        return PE(self.alu_bits, self.shift_register)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _check_count(key: str, value: Any, limit: int, least: int = 1) -> None:
    if type(value) is not int or not least <= value <= limit:
        raise InputError(f"{key} is {value!r}: give a whole number from {least} to {limit:,}")


def _check_choice(what: str, word: Any, choices: tuple[str, ...]) -> None:
    if word not in choices:
        raise InputError(unknown(what, str(word), choices))


def presets() -> list[str]:
    """The names of the machines that come with dapsim."""
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def load_machine(source: str | Path | Machine) -> Machine:
    """A preset by name, or a TOML file. Keys that a file leaves out are as on the DAP 510."""
    if isinstance(source, Machine):
        return source
    if not isinstance(source, str | Path):
        raise InputError(
            f"{source!r} is no machine: give a preset's name or a TOML file or, for another grid, "
            'dap.Machine("name", rows=8, cols=8)'
        )
    path = _PRESETS / f"{source}.toml" if source in presets() else Path(source)
    if not path.suffix and not path.is_file():
        raise InputError(f"{unknown('machine', str(source), presets())} (or give a TOML file)")
    settings = read_settings(path)
    if not settings:
        raise InputError(f"{path} sets nothing: add lines such as rows = 32 and cols = 32")
    settings.setdefault("name", path.stem)
    try:
        for key in settings:
            _check_choice(
                "key", key, tuple(f.name for f in fields(Machine) if f.name != "routines")
            )
        if isinstance(edges := settings.get("edges"), str | list):
            settings["edges"] = (edges, edges) if isinstance(edges, str) else tuple(edges)
        settings["overrides"] = _overrides(settings.get("overrides", []))
        settings["energy"] = _energy(settings.get("energy", {}))
        return Machine(**settings)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _energy(table: Any) -> EnergyPrices:
    keys = tuple(field.name for field in fields(EnergyPrices))
    if not isinstance(table, dict) or table.keys() & {field.name for field in fields(Machine)}:
        raise InputError(
            f"energy is an [energy] table of {', '.join(keys)}, "
            "and comes after the machine's other keys"
        )
    for key in table:
        _check_choice("energy price", key, keys)
    return EnergyPrices(**table)


def _overrides(tables: Any) -> tuple[Override, ...]:
    keys = {field.name for field in fields(Override)}
    if not isinstance(tables, list) or not all(
        isinstance(table, dict) and table.keys() == keys and isinstance(table["operation"], str)
        for table in tables
    ):
        raise InputError(
            'each override is an [[overrides]] table with just operation = "float32.mul", '
            "cycles and source, and comes after the machine's other keys"
        )
    operations = [table["operation"] for table in tables]
    for operation in operations:
        if operations.count(operation) > 1:
            raise InputError(f"{operation} is overridden twice: keep one")
    return tuple(Override(**table) for table in tables)
