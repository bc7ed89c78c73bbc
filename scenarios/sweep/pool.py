"""Tasks in local processes, where a process that dies loses its own task and no other.

The processes are loky's: those of multiprocessing would each run the caller's script again. A loky
executor fails all its tasks when any of its processes dies, so each process has its own executor.
"""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import re
import signal
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import TypeVar

import loky

Task = TypeVar("Task")
Answer = TypeVar("Answer")

_ONE_THREAD = dict.fromkeys(
    ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
_SAFE_PATH = "PYTHONSAFEPATH"
_ENVIRONMENT = threading.Lock()


def run_each(
    function: Callable[[Task], Answer], tasks: Mapping[str, Task], processes: int
) -> Generator[tuple[str, Future[Answer]], None, None]:
    """Each task's name and future, as it finishes. Closing the generator kills the processes."""
    # loky replaces a process that has grown large, between tasks. That is no news to the user.
    warnings.filterwarnings("ignore", "A worker (stopped|was restarted)", module="loky")
    waiting = iter(tasks.items())
    running: dict[Future[Answer], tuple[str, loky.ProcessPoolExecutor]] = {}
    executors: set[loky.ProcessPoolExecutor] = set()
    lifeline, held = multiprocessing.Pipe(duplex=False)

    def begin_in_new_process(name: str, task: Task) -> None:
        with _ENVIRONMENT, _ignoring_current_folder():
            executor = loky.ProcessPoolExecutor(
                1, initializer=_prepare, initargs=(lifeline,), env=_ONE_THREAD
            )
            executors.add(executor)
            _block_ctrl_c()
            running[executor.submit(function, task)] = name, executor

    def begin(name: str, task: Task, executor: loky.ProcessPoolExecutor | None = None) -> None:
        if executor:
            with contextlib.suppress(BrokenExecutor):
                running[executor.submit(function, task)] = name, executor
                return
            executors.remove(executor)
        with ThreadPoolExecutor(1) as thread:  # where Ctrl-C cannot leave a process half started
            thread.submit(begin_in_new_process, name, task).result()

    with lifeline, held:
        try:
            for name, task in itertools.islice(waiting, processes):
                begin(name, task)
            while running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    name, executor = running.pop(future)
                    if following := next(waiting, None):
                        begin(*following, executor)
                    yield name, future
        finally:
            for executor in executors:
                executor.shutdown(kill_workers=True)


def cause_of_death(error: BaseException) -> str | None:
    """How a task's process ended, if that is what the error reports."""
    if not isinstance(error, BrokenExecutor):
        return None
    status = re.search(r"\((-?\d+)\)}", str(error))  # loky writes it as {SIGKILL(-9)}
    return f"its process died{f' with status {status[1]}' if status else ''}: out of memory?"


@contextlib.contextmanager
def _ignoring_current_folder() -> Iterator[None]:
    """A Python that starts now will not take a user's `signal.py` for the standard library's.

    An executor's `env` would not do: it misses the helper processes that loky starts.
    """
    earlier = os.environ.get(_SAFE_PATH, "")  # to Python, empty means unset
    os.environ[_SAFE_PATH] = "1"
    try:
        yield
    finally:
        os.environ[_SAFE_PATH] = earlier


def _block_ctrl_c() -> None:
    """Processes that this thread starts will not see Ctrl-C, even while they are importing."""
    if os.name == "posix":
        resource_tracker.ensure_running()  # or loky would start it, which unblocks the signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _prepare(lifeline: Connection) -> None:
    """Make a new process quiet, fit for a user's script, and unable to outlive its parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):
        os.dup2(nothing, stream)
    # A script that starts processes of its own expects Python's defaults.
    os.environ.pop(_SAFE_PATH, None)
    multiprocessing.set_start_method(None, force=True)

    def exit_with_parent() -> None:
        with contextlib.suppress(OSError):
            lifeline.poll(None)  # nothing is ever sent: this returns when the other end closes
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
