"""One file, so that one worker computes each claim once."""

import json
import re
from fractions import Fraction
from functools import cache
from pathlib import Path

import pytest
import sympy as sp
from flint import arb

from pbverify import inequalities
from pbverify.inequalities.decision import decide
from pbverify.inequalities.statement import read
from proofs_checks import __main__ as command
from proofs_checks import beds, checks, report
from proofs_checks.catalogue import SECTIONS
from proofs_checks.checks import Check
from proofs_checks.claims import UNSTATED, Claim, Finding, Refutation
from proofs_checks.claims import claim as declare
from proofs_checks.errata import render_errata
from proofs_checks.sections import (
    comparisons,
    gradient_descent,
    gradient_flow,
    other_algorithms,
    own_bound,
    own_probes,
    own_staged,
    quantifier_reversal,
    random_features,
    regularisation,
    unbounded_losses,
    wide_networks,
)

CLAIMS = [entry for section in SECTIONS.values() for entry in section]
ERRATA = Path(__file__).parents[2] / "docs" / "errata.md"

judged = cache(Claim.judge)


@pytest.fixture(autouse=True, scope="module")
def prove_in_this_process():
    """Starting a process costs more than most of these proofs. The search is bounded by steps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inequalities, "decide_within", lambda *asked: decide(read(*asked[:2]), 4))
        yield


def everything():
    return {name: [judged(claim) for claim in claims] for name, claims in SECTIONS.items()}


def name_of(value):
    return value.gather.__name__ if isinstance(value, Claim) else None


@pytest.mark.parametrize("claim", CLAIMS, ids=name_of)
def test_claim_is_settled(claim):
    assert judged(claim).settled, report.explain(judged(claim))


def test_titles_are_distinct():
    assert len({claim.title for claim in CLAIMS}) == len(CLAIMS)


def test_errata_page_equals_the_computed_results():
    """The page lists every verdict, so this pins them too."""
    remedy = "run `python -m proofs_checks --errata > docs/errata.md` and review the change"
    assert ERRATA.read_text(encoding="utf-8") == render_errata(everything()), remedy


CHANGES = [
    (gradient_flow.theorem_1, {"sign": -1}),
    (gradient_flow.corollary_2, {"divisor": 3}),
    (gradient_flow.pinsker, {"constant": "2.01"}),
    (gradient_flow.union_over_horizons, {"price": "log(kappa)/2"}),
    (gradient_descent.theorem_4, {"sign": "+"}),
    (gradient_descent.theorem_4, {"lipschitz": "0.51"}),
    (gradient_descent.smoothness_is_pairwise, {"d": 1}),
    (gradient_descent.equations_9_to_11, {"slack": "0.69*delta"}),
    (gradient_descent.lemma_5, {"linear": "0.99"}),
    (gradient_descent.lemma_5, {"ratio": "1.499"}),
    (random_features.remark_18, {"offset": "0.99"}),
    (other_algorithms.theorem_9, {"lipschitz": "1"}),
    (other_algorithms.momentum_is_injective, {"floor": "0.501"}),
    (other_algorithms.momentum_determinant, {"formula": "-d*log(mu)"}),
    (other_algorithms.theorem_24, {"sign": 1}),
    (other_algorithms.damped_hamiltonian, {"formula": "-d*eps*eta/2"}),
    (comparisons.density_ratio, {"divisor": 3}),
    (comparisons.step_sum, {"constant": "1.499"}),
    (unbounded_losses.corollary_16, {"factor": 3}),
    (regularisation.equation_21, {"sign": 1}),
    (regularisation.langevin, {"divisor": 8}),
    (quantifier_reversal.holdout_bound, {"factor": "1.01"}),
    (own_bound.certificate_integrand, {"sign": 1}),
    (own_bound.exact_xi, {"constant": Fraction(1999, 1000)}),
    (own_bound.open_ended_search, {"offset": 0}),
    (own_bound.injective_by_structure, {"rules": ("gd",)}),
    (own_bound.injective_by_smoothness, {"logistic": "0.249"}),
    (own_bound.injective_by_smoothness, {"softmax": "0.499"}),
    (own_bound.round_trip, {"procedures": 2}),
    (own_bound.from_rest_recursion, {"limit": "1.01*(1 - r)^2"}),
    (own_probes.solve_route, {"divisor": 3}),
    (own_probes.implicit_step, {"point": "h"}),
    (own_probes.one_product, {"numerator": "2.99 - 2*b"}),
    (own_probes.n_products, {"power": 1}),
    (own_probes.trace_route, {"factor": "0.999"}),
    (own_probes.flow_route, {"sign": 1}),
    (gradient_flow.corollary_3, {"least": 7}),
    (gradient_descent.small_remarks, {"bound": "0.499*d"}),
    (gradient_descent.small_remarks, {"margins": "gamma > -1"}),
    (random_features.footnote_6, {"base": 3}),
    (random_features.lemma_17, {"least": 2}),
    (unbounded_losses.lemma_11, {"tilts": "lambda >= -1"}),
    (unbounded_losses.proposition_14, {"used": "m"}),
    (unbounded_losses.corollary_15, {"reach": "2.01"}),
    (quantifier_reversal.perfect_fit_bound, {"rate": "1.01"}),
    (own_bound.sign_descent_folds, {"eta": 0}),
    (own_probes.inexact_solve, {"factor": "0.99"}),
    (own_probes.similarity, {"sign": 1}),
    (own_probes.hutchinson, {"square": "2"}),
    (own_staged.staged_identity, {"ahead": 0}),
    (own_staged.staged_identity, {"last_power": 0}),
    (own_staged.staged_guesses, {"later_kicks_seen": 1}),
    (own_staged.staged_without_training, {"shrink": "b/V"}),
]


@pytest.mark.parametrize(("claim", "change"), CHANGES, ids=name_of)
def test_perturbing_a_proved_claim_breaks_it(claim, change):
    assert judged(claim).verdict == "proved"
    assert claim.judge(**change).verdict == "failed"


REPAIRS = [
    (gradient_flow.psi_is_m_kl, {"factor": 1}),
    (gradient_flow.kl_inverse_relaxation, {"factor": "2"}),
    (gradient_flow.equation_4, {"factor": "2"}),
    (random_features.proposition_6, {"factor": 2}),
    (wide_networks.lemma_20, {"step": "1/2"}),
    (wide_networks.remark_22, {"layers_summed": 2}),
    (other_algorithms.sgd_sign, {"sign": -1}),
    (other_algorithms.momentum_sign, {"sign": 1}),
    (other_algorithms.proposition_26, {"order": 1}),
    (comparisons.bound_with_b_k, {"factor": "2"}),
    (unbounded_losses.lemma_13, {"exponent": 1}),
    (gradient_flow.diverges_with_time, {"flat": 1}),
    (random_features.clipping, {"outer": max, "inner": min}),
    (random_features.proposition_7_linear, {"lowest": 0}),
    (wide_networks.remark_23, {"weights": ("-1", "-1/2")}),
    (comparisons.footnote_8, {"power": -1}),
    (unbounded_losses.lemma_10, {"by_slope": True}),
    (unbounded_losses.tilt_of_one, {"chosen": "1/100"}),
    (unbounded_losses.tighter_for_large_m, {"complexity": "10"}),
    (regularisation.label_noise, {"share": "1"}),
]


@pytest.mark.parametrize(("claim", "repair"), REPAIRS, ids=name_of)
def test_a_witness_does_not_refute_the_repaired_claim(claim, repair):
    assert judged(claim).verdict == "refuted"
    repaired = claim.judge(**repair)
    assert "failed" in {check.outcome for check in repaired.evidence.witness}
    assert repaired.verdict == "failed"


def test_every_proved_and_refuted_claim_has_a_changed_one():
    for verdict, changes in (("proved", CHANGES), ("refuted", REPAIRS)):
        titles = {claim.title for claim in CLAIMS if judged(claim).verdict == verdict}
        assert titles == {claim.title for claim, _ in changes}


def test_machine_and_prose_are_told_apart():
    text = " ".join(report.explain(judged(gradient_descent.theorem_4)).split())
    assert text.count("by machine passed:") == 2
    assert "in prose That -eta times the gradient" in text
    assert "Nothing: the checks are the" in report.explain(judged(gradient_descent.lemma_5))


def test_a_proof_on_a_narrower_domain_does_not_pass():
    assert checks.holds("sum(log(x)) <= sum(x) - d", "vector x").outcome == "unknown"


def test_weaker_kinds_of_evidence_can_fail_too():
    assert judged(unbounded_losses.corollary_12).verdict == "supported"
    assert unbounded_losses.corollary_12.judge(curvature=3).verdict == "failed"
    assert judged(wide_networks.curvature_limit).verdict == "not checkable"
    assert wide_networks.curvature_limit.judge(constant="3/2").verdict == "failed"


PASSED = Check("a step", "identity", "passed")
FAILED = Check("a step", "identity", "failed", "leaves 1")
UNDECIDED = Check("a step", "prove", "unknown", "out of time")
SAMPLED = Check("a step", "numerical", "passed", error_level="3 cases")


def refutation(witness, correction):
    return Refutation("result", "A case.", witness, "A correction.", correction, "None.")


def finding(evidence, obstacle=""):
    return Finding(Claim("Lemma 0", "A statement.", lambda: evidence, obstacle=obstacle), evidence)


@pytest.mark.parametrize(
    ("evidence", "obstacle", "verdict"),
    [
        ([PASSED, PASSED], "", "proved"),
        ([PASSED, SAMPLED], "", "supported"),
        ([PASSED, UNDECIDED], "", "unknown"),
        ([UNDECIDED, FAILED], "", "failed"),
        ([], "", "unknown"),
        ([PASSED], "No constants.", "not checkable"),
        ([FAILED], "No constants.", "failed"),
        ([], "No constants.", "unknown"),
        (refutation([PASSED], [PASSED]), "", "refuted"),
        (refutation([SAMPLED], [PASSED]), "", "unknown"),
        (refutation([], [PASSED]), "", "unknown"),
        (refutation([PASSED], []), "", "unknown"),
        (refutation([PASSED], [UNDECIDED]), "", "unknown"),
        (refutation([PASSED], [FAILED]), "", "failed"),
    ],
)
def test_verdict_follows_from_the_outcomes(evidence, obstacle, verdict):
    assert finding(evidence, obstacle).verdict == verdict


def test_errata_publish_only_what_was_refuted():
    confirmed = render_errata({"Part": [finding(refutation([PASSED], [PASSED]))]})
    unconfirmed = render_errata({"Part": [finding(refutation([FAILED], [PASSED]))]})
    assert "A correction." in confirmed
    assert "A correction." not in unconfirmed


def test_checks_do_not_pass_for_lack_of_evidence():
    x = sp.Symbol("x", real=True)
    assert checks.for_each("no cases", []).outcome == "failed"
    assert checks.sampled("no cases", [], "exact").outcome == "failed"
    assert checks.exactly("overlapping balls", arb(1, 0.1) <= arb(1, 0.1)).outcome == "failed"
    assert checks.identity("only for x >= 0", sp.sqrt(x**2), x).outcome != "passed"
    with pytest.raises(ValueError, match="exact numbers"):
        checks.identity("equal floats", 0.1 * x, 0.1 * x)


def test_frozen_bed_against_closed_forms():
    p = Fraction(3, 10)
    assert beds.chance(8, p, lambda risk: True) == 1
    assert beds.chance(8, p, lambda risk: risk == 0) == (1 - p) ** 8
    assert [beds.xi(m) for m in (1, 2, 3)] == [2, Fraction(5, 2), Fraction(26, 9)]
    moment = beds.log_moment(8, p, lambda risk: 8 * beds.kl(risk, p)).exp()
    assert abs(moment - beds.ball(beds.xi(8))) < 1e-12


def run(monkeypatch, capsys, results, *arguments):
    monkeypatch.setattr(command, "audit", lambda containing: results)
    return command.main(list(arguments)), capsys.readouterr().out


def test_json_lists_every_claim(monkeypatch, capsys):
    status, output = run(monkeypatch, capsys, everything(), "--json")
    assert status == 0
    assert [(row["claim"], row["verdict"], row["method"]) for row in json.loads(output)] == [
        (claim.title, judged(claim).verdict, judged(claim).method) for claim in CLAIMS
    ]


def test_table_has_a_line_for_every_claim(monkeypatch, capsys):
    status, output = run(monkeypatch, capsys, everything())
    lines = {" ".join(line.split()) for line in output.splitlines()}
    assert status == 0
    assert {f"{judged(c).verdict} {c.title} {judged(c).method}" for c in CLAIMS} <= lines


@pytest.mark.parametrize(("check", "wanted"), [(FAILED, 1), (UNDECIDED, 3)])
def test_an_unsettled_claim_sets_the_status_and_says_why(monkeypatch, capsys, check, wanted):
    status, output = run(monkeypatch, capsys, {"Part": [finding([PASSED, check])]})
    assert status == wanted
    assert check.reason in output


def test_a_title_selects_claims_to_explain(capsys):
    assert command.main(["equation (4)"]) == 0
    output = capsys.readouterr().out
    assert output.startswith("Equation (4): refuted")
    assert "counterexample" in output
    assert "Lemma 5" not in output


@pytest.mark.parametrize("arguments", [["no such title"], ["Lemma 5", "--errata"]])
def test_bad_arguments_exit_with_2(arguments):
    with pytest.raises(SystemExit) as stop:
        command.main(arguments)
    assert stop.value.code == 2


def test_an_entry_that_omits_its_argument_says_so():
    lemma = declare("Lemma 1", "x^2 >= 0.")(lambda: [checks.holds("x^2 >= 0")])
    assert lemma.judge().verdict == "proved"
    assert "does not give" in lemma.argument


def test_our_own_entries_give_their_arguments():
    assert UNSTATED not in {entry.in_prose for entry in CLAIMS}


def test_the_template_in_the_docs_runs():
    page = ERRATA.with_name("audit.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL)
    names = {}
    exec(example, names)
    assert names["lemma_2"].judge().verdict == "refuted"
