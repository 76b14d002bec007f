"""Whatever is chosen by its result is paid for, and whatever is tuned is tuned elsewhere."""

import json
import math
from dataclasses import replace
from fractions import Fraction

import flint
import jax
import mpmath
import numpy as np
import pytest

import pbverify as pb
from pbverify.certification import chooser
from pbverify.certification.dynamics import loop, tuner
from pbverify.certification.plan import SIGMA_GRID
from pbverify.certification.setup import Setup
from pbverify.text import rounded_up
from tests.certification.problems import X, Y, certify


def charge(cert):
    return math.exp(cert.terms["confidence"] - certify().terms["confidence"])


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"steps": [5, 10, 20]}, 3),
        ({"seed": [1, 2], "steps": [5, 10], "candidates": 7}, 28),
        ({"sigma": [0.5, 1.0]}, 2),
        ({"sigma": [0.5, 1.0], "prior": [1.0, 2.0, 4.0]}, 6),
        ({"candidates": [0.5, 1.0, 2.0]}, 3),
        ({"sigma": None}, len(SIGMA_GRID)),
        ({"sigma": None, "steps": None}, 4 * len(SIGMA_GRID)),
        ({"sigma": None, "prior": 1.0}, 1),
        ({"hyper": None, "steps": None}, 1),
    ],
)
def test_counts_multiply(settings, count):
    assert charge(certify(**settings)) == pytest.approx(count)


def test_the_best_stopping_time_is_the_one_certified():
    alone = [certify(steps=steps, candidates=3).bound for steps in (1, 30, 900)]
    together = certify(steps=[1, 30, 900])
    assert (together.bound, together.settings["steps"]) == (min(alone), 30)


def test_no_trial_sees_the_certified_start(monkeypatch):
    seen = []

    def watched(*arguments):
        for outcome in loop.follow(*arguments):
            seen.append(outcome.initial["h"] / arguments[2].widths["h"])
            yield outcome

    monkeypatch.setattr(tuner, "follow", watched)
    cert = pb.certify("gd", "linear", (X, Y), seed=3)
    assert cert.bound < 0.2
    assert seen
    assert not any(np.allclose(z, cert.initial_params / cert.settings["sigma"]) for z in seen)


def test_a_trained_prior_ignores_the_certified_rows(monkeypatch):
    tasks, right = [], chooser.Chooser.complete

    def watched(*arguments):
        setup = right(*arguments)
        tasks.append(setup.task)
        return setup

    monkeypatch.setattr(chooser.Chooser, "complete", watched)
    cert = pb.certify("gd", "linear", (X, Y), split=0.25, seed=0)
    rows = tasks[0].certified
    assert cert.m == len(rows) == 300
    assert cert.empirical_risk == np.mean((X[rows] @ cert.params > 0) != Y[rows])
    held_out = np.mean((X[rows] @ tasks[0].centre > 0) != Y[rows])
    expected = pb.kl_inverse(held_out, math.log(20) / 300)
    assert cert.comparisons["hold_out_bound"] == pytest.approx(expected)
    changed = X.copy()
    changed[rows] *= -3
    pb.certify("gd", "linear", (changed, Y), split=0.25, seed=0)
    np.testing.assert_array_equal(tasks[0].centre, tasks[1].centre)


def test_a_fresh_seed_is_recorded_and_repeats_the_run():
    first, second = certify(seed=None), certify(seed=None)
    again = certify(seed=first.seed)
    assert first.seed != second.seed
    assert again.terms == first.terms
    assert "seed was not picked" in str(again)
    assert "seed was not picked" not in str(first)


def test_the_callers_jax_settings_are_neither_used_nor_changed():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        cert = certify()
    assert cert.params.dtype == np.float64
    assert cert.terms == certify().terms
    assert jax.numpy.zeros(1).dtype == np.float32


def test_neither_the_callers_random_bits_nor_other_libraries_precision_matter():
    def state():
        return dict(jax.config.values), mpmath.mp.prec, flint.ctx.prec

    with jax.threefry_partitionable(False), mpmath.workprec(10), flint.ctx.workprec(10):
        before, cert = state(), certify(volume="probe")
        assert state() == before
    assert cert.to_dict() == certify(volume="probe").to_dict()


def test_a_vacuous_bound_is_issued_and_explained():
    cert = certify(sigma=1e-3)
    assert cert.bound > 0.99
    assert "the prior term" in cert.advice
    assert json.loads(json.dumps(cert.to_dict(), allow_nan=False))["advice"] == cert.advice


def test_a_declared_tail_changes_the_bound():
    cert = certify(tail={"sub_gaussian": 0.5})
    gap = 0.5 * math.sqrt(2 * sum(cert.terms.values()) / 399)
    assert cert.bound == pytest.approx(cert.empirical_risk + gap)


def test_a_printed_bound_is_rounded_up():
    assert [rounded_up(x) for x in (0.30001, 0.25, 0.99951)] == ["0.301", "0.25", "0.9996"]


def test_a_width_listed_twice_is_charged_twice_among_declared_candidates():
    assert charge(certify(sigma=[1.0] * 3, candidates=[1.0, 2.0])) == pytest.approx(6)
    assert charge(certify(prior=[1.0] * 3, candidates=[1.0])) == pytest.approx(3)


def test_no_bound_is_issued_for_more_candidates_than_were_charged(monkeypatch):
    plan = Setup.plan
    monkeypatch.setattr(Setup, "plan", lambda setup: replace(plan(setup), counts={}))
    with pytest.raises(AssertionError, match="more candidates"):
        certify(seed=[1, 2])


def test_a_choice_among_models_is_charged():
    names = ["least_squares", "linear"]
    alone = [certify(model=name, hyper={"eta": 0.2}, candidates=2).bound for name in names]
    together = certify(model=names, hyper={"eta": 0.2})
    assert (together.bound, together.settings["model"]) == (min(alone), names[np.argmin(alone)])


def test_any_kind_of_number_will_do_if_it_fits_a_float():
    assert certify(delta=Fraction(1, 4)).bound == certify(delta=np.float32(0.25)).bound
    with pytest.raises(pb.InputError, match="sigma"):
        certify(sigma=10**400)


def test_test_rows_must_have_the_datas_kind_of_target():
    with pytest.raises(pb.InputError, match="same kind"):
        certify(data=(X, X[:, 0]), test=(X[:2], ["a", "b"]))
