"""NIfTI. Images are turned by their affine to be seen from the feet, the head's end first."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel import orientations
from numpy.typing import NDArray

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import (
    Content,
    Dataset,
    Header,
    Position,
    Request,
    check_content,
    check_length,
    check_size,
    check_square,
)

AXES = ("L", "P", "I")  # where columns, rows and slices run to
MILLIMETRES = {"meter": 1000.0, "mm": 1.0, "micron": 0.001}
INTENTS: dict[str, Content] = {"dapsim image": "image", "dapsim sinogram": "projections"}


def read(path: Path, request: Request) -> Dataset:
    file: Any = nibabel.load(path, mmap=False)
    header, proxy = file.header, file.dataobj
    check_size(file.shape)
    if path.suffix.lower() == ".nii":
        needed = proxy.offset + int(np.prod(file.shape)) * proxy.dtype.itemsize
        check_length("it", needed, path.stat().st_size)
    content = INTENTS.get(header["intent_name"].item().decode("latin-1"))
    check_content(content, request)
    if any(side > 1 for side in file.shape[3:]):
        raise InputError("it is a series of volumes: export one of them")
    values = np.asarray(proxy).reshape((*file.shape, 1, 1)[:3])
    spacings = [float(f"{mm:.7g}") for mm in (*header.get_zooms(), 0, 0)[:3]]
    unit = header.get_xyzt_units()[0]
    notes, center = [], Header.center
    if request.content == "image" and (header["sform_code"] or header["qform_code"]):
        values, spacings = upright(values, file.affine)
        center = center_of(file.affine * MILLIMETRES.get(unit, 1), (*file.shape, 1, 1)[:3])
        if content and not any(center):  # dapsim centres what it writes, for want of a position
            center = Header.center
        if (found := orientations.aff2axcodes(file.affine)) != AXES:
            notes.append(f"turned from {''.join(found)} to {''.join(AXES)}, as its affine says")
    else:
        values = values.T
    # Writers that were given no pixel size leave 1 with no unit.
    scale = MILLIMETRES.get(unit, float(spacings[0] != 1))
    across, _, deep = (scale * spacing or None for spacing in spacings)
    if request.content == "projections":
        deep = scale * spacings[1] or None
    units = header["descrip"].item().decode("latin-1") if content else None
    stated = Header(content, pixel_size=across, slice_spacing=deep, center=center, units=units)
    return Dataset(values, stated.noting(*notes))


def center_of(affine: NDArray[Any], shape: Sequence[int]) -> Position:
    """Where a volume's centre is. Writers that were given no position leave a corner at 0."""
    center = affine[:3, :3] @ (np.array(shape) - 1) / 2 + affine[:3, 3]
    stated = zip(center, affine[:3, 3], strict=True)
    return tuple(round(-float(mm), 3) if corner else None for mm, corner in stated)


def upright(values: NDArray[Any], affine: NDArray[Any]) -> tuple[NDArray[Any], list[float]]:
    """Voxels as [slice, row, col], and the spacing of columns, rows and slices."""
    turn = orientations.ornt_transform(
        orientations.io_orientation(affine), orientations.axcodes2ornt(AXES)
    )
    lengths = np.linalg.norm(affine[:3, :3], axis=0)[np.argsort(turn[:, 0])]
    spacings = [float(f"{mm:.7g}") for mm in lengths]
    check_square(*spacings[:2])
    return orientations.apply_orientation(values, turn).T, spacings


def write(stem: Path, dataset: Dataset) -> None:
    """Write STEM.nii, centred on the origin."""
    values, header = dataset.values, dataset.header
    across = header.pixel_size or 1.0
    deep = header.slice_spacing or across
    if header.content == "projections":
        voxels = values.reshape(len(values), -1, values.shape[-1]).T
        affine = np.diag([across, deep, 1, 1])
    else:
        voxels = values.reshape(-1, *values.shape[-2:]).T
        affine = np.diag([-across, -across, -deep, 1])
    affine[:3, 3] = -affine[:3, :3] @ (np.array(voxels.shape) - 1) / 2
    file = nibabel.Nifti1Image(voxels.astype(np.result_type(voxels, np.float32)), affine)
    file.set_qform(affine, "aligned")
    file.header.set_xyzt_units("mm" if header.pixel_size else "unknown")
    file.header["descrip"] = header.units or ""
    file.header["intent_name"] = next(k for k, v in INTENTS.items() if v == header.content)
    nibabel.save(file, stem.with_suffix(".nii"))
