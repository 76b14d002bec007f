"""Tactics for what is true with room to spare: branch and bound, and cuts that make room."""

from collections.abc import Sequence
from dataclasses import dataclass

from flint import arb, arb_series, fmpq

from pbverify.algebra.balls import ends, polynomial_at, power, side
from pbverify.algebra.limits import Stalled
from pbverify.inequalities.balls import RealPoint, constant_sign, simplest_between
from pbverify.inequalities.forms import ZERO, Form, FormAtom, number, variable
from pbverify.inequalities.functions import derivative, substitute
from pbverify.inequalities.monotone import exact_zeros
from pbverify.inequalities.proofs import Proof, by
from pbverify.inequalities.prover import Prover, linked
from pbverify.inequalities.sampling import Region
from pbverify.inequalities.solving import threshold

Span = tuple[fmpq | None, fmpq | None]  # None is unbounded
Box = dict[str, tuple[fmpq, fmpq]]

_ORDER = 8  # of Taylor forms
_MAX_FLATNESS = 10


@dataclass(frozen=True)
class _Zero:
    """A point where a function is exactly 0, as are its derivatives before the `leading` one."""

    name: str
    at: fmpq
    order: int
    leading: Form


def branch_and_bound(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Cover the region by boxes, on each of which `f` is positive or a constraint fails."""
    constraints = linked(f, region)
    ranges = _ranges(prover, f, tuple(constraints))
    start = {x: (a, b) for x, (a, b) in ranges.items() if a is not None and b is not None}
    if not f.size[0] or not f.variables <= start.keys() or len(start) > 3:
        return None
    constraints = [g for g in constraints if g.variables <= start.keys()]
    zeros: list[_Zero] = []
    if len(start) == 1:
        ((name, edges),) = start.items()
        inner = [x.rational for x in exact_zeros(prover, f, name, region)] if depth > 1 else []
        points = [x for x in (*edges, *inner) if x is not None and depth > 0]
        zeros = [zero for x in points if (zero := _exact_zero(prover, f, name, x))]
        exact = all(g.size[0] == 0 and g.top.total_degree() == 1 for g in constraints)
        plain = set(edges) - {zero.at for zero in zeros}
        if exact and not all(RealPoint({name: end})(f) > 0 for end in plain):
            return None
    stack = [(start, 0)]
    deepest = 60 * (depth + 1) if len(start) == 1 else (4 + depth) * len(start)
    for count in range(150 * (depth + 1) ** 2):
        if not stack:
            boundaries = (variable(zero.name) - number(zero.at) for zero in zeros)
            spans = (f"{x} in [{_about(a)}, {_about(b)}]" for x, (a, b) in start.items())
            sentence = f"Branch and bound settles it in {count} steps for {', '.join(spans)}."
            for zero in zeros:
                sentence += f" At {zero.name} = {zero.at} it has a zero of order {zero.order}."
            return by("branch and bound in ball arithmetic", sentence, *boundaries)
        box, level = stack.pop()
        prover.spend(1 + len(f.top) // 10)
        whole = RealPoint({x: _ball(*interval) for x, interval in box.items()})
        if any(whole(g) <= 0 for g in constraints) or whole(f) > 0 or _enclosure(f, box) > 0:
            continue
        if whole(f).is_finite() and any(_is_minimum(zero, box) for zero in zeros):
            continue
        centre = _centre(box)
        at_zero = any(centre.values[zero.name] == zero.at for zero in zeros)
        if not (at_zero or centre(f) > 0) and all(centre(g) > 0 for g in constraints):
            prover.add_sample(region, centre.values)
            return None
        if level >= deepest:
            prover.add_sample(region, centre.values)
            return None
        # The lower half is taken first, so that a zero of f ends the search soon.
        halves = _halves(box, start)
        if _centre(halves[0])(f) < _centre(halves[1])(f):
            halves.reverse()
        stack += [(half, level + 1) for half in halves]
    return None


def _about(x: fmpq) -> str:
    return str(x) if x.height_bits() < 30 else arb(x).str(6, radius=False)


def _exact_zero(prover: Prover, f: Form, name: str, at: fmpq) -> _Zero | None:
    point = RealPoint({name: at})
    for order in range(_MAX_FLATNESS + 1):
        if not point(f).is_finite():
            return None
        if side(point(f)):
            return _Zero(name, at, order, f) if order else None
        prover.spend(1 + len(f.top) // 4)
        if substitute(f, {name: number(at)}, constant_sign) != ZERO:
            return None
        f = derivative(f, name)
    return None


def _is_minimum(zero: _Zero, box: Box) -> bool:
    """Whether a function that is analytic on the box is positive there, but for this zero.

    By Taylor's theorem its value is (x - at)^order / order! times `leading` at a point between
    the two, which lies in the box if the zero does.
    """
    low, high = box[zero.name]
    if not low <= zero.at <= high or (zero.order % 2 and low < zero.at < high):
        return False
    sign = -1 if zero.order % 2 and zero.at == high else 1
    return _enclosure(zero.leading, box) * sign > 0


def _ball(low: fmpq, high: fmpq) -> arb:
    return arb(low).union(arb(high))


def _centre(box: Box) -> RealPoint:
    return RealPoint({x: (low + high) / 2 for x, (low, high) in box.items()})


def _halves(box: Box, start: Box) -> list[Box]:
    name = max(box, key=lambda x: (box[x][1] - box[x][0]) / (start[x][1] - start[x][0]))
    low, high = box[name]
    cut = (low + high) / 2
    return [{**box, name: (low, cut)}, {**box, name: (cut, high)}]


def _enclosure(f: Form, box: Box) -> arb:
    """Taylor's theorem about the centre, with the remainder bounded over the whole box."""
    balls = {x: _ball(*interval) for x, interval in box.items()}
    centre, whole = _centre(box), RealPoint(balls)
    offsets = {x: balls[x] - centre.values[x] for x in f.variables}
    if not whole(f).is_finite():
        return arb.nan()
    if len(offsets) != 1:
        slopes = (whole(derivative(f, x)) * offsets[x] for x in sorted(offsets))
        return sum(slopes, centre(f))
    ((name, offset),) = offsets.items()
    try:
        near, remainder = (_series(f, arb(x), {}) for x in (centre.values[name], balls[name]))
    except Stalled:
        return arb.nan()
    terms = [near[n] * power(offset, n) for n in range(1, _ORDER)]
    return sum(terms, near[0] + remainder[_ORDER] * power(offset, _ORDER))


def _series(f: Form, x: arb, known: dict[FormAtom, arb_series]) -> arb_series:
    """The Taylor coefficients of a function of one variable, at every point of the ball."""
    if not f.bottom.is_one():
        below = _series(f.denominator, x, known)
        if below[0].contains(0):
            raise Stalled("a denominator may vanish")
        return _series(f.numerator, x, known) * below.inv()
    known |= {atom: _atom_series(atom, x, known) for atom in f.atoms if atom not in known}
    # Powers as repeated factors, since a series is not a ball.
    terms = ((c, [(a, 1) for a, n in powers for _ in range(n)]) for c, powers in f.monomials)
    result = polynomial_at(terms, known.__getitem__) + arb_series([0], prec=_ORDER + 1)
    if result.prec <= _ORDER:
        raise Stalled("Arb's series are capped too short")
    return result


def _atom_series(atom: FormAtom, x: arb, known: dict[FormAtom, arb_series]) -> arb_series:
    if atom.kind in ("variable", "pi"):
        return arb_series([x, 1] if atom.variables else [arb.pi()], prec=_ORDER + 1)
    u = _series(atom.arg, x, known)
    if not u[0].is_finite() or (atom.kind in ("log", "root") and not u[0] > 0):
        raise Stalled("a function may be undefined")
    if atom.kind in ("root", "exp"):
        return ((u.log() if atom.kind == "root" else u) * arb(fmpq(1, atom.index))).exp()
    if not hasattr(u, atom.kind):
        raise Stalled(f"Arb has no series for {atom.kind}")
    return getattr(u, atom.kind)()


def _ranges(prover: Prover, f: Form, region: Region) -> dict[str, Span]:
    """Closed ranges that hold each variable throughout the region."""
    names = sorted(f.variables.union(*(g.variables for g in region)))
    lows: dict[str, fmpq] = {}
    highs: dict[str, fmpq] = {}
    bounds = [
        (x, *found)
        for g in region
        for x in sorted(g.variables)
        if (found := threshold(g, x, prover.signs(region)))
    ]
    for _ in names:
        for x, direction, bound in bounds:
            if all(y in lows and y in highs for y in bound.variables):
                box = RealPoint({y: _ball(lows[y], highs[y]) for y in bound.variables})
                exact = bound.rational
                if interval := (ends(box(bound)) if exact is None else (exact, exact)):
                    known, pick = (lows, max) if direction > 0 else (highs, min)
                    known[x] = pick(interval[direction < 0], known.get(x, interval[direction < 0]))
    for x in names if len(bounds) < sum(len(g.variables) for g in region) else ():
        for known, sign in ((lows, -1), (highs, 1)):
            if x not in known and (end := _guessed_end(prover, x, sign, region)) is not None:
                known[x] = end
    if any(lows[x] >= highs[x] for x in lows.keys() & highs.keys()):
        raise Stalled("the region is empty")
    return {x: (lows.get(x), highs.get(x)) for x in names}


def _guessed_end(prover: Prover, name: str, sign: int, region: Region) -> fmpq | None:
    """A bound a little beyond the samples, if it can be proved."""
    values = [point.values[name] * sign for point in prover.samples(region)]
    for margin in (fmpq(1, 16), 2) if values else ():
        step = (max(values) - min(values) or 1) * margin
        end = simplest_between(max(values) + step, max(values) + 2 * step)
        if prover.nonnegative(number(end) - variable(name) * sign, region, 0):
            return end * sign
    return None


def cuts(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Split at an exact zero, or split off the ends of a range, where boxes cannot reach."""
    if not f.size[0] or depth < 1:
        return None
    for name in sorted(f.variables):
        if zeros := exact_zeros(prover, f, name, region):
            return prover.by_cases(f, region, [variable(name) - zeros[0]], depth)
    return _cut_ends(prover, f, region, depth)


def ends_first(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Leave the middle of a range that is not yet cut to boxes, and only its ends to calculus."""
    is_whole = f.size[0] > 1 and len(linked(f, region)) <= 2
    return _cut_ends(prover, f, region, depth + 1) if is_whole and depth > 2 else None


def _cut_ends(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    if len(f.variables) != 1 or depth < 2:
        return None
    (name,) = f.variables
    low, high = _ranges(prover, f, tuple(linked(f, region)))[name]
    points = _cut_points(f, name, low, high)
    boundaries = [variable(name) - number(point) for point in points]
    return prover.by_cases(f, region, boundaries, depth) if boundaries else None


def _cut_points(f: Form, name: str, low: fmpq | None, high: fmpq | None) -> Sequence[fmpq]:
    if low is None and high is None:
        return [fmpq(0)]
    points = []
    for end, other, inward in ((low, high, 1), (high, low, -1)):
        if end is None and other is not None:
            points.append(fmpq((other - inward * (4 + 8 * abs(other))).floor()))
        elif end is not None and not RealPoint({name: end})(f) > fmpq(1, 2**200):
            step = inward * (1 if other is None else min(abs(other - end) / 8, fmpq(1)))
            points.append(simplest_between(*sorted([end + step * fmpq(1, 2), end + step])))
    return points
