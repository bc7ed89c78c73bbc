"""Radar images in decibels, and the trade-off curve."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dapsim.algorithms.problem import Floats
from dapsim.algorithms.radar.denoise import Denoised
from dapsim.algorithms.radar.tradeoff import Curve
from dapsim.display import thumbnail
from dapsim.scenarios.figures import pictures

MAX_SIDE = 560  # pixels drawn: no more than a panel has, or drawing would blur a target away


def before_and_after(result: Denoised, title: str) -> Figure:
    """The data and the estimate on one scale, which the estimate sets.

    A large image is shown by the brightest pixel in each block, so that no target is lost.
    """
    data, estimate = (thumbnail(image, MAX_SIDE) for image in (result.intensity, result.image))
    if estimate.shape != result.image.shape:
        title += "\neach dot is the brightest of a block of pixels"
    low, high = decibel_range(result)
    shape = np.clip(data.shape[0] / data.shape[1], 0.25, 1.6)
    figure, axes = pictures.figure(1, 2, size=(10, 4.4 * shape + 0.8))
    scale: dict[str, Any] = {"vmin": low, "vmax": high, "interpolation": "antialiased"}
    pictures.show(axes[0, 0], decibels(data, low), "data", **scale)
    pictures.show(axes[0, 1], decibels(estimate, low), "estimate", "intensity (dB)", **scale)
    figure.suptitle(pictures.literal(title))
    return figure


def decibel_range(result: Denoised) -> tuple[float, float]:
    image = thumbnail(result.image, MAX_SIDE) + (result.noise_floor + result.subtracted_noise) / 4
    shown = image[image > 0]
    low, high = 10 * np.log10(np.percentile(shown, (0.5, 99.9)) if shown.size else (1, 1))
    return low - 3, high + 3


def decibels(intensity: Any, lowest: float) -> Floats:
    return np.asarray(10 * np.log10(np.maximum(intensity, 10 ** (lowest / 10))))


def tradeoff_figure(curve: Curve, title: str, marked: Mapping[str, float]) -> Figure:
    """The curve with its corner and some named weights, and its slope against the weight."""
    figure, [[left, right]] = pictures.figure(1, 2, size=(9, 3.9))
    left.plot(curve.roughness, curve.likelihood, ".-", markersize=4)
    points = np.column_stack([curve.roughness, curve.likelihood])
    label = f"corner: weight {curve.weights[curve.corner]:.4g}"
    left.plot(*points[curve.corner], "o", markersize=12, fillstyle="none")
    left.annotate(label, points[curve.corner], xytext=(8, -14), textcoords="offset points")
    for name, weight in marked.items():
        point = points[np.argmin(abs(curve.weights - weight))]
        left.plot(*point, "k+", markersize=10)
        left.annotate(name, point, xytext=(5, -14), textcoords="offset points")
    left.set(xlabel="penalty", ylabel="log-likelihood")
    between = np.sqrt(curve.weights[1:] * curve.weights[:-1])
    right.loglog(between, between, ":", color="gray", label="eq. 46: slope = weight")
    right.loglog(between, curve.slopes, "o", markersize=4, label="from one point to the next")
    right.set(xlabel="weight", ylabel="slope of the curve")
    right.legend()
    figure.suptitle(pictures.literal(title))
    return figure
