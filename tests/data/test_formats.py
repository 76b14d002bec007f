"""libsvm, ARFF, workbooks and JSON Lines give the rows of the same table saved as CSV."""

from io import BytesIO

import numpy as np
import pytest
from openpyxl import Workbook

from pbverify import InputError
from pbverify.data.preparation import fit
from pbverify.data.sources import read_data, read_features

CSV = "mean size,site,visits,class\n1.234,north east,0,a\n,west,2.5,b\n0,,1,a\n7,west,0,\n"
ROWS = [
    ["mean size", "site", "visits", "class"],
    [1.234, "north east", 0, "a"],
    [None, "west", 2.5, "b"],
    [0, None, 1, "a"],
    [7, "west", 0, None],
]
HEAD = """% A comment, with commas
@RELATION two words
@attribute 'mean size'\treal [0, 10]
@ATTRIBUTE\tsite{'north east', west}
@attribute visits integer
@attribute class {a,b} % the target

@data
"""
ARFF = HEAD + "1.234,'north east',0,a\n% a remark\n?, west, 2.5, b\n0,?,1,a\n7,west,0,?\n"
NOTES = [["column", "meaning"], ["site", "where"], ["class", "what"], ["visits", "how often"]]
SVM = "+1 1:0.5 3:2 # a remark\n-1 2:-1\n1\n"


def workbook(merged=None, **sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
        if merged:
            sheet.merge_cells(merged)
    book.save(saved := BytesIO())
    return saved.getvalue()


SAVED = {
    "arff": ARFF,
    "sparse arff": HEAD + "{0 1.234}\n{0 ?, 1 west, 2 2.5, 3 b}\n{1 ?, 2 1}\n{0 7,1 west,3 ?}\n",
    "json lines": '{"mean size": 1.234, "site": "north east", "visits": 0, "class": "a"}\n\n'
    '{"class": "b", "site": "west", "visits": "2.5"}\n'
    '{"mean size": 0, "site": null, "visits": 1, "class": "a"}\n{"mean size": 7}\n',
    "workbook": workbook(data=ROWS),
    "a title and a margin": workbook(data=[["Visits"], [], *([None, *row] for row in ROWS)]),
    "several sheets": workbook(notes=NOTES, hidden=ROWS[:3], data=ROWS),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("target", ["class", None])
def test_each_format_gives_the_rows_of_the_csv(read, form, target):
    data, expected = read(SAVED[form], target), read(CSV, target)
    assert (data.digests(), data.x.columns) == (expected.digests(), expected.x.columns)
    np.testing.assert_array_equal(data.x.values, [[1.234, 1, 0], [np.nan, 2, 2.5], [0, 0, 1]])


@pytest.mark.parametrize("target", [None, "label", "1"])
@pytest.mark.parametrize(
    "content", [SVM, "1 1:.5 2:0 3:2\n-1 1:0 2:-1 3:0\n1 1:0 2:0 3:0", "1 0:.5 2:2\n-1 1:-1\n1 1:0"]
)
def test_libsvm_is_numbers_whether_it_omits_entries_or_counts_from_0(read, content, target):
    expected = read("a,b,c,y\n0.5,0,2,1\n0,-1,0,-1\n0,0,0,1\n", "y")
    assert read(content, target).digests() == expected.digests()


def test_the_rows_set_aside_give_a_libsvm_file_its_width(read, tmp_path):
    plain, wider = read(SVM, None), read(SVM + "1 0:1 1:3 9:1\n", None)
    prepared = fit(plain, np.arange(2), "columns", False)
    assert prepared == fit(wider, np.arange(2), "columns", False)
    np.testing.assert_array_equal(prepared.features(wider.x)[:3], prepared.features(plain.x))
    (tmp_path / "table").write_text(SVM)
    (tmp_path / "new").write_text("0 2:4\n")
    assert read_features(tmp_path / "new", prepared.columns).values.tolist() == [[0, 4, 0]]
    assert read_data(tmp_path / "table", test=tmp_path / "new").test.x.values.shape == (1, 3)


def test_times_of_day_are_not_libsvm(read):
    assert read("day at y\n" + "1 09:30 0\n2 10:15 1\n" * 3, "y").x.has_categories
    assert read("y from to\n" + "1 09:30 11:00\n0 10:15 12:00\n" * 3, "y").x.has_categories


def test_arff_says_which_numbers_are_categories_and_may_hold_dates(read):
    head = "@relation r\n@attribute zip {1,2}\n@attribute day date 'yyyy-MM-dd'\n@attribute y {0,1}"
    data = read(f"{head}\n@data\n1,2020-01-01,0\n2,2020-01-02,1\n", "y")
    assert [c.categories for c in data.x.columns] == [("1", "2"), ("2020-01-01", "2020-01-02")]
    assert data.y.tolist() == [0, 1]


def test_the_target_chooses_among_sheets(read):
    book = workbook(old=ROWS[:3], new=ROWS)
    with pytest.raises(InputError, match=r"'old', 'new'.*--target 'old!class'"):
        read(book, "class")
    assert read(book, "new!class == a").y.tolist() == [1, 0, 1]
    assert read(book, "old!class").notes == ("The sheet 'old' is read.",)


def test_a_workbooks_own_numbers_are_not_read_with_the_marks_of_its_text(read):
    data = read(workbook(data=[["a", "b", "y"], [1.234, "0,5", 0], [2, "1.001,5", 1]]), "y")
    assert data.x.values.tolist() == [[1.234, 0.5], [2, 1001.5]]
    data = read(workbook(data=[["a", "b", "y"], ["3.750", "0,5", 0], [2, "1", 1]]), "y")
    assert data.x.values.tolist() == [[3750, 0.5], [2, 1]]


def test_merged_cells_hold_the_value_of_all_their_rows(read):
    assert read(workbook("B3:B4", data=ROWS), "class").x.values[:, 1].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 1:x 2:1\n" + SVM, "line 1, '1 1:x 2:1', as libsvm"),
        ("1,2 1:1 2:1\n3,4 1:0 2:1\n", "line 1.*as libsvm"),
        ("cat 1:1 2:1\ndog 1:0 2:1\n", "line 1.*as libsvm"),
        ("1 2:1 1:1\n", "rising indices"),
        ("1 1:1 900000000:1\n", "the limit"),
        (ARFF.replace("7,west", "7,south"), "as ARFF.*south.*line 13"),
        (ARFF.replace("7,west", "7%"), "as ARFF.*line 13"),
        (ARFF.replace("2.5", "inf"), r"line 11 \(data row 2\), column 'visits'"),
        (ARFF.replace("@data", ""), "no line @data"),
        (HEAD, "no rows"),
        ('{"a": 1, "class": 2}\n{"a": 1,', "line 2, is not one whole JSON"),
        ('{\n "a": [1, 2],\n "class": [0, 1]\n}', "JSON Lines"),
        ('{"a": [1, 2], "class": 0}', "list.*a=ignore"),
        (workbook(data=[[], *ROWS, ["0,25", "west", 1, "a"]]), "line 7.*different decimal marks"),
        ('// a remark\n{"a": 1, "class": 2}\n', "line 1, is not one whole JSON"),
        (workbook(data=[["a title"]]), "no visible sheet"),
        (workbook(data=ROWS)[:-30], "cannot read"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 5\n", "Matrix Market"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_is_named_and_the_file_is_not_read_as_something_else(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, "class")
