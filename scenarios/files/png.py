"""PNG. Its dots per inch describe a print, not a patient, and are ignored."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from dapsim.scenarios.files.dataset import Dataset, Request, check_gray, check_size


def read(path: Path, request: Request) -> Dataset:
    with Image.open(path, formats=("PNG",)) as file:
        check_size((getattr(file, "n_frames", 1), file.height, file.width))
        frames = (f.convert("RGB") if f.mode == "P" else f for f in ImageSequence.Iterator(file))
        pixels = np.stack([np.atleast_3d(np.asarray(frame)) for frame in frames])
    if pixels.shape[-1] >= 3:
        check_gray(np.moveaxis(pixels[..., :3], -1, 0))
    return Dataset(pixels[..., 0])
