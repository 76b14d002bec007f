"""`derive`: a rule's formula, and whether its step is injective."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pbverify.algebra.limits import Stalled, time_limit
from pbverify.errors import InputError
from pbverify.loading import load_rule
from pbverify.results.prose import condition_of, explained, injectivity_block, quantity
from pbverify.results.theorem import notebook_summary, theorem_document
from pbverify.rules.analysis import Injectivity
from pbverify.rules.expr import Expr
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule
from pbverify.symbolic.formula import Jacobian
from pbverify.symbolic.injectivity import injectivity
from pbverify.symbolic.translation import Translation
from pbverify.text import labelled


@dataclass(frozen=True, repr=False)
class Derivation:
    _rule: Rule
    _formula: Expr | None
    _obstacle: str  # why there is no formula
    _injectivity: Injectivity

    @property
    def rule(self) -> str:
        """The rule in the notation. For traced code, this is what the code really does."""
        return self._rule.text

    @property
    def logdet(self) -> str | None:
        """log|det J| of one step, or a flow's divergence. None where the elimination stalls."""
        return None if self._formula is None else show(self._formula, self._rule)

    @property
    def injective(self) -> str:
        """One of "always", "conditional", "never" and "unknown"."""
        return self._injectivity.verdict

    @property
    def condition(self) -> str | None:
        """A sufficient condition, if `injective` is "conditional"."""
        return condition_of(self._injectivity, self._rule)

    @property
    def reason(self) -> str:
        inverse = "; ".join(self._injectivity.inverse)
        found = self._injectivity
        sentences = (self._obstacle, found.reason, found.remark, inverse and f"Inverse: {inverse}.")
        return " ".join(filter(None, sentences))

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("logdet", "injective", "condition", "reason")}

    def explain(self) -> str:
        """The elimination, step by step."""
        return explained(self._rule)

    def to_latex(self) -> str:
        """A LaTeX document whose one theorem states the rule, the hypotheses and the bound."""
        return theorem_document(self._rule, self._formula, self._injectivity)

    def to_jax(self, objective: Callable[[Any], Any]) -> Callable[..., Any]:
        """The formula as a function `(state, hyper, k=0)` that JAX can jit and differentiate.

        `objective` takes a flat vector. `state` and `hyper` map the rule's names to values.
        """
        from pbverify.numeric.formula import compile_formula

        if self._formula is None:
            raise InputError(f"there is no formula to convert. {self._obstacle}")
        compiled = compile_formula(self._formula, self._rule, objective)

        def formula(state: dict[str, Any], hyper: dict[str, Any], k: Any = 0) -> Any:
            needed = [*self._rule.state, *self._rule.hyperparameters, *self._rule.matrices]
            if missing := [name for name in needed if name not in state and name not in hyper]:
                raise InputError(f"the formula needs a value for {', '.join(missing)}.")
            return compiled(state, hyper, k)

        return formula

    def __str__(self) -> str:
        blocks = [
            labelled("Rule", self.rule),
            labelled(quantity(self._rule), self.logdet or self._obstacle),
            injectivity_block(self._injectivity, self._rule),
        ]
        if self._injectivity.inverse:
            blocks.append(labelled("Inverse", "\n".join(self._injectivity.inverse)))
        return "\n".join(blocks)

    def __repr__(self) -> str:
        return f"Derivation(logdet={self.logdet!r}, injective={self.injective!r})"

    def _repr_latex_(self) -> str:
        return notebook_summary(self._rule, self._formula, self._injectivity, "=", "")


def derive(rule: object) -> Derivation:
    """Derive log|det J| of `rule` for every dimension, and decide whether its step is injective."""
    loaded = load_rule(rule)
    formula, obstacle = None, ""
    try:
        with time_limit():
            formula = Jacobian(Translation(loaded)).formula()
    except Stalled as stall:
        obstacle = f"No formula was found: {stall}. The rule can still be tested numerically."
    return Derivation(loaded, formula, obstacle, injectivity(loaded))
