"""States and hyperparameters that satisfy a rule's assumptions.

Values come from short lists, so that a shrunk failure is easy to read. Each is chosen among those
that the assumptions allow, given the values before it, since rejection would starve narrow ones.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from pbverify.errors import InputError, did_you_mean
from pbverify.rules.expr import Expr, contains, names_in, nodes
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule
from pbverify.rules.tokens import plain_name
from pbverify.testing.objective import arrays, check_count
from pbverify.testing.subject import State, Subject, load_subject
from pbverify.tracing.evaluate import evaluate

# Mostly large: errors of high order in the step size vanish below rounding at small ones.
_POSITIVE = (0.5, 1, 0.25, 0.75, 0.1, 0.9, 2, 0.3, 0.6, 1.5, 0.4, 0.8, 0.05, 0.01, 3, 0.001, 10)
_SIGNED = (0, -0.5, -1, -0.1, -2, -0.3, -0.75)
_MAGNITUDES = (1, 0.5, 2, 1.5, 0.25, 0.75, 1.25, 1.75, 0.1, 0.3, 0.6, 0.9, 1.1, 1.4)
_ELEMENTS = (*(sign * size for size in _MAGNITUDES for sign in (1, -1)), 0)
_SCALES = (1, 0.1, 1, 10)
_RESCALINGS = (1, 0.25, 4, 0.01, 100)


def hyperparameters(rule: object, dimension: int = 3) -> st.SearchStrategy[dict[str, Any]]:
    """Values for the rule's hyperparameters and matrices, within its assumptions."""
    check_count("dimension", dimension)
    return draw_hyper(load_subject(rule), dimension, {})


def states(
    rule: object, dimension: int = 3, hyper: Mapping[str, Any] | None = None
) -> st.SearchStrategy[State]:
    """The rule's state variables as NumPy arrays, within its assumptions.

    An assumption that also mentions a hyperparameter is applied if `hyper` has its value.
    """
    check_count("dimension", dimension)
    subject = load_subject(rule)
    return draw_state(subject, subject.shapes(dimension), {**(hyper or {}), "d": dimension})


@st.composite
def draw_hyper(
    draw: st.DrawFn, subject: Subject, dimension: int, fixed: Mapping[str, Any]
) -> dict[str, Any]:
    rule = subject.rule
    hyper = {k: draw(v) if isinstance(v, st.SearchStrategy) else v for k, v in fixed.items()}
    for key in rule.hyperparameters:
        if key not in hyper:
            pool = [*_POSITIVE, *_near_limits(rule, key), subject.defaults.get(key, 1)]
            pool = [*pool, *_SIGNED] if key in rule.real else [x for x in pool if x > 0]
            hyper[key] = _choose(draw, pool, rule, key, {**hyper, "d": dimension})
    for key in rule.matrices:
        root = draw(arrays((0, 0.5, -0.5, 1, -1), (dimension, dimension)))
        hyper[key] = np.eye(dimension) / 2 + root @ root.T / 2
    assume(holds(rule.assumptions, {**hyper, "d": dimension}))
    return {key: value if key in rule.matrices else float(value) for key, value in hyper.items()}


@st.composite
def draw_state(
    draw: st.DrawFn,
    subject: Subject,
    shapes: Mapping[str, tuple[int, ...]],
    known: Mapping[str, Any],
) -> State:
    rule, state = subject.rule, State()
    scale = draw(st.sampled_from(_SCALES))
    for variable, shape in shapes.items():
        # Code states no assumptions, and may be defined only where all of a vector is positive.
        elements = _MAGNITUDES if subject.obstacle and not draw(st.booleans()) else _ELEMENTS
        pool = [round(scale * x, 12) for x in elements] + _near_limits(rule, variable)
        chosen = []
        for index in range(math.prod(shape)):
            others = {v: x.flat[index % x.size] for v, x in state.items()}
            chosen.append(_choose(draw, pool, rule, variable, {**known, **others}))
        # An assumption on a norm or a sum is met by rescaling.
        scaled = (factor * np.reshape(chosen, shape) for factor in _RESCALINGS)
        fit = (x for x in scaled if holds(rule.assumptions, {**known, **state, variable: x}))
        value = next(fit, None)
        assume(value is not None)
        state[variable] = np.asarray(value)
    return state


def draw_clock(rule: Rule) -> st.SearchStrategy[int]:
    """Early steps, and those around any number that the rule compares the clock with."""
    switches = [
        int(value) + offset
        for part in nodes(*rule.updates.values(), *rule.assumptions)
        if part.op in ("<", "<=", ">", ">=", "==", "min", "max") and rule.clock in names_in(part)
        for value in _numbers([part])
        for offset in (0, 1)
        if 0 <= value <= 100_000
    ]
    return st.sampled_from(list(dict.fromkeys([0, 1, 2, 3, 7, 20, *switches])))


def holds(comparisons: Iterable[Expr], values: Mapping[str, Any]) -> bool:
    """Whether every comparison whose names all have values is true."""
    return all(evaluate(c, values).all() for c in comparisons if set(names_in(c)) <= values.keys())


def checked_hyper(rule: Rule, hyper: Mapping[str, Any] | None) -> dict[str, Any]:
    """The hyperparameters that a user fixes, each as a number or a strategy."""
    if not isinstance(hyper, Mapping | None):
        raise InputError("hyper maps names to numbers, as in hyper={'eta': 0.1}.")
    fixed = {plain_name(str(key)): value for key, value in (hyper or {}).items()}
    numbers = {k: v for k, v in fixed.items() if not isinstance(v, st.SearchStrategy)}
    for key in fixed:
        if key not in rule.hyperparameters:
            raise InputError(
                f"'{key}' is not a scalar hyperparameter of this rule, which has "
                f"{', '.join(rule.hyperparameters) or 'none'}."
                + did_you_mean(key, rule.hyperparameters)
            )
    for key, value in numbers.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"{key} must be a finite number or a strategy, not {value!r}.")
        if float(value) <= 0 and key not in rule.real:
            raise InputError(f"{key} is positive, not {value}. Declare 'real {key}' to allow that.")
    for assumption in rule.assumptions:
        if not contains(assumption, "fill") and not holds([assumption], numbers):
            raise InputError(f"the values given break the rule's assumption {show(assumption)}.")
    return fixed


def _choose(
    draw: st.DrawFn, pool: Sequence[float], rule: Rule, key: str, known: Mapping[str, Any]
) -> float:
    candidates = np.array(pool, float)
    for assumption in rule.assumptions:
        names = set(names_in(assumption))
        is_elementwise = not contains(assumption, "sum", "@", "fill")
        if key in names and names <= {key, *known} and is_elementwise:
            candidates = candidates[evaluate(assumption, {**known, key: candidates}) == 1]
    assume(candidates.size > 0)
    return float(candidates[draw(st.integers(0, candidates.size - 1))])


def _near_limits(rule: Rule, key: str) -> list[float]:
    """Values between and beyond the numbers in the assumptions on `key`, for a narrow range."""
    limits = _numbers([a for a in rule.assumptions if key in names_in(a)])
    if set(limits) <= {0, 1}:
        return []
    marks = sorted({0, *limits, *(factor * limit for limit in limits for factor in (-2, -1, 2))})
    return [a + share * (b - a) for a, b in pairwise(marks) for share in (0.5, 0.25, 0.75)]


def _numbers(exprs: Iterable[Expr]) -> list[float]:
    return [float(part.value) for part in nodes(*exprs) if part.op == "number"]
