"""The centre of the prior and of the start: 0, weights that the user gives, or trained ones."""

import numpy as np

from pbverify.certification import fitting
from pbverify.certification.certificate import Refusal
from pbverify.certification.settings import is_number
from pbverify.certification.task import Stream, Task, generator
from pbverify.errors import InputError
from pbverify.models.problem import Problem


def set_aside(rows: int, needed: int, split: float | None, seed: int) -> np.ndarray:
    """The rows that the preparation and the centre are fitted to. Their values play no part."""
    count = needed if split is None else round(split * rows)
    if split is not None and not 0 < count < rows:
        raise InputError(f"split={split:g} of {rows} rows leaves one side empty.")
    return np.sort(generator(seed, Stream.SPLIT).permutation(rows)[:count])


def given_centre(setting: object, problem: Problem) -> np.ndarray | None:
    if setting is None or (is_number(setting) and setting == 0):
        return None
    if isinstance(setting, str):
        centre = None if problem.builtin else problem.model.values()
        problem_with_it = "this model has shapes but no values. Give a Model whose params hold them"
    else:
        centre = problem.model.spread(setting)
        problem_with_it = "this one does not fit the model's params"
    if centre is None:
        raise InputError(f"centre is 'params', or weights shaped like them, but {problem_with_it}.")
    if not np.isfinite(centre).all():
        raise InputError("the weights given as the centre must be finite.")
    return centre


def trained_centre(task: Task, aside: np.ndarray, rate: float | None) -> tuple[np.ndarray, float]:
    """The weights, and the step size, which is tuned if not given. Only `aside` are read."""
    if not fitting.can_train(task.problem):
        raise InputError(
            "split trains the centre on a JAX objective, which this model has not. Train it "
            'yourself on rows that you then leave out, and give centre="params".'
        )
    task.progress("Prior", 0, None)
    problem, source = task.problem.subset(aside), generator(task.seed, Stream.PRIOR_FIT)
    seed = int(source.integers(2**31))
    first = fitting.first_weights(problem, source) if task.centre is None else task.centre
    rate = rate or fitting.best_rate(problem, first, seed)
    centre = fitting.fit(problem, first, rate, seed)
    if not np.isfinite(centre).all():
        raise Refusal("Training the prior's centre on the rows set aside gave NaN or infinity.")
    return centre, rate
