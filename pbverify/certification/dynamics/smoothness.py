"""Refusal of objectives whose gradient jumps, which autodiff's Hessian does not show."""

import jax
import numpy as np

from pbverify.certification.certificate import Assumption, Refusal, beyond_reach
from pbverify.certification.densities import Density
from pbverify.certification.dynamics.injectivity import not_injective
from pbverify.certification.dynamics.system import NumericRule
from pbverify.certification.task import Stream, Task, generator
from pbverify.numeric.kinks import SINGLE_PRECISION, is_mismatched_at

_STATEMENT = "The objective is smooth."
_WITH_CODE = "The objective, with the functions that the rule calls, is smooth."
_SEARCH_WORK, _FEWEST_ROWS = 4e6, 16  # weights times rows, in each gradient of a search


def affordable_rows(task: Task) -> int:
    """On how many rows the search for kinks can afford to take gradients."""
    return min(task.rows, max(_FEWEST_ROWS, int(_SEARCH_WORK / task.dimension)))


def check_around_start(system: NumericRule, start: Density, count: int) -> None:
    if not _suspects(system):
        return
    if SINGLE_PRECISION in _suspects(system):
        culprit = "objective" if SINGLE_PRECISION in system.inspection.suspects else "rule's code"
        raise beyond_reach(
            f"The {culprit} computes values that depend on the weights below float64, which makes "
            "the step a staircase. Remove the cast, or the dtype or precision argument."
        )
    trials = generator(system.task.seed, Stream.TRIALS)
    first, second = (start.draw(trials)[system.weights] for _ in range(2))
    _search(system, first, second, count)
    # A wide line past the origin, where most kinks lie, however small the draws happen to be.
    reach = 3 * np.linalg.norm(start.widths[system.weights])
    first, second = (reach * draw / np.linalg.norm(draw) for draw in (first, second))
    if system.weights not in start.positive:
        _search(system, first, 0.3 * second - 0.8 * first, count)


def check_line(system: NumericRule, start: np.ndarray, end: np.ndarray, count: int) -> None:
    """Search for a kink on the line from a run's first weights to its last."""
    _search(system, start, end, count)
    objective, rows = system.task.problem.model.objective, system.task.problem.rows
    partial = system.inspection.suspects and count < system.task.rows
    if partial and is_mismatched_at(objective, start, end, rows):
        raise _mismatch(system)


def _search(system: NumericRule, start: np.ndarray, end: np.ndarray, count: int) -> None:
    if not _suspects(system):
        return
    chosen = np.linspace(0, system.task.rows - 1, count).round().astype(int)
    batch = jax.device_put(tuple(x[chosen] for x in system.task.problem.rows))
    found = system.search_line(start, end, batch) if system.inspection.suspects else None
    if found == "jump":
        raise not_injective(
            "The objective has a kink: its gradient jumps, so steps can fold while autodiff shows "
            f"a harmless Hessian. {system.inspection.advice()}"
        )
    if found == "mismatch":
        raise _mismatch(system)
    for unknown in system.unknowns:
        if found := unknown.fault_between(start, end, batch):
            fault = "jumps" if found == "jump" else "does not change as autodiff says"
            raise not_injective(
                f"The rule calls {unknown.title}, which {fault}, so steps can fold unseen. It uses "
                f"{', '.join(unknown.suspects)}: replace that by a smooth function."
            )


def _suspects(system: NumericRule) -> list[str]:
    others = (suspect for unknown in system.unknowns for suspect in unknown.suspects)
    return list(dict.fromkeys((*system.inspection.suspects, *others)))


def _mismatch(system: NumericRule) -> Refusal:
    remedy = "The objective may overflow: use stable forms, such as jax.nn.softplus."
    if {"stop_gradient", "a custom derivative"} & set(system.inspection.suspects):
        remedy = "Remove stop_gradient or the custom derivative from the objective."
    return beyond_reach(
        "The Hessian that autodiff gives is not the derivative of the gradient that it gives, so "
        f"the volume term would be wrong. {remedy}"
    )


def assumption(system: NumericRule, count: int) -> Assumption:
    rule = system.rule
    statement = _WITH_CODE if rule.functions or rule.potentials else _STATEMENT
    if not _suspects(system):
        return Assumption(statement, "proved", "It is built from smooth functions.")
    return Assumption(
        statement,
        "checked",
        f"It uses {', '.join(_suspects(system))}, but a search along lines near the start "
        f"and the run, on {count:,} rows, found no jump in the gradient. "
        "Autodiff's Hessian matched the gradient on all rows.",
    )
