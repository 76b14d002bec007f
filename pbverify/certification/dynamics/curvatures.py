"""Bounds on a linear model's Hessian on each batch, worked out once and only when needed."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np

from pbverify.certification.dynamics.hyper import Table
from pbverify.certification.dynamics.matrices import Matrix
from pbverify.certification.task import Task
from pbverify.models.linear import Curvature
from pbverify.numeric.batches import Batches, each_batch
from pbverify.numeric.evaluate import smoothness_key
from pbverify.numeric.run import BATCH


class Curvatures:
    """A `matrix` argument names a preconditioner P = RR', and then the bounds are on R'HR."""

    def __init__(
        self, task: Task, matrices: Mapping[str, Matrix], data: Callable[[], Batches]
    ) -> None:
        self._task, self._matrices, self._data = task, matrices, data
        self._found: dict[str | None, tuple[list[Curvature], Iterator[Curvature]]] = {}

    def known(self, matrix: str | None) -> bool:
        has_root = matrix is None or self._matrices[matrix].root is not None
        return self._task.problem.linear is not None and has_root

    def add_to(self, table: Table, matrix: str | None) -> None:
        """Give the table a column that bounds each step's Hessian, at all weights."""
        if matrix not in self._found:
            self._found[matrix] = [], self._of_each_batch(matrix)
        known, remaining = self._found[matrix]
        needed = int(table[BATCH].max(initial=-1)) + 1
        for curvature in islice(remaining, max(needed - len(known), 0)):
            known.append(curvature)
            self._task.progress("Bounding curvature", len(known), needed)
        table[smoothness_key(matrix)] = np.array([one.smoothness for one in known])[table[BATCH]]

    def lengths(self) -> dict[str, jax.Array]:
        """Each row's squared length. A batch not yet reached gets NaN, which can only refuse."""
        found = {}
        for matrix, (known, _) in self._found.items():
            if known and known[0].lengths is not None:
                lengths = np.full(self._task.batches.shape, np.nan)
                lengths[: len(known)] = [curvature.lengths for curvature in known]
                found[smoothness_key(matrix)] = jnp.asarray(lengths)
        return found

    def _of_each_batch(self, matrix: str | None) -> Iterator[Curvature]:
        problem, batches = self._task.problem, self._task.batches
        assert problem.linear is not None
        return problem.linear.curvatures(
            problem.rows[0],
            batches if len(batches) > 1 else None,
            self._matrices[matrix].root if matrix else None,
            lambda function, argument: each_batch(function, argument, self._data()),
        )
