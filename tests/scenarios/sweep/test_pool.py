import os
import signal
import time

import pytest

from dapsim.scenarios.sweep import pool


@pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")
def test_a_crash_fails_its_own_task_and_not_the_one_running_beside_it(tmp_path):
    def task(name):
        if name == "slow":
            while not (tmp_path / "last").exists():
                time.sleep(0.01)
        elif name == "segfault":
            signal.raise_signal(signal.SIGSEGV)
        elif name == "interrupt":
            raise KeyboardInterrupt
        (tmp_path / name).touch(exist_ok=False)  # so a task that ran twice would fail
        return name

    names = ["slow", "segfault", "interrupt", "last"]
    futures = dict(pool.run_each(task, {name: name for name in names}, 2))
    assert [futures[name].result() for name in ("slow", "last")] == ["slow", "last"]
    assert "status -11" in pool.cause_of_death(futures["segfault"].exception())
    assert isinstance(futures["interrupt"].exception(), KeyboardInterrupt)
