"""A user's `Training`, as a loop on flat weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from pbverify.errors import InputError
from pbverify.models.model import FlatModel
from pbverify.models.native import in_precision
from pbverify.staged.training import Loop, Training


class OwnLoop:
    def __init__(self, training: Training, model: FlatModel, rows: Any, seed: int) -> None:
        self._training, self._model, self._seed = training, model, seed
        self._data = in_precision(rows, model.precision)

    def loop(self, hyper: Mapping[str, Any], steps: int) -> Loop:
        return self

    def init(self, weights: np.ndarray) -> Any:
        with self._calling("init"):
            return self._training.init(self._params(weights))

    def advance(
        self, weights: np.ndarray, state: Any, first: int, last: int
    ) -> tuple[np.ndarray, Any]:
        # Copies, so that it can neither alter the certified rows nor leave a note in them.
        params, data = self._params(weights), tuple(part.copy() for part in self._data)
        with self._calling("advance"):
            result = self._training.advance(params, state, data, first, last, self._seed)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InputError(f"advance must return (params, state), not {type(result).__name__}.")
        return self._weights(result[0]), result[1]

    def _params(self, weights: np.ndarray) -> Any:
        """With copies of the arrays that are not weights, too."""
        params = self._model.assemble(self._model.typed(weights))
        return jax.tree.map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, params)

    def _weights(self, params: Any) -> np.ndarray:
        model = self._model
        try:
            tensors = [np.asarray(tensor) for tensor in model.tensors(params)]
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"advance must return params as it was given them, as NumPy arrays: {error}"
            ) from error
        for name, tensor, shape in zip(model.names, tensors, model.shapes, strict=True):
            if tensor.shape != shape:
                raise InputError(
                    f"advance returned {name or 'params'} with shape {tensor.shape}, not {shape}."
                )
        kept = jax.tree.leaves_with_path(model.assemble(tensors))
        for (path, before), after in zip(kept, jax.tree.leaves(params), strict=False):
            is_weight = any(before is tensor for tensor in tensors)
            if isinstance(before, np.ndarray) and not (is_weight or np.array_equal(before, after)):
                raise InputError(
                    f"advance changed params{jax.tree_util.keystr(path)}, which is frozen or holds "
                    "no floats, and so gets no kicks. Only weights may be learned."
                )
        return np.concatenate([tensor.ravel() for tensor in tensors]).astype(model.precision)

    @contextmanager
    def _calling(self, role: str) -> Iterator[None]:
        try:
            with jax.enable_x64(self._model.precision is np.float64):
                yield
        except MemoryError:
            raise
        except Exception as error:  # the user's code can raise anything
            raise InputError(f"the loop's {role} raised {type(error).__name__}: {error}") from error
