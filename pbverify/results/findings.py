"""What the algebra says of a rule, once the independent checker has had its say."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pbverify.check import Opinion, check_counterexample, check_formula, check_inverse
from pbverify.geometry import Decision, decide, holding
from pbverify.loading import load_rule
from pbverify.rules.analysis import Injectivity
from pbverify.rules.expr import MINUS_INFINITY, Expr
from pbverify.rules.rule import Rule
from pbverify.symbolic.analysis import Analysis, analyse
from pbverify.symbolic.claims import Judgement

_CHECKED_RUN = (
    "A single run can still be certified: certify checks that each of its steps is undone, "
    "and refuses if one is not."
)
_NOT_THIS_CASE = (
    "The rule lacks the property in general, but the counterexample is not one for these shapes "
    "and this code. Test it with pbverify.testing."
)
_STAGED_RUN = 'A run can still be certified with start="staged", which needs no injectivity.'


@dataclass(frozen=True, eq=False)
class Findings:
    analysis: Analysis
    opinions: list[Opinion] = field(default_factory=list)  # of the checks made so far

    @property
    def rule(self) -> Rule:
        return self.analysis.rule

    @property
    def mistraced(self) -> str | None:
        """Why a verdict on the rule would not be one on the code that it was traced from."""
        return self.rule.origin.obstacle if self.rule.origin else None

    @property
    def is_particular(self) -> bool:
        return bool(self.rule.origin and self.rule.origin.is_particular)

    @property
    def formula(self) -> Expr | None:
        return self._derived[0]

    @property
    def obstacle(self) -> str:
        """Why there is no formula."""
        return self._derived[1]

    @cached_property
    def _derived(self) -> tuple[Expr | None, str]:
        if self.mistraced:
            return None, self.mistraced
        if (formula := self.analysis.formula) is None:
            stall = self.analysis.obstacle
            return None, f"No formula was found: {stall}. The rule can still be tested numerically."
        if doubt := self._doubt(self._check(formula)):
            return None, f"The derived formula is withheld. {doubt}"
        if self.is_particular:
            from pbverify.tracing.shapes import specialised

            formula = specialised(formula, self.rule)
        return formula, ""

    @cached_property
    def injectivity(self) -> Injectivity:
        if self.mistraced:
            return Injectivity("unknown", self.mistraced)
        found = self.analysis.injectivity
        if found.undo and (doubt := self._doubt(check_inverse(self.rule, found.undo))):
            return Injectivity("unknown", f"The derived inverse is withheld. {doubt}")
        if found.verdict != "never":
            return found
        way_out = _CHECKED_RUN if self.folds_only_in_places else _STAGED_RUN
        return replace(found, remark=" ".join(filter(None, (found.remark, way_out))))

    @property
    def folds_only_in_places(self) -> bool:
        """Whether a step that is not injective may yet be undone along one run."""
        analysis = self.analysis
        return not (analysis.may_jump or analysis.formula is MINUS_INFINITY or self.rule.flow)

    @cached_property
    def properties(self) -> dict[str, Decision]:
        """The geometric properties that are proved."""
        return {} if self.formula is None else holding(self.analysis)

    def judge(self, claim: Expr) -> Judgement:
        if not self.is_particular:
            return self._judge_rule(claim)
        from pbverify.testing.verdicts import judge_particular

        analysis = self.analysis
        found = judge_particular(
            self.rule, claim, analysis.formula, self._judge_rule, analysis.quadratic
        )
        # A refutation of the general rule is discarded, and with it what the checker said of it.
        self.opinions[:] = self.opinions[-1:] if found.verdict == "proved" else []
        return found

    def _judge_rule(self, claim: Expr) -> Judgement:
        found = self.analysis.judge(claim)
        if found.verdict == "unknown":
            return found
        if found.counterexample is None:
            opinion = self._check(claim)
        else:
            opinion = check_counterexample(self.rule, claim, found.counterexample)
        doubt = self._doubt(opinion)
        return Judgement("unknown", doubt, found.assumptions) if doubt else found

    def decide(self, property: str) -> Decision:
        found = decide(self.analysis, property)
        if self.mistraced:
            return Decision("unknown", self.mistraced)
        origin = self.rule.origin
        if origin and origin.is_particular and found.counterexample:
            is_this_case = (
                found.counterexample["d"] == str(origin.dimension) and not origin.bindings
            )
            return found if is_this_case else Decision("unknown", _NOT_THIS_CASE, found.assumptions)
        return found

    def _check(self, formula: Expr) -> Opinion:
        return check_formula(self.rule, formula, quadratic=self.analysis.quadratic)

    def _doubt(self, opinion: Opinion) -> str | None:
        self.opinions.append(opinion)
        return opinion.reason if opinion.status == "disagrees" else None

    def said(self, status: str) -> list[str]:
        """The checker's sentences with this status."""
        return list(dict.fromkeys(o.reason for o in self.opinions if o.status == status))

    @property
    def warnings(self) -> list[str]:
        return [*self.rule.warnings, *self.said("unchecked")]

    @property
    def assumptions(self) -> list[str]:
        """What the derived formula takes for granted."""
        return self.with_caveats(() if self.mistraced else self.analysis.assumptions)

    def with_caveats(self, assumptions: tuple[str, ...]) -> list[str]:
        """`assumptions`, and whatever limits a verdict on traced code."""
        origin = self.rule.origin
        caveats = (*origin.assumptions, *origin.notes) if origin else ()
        return list(dict.fromkeys((*assumptions, *caveats)))


def examine(rule: object, params: Any, objective: str | None) -> Findings:
    return Findings(analyse(load_rule(rule, params), objective))
