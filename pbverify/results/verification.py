"""`verify`: the verdict on a formula, or a geometric property, that is claimed for a rule."""

from dataclasses import dataclass, replace
from typing import Any

from pbverify.errors import InputError
from pbverify.geometry import Decision
from pbverify.results.findings import examine
from pbverify.results.prose import injectivity_block, listed, quantity, rule_blocks
from pbverify.results.result import RuleResult
from pbverify.results.theorem import notebook_summary
from pbverify.rules import typesetting
from pbverify.rules.expr import Expr, nodes
from pbverify.rules.from_sympy import is_sympy, notation_of
from pbverify.rules.latex import escape_in_mathematics
from pbverify.rules.parse import parse_formula
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule
from pbverify.symbolic.claims import Judgement
from pbverify.text import labelled

_KEYS = ("verdict", "counterexample", "assumptions", "injective", "reason", "reading", "warnings")
_RELATIONS = {"proved": "=", "refuted": r"\ne", "unknown": r"\stackrel{?}{=}"}


@dataclass(frozen=True, repr=False)
class Verification(RuleResult):
    _claim_text: str  # the formula, or the property's name
    _claim: Expr | None
    _judgement: Judgement | Decision
    _checks: tuple[str, ...]  # what the checker said of the verdict
    _warnings: tuple[str, ...]  # as they stood then: printing may lead to further checks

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
        return self._found.with_caveats(self._judgement.assumptions)

    @property
    def reason(self) -> str:
        # A right formula for a step that folds is the trap that these sentences are for.
        found = self._found.injectivity
        folds = (found.reason, found.remark) if found.verdict == "never" else ()
        return " ".join(filter(None, (self._judgement.reason, *folds)))

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    @property
    def factor(self) -> str | None:
        """The c of J' Omega J = c Omega, where the property "conformal" is proved."""
        return self._judgement.factor if isinstance(self._judgement, Decision) else None

    def to_dict(self) -> dict[str, Any]:
        keys = _KEYS + ("factor",) * isinstance(self._judgement, Decision)
        return {key: getattr(self, key) for key in keys}

    def __str__(self) -> str:
        found, rule = self._found, self._found.rule
        values = (self.counterexample or {}).items()
        blocks = [
            *rule_blocks(rule, self.warnings),
            labelled("Claim", self._claim_text),
            labelled("Verdict", f"{self.verdict}\n{self._judgement.reason}"),
            *listed("Counterexample", (f"{key} = {value}" for key, value in values)),
        ]
        if self.verdict != "proved" and self._claim and found.formula:
            blocks.append(labelled(quantity(rule), show(found.formula, rule)))
        blocks += [
            *listed("Assuming", self.assumptions),
            injectivity_block(found.injectivity, rule),
        ]
        return "\n".join([*blocks, *listed("Checked", self._checks)])

    def __repr__(self) -> str:
        return self._repr(f"verdict={self.verdict!r}")

    def _repr_latex_(self) -> str:
        def statement(typeset: typesetting.Typesetter) -> str:
            if self._claim is None:
                factor = f", with factor {self.factor}" if self.factor else ""
                parts = map(escape_in_mathematics, (self._claim_text, self.verdict + factor))
                return " &: ".join(parts)
            return (
                f"{typesetting.quantity(typeset.rule)} &{_RELATIONS[self.verdict]} "
                rf"{typeset(self._claim)} \qquad \text{{({self.verdict})}}"
            )

        return notebook_summary(self._found, statement, self.assumptions)


def verify(
    rule: object,
    claim: Any = None,
    *,
    property: str | None = None,
    params: Any = None,
    objective: str | None = None,
) -> Verification:
    """Prove or refute that `claim` is log|det J| of `rule`, for every dimension and objective.

    The claim is text or a SymPy expression. In its place, `property` names a geometric property,
    such as "symplectic". `params` and `objective` are as for `derive`.
    """
    if (claim is None) == (property is None):
        raise InputError(
            "give either a claim, such as d*log(mu), or a property, such as symplectic."
        )
    found = examine(rule, params, objective)
    parsed = None
    judgement: Judgement | Decision
    if property is not None:
        text, judgement = str(property), found.decide(property)
    elif found.mistraced:  # the claim may use names that the traced path does not have
        text, judgement = str(claim), Judgement("unknown", found.mistraced)
    else:
        text, parsed = _read(claim, found.rule)
        judgement = found.judge(parsed)
    checks = tuple(found.said("agrees")) if judgement.verdict != "unknown" else ()
    _ = found.injectivity  # now, so that its warnings are among the others
    return Verification(found, text.strip(), parsed, judgement, checks, tuple(found.warnings))


def _read(claim: Any, rule: Rule) -> tuple[str, Expr]:
    try:
        if is_sympy(claim):
            if "pi" in rule.names and any(str(x) == "pi" and x.is_number for x in claim.atoms()):
                raise InputError("pi is a name in this rule, so it cannot be the constant too.")
            claim = notation_of(claim, _only_hessian(rule))
            rule = replace(rule, style=())  # SymPy's x**k is never an index
        text = str(claim) if type(claim) in (int, float) else claim
        return text, parse_formula(text, rule)
    except InputError as error:
        raise InputError(f"in the claim, {error}") from None


def _only_hessian(rule: Rule) -> dict[str, str]:
    """A matrix symbol H is the Hessian, if the rule takes its gradient at just one point."""
    points = [part.args[0] for part in nodes(*rule.updates.values()) if part.op == "grad"]
    is_clear = len(points) == 1 and "H" not in rule.names
    return {"H": f"hess({show(points[0], rule)})"} if is_clear else {}
