"""`Model`, and the flat view of it that rules act on."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pbverify.errors import InputError
from pbverify.models.first_layer import Layer, find_layer
from pbverify.numeric.narrow import Factored

Batch = tuple[Any, Any]

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class Model:
    """A model to train and certify.

    `params` is any pytree. Its arrays and floats are the weights, and their values are used only
    under `centre="params"`, since the run draws its own start. Other leaves, such as activation
    functions or indices beside floats, are passed through. `objective`, which training minimises,
    and `loss`, which is certified, take `(params, x, y)` for one example. With `start="staged"`,
    `objective` may also take a random `key`, and may be None if the rule is a `Training`.
    """

    params: Any
    objective: Callable[..., Any] | None
    loss: Callable[..., Any]

    def __post_init__(self) -> None:
        for role in ("loss",) if self.objective is None else ("objective", "loss"):
            if not callable(getattr(self, role)):
                raise InputError(f"a model's {role} must be a function of (params, x, y).")

    @staticmethod
    def from_torch(module: Any, objective: Any = None, loss: Any = None) -> "Model":
        """A copy of a PyTorch module, for `start="staged"`.

        `objective` and `loss` take a batch's `(outputs, y)` and give a value for each row. They
        are the cross-entropy and the 0-1 loss by default. Frozen parameters keep their values.
        """
        from pbverify.models.pytorch import from_module

        return from_module(module, objective, loss)

    @property
    def frozen(self) -> frozenset[str]:
        """The names of the arrays in `params` that are not weights."""
        return frozenset()

    @property
    def has_fixed_tensors(self) -> bool:
        """Whether it holds arrays that may once have been trained, and are not now."""
        return False

    @property
    def needs_staged(self) -> str | None:
        """Why no other kind of start can take this model, if that is so."""
        if self.objective is None:
            return "The model has no objective, so only a loop of your own can train it."
        key = _key_argument(self.objective)
        if key is not None and key.default is key.empty:
            return "The objective takes a random key, as dropout and augmentation do."
        return None


def _key_argument(function: Any) -> inspect.Parameter | None:
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return None
    return next((argument for argument in arguments[3:] if argument.name == "key"), None)


def _holds(kind: type, leaf: Any) -> bool:
    if hasattr(leaf, "shape") and hasattr(leaf, "dtype"):
        return bool(jnp.issubdtype(leaf.dtype, kind))
    return isinstance(leaf, float)


def _float_type(tensor: Any) -> np.dtype:
    declared = hasattr(tensor, "dtype") and _holds(jnp.floating, tensor)
    return np.dtype(tensor.dtype if declared else np.float32)


class FlatModel:
    """A model as functions of one vector of weights and a batch of rows."""

    def __init__(self, model: Model) -> None:
        self.model, self.needs_staged = model, model.needs_staged
        self.takes_key = _key_argument(model.objective) is not None
        found = jax.tree.leaves_with_path(model.params)
        self._structure: Any = jax.tree.structure(model.params)
        self._leaves = [leaf for _, leaf in found]
        names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in found]
        # Integer arrays beside floats are buffers. Alone, they can only be meant as shapes.
        kind = jnp.inexact if any(_holds(jnp.inexact, x) for x in self._leaves) else jnp.number
        left_out = self._not_weights(names)
        self._places = [
            index
            for index, leaf in enumerate(self._leaves)
            if _holds(kind, leaf) and names[index] not in left_out
        ]
        tensors = [self._leaves[index] for index in self._places]
        self.names = [names[index] for index in self._places]
        self.shapes = [tuple(getattr(tensor, "shape", ())) for tensor in tensors]
        self.dtypes = [_float_type(tensor) for tensor in tensors]
        self.sizes = [prod(shape) for shape in self.shapes]
        self.size = sum(self.sizes)
        if not self.size:
            raise InputError("the model has no weights: params must hold at least one array.")
        if any(map(jnp.iscomplexobj, tensors)):
            raise InputError("weights must be real. Keep real and imaginary parts as two arrays.")

    def _not_weights(self, names: Sequence[str]) -> frozenset[str]:
        return self.model.frozen

    @property
    def precision(self) -> type:
        """The type that holds all the weights as the model declares them."""
        return np.float64 if np.float64 in self.dtypes else np.float32

    def values(self) -> np.ndarray | None:
        """The weights in `params` as one vector, or None where it gives only their shapes."""
        tensors = self.tensors(self.model.params)
        if any(isinstance(tensor, jax.ShapeDtypeStruct) for tensor in tensors):
            return None
        return np.concatenate([np.asarray(tensor, np.float64).ravel() for tensor in tensors])

    def unflatten(self, weights: Any) -> Any:
        return self.assemble(self.split(weights))

    def flatten(self, params: Any) -> Array:
        return jnp.concatenate([jnp.ravel(tensor) for tensor in self.tensors(params)])

    def split(self, weights: Any) -> list[Any]:
        # The gradient of a split is one concatenation, and of slices a sum of padded copies.
        split: Any = np.split if isinstance(weights, np.ndarray) else jnp.split
        parts = split(weights, list(accumulate(self.sizes))[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def typed(self, weights: Any) -> list[Any]:
        """Copies of the tensors, each in the precision that the model declares."""
        return [t.astype(dtype) for t, dtype in zip(self.split(weights), self.dtypes, strict=True)]

    def tensors(self, params: Any) -> list[Any]:
        leaves = self._structure.flatten_up_to(params)
        return [leaves[index] for index in self._places]

    def assemble(self, tensors: Sequence[Any]) -> Any:
        given = dict(zip(self._places, tensors, strict=True))
        return self._structure.unflatten(given.get(i, leaf) for i, leaf in enumerate(self._leaves))

    def weights_only(self, tensors: Sequence[Any]) -> Any:
        """Shaped like `params`, with None for each leaf that is not trained."""
        given = dict(zip(self._places, tensors, strict=True))
        return self._structure.unflatten(map(given.get, range(len(self._leaves))))

    def spread(self, per_leaf: Any) -> np.ndarray | None:
        """A value for each weight from one for each leaf or subtree, or None if it does not fit."""
        try:
            whole = jax.tree.broadcast(per_leaf, self.model.params, is_leaf=lambda x: x is None)
            parts = map(np.broadcast_to, self.tensors(whole), self.shapes)
            return np.concatenate([part.ravel() for part in parts]).astype(float)
        except (TypeError, ValueError):
            return None

    def objective(self, weights: Array, batch: Batch, key: Array | None = None) -> Array:
        return self.mean_objective(self.split(weights), batch, key)

    def objective_value(self, weights: np.ndarray, batch: Batch) -> float:
        """As a number, in whatever precision and framework the model needs."""
        return float(self._compiled_objective(weights, batch, jax.random.key(0)))

    @cached_property
    def _compiled_objective(self) -> Callable[..., Array]:
        return jax.jit(self.objective)

    def mean_objective(self, tensors: Sequence[Any], batch: Batch, key: Array | None) -> Array:
        """Each row gets a key of its own, if the objective takes one."""
        params = self.assemble(tensors)
        keys = jax.random.split(key, len(batch[0])) if self.takes_key and key is not None else None
        return jnp.mean(jax.vmap(partial(self._row_objective, params))(*batch, keys))

    def _row_objective(self, params: Any, x: Array, y: Array, key: Array | None = None) -> Array:
        assert self.model.objective is not None
        return self.model.objective(params, x, y, **({} if key is None else {"key": key}))

    def fast_objective(self, weights: Array, batch: Batch) -> Array:
        """The same function, with a quicker gradient if the model has a large first layer."""
        if (layer := self._first_layer(batch)) is None:
            return self.objective(weights, batch)
        return layer.objective(self.split(weights), batch)

    def factored(self, batch: Batch) -> Factored | None:
        layer = self._first_layer(batch)
        return layer.factored(batch) if layer else None

    def _first_layer(self, batch: Batch) -> Layer | None:
        def on_leaves(weights: list[Array], x: Array, y: Array) -> Array:
            return self._row_objective(self.assemble(weights), x, y)

        return find_layer(on_leaves, self.shapes, batch)

    @cached_property
    def losses(self) -> Callable[[Any, Batch], Any]:
        """The loss on each row."""
        return jax.jit(lambda weights, batch: self._losses(self.unflatten(weights), batch))

    def _losses(self, params: Any, batch: Batch) -> Array:
        def loss(row: Batch) -> Array:
            return jnp.asarray(self.model.loss(params, *row), float).reshape(())

        if len(batch[0]) <= _ROWS_AT_ONCE:
            return jax.vmap(loss)(batch)
        return jax.lax.map(loss, batch, batch_size=_ROWS_AT_ONCE)

    def check(self, batch: Batch) -> None:
        """Raise unless both functions trace on one example and give one number."""
        if self.needs_staged:
            raise InputError(f'{self.needs_staged} Use start="staged".')
        tensors = [jax.ShapeDtypeStruct(shape, float) for shape in self.shapes]
        self._check_objective(tensors, batch, None)
        self._trace("loss", self.model.loss, tensors, batch)

    def check_trained(self, weights: np.ndarray, batch: Batch) -> None:
        """Raise if a row's loss depends on other rows. In JAX it cannot: each is given one row."""

    def _check_objective(self, tensors: list[Any], batch: Batch, key: Array | None) -> None:
        result = self._trace("objective", partial(self._row_objective, key=key), tensors, batch)
        if not jnp.issubdtype(result.dtype, jnp.floating):
            raise InputError(f"the objective must be a float to be trained on, not {result.dtype}.")
        rows = [jax.ShapeDtypeStruct((1, *part.shape[1:]), part.dtype) for part in batch]
        try:
            jax.eval_shape(jax.grad(self.mean_objective), tensors, rows, key)
        except Exception as error:
            raise InputError(f"JAX cannot take the gradient of the objective: {error}") from error

    def _trace(self, role: str, function: Any, tensors: list[Any], batch: Batch) -> Any:
        row = [jax.ShapeDtypeStruct(part.shape[1:], part.dtype) for part in batch]
        try:
            result = jax.eval_shape(
                lambda given, x, y: jnp.asarray(function(self.assemble(given), x, y)), tensors, *row
            )
        except Exception as error:  # the user's code can raise anything
            raise InputError(
                f"the model's {role} failed under JAX on one example, with x of shape "
                f"{row[0].shape} and y of shape {row[1].shape}: {error}"
            ) from error
        if result.size != 1:
            raise InputError(
                f"the model's {role} must give one number for one example, not an array of "
                f"shape {result.shape}. Sum over the outputs."
            )
        return result
