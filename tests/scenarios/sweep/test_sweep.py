import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dapsim import InputError
from dapsim.scenarios import cli
from dapsim.scenarios.files.tables import csv_text
from dapsim.scenarios.scenario import load_scenario
from dapsim.scenarios.sweep import Sweep, Table, workers
from dapsim.scenarios.sweep.plots import plots

# Its argument is a plane's side. Files beside it make a point wait, fail or take its process down.
SCRIPT = """
import os, sys, time
from pathlib import Path
import numpy as np
import dapsim as dap

side, here = int(sys.argv[1]), Path(__file__).parent
print("a script may print")
with (here / "started.txt").open("a") as log:
    print(side, file=log)
while (here / f"wait-{side}").exists():
    time.sleep(0.01)
if (here / f"fail-{side}").exists():
    raise RuntimeError("=no good")
if (here / f"die-{side}").exists():
    os._exit(9)

@dap.program
def smooth(x):
    return x + x.north

smooth(dap.Array(engine="count").load(np.ones((side, side))))
"""
SWEEP = ["sweep", "program.py", "--vary", "arguments=40,80,120,160", "--workers", "1", "-q"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("program.py").write_text(SCRIPT)


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("dapsim.scenarios.sweep.plots.plots", lambda *_: {})


def started():
    log = Path("started.txt")
    return log.read_text().split() if log.exists() else []


@contextlib.contextmanager
def sweep_held_at_its_third_point():
    Path("wait-120").touch()
    main = (
        "import signal, sys; from dapsim.scenarios.cli import main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    )
    line = [sys.executable, "-c", main, *SWEEP]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True) as sweep:
        try:
            while len(started()) < 3 or len(saved_points()) < 2:
                assert sweep.poll() is None, sweep.stderr.read()
                time.sleep(0.01)
            yield sweep
        finally:
            Path("wait-120").unlink(missing_ok=True)


def saved_points():
    return [path for path in Path().glob("results/*/points/*.json") if path.stat().st_size]


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def test_a_sweep_is_a_tidy_table_of_its_scenarios_rows():
    line = "sweep scaling --vary machine=dap510,icl-dap --vary size=16..17 --set views=8"
    assert (
        cli.main([*line.split(), "--set", "grids=[4,8]", "--set", "title==1+1", "--out", "s"]) == 0
    )
    rows = rows_of("s/sweep.csv")
    assert [(row["machine"], row["size"]) for row in rows[::4]] == [
        (machine, size) for machine in ("dap510", "icl-dap") for size in ("16", "17")
    ]
    alone = load_scenario("scaling", machine="icl-dap", size=17, views=8, grids=[4, 8]).run().rows
    assert [int(row["cycles"]) for row in rows[-4:]] == [row["cycles"] for row in alone]
    # The two machines differ only in their clocks, once the grids are given.
    assert float(rows[-1]["machine_seconds"]) == pytest.approx(int(rows[-1]["cycles"]) / 5e6)
    assert {row["title"] for row in rows} == {"'=1+1"}
    assert {"sweep-machine.png", "sweep-size.png", "report.html"} <= {
        p.name for p in Path("s").iterdir()
    }


def test_local_and_dask_sweeps_give_the_same_files(no_plots):
    distributed = pytest.importorskip("distributed")
    Path("fail-80").touch()
    line = [*SWEEP[:4], "--vary", "grid=8,16"]
    assert cli.main([*line, "--workers", "2", "--out", "local"]) == 1
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert cli.main([*line, "--scheduler", cluster.scheduler_address, "--out", "dask"]) == 1
    assert len(started()) == 16
    assert len(rows_of("local/sweep.csv")) == 6
    for name in ("sweep.csv", "failures.csv"):
        assert Path("dask", name).read_bytes() == Path("local", name).read_bytes()


@pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")
@pytest.mark.parametrize(("stop", "status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_a_killed_sweep_leaves_no_process_and_resumes_to_the_same_file(stop, status, no_plots):
    with sweep_held_at_its_third_point() as sweep:
        send = os.killpg if stop == "SIGINT" else os.kill  # a terminal signals the whole group
        send(sweep.pid, getattr(signal, stop))
        _, said = sweep.communicate(timeout=60)  # it ends once no process has the pipe open
    assert sweep.returncode == status
    if stop == "SIGINT":
        assert said == "dapsim: stopped. The same command resumes this sweep\n"
    assert not Path("results/program-sweep/sweep.csv").exists()

    assert cli.main(SWEEP) == 0
    assert started() == ["40", "80", "120", "120", "160"]
    assert cli.main(SWEEP) == 0  # that one is finished, so this is a new one, from the start
    assert len(started()) == 9
    resumed, whole = (Path("results", n, "sweep.csv") for n in ("program-sweep", "program-sweep-2"))
    assert resumed.read_bytes() == whole.read_bytes()
    assert not [*Path("results").rglob(".*"), *Path("results").rglob("unfinished-*")]


def test_the_second_of_two_like_sweeps_says_why_not_and_the_first_finishes(capsys):
    with sweep_held_at_its_third_point() as first:
        for more in ([], ["--overwrite"], ["--out", "results/program-sweep"]):
            assert cli.main([*SWEEP, *more]) == 2
            assert "another dapsim command is writing in" in capsys.readouterr().err
    assert first.returncode == 0
    assert started() == ["40", "80", "120", "160"]
    assert len(saved_points()) == len(rows_of("results/program-sweep/sweep.csv")) == 4


def test_failed_points_are_kept_apart_and_tried_again(capsys, no_plots):
    faults = [Path("fail-40"), Path("die-120")]
    for fault in faults:
        fault.touch()
    assert cli.main([*SWEEP, "--out", "s"]) == 1
    assert "2 of 4 points failed" in capsys.readouterr().err
    assert [row["arguments"] for row in rows_of("s/sweep.csv")] == ["80", "160"]
    failed, died = rows_of("s/failures.csv")
    assert (failed["arguments"], failed["error"]) == ("40", "RuntimeError: =no good")
    assert "status 9" in died["error"]

    for fault in faults:
        fault.unlink()
    assert cli.main([*SWEEP, "--out", "s"]) == 0
    assert started()[4:] == ["40", "120"]
    assert len(rows_of("s/sweep.csv")) == 4
    assert not Path("s/failures.csv").exists()


def test_a_point_that_was_half_written_runs_again():
    plan = Sweep(load_scenario("program.py"), {"arguments": [40, 80]})
    whole = plan.run("points", processes=1)
    last = Path("points", f"{list(plan.points)[-1]}.json")
    last.write_bytes(last.read_bytes()[:-1])
    assert plan.run("points", processes=1).rows == whole.rows
    assert started() == ["40", "80", "80"]


def test_a_script_with_no_main_guard_may_sweep_in_a_folder_of_any_files():
    Path("code").mkdir()
    Path("code/study.py").write_text(
        "from dapsim.scenarios.scenario import load_scenario\n"
        "from dapsim.scenarios.sweep import Sweep\n"
        "print('began')\n"
        "print(len(Sweep(load_scenario('code/program.py'), {'arguments': [40]}).run().rows))\n"
    )
    Path("program.py").rename("code/program.py")
    Path("signal.py").write_text("raise SystemExit('taken for the standard library')")
    done = subprocess.run([sys.executable, "code/study.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("began\n1\n", "")


def test_a_finished_sweep_may_grow_but_is_not_replaced_unasked(capsys, no_plots):
    def sweep(values, *more):
        return cli.main([*SWEEP[:3], f"arguments={values}", "--out", "s", "-q", *more])

    assert sweep("40") == sweep("40,80") == 0
    assert started() == ["40", "80"]
    assert json.loads(Path("s/result.json").read_text())["resumed"] == 1
    assert sweep("80") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert sweep("80", "--overwrite") == 0
    assert started() == ["40", "80", "80"]


def test_a_point_is_another_point_once_a_file_that_it_names_changes():
    def fingerprint():
        scenario = load_scenario("program.py", machine="mine.toml")
        return Sweep(scenario, {"arguments": [40]}).fingerprint

    Path("mine.toml").write_text("rows = 8")
    first = fingerprint()
    assert fingerprint() == first
    Path("mine.toml").write_text("rows = 9")
    second = fingerprint()
    Path("program.py").write_text(SCRIPT.replace("x + x.north", "x * x.north"))
    assert len({first, second, fingerprint()}) == 3


def test_a_worker_refuses_a_script_that_is_not_the_sweeps():
    plan = Sweep(load_scenario("program.py"), {"arguments": [40]})
    Path("program.py").write_text(SCRIPT.replace("x + x.north", "x * x.north"))
    [failure] = plan.run().failures
    assert "make them the same" in failure["error"]


def test_two_workers_leave_a_cold_compile_cache_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("DAPSIM_CACHE", str(tmp_path / "cache"))
    plan = Sweep(load_scenario("program.py", engine="fast"), {"arguments": [40, 80]})

    def entries():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*")}

    cold = plan.run(processes=2)
    compiled = entries()
    assert compiled
    assert not cold.failures
    assert plan.run(processes=1).rows == cold.rows
    assert entries() == compiled  # a damaged entry would have been compiled and written again


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--vary gird=8,16", "did you mean 'grid'"),
        ("--vary grid", "KEY=VALUE"),
        ("--vary grid=", "needs values"),
        ("--vary grid=8,none", "grid = 'none'"),
        ("--vary machine=dap510,dap611", "did you mean 'dap610'"),
        ("--vary arguments=0..999999999", "past the limit"),
        ("--vary arguments=0..999 --vary grid=1..999", "past the limit"),
        ("--vary grid=8 --workers 0", "--workers"),
        ("--vary grid=8 --scheduler nowhere://", "no Dask scheduler"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_point_runs(options, message, capsys):
    if "scheduler" in options:
        pytest.importorskip("distributed")
    assert cli.main(["sweep", "program.py", *options.split()]) == 2
    assert message in capsys.readouterr().err
    assert not started()


def test_a_column_that_shares_a_settings_name_does_not_hide_it():
    small = {"size": 16, "views": 8, "realizations": 2, "iterations": 3, "solver": "reference"}
    plan = Sweep(
        load_scenario("bias-variance", **small, penalties=["none", "good"], factors=3),
        {"weight": [2]},
    )
    rows = plan.run().rows
    assert [(row["weight"], row["weight_used"]) for row in rows] == [(2, None), (2, 6)]


def test_a_sweep_of_nothing_is_refused():
    with pytest.raises(InputError, match="needs values"):
        Sweep(load_scenario("program.py"), {})


def test_csv_keeps_text_from_running_and_numbers_as_numbers():
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", 'a,"b";=1\nc']
    written = csv_text([{"=text": text, "number": -1.5, "none": None} for text in texts])
    header, *rows = csv.reader(written.splitlines(keepends=True), quoting=csv.QUOTE_NONNUMERIC)
    assert header == ["'=text", "number", "none"]
    assert rows == [[text, -1.5, ""] for text in (*(f"'{text}" for text in texts[:-1]), texts[-1])]


def timed_table():
    """Width halves the time, links do nothing, and the second case takes three times as long."""
    rows = [
        {"title": "t", "width": width, "links": links, "case": case, "error": k + 1e-9 * width}
        | {"stores": 1000 + width, "machine_seconds": k * 8 / width}
        for width in (1, 2, 4)
        for links in (4, 8)
        for case, k in (("a", 1), ("b", 3))
    ]
    return Table(rows, [], ("width", "links"), ("case",), 0)


def test_the_gain_is_over_the_first_value_and_case_by_case():
    table = timed_table()
    assert [row["speedup_over_first"] for row in table.compared] == [1] * 4 + [2] * 4 + [4] * 4
    assert table.findings == {
        "width = 2": "speed-up of 2.00x over width = 1",
        "width = 4": "speed-up of 4.00x over width = 1",
        "links = 8": "no gain: the same time as with links = 4",
    }
    without_first = replace(table, rows=table.rows[4:])  # as when those points have failed
    assert without_first.findings["width = 4"] == "speed-up of 2.00x over width = 2"


def test_plots_show_the_gain_and_only_what_a_setting_changes():
    drawn = {name: draw() for name, draw in plots(timed_table(), "t").items()}
    [bars], [width], [links] = (drawn[f"sweep{n}"].axes for n in ("", "-width", "-links"))
    assert [bar.get_width() for bar in bars.patches] == [8, 24] * 2 + [4, 12] * 2 + [2, 6] * 2
    assert bars.texts[-1].get_text() == "6  (4.00x)"
    assert [line.get_ydata().tolist() for line in width.lines] == [[8, 4, 2], [24, 12, 6]]
    assert [label.get_text() for label in width.get_xticklabels()] == ["1", "2", "4"]
    assert [text.get_text() for text in width.texts] == ["2.00x", "4.00x"]
    assert [text.get_text() for text in links.texts] == ["no gain"]


def test_a_users_own_reconstruction_is_swept_in_one_command(capsys, monkeypatch, no_plots):
    def in_this_process(points, _):
        return ((name, workers.run_point(point)) for name, point in points.items())

    monkeypatch.setattr(workers, "run_locally", in_this_process)
    monkeypatch.setattr("dapsim.scenarios.output.Output.figures", lambda *_: {})
    np.save("my scan.npy", np.random.default_rng(0).poisson(20, (4, 6)))
    Path("wide.toml").write_text("alu_bits = 4")
    line = ["reconstruct", "my scan.npy", "--iterations", "1", "--engine", "bits"]
    own = ["--penalty", "none"]
    sweep = ["sweep", *line, "--vary", "alu_bits=1,4", "--out", "s", "--", *own]
    assert cli.main(sweep) == 0
    assert "alu_bits = 4  speed-up of " in capsys.readouterr().out
    assert cli.main([*line, *own, "--machine", "wide.toml", "--out", "alone", "-q"]) == 0
    plain, wide = (int(row["cycles"]) for row in rows_of("s/sweep.csv"))
    assert plain > wide == json.loads(Path("alone/result.json").read_text())["cycles"]
    np.save("my scan.npy", np.ones((5, 6)))
    assert cli.main(sweep) == 2  # the saved points are of another scan
    assert "--overwrite" in capsys.readouterr().err


def test_plots_average_over_seeds_with_a_line_for_each_case():
    rows = [
        {"title": "t", "weight": weight, "seed": seed, "penalty": name, "error": k * weight + seed}
        for weight in (100, 1)
        for seed in (0, 2)
        for k, name in enumerate(("a", "$b"), 1)
    ]
    rows = [row | {"double": 2 * row["weight"]} for row in rows]
    table = Table(rows, [], ("weight", "seed"), ("penalty", "double"), 0)
    [(name, draw)] = plots(table, "$x^").items()
    figure = draw()
    [axes] = figure.axes
    assert (name, axes.get_xscale()) == ("sweep-weight", "log")
    drawn = [line.get_xydata().tolist() for line in axes.lines]
    assert drawn == [[[1, 2], [100, 101]], [[1, 3], [100, 201]]]
    figure.draw_without_rendering()
