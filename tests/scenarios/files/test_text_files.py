"""Tables of numbers, as people and programs save them."""

import numpy as np
import pytest

from dapsim import InputError
from dapsim.scenarios.files import read, read_projections

TABLE = np.random.default_rng(0).integers(1, 2000, (7, 6)) / 4
COUNTS = np.random.default_rng(1).poisson(9, (32, 10))
BINS = [f"bin{k}" for k in range(10)]
VIEW = np.arange(32)
ANGLE = 11.25 * VIEW
JITTER = np.random.default_rng(2).normal(0, 0.1, 32)


def text(delimiter=",", before="", label="", after="", mark="."):
    rows = (delimiter.join(f"{value:g}".replace(".", mark) for value in row) for row in TABLE)
    lines = (label.format(k=k, angle=7.5 * k) + row for k, row in enumerate(rows))
    return before + "\n".join(lines) + "\n" + after


@pytest.mark.parametrize(
    "content",
    [
        text(),
        text(", "),
        text("   ", label=" "),
        text("\t", mark=","),
        text(" ", mark=","),
        "\ufeff" + text(";", before="sep=;\n", mark=",").replace("\n", ";;\r\n"),
        text(before="Scan 3, 2024\n\n# counts\nb0,b1,b2,b3,b4,b5\n", after=",,,\nExported today\n"),
        text(before=",0,1,2,3,4,5\n", label="{k},"),
        text(before="0,1,2,3,4,5\n"),
        text(before="angle,1,2,3,4,5,6\n", label="{angle},"),
        text(label=",view {k},"),
        '"' + text('","', mark=",").replace("\n", '"\n"')[:-1],
    ],
)
def test_text_as_people_save_it(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content.encode())
    np.testing.assert_array_equal(read(tmp_path / "a.csv").values, TABLE, strict=True)


def test_three_decimals_throughout_are_decimals(tmp_path):
    np.savetxt(tmp_path / "a.tsv", TABLE + 1, "%.3f", "\t")
    np.testing.assert_array_equal(read(tmp_path / "a.tsv").values, TABLE + 1)


@pytest.mark.parametrize("ramp", [np.arange(42.0).reshape(6, 7), np.hypot(*np.indices((24, 24)))])
def test_a_ramp_is_data_and_not_labels(tmp_path, ramp):
    np.savetxt(tmp_path / "a.txt", ramp)
    np.testing.assert_array_equal(read(tmp_path / "a.txt").values, ramp)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1,2,3\n4,5\n7,8,9\n", "line 2 has 2 values"),
        (b"1,2,3\n4,,6\n7,8,9\n", "line 2, value 2 is empty"),
        (b"1,2O,3\n4,5,6\n7,8,9\n", "line 1, value 2 is '2O'"),
        (b"#DIV/0!,2,3\n4,5,6\n7,8,9\n", "line 1, value 1 is '#DIV/0!'"),
        (b"1.234\t56\n7\t8\n", "decimals or thousands"),
        (b"1.234;56\n7;8\n", "decimals or thousands"),
        (b'"1,234",56\n7,8\n', "decimals or thousands"),
        (b"1.234,5;56\n7;8\n", "thousands separators"),
        (text(after=",".join(map(str, TABLE.sum(axis=0)))).encode(), "total of the others"),
        (text().encode("utf-16"), "UTF-8"),
        (b"no numbers here\n", "no rows of numbers"),
        (b"", "empty"),
    ],
)
def test_text_that_could_be_misread_is_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "a.csv")


def labelled(folder, names, left=(), right=(), counts=COUNTS, comments="", delimiter=","):
    table, header = np.column_stack([*left, counts, *right]), delimiter.join(names)
    np.savetxt(folder / "a.csv", table, "%s", delimiter, header=header, comments=comments)
    return folder / "a.csv"


@pytest.mark.parametrize(
    "labels",
    [
        {"view": VIEW, "angle": ANGLE},
        {"view": VIEW + 1, "time": 20 * VIEW, "angle": -ANGLE},
        {"angle": (ANGLE + 180) % 360},
        {"angle": (ANGLE + 180) % 360 - 180},
        {"angle": np.round(ANGLE)},
        {"angle": np.round((100 - ANGLE / 2) % 360)},
        {"angle": np.round(ANGLE / 3)},
        {"angle": np.round(ANGLE + JITTER, 2)},
        {"Winkel": np.round(np.radians((ANGLE + 90) % 360), 2)},
    ],
)
@pytest.mark.parametrize("headings", ["bins", "numbers", "generic", "none"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_columns_of_labels_are_never_bins(tmp_path, labels, headings, side):
    bins = BINS if headings == "bins" else [str(k) for k in range(10)]
    names = [*labels, *bins] if side == "left" else [*bins, *labels]
    names = {"generic": [f"V{k}" for k in range(len(names))], "none": []}.get(headings, names)
    found = read_projections(labelled(tmp_path, names, **{side: labels.values()}))
    np.testing.assert_array_equal(found.values, COUNTS)
    assert sum("as labels" in note for note in found.header.notes) == len(labels)


@pytest.mark.parametrize("style", [{}, {"comments": "# "}, {"comments": "#", "delimiter": " "}])
def test_a_heading_tells_a_label_that_does_not_count(tmp_path, style):
    path = labelled(tmp_path, ["head", *BINS, "Radius(mm)"], [VIEW // 16], [150 + JITTER], **style)
    np.testing.assert_array_equal(read(path).values, COUNTS)


@pytest.mark.parametrize("order", [np.arange(10)[::-1], np.roll(range(10), 1)])
def test_columns_follow_the_numbers_in_their_headings(tmp_path, order):
    path = labelled(tmp_path, [*np.take(BINS, order), "angle"], (), [ANGLE], COUNTS[:, order])
    np.testing.assert_array_equal(read(path).values, COUNTS)


def test_a_bin_is_data_however_evenly_it_rises(tmp_path):
    assert read(labelled(tmp_path, [*BINS, "bin10"], [VIEW])).values.shape == (32, 11)


def test_rows_of_labels_are_never_views(tmp_path):
    np.savetxt(tmp_path / "a.txt", [VIEW, np.round(ANGLE + 180) % 360, *COUNTS.T])
    found = read_projections(tmp_path / "a.txt", axes="bin,view")
    np.testing.assert_array_equal(found.values, COUNTS)


def test_noise_is_never_labels(tmp_path):
    rng = np.random.default_rng(3)
    for views, mean in zip(rng.integers(5, 40, 150), 10 ** rng.uniform(-1, 2.5, 150), strict=True):
        counts = rng.poisson(mean, (views, 12))
        np.testing.assert_array_equal(read(labelled(tmp_path, [], counts=counts)).values, counts)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"names": [*BINS, "bin10"]}, r"column 11 \('bin10'\) is blank"),
        ({"names": [*BINS, "bin10"], "right": [[""] * 32]}, "'bin10'. is blank"),
        ({"names": [*BINS, "bin10"], "left": [[""] * 32]}, "'bin0'. is blank"),
        ({"names": [*"abcdefghijk"]}, "'k'. is blank"),
        ({"names": [], "right": [["n/a"] * 32]}, "value 11 is 'n/a'"),
        ({"names": [*BINS, "gain"], "right": [JITTER]}, "'gain'. is not named like the others"),
        ({"names": ["view", "angle", *BINS], "left": [VIEW, ANGLE**1.1]}, "'angle'.*evenly"),
        ({"names": ["angle", *BINS], "left": [4 * ANGLE % 360]}, "through one scan"),
        ({"names": ["view", *BINS], "left": [VIEW[::-1]]}, "sort the rows"),
        ({"names": [*BINS[:4], *BINS[5:], "bin10"]}, "missing or repeated after 'bin3'"),
        ({"names": [], "left": [ANGLE + 11.25 * (VIEW > 9)]}, "any that are missing"),
        ({"names": [], "left": [ANGLE.reshape(2, 16).T.ravel()]}, "sort the rows"),
    ],
)
def test_a_doubtful_column_is_refused_by_name(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        read(labelled(tmp_path, **table))
