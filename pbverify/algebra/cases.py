"""The cases of a rule, at abs, min, max, sign and comparisons.

Each of them chooses a branch by the sign of one value, its *switch*. A *tie* is where that is zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil, floor

from pbverify.algebra.atoms import ELEMENTWISE, JUMPS, KINKS, Algebra, switch_of
from pbverify.algebra.limits import Stalled, Undefined
from pbverify.algebra.ratio import Ratio, factorise
from pbverify.algebra.signs import NON_NEGATIVE, NON_POSITIVE, ZERO, Fact, Signs
from pbverify.algebra.splitting import Splitter
from pbverify.rules.expr import DIMENSION, name

MAX_SPLITS = 8


@dataclass(frozen=True, eq=False)
class Case:
    """Some signs, assumed. Those of a vector are assumed for one coordinate only."""

    algebra: Algebra
    everywhere: Signs
    here: tuple[Fact, ...] = ()
    # Switches whose ties are left out, if those hold on no open set of the `moving` symbols.
    avoided: tuple[Ratio, ...] = ()
    moving: frozenset[int] = frozenset()
    non_zero: tuple[Ratio, ...] = ()  # a case that makes one of these zero is left out too
    splits: int = 0
    _settled: dict[Ratio, Ratio] = field(default_factory=dict, init=False)

    @cached_property
    def signs(self) -> Signs:
        return self.everywhere.given(*self.here) if self.here else self.everywhere

    @cached_property
    def in_any_coordinate(self) -> "Case":
        if not self.here:
            return self
        return replace(self, here=())

    def settle(self, value: Ratio) -> Ratio:
        """`value`, with every branch taken that this case decides."""
        return value.substitute({v: self._settle_atom(v) for v in value.variables})

    def _settle_atom(self, variable: int) -> Ratio:
        value, atom = Ratio.variable(variable), self.algebra.atoms[variable]
        if value not in self._settled:
            inner = self if atom.op in ELEMENTWISE else self.in_any_coordinate
            args = [inner.settle(arg) for arg in atom.args]
            result = value if tuple(args) == atom.args else self.algebra.rebuild(atom, args)
            if result != value:  # rebuilding can bring out new branches
                self._settled[value] = result
                result = self.settle(result)
            elif atom.op in (*JUMPS, *KINKS):
                result = self.algebra.branch(atom.op, *args, signs=self.signs)
            self._settled[value] = result.substitute(self._ties)
        return self._settled[value]

    @cached_property
    def _ties(self) -> dict[int, Ratio]:
        """A variable solved for, from each switch that is assumed to be zero."""
        ties: dict[int, Ratio] = {}
        for fact, stated in self.signs.facts:
            equation = fact.substitute(ties)
            for variable in reversed(equation.variables) if stated == ZERO else ():
                found = self.algebra.isolate(equation, variable)
                if found and self.algebra.signs.is_non_zero(found[0]):
                    ties = {v: old.substitute({variable: found[1]}) for v, old in ties.items()}
                    ties[variable] = found[1]
                    break
        return ties

    def open_switch(self, values: list[Ratio]) -> Ratio | None:
        """An innermost factor whose sign would decide a branch in `values`."""
        algebra = self.algebra
        outer = in_this_coordinate(algebra, values)
        for variable in algebra.having(algebra.within(*values), *JUMPS, *KINKS):
            for factor, _ in factorise(switch_of(algebra.atoms[variable]))[1]:
                reachable = variable in outer or not algebra.is_vector(factor)
                if reachable and len(self.signs(factor)) > 1 and not self._has_split_on(factor):
                    return factor
        return None

    def _has_split_on(self, factor: Ratio) -> bool:
        return any(fact == factor and len(stated) == 1 for fact, stated in self.signs.facts)

    def given(self, factor: Ratio, *signs: int) -> "Case":
        if self.splits == MAX_SPLITS:
            raise Stalled(f"there are more than {MAX_SPLITS} nested branches")
        fact = (factor, frozenset(signs))
        if self.algebra.is_vector(factor):
            return replace(self, here=(*self.here, fact), splits=self.splits + 1)
        stricter = self._between_integers(factor, *signs) if len(signs) == 1 else []
        return replace(
            self, everywhere=self.everywhere.given(fact, *stricter), splits=self.splits + 1
        )

    def _between_integers(self, factor: Ratio, sign: int) -> list[Fact]:
        """k > 0 means k >= 1, and likewise for d."""
        if len(factor.variables) != 1 or not sign:
            return []
        (variable,) = factor.variables
        line = factor.line_in(variable)
        if line is None or self.algebra.atoms[variable].label not in (DIMENSION, name("k")):
            return []
        slope, root = line[0].constant or 1, (-line[1] / line[0]).constant or 0
        if sign * slope > 0:
            return [(Ratio.variable(variable) - (floor(root) + 1), NON_NEGATIVE)]
        return [(Ratio.variable(variable) - (ceil(root) - 1), NON_POSITIVE)]

    def leaves(self, values: list[Ratio]) -> Iterator[tuple["Case", list[Ratio]]]:
        """Each case that decides all the branches it can, with `values` in that case."""
        # This case is never dropped: contradictory assumptions must not prove everything.
        splitter = Splitter(
            Case._read,
            Case._open_signs,
            Case.given,
            lambda case: case is not self and case._is_empty(),
        )
        return splitter.leaves((self, values))

    def _read(self, values: list[Ratio]) -> tuple[list[Ratio], Ratio | None]:
        values = [self.settle(value) for value in values]
        return values, self.open_switch(values)

    def _open_signs(self, factor: Ratio) -> list[int]:
        return [sign for sign in sorted(self.signs(factor)) if sign or not self._avoids(factor)]

    def _is_empty(self) -> bool:
        return self.signs.contradictory() or not all(map(self.settle, self.non_zero))

    def _avoids(self, factor: Ratio) -> bool:
        for switch in self.avoided:
            try:
                if any(f == factor for f, _ in factorise(self.settle(switch))[1]):
                    return is_thin(self.algebra, factor, self.moving)
            except Undefined:
                continue
        return False


def in_this_coordinate(algebra: Algebra, values: list[Ratio]) -> set[int]:
    """The atoms that are reached through element-wise functions alone."""
    found = [v for value in values for v in value.variables]
    for variable in found:
        if algebra.atoms[variable].op in ELEMENTWISE:
            inner = {v for arg in algebra.atoms[variable].args for v in arg.variables}
            found.extend(inner.difference(found))
    return set(found)


def is_thin(algebra: Algebra, factor: Ratio, moving: frozenset[int]) -> bool:
    """Whether `factor` is surely zero on no open set of the `moving` symbols and their gradients.

    It may well be: max(h, 0) is zero on half the line, and k at the whole first step.
    """

    def is_free(variable: int) -> bool:
        return algebra.atoms[variable].op == "grad" or variable in moving

    def is_smooth_reduction(variable: int) -> bool:
        atom = algebra.atoms[variable]
        if atom.op == "root":
            inner = atom.args[0].lone_variable
            return inner is not None and is_smooth_reduction(inner)
        varying = algebra.reaching(atom.args[0], moving) if atom.op == "sum" else []
        return (
            bool(varying)
            and len(varying) == len(atom.args[0].variables)
            and all(map(is_free, varying))
        )

    outer = algebra.reaching(factor, moving)
    for variable in outer:
        alone = is_free(variable) and algebra.reaching(factor, [variable]) == [variable]
        if alone or (len(outer) == 1 and is_smooth_reduction(variable)):
            parts = factor.collect([variable])
            if any(m != 1 and algebra.signs.is_non_zero(c) for m, c in parts.items()):
                return True
    return False
