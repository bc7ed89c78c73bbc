"""Whole volumes, reconstructed as one problem, or slice by slice on all of the host's cores."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import dapsim as dap
from dapsim.algorithms.em.defaults import with_defaults
from dapsim.algorithms.em.diagnosis import diagnose_slices
from dapsim.algorithms.em.reconstruct import MAX_DECADES, checked_method, reconstruct
from dapsim.algorithms.method import Method, SolverName
from dapsim.algorithms.problem import ParallelBeam, Problem, by_bin, nonnegative
from dapsim.algorithms.result import Diagnosis, Result, side_by_side
from dapsim.algorithms.solve import Step
from dapsim.machine import Mapping
from dapsim.scenarios import host
from dapsim.scenarios.files.dataset import MAX_VALUES, sides

MAX_WORKERS = 8  # each holds its own tables
MAX_NAMED = 8  # slices in one message

_any_size = functools.partial(dap.Array, overcommit=True)


class Volume(Sequence[Problem]):
    """A scan of parallel slices: a sequence of their own problems, and one `problem()` for all.

    `counts` is [view, slice, bin] and `attenuation` [slice, row, col]. A background or efficiency
    is one number, or [bin], [view, bin], [slice, bin] or like the counts. What has no slices
    applies to them all.
    """

    def __init__(
        self,
        camera: ParallelBeam,
        counts: ArrayLike,
        attenuation: ArrayLike | None = None,
        background: ArrayLike = 0,
        efficiency: ArrayLike = 1,
    ) -> None:
        attenuation = camera.attenuation if attenuation is None else attenuation
        camera = replace(camera, geometry=replace(camera.geometry, slices=None), attenuation=None)
        self.camera = camera  # of one slice
        self.counts = np.asarray(counts)
        if self.counts.ndim != 3 or self.counts.shape[::2] != camera.data_shape:
            raise dap.InputError(
                f"the counts are {sides(self.counts.shape)}: give {camera.geometry.views} views x "
                f"slices x {camera.geometry.bins} bins"
            )
        self.image_shape = (len(self), *camera.image_shape)
        if np.prod(self.image_shape) > MAX_VALUES:
            raise dap.InputError(
                f"the image would have {sides(self.image_shape)} values, and the limit is "
                f"{MAX_VALUES:,}: use a smaller size, or fewer slices"
            )
        self.attenuation = self.by_slice("attenuation map", attenuation)
        self.background = by_bin("background", np.asarray(background), self.counts.shape)
        self.efficiency = by_bin("efficiency", np.asarray(efficiency), self.counts.shape)

    def __len__(self) -> int:
        return int(self.counts.shape[1])

    def __getitem__(self, k: Any) -> Any:
        if isinstance(k, slice):
            return [self[index] for index in range(len(self))[k]]
        system = self.camera
        if self.attenuation is not None:
            system = replace(system, attenuation=self.attenuation[k])
        per_bin = (self.counts, self.background, self.efficiency)
        counts, *model = (values[:, k] if values.ndim else values for values in per_bin)
        # The far tail of a simulated source is empty in effect, and too faint for short words.
        least = min(self._peak * dap.float32.epsilon, 10.0**-MAX_DECADES)
        faint = 0 <= counts.min() <= counts.max() < least
        return Problem(system, np.zeros_like(counts) if faint else counts, *model)

    def problem(self) -> Problem:
        """The whole volume. What a dead detector row recorded is ignored, whatever it is."""
        geometry = replace(self.camera.geometry, slices=len(self))
        system = replace(self.camera, geometry=geometry, attenuation=self.attenuation)
        live = self.solvable()
        return Problem(system, live.counts, live.background, self.efficiency)

    def spaced(self, millimeters: float | None) -> Volume:
        """The same scan, with this distance from one slice to the next."""
        geometry = replace(self.camera.geometry, slice_spacing=millimeters)
        camera = replace(self.camera, geometry=geometry)
        return Volume(camera, self.counts, self.attenuation, self.background, self.efficiency)

    @functools.cached_property
    def _peak(self) -> float:
        return float(self.counts.max(initial=0, where=self.counts < np.inf))

    @functools.cached_property
    def diagnosis(self) -> Diagnosis | None:
        """Whether the counts agree with the geometry, which all the slices share."""
        per_bin = (self.counts, self.background, self.efficiency)
        return diagnose_slices(self.camera, *per_bin, self.attenuation)

    @functools.cached_property
    def dead(self) -> list[int]:
        """The slices whose detector row counts nothing, while others work."""
        live = np.broadcast_to(self.efficiency, self.counts.shape).any(axis=(0, 2))
        return np.flatnonzero(~live).tolist() if live.any() else []

    def solvable(self) -> Volume:
        """This volume, with each dead row as a working one that saw no counts."""
        if not self.dead:
            return self
        dead = np.isin(np.arange(len(self)), self.dead)[:, None]
        counts, efficiency = np.where(dead, 0, self.counts), np.where(dead, 1, self.efficiency)
        background = np.where(dead, 0, self.background) if self.background.ndim else self.background
        return Volume(self.camera, counts, self.attenuation, background, efficiency)

    def check(self, method: Method | None = None) -> None:
        """Refuse now what one of the slices would be refused for later."""
        method, problems = method or Method(), self.solvable()
        nonnegative("the counts", problems.counts)
        for k in range(len(self)):
            settings = self.method_for(k, method)
            try:
                checked_method(settings, problems[k])
            except dap.InputError as error:
                raise dap.InputError(f"slice {k}: {error}") from None

    def method_for(self, k: int, method: Method) -> Method:
        """The method with slice k's own initial image, and a note if that slice is dead."""
        initial = self.by_slice("initial image", method.initial)
        if k in self.dead:
            note = f"every efficiency is 0 in {_named(self.dead)}, so the image is empty there"
            return method.noted(note, initial=None)
        if initial is None:
            return method
        return replace(method, initial=None if len(self) > 1 and _blank(initial[k]) else initial[k])

    def method_for_whole(self, method: Method) -> Method:
        """The method with an initial image for every slice, and a note on any dead rows."""
        if self.dead:
            method = method.noted(
                f"every efficiency is 0 in {_named(self.dead)}, so the image there comes only from "
                "the slices beside it, through any penalty or blur"
            )
        if (initial := self.by_slice("initial image", method.initial)) is None:
            return method
        blank = np.array([_blank(part) for part in initial])
        if not blank.all():
            initial = np.where(blank[:, None, None], initial[~blank].mean(), initial)
        return replace(method, initial=initial)

    def by_slice(self, name: str, image: ArrayLike | None) -> NDArray[Any] | None:
        """An image of the volume, or of any one slice, as one for each slice."""
        if image is None:
            return None
        shape, (_, rows, cols) = np.shape(image), self.image_shape
        if shape not in (self.image_shape, (rows, cols)):
            resize = len(shape) > 1 and shape[-1] == shape[-2] != cols
            raise dap.InputError(
                f"the {name} is {sides(shape)}, but the image is "
                f"{sides(self.image_shape[len(self) == 1 :])}: "
                + (f"add --size {shape[-1]}, or resample it" if resize else "give them one shape")
            )
        return np.broadcast_to(np.asarray(image), self.image_shape)


@dataclass(frozen=True)
class VolumeResult:
    """With independent slices, `slices` has a result for each one that began. Otherwise, none."""

    slices: dict[int, Result]
    whole: Result  # its image is NaN in an independent slice that never began


class SliceError(dap.InputError):
    """Some slices failed during the solve. `partial` holds the others, and is NaN in those."""

    def __init__(self, message: str, partial: VolumeResult) -> None:
        super().__init__(message)
        self.partial = partial

    def __reduce__(self) -> tuple[Any, ...]:
        return dap.InputError, self.args


def reconstruct_volume(
    volume: Volume,
    method: Method | None = None,
    *,
    independent_slices: bool = False,
    new_array: Callable[..., dap.Array] = _any_size,
    solver: SolverName = "array",
    check: bool = False,
    workers: int | None = None,
    callback: Callable[[Any, Step], object] | None = None,
    finished: Callable[[int], object] | None = None,
) -> VolumeResult:
    """Reconstruct a volume as one problem. `callback(None, step)` follows each iteration.

    With `independent_slices`, neither the blur nor the penalty reaches from one slice to the next.
    All get one choice of the defaults, so that they can be compared. The cycles are those of one
    machine that takes the slices in turn, however many `workers` the host has, each with its
    `new_array(threads=1)`. Their threads call `callback(k, step)`, and `finished(k)` after slice k.
    A slice that fails, as by an overflow, does not stop the others: `SliceError` comes at the end.
    """
    method = method or Method()
    volume.check(method)
    if len(volume) > 1 and not independent_slices:
        whole = reconstruct(
            volume.problem(),
            volume.method_for_whole(method),
            array=new_array(threads=workers),
            solver=solver,
            check=check,
            callback=callback and functools.partial(callback, None),
            check_geometry=False,
        )
        return VolumeResult({}, whole.diagnosed(volume.diagnosis))
    problems, geometry = volume.solvable(), volume.diagnosis
    method = replace(with_defaults(replace(method, initial=None), problems), initial=method.initial)
    failures: dict[int, str] = {}
    waiting = iter(range(len(volume)))
    results: dict[int, Result] = {}
    stop = threading.Event()

    def work() -> None:
        array = new_array(threads=1)
        solve = functools.partial(reconstruct, array=array, solver=solver, check_geometry=False)
        for k in waiting:
            if stop.is_set():
                return
            problem, settings = problems[k], volume.method_for(k, method)

            def watch(step: Step, k: int = k) -> bool:
                if callback:
                    callback(k, step)
                return stop.is_set()

            try:
                result = solve(problem, settings, check=check, callback=watch).diagnosed(geometry)
            except dap.MemoryFullError:
                raise  # it would be the same for every slice
            except (dap.InputError, MemoryError) as error:
                failures[k] = str(error) or "this computer ran out of memory"
            else:
                stopped = result.stop_reason == "callback"
                results[k] = replace(result, stop_reason="interrupted") if stopped else result
            if finished:
                finished(k)

    _run(work, min(workers or min(host.cores(), MAX_WORKERS), len(volume)), stop)
    if failures and not results:
        raise dap.InputError(failures[min(failures)])
    whole = _whole(results, volume.image_shape)
    done = VolumeResult(dict(sorted(results.items())), whole)
    if not failures:
        return done
    message = f"{_named(sorted(failures))} failed: {failures[min(failures)]}"
    whole = replace(whole, stop_reason="interrupted", failure=message)
    raise SliceError(message, replace(done, whole=whole))


def estimate_volume(
    volume: Volume,
    method: Method,
    machine: str | Path | dap.Machine = "dap510",
    mapping: Mapping = "crinkle",
    *,
    independent_slices: bool = False,
) -> Result:
    """What `reconstruct_volume` would cost."""
    if volume.by_slice("initial image", method.initial) is not None:
        method = replace(method, initial=np.ones(volume.camera.image_shape))
    array = dap.Array(machine, mapping=mapping, engine="count")
    if len(volume) > 1 and not independent_slices:
        return reconstruct(volume.problem(), method, array=array)
    first = reconstruct(volume.solvable()[0], method, array=array)
    whole = side_by_side([first] * len(volume))
    return replace(first, ledger=whole.ledger, cycles_per_iteration=whole.cycles_per_iteration)


def _blank(image: NDArray[Any]) -> bool:
    """A slice that an earlier run left empty, or never finished. It starts uniform."""
    return not image.any() or bool(np.isnan(image).all())


def _named(slices: Sequence[int]) -> str:
    listed = ", ".join(map(str, slices[:MAX_NAMED]))
    rest = f" and {len(slices) - MAX_NAMED:,} more" if len(slices) > MAX_NAMED else ""
    return f"slice{'s' * (len(slices) > 1)} {listed}{rest}"


def _run(work: Callable[[], None], workers: int, stop: threading.Event) -> None:
    """Run copies of `work`. Ctrl-C, or an error in one of them, asks them all to stop."""
    with ThreadPoolExecutor(workers) as pool:
        futures = [pool.submit(work) for _ in range(workers)]
        for future in futures:
            future.add_done_callback(lambda done: stop.set() if done.exception() else None)
        while not all(future.done() for future in futures):
            try:
                for future in futures:
                    future.exception()
            except KeyboardInterrupt:
                stop.set()
    for future in futures:
        future.result()


def _whole(results: dict[int, Result], shape: tuple[int, ...]) -> Result:
    if not results:
        raise KeyboardInterrupt
    parts = [results[k] for k in sorted(results)]

    def stacked(name: str) -> Any:
        if (first := getattr(parts[0], name)) is None:
            return None
        values = np.full((shape[0], *first.shape), np.nan, first.dtype)
        for k, result in results.items():
            values[k] = getattr(result, name)
        return values

    whole = replace(side_by_side(parts), image=stacked("image"), lines=stacked("lines"))
    return whole if len(parts) == shape[0] else replace(whole, stop_reason="interrupted")
