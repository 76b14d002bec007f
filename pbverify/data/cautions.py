"""Signs in the data that a bound may not hold, or may not mean what the user hopes.

They are only reported. Acting on them would fit the features to the certified rows.
"""

import re
from collections.abc import Iterator

import numpy as np

from pbverify.data.dataset import Dataset, TableColumn, name_key

_MANY_DUPLICATES = 0.05
_LOPSIDED = 0.95
_NEARLY_ALL = 0.98
_VALUES_AT_ONCE = 1_000_000


def cautions(data: Dataset, builtin: bool) -> Iterator[str]:
    """Only a built-in model is known to be scored by its errors on the labels."""
    count, labelled = len(data), data.labelled
    x, y = data.x.values.reshape(count, -1), data.y.reshape(count, -1)
    values, labels = np.unique(y[:, 0] if y.shape[1] == 1 else _hashes(y), return_inverse=True)
    columns = data.x.columns or ()
    yield from _duplicates(x, labels, data.left_out)
    step = _VALUES_AT_ONCE // count + 1
    for first in range(0, len(columns), step):
        block = x[:, first : first + step]
        copying = _copy_label(block, labels) if labelled else _copy_number(block, y[:, 0])
        yield from _columns(columns[first : first + step], block, copying)
    if labelled and builtin:
        yield from _balance(values, np.bincount(labels))


def _columns(columns: tuple[TableColumn, ...], x: np.ndarray, copying: np.ndarray) -> Iterator[str]:
    counting = (x[1:] == x[:-1] + 1).all(axis=0) & (len(x) > 10)
    for j, column in enumerate(columns):
        remedy = f"leave it out with --column '{column.name}=ignore'."
        if _is_identifier(column, x[:, j], counting[j]):
            yield (
                f"The column '{column.name}' has a different value in most rows, as an identifier "
                f"has. It says little about new rows: {remedy}"
            )
        if copying[j]:
            yield (
                f"The column '{column.name}' all but copies the target, so the bound may only say "
                f"that the model can read it. Unless it is known when predicting, {remedy}"
            )


def _balance(labels: np.ndarray, counts: np.ndarray) -> Iterator[str]:
    if _LOPSIDED <= (share := counts.max() / counts.sum()) < 1:
        yield (
            f"{share:.1%} of the rows have one label, so always giving it errs on only "
            f"{1 - share:.1%}. Judge the bound against that."
        )
    if counts.min() == 1 and counts.mean() >= 10:
        yield (
            f"Only one row has the label '{labels[np.argmin(counts)]}'. It counts as a class of "
            "its own, so correct it if it is a slip."
        )


def _hashes(rows: np.ndarray) -> np.ndarray:
    return np.array([hash(row.tobytes()) for row in rows], np.int64)


def _duplicates(x: np.ndarray, labels: np.ndarray, left_out: np.ndarray | None) -> Iterator[str]:
    keys = np.column_stack([_hashes(x), labels, *([] if left_out is None else [left_out])])
    repeats = len(x) - len(np.unique(keys, axis=0))
    if repeats > max(1, _MANY_DUPLICATES * len(x)):
        yield (
            f"{repeats:,} of the {len(x):,} rows are duplicates of others. If they were copied "
            "or oversampled, and did not recur by chance, the rows are not independent and the "
            "bound does not hold. Certify the rows as they were collected."
        )


def _is_identifier(column: TableColumn, values: np.ndarray, counts_up: bool) -> bool:
    if column.categories is not None:
        return len(column.categories) > max(len(values) / 2, 10)
    named = re.search(r"\b(id|index)$", name_key(column.name)) is not None
    whole = named and bool(np.all(values == np.round(values)))
    return counts_up or (whole and len(np.unique(values)) > len(values) / 2)


def _ranks(x: np.ndarray) -> np.ndarray:
    """Each value's place among the different values of its column, with a column to a row."""
    columns = np.ascontiguousarray(np.where(np.isnan(x), np.inf, x).T)
    order = np.argsort(columns, axis=1)
    ordered = np.take_along_axis(columns, order, axis=1)
    ranks = np.zeros(columns.shape, np.int64)
    np.put_along_axis(ranks, order[:, 1:], (ordered[:, 1:] > ordered[:, :-1]).cumsum(axis=1), 1)
    return ranks


def _copy_label(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The columns that have about as few values as the target, and tell nearly every label."""
    classes, ranks = int(labels.max()) + 1, _ranks(x)
    distinct = ranks.max(axis=1) + 1
    allowed = 2 * (1 - _NEARLY_ALL) * (len(x) - np.bincount(labels).max())
    copies = (distinct > 1) & (distinct <= min(2 * classes, len(x) / 4, 2000))
    for j in np.flatnonzero(copies):
        table = np.bincount(ranks[j] * classes + labels, minlength=distinct[j] * classes)
        copies[j] = len(x) - table.reshape(-1, classes).max(axis=1).sum() < allowed
    return copies


def _copy_number(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """By the correlation of ranks, so that a logarithm or other units of it are found too."""
    if y.dtype.kind not in "iuf" or len(y) < 10:
        return np.zeros(x.shape[1], bool)
    columns, (target,) = (r - r.mean(axis=1, keepdims=True) for r in map(_ranks, (x, y[:, None])))
    return abs(columns @ target) > 0.9995 * np.linalg.norm(columns, axis=1) * np.linalg.norm(target)
