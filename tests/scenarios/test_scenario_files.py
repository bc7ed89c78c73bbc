import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import dapsim as dap
from dapsim.scenarios import cli
from dapsim.scenarios.scenario import bundled_files, load_scenario
from dapsim.scenarios.sweep import Sweep

SMALL = 'experiment = "scaling"\nsize = 16\nviews = 8\ngrids = [4, 8]\n'
SCRIPT = """
import sys
import numpy as np
import dapsim as dap
from helper import SIDE

@dap.program
def smooth(x):
    return x + x.north

def main():
    for machine in sys.argv[1:] or ["dap610"]:
        array = dap.Array(machine, mapping="sheet", engine="count")
        smooth(array.load(np.ones((SIDE, SIDE)))).read()
        print(array.machine.rows, array.mapping, array.ledger.cycles)

if __name__ == "__main__":
    sys.exit(main())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def script():
    Path("code").mkdir()
    Path("code/helper.py").write_text("SIDE = 128")
    Path("code/mine.py").write_text(SCRIPT)
    return "code/mine.py"


def stored(path):
    return json.loads(Path(path).read_text("utf-8"))


def written(text, name="mine.toml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, "utf-8")
    return name


@pytest.mark.parametrize("name", bundled_files())
def test_each_bundled_scenario_is_listed_and_its_copy_loads_the_same(name, capsys):
    original = load_scenario(name).settings
    assert cli.main(["run"]) == 0
    assert f"  {original.description}\n" in capsys.readouterr().out
    assert cli.main(["run", name, "--copy", "mine.toml"]) == 0
    assert load_scenario("mine.toml").settings == original
    assert "format = 1" in Path("mine.toml").read_text("utf-8")


@pytest.mark.parametrize("name", ["scaling", "bias-variance"])
def test_a_title_stays_text_in_the_page_the_table_and_the_figures(name):
    small = ["size=16", "views=8", "bins=16", "iterations=2", "title==1+1 <script> $x^$"]
    small += ["grids=4"] if name == "scaling" else ["realizations=2", "penalties=none"]
    assert cli.main(["run", name, *(f"--set={each}" for each in small), "--out", "r", "-q"]) == 0
    assert "<h1>=1+1 &lt;script&gt; $x^$</h1>" in Path("r/report.html").read_text("utf-8")
    assert Path("r/table.csv").read_text().splitlines()[1].startswith('"\'=1+1 <script> $x^$",')


def test_a_figure_that_fails_does_not_lose_the_table(monkeypatch, capsys):
    monkeypatch.setattr("dapsim.scenarios.bundled.scaling._figure", lambda *_: 1 / 0)
    assert cli.main(["run", written(SMALL), "--out", "r", "-q"]) == 0
    assert "could not write scaling.png" in capsys.readouterr().err
    assert stored("r/result.json")["files"] == ["profile.json", "report.html", "table.csv"]


def test_a_copy_never_replaces_a_file(capsys):
    assert cli.main(["run", "scaling", "--copy", written("my edits")]) == 2
    assert "exists already" in capsys.readouterr().err
    assert Path("mine.toml").read_text() == "my edits"


def test_run_writes_a_new_folder_with_the_changes_in_force():
    line = ["run", written(SMALL), "--machine", "mpp", "--set", "title=1e3", "--set", "grids=2x4"]
    assert cli.main(line) == 0
    record = stored("results/mine/result.json")
    assert record["files"] == ["profile.json", "report.html", "scaling.png", "table.csv"]
    assert record["settings"].items() >= {"machine": "mpp", "title": "1e3", "size": 16}.items()
    assert [row["pes"] for row in record["rows"]] == [8, 8]
    assert cli.main([*line, "--out", "results/mine"]) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALL + "iteratons = 3", "unknown setting 'iteratons': did you mean 'iterations'"),
        (SMALL + "Penalty = 'good'", "did you mean 'penalty'"),
        (SMALL + "phantom = 'brian'", "did you mean 'brain'"),
        (SMALL + "iterations = 2.5", "iterations = 2.5"),
        (SMALL + "iterations = true", "iterations = True"),
        (SMALL + "arc = nan", "arc = nan"),
        (SMALL + "mapping = 'tiles'", "'crinkle' or 'sheet'"),
        (SMALL + "grid = '8x0'", "grid = '8x0'"),
        (SMALL + "format = 2", "upgrade dapsim"),
        (SMALL + "arc = 0,5", "line 5"),
        (SMALL.replace("16", "100000"), "size = 100000"),
        ("size = 16", "names no experiment"),
        ("experiment = 'scalling'", "did you mean 'scaling'"),
        ("experiment = 'script'\nscript = 'mine.toml'", "unknown experiment 'script'"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, message, capsys):
    assert cli.main(["run", written(text)]) == 2
    assert message in capsys.readouterr().err
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("scalng", "did you mean 'scaling'"), ("no.toml", "no.toml"), ("no.py", "no.py")],
)
def test_a_missing_scenario_is_named(name, message):
    with pytest.raises(dap.InputError, match=message):
        load_scenario(name)


@pytest.mark.parametrize("text", ["none,good", "[none, good]", '["none", "good",]'])
def test_a_list_may_be_typed_without_quotes_or_brackets(text):
    assert load_scenario("bias-variance").parse("penalties", text) == ["none", "good"]


def test_a_machine_file_is_found_beside_its_scenario():
    written("rows = 5", "work/odd.toml")
    scenario = load_scenario(written(SMALL + "machine = 'odd.toml'", "work/mine.toml"))
    assert scenario.settings.load_machine().rows == 5


@pytest.mark.parametrize(
    ("options", "used"),
    [
        ([], ["64", "sheet"]),
        (["--machine", "dap510"], ["32", "sheet"]),
        (["--grid", "16", "--mapping", "crinkle"], ["16", "crinkle"]),
    ],
)
def test_a_script_is_profiled_on_its_own_machine_or_on_another(script, options, used, capsys):
    assert cli.main(["profile", script, *options, "--out", "p"]) == 0
    printed = capsys.readouterr().out
    *machine, cycles = printed.splitlines()[0].split()
    assert machine == used
    assert stored("p/result.json")["cycles"] == int(cycles)
    assert "mine.py:9  return x + x.north" in printed
    assert dap.Array(engine="count").machine.name == "dap510"


def test_a_scripts_arrays_are_added_up_by_machine(script, capsys):
    rows = load_scenario(script, arguments="dap510 mpp dap510").run().rows
    first, second, third = (int(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert [(r["array"], r["cycles"]) for r in rows] == [("dap510", first + third), ("mpp", second)]


JOB = """
import numpy as np
import dapsim as dap

def job():
    array = dap.Array(engine="count")
    dap.program(lambda x: x + x.north)(array.load(np.ones((64, 64))))
"""


@pytest.mark.parametrize(
    "call",
    [
        "import threading; t = threading.Thread(target=job); t.start(); t.join()",
        "import lasting; lasting.pool.submit(job).result()",
        "import makes_an_array",
        "import package.makes_an_array",
        "try: dap.Array('no such machine')\nexcept dap.InputError: job()",
    ],
)
def test_an_array_is_counted_wherever_a_script_makes_it_and_on_every_run(call, monkeypatch):
    for module in ("makes_an_array.py", "package/makes_an_array.py"):
        written(JOB + "job()", module)
    direct, indirect = written(JOB + "job()", "direct.py"), written(JOB + call, "indirect.py")
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setitem(sys.modules, "lasting", SimpleNamespace(pool=pool))
        for grid in (8, 16):
            rows = load_scenario(indirect, grid=grid).run().rows
            assert rows == load_scenario(direct, grid=grid).run().rows
        assert pool.submit(dap.Array, engine="count").result().machine.rows == 32


@pytest.mark.parametrize(("text", "message"), [("pass", "no dap.Array"), ("exit(3)", "exit")])
def test_a_script_with_nothing_to_count_is_refused(text, message):
    with pytest.raises(dap.InputError, match=message):
        load_scenario(written(text, "mine.py")).run()


def test_a_finished_runs_folder_gives_its_profile_and_its_timeline(script, capsys):
    assert cli.main(["run", script, "--out", "r"]) == 0
    Path(script).unlink()
    assert cli.main(["profile", "r", "--out", "p"]) == 0
    assert "return x + x.north" in capsys.readouterr().out
    assert stored("p/profile.json") == stored("r/profile.json")

    serial = ["--jobs", "5", "--buffers", "1", "--link-rate", "1e4", "--host-rate", "1e6"]
    assert cli.main(["timeline", "r", *serial, "--out", "t"]) == 0
    record, moved = stored("t/result.json"), 2 * 128 * 128 * 4
    one = stored("r/result.json")["machine_seconds"] + moved / 1e4 + moved / 1e6
    assert (record["makespan_seconds"], record["bottleneck"]) == (pytest.approx(5 * one), "link")
    assert sum(event["ph"] == "X" for event in stored("t/trace.json")["traceEvents"]) == 5 * 5

    assert cli.main(["profile", "r", "--grid", "8"]) == 2
    Path("r/profile.json").write_text("{")
    assert cli.main(["profile", "r"]) == 2
    assert cli.main(["timeline", "code"]) == 2


def test_scaling_counts_what_a_real_run_executes():
    case = {"size": 16, "views": 8, "bins": 16, "iterations": 3, "grid": "4", "mapping": "sheet"}
    [row] = load_scenario("scaling", penalty="divergence", **case).run().rows
    real = load_scenario("bias-variance", weight=0.5, **case).settings
    ledger = real.solve(real.simulate()[1], real.method(penalty="divergence")).result.ledger
    assert (row["cycles"], row["memory_bits_per_pe"]) == (ledger.cycles, ledger.memory.bits)
    assert row["communication_share"] == ledger.by_kind["communication"] / ledger.cycles


def test_efficiency_is_one_on_one_pe_and_falls_once_pes_outnumber_pixels():
    outcome = load_scenario("scaling", size=16, views=8, bins=16, grids=[1, 16, 64]).run()
    one, matched, idle = (row["efficiency"] for row in outcome.rows[:3])
    assert one == 1 > matched > 4 * idle


def test_bias_and_noise_are_those_of_separate_reconstructions():
    case = {"size": 16, "views": 8, "bins": 16, "iterations": 6, "realizations": 3, "counts": 5e3}
    scenario = load_scenario(
        "bias-variance", penalties=["none", "divergence"], weight=0.5, factors=[0.1, 4], **case
    )
    outcome, settings = scenario.run(), scenario.settings
    scans = [settings.simulate(seed) for seed in range(3)]
    truth = scans[0][0]
    size = np.linalg.norm(truth)
    for index, changes in (
        (0, {"penalty": "none", "iterations": 3}),
        (-1, {"penalty": "divergence", "weight": 2}),
    ):
        method, row = settings.method(**changes), outcome.rows[index]
        images = np.array([settings.solve(scan, method).result.image for _, scan in scans], float)
        assert row["noise"] == pytest.approx(np.linalg.norm(images.std(0, ddof=1)) / size)
        assert row["error"] == pytest.approx(np.linalg.norm(images - truth) / 3**0.5 / size)
        assert row["error"] == pytest.approx(np.hypot(row["bias"], row["noise"]))
        np.testing.assert_allclose(outcome.arrays["mean"][index], images.mean(0))
    light, heavy = outcome.rows[-2:]
    assert heavy["bias"] > light["bias"]
    assert heavy["noise"] < light["noise"]


def test_the_check_reaches_result_json_and_a_sweeps_rows():
    text = 'experiment = "bias-variance"\nsize = 16\nviews = 8\nrealizations = 2\niterations = 4'
    assert cli.main(["run", written(text), "--check", "--out", "r", "-q"]) == 0
    record = stored("r/result.json")
    runs = record["runs"].values()
    worst = record["check"]["relative_error"]
    assert 0 < worst == max(run["check"]["relative_error"] for run in runs) < 1e-4
    assert all(len(run["objective"]) == run["iterations"] for run in runs)
    table = Sweep(load_scenario("mine.toml", check=True), {"seed": [0]}).run()
    assert table.rows[0]["check_error"] == pytest.approx(worst, rel=0.5)


def test_ctrl_c_in_a_solver_stops_the_whole_scenario(monkeypatch):
    def interrupt(film, step):
        raise KeyboardInterrupt

    monkeypatch.setattr("dapsim.scenarios.film.Film.__call__", interrupt)
    with pytest.raises(KeyboardInterrupt):
        load_scenario("emission", size=16, views=8, bins=16).run()
