"""What Arb's ball arithmetic lacks. A ball encloses the true value, and is NaN if there is none."""

from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any, TypeVar

from flint import arb, fmpq

Ball = Any  # flint.arb
_Variable = TypeVar("_Variable")


def ball(value: Fraction | int) -> Ball:
    return arb(fmpq(value.numerator, value.denominator))


def power(x: Ball, n: int) -> Ball:
    if n < 0:
        return 1 / power(x, -n)
    if n == 0 or not x.contains(0):
        return x**n
    # Arb gives NaN for a power of a ball around 0. Powers are monotone on each side of it.
    ends = [end**n for end in (x.lower(), x.upper())] if x.is_finite() else [x, x]
    return ends[0].union(ends[1]).union(arb(0))


def polynomial_at(
    terms: Iterable[tuple[fmpq | Ball, Iterable[tuple[_Variable, int]]]],
    value_of: Callable[[_Variable], Ball],
) -> Ball:
    """Each term is a coefficient and powers of variables."""
    result = arb(0)
    for coefficient, powers in terms:
        term = arb(coefficient)
        for variable, n in powers:
            term *= value_of(variable) if n == 1 else power(value_of(variable), n)
        result += term
    return result


def side(x: Ball) -> int | None:
    """The sign of every number in the ball, if they share one that is not 0."""
    return 1 if x > 0 else -1 if x < 0 else None


def middle(x: Ball) -> fmpq | None:
    """The ball's centre, unless it is undefined or too extreme to write out."""
    if not x.is_finite():
        return None
    mantissa, exponent = x.mid().man_exp()
    return fmpq(mantissa) * fmpq(2) ** int(exponent) if abs(exponent) < 40_000 else None


def ends(x: Ball) -> tuple[fmpq, fmpq] | None:
    """Rationals between which the whole ball lies."""
    low, high = middle(x.lower()), middle(x.upper())
    return None if low is None or high is None else (low, high)
