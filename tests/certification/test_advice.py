"""Each piece of advice is tested by taking it."""

import re

import numpy as np
import pytest

from pbverify.certification.advice import VacuousRun
from pbverify.certification.dynamics import loop
from tests.certification.problems import X, Y, certify

LOPSIDED = X, (X[:, 0] > 1.3).astype(int)


def named_step(text):
    return float(re.search(r"eta = ([\d.e-]*\d)", text)[1])


def test_the_guess_to_beat_is_the_commonest_label():
    cert = certify(data=LOPSIDED, intercept=True, steps=100)
    assert cert.bound < 0.5
    assert f"the commonest label gives {LOPSIDED[1].mean():.3f}" in cert.advice
    assert "by_class" in cert.advice
    assert len(certify(data=LOPSIDED, intercept=True, steps=100, by_class=True).class_bounds) == 2


def test_a_step_that_overshoots_is_told_to_shrink():
    def regression(eta):
        return certify(data=(X, X[:, 0] / 2), hyper={"eta": eta})

    cert = regression(1.2)
    assert "too large" in cert.advice
    assert regression(named_step(cert.advice)).bound < 0.2


def test_a_step_size_is_named_only_if_it_passes():
    def network(eta):
        return certify(model="mlp:2", volume="probe", hyper={"eta": eta})

    assert network(named_step(network(300.0).reason)).bound is not None
    blind = np.column_stack([X[:, :2], np.zeros(400)]), Y  # so that the Hessian is singular
    hopeless = certify("optimistic_gradient", data=blind)
    assert "eta =" not in hopeless.reason
    assert 'start="staged"' in hopeless.reason
    assert certify("optimistic_gradient", data=blind, start="staged").bound < 0.5


def test_damping_that_must_make_a_run_vacuous_is_announced_before_it_trains(monkeypatch):
    settings = {"rule": "heavy_ball", "hyper": {"eta": 0.01, "mu": 0.1}, "steps": 400}
    with pytest.warns(VacuousRun) as caught, monkeypatch.context() as patch:
        run_chunk = loop.run_chunk
        patch.setattr(loop, "run_chunk", lambda *given: caught[0] and run_chunk(*given))
        cert = certify(**settings)
    assert cert.bound > 0.99
    assert 'start="staged"' in cert.warnings[0] and 'start="staged"' in cert.advice
    assert certify(**settings, start="staged").bound < 0.5


def test_tuning_that_finds_nothing_says_so_before_the_run():
    coins = X, np.random.default_rng(1).integers(2, size=400)
    with pytest.warns(VacuousRun, match="No trial run did better"):
        assert certify(data=coins, sigma=None).bound > 0.5
