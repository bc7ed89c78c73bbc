"""The --out folder: nothing is lost, and nothing half-written appears."""

import json

import numpy as np
import pytest

from dapsim import InputError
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
