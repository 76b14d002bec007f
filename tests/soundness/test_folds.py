"""Runs that fold, from rest or through code that the rule calls."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pbverify as pb
from benchmarks.promise import staircase

rng = np.random.default_rng(3)
ROWS = rng.normal(size=(24, 40)) / 40**0.5, rng.integers(2, size=24)
SMALL = rng.normal(size=(12, 3)), rng.integers(2, size=12)


def from_rest(eta, sigma, steps, rows=ROWS, seed=0):
    hyper, trust = {"eta": eta, "mu": 0.9}, {"start": "rest", "assume_injective": True}
    return pb.certify("heavy_ball", "linear", rows, hyper, steps, sigma, seed=seed, **trust)


@pytest.mark.parametrize("seed", range(7))
def test_a_run_from_rest_that_folds_is_refused_whatever_is_assumed(seed):
    cert = from_rest(500, 1000, 30, seed=seed)
    assert cert.injectivity == "violated"
    assert "folds at step" in cert.reason


@pytest.mark.parametrize("seed", range(3))
def test_a_fold_that_the_steps_jump_over_is_seen(seed):
    assert "folds at step" in from_rest(5e8, 1e9, 30, seed=seed).reason


def test_an_even_number_of_directions_turning_over_is_seen():
    rows = np.eye(40)[[0, 1] * 12], np.arange(24) // 12  # the determinant is near (-1.5)^2
    assert "folds at step 0" in from_rest(20, 0.01, 1, rows).reason


@pytest.mark.parametrize("teeth", ["h % 0.5", "h - floor(256*h)/256", "sign(h)"])
def test_a_rule_that_jumps_is_not_taken_on_trust(teeth):
    rule, trust = f"v = v/10 - eta*grad(h); h = h + v + ({teeth})/100", {"assume_injective": True}
    cert = pb.certify(rule, "linear", ROWS, {"eta": 3}, 30, 1.0, start="rest", **trust)
    assert cert.bound is None and "staged" in cert.reason


@pytest.mark.parametrize("seed", range(3))
def test_adams_first_step_folds_however_short_it_is(seed):
    trust = {"start": "rest", "assume_injective": True, "seed": seed}
    cert = pb.certify("adam", "linear", SMALL, {"eta": 1e-4}, 1, 3.0, **trust)
    assert "folds at step 0" in cert.reason


def test_a_run_with_no_proof_and_no_fold_is_taken_on_trust():
    cert = from_rest(0.8, 5, 12)
    assert cert.injectivity == "assumed"
    assert cert.bound >= 0.5


def test_a_fold_far_from_0_is_not_lost_in_the_round_trips_tolerance():
    model = pb.Model(
        np.zeros(1), lambda h, x, y: staircase(1e3 * (h - 1e7), x, y), lambda h, x, y: y
    )
    cert = pb.certify("gd", model, SMALL, {"eta": 1e-6}, 1, 5e-4, seed=0, centre=np.array([1e7]))
    assert "round trip" in cert.reason


def test_teeth_finer_than_that_tolerance_are_refused():
    hyper = {"eta": 0.1, "c": 0.019, "q": 1e-12}
    cert = pb.certify("h = h - eta*grad(h) + c*(h % q)", "linear", SMALL, hyper, 1, 1.0, seed=0)
    assert "too fine" in cert.reason


def test_the_volume_is_right_with_noise_a_vector_and_the_users_functions():
    rule = "noise xi; vector c; function F; h = h - eta*F(h - c) + xi/100 - 0*grad(h)"
    hyper = {"eta": 0.1, "c": np.arange(3.0), "F": lambda x: 2 * x}
    cert = pb.certify(rule, "linear", SMALL, hyper, 2, 1.0, seed=0)
    assert cert.terms["volume"] == pytest.approx(-6 * np.log(0.8))
    noise = 100 * (cert.params - hyper["c"] - 0.64 * (cert.initial_params - hyper["c"]))
    assert 0.1 < np.linalg.norm(noise) < 6


def test_a_function_that_jumps_is_refused():
    hyper = {"eta": 1e-3, "F": lambda x: x + jnp.sign(x)}
    cert = pb.certify("function F; h = h - eta*F(h)", "linear", SMALL, hyper, 1, 1.0, seed=0)
    assert "calls F, which jumps" in cert.reason


def test_a_hessian_product_needs_a_hessian_that_does_not_jump():
    rule = "h = h - eta*hess(h) @ grad(h)"
    squared, huber = (
        pb.certify(
            rule, pb.Model(np.zeros(3), f, lambda h, x, y: y), SMALL, {"eta": 0.1}, 1, 2.0, seed=0
        )
        for f in (lambda h, x, y: h @ h, lambda h, x, y: jnp.sum(optax.huber_loss(h)))
    )
    assert squared.terms["volume"] == pytest.approx(-3 * np.log(0.6))
    assert "Hessian, which jumps" in huber.reason
