"""Traces at several sizes, merged into one expression in `d`."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

from pbverify.rules.expr import DIMENSION, Expr, number, with_args

_POWERS = [Fraction(sign * top, 4) for top in (4, 2, 8, 1, 6) for sign in (1, -1)]
_ROUNDING = 1e-15


class Mismatch(Exception):
    """The traces are not instances of one expression."""


def generalise(traced: Sequence[tuple[int, Expr]]) -> Expr:
    """The one expression of which each, with its size, is an instance. Three sizes are needed."""
    sizes = [size for size, _ in traced]

    @cache
    def merge(*parts: Expr) -> Expr:
        first = parts[0]
        if all(part is first for part in parts):
            return first
        if all(part.op == "number" for part in parts):
            return _law(sizes, [part.value for part in parts])
        if not first.args or any(_outline(part) != _outline(first) for part in parts):
            raise Mismatch
        columns = zip(*(part.args for part in parts), strict=True)
        return with_args(first, [merge(*column) for column in columns])

    return merge(*(expr for _, expr in traced))


def _outline(expr: Expr) -> tuple[object, ...]:
    return expr.op, expr.value, len(expr.args)


def _law(sizes: list[int], values: list[Fraction]) -> Expr:
    """`a + b*d^p`, fitted to the first two values and borne out by the others."""
    for power in _POWERS:
        xs = [size ** float(power) for size in sizes]
        slope = float(values[1] - values[0]) / (xs[1] - xs[0])
        for offset, factor in (
            (Fraction(0), _short(float(values[0]) / xs[0])),
            (Fraction(0), Fraction(repr(float(values[0]) / xs[0]))),
            (_short(float(values[0]) - slope * xs[0]), _short(slope)),
        ):
            if factor and all(
                math.isclose(offset + factor * x, value, rel_tol=_ROUNDING)
                for x, value in zip(xs, values, strict=True)
            ):
                scale = DIMENSION ** number(abs(power))
                term = number(factor) * scale if power > 0 else number(factor) / scale
                return number(offset) + term
    raise Mismatch


def _short(value: float) -> Fraction:
    return Fraction(f"{value:.12g}")
