"""A fault planted in the code that issues a bound is caught by the checker."""

from dataclasses import replace

import pytest

from pbverify.bounds import tails
from pbverify.certification import scoring
from pbverify.certification.densities import Density, Space
from pbverify.certification.setup import Setup
from pbverify.rules.expr import number
from pbverify.symbolic.analysis import Analysis
from tests.certification.problems import certify


def halve(owner, name):
    right = getattr(owner, name)
    return owner, name, lambda *given: right(*given) / 2


def forget_a_count(setup, plan=Setup.plan):
    return replace(plan(setup), counts={**plan(setup).counts, "declared candidates": 1})


def widen(space, *given, right=Space._widths):
    return 1.5 * right(space, *given)


def shrink(analysis, right=Analysis.formula):
    return right.__get__(analysis, Analysis) * number(0.75)


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        (halve(Density, "log_density"), "the prior term"),
        ((Space, "_widths", widen), "the prior term"),
        ((Setup, "plan", forget_a_count), "the count of candidates"),
        (halve(tails.Tail, "confidence"), "the confidence term"),
        (halve(scoring, "mean_loss"), "the training risk"),
        (halve(tails, "rate"), "a larger bound"),
        ((Analysis, "formula", property(shrink)), "formula"),
    ],
)
def test_a_planted_fault_is_refused(monkeypatch, fault, named):
    monkeypatch.setattr(*fault)
    cert = certify(sigma=[0.25, 0.5, 1.0], candidates=2)
    assert cert.bound is None
    assert named in cert.reason and "checker" in cert.reason


@pytest.mark.parametrize(
    "tail",
    [
        {"sub_gaussian": 0.5},
        {"sub_gaussian": 0.5, "linear": True},
        {"sub_exponential": 0.5, "alpha": 10.0},
        {"psi": lambda slope: slope**2 / 8, "limit": 0.5},
        {"Psi": lambda u, v: 2 * (v - u) ** 2, "xi": 40.0},
    ],
)
def test_every_tail_is_checked(monkeypatch, tail):
    assert certify(tail=tail).bound < 1
    right = tails.Tail.bound
    monkeypatch.setattr(tails.Tail, "bound", lambda *given: 0.999 * right(*given))
    assert "a larger bound" in certify(tail=tail).reason
