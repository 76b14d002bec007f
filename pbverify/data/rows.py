"""Arrays from the user, checked and widened to 64 bits."""

from typing import Any

import numpy as np

from pbverify.errors import InputError

Rows = tuple[np.ndarray, np.ndarray]

NORMALIZATIONS = ("none", "rows", "columns")
_ROWS_AT_ONCE = 1024


def as_rows(data: Any, normalize: str = "none", role: str = "data") -> Rows:
    """X may have missing values, as NaN, and y may not."""
    given = as_pair(data, role)
    x, y = as_numbers(given[0], f"X of the {role}"), _array(given[1], f"y of the {role}")
    if len(x) != len(y):
        raise InputError(f"the {role} has {len(x):,} rows in X but {len(y):,} in y.")
    return unit_rows(x) if normalize == "rows" else x, y


def labelled_rows(data: Any, role: str) -> tuple[Rows, int]:
    """The rows that have a target, and the number of those that have none."""
    x, y = as_pair(data, role)
    cells, gaps = _cells(y, f"y of the {role}")
    unlabelled = gaps.reshape(len(gaps), -1).any(axis=1)
    if not unlabelled.any():
        return as_rows(data, role=role), 0
    if unlabelled.all():
        raise InputError(f"y of the {role} is missing in every row.")
    x = as_rows((x, unlabelled), role=role)[0]
    return as_rows((x[~unlabelled], cells[~unlabelled]), role=role), int(unlabelled.sum())


def as_pair(data: Any, role: str) -> tuple[Any, Any]:
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise InputError(
            f"{role} must be a pair (X, y) of arrays with one example to a row, a data frame, or "
            "the path of a file."
        )
    return data[0], data[1]


def as_numbers(given: Any, role: str) -> np.ndarray:
    cells, gaps = _cells(given, role)
    x = _widened(np.where(gaps, 0, cells) if gaps.any() else cells, role)
    if x.dtype.kind not in "biuf":
        raise InputError(f"{role} must be real numbers. Give categories in a data frame.")
    return np.where(gaps, np.nan, x) if gaps.any() else x


def _array(given: Any, role: str) -> np.ndarray:
    cells, gaps = _cells(given, role)
    if gaps.any():
        place = tuple(np.argwhere(gaps)[0])
        raise InputError(
            f"{role} must have nothing missing, but row {place[0]}, counting from 0, holds "
            f"{cells.item(place)!r}. Fill it in, or remove the row."
        )
    return _widened(cells, role)


def _cells(given: Any, role: str) -> tuple[np.ndarray, np.ndarray]:
    """The array, and where in it a value is missing."""
    try:
        cells = np.asarray(given)
        if cells.dtype.kind in "TUS":  # beside text, NumPy would turn a NaN into the label "nan"
            cells = np.asarray(given, object)
    except ValueError:
        raise InputError(f"the rows in {role} differ in length.") from None
    except (TypeError, RuntimeError) as error:  # such as a tensor on another device
        raise InputError(f"cannot read {role} as an array: {error}") from None
    if cells.ndim == 0 or cells.size == 0:
        raise InputError(f"{role} must be an array with at least one row and one value in each.")
    if cells.dtype.kind == "O":
        gaps = np.vectorize(is_missing, [bool])(cells)
    else:
        gaps = np.isnan(cells) if cells.dtype.kind == "f" else np.zeros(cells.shape, bool)
    return cells, gaps | given.mask if np.ma.is_masked(given) else gaps


def _widened(cells: np.ndarray, role: str) -> np.ndarray:
    try:
        array = np.array(cells.tolist()) if cells.dtype.kind == "O" else cells
    except ValueError:
        raise InputError(f"the rows in {role} differ in length.") from None
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "replace")
    if array.dtype.kind not in "biufU":
        raise InputError(f"{role} must hold numbers or text.")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        row, *within = np.argwhere(~np.isfinite(array))[0]
        column = f" in column {', '.join(map(str, within))}" if within else ""
        raise InputError(
            f"row {row} of {role}, counting from 0, is not finite{column}. Mend or remove it."
        )
    # JAX turns narrow integers into float32, even where float64 is enabled.
    wide = {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.int64}.get(array.dtype.kind)
    return array.astype(wide, copy=False) if wide else array


def is_missing(cell: object) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or str(cell) in ("nan", "<NA>", "NaT")


def unit_rows(x: np.ndarray) -> np.ndarray:
    """Each row less its own mean, over its own norm: no row learns anything from another."""
    flat = x.reshape(len(x), -1).astype(float)
    if flat.shape[1] < 2:
        raise InputError("normalising rows of one value would make them all 0. Leave it off.")
    for first in range(0, len(flat), _ROWS_AT_ONCE):
        block = flat[first : first + _ROWS_AT_ONCE]
        block -= block.mean(axis=1, keepdims=True)
        norms = np.linalg.norm(block, axis=1, keepdims=True)
        block /= np.where(norms > 0, norms, 1)
    return flat.reshape(x.shape)
