"""The main tactic: divide by a coefficient, differentiate, and follow the slope to a boundary.

If g never rises as x moves from a point to an end of its range, then g at the point is at least
its limit there, which has one variable fewer. Dividing first by the coefficient of a logarithm
leaves a derivative without that logarithm.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations

from flint import fmpq

from pbverify.algebra.balls import side
from pbverify.algebra.limits import Stalled
from pbverify.inequalities.balls import RealPoint, simplest_between
from pbverify.inequalities.forms import ONE, PI, ZERO, Form, applied, number, of, product, variable
from pbverify.inequalities.functions import NoValue, derivative, exp, is_odd, log, substitute
from pbverify.inequalities.limits import Parameters, limit
from pbverify.inequalities.proofs import Proof, by, case_split, every
from pbverify.inequalities.prover import SIDE_DEPTH, Prover, including, is_affine
from pbverify.inequalities.sampling import Region
from pbverify.inequalities.solving import solved_for, threshold

MAX_TERMS = 500
_LOG_2 = applied("log", number(2))


@dataclass(frozen=True)
class _Plan:
    name: str
    divisor: Form
    slope: Form  # of f/divisor


def monotone(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    plans = sorted(_plans(prover, f), key=lambda plan: _difficulty(prover, plan, region))
    for plan in plans[: 3 + depth // 2]:
        if proof := prover.attempt(partial(_carry_out, prover, f, plan, region, depth)):
            return proof
    return None


def _carry_out(prover: Prover, f: Form, plan: _Plan, region: Region, depth: int) -> Proof | None:
    boundaries = prover.unsettled(plan.divisor, region)
    pieces = prover.pieces(region, boundaries)
    return every(case_split(boundaries), (_follow(prover, f, plan, p, depth) for p in pieces))


def _plans(prover: Prover, f: Form) -> Iterator[_Plan]:
    if len(f.top) > MAX_TERMS:
        return
    ends = [ONE]
    for atom in f.atoms:
        if atom.variables:
            parts = f.coefficients(atom)
            ends += [parts[n] * of(atom) ** n for n in (max(parts), min(parts)) if f.size[0]]
            ends += [parts[max(parts)], of(atom)] if len(parts) > 2 else [parts[max(parts)]]
    for name in sorted(f.variables):
        divisors = (
            product(base**n for base, n in end.factors[1] if name in base.variables) for end in ends
        )
        for divisor in dict.fromkeys(divisors):
            if any(sum(a.kind == "log" for a in b.atoms) > 1 for b, _ in divisor.factors[1]):
                continue  # its sign would be as hard to find as that of f
            prover.spend(1 + len(f.top) * len(divisor.top) // 10)
            try:
                yield _Plan(name, divisor, derivative(f / divisor, name))
            except Stalled:
                continue


def _difficulty(prover: Prover, plan: _Plan, region: Region) -> tuple[int, int, int]:
    """Mostly, how many functions of the variable remain in the slope's hardest factor."""
    factors = [base for base, n in plan.slope.numerator.factors[1] if n % 2 and len(base.top) > 1]
    hardest = max((_weight(base, plan.name) for base in factors), default=0)
    turns = sum(len(prover.seen(g, region)) == 2 for g in (plan.slope, plan.divisor))
    logs = any(len(base.top) > 1 and base.size[0] for base, _ in plan.divisor.factors[1])
    return hardest + turns + logs, sum(len(base.top) for base in factors), len(plan.divisor.top)


def _weight(g: Form, name: str) -> int:
    functions = [atom for atom in g.all_atoms if atom.rank < 0 and atom.variables]
    own = sum(name in atom.variables for atom in functions)
    return 2 * own + (len(g.variables) if functions else 0)


def _follow(prover: Prover, f: Form, plan: _Plan, region: Region, depth: int) -> Proof | None:
    """Prove f >= 0 on a region where the divisor has one sign."""
    if not (sign := prover.sign(plan.divisor, region)):
        return None
    g, slope = f / plan.divisor * sign, plan.slope * sign
    if len(prover.seen(slope, region)) < 2:
        return _descend(prover, g, plan.name, slope, region, depth)
    boundaries = [
        boundary
        for base, n in slope.factors[1]
        if n % 2 and len(prover.seen(base, region)) == 2
        for boundary in _turning_boundaries(prover, base, f, plan.name, region)
    ]
    if not 0 < len(boundaries) <= 3:
        return None
    pieces = list(prover.pieces(region, boundaries))
    if any(len(prover.seen(slope, piece)) == 2 for piece in pieces):
        return None
    proofs = (_descend(prover, g, plan.name, slope, piece, depth) for piece in pieces)
    return every(case_split(boundaries), proofs)


def _turning_boundaries(prover: Prover, h: Form, f: Form, name: str, region: Region) -> list[Form]:
    """Where the factor `h` of the slope of `f` seems to be 0. A bad guess only wastes time."""
    x, sign = variable(name), prover.signs(region)
    if name not in h.variables:
        return [h]
    if found := threshold(h, name, sign):
        return [x - found[1]]
    bends = list(_bends(prover, f, name, region))
    if guesses := exact_zeros(prover, h, name, region, bends):
        guesses += bends if set(bends) & set(guesses) else []
        return [x - guess for guess in dict.fromkeys(guesses)]
    if h.depending_on(name) == list(x.atoms):
        parts = h.coefficients(x.atoms[0])
        if max(parts) == 2:
            roots = (solved_for(h, name) or [])[:2]
            boundaries = [x - substitute(root, {}, sign) for _, root in roots]
            if boundaries and all(prover.is_analytic(boundary, region) for boundary in boundaries):
                return [
                    boundary for boundary in boundaries if len(prover.seen(boundary, region)) == 2
                ]
    return [h]


def _bends(prover: Prover, f: Form, name: str, region: Region) -> Iterator[Form]:
    """The x at which the terms of a log(a + b*exp(x)) balance, and the mirror image of 0 in it."""
    (growing,) = exp(variable(name)).atoms
    for u in (atom.arg for atom in f.atoms if atom.kind == "log"):
        parts = u.coefficients(growing) if u.depending_on(name) == [growing] else {}
        if set(parts) == {0, 1} and prover.sign(ratio := parts[0] / parts[1], region, 0) == 1:
            yield from (log(ratio, prover.signs(region)) * k for k in (1, 2))


def exact_zeros(
    prover: Prover, h: Form, name: str, region: Region, hints: Iterable[Form] = ()
) -> list[Form]:
    """Simple values of the variable, within the region, at which `h` seems to vanish."""
    x = variable(name)
    guesses = [ZERO, ONE, -ONE, ONE / 2, ONE * 2, PI / 2, -PI / 2, PI, exp(ONE), exp(-ONE)]
    guesses += [_LOG_2, -_LOG_2, *hints]
    for values in prover.suspects[-2:] if len(h.variables) == 1 else ():
        near = values.get(name, fmpq(0))
        guesses.append(number(simplest_between(near - fmpq(1, 10**6), near + fmpq(1, 10**6))))
    guesses += [
        variable(other) * sign for other in sorted(h.variables - {name}) for sign in (1, -1)
    ]
    logs = [atom.arg for atom in h.all_atoms if atom.kind == "log"]
    levels = [u - 1 for u in logs] + [u - v for u, v in combinations(logs, 2)]
    levels += [atom.arg for atom in h.all_atoms if atom.kind == "exp" or is_odd(atom.kind)]
    for level in levels:
        for base, _ in level.factors[1]:
            if base.depending_on(name) == list(x.atoms):
                parts = base.coefficients(x.atoms[0])
                guesses += [-parts.get(0, ZERO) / parts[1]] if max(parts) == 1 else []
    points = prover.samples(region)[:4]

    def vanishes(guess: Form) -> bool:
        values = [RealPoint({**point.values, name: point(guess)})(h) for point in points]
        return any(v.is_finite() for v in values) and not any(side(v) for v in values)

    return [
        guess
        for guess in dict.fromkeys(guesses)
        if vanishes(guess) and len(prover.seen(x - guess, region)) == 2
    ]


def plane_in(prover: Prover, h: Form, region: Region) -> Form | None:
    """A plane on which `h` seems to be 0. Any may cut a region, so a guess is safe."""
    for name in sorted(h.variables):
        for guess in exact_zeros(prover, h, name, region):
            plane = variable(name) - guess
            if plane.bottom.is_one() and is_affine(plane):
                return plane.factors[1][0][0]
    return None


def _descend(
    prover: Prover, g: Form, name: str, slope: Form, region: Region, depth: int
) -> Proof | None:
    for sign in (1, -1):
        if -sign in prover.seen(slope, region):
            continue
        path, stops, far, kept = _path(prover, name, sign, region, slope * sign)
        if -sign in prover.seen(slope, path) or not prover.is_analytic(g, path):
            continue
        base = tuple(h for h in path if name not in h.variables)
        ends = []
        for end, part in _nearest(prover, stops, far, sign, base):
            known = _parameters(prover, part)
            for h in kept:  # it only grows along the path, so its limit is positive
                part = _restrict_to_limit(prover, part, h, name, end, sign)
            ends.append((end, limit(g, name, end, sign, known)[0], part))
        false = [goal for goal in ends if -1 in prover.seen(*goal[1:])]
        for goal in false:  # for the suspects that it leaves
            _at_end(prover, name, sign, *goal, depth)
        if false or not (rising := prover.nonnegative(slope * sign, path, depth)):
            continue
        proofs = (_at_end(prover, name, sign, *goal, depth) for goal in ends)
        if proof := every(_monotonicity(g, name, slope, sign, ends) + rising, proofs):
            # Where the slope is not 0 on all of the path, g exceeds its limit.
            boundaries = [w for w in rising.boundaries if not _is_crossed(prover, w, name, path)]
            return Proof(proof.steps, tuple(boundaries))
    return None


def _monotonicity(
    g: Form, name: str, slope: Form, sign: int, ends: list[tuple[Form | None, Form, Region]]
) -> Proof:
    far, moves = ("-infinity", "falls") if sign > 0 else ("infinity", "rises")
    limits = (
        f"as {name} {moves} to {far if end is None else end}, which has the sign of {value}"
        for end, value, _ in ends
    )
    sentence = (
        f"It has the sign of {g}, whose derivative in {name} is {slope}. That is never "
        f"{'negative' if sign > 0 else 'positive'}, so look at the limit {', or '.join(limits)}."
    )
    return by(f"monotonicity in {name}", sentence)


def _at_end(
    prover: Prover, name: str, sign: int, end: Form | None, value: Form, part: Region, depth: int
) -> Proof | None:
    """Prove that a limit is not negative. Where it is, a counterexample may lie near the end."""
    since = len(prover.suspects)
    if (proof := prover.nonnegative(value, part, depth + 1)) is None:
        prover.suspect(value, part)
        if end is not None:
            prover.lift(since, name, end, sign)
    return proof


def _path(
    prover: Prover, name: str, sign: int, region: Region, rise: Form
) -> tuple[Region, list[Form], list[Form], list[Form]]:
    """A region that holds each point and all the way from it to the nearest of some bounds.

    The variable falls if `sign` is 1. Returns the region, the bounds ahead, the bounds behind,
    and the other constraints that were kept because they grow on the way. The rest are dropped.
    """
    path = tuple(h for h in region if name not in h.variables)
    stops: list[Form] = []
    far: list[Form] = []
    loose = []

    def signs(u: Form) -> int | None:
        nonlocal path
        if name in u.variables:
            return prover.sign(u, path)
        # A sign that does not depend on the variable carries from the point to its whole path.
        if (known := prover.sign(u, region)) and u.variables and not prover.sign(u, path, 0):
            path = prover.restrict(path, u * known)
        return known

    for h in region:
        if name not in h.variables:
            continue
        if found := threshold(h, name, signs):
            direction, bound = found
            (stops if direction == sign else far).append(bound)
            if not prover.is_analytic(h, path):
                path = prover.restrict(path, (variable(name) - bound) * direction)
            if prover.is_analytic(h, path):
                path = including(path, h)
        else:
            loose.append(h)
    kept = []
    for h in loose:
        # It stays positive if a positive multiple of it grows, as a concave function's slope does.
        is_factor = any(base in (h, -h) for base, n in rise.factors[1] if n == 1)
        for scale in dict.fromkeys([ONE, rise / h if is_factor else ONE]):
            growth = derivative(h * scale, name) * -sign
            if (
                all(prover.is_analytic(u, path) for u in (h, scale))
                and prover.sign(scale, path) == 1
                and prover.nonnegative(growth, path, SIDE_DEPTH)
            ):
                path = including(path, h)
                kept.append(h * scale)
                break
    return path, list(dict.fromkeys(stops)), far, kept


def _nearest(
    prover: Prover, stops: list[Form], far: list[Form], sign: int, base: Region
) -> Iterator[tuple[Form | None, Region]]:
    """Each bound ahead, with the values of the other variables for which it is met first."""
    if not stops:
        yield None, base
    for stop in stops:
        part = base
        for bound in far:
            part = prover.restrict(part, (bound - stop) * sign) if bound != stop else (-ONE,)
        for rival in stops:
            if rival != stop:
                if not prover.is_thin(stop - rival, part):
                    raise Stalled("two bounds may coincide")
                part = prover.restrict(part, (stop - rival) * sign)
        if not prover.is_empty(part):
            yield stop, part


def _restrict_to_limit(
    prover: Prover, part: Region, h: Form, name: str, end: Form | None, sign: int
) -> Region:
    try:
        value, infinite = limit(h, name, end, sign, _parameters(prover, part))
    except (Stalled, NoValue):
        return part
    return part if infinite or value == ZERO else prover.restrict(part, value)


def _parameters(prover: Prover, region: Region) -> Parameters:
    def generic_sign(c: Form) -> int | None:
        found = prover.semidefinite(c, region, SIDE_DEPTH)
        return found[0] if found and prover.is_thin(c, region) else None

    return Parameters(
        prover.signs(region), generic_sign, lambda c: prover.is_thin(c, region), prover.spend
    )


def _is_crossed(prover: Prover, boundary: Form, name: str, region: Region) -> bool:
    """Whether the boundary holds no segment along which only this variable changes."""
    if boundary.variables <= {name}:
        return prover.is_thin(boundary, region)
    atoms = boundary.depending_on(name)
    return atoms == list(variable(name).atoms) and any(
        part.rational is not None for part in boundary.coefficients(atoms[0]).values()
    )
