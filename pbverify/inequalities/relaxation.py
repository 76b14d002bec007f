"""Inequalities read as polynomial ones, by letting each function's value be a free unknown."""

from collections.abc import Callable, Sequence

from flint import fmpq, fmpq_mpoly

from pbverify.algebra.balls import ends
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import coefficients, ring_of
from pbverify.inequalities.balls import RealPoint
from pbverify.inequalities.forms import Form, FormAtom, of, polynomial
from pbverify.inequalities.polynomials import common_solution, touching
from pbverify.precision import working_precision

MAX_UNKNOWNS = 7


class Relaxation:
    """An open set that holds the image of every point at which the polynomials are positive."""

    def __init__(self, positives: Sequence[Form]) -> None:
        atoms = {atom for g in positives for atom in g.atoms}
        atoms |= {b for a in atoms if a.kind == "root" for b in a.arg.atoms}
        self.atoms = tuple(sorted(atoms))
        self.generator = dict(zip(self.atoms, ring_of(len(atoms)).gens(), strict=True))
        self.image = dict(self.generator)
        for atom in self.atoms:
            if atom.kind == "root" and atom.variables:
                self._solve_for_radicand(atom)
        self.positives = [self._read(g) for g in positives]
        self.positives += [p for atom in self.atoms for p in self._range(atom)]

    def _read(self, g: Form) -> fmpq_mpoly:
        ratio = g.over(self.atoms)
        p = ratio.top * ratio.bottom
        return p.compose(*self.image.values()) if self.atoms else p

    def _solve_for_radicand(self, root: FormAtom) -> None:
        """Keep the relation r^n = a*x + b, for a number a, by writing x in terms of r."""
        if not root.arg.bottom.is_one() or not set(root.arg.atoms) <= set(self.atoms):
            return
        relation = self._read(root.arg) - self.image[root] ** root.index
        for position, atom in reversed(list(enumerate(self.atoms))):
            parts = coefficients(relation, position)
            if atom.variables and max(parts, default=0) == 1 and parts[1].is_constant():
                solution = self.generator[atom] - relation / parts[1]
                images = {**self.generator, atom: solution}.values()
                self.image = {a: p.compose(*images) for a, p in self.image.items()}
                return

    def _range(self, atom: FormAtom) -> list[fmpq_mpoly]:
        if atom.variables:
            return [self.image[atom]] if atom.is_positive else []
        with working_precision(64):
            interval = ends(RealPoint({})(of(atom)))
        if interval is None:
            return []
        slack = (interval[1] - interval[0]) + abs(interval[1]) / 2**64 or fmpq(1)
        return [self.image[atom] - interval[0] + slack, interval[1] + slack - self.image[atom]]

    def solution(self, spend: Callable[[int], None]) -> dict[str, fmpq] | None:
        """The variables at one point of the set. None proves that the set is empty."""
        if len(self.atoms) > MAX_UNKNOWNS:
            raise Stalled("there are too many unknowns")
        found = common_solution(self.positives, spend)
        if found is None:
            return None
        values = [found.get(i, fmpq(0)) for i in range(len(self.atoms))]
        return {a.text: p(*values) for a, p in self.image.items() if a.kind == "variable"}

    def boundary(self, spend: Callable[[int], None]) -> Form:
        """An expression that is 0 wherever the first polynomial is 0 and has an extremum."""
        first = self.positives[0]
        return polynomial(self.atoms, first if first.is_constant() else touching(first, spend))
