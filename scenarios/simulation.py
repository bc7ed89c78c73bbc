"""The settings that imaging experiments share: how to solve, and what scan to simulate."""

from __future__ import annotations

import functools
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, field_validator

from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Iterations, Method, SolverName, Subsets, Weight
from dapsim.algorithms.problem import Blur, Floats, Geometry, ParallelBeam, Problem
from dapsim.algorithms.solve import Callback
from dapsim.scenarios import phantoms
from dapsim.scenarios.film import Film, Recording
from dapsim.scenarios.scenario import Base, Common
from dapsim.settings import unknown


class Estimation(Common):
    """An experiment that solves for an image."""

    engine: Literal["fast", "gpu", "bits"] = "fast"
    solver: SolverName = "array"
    check: bool = False  # run both solvers and compare
    weight: Weight = None
    iterations: Iterations = None

    def method(self, **changes: Any) -> Method:
        """These settings as the papers' GEM, with `changes`. The penalty "none" has no weight."""
        given = self.model_dump(include={"iterations", "precision", "seed", "subsets"})
        given["schedule"] = "shared"
        if changes.get("penalty") != "none":
            given["weight"] = self.weight
        return Method(**given | changes)

    def solve(
        self, problem: Problem, method: Method, callback: Callback | None = None
    ) -> Recording:
        """One reconstruction on a fresh array, with frames for the report."""
        film = Film(then=callback)
        result = reconstruct(
            problem,
            method,
            array=self.array(),
            solver=self.solver,
            check=self.check,
            callback=film,
        )
        return Recording(result, film.frames)


class Scan(Base):
    """A phantom, and the camera that circles it."""

    phantom: str = "brain"
    size: int = Field(64, ge=2, le=4096)  # pixels on a side
    views: int = Field(64, ge=1, le=4096)
    bins: int | None = Field(None, ge=1)  # by default, 1.5 times the size
    arc: float = Field(360, gt=0)  # degrees
    attenuation: bool = True
    blur: tuple[NonNegativeFloat, NonNegativeFloat] = (0, 0)  # the FWHM in mm, and its growth
    radius: float | None = Field(None, gt=0)  # mm; by default, half the image's width

    @field_validator("phantom")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in phantoms.PHANTOMS:
            raise ValueError(unknown("phantom", name, phantoms.PHANTOMS))
        return name

    def body(self) -> phantoms.Phantom:
        return _phantom(self.phantom, self.size)

    def slice_spacing(self) -> float | None:
        """In mm, for a volume whose slices are not one pixel apart."""
        return None

    def system(self) -> ParallelBeam:
        body = self.body()
        *slices, _, size = body.activity.shape
        geometry = Geometry(
            size,
            self.views,
            self.bins or size * 3 // 2,
            self.arc,
            pixel_size=body.pixel_size,
            slices=slices[0] if slices else None,
            slice_spacing=self.slice_spacing(),
        )
        radius = self.radius or size * body.pixel_size / 2
        blur = Blur(*self.blur, radius) if any(self.blur) else None
        return ParallelBeam(geometry, body.attenuation if self.attenuation else None, blur)


class Tomography(Estimation, Scan):
    """An experiment on a simulated scan of a phantom."""

    counts: float | None = Field(None, gt=0)  # in all; by default, the phantom's own scale
    background: float = Field(0, ge=0, lt=1)  # its share of the counts
    subsets: Subsets = 1

    def simulate(self, seed: int | None = None) -> tuple[Floats, Problem]:
        """The true image, and a noisy scan of it."""
        activity = self.body().activity
        seed = self.seed if seed is None else seed
        problem, truth = phantoms.simulate(
            self.system(), activity, self.counts, self.background, seed
        )
        return truth, problem


_phantom = functools.lru_cache(maxsize=1)(phantoms.phantom)
