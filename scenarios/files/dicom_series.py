"""A folder of DICOM slices, such as a CT, as one volume (PS3.3 C.7.6.2)."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.misc import is_dicom

from dapsim.errors import InputError
from dapsim.scenarios.files import dicom
from dapsim.scenarios.files.dataset import Dataset, Request, check_size, pick_band

MAX_FILES = 20_000
EVEN = 0.02  # of the spacing: positions are rounded
WIDEST_GAP = 20.0  # mm that may be bridged where slices are missing
GEOMETRY = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "Rows", "Columns")

Series = dict[Path, pydicom.Dataset]


def read(folder: Path, request: Request) -> Dataset:
    if request.content == "projections":
        raise InputError("it is a folder: name the one file that holds the projections")
    paths = list(itertools.islice(folder.rglob("*"), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise InputError(f"it holds over {MAX_FILES:,} files: name the folder of one series")
    paths = sorted(filter(Path.is_file, paths))
    series = _chosen(_series(paths), request)
    first = next(iter(series.values()))
    normal = np.cross(*_cosines(first))
    order = sorted(series, key=lambda path: _corner(series[path]) @ normal)
    corners = np.array([_corner(series[path]) for path in order])
    depths = corners @ normal
    even = _even_depths(depths, order)
    check_size((max(len(even), len(order)), first.Rows, first.Columns))
    step = (corners[-1] - corners[0]) / (len(even) - 1)
    line = corners[0] + np.outer((depths - depths[0]) / (even[1] - even[0]), step)
    if abs(corners - line).max() > float(first.PixelSpacing[0]):
        raise InputError("its slices do not lie along one line: export the series again")
    frames = np.empty((len(order), first.Rows, first.Columns), np.float32)
    for frame, path in zip(frames, order, strict=True):
        with _naming(path):
            frame[...] = dicom.image_frames(dicom.opened(path))[0]
    notes = [f"read the {len(order)} slices of the {_name(series)}"]
    if skipped := len(paths) - len(order):
        notes[0] += f", and skipped {skipped} other file{'s' * (skipped > 1)}"
    if len(even) != len(depths) or abs(even - depths).max() > EVEN * (even[1] - even[0]):
        frames, gaps = _interpolated(frames, depths, even), np.diff(depths)
        notes.append(
            f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart: made them even"
        )
    image = dicom.placed(frames, first, _cosines(first), corners[0], step)
    return Dataset(image.values, image.header.noting(*notes))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # pydicom has many ways to fail on a damaged file
        raise InputError(f"{path.name} is truncated or damaged: copy it again") from error


def _cosines(file: pydicom.Dataset) -> NDArray[np.float64]:
    return np.array(file.ImageOrientationPatient, float).reshape(2, 3)


def _corner(file: pydicom.Dataset) -> NDArray[np.float64]:
    return np.array(file.ImagePositionPatient, float)


def _series(paths: list[Path]) -> list[Series]:
    """The stacks of like slices, without localizers, reports and second copies of a file."""
    found: dict[tuple[Any, ...], Series] = defaultdict(dict)
    seen = set()
    for path in filter(is_dicom, paths):
        with _naming(path):
            file = dicom.opened(path, stop_before_pixels=True)
            kinds = file.get("ImageType") or ()
            if file.file_meta.get("MediaStorageSOPClassUID") == pydicom.uid.CTImageStorage:
                dicom.required(file, "Rows")
            if "LOCALIZER" in kinds or not all(map(file.get, GEOMETRY)):
                continue
            layout = np.r_[_cosines(file).ravel(), file.PixelSpacing, file.Rows, file.Columns]
            key = (file.get("SeriesInstanceUID"), *layout.round(3))
            if (identity := (key, file.get("SOPInstanceUID"), *_corner(file))) not in seen:
                seen.add(identity)
                found[key][path] = file
    stacks = [series for series in found.values() if len(series) > 1]
    return sorted(stacks, key=lambda each: int(next(iter(each.values())).get("SeriesNumber") or 0))


def _name(series: Series) -> str:
    first = next(iter(series.values()))
    description = first.get("SeriesDescription")
    return f"{first.get('Modality', 'DICOM')} series" + (
        f" {str(description)!r}" if description else ""
    )


def _is_axial_ct(series: Series) -> bool:
    first = next(iter(series.values()))
    return bool(first.get("Modality") == "CT" and abs(np.cross(*_cosines(first))[2]) > 0.8)


def _chosen(found: list[Series], request: Request) -> Series:
    if not found:
        raise InputError(
            "it is a folder with no series of DICOM slices that state their positions: name the "
            "folder of a CT's slices, or one data file"
        )
    if request.band is not None:
        return found[pick_band([_name(series) for series in found], request.band)]
    likely = list(filter(_is_axial_ct, found)) or found
    if len(likely) > 1:
        listing = "; ".join(f"{n}, {_name(s)} of {len(s)} slices" for n, s in enumerate(found, 1))
        raise InputError(f"it holds several series ({listing}): choose one, as FOLDER:N")
    return likely[0]


def _even_depths(depths: NDArray[Any], paths: list[Path]) -> NDArray[np.float64]:
    """Evenly spaced places for slices, from the first of these depths to the last."""
    gaps = np.diff(depths)
    usual, least, widest = np.median(gaps), gaps.argmin(), gaps.argmax()
    if gaps[least] <= EVEN * usual:
        raise InputError(
            f"{paths[least].name} and {paths[least + 1].name} are different slices at one "
            "position, as in a series of several phases: keep one phase in the folder"
        )
    if gaps[widest] > max(WIDEST_GAP, 1.5 * usual):
        raise InputError(
            f"{gaps[widest]:.3g} mm of slices are missing between {paths[widest].name} and "
            f"{paths[widest + 1].name}: copy the series again"
        )
    step = usual if gaps[least] > 0.9 * usual else max(gaps[least], usual / 2)
    return np.linspace(depths[0], depths[-1], round(np.ptp(depths) / step) + 1, dtype=float)


def _interpolated(frames: NDArray[Any], depths: NDArray[Any], even: NDArray[Any]) -> NDArray[Any]:
    weights = [np.interp(even, depths, unit) for unit in np.eye(len(depths))]
    return np.tensordot(np.array(weights, np.float32).T, frames, 1)
