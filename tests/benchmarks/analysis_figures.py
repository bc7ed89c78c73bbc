"""How much sooner two workers finish a long sweep than one, from a cold compile cache.

Run it on a quiet machine: python tests/benchmarks/analysis_figures.py
"""

import os
import tempfile
import time

from dapsim.scenarios.scenario import load_scenario
from dapsim.scenarios.sweep import Sweep


def sweep_speedup(points=96):
    """The seconds with one worker and with two. Each starts with an empty cache of its own."""
    scenario = load_scenario(
        "bias-variance",
        size=128,
        views=128,
        bins=128,
        penalties="divergence",
        weight=1,
        factors=1,
        realizations=2,
        iterations=200,
    )
    plan = Sweep(scenario, {"seed": range(points)})
    seconds, tables = [], []
    for processes in (1, 2):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["DAPSIM_CACHE"] = cache
            start = time.perf_counter()
            tables.append(plan.run(processes=processes))
            seconds.append(time.perf_counter() - start)
    assert not tables[0].failures, tables[0].failures
    assert tables[0] == tables[1]
    return seconds


if __name__ == "__main__":
    one, two = sweep_speedup()
    print(f"one worker {one:.1f} s, two workers {two:.1f} s: {one / two:.2f}x as fast")
