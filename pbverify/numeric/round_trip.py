"""Injectivity by undoing each step from its result alone."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from pbverify.numeric import anderson, narrow, rest
from pbverify.numeric.evaluate import OPAQUE, Evaluator, Hyper, Objective, State, largest
from pbverify.numeric.rounding import UNIT, update_errors
from pbverify.numeric.step import dimension_of
from pbverify.rules.expr import Expr, next_value, nodes, substitute
from pbverify.rules.rule import Rule

TOLERANCE = 1e-10  # on each coordinate's error, relative to its scale
_SOLVER_TOLERANCE = 2e-12
_MOST_WIDTHS = 1e4
_STRAIGHTNESS, _ROUNDINGS = 1e-4, 8
_TINY = 1e-150


def round_trip_error(
    rule: Rule,
    objective: Objective | narrow.Factored,
    before: State,
    after: State,
    names: Hyper,
    widths: State,
) -> Array:
    """The largest relative distance between the state and its reconstruction."""
    found = undo(rule, objective, after, names, widths)
    scales = _scales(after, widths)
    errors = {
        v: abs(found[v] - before[v]) / (scales[v] + _size(before[v], widths[v])) for v in after
    }
    return largest(ravel_pytree(errors)[0])


def is_straight(rule: Rule, value: Evaluator) -> Array:
    """Whether the rule's own arithmetic follows its derivative across the tolerance.

    A finer feature, such as the teeth of `h % 1e-12`, folds unseen and has a slope that misleads.
    """
    if rest.is_linear(rule):
        return jnp.asarray(True)
    calls = [part for part in nodes(*rule.updates.values()) if part.op in OPAQUE]
    inputs = [*map(rule.before, rule.state), *calls]

    def step(given: list[Array]) -> State:
        known = dict(zip(inputs, given, strict=True))
        again = Evaluator(value.objective, value.dimension, value.names, value.after, known)
        return {v: again(update) for v, update in rule.updates.items()}

    here = list(map(value, inputs))
    there = [x * (1 - TOLERANCE) for x in here]
    moves = [far - near for near, far in zip(here, there, strict=True)]
    (near, predicted), far = jax.jvp(step, (here,), (moves,)), step(there)
    straight, errors = jnp.asarray(True), update_errors(rule, value)
    for v, move in zip(rule.state, moves, strict=False):
        allowed = _STRAIGHTNESS * (abs(move) + abs(predicted[v])) + _ROUNDINGS * UNIT * errors[v]
        straight &= jnp.all(abs(far[v] - near[v] - predicted[v]) <= allowed + _TINY)
    return straight


def undo(
    rule: Rule, objective: Objective | narrow.Factored, after: State, names: Hyper, widths: State
) -> State:
    """A state that the step maps to `after`.

    The state before the step is deliberately out of reach here: a solver that saw it, or anything
    computed from it, would find its way back through every fold. The objective may be factored
    only where the rule `is_descent`.
    """
    if isinstance(objective, narrow.Factored):
        return _undo_descent(rule, objective, after, names, widths)
    guess, unravel = ravel_pytree(after)
    equations = _equations(rule)
    units = ravel_pytree({v: jnp.full_like(x, _typical(x)) for v, x in after.items()})[0]
    allowed = _SOLVER_TOLERANCE * ravel_pytree(_scales(after, widths))[0] / units

    def residual(scaled: Array) -> Array:
        state = unravel(scaled * units)
        value = Evaluator(objective, dimension_of(rule, after), {**names, **state}, after)
        return (ravel_pytree({v: value(e) for v, e in equations.items()})[0] - guess) / units

    scaled, _ = anderson.solve(residual, guess / units, lambda _, r: largest(abs(r) / allowed))
    return unravel(scaled * units)


def is_descent(rule: Rule) -> bool:
    """Whether the step is a*h + b*grad(h) + c, with scalars a and b that are free of the state."""
    if len(rule.state) > 1 or rule.implicit or rule.flow or not rest.is_linear(rule):
        return False
    ((variable, update),) = rule.updates.items()
    return not (rule.vectors or rule.noises) and all(
        part.op not in ("sum", "@") and (part.op != "grad" or part.args[0] is rule.before(variable))
        for part in nodes(update)
    )


def _undo_descent(
    rule: Rule, factored: narrow.Factored, after: State, names: Hyper, widths: State
) -> State:
    """The same iteration, carried out in the span of the batch."""
    ((variable, result),) = after.items()

    def step(level: Array, slope: Array) -> Array:
        state = {variable: jnp.full_like(result, level)}
        value = Evaluator(lambda h: slope * jnp.sum(h), result.size, {**names, **state})
        return value(rule.updates[variable])[0]

    offset, (decay, rate) = jax.value_and_grad(step, (0, 1))(0.0, 0.0)
    allowed = _SOLVER_TOLERANCE * jnp.min(_scales(after, widths)[variable]) / factored.reach
    base = (result - offset) / decay
    point = Evaluator(jnp.sum, result.size, {**names, variable: base}).point(rule.before(variable))
    found = narrow.fixed_point(
        factored,
        point,
        lambda projected: -rate / decay * jax.grad(factored.inner)(projected),
        lambda residual: jnp.linalg.norm(residual) / allowed,
    )
    return {variable: found - (point - base)}


def _equations(rule: Rule) -> dict[str, Expr]:
    """Each update, with the other variables' new values read off instead of recomputed."""
    equations = {}
    for variable, update in rule.updates.items():
        known = {
            other: next_value(name, other.kind)
            for name, other in rule.updates.items()
            if name != variable and other.args and other is not update
        }
        equations[variable] = substitute(update, known)
    return equations


def _typical(x: Array) -> Array:
    return jnp.sqrt(jnp.mean(x * x)) + _TINY


def _size(x: Array, width: Array) -> Array:
    """Far from 0, a relative tolerance alone would pass folds as wide as the start."""
    return jnp.minimum(abs(x), _MOST_WIDTHS * width)


def _scales(after: State, widths: State) -> State:
    """A coordinate near 0 is judged against its start's width, or less if the run has shrunk."""
    return {v: _size(x, widths[v]) + jnp.minimum(widths[v], _typical(x)) for v, x in after.items()}
