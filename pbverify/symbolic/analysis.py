"""Everything that the algebra finds out about a rule. Each part is worked out once, on demand."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from pbverify.algebra.limits import Stalled, time_limit
from pbverify.errors import InputError
from pbverify.rules.analysis import Injectivity
from pbverify.rules.expr import ZERO, Expr, nodes
from pbverify.rules.rule import Rule
from pbverify.symbolic.assumptions import needed, stated
from pbverify.symbolic.claims import Judgement, judge_claim
from pbverify.symbolic.counterexamples import CounterexampleSearch
from pbverify.symbolic.explanation import explain
from pbverify.symbolic.formula import write_formula
from pbverify.symbolic.injectivity import decide_injectivity, unknown
from pbverify.symbolic.jacobian import Jacobian
from pbverify.symbolic.jumps import may_jump
from pbverify.symbolic.proof import prove_equal
from pbverify.symbolic.series import expand
from pbverify.symbolic.translation import Translation

_TESTED_ONLY = (
    "the formula was written down from the elimination rightly: this was tested at up to 12 "
    "points, and not proved, so no certificate rests on it"
)


@dataclass(frozen=True)
class _Derived:
    formula: Expr | None
    is_proved: bool = False
    obstacle: str = ""


@dataclass(frozen=True, eq=False)
class Analysis:
    rule: Rule
    quadratic: bool = False  # whether the formula and the verdicts are for quadratic objectives

    def __getstate__(self) -> dict[str, object]:
        """FLINT's polynomials cannot be pickled or copied, so a copy works them out again."""
        return {key: value for key, value in vars(self).items() if key != "_jacobian"}

    @cached_property
    def _jacobian(self) -> Jacobian:
        return Jacobian(Translation(self.rule, quadratic=self.quadratic))

    @property
    def formula(self) -> Expr | None:
        """log|det J| of one step, or a flow's divergence. None if none was found."""
        return self._derived.formula

    @property
    def obstacle(self) -> str:
        """Why there is no formula, as a clause."""
        return self._derived.obstacle

    @property
    def formula_for_runs(self) -> Expr | None:
        """The formula, if a certificate may charge it. Otherwise a run takes the whole Jacobian.

        A block determinant inverts a matrix of its own: it is no cheaper, and may lose digits.
        """
        inverses = {part for part in nodes(self.formula or ZERO) if part.op == "inv"}
        is_block = not inverses <= {*nodes(*self.rule.updates.values())}
        return self.formula if self._derived.is_proved and not is_block else None

    @cached_property
    def _derived(self) -> _Derived:
        try:
            with time_limit():
                formula = write_formula(self._jacobian)
        except Stalled as stall:
            return _Derived(None, obstacle=str(stall))
        # The formula is what gets printed and charged. Writing it takes a search for short
        # spellings, so it is read back and proved like anyone's claim.
        with suppress(Stalled), time_limit(share=0.5):
            prove_equal(self._jacobian, formula)
            return _Derived(formula, is_proved=True)
        with suppress(Stalled), time_limit():
            search = CounterexampleSearch(
                self.rule, formula, "quadratic" if self.quadratic else "general"
            )
            compared = list(search.outcomes([1, 2, 3] * 4))
            if compared and not any(found.differs for found in compared):
                return _Derived(formula)
        return _Derived(None, obstacle="the one that was written failed when it was read back")

    @cached_property
    def assumptions(self) -> tuple[str, ...]:
        """What the formula takes for granted."""
        own, formula = stated(self.rule, self.quadratic), self.formula
        own += (_TESTED_ONLY,) if formula and not self._derived.is_proved else ()
        try:
            with time_limit():
                return own + needed(self._jacobian.translation.copy(), formula or ZERO)
        except Stalled:
            return (*own, "the rule and the formula are defined, and no branch is at its switch")

    @cached_property
    def injectivity(self) -> Injectivity:
        _ = self._derived  # first, so that the elimination has its full time
        try:
            # Traced code is often too large for any of the attempts, and should not wait for all.
            with time_limit(share=0.6 if self.rule.origin else 4):
                return decide_injectivity(self._jacobian)
        except Stalled as stall:
            return unknown(stall)

    @cached_property
    def may_jump(self) -> bool:
        """Whether the step switches on the state between branches that are not known to meet."""
        return may_jump(self.rule)

    def judge(self, claim: Expr) -> Judgement:
        derived = self._derived  # first, so that its spelling owes nothing to a claim

        def prove(claim: Expr) -> tuple[str, ...]:
            added = needed(self._jacobian.translation.copy(), claim)
            if claim is not derived.formula or not derived.is_proved:
                prove_equal(self._jacobian, claim)
            return added

        return judge_claim(self.rule, claim, self.quadratic, prove)

    def series(self, order: int) -> Expr:
        """An expression with no logdet that differs from the formula by O(eta^(order + 1))."""
        if isinstance(order, bool) or not isinstance(order, int) or order < 0:
            raise InputError(f"the order of a series is a whole number from 0, not {order!r}.")
        if self.formula is None:
            raise InputError(f"there is no formula to expand: {self.obstacle}.")
        try:
            with time_limit():
                return expand(self._jacobian, order)
        except Stalled as stall:
            raise InputError(f"no series in eta was found: {stall}.") from None

    def explanation(self) -> list[tuple[str, list[str]]]:
        """The elimination in words: headings, each with its lines."""
        formula = self.formula
        return explain(lambda: self._jacobian, formula)


def analyse(rule: Rule, objective: str | None = None) -> Analysis:
    """With `objective="quadratic"`, the Hessian is the constant `hess` of the weights."""
    if objective not in (None, "general", "quadratic"):
        raise InputError(f"objective must be 'general' or 'quadratic', not {objective!r}.")
    return Analysis(rule, objective == "quadratic")
