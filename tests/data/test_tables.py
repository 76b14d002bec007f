"""A table gives the same rows however it was saved, or a message that says where it is wrong."""

import bz2
import gzip
import lzma
import shlex

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pbverify import InputError
from pbverify.data import dataset, files
from pbverify.data.sources import read_data
from pbverify.data.tables import text_columns

FRAME = pd.DataFrame(
    {
        "mean area": [1001.5, 0.25, -3.0, 1326.0, 12.125, 7.0],
        "visits": [1, 2, 3, 1, 2, 1200],
        "site": ["São Paulo", "north, east", "São Paulo", "west", "west", "north, east"],
        "smoker": [True, False, False, True, True, False],
        "diagnosis": ["benign", "malignant"] * 3,
    }
)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
GERMAN = FRAME.to_csv(index=False, lineterminator="\n", sep=";", decimal=",")
VALUES = [
    [1001.5, 1, 1, 1],
    [0.25, 2, 0, 0],
    [-3, 3, 1, 0],
    [1326, 1, 2, 1],
    [12.125, 2, 2, 1],
    [7, 1200, 0, 0],
]
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "points between thousands": GERMAN.replace("1001", "1.001").replace("1200", "1.200"),
    "commas between thousands": CLEAN.replace("1001.5", '"1,001.5"').replace("1200", '"1,200"'),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "tabs and decimal commas": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "spaces": FRAME.to_csv(index=False, sep=" "),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "an index": FRAME.to_csv(),
    "a mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "a title": f"Cells, by site\nExported,today\n\n{CLEAN}",
    "a padded title": f"Cells;;;;\n;;;;\n{GERMAN}",
    "a line for Excel": f"sep=;\n{GERMAN}",
    "comments": f"# by hand\n{CLEAN}# the end\n",
    "blank rows": CLEAN.replace("\n", "\n\n , ,,,\n"),
    "stray spaces": GERMAN.replace(";", " ; ").replace("\n", "\N{NO-BREAK SPACE}\n"),
    "a separator at each end": CLEAN.replace("\n", ",\n"),
    "typography": CLEAN.replace("-3", "−3").replace("True", "TRUE").replace("ã", "a\u0303"),
    "capitals": CLEAN.replace("diagnosis", " DIAGNOSIS"),
    "parquet": FRAME.to_parquet(),
    "parquet with an index": FRAME.set_axis([9, 2, 4, 1, 0, 3]).to_parquet(),
    "parquet with a named index": FRAME.set_axis(pd.Index([*"uvwxyz"], name="who")).to_parquet(),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "R's write.table": FRAME.set_axis([*"uvwxyz"]).to_csv(sep=" ", quoting=2, index_label=False),
    "json lines": FRAME.to_json(orient="records", lines=True),
}


def assert_is_the_frame(data):
    assert data.x.values.tolist() == VALUES
    assert data.x.columns[2].categories == ("north, east", "São Paulo", "west")
    assert data.y.tolist() == ["benign", "malignant"] * 3
    assert data.digests() == read_data(FRAME, "diagnosis").digests()


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_rows(read, form):
    assert_is_the_frame(read(SAVED[form], "Diagnosis"))


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.astype({"site": "category"}),
        FRAME.astype(object),
        pa.table(FRAME.astype({"site": "category"})),
        dict(FRAME),
    ],
)
def test_every_kind_of_frame_gives_the_same_rows(frame):
    assert_is_the_frame(read_data(frame, "diagnosis"))


def test_a_frame_in_a_pair_is_taken_as_it_is_unless_it_has_categories():
    assert_is_the_frame(read_data((FRAME.drop(columns="diagnosis"), FRAME["diagnosis"])))
    assert read_data((FRAME[["visits", "site"]], FRAME["diagnosis"])).normalize == "columns"
    assert read_data((FRAME[["visits", "smoker"]], FRAME["diagnosis"])).normalize == "none"


def test_what_is_left_out_is_said(read):
    notes = read(f"Cells\n{FRAME.to_csv()}").notes
    assert ["line 2" in notes[0], "row labels" in notes[1]] == [True, True]


@pytest.mark.parametrize("label", ["7", "a cat"])
def test_a_first_row_of_data_is_not_taken_for_a_header(read, label):
    data = read(f"1.5,2,{label}\n2.5,3,{label}\n3.5,4,{label}\n", "3")
    assert data.x.values[:, 0].tolist() == [1.5, 2.5, 3.5]


@pytest.mark.parametrize("header", ["0,1,2,y", "2019,2020,2021,y", "# a,b,c,y"])
def test_a_header_may_hold_numbers(read, header):
    assert read(f"{header}\n5,6,7,0\n8,9,1,1\n", "y").x.values.tolist() == [[5, 6, 7], [8, 9, 1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("T\n\n" + CLEAN.replace("0.25", "x"), r"line 5 \(data row 2\), column 'mean area'"),
        (CLEAN.replace("benign", "", 1).replace("0.25", "x"), r"line 3 \(data row 2\)"),
        (FRAME.replace(0.25, np.inf).to_parquet(), "row 1, counting from 0, column 'mean area'"),
        (CLEAN.replace("0.25", "-inf"), "line 3.*'mean area'.*not finite"),
        (CLEAN.replace("0.25", "1e999"), "line 3.*'mean area'.*not finite"),
        (CLEAN.replace("0.25", "O.25"), "line 3.*'O.25' is not a number.*'mean area=category'"),
        (CLEAN.replace("0.25", "0,25"), "line 3.*6 cells for 5 columns"),
        (CLEAN.replace("0.25,", ""), "line 3"),
        (CLEAN + "1,2\n", "line 8.*2 cells for 5 columns"),
        (CLEAN + '1,2,"west,True,benign\n3,4,west,True,benign\n', "line 8.*never closed"),
        (CLEAN + "Total,1209,west,True,benign\n", "line 8.*summary"),
        (CLEAN + CLEAN, "line 8.*'mean area' is not a number"),
        (GERMAN.replace("0,25", "0.25"), "line 3.*different decimal marks"),
        ("a;diagnosis\n1,234;x\n5;y\n", "line 2.*could be 1.234 or 1234"),
        ("a;diagnosis\n1.234;x\n5;y\n", "line 2.*could be 1.234 or 1234"),
        (CLEAN + "1,2,west,True,Benign\n", "line 8.*letter case"),
        ("a,diagnosis\n" + "1,x\n2,y\n" * 10 + "10³,x\n", "line 22"),
        ("a,diagnosis\n" + "".join(f"{i} mm,x\n" for i in range(20)), "line 2.*a unit"),
        ("1,,3\n4,5,6\n7,8,9\n", "no column 'diagnosis'.*no header"),
        (CLEAN.replace("visits", "site"), "two columns named 'site'"),
        (CLEAN.replace("diagnosis", "diagnose"), "Did you mean 'diagnose'"),
        (CLEAN.splitlines()[0], "no rows"),
        (" \n", "is empty"),
        ("a\n1\n2\n", "one column"),
        ('[{"a": 1, "diagnosis": 2}]', "JSON"),
        (b"\x89PNG\0\1" * 9, "not text"),
        (b"\xd0\xcf\x11\xe0", "Excel"),
        (FRAME.to_parquet()[:-9], "as Parquet"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot unpack"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_is_named_with_its_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_separator_inside_every_row_is_not_the_tables(read):
    for target in ("y", None):
        data = read("n,tags,y\n1,a;b,0\n2,b;c,1\n3,a;b,0\n", target)
        assert data.x.columns[1].categories == ("a;b", "b;c")


def test_a_short_row_is_refused_even_where_the_last_column_is_ignored(read):
    with pytest.raises(InputError, match=r"line 3.*3 cells for 4"):
        read("a,b,y,note\n1,2,0,7\n3,1,7\n4,5,1,7\n", "y", note="ignore")


def test_a_label_given_as_the_target_does_not_turn_its_row_into_the_header(read):
    with pytest.raises(InputError, match="'diagnosis == benign'"):
        read(CLEAN, "benign")


def test_columns_can_be_declared(read):
    data = read(CLEAN.replace("west", ""), site="category", Visits="category", smoker="ignore")
    assert [column.categories for column in data.x.columns] == [
        None,
        ("1", "1200", "2", "3"),
        ("", "north, east", "São Paulo"),
    ]
    with pytest.raises(InputError, match="Did you mean 'ignore'"):
        read(CLEAN, site="ignored")


@pytest.mark.parametrize(
    ("target", "y"),
    [
        ("diagnosis = BENIGN", [1, 0, 1, 0, 1, 0]),
        ("smoker != True", [0, 1, 1, 0, 0, 1]),
        ("Mean_area >= 12.125", [1, 0, 0, 1, 1, 0]),
    ],
)
def test_a_test_splits_the_rows_and_its_column_is_no_feature(read, target, y):
    data = read(CLEAN, target)
    assert (data.y.tolist(), len(data.x.columns)) == (y, 4)


def test_whole_numbers_are_classes_only_where_they_look_like_them():
    def labelled(values, **columns):
        return read_data({"x": np.arange(len(values)), "y": values}, None, columns).labelled

    assert labelled(np.arange(300) % 5)
    assert labelled(np.arange(300) % 30)
    assert not labelled(np.arange(300) % 5, y="number")
    assert not labelled(25 + np.arange(300) % 200)
    assert labelled(25 + np.arange(300) % 200, y="category")


def test_sizes_past_the_limits_are_refused(read, monkeypatch, tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(dataset.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="512 MiB"):
        read_data(tmp_path / "huge.csv")
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10_000)
    with pytest.raises(InputError, match="the limit"):
        read(gzip.compress(CLEAN.encode() * 100))
    monkeypatch.setattr(dataset, "MAX_VALUES", 29)
    for content in (CLEAN, FRAME.to_parquet()):
        with pytest.raises(InputError, match="more than 29 values"):
            read(content)


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ("1.5", "1,2,3,4,a"),
        ("1.5,2", "1,2,3,4,a"),
        ("ann,2", "bob,2,3,4,a"),
        ("x,s", "x,s,n,t,p"),
    ],
)
def test_a_short_first_row_is_not_a_title(read, first, rest):
    with pytest.raises(InputError, match=r"line 1 .* cells for 5 columns"):
        read(f"{first}\n" + f"{rest}\n" * 5, "5")
    assert len(read("Survey of 2020, part 2\n" + f"{rest}\n" * 5, "5")) == 5


def test_a_slip_in_the_first_row_does_not_make_it_a_header(read):
    with pytest.raises(InputError, match=r"line 1 .*'about 6' is not a number"):
        read("about 6,1,1,0\n" + "5,2,1,1\n" * 3, "4")


def test_columns_aligned_by_spaces_and_tabs(read):
    data = read(' 18.0   8   307.0\t"ford torino"\n  9.5   4    97.0\t"fiat 128"\n' * 3, "4")
    assert data.x.values[:2].tolist() == [[18, 8, 307], [9.5, 4, 97]]


def test_all_doubts_are_raised_at_once_with_flags_that_settle_them(read):
    rows = "".join(f"{i};{i} mm;1,{i:03};red;{i % 2}\n" for i in range(20))
    table = f"owner's code;size;mass;colour;y\n{rows}B7;1 mm;2;Red;0\n"
    with pytest.raises(InputError, match="4 columns") as raised:
        read(table, "y")
    flags = shlex.split(str(raised.value).partition("or give ")[2].partition(" (columns=")[0])
    assert flags[::2] == ["--column"] * 4
    kinds = dict(flag.split("=") for flag in flags[1::2])
    assert read(table, "y", **kinds).x.values[5, 2] == 1.005
    assert read(table, "y", **kinds | {"mass": "decimal-point"}).x.values[5, 2] == 1005


def test_a_wide_table_is_parsed_in_blocks_of_columns(read, monkeypatch):
    blocks, readings = [], text_columns.readings
    monkeypatch.setattr(text_columns, "CELLS_AT_ONCE", 1000)
    monkeypatch.setattr(text_columns, "readings", lambda c: blocks.append(c) or readings(c))
    values = np.random.default_rng(0).normal(size=(4, 600))
    data = read(pd.DataFrame(values).to_csv(index=False), "599")
    np.testing.assert_array_equal(np.c_[data.x.values, data.y], values)
    assert len(blocks) <= 4


def test_the_index_of_a_parquet_file_may_be_the_target(read):
    assert_is_the_frame(read(FRAME.set_index("diagnosis").to_parquet()))
