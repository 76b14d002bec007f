"""A verdict says how the text was read, what limits it, and what the checker made of it."""

import json
from dataclasses import replace

import pytest

import pbverify as pb
from pbverify.loading import load_rule
from pbverify.rules.analysis import Injectivity
from pbverify.rules.parse import parse_formula
from pbverify.rules.rule import Origin
from pbverify.symbolic.analysis import Analysis
from pbverify.symbolic.claims import Judgement


def outputs(result):
    texts = [str(result), json.dumps(result.to_dict()), result._repr_latex_()]
    if hasattr(result, "to_latex"):
        texts += [result.to_latex(), *([result.to_latex("formula")] if result.logdet else [])]
    return [" ".join(text.split()) for text in texts]


def test_the_reading_names_state_and_hyperparameters():
    rule = "x_{t+1} = x_t - eta*grad f(x_t) + beta*(x_t - x_{t-1})"
    for result in (pb.derive(rule), pb.verify(rule, "d*log(beta)")):
        assert result.reading == {"state": ["x", "x_prev"], "hyperparameters": ["eta", "beta"]}
        assert "x_prev = x_old" in str(result)
        assert result.warnings == []
    assert result.verdict == "proved"


def test_a_warning_reaches_every_output():
    rule = "v = e^(-gamma*eta)*v - eta*grad(h); h = h + eta*v"
    for result in (pb.derive(rule), pb.verify(rule, "-d*gamma*eta")):
        assert all("read as a hyperparameter" in text for text in [*outputs(result), repr(result)])
    assert result.verdict == "refuted"


def test_what_limits_traced_code_reaches_every_output():
    origin = Origin({}, {}, False, ("A note.",), assumptions=("an assumption",))
    rule = replace(load_rule("heavy_ball"), origin=origin)
    results = pb.derive(rule), pb.verify(rule, "0"), pb.verify(rule, property="conformal")
    for text in (text for result in results for text in outputs(result)):
        assert "A note" in text
        assert "an assumption" in text


def test_lamb_is_derived_for_one_flat_array(monkeypatch):
    monkeypatch.setattr(Analysis, "injectivity", Injectivity("unknown", "It is slow to decide."))
    result = pb.derive("optax:lamb")
    assert any("array" in assumption for assumption in result.assumptions)
    assert all("array" in text for text in outputs(result))
    assert result.warnings == []


def test_code_with_another_path_gets_no_verdict():
    origin = Origin({}, {}, False, (), obstacle="Matrices take another path.")
    rule = replace(load_rule("leapfrog"), origin=origin)
    derived = pb.derive(rule)
    assert (derived.logdet, derived.injective, derived.properties) == (None, "unknown", [])
    verified = [pb.verify(rule, "0"), pb.verify(rule, "nu"), pb.verify(rule, property="symplectic")]
    assert {result.verdict for result in verified} == {"unknown"}
    assert all(
        "another path" in text for result in (derived, *verified) for text in outputs(result)
    )


def test_a_property_is_refuted_only_at_the_size_that_params_gives():
    verdicts = [pb.verify("heavy_ball", property="symplectic", params=f"w={d}") for d in (1, 7)]
    assert [result.verdict for result in verdicts] == ["refuted", "unknown"]


def test_a_claim_for_quadratics_holds_at_given_shapes():
    claim = "2*log(mu) + logdet(I - eta*hess(h))"
    result = pb.verify("nesterov", claim, params="w=2", objective="quadratic")
    assert (result.verdict, "counterexample" in str(result)) == ("proved", False)


@pytest.mark.parametrize("claim", ["d*log(mu) <= d*(mu - 1)", "0 == 0", "(mu < 1) or not mu"])
def test_a_comparison_is_no_claim(claim):
    with pytest.raises(pb.InputError, match=r"a claim is a formula.*prove"):
        pb.verify("heavy_ball", claim)


@pytest.mark.parametrize("keywords", [{}, {"claim": "0", "property": "symplectic"}])
def test_verify_takes_a_claim_or_a_property(keywords):
    with pytest.raises(pb.InputError, match="either a claim"):
        pb.verify("leapfrog", **keywords)


def test_a_step_that_folds_names_the_run_that_can_be_certified():
    for text in outputs(pb.derive("sam"))[:-1]:
        assert "can still be certified" in text
        assert "no bound follows" not in text.lower()
    assert 'start="staged"' in pb.derive("sign_sgd").reason


def test_a_formula_that_the_checker_rejects_is_withheld(monkeypatch):
    wrong = parse_formula("2*d*log(mu)", load_rule("heavy_ball"))
    monkeypatch.setattr(Analysis, "formula", wrong)
    result = pb.derive("heavy_ball")
    assert (result.logdet, "withheld" in result.reason) == (None, True)


def test_a_verdict_that_the_checker_rejects_is_unknown(monkeypatch):
    refutation = pb.verify("heavy_ball", "0")
    for claim, planted in [
        ("0", Judgement("proved", "")),
        ("d*log(mu)", Judgement("refuted", "", (), refutation.counterexample)),
    ]:
        monkeypatch.setattr(Analysis, "judge", lambda *_, planted=planted: planted)
        result = pb.verify("heavy_ball", claim)
        assert (result.verdict, result.counterexample) == ("unknown", None)


def test_an_inverse_that_the_checker_rejects_is_withheld(monkeypatch):
    rule = load_rule("heavy_ball")
    found = Analysis(rule).injectivity
    wrong = replace(found, undo=tuple((v, value + value) for v, value in found.undo))
    monkeypatch.setattr(Analysis, "injectivity", wrong)
    assert pb.derive(rule).injective == "unknown"
