"""`Preparation`: the fixed map from a row as given to the numbers that a model sees.

Whatever in it depends on data is fitted to rows set aside. It then acts on each row alone, and
it is defined for a gap in any column, so no other row can change the model's width or its loss.
"""

from dataclasses import dataclass, replace
from math import sqrt
from typing import Any

import numpy as np

from pbverify.data.dataset import FIRST_SPARSE, Dataset, Features, TableColumn, check_size, name_key
from pbverify.data.missing import MISSING
from pbverify.data.rows import unit_rows
from pbverify.errors import InputError

CLIP = 4.0  # standard deviations; one wild value would otherwise force a tiny step size
MOST_CATEGORIES = 100
_NAMED = 6
_TARGET_UNIT = 2.0  # standard deviations: the error at which the squared loss reaches its cap


@dataclass(frozen=True)
class Preparation:
    normalize: str
    shape: tuple[int, ...]  # of one row
    columns: tuple[TableColumn, ...] | None = None  # with the categories that get an indicator
    centres: tuple[float, ...] = ()  # of each column of numbers
    spreads: tuple[float, ...] = ()
    target_centre: float = 0.0
    target_unit: float = 1.0
    gaps: tuple[int, ...] = ()  # the columns of numbers that get an indicator of a missing value

    @property
    def prepared_shape(self) -> tuple[int, ...]:
        """The shape of one row as the model sees it."""
        if len(self.shape) != 1:
            return self.shape
        lists = [c.categories for c in self.columns or () if c.categories is not None]
        return (self.shape[0] - len(lists) + sum(map(len, lists)) + len(self.gaps),)

    def features(self, given: Features) -> np.ndarray:
        if given.open_ended and self.columns:
            given = _only(given, self.columns)
        x = given.values
        if x.shape[1:] != self.shape:
            raise InputError(
                f"a row must have the same shape as a row of the data, {self.shape}, not "
                f"{x.shape[1:]}. Give one example to a row."
            )
        lists = [column.categories for column in self.columns or ()]
        indicators = [
            _indicators(x[:, j], column.categories or (), kept)
            for j, (column, kept) in enumerate(zip(given.columns or (), lists, strict=False))
            if kept is not None
        ]
        if indicators:
            x = x[:, [kept is None for kept in lists]]
        missing = np.isnan(x)
        indicators += [missing[:, self.gaps]] if self.gaps else []
        if self.normalize == "columns":
            with np.errstate(over="ignore"):
                scores = (x.reshape(len(x), len(self.centres)) - self.centres) / self.spreads
            x = np.clip(scores, -CLIP, CLIP).reshape(x.shape)
        if missing.any():
            x = np.where(missing, 0.0, x)  # which is the mean, in a standardised column
        if indicators:
            x = np.hstack([x, *indicators])
        if self.normalize == "columns":
            x = x / sqrt(np.prod(self.shape))  # rows of about unit norm
        return unit_rows(x) if self.normalize == "rows" else x

    def targets(self, y: np.ndarray) -> np.ndarray:
        unscaled = (self.target_centre, self.target_unit) == (0, 1)
        return y if unscaled else (y - self.target_centre) / self.target_unit

    def gap_notes(self, given: Features) -> list[str]:
        """For the certificate: what was done about the missing values in these rows."""
        notes = []
        if count := int(np.count_nonzero(np.isnan(given.values))):
            fill = "the column's mean on the rows set aside" if self.normalize == "columns" else "0"
            notes.append(f"{count:,} missing number{'s' * (count > 1)} filled with {fill}")
        if self.gaps:
            names = [c.name for c in self.columns or () if c.categories is None]
            marked = [names[j] if names else str(j) for j in self.gaps]
            notes.append(f"an indicator for gaps in {_some(marked)}, as in the rows set aside")
        if texts := [c.name for c in given.columns or () if c.gaps and "" in (c.categories or ())]:
            notes.append(f"missing is a category in {_some(texts)}")
        return notes

    def to_dict(self) -> dict[str, Any]:
        """`gaps` is written only where there are some, so that older records compare equal."""
        columns = None if self.columns is None else [column.to_dict() for column in self.columns]
        stored = vars(self) | {"columns": columns}
        return {key: value for key, value in stored.items() if key != "gaps" or value}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Preparation":
        columns = stored["columns"] and tuple(map(TableColumn.from_dict, stored["columns"]))
        tuples: dict[str, Any] = {
            key: tuple(stored[key]) for key in ("shape", "centres", "spreads")
        } | {"gaps": tuple(stored.get("gaps", ()))}
        return replace(cls(**stored | tuples), columns=columns)


def rows_to_set_aside(data: Dataset, normalize: str) -> int:
    """A tenth of the rows, within limits, or none where nothing is fitted.

    Gaps play no part in this: one in a certified row must not change how the others are treated.
    """
    if normalize != "columns" and not data.x.has_categories:
        return 0
    if len(data) < 6:
        raise InputError(
            f"{len(data)} rows are too few: some must be set aside to scale the columns and list "
            "the categories. Give at least 6; a useful bound takes hundreds."
        )
    return min(max(len(data) // 10, 30), len(data) // 3, 5000)


def fit(
    data: Dataset, aside: np.ndarray, normalize: str, scale_target: bool, fixed_width: bool = False
) -> Preparation:
    """Only the rows `aside` are read. A model of `fixed_width` gets the columns as they are."""
    seen = replace(data.x, values=data.x.values[aside])
    if seen.open_ended and len(aside) and not fixed_width:
        seen = _only(seen, _spanned(seen))
    x, columns = seen.values, seen.columns
    if seen.has_categories and columns:
        columns = tuple(_common(column, x[:, j]) for j, column in enumerate(columns))
        x = x[:, [column.categories is None for column in columns]]
    gaps = [] if fixed_width or x.ndim != 2 else np.flatnonzero(np.isnan(x).any(axis=0)).tolist()
    plain = Preparation(normalize, seen.values.shape[1:], columns, gaps=tuple(gaps))
    if seen.has_categories:
        width = plain.prepared_shape[0]
        check_size("the table, with a column for each category,", width * len(data))
        if not width:
            raise InputError(
                "no column holds numbers, and no category recurs in the rows set aside, so there "
                "is nothing to learn from. Add rows, or columns of numbers."
            )
    if normalize != "columns":
        return plain
    centres, spreads = _moments(x.reshape(len(x), x.size // len(x)))
    scaled = replace(plain, centres=tuple(centres.tolist()), spreads=tuple(spreads.tolist()))
    if not scale_target:
        return scaled
    centre, spread = _moments(data.y[aside].astype(float).reshape(-1, 1))
    unit = _TARGET_UNIT * float(spread[0])
    return replace(scaled, target_centre=float(centre[0]), target_unit=unit)


def _moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of each column. One that is constant takes its own size."""
    x = np.where(np.isnan(x).all(axis=0), 0.0, x)
    largest = np.nanmax(abs(x), axis=0, initial=0)
    size = np.where(largest > 0, largest, 1.0)
    units = x / size  # whose squares cannot overflow
    spreads = np.nanstd(units, axis=0) * size
    return np.nanmean(units, axis=0) * size, np.where(spreads > 0, spreads, size)


def _spanned(seen: Features) -> tuple[TableColumn, ...]:
    """The columns up to the last that these rows use. Index 0 counts only if they use it."""
    columns = seen.columns or ()
    used = [j for j, c in enumerate(columns) if c.categories or seen.values[:, j].any()]
    if not used:
        raise InputError("every feature is 0 in the rows set aside. Add rows, or other features.")
    return columns[int(used[0] > 0 and columns[0].name == FIRST_SPARSE) : used[-1] + 1]


def _only(given: Features, columns: tuple[TableColumn, ...]) -> Features:
    names = {column.name for column in columns}
    kept = {j: column for j, column in enumerate(given.columns or ()) if column.name in names}
    return Features(given.values[:, list(kept)], tuple(kept.values()))


def _some(names: list[str]) -> str:
    others = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return f"column{'s' * (len(names) > 1)} {', '.join(names[:_NAMED])}{others}"


def _common(column: TableColumn, indices: np.ndarray) -> TableColumn:
    """The categories that recur. A list that the other rows had shaped would void the bound."""
    if column.categories is None:
        return column
    seen, counts = np.unique(indices.astype(int), return_counts=True)
    commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_CATEGORIES])
    kept = tuple(column.categories[seen[i]] for i in commonest if counts[i] > 1)
    return TableColumn(column.name, kept, column.gaps and any(map(MISSING.fullmatch, kept)))


def _indicators(indices: np.ndarray, listed: tuple[str, ...], kept: tuple[str, ...]) -> np.ndarray:
    """A column for each category kept. Any other category is 0 in all of them."""
    position = {name_key(category): index for index, category in enumerate(kept)}
    position |= {category: index for index, category in enumerate(kept)}
    found = [position.get(name, position.get(name_key(name), -1)) for name in listed]
    codes = np.array(found)[indices.astype(int)]
    return (codes[:, None] == np.arange(len(kept))).astype(float)
