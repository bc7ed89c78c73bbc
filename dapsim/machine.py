"""A machine's description."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Edge = Literal["cyclic", "planar"]
Mapping = Literal["crinkle", "sheet"]


@dataclass(frozen=True)
class Machine:
    name: str
    rows: int = 32
    cols: int = 32
    clock_hz: float = 10e6
    memory_bits: int = 1 << 20
    edges: tuple[Edge, Edge] = ("planar", "planar")  # north-south, east-west
    rounding: Literal["nearest", "chop"] = "chop"
    host_link_bytes_per_second: float = 1.5e6
    fast_io_bytes_per_second: float = 50e6
    fast_io_steal: float = 0.035


def load_machine(source: str | Path | Machine) -> Machine:
    """A preset by name, or a TOML file."""
    if isinstance(source, Machine):
        return source
    side = {"dap510": 32, "dap610": 64, "icl-dap": 64, "mpp": 128}[str(source)]
    return Machine(str(source), side, side)
