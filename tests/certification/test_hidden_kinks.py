"""Objectives whose faults show on few rows, or in no primitive that is kinked by itself."""

import jax
import jax.numpy as jnp
import numpy as np

import pbverify as pb


def certify(rule, objective, size, data, **settings):
    model = pb.Model(np.zeros(size), objective, lambda p, x, y: 0.0)
    return pb.certify(rule, model, data, seed=0, **settings)


def test_a_kink_on_one_row_stops_a_flow():
    x = np.full((100, 1), 0.01)
    x[1] = 1

    def hinge(p, x, y):
        return jax.nn.relu(1 - y * x @ p)

    cert = certify("gradient_flow", hinge, 1, (x, np.ones(100)), horizon=100, sigma=0.1)
    assert "kink" in cert.reason


def test_a_kink_made_of_exp_and_log_is_found():
    def objective(p, x, y):
        return -jnp.sum(p - 0.9 * jnp.exp(0.5 * jnp.log((p - 1) ** 2)))

    cert = certify(
        "gradient_flow", objective, 1, (np.ones((4, 1)), np.ones(4)), horizon=2, sigma=0.1
    )
    assert cert.bound is None


def test_a_wrong_hessian_on_rows_that_the_search_skips_is_found(monkeypatch):
    monkeypatch.setattr("pbverify.certification.dynamics.smoothness._SEARCH_WORK", 1)
    monkeypatch.setattr("pbverify.numeric.kinks._ROWS_AT_ONCE", 32)
    flags = np.ones(64)
    flags[np.linspace(0, 63, 16).round().astype(int)] = 0

    def objective(p, x, flag):
        error = x @ p - 1
        return jnp.where(flag, jax.lax.stop_gradient(error) * error, error * error / 2)

    cert = certify("gd", objective, 64, (np.eye(64), flags), hyper={"eta": 32}, steps=3, sigma=1)
    assert "stop_gradient" in cert.reason
