"""Declared constants, unknown functions, the objective's value, and defaults."""

import pytest

import pbverify as pb
from pbverify.loading import builtin_names, load_rule
from pbverify.rules.defaults import concrete
from pbverify.rules.expr import PI, nodes
from pbverify.rules.parse import parse_formula, parse_rule
from pbverify.rules.printing import show

OPEN = """
vector x0; noise xi; function F, G; potential K; matrix P
default mu = 0.9, F(a) = tanh(a), G(a, b) = a*b + eta, P = I, x0 = 0
m = mu*m + F(grad(h)) + grad(K, m) + xi
h = h - eta*objective(h)*(inv(P) @ G(m, h - x0) + hess(h) @ m)
"""


def test_each_declaration_gives_its_role():
    rule = parse_rule(OPEN)
    assert (list(rule.state), rule.hyperparameters) == (["m", "h"], ("mu", "eta"))
    assert (rule.vectors, rule.noises, rule.potentials) == (("x0",), ("xi",), ("K",))
    assert (rule.functions, rule.defaults) == ({"F": 1, "G": 2}, {"mu": 0.9})


@pytest.mark.parametrize(
    "formula",
    [
        "logdet(jac(F, m) @ jac(G, m, F(h), 2) + hess(K, h)) + K(m)",
        "objective(h)*trace(third(h, xi)) - dot(grad(K, x0), G(h, m))",
        "(k % 3)*sum(sigmoid(h) + erf(pi*h)) + ((k + 1) % (2*d))",
        "sum(transpose(jac(F, m)) @ h)",
    ],
)
def test_formulas_print_as_they_were_written(formula):
    assert show(parse_formula(formula, parse_rule(OPEN))) == formula


def test_only_the_first_functions_reserve_their_names():
    rule = parse_rule("default = floor*noise*objective*pi; h = h - default*floor(vector*h)")
    assert rule.hyperparameters == ("floor", "noise", "objective", "pi", "vector")


def test_pi_is_the_constant_beside_a_cosine():
    rule = parse_rule("h = h - eta*cos(pi*k/T)*grad(h)")
    assert rule.hyperparameters == ("eta", "T")
    assert PI in nodes(rule.updates["h"])


def test_defaults_and_given_text_make_a_rule_concrete():
    rule = concrete(parse_rule(OPEN), {"F": "F(g) = c*g", "x0": "1"})
    plain = parse_rule(
        "noise xi; potential K; m = mu*m + c*grad(h) + grad(K, m) + xi\n"
        "h = h - eta*objective(h)*(m*(h - 1) + eta + hess(h) @ m)"
    )
    assert show(rule.updates["h"]) == show(plain.updates["h"])
    assert parse_rule(rule.text).updates == rule.updates
    assert (rule.functions, rule.matrices, rule.hyperparameters) == ({}, (), ("mu", "eta", "c"))
    assert concrete(parse_rule(OPEN), {"P": [[2.0]]}).matrices == ("P",)
    with pytest.raises(pb.InputError, match="nothing else"):
        concrete(parse_rule(OPEN), {"x0": "0; h = 0"})


@pytest.mark.parametrize("name", builtin_names())
def test_a_builtin_needs_nothing_but_a_step_size(name):
    rule = concrete(load_rule(name), {})
    assert set(rule.hyperparameters) - set(rule.defaults) <= {"eta"}
    assert not (rule.matrices or rule.vectors or rule.functions or rule.potentials)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("function F; h = F(h) + F(h, h)", "F takes 1 vector, not 2"),
        ("function F; h = F*h", "'F' is a function"),
        ("function F; h = jac(F, h) @ h", "belongs in a formula"),
        ("function F; h = grad(F, h)", r"jac\(F, x\)"),
        ("function sin; h = sin(h)", "reserved"),
        ("h = h - grad(K, h)", "potential K"),
        ("h = h - F(h)", "function F"),
        ("vector c; c = h; h = h + c", "cannot be state or be assigned"),
        ("vector c; noise c; h = h + c", "cannot be both"),
        ("noise xi; dh/dt = xi", "a flow has none"),
        ("noise xi; assume xi > 0; h = h + xi", "Gaussian"),
        ("pi = 3; h = sin(pi*h)", "reserved"),
        ("default mu = 0; h = mu*h", "real mu"),
        ("default nu = 1; h = mu*h", "'nu' is not one of"),
        ("default mu = eta; h = eta*mu*h", "must be a number"),
        ("default mu = 1e400; h = mu*h", "must be a number"),
        ("default mu = 1, mu = 2; h = mu*h", "two values"),
        ("function F; default F(x) = x + h; h = F(h)", "only its arguments"),
        ("function F; default F = 1; h = F(h)", r"F\(x1\) ="),
        ("matrix P; default P = -I; h = P @ h", "as an array"),
        ("h = h*(k % 0)", "division by zero"),
    ],
)
def test_errors_name_the_cause(text, message):
    with pytest.raises(pb.InputError, match=message):
        parse_rule(text)
