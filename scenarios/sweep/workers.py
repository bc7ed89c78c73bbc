"""Where a sweep's points run: in local processes, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from dapsim.errors import InputError
from dapsim.scenarios.output import plain, release
from dapsim.scenarios.scenario import Scenario
from dapsim.scenarios.sweep import pool

Point = Mapping[str, Any]  # a scenario as plain data, and its fingerprint
Reply = dict[str, Any]  # rows and keys, or an error
Replies = Generator[tuple[str, Reply], None, None]

_RELEASE = release()
CONNECT_SECONDS = 10


def fingerprint(scenario: Scenario) -> str:
    """A name for all that decides a point's rows, the files that it names included."""
    settings = scenario.settings
    files = [value.read_bytes().hex() for _, value in settings if isinstance(value, Path)]
    given = sorted(scenario.to_dict()["values"].items())
    return digest([_RELEASE, scenario.experiment, given, repr(settings.load_machine()), files])


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:20]


def run_point(point: Point) -> Reply:
    """Whatever goes wrong here fails this point alone."""
    try:
        scenario = Scenario.from_dict(**point["scenario"])
        if fingerprint(scenario) != point["fingerprint"]:
            raise InputError(
                "the worker has another release of dapsim, script or machine file than the sweep "
                "began with: make them the same"
            )
        outcome = scenario.run()
    except Exception as error:
        return _failure(error)
    checked = {} if outcome.check_error is None else {"check_error": outcome.check_error}
    cost, clock = outcome.cost, scenario.settings.load_machine().clock_hz
    totals = {"machine_seconds": cost.seconds, **cost.event_figures} if cost else {}
    rows = []
    for row in outcome.rows:
        if row.get("cycles") and "machine_seconds" not in row:  # points may differ in their clocks
            row = row | {"machine_seconds": row["cycles"] / clock}
        rows.append(row | checked | {f"total_{k}": n for k, n in totals.items() if k not in row})
    return {"rows": plain(rows), "keys": list(outcome.keys)}


def _failure(error: BaseException) -> Reply:
    if death := pool.cause_of_death(error):
        return {"error": death}
    cause = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return {"error": f"{cause}{error}"}


def run_locally(points: Mapping[str, Point], workers: int) -> Replies:
    """Each point's reply as it finishes, from processes on this computer."""
    with contextlib.closing(pool.run_each(run_point, points, workers)) as finished:
        for name, future in finished:
            error = future.exception()
            yield name, _failure(error) if error else future.result()


def run_on_cluster(points: Mapping[str, Point], scheduler: str) -> Replies:
    """Each point's reply as it finishes, from the Dask cluster at that address."""
    try:
        import distributed
    except ImportError:
        raise InputError('--scheduler needs Dask: pip install "dapsim[dask]"') from None
    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {scheduler} ({error}): "
            "give the address that it printed, such as tcp://127.0.0.1:8786"
        ) from None
    with client:
        futures = client.map(run_point, list(points.values()), pure=False)
        names = dict(zip(futures, points, strict=True))
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                reply = future.result()
            except Exception as error:
                reply = _failure(error)
            yield names[future], reply
            future.release()  # or the cluster would compute it again if its worker left
