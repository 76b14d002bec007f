"""A user's model in its own precision and framework, which only the staged start can allow.

The certified loss is that of the weights rounded to the model's precision. Rounding does not
depend on the data, so this is still a fixed function of the weights.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import jax
import numpy as np

from pbverify.errors import InputError
from pbverify.models.model import Batch, FlatModel, Model

_PART = 2048  # rows


def native_model(model: Model) -> FlatModel:
    """Its `losses` take NumPy arrays, and cannot be traced."""
    if hasattr(model, "module"):
        from pbverify.models.pytorch import FlatModule

        return FlatModule(model)
    return NativeModel(model)


def view_of_model(start: str) -> Callable[[Model], FlatModel]:
    """A staged run takes the user's model in its own precision, and the others in float64."""
    return native_model if start == "staged" else FlatModel


def in_precision(rows: Batch, precision: type) -> tuple[np.ndarray, np.ndarray]:
    x, y = (
        part.astype(precision, copy=False) if part.dtype.kind == "f" else part
        for part in map(np.asarray, rows)
    )
    return x, y


class NativeModel(FlatModel):
    """In JAX. Where a user's loop does the training, the loss may be in plain NumPy."""

    def _not_weights(self, names: Sequence[str]) -> frozenset[str]:
        """To Equinox, a Python float in a module is a setting, such as dropout's rate."""
        module = getattr(sys.modules.get("equinox"), "Module", ())
        parts = jax.tree.leaves(self.model.params, is_leaf=lambda part: isinstance(part, module))
        settings = (
            isinstance(part, module) and type(leaf) is float
            for part in parts
            for leaf in jax.tree.leaves(part)
        )
        return frozenset(compress(names, settings))

    def check(self, batch: Batch) -> None:
        if any("batch_stats" in name.split(".") for name in self.names):
            raise InputError(
                "params holds batch norm's running statistics, which training would learn outside "
                "the weights. Freeze them: give only variables['params'], and apply the layers "
                "with use_running_average=True and statistics that never saw these rows. Or use "
                "LayerNorm or GroupNorm."
            )
        rows = in_precision((batch[0][:1], batch[1][:1]), self.precision)
        if self.model.objective is None:
            self._row_by_row(np.zeros(self.size), rows)
            return
        with self._own_precision():
            key = jax.random.key(0) if self.takes_key else None
            self._check_objective(self._declared, rows, key)
            self._trace("loss", self.model.loss, self._declared, rows)

    def objective_value(self, weights: np.ndarray, batch: Batch) -> float:
        with self._own_precision():
            return super().objective_value(weights, in_precision(batch, self.precision))

    @cached_property
    def losses(self) -> Callable[[Any, Batch], np.ndarray]:
        compiled = jax.jit(lambda tensors, rows: self._losses(self.assemble(tensors), rows))

        def losses(weights: Any, batch: Batch) -> np.ndarray:
            weights, rows = np.asarray(weights), in_precision(batch, self.precision)
            with self._own_precision():
                if self.model.objective is None and not self._traces(rows):
                    return self._row_by_row(weights, rows)
                # A part at a time, since JAX would copy all the rows, and then copy them again.
                parts = zip(*(np.array_split(p, len(p) // _PART + 1) for p in rows), strict=True)
                tensors = jax.device_put(self.typed(weights))
                found = [np.asarray(compiled(tensors, part), np.float64) for part in parts]
                return np.concatenate(found)

        return losses

    @property
    def _declared(self) -> list[Any]:
        return list(map(jax.ShapeDtypeStruct, self.shapes, self.dtypes))

    def _own_precision(self) -> Any:
        return jax.enable_x64(self.precision is np.float64)

    def _traces(self, rows: Batch) -> bool:
        try:
            self._trace("loss", self.model.loss, self._declared, rows)
        except InputError:
            return False
        return True

    def _row_by_row(self, weights: np.ndarray, rows: Batch) -> np.ndarray:
        """All that the loss is given is read-only, so that no row can affect the next."""
        tensors, (x, y) = self.typed(weights), (part.view() for part in rows)
        for array in (*tensors, x, y):
            array.flags.writeable = False
        params = self.assemble(tensors)
        try:
            values = (self.model.loss(params, *row) for row in zip(x, y, strict=True))
            return np.array([np.asarray(value, np.float64).item() for value in values])
        except Exception as error:  # the user's code can raise anything
            raise InputError(
                f"the model's loss must give one number for one example, with x of shape "
                f"{x.shape[1:]} and y of shape {y.shape[1:]}: {error}"
            ) from error
