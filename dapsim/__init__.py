"""A virtual DAP: write per-PE programs, run them, and count every cycle."""

import dapsim.language.reductions  # these two only give methods to Plane
import dapsim.library.power  # noqa: F401
from dapsim import display
from dapsim.array import Array, Lazy
from dapsim.dtypes import (
    DType,
    boolean,
    dtype,
    float16,
    float24,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from dapsim.errors import InputError, MemoryFullError, ProgramError
from dapsim.language.control import loop, mask, section, until
from dapsim.language.functions import (
    clip,
    concatenate,
    coordinates,
    exp,
    full,
    log,
    maximum,
    minimum,
    sqrt,
    stack,
    zeros,
)
from dapsim.language.plane import Operand, Plane, where
from dapsim.language.program import Program, program
from dapsim.language.variable import Variable, variable
from dapsim.ledger import Ledger
from dapsim.library import random
from dapsim.library.scans import cumsum
from dapsim.machine import Machine, Mapping, load_machine
from dapsim.profile import Profile
from dapsim.routes import route

__all__ = [
    "Array",
    "DType",
    "InputError",
    "Lazy",
    "Ledger",
    "Machine",
    "Mapping",
    "MemoryFullError",
    "Operand",
    "Plane",
    "Profile",
    "Program",
    "ProgramError",
    "Variable",
    "boolean",
    "clip",
    "concatenate",
    "coordinates",
    "cumsum",
    "display",
    "dtype",
    "exp",
    "float16",
    "float24",
    "float32",
    "float64",
    "full",
    "int8",
    "int16",
    "int32",
    "int64",
    "load_machine",
    "log",
    "loop",
    "mask",
    "maximum",
    "minimum",
    "program",
    "random",
    "route",
    "section",
    "sqrt",
    "stack",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "until",
    "variable",
    "where",
    "zeros",
]
