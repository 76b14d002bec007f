"""Delimited text: its separator, and its rows as cells."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from pbverify.data.missing import WORD
from pbverify.data.tables.layout import Record, filled_width, lay_out
from pbverify.data.tables.sheet import Sheet
from pbverify.errors import InputError

# On a tie the earlier one wins: a comma may be a decimal mark, and a space part of a name.
_SEPARATORS = "\t;|, "
_SAMPLED_LINES, _SAMPLED_CHARACTERS = 200, 30_000


def read_delimited(text: str, source: str, wanted: str | None) -> Sheet:
    """`wanted` is a column that the header should name, which settles a doubtful header."""
    separator = declared_separator(text) or _separator(text)
    comments: list[int] = []
    records = split_rows(_keep_quoted_words(text, separator), separator, source, comments)
    # R's write.table quotes the labels of the rows, and gives their column no place in the header.
    from_r = re.match(r'(?:"[^"\n]*"[ \t,;])+"[^"\n]*"\n"', text) is not None
    sheet = lay_out(records, source, wanted, from_r)
    notes = [f"Lines that start with #, from line {n}, are read as comments." for n in comments[:1]]
    return replace(sheet, notes=(*sheet.notes, *notes), semicolons=separator == ";")


def declared_separator(text: str) -> str | None:
    """From a first line such as sep=; which Excel reads."""
    declared = re.match(r'"?sep=([^\w\n"])"?[^\w\n]*\n', text)
    return declared[1] if declared else None


def _separator(text: str) -> str:
    """The one that scores best on CleverCSV's measure: rows of one length, cells of known types."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    rows = re.finditer(r"(?m)^(?!#)[^\w\n]*\w.*", text)
    lines = (row[0][:_SAMPLED_CHARACTERS] for row in rows)
    sample = "\n".join(map(_unaligned, islice(lines, _SAMPLED_LINES)))[:_SAMPLED_CHARACTERS]
    dialects = [SimpleDialect(separator, '"', "") for separator in _SEPARATORS]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    merits = {dialect.delimiter: scores[dialect].Q or 0.0 for dialect in dialects}
    merits[" "] /= 2  # text has spaces anyway
    return max(_SEPARATORS, key=merits.__getitem__)


def _unaligned(line: str) -> str:
    """A run of spaces is one separator. Where such runs align numbers, so is a tab."""
    blank = "[ \t]+" if re.search(r"\d  +-?\d", line) else " +"
    return re.sub(blank, " ", line).strip(" ")


def _keep_quoted_words(text: str, separator: str) -> str:
    """A cell such as "NA" keeps its quotation marks, which tell it from a missing value."""
    edges = ("", "\n", separator)

    def kept(match: re.Match[str]) -> str:
        before = match.start()
        while separator != " " and text[before - 1 : before] == " ":
            before -= 1
        is_whole_cell = text[before - 1 : before] in edges
        return f'"""{match[1]}"""' if is_whole_cell else match[0]

    return re.sub(rf'"({WORD.pattern})"(?= *(?:[\n{re.escape(separator)}]|\Z))', kept, text)


def split_rows(text: str, separator: str, source: str, comments: list[int]) -> Iterator[Record]:
    """Each row that holds anything. The lines of comments are added to `comments`."""
    lines = (match[0] for match in re.finditer(r".*\n|.+", text))
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" ") for line in lines)
    finished = False

    def watched() -> Iterator[str]:
        nonlocal finished
        yield from lines
        finished = True

    reader = csv.reader(watched(), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if finished:  # the reader ran out of lines inside a cell
                raise csv.Error("a quotation mark is never closed")
            if cells and cells[0].startswith("#") and filled_width(cells) == 1:
                comments.append(line)
            elif any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}, line {line}: {error}. Look for a stray quotation mark, and write one "
            'that belongs to the text as "".'
        ) from None
