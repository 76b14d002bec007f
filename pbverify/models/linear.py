"""What is known in closed form about a model that is linear in its weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import isnan
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pbverify.models import spectrum
from pbverify.models.heads import Head
from pbverify.numeric.evaluate import thin_product
from pbverify.numeric.volume import log_determinant, sum_of_log_pivots

# With fewer batches or smaller ones, all the Gram matrices together cost next to nothing.
_SKETCHED_BATCHES, _SKETCHED_SIDE = 16, 128


class Curvature(NamedTuple):
    """What one batch contributes to the Hessian H, or to R'HR, whatever the weights."""

    smoothness: float  # a bound on its norm
    lengths: np.ndarray | None  # each |z|^2, or |R'z|^2 for a root that acts on each output alike


@dataclass(frozen=True)
class Linear:
    """The weights are a features x outputs matrix, flattened by rows."""

    head: Head
    features: int
    outputs: int

    def curvatures(
        self,
        rows: np.ndarray,
        batches: np.ndarray | None,
        root: np.ndarray | None,
        on_each_batch: Callable[..., Any] | None = None,
    ) -> Iterator[Curvature]:
        """For each batch in turn, computed only when it is asked for.

        `on_each_batch(function, argument)` stacks a JAX function's results on all the batches.
        """
        if root is not None:
            stretch, lower = float(np.vdot(root, root)), not np.triu(root, 1).any()
            for batch in [rows] if batches is None else (rows[chosen] for chosen in batches):
                yield self._preconditioned(batch, root, stretch, lower)
        elif batches is None:
            yield self._from_gram(rows)
        else:
            sketched = self._sketched(rows, batches, on_each_batch)
            for chosen, found in zip(batches, sketched, strict=True):
                yield found or self._from_gram(rows[chosen])

    def smoothness(self, rows: np.ndarray, root: np.ndarray | None) -> float:
        return next(self.curvatures(rows, None, root)).smoothness

    def _sketched(
        self, rows: np.ndarray, batches: np.ndarray, on_each_batch: Callable[..., Any] | None
    ) -> list[Curvature | None]:
        """For each batch, or None where a sketch gives no tight bound."""
        count, length = batches.shape
        small = count < _SKETCHED_BATCHES or min(length, self.features) < _SKETCHED_SIDE
        if small or on_each_batch is None:
            return [None] * count
        sketches = on_each_batch(spectrum.sketch, spectrum.leading_directions(rows))
        lengths, inside, squared = map(np.asarray, sketches)
        sizes = lengths.sum(axis=1)
        tops = spectrum.sketched_top_eigenvalues(sizes, inside, squared, length + self.features)
        found = map(Curvature, (self.head.smoothness * tops / length).tolist(), lengths)
        return [None if isnan(one.smoothness) else one for one in found]

    def _from_gram(self, rows: np.ndarray) -> Curvature:
        lengths = np.einsum("ij,ij->i", rows, rows)
        return Curvature(self._bound(rows, len(rows), float(lengths.sum())), lengths)

    def _preconditioned(
        self, rows: np.ndarray, root: np.ndarray, stretch: float, lower: bool
    ) -> Curvature:
        count, size, lengths = len(rows), float(np.einsum("ij,ij", rows, rows)) * stretch, None
        if len(root) == self.features:
            rows = spectrum.times_root(rows, root, lower)
            lengths = np.einsum("ij,ij->i", rows, rows)
        else:
            if count > self.features:  # the same Gram matrix from fewer rows
                rows = np.asarray(np.linalg.qr(rows, mode="r"))
            rows = (rows @ root.reshape(self.features, -1)).reshape(-1, len(root))
        return Curvature(self._bound(rows, count, size), lengths)

    def _bound(self, rows: np.ndarray, count: int, size: float) -> float:
        top = spectrum.top_eigenvalue(rows) if np.isfinite(size) else np.inf
        # The products and the eigenvalue err by a modest multiple of eps * length * size.
        rounding = 8 * (count + sum(rows.shape)) * spectrum.EPSILON * size
        return self.head.smoothness * (top + rounding) / count

    def hessian_trace(
        self, batch: tuple[Array, Array], point: Array, weight: Array, lengths: Array | None
    ) -> Array:
        """tr(diag(weight) H), or weight * tr(R'HR) given the `lengths` under that root."""
        rows, shape = batch[0], (self.features, self.outputs)
        curvature = jax.vmap(self.head.curvature)(thin_product(rows, point.reshape(shape)))
        if weight.ndim:
            return jnp.sum((rows**2 @ weight.reshape(shape)) * curvature) / len(rows)
        lengths = jnp.sum(rows**2, axis=1) if lengths is None else lengths
        return weight * jnp.mean(lengths * curvature.sum(axis=1))

    def log_determinant(
        self, batch: tuple[Array, Array], point: Array, constant: Array, coefficient: Array
    ) -> Array:
        """log|det(diag(constant) + diag(coefficient) H)|, by rows or by features: the fewer.

        H is U'AU, where U gives every row's outputs and A has a small block for each row.
        """
        rows, shape = batch[0], (self.features, self.outputs)
        count, outputs = len(rows), self.outputs
        if count < self.features:  # det(I + W U'AU) = det(I + A U W U')
            weight = coefficient / constant
            if weight.ndim:
                grams = jax.lax.map(lambda w: (rows * w) @ rows.T, weight.reshape(shape).T)
            else:
                grams = weight * (rows @ rows.T)[None]
            blocks = self._blocks(batch, point)
            curved = blocks.transpose(1, 0, 2)[..., None] * grams.transpose(1, 0, 2)
            matrix = jnp.eye(count * outputs) + curved.reshape(count * outputs, -1)
            outside = jnp.sum(jnp.log(abs(jnp.broadcast_to(constant, point.shape))))
            return outside + log_determinant(matrix)
        hessian = self._by_outputs(batch, point).transpose(0, 2, 1, 3).reshape(len(point), -1)

        def by_output(values: Array) -> Array:
            return values.reshape(shape).T.reshape(-1, 1) if values.ndim else values

        matrix = by_output(constant) * jnp.eye(len(point)) + by_output(coefficient) * hessian
        return log_determinant(matrix) if coefficient.ndim else _symmetric_log_determinant(matrix)

    def hessian(self, batch: tuple[Array, Array], point: Array) -> Array:
        return self._by_outputs(batch, point).transpose(2, 0, 3, 1).reshape(len(point), -1)

    def _by_outputs(self, batch: tuple[Array, Array], point: Array) -> Array:
        """The Hessian, as a features x features block for each pair of outputs."""
        first, second = np.triu_indices(self.outputs)
        place = np.zeros((self.outputs, self.outputs), int)
        place[first, second] = place[second, first] = np.arange(len(first))
        rows, entries = batch[0], self._blocks(batch, point)[:, first, second].T
        return jax.lax.map(lambda a: (rows.T * a) @ rows, entries)[place]

    def _blocks(self, batch: tuple[Array, Array], point: Array) -> Array:
        """Each row's share of the Hessian by the outputs."""
        outputs = batch[0] @ point.reshape(self.features, self.outputs)
        return jax.vmap(jax.hessian(self.head.objective))(outputs, batch[1]) / len(outputs)


def _symmetric_log_determinant(matrix: Array) -> Array:
    """Cholesky takes half the work, and gives NaN unless the matrix is positive definite."""
    root = jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)
    value = sum_of_log_pivots(jnp.diag(root) ** 2, jnp.diag(matrix))
    return jax.lax.cond(jnp.isnan(value), lambda: log_determinant(matrix), lambda: value)
