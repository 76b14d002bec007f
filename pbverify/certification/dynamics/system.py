"""`NumericRule`: a rule on a task, as the arrays and functions that the compiled loop takes."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pbverify.certification.certificate import beyond_reach
from pbverify.certification.densities import Arrays, Density
from pbverify.certification.dynamics.constants import given_values
from pbverify.certification.dynamics.curvatures import Curvatures
from pbverify.certification.dynamics.hyper import Table, hyper_columns
from pbverify.certification.second_opinion import accepted
from pbverify.certification.task import Stream, Task, generator
from pbverify.check import Opinion, check_formula, check_inverse
from pbverify.numeric import kinks, rest
from pbverify.numeric.batches import Batches, deal, each_row
from pbverify.numeric.curvature import largest_curvature
from pbverify.numeric.run import BATCH, END_TIME, Context, Program
from pbverify.numeric.unknowns import Unknown, suspect_unknowns
from pbverify.numeric.volume import Route
from pbverify.rules.expr import Kind
from pbverify.rules.rule import Rule
from pbverify.symbolic.analysis import analyse

_CLOSED_FORM_WEIGHTS = 128  # with fewer, the generic exact route is as fast and compiles sooner
_CLOSED_FORM_NUMBERS = 2**25  # in the Hessians by the outputs of all a batch's rows


class NumericRule:
    def __init__(self, rule: Rule, task: Task) -> None:
        assert rule.weights is not None
        self.rule, self.task, self.weights = rule, task, rule.weights
        self.hyper, self.matrices, self.constants = given_values(rule, task)
        self.analysis = analyse(rule)
        self.formula = self.analysis.formula_for_runs
        self.curvatures = Curvatures(task, self.matrices, lambda: self.data)
        self.shapes = {
            variable: (task.dimension,) if kind is Kind.VECTOR else ()
            for variable, kind in rule.state.items()
        }

    def admit(self) -> None:
        """Refuse a rule or a model that the compiled loop would not run as it was meant."""
        origin, model = self.rule.origin, self.task.problem.model
        axes = [len(getattr(leaf, "shape", ())) for leaf in jax.tree.leaves(model.model.params)]
        if origin and (origin.single_leaf or origin.obstacle) and axes != [1]:
            raise beyond_reach(
                "This optimiser treats each array of weights separately, so the traced rule is its "
                "step only where params is one flat array."
            )
        for opinion in self.opinions:
            accepted(opinion)

    @cached_property
    def opinions(self) -> list[Opinion]:
        """The independent checker's verdicts on the formula that is charged, and on the inverse."""
        undo = self.analysis.injectivity.undo
        on_formula = [check_formula(self.rule, self.formula, self.hyper)] if self.formula else []
        return on_formula + ([check_inverse(self.rule, undo)] if undo else [])

    @property
    def objects(self) -> dict[str, Any]:
        """What the rule's names stand for, beside its state and its numbers."""
        return {name: matrix.apply for name, matrix in self.matrices.items()} | self.constants

    @cached_property
    def data(self) -> Batches:
        """Each device has a share of every batch."""
        return deal(self.task.problem.rows, self.task.batches, shared=jax.device_count() > 1)

    @cached_property
    def inspection(self) -> kinks.Inspection:
        problem = self.task.problem
        found = kinks.inspect(problem.model.objective, self.task.dimension, self.task.some_rows)
        return kinks.Inspection((), found.quadratic) if problem.builtin else found

    @property
    def is_affine(self) -> bool:
        """Whether each step is an affine map of the state."""
        return rest.is_linear(self.rule) and self.inspection.quadratic

    @cached_property
    def search_line(self) -> Callable[[np.ndarray, np.ndarray, Any], str | None]:
        return kinks.compile_search(self.task.problem.model.objective)

    @cached_property
    def unknowns(self) -> list[Unknown]:
        """The rest of the user's code that the rule calls, as far as it may have jumps."""
        task = self.task
        objective = None if task.problem.builtin else task.problem.model.objective
        given = self.constants, task.dimension, task.some_rows
        return list(suspect_unknowns(self.rule, objective, *given))

    def table(self, hyper: Mapping[str, Any], times: np.ndarray) -> Table:
        """The inputs of the steps that lead from each of these times to the next."""
        steps = len(times) - 1
        return hyper_columns(self.rule, self.formula, hyper, steps) | {
            self.rule.clock: times[:-1],
            END_TIME: times[1:],
            BATCH: np.arange(steps) % len(self.task.batches),
        }

    def program(self, route: Route | None, round_trip: bool) -> Program:
        problem, linear = self.task.problem, self.task.problem.linear
        blocks = self.task.batch_size * linear.outputs**2 if linear else 0
        closed = self.task.dimension > _CLOSED_FORM_WEIGHTS and blocks <= _CLOSED_FORM_NUMBERS
        return Program(
            self.rule,
            self.formula,
            problem.model.fast_objective,
            linear.hessian_trace if linear else None,
            route,
            round_trip,
            surrogates=self.task.settings.surrogates,
            log_determinant=linear.log_determinant if linear and closed else None,
            factored=problem.model.factored,
            hessian=linear.hessian if linear and closed else None,
            disturbance=self.task.disturbance,
            affine=round_trip and self.is_affine,
        )

    def context(self, data: Batches, widths: Any, key: Any) -> Context:
        return Context(data, self.objects, self._roots, widths, key, self.curvatures.lengths())

    @cached_property
    def _roots(self) -> dict[str, jax.Array]:
        roots = {name: matrix.root for name, matrix in self.matrices.items()}
        return {name: jnp.asarray(root) for name, root in roots.items() if root is not None}

    def losses(self, weights: np.ndarray) -> np.ndarray:
        losses = np.full(self.task.rows, np.nan)
        losses[self.task.batches] = each_row(self.task.problem.model.losses, weights, self.data)
        return losses

    def trial_point(self, start: Density) -> Arrays:
        """A draw that the certified run never uses."""
        return start.draw(generator(self.task.seed, Stream.TRIALS))

    @property
    def first_batch(self) -> tuple[np.ndarray, np.ndarray]:
        (x, y), batches = self.task.problem.rows, self.task.batches
        return (x, y) if len(batches) == 1 else (x[batches[0]], y[batches[0]])

    def curvature_at(self, weights: np.ndarray) -> float:
        """An estimate, for advice and tuning only."""
        matrix = next((matrix.apply for matrix in self.matrices.values()), None)
        objective = self.task.problem.model.objective
        return float(largest_curvature(objective, weights, self.first_batch, matrix))
