"""Tables as release 0.1 read them, so that a record of version 1 finds its rows again.

That release took a pandas index for a feature, knew fewer formats and fewer spellings of a missing
value, and found a file's encoding, separator and header by other rules. None of this may change.
"""

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbverify.data.dataset import Dataset
from pbverify.data.files import unpacked_bytes
from pbverify.data.sources import declared_kinds, is_path, open_source
from pbverify.data.tables import arrow, cells, examples
from pbverify.data.tables.delimited import declared_separator, split_rows
from pbverify.data.tables.layout import Record, filled_width, names_column, to_sheet, usual_width
from pbverify.data.tables.numbers import TRUTH, is_number
from pbverify.data.tables.sheet import Sheet
from pbverify.data.target import parse_target
from pbverify.errors import InputError

_MISSING = re.compile(r"|[-–—?.]+|n/?a|<na>|nan|nat|null|#n/a|#[\w/]+[!?]", re.IGNORECASE)
_SAMPLED_ROWS = 200


def readings(source: Any, target: str | None, columns: Mapping[str, str]) -> Iterator[Dataset]:
    """By the old rules, and then as a table that has since been saved in another format."""
    wanted = target and parse_target(target).name
    for open_table in (_open, open_source):
        with suppress(InputError, UnicodeError, pa.ArrowException):
            if isinstance(sheet := open_table(source, wanted, "data"), Sheet):
                yield _dataset(sheet, target, declared_kinds(columns))


def _open(source: Any, wanted: str | None, role: str) -> Sheet | None:
    if is_path(source):
        raw = unpacked_bytes(Path(source).expanduser())
        if not (raw.startswith(b"PAR1") and b"\0" in raw):
            return _delimited(_decoded(raw), role, wanted)
        source = arrow.parquet_table(raw, role)
    if isinstance(source, pa.Table):  # the metadata says which columns are an index
        return arrow.read_frame(source.replace_schema_metadata(), role)
    return None


def _dataset(sheet: Sheet, target: str | None, declared: Mapping[str, str]) -> Dataset:
    """No value was missing: a column held numbers in every row, or else categories."""
    goal, kinds = examples.target_and_kinds(sheet, target, declared)
    typed = {}
    for name, kind in kinds.items():
        column = sheet.columns[name]
        if kind == "category" or (kind is None and _holds_categories(column)):
            encoded = _encoded(column)
            spelt, index = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
            typed[name] = cells.categories(name, spelt, index)
    typed |= cells.read_columns(sheet, {n: k for n, k in kinds.items() if n not in typed})
    return examples.from_columns(sheet, goal, kinds, {name: typed[name] for name in kinds})


def _holds_categories(column: pa.Array) -> bool:
    if cells.holds_numbers(column.type):
        return False
    spelt = _encoded(column).dictionary.to_pylist()
    is_truth = len(spelt) < 8 and all(cell.lower() in TRUTH for cell in spelt)
    return pa.types.is_dictionary(column.type) or not (is_truth or all(map(is_number, spelt)))


def _encoded(column: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(column.cast(pa.large_string()).fill_null("")).dictionary_encode()


def _decoded(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = raw.decode("utf-32")
    elif raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = raw.decode("utf-16")
    elif raw.count(0) > len(raw) / 4:
        text = raw.decode("utf-16-be" if raw[::2].count(0) > raw[1::2].count(0) else "utf-16-le")
    else:
        try:
            text = raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = raw.decode("cp1252")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _delimited(text: str, source: str, wanted: str | None) -> Sheet | None:
    separator = declared_separator(text) or max("\t;|, ", key=lambda s: _merit(text, s, wanted))
    records = split_rows(text, separator, source, [])
    sample = list(islice(records, _SAMPLED_ROWS))
    if not sample or "\0" in text:
        return None
    (_, top), *below = sample = sample[_first_row(sample, wanted) :]
    names = [cell.strip() for cell in top]
    if _is_header(names, [row for _, row in below], wanted):
        if names[0] == "#" and below and filled_width(names) > usual_width(below):
            names = names[1:]
        sample, names[0] = below, names[0].removeprefix("# ")
    else:
        names = [str(i + 1) for i in range(max(filled_width(top), usual_width(sample)))]
    return replace(to_sheet(chain(sample, records), names, source), semicolons=separator == ";")


def _merit(text: str, separator: str, wanted: str | None) -> tuple[bool, float]:
    """Whether the separator sets the target's name apart, and the share of rows it splits alike."""
    sample: list[Record] = []
    with suppress(InputError):
        sample.extend(islice(split_rows(text, separator, "", []), _SAMPLED_ROWS))
    counts = Counter(len(row) for _, row in sample if filled_width(row) > 1)
    share = max(counts.values(), default=0) / max(len(sample), 1) / (2 if separator == " " else 1)
    return share > 0.3 and any(names_column(row, wanted) for _, row in sample[:20]), share


def _first_row(sample: list[Record], wanted: str | None) -> int:
    """The header, or else the first row of data. What is above it is a title."""
    usual, rows = usual_width(sample), [[cell.strip() for cell in row] for _, row in sample]
    filled = np.array([sum(map(bool, row)) for row in rows])
    naming = [i for i, row in enumerate(rows) if names_column(row, wanted)]
    is_clear = len(naming) == 1 and naming[0] < min(20, len(rows) / 2)
    if is_clear and filled[naming[0]] > 1 and not any(map(is_number, rows[naming[0]])):
        return naming[0]
    widths = np.array([filled_width(row) for row in rows])
    first = int(np.argmax((filled > usual / 2) & (widths >= usual - 1)))
    while first and len(rows[first - 1]) == len(rows[first]):
        if not all(any(map(is_number, row)) for row in rows[first - 1 : first + 1]):
            break
        first -= 1
    return first


def _is_header(top: list[str], rows: list[list[str]], wanted: str | None) -> bool:
    numbers = [cell for cell in top if is_number(cell)]
    if len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]:
        return True
    for position, cell in enumerate(top):
        below = [row[position].strip() for row in rows if position < len(row)]
        if not (is_number(cell) or _MISSING.fullmatch(cell) or cell in below):
            above_numbers = sum(map(is_number, below)) > len(below) / 2
            if above_numbers or not numbers or names_column([cell], wanted):
                return True
    return not numbers and names_column(top, wanted)
