"""Numbers written as text, with a decimal point or a decimal comma."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MARKS = (".", ",")
TRUTH = {"false": 0.0, "true": 1.0}


def _pattern(mark: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+|[1-9]\d{{0,2}}([ ']\d{{3}})+)"
    return rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_EITHER = re.compile("|".join(_PATTERNS.values()))
_RAISED = "[⁰¹²³⁴-⁹₀-₉①-⑳]"  # NFKC would turn 10³ into 103
_TYPOGRAPHY = {"−": "-", "–": "-", "’": "'"}


def is_number(cell: str) -> bool:
    plain = cell.strip()
    if not plain.isascii():
        plain = unicodedata.normalize("NFKC", re.sub(_RAISED, "^", plain))
        plain = plain.translate(str.maketrans(_TYPOGRAPHY))
    return _EITHER.match(plain) is not None


def readings(cells: pa.Array) -> dict[str, np.ndarray]:
    """The cells' values under each decimal mark, with NaN for a cell that is no number under it."""
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.utf8_normalize(pc.replace_substring_regex(cells, _RAISED, "^"), "NFKC")
        for typeset, plain in _TYPOGRAPHY.items():
            cells = pc.replace_substring(cells, typeset, plain)
    return {mark: _read(cells, mark) for mark in MARKS}


def _read(cells: pa.Array, mark: str) -> np.ndarray:
    cells = pc.if_else(pc.match_substring_regex(cells, _PATTERNS[mark]), cells, "nan")
    for grouping in (" ", "'", "," if mark == "." else "."):
        cells = pc.replace_substring(cells, grouping, "")
    values: np.ndarray = pc.replace_substring(cells, mark, ".").cast(pa.float64()).to_numpy()
    return values
