"""The GPU engine's planes, which stay on the device, and programs made ready to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from dapsim.gpu import device
from dapsim.gpu.stages import Call, Plan
from dapsim.ir import Graph, Type

_plan = lru_cache(maxsize=128)(Plan)  # sweeps and scenarios run one program on many arrays


class GpuEngine:
    def __init__(self) -> None:
        self._device = device.find()

    def load(self, type: Type, words: Callable[[], NDArray[Any]]) -> Any:
        data = words()
        with device.working(f"a {type} plane"):
            return jax.device_put(data, self._device)

    def read(self, type: Type, handle: Any) -> NDArray[Any]:
        with device.working("the work that makes this plane"):
            return device.fetch(handle)

    peek = read

    def prepare(self, graph: Graph) -> GpuRunner:
        with device.working(graph.name):
            return GpuRunner(_plan(graph, device.limits()))


class GpuRunner:
    """A plan with its tallies, which stay on the device until the ledger is read."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        none = np.zeros(len(plan.graph.tallied), np.int64)
        self._last = Call((), jax.device_put(none, device.find()), none)

    @property
    def tallies(self) -> NDArray[np.int64]:
        last = self._last
        if not self.plan.graph.tallied:
            return last.host_tallies
        with device.working(self.plan.graph.name):
            counted: NDArray[np.int64] = device.fetch(last.tallies)
        return counted + last.host_tallies

    def __call__(self, planes: Sequence[Any], scalars: Sequence[float]) -> list[Any]:
        call = Call(scalars, self._last.tallies, self._last.host_tallies.copy())
        with device.working(self.plan.graph.name):
            results = self.plan.run(call, planes)
            for result in results:
                if isinstance(result, jax.Array) and not result.shape:
                    result.copy_to_host_async()  # then one wait serves all of a call's scalars
        self._last = call  # an interrupted call is not counted at all
        return results
