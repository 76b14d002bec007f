"""Tables whose columns already have types: Parquet files and data frames."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pbverify.data.dataset import check_size, name_key
from pbverify.data.rows import is_missing
from pbverify.data.tables.sheet import Sheet, make_sheet, quoted
from pbverify.errors import InputError


def parquet_table(raw: bytes, source: str) -> pa.Table:
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(pa.BufferReader(raw))
        check_size(source, file.metadata.num_rows * file.metadata.num_columns)
        table = file.read(use_threads=False)
        table.validate(full=True)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"cannot read {source} as Parquet: {error} Save it again.") from None
    return table


def read_frame(frame: Any, source: str, wanted: str | None = None) -> Sheet:
    """From pandas, Polars, Arrow or a dict of columns. A pandas index is not a column."""
    if isinstance(frame, Mapping) or hasattr(frame, "iloc"):
        pairs = [(str(name), _column(source, str(name), cells)) for name, cells in frame.items()]
        if len({len(cells) for _, cells in pairs}) > 1:
            raise InputError(f"the columns of {source} differ in length.")
        return _sheet(source, [name for name, _ in pairs], [cells for _, cells in pairs])
    try:
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"cannot read {source} as a table: {error}") from None
    return _without_index(source, table, wanted)


def _without_index(source: str, table: pa.Table, wanted: str | None) -> Sheet:
    """pandas stores a frame's index among the columns, and notes which they are."""
    try:
        index = table.schema.pandas_metadata["index_columns"]
    except (TypeError, ValueError, KeyError):  # no such note
        index = []
    index = [name for name in index if name in table.column_names]
    index = [name for name in index if name_key(name) != name_key(wanted or "")]
    kept = table.drop_columns(index)
    sheet = _sheet(source, kept.column_names, kept.columns)
    notes = sheet.notes + ("The frame's index is left out.",) * bool(index)
    return replace(sheet, notes=notes, index={name: table[name].combine_chunks() for name in index})


def _column(source: str, name: str, cells: Any) -> pa.Array:
    if isinstance(cells, str) or not hasattr(cells, "__len__") or getattr(cells, "ndim", 1) != 1:
        raise InputError(f"the column {quoted(name)} of {source} must hold one value to a row.")
    if hasattr(cells, "iloc") and hasattr(cells, "cat"):  # its categories may be any objects
        cells = cells.cat.rename_categories(str)
    try:
        return pa.array(cells)
    except (pa.ArrowException, TypeError, OverflowError):  # mixed types: read them as in a file
        return pa.array([None if is_missing(cell) else str(cell) for cell in cells])


def _sheet(source: str, names: list[str], columns: list[Any]) -> Sheet:
    whole = [c.combine_chunks() if isinstance(c, pa.ChunkedArray) else c for c in columns]
    return replace(make_sheet(source, names, whole), nulls=True)
