"""A simulated rough sphere in delay and Doppler, estimated at several weights."""

from __future__ import annotations

import string
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from dapsim.algorithms.method import Boundary
from dapsim.algorithms.problem import Floats
from dapsim.algorithms.radar.denoise import denoise
from dapsim.algorithms.radar.intensity import to_intensity
from dapsim.algorithms.radar.tradeoff import Curve, tradeoff
from dapsim.algorithms.solve import relative_error
from dapsim.algorithms.speckle import speckled
from dapsim.scenarios.film import Film, Recording
from dapsim.scenarios.scenario import Outcome, Row
from dapsim.scenarios.simulation import Estimation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RANGE = 35  # dB shown, below each picture's peak
NEAR = 1.05  # a slope is measured between weights this many times above and below


class Settings(Estimation):
    """A `weight`, if one is given, takes the place of the list."""

    size: int = Field(64, ge=8, le=512)
    noise_floor: PositiveFloat = 0.0023
    snr: float = Field(0, ge=-30, le=60)
    correlation: float = Field(0, ge=0, le=0.9)
    penalty: Literal["divergence", "contrast"] = "divergence"
    weight: PositiveFloat | None = None
    weights: tuple[PositiveFloat, ...] = Field(
        (0.0512, 0.4096, 3.277, 26.21), min_length=1, max_length=10
    )
    boundary: Boundary = "periodic"


def sphere(size: int) -> Floats:
    """A rotating sphere's scattering function, with a mean of 1: delay down, Doppler across.

    Its lit half scatters by the cosine of the angle of incidence, with a glint at the near pole.
    """
    from scipy.ndimage import gaussian_filter

    across, up = np.meshgrid(*[np.linspace(-1, 1, 6 * size)] * 2)
    lit = across**2 + up**2 < 1
    cosine = np.sqrt(1 - across[lit] ** 2 - up[lit] ** 2)
    scene, _, _ = np.histogram2d(
        -cosine, across[lit], size, [(-1.9, 0.9), (-1.4, 1.4)], weights=cosine + 4 * cosine**30
    )
    scene = gaussian_filter(scene, size / 64)  # the waveform's resolution
    return np.asarray(scene / scene.mean())


def run(settings: Settings) -> Outcome:
    floor = settings.noise_floor
    truth = sphere(settings.size) * floor * 10 ** (settings.snr / 10)
    z = to_intensity(speckled(truth + floor, settings.correlation, settings.seed))
    weights = (settings.weight,) if settings.weight else settings.weights
    options = settings.model_dump(
        include={"noise_floor", "penalty", "boundary", "iterations", "precision", "solver"}
    )
    options["keep_intensity"] = False  # the pictures and the curve are of the penalised optimum
    array = settings.array()
    rows: list[Row] = []
    runs = {}
    for weight in weights:
        film = Film()
        result = denoise(
            z, weight=weight, array=array, check=settings.check, callback=film, **options
        )
        runs[f"weight {weight:g}"] = Recording(result, film.frames, _below_peak)
        [slope] = tradeoff(z, [weight / NEAR, weight * NEAR], array=array, **options).slopes
        rows.append(
            {
                "weight": weight,
                "slope": float(slope),
                "error": relative_error(result.image, truth),
                "mean_ratio": result.mean_ratio,
                "iterations": result.iterations,
                "cycles": result.ledger and result.ledger.cycles,
            }
        )

    def figure4() -> Figure:  # a sweep, which draws nothing, is spared the curve
        others = min(weights) / 8 * 2.0 ** np.arange(np.log2(max(weights) / min(weights)) + 6.5)
        apart = abs(np.log(others[:, None] / weights)).min(axis=1) > 0.2
        return _curve(
            settings, tradeoff(z, [*others[apart], *weights], array=array, **options), weights
        )

    images = {label: run.result.image for label, run in runs.items()}
    return Outcome(
        rows,
        keys=("weight",),
        arrays={"truth": truth, "data": z, "estimates": np.array([*images.values()])},
        figures={"figure3": partial(_estimates, settings, truth, z, images), "figure4": figure4},
        runs=runs,
    )


def _below_peak(image: Any) -> Any:
    peak = max(image.max(), np.finfo(float).tiny)
    return 10 * np.log10(np.maximum(image / peak, 10 ** (-RANGE / 10)))


def _estimates(settings: Settings, truth: Floats, z: Floats, images: dict[str, Any]) -> Figure:
    from dapsim.scenarios.figures import pictures

    letters = zip(string.ascii_lowercase, images.items(), strict=False)
    panels = [(f"({letter}) {label}", image) for letter, (label, image) in letters]
    cols = (len(panels) + 1) // 2 + 1
    panels.insert(0, ("scattering function", truth))
    panels.insert(cols, (f"data at {settings.snr:g} dB", z))
    figure, axes = pictures.figure(2, cols, size=(2.7 * cols + 1, 5.9))
    for panel, (title, image) in zip(axes.flat, panels, strict=False):
        drawn = pictures.show(panel, _below_peak(image), title, vmin=-RANGE, vmax=0)
    for panel in axes.flat[len(panels) :]:
        panel.set_axis_off()
    for panel in axes[:, 0]:
        panel.set_ylabel("delay")
    for panel in axes[1]:
        panel.set_xlabel("Doppler")
    figure.colorbar(drawn, ax=axes, label="dB below each picture's peak", shrink=0.7)
    figure.suptitle(f"{pictures.literal(settings.title)}: {settings.penalty} penalty")
    return figure


def _curve(settings: Settings, curve: Curve, weights: tuple[float, ...]) -> Figure:
    from dapsim.scenarios.figures.radar_pictures import tradeoff_figure

    marked = {f"({letter})": w for letter, w in zip(string.ascii_lowercase, weights, strict=False)}
    return tradeoff_figure(curve, f"{settings.title}: likelihood against penalty", marked)
