"""JSON Lines: an object on each line, whose keys are the columns."""

import json
import re
from dataclasses import replace

from pbverify.data.dataset import check_size
from pbverify.data.tables.arrow import read_frame
from pbverify.data.tables.sheet import Sheet
from pbverify.errors import InputError


def recognises(text: str) -> bool:
    """Also below a stray line or two, which must be refused and not taken for a title."""
    return re.match(r'\s*\{\s*["}]|(.*\n){1,3}\{ ?".*\} *(\n|$)', text) is not None


def read(text: str, source: str) -> Sheet:
    """A key that a line lacks is a missing value."""
    rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                rows[number] = json.loads(line)
            except (ValueError, RecursionError):
                rows[number] = None
            if not isinstance(rows[number], dict):
                raise InputError(
                    f"{source}, line {number}, is not one whole JSON object. Save the table as "
                    "JSON Lines, with one object to a line, or as CSV."
                )
    names = dict.fromkeys(name for row in rows.values() for name in row)
    check_size(source, len(names) * len(rows))
    columns = {name: [row.get(name) for row in rows.values()] for name in names}
    return replace(read_frame(columns, source), lines=list(rows))
