"""A rule in the notation, as a method. A flow's step follows it for the time `INTERVAL`."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from pbverify.numeric.evaluate import Evaluator, State
from pbverify.numeric.step import compile_step
from pbverify.rules.expr import Kind, nodes
from pbverify.rules.parse import parse_rule
from pbverify.rules.rule import Rule
from pbverify.staged.jax_loop import Hyper, Method, Turn

INTERVAL = "the time of a step"  # no hyperparameter can have this name

_MOST_TRIED = 4  # auxiliary vectors, of which every subset is tried as copies of the weights
_TOLERANCE, _MOST_SOLVER_STEPS = 1e-4, 4096  # an inexact flow is only another training


def from_rule(rule: Rule) -> Method:
    """The same text gives the same method, so that what was compiled for it is used again."""
    return _method(rule) if rule.origin else _from_text(rule.text)


@lru_cache(maxsize=32)
def _from_text(text: str) -> Method:
    return _method(parse_rule(text))


def _method(rule: Rule) -> Method:
    h = rule.weights
    assert h is not None

    def step(weights: Array, others: State, turn: Turn) -> tuple[Array, State]:
        keys = jax.random.split(turn.key, len(rule.noises))
        noises = {n: jax.random.normal(keys[i], weights.shape) for i, n in enumerate(rule.noises)}
        update, state = compile_step(rule, turn.objective), {**others, h: weights}
        after = _MOTIONS[rule.flow].advance(update, state, {**turn.hyper, **noises}, turn.k)
        return after.pop(h), after

    solves = any(part.op in ("next", "inv") for part in nodes(*rule.updates.values()))
    return Method(
        lambda weights, hyper: _at_rest(rule, weights, hyper),
        step,
        flat=True,
        needs_float64=solves,  # their tolerances are beyond float32
    )


def _at_rest(rule: Rule, weights: Array, hyper: Hyper) -> State:
    """Each auxiliary variable is 0, or a copy of the weights if that keeps the rule still."""
    shapes = {v: weights.shape if kind is Kind.VECTOR else () for v, kind in rule.state.items()}
    state = {v: jnp.zeros(shape, weights.dtype) for v, shape in shapes.items() if v != rule.weights}
    vectors = [v for v in state if shapes[v]]
    if rule.origin and rule.origin.initial:
        value = Evaluator(jnp.sum, weights.size, {**hyper, str(rule.weights): weights})
        known = {v: value(e) for v, e in rule.origin.initial.items() if v in state}
        return {v: zero + known.get(v, 0) for v, zero in state.items()}
    if not 0 < len(vectors) <= _MOST_TRIED:
        return state
    copies = _copies_of_weights(rule, vectors, weights.size, hyper)
    return state | {v: weights * copies[i] for i, v in enumerate(vectors)}


def _copies_of_weights(rule: Rule, vectors: list[str], size: int, hyper: Hyper) -> Array:
    """1 for a lagged or averaged weight and 0 for a momentum: what moves least with no gradient."""
    choices = jnp.array(list(product((0.0, 1.0), repeat=len(vectors))))
    if not (rule.matrices or rule.vectors or rule.functions or rule.potentials):
        size = 1  # nothing else fixes the dimension
    update = compile_step(rule, lambda weights: 0 * jnp.sum(weights))
    quiet = {**hyper, **dict.fromkeys(rule.noises, jnp.zeros(size))}

    def movement(choice: Array) -> Array:
        levels = {str(rule.weights): 1.0, **dict(zip(vectors, choice, strict=True))}
        state = {
            v: jnp.full(size if kind is Kind.VECTOR else (), levels.get(v, 0.0))
            for v, kind in rule.state.items()
        }
        change = _MOTIONS[rule.flow].change(state, update(state, quiet, 1))
        moves = [jnp.abs(change[v]).mean() for v in levels]
        return jnp.nan_to_num(sum(moves), nan=jnp.inf)

    return choices[jnp.argmin(jax.lax.map(movement, choices))]


def _follow(rates: Any, state: State, hyper: Mapping[str, Any], k: Array) -> State:
    import diffrax  # slow to load, and only flows need it

    length = hyper[INTERVAL]
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda time, point, _: rates(point, hyper, time)),
        diffrax.Bosh3(),
        k * length,
        (k + 1) * length,
        dt0=length,
        y0=state,
        stepsize_controller=diffrax.PIDController(_TOLERANCE, _TOLERANCE**2),
        max_steps=_MOST_SOLVER_STEPS,
        adjoint=diffrax.ForwardMode(),
        throw=False,
    )
    solved = solution.result == diffrax.RESULTS.successful
    return jax.tree.map(lambda path: jnp.where(solved, path[-1], jnp.nan), solution.ys)


class _Motion(NamedTuple):
    advance: Callable[[Any, State, Mapping[str, Any], Array], State]  # by the compiled rule
    change: Callable[[State, State], State]  # from a state, and what the rule gives there


# By whether the rule is a flow.
_MOTIONS = {
    False: _Motion(
        lambda update, *inputs: update(*inputs),
        lambda state, after: {v: after[v] - state[v] for v in state},
    ),
    True: _Motion(_follow, lambda _, rates: rates),
}
