"""Exact points at which a property fails, shown by ball arithmetic."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, product

from flint import arb, arb_mat

from pbverify.algebra.balls import Ball
from pbverify.algebra.limits import Undefined
from pbverify.geometry.mirrors import mirror_of
from pbverify.precision import working_precision
from pbverify.rules.domain import requirements
from pbverify.rules.expr import ZERO
from pbverify.rules.printing import printed_size, show
from pbverify.rules.rule import Rule
from pbverify.symbolic.counterexamples import CounterexampleSearch, TrialPoint
from pbverify.symbolic.diagnosis import decimal, describe_point, digits_to_differ

# What fails, in a sentence, and the values that show it.
Finding = tuple[str, dict[str, str]]

_MAX_QUOTED_SIZE = 40


def find_counterexample(rule: Rule, property: str, quadratic: bool) -> Finding | None:
    search = CounterexampleSearch(rule, ZERO, "quadratic" if quadratic else "general")
    of_jacobian = {"volume_preserving": _volume, "symplectic": _form, "conformal": _form}
    test = of_jacobian.get(property, _round_trip)
    undefined, is_ever_defined = None, False
    for point in _points(search):
        with working_precision(search.bits):
            try:
                if found := test(point, property):
                    return found[0], describe_point(search, point) | found[1]
                is_ever_defined = True
            except Undefined:
                if not undefined and test is _round_trip and (why := _no_way_back(point, property)):
                    undefined = why, describe_point(search, point)
    # A proof is about the points at which the step back is defined, provided that there are some.
    return None if is_ever_defined else undefined


def _points(search: CounterexampleSearch) -> Iterator[TrialPoint]:
    """Plain ones in low dimensions first, since they are the easiest to check by hand."""
    bold = (search.points([1, 2, 3] * 8, boldness) for boldness in (0.2, 0.5, 0.8, 1.0))
    return chain(search.points([1] * 3 + [2] * 6 + [3] * 3), *bold, search.points([4, 5, 6]))


def _volume(point: TrialPoint, _: str) -> Finding | None:
    J = point.jacobian()
    if point.rule.flow:
        return _differing("The divergence", J.trace(), arb(0))
    return _differing("|det J|", abs(J.det()), arb(1))


def _form(point: TrialPoint, property: str) -> Finding | None:
    """Swapping the two vectors changes only the sign of Omega, so their order does not matter."""
    J, flow = point.jacobian(), point.rule.flow
    d = J.nrows() // 2
    omega = arb_mat([[(j == i + d) - (i == j + d) for j in range(2 * d)] for i in range(2 * d)])
    pulled = J.transpose() * omega + omega * J if flow else J.transpose() * omega * J
    factor = pulled[0, d] if property == "conformal" else arb(not flow)
    matrix = "J' Omega + Omega J" if flow else "J' Omega J"
    for i, j in product(range(2 * d), repeat=2):
        what = f"Entry ({i + 1}, {j + 1}) of {matrix}"
        if found := _differing(what, pulled[i, j], factor * omega[i, j]):
            order = f" J is in the order {', '.join(point.rule.state)}."
            return found[0] + order, found[1]
    return None


def _round_trip(point: TrialPoint, property: str) -> Finding | None:
    rule, evaluate = point.rule, point.evaluator()
    mirror = mirror_of(rule, property)
    back, expected = mirror.round_trip(rule)
    change = f"{min(mirror.flipped, default='eta')} negated"
    for v in rule.state:
        what = f"d{v}/dt with {change}" if rule.flow else f"{v} after a second step with {change}"
        pairs = zip(evaluate(back[v]).entries, evaluate(expected[v]).entries, strict=True)
        for i, pair in enumerate(pairs):
            if found := _differing(f"Entry {i + 1} of {what}", *pair):
                return found
    return None


def _no_way_back(point: TrialPoint, property: str) -> str | None:
    rule = point.rule
    for needed in requirements(*mirror_of(rule, property).round_trip(rule)[0].values()):
        with suppress(Undefined):
            if any(holds.is_zero() for holds in point.evaluator()(needed).entries):
                is_short = printed_size(needed, rule) < _MAX_QUOTED_SIZE
                why = f", since it needs {show(needed, rule)}" if is_short else ""
                return f"At this point the step back is not defined{why}."
    return None


def _differing(what: str, found: Ball, required: Ball) -> Finding | None:
    if not (found < required or found > required):  # each must hold for the whole of both balls
        return None
    a, b = (decimal(x, digits_to_differ(found, required)) for x in (found, required))
    values = {"true value": a, "claimed value": b}
    return f"{what} is {a} at this point, and would have to be {b}.", values
