"""Searching for a point at which a claimed formula is provably wrong."""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal, TypeVar

from flint import arb, arb_mat, ctx

from pbverify.algebra.balls import Ball, ball
from pbverify.algebra.limits import Undefined
from pbverify.precision import working_precision
from pbverify.rules.expr import MINUS_INFINITY, Expr, Kind, name, next_value, nodes
from pbverify.rules.rule import Rule
from pbverify.symbolic.balls import BallEvaluator, Dual, DualMatrix
from pbverify.symbolic.polynomials import Matrix, RidgeSum, column, diagonal
from pbverify.symbolic.sampling import TrialSampler, Values, as_leaves

MAX_DIMENSION = 130
_BITS = 512
_NEWTON_STEPS = 40

Family = Literal["general", "quadratic", "separable"]
T = TypeVar("T")


@dataclass(frozen=True)
class Trial:
    dimension: int
    # The objective under None, each potential, and the entries of each unknown function.
    functions: dict[str | None, list[RidgeSum]]
    values: Values
    matrices: dict[str, list[list[Fraction]]]


@dataclass(frozen=True)
class BothSides:
    """Both sides at a point. `true` is None if det J is too close to zero to have a logarithm."""

    point: "TrialPoint"
    true: Ball | None
    claimed: Ball | None  # None for -inf
    differs: bool


class CounterexampleSearch:
    def __init__(self, rule: Rule, claim: Expr, family: Family = "general") -> None:
        self.rule, self.claim, self.family = rule, claim, family
        self.random = random.Random(0)
        self.sampler = TrialSampler(rule, claim, self.random)
        # Enough bits to see the smallest number in the claim, squared.
        heights = (max(c.numerator, c.denominator).bit_length() for c in self.sampler.constants)
        self.bits = _BITS + 4 * max(heights) * min(4, sum(p.op == "^" for p in nodes(claim)) + 1)

    def quick(self) -> BothSides | None:
        """Plain points in low dimensions, which give the counterexamples easiest to check."""
        return self._first(self.outcomes([1] * 4 + [2] * 4 + [3] * 2))

    def thorough(self) -> BothSides | None:
        wide = [*range(4, 13), *(d for d in self.sampler.dimensions(MAX_DIMENSION) if d > 12), 33]
        bold = (self.outcomes([1, 2, 3] * 20, boldness) for boldness in (0.2, 0.5, 0.8, 1.0))
        for outcomes in (self.outcomes([2, 3] * 8), *bold, self.outcomes(wide)):
            if found := self._first(outcomes):
                return found
        return None

    @staticmethod
    def _first(outcomes: Iterator[BothSides]) -> BothSides | None:
        return next((outcome for outcome in outcomes if outcome.differs), None)

    def outcomes(
        self,
        dimensions: list[int],
        boldness: float = 0.0,
        family: Family | None = None,
        like: Trial | None = None,
    ) -> Iterator[BothSides]:
        """One for each dimension, where a point is found at which both sides are defined.

        The hyperparameters and the clock are those of `like`, if it is given.
        """
        fixed = (*self.rule.hyperparameters, self.rule.clock)
        kept = {text: like.values[text] for text in fixed} if like else {}
        return self._at_points(self._compare, dimensions, boldness, family or self.family, kept)

    def points(self, dimensions: list[int], boldness: float = 0.0) -> Iterator["TrialPoint"]:
        """Points that meet the rule's assumptions. Evaluate them at the precision `bits`."""
        return self._at_points(lambda point: point, dimensions, boldness, self.family, {})

    def _at_points(
        self,
        evaluate: Callable[["TrialPoint"], T],
        dimensions: list[int],
        boldness: float,
        family: Family,
        kept: Values,
    ) -> Iterator[T]:
        for dimension in dimensions:
            for attempt in range(20 if dimension < 13 else 3):
                with suppress(Undefined), working_precision(self.bits):
                    trial = self._draw(dimension, max(boldness, attempt / 30), family)
                    result = evaluate(self._point(replace(trial, values=trial.values | kept)))
                    break
            else:
                continue
            yield result

    def _polynomial(self, d: int, boldness: float, family: Family) -> RidgeSum:
        pick = self.random.choice
        axes = [tuple(int(i == j) for j in range(d)) for i in range(d)]
        ridges = [(Fraction(pick((1, 2, 3, -1)), pick((1, 2))), axis, 2) for axis in axes]
        higher = (
            (3, 4) if self.random.random() >= boldness else (3, pick((4, 5, 6)), pick((7, 9, 12)))
        )
        for degree in (2, 2) if family == "quadratic" else higher:
            mixed = tuple(pick((1, -1, 2)) for _ in range(d))
            direction = pick(axes) if family == "separable" else mixed
            ridges.append((Fraction(pick((1, -1)), pick((1, 2)) * d), direction, degree))
        if self.random.random() < boldness:
            ridges.append((Fraction(pick(self.sampler.constants)) * pick((2, -2)), pick(axes), 1))
        return RidgeSum(tuple(ridges))

    def _entry(self, length: int) -> RidgeSum:
        """An entry of an unknown function. Entries are unrelated, so no Jacobian is symmetric."""
        pick = self.random.choice
        directions = (tuple(pick((1, -1, 2, -3)) for _ in range(length)) for _ in range(2))
        weights = (Fraction(pick((1, -1)), pick((1, 2)) * length) for _ in range(2))
        return RidgeSum(tuple(zip(weights, directions, (1, pick((2, 3))), strict=True)))

    def _draw(self, d: int, boldness: float, family: Family) -> Trial:
        pick = self.random.choice
        functions: dict[str | None, list[RidgeSum]] = {
            text: [self._polynomial(d, boldness, "general" if text else family)]
            for text in (None, *self.rule.potentials)
        }
        for text, arity in self.rule.functions.items():
            functions[text] = [self._entry(arity * d) for _ in range(d)]
        matrices = {}
        for text in self.rule.matrices:  # I + ww' scaled by row and column: positive definite
            w, s = ([pick((1, -1, 2)) for _ in range(d)] for _ in range(2))
            matrices[text] = [
                [Fraction((int(i == j) + w[i] * w[j]) * s[i] * s[j], 4) for j in range(d)]
                for i in range(d)
            ]
        return Trial(d, functions, self.sampler.draw(d, boldness), matrices)

    def _point(self, trial: Trial) -> "TrialPoint":
        rule = self.rule
        leaves = as_leaves(rule, trial.values, trial.dimension)
        for text, rows in trial.matrices.items():
            leaves[name(text, Kind.MATRIX)] = DualMatrix(arb_mat([[*map(ball, r)] for r in rows]))
        point = TrialPoint(rule, trial, leaves)
        if any(x.is_zero() for a in rule.assumptions for x in point.evaluator()(a).entries):
            raise Undefined("an assumption fails")
        return point.solved() if rule.implicit else point

    def _compare(self, point: "TrialPoint") -> BothSides:
        rule = self.rule
        claimed = None if self.claim is MINUS_INFINITY else point.evaluator()(self.claim).entries[0]
        jacobian = point.jacobian()
        if rule.flow:
            true = jacobian.trace()
            return BothSides(point, true, claimed, claimed is None or true != claimed)
        size = abs(jacobian.det())
        if not size.is_finite():
            raise Undefined("the Jacobian is not finite")
        # Between balls, != and > are true only if they hold for every pair of points.
        if size > 0:
            return BothSides(point, size.log(), claimed, claimed is None or size.log() != claimed)
        return BothSides(point, None, claimed, claimed is not None and claimed.exp() > size)


@dataclass(frozen=True)
class TrialPoint:
    rule: Rule
    trial: Trial
    leaves: dict[Expr, Any]

    def evaluator(self, changed: dict[Expr, Any] | None = None) -> BallEvaluator:
        return BallEvaluator(
            self.trial.dimension, self.trial.functions, self.leaves | (changed or {})
        )

    def jacobian(self) -> Matrix:
        """Of the whole step, in the order of `rule.state`."""
        rule = self.rule
        state = [rule.before(v) for v in rule.state]
        direct = self.linearise(state, list(rule.state))[1]
        if not rule.implicit:
            return direct
        # The implicit function theorem gives the derivative of what is solved for.
        try:
            solved = self.residual()[1].inv() * self.linearise(state, list(rule.implicit))[1]
        except ZeroDivisionError:
            raise Undefined("the implicit equation is singular") from None
        return direct + self.linearise(self.unknowns, list(rule.state))[1] * solved

    def linearise(self, inputs: list[Expr], outputs: list[str]) -> tuple[Matrix, Matrix]:
        """The updates of `outputs`, stacked, and their Jacobian with respect to `inputs`."""
        width = sum(len(self.leaves[leaf].entries) for leaf in inputs)
        rows = iter(diagonal([1] * width).tolist())
        seeds = {
            leaf: Dual(entries, arb_mat([next(rows) for _ in entries]))
            for leaf in inputs
            for entries in [self.leaves[leaf].entries]
        }
        results = list(map(self.evaluator(seeds), (self.rule.updates[v] for v in outputs)))
        slopes = (arb_mat(len(r.entries), width) if r.slope is None else r.slope for r in results)
        values = column([entry for result in results for entry in result.entries])
        return values, arb_mat([row for slope in slopes for row in slope.tolist()])

    @property
    def unknowns(self) -> list[Expr]:
        return [next_value(v, self.rule.state[v]) for v in self.rule.implicit]

    def residual(self) -> tuple[Matrix, Matrix]:
        """y - F(x, y), and its Jacobian with respect to y."""
        image, slope = self.linearise(self.unknowns, list(self.rule.implicit))
        y = column([entry for leaf in self.unknowns for entry in self.leaves[leaf].entries])
        return y - image, diagonal([1] * y.nrows()) - slope

    def at(self, y: Matrix) -> "TrialPoint":
        entries = iter(y.entries())
        values = {
            leaf: Dual([next(entries) for _ in self.trial.values[leaf.value]])
            for leaf in self.unknowns
        }
        return replace(self, leaves=self.leaves | values)

    def solved(self) -> "TrialPoint":
        """With balls that are proved, by Krawczyk's test, to hold a solution of y = F(x, y)."""
        y = column([ball(x) for v in self.rule.implicit for x in self.trial.values[v]]).mid()
        radius = arb(2) ** (-ctx.prec * 3 // 4)
        try:
            for _ in range(_NEWTON_STEPS):
                residual, slope = self.at(y).residual()
                inverse = slope.mid().inv().mid()
                step = inverse * residual
                if all(abs(entry) < radius / 4 for entry in step.entries()):
                    box = column([arb(0, radius)] * y.nrows())
                    enclosure = self.at(y + box)
                    contraction = diagonal([1] * y.nrows()) - inverse * enclosure.residual()[1]
                    if all(abs(x) < radius / 2 for x in (contraction * box - step).entries()):
                        return enclosure
                y = (y - step).mid()
        except ZeroDivisionError:
            pass
        raise Undefined("the implicit equation was not solved")
