"""Columns of text, with what each cell would be as a number.

Each different cell is read once, and many columns are read together, so that a wide table takes no
longer than a tall one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbverify.data.missing import MISSING, NO_NUMBER, WORD
from pbverify.data.tables.numbers import MARKS, TRUTH, readings

CELLS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Vocabulary:
    """The different cells of some columns. Each array has an entry for each of them."""

    cells: pa.Array
    numbers: dict[str, np.ndarray]  # under each decimal mark; NaN for what is no number
    unread: dict[str, np.ndarray]  # under each mark: neither a number nor missing
    truth: np.ndarray  # 1 for true, 0 for false, and otherwise NaN
    numeric: np.ndarray
    marker: np.ndarray  # spelt like a missing value
    missing: np.ndarray  # a marker that is not meant as a word
    no_number: np.ndarray  # missing, if the column holds numbers


@dataclass(frozen=True)
class Text:
    vocabulary: Vocabulary
    index: np.ndarray  # of each row's cell

    def count(self, chosen: np.ndarray) -> int:
        """How many rows hold one of the chosen cells of the vocabulary."""
        return int(np.count_nonzero(chosen[self.index]))

    def cell(self, row: int) -> str:
        return unquoted(self.vocabulary.cells[int(self.index[row])].as_py())

    def distinct(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The column's cells from the top down, the first row of each, and each row's cell."""
        used, first, inverse = np.unique(self.index, return_index=True, return_inverse=True)
        order = np.argsort(first)
        cells = self.vocabulary.cells.take(used[order]).to_pylist()
        return list(map(unquoted, cells)), first[order], np.argsort(order)[inverse]


def read_texts(columns: Sequence[pa.Array], nulls: bool) -> Iterator[Text]:
    """The columns hold strings. With `nulls`, the format marks gaps itself, so NA is a word."""
    step = CELLS_AT_ONCE // len(columns[0]) + 1 if columns else 1
    for first in range(0, len(columns), step):
        block = columns[first : first + step]
        encoded = pc.utf8_trim_whitespace(pa.concat_arrays(block).fill_null("")).dictionary_encode()
        vocabulary = _vocabulary(encoded.dictionary, nulls)
        for index in encoded.indices.to_numpy().reshape(len(block), -1):
            yield Text(vocabulary, index)


def _vocabulary(cells: pa.Array, nulls: bool) -> Vocabulary:
    numbers = readings(cells)
    numeric = np.any([~np.isnan(numbers[mark]) for mark in MARKS], axis=0)
    truth = np.full(len(cells), np.nan)
    marker, missing, no_number = np.zeros((3, len(cells)), bool)
    others = np.flatnonzero(~numeric)
    for i, cell in zip(others.tolist(), cells.take(others).to_pylist(), strict=True):
        if MISSING.fullmatch(word := unquoted(cell)):
            marker[i] = no_number[i] = True
            missing[i] = word == cell and not (nulls and WORD.fullmatch(word))
        elif NO_NUMBER.fullmatch(cell):
            no_number[i] = True
        elif cell.lower() in TRUTH:
            truth[i] = TRUTH[cell.lower()]
    unread = {mark: np.isnan(numbers[mark]) & ~no_number for mark in MARKS}
    return Vocabulary(cells, numbers, unread, truth, numeric, marker, missing, no_number)


def unquoted(cell: str) -> str:
    """The reader of delimited text leaves their quotation marks on words such as "NA"."""
    return cell[1:-1] if cell[:1] == cell[-1:] == '"' and WORD.fullmatch(cell[1:-1]) else cell
