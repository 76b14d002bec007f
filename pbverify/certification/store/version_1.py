"""Records of version 1: how their runs were made, and which of their bounds do not stand.

Such a run had a weaker guard against rounding, took every label as known, and trained the prior's
centre with the rule itself. Its tuned values are read off the certificate, and its table is read by
`version_1_tables`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pbverify.certification.certificate import Certificate, Refusal
from pbverify.certification.chooser import Chooser
from pbverify.certification.dynamics.base import Dynamics
from pbverify.certification.dynamics.hyper import STEP_SIZE
from pbverify.certification.dynamics.loop import StepFailed, follow, launch
from pbverify.certification.dynamics.tracked import Tracked
from pbverify.certification.plan import Plan, Tuning
from pbverify.certification.request import Request
from pbverify.certification.setup import Setup
from pbverify.certification.store.record import Record
from pbverify.certification.task import Stream, generator
from pbverify.data.dataset import Dataset
from pbverify.data.sources import read_data
from pbverify.text import rounded_up

_MOST_UNSEEN = 0.05  # the share of new rows that may be expected to have an unknown label
# What a second guard may add to a sound run, which need not follow the same path.
_BOUND_SLACK, _NATS_SLACK, _RELATIVE_SLACK = 0.01, 1.0, 0.05


@dataclass(frozen=True)
class OldChooser(Chooser):
    """Makes a run as version 1 did, with the tuned values that its certificate shows."""

    recorded: Mapping[str, Any] | None = None  # the certificate's settings
    disturbance: str = "scaling"

    def complete(self, setup: Setup) -> Setup:
        setup = setup.with_task(disturbance="scaling")
        setup.dynamics.admit()
        centre = None if setup.task.settings.split is None else _centre(setup)
        return setup.with_task(centre=centre, disturbance=self.disturbance)

    def tuning(self, dynamics: Dynamics[Any], plan: Plan) -> Tuning:
        if (recorded := self.recorded) is None:
            return dynamics.tune(plan)
        grids, eta = plan.widths.grids, recorded["hyper"].get(STEP_SIZE)
        if grids and recorded["sigma"] not in grids[0]:
            raise Refusal("The recorded sigma is not on the grid that was paid for.")
        return Tuning(
            {} if eta is None or STEP_SIZE in plan.hyper else {STEP_SIZE: eta},
            None if plan.stops else recorded[dynamics.clock],
            tuple(grid.index(recorded["sigma"]) for grid in grids),
            draws=4 if recorded["candidates"] == 4 * plan.total else 1,
        )


def recorded_rows(source: Any, recorded: Record) -> Dataset:
    """The reading of the data that has the recorded digests, or else the first that succeeds."""
    from pbverify.certification.store.version_1_tables import readings  # loads Arrow

    target, columns, others = recorded["target"], recorded["columns"], []
    for data in readings(source, target, columns):
        if data.digests().items() <= recorded["digests"].items():
            return data
        others.append(data)
    return others[0] if others else read_data(source, target, columns)


def fault(
    chooser: Chooser,
    again: Certificate,
    request: Request,
    run_again: Callable[[Chooser], Certificate],
) -> str | None:
    """Why a bound that has been reproduced does not stand all the same."""
    if not isinstance(chooser, OldChooser) or again.bound is None or again.bound >= 1:
        return None
    if again.risk_name == "error":
        # Good and Turing's estimate: the share of the rows that are alone with their label.
        unseen = np.sum(np.unique(request.data.y, return_counts=True)[1] == 1) / len(request.data)
        if unseen > _MOST_UNSEEN:
            return (
                "The recorded bound does not stand: its labels were read off the certified rows, "
                f"and about {unseen:.0%} of new rows may have others. Certify again, with classes."
            )
    guarded = run_again(replace(chooser, disturbance="noise"))
    opening = "The recorded bound does not stand: it rests on rounding. Guarded against that,"
    if guarded.bound is None:
        return f"{opening} the run is refused. {guarded.reason}"
    before, after = _nats(again), _nats(guarded)
    dearer = after > before + _NATS_SLACK + _RELATIVE_SLACK * abs(before)
    if dearer and guarded.bound > again.bound + _BOUND_SLACK:
        return f"{opening} the run gives {rounded_up(guarded.bound)}."
    return None


def _nats(certificate: Certificate) -> float:
    assert certificate.terms is not None
    return certificate.terms["prior"] + certificate.terms["volume"]


def _centre(setup: Setup) -> np.ndarray:
    """The prior's centre. Its tuned values were not recorded, so this does need the tuner."""
    fit = setup.with_task(
        problem=setup.task.problem.subset(setup.aside), certified=np.arange(len(setup.aside))
    )
    dynamics, plan = fit.dynamics, fit.plan()
    if not isinstance(dynamics, Tracked) or dynamics.system.objects:
        raise Refusal(
            "Version 1 allowed no split with a matrix, which could carry the certified rows into "
            "the prior, nor with a staged start."
        )
    plan = plan.tuned(dynamics.tune(plan))
    course = dynamics.prepare(plan)
    uncounted = replace(
        course.program, route=None, round_trip=False, from_rest=False, surrogates=False
    )
    course = replace(course, plan=replace(plan, stops=plan.stops[-1:]), program=uncounted)
    start = launch(plan.pairs[0][0], generator(fit.task.seed, Stream.PRIOR_FIT))
    try:
        (ending,) = follow(dynamics.system, course, start, "Prior")
    except StepFailed as failed:
        raise dynamics.refusal(course, failed) from None
    return ending.final[dynamics.space.weights]
