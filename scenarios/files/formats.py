"""Reading and writing a file of any format. A format's library loads only when it is needed."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import Dataset, Header, Request, pick_band, sides
from dapsim.scenarios.output import Output
from dapsim.settings import unknown

READERS = {  # the module here that reads each ending
    "arrays": (".npy", ".npz", ".mat"),
    "interfile": (".hs", ".hv", ".h33", ".h00"),
    "dicom": (".dcm", ".ima"),
    "nifti": (".nii", ".nii.gz"),
    "tiff": (".tif", ".tiff"),
    "png": (".png",),
    "text": (".csv", ".tsv", ".txt", ".dat", ".asc"),
}
WITH_VARIABLES = (".npz", ".mat")
RAW_ENDINGS = {".s": ".hs", ".v": ".hv", ".i33": ".h33", ".a00": ".h00"}
WRITERS = {"nifti": "nifti", "interfile": "interfile", "geotiff": "tiff"}  # and their modules


def read(path: str | Path, band: int | str | None = None) -> Dataset:
    """An image, as [row, col] or [slice, row, col]. FILE:NAME picks one array of several.

    A folder of DICOM slices is one image, and FOLDER:N picks one series of several.
    `band` picks one image of a stack: by its number, from 1, or by its description in a TIFF.
    """
    dataset = _read(Path(path), Request("image", band=band))
    return _without_unit_axis(dataset, 0)


def read_projections(
    path: str | Path,
    energy_window: int | None = None,
    axes: str | None = None,
    choosing: str = Request.choosing,
) -> Dataset:
    """Projections, as [view, bin] or [view, slice, bin]. FILE:N picks an energy window.

    `axes`, such as "bin,view", gives the order of a file that has no header to say it. `choosing`
    ends the message that asks for a window.
    """
    dataset = _read(Path(path), Request("projections", None, energy_window, choosing=choosing))
    values, header = dataset.values, dataset.header
    if axes and header.content is None:
        dataset = replace(dataset, values=_ordered(values, axes))
    elif header.content is None:
        dataset = _without_unit_axis(dataset, 0)  # a picture is a stack of one frame
    return _without_unit_axis(dataset, 1)


def _ordered(values: NDArray[Any], axes: str) -> NDArray[Any]:
    names = [name.strip().removesuffix("s") for name in axes.lower().split(",")]
    values = values.squeeze() if values.ndim > len(names) else values
    wanted = ["view", "bin"] if values.ndim == 2 else ["view", "slice", "bin"]
    if sorted(names) != sorted(wanted):
        raise InputError(
            f"--axes {axes} does not describe {sides(values.shape)} values: "
            f"give {','.join(wanted)} in the file's order"
        )
    return values.transpose([names.index(name) for name in wanted])


def _without_unit_axis(dataset: Dataset, axis: int) -> Dataset:
    if dataset.values.ndim == 3 and dataset.values.shape[axis] == 1:
        return replace(dataset, values=dataset.values.squeeze(axis))
    return dataset


def split_name(path: Path) -> tuple[Path, str]:
    """The file, and the NAME or N after it: one of its arrays, energy windows, bands or series."""
    name, colon, part = path.name.rpartition(":")
    numbered = colon and part.isdecimal() and not path.exists()
    if numbered or name.lower().endswith(WITH_VARIABLES):
        return path.parent / name, part
    return path, ""


def _part(path: Path, request: Request) -> tuple[Path, Request]:
    file, part = split_name(path)
    if not part:
        return file, request
    if file.name.lower().endswith(WITH_VARIABLES):
        return file, replace(request, variable=part)
    if request.content == "image":
        return file, replace(request, band=request.band or part)
    if request.energy_window not in (None, int(part)):
        raise InputError(f"{path} and --energy-window name different windows: leave one out")
    return file, replace(request, energy_window=int(part))


def _read(path: Path, request: Request) -> Dataset:
    path, request = _part(path, request)
    try:
        with warnings.catch_warnings(action="ignore"):  # about details that are not used here
            dataset: Dataset = _module(reader := _format(path)).read(path, request)
        values = dataset.values
        if not 1 <= values.ndim <= 3 or values.dtype.kind not in "biufc":
            raise InputError(
                f"it has {sides(values.shape)} values of {values.dtype.name}: "
                "give one slice or one volume of numbers"
            )
        if request.energy_window not in (None, 1) and dataset.header.arc is None:
            raise InputError("it has no energy windows: leave out the window's number")
        if request.band is not None and reader not in ("tiff", "dicom_series"):  # they choose it
            stack = values if values.ndim == 3 else values[None]
            values = stack[pick_band([str(k + 1) for k in range(len(stack))], request.band)]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except PermissionError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    except MemoryError:
        raise
    except Exception as error:  # each library has its own ways to fail on a damaged file
        cause = (str(error) or type(error).__name__).splitlines()[0][:160]
        raise InputError(
            f"{path} is truncated, damaged, or not what its name says ({cause}): "
            "copy or export it again"
        ) from error
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    notes = tuple(f"{path.name}: {note}" for note in dataset.header.notes)
    return Dataset(values, replace(dataset.header, notes=notes))


def _module(name: str) -> Any:
    return importlib.import_module(f"{__package__}.{name}")


def _format(path: Path) -> str:
    if path.is_dir():
        return "dicom_series"
    if not path.is_file():
        raise InputError(
            "it is a device: name one data file"
            if path.exists()
            else "there is no such file: check the path"
        )
    with path.open("rb") as file:
        start = file.read(1024)
    if not start:
        raise InputError("it is empty: copy or export it again")
    # These two formats go by many endings, or by none.
    if start[128:132] == b"DICM":
        return "dicom"
    if b"interfile" in start.lower() and b":=" in start:
        return "interfile"
    for module, endings in READERS.items():
        if path.name.lower().endswith(endings):
            return module
    if ending := RAW_ENDINGS.get(path.suffix.lower()):
        raise InputError(f"it is raw Interfile data: name its header, {path.stem}{ending}")
    raise InputError(
        "its format is not one that dapsim reads: give Interfile, DICOM, NIfTI, .npy, .npz, .mat, "
        "TIFF, PNG, or text (.csv, .tsv, .txt)"
    )


def check_formats(formats: Iterable[str] | None) -> list[str]:
    """The formats to write besides .npy. Call it before any long work."""
    listed = [formats] if isinstance(formats, str) else formats or ()
    names = [name.strip().lower() for item in listed for name in item.split(",")]
    for name in names:
        if name not in (known := ("npy", *WRITERS)):
            raise InputError(unknown("format", name, known))
    return sorted(set(names) - {"npy"})


def write_image(
    output: Output,
    stem: str,
    values: NDArray[Any],
    header: Header,
    formats: Iterable[str] | None = None,
) -> None:
    """Write STEM.npy and any other `formats`. Projections say so in their `header`."""
    output.array(f"{stem}.npy", values)
    dataset = Dataset(np.atleast_2d(values), replace(header, content=header.content or "image"))
    for name in check_formats(formats):
        _module(WRITERS[name]).write(output.path(stem), dataset)
