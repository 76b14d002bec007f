import math
from fractions import Fraction

import flint
import jax
import numpy as np
import pytest

import pbverify as pb
from pbverify.rules.parse import parse_formula, parse_rule
from pbverify.symbolic.counterexamples import CounterexampleSearch
from tests.symbolic.autodiff import Point

NORMALISED = "g = grad(h); h = h - eta*g/norm(g)"
CLIPPED = "h = h - eta*clip(grad(h), -c, c)"
NORM_CLIPPED = "g = grad(h); h = h - eta*min(1, c/norm(g))*g"
TANGENT = "g = grad(h); h = h - g + dot(g, h)*h"
IN_METRIC = "matrix P; g = grad(h); n = sqrt(dot(g, P @ g)); h = h - P @ g/n"
TRUSTED = "u = m/(1 + m^2) + lam*h; r = eta*norm(h)/norm(u); h = h - r*u; m = m"
SOFT = "h = where(norm(h) > c, norm(h)/c, 1)*h"
BOXED = "h = clip(a*h, -r, r)"
ENTROPIC = "assume h > 0; h = h*exp(-eta*grad(next(h)))"
TWO_STEPS = "x = h - eta*grad(h); h = x - eta*grad(x)"
GUARDED = "lr = where(k > 0, 1/k, 1); h = h*where(lr > 1/2, 2, 3)"
MIDPOINT = "h = h - eta*grad((h + next(h))/2)"
# Both Hessians act through both state vectors, so no d x d formula is found.
TANGLED = """
g = grad(h)
x = h + a*v; y = h + b*v - c*g
u = grad(x) + grad(y) + grad(h + e*v + f*grad(y))
h = h + eta*v - eta*g - a*grad(x) + b*grad(y)
v = v - eta*u
"""

EQUIVALENT = [
    ("heavy_ball", "log(mu^d)"),
    ("heavy_ball", "-d*log(1/mu)"),
    ("heavy_ball", "2*d*log(sqrt(mu))"),
    ("heavy_ball", "logdet(mu*I)"),
    ("heavy_ball", "sum(log(mu + 0*h))"),
    ("heavy_ball", "trace(log(mu)*I)"),
    ("v = 0.9*v + grad(h); h = h - 0.1*v", "d*(2*log(3) - log(2) - log(5))"),
    ("adam", "d*log(b1*b2)"),
    ("adamw", "d*log(b1*b2*(1 - eta*lam))"),
    ("adamw", "d*log(b1*b2) + d/2*log((1 - eta*lam)^2)"),
    ("conformal_symplectic", "d*log(exp(-gamma*eta))"),
    ("gd", "logdet(eta*hess(h) - I)"),
    ("gd", "d*log(eta) + logdet(I/eta - hess(h))"),
    ("gd", "-logdet(inv(I - eta*hess(h)))"),
    ("gd", "logdet(I - 2*eta*hess(h) + eta^2*hess(h) @ hess(h))/2"),
    ("gd", "logdet(I - eta^2*hess(h) @ hess(h)) - logdet(I + eta*hess(h))"),
    ("gd", "logdet(I − η·∇²C(h))"),
    ("weight_decay", "d*log(1 - eta*lam) + logdet(I - eta/(1 - eta*lam)*hess(h))"),
    ("nesterov", "logdet(mu*I - mu*eta*hess(mu*v + h))"),
    ("extragradient", "logdet(I - eta*(I - eta*hess(h)) @ hess(x))"),
    ("extragradient", "logdet(transpose(I - eta*hess(x) + eta^2*hess(x) @ hess(h)))"),
    (TWO_STEPS, "logdet(I - eta*hess(h) - eta*hess(x) + eta^2*hess(h) @ hess(x))"),
    ("preconditioned_gd", "logdet(I - eta*hess(h) @ P)"),
    ("preconditioned_gd", "logdet(P) + logdet(inv(P) - eta*hess(h))"),
    ("rmsprop", "d*log(b2) + logdet(I - eta*hess(h) @ diag(1/(eps + next(s)^0.5)))"),
    (
        "rmsprop",
        "d*log(b2) + logdet(diag(sqrt(next(s)) + eps) - eta*hess(h))"
        " - sum(log(sqrt(next(s)) + eps))",
    ),
    ("mirror_descent", "sum(log(next(h))) + logdet(diag(1/h) - eta*hess(h))"),
    (
        "mirror_descent",
        "sum(log(next(h)/h)) + logdet(I - eta*diag(sqrt(h)) @ hess(h) @ diag(sqrt(h)))",
    ),
    ("power_damping", "(p + 1)*sum(log((1 + p*gamma*eta*abs(v)^p)^(-1/p)))"),
    ("optimistic_gradient", "logdet(eta*hess(h_prev))"),
    (MIDPOINT, "logdet(I - eta*inv(I + eta/2*hess((h + next(h))/2)) @ hess(h/2 + next(h)/2))"),
    (NORMALISED, "logdet(I - eta/norm(g)*hess(h) @ (I - outer(g, g)/sum(g^2)))"),
    (
        NORMALISED,
        "logdet(I - eta/norm(g)*hess(h)) + "
        "log(abs(1 + eta/norm(g)^3*dot(g, hess(h) @ inv(I - eta/norm(g)*hess(h)) @ g)))",
    ),
    (NORMALISED, "logdet(I - eta*(hess(h)/norm(g) - outer(g, hess(h) @ g)/norm(g)^3))"),
    (TANGENT, "logdet((1 + dot(g, h))*I - hess(h) + outer(h, g + hess(h) @ h))"),
    (TANGENT, "logdet((1 + dot(g, h))*I - hess(h) + outer(g + hess(h) @ h, h))"),
    (IN_METRIC, "logdet(I - (P/n - outer(P @ g, P @ g)/n^3) @ hess(h))"),
    (TRUSTED, "logdet((1 - r*lam)*I - r*outer(u, h/dot(h, h) - lam*u/dot(u, u)))"),
    (SOFT, "where(norm(h) > c, log(2*norm(h)) + (d - 1)*log(norm(h)) - d*log(c), 0)"),
    (BOXED, "d*log(a) + sum(log(abs(a*h) < r))"),
    (ENTROPIC, "sum(log(next(h)/h)) - logdet(I + eta*diag(next(h)) @ hess(next(h)))"),
    (CLIPPED, "logdet(I - eta*diag(abs(grad(h)) < c) @ hess(h))"),
    (CLIPPED, "logdet(I - eta*diag(where(abs(grad(h)) <= c, 1, 0)) @ hess(h))"),
    (
        NORM_CLIPPED,
        "where(norm(g) < c, logdet(I - eta*hess(h)), "
        "logdet(I - eta*c/norm(g)*(I - outer(g, g)/dot(g, g)) @ hess(h)))",
    ),
    (
        "h = h - eta*tanh(grad(h))",
        "logdet(I - eta*diag(4/(exp(grad(h)) + exp(-grad(h)))^2) @ hess(h))",
    ),
    (
        "v = v/sqrt(1 + dot(v, v)) - eta*grad(h); h = h + v",
        "logdet((I - outer(v, v)/(1 + norm(v)^2))/sqrt(1 + dot(v, v)))",
    ),
    ("v = v/sqrt(1 + dot(v, v)) - eta*grad(h); h = h + v", "-(d/2 + 1)*log(1 + norm(v)^2)"),
    ("v = where(k == 0, a, mu)*v - grad(h); h = h + v", "where(k > 0, d*log(mu), d*log(a))"),
    ("v = k/(k + 3)*v - eta*grad(h); h = h + v", "d*log(1 - 3/(k + 3))"),
    ("gd", "logdet(hess(h)) + logdet(inv(hess(h)) - eta*I)"),
    ("proximal_point", "-logdet(I + eta*hess(h - eta*grad(next(h))))"),
    ("h = h - eta/max(k, 1)*grad(h)", "logdet(I - eta*where(k > 0, 1/k, 1)*hess(h))"),
    (GUARDED, "d*log(where(k < 2, 2, 3))"),
    ("real a; h = h*a^k", "d*k*log(abs(a))"),
    (
        "g = grad(h); h = h - eta*max(g, 0)^p",
        "logdet(I - p*eta*diag(where(g > 0, g^(p - 1), 0)) @ hess(h))",
    ),
    ("h = h - a*where(h > 0, h, h/2)", "sum(where(h > 0, log(abs(1 - a)), log(abs(1 - a/2))))"),
    ("gradient_flow", "trace(-hess(h))"),
    ("matrix P; dh/dt = -P @ grad(h)", "-trace(hess(h) @ P)"),
    ("dh/dt = -tanh(grad(h))", "trace(diag(tanh(grad(h))^2) @ hess(h)) - trace(hess(h))"),
    ("g = grad(h); dh/dt = -g/norm(g)", "-trace((I - outer(g, g)/dot(g, g)) @ hess(h))/norm(g)"),
    ("dh/dt = v; dv/dt = -gamma*abs(v)^p*v - grad(h)", "-gamma*(p + 1)*sum(abs(v)^p)"),
    ("scalar xi; dh/dt = -xi*h; dxi/dt = dot(h, h) - a*xi", "-d*xi - a"),
    ("scalar r; x = h*r; r = dot(h, h); h = x", "log(2*dot(h, h)) + (d - 1)*log(abs(r))"),
]

WRONG = [
    ("heavy_ball", "d*log(mu) + 1e-25"),
    ("heavy_ball", "d*log(mu)*(1 + 1e-300)"),
    ("heavy_ball", "d*log(mu) + (d - 1)*(d - 2)*(d - 3)*(d - 4)*(d - 5)*(d - 6)"),
    ("heavy_ball", "min(d, 60)*log(mu)"),
    ("heavy_ball", "d*log(mu) + (k == 17)"),
    ("heavy_ball", "d*log(mu) + max(mu - 1000, 0)"),
    ("heavy_ball", "d*log(mu) + (abs(mu - 0.123456) < 1e-12)"),
    ("heavy_ball", "d*log(mu) + sum(h == 0)"),
    ("heavy_ball", "-d*abs(log(mu))"),
    ("heavy_ball", "-inf"),
    ("real a; h = a*h", "d*log(abs(a)) + abs(a) - a"),
    ("gd", "-eta*trace(hess(h))"),
    ("gd", "logdet(I - eta*hess(next(h)))"),
    ("gd", "logdet(I - eta*(hess(2*h) + hess(0*h))/2)"),  # right for cubics
    ("gd", "logdet(I - eta*(3*hess(2*h) - 3*hess(3*h) + hess(4*h)))"),  # right for quartics
    ("rmsprop", "d*log(b2) + logdet(I - eta*diag(1/(sqrt(s) + eps)) @ hess(h))"),
    ("preconditioned_gd", "logdet(I - eta*inv(P) @ hess(h))"),
    ("h = h - eta*h*sign(max(h, 0))", "d*log(abs(1 - eta))"),
    ("h = h - eta*h*sign(k*h)^2", "d*log(abs(1 - eta))"),
    (TANGENT, "logdet((1 + dot(g, h))*I - hess(h) + outer(h, g) + outer(hess(h) @ h, h))"),
    (IN_METRIC, "logdet(I - (P/n - outer(P @ P @ g, g)/n^3) @ hess(h))"),
    (TRUSTED, "logdet((1 - r*lam)*I - r*outer(u, h/dot(h, h)))"),
    (SOFT, "where(norm(h) > c, 0, log(2*norm(h)) + (d - 1)*log(norm(h)) - d*log(c))"),
    (SOFT, "where(norm(h) > c, log(2*norm(h)) + (d - 1)*log(norm(h)) - d*log(c), 1)"),
    (BOXED, "d*log(a) + sum(log(a*h < r))"),
    (ENTROPIC, "sum(log(next(h)/h)) - logdet(I + eta*diag(h) @ hess(next(h)))"),
    (CLIPPED, "logdet(I - eta*hess(h))"),
    (NORM_CLIPPED, "logdet(I - eta*min(1, c/norm(g))*hess(h))"),
    (MIDPOINT, "logdet(I - eta*hess((h + next(h))/2))"),
    ("gradient_flow", "trace(hess(h))"),
    ("damped_flow", "-gamma"),
    (TANGLED, "0"),
    (GUARDED, "d*log(where(k > 0, where(k < 2, 2, 3), 3))"),
    ("real a; assume a >= 0; r = where(a > 0, 1/a, 1); h = h*(2 + sign(r))", "d*log(2 + sign(a))"),
    (
        "s = max(1000 - k, 0); r = where(s > 0, 1/s, 1); h = h*where(r > 1/2, a, b)",
        "d*log(where(1000 - k > 0, where(1000 - k < 2, a, b), b))",
    ),
    ("s = max(50 - mu, 0); h = mu*h", "d*log(mu) + (where(s > 0, max(1/s, 1), 0) + s == 0)"),
]

NOWHERE_DEFINED = [
    "d*log(-mu)",
    "d*log(mu) + 0*log(-eta)",
    "d*log(mu) + 0*sqrt(-1 - dot(h, h))",
    "d*log(mu) + 0*log(5 - d)",
    "d*log(mu) + 0/(d - 7)",
    "d*log(mu) + 0*sqrt(-(mu - 1)^2)",
    "d*log(mu) + 0*log(mu - 2) + 0*log(1 - mu)",
    "d*log(mu) + logdet(0*I) - logdet(0*I)",
    "d*log(mu) + logdet(outer(h, h)) - logdet(outer(h, h))",
]


@pytest.mark.parametrize(("rule", "claim"), EQUIVALENT)
def test_equivalent_forms_are_proved(rule, claim):
    result = pb.verify(rule, claim)
    assert result.verdict == "proved", result.reason


@pytest.mark.parametrize(("rule", "claim"), WRONG)
def test_near_misses_are_refuted(rule, claim):
    assert pb.verify(rule, claim).verdict == "refuted"


@pytest.mark.parametrize(("rule", "claim"), WRONG)
def test_the_algebra_alone_proves_no_near_miss(rule, claim, monkeypatch):
    monkeypatch.setattr("pbverify.symbolic.claims.CounterexampleSearch._first", lambda *_: None)
    assert pb.verify(rule, claim).verdict == "unknown"


@pytest.mark.parametrize("claim", NOWHERE_DEFINED)
def test_a_claim_must_be_defined_in_every_dimension(claim):
    assert pb.verify("heavy_ball", claim).verdict == "unknown"


def test_a_domain_that_shrinks_with_the_dimension_is_enough():
    result = pb.verify("heavy_ball", "d*log(mu) + 0*log(1 - d*eta)")
    assert result.verdict == "proved"
    assert "1 - d*eta > 0" in result.assumptions


def test_assumptions_list_what_the_claim_and_the_branches_add():
    result = pb.verify("lion", "d*log(b2) + d*log(1 - eta*lam)")
    assert "1 - eta*lam > 0" in result.assumptions
    assert any("grad(h) != 0" in assumption for assumption in result.assumptions)


def test_a_tie_that_can_fill_the_space_is_said_to_be_left_out():
    rule = "h = h - eta*grad(h) + h*(grad(h) == 0)"
    for result in (pb.verify(rule, "logdet(I - eta*hess(h))"), pb.derive(rule)):
        (tie,) = (text for text in result.assumptions if "grad(h) != 0" in text)
        assert "even if the step is differentiable" in tie and "unused" in tie
    # The derived formula is right there too: an unused weight doubles.
    with jax.enable_x64(True):
        formula = pb.derive(rule).to_jax(lambda x: x[0] ** 2)
        assert formula({"h": np.ones(2)}, {"eta": 0.25}) == pytest.approx(math.log(0.5 * 2))


def test_a_right_formula_for_a_folding_step_carries_the_warning():
    result = pb.verify("sign_sgd", "0")
    assert (result.verdict, result.injective) == ("proved", "never")
    assert "not the change of density" in result.reason


def test_a_counterexample_respects_the_assumptions():
    shown = pb.verify("assume 7 < mu < 8; v = mu*v - grad(h); h = h + v", "log(mu)").counterexample
    assert 7 < Fraction(shown["mu"]) < 8


@pytest.mark.parametrize(
    ("rule", "claim", "slip"),
    [
        ("heavy_ball", "-d*log(mu)", "sign"),
        ("heavy_ball", "log(mu)", "missing factor d"),
        ("nesterov", "d*log(mu) + logdet(I - eta*hess(h))", "wrong point"),
        (
            "runge_kutta3",
            "logdet(I - eta/4*(hess(h) + 3*hess(y) @ (I - 2*eta/3*(I - eta/3*hess(h)) @ hess(x))))",
            "order",
        ),
    ],
)
def test_the_usual_slips_are_named(rule, claim, slip):
    assert slip in pb.verify(rule, claim).reason


def test_a_dropped_dimension_falls_at_two():
    shown = pb.verify("v = 0.9*v + grad(h); h = h - 0.1*v", "log(0.9)").counterexample
    assert shown["d"] == "2"
    assert float(shown["true value"]) == pytest.approx(2 * math.log(0.9))


@pytest.mark.parametrize(
    "text",
    [
        "h = where(h > 0, sqrt(h), -sqrt(-h))",
        "h = h - eta*where(k > 2, 1/sqrt(k - 2), 1)*grad(h)",
        "h = h + sqrt(max(h, 0))",
        "h = h + max(h, 0)^p",
        "v = v + where(h > 0, log(h), 0); h = h^2/2",
        "s = max(v, 0); h = h*(2 + sign(where(s > 0, 1/s, 1))); v = v",
        "g = grad(h); h = h - eta*where(g > 0, g/norm(max(g, 0)), g)",
    ],
)
def test_a_formula_holds_on_both_sides_of_a_guard(text):
    rule = parse_rule(text)
    formula = parse_formula(pb.derive(rule).logdet, rule)
    generator = np.random.default_rng(0)
    with jax.enable_x64(True):
        for point in (Point.random(rule, generator) for _ in range(3)):
            assert np.isfinite(point.value_of(formula))
    outcomes = list(CounterexampleSearch(rule, formula).outcomes([1, 2, 3] * 4))
    assert len(outcomes) == 12
    assert not any(outcome.differs for outcome in outcomes)


@pytest.mark.parametrize(
    "step", ["h = x*h; v = v", "h = h - x*grad(h); v = v", "h = h*dot(x, x); v = v"]
)
def test_branches_that_agree_still_count_every_coordinate(step):
    rule = parse_rule(f"x = where(v > 0, a, where(v <= 0, a, 1)); {step}")
    result = pb.derive(rule)
    assert pb.verify(rule, result.logdet).verdict == "proved"
    with jax.enable_x64(True):
        point = Point.random(rule, np.random.default_rng(0))
        value = result.to_jax(point.objective)(point.state, point.hyper)
        assert value == pytest.approx(point.true_value())


@pytest.mark.parametrize(
    ("rule", "formula"),
    [
        ("dh/dt = -gamma*norm(h)^p*h", "-gamma*(d + p)*norm(h)^p"),
        ("h = h/(1 + abs(h))", "-2*sum(log(1 + abs(h)))"),
        ("h = h*norm(h)", "log(2) + d*log(norm(h))"),
    ],
)
def test_a_formula_is_written_as_a_person_would(rule, formula):
    assert pb.derive(rule).logdet == formula


def test_a_stalled_elimination_leaves_a_block_determinant():
    rule = parse_rule(TANGLED)
    formula = parse_formula(pb.derive(rule).logdet, rule)
    with jax.enable_x64(True):
        point = Point.random(rule, np.random.default_rng(0))
        assert point.value_of(formula) == pytest.approx(point.true_value())


@pytest.mark.parametrize(
    "rule",
    [
        "h = (h + a + b + c + e + grad(h))^900",
        "x = h + grad(h); " + "x = x*x + h; " * 200 + "h = x",
        "h = h - eta*grad(h); " * 100,
        "h = " + "exp(" * 55 + "h" + ")" * 55,
        "h = h*" + "*".join(f"max(h, {n})" for n in range(40)),
    ],
)
def test_huge_rules_end_in_an_answer(rule, monkeypatch):
    monkeypatch.setattr("pbverify.algebra.limits.SECONDS_PER_STAGE", 0.2)
    assert pb.verify(rule, "1").verdict in ("refuted", "unknown")
    assert pb.derive(rule).reason


def test_contradictory_assumptions_are_bad_input():
    with pytest.raises(pb.InputError, match="mu < 0 cannot hold"):
        pb.derive("assume mu < 0; v = mu*v - grad(h); h = h + v")


def test_the_precision_of_arb_is_left_alone():
    before = flint.ctx.prec
    pb.verify("proximal_point", "0")
    assert flint.ctx.prec == before


def test_an_assumption_with_no_value_is_bad_input():
    with pytest.raises(pb.InputError, match="divides by zero"):
        pb.verify("assume 1/(mu - mu) > 0; h = mu*h", "0")


def test_an_assumption_too_large_to_expand_ends_in_an_answer():
    rule = "assume ((mu + a + b + c + e)^20)^3 > 1; h = mu*h"
    assert pb.verify(rule, "d*log(mu)").verdict == "unknown"


@pytest.mark.parametrize("eps", ["1e-8", "1e-16", "1e-30", "1e-160"])
def test_a_small_constant_under_a_root_is_no_obstacle(eps):
    claim = f"sum(log(abs(1 - eta*{eps}/(h^2 + {eps})^(3/2))))"
    assert pb.verify(f"h = h - eta*h/sqrt(h^2 + {eps})", claim).verdict == "proved"
