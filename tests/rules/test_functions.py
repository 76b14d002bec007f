"""Each fact in the table of functions, against the functions' values."""

import operator

import flint
import jax
import mpmath
import numpy as np
import pytest
import sympy

from pbverify.rules.expr import COMPARISONS, fold, name
from pbverify.rules.functions import FUNCTIONS

X = name("x")
POINTS = [-7.25, -2.5, -1, -0.75, -0.125, 0, 0.25, 0.875, 1, 1.5, 3, 9.5]
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
ARITHMETIC |= {"^": operator.pow, "neg": operator.neg, **COMPARISONS}
rows = pytest.mark.parametrize("row", FUNCTIONS.values(), ids=FUNCTIONS)


def value(expr, x):
    def combine(part, args):
        if part.op in FUNCTIONS:
            return FUNCTIONS[part.op].evaluate("mpmath", *args)
        if args:
            return ARITHMETIC[part.op](*args)
        return mpmath.mpf(int(part.value) if part.op == "number" else x if part is X else mpmath.pi)

    return fold(expr, combine)


def inside(row):
    return [x for x in POINTS if all(value(need, x) for need in row.requirements(X))]


@rows
def test_the_libraries_agree_and_are_finite_on_the_domain_alone(row):
    with np.errstate(all="ignore"), jax.enable_x64(True):
        found = [
            row.evaluate("numpy", np.array(POINTS)),
            np.asarray(row.evaluate("jax", jax.numpy.array(POINTS))),
            np.array([float(row.evaluate("arb", flint.arb(x))) for x in POINTS]),
        ]
    expected = [float(value(row(X), x)) for x in inside(row)]
    for values in found:
        assert list(np.array(POINTS)[np.isfinite(values)]) == inside(row)
        assert values[np.isfinite(values)] == pytest.approx(expected, rel=1e-12)
    exact = [float(row.evaluate("sympy", sympy.Rational(x))) for x in inside(row)]
    assert exact == pytest.approx(expected, rel=1e-12)


@rows
def test_the_facts_of_a_row_hold(row):
    with mpmath.workdps(60):
        values = [value(row(X), x) for x in inside(row)]
        for x, y in zip(inside(row), values, strict=True):
            assert all(value(bound, y) for bound in row.range.conditions(X))
            if not row.switch or value(row.switch(X), x):
                slope = mpmath.diff(lambda at: value(row(X), at), x)
                assert abs(value(row.derivative(X), x) - slope) < 1e-30
            if row.definition:
                assert abs(value(row.definition(X), x) - y) < 1e-50
            if row.inverse:
                assert abs(value(row.inverse(X), y) - x) < 1e-40
            if row.parity:
                assert value(row(X), -x) == (y if row.parity == "even" else -y)
    rises = np.diff(values)
    found = "increasing" if all(rises > 0) else "non-decreasing" if all(rises >= 0) else None
    assert row.monotone == found
    assert (row.switch is None) == (row.smoothness == "smooth")
