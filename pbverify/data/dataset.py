"""`Dataset`: the rows as they were given, before anything is fitted to them."""

import json
import unicodedata
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np

from pbverify.errors import InputError

MAX_FILE_BYTES = 2**29
MAX_VALUES = 100_000_000
FIRST_SPARSE = "feature 0"  # which a libsvm file has only if it counts from 0


@dataclass(frozen=True)
class TableColumn:
    name: str
    categories: tuple[str, ...] | None = None  # None for numbers
    gaps: bool = False  # whether every way of writing a missing value is read as the category ""

    def to_dict(self) -> dict[str, Any]:
        gaps = {"gaps": True} if self.gaps else {}
        return {"name": self.name, "categories": self.categories, **gaps}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "TableColumn":
        categories = None if stored["categories"] is None else tuple(stored["categories"])
        return cls(stored["name"], categories, stored.get("gaps", False))


@dataclass(frozen=True, eq=False)
class Features:
    """One example to a row. A category is its index in its column's list; a gap is NaN."""

    values: np.ndarray
    columns: tuple[TableColumn, ...] | None = None  # None for a bare array
    open_ended: bool = False  # the file does not say how many columns there are, as in libsvm

    @property
    def has_categories(self) -> bool:
        return any(column.categories is not None for column in self.columns or ())


@dataclass(frozen=True, eq=False)
class Dataset:
    x: Features
    y: np.ndarray  # numbers or text
    labelled: bool  # whether y holds classes
    normalize: str  # what suits such data, where the user does not say
    test: "Dataset | None" = None
    notes: tuple[str, ...] = ()  # for the certificate: what was left out, and how the rest was read
    # For each row, a number that stands for what x and y no longer show of it, such as an ignored
    # column. Rows that differ in it are not duplicates.
    left_out: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    def digests(self) -> dict[str, str]:
        """Digests of the values, so that a file may be saved again in another format."""
        categories = [c.categories for c in self.x.columns or () if c.categories is not None]
        found = {"features": digest(self.x.values, categories), "targets": digest(self.y)}
        if self.test is not None:
            found["test rows"] = digest(self.test.digests())
        return found


def digest(*parts: object) -> str:
    """SHA-256 of arrays and JSON values, the same on every machine."""
    total = sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            total.update(str(part.shape).encode())
            total.update(np.ascontiguousarray(part, "<f8").data)
        else:
            listed = part.tolist() if isinstance(part, np.ndarray) else part
            total.update(json.dumps(listed, sort_keys=True).encode())
    return total.hexdigest()


def unlabelled_note(count: int) -> str:
    rows = "1 row has no target and is" if count == 1 else f"{count:,} rows have no target and are"
    return f"{rows} left out, so the bound is about labelled rows only."


def name_key(name: str) -> str:
    """What is left of a column's name without its letter case, spacing and typography."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def check_size(source: object, values: int) -> None:
    if values > MAX_VALUES:
        raise InputError(
            f"{source} holds more than {MAX_VALUES:,} values, which is the limit. Keep a random "
            "sample of its rows, or fewer columns."
        )
