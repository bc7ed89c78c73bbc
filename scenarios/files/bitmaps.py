"""TIFF and PNG. Their dots per inch describe a print, not a patient, and are ignored."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import Dataset, Request, check_size

GDAL_NO_DATA = 42113


def read(path: Path, request: Request) -> Dataset:
    return Dataset(_pillow(path) if path.suffix.lower() == ".png" else _tiff(path))


def _tiff(path: Path) -> NDArray[Any]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        page, first = file.pages.first, file.series[0]
        parts = [series for series in file.series if series.shape == first.shape]
        check_size((len(parts), *first.shape))
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:  # LZW, above all
            return _pillow(path)
        values = np.stack([series.asarray() for series in parts])
        # Writers store a stack of three or four frames as colour planes, so those are not colours.
        if first.axes.endswith("S"):
            values = _gray(values)
        if GDAL_NO_DATA in page.tags:
            values = np.where(values == page.nodata, np.float32("nan"), values)
    return values[0] if len(parts) == 1 else values


def _pillow(path: Path) -> NDArray[Any]:
    from PIL import Image, ImageSequence

    with Image.open(path, formats=("PNG", "TIFF")) as file:
        check_size((getattr(file, "n_frames", 1), file.height, file.width))
        if file.mode in ("P", "PA"):
            return _gray(np.asarray(file.convert("RGB")))
        frames = np.stack([np.asarray(frame) for frame in ImageSequence.Iterator(file)])
    return _gray(frames) if frames.ndim == 4 else frames


def _gray(pixels: NDArray[Any]) -> NDArray[Any]:
    """Grey that was saved with colour channels, or with transparency."""
    if pixels.shape[-1] < 3:
        colored = pixels.dtype.kind != "u"  # two bands of data, not grey and its transparency
    else:
        colored = bool((pixels[..., 1:3] != pixels[..., :1]).any())
    if colored:
        raise InputError(
            "it has colours or several bands: save the measured values as one grey band"
        )
    return pixels[..., 0]
