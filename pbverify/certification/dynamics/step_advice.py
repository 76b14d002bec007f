"""Why a step failed, and a step size that does better. Only one that was tried is advised."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from pbverify.certification.certificate import Refusal, beyond_reach
from pbverify.certification.dynamics.base import Ending
from pbverify.certification.dynamics.hyper import STEP_SIZE, Table
from pbverify.certification.dynamics.injectivity import (
    largest_proved_scale,
    not_injective,
    two_digits,
)
from pbverify.certification.dynamics.loop import StepFailed, TrackedCourse, follow, launch
from pbverify.certification.dynamics.system import NumericRule
from pbverify.certification.plan import Plan
from pbverify.certification.task import Stream, generator
from pbverify.errors import InputError
from pbverify.numeric import round_trip
from pbverify.numeric.run import Carry, FailedCheck
from pbverify.rules.printing import show

if TYPE_CHECKING:
    from pbverify.certification.dynamics.tracked import Tracked

COMFORTABLE = 0.25  # a step size times the curvature at which every check passes easily

_FURTHER_CUTS = (1, 8, 64)
_STEPS_TRIED = 256  # past the one that failed


def comfortable_step(system: NumericRule, weights: np.ndarray) -> float:
    curvature = system.curvature_at(weights)
    return two_digits(COMFORTABLE / curvature) if 1e-9 < curvature < math.inf else 1.0


def refusal(dynamics: Tracked, course: TrackedCourse, carry: Carry, step: str) -> Refusal:
    """The reason why a step failed, with advice. `step` is its name in the message."""
    rule, failure = dynamics.rule, FailedCheck(int(carry.failure))
    if failure is FailedCheck.OUTSIDE:
        assumed = " and ".join(show(a) for a in rule.assumptions if rule.reads_state(a))
        return Refusal(f"At {step} the state breaks the rule's assumption {assumed}.")
    if failure is FailedCheck.TOO_FINE:
        return not_injective(
            f"Injectivity is not established: at {step} the rule jumps or bends within a relative "
            f"{round_trip.TOLERANCE:g} of the state, so it may fold on too fine a scale to test."
        )
    advice = _after_failure(dynamics, course, carry)
    if failure is FailedCheck.DIVERGED:
        causes = dynamics.divergence_causes()
        return Refusal(f"The run diverged: {step} gave NaN or infinity{causes}. {advice}".strip())
    if failure is FailedCheck.ROUND_TRIP:
        error = float(carry.round_trip_error)
        miss = f"missed by a relative {error:.1e}" if math.isfinite(error) else "did not converge"
        return not_injective(
            f"Injectivity is not established: {step} may fold, since the round trip from its "
            f"result {miss} (the tolerance is {round_trip.TOLERANCE:g}). {advice}".strip()
        )
    if failure is FailedCheck.FOLD:
        return not_injective(
            f"The run folds at {step}: the map from the initial weights turns over there, so other "
            f"starts reach the same weights. assume_injective does not override that. {advice}"
        )
    if failure is FailedCheck.DIGITS:
        return beyond_reach(
            f"The run loses its digits at {step}: the rule or its formula subtracts nearly equal "
            "numbers, or inverts an ill-conditioned matrix, so it is not the map that was "
            f"analysed. Write it in a form that does not cancel. {advice}"
        )
    cause = {
        "exact": "its Jacobian is singular to within rounding, or the formula is NaN there",
        "solve": "the probe's linear solve gave NaN or did not converge",
    }.get(course.program.route or "", "it is NaN, or the step is too long for this route")
    return beyond_reach(f"The volume term of {step} is not finite: {cause}. {advice}")


def provable(dynamics: Tracked, plan: Plan, table: Table, room: float) -> str:
    """Advice on a step size at which injectivity would be proved, if there is one.

    It is `room` times the largest, since another seed gives batches of another curvature.
    """
    scale = largest_proved_scale(dynamics.system, table, dynamics.proved_steps)
    if scale is None or scale >= 1:
        return ""
    return f"With {_scaled(plan.hyper, room * scale)[1]} it would be proved."


def after_overshoot(system: NumericRule, course: TrackedCourse, ending: Ending) -> str | None:
    """Where training raised the objective, with steps that are too long for its curvature."""
    if STEP_SIZE not in course.table or not len(course.table[STEP_SIZE]):
        return None
    objective = jax.jit(system.task.problem.model.objective)
    first, last = ending.initial[system.weights], ending.final[system.weights]
    scale = comfortable_step(system, first) / abs(course.table[STEP_SIZE]).max()
    if scale >= 1 or objective(last, system.first_batch) <= objective(first, system.first_batch):
        return None
    smaller = _scaled(course.plan.hyper, scale)[1]
    return f"Training raised the objective, so the step size is too large: try {smaller}."


def _after_failure(dynamics: Tracked, course: TrackedCourse, carry: Carry) -> str:
    plan, table, k = course.plan, course.table, int(carry.k)
    if STEP_SIZE not in table:
        return "Try a smaller step, on a fresh seed." if dynamics.clock == "steps" else ""
    if proved := dynamics.provable_step_advice(plan, table):
        return proved
    system = dynamics.system
    states = carry.state, system.trial_point(plan.pairs[0][0])
    steps = (comfortable_step(system, np.asarray(state[system.weights])) for state in states)
    scale = min(1 / 4, min(steps) / abs(table[STEP_SIZE]).max())
    stop = course.times[min(k + _STEPS_TRIED, len(course.times) - 1)]
    for cut in _FURTHER_CUTS:
        value, words = _scaled(plan.hyper, scale / cut)
        if _passes(dynamics, replace(plan, hyper={**plan.hyper, STEP_SIZE: value}, stops=(stop,))):
            return f"Try {words}, on a fresh seed."
    return "Far smaller step sizes were tried, and failed too."


def _passes(dynamics: Tracked, plan: Plan) -> bool:
    start = launch(plan.pairs[0][0], generator(dynamics.task.seed, Stream.TRIALS))
    try:
        return bool(list(follow(dynamics.system, dynamics.course(plan), start, "Finding advice")))
    except (StepFailed, Refusal, InputError):
        return False


def _scaled(hyper: Mapping[str, Any], factor: float) -> tuple[float | Callable[[int], Any], str]:
    """The step size times about this factor, and words for it."""
    eta = hyper[STEP_SIZE]
    if callable(eta):
        factor = two_digits(factor)
        return lambda k: factor * eta(k), f"the schedule for eta multiplied by {factor:g}"
    return two_digits(factor * eta), f"eta = {two_digits(factor * eta):g}"
