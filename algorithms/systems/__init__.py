"""Systems on the array: each is a bundle of planes with a forward map and its exact transpose."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import dapsim as dap
from dapsim.algorithms.problem import (
    Convolution,
    Floats,
    ParallelBeam,
    System,
    Views,
    checked_image,
    refuse_subset,
)
from dapsim.algorithms.sums import total
from dapsim.algorithms.systems.projector import load_projector
from dapsim.algorithms.systems.scaling import Attenuated, Scaled
from dapsim.algorithms.systems.scaling import LoadedSystem as LoadedSystem
from dapsim.algorithms.systems.views import HeldViews
from dapsim.algorithms.systems.volume_projector import VolumeProjector, load_volume_projectors
from dapsim.algorithms.systems.words import LOSS, real_word, sum_word, table_word


@dataclass(frozen=True)
class Direct:
    """The identity."""

    def forward(self, image: dap.Plane) -> dap.Plane:
        return image.copy()

    back = forward


@dataclass(frozen=True)
class Filter:
    """A shift-invariant blur, as one or more kernels in turn."""

    kernels: tuple[dap.Plane, ...]
    periodic: bool

    @dap.section("project")
    def forward(self, image: dap.Plane) -> dap.Plane:
        return reduce(partial(self._spread, -1), self.kernels, image)

    @dap.section("back-project")
    def back(self, data: dap.Plane) -> dap.Plane:
        return reduce(partial(self._spread, 1), self.kernels, data)

    def _spread(self, sense: int, plane: dap.Plane, kernel: dap.Plane) -> dap.Plane:
        """Horner's rule, inward from the kernel's top and bottom rows, one step for each."""
        middle, reach = (side // 2 for side in kernel.shape)

        def shifted(plane: dap.Plane, rows: int, cols: int) -> dap.Plane:
            return plane.neighbor(rows, cols, edges="cyclic" if self.periodic else "planar")

        def along(row: dap.Plane | int) -> dap.Plane:
            return total(
                kernel[row, reach + step] * shifted(plane, 0, sense * step)
                for step in range(-reach, reach + 1)
            )

        parts, word = [along(middle)], sum_word(plane.dtype, kernel.size)
        for side in (-1, 1) if middle else ():
            beyond = dap.variable(dap.zeros(plane.shape, word))
            for k in dap.loop(middle):
                beyond.set(shifted(beyond + along(middle + side * (middle - k)), sense * side, 0))
            parts.append(beyond)
        return total(parts).astype(word)


def load_system(
    array: dap.Array, system: System, dtype: dap.DType = dap.float32, views: Views = None
) -> LoadedSystem:
    """Put a system's tables on the array, for programs to call its `forward` and `back`.

    `views` picks a subset. Images and data are in the array's order: see `to_array_image` and
    `to_array_order`. They are floats even for a fixed-point `dtype`, into which they are scaled.
    """
    return load_subsets(array, system, dtype, [views])[0]


def load_subsets(
    array: dap.Array, system: System, dtype: dap.DType, subsets: Sequence[Views]
) -> Sequence[LoadedSystem]:
    """`load_system` for each subset of the views. Those of a volume share its attenuation map."""
    if isinstance(system, ParallelBeam):
        return _load_beams(array, system, dtype, subsets)
    for views in subsets:
        refuse_subset(views)
    loaded = _load_filter(array, system, dtype) if isinstance(system, Convolution) else Direct()
    return [loaded] * len(subsets)


def _load_beams(
    array: dap.Array, system: ParallelBeam, dtype: dap.DType, subsets: Sequence[Views]
) -> Sequence[LoadedSystem]:
    projectors: Sequence[LoadedSystem]
    if system.geometry.slices:
        projectors = load_volume_projectors(array, system, dtype, subsets)
    else:
        projectors = [load_projector(array, system, dtype, views) for views in subsets]
    if system.attenuation is None or system.modality != "pet":
        return [_in_floats(projector, dtype) for projector in projectors]
    per_pixel = to_array_image(system, system.attenuation * (system.geometry.millimeters / 10))
    mu = array.load(per_pixel, real_word(dtype), "attenuation map")
    return [Attenuated(_in_floats(p, dtype), _bin_survival(p, dtype, mu)) for p in projectors]


@dap.program
@dap.section("attenuation")
def _bin_survival(projector: LoadedSystem, dtype: dap.DType, mu: dap.Plane) -> dap.Plane:
    """exp(-integral of the attenuation) along each bin's whole line, within its own slice."""
    if isinstance(projector, VolumeProjector):
        projector = projector.within_slices()
    return dap.exp(-_in_floats(projector, dtype).forward(mu))


def _load_filter(array: dap.Array, system: Convolution, dtype: dap.DType) -> LoadedSystem:
    parts = _factors(system.kernel)
    peaks = [float(part.max()) if dtype.is_fixed else 1 for part in parts]
    kernels = (
        array.load(part / peak, table_word(dtype, LOSS, below=2), "blur kernel")
        for part, peak in zip(parts, peaks, strict=True)
    )
    return _in_floats(Filter(tuple(kernels), system.periodic), dtype, math.prod(peaks))


def _in_floats(system: LoadedSystem, dtype: dap.DType, gain: float = 1) -> LoadedSystem:
    return Scaled(system, dtype, gain) if dtype.is_fixed else system


def _factors(kernel: Floats) -> list[Floats]:
    """A column and a row if the kernel is their product, as a Gaussian is, for far fewer taps."""
    column, row = kernel.sum(1, keepdims=True), kernel.sum(0, keepdims=True) / kernel.sum()
    rounding = 16 * kernel.size * np.finfo(kernel.dtype).eps
    separable = min(kernel.shape) > 1 and np.allclose(column * row, kernel, rounding, atol=0)
    return [column, row] if separable else [kernel]


def held_shape(system: System, views: Views = None) -> tuple[int, ...]:
    """The shape of the data on the array."""
    return system.data_shape if views is None else (len(views), *system.data_shape[1:])


def image_axes(system: System) -> tuple[int, ...]:
    """The user's axes in the order that the array holds them: a volume is [row, slice, col]."""
    return (1, 0, 2) if len(system.image_shape) == 3 else (0, 1)


def to_array_image(system: System, image: NDArray[Any]) -> NDArray[Any]:
    """The user's image, as `forward` takes it and `back` gives it."""
    return np.ascontiguousarray(image.transpose(image_axes(system)))


def to_user_image(system: System, held: NDArray[Any]) -> NDArray[Any]:
    """Undo `to_array_image`."""
    return np.ascontiguousarray(held.transpose(np.argsort(image_axes(system))))


def to_array_order(system: System, data: Floats, views: Views = None) -> Floats:
    """The chosen views of all the user's data, as `forward` gives them and `back` takes them."""
    if isinstance(system, ParallelBeam):
        return HeldViews(system.geometry, views).held(data)
    return data


def to_user_order(system: System, held: Floats, views: Views = None) -> Floats:
    """Undo `to_array_order`, giving `data[views]`."""
    if isinstance(system, ParallelBeam):
        return HeldViews(system.geometry, views).released(held)
    return held


@dap.program
def forward(loaded: LoadedSystem, image: dap.Plane) -> dap.Plane:
    return loaded.forward(image)


@dap.program
def back(loaded: LoadedSystem, data: dap.Plane) -> dap.Plane:
    return loaded.back(data)


def project(
    system: System, image: ArrayLike, array: dap.Array | None = None, dtype: dap.DType = dap.float32
) -> Floats:
    """An image's expected counts, before efficiencies and background."""
    array = array or dap.Array(overcommit=True)
    pixels = to_array_image(system, checked_image(system, image))
    # A power of two brings any scale within the word's range, and changes no digit.
    scale = np.ldexp(1.0, np.frexp(abs(pixels).max())[1] - 1)
    if isinstance(dtype, dap.FixedType) and pixels.min() < 0:
        dtype = dap.fixed(1, dtype.fraction_bits)
    loaded = load_system(array, system, dtype)
    held = forward(loaded, array.load(pixels / scale, real_word(dtype), "image")).read()
    return to_user_order(system, held.astype(np.float64) * scale)
