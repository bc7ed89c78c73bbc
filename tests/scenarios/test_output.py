"""The --out folder: nothing is lost, and nothing half-written appears."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from dapsim import InputError
from dapsim.scenarios import files
from dapsim.scenarios.output import Output, atomic, read_result


def write(folder, overwrite=False, **arrays):
    with Output(folder, "test", overwrite) as output:
        for name, values in arrays.items():
            output.array(f"{name}.npy", values)
        return output.finish({"a": np.float32(2)}, objective=np.array([1, np.nan]), absent=None)


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_result_is_strict_json(tmp_path):
    record = write(tmp_path, image=[1])
    assert record == json.loads((tmp_path / "result.json").read_text()) == read_result(tmp_path)
    assert (record["format"], record["settings"], record["objective"]) == (1, {"a": 2}, [1, None])
    assert "absent" not in record


def test_an_earlier_result_is_refused_before_any_work(tmp_path):
    write(tmp_path, image=[1])
    with pytest.raises(InputError, match="--overwrite"), Output(tmp_path, "test"):
        pytest.fail("the work began")


def test_overwriting_replaces_the_earlier_result_and_nothing_else(tmp_path):
    write(tmp_path, image=[1], lines=[2])
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, overwrite=True, image=[3])
    assert listing(tmp_path) == ["image.npy", "notes.txt", "result.json"]
    assert np.load(tmp_path / "image.npy") == [3]


def test_overwriting_keeps_what_another_command_wrote(tmp_path):
    write(tmp_path, sinogram=[1])
    with Output(tmp_path, "another", overwrite=True) as output:
        output.finish({})
    assert listing(tmp_path) == ["result.json", "sinogram.npy"]


def test_a_failed_run_changes_nothing(tmp_path):
    write(tmp_path, image=[1])
    for folder in (tmp_path, tmp_path / "new" / "deeper"):
        with pytest.raises(KeyboardInterrupt), Output(folder, "test", overwrite=True) as output:
            output.array("image.npy", [2])
            raise KeyboardInterrupt
    with pytest.raises(ZeroDivisionError), atomic(tmp_path / "image.npy") as draft:
        draft.write_text(f"{draft.write_text('half') / 0}")
    assert listing(tmp_path) == ["image.npy", "result.json"]
    assert np.load(tmp_path / "image.npy") == [1]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_users_file_of_the_same_name_is_set_aside(tmp_path, capsys, overwrite):
    np.save(tmp_path / "image.npy", [1])
    write(tmp_path, overwrite, image=[2])
    assert np.load(tmp_path / "earlier-image.npy") == [1]
    assert "earlier-image.npy" in capsys.readouterr().err


def test_with_no_folder_each_run_gets_a_new_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Output(None, "test") as first, Output(None, "test") as second:
        first.finish({})
        second.finish({})
    assert listing(tmp_path / "results") == ["test", "test-2"]


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="choose another --out"):
        write(tmp_path / "file")


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "result.json").write_text('{"dapsim": "9", "format": 2}')
    with pytest.raises(InputError, match="upgrade"):
        read_result(tmp_path)


def test_a_second_run_in_a_busy_folder_is_refused_and_harms_nothing(tmp_path):
    with Output(tmp_path, "test") as first:
        first.array("image.npy", [1])
        with pytest.raises(InputError, match="another dapsim command is writing"):
            write(tmp_path, overwrite=True, image=[2])
        first.finish({})
    assert listing(tmp_path) == ["image.npy", "result.json"]
    assert np.load(tmp_path / "image.npy") == [1]


def test_runs_that_start_together_each_get_a_default_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda k: write(None, image=k), range(16)))
    found = [np.load(path) for path in Path("results").glob("*/image.npy")]
    assert sorted(found) == list(range(16))
    assert not list(tmp_path.rglob(".*"))


def test_writers_of_one_file_take_turns(tmp_path):
    def count(_):
        with atomic(tmp_path / "count") as draft:
            draft.write_text(str(int((tmp_path / "count").read_text()) + 1))

    (tmp_path / "count").write_text("0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(40)))
    assert listing(tmp_path) == ["count"]
    assert (tmp_path / "count").read_text() == "40"


def test_the_next_run_clears_what_a_killed_one_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = """
from dapsim.scenarios.output import Output, atomic
with Output("out", "test") as chosen, Output(None, "test") as default:
    default.array("half.npy", [1])
    (chosen.folder / "points").mkdir()
    with atomic(chosen.folder / "points" / "a.json") as draft:
        draft.write_text("half")
        print(flush=True)
        input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.readline()
        with pytest.raises(InputError, match="another dapsim command"):
            write("out")
        process.kill()
    assert len([path for path in tmp_path.rglob(".drafts-*") if path.is_dir()]) == 3
    Path("out/.drafts-personal").mkdir()
    write("out")
    write(None)
    assert list(Path().rglob(".*")) == [Path("out/.drafts-personal")]
    assert listing(Path("results")) == ["test"]
    assert listing(Path("results/test")) == ["result.json"]


def test_an_interrupted_run_replaces_no_result(tmp_path, capsys):
    record = write(tmp_path, image=[1])
    for number, name in enumerate(("interrupted", "interrupted-2"), 2):
        with Output(tmp_path, "test", overwrite=True) as output:
            output.array("image.npy", [number])
            output.finish({}, stop_reason="interrupted")
        assert output.folder == tmp_path / name
        assert np.load(output.folder / "image.npy") == [number]
        assert str(output.folder) in capsys.readouterr().err
    assert (read_result(tmp_path), np.load(tmp_path / "image.npy")) == (record, [1])


def write_interfile(folder, value, settings=None, stem="image"):
    with Output(folder, "test", overwrite=True) as output:
        files.write_image(output, stem, np.full((2, 2), value), files.Header(), ["interfile"])
        output.finish(settings or {})


@pytest.mark.parametrize("stem", ["image", "other"])
@pytest.mark.parametrize("name", ["image.npy", "image.hv"])
def test_an_input_is_never_deleted(tmp_path, monkeypatch, name, stem):
    monkeypatch.chdir(tmp_path)
    write_interfile("out", 1.0)
    write_interfile(tmp_path / "out", 2.0, {"maps": [f"out/../out/{name}"]}, stem)
    kept = f"earlier-{name}" if stem == "image" else name
    assert files.read(f"out/{kept}").values.mean() == 1
    assert files.read(f"out/{stem}.hv").values.mean() == 2


def test_headers_still_open_their_own_data_once_it_is_set_aside(tmp_path):
    for value in (1.0, 2.0, 3.0):
        write_interfile(tmp_path, value)
        (tmp_path / "result.json").unlink()
        if value == 1:
            text = (tmp_path / "image.hv").read_text().replace("image.v", r'"C:\scans\IMAGE.V"')
            (tmp_path / "mine.hdr").write_text(text, newline="\r\n")
    names = ("mine.hdr", "earlier-image.hv", "earlier-image-2.hv", "image.hv")
    assert [files.read(tmp_path / name).values.mean() for name in names] == [1, 1, 2, 3]


def test_a_header_may_name_data_in_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_interfile("a", 1.0)
    write_interfile("b", 2.0)
    Path("b/result.json").unlink()
    Path("b/image.hv").write_text(Path("a/image.hv").read_text().replace("image.v", "../a/image.v"))
    write_interfile("b", 3.0)
    assert files.read("b/earlier-image.hv").values.mean() == 1
    write_interfile("a", 4.0, {"image": "b/earlier-image.hv"})
    assert np.fromfile("a/earlier-image.v").mean() == 1


def test_a_file_that_fails_is_named_and_the_rest_are_kept(tmp_path, capsys):
    with Output(tmp_path, "test") as output:
        output.array("image.npy", [1])
        assert output.figures({"image": lambda: 1 / 0}) == {}
        with output.optional("report.html"):
            output.text("report.html", "half")
            raise MemoryError
        record = output.finish({})
    assert listing(tmp_path) == ["image.npy", "result.json"]
    assert list(record["not_written"]) == ["image.png", "report.html"]
    assert "could not write image.png" in capsys.readouterr().err
