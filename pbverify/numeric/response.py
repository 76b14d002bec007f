"""Credit that is in doubt, because the user's code does not respond to a small move.

Code that adds a large number to a weight, or that saturates, is a staircase at a fine scale. Its
derivative then promises an expansion that a state on one of the treads never undergoes. So the
code is run at a second point, one jitter away, and the change is held against the derivative.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from pbverify.numeric.disturbance import Noise
from pbverify.numeric.evaluate import OPAQUE, Evaluator, State
from pbverify.numeric.rounding import UNIT, error_of
from pbverify.rules.expr import Expr, nodes
from pbverify.rules.rule import Rule

ALLOWANCE = 0.01  # nats in a whole run. Chance alone puts some in doubt, and that is let pass
_MARGIN = 4  # one random move only samples each row of the Jacobian
_ROUNDINGS = 8  # of its own result, which may hide a response. The state's noise covers them


def doubt(
    rule: Rule, value: Evaluator, noise: Noise, k: Array, duration: Array | None, repeats: Array
) -> Array:
    """Generously, how much log|det J| owes to responses that did not happen.

    By Hadamard's inequality, adding E to the identity raises its log-determinant by no more than
    the sum of log(1 + |row of E|). An error may go on acting for `repeats` steps.
    """
    calls = [part for part in nodes(*rule.updates.values()) if part.op in OPAQUE]
    missing = {call: _missing_response(call, value, noise, k) for call in calls}

    def step(state: State, share: Array) -> State:
        known = {call: value(call) + share * missing[call] for call in calls}
        again = Evaluator(value.objective, value.dimension, value.names | state, value.after, known)
        found = {v: again(update) for v, update in rule.updates.items()}
        return found if duration is None else {v: state[v] + duration * found[v] for v in state}

    state = {v: value.names[v] for v in rule.state}
    push: Callable[..., State] = jax.linearize(step, state, jnp.zeros(()))[1]
    now = push(jax.tree.map(jnp.zeros_like, state), jnp.ones(()))
    later = push(now, jnp.zeros(()))  # a velocity may reach the weights only in the next step
    total = jnp.zeros(())
    arguments = {argument for call in calls for argument in call.args}
    for v in rule.state:
        if v == rule.weights or rule.before(v) in arguments:
            move = noise.reach(rule.before(v), state[v]) + 1e-300
            total += jnp.sum(jnp.log1p(repeats * jnp.maximum(abs(now[v]), abs(later[v])) / move))
    return _MARGIN * total


def _missing_response(call: Expr, value: Evaluator, noise: Noise, k: Array) -> Array:
    """The change that the derivative predicts, where less than half of it is seen."""
    code, points = value.code(call), [value.point(argument) for argument in call.args]
    moves = [noise.test_move(k, *pair) for pair in zip(call.args, points, strict=True)]
    result, predicted = jax.jvp(code, points, moves)
    # A move that the rule rounds away on its way to the code is not made.
    moved = [
        point + jnp.where(abs(move) > UNIT * error_of(argument, value), move, 0)
        for argument, point, move in zip(call.args, points, moves, strict=True)
    ]
    seen = (code(*moved) - result) * jnp.sign(predicted)
    shortfall = abs(predicted) - seen
    responded = shortfall <= jnp.maximum(abs(predicted) / 2, _ROUNDINGS * UNIT * abs(result))
    return jnp.where(responded, 0.0, predicted)
