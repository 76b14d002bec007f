"""Exact arithmetic on the plain numbers in a text, within limits."""

from fractions import Fraction

from pbverify.errors import InputError
from pbverify.rules.expr import Expr, fold
from pbverify.rules.syntax import MAX_EXPONENT

MAX_CONSTANT_BITS = 20_000
_MAX_SIZE = 2000


def check_constants(expr: Expr) -> None:
    """Refuse arithmetic on plain numbers that is undefined, or too large to carry out exactly."""
    if expr.op == "/" and constant(expr.args[1]) == 0:
        raise InputError("division by zero.")
    if expr.op == "^" and abs(constant(expr.args[1]) or Fraction(0)) > MAX_EXPONENT:
        raise InputError(f"an exponent may be at most {MAX_EXPONENT}. Use exp(p*log(x)).")
    constant(expr)


def constant(expr: Expr) -> Fraction | None:
    """The value, if it is a rational number written with no names."""
    return fold(expr, _combine_constants) if expr.size < _MAX_SIZE else None


def _combine_constants(expr: Expr, args: list[Fraction | None]) -> Fraction | None:
    match expr.op, args:
        case "number", []:
            return expr.value
        case "neg", [Fraction() as a]:
            return -a
        case "+" | "-", [Fraction() as a, Fraction() as b]:
            return a + b if expr.op == "+" else a - b
        case "*" | "/", [Fraction() as a, Fraction() as b]:
            return a * b if expr.op == "*" else a / b
        case "^", [Fraction() as a, Fraction() as b] if b.denominator == 1:
            return _whole_power(a, b.numerator)
    return None


def _whole_power(base: Fraction, exponent: int) -> Fraction:
    if base == 0 and exponent < 0:
        raise InputError("division by zero.")
    if max(abs(base.numerator), base.denominator).bit_length() * abs(exponent) > MAX_CONSTANT_BITS:
        raise InputError(f"this number needs more than {MAX_CONSTANT_BITS:,} bits.")
    return base**exponent
