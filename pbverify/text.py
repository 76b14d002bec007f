"""Text in and out: read as editors really save it, and shown safely in a terminal."""

import math
import textwrap
import unicodedata
from decimal import ROUND_CEILING, Context, Decimal
from pathlib import Path

from pbverify.errors import InputError

MAX_FILE_BYTES = 1_000_000
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_WIDTH, _MARGIN = 80, 16


def read_text(path: Path) -> str:
    """The text of a small file in UTF-8, UTF-16, UTF-32 or Windows-1252, with "\\n" line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes, the limit for text.")
    return decode_text(raw, path)


def decode_text(raw: bytes, name: object) -> str:
    from charset_normalizer import from_bytes

    # The library's own limit and ranking are for prose, and take formulas for noise or for Chinese.
    readings = from_bytes(
        raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    text = max(map(str, readings), key=_ascii_share, default=None)
    if text is None or (text and not _ascii_share(text)):
        raise InputError(f"{name} is not text. Save it as UTF-8.")
    # Old DOS tools end a file with Ctrl-Z.
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _ascii_share(text: str) -> float:
    """The share of ASCII, less a penalty for zeros, which UTF-16 read as bytes is full of."""
    return (len(text.encode("ascii", "ignore")) - 3 * text.count("\0")) / (len(text) or 1)


def printable(text: str) -> str:
    """The text with control characters, line ends apart, replaced one for one."""
    return "".join(
        "?" if character != "\n" and unicodedata.category(character)[0] == "C" else character
        for character in text.replace("\t", " ")
    )


def labelled(label: str, text: str) -> str:
    """A block for an 80-column terminal: the label in a margin, and each line of text wrapped."""
    lines = []
    for line in printable(text).split("\n"):
        indent = line[: len(line) - len(line.lstrip())] * 2  # an indented line hangs further
        lines += textwrap.wrap(
            line,
            _WIDTH - _MARGIN,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
    return printable(label).ljust(_MARGIN - 1) + " " + ("\n" + " " * _MARGIN).join(lines)


def rounded_up(value: float) -> str:
    """A few significant digits, never less than the value."""
    digits = 4 if math.isfinite(value) and abs(value) >= 0.99 else 3
    return f"{Context(prec=digits, rounding=ROUND_CEILING).create_decimal(value):f}"


def complement(probability: float) -> str:
    """1 - probability, with every digit that the user gave and no others."""
    return f"{Context(prec=400).subtract(1, Decimal(repr(probability))):f}"
