"""Polynomial inequalities, decided exactly by cylindrical algebraic decomposition.

Only cells of full dimension are visited. That settles whether strict inequalities have a common
solution, since their solutions form an open set, and it needs only rational sample points.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, pairwise

from flint import arb, fmpq, fmpq_mpoly, fmpq_poly

from pbverify.algebra.balls import ends
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import coefficients
from pbverify.inequalities.balls import simplest_between
from pbverify.precision import working_precision

MAX_ELIMINATION = 40_000  # an estimate of the work in one resultant
MAX_ROOTS = 260


def real_roots(polynomials: Iterable[fmpq_poly]) -> list[tuple[fmpq, fmpq]]:
    """Disjoint closed intervals in order, each around one root, that hold all the real roots."""
    factors = {str(q): q for p in polynomials if p.degree() > 0 for q, _ in p.factor()[1]}.values()
    if any(q.degree() > MAX_ROOTS for q in factors):
        raise Stalled("a polynomial's degree is too high")
    for precision in (32, 256, 4096):
        with working_precision(precision):
            roots = sorted(interval for q in factors for interval in _irreducible_roots(q))
        if all(left[1] < right[0] for left, right in pairwise(roots)):
            return roots
    raise Stalled("two roots are too close to separate")


def _irreducible_roots(q: fmpq_poly) -> list[tuple[fmpq, fmpq]]:
    if q.degree() == 1:
        return [(-q[0] / q[1], -q[0] / q[1])]
    # Arb marks the real roots, and only those, with an imaginary part of exactly 0.
    return [_interval(z.real) for z, _ in q.numer().complex_roots() if z.imag.is_zero()]


def _interval(x: arb) -> tuple[fmpq, fmpq]:
    if (interval := ends(x)) is None:
        raise Stalled("a root is too large")
    return interval


def common_solution(
    positives: Sequence[fmpq_mpoly], spend: Callable[[int], None]
) -> dict[int, fmpq] | None:
    """Values by generator at which all the polynomials are positive. None proves there are none."""
    levels = []
    remaining = _irreducible(positives)
    while remaining:
        position = _easiest(remaining)
        level = [p for p in remaining if p.degrees()[position] > 0]
        levels.append((position, level))
        remaining = [p for p in remaining if p.degrees()[position] == 0]
        if sum(any(p.degrees()[i] > 0 for p in level) for i in range(len(level[0].degrees()))) > 1:
            remaining = _irreducible(remaining + _projection(level, position, spend))

    def extend(point: dict[int, fmpq], count: int) -> dict[int, fmpq] | None:
        fixed = (p.subs(point) for p in positives)
        if any(p.is_constant() and p.leading_coefficient() <= 0 for p in fixed):
            return None
        if count == 0:
            return point
        position, level = levels[count - 1]
        slices = [_univariate(p.subs(point), position) for p in level]
        spend(1 + sum(p.degree() ** 2 for p in slices) // 20)
        for value in _between(real_roots(slices)):
            if (found := extend({**point, position: value}, count - 1)) is not None:
                return found
        return None

    # A generator that no projection mentions has a single cell, its whole line.
    free = {i for p in positives for i in range(len(p.degrees()))} - {i for i, _ in levels}
    return extend(dict.fromkeys(free, fmpq(0)), len(levels))


def _projection(
    level: list[fmpq_mpoly], position: int, spend: Callable[[int], None]
) -> list[fmpq_mpoly]:
    """Polynomials off whose zeros no root in `level` escapes to infinity or meets another."""
    leading = [coefficients(p, position)[int(p.degrees()[position])] for p in level]
    pairs = [(p, p.derivative(position)) for p in level if p.degrees()[position] > 1]
    pairs += combinations(level, 2)
    return leading + [_resultant(p, q, position, spend) for p, q in pairs]


def _resultant(
    p: fmpq_mpoly, q: fmpq_mpoly, position: int, spend: Callable[[int], None]
) -> fmpq_mpoly:
    m, n = int(p.degrees()[position]), int(q.degrees()[position])
    work = (m + 1) * (n + 1)
    for i, (a, b) in enumerate(zip(p.degrees(), q.degrees(), strict=True)):
        work *= 1 if i == position else 1 + int(a * n + b * m)
    if min(m, n) <= 1:
        work = min(work, len(p) * len(q) * (m + n) ** 2)
    if work > MAX_ELIMINATION:
        raise Stalled("a resultant is too large")
    spend(work // 200)
    return p.resultant(q, position)


def touching(p: fmpq_mpoly, spend: Callable[[int], None]) -> fmpq_mpoly:
    """A polynomial, in fewer variables if possible, that is 0 where `p` and its gradient are."""
    position = _easiest([p])
    used = [i for i, degree in enumerate(p.degrees()) if degree > 0]
    common = p * 0
    try:
        # A common zero is a zero of the gcd only for polynomials in one variable.
        for i in used if len(used) <= 2 else [position]:
            common = common.gcd(_resultant(p, p.derivative(i), position, spend))
    except Stalled:
        return p
    return p if common.is_zero() else common


def _easiest(polynomials: list[fmpq_mpoly]) -> int:
    """The generator to eliminate next: one of low degree that few terms use."""
    columns = zip(*(p.degrees() for p in polynomials), strict=True)
    return min((max(column), sum(column), i) for i, column in enumerate(columns) if any(column))[2]


def _irreducible(polynomials: Iterable[fmpq_mpoly]) -> list[fmpq_mpoly]:
    return list({str(q): q for p in polynomials for q, _ in p.factor()[1]}.values())


def _univariate(p: fmpq_mpoly, position: int) -> fmpq_poly:
    by_power = {int(powers[position]): c for powers, c in p.terms()}
    return fmpq_poly([by_power.get(n, 0) for n in range(max(by_power, default=0) + 1)])


def _between(roots: list[tuple[fmpq, fmpq]]) -> list[fmpq]:
    """A simple number in each interval into which the roots cut the line, simplest first."""
    if not roots:
        return [fmpq(0)]
    far = 2 + abs(roots[0][0]) + abs(roots[-1][1])
    gaps = pairwise([(-far, -far), *roots, (far, far)])
    return sorted((simplest_between(a[1], b[0]) for a, b in gaps), key=fmpq.height_bits)
