"""`verify`: the verdict on a formula that someone has claimed for a rule."""

from dataclasses import dataclass
from typing import Any

from pbverify.errors import InputError
from pbverify.loading import load_rule
from pbverify.results.prose import explained, injectivity_block, quantity
from pbverify.results.theorem import notebook_summary
from pbverify.rules.analysis import Injectivity
from pbverify.rules.expr import Expr
from pbverify.rules.parse import parse_formula
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule
from pbverify.symbolic.claims import Judgement, judge
from pbverify.symbolic.formula import log_determinant
from pbverify.symbolic.injectivity import injectivity
from pbverify.text import labelled


@dataclass(frozen=True, repr=False)
class Verification:
    _rule: Rule
    _claim_text: str
    _claim: Expr
    _judgement: Judgement
    _injectivity: Injectivity

    @property
    def verdict(self) -> str:
        """One of "proved", "refuted" and "unknown"."""
        return self._judgement.verdict

    @property
    def counterexample(self) -> dict[str, str] | None:
        return self._judgement.counterexample

    @property
    def assumptions(self) -> list[str]:
        """The rule's own, and what it takes for both sides to be defined."""
        return list(self._judgement.assumptions)

    @property
    def injective(self) -> str:
        return self._injectivity.verdict

    @property
    def reason(self) -> str:
        # A right formula for a step that folds is the trap that this sentence is for.
        warning = self._injectivity.reason if self.injective == "never" else ""
        return f"{self._judgement.reason} {warning}".strip()

    def to_dict(self) -> dict[str, Any]:
        keys = ("verdict", "counterexample", "assumptions", "injective", "reason")
        return {key: getattr(self, key) for key in keys}

    def explain(self) -> str:
        """The elimination that gives the true formula, step by step."""
        return explained(self._rule)

    def __str__(self) -> str:
        blocks = [
            labelled("Rule", self._rule.text),
            labelled("Claim", self._claim_text),
            labelled("Verdict", f"{self.verdict}\n{self._judgement.reason}"),
        ]
        if self.counterexample:
            lines = (f"{key} = {value}" for key, value in self.counterexample.items())
            blocks.append(labelled("Counterexample", "\n".join(lines)))
        if self.verdict != "proved" and (formula := log_determinant(self._rule)):
            blocks.append(labelled(quantity(self._rule), show(formula, self._rule)))
        if self.assumptions:
            blocks.append(labelled("Assuming", "\n".join(self.assumptions)))
        return "\n".join([*blocks, injectivity_block(self._injectivity, self._rule)])

    def __repr__(self) -> str:
        return f"Verification(verdict={self.verdict!r}, injective={self.injective!r})"

    def _repr_latex_(self) -> str:
        relation = {"proved": "=", "refuted": r"\ne", "unknown": r"\stackrel{?}{=}"}[self.verdict]
        return notebook_summary(self._rule, self._claim, self._injectivity, relation, self.verdict)


def verify(rule: object, claim: str) -> Verification:
    """Prove or refute that `claim` is log|det J| of `rule`, for every dimension and objective."""
    loaded = load_rule(rule)
    try:
        parsed = parse_formula(claim, loaded)
    except InputError as error:
        raise InputError(f"in the claim, {error}") from None
    return Verification(loaded, claim.strip(), parsed, judge(loaded, parsed), injectivity(loaded))
