import itertools
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dapsim as dap
from dapsim.timeline import CHART_SPANS, Job, simulate

# A cycle takes a millisecond, as does a byte on the link. Fast I/O is ten times as quick.
MACHINE = dap.Machine(
    "slow",
    clock_hz=1e3,
    host_link_bytes_per_second=1e3,
    fast_io_bytes_per_second=1e4,
    fast_io_steal=0.1,
)


def stream(count, load, compute, read, shown=0, **system):
    """Equal jobs whose stages take so many milliseconds, behind a host that takes no time."""
    jobs = [Job(str(k), compute, load, read, bytes_shown=shown) for k in range(count)]
    return simulate(jobs, MACHINE, **{"host_bytes_per_second": math.inf, **system})


def milliseconds(value):
    return pytest.approx(value / 1e3, rel=1e-12)


@given(st.integers(1, 9), *[st.integers(1, 500)] * 3)
def test_a_serial_pipeline_takes_the_sum_of_its_stages(n, load, compute, read):
    timeline = stream(n, load, compute, read, buffers=1, host_bytes_per_second=4e3)
    assert timeline.makespan == milliseconds(n * (load + compute + read + (load + read) / 4))


@given(st.integers(1, 9), st.integers(1, 99), st.integers(1, 99), st.integers(0, 99))
def test_double_buffering_hides_all_but_the_first_load_and_last_read(n, load, read, spare):
    compute = load + read + spare
    assert stream(n, load, compute, read).makespan == milliseconds(load + n * compute + read)


@given(st.integers(1, 5), *[st.integers(1, 99)] * 3)
def test_double_buffering_keeps_a_slow_link_busy_throughout(pairs, compute, more_in, more_out):
    load, read = compute + more_in, compute + more_out
    timeline = stream(2 * pairs, load, compute, read)
    assert timeline.makespan == milliseconds(2 * pairs * (load + read))
    assert timeline.bottleneck == "link"
    assert timeline.use["link"] == pytest.approx(1)


def test_more_arrays_help_until_the_link_is_the_bottleneck():
    one, two, many = (stream(48, 10, 100, 10, arrays=n) for n in (1, 2, 12))
    assert one.bottleneck == "array"
    assert one.use["array"] == pytest.approx(4800 / 4820)
    assert two.makespan == milliseconds(2 * 10 + 24 * 100 + 10)
    assert many.bottleneck == "link"
    assert many.makespan == milliseconds(48 * 20)


def test_two_jobs_go_to_two_arrays():
    assert stream(2, 1, 100, 1, arrays=2).makespan == milliseconds(103)


def test_fast_io_spares_the_link_and_steals_cycles():
    job = Job("slice", 100, 600, 400, io_cycles=7)
    system = {"host_bytes_per_second": math.inf}
    by_link = simulate([job], MACHINE, **system)
    fast = simulate([job], MACHINE, channel="fast-io", **system)
    assert by_link.busy["array"] == milliseconds(107)
    assert fast.busy["link"] == 0
    assert fast.busy["array"] == milliseconds(100 + 0.1 * 100)
    assert fast.makespan == milliseconds(60 + 110 + 40)


def test_the_display_or_the_host_can_be_the_bottleneck():
    shown = stream(10, 1, 5, 1, shown=10, frames_per_second=10)
    assert (shown.bottleneck, shown.busy["display"]) == ("display", pytest.approx(1))
    assert stream(10, 1, 5, 1, host_bytes_per_second=10).bottleneck == "host"


def test_each_array_loads_the_shared_tables_once():
    timeline = stream(6, 0, 100, 0, arrays=2, setup=Job("tables", 0, 50))
    assert timeline.busy["link"] == milliseconds(100)
    assert timeline.makespan == milliseconds(100 + 300)


def test_a_job_takes_its_times_from_the_ledger():
    @dap.program
    def square(x):
        return x * x

    array = dap.Array("dap510", engine="count")
    square(array.load(np.ones((64, 64)))).read()
    timeline = simulate([Job.of(array.ledger)] * 3, array.machine)
    plane_bytes = 64 * 64 * 4
    assert timeline.busy["array"] == pytest.approx(3 * array.ledger.seconds)
    assert timeline.busy["link"] == pytest.approx(
        3 * 2 * plane_bytes / array.machine.host_link_bytes_per_second
    )
    assert timeline.memory_bits == array.ledger.memory.bits + 2 * 4 * 32


@given(
    st.lists(st.tuples(*[st.integers(0, 50)] * 5), min_size=1, max_size=12),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from(["link", "fast-io"]),
)
def test_the_chrome_trace_shows_each_resource_doing_one_thing_at_a_time(
    sizes, arrays, buffers, channel
):
    jobs = [Job(str(k), *figures) for k, figures in enumerate(sizes)]
    timeline = simulate(jobs, MACHINE, arrays=arrays, buffers=buffers, channel=channel)
    events = json.loads(json.dumps(timeline.chrome_trace()))["traceEvents"]
    lanes = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert set(lanes.values()) >= {name for name, busy in timeline.busy.items() if busy}
    for tid, name in lanes.items():
        lane = [e for e in events if e["ph"] == "X" and e["tid"] == tid]
        assert sum(e["dur"] for e in lane) == pytest.approx(timeline.busy[name] * 1e6, abs=0.1)
        for first, second in itertools.pairwise(lane):
            assert round(first["ts"] + first["dur"], 3) <= second["ts"]


def test_charts_draw_every_span_or_say_that_they_stop_early():
    short, long = stream(3, 1, 2, 1), stream(CHART_SPANS, 1, 2, 1)
    assert len(short.plot().axes[0].patches) == short._repr_html_().count("<rect") == 9
    assert "the start only" in long._repr_html_()
    assert "the start only" not in short._repr_html_()


@pytest.mark.parametrize(
    ("count", "system", "message"),
    [
        (0, {}, "0 jobs"),
        (1, {"buffers": 0}, "at least 1"),
        (1, {"arrays": 10**9}, "at most"),
        (1, {"channel": "fastio"}, "did you mean 'fast-io'"),
        (1, {"host_bytes_per_second": math.nan}, "above 0"),
        (1, {"shown": -1}, "0 or more"),
    ],
)
def test_an_impossible_system_is_refused(count, system, message):
    with pytest.raises(dap.InputError, match=message):
        stream(count, 1, 1, 1, **system)
