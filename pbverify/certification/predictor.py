"""`Predictor`: all but the weights of what it takes to apply a certified model to new rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from pbverify.certification.precision import own_jax_settings
from pbverify.data.preparation import Preparation
from pbverify.data.sources import read_features
from pbverify.errors import InputError
from pbverify.models.builtin import network, parse_architecture
from pbverify.models.model import FlatModel, Model
from pbverify.models.problem import builtin_inputs


@dataclass(frozen=True)
class Predictor:
    name: str | None  # of a built-in model
    intercept: bool
    classes: list[Any] | None
    preparation: Preparation
    fixed: Mapping[str, np.ndarray]  # the directions and phases of random features

    def predict(
        self, params: Any, rows: object, function: Callable[[Any, Any], Any] | None
    ) -> np.ndarray:
        if (function is None) == (self.name is None):
            raise InputError(
                "a built-in model predicts by itself; for your own, give predict a function of "
                "(params, x) for one example."
            )
        x = self.preparation.features(read_features(rows, self.preparation.columns))
        with own_jax_settings():
            if function is None:
                x = self._inputs(x)
            forward = function or self._network(x.shape[1])[1]
            outputs = np.asarray(jax.vmap(lambda row: forward(params, row))(x))
        if function is not None:
            return outputs
        if self.classes is None:
            return self.preparation.target_centre + self.preparation.target_unit * outputs[:, 0]
        index = outputs[:, 0] > 0 if outputs.shape[1] == 1 else outputs.argmax(axis=1)
        return np.array(self.classes)[index.astype(int)]

    def flat_model(self) -> FlatModel:
        """For the shapes of the weights only."""
        with own_jax_settings():
            row = self._inputs(np.zeros((1, *self.preparation.prepared_shape)))
            shapes, forward = self._network(row.shape[1])
        return FlatModel(Model(shapes, forward, forward))

    def to_dict(self) -> dict[str, Any]:
        """All but the arrays."""
        described = {name: getattr(self, name) for name in ("name", "intercept", "classes")}
        return described | {"preparation": self.preparation.to_dict()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> "Predictor":
        fixed = {name: arrays[name] for name in ("directions", "phases") if name in arrays}
        preparation = Preparation.from_dict(stored["preparation"])
        return cls(stored["name"], stored["intercept"], stored["classes"], preparation, fixed)

    def _inputs(self, x: np.ndarray) -> np.ndarray:
        assert self.name is not None
        return builtin_inputs(parse_architecture(self.name), x, self.intercept, self.fixed)

    def _network(self, inputs: int) -> Any:
        assert self.name is not None
        classes = None if self.classes is None else len(self.classes)
        return network(parse_architecture(self.name), inputs, classes)
