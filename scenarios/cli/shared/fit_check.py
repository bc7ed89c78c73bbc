"""What `dapsim reconstruct` does about the fit to the counts: refuse, warn, and record."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any

from dapsim.algorithms.result import Diagnosis, Fit
from dapsim.errors import InputError
from dapsim.scenarios.cli.shared.inputs import Scan
from dapsim.scenarios.cli.shared.options import DataOptions, GeometryOptions
from dapsim.scenarios.files import Header


def defaults(header: Header, data: DataOptions, geometry: GeometryOptions) -> set[str]:
    """The settings that neither an option nor the file's header gave."""
    names = ("arc", "direction", "center_offset")
    unstated = {n for n in names if getattr(geometry, n) is None and getattr(header, n) is None}
    return unstated if data.axes or header.content else unstated | {"axes"}


def refuse_wrong_default(scan: Scan, defaulted: Set[str]) -> None:
    """Stop if the counts would fit once some of the settings that are defaults were changed."""
    diagnosis = scan.volume.diagnosis
    if diagnosis and diagnosis.would_fit and diagnosis.would_fit.keys() <= defaulted:
        used = scan.settings | {"axes": "view,slice,bin" if len(scan.volume) > 1 else "view,bin"}
        ours = _options({name: used[name] for name in diagnosis.would_fit})
        raise InputError(
            f"the counts do not fit the default geometry (the best image is {diagnosis.misfit:.0%} "
            f"off), but they fit another: add {_options(diagnosis.would_fit)}. If the default is "
            f"right after all, state it with {ours}"
        )


def warning(fit: Fit | None, axes: str | None) -> str | None:
    """For a bad fit, the verdict and the options to try. `axes` is the order that was stated."""
    if not (fit and fit.geometry and fit.bad):
        return None
    changes = _would_fit(fit.geometry, axes)
    return f"{fit.geometry.complaint}: try {_options(changes)}" if changes else str(fit.geometry)


def keys(fit: Fit | None, axes: str | None) -> dict[str, Any] | None:
    """The entry `fit` of result.json."""
    if fit is None:
        return None
    entry: dict[str, Any] = {
        "accounted": fit.accounted,
        "residual": fit.residual,
        "noise_level": fit.noise_level,
    }
    if fit.geometry:
        entry["consistent"] = fit.geometry.consistent
    if fit.geometry and fit.bad:
        entry |= {"misfit": fit.geometry.misfit, "would_fit": _would_fit(fit.geometry, axes)}
    return entry


def _would_fit(diagnosis: Diagnosis, axes: str | None) -> dict[str, Any]:
    """The diagnosis names the axes as they were read, and `--axes` names them as in the file."""
    changes = dict(diagnosis.would_fit)
    if axes and "axes" in changes:
        found = changes["axes"].split(",")
        read = ("view", "slice", "bin") if "slice" in found else ("view", "bin")
        renamed = dict(zip(read, found, strict=True))
        stated = (name.strip().removesuffix("s") for name in axes.lower().split(","))
        changes["axes"] = ",".join(renamed.get(name, name) for name in stated)
    return changes


def _options(settings: Mapping[str, Any]) -> str:
    return " ".join(
        f"--{name.replace('_', '-')} {value:{'' if isinstance(value, str) else 'g'}}"
        for name, value in settings.items()
    )
