"""A last check on a translation: the rule, as parsed, runs beside the code itself.

Code can take another path on plain numbers than on traced ones, which no jaxpr shows.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pbverify.rules.rule import Rule
from pbverify.tracing.code import Code
from pbverify.tracing.evaluate import evaluate
from pbverify.tracing.quick import compile_quickly
from pbverify.tracing.trace import Path

_STEPS = 4


def _objective(x: Any) -> Any:
    return jnp.sum(x) ** 2 / 16 - jnp.sum(jnp.cos(x))


def _gradient(x: Any) -> Any:
    return np.sum(x) / 8 + np.sin(x)


def agrees(rule: Rule, code: Code, names: Mapping[Path, str], tolerance: float) -> bool:
    """Whether each of a few steps of the code, from its own start, is also the rule's step."""
    assert rule.origin is not None
    hyper, draw = code.example_hyper(), np.random.default_rng(0)
    # Tracing cannot tell a vector of one element from a scalar, so d = 1 is checked here.
    states = [_start(code, hyper, draw.uniform(0.5, 1.5, size), draw) for size in (1, 3)]
    step = compile_quickly(lambda states, k: [code.step(x, hyper, k, _objective) for x in states])
    values = {**hyper, **rule.origin.defaults}
    for k in range(_STEPS):
        results = step(states, k)
        for state, result in zip(states, results, strict=True):
            before, after = _by_name(state, names), _by_name(result, names)
            clock = {"k": k, "d": state[code.weights].size}
            expected = [(update, after[v]) for v, update in rule.updates.items()]
            if k == 0:
                expected += [(start, before[v]) for v, start in rule.origin.initial.items()]
            for expr, truth in expected:
                found = evaluate(expr, before | values | clock, _gradient)
                close = np.isclose(found, truth, rtol=tolerance, atol=tolerance**2)
                if not np.all(close | ~np.isfinite(truth)):
                    return False
        states = results
    return True


def _start(code: Code, hyper: Mapping[str, float], weights: Any, draw: Any) -> dict[str, Any]:
    state = jax.device_get(code.start(weights, hyper))
    if code.has_start:
        return state
    return {key: draw.uniform(0.5, 1.5, value.shape) for key, value in state.items()}


def _by_name(state: Any, names: Mapping[Path, str]) -> dict[str, Any]:
    return {names[path]: array for path, array in jax.tree.leaves_with_path(state)}
