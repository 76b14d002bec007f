"""Exact rational functions of numbered variables, always in lowest terms.

The arithmetic is FLINT's: a rule with three state vectors needs thousands of multivariate gcds.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, lru_cache
from typing import Any

from flint import fmpq, fmpq_mpoly_ctx

from pbverify.algebra.limits import Stalled, Undefined, check_time

MAX_VARIABLES = 1024
_SMALLEST_RING = 32

Polynomial = Any  # flint.fmpq_mpoly


@dataclass(frozen=True)
class Sizes:
    """How large a value may grow before the work stalls."""

    terms: int = 4000
    degree: int = 300
    bits: int = 50_000  # of the leading coefficient
    products: int = 1_000_000  # of two terms, in one multiplication


_USUAL_SIZES = Sizes()
_sizes: ContextVar[Sizes] = ContextVar("sizes", default=_USUAL_SIZES)


@contextmanager
def allowing(sizes: Sizes) -> Iterator[None]:
    token = _sizes.set(sizes)
    try:
        yield
    finally:
        _sizes.reset(token)


@cache
def ring_of(size: int) -> Any:
    return fmpq_mpoly_ctx.get(("x", size), "deglex")


def _aligned(*polynomials: Polynomial) -> list[Polynomial]:
    """The polynomials in one ring. Rings grow on demand, since small ones are faster."""
    rings = [p.context() for p in polynomials]
    if all(ring is rings[0] for ring in rings):
        return list(polynomials)
    largest = max(rings, key=lambda ring: ring.nvars())
    return [p if p.context() is largest else p.project_to_context(largest) for p in polynomials]


def _times(left: Polynomial, right: Polynomial) -> Polynomial:
    if len(left) * len(right) > _sizes.get().products:
        raise Stalled(f"an expression grew past {_sizes.get().terms} terms")
    return left * right


class Ratio:
    def __init__(self, top: Polynomial, bottom: Polynomial) -> None:
        check_time()
        most = _sizes.get()
        if bottom.is_zero():
            raise Undefined("it divides by zero")
        if max(len(top), len(bottom)) > most.terms:
            raise Stalled(f"an expression grew past {most.terms} terms")
        if max(top.total_degree(), bottom.total_degree()) > most.degree:
            raise Stalled(f"a polynomial's degree grew past {most.degree}")
        if not bottom.is_one():
            common = top.gcd(bottom)
            common *= (bottom / common).leading_coefficient()
            top, bottom = top / common, bottom / common
        if top and top.leading_coefficient().height_bits() > most.bits:
            raise Stalled(f"a number grew past {most.bits:,} bits")
        self.top, self.bottom = top, bottom

    @staticmethod
    def of(value: Ratio | Fraction | int) -> Ratio:
        if isinstance(value, Ratio):
            return value
        return _whole(ring_of(_SMALLEST_RING).constant(fmpq(value.numerator, value.denominator)))

    @staticmethod
    @cache
    def variable(index: int) -> Ratio:
        if index >= MAX_VARIABLES:
            raise Stalled(f"the work needs more than {MAX_VARIABLES} distinct subexpressions")
        return _whole(ring_of(max(_SMALLEST_RING, 1 << index.bit_length())).gen(index))

    @cached_property
    def key(self) -> str:
        return f"{self.top}|{self.bottom}"

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Ratio):
            return self.key == other.key
        return isinstance(other, int | Fraction) and self.constant == other

    def __bool__(self) -> bool:
        return not self.top.is_zero()

    def __add__(self, other: Ratio | Fraction | int) -> Ratio:
        if (number := _as_number(other)) is not None:
            return Ratio(self.top + self.bottom * number, self.bottom) if number else self
        assert isinstance(other, Ratio)
        if self.constant is not None:
            return other + self
        a, b, c, d = _aligned(self.top, self.bottom, other.top, other.bottom)
        if b == d:
            return Ratio(a + c, b)
        common = b.gcd(d)
        return Ratio(_times(a, d / common) + _times(c, b / common), _times(b, d / common))

    def __mul__(self, other: Ratio | Fraction | int) -> Ratio:
        if (number := _as_number(other)) is not None:
            return self if number == 1 else Ratio(self.top * number, self.bottom)
        assert isinstance(other, Ratio)
        if self.constant is not None:
            return other * self
        a, b, c, d = _aligned(self.top, self.bottom, other.top, other.bottom)
        return Ratio(_times(a, c), _times(b, d))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Ratio:
        return Ratio(-self.top, self.bottom)

    def __sub__(self, other: Ratio | Fraction | int) -> Ratio:
        return self + -other

    def __rsub__(self, other: Fraction | int) -> Ratio:
        return -self + other

    def __truediv__(self, other: Ratio | Fraction | int) -> Ratio:
        return self * Ratio.of(other) ** -1

    def __rtruediv__(self, other: Fraction | int) -> Ratio:
        return self**-1 * other

    def __pow__(self, exponent: int) -> Ratio:
        if exponent < 0:
            return Ratio(self.bottom, self.top) ** -exponent
        if exponent <= 1:
            return self if exponent else Ratio.of(1)
        half = self ** (exponent // 2)  # by squaring, so that the limits apply on the way
        return half * half * self ** (exponent % 2)

    @property
    def numerator(self) -> Ratio:
        return self if self.bottom.is_one() else _whole(self.top)

    @property
    def denominator(self) -> Ratio:
        return _whole(self.bottom)

    @property
    def size(self) -> int:
        return len(self.top) + len(self.bottom) + len(self.variables)

    @cached_property
    def variables(self) -> tuple[int, ...]:
        degrees = zip(self.top.degrees(), self.bottom.degrees(), strict=True)
        return tuple(index for index, (a, b) in enumerate(degrees) if a > 0 or b > 0)

    @cached_property
    def constant(self) -> Fraction | None:
        if not (self.top.is_constant() and self.bottom.is_one()):
            return None
        return _fraction(self.top.leading_coefficient()) if self else Fraction(0)

    @property
    def lone_variable(self) -> int | None:
        """The variable's number, if this is nothing but one variable."""
        is_lone = len(self.variables) == 1 and self == Ratio.variable(self.variables[0])
        return self.variables[0] if is_lone else None

    @cached_property
    def terms(self) -> list[tuple[Fraction, dict[int, int]]]:
        """The numerator's terms, as coefficients and exponents, the highest degree first."""
        return [
            (_fraction(coefficient), {v: int(powers[v]) for v in self.variables if powers[v]})
            for powers, coefficient in self.top.terms()
        ]

    def derivative(self, index: int) -> Ratio:
        if self.bottom.is_one():
            return Ratio(self.top.derivative(index), self.bottom)
        top, bottom = _whole(self.top.derivative(index)), _whole(self.bottom.derivative(index))
        return (top - self * bottom) / self.denominator

    def renumbered(self, numbers: Mapping[int, int], count: int) -> Ratio:
        """The same function in a ring of just `count` variables. `numbers` covers those in use."""
        ring, moved = ring_of(count), object.__new__(Ratio)
        # FLINT cannot move a polynomial out of or into a ring with no variables.
        top, bottom = (
            ring.constant(p.leading_coefficient())
            if p.is_constant()
            else p.project_to_context(ring, mapping=numbers)
            for p in (self.top, self.bottom)
        )
        lead = bottom.leading_coefficient()  # it is still in lowest terms, so no gcd is needed
        moved.top, moved.bottom = (top, bottom) if lead == 1 else (top / lead, bottom / lead)
        return moved

    def by_powers(self, index: int) -> dict[int, Ratio]:
        """The numerator as a polynomial in one variable: its non-zero coefficients by power."""
        return {n: _whole(p) for n, p in sorted(coefficients(self.top, index).items())}

    def collect(self, variables: Collection[int]) -> dict[Ratio, Ratio]:
        """The coefficient of each monomial in `variables`, which the denominator should lack."""
        groups: dict[tuple[int, ...], dict[Any, Any]] = {}
        chosen = [v for v in self.variables if v in variables]
        for powers, coefficient in self.top.terms():
            rest = list(powers)
            for v in chosen:
                rest[v] = 0
            groups.setdefault(tuple(int(powers[v]) for v in chosen), {})[tuple(rest)] = coefficient
        ring = self.top.context()
        return {
            monomial(dict(zip(chosen, powers, strict=True))): Ratio(ring.from_dict(t), self.bottom)
            for powers, t in groups.items()
        }

    def affine_in(self, variables: Collection[int]) -> tuple[dict[int, Ratio], Ratio] | None:
        """Slopes and a remainder, all free of `variables`; or None if there are none such."""
        if set(variables) & set(self.denominator.variables):
            return None
        parts = self.collect(variables)
        remainder = parts.pop(Ratio.of(1), Ratio.of(0))
        slopes = {v: slope for m, slope in parts.items() if (v := m.lone_variable) is not None}
        return (slopes, remainder) if len(slopes) == len(parts) else None

    def line_in(self, variable: int) -> tuple[Ratio, Ratio] | None:
        """The slope and intercept, if this is of degree one in `variable`."""
        parts = self.affine_in([variable])
        return (parts[0][variable], parts[1]) if parts and parts[0] else None

    def substitute(self, values: Mapping[int, Ratio]) -> Ratio:
        """Replace variables, all at once."""
        values = {v: values[v] for v in self.variables if v in values}
        values = {v: value for v, value in values.items() if value != Ratio.variable(v)}
        if not values:
            return self
        if sum(not value.bottom.is_one() for value in values.values()) <= 1:
            return self._by_horner(values)

        def evaluate(polynomial: Ratio) -> Ratio:
            return total(
                coefficient * product(values[v] ** n for v, n in powers.terms[0][1].items())
                for powers, coefficient in polynomial.collect(values).items()
            )

        return evaluate(self.numerator) / evaluate(self.denominator)

    def _by_horner(self, values: Mapping[int, Ratio]) -> Ratio:
        """`substitute` with no gcd on the way, which pays unless denominators would pile up."""
        parts = (part for value in values.values() for part in (value.top, value.bottom))
        top, bottom, *fractions = _aligned(self.top, self.bottom, *parts)
        ring, degrees = top.context(), list(map(max, top.degrees(), bottom.degrees()))
        order = list(values)

        def cleared(polynomial: Polynomial, position: int) -> Polynomial:
            """Its value, times each denominator to its variable's degree."""
            if position == len(order) or polynomial.is_zero():
                return polynomial
            above, below = fractions[2 * position : 2 * position + 2]
            result, power = ring.constant(0), ring.constant(1)
            for exponent in range(degrees[order[position]] + 1):
                check_time()
                power = _times(power, above) if exponent and polynomial else power
                polynomial, coefficient = divmod(polynomial, ring.gen(order[position]))
                result = _times(result, below) + _times(cleared(coefficient, position + 1), power)
            return result

        return Ratio(cleared(top, 0), cleared(bottom, 0))

    def polynomial_part(self) -> Ratio:
        return _whole(self.top // self.bottom)


def _whole(polynomial: Polynomial) -> Ratio:
    return Ratio(polynomial, polynomial.context().constant(1))


def coefficients(polynomial: Polynomial, index: int) -> dict[int, Polynomial]:
    """The non-zero coefficient of each power of one variable."""
    grouped: dict[int, dict[Any, Any]] = {}
    for powers, coefficient in polynomial.terms():
        rest = (*powers[:index], 0, *powers[index + 1 :])
        grouped.setdefault(int(powers[index]), {})[rest] = coefficient
    return {n: polynomial.context().from_dict(terms) for n, terms in grouped.items()}


def _as_number(value: Ratio | Fraction | int) -> Any:
    """For FLINT, if it is a number: those need no common ring."""
    number = value.constant if isinstance(value, Ratio) else value
    return None if number is None else fmpq(number.numerator, number.denominator)


def _fraction(value: Any) -> Fraction:
    return Fraction(int(value.p), int(value.q))


def total(values: Iterable[Ratio]) -> Ratio:
    return sum(values, Ratio.of(0))


def product(values: Iterable[Ratio]) -> Ratio:
    result = Ratio.of(1)
    for value in values:
        result *= value
    return result


def monomial(powers: Mapping[int, int]) -> Ratio:
    return product(Ratio.variable(v) ** n for v, n in powers.items())


def common_denominator(values: Iterable[Ratio]) -> Ratio:
    result = Ratio.of(1)
    for value in values:
        result *= (value * result).denominator
    return result


@lru_cache(maxsize=4096)
def factorise(value: Ratio) -> tuple[Fraction, tuple[tuple[Ratio, int], ...]]:
    """A number, and irreducible polynomials with exponents. Each one's lowest term is monic."""
    if not value:
        return Fraction(0), ()
    content, factors = Fraction(1), []
    for polynomial, sign in ((value.top, 1), (value.bottom, -1)):
        content *= _fraction(polynomial.coeffs()[-1]) ** sign
        for factor, exponent in polynomial.factor()[1]:
            factors.append((_whole(factor / factor.coeffs()[-1]), sign * int(exponent)))
    return content, tuple(factors)


def addends(value: Ratio) -> list[tuple[Fraction, Ratio]]:
    """Numbers and simple terms whose products add up to `value`, each defined wherever it is."""
    whole, rest = divmod(value.top, value.bottom)
    term = value.top.context().term
    return [
        (_fraction(coefficient), Ratio(term(exp_vec=powers), bottom))
        for part, bottom in ((whole, value.bottom**0), (rest, value.bottom))
        for powers, coefficient in part.terms()
    ]


def determinant(matrix: list[list[Ratio]]) -> Ratio:
    """Up to its sign, by elimination."""
    if not matrix:
        return Ratio.of(1)
    pivot = next((row for row in matrix if row[0]), None)
    if pivot is None:
        return Ratio.of(0)
    minor = [
        [entry - row[0] * above / pivot[0] for entry, above in zip(row[1:], pivot[1:], strict=True)]
        for row in matrix
        if row is not pivot
    ]
    return pivot[0] * determinant(minor)
