"""Which signs a rational function can take, given the signs of others.

Each fact that is linear in a variable becomes a change of that variable (0 < b < 1 becomes
b = t/(1 + t) with t > 0), after which the sign is read off the coefficients. A fact that does
not fit is left out, so an answer may hold too many signs but never too few.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import TypeVar

from pbverify.algebra.limits import Undefined
from pbverify.algebra.ratio import Ratio, factorise

SignSet = frozenset[int]
POSITIVE, NEGATIVE, ZERO = frozenset({1}), frozenset({-1}), frozenset({0})
NON_NEGATIVE, NON_POSITIVE, NON_ZERO = POSITIVE | ZERO, NEGATIVE | ZERO, POSITIVE | NEGATIVE
ANY = NON_ZERO | ZERO
SIGNS_OF = {
    ">": POSITIVE,
    ">=": NON_NEGATIVE,
    "<": NEGATIVE,
    "<=": NON_POSITIVE,
    "==": ZERO,
    "!=": NON_ZERO,
}

Fact = tuple[Ratio, SignSet]
_Factor = TypeVar("_Factor")
_MAX_FACTS = 12


def sign_product(left: SignSet, right: SignSet) -> SignSet:
    return frozenset(a * b for a in left for b in right)


def sign_power(signs: SignSet, exponent: int) -> SignSet:
    """Where the power is defined: a denominator is not zero."""
    return frozenset(s ** abs(exponent) for s in signs if s or exponent >= 0)


def sign_sum(left: SignSet, right: SignSet) -> SignSet:
    if any(a * b < 0 for a in left for b in right):
        return ANY
    return frozenset(a or b for a in left for b in right)


def by_factors(
    number: Fraction, factors: Iterable[tuple[_Factor, int]], signs_of: Callable[[_Factor], SignSet]
) -> SignSet:
    """The signs of a number times powers of factors."""
    result = POSITIVE if number > 0 else NEGATIVE if number else ZERO
    for factor, exponent in factors:
        result = sign_product(result, sign_power(signs_of(factor), exponent))
    return result


def by_terms(polynomial: Ratio, signs_of: Callable[[int], SignSet]) -> Iterator[SignSet]:
    """The signs of each term, from those of the variables."""
    return (by_factors(c, powers.items(), signs_of) for c, powers in polynomial.terms)


@dataclass(frozen=True)
class Chart:
    """Part of the region that some facts describe, in variables of which only signs are known."""

    values: tuple[Ratio, ...]
    signs: dict[int, SignSet]

    def read(self, value: Ratio) -> SignSet:
        """The signs that are evident from the coefficients."""
        return by_factors(*factorise(value), self._read_polynomial)

    def _read_polynomial(self, polynomial: Ratio) -> SignSet:
        return reduce(sign_sum, by_terms(polynomial, self.signs.__getitem__), ZERO)

    def moved(self, variable: int, value: Ratio, signs: SignSet) -> "Chart":
        values = tuple(old.substitute({variable: value}) for old in self.values)
        return Chart(values, {**self.signs, variable: signs})


def charts(
    value: Ratio, facts: Sequence[Fact], signs: dict[int, SignSet], movable: Collection[int]
) -> Iterator[Chart]:
    """Charts that together cover the region where `facts` hold. Their one value is `value`."""

    def cover(chart: Chart, wanted: Sequence[SignSet]) -> Iterator[Chart]:
        if not wanted:
            yield chart
            return
        rest, fact = Chart(chart.values[:-1], chart.signs), chart.values[-1]
        for part in _restrict(rest, fact, wanted[-1], movable):
            yield from cover(part, wanted[:-1])

    # Simple facts go first (from the end), and give the others known signs to lean on.
    ordered = sorted(facts, key=lambda fact: -len(fact[0].variables))
    start = Chart((value, *(fact for fact, _ in ordered)), signs)
    return cover(start, [wanted for _, wanted in ordered])


def _restrict(chart: Chart, fact: Ratio, wanted: SignSet, movable: Collection[int]) -> list[Chart]:
    possible = chart.read(fact)
    if not possible & wanted:
        return []
    bottom = chart.read(fact.denominator) - ZERO
    if possible <= wanted or len(bottom) != 1:
        return [chart]
    polynomial = fact.numerator * min(bottom)
    for variable in reversed(polynomial.variables):
        line = polynomial.line_in(variable) if variable in movable else None
        if line is None or (direction := chart.read(line[0])) not in (POSITIVE, NEGATIVE):
            continue
        root = -line[1] / line[0]
        sides = [_side(chart, variable, root, sign * min(direction)) for sign in possible & wanted]
        if None not in sides:
            return [side for side in sides if side]
    return [chart]


def _side(chart: Chart, variable: int, root: Ratio, side: int) -> Chart | None:
    """The part where `variable` is above (1), at (0) or below (-1) `root`, if it has a chart."""
    t, own, at = Ratio.variable(variable), chart.signs[variable], chart.read(root)
    if side == 0:
        try:
            return chart.moved(variable, root, ANY)
        except Undefined:  # a pole of the value; the fact is left out
            return None
    if own >= NON_ZERO or (side in own and at <= {0, side}):
        return chart.moved(variable, root + side * t, POSITIVE)
    if -side in own and at == {-side}:  # between zero and the root
        return chart.moved(variable, root * t / (1 + t), sign_power(own, 2))
    return None


def _signs_of_multiple(value: Ratio, fact: Ratio, stated: SignSet) -> SignSet:
    multiple = (value / fact).constant if fact and fact.variables == value.variables else None
    return sign_product(stated, POSITIVE if multiple > 0 else NEGATIVE) if multiple else ANY


class Signs:
    """Signs under `facts`. `about(variable)` gives a variable's own signs, and facts about it."""

    def __init__(
        self, about: Callable[[int], tuple[SignSet, Sequence[Fact]]], facts: Sequence[Fact] = ()
    ) -> None:
        self.about = about
        self.facts = tuple(facts)
        self._known: dict[Ratio, SignSet] = {}

    def given(self, *facts: Fact) -> "Signs":
        return Signs(self.about, (*self.facts, *facts))

    def __call__(self, value: Ratio) -> SignSet:
        signs = by_factors(*factorise(value), self._of_factor)
        for fact, stated in self.facts:  # a fact about a product says nothing of its factors
            signs &= _signs_of_multiple(value, fact, stated) if len(signs) > 1 else ANY
        return signs

    def is_positive(self, value: Ratio) -> bool:
        return self(value) <= POSITIVE

    def is_non_negative(self, value: Ratio) -> bool:
        return self(value) <= NON_NEGATIVE

    def is_non_zero(self, value: Ratio) -> bool:
        return self(value) <= NON_ZERO

    def contradictory(self) -> bool:
        return any(not self(fact) & stated for fact, stated in self.facts)

    def context(self, value: Ratio) -> tuple[list[Fact], dict[int, SignSet]]:
        """The facts that bear on `value`, nearest first, and the signs of their variables."""
        variables, facts = list(value.variables), list[Fact]()
        for variable in variables:
            nearby = (fact for fact in self.facts if variable in fact[0].variables)
            for fact in (*nearby, *self.about(variable)[1]):
                if fact not in facts and len(facts) < _MAX_FACTS:
                    facts.append(fact)
                    variables.extend(v for v in fact[0].variables if v not in variables)
        return facts, {variable: self.about(variable)[0] for variable in variables}

    def _of_factor(self, factor: Ratio) -> SignSet:
        if factor not in self._known:
            self._known[factor] = self._find(factor)
        return self._known[factor]

    def _find(self, factor: Ratio) -> SignSet:
        facts, own = self.context(factor)
        signs = Chart((), own).read(factor)
        for fact, stated in facts:
            signs &= _signs_of_multiple(factor, fact, stated)
        if len(signs) > 1 and facts:
            parts = charts(factor, facts, own, own)
            signs &= frozenset().union(*(chart.read(chart.values[0]) for chart in parts))
        return signs
