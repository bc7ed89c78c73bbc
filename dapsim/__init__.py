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
from dapsim.library.complex import Complex
from dapsim.library.elementary import ceil, cos, floor, round, sin
from dapsim.library.fourier import fft, fft2, ifft, ifft2
from dapsim.library.matrices import matmul
from dapsim.library.scans import cumsum
from dapsim.library.sorting import sort
from dapsim.library.statistics import argmax, argmin, mean
from dapsim.library.tables import bincount, histogram, lookup
from dapsim.machine import Machine, Mapping, load_machine
from dapsim.profile import Profile
from dapsim.routes import route

__all__ = [
    "Array",
    "Complex",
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
    "argmax",
    "argmin",
    "bincount",
    "boolean",
    "ceil",
    "clip",
    "concatenate",
    "coordinates",
    "cos",
    "cumsum",
    "display",
    "dtype",
    "exp",
    "fft",
    "fft2",
    "float16",
    "float24",
    "float32",
    "float64",
    "floor",
    "full",
    "histogram",
    "ifft",
    "ifft2",
    "int8",
    "int16",
    "int32",
    "int64",
    "load_machine",
    "log",
    "lookup",
    "loop",
    "mask",
    "matmul",
    "maximum",
    "mean",
    "minimum",
    "program",
    "random",
    "round",
    "route",
    "section",
    "sin",
    "sort",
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
