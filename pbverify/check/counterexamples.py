"""A counterexample, recomputed from the text that the user is shown."""

import re
from collections.abc import Mapping
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from pbverify.check.arithmetic import MAX_BITS, Array, Map, array, derivative, mp, precision
from pbverify.check.opinion import BITS, Opinion, compare, unchecked
from pbverify.check.point import BareRule, Point
from pbverify.check.properties import sides_of
from pbverify.errors import InputError
from pbverify.rules.elaborate import Scope, elaborate
from pbverify.rules.expr import Expr, Kind, name, names_in
from pbverify.rules.rule import Rule
from pbverify.rules.syntax import parse_expression

_MAX_DIMENSION = 8
_DIGITS = 100  # to which the sides of a property must be equal, for its refutation to be doubted
_WHAT = "the counterexample"


def check_counterexample(rule: Rule, claim: Expr | str, shown: Mapping[str, str]) -> Opinion:
    """Whether `shown` refutes `claim`, which is a formula or the name of a property."""
    try:
        if int(shown["d"]) > _MAX_DIMENSION:
            return unchecked(_WHAT, f"its dimension is above {_MAX_DIMENSION}")
        with precision(MAX_BITS):
            point = _read(rule, shown)
        with precision(BITS):
            if not _is_admissible(rule, point):
                return Opinion("disagrees", "The counterexample breaks the rule's assumptions.")
            refutes = (
                _refutes_property(point, claim)
                if isinstance(claim, str)
                else _refutes_formula(point, claim, shown["true value"], shown["claimed value"])
            )
    except (InputError, KeyError, NotImplementedError, ValueError) as error:
        return unchecked(_WHAT, f"it cannot be read ({error})")
    if refutes is None:
        return unchecked(_WHAT, "the two sides have no stable value there")
    if refutes:
        return Opinion("agrees", "The checker recomputed the counterexample from its text.")
    return Opinion("disagrees", "The checker gets other values at the counterexample.")


def _refutes_property(point: Point, property: str) -> bool | None:
    outcome = compare(point, sides_of(property), ())
    if outcome is True:
        outcome = compare(point, sides_of(property), (), _DIGITS)
    return None if outcome is None else outcome is not True


def _refutes_formula(point: Point, claim: Expr, true: str, claimed: str) -> bool | None:
    """Each printed value must be right to within a small part of the gap between them."""
    with precision(MAX_BITS):
        printed = np.array([mp.mpf(true), mp.mpf(claimed)])
        if printed[0] == printed[1]:
            return False
        gap = abs(printed[0] - printed[1]) / max(1, *abs(printed))
    digits = max(9, 2 - int(mp.log10(gap)) if mp.isfinite(gap) else 0)

    def sides(point: Point) -> tuple[Array, Array]:
        return np.concatenate([point.log_volume(), point(claim)]), printed

    outcome = compare(point, sides, [claim], digits)
    return None if outcome is None else outcome is True


def _is_admissible(rule: Rule, point: Point) -> bool:
    positive = [point(name(text))[0] for text in rule.hyperparameters if text not in rule.real]
    for matrix in (x.astype(float) for leaf, x in point.leaves.items() if leaf.kind is Kind.MATRIX):
        positive.append(min(np.linalg.eigvalsh(matrix)) * np.array_equal(matrix, matrix.T))
    return min(positive, default=1) > 0 and all(all(point(a) == 1) for a in rule.assumptions)


def _read(rule: Rule, shown: Mapping[str, str]) -> Point:
    step, d = BareRule.of(rule), int(shown["d"])

    def numbers(text: str) -> Array:
        return array([Fraction(entry) for entry in re.findall(r"[^][,\s]+", text)])

    leaves = {step.clock: numbers(shown.get(rule.clock, "1"))}
    leaves |= {name(text): numbers(shown[text]) for text in rule.hyperparameters}
    leaves |= {leaf: numbers(shown[leaf.value]) for leaf in step.state}
    leaves |= {leaf: numbers(shown[f"next({leaf.value})"]) for leaf in step.implicit}
    leaves |= {name(v, Kind.VECTOR): numbers(shown[v]) for v in (*rule.vectors, *rule.noises)}
    leaves |= {name(m, Kind.MATRIX): numbers(shown[m]).reshape(d, d) for m in rule.matrices}
    maps: dict[tuple[str, Any], Map] = {
        ("function", text): _written(step, shown[text]) for text in rule.functions
    }
    scalars: list[tuple[str, str, Any, str]] = [
        ("objective", "grad", None, shown.get("the objective") or shown["objective"])
    ]
    scalars += [("potential", "potential_grad", text, shown[text]) for text in rule.potentials]
    for value, gradient, key, text in scalars:
        maps[value, key] = _written(step, text)
        maps[gradient, key] = partial(lambda f, x: derivative(f, x)[0], maps[value, key])
    return Point(step, d, leaves, maps)


def _written(step: BareRule, text: str) -> Map:
    """An expression in x1, x2, ..., or a list of them in square brackets."""
    scope = Scope(lambda token: name(token.text), lambda token: name(token.text), in_rule=True)
    entries = [elaborate(parse_expression(part), scope) for part in text.strip("[]").split(",")]
    places = {name(text): int(text.removeprefix("x")) - 1 for text in names_in(*entries)}
    return lambda x: Point(step, 1, {leaf: x[[i]] for leaf, i in places.items()}, {})(*entries)
