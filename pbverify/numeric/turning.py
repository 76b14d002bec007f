"""Evidence that a run from rest folds. Finding none proves nothing.

Where the objective is flat, a step keeps the weights in order. If it turns a direction over
somewhere else, then two starts between those places reach the same weights.
"""

import jax
import jax.numpy as jnp
from jax import Array

from pbverify.numeric.evaluate import Operator

_BISECTIONS = 40


def keeps_orientation(before: Array, after: Array) -> Array:
    """Whether no eigenvalue of after @ inv(before) has a negative real part.

    These are the sensitivities dh/dh_0 on either side of a step. A change in the sign of their
    determinant shows as such an eigenvalue, and so does an even number of directions turning over.
    """
    change = jnp.linalg.solve(before.T, after.T)
    definite = jnp.isfinite(jnp.sum(jnp.linalg.cholesky(change + change.T)))  # far cheaper
    return jax.lax.cond(
        definite, lambda: definite, lambda: jnp.all(jnp.linalg.eigvals(change).real > 0)
    )


def crosses_no_fold(step: Operator, start: Array, end: Array) -> Array:
    """Whether the step keeps its orientation where it shrinks the line from start to end most.

    A long step can jump over a narrow fold, such as that of a saturated loss or a normalised
    gradient, with a harmless Jacobian on both sides.
    """
    line = end - start

    def height(share: Array) -> Array:
        point = start + share * line
        return line @ (step(point) - point)

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        shares, heights = ends
        middle = jnp.mean(shares)
        between = height(middle)
        dropped = jnp.where(between < jnp.mean(heights), 1, 0)  # the steeper half is kept
        return shares.at[dropped].set(middle), heights.at[dropped].set(between)

    shares = jnp.array([0.0, 1.0])
    shares, _ = jax.lax.fori_loop(0, _BISECTIONS, halve, (shares, jax.lax.map(height, shares)))
    jacobian = jax.linearize(step, start + jnp.mean(shares) * line)[1]
    normal = jacobian(line) - line
    return normal @ jacobian(normal) >= 0
