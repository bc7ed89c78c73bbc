"""What a command leaves in its folder and says in its report, above all when things go wrong."""

import html
import os
import re
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dapsim.scenarios import cli, host, volume
from dapsim.scenarios.figures import pictures
from dapsim.scenarios.film import Film
from dapsim.scenarios.output import read_result

QUICK = "--penalty none --iterations 5 --solver reference --out out"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pictures, "DPI", 20)
    bins = np.arange(16) - 7.5
    disc = np.tile(50 * np.sqrt(np.maximum(36 - bins**2, 0)), (12, 1))
    np.save("y.npy", np.random.default_rng(0).poisson(disc))
    np.save("volume.npy", np.random.default_rng(0).poisson(disc[:, None] * [[3], [1], [1], [1]]))


def dapsim(line):
    return cli.main(line.split())


def page_text():
    page = Path("out/report.html").read_text("utf-8")
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def test_an_interrupted_rerun_keeps_the_complete_result(monkeypatch, capsys):
    assert dapsim(f"reconstruct y.npy {QUICK}") == 0
    earlier = {path: path.read_bytes() for path in Path("out").iterdir()}
    monkeypatch.setattr(Film, "__call__", lambda *_: signal.raise_signal(signal.SIGINT))
    assert dapsim(f"reconstruct y.npy {QUICK} --overwrite") == 130
    assert {path: path.read_bytes() for path in earlier} == earlier
    assert read_result("out/interrupted")["iterations"] == 1
    assert capsys.readouterr().out.split()[-1] == str(Path("out/interrupted"))


def test_an_input_in_the_output_folder_survives():
    np.save("radar.npy", np.random.default_rng(0).exponential(size=(12, 12)))
    line = "--weight 1 --iterations 2 --solver reference --out out --overwrite --quiet"
    assert dapsim(f"denoise radar.npy {line}") == 0
    first = Path("out/image.npy").read_bytes()
    assert dapsim(f"denoise out/image.npy {line}") == 0
    assert Path("out/earlier-image.npy").read_bytes() == first != Path("out/image.npy").read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_utf8_or_not_in_the_locale_gives_a_whole_result():
    name = "é 脳 $^$ ".encode() + b"\xe9.npy"
    Path("y.npy").rename(os.fsdecode(name))
    code = "import sys; from dapsim.scenarios.cli import main; sys.exit(main())"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", code, "reconstruct", name, *QUICK.split()]
    done = subprocess.run(command, env=os.environ | ascii_only, capture_output=True)
    assert done.returncode == 0
    assert b"Warning" not in done.stderr
    assert read_result("out")["files"] == ["image.npy", "image.png", "report.html"]
    assert r"é 脳 $^$ \xe9.npy" in page_text()


def test_the_image_outlives_a_picture_a_report_and_a_format_that_fail(monkeypatch, capsys):
    def fail(*_, **__):
        raise MemoryError

    for name in ("figures.pictures.save", "report.report_page", "files.interfile.write"):
        monkeypatch.setattr(f"dapsim.scenarios.{name}", fail)
    assert dapsim(f"reconstruct y.npy {QUICK}") == 0
    assert list(read_result("out")["not_written"]) == ["image.png", "report.html"]
    assert dapsim(f"reconstruct y.npy {QUICK} --overwrite --format interfile") == 2
    assert "--format interfile failed" in capsys.readouterr().err
    assert np.load("out/image.npy").sum() == pytest.approx(np.load("y.npy").sum() / 12, rel=0.01)


def test_the_report_has_every_line_that_the_terminal_printed(capsys):
    np.save("a.npy", np.load("y.npy") - 1.0)
    assert (
        dapsim("reconstruct a.npy --penalty none --iterations 3 --clip-negative --check --out out")
        == 0
    )
    *lines, _ = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert [line for line in lines if line not in page_text()] == []
    for words in ("negative counts to 0", "agrees with the reference", "that was asked for"):
        assert words in " ".join(lines)


def test_an_interrupted_volumes_report_tells_of_the_whole_run(monkeypatch):
    """The filmed slice converges and agrees with the reference. The next does neither."""
    solve, began = volume.reconstruct, []

    def staged(*given, **options):
        began.append(1)
        if len(began) == 1:
            return replace(solve(*given, **options), stop_reason="converged", check_error=1e-9)
        result = solve(*given, **options)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while not options["callback"](None):  # until the main thread asks the workers to stop
            time.sleep(0.01)
        return replace(result, objective=np.arange(7.0), check_error=0.25)

    monkeypatch.setattr(host, "cores", lambda: 1)
    monkeypatch.setattr(volume, "reconstruct", staged)
    assert dapsim(f"reconstruct volume.npy {QUICK} --independent-slices") == 130
    text = page_text()
    assert "5 to 7 (interrupted" in text
    assert re.search("DISAGREES.* 0.25 ", text)
    assert "converged" not in text
    assert "agrees" not in text
    assert re.findall(r"(\d): missing", text) == ["2", "3"]
