"""A run that follows a flow. Its steps are intervals of time, which a solver crosses."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pbverify.certification.certificate import Assumption, Refusal
from pbverify.certification.dynamics import routes, step_advice
from pbverify.certification.dynamics.hyper import STEP_SIZE, Table
from pbverify.certification.dynamics.injectivity import (
    Argument,
    not_injective,
    sentence,
    two_digits,
)
from pbverify.certification.dynamics.loop import StepFailed, TrackedCourse
from pbverify.certification.dynamics.tracked import Tracked
from pbverify.certification.plan import Plan
from pbverify.numeric import flow
from pbverify.numeric.curvature import flow_speed
from pbverify.numeric.volume import Route

_MOST_INTERVALS = 4096


class TrackedFlow(Tracked):
    clock = "horizon"
    quantity = "Divergence"

    _scales: tuple[float, float] | None = None

    @property
    def rows_searched_for_kinks(self) -> int:
        """All of them: no step of a flow is undone as a test, so nothing else would show a kink."""
        return self.task.rows

    def times(self, plan: Plan, stops: Sequence[float]) -> np.ndarray:
        interval = max(self._time_scales(plan)[1], max(stops) / _MOST_INTERVALS)
        pieces = [
            np.linspace(begin, end, math.ceil((end - begin) / interval * (1 - 1e-9)) + 1)[1:]
            for begin, end in pairwise([0.0, *stops])
        ]
        return np.concatenate([[0.0], *pieces])

    def time_of(self, plan: Plan, steps: int) -> float:
        return two_digits(steps * self._time_scales(plan)[0])

    def proof(self, table: Table) -> Argument:
        return self.solved(super().proof(table))

    def without_proof(self, plan: Plan, table: Table) -> Argument:
        raise not_injective(
            f"The flow is not known to be injective. "
            f"{sentence(self.system.analysis.injectivity.reason)} "
            "Make its rates smooth functions of the state.",
            "assumed",
        )

    def route(self, table: Table, asked: str) -> Route:
        return routes.for_flow(self.system, asked)

    def solver_assumptions(self) -> Sequence[Assumption]:
        evidence = (
            f"Adaptive Dormand-Prince 8(7) met a relative tolerance of {flow.RELATIVE_TOLERANCE:g} "
            f"and an absolute one of {flow.ABSOLUTE_TOLERANCE:g} times the start's width. "
            "The field is taken to have no finer feature."
        )
        return (Assumption("The solver follows the flow.", "checked", evidence),)

    def unavoidable_nats(self, course: TrackedCourse) -> float:
        return 0.0

    def divergence_causes(self) -> str:
        causes = ", or its solver did not converge, or met a layer too thin to resolve"
        if self.rule.assumptions:
            causes += ", or its path left the rule's assumptions"
        if (inspection := self.system.inspection).suspects:
            causes += f". A kink in the objective would do that. {inspection.advice().rstrip('.')}"
        return causes

    def refusal(self, course: TrackedCourse, failed: StepFailed) -> Refusal:
        k = int(failed.carry.k)
        step = f"step {k} (from t = {course.times[k]:g})"
        return step_advice.refusal(self, course, failed.carry, step)

    def _time_scales(self, plan: Plan) -> tuple[float, float]:
        """About 1/(2 x the objective's curvature), and the length of an interval.

        The volume term's random probe is drawn anew for each interval, and its estimate is tight
        only if the flow moves little in one.
        """
        if self._scales is None:
            system, problem = self.system, self.task.problem
            point = system.trial_point(self.first_start(plan))
            pace = 2 * step_advice.comfortable_step(system, point[system.weights])
            table = system.table({STEP_SIZE: 1.0, **self.hyper}, np.arange(2.0))
            names = {name: column[0] for name, column in table.items()} | system.objects
            state = self.resting_state(table) | point
            objective = problem.model.objective
            speed = float(flow_speed(self.rule, objective, pace, state, names, problem.rows))
            moving = 1e-9 < speed < math.inf
            by_speed = two_digits(step_advice.COMFORTABLE / speed) if moving else math.inf
            self._scales = pace, min(pace, 2 * by_speed)
        return self._scales
