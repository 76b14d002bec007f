"""From a statement to a verdict: list its cases, then try to refute and prove each in turn."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from flint import ctx

from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import allowing
from pbverify.inequalities import algebraic, boxes, changes, estimates
from pbverify.inequalities.balls import PRECISION, Point
from pbverify.inequalities.cases import Branch, Branches
from pbverify.inequalities.counterexamples import (
    completed,
    failing_claim,
    low_points,
    simplified,
)
from pbverify.inequalities.forms import ONE, SIZES, ZERO, Form
from pbverify.inequalities.monotone import monotone
from pbverify.inequalities.prover import OutOfWork, Proof, Prover, Strategy
from pbverify.inequalities.result import Judgement
from pbverify.inequalities.sampling import Values
from pbverify.inequalities.statement import CONSTANTS, RELATIONS, Problem, show

_DIRECT = (algebraic.positive_terms, algebraic.solved, algebraic.polynomial)
_FIRST = (
    algebraic.single_function,
    algebraic.logarithms,
    algebraic.products,
    changes.fewer_variables,
    boxes.branch_and_bound,
    algebraic.name_root,
    algebraic.contrapositive,
)
_ALGEBRA = (changes.remove_root, algebraic.two_terms, algebraic.bounded_function)
_INDIRECT = (
    boxes.ends_first,
    estimates.rational_logarithms,
    estimates.tangents,
    estimates.bernoulli,
    changes.fewer_functions,
)
_CAUTIOUS = Strategy(_DIRECT, (*_FIRST, *_ALGEBRA, monotone, boxes.cuts), share=0.6)
_BOLD = Strategy(_DIRECT, (*_FIRST, monotone, *_ALGEBRA, boxes.cuts), share=0.9)
_ROUNDABOUT = Strategy(_DIRECT, (*_FIRST, *_INDIRECT, *_ALGEBRA, monotone, boxes.cuts), share=0.7)
# Each round of the search has a strategy, a depth, and a budget of steps for each goal.
ROUNDS = (
    (_CAUTIOUS, 3, 1_000),
    (_BOLD, 5, 3_000),
    (_ROUNDABOUT, 6, 8_000),
    (_BOLD, 9, 12_000),
    (_CAUTIOUS, 14, 40_000),
    (_BOLD, 18, 80_000),
    (_ROUNDABOUT, 18, 400_000),
)
_MARGIN = ONE / 2**40
_CASES_BUDGET = 60_000


@dataclass(frozen=True)
class _Goal:
    """That f >= 0, or f > 0, throughout a case."""

    case: Branch
    f: Form
    strict: bool


class _Refuted(Exception):
    def __init__(self, values: Values) -> None:
        self.values = values


def decide(
    problem: Problem,
    rounds: int = len(ROUNDS),
    progress: Callable[[Judgement], None] = lambda _: None,
) -> Judgement:
    """The verdict, after a bounded number of steps. It sets Arb's precision while it runs.

    `progress` is told what is still unknown before each further round.
    """
    search = _Search(problem)
    with ctx.workprec(PRECISION), allowing(SIZES):
        try:
            for effort in range(1, rounds + 1):
                search.round(effort)
                if search.is_over(effort):
                    break
                progress(search.judgement())
        except _Refuted as refuted:
            return search.refutation(simplified(problem, refuted.values))
    return search.judgement()


class _Search:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.prover = Prover(problem.names, _CAUTIOUS)
        self.cases = Branches(problem, self.prover)
        self.proof = Proof()
        self.count = 0
        self.unproved: list[_Goal] = []
        self.inhabited = False
        self.irrational: str | None = None  # where the statement fails off the rationals
        self.obstacle = ""  # once set, some part of the domain is not covered

    def is_over(self, effort: int) -> bool:
        if self.obstacle or self.irrational is not None:
            return effort >= 3  # no proof is possible, so only a counterexample is sought
        return not self.unproved

    def judgement(self) -> Judgement:
        if self.irrational is not None:
            reason = f"the statement is false{self.irrational}, but no rational counterexample"
            return self._judgement("unknown", f"{reason} was found.")
        if self.obstacle:
            return self._judgement("unknown", self.obstacle)
        if self.unproved:
            where = _describe(self.unproved[0].case)
            return self._judgement("unknown", f"no proof or counterexample was found{where}.")
        if not self.inhabited:
            found = "exists" if self.count == 0 else "was found"
            return self._judgement(
                "unknown",
                f"no point {found} where the given holds and the statement is defined, so a proof "
                "would say nothing. Check the conditions.",
            )
        steps = "; ".join(self.proof.steps[:12]) or "exact simplification"
        where = f" in each of {self.count} cases" if self.count > 1 else ""
        return self._judgement("proved", f"shown{where} by: {steps}.")

    def round(self, effort: int) -> None:
        strategy, depth, budget = ROUNDS[effort - 1]
        self.prover.adopt(strategy)
        queue, self.unproved = self.unproved + self._new_goals(), []
        while queue:
            queue.sort(key=lambda goal: len(goal.f.variables))  # small goals fail fastest
            goal = queue.pop(0)
            if self._prove(goal, depth, budget):
                queue += self._new_goals()
            else:
                self.unproved.append(goal)
                self._hunt(goal, effort)
        if self.obstacle:
            self._hunt_anywhere(effort)

    def _new_goals(self) -> list[_Goal]:
        goals = []
        self.prover.budget = _CASES_BUDGET
        try:
            for case in self.cases:
                self.count += 1
                self.inhabited = self.inhabited or self.cases.has_point(case.cell)
                for claim, gap in zip(self.problem.claims, case.gaps, strict=True):
                    allowed = RELATIONS[claim.op]
                    for sign in (1, -1):
                        if -sign not in allowed:
                            goals.append(_Goal(case, gap * sign, 0 not in allowed))
            for goal in goals:
                points = self.prover.samples(goal.case.cell.region)
                self._test(goal, sorted(points, key=_height))
        except (OutOfWork, Stalled) as error:
            self.cases.pending.clear()
            self.obstacle = (
                f"the statement could not be split into cases: {str(error) or 'too many'}."
            )
        return goals

    def _prove(self, goal: _Goal, depth: int, budget: int) -> bool:
        self.prover.budget = budget
        cell = goal.case.cell
        try:
            proof = self.prover.nonnegative(goal.f, cell.region, depth)
            if proof and goal.strict and not self.prover.sign(goal.f, cell.region, depth):
                if ZERO in proof.boundaries:
                    return self.prover.is_empty(cell.region)
                if cell.unsolved:
                    proof = self.prover.nonnegative(goal.f - _MARGIN, cell.region, depth)
                for boundary in proof.boundaries if proof and not cell.unsolved else ():
                    self.cases.add_zeros(cell, boundary)
        except (OutOfWork, Stalled):
            return False
        self.proof += Proof(proof.steps if proof else ())
        return proof is not None

    def _hunt(self, goal: _Goal, effort: int) -> None:
        self.prover.budget = 1_500 * effort
        try:
            with ctx.workprec(PRECISION * 2 ** min(effort - 1, 4)):
                self._test(goal, low_points(self.prover, goal.f, goal.case.cell.region, effort))
        except (OutOfWork, Stalled):
            return

    def _hunt_anywhere(self, effort: int) -> None:
        self.prover.budget = _CASES_BUDGET
        for point in low_points(self.prover, ZERO, (), effort):
            if failing_claim(self.problem, point.values) is not None:
                raise _Refuted(point.values)

    def _test(self, goal: _Goal, points: Iterable[Point]) -> None:
        checks = 0
        for point in points:
            value = point(goal.f)
            if value < 0 or (goal.strict and value.contains(0) and value.rad() < 1e-60):
                values = completed(point.values, goal.case.values)
                if values is not None and failing_claim(self.problem, values) is not None:
                    raise _Refuted(values)
                certain = (value < 0 or goal.f == ZERO) and not goal.case.cell.unsolved
                if certain and values is None:
                    self.irrational = _describe(goal.case)
                if (checks := checks + 1) > 40:
                    return

    def refutation(self, values: Values) -> Judgement:
        claim = self.problem.claims[failing_claim(self.problem, values) or 0]
        reason = f"{show(claim)} is false{' there' * bool(values)}, by exact and ball arithmetic."
        return self._judgement("refuted", reason, {x: str(values[x]) for x in self.problem.names})

    def _judgement(
        self, verdict: str, reason: str, point: dict[str, str] | None = None
    ) -> Judgement:
        used = {node.token.text for node in self.problem.nodes if node.op == "name"}
        notes = [note for name, note in CONSTANTS.items() if name in used]
        return Judgement(verdict, reason, point, self.cases.assumptions + notes)


def _height(point: Point) -> int:
    return sum(value.height_bits() for value in point.values.values())


def _describe(case: Branch) -> str:
    facts = [f"{name} = {value}" for name, value in case.values.items()]
    facts += [f"{g} = 0" for g in case.cell.unsolved] or [f"{g} > 0" for g in case.cell.region]
    where = ", ".join(facts)
    return f" where {where}" if 0 < len(where) <= 200 else ""
