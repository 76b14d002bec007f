"""A data file, told by its content and not by its name."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pbverify.data.archive import is_workbook, unpack
from pbverify.data.dataset import MAX_FILE_BYTES, check_size
from pbverify.data.idx import is_idx, read_images_and_labels
from pbverify.data.rows import Rows
from pbverify.errors import InputError
from pbverify.text import decode_text

if TYPE_CHECKING:
    from pbverify.data.tables.sheet import Sheet

_UNREADABLE = {
    b"\x93NUMPY": "a single array. Save the rows and targets with numpy.savez(path, X=X, y=y)",
    b"\x80\x04\x95": "a pickle, which could run code. Save it as Parquet or CSV",
    b"\x80\x05\x95": "a pickle, which could run code. Save it as Parquet or CSV",
    b"\x89HDF": "an HDF5 file. Save it as Parquet, CSV or NPZ",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"SQLite format 3\0": "an SQLite database. Export the table as CSV",
}
_OTHER_TEXT = {
    r"\s*\[\s*[\[{]": "a JSON array. Save it as JSON Lines, with one object to a line, or as CSV",
    r"\s*<[?!a-zA-Z][^\n]*>\s*[<\n]": "markup, not a table. Save it as CSV or Parquet",
    r"%%MatrixMarket": "a Matrix Market file, which has no targets. Save it as libsvm or NPZ",
    r"version https://git-lfs": "a pointer of Git LFS. Fetch the data with git lfs pull",
}
_COMPRESSED: dict[bytes, Callable[[BytesIO], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")


def read_file(path: Path, wanted: str | None) -> "Sheet | dict[str, np.ndarray] | Rows":
    """A table, named arrays, or images and labels. A header should name the column `wanted`."""
    raw = unpacked_bytes(path)
    for signature, kind in _UNREADABLE.items():
        if raw.startswith(signature):
            raise InputError(f"{path} is {kind}.")
    if is_idx(raw):
        return read_images_and_labels(path)
    if raw.startswith(_ZIP) and not is_workbook(raw, path):
        arrays = unpack(raw, path)
        check_size(path, sum(array.size for array in arrays.values()))
        return arrays
    # Arrow takes a while to load, and only tables need it.
    from pbverify.data.tables import arff, arrow, delimited, json_lines, libsvm, workbook

    if raw.startswith((_OLD_EXCEL, *_ZIP)):
        return workbook.read_workbook(raw, str(path), wanted)
    if raw.startswith(b"PAR1") and b"\0" in raw:
        return arrow.read_frame(arrow.parquet_table(raw, str(path)), str(path), wanted)
    text = _text(raw, path)
    for reader in (arff, json_lines, libsvm):
        if reader.recognises(text):
            return reader.read(text, str(path))
    return delimited.read_delimited(text, str(path), wanted)


def _text(raw: bytes, path: Path) -> str:
    text = decode_text(raw, path)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{path} has a zero byte on line {line}, so it is damaged or not text. Save it as "
            "CSV or Parquet."
        )
    if not text.strip():
        raise InputError(f"{path} is empty.")
    for start, kind in _OTHER_TEXT.items():
        if re.match(start, text):
            raise InputError(f"{path} is {kind}.")
    return text


def unpacked_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > MAX_FILE_BYTES
            raw = b"" if too_large else file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    for signature, opener in _COMPRESSED.items():
        if re.match(signature, raw):
            try:
                raw = opener(BytesIO(raw)).read(MAX_FILE_BYTES + 1)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                raise InputError(
                    f"cannot unpack {path}: {error}. Copy or download it again."
                ) from None
    if too_large or len(raw) > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB, which is the limit. Keep a "
            "random sample of its rows, or pass arrays in Python."
        )
    return raw
