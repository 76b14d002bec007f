"""`Sheet`: named columns of cells, which can say where each cell came from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from pbverify.data.dataset import check_size, name_key
from pbverify.errors import InputError, did_you_mean

USUAL_TARGETS = ("target", "label", "class", "y")

_LISTED = 12
_QUOTED = 40


@dataclass(frozen=True)
class Sheet:
    source: str
    columns: dict[str, pa.Array]
    lines: Sequence[int] | None = None  # of each row, in a text file or a workbook
    notes: tuple[str, ...] = ()
    semicolons: bool = False  # as a spreadsheet writes where the comma is the decimal mark
    nulls: bool = False  # the format has its own missing value, so the text NA is a word
    open_ended: bool = False  # a column that the file never mentions is 0 in every row
    aliases: Mapping[str, str] = field(default_factory=dict)  # other names of columns
    row_labels: pa.Array | None = None  # a file's unnamed first column
    index: Mapping[str, pa.Array] = field(default_factory=dict)  # of a pandas frame
    origins: np.ndarray | None = None  # where each row was, before any was left out

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def only(self, rows: np.ndarray) -> "Sheet":
        """These rows, which go on naming their places in the whole table."""
        taken = pa.array(rows)
        columns = {name: cells.take(taken) for name, cells in self.columns.items()}
        labels = None if self.row_labels is None else self.row_labels.take(taken)
        return replace(self, columns=columns, row_labels=labels, origins=rows)

    def find(self, name: str) -> str | None:
        """The column of this name, or else the only one that is spelt nearly so."""
        if name in self.columns:
            return name
        alike = [known for known in self.columns if name_key(known) == name_key(name)]
        if len(alike) > 1:
            raise InputError(
                f"'{name}' could be the column {' or '.join(map(quoted, alike))} of "
                f"{self.source}. Spell it exactly."
            )
        return alike[0] if alike else self.aliases.get(name_key(name))

    def require(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise InputError(
                f"{self.source} has no column '{name}'."
                + (did_you_mean(name, self.columns) or f" {self.listing()}")
            )
        return found

    def listing(self) -> str:
        names = [quoted(name) for name in self.columns]
        if len(names) > _LISTED:
            names[_LISTED // 2 : -_LISTED // 2] = ["..."]
        return " ".join([f"Its columns are {', '.join(names)}.", *self.notes])

    def place(self, row: int, column: str) -> str:
        row = row if self.origins is None else int(self.origins[row])
        if self.lines is None:
            return f"row {row}, counting from 0, column {quoted(column)}"
        return f"line {self.lines[row]} (data row {row + 1}), column {quoted(column)}"

    def fault(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.source}, {self.place(row, column)}: {problem}")


def quoted(text: str) -> str:
    text = " ".join(text.split())
    return f"'{text}'" if len(text) <= _QUOTED else f"'{text[:_QUOTED]}...'"


def make_sheet(source: str, names: Sequence[str], columns: Sequence[pa.Array]) -> Sheet:
    """The columns by name, less those that only label the rows."""
    check_size(source, sum(map(len, columns)))
    if not columns or not len(columns[0]):
        raise InputError(f"{source} has no rows of data.")
    kept, labels = {}, None
    for position, (written, column) in enumerate(zip(names, columns, strict=True)):
        name = " ".join(written.split())
        if re.fullmatch(r"__index_level_\d+__", name) or (
            position == 0 and name in ("", "Unnamed: 0")
        ):
            labels = column
            continue
        name = name or str(position + 1)
        if name in kept:
            raise InputError(f"{source} has two columns named {quoted(name)}. Rename one.")
        kept[name] = column
    if not kept:
        raise InputError(f"{source} has no named column.")
    notes = () if labels is None else ("The unnamed column of row labels is left out.",)
    return Sheet(source, kept, notes=notes, row_labels=labels)
