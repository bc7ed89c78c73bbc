"""DICOM: nuclear medicine projections (PS3.3 C.8.4), and images in one file."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.filereader import read_file_meta_info
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_modality_lut
from pydicom.uid import DeflatedExplicitVRLittleEndian

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import (
    Dataset,
    Header,
    Position,
    Request,
    check_content,
    check_length,
    check_size,
    check_square,
    refuse_planar,
)
from dapsim.scenarios.files.orbit import BACK, orbit, pick_window, refuse_collimator

COLLIMATORS = {
    "PINH": "pinhole",
    "FANB": "fan beam",
    "CONE": "cone beam",
    "SLNT": "slant hole",
    "ASTG": "astigmatic",
    "DIVG": "diverging",
}
VECTORS = ("EnergyWindowVector", "DetectorVector", "RotationVector", "AngularViewVector")


def read(path: Path, request: Request) -> Dataset:
    if read_file_meta_info(path).get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        raise InputError("it is deflated, so its size cannot be checked: export it uncompressed")
    file = pydicom.dcmread(path, defer_size="1 MB")
    _required(file, "Rows")  # a file that ends before this has not said what it is
    kind = (_list(file, "ImageType")[2:] or [""])[0]
    planar = kind in ("STATIC", "DYNAMIC", "GATED", "WHOLE BODY") and file.get("Modality") == "NM"
    if kind == "GATED TOMO":
        raise InputError("it is a gated study: export the sum of its time slots")
    if planar and request.content == "projections":
        raise refuse_planar(kind)
    check_content("projections" if kind == "TOMO" else "image", request)
    return _projections(file, request) if kind == "TOMO" else _image(file)


def _list(item: pydicom.Dataset, keyword: str) -> list[Any]:
    """An attribute's values, however many it has."""
    element = item.data_element(keyword) if keyword in item else None
    if element is None or element.is_empty:
        return []
    return list(element.value) if element.VR == "SQ" or element.VM > 1 else [element.value]


def _required(item: pydicom.Dataset, keyword: str) -> Any:
    if not _list(item, keyword):
        raise InputError(f"it lacks {keyword}, and may be truncated: export it again")
    return item.get(keyword)


def _frames(file: pydicom.Dataset) -> NDArray[Any]:
    count = int(file.get("NumberOfFrames") or 1)
    shape = (count, _required(file, "Rows"), _required(file, "Columns"))
    check_size(shape)
    if file.get("SamplesPerPixel", 1) != 1:
        raise InputError("it is a colour picture: export the measured values")
    syntax = file.file_meta.TransferSyntaxUID
    stored = len(_required(file, "PixelData"))
    if not syntax.is_compressed:
        check_length("its pixel data", np.prod(shape) * file.BitsAllocated // 8, stored)
    elif not get_decoder(syntax).is_available:
        raise InputError(f"it is compressed as {syntax.name}: export it uncompressed")
    return apply_modality_lut(file.pixel_array, file).reshape(shape)


def _spacing(file: pydicom.Dataset) -> tuple[float | None, float | None]:
    """The distance between rows, then between columns."""
    down, across = [float(mm) or None for mm in _list(file, "PixelSpacing")] or (None, None)
    return down, across


def _image(file: pydicom.Dataset) -> Dataset:
    from dapsim.scenarios.files.nifti import center_of, upright

    down, across = _spacing(file)
    check_square(across, down)
    stacking = float(file.get("SpacingBetweenSlices") or 0)
    header = Header("image", pixel_size=across, slice_spacing=abs(stacking) or None)
    frames = _frames(file)
    source = (_list(file, "DetectorInformationSequence") or [file])[0]
    cosines = np.array(_list(source, "ImageOrientationPatient"), float).reshape(-1, 3)
    if not cosines.any() or len(frames) == 1:
        return Dataset(frames, header)
    affine = np.eye(4)
    normal = np.cross(*cosines) * (stacking or 1)
    affine[:3, :3] = np.column_stack([cosines[0] * (across or 1), cosines[1] * (down or 1), normal])
    affine[:3, 3] = _list(source, "ImagePositionPatient") or 0
    affine[:2] *= -1  # DICOM's x and y run to the left and the back; NIfTI's, the other way
    values, spacings = upright(frames.T, affine)
    if across and stacking:
        center = center_of(affine, frames.T.shape)
        header = replace(header, pixel_size=spacings[0], slice_spacing=spacings[2], center=center)
    return Dataset(values, header)


def _projections(file: pydicom.Dataset, request: Request) -> Dataset:
    heads = _list(file, "DetectorInformationSequence") or [pydicom.Dataset()]
    rotations = _required(file, "RotationInformationSequence")
    for head in heads:
        if kind := COLLIMATORS.get(head.get("CollimatorType")):
            raise refuse_collimator(kind)
    if len({float(rotation.get("TableTraverse") or 0) for rotation in rotations}) > 1:
        raise InputError("it has several bed positions: export one at a time")
    frames = _frames(file)
    window, detector, turn, view = _indices(file, len(frames))
    described = _list(file, "EnergyWindowInformationSequence")
    labels = [_window(item) for item in described] or [""] * (window.max() + 1)
    wanted = np.flatnonzero(window == pick_window(labels, request))
    if not len(wanted):
        raise InputError("it has no frames in that energy window: choose another")
    if detector.max() >= len(heads) or turn.max() >= len(rotations):
        raise InputError("its frames name a head or a rotation that it lacks: export it again")
    wanted = wanted[np.lexsort((view[wanted], detector[wanted], turn[wanted]))]
    starts = _start_angles(heads, rotations)
    steps = np.array([_step(rotation) for rotation in rotations])
    angles = BACK + starts[turn, detector] + steps[turn] * view
    for index, head in enumerate(heads):
        if (_list(head, "ImageOrientationPatient") or [0])[-1] > 0.5:  # the feet are at the top
            frames[detector == index] = frames[detector == index, ::-1, ::-1]
    down, across = _spacing(file)
    corrected = "COR" in _list(file, "CorrectedImage")
    radii = [
        [float(radius) for item in items for radius in _list(item, "RadialPosition")]
        for items in (heads, rotations)
    ]
    return orbit(
        frames[wanted],
        angles[wanted],
        float(steps[0]),
        Header(pixel_size=across, slice_spacing=down, center=_center(file, heads[0])),
        radii=radii[0] or radii[1],
        offsets=[] if corrected else [float(h.get("CenterOfRotationOffset") or 0) for h in heads],
    )


def _center(file: pydicom.Dataset, head: pydicom.Dataset) -> Position:
    """Image Position gives the top slice's height and, from GE alone, the first voxel's place."""
    (down, across), corner = _spacing(file), _list(head, "ImagePositionPatient")
    if not (down and across and any(corner)):
        return Header.center
    x, y, z = map(float, corner)
    half, depth = across * (file.Columns - 1) / 2, down * (file.Rows - 1) / 2 - z
    by_ge = str(file.get("Manufacturer", "")).upper().startswith("GE")
    return (x + half, y + half, depth) if by_ge else (None, None, depth)


def _indices(file: pydicom.Dataset, frames: int) -> NDArray[np.int64]:
    """Each frame's window, head, rotation and view, from 0."""
    _required(file, "AngularViewVector")
    vectors = [_list(file, keyword) or [1] * frames for keyword in VECTORS]
    for keyword, vector in zip(VECTORS, vectors, strict=True):
        if len(vector) != frames or min(vector) < 1:
            raise InputError(f"{keyword} does not number its {frames} frames: export it again")
    indices: NDArray[np.int64] = np.array(vectors) - 1
    if np.unique(indices, axis=1).shape[1] < frames:
        raise InputError("its frame vectors give two frames the same place: export it again")
    return indices


def _window(item: pydicom.Dataset) -> str:
    ranges = [
        f"{part.get('EnergyWindowLowerLimit')}-{part.get('EnergyWindowUpperLimit')} keV"
        for part in _list(item, "EnergyWindowRangeSequence")
    ]
    parts = [*_list(item, "EnergyWindowName"), *ranges]
    return f"({', '.join(parts)})" if parts else ""


def _start_angles(heads: list[pydicom.Dataset], rotations: list[Any]) -> Any:
    """[rotation, head]. A head states where it began; a later rotation moves all heads alike."""
    turns = np.array([float(_required(rotation, "StartAngle")) for rotation in rotations])
    own = [_list(head, "StartAngle") for head in heads]
    if all(own):
        return (turns - turns[0])[:, None] + np.array(own, float).ravel()
    if len(heads) == 1:
        return turns[:, None]
    cosines = [_list(head, "ImageOrientationPatient") for head in heads]
    if not all(cosines) or len({tuple(row) for row in cosines}) < len(heads):
        raise InputError(
            f"it has {len(heads)} heads, and neither a StartAngle nor an orientation for each: "
            "export it with the heads merged"
        )
    facing = np.degrees([np.arctan2(-float(row[1]), float(row[0])) for row in cosines])
    return turns[:, None] + (facing - facing[0])


def _step(rotation: pydicom.Dataset) -> float:
    """Degrees from one view to the next, negative for clockwise."""
    step = float(_required(rotation, "AngularStep"))
    arc, views = float(rotation.get("ScanArc") or 0), rotation.get("NumberOfFramesInRotation")
    if views and abs(step * views - arc) < 0.75 * step:  # the step is nominal, and often rounded
        step = arc / views
    return -step if _required(rotation, "RotationDirection") == "CW" else step
