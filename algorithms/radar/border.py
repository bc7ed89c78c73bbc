"""Tell the zeros that fill a radar image's border from those that are very dark samples."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from dapsim.algorithms.problem import Floats

Mask = NDArray[np.bool_]

SPECK = 12  # pixels: the largest group of zeros among other values, or the reverse, to be a speck
WINDOW = 31  # pixels on a side, over which specks are counted


def zero_border(z: Floats) -> Mask:
    """The groups of zeros that reach an edge or a NaN, and are too large to have arisen by chance.

    Rounding or clipping a dark area, such as water, can leave so many zeros that they join up.
    Those are mixed with specks of other values, where a border is solid. In such an area, a zero
    counts only if both its row and its column lead out of the image through nothing but zeros.
    """
    zero, absent = np.asarray(z == 0), np.isnan(z)
    if not zero.any():
        return zero
    from scipy import ndimage

    samples, outside = ~zero & ~absent, ndimage.binary_dilation(absent, border_value=1)
    dark = _dark_areas(zero, samples)
    exposed = _leads_out(samples, 0) & _leads_out(samples, 1)
    groups, count = ndimage.label(zero & (exposed | ~dark))
    reaches = np.bincount(groups[outside], minlength=count + 1) > 0
    sizes = np.bincount(groups[zero], minlength=count + 1)
    reaches[0] = False
    scattered = sizes[~reaches].sum() / max(np.count_nonzero(samples), 1)
    by_chance = np.log(z.size) / -np.log(min(4 * scattered, 0.8)) if scattered else 1
    border: Mask = (reaches & (sizes > max(by_chance, 1)))[groups]
    return border


def _dark_areas(zero: Mask, samples: Mask) -> Mask:
    """Where there are several specks among zeros, or many specks of zeros."""
    from scipy import ndimage

    def specks(mask: Mask) -> NDArray[np.float32]:
        """1 in all for each small group of the mask."""
        groups, count = ndimage.label(mask)
        sizes = np.bincount(groups[mask], minlength=count + 1)
        return np.asarray((sizes <= SPECK) / np.maximum(sizes, 1), np.float32)[groups] * mask

    evidence = specks(samples) / 3 + specks(zero) / 15
    return np.asarray(ndimage.uniform_filter(evidence, WINDOW, mode="constant") * WINDOW**2 > 1.1)


def _leads_out(samples: Mask, axis: int) -> Mask:
    """Where no sample lies between a pixel and one of the two edges along this axis."""
    before = np.logical_or.accumulate(samples, axis)
    after = np.flip(np.logical_or.accumulate(np.flip(samples, axis), axis), axis)
    return np.asarray(~(before & after))
