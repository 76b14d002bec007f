"""`Chooser`: settles what a request leaves open, by searching or by values found before."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pbverify.certification import search
from pbverify.certification.centre import trained_centre
from pbverify.certification.dynamics.base import Dynamics
from pbverify.certification.labels import rare_labels
from pbverify.certification.plan import Plan, Tuning
from pbverify.certification.request import Request
from pbverify.certification.setup import Setup
from pbverify.models.model import Model


@dataclass(frozen=True)
class Chooser:
    """Whatever is None is searched for. `recheck` and `compare` give the values instead."""

    model: str | None = None  # the built-in one that won; the others are still paid for
    found: Tuning | None = None
    centre_rate: float | None = None

    def models(self, request: Request) -> Sequence[str | Model]:
        return request.models if self.model is None else (self.model,)

    def complete(self, setup: Setup) -> Setup:
        """Refuse a run that cannot be certified; else pay for rare labels and train the centre."""
        task = setup.task
        search.check_names(setup.dynamics, task.settings.tunable)
        setup.dynamics.admit()
        rare = (
            rare_labels(task.problem, task.certified) if not task.settings.classes else setup.rare
        )
        changes: dict[str, Any] = {}
        if len(rare.rows):
            changes["certified"] = np.setdiff1d(task.certified, rare.rows)
        rate = None
        if task.settings.split is not None:
            changes["centre"], rate = trained_centre(task, setup.aside, self.centre_rate)
        setup = setup.with_task(**changes) if changes else setup
        return replace(setup, rare=rare, centre_rate=rate)

    def tuning(self, dynamics: Dynamics[Any], plan: Plan) -> Tuning:
        if self.found:
            return self.found
        first, names = dynamics.tune(plan), dynamics.task.settings.tunable
        return search.refined(dynamics, plan, first, names) if names else first
