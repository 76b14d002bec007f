"""The settings that the user left out, chosen on trial draws that the certified run never uses.

The step size and the stopping time then cost nothing. The prior's width is one choice from a grid
that the plan pays for. Nothing here is repeated by `recheck`, and no bound rests on it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pbverify.certification.certificate import Refusal
from pbverify.certification.dynamics.hyper import STEP_SIZE, broken_assumption
from pbverify.certification.dynamics.injectivity import largest_proved_scale, two_digits
from pbverify.certification.dynamics.loop import StepFailed, TrackedCourse, follow, launch
from pbverify.certification.dynamics.step_advice import comfortable_step
from pbverify.certification.plan import Draw, Plan, Tuning
from pbverify.certification.scoring import estimate, score
from pbverify.certification.settings import MOST_TUNED_STEPS
from pbverify.certification.task import Stream, Task, generator

if TYPE_CHECKING:
    from pbverify.certification.dynamics.tracked import Tracked

_WORK = 3e9  # weights times rows times steps, in one trial
_FEWEST_STEPS = 128
_WORTH_A_MOVE = 0.002
_STEP_SIZE_MOVES = 12  # halvings or doublings
# A small model's bound varies much with its start. Where the settings are ours to choose and runs
# are cheap, the best of a few draws is worth far more than its charge.
_DRAWS, _CHEAP_STEP = 4, 2e6


class TrialRun(NamedTuple):
    tuning: Tuning
    refusal: Callable[[], Refusal] | None = None  # put into words only if it is the last resort


def first_width(task: Task, plan: Plan) -> int:
    """The index of the width at which a unit's input has variance about 1."""
    return int(np.argmin(abs(np.log(np.array(plan.widths.grids[0]) * task.row_length))))


def climb(dynamics: Tracked, plan: Plan) -> Tuning:
    """Hill climbing over the grid of widths and a ladder of step sizes, for the best bound."""
    task, grids = dynamics.task, plan.widths.grids
    free_step = STEP_SIZE in dynamics.rule.hyperparameters and STEP_SIZE not in plan.hyper
    choices, first = (len(grids[0]), first_width(task, plan)) if grids else (1, 0)
    if not free_step and choices == 1 and plan.stops:
        return Tuning(widths=(0,) * len(grids))
    eta, highest = _step_sizes(dynamics, plan) if free_step else (1.0, 0)

    @cache
    def trial(width: int, rung: int) -> TrialRun:
        if not (0 <= width < choices and -_STEP_SIZE_MOVES <= rung <= highest):
            return TrialRun(Tuning())
        hyper = {STEP_SIZE: two_digits(eta * 2.0**rung)} if free_step else {}
        return run_trial(dynamics, plan, Tuning(hyper, widths=(width,) * len(grids)))

    best = trial(*_search(trial, first, free_step, dynamics.cheap_trials))
    if best.refusal:
        raise best.refusal()
    cheap = task.problem.linear and task.dimension * task.batch_size <= _CHEAP_STEP
    several = grids and not plan.stops and cheap and dynamics.cheap_trials
    return replace(best.tuning, draws=_DRAWS if several else 1)


def run_trial(dynamics: Tracked, plan: Plan, tuning: Tuning) -> TrialRun:
    journal = dynamics.task.journal
    key = journal.key("trial", dynamics.task.rows, dict(tuning.hyper), tuning.widths)
    if saved := journal.restore(key):
        found, stop = (value.item() for value in saved)
    else:
        try:
            course = _trial_course(dynamics, plan, tuning)
            found, stop = _best_stop(dynamics, course, may_stop_early=not plan.stops)
        except Refusal as refusal:
            return TrialRun(replace(tuning, estimate=math.inf), lambda why=refusal: why)  # type: ignore[misc]
        except StepFailed as failed:
            return TrialRun(
                replace(tuning, estimate=math.inf), partial(dynamics.refusal, course, failed)
            )
        journal.save(key, [found, stop])
    return TrialRun(replace(tuning, stop=None if plan.stops else stop, estimate=found))


def _search(
    trial: Callable[[int, int], TrialRun], width: int, free_step: bool, thorough: bool
) -> tuple[int, int]:
    """The best index of a width, and the best `rung`: the number of doublings of the step size.

    Where trials are dear, only the width is searched, and coarsely.
    """
    rung = 0
    while free_step and trial(width, rung).refusal and rung > -_STEP_SIZE_MOVES:
        rung -= 2

    def by_width(index: int) -> float:
        return trial(index, rung).tuning.estimate

    def by_rung(index: int) -> float:
        return trial(width, index).tuning.estimate

    if not thorough:
        return _descend(by_width, width, 2), rung
    for _ in range(2):
        width = _descend(by_width, _descend(by_width, width, 2), 1)
        if not free_step or (better := _descend(by_rung, rung, 1)) == rung:
            break
        rung = better
    return width, rung


def _descend(value: Callable[[int], float], position: int, stride: int) -> int:
    for move in (stride, -stride):
        origin = position
        while value(position + move) < value(position) - _WORTH_A_MOVE:
            position += move
        if position != origin:
            break
    return position


def _trial_course(dynamics: Tracked, plan: Plan, tuning: Tuning) -> TrackedCourse:
    """If the stopping time is to be tuned, the trial stops where the proof of injectivity ends."""
    tuned, stops = plan.tuned(tuning), _stops(dynamics, plan)
    times = dynamics.times(plan, stops)
    table = dynamics.system.table(tuned.hyper, times)
    if tuning.hyper and (
        broken := broken_assumption(dynamics.rule, table, dynamics.task.dimension)
    ):
        raise Refusal(f"No step size that was tried will do: {broken}")
    needs_proof = not (plan.stops or dynamics.task.settings.assume_injective)
    if needs_proof and (proved := dynamics.proved_steps(table)):
        stops = tuple(sorted({min(stop, type(stop)(times[proved])) for stop in stops}))
    return dynamics.course(replace(tuned, stops=stops))


def _best_stop(
    dynamics: Tracked, course: TrackedCourse, may_stop_early: bool
) -> tuple[float, float]:
    """The least estimate, and its stop."""
    task, (start, priors) = dynamics.task, course.plan.pairs[0]
    draw, source = Draw(task.seed, 0, start, priors[:1]), generator(task.seed, Stream.TRIALS)
    least, stop, first_risk = math.inf, course.plan.stops[0], None
    for ending in follow(dynamics.system, course, launch(start, source), "Tuning"):
        found = score(dynamics, draw, ending, 1)
        first_risk = found.risk if first_risk is None else first_risk
        if estimate(found) < least:
            least, stop = estimate(found), ending.stop
        # A worse estimate ends the trial, unless learning may merely be slow to begin.
        hopeful = task.tail.bound(0.8 * found.risk, found.terms.values(), task.m)
        learnt = found.risk < 0.6 * first_risk or hopeful > least
        if may_stop_early and estimate(found) > least and learnt:
            break
    return least, stop


def _stops(dynamics: Tracked, plan: Plan) -> tuple[float, ...]:
    """The user's stopping times, or else a geometric sequence of them to try."""
    if plan.stops:
        return plan.stops
    work = dynamics.task.dimension * dynamics.task.batch_size
    most = np.clip(_WORK / work, _FEWEST_STEPS, MOST_TUNED_STEPS)
    counts = [int(two_digits(most / 1.5**j)) for j in range(20) if most / 1.5**j >= 4]
    return tuple(sorted({dynamics.time_of(plan, count) for count in counts}))


def _step_sizes(dynamics: Tracked, plan: Plan) -> tuple[float, int]:
    """The step size to try first, and how often it may be doubled without losing a proof."""
    system, times = dynamics.system, dynamics.times(plan, _stops(dynamics, plan))
    table = system.table({**plan.hyper, STEP_SIZE: 1.0}, times)
    limit = largest_proved_scale(system, table, dynamics.proved_steps)
    weights = system.trial_point(dynamics.first_start(plan))[system.weights]
    comfortable = comfortable_step(system, weights)
    if limit is None or limit == math.inf:
        return comfortable, _STEP_SIZE_MOVES
    eta, doublings = dynamics.step_sizes(limit, comfortable)
    return eta, min(doublings, _STEP_SIZE_MOVES)
