"""A second opinion on statements, from mpmath, that shares only the parser with the prover."""

from fractions import Fraction
from functools import cache

import mpmath
import pytest

from pbverify.rules.syntax import parse_expression

parsed = cache(parse_expression)
mp = mpmath.mp.clone()
mp.dps = 150
TIE = mp.mpf(10) ** -120
SIGNS = {"<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}, "==": {0}, "!=": {-1, 1}}


def snapped(x):
    """Rounding noise removed, so that 0 is 0."""
    return mp.zero if abs(x) < TIE else x


def kl(u, v):
    if not (0 <= u <= 1 and 0 <= v <= 1):
        raise ArithmeticError
    pairs = [(p, q) for p, q in [(u, v), (snapped(1 - u), snapped(1 - v))] if p]
    return sum(p * mp.log(p / q) if q else mp.inf for p, q in pairs)


def exp(x):
    if 1e15 < abs(x) < mp.inf:  # a kl may be infinite
        raise OverflowError
    return mp.exp(x)


OPERATIONS = {
    "+": lambda a, b: snapped(a + b),
    "-": lambda a, b: snapped(a - b),
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "^": lambda a, b: exp(b * mp.log(a)) if a > 0 else a**b,
    "neg": lambda a: -a,
    "log": lambda a: snapped(mp.log(a)) if a else 1 / a,
    "exp": exp,
    "kl": kl,
    "abs": abs,
    "min": min,
    "max": max,
    "%": lambda a, b: a - b * mp.floor(a / b),
}


def evaluate(tree, point):
    name = tree.token.text
    if tree.op in ("number", "name"):
        if name in ("e", "pi"):
            return +getattr(mp, name)
        value = tree.number if tree.op == "number" else Fraction(point[name])
        return mp.mpf(value.numerator) / value.denominator
    args = [evaluate(arg, point) for arg in tree.args]
    if tree.op in SIGNS:
        return (0 if args[0] == args[1] else mp.sign(snapped(args[0] - args[1]))) in SIGNS[tree.op]
    if tree.op in ("and", "or"):
        return all(args) if tree.op == "and" else any(args)
    op = name if tree.op == "call" else tree.op
    value = (OPERATIONS.get(op) or getattr(mp, op))(*args)
    if not isinstance(value, mp.mpf) or mp.isnan(value):
        raise ArithmeticError
    return value


@pytest.fixture
def fails_at():
    """Whether the given holds at a point, and the statement is defined and false there."""

    def check(statement, given, point):
        try:
            holds = [evaluate(parsed(text), point) for text in [*given, statement]]
        except ArithmeticError:
            return False
        return all(holds[:-1]) and not holds[-1]

    return check
