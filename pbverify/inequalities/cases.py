"""The domain of a statement, cut into cases on each of which it is one analytic expression.

The statement is read under the signs known so far. When it needs the sign of g, the case splits
into g > 0, g < 0 and the boundary g = 0, on which a variable is eliminated.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from pbverify.algebra.limits import Stalled
from pbverify.algebra.signs import SignSet, by_factors
from pbverify.algebra.splitting import Splitter
from pbverify.inequalities.balls import constant_sign
from pbverify.inequalities.forms import ONE, Form
from pbverify.inequalities.functions import NoValue, derivative, substitute
from pbverify.inequalities.meaning import Meaning, Obligation, OutsideDomain
from pbverify.inequalities.monotone import plane_in
from pbverify.inequalities.proofs import Proof
from pbverify.inequalities.prover import (
    SIDE_DEPTH,
    OutOfWork,
    Prover,
    including,
    is_affine,
)
from pbverify.inequalities.sampling import Region
from pbverify.inequalities.solving import Graph, without_logarithms, zeros
from pbverify.inequalities.statement import Conjecture

_DEPTH = SIDE_DEPTH + 1
_PATIENCE = 700
_Answer = TypeVar("_Answer")
_BAND = ONE / 2**20


@dataclass(frozen=True)
class Cell:
    """The points on all of `graphs` that lie in `region` and where all of `unsolved` are 0."""

    graphs: tuple[Graph, ...] = ()  # each is free of the variables that the earlier ones fix
    region: Region = ()
    unsolved: tuple[Form, ...] = ()


@dataclass(frozen=True)
class Branch:
    """A cell on which the given holds, and where the claims come to `obligations`."""

    cell: Cell
    values: dict[str, Form]  # of the variables that were eliminated
    obligations: tuple[Obligation, ...]


class _Undecided(Exception):
    def __init__(self, boundary: Form) -> None:
        self.boundary = boundary


class Branches:
    def __init__(self, problem: Conjecture, prover: Prover) -> None:
        self.problem, self.prover = problem, prover
        self.by_continuity = True  # leave out an edge if the claim extends to it from inside
        self.splitter = Splitter(self._read, self._signs, _on_side, self._is_empty, self._tie)
        self.splitter.add([Cell()], None)
        self.assumptions: dict[str, bool] = {}  # with whether each narrows the statement
        self._visited: set[tuple[frozenset[Graph], Region, tuple[Form, ...]]] = set()

    def __iter__(self) -> Iterator[Branch]:
        """The cases not yet seen. With the earlier ones they cover the statement's domain."""
        return (branch for _, branch in self.splitter.leaves() if branch)

    def _is_empty(self, cell: Cell) -> bool | None:
        self.prover.spend(5)
        return self._briefly(self.prover.is_empty, cell.region)

    def _briefly(self, question: Callable[..., _Answer], *args: object) -> _Answer | None:
        """The answer if it comes quickly. Going without one only makes more cases."""
        reserve = max(self.prover.budget - _PATIENCE, 0)
        self.prover.budget -= reserve
        try:
            return question(*args)
        except OutOfWork:
            return None
        finally:
            self.prover.budget += reserve

    def _read(self, cell: Cell, _: Branch | None) -> tuple[Branch | None, Form | None]:
        try:
            return self._branch(cell), None
        except _Undecided as undecided:
            return None, self._where_to_cut(cell, undecided.boundary)

    def _branch(self, cell: Cell) -> Branch | None:
        def signs_of(base: Form) -> SignSet:
            if (known := self._briefly(self.prover.sign, base, cell.region, _DEPTH)) is None:
                if (plain := without_logarithms(base)) is None:
                    raise _Undecided(base)
                known = sign(plain)
            return frozenset({known})

        def sign(f: Form) -> int:
            if any(base in cell.unsolved for base, _ in f.factors[1]):
                return 0
            return min(by_factors(*f.factors, signs_of), default=0)

        values: dict[str, Form] = {}
        try:
            for name, value in reversed(cell.graphs):
                values[name] = substitute(value, values, sign)
        except NoValue:
            return None
        key = frozenset(values.items()), cell.region, cell.unsolved
        if key in self._visited:
            return None
        self._visited.add(key)
        meaning, closed = Meaning(values, sign), None
        try:
            for given in self.problem.givens:
                has_edge = given.op in ("<=", ">=") and not cell.unsolved
                if closed is None and has_edge and self.by_continuity:
                    gap = meaning.gap(given) * (1 if given.op == ">=" else -1)
                    if gap.size[0] > 1 and self._is_regular(gap, cell.region):
                        closed = gap
                        continue
                if not meaning.holds(given):
                    return None
            obligations = [x for claim in self.problem.claims for x in meaning.obligations(claim)]
        except OutsideDomain as outside:
            if str(outside) not in self.assumptions and self._interior(cell, closed):
                self.assumptions[str(outside)] = outside.narrows
            return None
        if (inner := self._interior(cell, closed)) is None:
            return None
        # On the edge of a regular constraint, a claim that is not strict follows by continuity.
        if closed is not None and any(op in ("<", ">") for op, _ in obligations):
            self.add_zeros(cell, closed)
        return Branch(inner, values, tuple(obligations))

    def has_point(self, cell: Cell) -> bool:
        """Whether the cell is certainly not empty."""
        if not cell.unsolved:
            return bool(self.prover.samples(cell.region))
        # A continuous function that changes sign on a convex set is 0 somewhere in it.
        zero, *others = cell.unsolved
        around = tuple(g for g in cell.region if g not in (_BAND - zero, _BAND + zero))
        convex = not others and all(map(is_affine, around))
        changes = len(self.prover.seen(zero, around)) == 2
        return convex and changes and self.prover.is_analytic(zero, around)

    def _is_regular(self, g: Form, region: Region) -> bool:
        """Whether every point with g = 0 is a limit of points with g > 0."""
        slopes = (derivative(g, name) for name in sorted(g.variables))
        return any(self.prover.sign(slope, region, 0) for slope in slopes)

    def _interior(self, cell: Cell, closed: Form | None) -> Cell | None:
        region = cell.region if closed is None else self.prover.restrict(cell.region, closed)
        return None if self._briefly(self.prover.is_empty, region) else replace(cell, region=region)

    def _where_to_cut(self, cell: Cell, boundary: Form) -> Form:
        if not boundary.variables:
            raise Stalled("two constants could not be told apart")
        if boundary in cell.region or -boundary in cell.region:
            raise Stalled("a known sign was not recognised")
        if zeros(boundary) is None:
            return self._briefly(plane_in, self.prover, boundary, cell.region) or boundary
        return boundary

    def _one_sign(self, cell: Cell, boundary: Form) -> tuple[int, Proof] | None:
        return self._briefly(self.prover.semidefinite, boundary, cell.region, _DEPTH)

    def _signs(self, cell: Cell, boundary: Form) -> tuple[int, ...]:
        found = self._one_sign(cell, boundary)
        return (found[0], 0) if found else (1, -1, 0)

    def _tie(self, cell: Cell, boundary: Form) -> Iterable[Cell]:
        """If it cannot be solved, a proof that it keeps one sign may say where it can be 0."""
        if zeros(boundary) is None and (found := self._one_sign(cell, boundary)):
            return (x for inner in found[1].boundaries for x in self._zeros(cell, inner, boundary))
        return self._zeros(cell, boundary)

    def add_zeros(self, cell: Cell, boundary: Form) -> None:
        self.splitter.add(self._zeros(cell, boundary), None)

    def _zeros(self, cell: Cell, boundary: Form, also: Form | None = None) -> Iterator[Cell]:
        """Cells that cover the points of this one where the boundary, and `also`, is 0."""
        if not boundary.variables and constant_sign(boundary):
            return
        for base in [base for base, n in boundary.factors[1] if n > 0] or [boundary]:
            if self._briefly(self.prover.sign, base, cell.region):
                continue
            if (graphs := zeros(base)) is not None:
                # Reading the statement again recovers the constraints.
                yield from (Cell((*cell.graphs, graph)) for graph in reversed(graphs))
                continue
            zero = base if also is None else also
            region = including(including(cell.region, _BAND - zero), _BAND + zero)
            yield Cell(cell.graphs, region, (*cell.unsolved, zero))


def _on_side(cell: Cell, boundary: Form, sign: int) -> Cell:
    return replace(cell, region=including(cell.region, boundary * sign))
