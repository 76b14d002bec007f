"""What a traced rule assumes of its settings and its state."""

from collections.abc import Collection, Mapping

from pbverify.algebra.expressions import ExpressionSigns
from pbverify.algebra.signs import ANY, NON_NEGATIVE, POSITIVE, SignSet
from pbverify.rules.expr import COMPARISONS, ONE, Expr, fold, name, nodes

Defaults = Mapping[str, float | None]


def signs_of_settings(defaults: Defaults) -> dict[str, SignSet]:
    """The default of each always satisfies it."""
    return {
        key: POSITIVE if x is None or x > 0 else NON_NEGATIVE if x == 0 else ANY
        for key, x in defaults.items()
    }


def decay_rates(updates: Mapping[str, Expr], defaults: Defaults) -> list[str]:
    """The settings that are assumed to be below 1."""
    parts = set(nodes(*updates.values()))
    below_one = (key for key, x in defaults.items() if x is None or 0 <= x < 1)
    return [key for key in below_one if ONE - name(key) in parts]


def positive_state(
    updates: Mapping[str, Expr],
    candidates: Collection[str],
    settings: Mapping[str, SignSet],
    rates: Collection[str],
) -> list[str]:
    """The candidates that the step needs to be positive, and that it then keeps positive."""
    needed = {
        variable
        for part in nodes(*updates.values())
        if part.op in ("sqrt", "log") or (part.op == "^" and not _is_integer(part.args[1]))
        for variable in fold(part.args[0], _sign_sources)
    }
    kept = [variable for variable in updates if variable in candidates and variable in needed]
    while True:
        signs = ExpressionSigns({**settings, **dict.fromkeys(kept, POSITIVE)}, rates)
        lost = [variable for variable in kept if signs(updates[variable]) != POSITIVE]
        if not lost:
            return kept
        kept = [variable for variable in kept if variable not in lost]


def _sign_sources(expr: Expr, args: list[frozenset[str]]) -> frozenset[str]:
    """The names whose being negative could make `expr` negative."""
    if expr.op == "name":
        return frozenset([expr.value])
    if expr.op == "where":
        return args[1] | args[2]
    if expr.op in ("grad", "function", "abs", "exp", "sqrt", *COMPARISONS) or _is_square(expr):
        return frozenset()
    return frozenset().union(*args)


def _is_integer(expr: Expr) -> bool:
    return expr.op == "number" and expr.value.denominator == 1


def _is_square(expr: Expr) -> bool:
    if expr.op == "^":
        return _is_integer(expr.args[1]) and expr.args[1].value % 2 == 0
    if expr.op != "*":
        return False
    left, right = expr.args
    is_scaled = left.op == "*" and left.args[0].op == "number" and left.args[0].value > 0
    return left is right or (is_scaled and left.args[1] is right)
