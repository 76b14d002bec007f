"""The search for a rational point where a statement fails, and the exact check of one."""

from collections.abc import Iterator
from itertools import islice, product
from random import Random

from flint import arb_mat, fmpq

from pbverify.algebra.balls import middle, side
from pbverify.algebra.limits import Stalled
from pbverify.algebra.signs import SIGNS_OF
from pbverify.inequalities.balls import RealPoint, constant_sign, simplest_between
from pbverify.inequalities.forms import Form, number
from pbverify.inequalities.functions import NoValue, derivative, substitute
from pbverify.inequalities.meaning import Meaning, OutsideDomain
from pbverify.inequalities.prover import Prover
from pbverify.inequalities.sampling import (
    Region,
    Values,
    at_edge,
    coordinate,
    draws,
    inside,
)
from pbverify.inequalities.statement import Conjecture
from pbverify.rules.syntax import Tree


def failing_claims(problem: Conjecture, values: Values) -> list[Tree] | None:
    """The claims that are certainly false at a point. None unless it is certainly in the domain."""
    meaning = Meaning({name: number(value) for name, value in values.items()}, constant_sign)
    try:
        if not all(map(meaning.holds, problem.givens)):
            return None
        return [
            claim
            for claim in problem.claims
            for op, gap in meaning.obligations(claim)
            if constant_sign(gap) not in (None, *SIGNS_OF[op])
        ]
    except (OutsideDomain, Stalled):
        return None


def completed(free: Values, eliminated: dict[str, Form]) -> Values | None:
    """The point with its eliminated variables filled in, if they come out rational."""
    numbers = {name: number(value) for name, value in free.items()}
    try:
        exact = {x: substitute(e, numbers, constant_sign).rational for x, e in eliminated.items()}
    except (NoValue, Stalled):
        return None
    return None if any(value is None for value in exact.values()) else {**free, **exact}


def simplified(problem: Conjecture, values: Values) -> Values:
    """A counterexample nearby with shorter numbers."""
    for name in problem.names:
        value = values[name]
        for bits in (-2, 1, 3, 6, 12, 24, 48, 96, 192):
            radius = abs(value) / fmpq(2) ** bits
            if value.height_bits() <= max(bits, 3):
                break
            # Next to a point of equality the simplest number is that point, so look to each side.
            low, high = value - radius, value + radius
            ranges = [(low, high), (value, high), (low, value)]
            trials = ({**values, name: simplest_between(*ends)} for ends in ranges)
            if found := next((t for t in trials if failing_claims(problem, t)), None):
                values = found
                break
    return values


def low_points(prover: Prover, f: Form, region: Region, effort: int) -> Iterator[RealPoint]:
    """Points of the region, drawn widely and then moved towards the minima of `f`."""
    random = Random(effort)
    suspects = [inside(region, values) or RealPoint(values) for values in prover.suspects[-60:]]
    seeds = [*prover.samples(region), *draws(region, prover.names, random, 30 * effort)]
    grid = islice(product(map(fmpq, (0, 1, -1, 2)), repeat=len(prover.names)), 64)
    plain = (inside(region, dict(zip(prover.names, row, strict=True))) for row in grid)
    yield from filter(None, plain)
    yield from seeds
    yield from draws((*region, -f.numerator), prover.names, random, 30 * effort)
    names = sorted(f.variables)
    if not names:
        return
    for _ in range(150 * effort if seeds or suspects else 0):
        values = dict(random.choice(random.choice([suspects or seeds, seeds or suspects])).values)
        for name in random.sample(names, random.choice([1, 1, len(names)])):
            others = {other: value for other, value in values.items() if other != name}
            decades = random.choice([2, 6, 14, 40, 100, 100 * effort])
            values[name] = coordinate(region, name, others, random, decades)
        prover.spend(1)
        if point := inside(region, values):
            seeds.append(point)
            yield point
        name = random.choice(names)
        downhill = -(side(RealPoint(values)(derivative(f, name))) or 1)
        if point := inside(region, at_edge(region, name, values, downhill)):
            yield point
    yield from (point for point in suspects if inside(region, point.values))
    # A narrow dip sits at an extremum of some function's argument.
    targets = [f, *(a.arg * s for a in f.all_atoms if a.arg.variables for s in (1, -1))]
    finite = [point for point in seeds if point(f).is_finite()]
    lowest = sorted(finite, key=lambda point: point(f).mid())[:2]
    for point in lowest + random.sample(finite, min(len(finite), 3 * effort)):
        for target in (f, random.choice(targets)):
            yield from _descent(prover, target, region, point)


def _descent(prover: Prover, f: Form, region: Region, point: RealPoint) -> Iterator[RealPoint]:
    """Minimise along one variable after another, and then in all at once."""
    names = sorted(f.variables)
    for name in names * (1 if len(names) == 1 else 3):
        point = _line_minimum(prover, f, name, region, point)
        yield point
    slopes = [derivative(f, name) for name in names]
    for _ in range(12 if len(names) > 1 else 0):
        prover.spend(len(names))
        hessian = arb_mat([[point(derivative(slope, x)) for x in names] for slope in slopes])
        steps = hessian.solve(arb_mat([[point(slope)] for slope in slopes]), nonstop=True)
        moved = dict(point.values)
        for name, step in zip(names, map(middle, steps.entries()), strict=True):
            moved[name] = _rounded(moved[name] - step, abs(step) / 2**80) if step else moved[name]
        if (better := inside(region, moved)) is None or moved == point.values:
            return
        yield (point := better)


def _line_minimum(
    prover: Prover, f: Form, name: str, region: Region, point: RealPoint
) -> RealPoint:
    """Newton's method on the slope, with steps that grow or shrink until `f` falls."""
    slope = derivative(f, name)
    curvature = derivative(slope, name)
    reach = fmpq(1)
    for _ in range(40):
        prover.spend(1)
        x, rise, bend = point.values[name], middle(point(slope)), middle(point(curvature))
        if not rise or bend is None:
            break
        downhill = -1 if rise > 0 else 1
        steps = [(abs(x) or 1) * downhill * reach * factor for factor in (4, 1, fmpq(1, 4))]
        steps += [-rise / bend * factor for factor in (2, 1, fmpq(1, 2)) if bend > 0]
        trials = (
            inside(region, {**point.values, name: _rounded(x + step, abs(step) / 2**40)})
            for step in steps
        )
        level = point(f)
        better = [(value.mid(), p) for p in trials if p and (value := p(f)) < level]
        if better:
            point = min(better, key=lambda pair: pair[0])[1]
            reach = min(reach * 4, fmpq(2**20))
        elif (reach := reach / 64) < fmpq(1, 2**30):
            break
    return point


def _rounded(x: fmpq, tolerance: fmpq) -> fmpq:
    scale = fmpq(2) ** (tolerance.q.bit_length() - tolerance.p.bit_length())
    return (x * scale).floor() / scale
