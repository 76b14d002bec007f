"""Runs in which floating point departs from the map that was analysed.

The labels are coin flips, so every classifier's true error is 1/2.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pbverify as pb

pytestmark = pytest.mark.filterwarnings("ignore:This run is bound to be vacuous")

rng = np.random.default_rng(3)
ONE_HOT = np.eye(200)[rng.integers(200, size=40)], rng.integers(2, size=40)
# Four features are seen with both labels, and their weights end at 0. The rest are memorised.
TIED = np.eye(24)[[*range(24), *range(4)]], np.array([*rng.integers(2, size=24), 0, 0, 0, 0])
TIED[1][24:] = 1 - TIED[1][:4]


def is_sound(cert):
    """In real numbers, a sum below -10 has a chance under exp(-10)."""
    return cert.bound >= 0.5 and cert.terms["prior"] + cert.terms["volume"] > -10


def own(objective, size=24):
    return pb.Model(np.zeros(size), objective, lambda h, x, y: (h @ x[:size] > 0) != y)


@pytest.mark.parametrize(("scale", "sigma"), [(1, 1e-6), (1e-6, 1)])
def test_rmsprop_is_not_credited_for_a_weight_that_has_stalled(scale, sigma):
    hyper = {"eta": 0.01 / scale, "b2": 0.99, "eps": 1e-8 * scale}
    widths = {"h": sigma, "s": scale**2}, {"h": 1 / scale, "s": scale**2}
    data = TIED[0] * scale, TIED[1]
    cert = pb.certify("rmsprop", "linear", data, hyper, 6000, widths[0], seed=0, prior=widths[1])
    assert "round trip" in cert.reason if cert.bound is None else is_sound(cert)


def test_rmsprop_on_one_hot_rows():
    hyper = {"eta": 0.1, "b2": 0.99, "eps": 1e-8}
    cert = pb.certify("rmsprop", "linear", ONE_HOT, hyper, 8000, 1.0, seed=0)
    assert "round trip" in cert.reason if cert.bound is None else is_sound(cert)


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_a_gradient_that_rounds_to_0_earns_no_credit(scale):
    """Descent and then ascent, proved injective. On small features the jitter is not felt."""
    rows = np.eye(2)[[0, 0, 1, 1]] * scale, np.arange(4) % 2
    hyper = {"eta": lambda k: (3 if k < 100 else -3) / scale**2}
    cert = pb.certify("real eta; h = h - eta*grad(h)", "linear", rows, hyper, 500, 1.0, seed=0)
    assert is_sound(cert)
    assert any("did not respond" in one.evidence for one in cert.assumptions) == (scale < 1)


def offset(h, x, y):
    return (h @ x + 1e9 * x.sum() - 1e9 - (2 * y - 1)) ** 2


def test_an_objective_that_adds_a_large_number_earns_no_credit_from_rest():
    rule = "real eta; h = h + v; v = v/2 - eta*grad(h)"
    hyper = {"eta": lambda k: 0.5 if k < 400 else -0.5}
    assert is_sound(pb.certify(rule, own(offset), TIED, hyper, 1500, 1.0, seed=0, start="rest"))


def test_nor_does_it_along_a_flow():
    model = own(lambda h, x, y: (h[0] + 1e20 * x.sum() - 1e20) ** 2, size=1)
    assert is_sound(pb.certify("dh/dt = grad(h)", model, TIED, horizon=10, sigma=1.0, seed=0))


def test_a_rule_that_cancels_its_state_is_refused():
    rule = "h = (h + c) - c - eta*grad(h)"
    exact, lost = (
        pb.certify(rule, "linear", TIED, {"c": c, "eta": 5}, 1, 1.0, seed=0) for c in (1, 1e20)
    )
    assert exact.bound is not None
    assert "digits" in lost.reason


def test_an_inner_solve_is_accurate_or_refused():
    rows = rng.normal(size=(100, 200)) / 200**0.5, rng.integers(2, size=100)
    rotation = np.linalg.qr(rng.normal(size=(200, 200)))[0]

    def certify(condition):
        matrix = rotation * np.geomspace(1, 1 / condition, 200) @ rotation.T
        rule = "matrix P; h = inv(P) @ (P @ h) - eta*grad(h)"
        return pb.certify(rule, "linear", rows, {"eta": 10, "P": matrix}, 10, 1.0, seed=0)

    assert is_sound(certify(1e3))
    assert certify(1e10).bound is None


def test_a_round_trip_that_ends_in_nan_is_refused_however_many_weights_there_are():
    rows = rng.normal(size=(5, 4200)) / 4200**0.5, np.arange(5) % 2
    rule = "h = sqrt(4 - h^2) - eta*grad(h) - 1.9"
    cert = pb.certify(rule, "linear", rows, {"eta": 0.1}, 1, 0.3, seed=0)
    assert (cert.bound, cert.injectivity) == (None, "violated")


def test_a_saturated_step_pays_its_true_volume():
    rows = rng.normal(size=(5, 50)), np.arange(5) % 2
    cert = pb.certify("h = tanh(h + 19)", "linear", rows, steps=1, sigma=0.1, seed=0)
    true = 2 * np.sum(np.log(np.cosh(cert.initial_params + 19)))
    assert cert.terms["volume"] == pytest.approx(true, rel=1e-12)


def test_a_formula_that_cancels_in_no_known_way_is_refused():
    rule = "h = h - a*b*h"
    near, nearer = (
        pb.certify(rule, "linear", TIED, {"a": 3, "b": (1 - gap) / 3}, 1, 1.0, seed=0)
        for gap in (1e-3, 1e-15)
    )
    assert near.terms["volume"] == pytest.approx(24 * np.log(1e3))
    assert "digits" in nearer.reason


@pytest.mark.parametrize(
    "product",
    [
        lambda x, w: jnp.dot(x, w, preferred_element_type=jnp.float32),
        lambda x, w: jnp.dot(x, w, precision=jax.lax.DotAlgorithmPreset.F32_F32_F32),
        lambda x, w: jax.lax.reduce_precision(x @ w, 8, 23),
        lambda x, w: (x @ w).astype(jnp.complex64).real,
        jax.jit(lambda x, w: jnp.einsum("i,i", x, w, preferred_element_type=jnp.float32)),
    ],
)
def test_a_product_below_float64_is_refused(product):
    model = own(lambda h, x, y: (product(x, h) - y) ** 2)
    assert "float64" in pb.certify("gd", model, TIED, {"eta": 0.1}, 1, 1.0, seed=0).reason
