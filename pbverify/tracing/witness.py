"""A last check on a translation: the rule, as parsed, runs beside the code itself.

Code can take another path on plain numbers than on traced ones, which no jaxpr shows.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pbverify.rules.expr import Kind
from pbverify.rules.rule import Rule
from pbverify.tracing.code import LONG_RUN, Hyper, State
from pbverify.tracing.evaluate import evaluate
from pbverify.tracing.objective import OnTrees, Ripples
from pbverify.tracing.quick import compile_quickly
from pbverify.tracing.trace import Trace

_STEPS = 4
_LATE_STEPS = (1000, 12_345, 100_000, 1_000_000)
_MOST_RUN_LONG = 10_000  # weights

Variables = dict[str, Any]
Steps = Iterator[tuple[int, State, State]]  # a step's number, and the state before and after it


class _Swaying(Ripples):
    """Its slope changes between steps, so that a long run never rests where all rules agree."""

    tilt = 0.0

    def __call__(self, x: Any) -> Any:
        return super().__call__(x) + self.tilt * x.sum()

    def gradient(self, x: np.ndarray) -> np.ndarray:
        return super().gradient(x) + self.tilt


def agrees(rule: Rule, trace: Trace, is_brief: bool = False) -> bool:
    """Whether each of some steps of the code, from its own start, is also the rule's step."""
    origin, layout, objective = rule.origin, trace.layout, _Swaying()
    assert origin is not None
    # Off the defaults, which the code may have built into its constants.
    hyper = trace.code.example_hyper()
    hyper |= {
        k: 0.97 * x for k, x in hyper.items() if type(x) is float and k in rule.hyperparameters
    }
    values: dict[str, Any] = {**origin.defaults, **hyper, "d": layout.dimension}
    values |= {"objective": objective, "hess": objective.hessian_product}
    values |= {key: compile_quickly(x) if callable(x) else x for key, x in origin.bindings.items()}
    tolerance = min(max(1e-7, 1e4 * trace.resolution), 0.1)

    def matches(exprs: Mapping[str, Any], known: Variables, truth: Variables) -> bool:
        for variable, expr in exprs.items():
            found = evaluate(expr, values | known, objective.gradient)
            close = np.isclose(found, truth[variable], rtol=tolerance, atol=tolerance**2)
            if not np.all((close | ~np.isfinite(truth[variable]))[_used(trace, variable)]):
                return False
        return True

    start = _start(trace, hyper)
    first = _packed(trace, start)
    if not matches(origin.initial, first | {"k": 0}, first):
        return False
    steps = (
        _real_steps(trace, hyper, objective, start, is_brief)
        if trace.code.native_run
        else _traced_steps(trace, hyper, objective, start)
    )
    return all(
        matches(rule.updates, _packed(trace, before) | {"k": k}, _packed(trace, after))
        for k, before, after in steps
    )


def _packed(trace: Trace, state: State) -> Variables:
    layout = trace.layout
    return layout.pack(state, dict.fromkeys(layout.state, np.ones(layout.dimension)), np)


def _start(trace: Trace, hyper: Hyper) -> State:
    code, layout, draw = trace.code, trace.layout, np.random.default_rng(0)
    weights = layout.as_weights(draw.uniform(0.5, 1.5, layout.dimension))
    state = compile_quickly(lambda weights: code.start(weights, hyper))(weights)
    if code.has_start:
        return state
    return jax.tree.map(lambda x: draw.uniform(0.5, 1.5, x.shape), state)


def _traced_steps(trace: Trace, hyper: Hyper, objective: Ripples, state: State) -> Steps:
    def step(old: Any, k: Any) -> Any:
        new = trace.code.step(old, hyper, k, OnTrees(objective))
        return jax.tree.map(lambda x, like: jnp.asarray(x).astype(like.dtype), new, old)

    compiled = compile_quickly(step)
    for k in range(_STEPS):
        before, state = state, compiled(state, k)
        yield k, before, state


def _real_steps(
    trace: Trace, hyper: Hyper, objective: _Swaying, state: State, is_brief: bool
) -> Steps:
    """The optimiser's own first steps, then single late ones, and then a long run."""
    code = trace.code
    assert code.native_run is not None
    run = code.native_run(state[code.weights], hyper, OnTrees(objective))
    for k in range(_STEPS):
        before, state = state, next(run)
        yield k, before, state
    if is_brief:
        return
    yield from _late_steps(trace, hyper, objective, state)
    with suppress(ArithmeticError, LookupError):  # a schedule may run out
        for k in range(_STEPS, LONG_RUN if trace.layout.dimension <= _MOST_RUN_LONG else 0):
            objective.tilt = np.sin(k) / 2
            before, state = state, next(run)
            yield k, before, state


def _late_steps(trace: Trace, hyper: Hyper, objective: Ripples, state: State) -> Steps:
    """Steps from this state, with its clocks put forward."""
    code, layout = trace.code, trace.layout
    assert code.native_step is not None
    if not layout.clocks:
        return
    clocks_at = compile_quickly(lambda k: [*trace.clocks.at(hyper, k).values()])
    arrays = dict(zip(layout.arrays, layout.flatten(state), strict=True))
    for k in sorted({*_LATE_STEPS, *code.landmarks(trace.shapes)}):
        if k <= max(_LATE_STEPS) or not trace.clocks.replays:
            arrays |= zip(layout.clocks, clocks_at(k), strict=True)
            before = dict(jax.tree.unflatten(layout.structure, arrays.values()))
            with suppress(ArithmeticError, LookupError):
                yield k, before, code.native_step(before, hyper, k, OnTrees(objective))


def _used(trace: Trace, variable: str) -> Any:
    """The entries of a variable that hold some of the code's state."""
    if trace.layout.state[variable] is Kind.SCALAR:
        return ...
    return np.concatenate(
        [np.arange(p.start, p.stop) for _, p in trace.layout.pieces(variable) if p]
    )
