"""Columns of cells, read as numbers or as categories. What is doubtful is never guessed."""

import re
import shlex
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pbverify.data.dataset import TableColumn
from pbverify.data.missing import MISSING
from pbverify.data.tables.numbers import MARKS
from pbverify.data.tables.sheet import Sheet, quoted
from pbverify.data.tables.text_columns import Text, read_texts
from pbverify.errors import InputError

# For each column, a kind that the user may declare, or None to look. "category" takes each cell as
# it is written; "text" makes one category of all the ways of writing a missing value.
Kinds = dict[str, str | None]
Typed = tuple[TableColumn, np.ndarray]

_DECLARED_MARKS = {"decimal-point": ".", "decimal-comma": ","}
_INFINITE = re.compile(r"[-+−]?(inf|infinity|∞)", re.IGNORECASE)
_QUANTITY = re.compile(r"[-+−(]?[$€£¥]? ?[-+−]?\d[\d.,' ]*\s?[^\d\s]{0,8}")
_FEW = 12  # so few different quantities, such as shirt sizes, may well be categories
_EXPLAINED = 30


@dataclass
class _Doubt(Exception):
    """Why a column cannot be read, and the kind that would settle it."""

    row: int
    problem: str
    kind: str


def read_columns(sheet: Sheet, kinds: Kinds) -> dict[str, Typed]:
    """The columns as numbers or categories. One error lists all that cannot be read safely."""
    typed: dict[str, Typed] = {}
    strings: dict[str, pa.Array] = {}
    written: dict[str, tuple[Text, list[str]]] = {}
    doubts: dict[str, _Doubt] = {}

    @contextmanager
    def reading(name: str) -> Iterator[None]:
        try:
            yield
        except _Doubt as doubt:
            doubts[name] = doubt

    for name, kind in kinds.items():
        cells = sheet.columns[name]
        with reading(name):
            if kind not in ("category", "text") and holds_numbers(cells.type):
                typed[name] = TableColumn(name), _finite(_floats(cells))
            else:
                strings[name] = _strings(cells)
    for name, text in zip(strings, read_texts(list(strings.values()), sheet.nulls), strict=True):
        kind, words = kinds[name] or _stored_kind(sheet.columns[name]), text.vocabulary
        with reading(name):
            if kind in ("category", "text"):
                typed[name] = _categories(name, text, merged=kind == "text")
            elif _holds_truth(text):
                typed[name] = TableColumn(name), words.truth[text.index]
            elif kind or _mostly_numbers(text):
                written[name] = text, _marks(text, _DECLARED_MARKS.get(kind or ""))
            else:
                _refuse_doubtful_categories(text)
                typed[name] = _categories(name, text, merged=True)
    shown = {marks[0] for _, marks in written.values() if len(marks) == 1}
    for name, (text, marks) in written.items():
        with reading(name):
            mark = marks[0] if len(marks) == 1 else _likely_mark(sheet, text, shown)
            typed[name] = TableColumn(name), _finite(text.vocabulary.numbers[mark][text.index])
    if doubts:
        raise _report(sheet, {name: doubts[name] for name in kinds if name in doubts})
    return {name: typed[name] for name in kinds}


def missing_rows(sheet: Sheet, name: str, kind: str | None) -> np.ndarray:
    """Where the column has no value. In one declared as categories, only an empty cell has none."""
    cells = sheet.columns[name]
    if holds_numbers(cells.type):
        return np.isnan(_floats(cells))
    try:
        (text,) = read_texts([_strings(cells)], sheet.nulls)
    except _Doubt as doubt:
        raise sheet.fault(doubt.row, name, doubt.problem) from None
    words = text.vocabulary
    if (kind or _stored_kind(cells)) == "category":
        spelt, _, index = text.distinct()
        return np.array([not cell for cell in spelt])[index]
    is_text = not (_mostly_numbers(text) or _holds_truth(text))
    return (words.missing if is_text else words.no_number)[text.index]


def category_name(cell: str) -> str:
    """One spelling for what programs write in several: true and TRUE, 3 and 3.0, é and é."""
    text = " ".join(unicodedata.normalize("NFC", cell).split())
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.removesuffix(".0") if re.fullmatch(r"-?\d+\.0", text) else text


def _report(sheet: Sheet, doubts: dict[str, _Doubt]) -> InputError:
    lines = [f"{sheet.place(d.row, name)}: {d.problem}" for name, d in doubts.items()]
    if len(lines) > _EXPLAINED:
        lines[_EXPLAINED:] = [f"and {len(lines) - _EXPLAINED:,} more."]
    flags = " ".join(f"--column {shlex.quote(f'{name}={d.kind}')}" for name, d in doubts.items())
    remedy = f"Correct the cells, or give {flags} (columns= in Python)."
    if any(doubt.kind != "ignore" for doubt in doubts.values()):
        remedy += " The kind 'ignore' leaves a column out."
    if len(lines) == 1:
        return InputError(f"{sheet.source}, {lines[0]} {remedy}")
    listed = "".join(f"\n  {line}" for line in lines)
    return InputError(f"{len(doubts):,} columns of {sheet.source} are in doubt.{listed}\n{remedy}")


def holds_numbers(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _mostly_numbers(text: Text) -> bool:
    words = text.vocabulary
    return 2 * text.count(words.numeric) >= len(text.index) - text.count(words.marker)


def _holds_truth(text: Text) -> bool:
    if text.vocabulary.numeric[text.index[0]]:  # which spares most columns the rest
        return False
    truth = ~np.isnan(text.vocabulary.truth[text.index])
    return bool((truth | text.vocabulary.marker[text.index]).all())


def _stored_kind(cells: pa.Array) -> str | None:
    """A format may list a column's categories. If "?" is among them, it is one of its own."""
    if not pa.types.is_dictionary(cells.type):
        return None
    listed = (str(category).strip() for category in cells.dictionary.to_pylist())
    return "category" if any(map(MISSING.fullmatch, listed)) else "text"


def _floats(cells: pa.Array) -> np.ndarray:
    return np.asarray(cells.to_numpy(zero_copy_only=False), float)


def _strings(cells: pa.Array) -> pa.Array:
    try:
        if pa.types.is_dictionary(cells.type):
            return cells.dictionary.cast(pa.large_string()).take(cells.indices)
        return cells if cells.type == pa.large_string() else cells.cast(pa.large_string())
    except pa.ArrowException:
        problem = f"it holds {cells.type}, not numbers or text. Each value needs its own column."
        raise _Doubt(0, problem, "ignore") from None


def _finite(values: np.ndarray) -> np.ndarray:
    if np.count_nonzero(np.isinf(values)):
        raise _Doubt(int(np.argmax(np.isinf(values))), "the value is not finite.", "ignore")
    return np.where(np.isnan(values), np.nan, values + 0.0)  # one NaN and one 0, for the digest


def _marks(text: Text, declared: str | None) -> list[str]:
    """The decimal marks under which every cell that is not missing is a number."""
    unread = {mark: cells[text.index] for mark, cells in text.vocabulary.unread.items()}
    allowed = [declared] if declared else MARKS
    if marks := [mark for mark in allowed if not np.count_nonzero(unread[mark])]:
        return marks
    if (neither := np.all([unread[mark] for mark in allowed], axis=0)).any():
        cell = text.cell(row := int(np.argmax(neither)))
        if _INFINITE.fullmatch(cell):
            raise _Doubt(row, f"{quoted(cell)} is not finite.", "ignore")
        raise _Doubt(row, f"{quoted(cell)} is not a number, in a column of numbers.", "category")
    rare, usual = (int(np.argmax(rows)) for rows in sorted(unread.values(), key=np.count_nonzero))
    cells = f"{quoted(text.cell(rare))} and {quoted(text.cell(usual))}"
    raise _Doubt(rare, f"{cells} have different decimal marks.", "category")


def _likely_mark(sheet: Sheet, text: Text, shown: set[str]) -> str:
    """The decimal mark of a column that fits both: the one that the other columns agree on."""
    point, comma = (text.vocabulary.numbers[mark][text.index] for mark in MARKS)
    differ = (point != comma) & ~np.isnan(point)
    if not differ.any():
        return "."
    cell = text.cell(row := int(np.argmax(differ)))
    if "," not in cell and "," not in shown and not sheet.semicolons:
        return "."
    if len(shown) == 1:
        return next(iter(shown))
    low, high = sorted((point[row], comma[row]))
    problem = (
        f"{quoted(cell)} could be {low:.12g} or {high:.12g}. The kind 'decimal-point' reads it as "
        f"{point[row]:.12g}, and 'decimal-comma' as {comma[row]:.12g}."
    )
    raise _Doubt(row, problem, "decimal-comma" if sheet.semicolons else "decimal-point")


def _refuse_doubtful_categories(text: Text) -> None:
    spelt, rows, _ = text.distinct()
    words, entries = text.vocabulary, text.index[rows]
    present = {spelt[i]: int(rows[i]) for i in np.flatnonzero(~words.marker[entries])}
    quantities = [cell for cell in present if _QUANTITY.fullmatch(cell)]
    if len(present) > _FEW and len(quantities) > 0.9 * len(present):
        cell = min(quantities, key=lambda cell: bool(words.numeric[text.index[present[cell]]]))
        problem = f"{quoted(cell)} is a number with a unit or a symbol, not a plain one like -1.5."
        raise _Doubt(present[cell], problem, "category")
    spellings: dict[str, str] = {}
    for cell, row in zip(map(category_name, present), present.values(), strict=True):
        # Single letters and free text differ in case on purpose.
        other = spellings.setdefault(cell.casefold(), cell)
        if other != cell and len(cell) > 1 and len(present) < len(text.index) / 2:
            problem = f"{quoted(cell)} differs from {quoted(other)} above it only in letter case."
            raise _Doubt(row, problem, "category")


def _categories(name: str, text: Text, merged: bool) -> Typed:
    spelt, rows, index = text.distinct()
    words, entries = text.vocabulary, text.index[rows]
    gaps = words.missing[entries] & merged
    spelt = ["" if gap else cell for cell, gap in zip(spelt, gaps, strict=True)]
    return categories(name, spelt, index, merged and bool(words.marker[entries].any()))


def categories(name: str, spelt: list[str], index: np.ndarray, gaps: bool = False) -> Typed:
    """From a column's different cells, and the place of each row's cell among them."""
    cells = list(map(category_name, spelt))
    listed = tuple(sorted(set(cells), key=lambda cell: (cell.casefold(), cell)))
    position = {category: place for place, category in enumerate(listed)}
    return TableColumn(name, listed, gaps), np.array([position[cell] for cell in cells], float)[
        index
    ]
