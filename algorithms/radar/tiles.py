"""A radar image too large for the array's memory, solved as tiles that overlap."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dapsim.algorithms.problem import Floats, Image
from dapsim.algorithms.result import Result, side_by_side
from dapsim.algorithms.solve import Callback, Step, interruption

SIDE = 768  # pixels, or a few more: a tile of 32- or 64-bit words fits a DAP 510
MARGIN = 32  # of a tile, whose estimate gives way to the next tile's


class Tile(NamedTuple):
    window: tuple[slice, ...]  # of the image
    own: tuple[slice, ...]  # the part of the image that this tile decides
    within: tuple[slice, ...]  # the same part, of the tile


def cover(shape: tuple[int, ...]) -> list[Tile]:
    """Tiles of one size, so that one program serves them all."""

    def along(length: int) -> Iterator[tuple[slice, slice, slice]]:
        count = max(math.ceil((length - 2 * MARGIN) / (SIDE - 2 * MARGIN)), 1)
        stride = (length - 2 * MARGIN) // (2 * count) * 2  # even, so that colours keep their order
        starts = [k * stride for k in range(count)]
        side = length - starts[-1]
        cuts = [0, *(start + MARGIN for start in starts[1:]), length]
        for start, (low, high) in zip(starts, itertools.pairwise(cuts), strict=True):
            yield slice(start, start + side), slice(low, high), slice(low - start, high - start)

    return [Tile(*zip(*axes, strict=True)) for axes in itertools.product(*map(along, shape))]


def by_tiles(
    z: Floats,
    solve: Callable[[Floats, Callback], Result],
    scene: Callable[[Image], Image],
    callback: Callback | None,
) -> Result:
    """Solve each tile in turn. After an early stop, those not reached are NaN.

    `scene` turns a solver's image into the user's.
    """
    image = np.full(z.shape, np.nan)
    results: list[Result] = []
    done = itertools.count(1)

    def relay(tile: Tile, step: Step) -> object:
        def latest() -> Floats:
            shown = image.copy()
            shown[tile.own] = scene(step.image()[tile.within])
            return shown

        return callback and callback(Step(next(done), step.objective, latest))

    try:
        for tile in cover(z.shape):
            if np.isnan(z[tile.own]).all():
                continue
            result = solve(z[tile.window], partial(relay, tile))
            image[tile.own] = scene(result.image[tile.within])
            results.append(replace(result, image=image))
            if result.stop_reason in ("callback", "interrupted"):
                break
    except KeyboardInterrupt:  # between one tile's iterations and the next's
        if not results:
            raise
        results[-1] = replace(results[-1], stop_reason=interruption())
    return side_by_side(results)
