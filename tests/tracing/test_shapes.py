"""Matrices, trees and masks, and the parts of code that the notation cannot write."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pbverify as pb
from benchmarks.optimisers import GROUPS, PARAMS, disagreement
from pbverify.loading import load_rule
from pbverify.testing import assert_same_step

MATRIX = {"w": np.zeros((2, 3))}
MUON = optax.contrib.muon(0.02, nesterov=False)


def statements(source, params=None):
    lines = load_rule(source, params).text.splitlines()
    return [line for line in lines if not line.startswith("#")]


def test_muon_gets_no_verdict_from_its_path_for_vectors():
    rule = load_rule(MUON)
    for claim in ("d*log(0.8991)", "d*log(0.95)"):
        result = pb.verify(rule, claim)
        assert result.verdict == "unknown" and "params" in result.reason
    assert pb.derive(rule).logdet is None


def test_muon_on_a_matrix_is_refuted_by_its_own_code():
    result = pb.verify(MUON, "d*log(0.8991)", params=MATRIX)
    assert (result.verdict, result.counterexample["d"]) == ("refuted", "6")
    assert float(result.counterexample["true value"]) == pytest.approx(6 * np.log(0.95))


def test_a_verdict_counts_the_leaves_and_says_what_it_covers():
    def step(h, v, g, mu):
        v = {"bias": v["bias"], "weight": mu * v["weight"] - g["weight"]}
        return {"bias": h["bias"], "weight": h["weight"] + v["weight"][::-1]}, v

    result = pb.verify(step, "6*log(mu)", params=PARAMS)
    assert result.verdict == "proved"
    assumed = " ".join(result.assumptions)
    assert "weight: 2 x 3" in assumed and "F stands for is C^1" in assumed


def test_a_claim_about_many_weights_is_refuted_by_the_formula():
    result = pb.verify(optax.sgd(0.1, 0.5), "d*log(0.25)", params="w=300x200")
    assert (result.verdict, result.counterexample["d"]) == ("refuted", "60000")


def test_two_muons_that_differ_only_on_matrices():
    flat = optax.contrib.muon(0.02, ns_coeffs=(0, 0, 0), nesterov=False)
    with pytest.raises(AssertionError, match=r"(?s)different values of h.*2 x 3"):
        assert_same_step(MUON, flat, examples=5)


def test_a_claim_that_holds_for_the_code_but_not_for_every_function_is_unknown():
    def triangular(h, g):
        return h + jnp.cumsum(jnp.concatenate([jnp.zeros(1), h[:-1]]))

    assert pb.verify(triangular, "0", params=(3,)).verdict == "unknown"


def test_lamb_states_its_caveat_in_every_output():
    derived = pb.derive("optax:lamb")
    for output in (derived.to_dict()["assumptions"], derived.to_latex(), derived._repr_latex_()):
        assert "one flat array" in " ".join(str(output).split())


@pytest.mark.parametrize(
    "step",
    [
        lambda h, g: h - g / min(h.size, 4),
        lambda h, g: h - (jnp.tanh(g) if h.size > 5000 else g),
        lambda h, g: h - (2 * g if h.size > 1 else g),
        lambda h, g: h - (3 if h.ndim == 2 else 2) * g,
        lambda h, g: jax.tree.map(lambda x, y: x - (3 if x.ndim == 0 else 2) * y, h, g),
        lambda h, g: jax.tree.map(lambda x, y: x - (1 + len(jax.tree.leaves(h))) * y, h, g),
    ],
)
def test_another_path_on_other_shapes_is_an_obstacle(step):
    assert "params" in load_rule(step).origin.obstacle


def test_the_length_of_a_vector_is_no_other_path():
    assert load_rule(lambda h, g: h - g / len(h)).origin.obstacle is None


@pytest.mark.parametrize(
    ("odd", "written"),
    [
        (lambda v, k: v[::-1], "h = h + F(v)"),
        (lambda v, k: v * np.arange(v.size), "h = h + v*F(k)"),
        (lambda v, k: v / v.max(), "h = h + F(v)"),
        (lambda v, k: jnp.where((v > 1).any(), 0, v), "h = h + where(F(v > 1) > 1/2, 0, v)"),
        (lambda v, k: (k % 2) * jnp.sin(v), "h = h + (k % 2)*sin(v)"),
    ],
)
def test_one_odd_operation_leaves_the_rest_of_the_rule(odd, written):
    def step(h, v, g, k, mu):
        v = mu * v - g
        return h + odd(v, k), v

    assert statements(step, (3,))[-2:] == ["v = mu*v - g", written]


def test_an_unknown_function_keeps_its_code_for_any_dimension():
    rule = load_rule(lambda h, g: h - jnp.cumsum(g))
    with jax.enable_x64(True):
        assert rule.origin.bindings["F"](np.arange(4.0)).tolist() == [0, 1, 3, 6]


def shampoo(learning_rate, beta=0.9):
    def root(x):
        values, vectors = jnp.linalg.eigh(x @ x.T + jnp.eye(len(x)))
        return vectors * values**-0.125 @ vectors.T

    def init(w):
        return {"left": jnp.zeros((2, 2)), "right": jnp.zeros((3, 3))}

    def update(g, state, params):
        left, right = beta * state["left"] + g @ g.T, beta * state["right"] + g.T @ g
        return -learning_rate * root(left) @ g @ root(right), {"left": left, "right": right}

    return optax.GradientTransformation(init, update)


@pytest.mark.parametrize(
    ("source", "params", "term"),
    [
        (shampoo, (2, 3), "log(beta)"),
        (GROUPS["chains"]["multi_transform"], PARAMS, "log(0.9)"),
        (GROUPS["chains"]["lookahead"], PARAMS, "k % 4"),
    ],
)
def test_a_formula_is_that_of_dense_autodiff(source, params, term):
    formula = pb.derive(source, params=params).logdet
    gap, points = disagreement(source, formula, params)
    assert term in formula and gap < 1e-9 and points > 3


def test_schedules_and_periodic_counters_are_functions_of_k():
    schedule = optax.warmup_cosine_decay_schedule(0.0, 0.1, 5, 100)
    text = load_rule(optax.MultiSteps(optax.sgd(schedule), 3), (2,)).text
    assert "cos(pi*" in text and "floor(k/3)" in text and "function F" not in text


def test_a_hessian_product():
    written = statements(lambda h, grad: h - jax.jvp(grad, (h,), (h,))[1], (2,))
    assert written[-1] == "h = h - hess(h) @ h"


def test_adopt_is_singular_at_its_first_step():
    derived = pb.derive("optax:adopt", params=(2,))
    assert derived.injective == "conditional" and "k" in derived.condition


def test_strict_promotion_of_types():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert pb.verify(optax.adam, "d*log(b1*b2)").verdict == "proved"


@pytest.mark.parametrize("params", ["w=2y3", "w=2,w=3", {}, {"w": "big"}, np.zeros((0, 2))])
def test_bad_params(params):
    with pytest.raises(pb.InputError, match="w=2x3"):
        pb.derive("optax:sgd", params=params)


@pytest.mark.parametrize("source", ["gd", "optax:sgd"])
@pytest.mark.parametrize("params", [{1: (2,), "a": (3,)}, [{None: (2,), "a": (3,)}]])
def test_params_whose_keys_cannot_be_sorted(source, params):
    with pytest.raises(pb.InputError, match="keys"):
        pb.derive(source, params=params)


def test_a_dot_product_is_not_taken_for_a_path_for_square_matrices():
    def step(h, v, g, eta, mu):
        v = mu * v + g
        return h - eta * v / (1 + v @ v), v

    assert pb.verify(step, "d*log(mu)").verdict == "proved"


def only_tall(h, g):
    assert h.shape[0] >= h.shape[1]
    return g - h @ (h.T @ g)


@pytest.mark.parametrize(
    "on_a_matrix", [only_tall, lambda h, g: (g + g.T) / 2, lambda h, g: g / g.reshape(-1, 4).sum()]
)
def test_a_path_for_matrices_is_seen_though_it_fails_on_some(on_a_matrix):
    def step(h, grad, eta):
        return h - eta * (on_a_matrix(h, grad(h)) if h.ndim == 2 else grad(h))

    assert pb.verify(step, "logdet(I - eta*hess(h))").verdict == "unknown"


@pytest.mark.parametrize("decay", [lambda mu, nu: 0.5, lambda mu, nu: nu])
def test_a_path_for_matrices_may_differ_in_one_number(decay):
    def step(h, v, grad, mu, nu):
        v = (decay(mu, nu) if h.ndim > 1 else mu) * v - nu * jnp.dot(h, h) * grad(h)
        return h + v, v

    assert pb.verify(step, "d*log(mu)").verdict == "unknown"


def test_a_transpose_is_a_path_for_matrices():
    def step(h, v, grad, eta, mu):
        v = mu * (v + v.T) / 2 - eta * grad(h)
        return h + v, v

    assert pb.verify(step, "d*log(mu)").verdict == "unknown"


def test_a_dot_product_that_runs_on_a_square_matrix_is_no_such_path():
    def step(h, grad, eta):
        return h - eta * jnp.dot(h, h) * grad(h)

    assert pb.derive(step).logdet is not None
