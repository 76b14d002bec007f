"""`derive`: a rule's formula, whether its step is injective, and its geometric properties."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

from pbverify.errors import InputError
from pbverify.results.findings import examine
from pbverify.results.prose import condition_of, injectivity_block, listed, quantity, rule_blocks
from pbverify.results.result import RuleResult
from pbverify.results.theorem import formula_alone, notebook_summary, theorem_document
from pbverify.rules import typesetting
from pbverify.rules.expr import Expr, contains
from pbverify.rules.printing import show
from pbverify.text import labelled

_KEYS = (
    *("logdet", "injective", "condition", "reason"),
    *("reading", "warnings", "assumptions", "properties"),
)
# The largest d for an explicit Jacobian, without and with a symbolic inverse in it.
_MAX_DIMENSION, _MAX_INVERTED = 16, 4


class Derivation(RuleResult):
    @property
    def rule(self) -> str:
        """The rule in the notation. For traced code, this is what the code really does."""
        return self._found.rule.text

    @property
    def logdet(self) -> str | None:
        """log|det J| of one step, or a flow's divergence. None if no formula was established."""
        found = self._found
        return None if found.formula is None else show(found.formula, found.rule)

    @property
    def condition(self) -> str | None:
        """A sufficient condition, if `injective` is "conditional"."""
        return condition_of(self._found.injectivity, self._found.rule)

    @property
    def reason(self) -> str:
        found = self._found.injectivity
        inverse = f"Inverse: {'; '.join(found.inverse)}." if found.inverse else None
        sentences = (self._found.obstacle, found.reason, found.remark, inverse)
        return " ".join(dict.fromkeys(filter(None, sentences)))

    @property
    def assumptions(self) -> list[str]:
        """What the formula takes for granted."""
        return self._found.assumptions

    @property
    def properties(self) -> list[str]:
        """The geometric properties that are proved. `verify` decides the others."""
        return list(self._found.properties)

    def to_dict(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _KEYS}

    def series(self, n: int) -> str:
        """The formula expanded in `eta`, up to O(eta^(n + 1))."""
        self._formula()
        return show(self._found.analysis.series(n), self._found.rule)

    def to_latex(self, part: str = "theorem") -> str:
        """A document that states the rule and its bound as a theorem, or the "formula" alone."""
        if part not in ("theorem", "formula"):
            raise InputError(f"part is 'theorem' or 'formula', not {part!r}.")
        found = self._found
        return (
            formula_alone(found, self._formula()) if part == "formula" else theorem_document(found)
        )

    def to_sympy(self) -> Any:
        """The formula, with `d` as a symbol and each Hessian a matrix symbol such as `hess(h)`."""
        from pbverify.rules.to_sympy import formula_to_sympy

        return formula_to_sympy(self._formula(), self._found.rule)

    def jacobian(self, d: int | None = None) -> Any:
        """The SymPy matrix of the step's derivatives, for a general objective in `d` dimensions.

        Rows and columns follow `reading["state"]`. The objective's derivatives are symbols such as
        `hess(h)[0, 1]`. `d` may be left out where `params` fixed it.
        """
        from pbverify.rules.to_sympy import explicit_jacobian

        rule = self._found.rule
        if self._found.mistraced:
            raise InputError(self._found.mistraced)
        fixed = rule.origin.dimension if rule.origin else None
        if fixed and d not in (None, fixed):
            raise InputError(f"params makes d equal to {fixed}, not {d!r}.")
        d = fixed or d
        inverts = rule.implicit or any(contains(update, "inv") for update in rule.updates.values())
        most = _MAX_INVERTED // max(len(rule.implicit), 1) or 1 if inverts else _MAX_DIMENSION
        if isinstance(d, bool) or not isinstance(d, Integral) or not 1 <= int(d) <= most:
            raise InputError(f"for this rule d must be a whole number from 1 to {most}, not {d!r}.")
        return explicit_jacobian(rule, int(d))

    def to_jax(self, objective: Callable[[Any], Any]) -> Callable[..., Any]:
        """The formula as a function `(state, hyper, k=0)` that JAX can jit and differentiate.

        `objective` takes a flat vector. `state` and `hyper` map the rule's names to values: arrays
        for vectors and noise, and JAX functions for declared functions and potentials.
        """
        from pbverify.numeric.formula import compile_formula

        rule = self._found.rule
        compiled = compile_formula(self._formula(), rule, objective)
        known = rule.origin.bindings if rule.origin else {}

        def formula(state: dict[str, Any], hyper: dict[str, Any], k: Any = 0) -> Any:
            given = {*state, *hyper, *known, *rule.temporaries}
            if missing := [name for name in rule.names if name not in given]:
                raise InputError(f"the formula needs a value for {', '.join(missing)}.")
            return compiled(state, {**known, **hyper}, k)

        return formula

    def _formula(self) -> Expr:
        if self._found.formula is None:
            raise InputError(f"this needs a formula. {self._found.obstacle}")
        return self._found.formula

    def __str__(self) -> str:
        found = self._found
        properties = [
            name.replace("_", "-") + (f" (factor {decision.factor})" if decision.factor else "")
            for name, decision in found.properties.items()
        ]
        blocks = [
            *rule_blocks(found.rule, self.warnings),
            labelled(quantity(found.rule), self.logdet or found.obstacle),
            *listed("Assuming", self.assumptions),
            injectivity_block(found.injectivity, found.rule),
            *listed("Inverse", found.injectivity.inverse),
            *listed("Properties", [", ".join(properties)]),
            *listed("Checked", found.said("agrees")),
        ]
        return "\n".join(blocks)

    def __repr__(self) -> str:
        return self._repr(f"logdet={self.logdet!r}")

    def _repr_latex_(self) -> str:
        formula = self._found.formula

        def statement(typeset: typesetting.Typesetter) -> str:
            right = r"\text{no formula was found}" if formula is None else typeset(formula)
            return f"{typesetting.quantity(typeset.rule)} &= {right}"

        return notebook_summary(self._found, statement, self.assumptions)


def derive(rule: object, *, params: Any = None, objective: str | None = None) -> Derivation:
    """Derive log|det J| of `rule` for every dimension, and decide whether its step is injective.

    `params` gives the shapes of the weights, for code that depends on them. With
    `objective="quadratic"` the Hessian is constant.
    """
    found = examine(rule, params, objective)
    _ = found.formula, found.injectivity  # now, so that errors and warnings do not come later
    return Derivation(found)
