"""The user's values for a rule's hyperparameters, matrices, vectors, functions and potentials."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from pbverify.certification.dynamics.hyper import resolve_hyper
from pbverify.certification.dynamics.matrices import Matrix, make_matrix
from pbverify.certification.task import Task
from pbverify.errors import InputError
from pbverify.models.model import FlatModel
from pbverify.rules.rule import Rule


def given_values(
    rule: Rule, task: Task
) -> tuple[dict[str, Any], dict[str, Matrix], dict[str, Any]]:
    """The numbers and schedules, the matrices, and the rest as the compiled loop takes them."""
    given, model = resolve_hyper(rule, task.settings), task.problem.model
    hyper = {name: given[name] for name in rule.hyperparameters if name in given}
    matrices = {name: make_matrix(name, given[name], task.problem) for name in rule.matrices}
    flat = jax.ShapeDtypeStruct((model.size,), float)
    constants = {name: _vector(name, given[name], model) for name in rule.vectors}
    for name, count in rule.functions.items():
        constants[name] = _function(name, given[name], [flat] * count, flat.shape)
    constants |= {name: _function(name, given[name], [flat], ()) for name in rule.potentials}
    return hyper, matrices, constants


def _vector(name: str, given: Any, model: FlatModel) -> Any:
    is_flat = getattr(given, "shape", None) == (model.size,)
    values = np.asarray(given, float) if is_flat else model.spread(given)
    if values is None or not np.isfinite(values).all():
        raise InputError(
            f"the vector {name} must be {model.size:,} finite numbers, flat or shaped like params."
        )
    return jnp.asarray(values)


def _function(name: str, given: Any, arguments: list[Any], shape: tuple[int, ...]) -> Partial:
    wanted = f"{name} must be a JAX function of {len(arguments)} flat vector(s) that gives "
    wanted += "one such vector" if shape else "a number"
    try:
        result = jax.eval_shape(given, *arguments)
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"{wanted}: {error}") from error
    if getattr(result, "shape", None) != shape:
        raise InputError(f"{wanted}.")
    return Partial(given)
