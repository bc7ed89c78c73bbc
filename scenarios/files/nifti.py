"""NIfTI. Images are turned by their affine to be seen from the feet, the head's end first."""

from __future__ import annotations

from dataclasses import replace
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
    units = header["descrip"].item().decode("latin-1") if content else None
    # Writers that were given no pixel size leave 1 with no unit.
    scale = MILLIMETRES.get(header.get_xyzt_units()[0], float(spacings[0] != 1))
    if request.content == "projections" or not (header["sform_code"] or header["qform_code"]):
        across, down, deep = (scale * spacing or None for spacing in spacings)
        deep = down if request.content == "projections" else deep
        return Dataset(
            values.T, Header(content, pixel_size=across, slice_spacing=deep, units=units)
        )
    image = upright(values, np.diag([*[scale or 1] * 3, 1]) @ file.affine)
    stated = replace(image.header, content=content, units=units)
    if not scale:
        stated = replace(stated, pixel_size=None, slice_spacing=None)
    if content and not any(stated.center):  # dapsim centres what it writes, for want of a position
        stated = replace(stated, center=Header.center)
    if (found := orientations.aff2axcodes(file.affine)) != AXES:
        stated = stated.noting(
            f"turned from {''.join(found)} to {''.join(AXES)}, as its affine says"
        )
    return Dataset(image.values, stated)


def upright(values: NDArray[Any], affine: NDArray[Any]) -> Dataset:
    """Voxels as [slice, row, col], with the size and place that a NIfTI affine gives them."""
    turn = orientations.ornt_transform(
        orientations.io_orientation(affine), orientations.axcodes2ornt(AXES)
    )
    turned = orientations.apply_orientation(values, turn)
    to_mm = -(affine @ orientations.inv_ornt_aff(turn, values.shape))[:3]
    lengths = np.linalg.norm(to_mm[:, :3], axis=0)
    across, down, deep = (float(f"{mm:.7g}") for mm in lengths)
    check_square(across, down)
    header = Header("image", pixel_size=across, slice_spacing=deep)
    if affine[:3, 3].any():  # writers that were given no position leave a corner at 0
        center = to_mm @ [*(np.array(turned.shape) - 1) / 2, 1]
        header = replace(header, center=tuple(center.round(3).tolist()))
    if not np.allclose(directions := (to_mm[:, :3] / lengths).T, np.eye(3), atol=1e-4):
        header = replace(header, tilt=tuple(map(tuple, directions.tolist())))
    return Dataset(turned.T, header)


def write(stem: Path, dataset: Dataset) -> None:
    """Write STEM.nii, at the header's position or else centred on the origin."""
    values, header = dataset.values, dataset.header
    deep, _, across = header.spacings
    if header.content == "projections":
        voxels = values.reshape(len(values), -1, values.shape[-1]).T
        affine = np.diag([across, deep, 1, 1])
        affine[:3, 3] = -affine[:3, :3] @ (np.array(voxels.shape) - 1) / 2
    else:
        voxels = values.reshape(-1, *values.shape[-2:]).T
        affine = np.diag([-1, -1, -1, 1]) @ header.affine(voxels.T.shape)[:, [2, 1, 0, 3]]
    file = nibabel.Nifti1Image(voxels.astype(np.result_type(voxels, np.float32)), affine)
    coordinates = "scanner" if header.frame else "aligned"
    file.set_sform(affine, coordinates)
    file.set_qform(affine, coordinates)
    file.header.set_xyzt_units("mm" if header.pixel_size else "unknown")
    file.header["descrip"] = header.units or ""
    file.header["intent_name"] = next(k for k, v in INTENTS.items() if v == header.content)
    nibabel.save(file, stem.with_suffix(".nii"))
