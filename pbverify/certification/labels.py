"""A classifier's labels. A list that is read off the certified rows has been fitted to them.

That is harmless only if every sample would give the same list, which is assumed if each label
is common. A rare label is paid for instead: the first row that has it leaves m, as if it had been
set aside, and the choice of those rows is charged like any other.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import comb
from typing import Any

import numpy as np

from pbverify.certification.certificate import Refusal
from pbverify.errors import InputError
from pbverify.models.problem import MAX_CLASSES, Problem

COMMON = 5  # rows; a label that has so many is rarely missing from a sample of the same size
_USUAL_PAIRS = ([0, 1], [-1, 1])  # which are known without looking


@dataclass(frozen=True)
class Rare:
    """The labels that are paid for."""

    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # one for each
    ways: int = 1  # to choose that many rows, and their number


def declared_labels(given: Sequence[Any] | None, y: np.ndarray) -> np.ndarray | None:
    """The labels that the user declared, sorted, and of the targets' own type."""
    if given is None:
        return None
    try:
        labels = np.unique(np.array(given).astype(str if y.dtype.kind == "U" else float))
    except ValueError:
        raise InputError(f"the targets are numbers, but classes has text: {given!r}.") from None
    if strays := np.setdiff1d(y, labels).tolist():
        raise InputError(
            f"the label {strays[0]!r} is not among the declared classes. Add it, or correct it."
        )
    whole = y.dtype.kind in "iu" and np.all(labels == labels.round())
    return labels.astype(int) if whole else labels


def check_has_classes(problem: Problem) -> None:
    y = problem.rows[1]
    is_label = y.size == len(y) and np.all(y == np.round(y)) and len(np.unique(y)) <= MAX_CLASSES
    if problem.classes is None and (problem.builtin or not is_label):
        raise InputError(
            "by_class needs one label for each row. Give whole numbers, not one-hot rows."
        )


def rare_labels(problem: Problem, certified: np.ndarray) -> Rare:
    """The labels that few certified rows have, and no row set aside has."""
    if problem.classes is None or problem.classes.tolist() in _USUAL_PAIRS:
        return Rare()
    y = problem.rows[1]
    labels, first, counts = np.unique(y[certified], return_index=True, return_counts=True)
    rows = certified[first[(counts < COMMON) & ~np.isin(labels, np.delete(y, certified))]]
    if not len(rows):
        return Rare()
    if len(rows) == len(certified):
        raise Refusal(
            "Every row has a label of its own, so new rows will have labels that the model does "
            "not know, and no row is left to certify it on. Declare the labels with classes."
        )
    # The numbers 1/(r(r + 1)) sum to 1, which pays for not knowing r beforehand.
    return Rare(rows, comb(len(certified), len(rows)) * len(rows) * (len(rows) + 1))
