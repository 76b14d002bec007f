"""The search on one problem in real variables: list its cases, then refute or prove each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from flint import fmpq

from pbverify.algebra.limits import Stalled
from pbverify.algebra.signs import SIGNS_OF
from pbverify.inequalities import algebraic, boxes, changes, estimates
from pbverify.inequalities.balls import PRECISION, RealPoint
from pbverify.inequalities.cases import Branch, Branches
from pbverify.inequalities.counterexamples import completed, failing_claims, low_points
from pbverify.inequalities.forms import ONE, ZERO, Form
from pbverify.inequalities.functions import NoValue
from pbverify.inequalities.monotone import monotone, plane_in
from pbverify.inequalities.proofs import Proof, ProofStep
from pbverify.inequalities.prover import OutOfWork, Prover, Strategy
from pbverify.inequalities.sampling import Values
from pbverify.inequalities.statement import Conjecture, posed
from pbverify.inequalities.trees import show
from pbverify.precision import working_precision
from pbverify.rules.syntax import Tree

_DIRECT = (algebraic.positive_terms, algebraic.solved, algebraic.polynomial)
_FIRST = (
    algebraic.single_function,
    algebraic.homogeneous,
    estimates.separate,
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
_CAUTIOUS = Strategy(_DIRECT, (*_FIRST, *_ALGEBRA, monotone, boxes.cuts), plane_in, share=0.6)
_BOLD = Strategy(_DIRECT, (*_FIRST, monotone, *_ALGEBRA, boxes.cuts), plane_in, share=0.9)
_ROUNDABOUT = Strategy(
    _DIRECT, (*_FIRST, *_INDIRECT, *_ALGEBRA, monotone, boxes.cuts), plane_in, share=0.7
)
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
class Goal:
    """That f >= 0, or f > 0, throughout a case."""

    case: Branch
    f: Form
    strict: bool


@dataclass(frozen=True)
class Shown:
    """A proof that claims hold wherever the givens do and all their parts are defined."""

    steps: tuple[ProofStep, ...] = ()
    assumptions: dict[str, bool] = field(default_factory=dict)  # with whether each narrows it
    cases: int = 1

    def __add__(self, other: "Shown") -> "Shown":
        assumptions = self.assumptions | other.assumptions
        return Shown(self.steps + other.steps, assumptions, max(self.cases, other.cases))

    def under(self, heading: str, method: str = "") -> "Shown":
        return Shown(
            (ProofStep(heading, self.steps, method, region=()),), self.assumptions, self.cases
        )

    def where_defined(self) -> "Shown":
        """For a problem whose parts are known to be defined wherever the proof is used."""
        return Shown(self.steps, {text: True for text, n in self.assumptions.items() if n})


Fallback = Callable[[Prover, Goal], Shown | None]


class _Refuted(Exception):
    def __init__(self, values: Values) -> None:
        self.values = values


class ProofSearch:
    """A `hasty` search lists cases as it goes, and ends a round at the first that it cannot prove.

    That suits a guess, which is most often false. With a `fallback`, the givens are only part of
    what is known of the variables: a point that breaks a claim then refutes nothing, and the
    fallback gets each goal that is left.
    """

    def __init__(self, problem: Conjecture, hasty: bool) -> None:
        self.problem, self.hasty = problem, hasty
        self.fallback: Fallback | None = None
        self.prover = Prover(problem.names, _CAUTIOUS)
        self.cases = Branches(problem, self.prover)
        self.steps: list[ProofStep] = []
        self.effort = self.count = 0
        self.unproved: list[Goal] = []
        self.inhabited = self.is_exhausted = False
        self.counterexample: Values | None = None
        self.irrational: str | None = None  # where the statement fails off the rationals
        self.obstacle = ""  # once set, some part of the domain is not covered

    @property
    def is_over(self) -> bool:
        if self.counterexample is not None:
            return True
        if self.obstacle or self.irrational is not None:
            return self.effort >= 3  # no proof is possible, so only a counterexample is sought
        return self.is_exhausted

    @property
    def shown(self) -> Shown | None:
        is_stuck = self.obstacle or self.irrational is not None or self.counterexample is not None
        if is_stuck or not self.is_over:
            return None
        return Shown(tuple(self.steps), dict(self.cases.assumptions), self.count)

    @property
    def hindrance(self) -> str:
        """Why there is neither a proof nor a counterexample."""
        if self.irrational is not None:
            reason = f"the statement is false{self.irrational}, but no rational counterexample"
            return f"{reason} was found."
        where = _describe(self.unproved[0].case) if self.unproved else ""
        return self.obstacle or f"no proof or counterexample was found{where}."

    def falling_back_on(self, fallback: Fallback) -> "ProofSearch":
        # The points that matter on an edge need not be limits of others that matter.
        self.fallback, self.cases.by_continuity = fallback, False
        return self

    def advance(self, effort: int) -> "ProofSearch":
        """Run the rounds up to this one, unless the search ends first."""
        try:
            while self.effort < min(effort, len(ROUNDS)) and not self.is_over:
                self.effort += 1
                self._round()
        except _Refuted as refuted:
            self.counterexample = refuted.values
        except (OutOfWork, Stalled, NoValue, RecursionError):
            self.obstacle = self.obstacle or "the statement is too large or too deep to search."
        return self

    def _round(self) -> None:
        strategy, depth, budget = ROUNDS[self.effort - 1]
        self.prover.adopt(strategy)
        queue, self.unproved = self.unproved, []
        queue += [] if self.hasty and queue else self._new_goals()
        while queue:
            queue.sort(key=lambda goal: len(goal.f.variables))  # small goals fail fastest
            goal = queue.pop(0)
            if self._prove(goal, depth, budget) or self._fall_back(goal):
                queue += [] if self.hasty and queue else self._new_goals()
                continue
            self.unproved.append(goal)
            if not self.fallback:
                self._hunt(goal)
            if self.hasty:
                self.unproved, queue = self.unproved + queue, []
        self.is_exhausted = not self.unproved and not self.cases.splitter.pending
        if self.obstacle and not self.fallback:
            self._hunt_anywhere()

    def _new_goals(self) -> list[Goal]:
        goals = []
        self.prover.budget = _CASES_BUDGET
        try:
            for case in self.cases:
                self.count += 1
                self.inhabited = self.inhabited or self.cases.has_point(case.cell)
                for relation, gap in case.obligations:
                    allowed = SIGNS_OF[relation]
                    for sign in (1, -1):
                        if -sign not in allowed:
                            goals.append(Goal(case, gap * sign, 0 not in allowed))
                if self.hasty and goals:
                    break
            for goal in goals if not self.fallback else ():
                self._test(goal, sorted(self.prover.samples(goal.case.cell.region), key=_height))
        except (OutOfWork, Stalled) as error:
            self.cases.splitter.pending.clear()
            self.obstacle = (
                f"the statement could not be split into cases: {str(error) or 'too many'}."
            )
        return goals

    def _prove(self, goal: Goal, depth: int, budget: int) -> bool:
        self.prover.budget = budget
        cell, remarks = goal.case.cell, []
        try:
            proof = self.prover.nonnegative(goal.f, cell.region, depth)
            if proof and goal.strict and not self.prover.sign(goal.f, cell.region, depth):
                if ZERO in proof.boundaries:
                    return self.prover.is_empty(cell.region)
                if cell.unsolved:
                    proof = self.prover.nonnegative(goal.f - _MARGIN, cell.region, depth)
                for boundary in proof.boundaries if proof and not cell.unsolved else ():
                    self.cases.add_zeros(cell, boundary)
                    remarks.append(ProofStep(f"The points where {boundary} = 0 form other cases."))
        except (OutOfWork, Stalled):
            return False
        if proof is not None:
            self._record(goal, _argument(goal.f, proof) + tuple(remarks))
        return proof is not None

    def _fall_back(self, goal: Goal) -> bool:
        self.prover.budget = _CASES_BUDGET
        with suppress(OutOfWork, Stalled):
            if self.fallback and (shown := self.fallback(self.prover, goal)):
                self._record(goal, shown.steps)
                self.cases.assumptions |= shown.assumptions
                return True
        return False

    def _record(self, goal: Goal, steps: tuple[ProofStep, ...]) -> None:
        claim = f"{goal.f} {'>' if goal.strict else '>='} 0"
        if equations := ", ".join(_equations(goal.case)):
            claim = f"If {equations}, the claim is {claim}"
        self.steps.append(ProofStep(claim, steps, region=goal.case.cell.region))

    def _hunt(self, goal: Goal) -> None:
        self.prover.budget = 1_500 * self.effort
        region, precision = goal.case.cell.region, PRECISION * 2 ** min(self.effort - 1, 4)
        with suppress(OutOfWork, Stalled), working_precision(precision):
            self._test(goal, low_points(self.prover, goal.f, region, self.effort))

    def _hunt_anywhere(self) -> None:
        self.prover.budget = _CASES_BUDGET
        for point in low_points(self.prover, ZERO, (), self.effort):
            if failing_claims(self.problem, point.values):
                raise _Refuted(point.values)

    def _test(self, goal: Goal, points: Iterable[RealPoint]) -> None:
        checks = 0
        for point in points:
            value = point(goal.f)
            if value < 0 or (goal.strict and value.contains(0) and value.rad() < 1e-60):
                values = completed(point.values, goal.case.values)
                if values is not None and failing_claims(self.problem, values):
                    raise _Refuted(values)
                certain = (value < 0 or goal.f == ZERO) and not goal.case.cell.unsolved
                if certain and values is None:
                    self.irrational = _describe(goal.case)
                if (checks := checks + 1) > 40:
                    return


class Attempts:
    """The searches on the lemmas and variants of one problem, each resumed where it stopped."""

    def __init__(self) -> None:
        self.searches: dict[tuple[str, bool], ProofSearch] = {}

    @property
    def are_over(self) -> bool:
        return all(search.is_over for search in self.searches.values())

    def search(
        self, problem: Conjecture, hasty: bool = True, context: Sequence[Tree] = ()
    ) -> ProofSearch:
        """`context` is all else that a fallback of this search may rely on."""
        key = repr([[*map(show, trees)] for trees in (problem.claims, problem.givens, context)])
        if (key, hasty) not in self.searches:
            self.searches[key, hasty] = ProofSearch(problem, hasty)
        return self.searches[key, hasty]

    def prove(self, claims: Sequence[Tree], givens: Iterable[Tree], effort: int) -> Shown | None:
        return self.search(posed(claims, givens)).advance(effort).shown

    def strongest(
        self, claims: Iterable[Tree], givens: Sequence[Tree]
    ) -> tuple[Tree, Shown] | None:
        """Of ever stronger claims, the last before one fails to have a quick proof."""
        best = None
        for claim in claims:
            outright = self.prove([claim], (), 1)  # each given can double the cases
            is_total = outright and not outright.assumptions
            if (shown := outright if is_total else self.prove([claim], givens, 1)) is None:
                break
            best = claim, shown.under(f"Lemma: {show(claim)}")
        return best


def domain(problem: Conjecture) -> Shown:
    """No steps, but the assumptions under which the problem's parts are defined."""
    prover = Prover(problem.names, _CAUTIOUS)
    prover.budget, cases = _CASES_BUDGET, Branches(problem, prover)
    try:
        list(cases)
    except (OutOfWork, Stalled):
        cases.assumptions["every part of the statement is defined"] = False
    return Shown((), cases.assumptions)


def points(problem: Conjecture, count: int = 60) -> Iterator[Values]:
    """A few rational points, simple ones first, that are likely to meet the givens."""
    yield from (dict.fromkeys(problem.names, fmpq(n)) for n in (1, 0))
    prover = Prover(problem.names, _CAUTIOUS)
    prover.budget, found = _CASES_BUDGET // 10, []
    with suppress(OutOfWork, Stalled):
        for case in islice(Branches(Conjecture((), problem.givens), prover), 8):
            found += [(point, case.values) for point in prover.samples(case.cell.region)]
    found.sort(key=lambda pair: _height(pair[0]))
    exact = (completed(point.values, eliminated) for point, eliminated in found)
    yield from islice((values for values in exact if values is not None), count)


def _argument(f: Form, proof: Proof) -> tuple[ProofStep, ...]:
    """The steps, without a first line that would only repeat the goal."""
    if len(proof.steps) == 1 and proof.steps[0].text == f"{f} >= 0":
        return proof.steps[0].parts
    return proof.steps or (ProofStep("This is immediate."),)


def _height(point: RealPoint) -> int:
    return sum(value.height_bits() for value in point.values.values())


def _equations(case: Branch) -> list[str]:
    solved = [f"{name} = {value}" for name, value in case.values.items()]
    return solved + [f"{g} = 0" for g in case.cell.unsolved]


def _describe(case: Branch) -> str:
    region = () if case.cell.unsolved else case.cell.region
    where = ", ".join(_equations(case) + [f"{g} > 0" for g in region])
    return f" where {where}" if 0 < len(where) <= 200 else ""
