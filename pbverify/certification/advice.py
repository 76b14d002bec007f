"""What to say of a bound that is no better than a guess, before the run and after it."""

import math
import warnings
from collections import Counter
from typing import Any

import numpy as np

from pbverify.certification.dynamics.base import Dynamics
from pbverify.certification.plan import Plan
from pbverify.certification.scoring import Score
from pbverify.certification.task import Task

_VACUOUS = 0.99
_LOPSIDED = 0.8  # the commonest label's share
_STAGED = 'Try start="staged" (--start staged)'
_REMEDIES = {
    "risk": "Train for longer, with a larger step size or a smaller sigma, or on normalised data.",
    "prior": "The state ends far from the prior: try a larger sigma or fewer steps.",
    "volume": "Training contracts too much: try fewer steps or a smaller step size.",
    "confidence": "Only more rows, fewer candidates or a larger delta can lower it.",
}


class VacuousRun(UserWarning):
    """A run that is about to be trained cannot give a useful bound."""


def risk_name(task: Task) -> str:
    return "risk" if task.problem.classes is None else "error"


def warn_if_vacuous(dynamics: Dynamics[Any], plan: Plan, course: Any) -> tuple[str, ...]:
    """Warn before training if the bound will be useless. The run goes ahead all the same.

    Only a warning that rests on no trial run is returned for the certificate, since a replay makes
    no trials.
    """
    task, nats = dynamics.task, dynamics.unavoidable_nats(course)
    if task.tail.statement or dynamics.start == "staged":
        return ()
    if task.tail.bound(0.0, [nats], task.m) >= _VACUOUS:
        text = (
            f"This run is bound to be vacuous: its damping alone costs about {nats:,.0f} nats, for "
            f"{task.m:,} rows. {_STAGED}, which does not pay for damping."
        )
        warnings.warn(text, VacuousRun, stacklevel=1)
        return (text,)
    if min(_VACUOUS, _guess(task)[0]) <= plan.tuning.estimate < math.inf:
        text = f"No trial run did better than a guess, so expect a vacuous bound. {_STAGED}."
        warnings.warn(text, VacuousRun, stacklevel=1)
    return ()


def on_bound(dynamics: Dynamics[Any], course: Any, best: Score) -> str | None:
    """For a bound that is no better than a guess: the cause, and what to try."""
    task, bound, terms = dynamics.task, best.bound, best.terms
    guess, what = _guess(task)
    if bound < min(_VACUOUS, guess) or task.tail.statement:
        return None
    verdict = "The bound is vacuous"
    if bound < _VACUOUS:
        verdict = f"The bound is no better than a guess ({what} gives {guess:.3f})"
    if best.risk > bound - best.risk and sum(terms.values()) < task.m:
        cause, finding = "risk", f"the training {risk_name(task)} is already {best.risk:.3f}"
    else:
        cause = max(terms, key=lambda name: terms[name])
        finding = f"the {cause} term is {terms[cause]:,.0f} nats for {task.m:,} rows"
    remedy = dynamics.remedy(course, best.ending, cause) or _REMEDIES[cause]
    if task.problem.classes is not None and guess <= 1 - _LOPSIDED and not task.settings.by_class:
        remedy += " The labels are lopsided: by_class (--by-class) bounds the error on each."
    return f"{verdict}: {finding}. {remedy}"


def _guess(task: Task) -> tuple[float, str]:
    """The risk of the best constant prediction, and its name."""
    problem, y = task.problem, task.problem.rows[1][task.certified]
    if problem.classes is not None:
        return 1 - max(Counter(y.tolist()).values()) / len(y), "the commonest label"
    if problem.builtin:
        return float(np.mean(np.minimum(abs(y - y.mean()), 1) ** 2)), "the mean"
    return math.inf, ""
