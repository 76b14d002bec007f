"""A search over named hyperparameters, by Optuna, on trial draws. It costs the bound nothing."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from scipy.special import expit, logit

from pbverify.certification.dynamics.base import Dynamics
from pbverify.certification.dynamics.hyper import STEP_SIZE
from pbverify.certification.plan import Plan, Tuning
from pbverify.certification.settings import is_number
from pbverify.errors import InputError, did_you_mean

_REACH, _STEP_SIZE_REACH = math.log(30), math.log(4)  # on either side of the first value
_WIDTH_REACH = 2  # places on the grid
_TRIALS, _TRIALS_PER_NAME = 8, 6
_RANDOM_TRIALS = 5
_FAILED = 1e6  # stands for the estimate of a trial that was refused


def refined(dynamics: Dynamics[Any], plan: Plan, first: Tuning, names: Sequence[str]) -> Tuning:
    """The best tuning after a fixed number of trials, so that a seed repeats it."""
    count, best = _TRIALS + _TRIALS_PER_NAME * len(names), first
    for done, best in enumerate(islice(improvements(dynamics, plan, first, names), count)):  # noqa: B007
        dynamics.task.progress("Searching", done + 1, count)
    return best


def check_names(dynamics: Dynamics[Any], names: Sequence[str]) -> None:
    known = [name for name, value in dynamics.hyper.items() if is_number(value)]
    for name in names:
        if name not in known and (name != STEP_SIZE or name in dynamics.hyper):
            listing = f"The numbers to tune are {', '.join(known)}." if known else "It has none."
            raise InputError(
                f"tune names '{name}', which is not a number among the rule's hyperparameters."
                f"{did_you_mean(name, known)} {listing}"
            )


def improvements(
    dynamics: Dynamics[Any], plan: Plan, first: Tuning, names: Sequence[str]
) -> Iterator[Tuning]:
    """Yields the best tuning after each trial, varying `names` and whatever `first` has tuned."""
    import optuna

    values = {**{name: plan.hyper[name] for name in names if name in plan.hyper}, **first.hyper}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces each new study
    seed = dynamics.task.seed % 2**32
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    )
    optuna.logging.set_verbosity(verbosity)
    study.enqueue_trial(dict.fromkeys([*values, "widths()"], 0))
    best = first
    while True:
        trial = study.ask()
        hyper = {}
        for name, value in values.items():
            reach = _STEP_SIZE_REACH if name == STEP_SIZE and name in first.hyper else _REACH
            hyper[name] = _moved(name, float(value))(trial.suggest_float(name, -reach, reach))
        shift = trial.suggest_int("widths()", -_WIDTH_REACH, _WIDTH_REACH) if first.widths else 0
        places = zip(first.widths, plan.widths.grids, strict=True)
        widths = tuple(min(max(index + shift, 0), len(grid) - 1) for index, grid in places)
        found = dynamics.trial(plan, replace(first, hyper=hyper, widths=widths))
        study.tell(trial, found.estimate if math.isfinite(found.estimate) else _FAILED)
        best = min(best, found, key=lambda tuning: tuning.estimate)
        yield best


def _moved(name: str, value: float) -> Callable[[float], float]:
    """A value near 1, such as a momentum, stays below it. Any other is scaled."""
    if name != STEP_SIZE and 0.5 <= value < 1:
        return lambda move: 1 - float(f"{expit(-logit(value) - move):.3g}")
    return lambda move: float(f"{(value or 1e-4) * math.exp(move):.3g}")
