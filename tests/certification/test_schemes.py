"""Each scheme against its closed form on least squares, whose Hessian is constant."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pbverify as pb
from pbverify.symbolic.analysis import Analysis
from tests.certification.problems import HESSIAN, X, Y, certify, own

SPECTRUM = np.linalg.eigvalsh(HESSIAN)


def close(value):
    return pytest.approx(value, abs=1e-9)


def squares(rule="gd", **settings):
    return certify(rule, "least_squares", **settings)


def test_gradient_descent_with_a_schedule():
    etas = 0.2 / (1 + np.arange(70))
    cert = squares(hyper={"eta": lambda k: 0.2 / (1 + k)}, steps=70, prior=2.0)
    weights = cert.initial_params
    for eta in etas:
        weights = weights - eta * 2 * X.T @ (X @ weights - (2 * Y - 1)) / len(X)
    start = cert.initial_params
    assert cert.params == close(weights)
    assert cert.terms["prior"] == close(weights @ weights / 8 - start @ start / 2 + 3 * np.log(2))
    assert cert.terms["volume"] == close(-np.log(1 - np.outer(etas, SPECTRUM)).sum())
    assert cert.empirical_risk == np.mean((X @ weights > 0) != Y)
    rate = sum(cert.terms.values()) / cert.m
    assert cert.bound == pytest.approx(pb.kl_inverse(cert.empirical_risk, rate), rel=1e-12)
    assert cert.injectivity == "proved"


def test_lemma_5_stands_beside_the_exact_term():
    cert = squares(hyper={"eta": 0.1}, surrogates=True)
    x = 0.1 * SPECTRUM
    assert cert.comparisons["frobenius_volume"] == close(10 * np.sum(x + x**2))
    assert cert.comparisons["trace_norm_volume"] == close(15 * x.sum())
    assert cert.terms["volume"] < cert.comparisons["frobenius_volume"]


def test_mini_batches_take_every_row_in_turn():
    cert = squares(hyper={"eta": 1e-7}, batch_size=100, steps=4, volume="trace")
    assert cert.terms["volume"] == pytest.approx(4e-7 * SPECTRUM.sum(), rel=1e-6)


def test_a_matrix_as_an_array_or_a_map():
    matrix = np.linalg.inv(HESSIAN)
    for given in (matrix, lambda g: matrix @ g):
        cert = squares("preconditioned_gd", hyper={"eta": 0.9, "P": given})
        assert (cert.injectivity, cert.terms["volume"]) == ("proved", close(-30 * np.log(0.1)))


def test_momentum_pays_for_its_damping_and_tolerates_kinks():
    cert = certify("heavy_ball", own(abs), hyper={"eta": 0.1, "mu": 0.9}, sigma={"h": 1, "v": 0.1})
    assert (cert.injectivity, cert.terms["volume"]) == ("proved", close(-30 * np.log(0.9)))


def test_positive_state_has_a_density():
    cert = certify("adam", hyper={"eta": 0.1, "b1": 0.9, "b2": 0.99, "eps": 1e-8})
    assert (cert.injectivity, cert.terms["volume"]) == ("proved", close(-30 * np.log(0.891)))


def test_an_implicit_step():
    cert = squares("proximal_point", hyper={"eta": 3.0})
    assert cert.injectivity == "checked"
    assert cert.terms["volume"] == close(10 * np.log(1 + 3 * SPECTRUM).sum())


def test_a_flow():
    cert = squares("gradient_flow", hyper={}, horizon=0.7)
    values, vectors = np.linalg.eigh(HESSIAN)
    best = np.linalg.lstsq(X, 2 * Y - 1)[0]
    decay = vectors @ np.diag(np.exp(-0.7 * values)) @ vectors.T
    assert cert.params == close(best + decay @ (cert.initial_params - best))
    assert (cert.injectivity, cert.terms["volume"]) == ("checked", close(0.7 * SPECTRUM.sum()))
    assert "tolerance" in str(cert)


def test_an_optax_optimiser_from_rest_is_the_stock_run():
    optimiser = optax.sgd(0.25, momentum=0.5)
    cert = squares(optimiser, hyper={}, start="rest")
    weights, velocity = cert.initial_params, 0
    for _ in range(10):
        velocity = 0.5 * velocity + 2 * X.T @ (X @ weights - (2 * Y - 1)) / len(X)
        weights = weights - 0.25 * velocity
    powers = [np.linalg.matrix_power([[1 - a, 0.5], [-a, 0.5]], 10) for a in 0.25 * SPECTRUM]
    assert cert.params == close(weights)
    assert cert.terms["volume"] == close(-sum(np.log(abs(power[0, 0])) for power in powers))
    assert cert.injectivity == "proved"
    assert "starts where the optimiser starts it" in cert.assumptions[-1].evidence


def test_a_rule_with_no_formula_uses_the_whole_jacobian(monkeypatch):
    monkeypatch.setattr(Analysis, "formula", None)
    cert = squares("nesterov", hyper={"eta": 0.1, "mu": 0.5})
    assert cert.terms["volume"] == close(-10 * np.log(0.5 * (1 - 0.1 * SPECTRUM)).sum())


def test_half_the_identity_does_not_break_the_solver():
    cert = certify(model=own(lambda h: h**2 / 2, 4), steps=1, volume="probe")
    assert (cert.injectivity, cert.settings["volume"]) == ("checked", "solve")
    assert 0 < cert.terms["volume"] < 40


def test_a_rule_that_folds_only_near_minima_is_left_to_the_round_trip():
    cert = certify("sam", own(jnp.sin), hyper={"eta": 0.05, "rho": 0.01}, steps=3)
    assert cert.injectivity == "checked"
    assert cert.bound is not None


def test_a_schedule_may_start_and_end_at_zero():
    cert = certify(hyper={"eta": lambda k: 0.5 * (0 < k < 4)}, steps=6)
    plain = certify(hyper={"eta": 0.5}, steps=3)
    assert cert.params == pytest.approx(plain.params, rel=1e-12)
    assert cert.terms == pytest.approx(plain.terms, rel=1e-9)


@pytest.mark.parametrize("direction", ["g - (grad(h + rho*g) - g)/rho", "where(rho > 0, g, 0)"])
def test_a_schedule_that_is_divided_by_or_compared_may_not_touch_zero(direction):
    rule = f"g = grad(h); h = h - eta*({direction})"
    with pytest.raises(pb.InputError, match="rho must be positive"):
        certify(rule, hyper={"eta": 0.1, "rho": lambda k: 1e-4 * k})


def test_a_continuous_step_that_folds_on_another_objective_is_left_to_the_round_trip():
    rule = "g = grad(h); h = h - where(norm(g) < 1, g, g/norm(g))"
    assert pb.derive(rule).injective == "never"
    cert = certify(rule, hyper={})
    assert cert.injectivity == "checked" and cert.bound < 0.5
