import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pbverify as pb
from benchmarks.promise import staircase
from tests.certification.problems import X, certify, own


def refusal(**settings):
    cert = certify(**settings)
    assert cert.bound is None
    assert json.loads(json.dumps(cert.to_dict(), allow_nan=False))["reason"] == cert.reason
    return cert


def suggested_step(cert):
    return float(re.search(r"eta = ([\d.e-]*\d)", cert.reason)[1])


@pytest.mark.parametrize("assume_injective", [False, True])
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rule": "sign_sgd"}, "not injective"),
        ({"rule": "state h, v; v = -eta*grad(h); h = h + v"}, "singular"),
        ({"model": own(jax.nn.relu)}, "ReLU"),
        ({"model": own(lambda h: (jnp.maximum(h, 0) - 1) ** 2 / 2, 1)}, "kink"),
        ({"model": own(abs), "rule": "gradient_flow", "hyper": {}, "horizon": 1}, "kink"),
    ],
)
def test_what_is_known_to_fold_is_refused_whatever_is_assumed(settings, words, assume_injective):
    cert = refusal(**settings, assume_injective=assume_injective)
    assert cert.injectivity == "violated"
    assert words in cert.reason


def test_the_staircase_fails_its_round_trip():
    cert = refusal(model=own(lambda h: staircase(h, 0, 0), 1), hyper={"eta": 1.0})
    assert cert.injectivity == "violated"
    assert "step 0 may fold" in cert.reason


def test_too_long_a_step_is_refused_with_one_that_is_proved():
    cert = refusal(hyper={"eta": 500.0})
    assert certify(hyper={"eta": suggested_step(cert)}).injectivity == "proved"


def test_one_long_step_in_a_schedule_ends_the_proof():
    cert = certify(hyper={"eta": lambda k: 0.1 if k != 7 else 5.0})
    assert cert.injectivity in ("checked", "violated")


def test_from_rest_is_proved_assumed_or_refused():
    def settings(eta):
        return {"rule": "heavy_ball", "hyper": {"eta": eta, "mu": 0.9}, "start": "rest"}

    cert = refusal(**settings(2.0))
    assert certify(**settings(suggested_step(cert))).injectivity == "proved"
    assert "folds" in refusal(**settings(2.0), assume_injective=True).reason
    trusted = certify(**settings(0.15), assume_injective=True)
    assert trusted.injectivity == "assumed"
    assert trusted.bound is not None


def test_divergence_names_its_step():
    model = own(lambda h: -(h**4))
    cert = refusal(rule="heavy_ball", model=model, hyper={"eta": 1.0, "mu": 0.5}, steps=50)
    assert re.search(r"diverged: step \d+ ", cert.reason)


def test_state_that_leaves_the_rules_assumptions():
    rule = "assume s > 0; v = v - eta*grad(h); h = h + v; s = s - 1"
    assert "breaks the rule's assumption s > 0" in refusal(rule=rule).reason


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"prior": 0.7, "candidates": [0.5, 1.0]}, "not among the declared candidates"),
        ({"model": "mlp:2", "volume": "trace"}, "trace route needs"),
        ({"model": "mlp:5000", "volume": "exact"}, "the limit is"),
        ({"model": own(lambda h: jnp.tanh(h.astype(jnp.float32)))}, "below float64"),
        ({"model": own(lambda h: h * jax.lax.stop_gradient(h))}, "stop_gradient"),
        ({"model": own(jnp.sin, loss=lambda h, x, y: 2 + h @ h), "steps": 0}, "declare its tail"),
    ],
)
def test_other_refusals_say_why(settings, words):
    assert words in refusal(**settings).reason


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hyper": {"etta": 1}}, "Did you mean 'eta'"),
        ({"hyper": {"eta": -1}}, "must be positive"),
        ({"hyper": {"eta": lambda k: 1 - k / 5}}, "-0.2 at step 6"),
        ({"hyper": {"eta": "fast"}}, "number or a schedule"),
        ({"rule": "v = mu*v - eta*grad(h); h = h + v"}, "needs a value for mu"),
        ({"rule": "assume eta < 0.1; h = h - eta*grad(h)"}, "assumes eta < 0.1"),
        ({"rule": "preconditioned_gd", "hyper": {"P": -np.eye(3)}}, "positive definite"),
        ({"rule": "preconditioned_gd", "hyper": {"P": np.tri(3)}}, "symmetric"),
        ({"rule": "preconditioned_gd", "hyper": {"P": jnp.tanh}}, "must be linear"),
        ({"rule": "gradient_flow", "hyper": {}}, "Give horizon"),
        ({"horizon": 1.0}, "only a flow"),
        ({"steps": 2.5}, "whole number"),
        ({"steps": []}, "empty list"),
        ({"sigma": 0}, "positive number"),
        ({"sigma": {"w": 1}}, "does not fit"),
        ({"delta": 1}, "between 0 and 1"),
        ({"volume": "exakt"}, "Did you mean 'exact'"),
        ({"candidates": 0}, "at least 1"),
        ({"data": (X, np.zeros(400))}, "from 2 to"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises(pb.InputError, match=message):
        certify(**settings)
