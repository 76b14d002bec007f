"""A flow from the staged start. Its steps are equal intervals of time, which a solver crosses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pbverify.certification.dynamics.hyper import STEP_SIZE
from pbverify.certification.dynamics.staged import Staged
from pbverify.certification.plan import Plan
from pbverify.certification.task import Task
from pbverify.errors import InputError
from pbverify.staged.rule_method import INTERVAL
from pbverify.staged.tuning import Choice, Search

_INTERVALS = 128  # a kick can come only between two of them


class StagedFlow(Staged):
    clock = "horizon"

    def batch_size(self, task: Task) -> int | None:
        return task.settings.batch_size

    def length(self, stop: float, tuned: Mapping[str, float]) -> tuple[dict[str, float], int]:
        return {**tuned, INTERVAL: stop / _INTERVALS}, _INTERVALS

    def time_of_step(self, hyper: Mapping[str, Any]) -> float:
        return float(hyper[INTERVAL])

    def search(self, plan: Plan) -> Search:
        """The horizon is found as a step size is, since the number of intervals is fixed."""
        if STEP_SIZE in self.rule.hyperparameters and STEP_SIZE not in plan.hyper:
            raise InputError("a flow's eta cannot be tuned beside its horizon. Give it a value.")
        return replace(
            super().search(plan),
            step_size=None if plan.stops else INTERVAL,
            pace_takes_time=True,
            free_steps=False,
            is_cheap=False,
        )

    def tuned_hyper(self, search: Search, point: Choice) -> dict[str, float]:
        return {}

    def tuned_stop(self, search: Search, point: Choice) -> float:
        return _INTERVALS * search.hyper_at(point)[INTERVAL]
