"""The verdict on a claim about code that is only one case of its rule.

A proof for every unknown function, mask and dimension covers the code. A counterexample that
chooses these freely says nothing about it, so a claim is refuted only by running the code itself.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from pbverify.rules.expr import MINUS_INFINITY, Expr, contains
from pbverify.rules.rule import Rule
from pbverify.symbolic.assumptions import stated
from pbverify.symbolic.claims import Judgement
from pbverify.testing.jacobian import LARGEST_JACOBIAN, logdet_judge
from pbverify.testing.matching import same_step_judge
from pbverify.testing.search import Example, FailedCase, Judge, Options, Skip, search
from pbverify.testing.subject import VECTORS, Subject
from pbverify.tracing.evaluate import evaluate
from pbverify.tracing.shapes import as_shapes, specialised, with_dimension

_EXAMPLES = 20
_BY_RUNNING = "At this point the claim differs from autodiff of the step, by more than rounding."
_BY_FORMULA = "With these settings the claim differs from the proved formula, at every state."
_NEITHER = (
    "No case of the code refutes the claim, but it was not proved: it does not hold for every "
    "choice of the rule's functions, masks and dimension."
)
_KEYS = {
    "objective C(x)": "objective",
    "the formula": "claimed value",
    "log|det J| by autodiff": "true value",
    "divergence by autodiff": "true value",
}


def judge_particular(
    rule: Rule,
    claim: Expr,
    formula: Expr | None,
    judge: Callable[[Expr], Judgement],
    quadratic: bool = False,
) -> Judgement:
    """`formula` is the rule's, and `judge` decides a claim about the rule in all its generality."""
    origin = rule.origin
    assert origin is not None
    # Where the rule hides some of the code, running that goes first, and so guards every proof.
    refute = partial(_refutation, rule, claim, formula, judge, quadratic)
    if origin.bindings and (refuted := refute()):
        return refuted
    general = judge(claim)
    if general.verdict != "proved" and formula and MINUS_INFINITY not in (claim, formula):
        # For the code this equals the claim, whatever `formula` is, and it can hold in general.
        claimed, true = _at_shapes(claim, rule), _at_shapes(formula, rule)
        if claimed is not claim or true is not formula:
            general = judge(formula + (claimed - true))
    if general.verdict == "proved":
        covered = f"at d = {origin.dimension}, for" if origin.dimension else "for every d and"
        return replace(general, reason=general.reason.replace("for every d and", covered))
    if not origin.bindings and (refuted := refute()):
        return refuted
    return (
        Judgement("unknown", _NEITHER, general.assumptions)
        if general.verdict == "refuted"
        else general
    )


def _refutation(
    rule: Rule,
    claim: Expr,
    formula: Expr | None,
    judge: Callable[[Expr], Judgement],
    quadratic: bool,
) -> Judgement | None:
    """A case of the code at which the claim is wrong."""
    origin = rule.origin
    assert origin is not None

    def refuted(reason: str, case: dict[str, str]) -> Judgement:
        shown = {_KEYS.get(key, key): text for key, text in case.items()}
        return Judgement("refuted", reason, stated(rule, quadratic), shown)

    shapes = [as_shapes((origin.dimension,))] if origin.dimension else VECTORS
    if origin.code and origin.code.shapes is not None:
        shapes = [origin.code.shapes]
    subjects = [Subject(rule, x, origin.code, constants=origin.bindings) for x in shapes]
    if subjects[-1].dimension * len(rule.state) <= LARGEST_JACOBIAN:
        options = Options(examples=_EXAMPLES)
        case = search(
            "", subjects, lambda x: _by_running(x, claim, quadratic), options
        ).counterexample
        return refuted(_BY_RUNNING, case) if case else None
    # There are too many weights for autodiff, but a formula that reads no state needs none.
    if formula is None:
        return None
    claimed, true = _at_shapes(claim, rule), _at_shapes(formula, rule)
    if not (_is_number(rule, claimed) and _is_number(rule, true)):
        return None
    small = [Subject(rule, VECTORS[0], constants=dict.fromkeys(origin.bindings))]
    case = search("", small, lambda _: _by_values(claimed, true), Options()).counterexample
    if not case or judge(formula).verdict != "proved":
        return None
    kept = (*rule.hyperparameters, rule.clock, "claimed value", "true value")
    settings = {key: text for key, text in case.items() if key in kept}
    return refuted(_BY_FORMULA, {"d": str(origin.dimension), **settings})


def _at_shapes(formula: Expr, rule: Rule) -> Expr:
    return with_dimension(
        specialised(formula, rule), rule.origin.dimension if rule.origin else None
    )


def _by_running(subject: Subject, claim: Expr, quadratic: bool) -> Judge:
    """A failure counts only at a point where the code's own step is the one differentiated."""
    differs, departs = (
        logdet_judge(subject, claim),
        same_step_judge(subject, subject.step_as_given, subject.step),
    )

    def judge(case: Example) -> FailedCase | Skip | None:
        verdict = differs(replace(case, objective=case.objective.bowl) if quadratic else case)
        if (
            isinstance(verdict, FailedCase)
            and subject.traced
            and isinstance(departs(verdict.case), FailedCase)
        ):
            return Skip("the code departs from its rule")
        return verdict

    return judge


def _is_number(rule: Rule, expr: Expr) -> bool:
    return (
        expr is not MINUS_INFINITY
        and not rule.reads_state(expr)
        and not contains(expr, "sum", "logdet", "trace")
    )


def _by_values(claim: Expr, formula: Expr) -> Judge:
    def judge(case: Example) -> FailedCase | Skip | None:
        claimed, true = (evaluate(x, {**case.hyper, "k": case.k}) for x in (claim, formula))
        if not np.isfinite(claimed + true):
            return Skip("the formula is not defined")
        if np.isclose(claimed, true, rtol=1e-6, atol=1e-6):
            return None
        return FailedCase("", case, {"claimed value": claimed, "true value": true})

    return judge
