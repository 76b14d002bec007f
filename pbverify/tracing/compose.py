"""Traced expressions to a `Rule`, by way of the notation, so that what is printed is analysed."""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import jax
import numpy as np

from pbverify.algebra.expressions import ExpressionSigns
from pbverify.algebra.signs import ANY, NON_NEGATIVE, POSITIVE
from pbverify.errors import InputError
from pbverify.rules.expr import (
    PI,
    Expr,
    Kind,
    contains,
    name,
    names_in,
    nodes,
    number,
    substitute,
)
from pbverify.rules.parse import parse_rule
from pbverify.rules.rule import Origin, Rule
from pbverify.tracing.assumptions import decay_rates, positive_state, signs_of_settings
from pbverify.tracing.code import PRIVATE_STATE, Untranslatable, has_part
from pbverify.tracing.simplify import simplify
from pbverify.tracing.trace import Trace
from pbverify.tracing.write import write_statements

_FINITE_ONLY = "The code tests for NaN or infinity; the rule is its step where neither occurs."
_ONE_ROW = "The code clips the gradient of each row; the rule is its step on a batch of one row."
_MOST_NAMED = 4
_DECIMAL_PI = {PI: number(Fraction(repr(np.pi)))}  # the notation knows pi only beside sin or cos


def compose(
    trace: Trace,
    updates: Mapping[str, Expr],
    initial: Mapping[str, Expr],
    functions: Mapping[str, Callable[..., Any]],
) -> Rule:
    """`functions` has the code of each unknown function that the updates may call."""
    code, state, weights = trace.code, trace.layout.state, trace.layout.weights_name
    defaults = {**code.defaults, **trace.clocks.settings}
    updates = {variable: simplify(update) for variable, update in updates.items()}
    initial = {v: substitute(simplify(start), _DECIMAL_PI) for v, start in initial.items()}
    if not any(contains(update, "sin", "cos") for update in updates.values()):
        updates = {v: substitute(update, _DECIMAL_PI) for v, update in updates.items()}
    settings, rates = signs_of_settings(defaults), decay_rates(updates, defaults)
    signs = ExpressionSigns(settings, rates)
    starts = {variable: signs(start) for variable, start in initial.items()}
    unstated = ANY if code.has_start else NON_NEGATIVE
    candidates = [v for v in state if starts.get(v, unstated) <= NON_NEGATIVE]
    positive = positive_state(updates, candidates, settings, rates)
    # A guard against zero stays for state that starts at zero, where the rule must also hold.
    signs = ExpressionSigns(
        settings | {v: starts.get(v, unstated) | POSITIVE for v in positive}, rates
    )
    updates = {v: simplify(updates[v], signs) for v in sorted(state, key=lambda v: v == weights)}

    read = names_in(*updates.values())
    used = [key for key in defaults if key in read]
    masks = {key: mask for key, mask in trace.written.lowering.masks.items() if key in read}
    calls = {part.value for part in nodes(*updates.values()) if part.op == "function"}
    called = {key: function for key, function in functions.items() if key in calls}
    fixed = {
        name(key): number(Fraction(repr(value)))
        for key, value in defaults.items()
        if key not in used and value is not None
    }
    initial = {variable: substitute(start, fixed) for variable, start in initial.items()}
    known = {*used, *masks, weights, "d"}
    initial = {v: start for v, start in initial.items() if set(names_in(start)) <= known}
    notes = _notes(trace, masks, set(called))
    if code.has_start and (unknown := [v for v in state if v != weights and v not in initial]):
        notes.append(f"The settings given do not determine the start of {', '.join(unknown)}.")

    declared = {
        "state": [variable for variable, kind in state.items() if kind is Kind.VECTOR],
        "scalar": [variable for variable, kind in state.items() if kind is Kind.SCALAR],
        "weights": [weights] if weights != "h" else [],
        "vector": list(masks),
        "function": list(called),
        "real": [key for key in used if settings[key] != POSITIVE],
        "assume": [
            *(f"{variable} > 0" for variable in positive),
            *(f"{key} < 1" for key in used if key in rates),
            *(f"{key} >= 0" for key in used if settings[key] == NON_NEGATIVE),
        ],
    }
    lines = [f"# {line}" for text in (code.title, *notes) for line in textwrap.wrap(text, 62)]
    lines += [f"{word} {', '.join(items)}" for word, items in declared.items() if items]
    lines += write_statements(updates, state, [*state, *defaults, *masks, *called])
    try:
        rule = parse_rule("\n".join(lines))
    except InputError as error:
        raise Untranslatable(f"more than a rule may hold ({str(error).splitlines()[0]})") from None
    smooth = f"the code that {', '.join(called)} stand{'s' * (len(called) == 1)} for is C^1"
    origin = Origin(
        {key: float(value) for key in used if (value := defaults[key]) is not None},
        initial,
        single_leaf=False,
        notes=tuple(notes),
        assumptions=(f"{smooth} (smooth) at the state, which is not checked",) if called else (),
        bindings={**masks, **called},
    )
    return replace(rule, origin=origin)


def _notes(trace: Trace, masks: Mapping[str, np.ndarray], called: set[str]) -> list[str]:
    """How the rule differs from the code, and what its own names stand for."""
    layout, notes = trace.layout, list(trace.code.notes)
    if layout.graph.drops_guards:
        notes.append(_FINITE_ONLY)
    if has_part(jax.tree.unflatten(layout.structure, layout.arrays), PRIVATE_STATE):
        notes.append(_ONE_ROW)
    left_out = (a for a in layout.arrays if a not in (*layout.live, *layout.clocks))
    if unread := dict.fromkeys(array.name for array in left_out if array.before.is_real):
        notes.append(f"Left out, since the step does not depend on them: {', '.join(unread)}.")
    if trace.resolution == np.finfo(np.float32).eps:
        notes.append("The code rounds some values to float32; the rule does not.")
    elif trace.resolution > np.finfo(np.float32).eps:
        notes.append("The code rounds to half precision; the formula is for it without rounding.")
    for unknown in trace.written.lowering.unknowns:
        if unknown.name in called:
            uses = ", ".join(unknown.operations[-_MOST_NAMED:]) or "a constant or a broadcast"
            notes.append(f"{unknown.name} is the part of the code that uses {uses}.")
    for key, mask in masks.items():
        edges = np.flatnonzero(np.diff(mask, prepend=0, append=0)).reshape(-1, 2)
        spans = ", ".join(f"{start}:{stop}" for start, stop in edges[:_MOST_NAMED])
        more = " and others" * (len(edges) > _MOST_NAMED)
        notes.append(f"{key} is 1 in the entries {spans}{more} of the flattened weights, else 0.")
    return notes
