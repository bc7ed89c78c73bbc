"""From options and the files that they name, to the descriptions that the solvers take."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Blur, Geometry, ParallelBeam, check_attenuation_scale
from dapsim.errors import InputError
from dapsim.scenarios import files
from dapsim.scenarios.cli.shared.options import (
    DataOptions,
    GeometryOptions,
    PhysicsOptions,
)
from dapsim.scenarios.files import Dataset, Header
from dapsim.scenarios.files.corrections import hounsfield, placement
from dapsim.scenarios.files.corrections.scatter import read_with_scatter
from dapsim.scenarios.files.dataset import MAX_VALUES
from dapsim.scenarios.volume import Volume

FROM_HEADER = ("arc", "start_angle", "direction", "center_offset", "pixel_size")
FEWEST_TO_JUDGE = 8
WATER = 0.15  # 1/cm
PER_BIN = ("background", "efficiency")
HINTS: dict[str, placement.Hint] = {hint: hint for hint in get_args(placement.Hint)}
HINTS["centered"] = "centred"
ANNIHILATION = 511.0  # keV


@dataclass(frozen=True)
class Scan:
    """All of a file's slices, the ones that were asked for, and how that came about."""

    volume: Volume
    chosen: int | None  # the one slice wanted, or None for a volume of several
    header: Header  # the geometry in force
    settings: dict[str, Any]
    scattered: bool = False  # the background includes scatter from energy windows

    def image_header(self, units: str) -> Header:
        """The size and the place of the image's voxels, and the notes on the data."""
        kept = _known(self.header, ("pixel_size", "slice_spacing", "tilt", "frame", "notes"))
        x, y, z = self.header.center
        if z is not None and self.chosen is not None:
            z += (self.chosen - (len(self.volume) - 1) / 2) * self.header.spacings[0]
        return Header(**kept, center=(x, y, z), units=units)

    def describe(self) -> str:
        geometry, slices = self.volume.camera.geometry, len(self.volume)
        which = f"{slices} slices" if self.chosen is None else f"slice {self.chosen} of {slices}"
        parts = [
            f"{geometry.views} views over {geometry.arc:g} degrees {geometry.direction} "
            f"from {geometry.start_angle:g}",
            f"{geometry.bins} bins" + (f" of {mm:g} mm" if (mm := geometry.pixel_size) else ""),
            f"{geometry.size}x{geometry.size} pixels",
        ]
        modelled = [name for name in ("attenuation", "blur", *PER_BIN) if self.settings[name]]
        modelled += ["scatter"] * self.scattered
        model = (
            f"{self.settings['modality'].upper()}, with {', '.join(modelled) or 'no corrections'}"
        )
        return ", ".join(parts + [which] * (slices > 1)) + f"\n{model}"


def read_counts(path: Path, options: DataOptions) -> Dataset:
    """Projections as [view, slice, bin]."""
    if options.scatter_windows is None:
        dataset = files.read_projections(path, options.energy_window, options.axes)
    else:
        beside = _window_numbers(options.scatter_windows)
        dataset = read_with_scatter(Path(path), beside, options.energy_window)
    counts, header = dataset.values, dataset.header
    if counts.ndim == 1 or counts.dtype.kind == "c":
        found = "complex" if counts.ndim > 1 else f"one list of {len(counts):,} values"
        raise InputError(f"{path} is {found}: give real counts, with a row for each view")
    counts = counts.reshape(len(counts), -1, counts.shape[-1])
    if header.content is None and not options.axes and _looks_transposed(counts):
        raise InputError(
            f"{path} seems to have a column for each view, as its first and last rows are nearly "
            "empty: state its order, with --axes bin,view or --axes view,bin"
        )
    if negative := np.count_nonzero(counts < 0):
        if not options.clip_negative:
            raise InputError(
                f"{path} has {negative:,} negative counts ({negative / counts.size:.1%} of its "
                "bins), which Poisson data cannot have: use the counts from before any "
                "subtraction, with --background, or set them to 0 with --clip-negative"
            )
        counts = np.where(np.isfinite(counts), np.maximum(counts, 0), counts)
        header = header.noting(f"set {negative:,} negative counts to 0")
    scatter = None if dataset.scatter is None else dataset.scatter.reshape(counts.shape)
    return Dataset(counts, header, scatter)


def _window_numbers(text: str | int | tuple[int, ...]) -> list[int]:
    words = text if isinstance(text, list | tuple) else str(text).replace(",", " ").split()
    if len(words) not in (1, 2) or not all(str(word).isdecimal() for word in words):
        raise InputError(
            f"--scatter-windows is LOWER or LOWER,UPPER, such as 1,3, and not {text!r}"
        )
    return [int(word) for word in words]


def _looks_transposed(counts: NDArray[Any]) -> bool:
    """Every view sees the whole object, while the outer bins may see none of it.

    A volume has five other orders, and only a fit to its counts can tell them apart.
    """
    views, slices, bins = counts.shape
    if slices > 1 or min(views, bins) < FEWEST_TO_JUDGE or not np.isfinite(counts).all():
        return False
    rows, columns = (counts[:, 0].sum(axis=axis, dtype=float) for axis in (1, 0))
    faint_ends = max(rows[0], rows[-1]) < rows.mean() / 4
    return bool(faint_ends and columns.min() > columns.mean() / 4 > 0)


def scan(
    projections: Dataset,
    geometry: GeometryOptions,
    physics: PhysicsOptions,
    axes: str | None = None,
) -> Scan:
    """An option overrides the header, which overrides the default."""
    views, slices, bins = projections.values.shape
    if geometry.slice is not None and not 0 <= geometry.slice < slices:
        raise InputError(f"there is no slice {geometry.slice}: choose from 0 to {slices - 1}")
    chosen = 0 if slices == 1 else geometry.slice
    given = _known(geometry, FROM_HEADER) | _known(physics, ("radius", "modality"))
    header = replace(projections.header, **given)
    header = header.noting(*_overridden_bins(projections.header, geometry, bins))
    extras = {name: _per_bin(text, axes) for name, text in _known(physics, PER_BIN).items()}
    size = bins if geometry.size is None else geometry.size
    if physics.attenuation:
        Geometry(size, views, bins, **_known(header, FROM_HEADER))  # refused before a map is made
        if slices * size**2 > MAX_VALUES:
            raise InputError(
                f"the image would have {slices:,} x {size:,} x {size:,} values, and the limit is "
                f"{MAX_VALUES:,}: use a smaller size, or fewer slices"
            )
        attenuation = _attenuation(physics, header, size, projections.values)
        header, extras["attenuation"] = attenuation.header, Dataset(attenuation.values)
        if chosen is None and attenuation.values.ndim == 2:
            header = header.noting("the attenuation map has one slice, which stands for them all")
    elif physics.photon_energy is not None:
        raise InputError("--photon-energy converts a CT: name one with --attenuation")
    if (physics.attenuation or physics.blur) and header.pixel_size is None:
        raise InputError("attenuation and blur need the pixel size: add --pixel-size MM")

    layout = Geometry(size, views, bins, **_known(header, FROM_HEADER))
    camera = ParallelBeam(layout, None, _blur(physics.blur, header), header.modality or "spect")
    volume = Volume(camera, projections.values, **{k: extra.values for k, extra in extras.items()})
    if (scatter := projections.scatter) is not None:
        background = volume.background + scatter
        volume = Volume(camera, volume.counts, volume.attenuation, background, volume.efficiency)
    for extra in extras.values():
        header = header.noting(*extra.header.notes)
    settings = {
        **asdict(layout),
        "slices": slices,
        "slice": geometry.slice,
        "slice_spacing": header.slice_spacing,
        **vars(physics),
        **{name: float(extra.values) for name, extra in extras.items() if not extra.values.ndim},
        "blur": camera.blur and [camera.blur.fwhm, camera.blur.slope],
        "radius": header.radius,
        "modality": camera.modality,
    }
    header = replace(header, **_known(layout, FROM_HEADER))
    return Scan(volume, chosen, header, settings, scatter is not None)


def blank(views: int, slices: int, bins: int, header: Header) -> Dataset:
    """Counts of 1, which take no memory, for a command that has no projections."""
    if min(views, slices, bins) < 1 or views * slices * bins > MAX_VALUES:
        raise InputError(
            f"{views:,} views x {slices:,} slices x {bins:,} bins: give at least 1 of each, and "
            f"at most {MAX_VALUES:,} values in all"
        )
    return Dataset(np.broadcast_to(1.0, (views, slices, bins)), header)


def stand_in(scan: Scan, attenuated: bool) -> Volume:
    """As many slices as were asked for, which cost what the real ones would."""
    volume, camera = scan.volume, scan.volume.camera
    wanted = slice(None if scan.chosen is None else 1)
    attenuation = None
    if attenuated or volume.attenuation is not None:
        attenuation = np.full(camera.image_shape, WATER)
        layout = replace(camera.geometry, pixel_size=camera.geometry.pixel_size or 1)
        camera = replace(camera, geometry=layout)
    per_bin = (volume.counts, volume.background, volume.efficiency)
    counts, *rest = (values[:, wanted] if values.ndim else values for values in per_bin)
    return Volume(camera, counts, attenuation, *rest)


def _known(source: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(source, name)) is not None}


def _per_bin(text: str | float | Path, axes: str | None) -> Dataset:
    """A number, or a file. One with as many axes as the counts has them in the same order."""
    read = partial(files.read_projections, str(text), choosing="after the file's name, as FILE:N")
    try:
        return Dataset(np.array(float(str(text))))
    except ValueError:
        dataset = read()
    if axes and dataset.values.squeeze().ndim == len(axes.split(",")):
        return read(axes=axes)
    return dataset


def _differ(ours: float | None, its: float | None) -> bool:
    return bool(ours and its and not math.isclose(ours, its, rel_tol=0.01))


def _overridden_bins(stated: Header, geometry: GeometryOptions, bins: int) -> list[str]:
    """A note on a --pixel-size that corrects the header. It cannot give a finer image."""
    if stated.content != "projections" or not _differ(stated.pixel_size, geometry.pixel_size):
        return []
    if geometry.size not in (None, bins):
        raise InputError(
            f"a pixel is always as wide as a bin, which the header gives as {stated.pixel_size:g} "
            f"mm, and --size only crops or pads the image: leave out --pixel-size "
            f"{geometry.pixel_size:g} and resample the result, or correct the header"
        )
    return [f"took the bins to be {geometry.pixel_size:g} mm wide, not {stated.pixel_size:g}"]


def _attenuation(physics: PhysicsOptions, data: Header, size: int, counts: NDArray[Any]) -> Dataset:
    """The map in 1/cm on the image's grid, with the header of that image."""
    name, _, word = str(physics.attenuation).rpartition(":")
    hint = HINTS.get(word)
    mu = files.read(name if hint else str(physics.attenuation))
    if hounsfield.is_hounsfield(mu):
        mu = hounsfield.to_attenuation(mu, _photon_energy(physics.photon_energy, data))
    elif physics.photon_energy is None:
        check_attenuation_scale(mu.values)
    else:
        raise InputError(
            "--photon-energy converts a CT, and this map is not in Hounsfield units: leave it out"
        )
    if mu.values.ndim < 2:
        raise InputError(
            f"the attenuation map is one list of {mu.values.size:,} values: give an image"
        )
    return placement.on_grid(mu, data, size, np.nansum(counts, axis=(0, 2), dtype=float), hint)


def _photon_energy(given: float | None, data: Header) -> float:
    if given is not None:
        return given
    if data.modality == "pet":
        return ANNIHILATION
    if data.window and (energy := data.windows[data.window - 1].energy):
        return energy
    raise InputError(
        "the attenuation map is in Hounsfield units, and the scan does not state one photon "
        "energy to convert them for: add --photon-energy KEV, such as 140 for Tc-99m"
    )


def _blur(text: str | tuple[float, float] | None, header: Header) -> Blur | None:
    if text is None:
        return None
    try:
        fwhm, slope = map(float, text.split(",") if isinstance(text, str) else text)
    except ValueError:
        raise InputError(f"--blur is FWHM_MM,SLOPE, such as 4,0.05, and not {text!r}") from None
    if header.radius is None and slope:
        raise InputError("a blur that grows needs the camera's distance: add --radius MM")
    return Blur(fwhm, slope, 1 if header.radius is None else header.radius)


def started(method: Method, initial: Path | None) -> Method:
    return replace(method, initial=files.read(initial).values) if initial else method
