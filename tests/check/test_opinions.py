"""The checker on its own, against formulas and inverses that are written out here."""

from random import Random

import mpmath
import pytest

from pbverify.check import check_counterexample, check_formula, check_inverse, check_property
from pbverify.check.identities import reduces_to
from pbverify.loading import load_rule
from pbverify.rules.expr import TWO, Kind, name, next_value, node
from pbverify.rules.parse import parse_formula
from pbverify.symbolic.analysis import analyse
from tests.symbolic.generated import random_rule

GD = "logdet(I - eta*hess(h))"
THREE_HESSIANS = "x = h - eta*grad(h); y = x - eta*grad(x); h = h - eta*grad(y)"

RIGHT_AND_WRONG = [
    ("heavy_ball", "d*log(mu)", "log(mu)"),
    ("heavy_ball", "d*log(mu)", "d*log(mu) + 1e-25"),
    ("heavy_ball", "d*log(mu)", "d*log(mu) + (d - 1)*(d - 2)*(d - 3)"),
    ("gd", GD, "logdet(I - eta*hess(next(h)))"),
    ("proximal_point", "-logdet(I + eta*hess(next(h)))", "-logdet(I + eta*hess(h))"),
    ("gradient_flow", "-trace(hess(h))", "trace(hess(h))"),
    ("dh/dt = -t*h", "-d*t", "-d"),
    ("h = h/(k + 2)", "-d*log(k + 2)", "-d*log(2)"),
    ("preconditioned_gd", "logdet(I - eta*hess(h) @ P)", GD),
    ("nose_hoover", "-d*eta*xi", "-d*eta*next(xi)"),
    ("sign_sgd", "0", "-inf"),
    ("v = grad(h); h = h - eta*v; state h, v", "-inf", GD),
    (
        THREE_HESSIANS,
        "logdet(I - eta*hess(y) @ (I - eta*hess(x)) @ (I - eta*hess(h)))",
        "logdet(I - eta*hess(x) @ (I - eta*hess(y)) @ (I - eta*hess(h)))",
    ),
    # Branches that a plain point does not take.
    ("h = where(k > 1000, h/2, h)", "-d*log(2)*(k > 1000)", "0"),
    ("h = where(h > 500, 2*h, h)", "log(2)*sum(h > 500)", "0"),
    ("h = where(h > 0, log(1 + h), h)", "-sum(where(h > 0, log(1 + h), 0))", "-sum(log(1 + h))"),
    # Narrow domains.
    ("assume 0.999 < b < 0.9991, h > 100; h = b*h", "d*log(b)", "0"),
    ("assume d > 3; h = h/2", "-d*log(2)", "-4*log(2)"),
    ("h = sqrt(h)", "-sum(log(4*h))/2", "-sum(log(2*h))/2"),
    # The open vocabulary.
    ("function F; h = h + F(h)", "logdet(I + jac(F, h))", "logdet(I - jac(F, h))"),
    (
        "function F; h = h + F(grad(h), h)",
        "logdet(I + jac(F, grad(h), h, 1) @ hess(h) + jac(F, grad(h), h, 2))",
        "logdet(I + transpose(jac(F, grad(h), h, 1)) @ hess(h) + jac(F, grad(h), h, 2))",
    ),
    ("potential K; h = h - grad(K, h)", "logdet(I - hess(K, h))", "logdet(I - hess(h))"),
    ("vector c; noise z; h = h*c + z", "sum(log(abs(c)))", "sum(log(abs(z)))"),
    ("h = h*objective(h)", "logdet(objective(h)*I + outer(h, grad(h)))", "d*log(objective(h))"),
    (
        "h = h - hess(h) @ h",
        "logdet(I - hess(h) - third(h, h))",
        "logdet(I - hess(h))",
    ),
    ("h = erf(h)*(1 + k % 2)", "d*log((2 + 2*(k % 2))/sqrt(pi)) - dot(h, h)", "-dot(h, h)"),
]


@pytest.mark.parametrize(("rule", "right", "wrong"), RIGHT_AND_WRONG)
def test_a_right_formula_passes_and_a_wrong_one_does_not(rule, right, wrong):
    loaded = load_rule(rule)
    assert check_formula(loaded, right).status == "agrees"
    assert check_formula(loaded, wrong).status == "disagrees"


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        ("h = tanh(h + 19)", "-2*sum(log(cosh(h + 19)))"),
        ("h = tanh(h + 200)", "-2*sum(log(cosh(h + 200)))"),
        ("h = 1e-80*h + 1", "-80*d*log(10)"),
        ("h = (h + 1e90) - 1e90", "0"),
        ("h = h + sign(h/3*3 - h)", "0"),
        ("h = h + exp(exp(exp(exp(exp(abs(h) + 3)))))*0", "0"),
    ],
)
def test_lost_digits_raise_no_alarm(rule, formula):
    assert check_formula(load_rule(rule), formula).status != "disagrees"


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        ("heavy_ball", "d*log(-mu)"),
        ("heavy_ball", "d*log("),
        ("assume d > 500; h = h/2", "0"),
        ("assume d < 2; h = h/2", "-log(2)"),
        ("h = next(h)^2 + h^2 + 1", "0"),
    ],
)
def test_what_cannot_be_tested_does_not_pass(rule, formula):
    assert check_formula(load_rule(rule), formula).status == "unchecked"


@pytest.mark.parametrize("seed", range(1000, 1004))
def test_generated_rules_raise_no_alarm(seed):
    rule = load_rule(random_rule(Random(seed)))
    assert check_formula(rule, analyse(rule).formula).status == "agrees"


def test_the_settings_of_a_run_and_a_quadratic_objective_are_kept():
    assert check_formula(load_rule("heavy_ball"), "-d*log(2)", {"mu": 0.5}).status == "agrees"
    assert check_formula(load_rule("heavy_ball"), "-d*log(2)", {"mu": 0.9}).status == "disagrees"
    late = "logdet(I - eta*hess(next(h)))"
    assert check_formula(load_rule("gd"), late, quadratic=True).status == "agrees"


def test_an_inverse_is_proved_tested_or_faulted():
    rule = load_rule("heavy_ball")
    h, v = (next_value(variable, Kind.VECTOR) for variable in "hv")
    eta, mu = name("eta"), name("mu")
    before = (v + eta * node("grad", h - v)) / mu
    assert "proved" in check_inverse(rule, [("h", h - v), ("v", before)]).reason
    assert check_inverse(rule, [("h", h - v), ("v", before * TWO)]).status == "disagrees"
    assert check_inverse(rule, [("h", h - v)]).status == "disagrees"
    assert check_inverse(rule, [("h", h - v), ("v", rule.before("v"))]).status == "disagrees"
    assert check_inverse(rule, []).status == "unchecked"
    tested = check_inverse(load_rule("h = exp(h)"), [("h", node("log", h))])
    assert tested.status == "agrees" and "proved" not in tested.reason


def test_only_identities_are_proved():
    x, y = (name(text, Kind.VECTOR) for text in "xy")
    assert reduces_to([x + node("grad", x * y / y) - node("grad", x)], [x])
    assert not reduces_to([x + node("grad", y) - node("grad", x)], [x])
    assert not reduces_to([x + node("exp", x) - node("log", x)], [x])
    assert not reduces_to([x * (y - y) / (y - y)], [x])


# On x^4/4 at 1 the Hessian is 3, so the step's slope is 1/4.
SHOWN = {
    "d": "1",
    "objective": "1/4*x1^4",
    "h": "[1]",
    "eta": "1/4",
    "true value": "-1.38629436112",
    "claimed value": "-0.75",
}


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, "agrees"),
        ({"true value": "-1.38"}, "disagrees"),
        ({"objective": "1/3*x1^3"}, "disagrees"),
        ({"eta": "-1/4", "true value": "0.559615787935", "claimed value": "0.75"}, "disagrees"),
        ({"objective": "a quartic"}, "unchecked"),
    ],
)
def test_a_counterexample_is_recomputed_from_its_text(change, status):
    rule = load_rule("gd")
    claim = parse_formula("-eta*trace(hess(h))", rule)
    assert check_counterexample(rule, claim, SHOWN | change).status == status


def test_a_point_at_which_a_claim_holds_is_no_counterexample():
    rule = load_rule("gd")
    shown = SHOWN | {"claimed value": SHOWN["true value"]}
    assert check_counterexample(rule, parse_formula(GD, rule), shown).status == "disagrees"
    shown = SHOWN | {"v": "[1/2]"}
    assert check_counterexample(load_rule("leapfrog"), "reversible", shown).status == "disagrees"
    euler = load_rule("symplectic_euler")
    assert check_counterexample(euler, "reversible", shown).status == "agrees"


@pytest.mark.parametrize(
    ("rule", "right", "wrong"),
    [("heavy_ball", "mu", "mu^2"), ("damped_flow", "exp(-gamma*t)", "exp(gamma*t)")],
)
def test_the_printed_factor_is_tested(rule, right, wrong):
    assert check_property(load_rule(rule), "conformal", right).status == "agrees"
    assert check_property(load_rule(rule), "conformal", wrong).status == "disagrees"


def test_the_precision_of_the_caller_does_not_matter_and_is_kept():
    with mpmath.workprec(5):
        assert check_formula(load_rule("h = h/7"), "-d*log(7)").status == "agrees"
        assert mpmath.mp.prec == 5
