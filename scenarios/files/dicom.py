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
    HOUNSFIELD,
    Dataset,
    Header,
    Position,
    Request,
    Window,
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
MAP_SCALE = (0x0033, 0x1038)  # private: GE stores an attenuation map multiplied by it


def opened(path: Path, **options: Any) -> pydicom.FileDataset:
    if read_file_meta_info(path).get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:
        raise InputError("it is deflated, so its size cannot be checked: export it uncompressed")
    return pydicom.dcmread(path, defer_size="1 MB", **options)


def read(path: Path, request: Request) -> Dataset:
    file = opened(path)
    required(file, "Rows")  # a file that ends before this has not said what it is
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


def required(item: pydicom.Dataset, keyword: str) -> Any:
    if not _list(item, keyword):
        raise InputError(f"it lacks {keyword}, and may be truncated: export it again")
    return item.get(keyword)


def _frames(file: pydicom.Dataset) -> NDArray[Any]:
    count = int(file.get("NumberOfFrames") or 1)
    shape = (count, required(file, "Rows"), required(file, "Columns"))
    check_size(shape)
    if file.get("SamplesPerPixel", 1) != 1:
        raise InputError("it is a colour picture: export the measured values")
    syntax = file.file_meta.TransferSyntaxUID
    stored = len(required(file, "PixelData"))
    if not syntax.is_compressed:
        check_length("its pixel data", np.prod(shape) * file.BitsAllocated // 8, stored)
    elif not get_decoder(syntax).is_available:
        raise InputError(
            f"it is compressed as {syntax.name}, and no decoder for that is installed: export it "
            "uncompressed, or run `pip install python-gdcm`"
        )
    return apply_modality_lut(file.pixel_array, file).reshape(shape)


def _spacing(file: pydicom.Dataset) -> tuple[float | None, float | None]:
    """The distance between rows, then between columns."""
    down, across = [float(mm) or None for mm in _list(file, "PixelSpacing")] or (None, None)
    return down, across


def _map_scale(file: pydicom.Dataset) -> float:
    """What stored values are divided by, if the standard's Rescale Slope has not scaled them."""
    if MAP_SCALE not in file or file.get("Modality") == "CT" or file.get("RescaleSlope", 1) != 1:
        return 1
    try:
        return float(file[MAP_SCALE].value or 1)
    except (TypeError, ValueError):
        raise InputError(
            "its private scale (0033,1038) is not marked as a number: export it with explicit VR"
        ) from None


def image_frames(file: pydicom.Dataset) -> NDArray[Any]:
    frames, scale = _frames(file), _map_scale(file)
    return frames if scale == 1 else frames / scale


def _described(file: pydicom.Dataset, header: Header) -> Header:
    """An image's header, with what the file says of its values."""
    if (scale := _map_scale(file)) != 1:
        header = header.noting(f"divided its values by {scale:g}, from the private tag (0033,1038)")
    return replace(
        header,
        frame=file.get("FrameOfReferenceUID"),
        units=HOUNSFIELD if file.get("Modality") == "CT" else None,
        kilovolts=float(file.get("KVP") or 0) or None,
    )


def placed(
    frames: NDArray[Any], file: pydicom.Dataset, cosines: NDArray[Any], corner: Any, step: Any
) -> Dataset:
    """Frames that start at `corner` and follow each other by `step`, turned to dapsim's axes."""
    from dapsim.scenarios.files.nifti import upright

    down, across = _spacing(file)
    affine = np.eye(4)
    affine[:3] = np.column_stack([*cosines * [[across or 1], [down or 1]], step, corner])
    affine[:2] *= -1  # DICOM's x and y run to the left and the back; NIfTI's, the other way
    image = upright(frames.T, affine)
    return Dataset(image.values, _described(file, image.header))


def _image(file: pydicom.Dataset) -> Dataset:
    down, across = _spacing(file)
    check_square(across, down)
    stacking = float(file.get("SpacingBetweenSlices") or 0)
    header = Header("image", pixel_size=across, slice_spacing=abs(stacking) or None)
    frames = image_frames(file)
    source = (_list(file, "DetectorInformationSequence") or [file])[0]
    cosines = np.array(_list(source, "ImageOrientationPatient"), float).reshape(-1, 3)
    if not cosines.any() or len(frames) == 1:
        return Dataset(frames, _described(file, header))
    corner = _list(source, "ImagePositionPatient") or [0, 0, 0]
    step = np.cross(*cosines) * (stacking or 1)
    image = placed(frames, file, cosines, np.array(corner, float), step)
    return image if across and stacking else Dataset(image.values, _described(file, header))


def _projections(file: pydicom.Dataset, request: Request) -> Dataset:
    heads = _list(file, "DetectorInformationSequence") or [pydicom.Dataset()]
    rotations = required(file, "RotationInformationSequence")
    for head in heads:
        if kind := COLLIMATORS.get(head.get("CollimatorType")):
            raise refuse_collimator(kind)
    if len({float(rotation.get("TableTraverse") or 0) for rotation in rotations}) > 1:
        raise InputError("it has several bed positions: export one at a time")
    frames = _frames(file)
    window, detector, turn, view = _indices(file, len(frames))
    described = _list(file, "EnergyWindowInformationSequence")
    windows = tuple(map(_window, described)) or (Window(),) * (window.max() + 1)
    wanted = np.flatnonzero(window == (chosen := pick_window(windows, request)))
    if not len(wanted):
        raise InputError("it has no frames in that energy window: choose another")
    if detector.max() >= len(heads) or turn.max() >= len(rotations):
        raise InputError("its frames name a head or a rotation that it lacks: export it again")
    wanted = wanted[np.lexsort((view[wanted], detector[wanted], turn[wanted]))]
    starts = _start_angles(heads, rotations)
    steps = np.array([_step(rotation) for rotation in rotations])
    angles = BACK + starts[turn, detector] + steps[turn] * view
    for index, head in enumerate(heads):
        if _feet_at_top(head):
            frames[detector == index] = frames[detector == index, ::-1, ::-1]
    down, across = _spacing(file)
    corrected = "COR" in _list(file, "CorrectedImage")
    header = Header(
        pixel_size=across,
        slice_spacing=down,
        center=_center(file, heads[0], rotations[0]),
        frame=file.get("FrameOfReferenceUID"),
        windows=windows,
        window=chosen + 1,
    )
    return orbit(
        frames[wanted],
        angles[wanted],
        float(steps[0]),
        header,
        radii=_radii(heads, rotations, detector[wanted], turn[wanted], view[wanted]),
        offsets=[] if corrected else [float(h.get("CenterOfRotationOffset") or 0) for h in heads],
    )


def _feet_at_top(head: pydicom.Dataset) -> bool:
    return bool((_list(head, "ImageOrientationPatient") or [0])[-1] > 0.5)


def _center(file: pydicom.Dataset, head: pydicom.Dataset, rotation: pydicom.Dataset) -> Position:
    """Image Position gives the top row's height. Each maker places the axis in its own way."""
    (down, across), corner = _spacing(file), _list(head, "ImagePositionPatient")
    maker, table = str(file.get("Manufacturer", "")).upper(), _list(rotation, "TableHeight")
    by_table = maker.startswith("SIEMENS") and table and not any(corner[:2])
    if not (down and across and corner and (any(corner) or by_table)):
        return Header.center
    x, y, z = map(float, corner)
    half = across * (file.Columns - 1) / 2
    depth = (-1 if _feet_at_top(head) else 1) * down * (file.Rows - 1) / 2 - z
    if maker.startswith("GE"):
        return x + half, y + half, depth
    if by_table and (side := _side_on_table(file)):
        return 0.0, -side * float(table[0]), depth
    return None, None, depth


def _side_on_table(file: pydicom.Dataset) -> int:
    """1 for a patient's back, -1 for the front, and 0 for a side."""
    words = [str(file.get("PatientPosition") or "")[2:]]
    for posture in _list(file, "PatientOrientationCodeSequence"):
        for modifier in _list(posture, "PatientOrientationModifierCodeSequence"):
            words.append(str(modifier.get("CodeMeaning", "")).lower())
    if any(word in ("DL", "DR") or "decubitus" in word for word in words):
        return 0
    return -1 if {"P", "prone"} & set(words) else 1


def _radii(heads: list[Any], rotations: list[Any], *frames: NDArray[np.int64]) -> list[float]:
    """Each frame's Radial Position, from its head or else from its rotation.

    Either lists one value, one for each view, or one for each frame that it took.
    """
    detector, turn, view = frames
    radii = np.zeros(len(view))
    for items, owner in ((rotations, turn), (heads, detector)):
        for index, item in enumerate(items):
            listed, own = np.array(_list(item, "RadialPosition"), float), owner == index
            if len(listed) in (1, own.sum()):
                radii[own] = listed
            elif len(listed) == view[own].max(initial=0) + 1:
                radii[own] = listed[view[own]]
            elif listed.size:
                return list(listed)
    return list(radii)


def _indices(file: pydicom.Dataset, frames: int) -> NDArray[np.int64]:
    """Each frame's window, head, rotation and view, from 0."""
    required(file, "AngularViewVector")
    vectors = [_list(file, keyword) or [1] * frames for keyword in VECTORS]
    for keyword, vector in zip(VECTORS, vectors, strict=True):
        if len(vector) != frames or min(vector) < 1:
            raise InputError(f"{keyword} does not number its {frames} frames: export it again")
    indices: NDArray[np.int64] = np.array(vectors) - 1
    if np.unique(indices, axis=1).shape[1] < frames:
        raise InputError("its frame vectors give two frames the same place: export it again")
    return indices


def _window(item: pydicom.Dataset) -> Window:
    limits = [
        (part.get("EnergyWindowLowerLimit"), part.get("EnergyWindowUpperLimit"))
        for part in _list(item, "EnergyWindowRangeSequence")
    ]
    ranges = tuple((float(low), float(high)) for low, high in limits if low and high)
    return Window(ranges, str(item.get("EnergyWindowName") or ""))


def _start_angles(heads: list[pydicom.Dataset], rotations: list[Any]) -> Any:
    """[rotation, head]. A head states where it began; a later rotation moves all heads alike."""
    turns = np.array([float(required(rotation, "StartAngle")) for rotation in rotations])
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
    step = float(required(rotation, "AngularStep"))
    arc, views = float(rotation.get("ScanArc") or 0), rotation.get("NumberOfFramesInRotation")
    if views and abs(step * views - arc) < 0.75 * step:  # the step is nominal, and often rounded
        step = arc / views
    return -step if required(rotation, "RotationDirection") == "CW" else step
