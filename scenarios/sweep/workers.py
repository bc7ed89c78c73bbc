"""Where a sweep's points run: in local processes, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from dapsim.errors import InputError
from dapsim.scenarios.output import plain, release
from dapsim.scenarios.scenario import Scenario

Point = Mapping[str, Any]  # a scenario as plain data, and its fingerprint
Reply = dict[str, Any]  # rows and keys, or an error
Replies = Generator[tuple[str, Reply], None, None]

_THREAD_LIMITS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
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
    return {"rows": plain([row | checked for row in outcome.rows]), "keys": list(outcome.keys)}


def _failure(error: BaseException) -> Reply:
    cause = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
    return {"error": f"{cause}{error}"}


def run_locally(points: Mapping[str, Point], workers: int) -> Replies:
    """Each point's reply as it finishes. A process that dies loses its own point and no other.

    These are plain subprocesses: multiprocessing would run the caller's script again in each.
    """
    pool = [_Worker() for _ in range(min(workers, len(points)))]
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in pool:
        idle.put(worker)

    def ask(point: Point) -> Reply:
        worker = idle.get()
        try:
            return worker.ask(point)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(workers) as threads:
        try:
            names = {threads.submit(ask, point): name for name, point in points.items()}
            for future in as_completed(names):
                yield names[future], future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for worker in pool:
                worker.close()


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


class _Worker:
    """A single-threaded process that answers one line of JSON with another."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def ask(self, point: Point) -> Reply:
        with self._lock:
            if self._closed:
                return {"error": "the sweep was stopped"}
            process = self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | dict.fromkeys(_THREAD_LIMITS, "1"),
                start_new_session=True,  # Ctrl-C is for the sweep: a cut-short point is no result
            )
        assert process.stdin and process.stdout
        with contextlib.suppress(OSError, ValueError):
            process.stdin.write(json.dumps(point).encode() + b"\n")
            process.stdin.flush()
            return dict(json.loads(process.stdout.readline()))
        self._stop()
        return {"error": f"its process died with status {process.returncode}: out of memory?"}

    def _stop(self) -> None:
        with self._lock:
            process, self._process = self._process, None
            if process:
                with contextlib.suppress(OSError), process:
                    process.kill()

    def close(self) -> None:
        self._closed = True
        self._stop()


def _serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1):  # a user's script may print
        os.dup2(nothing, stream)
    waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in requests:
            waiting.put(line)
        os._exit(0)  # the sweep has gone, so even a point in progress is not wanted

    threading.Thread(target=listen, daemon=True).start()
    while True:
        print(json.dumps(run_point(json.loads(waiting.get()))), file=replies, flush=True)


if __name__ == "__main__":
    _serve()
