"""A sheet's columns, sorted into features and a target."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbverify.data.arrays import from_rows
from pbverify.data.dataset import Dataset, Features, TableColumn, name_key, unlabelled_note
from pbverify.data.rows import labelled_rows
from pbverify.data.tables.cells import Kinds, Typed, missing_rows, read_columns
from pbverify.data.tables.sheet import USUAL_TARGETS, Sheet, quoted
from pbverify.data.target import Target, looks_like_classes, parse_target
from pbverify.errors import InputError

_LONGEST_LABEL = 1000


def dataset(
    sheet: Sheet, target: str | None, declared: Mapping[str, str], like: Dataset | None
) -> Dataset:
    """`like` is other data, whose columns and kinds these rows must have."""
    goal, kinds = target_and_kinds(sheet, target, declared)
    # Only the user's word makes a label of "?", so this comes before the kinds of `like`.
    gaps = missing_rows(sheet, goal.name, kinds[goal.name])
    if gaps.all():
        raise InputError(f"the target {quoted(goal.name)} is missing in all of {sheet.source}.")
    if like is not None and like.x.columns:
        sheet, marked = _completed(sheet, like.x.columns), kinds
        kinds = {goal.name: "category" if like.y.dtype.kind == "U" else None}
        kinds |= _kinds_of(sheet, like.x.columns)
        kinds |= {name: kind for name in kinds if (kind := marked.get(name))}
    if gaps.any():
        notes = (*sheet.notes, unlabelled_note(gaps.sum()))
        sheet = replace(sheet.only(np.flatnonzero(~gaps)), notes=notes)
    return from_columns(sheet, goal, kinds, read_columns(sheet, kinds))


def target_and_kinds(
    sheet: Sheet, target: str | None, declared: Mapping[str, str]
) -> tuple[Target, Kinds]:
    goal, kinds = _find_target(sheet, target), _kinds(sheet, declared)
    if goal.name not in kinds:
        raise InputError(f"the column {quoted(goal.name)} is the target, so it cannot be ignored.")
    return goal, kinds


def from_columns(sheet: Sheet, goal: Target, kinds: Kinds, typed: dict[str, Typed]) -> Dataset:
    column, values = typed.pop(goal.name)
    y = goal.apply(_targets(sheet, column, values))
    labelled = y.dtype.kind != "f" or (kinds[goal.name] != "number" and looks_like_classes(y))
    y = y.astype(np.int64) if labelled and y.dtype.kind == "f" else y
    left_out = _left_out(sheet, [*typed, *([] if goal.sign else [goal.name])])
    return Dataset(_features(sheet, typed), y, labelled, "columns", None, sheet.notes, left_out)


def paired(
    sheet: Sheet, y: Any, target: str | None, declared: Mapping[str, str], role: str
) -> Dataset:
    """Features from a table, and targets that are given beside it."""
    x = features(sheet, declared)
    data = from_rows((x, y), None, target, role)
    keys = _left_out(sheet, [column.name for column in x.columns or ()])
    if keys is None:
        return data
    keys = labelled_rows((keys, y), role)[0][0]
    if data.left_out is not None:
        keys = keys * len(keys) + data.left_out
    return replace(data, left_out=keys)


def features(sheet: Sheet, declared: Mapping[str, str]) -> Features:
    return _features(sheet, read_columns(sheet, _kinds(sheet, declared)))


def features_like(sheet: Sheet, columns: Sequence[TableColumn]) -> Features:
    """Those columns, in that order and of those kinds, whatever else the sheet has."""
    sheet = _completed(sheet, columns)
    # A model from release 0.1 may have a frame's index among its features.
    index = {c.name: sheet.index[c.name] for c in columns if c.name in sheet.index}
    sheet = replace(sheet, columns=index | sheet.columns)
    return _features(sheet, read_columns(sheet, _kinds_of(sheet, columns)))


def _completed(sheet: Sheet, columns: Sequence[TableColumn]) -> Sheet:
    """A sparse file need not mention the features that are 0 in all of its rows."""
    if not sheet.open_ended:
        return sheet
    absent = [column.name for column in columns if column.name.startswith("feature ")]
    zeros = dict.fromkeys(absent, pa.array(np.zeros(len(sheet))))
    return replace(sheet, columns=zeros | sheet.columns)


def _left_out(sheet: Sheet, kept: Iterable[str]) -> np.ndarray | None:
    """A number for each row, equal for rows that agree in all columns but those kept."""
    others = [sheet.columns[name] for name in sheet.columns.keys() - kept]
    others += [] if sheet.row_labels is None else [sheet.row_labels]
    if not others:
        return None
    numbers: dict[str, int] = {}
    rows = map(repr, zip(*(cells.to_pylist() for cells in others), strict=True))
    return np.array([numbers.setdefault(row, len(numbers)) for row in rows])


def _kinds(sheet: Sheet, declared: Mapping[str, str]) -> Kinds:
    given = {sheet.require(name): kind for name, kind in declared.items()}
    return {name: given.get(name) for name in sheet.columns if given.get(name) != "ignore"}


def _kinds_of(sheet: Sheet, columns: Sequence[TableColumn]) -> Kinds:
    def kind(column: TableColumn) -> str:
        return "number" if column.categories is None else "text" if column.gaps else "category"

    return {sheet.require(column.name): kind(column) for column in columns}


def _features(sheet: Sheet, typed: Mapping[str, Typed]) -> Features:
    if not typed:
        raise InputError(f"{sheet.source} has no column left to predict the target from.")
    columns, values = zip(*typed.values(), strict=True)
    return Features(np.column_stack(values), columns, sheet.open_ended)


def _targets(sheet: Sheet, column: TableColumn, values: np.ndarray) -> np.ndarray:
    if column.categories is None:
        if np.isnan(values).any():
            problem = "the target is not a number. Correct it, or leave the cell empty."
            raise sheet.fault(int(np.argmax(np.isnan(values))), column.name, problem)
        return values
    for index, label in enumerate(column.categories):
        if not 0 < len(label) <= _LONGEST_LABEL:
            raise sheet.fault(
                int(np.argmax(values == index)),
                column.name,
                f"a label has from 1 to {_LONGEST_LABEL:,} characters. Mend or remove the row.",
            )
    numbered = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in column.categories)
    return np.array(column.categories).astype(np.int64 if numbered else str)[values.astype(int)]


def _find_target(sheet: Sheet, target: str | None) -> Target:
    if target is None:
        usual = [name for name in sheet.columns if name_key(name) in USUAL_TARGETS]
        if len(usual) != 1:
            raise InputError(
                f"say which column of {sheet.source} to predict, with --target (target= in "
                f"Python). {sheet.listing()}"
            )
        return Target(usual[0])
    if whole := sheet.find(target):  # a name may itself look like a test
        return Target(whole)
    goal = parse_target(target)
    if sheet.find(goal.name) is None and (holder := _column_holding(sheet, goal.name)):
        raise InputError(
            f"'{target}' is a value in the column {quoted(holder)} of {sheet.source}, not a "
            f"column. Give the target as '{holder}', or as '{holder} == {target}'."
        )
    return Target(sheet.require(goal.name), goal.sign, goal.value)


def _column_holding(sheet: Sheet, word: str) -> str | None:
    for name, cells in sheet.columns.items():
        is_text = cells.type in (pa.string(), pa.large_string()) and not word.isdigit()
        if is_text and pc.any(pc.equal(pc.utf8_lower(cells), word.lower())).as_py():
            return name
    return None
