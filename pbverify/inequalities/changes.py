"""Tactics that change a variable, to remove a function or another variable."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

from pbverify.algebra.balls import side
from pbverify.algebra.limits import Stalled
from pbverify.inequalities.balls import RealPoint
from pbverify.inequalities.forms import ONE, Form, applied, of, product, variable
from pbverify.inequalities.functions import (
    NoValue,
    SignOf,
    derivative,
    exp,
    root,
    substitute,
)
from pbverify.inequalities.proofs import Proof, by
from pbverify.inequalities.prover import SIDE_DEPTH, Prover, including, linked
from pbverify.inequalities.sampling import Region


@dataclass(frozen=True)
class _Change:
    """The variable takes the value of `new`, and `old` then gives back what it was.

    That must hold, and `new` be positive if `positive` says so, wherever the goal is defined.
    """

    name: str
    old: Form
    new: Form
    positive: bool
    label: str


def remove_root(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Take the root of a linear function of x as the new x."""
    roots = [atom for atom in f.all_atoms if atom.kind == "root"]
    surd = product(atom.arg for atom in roots if atom.index == 2 and atom.arg.rational is not None)
    for atom in (atom for atom in reversed(roots) if atom.arg.bottom.is_one()):
        for name in sorted(atom.variables):
            x = variable(name)
            slope = derivative(atom.arg, name)
            if slope.rational and atom.arg.depending_on(name) == list(x.atoms):
                # The scale can cancel a constant root, as in sqrt(2*x).
                scale = surd if atom.index == 2 else ONE
                old = x + (scale * x**atom.index - atom.arg) / slope
                new = root(atom.arg / scale, atom.index, prover.signs(region))
                return _changing(prover, f, region, depth, _Change(name, old, new, True, "a root"))
    return None


def fewer_variables(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Use a symmetry, as when only x/y matters, or unwrap a variable from its one function."""
    if f.size[0] < 2 or depth < SIDE_DEPTH:
        return None
    for change, (functions, names) in _trials(prover, f, region):
        if names < len(f.variables) or (names == 1 and functions < f.size[0]):
            return _changing(prover, f, region, depth + 1, change)
    return None


def fewer_functions(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Change a variable so that a function cancels, as log(y) does in log(x*y) - log(y)."""
    if f.size[0] < 2 or len(f.variables) < 2 or depth < SIDE_DEPTH:
        return None
    for change, (functions, _) in sorted(_trials(prover, f, region), key=lambda t: t[1])[:1]:
        if functions < f.size[0]:
            return _changing(prover, f, region, depth + 1, change)
    return None


def _trials(prover: Prover, f: Form, region: Region) -> Iterator[tuple[_Change, tuple[int, int]]]:
    """Changes, each with about how many functions and variables it leaves in the hardest factor."""
    if len(f.variables) > 3 or len(f.top) > 40 or any(g.size[0] > 1 for g in linked(f, region)):
        return
    for point in prover.samples(region)[:1]:
        for change in _changes(prover, f, region):
            prover.spend(1 + len(f.top) // 8)
            moved = RealPoint({**point.values, change.name: point(change.new)})
            try:
                g = substitute(f, {change.name: change.old}, _signs_at(moved))
            except (Stalled, NoValue):
                continue
            sums = [base for base, _ in g.factors[1] if len(base.top) > 1]
            yield change, max(((h.size[0], len(h.variables)) for h in sums), default=(0, 0))


def _signs_at(point: RealPoint) -> SignOf:
    return lambda u: side(point(u))


def _changes(prover: Prover, f: Form, region: Region) -> Iterator[_Change]:
    for name in sorted(f.variables):
        x = variable(name)
        log = applied("log", x)
        if log.atom in f.all_atoms:  # and so x > 0
            yield _Change(name, exp(x), log, False, log.text)
        for atom in f.all_atoms:
            if atom.kind == "exp" and atom.arg == x:
                yield _Change(name, log * atom.index, of(atom), True, atom.text)
    for name, other in permutations(sorted(f.variables), 2):
        x, y = variable(name), variable(other)
        pairs = [(x + y, x - y), (x - y, x + y)]
        if prover.sign(y, region, 0):
            pairs += [(x * y, x / y), (x / y, x * y)]
        yield from (_Change(name, old, new, False, new.text) for old, new in pairs)


def _changing(prover: Prover, f: Form, region: Region, depth: int, change: _Change) -> Proof | None:
    """Each point of the region moves to one of `image`, where the new goal has the value of `f`."""
    name, old = change.name, {change.name: change.old}
    image = tuple(g for g in region if name not in g.variables)
    if change.positive:
        image = including(image, variable(name))
    for g in region:
        if name in g.variables:
            image = prover.restrict(image, substitute(g, old, prover.signs(image)))
    # A sign that is implied is easier to use if stated.
    for x in map(variable, sorted(f.variables)):
        if not change.positive and (sign := prover.sign(x, image, 0)):
            image = including(image, x * sign)
    since = len(prover.suspects)
    proof = prover.nonnegative(substitute(f, old, prover.signs(image)), image, depth)
    if proof is None:
        prover.lift(since, name, change.old)
        return None
    boundaries = (
        substitute(boundary, {name: change.new}, lambda _: None) for boundary in proof.boundaries
    )
    sentence = f"Take {change.new} as the new {name}, so that the old {name} is {change.old}."
    return (by(f"{change.label} as the new {name}", sentence) + proof).strict_off(boundaries)
