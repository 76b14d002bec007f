"""From a request and a seed to a `Certificate`: plan, tune, run, score, check and explain."""

import math
from dataclasses import asdict, replace
from typing import Any

from pbverify.certification import advice, explain, second_opinion
from pbverify.certification.certificate import Certificate, Refusal
from pbverify.certification.chooser import Chooser
from pbverify.certification.dynamics.base import Dynamics
from pbverify.certification.leaks import leaks
from pbverify.certification.plan import Plan
from pbverify.certification.request import Request
from pbverify.certification.scoring import Score, score
from pbverify.certification.setup import Setup, set_up
from pbverify.certification.store.journal import Journal
from pbverify.certification.task import Progress
from pbverify.data.cautions import cautions

_REPLACES = (
    "This run replaced an earlier one in the same folder. If that was an attempt at the same "
    "problem, the bound holds only if it is counted in candidates."
)


def issue_certificate(
    request: Request, seed: int, chooser: Chooser, journal: Journal, progress: Progress
) -> Certificate:
    """Call it under `own_jax_settings`. `seed` is the first one given, or else a fresh draw."""
    setups = set_up(request, chooser.models(request), seed, journal, progress)
    results = [(_certify(setup, chooser), setup) for setup in setups]
    best, setup = min(results, key=lambda r: math.inf if r[0].bound is None else r[0].bound)
    warnings = (
        *getattr(request.rule, "warnings", ()),
        *leaks(setup.task, request.data),
        *cautions(request.data, request.own_model is None),
        *best.warnings,
        *([_REPLACES] if request.replaces else []),
    )
    return replace(best, warnings=warnings)


def _certify(setup: Setup, chooser: Chooser) -> Certificate:
    course = None
    try:
        setup = chooser.complete(setup)
        dynamics, plan = setup.dynamics, setup.plan()
        plan = plan.tuned(chooser.tuning(dynamics, plan))
        course = dynamics.prepare(plan)
        foreseen = advice.warn_if_vacuous(dynamics, plan, course)
        best = _best_run(dynamics, plan, course)
        certificate = explain.issued(setup, plan, course, best)
        others, stated = list(setup.other_choices.values()), certificate.to_dict()
        second_opinion.accepted(second_opinion.on_bound(setup.task, plan, best, others, stated))
    except Refusal as refusal:
        return explain.refused(setup, course, refusal)
    found = {
        "tuning": asdict(plan.tuning) | {"estimate": None},
        "centre_rate": setup.centre_rate,
        "ledger": best.ending.ledger,
    }
    return replace(certificate, warnings=foreseen, _found=found)


def _best_run(dynamics: Dynamics[Any], plan: Plan, course: Any) -> Score:
    """A run that fails keeps the stops that it had reached, each of which is paid for."""
    best, refusal = None, Refusal("The declared tail gives no finite bound for these terms.")
    scored = 0
    for draw in dynamics.ordered(course, list(plan.draws())):
        if best and draw.foreseen >= best.bound:
            break  # several devices have raced the rest, and none can win
        try:
            for ending in dynamics.run(course, draw):
                scored += len(draw.priors)
                if scored * plan.counts.get("models", 1) > plan.total:
                    raise AssertionError("more candidates were scored than the bound pays for")
                found = score(dynamics, draw, ending, plan.total)
                if found.bound < (best.bound if best else math.inf):
                    best = found
        except Refusal as failed:
            refusal = failed
    if best is None:
        raise refusal
    return best
