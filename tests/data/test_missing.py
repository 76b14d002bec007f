"""Missing values are data, and only the rows set aside decide what is made of them."""

import json

import numpy as np
import pandas as pd
import pytest

from pbverify import InputError
from pbverify.data.preparation import Preparation, fit, rows_to_set_aside
from pbverify.data.sources import read_data, read_features

NAN = np.nan
FRAME = pd.DataFrame(
    {
        "size": [1, 3, NAN, 1, 3, NAN, 5],
        "mass": [2, 2, 3, 4, 4, NAN, 1],
        "colour": ["red", "red", None, None, "blue", None, "red"],
        "diagnosis": ["a", "b", "a", "b", "a", "b", None],
    }
)
ASIDE = np.arange(5)


def prepare(data, normalize="columns", **options):
    return fit(data, ASIDE, normalize, scale_target=False, **options)


@pytest.mark.parametrize("marker", ["", "?", "NA", "n/a", "nan", "NULL", r"\N", "#N/A", "."])
def test_every_marker_gives_the_rows_of_the_frame(read, marker):
    data = read(FRAME.to_csv(index=False, na_rep=marker))
    np.testing.assert_array_equal(data.x.values[:, 0], FRAME["size"][:6])
    assert data.x.columns[2].categories == ("", "blue", "red")
    assert data.digests() == read_data(FRAME, "diagnosis").digests()
    assert data.notes == (
        "1 row has no target and is left out, so the bound is about labelled rows only.",
    )


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.convert_dtypes(),
        FRAME.astype(object),
        FRAME.astype({"colour": "category", "diagnosis": "category"}),
        FRAME.to_dict("list"),
        FRAME.assign(size=[1, 3, "None", 1, "3", -NAN, 5]),
    ],
)
def test_every_kind_of_frame_gives_the_same_gaps(frame):
    expected = read_data(FRAME, "diagnosis").digests()
    assert read_data(frame, "diagnosis").digests() == expected


def test_arrays_with_gaps_are_read_as_the_table_is():
    x, y = FRAME[["size", "mass"]].to_numpy(), FRAME["diagnosis"]
    table = read_data(FRAME, "diagnosis", {"colour": "ignore"})
    masked = np.ma.array(np.nan_to_num(x), mask=np.isnan(x))
    for given in (x, np.where(np.isnan(x), None, x), masked, FRAME[["size", "mass"]]):
        data = read_data((given, y))
        assert (data.digests(), data.notes) == (table.digests(), table.notes)
        np.testing.assert_array_equal(
            prepare(data).features(data.x), prepare(table).features(table.x)
        )


def test_numbers_are_filled_and_marked_and_missing_is_a_category():
    data = read_data(FRAME, "diagnosis")
    prepared = prepare(data)
    x = prepared.features(data.x) * 3**0.5
    assert x.shape[1:] == prepared.prepared_shape == (5,)
    # size, mass, no colour, red, no size. No mass is missing in the rows set aside.
    np.testing.assert_allclose(x[[2, 5]], [[0, 0, 1, 0, 1]] * 2, atol=1e-15)
    np.testing.assert_allclose(x[0], [-1, -(1.25**0.5), 0, 1, 0])
    assert prepared.gap_notes(data.x) == [
        "3 missing numbers filled with the column's mean on the rows set aside",
        "an indicator for gaps in column size, as in the rows set aside",
        "missing is a category in column colour",
    ]
    stored = Preparation.from_dict(json.loads(json.dumps(prepared.to_dict())))
    assert stored == prepared
    new = read_features({"size": ["?"], "mass": [None], "colour": ["n/a"]}, stored.columns)
    np.testing.assert_allclose(stored.features(new)[0] * 3**0.5, x[5])


@pytest.mark.parametrize("normalize", ["columns", "rows", "none"])
@pytest.mark.parametrize("kept", [["size", "mass"], ["size", "mass", "colour"]])
def test_a_gap_in_a_certified_row_changes_nothing_for_the_others(normalize, kept):
    whole = FRAME.fillna({"size": 2, "mass": 7, "colour": "blue", "diagnosis": "a"})
    holed = whole.copy()
    holed.loc[6, kept] = None
    one, other = (read_data((frame[kept], frame["diagnosis"])) for frame in (whole, holed))
    assert rows_to_set_aside(one, normalize) == rows_to_set_aside(other, normalize)
    prepared = prepare(one, normalize)
    assert prepared == prepare(other, normalize)
    assert "gaps" not in json.dumps(prepared.to_dict())
    np.testing.assert_array_equal(prepared.features(one.x)[:6], prepared.features(other.x)[:6])
    assert np.isfinite(prepared.features(other.x)).all()


def test_a_model_of_fixed_width_gets_no_indicator():
    data = read_data(FRAME, "diagnosis", {"colour": "ignore"})
    prepared = prepare(data, "none", fixed_width=True)
    assert prepared.features(data.x)[2].tolist() == [0, 3]
    assert prepared.gap_notes(data.x) == ["3 missing numbers filled with 0"]


@pytest.mark.filterwarnings("error")
def test_a_column_may_be_empty_in_all_the_rows_set_aside(read):
    data = read("1,a,\n2,b,\n" * 150 + "3,a,2\n", "2")
    assert prepare(data).features(data.x)[-2:, 1:].tolist() == [[0, 1 / 2**0.5], [2 / 2**0.5, 0]]


def test_na_in_quotation_marks_is_a_word_among_words_and_a_gap_among_numbers(read):
    table = 'n,country,y\n"NA","NA","NA"\n2,NA,EU\n3,"DE",NA\n4,"a ""NA"" b",EU\n'
    data = read(table, "y")
    assert data.x.columns[1].categories == ("", 'a "NA" b', "NA")
    np.testing.assert_array_equal(data.x.values, [[NAN, 2], [2, 0], [4, 1]])
    assert data.y.tolist() == ["NA", "EU", "EU"]
    frame = {"n": [None, 2, 4], "country": ["NA", None, 'a "NA" b'], "y": data.y}
    assert read_data(frame).digests() == data.digests()


def test_a_quoted_word_within_a_cell_stays_as_written(read):
    data = read('said,y\nsay "NA" x,a\nsay "NA",b\n  "NA",a\n', "y")
    assert data.x.columns[0].categories == ("NA", 'say "NA"', 'say "NA" x')


def test_declared_categories_are_taken_as_written(read):
    data = read("code,y\nNA,?\n?,a\n,a\nDE,\n", "y", code="category", y="category")
    assert (data.x.columns[0].categories, data.y.tolist()) == (("", "?", "NA"), ["?", "a", "a"])


def test_a_target_that_is_always_missing_is_refused(read):
    with pytest.raises(InputError, match="missing in all"):
        read("a,y\n1,?\n2,\n", "y")
    with pytest.raises(InputError, match="missing in every row"):
        read_data(([[1], [2]], [NAN, NAN]))
