"""Faults planted in the code that the checker checks, seen through the public interface."""

from dataclasses import replace

import numpy as np
import pytest

import pbverify as pb
from pbverify.rules import printing
from pbverify.rules.expr import TWO
from pbverify.symbolic import analysis, claims, jacobian
from pbverify.symbolic.counterexamples import TrialPoint
from pbverify.symbolic.linear import combine

# Spelled as in no other test, so that nothing faulty is ever remembered for one.
STEP = "v = planted*v - eta*grad(h); h = h + v"
FLOW = "dh/dt = -eta*planted*grad(h)"


def misprint(monkeypatch):
    spelled = printing.spelled_call

    def faulty(expr):
        function, args = spelled(expr)
        return {"log": "log1p"}.get(function, function), args

    monkeypatch.setattr(printing, "spelled_call", faulty)


def scale_a_row(by):
    def plant(monkeypatch):
        differentiate = jacobian.differentiate

        def faulty(*args):
            first, *others = differentiate(*args)
            return [combine([(by, first)]), *others]

        monkeypatch.setattr(jacobian, "differentiate", faulty)

    return plant


FAULTS = {
    "printer": (STEP, misprint),
    "elimination": (STEP, scale_a_row(2)),
    "sign": (FLOW, scale_a_row(-1)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_derive_withholds_a_faulty_formula(fault, monkeypatch):
    rule, plant = FAULTS[fault]
    with monkeypatch.context() as patch:
        plant(patch)
        derived = pb.derive(rule)
        assert derived.logdet is None and "checker disagrees" in derived.reason
    assert pb.derive(rule).logdet is not None


@pytest.mark.parametrize("fault", FAULTS)
def test_certify_refuses_a_faulty_formula(fault, monkeypatch):
    rule, plant = FAULTS[fault]
    plant(monkeypatch)
    data = np.eye(8, 2), np.arange(8) % 2
    settings = {"hyper": {"planted": 0.5, "eta": 0.1}, "sigma": 1.0}
    settings |= {"horizon": 1.0} if rule == FLOW else {"steps": 2}
    certificate = pb.certify(rule, "linear", data, **settings)
    assert certificate.bound is None and "checker disagrees" in certificate.reason


def test_a_faulty_proof_is_no_proof(monkeypatch):
    scale_a_row(2)(monkeypatch)
    monkeypatch.setattr(
        claims.CounterexampleSearch, "quick", lambda _: None
    )  # which would catch it first
    result = pb.verify(STEP, "d*log(2*planted)")
    assert result.verdict == "unknown" and "checker disagrees" in result.reason


def test_a_faulty_counterexample_refutes_nothing(monkeypatch):
    exact = TrialPoint.jacobian
    monkeypatch.setattr(TrialPoint, "jacobian", lambda point: exact(point) * 2)
    result = pb.verify(STEP, "d*log(planted)")
    assert (result.verdict, result.counterexample) == ("unknown", None)
    assert "checker" in result.reason


def test_a_faulty_inverse_shows_no_injectivity(monkeypatch):
    decide = analysis.decide_injectivity

    def faulty(*args):
        found = decide(*args)
        return replace(found, undo=tuple((v, value * TWO) for v, value in found.undo))

    assert pb.derive(STEP).injective == "always"
    monkeypatch.setattr(analysis, "decide_injectivity", faulty)
    derived = pb.derive(STEP)
    assert derived.injective == "unknown" and "checker disagrees" in derived.reason
