"""Which expressions are surely positive, and which state a traced rule may assume to be."""

from collections.abc import Collection, Mapping
from enum import IntEnum
from typing import NamedTuple

from pbverify.rules.expr import COMPARISONS, ONE, ZERO, Expr, fold, nodes, remainder
from pbverify.rules.functions import FUNCTIONS


class Bound(IntEnum):
    """How an inequality is known to hold."""

    UNKNOWN = 0
    WEAK = 1
    STRICT = 2


class Range(NamedTuple):
    """What is known of every element of an expression, wherever it is defined."""

    above_zero: Bound = Bound.UNKNOWN
    below_one: Bound = Bound.UNKNOWN
    at_least_one: bool = False


POSITIVE, NONNEGATIVE = Range(Bound.STRICT), Range(Bound.WEAK)
_RESERVED = {"d": Range(Bound.STRICT, at_least_one=True), "k": NONNEGATIVE}


def sign_of_setting(default: float | None) -> Range:
    """What a rule assumes of a hyperparameter with this default."""
    return POSITIVE if default is None or default > 0 else NONNEGATIVE if default == 0 else Range()


def range_of(expr: Expr, known: Mapping[str, Range]) -> Range:
    known = {**known, **_RESERVED}
    return fold(
        expr,
        lambda part, args: known.get(part.value, Range()) if part.op == "name" else _of(part, args),
    )


def positive_state(
    updates: Mapping[str, Expr], candidates: Collection[str], known: Mapping[str, Range]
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
        assumed = {**known, **dict.fromkeys(kept, POSITIVE)}
        lost = [v for v in kept if range_of(updates[v], assumed).above_zero < Bound.STRICT]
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
    return expr.op == "*" and expr.args[0] is expr.args[1]


def _is_remainder(expr: Expr) -> bool:
    """Whether `expr` is `a % n` for a number n."""
    left, right = expr.args
    is_multiple = right.op == "*" and right.args[0].op == "number"
    return is_multiple and expr is remainder(left, right.args[0])


def _of(expr: Expr, args: list[Range]) -> Range:
    signs = [arg.above_zero for arg in args]
    if _is_square(expr) or expr.op in ("sqrt", "abs"):
        return Range(max(signs[0], Bound.WEAK))
    match expr.op:
        case "number":
            value = expr.value
            return Range(
                Bound((value >= 0) + (value > 0)), Bound((value <= 1) + (value < 1)), value >= 1
            )
        case "+" if all(signs):
            return Range(max(signs), at_least_one=any(arg.at_least_one for arg in args))
        case "-" if expr.args[0] is ONE:
            return Range(args[1].below_one, signs[1])
        case "*" | "min":
            return Range(min(signs))
        case "/" if signs[1]:
            return Range(signs[0])
        case "^" if signs[0]:
            return Range(signs[0], _power_below_one(expr.args[1], *args))
        case "-" if _is_remainder(expr) and expr.args[1].args[0].value > 0:
            return NONNEGATIVE
        case "floor" if signs[0]:
            return NONNEGATIVE
        case op if op in FUNCTIONS and FUNCTIONS[op].range.low in (ZERO, ONE):
            return NONNEGATIVE if FUNCTIONS[op].range.closed else POSITIVE
        case "sum" | "fill" | "max":
            return Range(max(signs))
        case "where":
            return Range(min(signs[1:]))
        case "neg" if signs[0]:
            return Range(below_one=Bound.STRICT)
    return NONNEGATIVE if expr.op in COMPARISONS else Range()


def _power_below_one(exponent: Expr, base: Range, power: Range) -> Bound:
    if power.above_zero is Bound.STRICT:
        return base.below_one
    # In _of, only the negation of something non-negative is known to be below one.
    is_negative = (exponent.op == "neg" and power.below_one) or (
        exponent.op == "number" and exponent.value <= 0
    )
    return Bound.WEAK if base.at_least_one and is_negative else Bound.UNKNOWN
