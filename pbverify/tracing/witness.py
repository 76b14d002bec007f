"""A last check on a translation: the rule, as parsed, runs beside the code itself.

Code can take another path on plain numbers than on traced ones, which no jaxpr shows.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pbverify.rules.expr import Kind
from pbverify.rules.rule import Rule
from pbverify.tracing.evaluate import evaluate
from pbverify.tracing.objective import OnTrees, Ripples
from pbverify.tracing.quick import compile_quickly
from pbverify.tracing.trace import Trace

_STEPS = 4
_OBJECTIVE = Ripples()

Variables = dict[str, Any]


def agrees(rule: Rule, trace: Trace) -> bool:
    """Whether each of a few steps of the code, from its own start, is also the rule's step."""
    origin, layout = rule.origin, trace.layout
    assert origin is not None
    # Off the defaults, which the code may have built into its constants.
    hyper = trace.code.example_hyper()
    hyper |= {
        k: 0.97 * x for k, x in hyper.items() if type(x) is float and k in rule.hyperparameters
    }
    values: dict[str, Any] = {**origin.defaults, **hyper, "d": layout.dimension}
    values |= {"objective": _OBJECTIVE, "hess": _OBJECTIVE.hessian_product}
    values |= {key: compile_quickly(x) if callable(x) else x for key, x in origin.bindings.items()}
    tolerance = min(max(1e-7, 1e4 * trace.resolution), 0.1)

    def matches(exprs: Mapping[str, Any], known: Variables, truth: Variables) -> bool:
        for variable, expr in exprs.items():
            found = evaluate(expr, values | known, _OBJECTIVE.gradient)
            close = np.isclose(found, truth[variable], rtol=tolerance, atol=tolerance**2)
            if not np.all((close | ~np.isfinite(truth[variable]))[_used(trace, variable)]):
                return False
        return True

    states = _run(trace, hyper)
    before = next(states)
    if not matches(origin.initial, before | {"k": 0}, before):
        return False
    for k, after in enumerate(states):
        if not matches(rule.updates, before | {"k": k}, after):
            return False
        before = after
    return True


def _run(trace: Trace, hyper: Mapping[str, float]) -> Iterator[Variables]:
    """The rule's variables at the code's start, and after each of its steps."""
    code, layout, draw = trace.code, trace.layout, np.random.default_rng(0)
    objective, ones = OnTrees(_OBJECTIVE), dict.fromkeys(layout.state, np.ones(layout.dimension))
    weights = layout.as_weights(draw.uniform(0.5, 1.5, layout.dimension))

    def start(weights: Any) -> Any:
        return code.start(weights, hyper)

    def packed(state: Any) -> Variables:
        return layout.pack(state, ones, np)

    state = compile_quickly(start)(weights)
    if not code.has_start:
        state = jax.tree.map(lambda x: draw.uniform(0.5, 1.5, x.shape), state)
    yield packed(state)
    if code.native_run:
        later = code.native_run(weights, hyper, objective)
        yield from (packed(next(later)) for _ in range(_STEPS))
        return

    def step(old: Any, k: Any) -> Any:
        new = code.step(old, hyper, k, objective)
        return jax.tree.map(lambda x, like: jnp.asarray(x).astype(like.dtype), new, old)

    compiled = compile_quickly(step)
    for k in range(_STEPS):
        state = compiled(state, k)
        yield packed(state)


def _used(trace: Trace, variable: str) -> Any:
    """The entries of a variable that hold some of the code's state."""
    if trace.layout.state[variable] is Kind.SCALAR:
        return ...
    return np.concatenate(
        [np.arange(p.start, p.stop) for _, p in trace.layout.pieces(variable) if p]
    )
