"""Rows of cells, from text or a workbook, parted into a title, a header and the data."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbverify.data.dataset import check_size, name_key
from pbverify.data.missing import MISSING
from pbverify.data.tables.numbers import is_number
from pbverify.data.tables.sheet import Sheet, make_sheet, quoted
from pbverify.data.tables.text_columns import CELLS_AT_ONCE, unquoted
from pbverify.errors import InputError

Record = tuple[int, list[str]]  # the line on which a row starts, and its cells

_SAMPLED_ROWS = 200
_WIDE, _FEWEST_SAMPLED = 5000, 40  # with so many columns, so many rows tell enough
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)


def lay_out(
    records: Iterator[Record], source: str, wanted: str | None, row_labels: bool = False
) -> Sheet:
    """With `row_labels`, a header that is one name short is taken to leave out the first column."""
    sample = list(islice(records, _FEWEST_SAMPLED))
    if sum(len(cells) for _, cells in sample) < _WIDE * len(sample):
        sample += islice(records, _SAMPLED_ROWS - len(sample))
    if not sample:
        raise InputError(f"{source} has no rows of data.")
    if all(filled_width(cells) < 2 for _, cells in sample):
        raise InputError(
            f"{source} has one column, and a table needs features and a target. Separate the "
            "columns by commas, semicolons or tabs."
        )
    first, names = header(sample, wanted)
    notes = [f"The text above line {sample[first][0]} is read as a title."] if first else []
    if names is None:
        # The last columns may be empty in most rows, or be no more than a closing separator.
        width = max(filled_width(sample[first][1]), usual_width(sample[first:]))
        length = Counter(len(cells) for _, cells in sample[first:]).most_common(1)[0][0]
        names = [str(position + 1) for position in range(width)] + [""] * (length - width)
        notes.append("There is no header, so the columns are numbered from 1.")
    else:
        first += 1
        names = _fitted_names(names, sample[first - 1][0], sample[first:], source, row_labels)
    sheet = to_sheet(chain(sample[first:], records), names, source)
    _refuse_summary_row(sheet)
    return replace(sheet, notes=(*notes, *sheet.notes))


def to_sheet(records: Iterator[Record], names: list[str], source: str) -> Sheet:
    """Rows of data as named columns, less any column that has neither a name nor a value."""
    lines, columns = _body(records, names, source)
    used = [
        i for i, name in enumerate(names) if name or pc.any(pc.not_equal(columns[i], "")).as_py()
    ]
    sheet = make_sheet(source, [names[i] for i in used], [columns[i] for i in used])
    return replace(sheet, lines=lines)


def header(sample: list[Record], wanted: str | None) -> tuple[int, list[str] | None]:
    """Where the table starts, below any title, and the names in that row if it is a header."""
    rows = [cells for _, cells in sample]
    first = _first_full_row(sample, wanted)
    if _is_header(rows[first:], wanted):
        return first, [unquoted(cell.strip()) for cell in rows[first]]
    # A row of data that is short, or has many gaps, is not a title.
    while first and _is_data(rows[first - 1], rows[first:]):
        first -= 1
    return first, None


def filled_width(cells: list[str]) -> int:
    """The number of cells, less the empty ones at the end."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def usual_width(sample: list[Record]) -> int:
    counts = Counter(filled_width(cells) for _, cells in sample)
    return max(counts, key=lambda width: (counts[width], width))


def _first_full_row(sample: list[Record], wanted: str | None) -> int:
    usual, rows = usual_width(sample), [cells for _, cells in sample]

    def filled(cells: list[str]) -> int:
        return sum(map(bool, map(str.strip, cells)))

    naming = [i for i, cells in enumerate(rows) if names_column(cells, wanted)]
    # A word that recurs is a value, and taking its row for the header would lose those above.
    if len(naming) == 1 and naming[0] < min(20, len(rows) / 2):
        cells = rows[naming[0]]
        if filled(cells) > 1 and not any(map(is_number, cells)):
            return naming[0]
    full = (filled(cells) > usual / 2 and filled_width(cells) >= usual - 1 for cells in rows)
    return next((i for i, is_full in enumerate(full) if is_full), 0)


def names_column(cells: list[str], wanted: str | None) -> bool:
    if wanted is None or is_number(wanted):
        return False
    key = name_key(wanted)
    return key in name_key(" ".join(cells)) and key in map(name_key, cells)  # the first is quicker


def _is_header(rows: list[list[str]], wanted: str | None) -> bool:
    """Whether the first row holds a word that does not belong with the cells below it."""
    top = [cell.strip() for cell in rows[0]]
    numbers = [cell for cell in top if is_number(cell)]
    if len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]:
        return True  # pandas numbers the columns that have no names
    by_position = wanted in [str(position + 1) for position in range(len(top))]
    if by_position and len(numbers) > len(top) / 2 and len(set(numbers)) < len(numbers):
        return False  # no header repeats a name, so a word here is a slip in the data
    for position, cell in enumerate(top):
        if is_number(cell) or MISSING.fullmatch(unquoted(cell)):
            continue
        below = [cells[position].strip() for cells in rows[1:] if position < len(cells)]
        if cell not in below:
            below = [other for other in below if not MISSING.fullmatch(other)]
            above_numbers = sum(map(is_number, below)) > len(below) / 2
            if above_numbers or not numbers or names_column([cell], wanted):
                return True
    return not numbers and names_column(top, wanted)


def _is_data(cells: list[str], below: list[list[str]]) -> bool:
    """Whether a cell is a number or recurs below, and no word stands over a column of numbers."""
    known = {cell.strip() for row in below for cell in row}
    present = {
        position: cell
        for position, cell in enumerate(map(str.strip, cells))
        if not MISSING.fullmatch(cell)
    }
    strange = [j for j, cell in present.items() if not (is_number(cell) or cell in known)]
    over_numbers = any(j < len(row) and is_number(row[j]) for j in strange for row in below[:5])
    return not strange or (len(strange) < len(present) and not over_numbers)


def _fitted_names(
    names: list[str], line: int, sample: list[Record], source: str, row_labels: bool
) -> list[str]:
    usual = usual_width(sample) if sample else len(names)
    if names[0] == "#" and filled_width(names) > usual:
        names = names[1:]
    names = [names[0].removeprefix("# "), *names[1:]]  # as NumPy writes a header
    if usual == len(names) + 1:
        labels = [cells[0].strip() for _, cells in sample]
        counted = labels == [str(row + 1) for row in range(len(labels))]
        if counted or (row_labels and len(set(labels)) == len(labels)):
            return ["", *names]
    if usual > len(names):
        raise InputError(
            f"{source}: the header on line {line} names {len(names)} columns, but most rows have "
            f"{usual} cells. Name every column, and put quotation marks around any cell that "
            "holds the separator, such as a number with a decimal comma."
        )
    return names


def _body(
    records: Iterator[Record], names: list[str], source: str
) -> tuple[list[int], list[pa.Array]]:
    lines: list[int] = []
    blocks, pending = [], []
    width, named = len(names), filled_width(names)  # the header may end in separators
    for line, cells in records:
        if len(cells) < named or (len(cells) > width and filled_width(cells) > width):
            raise InputError(
                f"{source}, line {line} (data row {len(lines) + 1}), which starts "
                f"{quoted(', '.join(cells))}, has {len(cells)} cells for {width} columns. "
                "Mend or remove the row. A cell that holds the separator needs quotation marks."
            )
        lines.append(line)
        pending += cells if len(cells) == width else (cells + [""] * width)[:width]
        if len(pending) >= CELLS_AT_ONCE:  # Python's strings take many times Arrow's memory
            check_size(source, len(lines) * width)
            blocks.append(pa.array(pending, pa.large_string()))
            pending = []
    flat = pc.utf8_trim_whitespace(
        pa.concat_arrays([*blocks, pa.array(pending, pa.large_string())])
    )
    by_column = flat.take(np.arange(len(flat)).reshape(-1, width).T.ravel())
    return lines, [by_column.slice(i * len(lines), len(lines)) for i in range(width)]


def _refuse_summary_row(sheet: Sheet) -> None:
    name, cells = next(iter(sheet.columns.items()))
    last = cells[-1].as_py()
    if _SUMMARY.fullmatch(last) and pc.sum(pc.equal(cells, last)).as_py() == 1:
        raise sheet.fault(
            len(cells) - 1, name, f"{quoted(last)} marks a summary, not an example. Remove the row."
        )
