"""What the independent checker is given of a run. Where it disagrees, the run is refused."""

from collections.abc import Mapping, Sequence
from typing import Any

from pbverify.certification.certificate import Refusal
from pbverify.certification.densities import Density
from pbverify.certification.plan import Plan
from pbverify.certification.scoring import Score
from pbverify.certification.task import Task
from pbverify.check.bound import Gaussian, Run, check_bound
from pbverify.check.opinion import Opinion


def accepted(opinion: Opinion) -> Opinion:
    if opinion.status == "disagrees":
        raise Refusal(f"{opinion.reason} This is a fault in pbverify: please report it.")
    return opinion


def on_bound(
    task: Task, plan: Plan, best: Score, others: Sequence[int], stated: Mapping[str, Any]
) -> Opinion:
    """`others` counts the choices among models and the like. `stated` is the certificate."""
    run = Run(
        best.ending.initial,
        best.ending.final,
        _gaussian(best.draw.start),
        _gaussian(best.prior),
        best.losses,
        vars(task.settings),
        plan.space.is_one_width,
        [len(grid) for grid in plan.widths.grids],
        [*others, plan.tuning.draws, plan.tuning.families],
        best.ending.ledger,
    )
    return check_bound(run, stated)


def _gaussian(density: Density) -> Gaussian:
    """With the very number that the certificate prints, where the width is one number."""
    printed = isinstance(density.given, float)
    widths = dict.fromkeys(density.widths, density.given) if printed else density.widths
    return Gaussian(widths, density.centres, density.positive)
