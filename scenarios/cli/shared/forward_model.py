"""The stages of `dapsim project`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import dapsim as dap
from dapsim.algorithms import systems
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Floats, checked_image
from dapsim.algorithms.solve import relative_error
from dapsim.scenarios import files
from dapsim.scenarios.cli.shared import terminal
from dapsim.scenarios.cli.shared.inputs import Scan
from dapsim.scenarios.cli.shared.options import MachineOptions
from dapsim.scenarios.files.dataset import sides

MAX_MEAN = 1e18  # NumPy draws no larger Poisson number


class Projected(NamedTuple):
    signal: Floats  # [view, slice, bin], with efficiencies and without background
    ledger: dap.Ledger | None
    check_error: float | None


def read_activity(path: Path, size: int | None) -> files.Dataset:
    """An image as [slice, row, col]."""
    image = files.read(path)
    shape = image.values.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise dap.InputError(f"{path} is {sides(shape)}: pad it with zeros, to make slices square")
    if size not in (None, shape[-1]):
        raise dap.InputError(f"{path} is {sides(shape)}, and --size is {size}: leave that out")
    return files.Dataset(image.values.reshape(-1, *shape[-2:]), image.header)


def _wanted(scan: Scan) -> list[int]:
    return list(range(len(scan.volume))) if scan.chosen is None else [scan.chosen]


def project(
    scan: Scan, images: NDArray[Any], precision: int, hardware: MachineOptions, quiet: bool
) -> Projected:
    dtype = dap.dtype(f"float{Method(precision=precision).precision}")
    array = hardware.array()
    on_array: list[Floats] = []
    in_reference: list[Floats] = []
    with terminal.progress("slices", len(_wanted(scan)), quiet or scan.chosen is not None) as step:
        for k in _wanted(scan):
            problem = scan.volume[k]
            system, image = problem.system, checked_image(problem.system, images[k])
            if hardware.check or hardware.solver == "array":
                on_array.append(problem.efficiency * systems.project(system, image, array, dtype))
            if hardware.check or hardware.solver == "reference":
                from dapsim.algorithms.reference.systems import operator

                in_reference.append(problem.efficiency * operator(system).forward(image))
            step()
    signal = np.stack(on_array if hardware.solver == "array" else in_reference, axis=1)
    if images.min() >= 0:
        signal = np.maximum(signal, 0)  # rounding must not leave a count that is negative
    error = relative_error(np.array(on_array), np.array(in_reference)) if hardware.check else None
    return Projected(signal, array.ledger if on_array else None, error)


def recorded(
    scan: Scan, signal: Floats, total: float | None, seed: int | None
) -> tuple[NDArray[Any], float]:
    """The counts, and the factor on the image that brought their expected sum to `total`."""
    background = np.broadcast_to(scan.volume.background, scan.volume.counts.shape)[:, _wanted(scan)]
    scale = 1.0
    if total is not None:
        if not (background.sum() < total < math.inf and signal.sum() > 0):
            raise dap.InputError(
                f"no scaling of this image gives {total:g} counts: it needs some activity, and a "
                f"total above the background's {background.sum():g}"
            )
        scale = (total - background.sum()) / signal.sum()
    counts = scale * signal + background
    if seed is not None:
        if not 0 <= counts.min() <= counts.max() < MAX_MEAN:
            raise dap.InputError(
                f"the expected counts run from {counts.min():.3g} to {counts.max():.3g}, and noise "
                f"needs 0 to {MAX_MEAN:g}: clip the image at 0, or scale it with --counts"
            )
        counts = np.random.default_rng(seed).poisson(counts).astype(np.float64)
    return counts if scan.chosen is None else counts[:, 0], scale
