"""What Interfile and DICOM share: heads, energy windows and orbits of a rotating camera."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dapsim.errors import InputError
from dapsim.scenarios.files.dataset import Dataset, Header, Request, Window

BACK = 180.0  # dapsim's angle for the patient's back, from where DICOM and STIR count theirs
ANGLE_TOLERANCE = 0.25  # of the step between views
RADIUS_TOLERANCE = 0.02


def refuse_collimator(kind: str) -> InputError:
    return InputError(
        f"its collimator is {kind}, and dapsim models parallel holes only: "
        "rebin the data to parallel beams first"
    )


def pick_window(windows: Sequence[Window], request: Request) -> int:
    """The index of the energy window that the user chose by its number, from 1."""
    chosen = request.energy_window
    if chosen is None and len(windows) == 1:
        return 0
    if chosen is None or not 1 <= chosen <= len(windows):
        listing = "; ".join(f"{n} ({each})" for n, each in enumerate(windows[:12], 1))
        listing = listing.replace(" ()", "")
        raise InputError(f"its energy windows are {listing}: choose one {request.choosing}")
    return chosen - 1


def orbit(
    frames: NDArray[Any],
    angles: NDArray[np.float64],
    step: float,
    header: Header,
    radii: ArrayLike = (),
    offsets: Sequence[float] = (),
) -> Dataset:
    """Frames of any heads, at `angles` as dapsim counts them, as one evenly spaced sweep.

    `step` is one head's, and negative for clockwise. `radii`, one for each frame, and `offsets`
    are in mm.
    """
    sign, step = np.sign(step), abs(step)
    if not 0 < step <= 360:
        raise InputError(f"its views are {step:g} degrees apart: correct the extent of rotation")
    turned = sign * (angles - angles[0])
    slack = ANGLE_TOLERANCE * step
    notes, distances = list(header.notes), np.asarray(radii, float)
    per_frame = len(distances) == len(frames) and distances.min() > 0
    if not np.allclose(turned, step * np.arange(len(turned)), rtol=0, atol=slack):
        groups, step = _sweep((turned + slack) % 360 - slack, step)
        frames, angles = frames[groups], angles[groups[:, 0]]
        frames = frames.sum(axis=1, dtype=np.result_type(frames, np.float32))
        distances = distances[groups].mean(axis=1) if per_frame else distances
        if groups.shape[1] > 1:
            notes.append(f"added the {groups.shape[1]} frames that were taken at each angle")
    known = distances[distances > 0]
    radius: float | tuple[float, ...] | None = float(known.mean()) if known.size else None
    if known.size and np.ptp(known) > RADIUS_TOLERANCE * known.mean():
        radius = tuple(known.tolist()) if per_frame else None
        notes.append(
            f"the orbit is not circular: its radius runs from {known.min():.0f} to "
            f"{known.max():.0f} mm"
            + ("" if per_frame else ", but is not given for each view, so --blur needs --radius")
        )
    if header.windows == (Window(),):  # the file says nothing of energies
        header = replace(header, windows=(), window=None)
    header = replace(
        header,
        content="projections",
        modality=header.modality or "spect",
        arc=round(step * len(frames), 9),
        start_angle=float(angles[0]) % 360,
        direction="ccw" if sign > 0 else "cw",
        center_offset=_center_offset(offsets, header.pixel_size),
        radius=radius,
        notes=tuple(notes),
    )
    return Dataset(frames, header)


def _sweep(turned: NDArray[np.float64], step: float) -> tuple[NDArray[np.intp], float]:
    """Which frames lie at each angle of an even sweep, as [view, repeat], and the sweep's step."""
    slack = ANGLE_TOLERANCE * step
    order = np.argsort(turned, kind="stable")
    gaps = np.diff(turned[order], prepend=turned.max() - 360)
    first = gaps.argmax() if gaps.max() > step + slack else 0  # a part of a circle starts here
    order, gaps = np.roll(order, -first), np.roll(gaps, -first)
    views = int(np.count_nonzero(gaps > slack)) or 1
    if len(order) % views == 0:
        groups = order.reshape(views, -1)
        along = (turned[groups] - turned[order[0]] + slack) % 360 - slack
        for spacing in (step, 360 / views, step / 2):  # interleaved heads halve the step
            if np.allclose(along, spacing * np.arange(views)[:, None], rtol=0, atol=slack):
                return groups, spacing
    raise InputError(
        "its views are not evenly spaced (frames are missing, or the heads' arcs overlap in part "
        "or leave gaps), and dapsim needs even spacing: export one head, or resample the views"
    )


def _center_offset(offsets: Sequence[float], pixel_size: float | None) -> float | None:
    if not any(offsets):
        return None
    if not pixel_size:
        raise InputError("it gives a centre offset in mm and no pixel size: add the pixel size")
    if np.ptp(offsets) > pixel_size / 2:
        raise InputError(
            "its heads have different centres of rotation, and dapsim models one: "
            "export it with the centre-of-rotation correction applied"
        )
    return float(np.mean(offsets)) / pixel_size
