"""The sparse format of libsvm and SVMlight, read by scikit-learn."""

import re
from dataclasses import replace
from io import BytesIO
from itertools import islice

import pyarrow as pa

from pbverify.data.dataset import FIRST_SPARSE, check_size
from pbverify.data.tables.sheet import USUAL_TARGETS, Sheet, make_sheet, quoted
from pbverify.errors import InputError

_ROW = re.compile(r"(?m)^[^\S\n]*[^#\s].*")
_PAIR = r"(qid|\d+):[-+.\w]+"
# Also with a label that is a word, a list or absent, which must be refused and not read as a table.
_START = re.compile(rf"\s*(\S+\s+{_PAIR}\s+{_PAIR}(\s|$)|[-+]?[\w.]+\s+{_PAIR}\s*(#|$))")
_CLOCK = re.compile(r"\s*\S+(\s+\d\d:[0-5]\d)+(\s+[^:\s]+)*\s*")
_NUMBER = r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf)"
_WELL_FORMED = re.compile(rf"\s*{_NUMBER}(\s+qid:\d+)?(\s+\d+:{_NUMBER})*\s*(#.*)?", re.IGNORECASE)
_SAMPLED_ROWS = 50


def recognises(text: str) -> bool:
    """By most of its rows, so that a damaged one does not make it pass for delimited text."""
    rows = [row[0] for row in islice(_ROW.finditer(text), _SAMPLED_ROWS)]
    filled = [row for row in rows if len(row.split(maxsplit=1)) > 1]
    like = [row for row in filled if _START.match(row) and not _CLOCK.fullmatch(row)]
    return len(like) > len(filled) / 2 and not any(
        "," in row[:-1] for row in set(rows) - set(filled)
    )


def read(text: str, source: str) -> Sheet:
    from sklearn.datasets import load_svmlight_file

    rows = {n: row for n, row in enumerate(text.split("\n"), 1) if _ROW.match(row)}
    try:
        x, y = load_svmlight_file(BytesIO("\n".join(rows.values()).encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        wrong = (
            f", line {n}, {quoted(r)}," for n, r in rows.items() if not _WELL_FORMED.fullmatch(r)
        )
        raise InputError(
            f"cannot read {source}{next(wrong, '')} as libsvm: {str(error).rstrip('.')}. A row is "
            "one number for the label, and then index:value pairs with rising indices."
        ) from None
    check_size(source, x.shape[0] * x.shape[1])
    features = {f"feature {j}": pa.array(column) for j, column in enumerate(x.T.toarray(order="C"))}
    if x.indices.all():
        del features[FIRST_SPARSE]
    return replace(
        make_sheet(source, ["label", *features], [pa.array(y), *features.values()]),
        lines=list(rows),
        notes=(f"It is read as libsvm, with indices up to {x.shape[1] - 1:,}.",),
        open_ended=True,
        aliases=dict.fromkeys(("1", *USUAL_TARGETS), "label"),
    )
