"""The root of a system of equations, differentiable through the implicit function theorem."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from pbverify.numeric.evaluate import map_columns

Function = Callable[[Array], Array]

RESIDUAL_TOLERANCE = 1e-11  # relative to the size of the root
_DERIVATIVE_TOLERANCE = 1e-9
_ROUNDINGS = 64
_DENSE_SIZE = 64


def find_root(residual: Function, guess: Array) -> Array:
    """A zero of `residual` by Newton's method, or NaN where none was reached."""
    return jax.lax.custom_root(residual, guess, _checked_root, _linear_solve)


def _checked_root(residual: Function, guess: Array) -> Array:
    from pbverify.numeric.newton import newton  # optimistix is slow to load

    root = newton(residual, guess, _solve)
    error = jnp.linalg.norm(residual(root))
    scale = jnp.linalg.norm(root) + jnp.linalg.norm(guess)
    return jnp.where(_is_small(error, RESIDUAL_TOLERANCE, scale), root, jnp.nan)


def _linear_solve(matrix: Function, vector: Array) -> Array:
    return jax.lax.custom_linear_solve(matrix, vector, _checked_solve, _checked_solve)


def _checked_solve(matrix: Function, vector: Array) -> Array:
    """NaN unless it is solved. Newton's method survives a poor direction, and a volume does not."""
    solution = _solve(matrix, vector)
    error = jnp.linalg.norm(matrix(solution) - vector)
    is_solved = _is_small(error, _DERIVATIVE_TOLERANCE, jnp.linalg.norm(vector))
    return jnp.where(is_solved, solution, jnp.nan)


def _is_small(error: Array, tolerance: float, scale: Array) -> Array:
    """Certified runs are in float64. Only `to_jax` can meet a type too coarse for the tolerance."""
    tolerance = max(tolerance, _ROUNDINGS * float(jnp.finfo(error.dtype).eps))
    return (error <= tolerance * scale) & jnp.isfinite(scale)


def _solve(matrix: Function, vector: Array) -> Array:
    if vector.size <= _DENSE_SIZE:
        return jnp.linalg.solve(
            map_columns(matrix, jnp.eye(vector.size, dtype=vector.dtype)), vector
        )
    # GMRES has absolute thresholds of its own, so it is given a unit vector.
    length = jnp.maximum(jnp.linalg.norm(vector), jnp.finfo(vector.dtype).tiny)
    solution, _ = jax.scipy.sparse.linalg.gmres(
        matrix, vector / length, tol=1e-13, restart=30, maxiter=20, solve_method="incremental"
    )
    return solution * length
