"""When two sides count as equal or as different, and what the checker then says."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pbverify.check.arithmetic import MAX_BITS, Array, is_defined, mp, precision
from pbverify.check.point import Point
from pbverify.check.sampling import Sampler
from pbverify.rules.domain import switches
from pbverify.rules.expr import DIMENSION, Expr, node, nodes, number

BITS = 192
_DIGITS = 36
_ATTEMPTS = 16  # in each dimension
_SEARCHES = 16  # for branches that no point has taken yet

Sides = Callable[[Point], tuple[Array, Array]]


@dataclass(frozen=True)
class Opinion:
    """Only "agrees" is a pass, and only "disagrees" is an alarm."""

    status: Literal["agrees", "disagrees", "unchecked"]
    finding: str  # a sentence
    # A stronger sentence, if a proof is found. SymPy is slow to load, so it is tried on demand.
    proof: Callable[[], str | None] | None = field(default=None, compare=False)

    @cached_property
    def reason(self) -> str:
        return (self.proof and self.proof()) or self.finding


def unchecked(what: str, why: object) -> Opinion:
    return Opinion("unchecked", f"The checker could not test {what}: {why}.")


def compare(
    point: Point, sides: Sides, exprs: Sequence[Expr], digits: int = _DIGITS
) -> bool | str | None:
    """True if the sides are equal, how they differ if they do, and None if that is in doubt.

    They differ only if each keeps its value when the precision is doubled, from one that can hold
    the largest and the smallest number met in the step and in `exprs`.
    """

    def at(bits: int) -> tuple[Array, Array]:
        with precision(bits):
            left, right = sides(point.solved())
            return left.ravel(), right.ravel()

    def apart(left: Array, right: Array) -> list[tuple[Any, Any]]:
        tolerance = mp.mpf(10) ** -digits
        pairs = zip(left, right, strict=True)
        return [(a, b) for a, b in pairs if not _is_close(a, b, tolerance)]

    bits = BITS + 4 * (digits - _DIGITS)
    with precision(bits):
        point = point.solved()  # a good guess for the higher precisions, too
        first = at(bits)
        if not all(map(is_defined, first)):
            return None
        if not apart(*first):
            return True
        met = point.everything(*point.step.updates, *exprs).values()
        extent = max(abs(mp.mag(x)) for value in met for x in value.flat if x and mp.isfinite(x))
        bits = 2 * bits + 4 * extent
        if bits > MAX_BITS // 2:
            return None
        coarse, fine = at(bits), at(2 * bits + 1)
        if any(map(apart, coarse, fine)):
            return None
        if not (pairs := apart(*fine)):
            return True
        a, b = pairs[0]
        return f"{mp.nstr(a, 12)} against {mp.nstr(b, 12)}, a difference of {mp.nstr(a - b, 3)}"


def _is_close(a: Any, b: Any, tolerance: Any) -> bool:
    return a == b or abs(a - b) < tolerance * max(1, min(abs(a), abs(b)))


def survey(
    what: str,
    sampler: Sampler,
    sides: Sides,
    exprs: Sequence[Expr],
    dimensions: Sequence[int] = (1, 2, 3),
) -> Opinion:
    """Compare the sides in several dimensions, and on each branch that a search can reach."""
    step, agreed, taken = sampler.step, set[int](), set[tuple[Any, ...]]()
    tests = [a - b for a, b in (switch.args for switch in switches(*step.updates, *exprs))]

    def branches(point: Point) -> set[tuple[Any, ...]]:
        """For each coordinate, the side of every switch that it is on."""
        values = point.solved().everything(*tests) if tests else {}
        signs = ([(x > 0) - (x < 0) for x in np.resize(values[t], point.d)] for t in tests)
        return set(zip(*signs, strict=True))

    def points() -> Iterator[Point | None]:
        spare = (4, 6, 7, 11, 12) if DIMENSION in nodes(*step.assumptions) else ()
        for d in (*dimensions, *spare):
            is_worthwhile = len(agreed) < 2 if d in spare else d < 3 or agreed
            for attempt in range(_ATTEMPTS if is_worthwhile else 0):
                yield (point := sampler.draw(d, boldness=attempt / _ATTEMPTS))
                if d in agreed or (point is None and attempt > 2):
                    break
        for attempt in range(_SEARCHES if tests and agreed else 0):
            point = sampler.draw(2, boldness=attempt % 3 * 0.4)
            yield point if point and not branches(point) <= taken else None
        for index, test in enumerate(tests[:_SEARCHES] if agreed and not step.implicit else ()):
            if len(sides_taken := {signs[index] for signs in taken}) == 1:
                yield sampler.draw(2, 0, node("!=", node("sign", test), number(*sides_taken)))

    try:
        with precision(BITS):
            for point in filter(None, points()):
                outcome = compare(point, sides, exprs)
                if isinstance(outcome, str):
                    reason = f"The checker disagrees with {what}: at d = {point.d}, {outcome}."
                    return Opinion("disagrees", reason)
                if outcome:
                    agreed.add(point.d)
                    taken |= branches(point)
    except NotImplementedError as missing:
        return unchecked(what, missing)
    if len(agreed) < 2:
        return unchecked(what, "it found too few points at which both sides have a stable value")
    listed = ", ".join(map(str, sorted(agreed)))
    return Opinion("agrees", f"The checker tested {what} to {_DIGITS} digits at d = {listed}.")
