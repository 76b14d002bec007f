"""Excel and OpenDocument workbooks, read by Calamine."""

import shlex
from dataclasses import replace
from io import BytesIO
from typing import Any

from pbverify.data.dataset import check_size, name_key
from pbverify.data.tables.layout import Record, header, lay_out
from pbverify.data.tables.sheet import USUAL_TARGETS, Sheet, quoted
from pbverify.errors import InputError

_SAMPLED_ROWS = 200


def read_workbook(raw: bytes, source: str, wanted: str | None) -> Sheet:
    """The sheet whose header names `wanted`, which may say which one as in `Sheet2!price`."""
    tables = _tables(raw, source)
    prefix, _, column = (wanted or "").rpartition("!")
    chosen = [title for title in tables if name_key(title) == name_key(prefix.strip("'"))]
    if not chosen:
        column = wanted or ""
        keys = {name_key(column)} if column else set(USUAL_TARGETS)
        chosen = [title for title, rows in tables.items() if keys & _keys(rows)] or list(tables)
    if len(chosen) > 1:
        example = shlex.quote(f"{chosen[0]}!{column or 'COLUMN'}")
        raise InputError(
            f"{source} has a table on each of the sheets {', '.join(map(quoted, chosen))}. Say "
            f"which in the target, as in --target {example}, or save one sheet by itself."
        )
    sheet = lay_out(iter(tables[chosen[0]]), source, column or None)
    notes = [f"The sheet {quoted(chosen[0])} is read."] if len(tables) > 1 else []
    found = sheet.find(column)
    aliases = {name_key(wanted): found} if wanted and found else {}
    return replace(sheet, notes=(*notes, *sheet.notes), aliases=aliases)


def _tables(raw: bytes, source: str) -> dict[str, list[Record]]:
    """The rows of each visible sheet that has at least two rows and two columns."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    tables = {}
    try:
        book = CalamineWorkbook.from_filelike(BytesIO(raw))
        for about in book.sheets_metadata:
            if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
                sheet = _sheet(book, about.name)
                check_size(source, sheet.height * sheet.width)
                if min(sheet.height, sheet.width) > 1:
                    tables[about.name] = _records(sheet)
    except CalamineError as error:
        raise InputError(
            f"cannot read {source} as an Excel workbook: {error}. Save it again, with no password."
        ) from None
    if not any(tables.values()):
        raise InputError(f"{source} has no visible sheet with rows of features and a target.")
    return {title: rows for title, rows in tables.items() if rows}


def _sheet(book: Any, title: str) -> Any:
    from python_calamine import MergedCellsNotSupported

    try:
        return book.get_sheet_by_name(title, load_merged_cells=True)
    except MergedCellsNotSupported:  # as for OpenDocument
        return book.get_sheet_by_name(title, load_merged_cells=False)


def _records(sheet: Any) -> list[Record]:
    top, left = sheet.start
    rows = [list(map(_written, row)) for row in sheet.to_python()]
    # A cell that is merged with those below it holds the value of all their rows.
    for (first, column), (last, last_column) in sheet.merged_cell_ranges or ():
        if column == last_column and first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return [(top + i + 1, cells) for i, cells in enumerate(rows) if any(map(str.strip, cells))]


def _written(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text  # 1.234 could be 1234


def _keys(rows: list[Record]) -> set[str]:
    return set(map(name_key, header(rows[:_SAMPLED_ROWS], None)[1] or ()))
