"""Ordinary training, with no certificate: for the prior's centre, and for the baselines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from pbverify.models.model import FlatModel, Model
from pbverify.models.problem import Problem, Rows, row_length

_STEPS, _BATCH = 1000, 128
_RATES = (0.003, 0.02, 0.1, 0.5)  # for rows of unit norm
_FOLDS, _ENOUGH_HELD = 4, 500  # with fewer rows than that in a fold, every fold takes its turn


def can_train(problem: Problem) -> bool:
    """Whether the model has an objective that JAX can differentiate."""
    model = problem.model.model
    return type(model) is Model and model.objective is not None


def first_weights(problem: Problem, source: np.random.Generator) -> np.ndarray:
    """A network's units must start apart, and a linear model's need not."""
    spread = 0.0 if problem.linear else 1 / row_length(problem.rows)
    return spread * source.standard_normal(problem.model.size)


def best_rate(problem: Problem, first: np.ndarray, seed: int) -> float:
    """The step size that does best on a part of the rows, when trained on the others."""
    order = np.random.default_rng(seed).permutation(len(problem.rows[0]))
    count = len(order) // _FOLDS
    rates = [rate / row_length(problem.rows) for rate in _RATES]
    if not count:
        return rates[1]
    turns = [np.roll(order, fold * count) for fold in range(_FOLDS if count < _ENOUGH_HELD else 1)]

    def validation(rate: float, rows: np.ndarray) -> tuple[float, float]:
        held = problem.subset(rows[:count]).rows
        weights = fit(problem.subset(rows[count:]), first, rate, seed)
        loss = np.mean(np.asarray(problem.model.losses(weights, held)))
        objective = jax.jit(problem.model.objective)(weights, held)
        return tuple(np.nan_to_num([loss, objective], nan=np.inf))

    return min(rates, key=lambda rate: np.sum([validation(rate, r) for r in turns], 0).tolist())


def fit(problem: Problem, first: np.ndarray, rate: float, seed: int) -> np.ndarray:
    return np.asarray(minimise(_objective, problem.model, first, rate, problem.rows, seed, None))


def _objective(model: FlatModel, weights: Array, batch: Any, key: Array, _: None) -> Array:
    return model.objective(weights, batch, key)


def minimise(
    function: Callable[..., Array],
    model: FlatModel,
    first: Any,
    rate: float,
    rows: Rows,
    seed: int,
    extra: Any,
) -> Any:
    """Adam with a cosine schedule on `function(model, point, batch, key, extra)`."""
    count, source = len(rows[0]), np.random.default_rng(seed)
    epochs = [source.permutation(count) for _ in range(-(-_STEPS * min(_BATCH, count) // count))]
    batches = np.resize(np.concatenate(epochs), (_STEPS, min(_BATCH, count)))
    key = jax.random.key(seed, impl="threefry2x32")
    return _adam(function, model, first, rate, rows, batches, key, extra)


@partial(jax.jit, static_argnums=(0, 1))
def _adam(
    function: Callable[..., Array],
    model: FlatModel,
    first: Any,
    rate: float,
    rows: Rows,
    batches: Array,
    key: Array,
    extra: Any,
) -> Any:
    optimiser = optax.adam(lambda k: rate * (1 + jnp.cos(jnp.pi * k / _STEPS)) / 2)

    def step(carry: Any, inputs: Any) -> tuple[Any, None]:
        (point, state), (chosen, own) = carry, inputs
        batch = tuple(part[chosen] for part in rows)
        gradient = jax.grad(function, 1)(model, point, batch, own, extra)
        change, state = optimiser.update(gradient, state)
        return (optax.apply_updates(point, change), state), None

    inputs = batches, jax.random.split(key, _STEPS)
    return jax.lax.scan(step, (first, optimiser.init(first)), inputs)[0][0]
