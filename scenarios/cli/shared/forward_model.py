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
from dapsim.algorithms.problem import Floats, System, checked_image
from dapsim.algorithms.solve import relative_error
from dapsim.algorithms.systems.words import system_dtype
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


def _wanted(scan: Scan, per_bin: NDArray[Any]) -> NDArray[Any]:
    values = np.broadcast_to(per_bin, scan.volume.counts.shape)
    return values if scan.chosen is None else values[:, [scan.chosen]]


def _parts(scan: Scan, images: NDArray[Any]) -> list[tuple[System, Floats]]:
    """What is projected in one go: the whole volume, or else each slice that is wanted."""
    volume = scan.volume
    if scan.chosen is None and not scan.settings["independent_slices"]:
        parts = [(volume.problem().system, images)]
    else:
        wanted, slices = range(len(volume)), volume.solvable()
        parts = [(slices[k].system, images[k]) for k in wanted if scan.chosen in (None, k)]
    return [(system, checked_image(system, image)) for system, image in parts]


def project(
    scan: Scan, images: NDArray[Any], precision: int | str, hardware: MachineOptions, quiet: bool
) -> Projected:
    precision = Method(precision=precision).precision
    array = hardware.array()
    on_array: list[Floats] = []
    in_reference: list[Floats] = []
    parts = _parts(scan, images)
    with terminal.progress("slices", len(parts), quiet or len(parts) == 1) as step:
        for system, image in parts:
            shape = len(scan.volume.counts), -1, system.data_shape[-1]
            if hardware.check or hardware.solver == "array":
                dtype = system_dtype(system, precision)
                on_array.append(systems.project(system, image, array, dtype).reshape(shape))
            if hardware.check or hardware.solver == "reference":
                from dapsim.algorithms.reference.systems import operator

                in_reference.append(operator(system).forward(image).reshape(shape))
            step()
    signal = np.concatenate(on_array if hardware.solver == "array" else in_reference, axis=1)
    if images.min() >= 0:
        signal = np.maximum(signal, 0)  # rounding must not leave a count that is negative
    error = relative_error(np.array(on_array), np.array(in_reference)) if hardware.check else None
    efficiency = _wanted(scan, scan.volume.efficiency)
    return Projected(efficiency * signal, array.ledger if on_array else None, error)


def recorded(
    scan: Scan, signal: Floats, total: float | None, seed: int | None
) -> tuple[NDArray[Any], float]:
    """The counts, and the factor on the image that brought their expected sum to `total`."""
    background = _wanted(scan, scan.volume.background)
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
