"""Puts an attenuation map on the image's grid, by the positions that the two headers give."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import Dataset, Header, sides

# What a user may say after a map's name, where the headers cannot be taken at their word.
Hint = Literal["aligned", "centred", "placed"]

MAX_SHIFT = 0.6  # voxels: programs differ by a half over where the centre of an even side is
SAME_SIZE = 0.01  # headers round a voxel's size differently
LEAST_COUNTS = 0.2  # the part of the counts that must be in slices which the map covers
LEAST_INSIDE = 0.5  # the part of the map's matter, in those slices, that must be in the image
TISSUE = 0.05  # 1/cm

_ALIGNED = "FILE:aligned if it is on the image's grid and only its header differs"
_CENTRED = "FILE:centred if its centre is the image's"
_PLACED = "FILE:placed if its position is right as it stands"


def on_grid(
    mu: Dataset, image: Header, size: int, counts: NDArray[Any], hint: Hint | None = None
) -> Dataset:
    """The map for slices of `size` pixels a side that have these `counts`, one number each.

    Its header is `image`, with notes and with any spacing or position that only the map knew.
    """
    flat = mu.values.ndim == 2  # one slice, which stands for them all
    shape = (1 if flat else len(counts), size, size)
    its, values = mu.header, mu.values.reshape(-1, *mu.values.shape[-2:])
    if its.pixel_size and not image.pixel_size and values.shape[1:] != shape[1:]:
        raise InputError(
            f"the attenuation map is {sides(values.shape[1:])} in each slice, and the image, "
            f"{size} x {size}: add --pixel-size MM so that the map can be resampled or, if its "
            f"pixels are as wide as the bins, add --size {values.shape[-1]}"
        )
    if hint == "aligned" or len(values) == shape[0]:
        image = replace(image, slice_spacing=image.slice_spacing or its.slice_spacing)
        its = replace(its, slice_spacing=its.slice_spacing or image.slice_spacing)
    image = replace(image, pixel_size=image.pixel_size or its.pixel_size).noting(*its.notes)
    if hint == "aligned" or not its.pixel_size:
        return Dataset(mu.values, image)
    if len(values) != shape[0] and not (image.slice_spacing and its.slice_spacing):
        raise InputError(
            f"the attenuation map has {len(values)} slices and the image has {shape[0]}, and the "
            f"{'map' if image.slice_spacing else 'scan'} states no slice spacing: use a format "
            "that does, or resample the map"
        )
    target, source = _positioned(image, shape, its, values.shape, hint)
    to_source = np.linalg.solve(source.affine(values.shape), target.affine(shape))
    if flat:
        to_source[0] = (1, 0, 0, 0)
    if hint == "centred" or image.is_placed:
        image = replace(image, center=target.center)
    if values.shape == shape and np.allclose(to_source, np.eye(4), atol=SAME_SIZE):
        return Dataset(mu.values, image)
    resampled, covered = _resampled(values, to_source, shape)
    voxels = f"{sides(mu.values.shape)} voxels of {sides(source.spacings[flat:], '.3g')} mm"
    notes = [f"resampled the attenuation map from {voxels}"]
    notes += _slices_left_out(covered, counts if not flat else np.ones(1), target, source)
    notes += _cut_off(values, resampled, covered, to_source, target, source)
    return Dataset(resampled[0] if flat else resampled, image.noting(*notes))


def _unplaced(cause: str, *remedies: str) -> InputError:
    return InputError(f"the attenuation map {cause}. Name it as {', or '.join(remedies)}")


def _positioned(
    image: Header, shape: tuple[int, ...], mu: Header, its_shape: tuple[int, ...], hint: Hint | None
) -> tuple[Header, Header]:
    """Both headers with a centre along every axis, or else a refusal to guess one."""
    if hint is None and image.frame and mu.frame and image.frame != mu.frame:
        raise _unplaced(
            "has another Frame of Reference than the scan, so their positions cannot be compared: "
            "use the CT of the same session, or register this one",
            _PLACED,
        )
    centers = []
    for axis, name in enumerate("zyx"):
        ours, theirs = image.center[2 - axis], mu.center[2 - axis]
        step, its_step = image.spacings[axis], mu.spacings[axis]
        same_voxels = math.isclose(step, its_step, rel_tol=SAME_SIZE)
        same_span = abs(shape[axis] * step - its_shape[axis] * its_step) <= max(step, its_step) / 2
        if axis == 0 and its_shape[0] == 1:
            ours = theirs = theirs if ours is None else ours
        elif ours is not None and theirs is not None:
            pass
        elif hint == "placed" and theirs is not None:
            ours = 0.0
        elif hint:
            ours = theirs = ours or theirs or 0.0
        elif shape == its_shape and not same_voxels:
            raise _unplaced(
                f"has the image's shape, but {'pixels' if axis else 'slices'} of {its_step:g} mm, "
                f"and the data, of {step:g} mm",
                _ALIGNED,
                _CENTRED,
            )
        elif theirs is None or image.is_placed:
            if not same_span and (axis == 0 or image.is_placed):
                lacking = "the map" if theirs is None else "the scan"
                cause = f"is on another grid, and {lacking} states no position along {name}"
                raise _unplaced(cause, _CENTRED)
            ours = theirs = ours or theirs or 0.0
        else:
            # Programs that know no position put the centre, or else the first voxel, at 0.
            starts_at_0 = (
                same_span and abs(abs(theirs) - its_step * (its_shape[axis] - 1) / 2) < 0.01
            )
            if abs(theirs) > MAX_SHIFT * step and not starts_at_0:
                cause = f"has an origin that moves it {abs(theirs):.3g} mm along {name}"
                cause += ", and the scan states no position of its own"
                raise _unplaced(cause, *[_ALIGNED] * (shape == its_shape), _CENTRED, _PLACED)
            ours = theirs = 0.0
        centers.append((ours, theirs))
    ours_all, theirs_all = zip(*centers[::-1], strict=True)
    return replace(image, center=ours_all), replace(mu, center=theirs_all)


def _resampled(
    values: NDArray[Any], to_source: NDArray[Any], shape: tuple[int, ...]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """The map's mean over each of the image's voxels, and whether the map reaches that voxel.

    Beside the map is air. Beyond its ends the body goes on, so its end slices are repeated.
    """
    from scipy.ndimage import affine_transform

    # The means are taken along the map's own axes. Unless it is askew, they are the result, and
    # otherwise they are taken twice as densely and interpolated.
    matrix, offset = to_source[:3, :3], to_source[:3, 3]
    widths = np.linalg.norm(matrix, axis=1)
    steps = np.where(abs(matrix).max(axis=1) < 0.9999 * widths, widths / 2, widths)
    turn = (matrix / steps[:, None]).round(9)
    reach = turn * (np.array(shape) - 1)
    firsts, lasts = np.floor(reach.clip(max=0).sum(axis=1)), np.ceil(reach.clip(0).sum(axis=1))
    means = values.astype(np.float32, copy=False)
    for middle, width, step, first, last in zip(offset, widths, steps, firsts, lasts, strict=True):
        weights = _overlaps(middle + step * np.arange(first, last + 1), width, len(means))
        means = np.tensordot(means, weights, (0, 1))
    sampled = affine_transform(means, turn, -firsts, shape, order=1, mode="nearest")
    indices = np.indices(shape, sparse=True)
    along, *across = (
        abs(sum(m * k for m, k in zip(row, indices, strict=True)) + first - (n - 1) / 2) <= n / 2
        for row, first, n in zip(matrix, offset, values.shape, strict=True)
    )
    within = across[0] & across[1]
    return sampled * within, along & within


def _overlaps(middles: NDArray[Any], width: float, count: int) -> NDArray[np.float32]:
    """How much of each interval is in each of `count` voxels, of which the outer two are endless.

    An interval is at least a voxel wide, which interpolates a coarser map linearly.
    """
    edges = np.r_[-np.inf, np.arange(count - 1) + 0.5, np.inf]
    before = np.clip((edges - middles[:, None]) / max(width, 1) + 0.5, 0, 1)
    return np.asarray(np.diff(before), np.float32)


def _apart(image: Header, mu: Header) -> str:
    shifts = np.subtract(np.array(mu.center, float), np.array(image.center, float))
    return "its centre is {:.0f}, {:.0f} and {:.0f} mm from the image's along x, y and z".format(
        *abs(shifts)
    )


def _barely_overlaps(how: str, image: Header, mu: Header) -> InputError:
    return InputError(
        f"the attenuation map barely overlaps the image: {how}, and {_apart(image, mu)}. "
        "Check that it belongs to this scan and this bed position"
    )


def _slices_left_out(
    covered: NDArray[np.bool_], counts: NDArray[Any], image: Header, mu: Header
) -> list[str]:
    areas = covered.sum(axis=(1, 2))
    reached = np.flatnonzero(areas > areas.max() / 2)
    part = counts[reached].sum() / counts.sum() if counts.sum() else len(reached) / len(counts)
    if part < LEAST_COUNTS:
        raise _barely_overlaps(f"it covers slices with {part:.0%} of the counts", image, mu)
    if len(reached) == len(counts):
        return []
    return [
        f"the map covers only slices {reached[0]} to {reached[-1]}, which have {part:.0%} of the "
        "counts: its end slices stand in for the others, whose activity is less certain"
    ]


def _cut_off(
    values: NDArray[Any],
    resampled: NDArray[Any],
    covered: NDArray[np.bool_],
    to_source: NDArray[Any],
    image: Header,
    mu: Header,
) -> list[str]:
    """Notes on matter that the image leaves out, and on a body that the map cuts short."""
    from scipy.ndimage import binary_dilation

    reached = np.flatnonzero(covered.any(axis=(1, 2)))
    middle = (np.array(resampled.shape[1:]) - 1) / 2
    places = [to_source[0] @ (k, *middle, 1) for k in reached]
    whole = np.interp(places, range(len(values)), values.sum(axis=(1, 2), dtype=float)).sum()
    area = (image.spacings[2] / mu.spacings[2]) ** 2
    inside = area * resampled[reached].sum(dtype=float) / whole if whole else 1
    if inside < LEAST_INSIDE:
        raise _barely_overlaps(f"{1 - inside:.0%} of its matter lies beside the image", image, mu)
    notes = [f"{1 - inside:.0%} of the map's matter lies beside the image, and is left out"]
    outline = np.asarray(covered.any(axis=0))
    edge = outline & binary_dilation(~outline)
    cut = f"the map covers {outline.mean():.0%} of each slice, and has tissue at its edge: "
    cut += "what lies beyond is taken as air"
    return notes * bool(inside < 0.95) + [cut] * bool((resampled[:, edge] > TISSUE).any())
