"""`Setup`: a request made ready for one of its models, with the rows split and prepared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pbverify.bounds.tails import make_tail
from pbverify.certification.centre import given_centre, set_aside
from pbverify.certification.dynamics.base import Dynamics
from pbverify.certification.dynamics.kinds import make_dynamics
from pbverify.certification.labels import Rare, check_has_classes, declared_labels
from pbverify.certification.plan import Plan, make_plan
from pbverify.certification.request import Request
from pbverify.certification.store.journal import Journal
from pbverify.certification.task import Progress, Task
from pbverify.data.dataset import Dataset
from pbverify.data.preparation import Preparation, fit, rows_to_set_aside
from pbverify.errors import InputError
from pbverify.models.model import Model
from pbverify.models.native import view_of_model
from pbverify.models.problem import Rows, make_problem


@dataclass(frozen=True, eq=False)
class Setup:
    request: Request
    name: str | None  # of a built-in model
    prepared: Preparation
    aside: np.ndarray  # the rows that the preparation, and any centre, are fitted to
    dynamics: Dynamics[Any]
    rare: Rare = field(default_factory=Rare)
    centre_rate: float | None = None  # the step size that trained the centre

    @property
    def task(self) -> Task:
        return self.dynamics.task

    @property
    def other_choices(self) -> dict[str, int]:
        return {"models": len(self.request.models), "lists of labels": self.rare.ways}

    def with_task(self, **changes: Any) -> "Setup":
        dynamics = make_dynamics(self.request.rule, replace(self.task, **changes))
        return replace(self, dynamics=dynamics)

    def plan(self) -> Plan:
        kind, task = self.dynamics, self.task
        return make_plan(
            task.settings, kind.space, kind.hyper, kind.widths, task.seed, self.other_choices
        )


def set_up(
    request: Request,
    models: Sequence[str | Model],
    seed: int,
    journal: Journal,
    progress: Progress,
) -> list[Setup]:
    """One for each model. All are made before any is trained, so that bad input is found first."""
    data, settings, builtin = request.data, request.settings, request.own_model is None
    if data.x.has_categories and not builtin:
        raise InputError(
            "your own model needs rows of a fixed width, which categories do not give. Encode them "
            "from a list that you knew before seeing the data, or use a built-in model."
        )
    aside = set_aside(len(data), rows_to_set_aside(data, request.normalize), settings.split, seed)
    scale_target = builtin and not data.labelled
    prepared = fit(data, aside, request.normalize, scale_target, fixed_width=not builtin)
    rows = _prepared(data, prepared)
    test_rows = None if data.test is None else _prepared(data.test, prepared)
    if test_rows and _target_kind(test_rows[1]) != _target_kind(rows[1]):
        raise InputError("the targets of the test data must be of the same kind as the data's.")
    classes, tail = declared_labels(settings.classes, rows[1]), make_tail(settings.tail)
    certified, view = np.delete(np.arange(len(data)), aside), view_of_model(settings.start)
    setups = []
    for model in models:
        name = model if isinstance(model, str) else None
        problem = make_problem(
            model, rows, test_rows, request.intercept, data.labelled, classes, view
        )
        if settings.by_class:
            check_has_classes(problem)
        centre = given_centre(settings.centre, problem)
        task = Task(
            problem, settings, tail, seed, certified, centre, progress, journal.within(name)
        )
        setups.append(Setup(request, name, prepared, aside, make_dynamics(request.rule, task)))
    return setups


def _prepared(data: Dataset, prepared: Preparation) -> Rows:
    return prepared.features(data.x), prepared.targets(data.y)


def _target_kind(y: np.ndarray) -> tuple[object, ...]:
    return y.shape[1:], y.dtype.kind == "U"
