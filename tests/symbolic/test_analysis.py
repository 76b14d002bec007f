"""One elimination for all results, series in the step size, and quadratic objectives."""

from dataclasses import replace
from fractions import Fraction

import pytest

import pbverify as pb
from pbverify.loading import load_rule
from pbverify.precision import working_precision
from pbverify.rules.expr import DIMENSION, contains, name, number, substitute
from pbverify.rules.parse import parse_formula
from pbverify.rules.printing import show
from pbverify.symbolic import analysis, elimination
from pbverify.symbolic.analysis import analyse
from pbverify.symbolic.counterexamples import CounterexampleSearch

RK4 = """
a1 = p; b1 = -grad(q)
a2 = p + eta/2*b1; b2 = -grad(q + eta/2*a1)
a3 = p + eta/2*b2; b3 = -grad(q + eta/2*a2)
a4 = p + eta*b3; b4 = -grad(q + eta*a3)
q = q + eta/6*(a1 + 2*a2 + 2*a3 + a4)
p = p + eta/6*(b1 + 2*b2 + 2*b3 + b4)
"""


def test_the_elimination_runs_once(monkeypatch):
    runs, run = [], elimination._Eliminator.run
    monkeypatch.setattr(elimination._Eliminator, "run", lambda self: runs.append(1) or run(self))
    found = analyse(load_rule("adamw"))
    assert found.formula and found.injectivity and found.explanation() and found.series(1)
    assert found.judge(parse_formula("d*log(b1*b2*(1 - eta*lam))", found.rule)).verdict == "proved"
    assert len(runs) == 1


def test_a_formula_that_is_written_down_wrongly_is_not_given_out(monkeypatch):
    write = analysis.write_formula
    monkeypatch.setattr(analysis, "write_formula", lambda jacobian: -write(jacobian))
    assert analyse(load_rule("heavy_ball")).formula is None


def test_a_slip_that_only_large_dimensions_show_is_not_charged(monkeypatch):
    write, rule = analysis.write_formula, load_rule("heavy_ball")
    slip = {DIMENSION: parse_formula("min(d, 1000)", rule)}
    monkeypatch.setattr(analysis, "write_formula", lambda j: substitute(write(j), slip))
    found = analyse(rule)
    assert found.formula_for_runs is None
    assert any("not proved" in text for text in found.assumptions)
    assert found.judge(found.formula).verdict != "proved"


def test_the_series_of_gradient_descent():
    assert pb.derive("gd").series(2) == "-eta*trace(hess(h)) - eta^2/2*trace(hess(h) @ hess(h))"


@pytest.mark.parametrize(
    "text",
    [
        "adamw",
        "rmsprop",
        "extragradient",
        "mirror_descent",
        "power_damping",
        "sam",
        RK4,
        "h = h - (1 - exp(-a*eta))*grad(h)",
        "h = eta*h - eta^2*tanh(grad(h))",
        "function F; h = h - eta*F(h + sqrt(eta)*grad(h))",
        "h = h - eta*max(h, eta*h^2)",
    ],
)
def test_a_series_is_right_to_its_order(text):
    rule, order, eta = load_rule(text), 2, Fraction(1, 10**12)
    series = parse_formula(show(analyse(rule).series(order), rule), rule)
    assert not contains(series, "logdet")
    small = {name("eta"): number(eta)}
    fixed = replace(rule, updates={v: substitute(e, small) for v, e in rule.updates.items()})
    search = CounterexampleSearch(fixed, substitute(series, small))
    (found,) = search.outcomes([3])
    with working_precision(search.bits):
        assert abs(found.true - found.claimed) < 1e9 * float(eta) ** (order + 1)


@pytest.mark.parametrize(
    ("rule", "order", "cause"),
    [
        ("h = h - a*grad(h)", 2, "no hyperparameter eta"),
        ("h = h - (eta + a)*grad(h)", 2, "does not vanish"),
        ("optimistic_gradient", 2, "by itself"),
        ("h = h - eta*eta^(-p)*grad(h)", 1, "not bounded"),
        ("h = h - eta^2/(1 - exp(-eta))*grad(h)", 1, "not bounded"),
        ("h = h - eta^2/tanh(eta)*grad(h)", 1, "not bounded"),
        ("h = h - eta^2/(1 - (1 - eta)^(k + 1))*grad(h)", 1, "not bounded"),
        ("h = h - eta^3/(1 - cos(eta))*grad(h)", 2, "not bounded"),
        ("h = h - eta/(1 - b^eta)*grad(h)", 0, "not bounded"),
        ("h = h - eta^2/sin(pi + eta)*grad(h)", 1, "may vanish"),
        ("h = h - eta^2*tan(pi/2 - eta)*grad(h)", 1, "may vanish"),
        ("h = h - eta^2/(k + eta)*grad(h)", 1, "may vanish"),
        ("gd", -1, "whole number"),
    ],
)
def test_a_series_that_does_not_exist_is_refused(rule, order, cause):
    with pytest.raises(pb.InputError, match=cause):
        analyse(load_rule(rule)).series(order)


def test_runge_kutta_on_a_quadratic_loses_volume_from_the_sixth_order():
    rule, cube = load_rule(RK4), "hess(q) @ hess(q) @ hess(q)"
    found = analyse(rule, "quadratic")
    assert show(found.formula) == f"logdet(I - eta^6/72*{cube} + eta^8/576*{cube} @ hess(q))"
    assert show(found.series(5)) == "0"
    assert show(found.series(7)) == f"-eta^6/72*trace({cube})"
    assert found.judge(number(0)).verdict == "refuted"
    general = analyse(rule)
    assert general.judge(found.formula).verdict == "refuted"
    assert general.judge(general.formula).verdict == "proved"
    assert general.formula_for_runs is None  # a block determinant


def test_a_polynomial_in_one_matrix_is_factored():
    rule = load_rule("h = h - 2*eta*grad(h - eta/2*grad(h))")
    assert show(analyse(rule, "quadratic").formula) == "2*logdet(I - eta*hess(h))"
