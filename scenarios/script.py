"""A user's own Python script as a scenario, so that it can be profiled and swept unchanged."""

from __future__ import annotations

import functools
import operator
import runpy
import shlex
import sys
import threading
from pathlib import Path
from typing import Any
from unittest.mock import patch

from pydantic import FilePath

import dapsim as dap
from dapsim.errors import InputError
from dapsim.profile import Profile
from dapsim.scenarios.scenario import Base, Outcome, regrid

_ONE_AT_A_TIME = threading.Lock()  # a script takes over sys.argv and Array
_START = dap.Array.__init__


class Settings(Base):
    """Only the machine settings that are given replace the script's own."""

    script: FilePath
    arguments: str = ""  # its command line

    @property
    def in_force(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


def run(settings: Settings) -> Outcome:
    """One row for each machine that the script used. The profile is of the busiest."""
    by_machine: dict[str, list[dap.Ledger]] = {}
    for array in _arrays_of(settings):
        by_machine.setdefault(repr(array.machine), []).append(array.ledger)
    if not by_machine:
        raise InputError(f"{settings.script} made no dap.Array, so there is nothing to count")
    ledgers = [functools.reduce(operator.add, group) for group in by_machine.values()]
    keys = ("array",) if len(ledgers) > 1 else ()
    rows = [dict.fromkeys(keys, each.machine.name) | Profile(each).figures for each in ledgers]
    return Outcome(rows, keys, ledger=max(ledgers, key=lambda ledger: ledger.cycles))


def _arrays_of(settings: Settings) -> list[dap.Array]:
    """Run the script as Python would, and keep every array that it makes."""
    arrays: list[dap.Array] = []
    given = settings.model_dump(
        include={"machine", "mapping", "engine", "threads"}, exclude_unset=True
    )

    def recorded(array: dap.Array, *args: Any, **options: Any) -> None:
        options |= given
        machine = dap.load_machine(options.pop("machine", args[0] if args else settings.machine))
        _START(array, regrid(machine, settings.grid) if settings.grid else machine, **options)
        arrays.append(array)

    script = str(settings.script)
    with (
        _ONE_AT_A_TIME,
        patch.object(dap.Array, "__init__", recorded),
        patch.object(sys, "argv", [script, *shlex.split(settings.arguments)]),
        patch.object(sys, "path", [str(Path(script).parent), *sys.path]),
    ):
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise InputError(f"{script} ended with sys.exit({stop.code!r})") from None
    return arrays
