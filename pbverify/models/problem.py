"""A model joined to the rows that it is trained on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from pbverify.errors import InputError
from pbverify.models.builtin import Architecture, build, parse_architecture
from pbverify.models.linear import Linear
from pbverify.models.model import FlatModel, Model

Rows = tuple[np.ndarray, np.ndarray]

MAX_CLASSES = 1000


@dataclass(frozen=True)
class Problem:
    model: FlatModel
    description: str
    rows: Rows  # as the model takes them
    test_rows: Rows | None
    builtin: bool = False
    linear: Linear | None = None
    classes: np.ndarray | None = None  # a built-in classifier's labels, in the order of its outputs
    fixed: Mapping[str, np.ndarray] = field(default_factory=dict)  # what its features were drawn as
    objective: str = "your model's objective"  # in words

    def subset(self, chosen: np.ndarray) -> "Problem":
        return replace(self, rows=(self.rows[0][chosen], self.rows[1][chosen]), test_rows=None)


def row_length(rows: Rows) -> float:
    """The norm of a typical row. Weights of its inverse give a unit an input near 1."""
    x = rows[0].reshape(len(rows[0]), -1).astype(float, copy=False)
    return float(np.sqrt(np.mean(np.sum(x**2, axis=1)))) or 1.0


def as_model(given: object) -> str | Model:
    if not isinstance(given, str | Model):
        raise InputError(
            f"a model is a pbverify.Model or a name such as 'linear', not {type(given).__name__}."
        )
    return given


def make_problem(
    model: str | Model,
    rows: Rows,
    test_rows: Rows | None,
    intercept: bool,
    labelled: bool = True,
    declared: np.ndarray | None = None,
    view: Callable[[Model], FlatModel] = FlatModel,
) -> Problem:
    """`labelled` is false for targets that are quantities even if they are all whole numbers.

    `declared` are the labels in order, if they are known. `view` flattens the user's own model.
    """
    model = as_model(model)
    if isinstance(model, str):
        classes = _classes(_targets(rows[1])) if labelled and declared is None else declared
        return _builtin_problem(parse_architecture(model), rows, test_rows, intercept, classes)
    if intercept:
        raise InputError("intercept is for built-in models. Give your own model a bias instead.")
    if rows[1].dtype.kind not in "biuf":
        raise InputError(
            "your own model takes numeric targets. Replace each label by a number, or give a "
            "target such as 'kind == cat'."
        )
    flat = view(model)
    flat.check(rows)
    return Problem(flat, "your own model", rows, test_rows)


def builtin_inputs(
    architecture: Architecture, x: np.ndarray, intercept: bool, fixed: Mapping[str, np.ndarray]
) -> np.ndarray:
    x = architecture.features(x.reshape(len(x), -1).astype(float, copy=False), fixed)
    return np.column_stack([x, np.ones(len(x))]) if intercept else x


def _builtin_problem(
    architecture: Architecture,
    rows: Rows,
    test_rows: Rows | None,
    intercept: bool,
    classes: np.ndarray | None,
) -> Problem:
    fixed = architecture.draw(prod(rows[0].shape[1:]))

    def encode(given: Rows) -> Rows:
        x, y = builtin_inputs(architecture, given[0], intercept, fixed), _targets(given[1])
        if classes is None:
            return x, y.astype(float)
        index = np.minimum(np.searchsorted(classes, y), len(classes) - 1)
        return x, np.where(classes[index] == y, index, -1)  # an unseen label is always an error

    encoded = encode(rows)
    count = None if classes is None else len(classes)
    model, linear, text = build(architecture, encoded[0].shape[1], count)
    tested = test_rows and encode(test_rows)
    squared = classes is None or architecture.family == "least_squares"
    objective = "the squared error" if squared else "the cross-entropy"
    return Problem(model, text, encoded, tested, True, linear, classes, fixed, objective)


def _targets(y: np.ndarray) -> np.ndarray:
    if y.size != len(y):
        raise InputError(f"a built-in model takes one target to a row, not y of shape {y.shape}.")
    return y.ravel()


def _classes(y: np.ndarray) -> np.ndarray | None:
    """The labels, or None for targets that are not all whole numbers."""
    if y.dtype.kind == "f" and np.any(y != np.round(y)):
        return None
    classes = np.unique(y)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"a classifier needs from 2 to {MAX_CLASSES} classes, and the target has "
            f"{len(classes):,}. Choose another target, declare classes, or give your own model."
        )
    return classes
