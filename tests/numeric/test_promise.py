"""The mean that the proof needs to be at most 1, for each route, and under planted faults."""

from dataclasses import replace

import jax.numpy as jnp
import pytest
from jax.flatten_util import ravel_pytree

import pbverify as pb
from benchmarks.promise import CASES, DELTA, measure, sample
from pbverify.certification.dynamics.injectivity import Argument
from pbverify.certification.dynamics.tracked import Tracked
from pbverify.numeric import anderson, round_trip, volume
from pbverify.numeric.step import compile_step
from pbverify.rules.expr import ZERO

RUNS, SAMPLES = 3000, 6


def breaks_the_promise(case):
    return measure(case, RUNS, SAMPLES).at_least > 1


@pytest.mark.parametrize("title", CASES)
def test_the_mean_is_at_most_one_and_failures_are_rarer_than_delta(title):
    found = measure(CASES[title], RUNS, SAMPLES)
    assert found.issued > 0
    assert found.at_least <= 1
    assert found.error < 0.15
    assert CASES[title].least_mean - 4 * found.error <= found.mean <= 1 + 4 * found.error
    assert found.failure_rate <= DELTA
    if title in ("gd, one product", "heavy ball from rest"):  # each takes a second compilation
        case = CASES[title]
        terms = pb.certify(case.rule, case.model, sample(0), seed=0, **case.settings).terms
        assert terms["prior"] + terms["volume"] == pytest.approx(found.first, abs=1e-9)


def test_a_flipped_sign_is_caught(monkeypatch):
    right = volume.formula_charge
    monkeypatch.setattr(volume, "formula_charge", lambda *arguments: -right(*arguments))
    assert breaks_the_promise(CASES["gd, exact"])


def test_a_dropped_term_is_caught(monkeypatch):
    right = volume.formula_charge

    def without_scalar_term(route, terms, site):
        return right(route, replace(terms, scalar=ZERO), site)

    monkeypatch.setattr(volume, "formula_charge", without_scalar_term)
    assert breaks_the_promise(CASES["heavy ball"])


def test_hutchinson_in_place_of_the_probe_is_caught(monkeypatch):
    def hutchinson(curved, top, probe):
        return probe @ curved(probe) + curved(probe) @ curved(probe)

    monkeypatch.setattr(volume, "product_charge", hutchinson)
    assert breaks_the_promise(CASES["gd, one product"])


def test_the_staircase_without_a_round_trip_is_caught(monkeypatch):
    monkeypatch.setattr(Tracked, "without_proof", lambda *_: Argument("checked", ""))
    assert breaks_the_promise(CASES["staircase, round trip"])


def test_a_warm_started_round_trip_is_caught(monkeypatch):
    def warm(rule, objective, before, after, names, widths):
        start, unravel = ravel_pytree(before)

        def residual(x):
            return compile_step(rule, objective)(unravel(x), names, 0)["h"] - after["h"]

        found, _ = anderson.solve(residual, start, lambda _, r: jnp.max(abs(r)) / 1e-12)
        return jnp.max(abs(found - start))

    monkeypatch.setattr(round_trip, "round_trip_error", warm)
    assert breaks_the_promise(CASES["staircase, round trip"])
