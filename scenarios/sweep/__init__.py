"""A scenario at every combination of some settings. Finished points are kept, so it can resume."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dapsim.errors import InputError
from dapsim.scenarios import host
from dapsim.scenarios.output import plain
from dapsim.scenarios.scenario import Row, Scenario
from dapsim.scenarios.sweep import workers
from dapsim.scenarios.sweep.table import Table

MAX_POINTS = 100_000


class Sweep:
    """The points of a sweep, each checked before any runs. The last setting varies fastest."""

    def __init__(self, scenario: Scenario, vary: Mapping[str, Sequence[Any]]) -> None:
        check_point_count(math.prod(map(len, vary.values())) if vary else 0)
        self.varied = tuple(vary)
        self.points: dict[str, Scenario] = {}  # by fingerprint
        for values in itertools.product(*vary.values()):
            point = scenario.changed(**{"threads": 1, **dict(zip(vary, values, strict=True))})
            self.points[workers.fingerprint(point)] = point

    @property
    def fingerprint(self) -> str:
        return workers.digest(list(self.points))

    def run(
        self,
        checkpoints: str | Path | None = None,
        *,
        processes: int | None = None,
        scheduler: str | None = None,
        progress: Callable[[], None] = lambda: None,
    ) -> Table:
        """Run the points that the folder `checkpoints` lacks, and add each to it as it finishes.

        They run in local processes, one for each core by default, or on a Dask cluster.
        """
        if processes is not None and (processes < 1 or scheduler):
            raise InputError("--workers takes 1 or more, and does not go with --scheduler")
        folder = Path(checkpoints) if checkpoints else None
        replies = self._finished(folder) if folder else {}
        resumed = len(replies)
        for _ in replies:
            progress()
        waiting = {
            name: {"fingerprint": name, "scenario": point.to_dict()}
            for name, point in self.points.items()
            if name not in replies
        }
        if scheduler:
            arriving = workers.run_on_cluster(waiting, scheduler)
        else:
            arriving = workers.run_locally(waiting, processes or host.cores())
        with contextlib.closing(arriving):
            for name, reply in arriving:
                replies[name] = reply
                if folder and "rows" in reply:
                    _save(folder / f"{name}.json", reply)
                progress()
        return self._table(replies, resumed)

    def _finished(self, folder: Path) -> dict[str, workers.Reply]:
        folder.mkdir(parents=True, exist_ok=True)
        replies = {}
        for name in self.points:
            with contextlib.suppress(OSError, ValueError):  # a missing or damaged one runs again
                replies[name] = json.loads((folder / f"{name}.json").read_bytes())
        return replies

    def _table(self, replies: Mapping[str, workers.Reply], resumed: int) -> Table:
        found: list[tuple[Row, Row]] = []
        failures: list[Row] = []
        keys: list[str] = []
        for name, point in self.points.items():
            settings = {key: plain(getattr(point.settings, key)) for key in ("title", *self.varied)}
            reply = replies[name]
            if "error" in reply:
                failures.append(settings | reply)
            else:
                found += [(settings, row) for row in reply["rows"]]
                keys += reply["keys"]
        # An experiment's column may share a setting's name and yet hold something else.
        renamed = {
            key: f"{key}_used"
            for settings, row in found
            for key in settings
            if row.get(key) not in (None, settings[key])
        }
        rows = [
            given | {renamed.get(k, k): v for k, v in row.items() if k in renamed or k not in given}
            for given, row in found
        ]
        cases = dict.fromkeys(renamed.get(key, key) for key in keys)
        return Table(rows, failures, self.varied, tuple(cases), resumed)


def _save(path: Path, reply: workers.Reply) -> None:
    """Written in place, so a kill leaves no draft behind: half a JSON object never loads."""
    with path.open("w", encoding="utf-8") as file:
        json.dump(reply, file)
        file.flush()
        os.fsync(file.fileno())


def check_point_count(count: int) -> None:
    if not count:
        raise InputError("a sweep needs values to try, such as --vary weight=0.1,1 or seed=0..9")
    if count > MAX_POINTS:
        raise InputError(f"{count:,} points are past the limit of {MAX_POINTS:,}: split the sweep")
