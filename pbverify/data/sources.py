"""Everything that may be given as data, read into a `Dataset`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np

from pbverify.data.arrays import from_named_arrays, from_rows, named_features
from pbverify.data.dataset import Dataset, Features, TableColumn
from pbverify.data.files import read_file
from pbverify.data.idx import read_folder
from pbverify.data.rows import Rows, as_numbers, as_pair
from pbverify.data.target import parse_target
from pbverify.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from pbverify.data.tables.sheet import Sheet

DIGITS = "digits"
KINDS = ("number", "category", "ignore", "decimal-point", "decimal-comma")


class TrainAndTest(NamedTuple):
    train: Rows
    test: Rows | None


def load_data(source: str | os.PathLike[str], target: str | None = None) -> TrainAndTest:
    """The rows `(X, y)` of "digits", a folder or a file, and its test rows if it has any.

    A missing number is NaN, and rows with no target are left out.
    """
    data = read_data(source, target)
    if data.x.has_categories:
        raise InputError(
            f"{source} has categories, whose list must not come from the certified rows. Give the "
            "file itself to certify."
        )
    test = None if data.test is None else (data.test.x.values, data.test.y)
    return TrainAndTest((data.x.values, data.y), test)


def read_data(source: Any, target: Any = None, columns: Any = None, test: Any = None) -> Dataset:
    if not isinstance(target, str | None):
        raise InputError(
            f"target is a column's name or a test such as 'age >= 50', not {target!r}."
        )
    declared = declared_kinds(columns)
    data = _dataset(source, target, declared, None, "data")
    if test is None:
        return data
    marks = {name: kind for name, kind in declared.items() if kind.startswith("decimal")}
    return replace(data, test=_dataset(test, target, marks, data, "test data"))


def read_features(source: Any, columns: tuple[TableColumn, ...] | None) -> Features:
    """New rows for a model. A table's columns are matched by name, and an array's by position."""
    found = open_source(source, columns[0].name if columns else None, "rows")
    if isinstance(found, dict):
        found = named_features(found, source)
    elif is_path(source) and isinstance(found, tuple):
        found = found[0]
    if not _is_sheet(found):
        if any(column.categories is not None for column in columns or ()):
            raise InputError("this model reads categories, so give the rows as a table with names.")
        return Features(as_numbers(found, "the rows"))
    from pbverify.data.tables import examples

    if columns is None:
        return examples.features(found, dict.fromkeys(found.columns, "number"))
    return examples.features_like(found, columns)


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and source != DIGITS


def _dataset(
    source: Any, target: str | None, declared: Mapping[str, str], like: Dataset | None, role: str
) -> Dataset:
    """`like` is the data whose columns test rows must have."""
    source = os.path.expanduser(source) if is_path(source) else source
    if isinstance(source, str) and source == DIGITS:
        from sklearn.datasets import load_digits  # slow to load, and needed only here

        images, labels = load_digits(return_X_y=True)
        data = replace(from_rows((images / 16, labels), None, target), normalize="rows")
    elif is_path(source) and os.path.isdir(source):
        data = from_rows(*read_folder(Path(source)), target)
    elif _is_sheet(found := open_source(source, target and parse_target(target).name, role)):
        from pbverify.data.tables import examples

        return examples.dataset(found, target, declared, like)
    elif isinstance(found, dict):
        data = from_named_arrays(found, source, target)
    else:
        x, y = as_pair(found, role)
        if _is_frame(x) and like is None:
            from pbverify.data.tables import arrow, examples

            sheet = arrow.read_frame(x, f"X of the {role}")
            return examples.paired(sheet, y, target, declared, role)
        given = read_features(x, like.x.columns) if like and like.x.columns else x
        data = from_rows((given, y), None, target, role)
    if declared and like is None:
        raise InputError("columns is for tables, whose columns have names. Leave it out.")
    return data


def open_source(source: Any, wanted: str | None, role: str) -> Any:
    """A sheet for a table, named arrays for an archive, and anything else as it is."""
    if is_path(source):
        if not os.path.exists(source):
            folder, name = os.path.split(source)
            beside = os.listdir(folder or ".") if os.access(f"{folder or '.'}/.", os.R_OK) else []
            raise InputError(
                f"there is no file or folder '{source}'."
                + (did_you_mean(name, [*beside, DIGITS]) or " Give its path from here.")
            )
        found = read_file(Path(source), wanted)
        if not isinstance(found, dict) or {array.ndim for array in found.values()} != {1}:
            return found
        source, role = found, f"file {source}"  # an array for each column
    if not _is_frame(source):
        return source
    from pbverify.data.tables.arrow import read_frame

    return read_frame(source, f"the {role}", wanted)


def _is_frame(source: object) -> bool:
    tabular = hasattr(type(source), "columns") or isinstance(source, Mapping)
    return tabular and not isinstance(source, np.ndarray)


def _is_sheet(found: object) -> "TypeGuard[Sheet]":
    return hasattr(found, "semicolons")


def declared_kinds(columns: Any) -> dict[str, str]:
    if not isinstance(columns, Mapping | None):
        raise InputError(f"columns maps names to kinds, as in {{'id': 'ignore'}}, not {columns!r}.")
    declared = {str(name): str(kind).strip().lower() for name, kind in (columns or {}).items()}
    for name, kind in declared.items():
        if kind not in KINDS:
            raise InputError(
                f"a column's kind is one of {', '.join(KINDS)}, not '{kind}' as for '{name}'."
                + did_you_mean(kind, KINDS)
            )
    return declared
