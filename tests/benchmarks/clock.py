"""Ways of timing, shared by the benchmarks."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path
from subprocess import DEVNULL

import numpy as np

from dapsim.algorithms import Geometry, ParallelBeam
from dapsim.display import table_text
from dapsim.scenarios import phantoms

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

SPECT = Path(__file__).parents[3] / "shared" / "data" / "stir_spect"
DAPSIM = Path(sys.executable).with_name("dapsim")


def best(call, budget=0.5):
    """The quickest of as many calls as fit in the budget, after one to warm up."""
    call()
    times = []
    while sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def per_iteration(solve, budget=0.4):
    """The median time between a solver's callbacks. `solve(callback)` must run until stopped."""
    ticks = []

    def tick(_):
        ticks.append(time.perf_counter())
        return len(ticks) > 3 and ticks[-1] - ticks[0] > budget

    solve(tick)
    return float(np.median(np.diff(ticks)))


def command(folder, *arguments, **environment):
    """The seconds and the peak megabytes of one `dapsim` process. Linux only."""
    with contextlib.chdir(folder):
        start = time.perf_counter()
        line, settings = [DAPSIM, *map(str, arguments)], os.environ | environment
        process = subprocess.Popen(line, env=settings, stdout=DEVNULL, stderr=DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def scan(size, views, attenuated=True, blur=None):
    activity, attenuation, pixel_size = phantoms.brain(size)
    geometry = Geometry(size, views, size * 3 // 2, pixel_size=pixel_size)
    system = ParallelBeam(geometry, attenuation if attenuated else None, blur)
    return phantoms.simulate(system, activity, 60 * size**2)[0]


def show(title, rows):
    def rounded(value):
        return float(f"{value:.3g}") if isinstance(value, float) else value

    rows = [{str(key): rounded(value) for key, value in row.items()} for row in rows]
    print(f"\n{title}\n{table_text(rows)}", flush=True)
