"""SymPy objects as claims, and formulas and Jacobians as SymPy objects."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sympy

import pbverify as pb
from pbverify.loading import load_rule
from pbverify.numeric.evaluate import Evaluator
from pbverify.rules.from_sympy import notation_of
from pbverify.rules.parse import parse_formula
from pbverify.rules.to_sympy import explicit_jacobian

d, mu, eta, x, y = sympy.symbols("d mu eta x y")
H = sympy.MatrixSymbol("H", d, d)


@pytest.mark.parametrize(
    ("rule", "claim", "verdict"),
    [
        ("heavy_ball", d * sympy.log(mu), "proved"),
        ("heavy_ball", -d * sympy.log(1 / sympy.Symbol(r"\mu", positive=True)), "proved"),
        ("heavy_ball", -d * sympy.log(mu), "refuted"),
        ("leapfrog", sympy.S.Zero, "proved"),
        ("nesterov", d * sympy.log(mu) + sympy.log((sympy.Identity(d) - eta * H).det()), "proved"),
    ],
)
def test_a_claim_may_be_a_sympy_expression(rule, claim, verdict):
    assert pb.verify(rule, claim).verdict == verdict


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.1 - x**2 / 2 - x / sympy.sqrt(y), "0.1 - (1/2)*x^2 - x/sqrt(y)"),
        ((-x) ** y * 2**-x, "2^(-x)*(-x)^y"),
        ((x > 0) & ((y < 1) | sympy.Ne(x, y)), "x > 0 and (y < 1 or x != y)"),
        (sympy.E / sympy.Max(x, y) ** 2, "exp(1)/max(x, y)^2"),
        (sympy.Piecewise((x % 3, x > 0), (sympy.pi, True)), "where(x > 0, (x % 3), pi)"),
    ],
)
def test_sympy_as_text(value, text):
    assert notation_of(value) == text


@pytest.mark.parametrize(
    "claim", [sympy.I * d, sympy.gamma(mu), sympy.Dummy("d"), sympy.Symbol("d+0"), H.det(), d < mu]
)
def test_what_has_no_counterpart_is_an_error(claim):
    with pytest.raises(pb.InputError, match="in the claim"):
        pb.verify("heavy_ball", claim)


def test_a_formula_has_plain_symbols_and_matrix_symbols():
    assert pb.derive("heavy_ball").to_sympy() == d * sympy.log(mu)
    formula = pb.derive("gd").to_sympy()
    (hessian,) = formula.atoms(sympy.MatrixSymbol)
    value = formula.subs(d, 2).subs(hessian.subs(d, 2), sympy.ImmutableMatrix([[1, 2], [2, 3]]))
    value = value.replace(sympy.Determinant, lambda matrix: matrix.as_explicit().det())
    assert value.subs(eta, 1) == sympy.log(4)


@pytest.mark.parametrize(
    "rule", ["rmsprop", "sam", "power_damping", "proximal_point", "damped_flow"]
)
def test_a_formula_comes_back_as_a_true_claim(rule):
    assert pb.verify(rule, pb.derive(rule).to_sympy()).verdict == "proved"


def test_the_determinant_of_the_explicit_jacobian():
    assert sympy.expand(pb.derive("heavy_ball").jacobian(d=2).det()) == mu**2
    (entry,) = pb.derive("proximal_point").jacobian(1)
    assert sympy.simplify(entry * (1 + eta * sympy.Symbol("hess(next(h))[0, 0]"))) == 1
    with pytest.raises(pb.InputError, match="from 1 to"):
        pb.derive("gd").jacobian(0)


def test_the_explicit_jacobian_agrees_with_autodiff():
    rule = load_rule(
        "scalar c; function F; potential K\n"
        "v = where(v > 0, F(v, h), tanh(c)) + max(grad(K, v), h)*K(h)/objective(h)\n"
        "h = h - inv(hess(h) + c*I) @ grad(h); c = 2^c + dot(v, v)"
    )
    names = {"F": lambda a, b: a * b[::-1], "K": lambda p: jnp.sum(p**2) * p[0]}

    def objective(h):
        return jnp.sum(h**4) + h[0] * h[1] ** 2

    def at(flat):
        return Evaluator(objective, 2, {**names, "v": flat[:2], "h": flat[2:4], "c": flat[4]})

    def step(flat):
        return jnp.hstack([at(flat)(update) for update in rule.updates.values()])

    def value(symbol, point):
        text, index = re.fullmatch(r"(.*?)(?:\[(.*)\])?", symbol.name).groups()
        index = tuple(map(int, index.split(","))) if index else ()
        if text == "third(h)":
            return jax.jacfwd(jax.hessian(objective))(point[2:4])[index]
        scalar = parse_formula([text, f"sum({text})", f"trace({text})"][len(index)], rule)
        return at(point)(scalar.args[0] if index else scalar)[index]

    matrix = explicit_jacobian(rule, 2)
    symbols = sorted(matrix.free_symbols, key=str)
    with jax.enable_x64(True):
        point = jnp.array([0.3, -0.2, 0.5, -0.7, 0.9])
        expected, values = jax.jit(
            lambda point: (jax.jacfwd(step)(point), [value(s, point) for s in symbols])
        )(point)
    found = matrix.xreplace(
        {s: sympy.Float(float(v)) for s, v in zip(symbols, values, strict=True)}
    )
    assert np.array(found, float) == pytest.approx(np.asarray(expected), abs=1e-10)
