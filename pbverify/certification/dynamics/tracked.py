"""The paper's kind of run: all the state starts at random, and its density is tracked by steps.

Flows and runs from rest differ from it only in the methods that they override.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from pbverify.certification.certificate import Assumption, Refusal, beyond_reach
from pbverify.certification.densities import Arrays, Density, Space, positive_variables
from pbverify.certification.dynamics import accounts, routes, smoothness, step_advice, tuner
from pbverify.certification.dynamics.base import Account, Dynamics, Ending
from pbverify.certification.dynamics.hyper import Table, broken_assumption
from pbverify.certification.dynamics.injectivity import (
    STATEMENT,
    Argument,
    not_injective,
    proof_of_each_step,
    sentence,
    steps_meeting_conditions,
)
from pbverify.certification.dynamics.loop import (
    StepFailed,
    TrackedCourse,
    follow,
    launch_of,
    observer,
)
from pbverify.certification.dynamics.race import race
from pbverify.certification.dynamics.system import NumericRule
from pbverify.certification.plan import Draw, Plan, Tuning
from pbverify.certification.task import Task
from pbverify.errors import InputError
from pbverify.numeric.constants import tabulate
from pbverify.numeric.run import BATCH, Program
from pbverify.numeric.terms import needs_matrix, split_terms
from pbverify.numeric.volume import Route
from pbverify.rules.expr import MINUS_INFINITY, contains
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule


class Tracked(Dynamics[TrackedCourse]):
    start = "random"
    quantity: ClassVar[str] = "log|det J|"  # what the rule's formula gives
    cheap_trials: ClassVar[bool] = True  # so that tuning can be thorough

    def __init__(self, rule: Rule, task: Task) -> None:
        self.task, self.system = task, (system := NumericRule(rule, task))
        self.rule, self.hyper = system.rule, system.hyper
        drawn = {variable: system.shapes[variable] for variable in self.drawn_variables()}
        self.space = Space(
            task.problem.model,
            system.weights,
            drawn,
            task.centre,
            positive_variables(self.rule),
            frozenset(system.shapes.keys() - drawn.keys()),
        )
        self.formula = show(system.formula, self.rule) if system.formula else None
        shown = self.formula or "no closed form: the whole Jacobian is used"
        self.opening = (("Rule", rule.text), (self.quantity, shown))
        self._searched_for_kinks = False

    def admit(self) -> None:
        """A continuous rule that is not injective is let through, since this run may still be."""
        self.refuse_singular_step()
        analysis = self.system.analysis
        if analysis.injectivity.verdict == "never" and analysis.may_jump:
            raise not_injective(
                f"The step is not injective, at any step size. "
                f"{sentence(analysis.injectivity.reason)} "
                "Replace its sign or comparison by a smooth function, such as tanh(x/c)."
            )
        self.system.admit()
        if self.task.settings.shuffle == "epoch" and len(self.task.batches) > 1:
            raise beyond_reach("From this start the rows are shuffled once, not at each epoch.")

    def tune(self, plan: Plan) -> Tuning:
        if self.needs_hessian:  # before any trial, so that the cause is named and not its effects
            self._search_for_kinks(plan)
        return tuner.climb(self, plan)

    def trial(self, plan: Plan, tuning: Tuning) -> Tuning:
        return tuner.run_trial(self, plan, tuning).tuning

    def prepare(self, plan: Plan) -> TrackedCourse:
        if self.needs_hessian:
            self._search_for_kinks(plan)
        course = self.course(plan)
        if course.argument.needs_smooth_objective:
            self._search_for_kinks(plan)
        return course

    def course(self, plan: Plan) -> TrackedCourse:
        times = self.times(plan, plan.stops)
        table = self.system.table(plan.hyper, times)
        if broken := broken_assumption(self.rule, table, self.task.dimension):
            raise InputError(broken)
        covered = self.proved_steps(table) == len(table[BATCH])
        argument = self.proof(table) if covered else self.without_proof(plan, table)
        if self.needs_hessian:
            argument = replace(argument, needs_smooth_objective=True)
        program = self.program(self._route(table), argument)
        return TrackedCourse(plan, times, table, argument, program, self.resting_state(table))

    def ordered(self, course: TrackedCourse, draws: list[Draw]) -> list[Draw]:
        return race(self, self.system, course, draws)

    def run(self, course: TrackedCourse, draw: Draw) -> Iterator[Ending]:
        system, journal = self.system, self.task.journal
        endings = follow(
            system, course, launch_of(draw), "Training", journal, observer(system, draw)
        )
        try:
            for ending in endings:
                if not math.isfinite(ending.volume):
                    raise not_injective(
                        "The map from the initial weights to the final ones is singular."
                    )
                if course.argument.needs_smooth_objective:
                    first, last = ending.initial[system.weights], ending.final[system.weights]
                    smoothness.check_line(system, first, last, self.rows_searched_for_kinks)
                yield ending
        except StepFailed as failed:
            raise self.refusal(course, failed) from None

    def losses(self, weights: np.ndarray) -> np.ndarray:
        return self.system.losses(weights)

    def injectivity(self, course: TrackedCourse | None, ending: Ending | None) -> Assumption:
        if course is None or (course.argument.round_trip and ending is None):
            return Assumption(STATEMENT, "assumed", "It was not established.")
        return accounts.injectivity(self.system, course.argument, ending)

    def account(self, course: TrackedCourse, ending: Ending) -> Account:
        route = course.program.route
        assert route is not None
        smooth = smoothness.assumption(self.system, self.rows_searched_for_kinks)
        return Account(
            route,
            (("Volume", routes.DESCRIPTIONS[route if self.needs_hessian else "formula"]),),
            (
                *([smooth] if course.argument.needs_smooth_objective else []),
                *accounts.solves(self.system, route),
                *self.solver_assumptions(),
                accounts.arithmetic(ending),
                *accounts.algebra(self.system.opinions),
            ),
            tuple(accounts.differences(self.rule, self.start_of_other_state())),
            accounts.surrogates(ending) if self.task.settings.surrogates else {},
        )

    def unavoidable_nats(self, course: TrackedCourse) -> float:
        """The part of the volume term that no state affects, less what the prior term may save."""
        terms = self.system.formula and split_terms(self.system.formula)
        if not terms or self.rule.reads_state(terms.scalar):
            return 0.0
        coordinates = sum(math.prod(shape) for shape in self.space.shapes.values())
        lost = -tabulate(terms.scalar, course.table, self.task.dimension)
        return float(lost[: int(course.plan.stops[0])].sum()) - coordinates / 2

    def remedy(self, course: TrackedCourse, ending: Ending, cause: str) -> str | None:
        if overshoot := step_advice.after_overshoot(self.system, course, ending):
            return overshoot
        if cause != "confidence" and len(self.space.shapes) > 1:
            return (
                "Random auxiliary state pays for its damping at every step: try "
                'start="staged" (--start staged), where it starts at rest.'
            )
        return None

    # What follows is for the kinds of run to override.

    def drawn_variables(self) -> Sequence[str]:
        return tuple(self.rule.state)

    def resting_state(self, table: Table) -> Arrays:
        return {variable: np.zeros(shape) for variable, shape in self.system.shapes.items()}

    def start_of_other_state(self) -> str:
        others = [variable for variable in self.rule.state if variable != self.system.weights]
        return f"Unlike the optimiser's own, {' and '.join(others)} start at random too."

    @property
    def needs_hessian(self) -> bool:
        return self.system.formula is None or needs_matrix(self.system.formula)

    @property
    def rows_searched_for_kinks(self) -> int:
        return smoothness.affordable_rows(self.task)

    def refuse_singular_step(self) -> None:
        if self.system.formula is MINUS_INFINITY:
            raise not_injective("The step's Jacobian is singular, so its result has no density.")

    def times(self, plan: Plan, stops: Sequence[float]) -> np.ndarray:
        """The times at which the steps begin, and the last one ends. They include every stop."""
        return np.arange(max(stops) + 1, dtype=float)

    def time_of(self, plan: Plan, steps: int) -> float:
        """Roughly the time that has passed after that many steps."""
        return steps

    def proved_steps(self, table: Table) -> int | None:
        """For how many steps of the table a proof holds, or None where none applies at all."""
        return steps_meeting_conditions(self.system, table)

    def proof(self, table: Table) -> Argument:
        argument = proof_of_each_step(self.system, table)
        return self.solved(argument) if self.rule.implicit else argument

    @staticmethod
    def solved(argument: Argument) -> Argument:
        """A step that is solved for numerically is at best checked."""
        return replace(argument, grade="checked", needs_smooth_objective=True)

    def without_proof(self, plan: Plan, table: Table) -> Argument:
        return Argument("checked", "Each step was undone from its result alone.", round_trip=True)

    def route(self, table: Table, asked: str) -> Route:
        return routes.for_steps(self.system, table, asked)

    def program(self, route: Route, argument: Argument) -> Program:
        return self.system.program(route, argument.round_trip)

    def solver_assumptions(self) -> Sequence[Assumption]:
        return ()

    def step_sizes(self, limit: float, comfortable: float) -> tuple[float, int]:
        """The first step size to try, and how often tuning may double it.

        Injectivity is proved up to the step size `limit`, and `comfortable` suits the curvature.
        """
        if self.system.analysis.injectivity.verdict == "always":
            eta = min(limit / 4, comfortable)
            return eta, int(math.log2(limit / eta))
        return step_advice.COMFORTABLE * limit, 1

    def provable_step_advice(self, plan: Plan, table: Table) -> str:
        return step_advice.provable(self, plan, table, room=0.5)

    def divergence_causes(self) -> str:
        solves = self.rule.implicit or any(contains(e, "inv") for e in self.rule.updates.values())
        return ", or its solver did not converge" if solves else ""

    def refusal(self, course: TrackedCourse, failed: StepFailed) -> Refusal:
        return step_advice.refusal(self, course, failed.carry, f"step {int(failed.carry.k)}")

    def first_start(self, plan: Plan) -> Density:
        """The density of the start that tuning tries first, whatever it goes on to choose."""
        if not plan.widths.grids:
            return plan.pairs[0][0]
        return plan.tuned(Tuning(widths=(tuner.first_width(self.task, plan),))).pairs[0][0]

    def _route(self, table: Table) -> Route:
        """How to compute the volume term. The choice must not depend on a random probe."""
        asked = self.task.settings.volume
        if self.task.settings.surrogates:
            routes.check_surrogates(None if self.space.resting else self.system.formula, asked)
            asked = "exact"
        return self.route(table, asked) if self.needs_hessian else "exact"

    def _search_for_kinks(self, plan: Plan) -> None:
        if not self._searched_for_kinks:
            start = self.first_start(plan)
            smoothness.check_around_start(self.system, start, self.rows_searched_for_kinks)
            self._searched_for_kinks = True
