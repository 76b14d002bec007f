"""Unknown functions, potentials, constant vectors, Hessian products and the table's functions."""

import jax
import numpy as np
import pytest

from pbverify.rules.functions import FUNCTIONS
from pbverify.rules.parse import parse_formula, parse_rule
from pbverify.rules.printing import show
from pbverify.symbolic.analysis import analyse
from pbverify.symbolic.counterexamples import CounterexampleSearch
from tests.symbolic.autodiff import Point

MUON = "function F; m = mu*m + grad(h); h = h - eta*F(m)"
AROUND = "function F; g = grad(h); h = h - eta*F(g)"
TWO_ARGUMENTS = "function F; h = h - F(h, v); v = v"
MIRRORED = "potential K; h = h - eta*grad(K, grad(h))"
NEWTON = "w = inv(hess(h)) @ grad(h); h = h - eta*w"
DAMPED = "w = inv(hess(h) + lam*I) @ grad(h); h = h - w"
MARS = """
g = grad(h); c = g + gamma*(g - g_prev); c = c/max(1, norm(c))
m = b1*m + (1 - b1)*c; s = b2*s + (1 - b2)*c^2
h = h - eta*m/(sqrt(s) + eps); g_prev = g
"""

TRUE = [
    (MUON, "d*log(mu)"),
    (AROUND, "logdet(I - eta*hess(h) @ jac(F, g))"),
    (AROUND, "logdet(I - eta*transpose(jac(F, g)) @ hess(h))"),
    (TWO_ARGUMENTS, "logdet(I - jac(F, h, v, 1))"),
    ("function F; h = F(h)", "logdet(transpose(jac(F, h)))"),
    ("function F; dh/dt = -F(grad(h))", "-trace(transpose(jac(F, grad(h))) @ hess(h))"),
    (MIRRORED, "logdet(I - eta*hess(h) @ hess(K, grad(h)))"),
    ("potential K; h = h*K(h)", "(d - 1)*log(abs(K(h))) + log(abs(K(h) + dot(h, grad(K, h))))"),
    ("vector w; h = w*h", "sum(log(abs(w)))"),
    ("noise z; h = h - eta*grad(h + z)", "logdet(I - eta*hess(h + z))"),
    ("h = h*exp(objective(h))", "d*objective(h) + log(abs(1 + dot(h, grad(h))))"),
    ("v = v - hess(h) @ v; h = h + v", "logdet(I - hess(h))"),
    (NEWTON, "logdet((1 - eta)*hess(h) + eta*third(h, w)) - logdet(hess(h))"),
    (DAMPED, "logdet(lam*I + third(h, w)) - logdet(hess(h) + lam*I)"),
    ("x = cos(a)*h + sin(a)*v; v = cos(a)*v - sin(a)*h; h = x", "0"),
    ("x = cosh(a)*h + sinh(a)*v; v = cosh(a)*v + sinh(a)*h; h = x", "0"),
    ("h = sin(h)^2", "sum(log(abs(sin(2*h))))"),
    ("h = softplus(h)", "-sum(softplus(-h))"),
    (MARS, "-inf"),
]

FALSE = [
    (MUON, "0"),
    (AROUND, "logdet(I - eta*(jac(F, g) + transpose(jac(F, g)))/2 @ hess(h))"),
    ("function F; h = h - F(F(h))", "logdet(I - jac(F, F(h)) @ transpose(jac(F, h)))"),
    ("function F; dh/dt = F(F(h))", "trace(jac(F, F(h)) @ transpose(jac(F, h)))"),
    ("function F; dh/dt = dot(h, F(h))*h", "(d + 1)*dot(h, F(h)) + dot(F(h), jac(F, h) @ h)"),
    (TWO_ARGUMENTS, "logdet(I - jac(F, h, v, 2))"),
    (MIRRORED, "logdet(I - eta*hess(h) @ hess(grad(h)))"),
    ("vector w; h = w*h", "0"),
    (NEWTON, "d*log(abs(1 - eta))"),
    ("h = h + sin(h)/2", "sum(log(1 + sin(h)/2))"),
    ("v = where(k % 4 == 3, a, 1)*v; h = h + v", "0"),
]


def judged(text, claim, objective=None):
    rule = parse_rule(text)
    return analyse(rule, objective).judge(parse_formula(claim, rule))


@pytest.mark.parametrize(("rule", "claim"), TRUE)
def test_true_claims_are_proved(rule, claim):
    result = judged(rule, claim)
    assert result.verdict == "proved", result.reason


@pytest.mark.parametrize(("rule", "claim"), FALSE)
def test_false_claims_are_refuted_and_not_proved_by_the_algebra_alone(rule, claim, monkeypatch):
    assert judged(rule, claim).verdict == "refuted"
    monkeypatch.setattr(CounterexampleSearch, "_first", lambda *_: None)
    assert judged(rule, claim).verdict == "unknown"


@pytest.mark.parametrize("text", [TWO_ARGUMENTS, MIRRORED, "h = hess(h) @ h"])
def test_a_counterexample_names_functions_at_which_autodiff_gives_its_value(text):
    shown = judged(text, "1").counterexample
    with jax.enable_x64(True):
        true = Point.of_counterexample(parse_rule(text), shown).true_value()
    assert true == pytest.approx(float(shown["true value"]))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_every_function_of_the_table_has_its_formula(function):
    rule = parse_rule(f"h = 3*h + {function}(h/4)")
    formula = analyse(rule).formula_for_runs
    values = {"h": np.array([0.3, 0.9])}
    row = FUNCTIONS[function]
    slopes = 3 + np.diff(row.evaluate("numpy", np.add.outer(values["h"], [-1e-6, 1e-6]) / 4)) / 2e-6
    with jax.enable_x64(True):
        value = Point(rule, None, values, {}, 0).value_of(formula)
    assert value == pytest.approx(np.log(slopes).sum())


def test_muon_has_a_formula_and_an_inverse_whatever_its_function():
    analysis = analyse(parse_rule(MUON))
    assert (show(analysis.formula), analysis.injectivity.verdict) == ("d*log(mu)", "always")
    assert "F is C^1" in analysis.assumptions
