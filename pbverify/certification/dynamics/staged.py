"""The staged start as a kind of run. The bound itself is worked out in `pbverify.staged`."""

import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pbverify.certification.certificate import Assumption, Refusal
from pbverify.certification.densities import Density, Space, positive_variables
from pbverify.certification.dynamics import staged_words as words
from pbverify.certification.dynamics.base import Account, Dynamics, Ending
from pbverify.certification.dynamics.constants import given_values
from pbverify.certification.dynamics.hyper import STEP_SIZE, broken_assumption, hyper_columns
from pbverify.certification.plan import Draw, Plan, Tuning, Widths
from pbverify.certification.request import Untraced
from pbverify.certification.scoring import certified_losses, mean_loss
from pbverify.certification.task import Task
from pbverify.errors import InputError
from pbverify.loading import resolve
from pbverify.models.native import in_precision, native_model
from pbverify.rules.rule import Rule
from pbverify.staged import widths
from pbverify.staged.batching import Batching, usual_batch_size
from pbverify.staged.checkpoints import NO_CHECKPOINTS, Checkpoints
from pbverify.staged.instalments import Instalments, one_way, standard_normal
from pbverify.staged.run import Start, staged_run
from pbverify.staged.stages import read_stages
from pbverify.staged.trainers import Trainer, check_pairing, make_trainer
from pbverify.staged.training import Column, Failure, Loop, Moment, Training, train
from pbverify.staged.tuning import Choice, Search

_WEIGHTS = "h"
_USUAL_STEPS, _USUAL_IMPLICIT_STEPS = 256, 16
_FEW_ROWS, _USUAL_STEPS_ON_MANY_ROWS = 5000, 1000
_CHEAP_RUN = 2e8  # weights x rows of a batch x steps
_TELLING_STEPS = 8  # more than one, since a warm-up starts from a step size of 0
_DRAWS = 4  # a small model's bound varies so much that the best of a few is worth its charge


class _OutsideAssumptions(InputError, Failure):
    """Bad input if the user gave the values, and a failed trial if the tuner did."""


@dataclass(frozen=True)
class StagedCourse:
    plan: Plan
    instalments: tuple[Instalments, ...]  # for each stopping time


class Staged(Dynamics[StagedCourse]):
    start = "staged"

    def __init__(self, rule: Rule | Untraced, task: Task) -> None:
        model, source = task.problem.model, rule if isinstance(rule, Rule) else rule.source
        self.optimiser = source if isinstance(source, Training) else resolve(source)
        self.rule = _as_rule(self.optimiser, source)
        self.own_loop = isinstance(source, Training)
        check_pairing(self.optimiser, model)
        _check_settings(task, self.own_loop)
        settings = replace(task.settings, batch_size=self.batch_size(task))
        self.task = task = replace(task, settings=settings)
        self.stages, self.fixed = read_stages(task.settings.stages)
        self.stages.first_shares(model)
        self.hyper, matrices, constants = given_values(self.rule, task)
        self.objects = {name: matrix.apply for name, matrix in matrices.items()} | constants
        name = self.rule.weights or _WEIGHTS
        others = frozenset(self.rule.state) - {name}
        self.space = Space(model, name, {name: (model.size,)}, task.centre, resting=others)
        self.groups = list(dict.fromkeys(widths.groups(model)))
        if not (task.problem.builtin and len(model.sizes) == 1):
            self.widths = Widths((widths.GRID,) * len(self.groups), self._sigma)
        self._before_training = self._loss_of_fixed_weights()
        self.opening = (("Rule", "a loop of your own" if self.own_loop else rule.text),)

    def _sigma(self, factors: Any) -> Any:
        model = self.task.problem.model
        scaled = widths.scaled(model, dict(zip(self.groups, factors, strict=True)))
        return {self.space.weights: model.weights_only([float(f"{w:.3g}") for w in scaled])}

    def admit(self) -> None:
        centre = self.task.centre
        if self.rule.weights in positive_variables(self.rule) and (
            centre is None or centre.min() <= 0
        ):
            raise Refusal(
                f"The rule assumes {self.rule.weights} > 0, and Gaussian kicks around this centre "
                "make half of the weights negative. Give a positive centre, several widths from "
                '0, or use start="random", which folds the prior.'
            )

    def tune(self, plan: Plan) -> Tuning:
        search = self.search(plan)
        point, estimate = search.best()
        several = search.is_cheap and self.task.problem.builtin and point.widths and not plan.stops
        stop = None if plan.stops else self.tuned_stop(search, point)
        hyper, draws = self.tuned_hyper(search, point), _DRAWS if several else 1
        found = Tuning(hyper, stop, point.widths, draws, estimate=estimate)
        found = self._with_instalments(plan, found, search, point)
        self._refuse_learning_outside_weights()
        return found

    def trial(self, plan: Plan, tuning: Tuning) -> Tuning:
        search, point = self.search(plan), Choice(tuning.widths, *tuning.details["point"])
        hyper, steps = self.length(plan.tuned(tuning).stops[-1], tuning.hyper)
        try:
            self._loop(plan.hyper, hyper, steps)
        except InputError:  # the search has stepped outside what the rule assumes
            return replace(tuning, estimate=math.inf)
        tuning = self._with_instalments(plan, tuning, search, point)
        return replace(tuning, estimate=search.score_with(hyper, steps, point))

    def _with_instalments(self, plan: Plan, found: Tuning, search: Search, point: Choice) -> Tuning:
        lengths = (self.length(stop, found.hyper) for stop in plan.tuned(found).stops)
        stages = [search.instalments(*length, point).to_json() for length in lengths]
        return replace(found, details={"stages": stages, "point": list(point[1:])})

    def prepare(self, plan: Plan) -> StagedCourse:
        stored, sizes = plan.tuning.details.get("stages"), self.task.problem.model.sizes
        found = [Instalments.from_json(one, sizes) for one in stored or ()]
        if [one.times[-1] for one in found] != [self.length(s, {})[1] for s in plan.stops]:
            raise InputError("the recorded stages do not end at the run's stopping times.")
        return StagedCourse(plan, tuple(found))

    def run(self, course: StagedCourse, draw: Draw) -> Iterator[Ending]:
        task, name = self.task, self.space.weights
        for stop, instalments in zip(course.plan.stops, course.instalments, strict=True):
            start = self._start(draw.start, one_way("start", draw.seed, draw.index, float(stop)))
            loop = self._loop(course.plan.hyper, *self.length(stop, {}))
            saved = self._checkpoints(
                loop, instalments.times[-1], start, instalments.to_json(), start.seed
            )
            try:
                end = staged_run(
                    loop, instalments, start, partial(task.progress, "Training"), saved
                )
            except Failure as failure:
                raise Refusal(str(failure)) from None
            self._refuse_learning_outside_weights()
            task.problem.model.check_trained(end.weights, self._rows)
            ledger = {"sizes": list(instalments.sizes), "shares": instalments.shares.tolist()}
            ledger |= {"kicks": end.kicks, "misses": end.misses}
            yield Ending(stop, {name: end.drawn}, {name: end.weights}, end.volume, ledger=ledger)

    def losses(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(self.task.problem.model.losses(weights, self._rows), np.float64)

    def injectivity(self, course: StagedCourse | None, ending: Ending | None) -> Assumption:
        return words.NOT_NEEDED

    def account(self, course: StagedCourse, ending: Ending) -> Account:
        plan = course.instalments[course.plan.stops.index(ending.stop)]
        unit = self.time_of_step(self.length(ending.stop, {})[0])
        story = (("Stages", words.stages(plan, unit)),)
        is_all_ours = isinstance(self.optimiser, Rule) and self.task.problem.builtin
        assumptions = words.BY_CONSTRUCTION if is_all_ours else words.OF_USERS_CODE
        if self.task.problem.model.model.has_fixed_tensors:
            assumptions = (*assumptions, words.FROZEN)
        settings = {"stages": plan.stages, "shuffle": self.task.settings.shuffle}
        return Account("rehearsals", story, assumptions, (words.KICKED,), settings=settings)

    def remedy(self, course: StagedCourse, ending: Ending, cause: str) -> str | None:
        return words.REMEDIES.get(cause)

    # `StagedFlow` overrides the methods from here to `tuned_stop`, and `search`.

    def batch_size(self, task: Task) -> int | None:
        if task.settings.batch_size or self.own_loop:
            return task.settings.batch_size
        return usual_batch_size(task.rows, task.settings.steps is not None)

    def length(self, stop: float, tuned: Mapping[str, float]) -> tuple[dict[str, float], int]:
        """The hyperparameters and the number of steps with which training reaches `stop`."""
        return dict(tuned), int(stop)

    def time_of_step(self, hyper: Mapping[str, Any]) -> float:
        return 1.0

    def tuned_hyper(self, search: Search, point: Choice) -> dict[str, float]:
        return search.hyper_at(point)

    def tuned_stop(self, search: Search, point: Choice) -> float:
        return search.steps_at(point)

    @cached_property
    def _rows(self) -> Any:
        problem = self.task.problem
        return (
            problem.rows if problem.builtin else in_precision(problem.rows, problem.model.precision)
        )

    @cached_property
    def _trainer(self) -> Trainer:
        task = self.task
        # A user's loop is given this seed, and must not be able to find the kicks' from it.
        seed = one_way("training", task.seed) % 2**30
        batching = Batching(task.rows, task.batch_size, task.settings.shuffle == "epoch", seed)
        rows = task.problem.rows if isinstance(self.optimiser, Rule) else self._rows
        return make_trainer(self.optimiser, task.problem.model, rows, batching)

    def _loop(self, given: Mapping[str, Any], tuned: Mapping[str, float], steps: int) -> Loop:
        hyper = {**given, **tuned}
        table = hyper_columns(self.rule, None, hyper, steps)
        table[self.rule.clock] = np.arange(steps) * self.time_of_step(hyper)
        if broken := broken_assumption(self.rule, table, self.task.dimension):
            raise _OutsideAssumptions(broken)
        columns = {name: Column(table[name]) for name, value in hyper.items() if callable(value)}
        return self._trainer.loop({**hyper, **columns, **self.objects}, steps)

    def _start(self, density: Density, seed: int) -> Start:
        scale = density.widths[self.space.weights]
        return Start(
            np.zeros_like(scale) if self.task.centre is None else self.task.centre, scale, seed
        )

    def search(self, plan: Plan) -> Search:
        task, grids = self.task, plan.widths.grids
        free_step = STEP_SIZE in self.rule.hyperparameters and STEP_SIZE not in plan.hyper
        if STEP_SIZE in task.settings.tunable and STEP_SIZE not in self.rule.hyperparameters:
            raise InputError("this optimiser's step size cannot be set, so it cannot be tuned.")
        usual = _USUAL_STEPS if task.rows <= _FEW_ROWS else _USUAL_STEPS_ON_MANY_ROWS
        usual = _USUAL_IMPLICIT_STEPS if self.rule.implicit else usual
        length, steps = self.length(plan.stops[-1] if plan.stops else usual, {})
        seed = one_way("trials", task.seed)

        def start(places: tuple[int, ...]) -> Start:
            return self._start(plan.tuned(Tuning(widths=places)).pairs[0][0], seed)

        def loop(tuned: Mapping[str, float], steps: int) -> Loop:
            return self._loop(plan.hyper, {**length, **tuned}, steps)

        confidence = task.tail.confidence(task.m, task.settings.delta, plan.total)

        def bound(weights: np.ndarray, nats: float) -> float:
            try:
                risk = mean_loss(task, certified_losses(self, weights))
            except Refusal:
                return math.inf
            return task.tail.bound(risk, [nats, confidence], task.m)

        saved = NO_CHECKPOINTS
        if task.journal.folder:
            any_loop = loop({STEP_SIZE: 1e-3} if free_step else {}, steps)
            saved = self._checkpoints(any_loop, steps, start((0,) * len(grids)), "trials")
        work = task.dimension * min(task.batch_size, 512 if self.own_loop else task.rows) * steps
        return Search(
            model=task.problem.model,
            loop=loop,
            step_size=STEP_SIZE if free_step else None,
            steps=steps,
            pace_takes_time=False,
            free_steps=not plan.stops,
            is_cheap=work <= _CHEAP_RUN and not self.rule.implicit,
            stages=self.stages,
            fixed=self.fixed,
            grids=dict(zip(self.groups if len(grids) > 1 else ["all"], grids, strict=False)),
            start=start,
            objective=self._objective if task.problem.model.model.objective else None,
            bound=bound,
            rows=task.m,
            progress=partial(task.progress, "Tuning"),
            checkpoints=saved,
        )

    def _objective(self, weights: np.ndarray) -> float:
        return self.task.problem.model.objective_value(weights, self.task.some_rows)

    def _checkpoints(self, loop: Loop, steps: int, start: Start, *scope: object) -> Checkpoints:
        """The user's code cannot be compared, so the weights after a few steps identify it."""
        journal = self.task.journal
        if not journal.folder:
            return NO_CHECKPOINTS
        sample = train(
            loop,
            Moment(start.centre),
            start.widths * start.normal(-1),
            0,
            min(steps, _TELLING_STEPS),
        ).weights
        run = journal.key("staged", sample, *scope)
        return Checkpoints(
            lambda name, arrays: journal.save(journal.key(run, repr(name)), arrays),
            lambda name: journal.restore(journal.key(run, repr(name))),
        )

    def _refuse_learning_outside_weights(self) -> None:
        if not np.allclose(self._before_training, self._loss_of_fixed_weights(), 1e-4, 0, True):
            raise Refusal(words.LEARNED_OUTSIDE)

    def _loss_of_fixed_weights(self) -> np.ndarray:
        """Traced afresh, so that it shows a change to anything that the loss closes over."""
        if not (self.own_loop or getattr(self.optimiser, "framework", None) == "torch"):
            return np.zeros(0)  # compiled training can write to nothing
        rows = tuple(part[:256] for part in self._rows)
        model = self.task.problem.model
        fresh = model if self.task.problem.builtin else native_model(model.model)
        return np.asarray(fresh.losses(0.1 * standard_normal(0, 0, model.size), rows))


def _check_settings(task: Task, own_loop: bool) -> None:
    settings = task.settings
    needless = {
        "volume": settings.volume != "auto",
        "surrogates": settings.surrogates,
        "assume_injective": settings.assume_injective,
    }
    for name in (name for name, given in needless.items() if given):
        raise InputError(f'start="staged" uses no Jacobian, so it takes no {name}. Leave it out.')
    if own_loop and (settings.batch_size or settings.shuffle != "once"):
        raise InputError("a Training picks its own batches. Leave batch_size and shuffle out.")


def _as_rule(optimiser: Any, source: Any) -> Rule:
    """For code, a rule with no lines that names its hyperparameters."""
    if isinstance(optimiser, Rule):
        return optimiser
    given = {} if isinstance(optimiser, Training) else optimiser.defaults
    defaults = {name: value for name, value in given.items() if value is not None}
    # A class's own default for the step size was not the user's choice.
    if inspect.isclass(source) or (isinstance(source, str) and "(" not in source):
        defaults.pop(STEP_SIZE, None)
    names = tuple(given)
    return Rule("", {}, {}, {}, (), names, frozenset(names), (), (), None, False, defaults=defaults)
