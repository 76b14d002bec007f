"""Values for the settings that were left out, from trial draws that the certified run never uses.

A first search scores plain runs, with kicks but no rehearsals, by how far training moves the
weights. That costs a third as much as the real score. A second one goes on from there with
rehearsals.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import pairwise
from math import inf, log1p, log2
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from pbverify.errors import InputError
from pbverify.models.model import FlatModel
from pbverify.staged.checkpoints import Checkpoints
from pbverify.staged.instalments import Instalments
from pbverify.staged.run import Start, staged_run
from pbverify.staged.stages import Stages
from pbverify.staged.survey import Survey, no_survey, survey
from pbverify.staged.training import Failure, Loop, Moment, train
from pbverify.staged.widths import HIDDEN, OUTPUT, VECTOR, groups

# The two terms together, over the squared distance moved in widths. It was 1.0 to 1.6 in runs on
# digits and Fashion-MNIST.
_NATS_PER_SQUARE = 1.2
_CHEAP_TRIALS, _COSTLY_TRIALS = (16, 14), (22, 8)  # plain, and with rehearsals
_CHEAP_DRAWS = 3  # a small model's bound varies so much that one draw would mislead
_MOST_DOUBLINGS, _MOST_DOUBLINGS_IF_COSTLY = 5, 2  # of the number of steps
_PRICE_OF_DOUBLING = 0.005  # the gain in the bound that is worth twice the time
_SCAN = 12  # step sizes tried in each direction, each four times the last


class Choice(NamedTuple):
    """A setting of all that is searched. Those that were given stay at 0."""

    widths: tuple[int, ...] = ()  # an index into each grid
    pace: int = 0  # the step size is sqrt(2) to this power
    length: int = 0  # the usual number of steps is doubled so often
    early: int = 0  # the share that hidden layers keep for after step 0 is halved so often
    fewer: int = 0  # pairs of stages to leave out
    wary: int = 0  # 1 if rehearsals put no trust in the result


Move = Callable[[Choice, int], Choice]  # in the direction 1 or -1


@dataclass(frozen=True, eq=False)
class Search:
    model: FlatModel
    loop: Callable[[Mapping[str, float], int], Loop]  # from the tuned hyperparameters and the steps
    step_size: str | None  # its name, if it is to be found
    steps: int  # as given, or the usual number
    free_steps: bool
    is_cheap: bool  # so that the search can be thorough
    pace_takes_time: bool  # as for a flow, whose solver makes more steps in a longer interval
    stages: Stages
    fixed: frozenset[str]  # the fields of the stages that were given
    grids: Mapping[str, Sequence[float]]  # by group of tensors; empty if the widths were given
    start: Callable[[tuple[int, ...]], Start]  # the trials', at these places in the grids
    objective: Callable[[np.ndarray], float] | None  # on a few rows
    bound: Callable[[np.ndarray, float], float]  # for these weights and nats
    rows: int
    progress: Callable[[int, int | None], None]
    checkpoints: Checkpoints
    _scores: dict[object, float] = field(default_factory=dict)
    _surveys: dict[tuple[Any, ...], Survey] = field(default_factory=dict)

    def best(self) -> tuple[Choice, float]:
        """With its estimate of the bound, which is infinite if there was nothing to search."""
        point = Choice(self._first_widths())
        if not (self.grids or self.step_size or self.free_steps):
            return point, inf
        if self.step_size:
            point = point._replace(pace=self._first_pace(point))
        plain, rehearsed = _CHEAP_TRIALS if self.is_cheap else _COSTLY_TRIALS
        point = self._descend(point, self._plain_score, [*self._moves(2), *self._moves(1)], plain)
        small = self._moves(1)
        moves = [*small[:2], *self._stage_moves(), *small[2:]]
        point = self._descend(point, self._score, moves, rehearsed)
        return point, self._score(point)

    def hyper_at(self, point: Choice) -> dict[str, float]:
        return {self.step_size: float(f"{2 ** (point.pace / 2):.3g}")} if self.step_size else {}

    def steps_at(self, point: Choice) -> int:
        return max(int(self.steps * 2.0**point.length), min(self.steps, 1))

    def _stages_at(self, point: Choice) -> Stages:
        stages = replace(self.stages, count=max(self.stages.count - 2 * point.fewer, 1))
        if point.wary:
            stages = replace(stages, trust=0.0)
        if not point.early:
            return stages
        later = [stages.shrink / 2 ** (point.early * (g == HIDDEN)) for g in groups(self.model)]
        return replace(stages, first=self.model.weights_only([1 - share for share in later]))

    def instalments(self, hyper: Mapping[str, float], steps: int, point: Choice) -> Instalments:
        """For the widths and the stages at this point."""
        found = self._survey(hyper, steps, point)
        return self._stages_at(point).instalments(steps, found, self.model)

    def _survey(self, hyper: Mapping[str, float], steps: int, point: Choice) -> Survey:
        """One that shows no weight decay serves all step sizes within a factor of four."""
        if not self.stages.survey or steps < 2:
            return no_survey(steps, len(self.model.sizes))
        rough = [(n, log2(v) // 2 if n == self.step_size else v) for n, v in hyper.items()]
        shared, own = ("surveys", *rough, steps), ("survey", *hyper.items(), steps)
        for key in (shared, own):
            if key not in self._surveys and (saved := self.checkpoints.restore(key)):
                self._surveys[key] = Survey(*saved)
            if key in self._surveys:
                return self._surveys[key]
        self.progress(len(self._scores), None)
        loop, start = self.loop(hyper, steps), self.start(point.widths)
        kick = start.widths * start.normal(0)
        with np.errstate(all="ignore"):
            found = survey(loop, steps, start.centre, kick, self.model.sizes)
        key = shared if np.all(found.left == 1) else own
        self.checkpoints.save(key, [found.marks, found.pace, found.left])
        return self._surveys.setdefault(key, found)

    def score_with(self, hyper: Mapping[str, float], steps: int, point: Choice) -> float:
        """The bound of a trial with rehearsals, with a slope where every bound is vacuous."""

        def score(draw: int) -> float:
            plan, start = self.instalments(hyper, steps, point), self.start(point.widths)
            start = replace(start, seed=start.seed + draw)
            report = partial(self.progress, len(self._scores), None)
            end = staged_run(self.loop(hyper, steps), plan, start, lambda *_: report())
            ends = ((at - start.centre) / start.widths for at in (end.weights, end.drawn))
            reached, drawn = (float(at @ at) for at in ends)
            return self._sloped(end.weights, (reached - drawn) / 2 + end.volume)

        draws = range(_CHEAP_DRAWS if self.is_cheap else 1)
        key = "rehearsed", tuple(hyper.items()), steps, point
        return self._remembered(key, lambda: fmean(map(score, draws)))

    def _sloped(self, weights: np.ndarray, nats: float) -> float:
        nats = max(nats, 0.0)
        return self.bound(weights, nats) + 0.01 * log1p(nats / self.rows) if nats < inf else inf

    def _score(self, point: Choice) -> float:
        return self.score_with(self.hyper_at(point), self.steps_at(point), point)

    def _plain_score(self, point: Choice) -> float:
        return self._remembered(("plain", point), lambda: self._sloped(*self._plain_run(point)))

    def _plain_run(self, point: Choice) -> tuple[np.ndarray, float]:
        """The weights, and a guess at the nats."""
        start, hyper, steps = self.start(point.widths), self.hyper_at(point), self.steps_at(point)
        plan, loop = self.instalments(hyper, steps, point), self.loop(hyper, steps)
        moment, drawn = Moment(start.centre), start.centre
        for j, (first, last) in enumerate(pairwise(plan.times)):
            kick = start.scale(plan, j) * start.normal(j)
            moment = train(loop, moment, kick / plan.spread(plan.survival[j]), first, last)
            if not np.isfinite(moment.weights).all():
                return moment.weights, inf
            drawn = drawn + kick
        moved = (moment.weights - drawn) / start.widths
        last_kick = start.scale(plan, plan.stages) * start.normal(plan.stages)
        return moment.weights + last_kick, _NATS_PER_SQUARE * float(moved @ moved)

    def _remembered(self, key: object, compute: Callable[[], float]) -> float:
        if key in self._scores:
            return self._scores[key]
        self.progress(len(self._scores), None)
        if saved := self.checkpoints.restore(key):
            return self._scores.setdefault(key, float(saved[0]))
        try:
            with np.errstate(all="ignore"):
                found = compute()
        except Failure:
            found = inf
        except InputError:  # once a trial has worked, this is a schedule that has run out
            if not any(score < inf for score in self._scores.values()):
                raise
            found = inf
        self._scores[key] = found if found < inf else inf
        self.checkpoints.save(key, [np.array(self._scores[key])])
        return self._scores[key]

    def _first_widths(self) -> tuple[int, ...]:
        """The same factor for all groups, at which the start doubles the objective."""

        def at(factor: float) -> tuple[int, ...]:
            alone = len(self.grids) == 1
            wanted = {
                g: factor if alone or g != VECTOR else min(factor / 8, 0.25) for g in self.grids
            }
            return tuple(_nearest(self.grids[group], value) for group, value in wanted.items())

        def objective(factor: float) -> float:
            start = self.start(at(factor))
            assert self.objective is not None
            return self.objective(start.centre + start.widths * start.normal(0))

        if not self.grids or self.objective is None:
            return at(2.0)
        factors = next(iter(self.grids.values()))
        least = objective(factors[0])
        limit = least + max(abs(least), 0.5)
        index = bisect_left(factors, True, key=lambda factor: not objective(factor) <= limit)
        return at(factors[index - 1] if 0 < index < len(factors) else 2.0)

    def _first_pace(self, point: Choice) -> int:
        """The best of some short runs, from one that hardly moves to one that goes too far."""
        short = point._replace(length=-3)
        run = lru_cache(1)(lambda pace: self._plain_run(short._replace(pace=pace)))

        def nats(pace: int) -> float:
            return self._remembered(("nats", pace), lambda: run(pace)[1])

        def score(pace: int) -> float:
            return self._sloped(*run(pace))

        pace = -8
        for _ in range(_SCAN):
            if nats(pace) < self.rows / 1000:
                break
            pace -= 4
        scores = {}
        for _ in range(2 * _SCAN):
            scores[pace] = self._remembered(("short", pace), partial(score, pace))
            if scores[pace] > min(scores.values()) + 0.02 and nats(pace) > self.rows / 100:
                break
            pace += 4
        return min(scores, key=scores.__getitem__) - 3  # the whole run is longer

    def _moves(self, size: int) -> list[Move]:
        """The likeliest to help come first. `size` is in half doublings."""

        def move(pace: int = 0, length: int = 0, **widen: int) -> Move:
            return lambda point, way: point._replace(
                widths=tuple(
                    index + way * size * widen.get(group, 0)
                    for index, group in zip(point.widths, self.grids, strict=True)
                ),
                pace=point.pace + way * size * pace,
                length=point.length + way * length,
            )

        main = [group for group in self.grids if group != VECTOR] or list(self.grids)
        # A wider start needs more training, by whichever of the two can be had.
        more = {"pace": 1} if self.step_size else {"length": 1} if self.free_steps else {}
        moves = [move(**more)] if more else []
        if HIDDEN in main:  # wider hidden layers, with outputs of the same size
            moves.insert(bool(self.step_size) or size == 1, move(**{HIDDEN: 1, OUTPUT: -1}))
        moves += [move(**{group: 1}) for group in main]
        if main and more:
            moves.append(move(**more, **{HIDDEN if HIDDEN in main else main[0]: 1}))
        if size > 1 and self.step_size and self.free_steps:
            moves.append(lambda at, way: at._replace(length=at.length + way, pace=at.pace - way))
        if size > 1 and VECTOR in self.grids and VECTOR not in main:
            moves.append(move(**{VECTOR: 2}))
        return moves

    def _stage_moves(self) -> Iterator[Move]:
        if HIDDEN in groups(self.model) and "first" not in self.fixed:
            yield lambda point, way: point._replace(early=point.early + way)
        if HIDDEN not in groups(self.model) and "trust" not in self.fixed:
            yield lambda point, _: point._replace(wary=1 - point.wary)
        if "count" not in self.fixed:
            yield lambda point, way: point._replace(fewer=point.fewer + way)

    def _allows(self, point: Choice) -> bool:
        longest = (
            _MOST_DOUBLINGS if self.is_cheap and not self.step_size else _MOST_DOUBLINGS_IF_COSTLY
        )
        places = zip(point.widths, self.grids.values(), strict=True)
        in_grids = all(0 <= index < len(grid) for index, grid in places)
        return in_grids and -5 <= point.length <= longest and min(point.early, point.fewer) >= 0

    def _descend(
        self, point: Choice, score: Callable[[Choice], float], moves: list[Move], trials: int
    ) -> Choice:
        """Follow each move for as long as it helps, until none does or the trials are spent."""

        def cost(at: Choice) -> float:
            doublings = max(at.length, 0) + self.pace_takes_time * at.pace / 2
            return score(at) + _PRICE_OF_DOUBLING * doublings

        most, before = len(self._scores) + trials, None
        while point != before:
            before = point
            for move in moves:
                here = point
                for way in (1, -1):
                    while len(self._scores) < most and self._allows(tried := move(point, way)):
                        if not cost(tried) < cost(point):
                            break
                        point = tried
                    if point != here:
                        break
        return point


def _nearest(grid: Sequence[float], value: Any) -> int:
    return int(np.argmin(np.abs(np.log(np.array(grid) / value))))
