"""From the end of a run to its terms and its bound. Trials and certified runs share this."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbverify.certification.certificate import Refusal
from pbverify.certification.densities import Density
from pbverify.certification.dynamics.base import Dynamics, Ending
from pbverify.certification.plan import Draw
from pbverify.certification.task import Task

History = dict[str, list[float]]

MOST_POINTS = 40
_FLOOR_ON_THE_WAY = 25.0  # nats; a sound run passes it at one of its points once in 10^9 runs


@dataclass(frozen=True)
class Score:
    bound: float
    risk: float
    terms: dict[str, float]  # prior, volume and confidence
    losses: np.ndarray  # on the certified rows
    draw: Draw
    prior: Density  # the best of the draw's
    ending: Ending


def score(dynamics: Dynamics[Any], draw: Draw, ending: Ending, candidates: int) -> Score:
    task = dynamics.task
    drawn = draw.start.log_density(ending.initial)
    prior_terms = [drawn - prior.log_density(ending.final) for prior in draw.priors]
    if not all(map(math.isfinite, (*prior_terms, ending.volume))):
        raise Refusal(
            f"By step {ending.stop:g} the run has diverged, or left the positive values that the "
            "rule assumes, so the prior has no density there. Try a smaller step size."
        )
    best = int(np.argmin(prior_terms))
    terms = {
        "prior": prior_terms[best],
        "volume": ending.volume,
        "confidence": task.tail.confidence(task.m, task.settings.delta, candidates),
    }
    _refuse_refund(terms, ending, task.settings.delta)
    losses = certified_losses(dynamics, ending.final[dynamics.space.weights])
    risk = mean_loss(task, losses)
    bound = task.tail.bound(risk, terms.values(), task.m)
    return Score(bound, risk, terms, losses, draw, draw.priors[best], ending)


def estimate(found: Score) -> float:
    """The bound, with a slope that still guides tuning where every bound is vacuous."""
    return found.bound + 0.01 * sum(found.terms.values()) / len(found.losses)


def _refuse_refund(terms: dict[str, float], ending: Ending, delta: float) -> None:
    """The mean of exp(-prior - volume) is at most 1, so their sum is below -t with chance e^-t.

    A run that gets there is not the map that was analysed, or is one of the few that delta allows.
    """
    floor = max(terms["confidence"], -math.log(delta))
    moments = [(point[0], point[2] + min(point[3:]), _FLOOR_ON_THE_WAY) for point in ending.points]
    for time, nats, least in [(ending.stop, terms["prior"] + terms["volume"], floor), *moments]:
        if -math.inf < nats < -least:
            raise Refusal(
                f"At step {time:g} the prior and volume terms sum to {nats:,.1f} nats. A sound run "
                f"falls below {-least:.1f} with a chance under {math.exp(-least):.1g}, so this one "
                "has probably folded, or stalled through rounding. Try a smaller step size."
            )


def certified_losses(dynamics: Dynamics[Any], weights: np.ndarray) -> np.ndarray:
    task = dynamics.task
    losses = dynamics.losses(weights)[task.certified]
    allowed = np.isfinite(losses) if task.tail.statement else (losses >= 0) & (losses <= 1)
    if not allowed.all():
        index = np.argmin(allowed)
        remedy = "" if task.tail.statement else " Clip it to [0, 1], or declare its tail."
        raise Refusal(f"The loss on row {task.certified[index]} is {losses[index]:.6g}.{remedy}")
    return losses


def mean_loss(task: Task, losses: np.ndarray) -> float:
    if task.tail.statement:  # the sum of unbounded losses could overflow
        return math.fsum(losses / len(losses))
    return math.fsum(losses) / len(losses)


def history(dynamics: Dynamics[Any], best: Score) -> History:
    """The terms along the run, up to the certified values. Nothing is chosen by them."""
    task, ending, column = dynamics.task, best.ending, 3 + best.draw.priors.index(best.prior)
    points = [(p[0], p[1], p[column], p[2]) for p in ending.points if p[0] < ending.stop]
    points = points[:: len(points) // MOST_POINTS + 1][: MOST_POINTS - 1]
    points.append((ending.stop, best.risk, best.terms["prior"], best.terms["volume"]))
    found: History = {name: [] for name in ("step", "risk", "prior", "volume", "bound")}
    for time, risk, *nats in points:
        bound = math.nan
        if all(map(math.isfinite, (risk, *nats))):
            with suppress(ValueError):  # a loss outside [0, 1] on the way is no fault
                bound = task.tail.bound(risk, [*nats, best.terms["confidence"]], task.m)
        if math.isfinite(bound):
            step = int(time) if dynamics.clock == "steps" else float(time)
            for values, value in zip(found.values(), (step, risk, *nats, bound), strict=True):
                values.append(value)
    return found
