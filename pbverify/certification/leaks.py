"""A search of the user's own model for the rows that it is certified on. It only warns.

A model that holds them has been fitted to them, and the bound is void. Copies and rescaled copies
are found among its frozen arrays and the constants of its traced functions.
Anything further from them is not.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from jax.extend import core

from pbverify.certification.task import Task
from pbverify.data.dataset import Dataset

_FEWEST_ROWS = 8  # for a correlation to mean anything
_COMPARED = 256  # columns
_WARNING = (
    "The model's constants hold {what} that it is certified on. If its functions read them, it has "
    "been fitted to these rows and the bound does not hold. Build it from other rows, and leave "
    "those out of the data."
)


def leaks(task: Task, data: Dataset) -> Iterator[str]:
    if task.problem.builtin:
        return
    given = data.x.values.reshape(task.rows, -1)
    prepared = task.problem.rows[0].reshape(task.rows, -1)
    targets = task.problem.rows[1].reshape(task.rows, -1)
    for constant in _constants(task):
        if any(_holds_rows(constant, x, task.certified) for x in (given, prepared)):
            what = "some of the rows"
        elif _follows(constant, given) or _follows(constant, prepared):
            what = "a column of the rows"
        elif _follows(constant, targets):
            what = "the targets of the rows"
        else:
            continue
        yield _WARNING.format(what=what)
        return


def _constants(task: Task) -> Iterator[np.ndarray]:
    flat = task.problem.model
    found = jax.tree.leaves(flat.assemble([None] * len(flat.sizes)))  # which are not trained
    if (module := getattr(flat.model, "module", None)) is not None:
        found += [buffer.detach().to_dense().cpu().double().numpy() for buffer in module.buffers()]

    def objective(weights: Any, batch: Any) -> Any:
        return flat.objective(weights, batch, jax.random.key(0))

    def loss(weights: Any, batch: Any) -> Any:
        return flat.model.loss(flat.unflatten(weights), batch[0][0], batch[1][0])

    for function in (objective, loss):
        with suppress(Exception):  # a model from another framework cannot be traced
            found += _closed_over(jax.make_jaxpr(function)(np.zeros(flat.size), task.some_rows))
    for constant in found:
        with suppress(TypeError, ValueError):  # a key or a function is no array of numbers
            yield np.asarray(constant, float)


def _closed_over(traced: Any) -> Iterator[Any]:
    yield from getattr(traced, "consts", ())
    for equation in traced.eqns:
        yield from (v.val for v in equation.invars if isinstance(v, core.Literal))
        for inner in jax.tree.leaves(equation.params):
            if hasattr(inner, "eqns"):
                yield from _closed_over(inner)


def _holds_rows(constant: np.ndarray, x: np.ndarray, certified: np.ndarray) -> bool:
    """Rows of small whole numbers, as in an identity matrix, can match by chance."""
    width = x.shape[1]
    if constant.size < 2 * width or constant.size % width:
        return False
    rows = x.astype(np.float32)[certified]
    telling = (rows != rows.round()).any(axis=1) | (np.count_nonzero(rows, axis=1) >= 16)
    known = {row.tobytes() for row in rows[telling]}
    layouts = constant.reshape(-1, width), constant.reshape(width, -1).T
    return any(sum(r.tobytes() in known for r in own.astype(np.float32)) > 1 for own in layouts)


def _follows(constant: np.ndarray, columns: np.ndarray) -> bool:
    """Whether, along an axis with an entry for each row, it is one of the columns, rescaled."""
    count = len(columns)
    if count < _FEWEST_ROWS or count not in constant.shape:
        return False
    own = np.moveaxis(constant, constant.shape.index(count), 0).reshape(count, -1)
    first, second = (_standardised(part[:, :_COMPARED]) for part in (own, columns))
    return bool((abs(first.T @ second) > 1 - 1e-6).any())


def _standardised(columns: np.ndarray) -> np.ndarray:
    """Centred and of unit norm. Nearly constant columns match by chance, and are left out."""
    varied = (columns != np.median(columns.astype(float), axis=0)).sum(axis=0) > 2
    centred = columns[:, varied] - columns[:, varied].mean(axis=0)
    return np.asarray(centred / np.linalg.norm(centred, axis=0))
