"""Rational points of a region. They steer the search and show that a region is not empty."""

from collections.abc import Iterator, Mapping, Sequence
from random import Random

from flint import ctx, fmpq, fmpq_poly

from pbverify.algebra.balls import middle
from pbverify.algebra.limits import Stalled
from pbverify.inequalities.balls import RealPoint, simplest_between
from pbverify.inequalities.forms import Form
from pbverify.inequalities.polynomials import real_roots

Region = tuple[Form, ...]  # the open set where each of these is defined and positive
Values = Mapping[str, fmpq]

_PLAIN = [fmpq(n, d) for n, d in [(0, 1), (1, 1), (-1, 1), (1, 2), (2, 1), (3, 5), (3, 1), (-2, 1)]]


def inside(region: Region, values: Values) -> RealPoint | None:
    point = RealPoint(values)
    return point if all(point(g) > 0 for g in region) else None


def draws(region: Region, names: Sequence[str], random: Random, tries: int) -> Iterator[RealPoint]:
    """Points of the region, with many close to its edges and to one another's coordinates."""
    for attempt in range(tries):
        values: dict[str, fmpq] = {}
        for name in random.sample(names, len(names)):
            values[name] = coordinate(region, name, values, random, 1 + attempt % 4 * 2)
        if point := inside(region, values):
            yield point


def coordinate(region: Region, name: str, others: Values, random: Random, decades: int) -> fmpq:
    """A value that suits the other coordinates, at up to so many decades from a notable one."""
    low, high, marks = _range(region, name, others)
    anchors = [x for x in (low, high) if x is not None] * 2 + marks + list(others.values())
    anchors += _PLAIN[:4]
    for _ in range(12):
        kind = random.random()
        if kind < 0.2:
            value = random.choice(_PLAIN)
        elif kind < 0.5 and low is not None and high is not None:
            value = low + (high - low) * fmpq(random.randrange(1, 40), 40)
        else:
            scale = fmpq(10) ** random.randint(-decades, decades // 2)
            anchor = random.choice(anchors)
            if anchor and random.random() < 0.4:
                scale *= fmpq(10) ** ((anchor.p.bit_length() - anchor.q.bit_length()) * 3 // 10)
            step = scale * random.choice((-1, 1)) * random.randint(1, 9)
            value = anchor + step
            if anchor.height_bits() > 40:
                value = simplest_between(value - abs(step) / 8, value + abs(step) / 8)
        if (low is None or low < value) and (high is None or value < high):
            return value
    if low is not None and high is not None and low < high:
        return simplest_between((3 * low + high) / 4, (low + 3 * high) / 4)
    return value


def at_edge(region: Region, name: str, values: Values, direction: int) -> Values:
    """The point moved along one variable to just inside a linear bound, if there is one."""
    others = {other: value for other, value in values.items() if other != name}
    bound = _range(region, name, others)[direction > 0]
    if not isinstance(bound, fmpq):
        return values
    return {**others, name: bound - direction * (abs(bound) or 1) / fmpq(2) ** (ctx.prec // 2)}


def _range(
    region: Region, name: str, others: Mapping[str, fmpq]
) -> tuple[fmpq | None, fmpq | None, list[fmpq]]:
    """Roughly, the bounds that linear constraints set, and the roots of polynomial ones."""
    point = RealPoint(others)
    lows: list[fmpq] = []
    highs: list[fmpq] = []
    marks = []
    for g in region:
        atoms = g.depending_on(name)
        if len(atoms) != 1 or atoms[0].kind != "variable" or g.variables - {name, *others}:
            continue
        parts = {n: middle(point(c)) or fmpq(0) for n, c in g.coefficients(atoms[0]).items()}
        p = fmpq_poly([parts.get(n, 0) for n in range(max(parts) + 1)])
        if p.degree() == 1:
            (lows if p[1] > 0 else highs).append(-p[0] / p[1])
        elif p.degree() <= 8:
            try:
                marks += [low for low, _ in real_roots([p])] * 3
            except Stalled:
                continue
    return max(lows, default=None), min(highs, default=None), marks
