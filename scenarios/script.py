"""A user's own Python script as a scenario, so that it can be profiled and swept unchanged."""

from __future__ import annotations

import contextlib
import functools
import operator
import runpy
import shlex
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import FilePath

import dapsim as dap
from dapsim.array import Setup, on_new_array
from dapsim.errors import InputError
from dapsim.profile import Profile
from dapsim.scenarios.scenario import Base, Outcome

_ONE_AT_A_TIME = threading.Lock()  # a script takes over sys.argv and sys.path
_recorders: list[Callable[[dap.Array, Setup], Setup]] = []  # that of the running script, if any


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
    given = settings.model_dump(include=set(Setup._fields), exclude_unset=True)

    def record(array: dap.Array, setup: Setup) -> Setup:
        arrays.append(array)
        setup = setup._replace(**given)
        return setup._replace(machine=settings.varied(dap.load_machine(setup.machine)))

    with _ONE_AT_A_TIME, _recording(record), _as_main(settings.script, settings.arguments):
        try:
            runpy.run_path(str(settings.script), run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise InputError(f"{settings.script} ended with sys.exit({stop.code!r})") from None
    # An array whose arguments were refused has no ledger. The script may have caught that error.
    return [array for array in arrays if hasattr(array, "ledger")]


@contextlib.contextmanager
def _recording(record: Callable[[dap.Array, Setup], Setup]) -> Iterator[None]:
    """Show `record` each array that is made in this thread, or in any thread that starts now.

    A new thread has an empty context. Python's one way to run code as it starts is the hook for
    profilers, so that hook sets the variable and then steps aside.
    """
    profiler = threading.getprofile()

    def on_thread_start(_frame: object, event: str, _argument: object) -> None:
        if event == "call":  # of the thread's `run`, so the context is the one that it will use
            on_new_array.set(_record_for_running_script)
            sys.setprofile(profiler)

    _recorders.append(record)
    token = on_new_array.set(record)
    threading.setprofile(on_thread_start)
    try:
        yield
    finally:
        threading.setprofile(profiler)
        on_new_array.reset(token)
        _recorders.pop()


def _record_for_running_script(array: dap.Array, setup: Setup) -> Setup:
    """A library's pool of threads may outlive the script that started it, and serve the next."""
    return _recorders[-1](array, setup) if _recorders else setup


@contextlib.contextmanager
def _as_main(script: Path, arguments: str) -> Iterator[None]:
    """Give a script its command line, and let it import the modules beside it."""
    argv, path, loaded = sys.argv, sys.path, set(sys.modules)
    sys.argv, sys.path = [str(script), *shlex.split(arguments)], [str(script.parent), *path]
    try:
        yield
    finally:
        sys.argv, sys.path = argv, path
        # The next run imports these afresh, or it would miss the arrays that they make.
        new = sys.modules.keys() - loaded
        own = {name for name in new if "." not in name and _lies_in(script.parent, name)}
        for name in new:
            if name.partition(".")[0] in own:
                del sys.modules[name]


def _lies_in(folder: Path, name: str) -> bool:
    """Whether the loaded module or package of this name came straight from the folder."""
    spec = getattr(sys.modules[name], "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return any(place and Path(place).parent == folder for place in places)
