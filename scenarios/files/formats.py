"""Reading a file of any format."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from dapsim.scenarios.files.dataset import Dataset


def read(path: str | Path, variable: str | None = None) -> Dataset:
    return Dataset(np.load(path))
