from collections import Counter

import pytest

from pbverify.algebra.limits import Stalled
from pbverify.errors import InputError
from pbverify.geometry import PROPERTIES, decide, decision, holding
from pbverify.geometry.proofs import prove
from pbverify.geometry.stages import composed, stages
from pbverify.loading import builtin_names, load_rule
from pbverify.rules.expr import name
from pbverify.symbolic.analysis import analyse
from tests.geometry.generated import check
from tests.geometry.schemes import SCHEMES, splitting


def is_proved_unaided(rule, property):
    try:
        prove(rule, property)
    except Stalled:
        return False
    return True


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_algebra_proves_what_holds_and_the_search_refutes_the_rest(scheme):
    text, holds, *_ = SCHEMES[scheme]
    rule = load_rule(text)
    for property in PROPERTIES:
        if property in holds and not (rule.flow and property == "symmetric"):
            assert is_proved_unaided(rule, property), property
        else:
            expected = "proved" if property in holds else "refuted"
            assert decide(rule, property).verdict == expected, property


@pytest.mark.parametrize(
    "scheme", ["heavy ball", "clipped force", "any force", "preconditioned force", "trapezoidal"]
)
def test_the_algebra_alone_proves_nothing_false(scheme):
    text, holds, *_ = SCHEMES[scheme]
    assert {p for p in PROPERTIES if is_proved_unaided(load_rule(text), p)} == set(holds)


@pytest.mark.parametrize("scheme", [name for name, entry in SCHEMES.items() if len(entry) == 3])
def test_the_factor(scheme):
    text, _, factor = SCHEMES[scheme]
    assert decide(load_rule(text), "conformal").factor == factor


def test_the_position_need_not_come_first():
    result = decide(load_rule(splitting("1")), "reversible")
    assert result.verdict == "proved" and "the momentum p " in result.reason


def test_friction_that_depends_on_time_gives_an_integral():
    result = decide(load_rule("dh/dt = v; dv/dt = -3/t*v - grad(h)"), "conformal")
    assert result.factor == "exp(integral of -3/t over t)"


@pytest.mark.parametrize("builtin", builtin_names())
def test_every_property_of_a_built_in_rule_is_decided(builtin):
    rule = load_rule(builtin)
    verdicts = {decide(rule, p).verdict for p in PROPERTIES if decision.applies(rule, p)}
    assert verdicts <= {"proved", "refuted"}


def test_a_splitting_falls_into_its_kicks_and_drifts():
    rule = load_rule(splitting("a"))
    kick, drift, last = stages(rule)
    assert drift.updates["p"] is rule.before("p") and last.updates == kick.updates
    assert composed(kick, composed(drift, last.updates)) == rule.updates


def test_an_assumption_on_the_state_does_not_pass_to_a_later_stage():
    rule = load_rule("assume v > 0; v = v - 1; h = h + v; v = abs(v) - v + sign(v)*v/2")
    assert all(not stage.assumptions for stage in stages(rule))
    assert not is_proved_unaided(rule, "conformal")


def test_what_holds_is_listed_but_not_for_a_step_that_folds():
    assert list(holding(analyse(load_rule("leapfrog")))) == list(PROPERTIES)
    assert list(holding(analyse(load_rule("heavy_ball")))) == ["conformal"]
    assert holding(analyse(load_rule("sign_sgd"))) == {}


def test_the_trapezoidal_rule_is_symplectic_on_quadratics():
    rule = load_rule(SCHEMES["trapezoidal"][0])
    assert decide(analyse(rule, "quadratic"), "symplectic").verdict == "proved"


@pytest.mark.parametrize("size", ["epsilon", "0.1"])
def test_a_step_size_must_be_called_eta_to_be_negated(size):
    with pytest.raises(InputError, match="Call the step size eta"):
        decide(load_rule(splitting("1").replace("eta", size)), "symmetric")


def test_a_step_back_that_is_defined_nowhere_is_no_inverse():
    result = decide(load_rule("h = h + sqrt(eta)*eta"), "symmetric")
    assert result.verdict == "refuted" and "not defined" in result.reason


@pytest.mark.parametrize(
    ("text", "property"),
    [
        ("dh/dt = -sign(grad(h))", "volume_preserving"),  # its divergence is 0, and paths merge
        ("dh/dt = -sign(grad(h))", "symmetric"),
        ("dh/dt = v; dv/dt = -t*grad(h)", "reversible"),
        ("v = where(sum(v) > 0, v, v/2); h = h + v", "conformal"),
        ("h = h + log(-eta)", "volume_preserving"),
    ],
)
def test_what_holds_only_point_by_point_is_not_proved(text, property):
    assert decide(load_rule(text), property).verdict != "proved"


def test_the_checker_stops_a_wrong_factor_and_a_wrong_counterexample(monkeypatch):
    monkeypatch.setattr(decision, "prove", lambda *_: name("eta"))
    result = decide(load_rule("heavy_ball"), "conformal")
    assert (result.verdict, result.factor) == ("unknown", None) and "checker" in result.reason

    found = decision.find_counterexample(load_rule("heavy_ball"), "symplectic", False)
    wrong = found[0], found[1] | {"mu": "1"}
    monkeypatch.setattr(decision, "find_counterexample", lambda *_: wrong)
    assert decide(load_rule("heavy_ball"), "symplectic").verdict == "unknown"


@pytest.mark.parametrize(
    ("rule", "property", "message"),
    [
        ("gd", "symplectic", "two vectors"),
        ("adam", "conformal", "two vectors"),
        ("nose_hoover", "reversible", "two vectors"),
        ("a = a + eta*b; b = b - eta*a", "reversible", "weights a"),
        ("leapfrog", "simplectic", "Did you mean 'symplectic'"),
    ],
)
def test_a_property_that_does_not_apply(rule, property, message):
    with pytest.raises(InputError, match=message):
        decide(load_rule(rule), property)


def test_proofs_about_generated_schemes_agree_with_autodiff():
    counts = sum(map(check, range(2, 6)), Counter())
    assert {name for name, is_proved, _ in counts if is_proved} == set(PROPERTIES)
