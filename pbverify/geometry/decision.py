"""The verdict on a property: a proof or a counterexample, either of which the checker has seen."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pbverify.algebra.limits import Stalled, time_limit
from pbverify.check import check_counterexample, check_property
from pbverify.errors import InputError, did_you_mean
from pbverify.geometry.counterexamples import find_counterexample
from pbverify.geometry.mirrors import position
from pbverify.geometry.proofs import prove
from pbverify.rules.domain import requirements
from pbverify.rules.expr import (
    OF_OBJECTIVE,
    UNKNOWNS,
    ZERO,
    Expr,
    Kind,
    contains,
    name,
    names_in,
    node,
)
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule
from pbverify.symbolic.analysis import Analysis, analyse
from pbverify.symbolic.assumptions import needed, stated
from pbverify.symbolic.claims import Judgement
from pbverify.symbolic.translation import Translation

# What each says of a step, and of a flow.
_STATEMENTS = {
    "volume_preserving": ("|det J| = 1", "The divergence is 0"),
    "symplectic": ("J' Omega J = Omega", "The solution map has J' Omega J = Omega"),
    "conformal": ("J' Omega J = c Omega", "The solution map has J' Omega J = c Omega"),
    "reversible": (
        "Flipping the momentum {} before and after the step gives its inverse",
        "Flipping the momentum {} before and after the solution map gives its inverse",
    ),
    "symmetric": (
        "Negating eta gives the inverse of the step",
        "Negating eta gives the inverse of the solution map",
    ),
}
PROPERTIES = tuple(_STATEMENTS)
_OF_ANY_STATE = ("volume_preserving", "symmetric")


@dataclass(frozen=True)
class Decision(Judgement):
    factor: str | None = None  # c, where "conformal" is proved


def applies(rule: Rule, property: str) -> bool:
    return property in _OF_ANY_STATE or list(rule.state.values()) == [Kind.VECTOR] * 2


def decide(subject: Rule | Analysis, property: str) -> Decision:
    """Whether the property holds for every dimension and objective."""
    analysis = analyse(subject) if isinstance(subject, Rule) else subject
    rule = analysis.rule
    if property not in PROPERTIES:
        raise InputError(
            f"there is no property '{property}'.{did_you_mean(str(property), PROPERTIES)} "
            f"The properties are {', '.join(PROPERTIES)}."
        )
    if not applies(rule, property):
        raise InputError(
            f"'{property}' is about a position and a momentum, so the state must be two vectors. "
            f"This rule's state is {', '.join(rule.state)}."
        )
    rule = _oriented(rule, property)
    try:
        return _proved(analysis, property)
    except Stalled as stall:
        obstacle = f"No counterexample was found, and the property was not proved: {stall}."
    if property == "symmetric" and _hides_step_size(rule):
        raise InputError(
            "'symmetric' is about negating the step size eta, and this rule has no hyperparameter "
            "of that name. Call the step size eta, and give it no value."
        )
    found, assumptions = None, stated(rule, analysis.quadratic)
    if not _is_time_reversal(rule, property):
        with suppress(Stalled), time_limit():
            found = find_counterexample(rule, property, analysis.quadratic)
    if found is None:
        return Decision("unknown", obstacle, assumptions)
    reason, shown = found
    opinion = check_counterexample(rule, property, shown)
    if opinion.status == "disagrees":
        return Decision("unknown", opinion.reason, assumptions)
    if property == "symmetric" and "eta" not in rule.hyperparameters:
        reason += " The rule has no eta: if it has a step size, call that eta."
    return Decision("refuted", f"{reason} {opinion.reason}", assumptions, shown)


def holding(analysis: Analysis) -> dict[str, Decision]:
    """The properties that are proved. No counterexample is sought for the others.

    A step that folds is left out, since it loses volume even where |det J| = 1.
    """
    rule, formula = analysis.rule, analysis.formula or ZERO
    found: dict[str, Decision] = {}
    if analysis.injectivity.verdict == "never":
        return found
    # |det J| is 1 for the first two, and c^d for the third.
    ruled_out = 0 if formula is ZERO else 3 if rule.reads_state(formula) else 2
    for property in PROPERTIES[ruled_out:]:
        with suppress(Stalled, InputError):
            if applies(rule, property):
                found[property] = _proved(analysis, property)
    return found


def _proved(analysis: Analysis, property: str) -> Decision:
    rule, quadratic = _oriented(analysis.rule, property), analysis.quadratic

    def confirmed(factor: str | None) -> str:
        opinion = check_property(rule, property, factor, quadratic)
        if opinion.status != "agrees":  # "unchecked" may mean that the claim is about no point
            raise Stalled(opinion.reason[0].lower() + opinion.reason[1:].rstrip("."))
        return opinion.reason

    if rule.flow and analysis.may_jump:
        raise Stalled("the field may jump, and there paths can merge")
    if _is_time_reversal(rule, property):
        reason = "A flow's step size is its duration, and a path is undone by running it backwards."
        return Decision("proved", reason, _assumptions(analysis, property))
    checked = confirmed(None)  # first, since a proof can be slow to fail
    statement, factor = _STATEMENTS[property][rule.flow], None
    statement = statement.format(*(v for v in rule.state if v != rule.weights))
    if constant := prove(rule, property, quadratic):
        factor = _factor_text(rule, constant)
        statement += f", with c = {factor},"
        if not (rule.flow and rule.clock in names_in(constant)):
            checked = confirmed(factor)
    scope = f"every d and every {'quadratic' if quadratic else 'C^2'} objective"
    reason = f"{statement} for {scope}. {checked}"
    return Decision("proved", reason, _assumptions(analysis, property), factor=factor)


def _assumptions(analysis: Analysis, property: str) -> tuple[str, ...]:
    rule = analysis.rule
    updates = rule.updates.values()
    found = list(stated(rule, analysis.quadratic))
    try:
        with time_limit():
            found += needed(Translation(rule), ZERO)
    except Stalled:
        found.append("the step is defined, and no branch is at its switch")
    if rule.flow and analysis.injectivity.verdict != "always":
        found.append("the path stays where the field is defined and has a bounded derivative")
    if property in ("reversible", "symmetric") and not rule.flow:
        found += ["the step back is defined"] * bool(requirements(*updates))
        found += ["the step back has the same k"] * (rule.clock in names_in(*updates))
    return tuple(found)


def _oriented(rule: Rule, property: str) -> Rule:
    """Only reversibility depends on which vector is the position."""
    return replace(rule, weights=position(rule)) if property == "reversible" else rule


def _hides_step_size(rule: Rule) -> bool:
    """Whether a step with no eta may have a step size, as another name or as a number."""
    if rule.flow or "eta" in rule.hyperparameters:
        return False
    has_force = any(contains(u, *OF_OBJECTIVE, *UNKNOWNS) for u in rule.updates.values())
    return has_force or bool(rule.hyperparameters) or "eta" in rule.names


def _is_time_reversal(rule: Rule, property: str) -> bool:
    return property == "symmetric" and rule.flow and "eta" not in rule.hyperparameters


def _factor_text(rule: Rule, constant: Expr) -> str:
    if not rule.flow:
        return show(constant)
    if rule.clock in names_in(constant):
        return f"exp(integral of {show(constant)} over t)"
    return "1" if constant is ZERO else show(node("exp", constant * name(rule.clock)))
