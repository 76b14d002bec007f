"""The objectives that code is handed: one that stands for all, and flat ones on trees."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad

_VALUE, _GRADIENT, _PRODUCT = map(Primitive, ("objective", "gradient", "hessian_product"))
OBJECTIVE_PRIMITIVES = (_VALUE.name, _GRADIENT.name, _PRODUCT.name)

_GRADIENT.multiple_results = _PRODUCT.multiple_results = True
_VALUE.def_abstract_eval(lambda *leaves: jax.core.ShapedArray((), leaves[0].dtype))
_GRADIENT.def_abstract_eval(lambda *leaves: leaves)
_PRODUCT.def_abstract_eval(lambda *both: both[: len(both) // 2])  # a point, then a direction


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class OnTrees:
    """A function of a flat vector, as one of a pytree."""

    flat: Any

    def __call__(self, weights: Any) -> Any:
        leaves = jax.tree.leaves(weights)
        library = jnp if any(isinstance(leaf, jax.Array) for leaf in leaves) else np
        return self.flat(library.concatenate([library.ravel(leaf) for leaf in leaves]))

    def gradient(self, weights: Any) -> Any:
        """In NumPy, for code that runs outside JAX. `flat` must have such a method too."""
        leaves, structure = jax.tree.flatten(weights)
        slopes = self.flat.gradient(np.concatenate([np.ravel(leaf) for leaf in leaves]))
        parts = np.split(slopes, np.cumsum([np.size(leaf) for leaf in leaves])[:-1])
        return jax.tree.unflatten(structure, map(np.reshape, parts, map(np.shape, leaves)))


class Ripples:
    """An objective for checks that need only one. It takes NumPy and JAX vectors."""

    def __call__(self, x: Any) -> Any:
        return x.sum() ** 2 / (16 * x.size) - (jnp if isinstance(x, jax.Array) else np).cos(x).sum()

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return x.sum() / (8 * x.size) + np.sin(x)

    def hessian_product(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        return direction.sum() / (8 * x.size) + np.cos(x) * direction


def any_objective(weights: Any) -> Any:
    """Stands for every objective: it can be traced and differentiated twice, but not run."""
    return _VALUE.bind(*jax.tree.leaves(weights))


def _slope(point: Any, direction: Any) -> tuple[Any, Any]:
    pairs = zip(_GRADIENT.bind(*point), map(ad.instantiate_zeros, direction), strict=True)
    return _VALUE.bind(*point), sum(jnp.sum(slope * step) for slope, step in pairs)


def _curvature(point: Any, direction: Any) -> tuple[Any, Any]:
    return _GRADIENT.bind(*point), _PRODUCT.bind(*point, *map(ad.instantiate_zeros, direction))


def _symmetry(cotangents: Any, *both: Any) -> list[Any]:
    point, direction = both[: len(both) // 2], both[len(both) // 2 :]
    product = _PRODUCT.bind(*point, *map(ad.instantiate_zeros, cotangents))
    wanted = map(ad.is_undefined_primal, direction)
    return [None] * len(point) + [x if w else None for x, w in zip(product, wanted, strict=True)]


ad.primitive_jvps[_VALUE] = _slope
ad.primitive_jvps[_GRADIENT] = _curvature
ad.primitive_transposes[_PRODUCT] = _symmetry
