"""Why a run is one-to-one: by a proof, by a round trip at every step, or by the user's word."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context

import numpy as np

from pbverify.certification.certificate import Assumption, Grade, Refusal, beyond_reach
from pbverify.certification.dynamics.hyper import STEP_SIZE, Table, broken_assumption
from pbverify.certification.dynamics.system import NumericRule
from pbverify.numeric.constants import tabulate
from pbverify.numeric.evaluate import smoothness_key
from pbverify.numeric.run import BATCH
from pbverify.rules.expr import nodes
from pbverify.rules.printing import show

STATEMENT = "Training is one-to-one."

_SMALLEST_STEP, _LARGEST_STEP = 1e-12, 1e8
_BISECTIONS = 12


@dataclass(frozen=True)
class Argument:
    """The grounds for injectivity. With `round_trip`, each step is undone numerically as a test."""

    grade: Grade
    evidence: str
    round_trip: bool = False
    needs_smooth_objective: bool = True


def not_injective(reason: str, grade: Grade = "violated") -> Refusal:
    return beyond_reach(reason, Assumption(STATEMENT, grade, reason))


def steps_meeting_conditions(system: NumericRule, table: Table) -> int | None:
    """For how many steps the rule's own proof holds, or None where it does not apply at all."""
    verdict = system.analysis.injectivity
    if verdict.verdict not in ("always", "conditional") or verdict.proviso:
        return None
    for matrix in _smoothness_used(system):
        if not system.curvatures.known(matrix):
            return None
        system.curvatures.add_to(table, matrix)
    holds = np.ones(len(table[BATCH]), bool)
    for condition in verdict.conditions:
        holds &= tabulate(condition, table, system.task.dimension) == 1
    return len(holds) if holds.all() else int(np.argmin(holds))


def proof_of_each_step(system: NumericRule, table: Table) -> Argument:
    rule, verdict = system.rule, system.analysis.injectivity
    evidence = sentence(verdict.reason)
    if verdict.conditions:
        conditions = " and ".join(show(condition, rule) for condition in verdict.conditions)
        evidence += f" At every step, {conditions}"
        for matrix in _smoothness_used(system):
            largest = table[smoothness_key(matrix)].max(initial=0)
            evidence += f"; for all weights, the data bound the curvature by {largest:.3g}"
        evidence += "."
    return Argument("proved", evidence, False, verdict.needs_smooth_objective)


def largest_proved_scale(
    system: NumericRule, table: Table, proved_steps: Callable[[Table], int | None]
) -> float | None:
    """Nearly the largest factor on the step size at which a proof covers the whole table."""

    def covered(scale: float) -> bool:
        scaled = {**table, STEP_SIZE: table[STEP_SIZE] * scale}
        allowed = not broken_assumption(system.rule, scaled, system.task.dimension)
        return allowed and proved_steps(scaled) == len(table[BATCH])

    if STEP_SIZE not in table or not len(table[BATCH]):
        return None
    low, high = np.array([_SMALLEST_STEP, _LARGEST_STEP]) / abs(table[STEP_SIZE]).max()
    if not covered(low):
        return None
    if covered(high):
        return np.inf
    for _ in range(_BISECTIONS):
        middle = np.sqrt(low * high)
        low, high = (middle, high) if covered(middle) else (low, middle)
    return float(low)


def two_digits(value: float) -> float:
    return float(Context(prec=2, rounding=ROUND_FLOOR).create_decimal(float(value) * (1 + 1e-12)))


def sentence(text: str) -> str:
    return text if text.endswith(".") else f"{text[:1].upper()}{text[1:]}."


def _smoothness_used(system: NumericRule) -> list[str | None]:
    conditions = system.analysis.injectivity.conditions
    return [part.value for part in nodes(*conditions) if part.op == "smoothness"]
