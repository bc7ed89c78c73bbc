"""The Poisson likelihood on the array, and its E-step (O'Sullivan, eqs. 42 and 43)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

import dapsim as dap
from dapsim.algorithms.method import FLOOR, LEAST_NET, REACH, Method
from dapsim.algorithms.problem import Floats, Problem, Views
from dapsim.algorithms.sums import total, wide_sum
from dapsim.algorithms.systems import (
    LoadedSystem,
    held_shape,
    image_axes,
    load_subsets,
    to_array_image,
    to_array_order,
)
from dapsim.algorithms.systems.scaling import Scaled
from dapsim.algorithms.systems.words import system_dtype

# Fixed point scales the ratios of counts to means by the largest. A few stray counts would leave no
# digits for the rest, so none may be more than this many times the typical ratio.
MOST_RATIO = 32


def image_dtype(method: Method) -> dap.DType:
    """The word of the image and its M-step, which need more range than half precision has."""
    return dap.dtype(f"float{max(method.float_bits, 24)}")


def log_likelihood(y: dap.Plane, mean: dap.Plane, ratio: dap.Plane) -> dap.Plane:
    """Eq. 43 as minus a deviance, whose terms are small near a good fit."""
    logs = dap.log(dap.maximum(ratio, ratio.dtype.tiny))
    return wide_sum(y - mean - y * logs)


@dataclass(frozen=True)
class Counts:
    """The counts y of all views or of one subset, with their model."""

    system: LoadedSystem
    y: dap.Plane
    efficiency: dap.Plane
    background: dap.Plane
    b: dap.Plane  # each pixel's sensitivity
    ratio_scale: dap.Plane | None  # in fixed point, 1 / (MOST_RATIO times the sum of y)

    @property
    def in_fixed_point(self) -> bool:
        """Then the system's operands have a narrow range, and must not be negative."""
        return self.ratio_scale is not None

    def mean(self, x: dap.Plane) -> dap.Plane:
        """Eq. 42."""
        projection = self.system.forward(x)
        with dap.section("E-step"):
            mean = self.efficiency * projection + self.background
            if self.ratio_scale is None:
                return mean
            # The typical ratio is the harmonic mean over all counts, which no outlier can move.
            least = self.ratio_scale * dap.where(self.y > 0, mean, 0).sum()
            return dap.maximum(mean, dap.maximum(least * self.y, mean.dtype.tiny))

    def ratio(self, x: dap.Plane) -> dap.Plane:
        mean = self.mean(x)
        with dap.section("E-step"):
            return self.y / mean

    def fit(self, x: dap.Plane) -> tuple[dap.Plane, dap.Plane]:
        """The ratio, and the log-likelihood."""
        mean = self.mean(x)
        with dap.section("E-step"):
            ratio = self.y / mean
        with dap.section("objective"):
            return ratio, log_likelihood(self.y, mean, ratio)

    def expect(self, x: dap.Plane, ratio: dap.Plane) -> dap.Plane:
        """The E-step: c, the counts that each pixel is expected to have given."""
        with dap.section("E-step"):
            weighted = self.efficiency * ratio
        spread = self.system.back(weighted)
        with dap.section("E-step"):
            return x * spread

    def excess(self, x: dap.Plane, mean: dap.Plane) -> dap.Plane:
        """c - x b. Only fixed point needs b for that."""
        with dap.section("E-step"):
            ratio = self.y / mean if self.in_fixed_point else self.y / mean - 1
        c = self.expect(x, ratio)
        with dap.section("E-step"):
            return c - x * self.b if self.in_fixed_point else c


@dataclass(frozen=True)
class Emission:
    subsets: tuple[Counts, ...]
    floor: dap.Plane


_kept: ContextVar[dict[Any, Sequence[LoadedSystem]] | None] = ContextVar("kept", default=None)


@contextmanager
def systems_kept() -> Iterator[None]:
    """Keep each system's tables on the array, for the next problem that has the same system."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def load_emission(
    array: dap.Array, problem: Problem, method: Method, fill: bool
) -> tuple[Emission, dap.Plane]:
    """The data and the first image. Unless `fill`, pixels that no ray sees start and stay at 0."""
    system, dtype = problem.system, image_dtype(method)
    shape = tuple(system.image_shape[axis] for axis in image_axes(system))
    word = system_dtype(system, method.precision)

    def load(data: Floats, views: Views, name: str) -> dap.Plane:
        if not data.shape:
            return array.load(data, dtype, name)
        held = dap.Lazy(held_shape(system, views), lambda: to_array_order(system, data, views))
        return array.load(held, dtype, name)

    def load_counts(plain: LoadedSystem, views: Views) -> Counts:
        loaded = Scaled(plain, word) if word == dap.float16 else plain
        y = load(problem.counts, views, "counts")
        efficiency = load(problem.efficiency, views, "efficiencies")
        background = load(problem.background, views, "background")
        y, efficiency, background, b = _usable(loaded, shape, y, efficiency, background)
        return Counts(
            loaded, y, efficiency, background, b, _ratio_scale(y) if word.is_fixed else None
        )

    chosen = method.views(system.data_shape[0])
    if (kept := _kept.get()) is None:
        kept = {}
    if (key := (array, system, word, len(chosen))) not in kept:
        kept[key] = load_subsets(array, system, word, chosen)
    subsets = list(map(load_counts, kept[key], chosen))
    initial = None
    if method.initial is not None:
        held = to_array_image(system, np.asarray(method.initial))
        initial = array.load(held, dtype, "first image")
    floor, x = _start([(part.y, part.background, part.b) for part in subsets], initial, fill)
    return Emission(tuple(subsets), floor), x


@dap.program
@dap.section("set-up")
def _usable(
    system: LoadedSystem,
    shape: tuple[int, ...],
    y: dap.Plane,
    efficiency: dap.Plane,
    background: dap.Plane,
) -> tuple[dap.Plane, dap.Plane, dap.Plane, dap.Plane]:
    """The fields of `Counts`. A bin that no pixel reaches is emptied, as it tells nothing."""
    reach = system.forward(dap.full(shape, 1, y.dtype))
    used = (reach > REACH * reach.max()) & (efficiency > 0)
    efficiency = dap.where(used, efficiency, 0)
    b = system.back(efficiency)
    return (
        dap.where(used, y, 0),
        efficiency,
        dap.where(used, background, y.dtype.tiny),
        dap.where(b > REACH * b.max(), b, 0),
    )


@dap.program
@dap.section("set-up")
def _ratio_scale(y: dap.Plane) -> dap.Plane:
    return 1 / dap.maximum(MOST_RATIO * y.sum(), y.dtype.tiny)


@dap.program(fixed=["fill"])
@dap.section("set-up")
def _start(
    subsets: list[tuple[dap.Plane, dap.Plane, dap.Plane]], initial: dap.Plane | None, fill: bool
) -> tuple[dap.Plane, dap.Plane]:
    """The floor, and the first image: by default, uniform and with the net counts."""
    b = total(b for _, _, b in subsets)
    counts, sensitivity = total(wide_sum(y) for y, _, _ in subsets), wide_sum(b)
    floor = (FLOOR * dap.where(counts > 0, counts, 1) / sensitivity).astype(b.dtype)
    if (x := initial) is None:
        net = counts - total(wide_sum(background) for _, background, _ in subsets)
        x = (dap.maximum(net, LEAST_NET * counts) / sensitivity).astype(b.dtype)
    x = x if fill else dap.where(b > 0, x, 0)
    return floor, dap.maximum(x, floor).broadcast(b.shape)
