"""The passes over one chip, on the chosen solver. The unit is the image's median."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Floats, Image
from dapsim.algorithms.radar import second_pass
from dapsim.algorithms.radar.intensity import without_zeros
from dapsim.algorithms.radar.updates import ArrayChip
from dapsim.algorithms.radar_problem import CONTRAST, Chip
from dapsim.algorithms.result import Result
from dapsim.algorithms.solve import Callback, Solver, Solvers, interruption, relative_error


@dataclass(frozen=True)
class Estimator:
    solvers: Solvers
    method: Method
    noise_floor: float
    keep_intensity: bool

    @property
    def _on_mean(self) -> bool:
        """Whether the unknown is x + N0. With no weight, the contrast's update serves both."""
        return self.method.penalty is CONTRAST or not self.method.weight

    def scene(self, unknown: Image) -> Image:
        """The estimate x, from an image that `solve` gives."""
        return np.maximum(unknown - self.noise_floor, 0) if self._on_mean else unknown

    def solve(
        self, z: Floats, callback: Callback | None = None, start: Image | None = None
    ) -> Result:
        second = self.keep_intensity and bool(self.method.weight)
        chip = Chip(without_zeros(z) if second else z, 0.0 if self._on_mean else self.noise_floor)
        if start is not None:
            chip.start = np.where(chip.valid, start, 1)
        method = replace(self.method, penalty=CONTRAST) if self._on_mean else self.method

        def in_reference() -> Solver:
            from dapsim.algorithms.reference.radar import ReferenceChip  # scipy is slow to import

            return ReferenceChip(chip, method)

        plan = self.solvers.until_still(method)
        on_array = partial(ArrayChip, chip, method)
        first = self.solvers.run(on_array, in_reference, method, plan, callback)
        return self._restored(Chip(z, 0.0), first) if second else first

    def _restored(self, chip: Chip, result: Result) -> Result:
        """The second pass is short, so it also follows a first that Ctrl-C has ended."""
        mean = result.image

        def restore(on_array: bool) -> Image:
            if on_array and self.solvers.array:
                return second_pass.restore_intensity(chip, mean, self.method, self.solvers.array)
            from dapsim.algorithms.reference.radar import restore_intensity

            return restore_intensity(chip, mean, self.method)

        try:
            result = replace(result, image=restore(bool(self.solvers.booked)))
            if result.check_error is not None:
                error = relative_error(result.image, restore(not self.solvers.booked))
                result = replace(result, check_error=max(result.check_error, error))
        except KeyboardInterrupt:
            result = replace(result, stop_reason=interruption(), check_error=None)
        return result
