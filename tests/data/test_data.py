import gzip

import numpy as np
import pytest

from pbverify import InputError
from pbverify.data.rows import as_rows
from pbverify.data.sources import load_data

IMAGES = np.arange(24, dtype=np.uint8).reshape(6, 2, 2)
LABELS = np.array([0, 7, 3, 5, 9, 1], np.uint8)


def idx(array):
    sizes = b"".join(size.to_bytes(4, "big") for size in array.shape)
    return bytes([0, 0, 8, array.ndim]) + sizes + array.tobytes()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(idx(LABELS))
    return tmp_path


def test_a_folder_is_read_zipped_or_not_with_its_test_files_if_any(folder):
    data = load_data(str(folder))
    np.testing.assert_array_equal(data.train[0], IMAGES.reshape(6, 4) / 255)
    assert data.test is None
    (folder / "t10k-images-idx3-ubyte").write_bytes(idx(IMAGES[:2]))
    (folder / "t10k-labels-idx1-ubyte").write_bytes(idx(LABELS[:2]))
    data = load_data(str(folder), "label >= 5")
    assert (data.train[1].tolist(), data.test[1].tolist()) == ([0, 1, 0, 1, 1, 0], [0, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an IDX file"),
        (idx(LABELS)[:-1], "does not hold"),
        (idx(LABELS) + b"x", "does not hold"),
        (gzip.compress(idx(LABELS), mtime=0)[:-12], "cannot read"),
        (idx(LABELS[:5]), "one label for each"),
        (bytes([0, 0, 8, 2]) + b"\xff" * 8, "declares"),
    ],
)
def test_a_damaged_file_is_named(folder, content, message):
    (folder / "train-labels.idx1-ubyte").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_data(str(folder))


def test_missing_and_ambiguous_files(folder):
    (folder / "other-train-labels-idx1-ubyte").write_bytes(idx(LABELS))
    with pytest.raises(InputError, match="several sets"):
        load_data(str(folder))
    with pytest.raises(InputError, match="Did you mean 'digits'"):
        load_data("digit")


def test_a_normalised_row_depends_on_no_other_row():
    x = np.array([[1.0, 2, 6], [5, 5, 5], [0, 9, 1]])
    together = as_rows((x, [0, 1, 0]), "rows")[0]
    np.testing.assert_allclose(together[0], np.array([-2, -1, 3]) / 14**0.5)
    np.testing.assert_array_equal(together[:2], as_rows((x[:2], [0, 1]), "rows")[0])
    assert not together[1].any()
    assert x[0, 0] == 1


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((3, 2)), "a pair"),
        (([[1], [2]], [0]), "2 rows in X but 1"),
        (([[1], [np.inf]], [0, 1]), "row 1 of X"),
        (([[1], [2, 3]], [0, 1]), "differ in length"),
        (([[1], [2]], [0, None]), "nothing missing"),
        (([["a"]], [0]), "real numbers"),
        (([], []), "at least one row"),
    ],
)
def test_bad_arrays(data, message):
    with pytest.raises(InputError, match=message):
        as_rows(data, "none")


def test_a_file_of_images_finds_its_labels(folder):
    data = load_data(folder / "train-images-idx3-ubyte.gz")
    np.testing.assert_array_equal(data.train[1], LABELS)
    with pytest.raises(InputError, match="no labels"):
        load_data(folder / "train-labels.idx1-ubyte")


def test_an_archive_may_hold_rows_with_test_rows_or_an_array_for_each_column(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, x_train=IMAGES, y_train=LABELS, x_test=IMAGES[:2], y_test=LABELS[:2])
    data = load_data(path, "y == 7")
    np.testing.assert_array_equal(data.train[0], IMAGES / 255)
    assert data.test[1].tolist() == [0, 1]
    np.savez_compressed(path, width=[1.5, 2], height=[3, 4], kind=["a", "b"])
    x, y = load_data(path, "kind").train
    assert (x.tolist(), y.tolist()) == ([[1.5, 3], [2, 4]], ["a", "b"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.array([[{}]]), "y": [0]}, "never loaded"),
        ({"pixels": IMAGES, "y": LABELS}, "it holds pixels, y"),
        ({"X": [[1, np.inf]], "y": [0]}, "row 0 of X .* in column 1"),
    ],
)
def test_bad_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_data(tmp_path / "data.npz")


def test_a_gap_among_text_labels_is_not_a_label():
    with pytest.raises(InputError, match="row 1, counting from 0, holds nan"):
        as_rows(([[1], [2]], ["cat", np.nan]))
