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
from pbverify.rules.expr import COMPARISONS, Expr, contains, names_in, nodes
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule
from pbverify.testing.objective import MOST_DRAWN, arrays, check_count, maps, objectives
from pbverify.testing.subject import RuleSource, State, Subject
from pbverify.tracing.evaluate import evaluate
from pbverify.tracing.graph import ancestors
from pbverify.tracing.probes import SMALL_ARRAYS
from pbverify.tracing.shapes import as_shapes

# Mostly large: errors of high order in the step size vanish below rounding at small ones.
_POSITIVE = (0.5, 1, 0.25, 0.75, 0.1, 0.9, 2, 0.3, 0.6, 1.5, 0.4, 0.8, 0.05, 0.01, 3, 0.001, 10)
_SIGNED = (0, -0.5, -1, -0.1, -2, -0.3, -0.75)
_MAGNITUDES = (1, 0.5, 2, 1.5, 0.25, 0.75, 1.25, 1.75, 0.1, 0.3, 0.6, 0.9, 1.1, 1.4)
_ELEMENTS = (*(sign * size for size in _MAGNITUDES for sign in (1, -1)), 0)
_SCALES = (1, 0.1, 1, 10)
_RESCALINGS = (1, 0.25, 4, 0.01, 100)
_STEPS = (0, 1, 2, 3, 7, 20, 100, 999, 1000, 12_345, 100_000, 999_999, 1_000_000)
_MANY_STEPS = tuple(round(1.2**power) for power in range(76))
_MOST_REPLAYED = 1000  # steps, for code whose clock has to be run up to each


def hyperparameters(rule: object, dimension: int = 3) -> st.SearchStrategy[dict[str, Any]]:
    """Values for the rule's hyperparameters, arrays and functions, within its assumptions."""
    return draw_hyper(_flat_subject(rule, dimension), {})


def states(
    rule: object, dimension: int = 3, hyper: Mapping[str, Any] | None = None
) -> st.SearchStrategy[State]:
    """The rule's state variables as NumPy arrays, within its assumptions.

    An assumption that also mentions a hyperparameter is applied if `hyper` has its value.
    """
    return draw_state(_flat_subject(rule, dimension), {**(hyper or {}), "d": dimension})


def _flat_subject(rule: object, dimension: int) -> Subject:
    check_count("dimension", dimension)
    return RuleSource(rule).on(as_shapes((dimension,)))


@st.composite
def draw_hyper(draw: st.DrawFn, subject: Subject, fixed: Mapping[str, Any]) -> dict[str, Any]:
    rule, dimension = subject.rule, subject.dimension
    hyper = {k: draw(v) if isinstance(v, st.SearchStrategy) else v for k, v in fixed.items()}
    for key in rule.hyperparameters:
        if key not in hyper:
            pool = [*_POSITIVE, *_near_limits(rule, key), subject.defaults.get(key, 1)]
            pool = [*pool, *_SIGNED] if key in rule.real else [x for x in pool if x > 0]
            hyper[key] = _choose(draw, pool, rule, key, {**hyper, "d": dimension})
    hyper = {key: float(value) for key, value in hyper.items()}
    for key in subject.unknowns:
        if key in rule.matrices:
            root = draw(arrays((0, 0.5, -0.5, 1, -1), (dimension, dimension)))
            hyper[key] = np.eye(dimension) / 2 + root @ root.T / 2
        elif key in rule.functions:
            hyper[key] = draw(maps(dimension, rule.functions[key]))
        elif key in rule.potentials:
            hyper[key] = draw(objectives(dimension))
        else:
            hyper[key] = _vector(
                draw, _ELEMENTS, rule, key, (dimension,), {**hyper, "d": dimension}
            )
    assume(holds(rule.assumptions, {**subject.constants, **hyper, "d": dimension}))
    return hyper


@st.composite
def draw_state(draw: st.DrawFn, subject: Subject, known: Mapping[str, Any]) -> State:
    rule, state, known = subject.rule, State(), {**subject.constants, **known}
    is_code = subject.obstacle or (subject.traced and subject.rule.functions)
    scale = draw(st.sampled_from((*_SCALES, *subject.scales)))
    for variable, shape in subject.shapes.items():
        # Code states no assumptions, and may be defined only where all of a vector is positive.
        elements = _MAGNITUDES if is_code and not draw(st.booleans()) else _ELEMENTS
        pool = [round(scale * x, 12) for x in elements] + _near_limits(rule, variable)
        chosen = _vector(draw, pool, rule, variable, shape, known | state)
        # An assumption on a norm or a sum is met by rescaling.
        scaled = (factor * chosen for factor in _RESCALINGS)
        fit = (x for x in scaled if holds(rule.assumptions, {**known, **state, variable: x}))
        value = next(fit, None)
        assume(value is not None)
        state[variable] = np.asarray(value)
    return state


def step_numbers(subject: Subject) -> list[int]:
    """Early and late steps, and those around any number that the clock is compared with."""
    rule, trace = subject.rule, subject.trace
    numbers = [
        value
        for part in nodes(*rule.updates.values(), *rule.assumptions)
        if part.op in (*COMPARISONS, "min", "max", "floor") and rule.clock in names_in(part)
        for value in _numbers([part])
    ]
    if trace:  # which also shows those in the parts that have no translation
        parts = ancestors(array.after for array in trace.layout.arrays)
        numbers += [int(p.fill) for p in parts if p.fill is not None and not p.is_real]
    switches = [int(value) + offset for value in numbers for offset in (0, 1, -1)]
    switches += trace.code.landmarks(trace.shapes) if trace else ()
    last = _MOST_REPLAYED if trace and trace.clocks.replays else max(_STEPS)
    # Nothing shows where opaque code may switch. So many steps are too slow for every shape.
    is_opaque = trace and trace.code.is_opaque and trace.code.takes_k
    is_opaque = is_opaque and subject.weights not in SMALL_ARRAYS[1:]
    usual = subject.clocks or [k for k in (*_STEPS, *_MANY_STEPS * bool(is_opaque)) if k <= last]
    return sorted({*usual, *(k for k in switches if 0 <= k <= 1 + max(_STEPS))})


def large_thresholds(rule: Rule) -> list[float]:
    """The numbers beyond the usual draws that the state is compared with, as in a loose clip."""
    tests = (x for x in nodes(*rule.updates.values()) if x.op in (*COMPARISONS, "min", "max"))
    limits = (side for x in tests if rule.reads_state(x) for side in x.args if side.op == "number")
    return [float(limit.value) for limit in limits if max(_SCALES) < limit.value < 1e12]


def holds(comparisons: Iterable[Expr], values: Mapping[str, Any]) -> bool:
    """Whether every comparison whose names all have values is true."""
    return all(evaluate(c, values).all() for c in comparisons if set(names_in(c)) <= values.keys())


def check_names(subjects: Sequence[Subject], hyper: Mapping[str, Any]) -> None:
    rules = [subject.rule for subject in subjects]
    known = [*dict.fromkeys(key for r in rules for key in (*r.hyperparameters, *r.non_scalars))]
    for key in hyper:
        if key not in known:
            raise InputError(
                f"'{key}' is not a hyperparameter of this rule, which has "
                f"{', '.join(known) or 'none'}.{did_you_mean(key, known)}"
            )


def checked_hyper(rule: Rule, hyper: Mapping[str, Any]) -> dict[str, Any]:
    """The scalar hyperparameters that a user fixes, each as a number or a strategy."""
    fixed = {key: value for key, value in hyper.items() if key in rule.hyperparameters}
    numbers = {k: v for k, v in fixed.items() if not isinstance(v, st.SearchStrategy)}
    for key, value in numbers.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"{key} must be a finite number or a strategy, not {value!r}.")
        if float(value) <= 0 and key not in rule.real:
            raise InputError(f"{key} is positive, not {value}. Declare 'real {key}' to allow that.")
    for assumption in rule.assumptions:
        if not contains(assumption, "fill") and not holds([assumption], numbers):
            raise InputError(f"the values given break the rule's assumption {show(assumption)}.")
    return fixed


def _vector(
    draw: st.DrawFn,
    pool: Sequence[float],
    rule: Rule,
    key: str,
    shape: tuple[int, ...],
    known: Mapping[str, Any],
) -> np.ndarray:
    vectors = {other: x for other, x in known.items() if np.ndim(x) == 1}
    chosen = [
        _choose(draw, pool, rule, key, {**known, **{v: x[index] for v, x in vectors.items()}})
        for index in range(min(math.prod(shape), MOST_DRAWN))
    ]
    return np.resize(chosen, shape)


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
    """The numbers written in them, fractions such as 401/2 included."""
    fractions = (x for x in nodes(*exprs) if x.op == "/" and {y.op for y in x.args} == {"number"})
    whole = [float(part.value) for part in nodes(*exprs) if part.op == "number"]
    return whole + [float(x.args[0].value / x.args[1].value) for x in fractions if x.args[1].value]
