"""Formulas in floating point, against their values at 400 digits."""

import jax
import mpmath
import numpy as np
import pytest

import pbverify as pb
from pbverify.numeric.evaluate import Evaluator
from pbverify.numeric.rounding import UNIT, error_of
from pbverify.numeric.stable import stabilised
from pbverify.rules.expr import fold
from pbverify.rules.functions import FUNCTIONS
from pbverify.rules.parse import parse_formula, parse_rule

RULE = parse_rule("h = h - eta*grad(h)")
ARITHMETIC = {"+": "__add__", "-": "__sub__", "*": "__mul__", "/": "__truediv__", "^": "__pow__"}


def exactly(expr, eta):
    def combine(part, args):
        if not args:
            return mpmath.mpf(eta) if part.op == "name" else mpmath.mpmathify(part.value)
        if part.op in FUNCTIONS:
            return FUNCTIONS[part.op].evaluate("mpmath", *args)
        return -args[0] if part.op == "neg" else getattr(args[0], ARITHMETIC[part.op])(args[1])

    with mpmath.workdps(400):
        return float(fold(expr, combine))


@pytest.mark.parametrize(
    ("text", "far"),
    [
        ("log(1 - tanh(eta)^2)", 400),
        ("log(1 + tanh(eta)) + log(1 - tanh(eta))", -30),
        ("3*eta - 3*eta*tanh(eta)^2", 30),
        ("log(sigmoid(eta)*(1 - sigmoid(eta)))", 800),
        ("log(abs(eta*(sigmoid(eta) - sigmoid(eta)^2)))", 50),
        ("log(1 + exp(eta))", 800),
        ("log(abs(exp(eta) - 1))", 1e-20),
        ("log(abs(1 - 3*eta))", 1e-20),
        ("1 - cos(eta)", 1e-9),
        ("log(sqrt(1 + eta^2) - eta)", 1e9),
        ("sqrt(eta^2 + 2) - sqrt(eta^2 + 1)", 1e9),
    ],
)
def test_a_formula_keeps_its_digits_where_its_printed_form_loses_them(text, far):
    expr = parse_formula(text, RULE)
    for eta in (-1.7, 0.6, far):
        value = Evaluator(None, 1, {"eta": eta})
        assert value(stabilised(expr)) == pytest.approx(exactly(expr, eta), rel=1e-12, abs=0)
    assert value(expr) != pytest.approx(exactly(expr, far), rel=1e-3, abs=0)


@pytest.mark.parametrize(
    "text",
    [
        "log(eta - sin(eta))",
        "(1 + eta)^3/(1 - 1/(1 + eta))",
        "sqrt(exp(eta) - 1)*(eta/3)^(-7)",
        "-abs(eta/(cos(eta) - 1))^1.5/sqrt(eta/7)",
    ],
)
def test_the_running_error_covers_the_true_one(text):
    expr = parse_formula(text, RULE)
    for eta in (0.7, 1e-3, 1e-6):
        value = Evaluator(None, 1, {"eta": eta})
        bound, true = UNIT * error_of(expr, value), exactly(expr, eta)
        assert abs(value(expr) - true) <= bound < 1e-14 * abs(true) / eta**2


def test_to_jax_is_stable_and_so_is_its_derivative():
    formula = pb.derive("h = tanh(h)").to_jax(lambda h: h @ h)
    value, slope = jax.value_and_grad(lambda h: formula({"h": h}, {}))(np.array([20.0]))
    assert (value, slope[0]) == pytest.approx((-38.6137056, -2))


@pytest.mark.parametrize(
    ("text", "roundings"),
    [("eta*eta/eta", 2), ("(eta*eta)^3", 4), ("(eta*eta)^(-3)", 4), ("sqrt(eta*eta)", 1.5)],
)
def test_products_and_powers_pass_on_relative_errors(text, roundings):
    expr, value = parse_formula(text, RULE), Evaluator(None, 1, {"eta": 0.7})
    assert error_of(expr, value) / value(expr) == pytest.approx(roundings)
