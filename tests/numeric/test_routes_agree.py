"""The derived formula, the fast routes and dense autodiff, on generated rules and objectives."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree

from pbverify.models import heads
from pbverify.models.linear import Linear
from pbverify.numeric.evaluate import smoothness_key
from pbverify.numeric.formula import compile_formula
from pbverify.numeric.step import compile_step, evaluator_at
from pbverify.numeric.terms import split_terms
from pbverify.numeric.volume import (
    ASSUMED_INVERSE_NORM,
    Site,
    apply_block,
    determinant_charge,
    formula_charge,
    residual_price,
)
from pbverify.rules.parse import parse_rule
from pbverify.symbolic.analysis import analyse

D = 4
PAIRS = [(i, j) for i in range(D) for j in range(i + 1)]

points = st.sampled_from(["h", "h + mu*v", "h - eta*grad(h)", "tanh(h)"])
scalings = st.sampled_from(["eta*{}", "eta*{}/(1 + v^2)", "eta*P @ {}", "eta*tanh({})"])
forces = st.builds(lambda scaling, point: scaling.format(f"grad({point})"), scalings, points)
updates = st.sampled_from(
    [
        "v = mu*v - {}; h = h + v",
        "h = h - {}; v = mu*v + h",
        "h = (1 - eta/2)*h - {} + eta*v; v = mu*v",
        "v = v/(1 + eta*v^2) - {}; h = h + eta*tanh(v)",
    ]
)
rules = st.builds(
    lambda text, force: "matrix P; state h, v; " + text.format(force), updates, forces
)


def worth(route, terms, site):
    """-log E exp(-Q) in closed form, from Q's values at enough probes to fix a quadratic form."""
    basis = np.eye(D)
    probes = np.array([np.zeros(D) + 1e-30, *(basis[i] + basis[j] for i, j in PAIRS)])
    total = -site.value(terms.scalar)
    for term in terms.determinants:
        values = jax.vmap(lambda z, term=term: determinant_charge(route, term, site, z))(probes)
        sums = jnp.zeros((D, D)).at[*np.transpose(PAIRS)].set(values[1:] - values[0])
        squares = jnp.diag(sums) / 4
        form = (sums + jnp.tril(sums, -1).T - squares[:, None] - squares) / 2
        total += values[0] + jnp.linalg.slogdet(basis + 2 * form)[1] / 2
    return total


def setting(seed, rule):
    generator = np.random.default_rng(seed)
    root = np.tril(generator.uniform(-0.3, 0.3, (D, D))) + np.eye(D)
    hyper = {"eta": generator.uniform(0.02, 0.15), "mu": generator.uniform(0.5, 0.95)}
    hyper["P"] = lambda vector: apply_block(root @ root.T, vector)
    state = {variable: generator.uniform(0.2, 1.2, D) for variable in rule.state}
    return generator, root, hyper, state


def dense(rule, objective, state, hyper):
    flat, unravel = ravel_pytree(state)
    step = compile_step(rule, objective)
    jacobian = jax.jacfwd(lambda x: ravel_pytree(step(unravel(x), hyper, 0))[0])(flat)
    return jnp.linalg.slogdet(jacobian)[1]


@settings(max_examples=7)
@given(rules, st.integers(0, 2**32))
@example("h = h - eta*grad(next(h))", 0)
def test_formula_exact_route_and_solve_probe_equal_dense_autodiff(text, seed):
    rule = parse_rule(text)
    generator, root, hyper, state = setting(seed, rule)
    mixing = generator.normal(size=(5, D)) / 2
    formula = analyse(rule).formula
    terms = split_terms(formula)

    def objective(h):
        return jnp.sum(jnp.sin(mixing @ h)) + jnp.sum(h**4) / 20

    @jax.jit
    def values(state):
        value = evaluator_at(rule, objective, state, hyper, 0)
        site = Site(value, {"P": root}, None, jax.random.key(0))
        return (
            dense(rule, objective, state, hyper),
            compile_formula(formula, rule, objective)(state, hyper, 0),
            -formula_charge("exact", terms, site),
            -worth("solve", terms, site),
        )

    reference, derived, exact, probed = map(float, values(state))
    assert derived == pytest.approx(reference, abs=1e-10)
    assert exact == pytest.approx(reference, abs=1e-10)
    assert probed == pytest.approx(reference, abs=1e-4)  # an inexact solve pays for its residual


@pytest.mark.parametrize(
    ("text", "routes"),
    [
        ("h = h - eta*(grad(h) + mu*h)", ("trace", "product")),
        ("h = h + eta*grad(h)", ("trace", "product")),
        ("matrix P; h = h - eta*P @ grad(h)", ("trace", "product")),
        ("g = grad(h); s = mu*s + g^2; h = h - eta*g/(sqrt(s) + 1)", ("trace",)),
    ],
)
def test_routes_for_linear_models_are_valid_and_tight(text, routes):
    rule = parse_rule(text)
    generator, root, hyper, state = setting(1, rule)
    linear = Linear(heads.LOGISTIC, D, 1)
    batch = generator.normal(size=(20, D)), generator.integers(2, size=20)
    hyper[smoothness_key(None)] = linear.smoothness(batch[0], None)
    hyper[smoothness_key("P")] = linear.smoothness(batch[0], root)
    terms = split_terms(analyse(rule).formula)

    def objective(h):
        return jnp.mean(jax.nn.softplus((1 - 2 * batch[1]) * (batch[0] @ h)))

    def trace(point, weight, matrix):
        lengths = next(linear.curvatures(batch[0], None, root)).lengths if matrix else None
        return linear.hessian_trace(batch, point, weight, lengths)

    @jax.jit
    def values(state):
        value = evaluator_at(rule, objective, state, hyper, 0)
        site = Site(value, {"P": root}, trace, None)
        return -dense(rule, objective, state, hyper), [worth(r, terms, site) for r in routes]

    exact, charges = values(state)
    for charge in charges:
        assert exact <= charge <= exact + 0.05 * abs(exact)


@pytest.mark.parametrize("symmetric", [False, True])
def test_an_inexact_solve_is_never_charged_less_than_the_exact_one(symmetric):
    generator = np.random.default_rng(2)
    left, right = np.linalg.qr(generator.normal(size=(2, D, D)))[0]
    # The least singular value is the least that the assumed norm of the inverse allows.
    values = np.array([1 / ASSUMED_INVERSE_NORM, 0.9, 1.1, -2.0])
    matrix = left * values @ (left if symmetric else right).T
    sizes = 10 ** generator.uniform(-3, 1, (4000, D))
    probes = generator.normal(size=sizes.shape) * sizes @ left.T
    exact = np.linalg.solve(matrix, probes.T).T
    errors = generator.normal(size=exact.shape) * 10 ** generator.uniform(-5, 2, exact.shape)
    found = exact + errors @ (left if symmetric else right).T
    price = jax.vmap(partial(residual_price, symmetric=symmetric))
    owed = np.sum(exact**2 - found**2, axis=1) / 2
    share = owed / price(found, found @ matrix.T - probes, probes)
    assert 0.9 < share.max() <= 1 + 1e-6
