"""Systems that multiply another's operands or results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import dapsim as dap
from dapsim.algorithms.sums import weighted

FIXED_PEAK = 63 / 64  # weights that should add up to 1 may be rounded to a little more
HALF_PEAK = 4  # with it, the longest ray's sum still fits in a float16


class LoadedSystem(Protocol):
    """A frozen dataclass of planes, with a linear map and its transpose."""

    def forward(self, image: dap.Plane, /) -> dap.Plane: ...

    def back(self, data: dap.Plane, /) -> dap.Plane: ...


@dataclass(frozen=True)
class Scaled:
    """A system in words of narrow range. Each operand is scaled to fill them, and back again."""

    system: LoadedSystem
    word: dap.DType
    gain: float = 1  # a factor that the system leaves out

    def forward(self, image: dap.Plane) -> dap.Plane:
        return self._scaled(self.system.forward, image)

    def back(self, data: dap.Plane) -> dap.Plane:
        return self._scaled(self.system.back, data)

    def _scaled(self, apply: Callable[[dap.Plane], dap.Plane], plane: dap.Plane) -> dap.Plane:
        with dap.section("scaling"):
            real, peak = plane.dtype, FIXED_PEAK if self.word.is_fixed else HALF_PEAK
            size = abs(plane) if self.word.min < 0 else plane
            unit = dap.maximum(size.max() / peak, real.tiny)
            words = (plane * (1 / unit)).astype(self.word)
        result = apply(words)
        with dap.section("scaling"):
            result = result.astype(real)
            if not self.word.is_fixed:  # so that no mean underflows to 0
                result = dap.maximum(result, self.word.tiny * self.word.epsilon)
            return result * weighted(self.gain, unit)


@dataclass(frozen=True)
class Attenuated:
    """PET, in which all that a bin sees has the same chance to survive."""

    system: LoadedSystem
    survival: dap.Plane

    def forward(self, image: dap.Plane) -> dap.Plane:
        data = self.system.forward(image)
        with dap.section("project"):
            return data * self.survival

    def back(self, data: dap.Plane) -> dap.Plane:
        with dap.section("back-project"):
            data = data * self.survival
        return self.system.back(data)
