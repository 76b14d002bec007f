"""The hyperparameters at every step, and the test that they lie where the rule's proofs hold."""

import re
import sys
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from pbverify.certification.settings import Settings, is_number, plain
from pbverify.errors import InputError, did_you_mean
from pbverify.numeric.constants import tabulate
from pbverify.rules.expr import COMPARISONS, Expr, names_in, nodes
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule
from pbverify.rules.tokens import plain_name

Table = dict[str, np.ndarray]  # a column for each input of a step, and a row for each step

STEP_SIZE = "eta"
_ALL_BUT_ZERO = 1e-50


def resolve_hyper(rule: Rule, settings: Settings) -> dict[str, Any]:
    """The user's values over the rule's defaults. The step size may be left for tuning.

    One that is named in `tune` and has no value gets a guess, from which the search begins.
    """
    objects = (*rule.matrices, *rule.vectors, *rule.functions, *rule.potentials)
    known = (*rule.hyperparameters, *objects)
    tunable = set(settings.tunable) & set(rule.hyperparameters) - {STEP_SIZE}
    hyper: dict[str, Any] = {name: first_guess(name) for name in sorted(tunable)}
    hyper |= {**rule.defaults, **(rule.origin.defaults if rule.origin else {})}
    for spelling, value in (settings.hyper or {}).items():
        name = plain_name(str(spelling))
        if name not in known:
            listing = f"It has {', '.join(known)}." if known else "It has none."
            raise InputError(
                f"the rule has no hyperparameter '{spelling}'.{did_you_mean(name, known)} {listing}"
            )
        if name not in objects and not (is_number(value) or callable(value)):
            raise InputError(f"{name} must be a number or a schedule k -> number, not {value!r}.")
        if isinstance(value, int | Fraction) and abs(plain(value)) > sys.float_info.max:
            raise InputError(f"{name} must be finite, but is too large for a float.")
        if name not in objects and rule.flow and callable(value):
            raise InputError(
                f"a flow takes no schedule. Write {name} in the rule as a function of t."
            )
        hyper[name] = value
    if missing := [name for name in known if name not in hyper and name != STEP_SIZE]:
        raise InputError(
            f"the rule needs a value for {', '.join(missing)}. Give "
            f"hyper={{'{missing[0]}': ...}} in Python, or --set {missing[0]}=... to the command, "
            f"or have it found with tune=['{missing[0]}']."
        )
    return hyper


def first_guess(name: str) -> float:
    """By what the name usually stands for: a momentum, or else a small coefficient."""
    return 0.9 if re.fullmatch(r"mu|momentum|(b|beta)_?\d*", name) else 1e-3


def hyper_columns(rule: Rule, formula: Expr | None, hyper: Mapping[str, Any], steps: int) -> Table:
    table = {name: _column(name, hyper[name], steps) for name in rule.hyperparameters}
    exact = rule.real | _singular_names(rule, formula)
    for name, column in table.items():
        if callable(hyper[name]) and name not in exact:
            column[column == 0] = _ALL_BUT_ZERO  # as in a warm-up; the proofs need it positive
        allowed = np.isfinite(column) & ((column > 0) | (name in rule.real))
        if not allowed.all():
            k = int(np.argmin(allowed))
            when = f" at step {k}" if callable(hyper[name]) else ""
            kind = "finite" if name in rule.real else "positive and finite"
            real = f" To allow this, write the rule out with 'real {name}'."
            remedy = real if column[k] <= 0 else ""
            raise InputError(f"{name} must be {kind}, but is {column[k]:g}{when}.{remedy}")
    return table


def _singular_names(rule: Rule, formula: Expr | None) -> set[str]:
    """The names whose 0 cannot be replaced by a tiny value, as in a divisor or a comparison."""
    parts = nodes(*rule.updates.values(), *([formula] if formula else []))
    return set(names_in(*(arg for part in parts for arg in _delicate_args(part))))


def _delicate_args(part: Expr) -> tuple[Expr, ...]:
    if part.op == "/":
        return part.args[1:]
    if part.op == "where":
        return part.args[:1]
    if part.op == "^" and part.args[1].op == "number" and part.args[1].value >= 1:
        return ()
    return part.args if part.op in ("^", "log", "inv", "sign", *COMPARISONS) else ()


def broken_assumption(rule: Rule, table: Table, dimension: int) -> str | None:
    for assumption in rule.assumptions:
        if not rule.reads_state(assumption):
            holds = tabulate(assumption, table, dimension) == 1
            if not holds.all():
                return (
                    f"the rule assumes {show(assumption)}, which fails at step {np.argmin(holds)}."
                )
    return None


def _column(name: str, value: Any, steps: int) -> np.ndarray:
    if not callable(value):
        return np.full(steps, float(value))
    try:
        return np.array([float(value(k)) for k in range(steps)])
    except Exception as error:  # the user's code can raise anything
        raise InputError(
            f"the schedule for {name} must give a number for each step k from 0: {error}"
        ) from error
