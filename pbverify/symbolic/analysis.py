"""Everything that the algebra finds out about a rule. Each part is worked out once, on demand."""

from dataclasses import dataclass
from functools import cached_property

from pbverify.algebra.limits import Stalled, time_limit
from pbverify.rules.analysis import Injectivity
from pbverify.rules.expr import Expr
from pbverify.rules.rule import Rule
from pbverify.symbolic.claims import Judgement, judge
from pbverify.symbolic.explanation import explanation
from pbverify.symbolic.formula import Jacobian
from pbverify.symbolic.injectivity import injectivity
from pbverify.symbolic.jumps import may_jump
from pbverify.symbolic.translation import Translation


@dataclass(frozen=True, eq=False)
class Analysis:
    rule: Rule

    @property
    def formula(self) -> Expr | None:
        """log|det J| of one step, or a flow's divergence. None if none was found."""
        return self._derived[0]

    @property
    def obstacle(self) -> str:
        """Why there is no formula, as a clause."""
        return self._derived[1]

    @cached_property
    def _derived(self) -> tuple[Expr | None, str]:
        try:
            with time_limit():
                return Jacobian(Translation(self.rule)).formula(), ""
        except Stalled as stall:
            return None, str(stall)

    @cached_property
    def injectivity(self) -> Injectivity:
        return injectivity(self.rule)

    @cached_property
    def may_jump(self) -> bool:
        """Whether the step switches on the state between branches that are not known to meet."""
        return may_jump(self.rule)

    def judge(self, claim: Expr) -> Judgement:
        return judge(self.rule, claim)

    def explanation(self) -> list[tuple[str, list[str]]]:
        """The elimination in words: headings, each with its lines."""
        return explanation(self.rule)


def analyse(rule: Rule) -> Analysis:
    return Analysis(rule)
