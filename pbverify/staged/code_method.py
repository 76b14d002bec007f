"""Optimiser code, run as it is on the model's own tree of weights. Nothing is translated."""

from typing import Any

import jax
import optax

from pbverify.staged.jax_loop import Hyper, Method, Turn
from pbverify.tracing.code import Code

STEP_SIZE = "eta"


def from_step_function(code: Code) -> Method:
    """On flat weights, with the rest of its state at zero."""

    def rest(weights: Any, hyper: Hyper) -> Any:
        state = jax.tree.map(jax.numpy.zeros_like, code.start(weights, hyper))
        return {name: value for name, value in state.items() if name != code.weights}

    def step(weights: Any, state: Any, turn: Turn) -> tuple[Any, Any]:
        after = dict(
            code.step({**state, code.weights: weights}, turn.hyper, turn.k, turn.objective)
        )
        return after.pop(code.weights), after

    return Method(rest, step, flat=True, may_vary=STEP_SIZE.__eq__)


def from_optax(code: Code) -> Method:
    """The state is the transformation's own, and lookahead's slow weights or None."""
    build = code.build
    assert build is not None

    def rest(weights: Any, hyper: Hyper) -> Any:
        state = code.start(weights, hyper)
        return state["v"], state.get("slow")

    def step(weights: Any, both: Any, turn: Turn) -> tuple[Any, Any]:
        state, slow = both
        value, gradient = jax.value_and_grad(turn.objective)(weights)
        private = _find(state, optax.contrib.DifferentiallyPrivateAggregateState)
        params = weights if slow is None else optax.LookaheadParams(weights, slow)
        arguments = turn.row_gradients(weights) if private else gradient, state, params
        extras: list[dict[str, Any]] = [
            {},
            {"value": value},
            {"value": value, "grad": gradient, "value_fn": turn.objective},
            {"obj_fn": turn.objective},
            {"grad_fn": lambda at, _: jax.grad(turn.objective)(at)},
        ]
        change, state = _first_accepted(build(turn.hyper).update, arguments, extras)
        params = optax.apply_updates(params, change)
        return (params, (state, None)) if slow is None else (params.fast, (state, params.slow))

    def result(weights: Any, both: Any) -> Any:
        state, slow = both
        if averaging := _find(state, optax.contrib.ScheduleFreeState):
            return optax.contrib.schedule_free_eval_params(averaging, weights)
        return weights if slow is None else slow

    return Method(rest, step, result, may_vary=STEP_SIZE.__eq__)


def _find(state: Any, kind: type) -> Any:
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kind))
    return next((part for part in parts if isinstance(part, kind)), None)


def _first_accepted(update: Any, arguments: Any, extras: list[dict[str, Any]]) -> Any:
    """A chain hides which extra arguments its links want, and some refuse any other."""
    errors = []
    for extra in extras:
        try:
            return update(*arguments, **extra)
        except (TypeError, ValueError) as error:
            errors.append(error)
    raise errors[0]
