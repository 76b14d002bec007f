import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pbverify as pb
from pbverify.loading import load_rule
from pbverify.numeric.evaluate import Evaluator
from pbverify.numeric.step import compile_step
from pbverify.rules.parse import parse_formula
from pbverify.symbolic.analysis import analyse
from pbverify.symbolic.folds import find_fold
from tests.symbolic.conditions import keeps_lipschitz_constants, keeps_orientation

ADAGRAD = "assume s > 0; g = grad(h); s = s {} g^2; h = h - eta*g/sqrt(s + eps)"

ALWAYS = [
    "g = grad(h); h = h + mu*v - eta*g; v = mu*v - eta*g",
    "m = b*m + (1 - b)*grad(h); h = h - eta*sign(m)",
    "g = grad(h); v = mu*v + grad(h + rho*g/norm(g)); h = h - eta*v",
    "v = v - a*grad(h); h = h + b*v; v = v - c*grad(h); h = h + b*v; v = v - a*grad(h)",
    "v = v/(1 + gamma*norm(v)) - eta*grad(h); h = h + eta*v",
    "v = v^3 - eta*grad(h); h = h + v",
    "v = tanh(v) - eta*grad(h); h = h + v",
    "v = where(v > 0, v, v/2) - eta*grad(h); h = h + v",
    "matrix P; v = P @ v - eta*grad(h); h = h + v",
    "u = mu*v - eta*grad(h); v = u/sqrt(1 + dot(u, u)); h = h + v",
    "assume s > 0; g = grad(h); s = sqrt(b*s^2 + g^2); m = mu*m + g; h = h - eta*m/s",
    "v = mu*v - eta*grad(next(h)); h = h + v",
    "dh/dt = v; dv/dt = -gamma*abs(v)^p*v - grad(h)",
    "dh/dt = v; dv/dt = -gamma*norm(v)^p*v - grad(h)",
    # Chains of shears, whatever is inside them.
    "p = p - eta/2*grad(q); q = q + eta*p^3; p = p - eta/2*grad(q)",
    "p = p - eta/2*grad(q); q = q + eta*p/sqrt(1 + dot(p, p)); p = p - eta/2*grad(q)",
    "function F; p = p - F(q); q = q + floor(p)/norm(p); p = mu*p - hess(q) @ sign(q); q = q + p",
    "potential K; " + "p = p - a*grad(q); q = q + b*grad(K, p)*objective(p); " * 8,
    # Shears between stages that are monotone.
    "p = tanh(p) - grad(q); q = q + p^3; p = p/(1 + norm(p)) - grad(q)",
    "h = h - h/(1 + norm(h))",
    # Linear steps.
    "matrix A; u = x - eta*A @ y; w = y + eta*A @ x; x = x - eta*A @ w; y = y + eta*A @ u",
    "x = cos(eta)*h + sin(eta)*v; v = cos(eta)*v - sin(eta)*h; h = x",
    "x = a*h + b*v; v = c*v + e*h; h = x",
    "g = grad(h); dh/dt = -where(norm(g) > c, c*g/norm(g), g)/(t + 1)",
    "dh/dt = -where(t > 1, 1/t, 1)*h/(floor(t) + 1)",
    "dh/dt = v; dv/dt = -beta*hess(h) @ v - grad(h)",
]

# Each has two states with one image, for some hyperparameters at which det J is not zero.
FOLDING = [
    "h = h^2",
    "h = abs(h)",
    "h = h - 1/h",
    "h = h + 1/h",
    "h = h^3 - h",
    "h = h - sign(h)",
    "h = h/(1 + h^2)",
    "h = h - a*tanh(h)",
    "h = where(h > 0, h - 1, h)",
    "assume h != 0; h = h*sign(h)",
    "assume h^2 > 1; h = h^2",
    "h = h*exp(-dot(h, h))",
    "h = h/(1 + dot(h, h))",
    "h = h^p",
    "v = (mu*v - grad(h))^p; h = h + v",
    "u = mu*v - grad(h); v = u/(1 + dot(u, u)); h = h + v",
    "g = grad(h); s = sqrt(b*s^2 + g^2); m = mu*m + g; h = h - eta*m/s",
    "v = v^2 - eta*grad(h); h = h + v",
    "v = sign(h)^2*v*max(h, 0) + v^3*max(h, 0); h = h",
    "v = v*(h > 0); h = h + 1",
    "x = h + v; v = h*v; h = x",
    "scalar r; h = h*r; r = r^2",
    "lr = where(k > 0, 1/k, 1); h = where(k == 0, where(lr > 1/2, h^2, h), h)",
    "s = max(v, 0); h = h*(where(s > 0, max(1/s, 1), 0) + s); v = v",
    "s = norm(v); h = h*(where(s > 0, max(1/s, 1), 0) + s); v = v",
    "dh/dt = -sign(h)",
    "dh/dt = -sign(h)*sqrt(abs(h))",
    "dh/dt = -h/norm(h)",
    "dh/dt = -norm(h)^p",
    "dh/dt = -sqrt(norm(h))",
    "dh/dt = -sqrt(norm(h))*(1 + h)",
    "assume s >= 0; s = b*s; h = h*s",
    "function F; h = F(h)",
    "function F; v = v + F(v, h); h = h + v",
    "potential K; h = h - grad(K, h)",
    "vector w; h = w*h",
    "noise z; h = z*h",
    "h = hess(v) @ h; v = v",
    "h = h*objective(v); v = v",
    "h = h % 1",
    "h = h - floor(h)/2",
    "h = h + a*sin(h)",
    "h = cosh(h)",
    "p = p - grad(q); q = q + p^3; p = p^2 - grad(q)",
    "h = h - a*h/(1 + norm(h))",
    "dh/dt = -floor(h)",
    "dh/dt = -inv(hess(h)) @ grad(h)",
    "dh/dt = -where(h > 0, sqrt(h), 0)",
]


@pytest.mark.parametrize("rule", ALWAYS)
def test_injective_for_every_objective(rule):
    result = pb.derive(rule)
    assert (result.injective, result.condition) == ("always", None)
    assert "Inverse:" in result.reason


@pytest.mark.parametrize("rule", FOLDING)
def test_a_fold_is_never_called_injective(rule):
    assert pb.derive(rule).injective != "always"


@pytest.mark.parametrize(
    ("rule", "condition"),
    [
        ("gd", "eta*L < 1"),
        ("weight_decay", "eta*L < abs(1 - eta*lam)"),
        ("nesterov", "eta*L < 1"),
        ("extragradient", "eta*L*(1 + eta*L) < 1"),
        ("runge_kutta3", "eta*L*(1 + eta*L/2 + eta^2*L^2/6) < 1"),
        ("rmsprop", "eta*L < eps"),
        ("preconditioned_gd", "eta*L_P < 1"),
        ("h = h - grad(h)/(2*L)", "L_C/2 < L"),
        ("h = h - eta*tanh(grad(h))", "eta*L < 1"),
        ("g = grad(h); h = h - eta*where(abs(g) < c, g, c*sign(g))", "eta*L < 1"),
        ("g = grad(h); h = h - eta*min(1, c/norm(g))*g", "2*eta*L < 1"),
        ("g = grad(h); h = h - eta*where(norm(g) > c, c*g/norm(g), g)", "2*eta*L < 1"),
        (ADAGRAD.format("+"), "eta*L < sqrt(eps)"),
        (
            ADAGRAD.format("-"),
            "eta*R*L < 1, where the states are kept to abs(1/sqrt(eps + next(s))) <= R",
        ),
        (
            "assume s > 0, u > 0, b < 1; g = grad(h); s = b*s + (1 - b)*g^2;"
            "x = g*sqrt(u/s); u = b*u + (1 - b)*x^2; h = h - eta*x",
            "b*eta*R*L < 1, where the states are kept to "
            "abs(sqrt(next(u))/(sqrt(b)^3*sqrt(next(s)))) <= R",
        ),
        (
            "scalar xi; v = v - eta*xi*v - eta*grad(h); h = h + eta*v; xi = xi + dot(v, v)",
            "the states are kept to eta*xi != 1",
        ),
        ("x = h + eta*v; v = v - eta*grad(h); h = x", "eta^2*L < 1"),
        (
            "h = h - eta*((w > v)*100*(v == 0) + 1)*w^2/(1 + w^2)*grad(h); v = v; w = w",
            "101*eta*L < 1",
        ),
        (
            "h = h - eta*grad(v*tanh(h)); v = v",
            "eta*R*L < 1, where the states are kept to abs(v) <= R",
        ),
        ("g = grad(h); h = h - eta*where(norm(g) < 1, g, g/norm(g))", "eta*L < 1"),
        ("h = h - eta*where(h > 0, log(1 + h), h)", "eta < 1"),
        ("function F; h = h - eta*F(grad(h))", "eta*R*L < 1, where F is R-Lipschitz"),
        ("vector w; h = h - a*where(w > 0, grad(h), h)", "a*(1 + L) < 1"),
        ("mirror_descent", "eta*R*L < 1, where the states are kept to abs(h) <= R"),
        ("assume 0 < h < r; h = h*exp(-eta*grad(h))", "eta*r*L < 1"),
        (
            "matrix P; h = h - eta*P @ (grad(h) + lam*h)",
            "eta*R*(L + lam) < 1, where no eigenvalue of P exceeds R",
        ),
    ],
)
def test_conditions(rule, condition):
    result = pb.derive(rule)
    assert (result.injective, result.condition) == ("conditional", condition)


@pytest.mark.parametrize(
    "name",
    [
        "sign_sgd",
        "sam",
        "lion",
        "h = h - lr*grad(h)/norm(grad(h))",
        "h = clip(h - eta*grad(h), -1, 1)",
        "x = h - eta*grad(h); h = sign(x)*max(abs(x) - eta*lam, 0)",
        "g = grad(h); h = h - eta*g*(abs(g) > c)",
        "g = grad(h); m = b*m + g; h = h - eta*m*(m*g > 0)",
        "v = v - eta*gamma*v^3 - eta*grad(h); h = h + eta*v",
        "assume b2 < 1; g = grad(h); s = s - (1 - b2)*sign(s - g^2)*g^2; h = h - eta*g/sqrt(s)",
        "assume u > 0; g = grad(h); u = max(b2*u, abs(g)); h = h - eta/(1 - b1^(k + 1))*g/u",
    ],
)
def test_the_reported_collision_is_real(name):
    rule = load_rule(name)
    assert pb.derive(rule).injective == "never"
    fold = find_fold(rule)
    hyper = {
        h: 0.01 if h == fold.step_size else 0.5 + 0.4 * (h == "b2") for h in rule.hyperparameters
    }

    def read(text):
        parts = re.split(r", ", text[1:-1]) if len(rule.state) > 1 else [text]
        values = [
            Evaluator(None, 1, {**hyper, "k": 0})(parse_formula(part, rule)) for part in parts
        ]
        return np.array(values, float)

    with jax.enable_x64(True):
        step = compile_step(rule, lambda x: jnp.sum(x**2) / 2)
        first, second, image = map(read, (fold.first, fold.second, fold.image))
        for state in (first, second):
            after = step(dict(zip(rule.state, jnp.asarray(state)[:, None], strict=True)), hyper, 0)
            np.testing.assert_allclose([after[v][0] for v in rule.state], image, atol=1e-12)
    assert np.abs(first - second).max() > 1e-4


@pytest.mark.parametrize("name", ["nesterov", "preconditioned_gd", ADAGRAD.format("+")])
def test_a_step_folds_past_its_condition_and_not_before(name):
    rule = load_rule(name)
    found = analyse(rule).injectivity
    assert keeps_orientation(rule, found, np.random.default_rng(0))
    assert keeps_orientation(rule, found, np.random.default_rng(0), excess=1.3) is False


@pytest.mark.parametrize(
    "rule",
    [
        "real c; h = h - eta*c*h^2",
        "h = h - eta*(1 - b)*h^2",
        "v = v - eta*k*v^3 - eta*grad(h); h = h + eta*v",
    ],
)
def test_a_fold_that_some_hyperparameters_escape_is_not_never(rule):
    assert pb.derive(rule).injective == "unknown"  # injective at c = 0, b = 1 and k = 0


def test_a_condition_that_nothing_meets_does_not_hide_a_fold():
    assert pb.derive("v = abs(mu*v - grad(h)); h = h + v").injective == "never"


def test_a_singular_step_names_the_variable():
    result = pb.derive("state h, v; v = -eta*grad(h); h = h + v")
    assert (result.logdet, result.injective) == ("-inf", "never")
    assert "a change in v" in result.reason


def test_a_schedule_that_starts_at_zero_is_pointed_out():
    result = pb.derive("v = k/(k + 3)*v - eta*grad(h); h = h + v")
    assert "Step k = 0 is singular" in result.reason
    assert "Step k = 0 is singular" in result.to_latex()


def test_a_first_step_flag_is_its_own_condition():
    assert "needs k > 0," in pb.derive("v = where(k > 0, mu, 0)*v - grad(h); h = h + v").reason


def test_a_jump_on_a_product_is_named_as_the_obstacle():
    assert "jump" in pb.derive("g = grad(h); m = b*m + g; h = h + eta*m*(m*g > 0)").reason


@pytest.mark.parametrize(
    "rule",
    ["optax:adopt", "v = (1 - (k + 1)^(-a))*v + grad(h); h = h - v", "h = (k - 5)*h"],
)
def test_a_step_that_is_singular_at_some_k_is_not_always_injective(rule):
    result = pb.derive(rule)
    assert result.injective == "conditional" and "k" in result.condition
    assert ("det J = 0 at k = 0" in result.reason) == ("5" not in rule)


@pytest.mark.parametrize(
    "factor", ["max(0, 1 - k/T)", "where(k < T, mu, 0)", "((k + 1) % n != 0)", "(1 - d/200)"]
)
def test_a_step_that_no_step_size_keeps_regular_has_a_condition(factor):
    rule = "v = {}*v - eta*grad(h); h = h + v"
    assert pb.derive(rule.format(factor)).condition
    assert pb.derive(rule.format(f"(1 - eta*{factor})")).injective == "always"


def test_a_flow_that_can_leave_its_assumptions_says_so():
    assert "while they keep to" in pb.derive("assume h > 0; dh/dt = -sqrt(h)").reason


@pytest.mark.parametrize(
    "rate",
    [
        "h/(1 - t)",
        "3/t*h",
        "h*(1 - t)^(-2)",
        "tan(t)*h",
        "where(t > 1, 1/(t - 1), 1)*h",
        "h/(floor(t) + 1 - t)",
        "grad(h/(T - t))",
    ],
)
def test_paths_can_meet_at_a_pole_in_time(rate):
    found = analyse(load_rule(f"dh/dt = -{rate}")).injectivity
    assert found.verdict == "conditional" and found.proviso


def test_a_linear_step_that_can_be_singular_is_not_left_to_be_proved():
    found = analyse(load_rule("matrix A; h = h - eta*A @ h")).injectivity
    assert (found.verdict, found.proviso) == ("always", "det J is not 0")
    assert analyse(load_rule("matrix A; h = h + eta*A @ h")).injectivity.proviso is None


@pytest.mark.parametrize(
    ("name", "condition"),
    [("lion", "b1 == b2"), ("lamb", "eta*(1 + 2*weight_decay*R) < 1"), ("adadelta", "sqrt(eps)")],
)
def test_optax_optimisers_are_decided(name, condition):
    result = pb.derive(f"optax:{name}")
    assert result.injective == "conditional" and condition in result.condition


@pytest.mark.parametrize(
    "rule",
    [
        "scalar xi; h = h - tanh(xi)*grad(h)*v; v = v/(1 + norm(h)); xi = xi + dot(h, v)",
        "h = h - eta*norm(h)*(v + a*h)/norm(v + a*h); v = v - sum(h)/d",
        "h = h - eta*inv(hess(h) + 3*I) @ grad(h)/(1 + objective(h)^2)",
    ],
)
def test_lipschitz_constants_hold_between_states(rule):
    assert keeps_lipschitz_constants(load_rule(rule), np.random.default_rng(0))
