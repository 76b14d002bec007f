"""The pieces of text that derivations and verifications share."""

from collections.abc import Iterable

from pbverify.rules.analysis import Injectivity
from pbverify.rules.expr import Kind, names_in
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule
from pbverify.text import labelled


def quantity(rule: Rule) -> str:
    return "Divergence" if rule.flow else "log|det J|"


def reading_lines(rule: Rule) -> list[str]:
    """What each name was taken for."""
    used = names_in(*rule.updates.values())
    roles = {
        "state": [v + " (a scalar)" * (kind is Kind.SCALAR) for v, kind in rule.state.items()],
        "hyperparameters": rule.hyperparameters,
        "matrices": rule.matrices,
        "constant vectors": rule.vectors,
        "noise": rule.noises,
        "unknown functions": tuple(rule.functions),
        "potentials": rule.potentials,
        "time" if rule.flow else "step number, from 0": [rule.clock] * (rule.clock in used),
        "dimension": ["d"] * ("d" in used),
    }
    return [f"{role}: {', '.join(names)}" for role, names in roles.items() if names]


def rule_blocks(rule: Rule, warnings: list[str]) -> list[str]:
    """The rule, how it was read, and the warnings, which come before any verdict."""
    return [
        labelled("Rule", rule.text),
        labelled("Read as", "\n".join([*rule.plain, *reading_lines(rule)])),
        *(labelled("Warning", warning) for warning in warnings),
    ]


def listed(label: str, lines: Iterable[str]) -> list[str]:
    """A block, or none if there are no lines."""
    return [labelled(label, text)] if (text := "\n".join(lines)) else []


def condition_of(found: Injectivity, rule: Rule) -> str | None:
    if found.verdict != "conditional":
        return None
    inequalities = " and ".join(show(condition, rule) for condition in found.conditions)
    return ", where ".join(filter(None, (inequalities, found.proviso)))


def injectivity_block(found: Injectivity, rule: Rule) -> str:
    headline: str = found.verdict
    if condition := condition_of(found, rule):
        headline += f": {condition}"
    return labelled("Injective", f"{headline}\n{found.reason} {found.remark or ''}")
