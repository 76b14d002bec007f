"""The value of a declared `matrix`, checked to be symmetric and positive definite."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from pbverify.errors import InputError
from pbverify.models.problem import Problem
from pbverify.numeric.evaluate import Operator, map_columns
from pbverify.numeric.volume import apply_block

_LARGEST_FORMED = 4096
_LARGEST_WHITENED = 8192
_WORST_CONDITION = 1e9  # leaves an inverse symmetric to within _ROUNDING
_TRIALS = 4
_ROUNDING = 1e-6  # asymmetry that the inversion of an ill-conditioned matrix may leave


@dataclass(frozen=True)
class Matrix:
    apply: Partial  # on a flat vector
    root: np.ndarray | None  # R with P = RR'; None for a map too large to form


def make_matrix(name: str, given: Any, problem: Problem) -> Matrix:
    """From a d x d array or a linear function; for a linear model, also from a features x
    features array or the text `whitening:RIDGE`."""
    if isinstance(given, str):
        given = _whitening(name, given, problem)
    size = problem.model.size
    sides = (problem.linear.features, size) if problem.linear else (size,)
    if callable(given):
        function = _on_flat_vectors(name, given, problem)
        formed = (_formed(function, side, size) for side in sides if side <= _LARGEST_FORMED)
        given = next((matrix for matrix in formed if matrix is not None), None)
        if given is None:
            _sample(name, function, size)
            return Matrix(Partial(function), None)
    try:
        matrix = np.asarray(given, float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape not in [(side, side) for side in sides]:
        shapes = " or ".join(f"{side} x {side}" for side in dict.fromkeys(sides))
        raise InputError(f"the matrix {name} must be a {shapes} array, or a linear function.")
    if not np.abs(matrix - matrix.T).max() <= _ROUNDING * np.abs(matrix).max() < np.inf:
        raise InputError(f"the matrix {name} must be finite and symmetric.")
    matrix = (matrix + matrix.T) / 2
    try:
        root = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InputError(
            f"the matrix {name} must be positive definite. Add a multiple of the identity."
        ) from None
    return Matrix(Partial(apply_block, jnp.asarray(matrix)), root)


def _whitening(name: str, text: str, problem: Problem) -> np.ndarray:
    """(Z'Z/m + ridge I)^-1. It shapes the steps and not the prior, so it may see the data."""
    kind, _, number = text.partition(":")
    try:
        ridge = float(number)
    except ValueError:
        ridge = np.nan
    if kind.strip().lower() != "whitening" or not 0 < ridge < np.inf:
        raise InputError(
            f"cannot read '{text}' as the matrix {name}. Write whitening:0.01, with any positive "
            "ridge after the colon, or give an array in Python."
        )
    if problem.linear is None:
        raise InputError(
            f"whitening is for the features of a built-in linear model. Give {name} as an array or "
            "a function, or use a rule with no matrix."
        )
    if problem.linear.features > _LARGEST_WHITENED:
        raise InputError(
            f"whitening takes up to {_LARGEST_WHITENED:,} features, and this model has "
            f"{problem.linear.features:,}. Use fewer."
        )
    features = problem.rows[0]
    with np.errstate(over="ignore", invalid="ignore"):
        moments = features.T @ features / len(features)
    if not np.trace(moments) <= _WORST_CONDITION * ridge:
        raise InputError(
            f"the ridge in '{text}' is lost in rounding beside rows of mean squared norm "
            f"{np.trace(moments):.3g}. Raise it, or normalise the rows."
        )
    return np.linalg.inv(moments + ridge * np.eye(len(moments)))


def _on_flat_vectors(name: str, function: Callable[[Any], Any], problem: Problem) -> Operator:
    """The function may take weights shaped like params, or one flat vector."""
    model = problem.model
    flat = jax.ShapeDtypeStruct((model.size,), float)
    failure: object = "its result has another shape"

    def on_params(vector: Array) -> Array:
        return model.flatten(function(model.unflatten(vector)))

    for candidate in (on_params, function):
        try:
            if jax.eval_shape(candidate, flat).shape == flat.shape:
                return candidate
        except Exception as error:  # the user's code can raise anything
            failure = error
    raise InputError(
        f"the matrix {name} must map weights, shaped like params or flat, to the same under JAX: "
        f"{failure}"
    )


def _formed(function: Operator, side: int, size: int) -> np.ndarray | None:
    """The side x side matrix that acts as the function does, if there is one."""

    def on_first_output(column: Array) -> Array:
        padded = jnp.zeros((side, size // side)).at[:, 0].set(column)
        return function(padded.ravel()).reshape(side, -1)[:, 0]

    matrix = map_columns(on_first_output, jnp.eye(side))
    for vector in _vectors(size):
        # In NumPy, since JAX's maximum over a long array can drop a NaN.
        expected, found = np.asarray(function(vector)), np.asarray(apply_block(matrix, vector))
        if not abs(found - expected).max() <= _ROUNDING * abs(expected).max():
            return None
    return np.asarray(matrix)


def _sample(name: str, function: Operator, size: int) -> None:
    vectors = _vectors(size)
    images = np.stack([function(vector) for vector in vectors])
    products = np.asarray(vectors) @ images.T
    mixed = np.asarray(function(vectors[0] - 3 * vectors[1]))
    error = np.abs(mixed - (images[0] - 3 * images[1])).max()
    if not (
        error <= _ROUNDING * np.abs(images).max()
        and np.abs(products - products.T).max() <= 1e-3 * _ROUNDING * np.abs(products).max()
        and np.linalg.eigvalsh(products)[0] > 0
    ):
        raise InputError(f"the matrix {name} must be linear, symmetric and positive definite.")


def _vectors(size: int) -> Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal((_TRIALS, size)))
