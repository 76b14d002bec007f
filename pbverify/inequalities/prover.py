"""The search for a proof that an expression is not negative on an open region.

Every statement here is about the points of the region where the expression is defined. There it
is continuous, so a nowhere dense set may be ignored in showing f >= 0. A proof lists the
expressions whose zeros it ignored, as its `boundaries`: only there can f > 0 fail.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from random import Random

from flint import fmpq

from pbverify.algebra.balls import middle, side
from pbverify.algebra.limits import Stalled
from pbverify.algebra.splitting import Splitter
from pbverify.inequalities.balls import RealPoint, constant_sign, simplest_between
from pbverify.inequalities.forms import ONE, ZERO, Form, product
from pbverify.inequalities.functions import NoValue, SignOf
from pbverify.inequalities.proofs import Proof, ProofStep, by, case_split, every
from pbverify.inequalities.relaxation import Relaxation
from pbverify.inequalities.sampling import Region, Values, draws, inside

SIDE_DEPTH = 2  # for the signs that a step needs on the way
SAMPLES = 20
_PETTY = 400  # a budget too small to divide


class OutOfWork(Exception):
    """The budget of steps is spent."""


# A tactic gets an irreducible polynomial in atoms, and the depth left for its subgoals.
Tactic = Callable[["Prover", Form, Region, int], Proof | None]


@dataclass(frozen=True)
class Strategy:
    direct: Sequence[Tactic]  # which need no depth, and are tried on a goal once
    recursive: Sequence[Tactic]
    plane: Callable[["Prover", Form, Region], Form | None]  # on which a factor changes sign
    share: float  # of the remaining budget that one of several alternatives may spend


class Prover:
    def __init__(self, names: Sequence[str], strategy: Strategy) -> None:
        self.names, self.strategy = names, strategy
        self.budget = 0
        self.suspects: list[Values] = []  # points at which a subgoal turned out to be false
        self._samples: dict[Region, list[RealPoint]] = {}
        self._empty: dict[Region, bool] = {}
        self._proofs: dict[tuple[Form, Region], Proof] = {}
        self._failed: dict[tuple[Form, Region], int] = {}
        self._signs: dict[tuple[Form, Region, int], int | None] = {}
        self._seen: dict[tuple[Form, Region], set[int]] = {}

    def adopt(self, strategy: Strategy) -> None:
        """Keep what was proved, and forget what failed."""
        self.strategy = strategy
        self._failed.clear()
        self._signs = {key: sign for key, sign in self._signs.items() if sign}
        self._empty = {region: True for region, empty in self._empty.items() if empty}

    def spend(self, work: int) -> None:
        self.budget -= work
        if self.budget < 0:
            raise OutOfWork

    def attempt(self, search: Callable[[], Proof | None]) -> Proof | None:
        """Try one of several ways, on a share of the budget so that the others get their turn."""
        reserve = int(max(self.budget - _PETTY, 0) * (1 - self.strategy.share))
        self.budget -= reserve
        try:
            return search()
        except (OutOfWork, Stalled, NoValue, RecursionError):
            return None
        finally:
            self.budget += reserve

    def samples(self, region: Region) -> list[RealPoint]:
        if region not in self._samples:
            self.spend(10)
            wider = [p for g in region for p in self._samples.get(without(region, g), ())]
            known = [p for p in dict.fromkeys(wider) if all(p(g) > 0 for g in region)]
            names = sorted(set(self.names).union(*(g.variables for g in region)))
            fresh = draws(region, names, Random(len(region)), 2 * SAMPLES)
            points = chain(known[: 2 * SAMPLES // 3], fresh)
            self._samples[region] = list(islice(points, SAMPLES))
        return self._samples[region]

    def add_sample(self, region: Region, values: Values) -> None:
        values = dict.fromkeys(self.names, fmpq(0)) | dict(values)
        self.suspects.append(values)
        if point := inside(region, values):
            self.samples(region).append(point)
            self._seen = {key: signs for key, signs in self._seen.items() if key[1] != region}

    def suspect(self, f: Form, region: Region) -> None:
        self.suspects += [point.values for point in self.samples(region) if point(f) < 0][:2]

    def lift(self, since: int, name: str, value: Form, nudge: int = 0) -> None:
        """Give a variable its value in the latest suspects, which come from a goal without it."""
        for i in range(max(since, len(self.suspects) - 6), len(self.suspects)):
            if (x := middle(RealPoint(self.suspects[i])(value))) is not None:
                step = (abs(x) or 1) / fmpq(2) ** 60
                near = simplest_between(x + (2 * nudge - 1) * step, x + (2 * nudge + 1) * step)
                self.suspects[i] = {**self.suspects[i], name: near}

    def seen(self, f: Form, region: Region) -> set[int]:
        """The signs that `f` certainly takes at the samples."""
        if (f, region) not in self._seen:
            self.spend(1 + len(f.top) // 10)
            signs: set[int] = set()
            for point in self.samples(region):
                if len(signs) < 2 and (sign := side(point(f))):
                    signs.add(sign)
            self._seen[f, region] = signs
        return self._seen[f, region]

    def is_empty(self, region: Region) -> bool:
        if region not in self._empty:
            self._empty[region] = not self.samples(region) and self._contradictory(region)
        return self._empty[region]

    def _contradictory(self, region: Region) -> bool:
        try:
            values = Relaxation(region).solution(self.spend)
            if values is None:
                return True
            self.add_sample(region, values)
        except Stalled:
            pass
        return not self.samples(region) and any(
            self.nonnegative(-g, without(region, g), SIDE_DEPTH + 1) for g in region if g.size[0]
        )

    def nonnegative(self, f: Form, region: Region, depth: int) -> Proof | None:
        if f == ZERO:
            return Proof(boundaries=(ZERO,))
        if f in region:
            return Proof()
        goal = f, region
        if goal in self._proofs:
            return self._proofs[goal]
        tried = self._failed.get(goal, -1)
        if tried >= max(depth, 0) or -1 in self.seen(f, region):
            return None
        self._failed[goal] = max(depth, 0)  # set first, so that a circular argument fails
        try:
            proof = self._search(f, region, depth, fresh=tried < 0)
        except OutOfWork:
            self._failed[goal] = tried
            raise
        if proof is not None:
            steps = (ProofStep(f"{f} >= 0", proof.steps, region=region),) if proof.steps else ()
            self._proofs[goal] = Proof(
                steps, (f,) if ZERO in proof.boundaries else proof.boundaries
            )
        return self._proofs.get(goal)

    def _search(self, f: Form, region: Region, depth: int, fresh: bool) -> Proof | None:
        self.spend(1)
        if not f.variables and constant_sign(f) == 1:
            return (
                Proof() if f.rational is not None else by("ball arithmetic", "By ball arithmetic.")
            )
        if self.is_empty(region):
            return by("", "No point meets these conditions.")
        content, factors = f.factors
        if abs(content) != 1 or [n for _, n in factors] != [1]:
            return self._by_factors(f, region, depth)
        direct, recursive = self.strategy.direct, self.strategy.recursive
        for tactic in [*(direct if fresh else ()), *(recursive if depth > 0 else ())]:
            if proof := self.attempt(partial(tactic, self, f, region, depth - 1)):
                return proof
            if -1 in self.seen(f, region):  # the attempt found a new sample
                break
        self.spend(0)
        return None

    def _by_factors(self, f: Form, region: Region, depth: int) -> Proof | None:
        content, factors = f.factors
        odd = sorted((base for base, n in factors if n % 2), key=lambda base: base.size)
        squares = [base for base, n in factors if n > 0 and n % 2 == 0]
        proof = Proof(boundaries=tuple(base for base in squares if not self.sign(base, region, 0)))
        sign = 1 if content > 0 else -1
        for base in odd[:-1]:
            if found := self.semidefinite(base, region, depth):
                sign, proof = sign * found[0], proof + found[1]
            elif len(self.seen(base, region)) == 2:
                is_curve = base.size[0] and len(f.variables) == 1
                plane = self.strategy.plane(self, base, region) if is_curve else None
                simply = self.by_cases(f, region, [plane], depth) if plane else None
                return simply or self.by_cases(f, region, [base], depth)
            else:
                return None
        if not odd and sign < 0:
            return None
        last = self.nonnegative(odd[-1] * sign, region, depth) if odd else Proof()
        if last is None or (len(factors) == len(odd) == 1 and factors[0][1] == 1 and last.steps):
            return last  # only a number was taken out
        powers = (f"({base})" + f"^{n}" * (n != 1) for base, n in factors)
        factored = "*".join([str(content)] * (content != 1) + list(powers))
        return by("factorisation" * (not odd), f"It factors as {factored}.") + proof + last

    def semidefinite(self, f: Form, region: Region, depth: int) -> tuple[int, Proof] | None:
        """A sign s and a proof that s*f >= 0."""
        for sign in (-1, 1) if -f in region else (1, -1):
            if proof := self.nonnegative(f * sign, region, depth):
                return sign, proof
        return None

    def sign(self, f: Form, region: Region, depth: int = SIDE_DEPTH) -> int | None:
        """The sign that `f` has throughout the region: 0 only if it is ZERO."""
        if not f.variables:
            return constant_sign(f)
        key = f, region, depth
        if key not in self._signs:
            sign, proof = self.semidefinite(f, region, depth) or (None, Proof())
            strict = all(
                self._avoids(f, boundary, region, depth - 1) for boundary in proof.boundaries
            )
            self._signs[key] = sign if strict else None
        return self._signs[key]

    def _avoids(self, f: Form, boundary: Form, region: Region, depth: int) -> bool:
        """Whether `f` is not 0 where the boundary is."""
        if not boundary.variables:
            return bool(constant_sign(boundary))
        if len(boundary.atoms) == 1 and f.variables == {boundary.atoms[0].text}:
            parts = boundary.coefficients(boundary.atoms[0])
            if max(parts) == 1:
                root = (-parts.get(0, ZERO) / parts[1]).rational
                if side(RealPoint({boundary.atoms[0].text: root})(f)):
                    return True
        return depth >= 0 and boundary not in (f, -f) and bool(self.sign(boundary, region, depth))

    def signs(self, region: Region) -> SignOf:
        return lambda f: self.sign(f, region)

    def restrict(self, region: Region, g: Form, sign: int = 1) -> Region:
        """A region that holds every point of this one where `g` has this sign."""
        content, factors = g.factors
        bases = [base for base, n in factors if n % 2]
        if len(bases) > 1:
            bases = [ONE * s if (s := self.sign(base, region, 0)) else base for base in bases]
        g = product(bases) * (sign if content > 0 else -sign)
        return region if not g.variables and constant_sign(g) == 1 else including(region, g)

    def is_analytic(self, f: Form, region: Region) -> bool:
        """Whether `f` is defined throughout the region."""
        for atom in reversed(f.all_atoms):  # inner first, so each argument is known to be defined
            if not self.sign(atom.arg.denominator, region):
                return False
            if atom.kind in ("log", "root") and self.sign(atom.arg, region) != 1:
                return False
        return bool(self.sign(f.denominator, region))

    def is_thin(self, f: Form, region: Region) -> bool:
        """Whether the zeros of `f` in the region are nowhere dense."""
        return f != ZERO and all(self._is_thin(base, region) for base, n in f.factors[1] if n > 0)

    def _is_thin(self, f: Form, region: Region) -> bool:
        if not f.variables:
            return bool(constant_sign(f))
        if f.atom and f.atom.is_positive:
            return True
        if f.atom and f.atom.kind == "log":
            return self.is_thin(f.atom.arg - 1, region)
        for atom in f.atoms:  # a polynomial in one variable, with a coefficient that is not 0
            if atom.kind == "variable" and f.depending_on(atom.text) == [atom]:
                parts = sorted(f.coefficients(atom).values(), key=lambda part: part.size)
                if self.is_thin(parts[0], region):
                    return True
        # An analytic function on a convex set is 0 everywhere or on a nowhere dense set.
        convex = tuple(g for g in region if is_affine(g))
        if self.seen(f, convex) and self.is_analytic(f, convex):
            return True
        return bool(self.sign(f, region))

    def pieces(self, region: Region, boundaries: Sequence[Form]) -> Iterator[Region]:
        """Regions on which each boundary has one sign, and which cover all but their zeros."""

        def read(piece: Region, left: Sequence[Form]) -> tuple[Sequence[Form], Form | None]:
            if left and not (self.is_analytic(left[0], piece) and self.is_thin(left[0], piece)):
                raise Stalled("a region cannot be split")
            return left[1:], left[0] if left else None

        splitter = Splitter(read, lambda *_: (1, -1), self.restrict, self.is_empty)
        return (piece for piece, _ in splitter.leaves((region, boundaries)))

    def by_cases(
        self, f: Form, region: Region, boundaries: Sequence[Form], depth: int
    ) -> Proof | None:
        try:
            pieces = list(self.pieces(region, boundaries))
        except Stalled:
            return None
        proofs = (self.nonnegative(f, piece, depth) for piece in pieces)
        return every(case_split(boundaries), proofs)

    def unsettled(self, f: Form, region: Region) -> list[Form]:
        """The factors of `f` whose sign is not known."""
        return [base for base, _ in f.factors[1] if not self.sign(base, region)]


def including(region: Region, g: Form) -> Region:
    return tuple(sorted({*region, g}, key=lambda h: (h.size, h.text)))


def without(region: Region, g: Form) -> Region:
    return tuple(h for h in region if h != g)


def is_affine(g: Form) -> bool:
    return g.size[0] == 0 and all(
        sum(n for atom, n in powers if atom.variables) <= 1 for _, powers in g.monomials
    )


def linked(f: Form, constraints: Sequence[Form]) -> list[Form]:
    """The constraints that share a variable with `f`, directly or through one another."""
    names, size = set(f.variables), -1
    while size < len(names):
        size = len(names)
        names.update(*(g.variables for g in constraints if g.variables & names))
    return [g for g in constraints if g.variables & names]
