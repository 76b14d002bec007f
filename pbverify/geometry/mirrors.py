"""Reversibility and symmetry. Each says that an altered step takes the step's image back."""

from collections.abc import Mapping
from dataclasses import dataclass

from pbverify.errors import InputError
from pbverify.rules.expr import Expr, name, nodes, substitute
from pbverify.rules.rule import Rule

STEP_SIZE = name("eta")
_USUAL_POSITIONS = (["q"], ["x", "theta"], ["w"])


@dataclass(frozen=True)
class Mirror:
    flipped: frozenset[str]  # state variables that change sign before and after the step back
    negates_step_size: bool

    def flip(self, values: Mapping[str, Expr]) -> dict[str, Expr]:
        return {v: -value if v in self.flipped else value for v, value in values.items()}

    def updates_back(self, rule: Rule) -> dict[str, Expr]:
        change = {STEP_SIZE: -STEP_SIZE} if self.negates_step_size else {}
        return {v: substitute(update, change) for v, update in rule.updates.items()}

    def round_trip(self, rule: Rule) -> tuple[dict[str, Expr], dict[str, Expr]]:
        """Where the step and the step back lead, and where they should.

        An implicit step back is asked whether the flipped state solves its equation. For a flow,
        the field back should be the opposite of the flipped field.
        """
        start = self.flip({v: rule.before(v) for v in rule.state})
        if rule.flow:
            inputs, expected = start, self.flip({v: -rate for v, rate in rule.updates.items()})
        else:
            solved = {rule.updates[v]: rule.after(v) for v in rule.implicit}
            image = {v: substitute(rule.after(v), solved) for v in rule.state}
            inputs, expected = self.flip(image), start
        change = {rule.before(v): inputs[v] for v in rule.state}
        change |= {rule.after(v): start[v] for v in rule.implicit}
        back = {v: substitute(update, change) for v, update in self.updates_back(rule).items()}
        return back, expected


def mirror_of(rule: Rule, property: str) -> Mirror:
    if property == "symmetric":
        return Mirror(frozenset(), negates_step_size="eta" in rule.hyperparameters)
    return Mirror(frozenset(rule.state) - {position(rule)}, negates_step_size=False)


def position(rule: Rule) -> str:
    """The weights, or else the state whose gradient is taken, or else the one with a usual name."""
    if rule.weights:
        return rule.weights
    written = nodes(*(value for _, value in rule.statements))
    points = [part.args[0].value for part in written if part.op == "grad"]
    for names in (points, *_USUAL_POSITIONS):
        if len(found := [v for v in rule.state if v in names]) == 1:
            return found[0]
    first, second = rule.state
    raise InputError(
        f"it is not clear whether {first} or {second} is the position, and the other's sign is to "
        f"be flipped. Add a line such as 'weights {first}'."
    )
