"""Weka's ARFF, dense or sparse, read by liac-arff."""

import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pbverify.data.dataset import check_size
from pbverify.data.tables.sheet import Sheet, make_sheet
from pbverify.errors import InputError

_ATTRIBUTE = r"""(?im)^[ \t]*@attribute\s+('.*?(?<!\\)'|".*?(?<!\\)"|[^\s{]+)[ \t]*"""
# The library cuts the fraction off an integer, and knows no dates, and no ranges after a type.
_DECLARATIONS = {
    r"(?im)^[ \t]*@relation\b.*": "@relation table",
    _ATTRIBUTE: r"@attribute \1 ",
    _ATTRIBUTE + r"(?<= )(integer|real|numeric)\b.*": r"@attribute \1 numeric",
    _ATTRIBUTE + r"(?<= )(date|string)\b.*": r"@attribute \1 string",
    r"(?m)\}[ \t]*(%.*)?$": "}",
}
_DATA = re.compile(r"(?im)^[ \t]*@data\b.*")


def recognises(text: str) -> bool:
    declarations = r"(?im)^[ \t]*@attribute\s.*\n\s*(%|@attribute\s|@data\b)"
    return "@" in text and re.search(declarations, text) is not None


def read(text: str, source: str) -> Sheet:
    import arff

    if (start := _DATA.search(text)) is None:
        raise InputError(f"{source} is an ARFF file with no line @data. Copy it again.")
    head = text[: start.start()]
    for pattern, plain in _DECLARATIONS.items():
        head = re.sub(pattern, plain, head)
    lines = f"{head}@data{text[start.end() :]}".split("\n")
    above = head.count("\n") + 1
    rows = [n for n, line in enumerate(lines, 1) if n > above and line.strip()[:1] not in ("", "%")]
    check_size(source, len(rows) * head.count("@attribute"))
    try:
        table = arff.load(line.strip() for line in lines)
    except (arff.ArffException, ValueError, IndexError) as error:
        raise InputError(f"cannot read {source} as ARFF: {_explained(error)}") from None
    # Without rows there are no columns, which make_sheet reports.
    pairs = zip(table["attributes"], zip(*table["data"], strict=True), strict=False)
    columns = [_column(kind, cells) for (_, kind), cells in pairs]
    sheet = make_sheet(source, [name for name, _ in table["attributes"]], columns)
    return replace(sheet, lines=rows, nulls=True)


def _column(kind: str | list[str], cells: tuple[Any, ...]) -> pa.Array:
    if kind == "NUMERIC":
        return pa.array(cells, pa.float64())
    text = pa.array(cells, pa.large_string())
    return text if kind == "STRING" else text.dictionary_encode()


def _explained(error: Exception) -> str:
    try:
        return str(error)
    except (TypeError, ValueError):  # the library formats the row's own % signs
        return f"line {getattr(error, 'line', '?')} does not fit the attributes."
