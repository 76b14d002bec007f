"""Code to a `Rule`, by way of the notation, so that what is printed is what is analysed."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import Any

import jax

from pbverify.errors import InputError
from pbverify.rules.expr import ONE, Expr, Kind, name, names_in, nodes, number, substitute
from pbverify.rules.parse import parse_rule
from pbverify.rules.rule import Origin, Rule
from pbverify.tracing.clocks import solve_clocks
from pbverify.tracing.code import Code, Untranslatable
from pbverify.tracing.dimension import generalise
from pbverify.tracing.signs import (
    NONNEGATIVE,
    POSITIVE,
    Bound,
    Range,
    positive_state,
    range_of,
)
from pbverify.tracing.simplify import simplify
from pbverify.tracing.trace import Path, Trace, abstract_weights, trace
from pbverify.tracing.witness import agrees
from pbverify.tracing.write import write_statements

# Tracing holds no arrays, so large shapes cost nothing, and they reach code that treats large
# leaves or matrices specially.
_SIZES = (2, 7, 100_003)
_LEAVES = {"bias": (11,), "embedding": (1031, 2053), "kernel": (3, 5, 4, 6), "weight": (9, 8)}
_FLAT_ONLY = (
    "This is the code's step only where the weights are one flat array: the code treats each "
    "leaf of a model by itself, by a norm, a mask or its shape."
)


def translate(code: Code) -> Rule:
    with jax.enable_x64(True), running(code):
        return _translate(with_traceable_settings(code))


@contextmanager
def running(code: Code) -> Iterator[None]:
    """Reports a failure inside a user's code as bad input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [""])[0].rstrip(".")
        raise InputError(
            f"{code.title} fails on a flat vector of weights: {type(error).__name__}: {cause}. It "
            "must run under jax.jit, and be an optax transformation, a function that returns one, "
            "or a step function such as step(h, v, grad, eta, mu) that returns h, v. There, grad "
            "is a function; call the argument g to receive the gradient's value."
        ) from error


def with_traceable_settings(code: Code) -> Code:
    """The code, with each hyperparameter that Python branches on held at its default."""
    example = code.example_hyper()

    def run(symbolic: Sequence[str], objective: Any = lambda x: (x**2).sum()) -> None:
        def step(weights: Any, hyper: dict[str, Any], k: Any) -> None:
            code.step(code.start(weights, example | hyper), example | hyper, k, objective)

        jax.eval_shape(step, abstract_weights((_SIZES[0],)), dict.fromkeys(symbolic, 0.5), 0)

    def runs(*symbolic: str) -> bool:
        try:
            run(symbolic)
        except Exception:
            return False
        return True

    if runs(*example):
        return code
    run(())  # so that a failure with another cause is reported as it is
    held = {key: example[key] for key in example if not runs(key)}
    if required := [key for key in held if code.defaults[key] is None]:
        raise InputError(
            f"{code.title} needs '{required[0]}' as a plain Python value, so it cannot be a "
            "hyperparameter. Give it a default, or fix it with an option or functools.partial."
        )
    return replace(
        code,
        defaults={key: value for key, value in code.defaults.items() if key not in held},
        start=lambda weights, hyper: code.start(weights, {**hyper, **held}),
        step=lambda state, hyper, *rest: code.step(state, {**hyper, **held}, *rest),
        notes=(
            *code.notes,
            *(f"{key} is fixed at {held[key]}: the code needs a plain number." for key in held),
        ),
    )


def _translate(code: Code) -> Rule:
    names = {path: variable for path, (variable, _) in code.variables(_SIZES[0]).items()}
    try:
        traces = [trace(code, names, (size,)) for size in _SIZES]
    except NotImplementedError as error:
        if "'gradient'" not in str(error) and "'objective'" not in str(error):
            raise
        raise Untranslatable("a derivative or a jax.vmap of the gradient") from None
    updates, initial = _merge(traces)
    first, weights = traces[0], names[jax.tree_util.DictKey(code.weights),]
    notes = [*code.notes, *first.notes]
    if single_leaf := not _holds_on_several_leaves(code, names, traces):
        notes.append(_FLAT_ONLY)
    if first.single_precision:
        notes.append("The code rounds some values to float32; the rule does not.")

    updates = {variable: simplify(update, {}) for variable, update in updates.items()}
    initial = {v: simplify(start, {}) for v, start in initial.items() if v != weights}
    defaults = {**code.defaults, **_stored_settings(first, updates, initial)}
    updates = {variable: update for variable, update in updates.items() if variable not in defaults}
    clocks = solve_clocks(updates, initial, [v for v in updates if first.state[v] is Kind.SCALAR])
    updates = {
        v: simplify(substitute(u, clocks), {}) for v, u in updates.items() if name(v) not in clocks
    }
    if counters := [variable for variable in updates if variable in first.discrete]:
        raise Untranslatable(
            f"the integer or flag '{counters[0]}', which is not a plain step count"
        )
    state = {variable: kind for variable, kind in first.state.items() if variable in updates}

    ranges = _ranges(updates, defaults)
    starts = {v: range_of(start, ranges).above_zero for v, start in initial.items() if v in state}
    positive = positive_state(
        updates, [v for v in state if starts.get(v, not code.has_start)], ranges
    )
    # A guard against zero stays for state that starts at zero, where the rule must also hold.
    ranges |= {v: POSITIVE if starts.get(v) is Bound.STRICT else NONNEGATIVE for v in positive}
    updates = {v: simplify(updates[v], ranges) for v in sorted(state, key=lambda v: v == weights)}

    used = [key for key in defaults if key in names_in(*updates.values())]
    fixed = {
        name(key): number(Fraction(repr(value)))
        for key, value in defaults.items()
        if key not in used and value is not None
    }
    initial = {v: substitute(start, fixed) for v, start in initial.items() if v in state}
    initial = {
        v: start for v, start in initial.items() if set(names_in(start)) <= {*used, weights, "d"}
    }
    if code.has_start and (unknown := [v for v in state if v != weights and v not in initial]):
        notes.append(f"The settings given do not determine the start of {', '.join(unknown)}.")

    lines = [f"# {line}" for text in (code.title, *notes) for line in textwrap.wrap(text, 62)]
    lines += _declarations(state, weights, positive, {key: ranges[key] for key in used})
    lines += write_statements(updates, state, [*state, *defaults])
    given = {key: float(value) for key in used if (value := defaults[key]) is not None}
    rule = replace(
        parse_rule("\n".join(lines)), origin=Origin(given, initial, single_leaf, tuple(notes))
    )
    if not agrees(rule, code, names, tolerance=1e-3 if first.single_precision else 1e-7):
        raise Untranslatable("a path that tracing does not see: run beside it, the rule differs")
    return rule


def _merge(traces: Sequence[Trace]) -> tuple[dict[str, Expr], dict[str, Expr]]:
    """The updates and the initial values that all the traces share."""
    first = traces[0]
    if any(t.state != first.state or t.initial.keys() != first.initial.keys() for t in traces):
        raise Untranslatable("state that changes with the size or shape of the weights")
    return (
        {v: generalise([(t.size, e) for t in traces for e in t.updates[v]]) for v in first.state},
        {v: generalise([(t.size, e) for t in traces for e in t.initial[v]]) for v in first.initial},
    )


def _holds_on_several_leaves(code: Code, names: Mapping[Path, str], flat: list[Trace]) -> bool:
    try:
        several = trace(code, names, _LEAVES)
        _merge([*flat, several])
    except Untranslatable:
        return False
    except Exception:
        # A step function that takes no pytree is about the flat vector of all the weights.
        return not code.has_start
    return all(
        len(several.updates[variable]) == len(_LEAVES)
        for variable, kind in several.state.items()
        if kind is Kind.VECTOR
    ) and not _is_partitioned(code)


def _is_partitioned(code: Code) -> bool:
    """Whether optax picks leaves by a mask, which may go by names that only a model has."""
    hyper = code.example_hyper()
    state = jax.eval_shape(lambda weights: code.start(weights, hyper), abstract_weights(_LEAVES))

    def is_masked(part: object) -> bool:
        return type(part).__name__ == "MaskedState"

    return any(map(is_masked, jax.tree.leaves(state, is_leaf=is_masked)))


def _stored_settings(
    traced: Trace, updates: Mapping[str, Expr], initial: Mapping[str, Expr]
) -> dict[str, float]:
    """Numbers that the state only carries along, as `optax.inject_hyperparams` has it do."""
    return {
        variable: float(start.value)
        for variable, start in initial.items()
        if updates[variable] is name(variable)
        and start.op == "number"
        and variable not in traced.discrete
    }


def _ranges(updates: Mapping[str, Expr], defaults: Mapping[str, float | None]) -> dict[str, Range]:
    """What may be assumed of each hyperparameter. Its default always satisfies it."""
    parts = set(nodes(*updates.values()))
    ranges = {}
    for key, default in defaults.items():
        sign = (
            POSITIVE if default is None or default > 0 else NONNEGATIVE if default == 0 else Range()
        )
        is_decay = ONE - name(key) in parts and (default is None or 0 <= default < 1)
        ranges[key] = sign._replace(below_one=Bound.STRICT) if is_decay else sign
    return ranges


def _declarations(
    state: Mapping[str, Kind], weights: str, positive: list[str], ranges: Mapping[str, Range]
) -> list[str]:
    declared = {
        "state": [variable for variable, kind in state.items() if kind is Kind.VECTOR],
        "scalar": [variable for variable, kind in state.items() if kind is Kind.SCALAR],
        "weights": [weights] if weights != "h" else [],
        "real": [key for key in ranges if ranges[key].above_zero is not Bound.STRICT],
        "assume": [
            *(f"{variable} > 0" for variable in positive),
            *(f"{key} < 1" for key in ranges if ranges[key].below_one),
            *(f"{key} >= 0" for key in ranges if ranges[key].above_zero is Bound.WEAK),
        ],
    }
    return [f"{word} {', '.join(items)}" for word, items in declared.items() if items]
