"""Two other bounds on the same model and rows, each for a predictor of its own and at full delta.

They are there to be compared with. Neither is about the certified weights.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import betainccinv

from pbverify.bounds.kl import kl_inverse
from pbverify.bounds.tails import rate
from pbverify.certification import fitting
from pbverify.certification.plan import SIGMA_GRID
from pbverify.certification.task import Stream, Task, generator
from pbverify.models.model import FlatModel
from pbverify.models.problem import row_length

_HELD_SHARE, _MOST_HELD = 1 / 3, 10_000
_TRADE_OFFS = (0.5, 1.0, 2.0)  # the weight of KL/m beside the objective
_SAMPLING_SHARE = 0.1  # of delta, for estimating the risk of random weights
_SAMPLES, _FEWEST_SAMPLES, _SAMPLED_WEIGHTS = 50_000, 1000, 4e7


def baselines(task: Task, choices: int) -> dict[str, float]:
    """None for an unbounded loss, or for a model that JAX cannot train.

    `choices` counts the models that this one was picked from.
    """
    if task.tail.statement or not fitting.can_train(task.problem) or task.m < 3:
        return {}
    task.progress("Baselines", 0, None)
    found = {"hold_out": hold_out(task, choices), "gaussian": gaussian(task, choices)}
    return {name: bound for name, bound in found.items() if math.isfinite(bound)}


def held_out_bound(losses: np.ndarray, delta: float, choices: int) -> float:
    """Hoeffding's bound in its kl form, on the mean of independent losses clipped to [0, 1]."""
    risk = math.fsum(np.clip(np.nan_to_num(losses, nan=1), 0, 1)) / len(losses)
    return kl_inverse(risk, rate((math.log(choices) - math.log(delta)) * (1 + 1e-15), len(losses)))


def hold_out(task: Task, choices: int) -> float:
    """For weights that are trained as well as we can on all but some of the certified rows."""
    source = generator(task.seed, Stream.BASELINES, 0)
    held = source.permutation(task.certified)[: min(int(_HELD_SHARE * task.m), _MOST_HELD)]
    used = task.problem.subset(np.delete(np.arange(task.rows), held))
    seed = int(source.integers(2**31))
    first = fitting.first_weights(used, source) if task.centre is None else task.centre
    weights = fitting.fit(used, first, fitting.best_rate(used, first, seed), seed)
    losses = np.asarray(task.problem.model.losses(weights, task.problem.subset(held).rows))
    errors = int(np.count_nonzero(losses))
    if errors == len(held) or choices > 10**9 or not np.isin(losses, (0, 1)).all():
        return held_out_bound(losses, task.settings.delta, choices)
    # Clopper and Pearson's limit for a count of errors, which is the tightest there is.
    chance = task.settings.delta / choices
    return min(1.0, float(betainccinv(errors + 1, len(held) - errors, chance)) + 1e-9)


def gaussian(task: Task, choices: int) -> float:
    """The kl bound of Langford and Seeger, on the mean risk of weights drawn from a posterior.

    The posterior's means and widths are trained for it. The prior's width is charged for its grid.
    """
    problem, source = task.problem, generator(task.seed, Stream.BASELINES, 1)
    centre = np.zeros(task.dimension) if task.centre is None else task.centre
    unit = 1 / row_length(problem.rows)
    first = fitting.first_weights(problem, source) / unit, np.zeros(task.dimension)
    posteriors: list[tuple[np.ndarray, np.ndarray]] = []
    for trade_off in _TRADE_OFFS:
        extra, seed = (centre, unit, trade_off / task.m), int(source.integers(2**31))
        shift, log_widths = fitting.minimise(
            _penalised, problem.model, first, 0.1, problem.rows, seed, extra
        )
        posteriors.append((unit * np.asarray(shift), unit * np.exp(log_widths)))
    count = int(np.clip(_SAMPLED_WEIGHTS / task.dimension, _FEWEST_SAMPLES, _SAMPLES))
    # The choice is made on other samples than the ones that the bound then rests on.
    rough = [
        _gaussian_bound(task, centre, *one, count // 10, choices, source) for one in posteriors
    ]
    best = posteriors[int(np.argmin(rough))]
    return _gaussian_bound(task, centre, *best, count, choices, source)


def _penalised(model: FlatModel, point: Any, batch: Any, key: Array, extra: Any) -> Array:
    """With the prior's width at its best, which is the root mean square of the weights."""
    (shift, log_widths), (centre, unit, weight) = point, extra
    drawing, own = jax.random.split(key)
    noise = jnp.exp(log_widths) * jax.random.normal(drawing, shift.shape, jnp.float32)
    variance = jnp.mean(shift**2 + jnp.exp(2 * log_widths))
    divergence = jnp.sum(jnp.log(variance) / 2 - log_widths)
    return model.objective(centre + unit * (shift + noise), batch, own) + weight * divergence


def _gaussian_bound(
    task: Task,
    centre: np.ndarray,
    shift: np.ndarray,
    widths: np.ndarray,
    count: int,
    choices: int,
    source: Any,
) -> float:
    squares, logs = math.fsum(shift**2 + widths**2), math.fsum(np.log(widths))
    if not math.isfinite(squares + logs):
        return math.inf
    size, delta = task.dimension, task.settings.delta
    divergence = min(squares / s**2 / 2 + size * (math.log(s) - 0.5) - logs for s in SIGMA_GRID)
    risk = held_out_bound(
        _sampled(task, centre + shift, widths, count, source), _SAMPLING_SHARE * delta, choices
    )
    confidence = task.tail.confidence(
        task.m, (1 - _SAMPLING_SHARE) * delta, len(SIGMA_GRID) * choices
    )
    return task.tail.bound(risk, [divergence, confidence], task.m)


def _sampled(
    task: Task, mean: np.ndarray, widths: np.ndarray, count: int, source: Any
) -> np.ndarray:
    """The loss on random rows, each under weights of its own, so that they are independent."""
    block, losses = max(1, min(_FEWEST_SAMPLES, 2**21 // mean.size)), []
    for _ in range(-(-count // block)):
        rows = task.problem.subset(source.choice(task.certified, block)).rows
        weights = mean + widths * source.standard_normal((block, mean.size))
        losses.append(np.asarray(_losses(task.problem.model, weights, *rows)))
    return np.concatenate(losses)


@partial(jax.jit, static_argnums=0)
def _losses(model: FlatModel, weights: Array, x: Array, y: Array) -> Array:
    def loss(own: Array, *row: Array) -> Array:
        return jnp.asarray(model.model.loss(model.unflatten(own), *row), float).reshape(())

    return jax.vmap(loss)(weights, x, y)
