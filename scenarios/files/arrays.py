"""Bare arrays: NumPy's .npy and .npz, and MATLAB's .mat. Nothing in them is ever unpickled."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import Dataset, Request, check_length, check_size
from dapsim.settings import unknown

MATLAB_NUMBERS = ("double", "single", "int", "uint", "logical")


def read(path: Path, request: Request) -> Dataset:
    if path.suffix.lower() == ".mat":
        return Dataset(_matlab(path, request.variable))
    with path.open("rb") as file:
        if path.suffix.lower() == ".npy":
            return Dataset(_npy(file, path.stat().st_size))
        with zipfile.ZipFile(file) as archive:
            members = {m.filename[:-4]: m for m in archive.infolist() if m.filename[-4:] == ".npy"}
            shapes = {name: _declared(archive.open(m))[0] for name, m in members.items()}
            member = members[_choose(shapes, request.variable)]
            return Dataset(_npy(archive.open(member), member.file_size))


def _declared(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    return shape, dtype


def _npy(file: IO[bytes], length: int) -> NDArray[Any]:
    shape, dtype = _declared(file)
    if dtype.kind not in "biufc":
        raise InputError(f"it holds {dtype.name} values, not numbers: save a plain numeric array")
    check_size(shape)
    check_length("it", file.tell() + math.prod(shape) * dtype.itemsize, length)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _matlab(path: Path, variable: str | None) -> NDArray[Any]:
    import scipy.io

    if scipy.io.matlab.matfile_version(path)[0] == 2:
        raise InputError("it is in MATLAB's version 7.3 format: save it again with -v7")
    listing = scipy.io.whosmat(path)
    shapes = {name: shape for name, shape, kind in listing if kind.startswith(MATLAB_NUMBERS)}
    name = _choose(shapes, variable)
    check_size(shapes[name])
    return np.asarray(scipy.io.loadmat(path, variable_names=[name])[name])


def _choose(shapes: Mapping[str, tuple[int, ...]], variable: str | None) -> str:
    """The named array, or else the only one that is more than a number or a list."""
    if not shapes:
        raise InputError("it has no numeric array: save one at the top level, in full")
    if variable is not None:
        if variable not in shapes:
            raise InputError(unknown("array", variable, shapes))
        return variable
    tables = [name for name, shape in shapes.items() if sum(side > 1 for side in shape) > 1]
    names = tables or list(shapes)
    if len(names) > 1:
        raise InputError(
            f"it holds the arrays {', '.join(names[:12])}: name one after the file, as FILE:NAME"
        )
    return names[0]
