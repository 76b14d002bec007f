"""Functions, vectors and matrices that a user supplies, in JAX, NumPy or PyTorch."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from pbverify.errors import InputError
from pbverify.rules.rule import Rule
from pbverify.tracing.host import in_any_framework, on_host, to_numpy
from pbverify.tracing.quick import double_precision


def dimension_of_arrays(rule: Rule, hyper: Mapping[str, Any]) -> int | None:
    arrays = (hyper.get(key, 0) for key in (*rule.matrices, *rule.vectors, *rule.noises))
    return next((len(array) for array in arrays if np.ndim(to_numpy(array))), None)


def supplied_constants(rule: Rule, hyper: Mapping[str, Any], dimension: int) -> dict[str, Any]:
    vector, constants = (dimension,), dict[str, Any]()
    shapes = dict.fromkeys((*rule.vectors, *rule.noises), vector)
    for key, shape in (shapes | dict.fromkeys(rule.matrices, vector * 2)).items():
        if key in hyper:
            value = np.asarray(to_numpy(hyper[key]))
            fits = value.shape == shape or (not value.shape and shape == vector)
            if not fits or value.dtype.kind not in "iuf" or not np.isfinite(value).all():
                raise InputError(f"{key} must be an array of finite numbers, of shape {shape}.")
            constants[key] = np.broadcast_to(value, shape).astype(float)
    arities = {**rule.functions, **dict.fromkeys(rule.potentials, 1)}
    for key in arities.keys() & hyper.keys():
        result = () if key in rule.potentials else vector
        constants[key] = _traceable(key, hyper[key], [np.full(vector, 0.5)] * arities[key], result)
    return constants


def _traceable(
    key: str, function: Any, example: list[Any], result: tuple[int, ...]
) -> Callable[..., Any]:
    if not callable(function):
        raise InputError(f"{key} must be a function of flat vectors, not {function!r}.")
    plain = in_any_framework(lambda vectors: function(*vectors))
    with double_precision():
        try:
            shape, usable = jax.eval_shape(function, *example).shape, function
        except Exception as error:
            if not result:  # finite differences give one derivative, and a potential needs two
                raise InputError(f"the potential {key} must be written in JAX: {error}") from error
            try:
                shape = np.shape(plain(vectors=example))
            except Exception as failure:
                raise InputError(f"{key} fails on flat vectors: {failure!r}.") from failure

            def usable(*vectors: Any) -> Any:
                return on_host(lambda given: plain(vectors=given), example[0], list(vectors))

    if shape != result:
        raise InputError(f"{key} must return the shape {result}, not {shape}.")
    return usable
