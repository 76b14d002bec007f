"""One trial run that shows what an optimiser hides: its schedule and its weight decay."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pbverify.staged.training import Loop, Moment, train

# Where the run is looked at, as fractions of it. The late stages are the shortest.
_MARKS = (*(np.arange(7) / 8), 0.83, 0.9, 0.95, 0.98, 1.0)
_STEADY = 0.6  # a pace that never falls below this share of the usual one is taken as constant
_LEAST_SURVIVAL = 0.1


@dataclass(frozen=True, eq=False)
class Survey:
    marks: np.ndarray  # step numbers, from 0 to the last
    pace: np.ndarray  # at each mark, in proportion to the step size
    left: np.ndarray  # at each mark and for each tensor, the part of the start that is left

    def times(self, steps: int, remaining: np.ndarray) -> np.ndarray:
        """The steps after which these fractions of the summed step sizes remain."""
        summed = np.append(0, np.cumsum(np.interp(np.arange(steps), self.marks, self.pace)))
        return np.interp((1 - remaining) * summed[-1], summed, np.arange(steps + 1)).round()

    def survival(self, times: tuple[int, ...]) -> np.ndarray:
        logs = np.transpose([np.interp(times, self.marks, np.log(part)) for part in self.left.T])
        return np.exp(logs[-1] - logs).clip(_LEAST_SURVIVAL, 1)


def no_survey(steps: int, tensors: int) -> Survey:
    return Survey(np.array([0, steps]), np.ones(2), np.ones((2, tensors)))


def survey(
    loop: Loop, steps: int, centre: np.ndarray, kick: np.ndarray, sizes: list[int]
) -> Survey:
    """Trains from `centre + kick`.

    The pace is the length of one step from those first weights with the state of a later time, so
    that a run which slows down as it converges is not taken for a schedule.
    """
    marks = np.unique(np.round(np.multiply(_MARKS, steps)).astype(int))
    begin, cuts = centre + kick, np.cumsum(sizes)[:-1]
    moment, pace, left, doubt = Moment(begin), [], [np.ones(len(sizes))], np.zeros(len(sizes))
    for first, last in pairwise(marks.tolist()):
        moment = train(loop, moment, 0.0, first, last)
        if not np.isfinite(moment.weights).all():
            return no_survey(steps, len(sizes))
        if last < steps - 1:
            tried = train(loop, Moment(begin, moment.state), 0.0, last, last + 1)
            pace.append(np.linalg.norm(tried.weights - begin))
        pairs = zip(np.split(moment.weights - centre, cuts), np.split(kick, cuts), strict=True)
        slopes, doubt = np.transpose([_slope(*pair) for pair in pairs])
        left.append(slopes)
    decays = 1 - left[-1] > doubt
    kept = np.where(decays, np.clip(left, _LEAST_SURVIVAL**2, 1), 1)
    return Survey(marks, _smoothed(marks, np.array(pace)), kept)


def _slope(now: np.ndarray, start: np.ndarray) -> tuple[float, float]:
    """How much of the start is left, and how far from 1 that must be to show weight decay.

    Training also forgets the start in the directions that it learns. That leaves a residual, which
    a uniform decay does not.
    """
    slope = now @ start / (start @ start)
    residual = np.sum((now - slope * start) ** 2) / (start @ start)
    return slope, min(residual, np.sqrt(residual)) / 2 + 3 * np.sqrt(residual / len(start))


def _smoothed(marks: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """At every mark, from the pace at the first few after 0."""
    moved = np.flatnonzero(measured > 0)
    if len(moved) < 3 or not np.isfinite(measured).all():
        return np.ones(len(marks))
    # A pause before the end is an optimiser that steps only now and then, not a schedule.
    kept = [*moved, *range(moved[-1] + 1, len(measured))]
    pace = measured / np.quantile(measured[moved], 0.8)
    if pace[kept].min() >= _STEADY:
        return np.ones(len(marks))
    return np.interp(marks, marks[1:][kept], pace[kept]).clip(1e-4)
