import numpy as np
import pytest

from pbverify.data.cautions import cautions
from pbverify.data.preparation import fit
from pbverify.data.sources import read_data, read_features

GENERATOR = np.random.default_rng(0)
TABLE = {"size": GENERATOR.normal(size=100), "y": GENERATOR.integers(2, size=100)}


def test_only_the_rows_set_aside_shape_the_preparation():
    def prepared(size, colour, y):
        table = {"size": [1, 3, 1, 3, size], "colour": [*"rrgb", colour], "y": [0.5, 2.5] * 2 + [y]}
        return fit(read_data(table), np.arange(4), "columns", scale_target=True)

    preparation = prepared(2, "g", 1)
    assert preparation == prepared(1e9, "a", -50)
    assert preparation.targets(np.array([3.5])).tolist() == [1]
    rows = read_features({"colour": ["R", "new"], "Size": [3, 1e300]}, preparation.columns)
    np.testing.assert_allclose(preparation.features(rows) * 2**0.5, [[1, 1], [4, 0]])


@pytest.mark.parametrize(
    ("table", "warning"),
    [
        (TABLE, None),
        ({name: np.tile(cells, 2) for name, cells in TABLE.items()}, "100 of the 200 rows"),
        (TABLE | {"outcome": np.where(TABLE["y"], "yes", "no")}, "'outcome' all but copies"),
        (TABLE | {"y": np.exp(TABLE["size"])}, "'size' all but copies"),
        (TABLE | {"name": [f"patient {i}" for i in range(100)]}, "identifier"),
        (TABLE | {"y": np.arange(100) < 3}, "97.0% of the rows have one label"),
        (TABLE | {"y": ["cat", "dog"] * 49 + ["cat", "dog."]}, "label 'dog.'"),
    ],
)
def test_cautions(table, warning):
    found = list(cautions(read_data(table), builtin=True))
    assert [warning in text for text in found] == [True] * bool(warning)


def test_rows_that_differ_only_in_what_is_left_out_or_merged_are_not_duplicates():
    def warns(*given):
        return "duplicates" in str(list(cautions(read_data(*given), builtin=True)))

    few = {"a": np.arange(100) % 3, "b": TABLE["size"]}
    table, ignored = few | {"y": TABLE["y"]}, {"b": "ignore"}
    assert not warns(table, "y", ignored)
    assert not warns((few, TABLE["y"]), None, ignored)
    assert not warns(table | {"b": [f"case {i}" for i in range(100)]})
    assert not warns(few, "b > 0")
    assert not warns((few["a"][:, None], few["b"]), "y > 0")
    assert warns({name: np.tile(cells, 2) for name, cells in table.items()}, "y", ignored)
