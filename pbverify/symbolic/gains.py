"""Upper bounds on norms, in the hyperparameters and the smoothness constant L.

A *gain* bounds how much of a change in an unknown can come back to it through the step.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, reduce

from pbverify.algebra.atoms import OF_WHOLE_VECTORS, OPERATORS, Algebra
from pbverify.algebra.cases import Case
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio, factorise, product, total
from pbverify.algebra.relations import lowered, simplify, split_root
from pbverify.algebra.signs import (
    ANY,
    NON_NEGATIVE,
    NON_POSITIVE,
    NON_ZERO,
    POSITIVE,
    ZERO,
    Chart,
    charts,
)
from pbverify.rules.expr import Expr, name, smoothness
from pbverify.symbolic.loops import Chain

KEPT = "the states are kept to "
_READING = (*OF_WHOLE_VECTORS, *OPERATORS, "objective", "potential")


@dataclass(frozen=True)
class Limit:
    """A condition that a run cannot test, as words with a {} for each part."""

    words: str
    parts: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Uniqueness:
    """A solution is unique if each gain is below one, no pivot is zero, and the rest holds."""

    gains: tuple[Ratio, ...] = ()
    pivots: tuple[Ratio, ...] = ()
    limits: tuple[Limit, ...] = ()
    capped: tuple[tuple[Ratio, Ratio], ...] = ()  # values, each with a bound on its norm
    if_regular: bool = False  # the equations are linear, and their determinant may be zero


def new_bound(algebra: Algebra) -> tuple[Expr, Ratio]:
    """A positive constant with a name of its own, for a condition to state."""
    taken = {atom.label.value for atom in algebra.atoms if atom.op == "symbol"}
    label = name(next(text for n in range(len(taken) + 1) if (text := f"R{n or ''}") not in taken))
    return label, algebra.symbol(label, POSITIVE)


def is_declared(algebra: Algebra, operator: Ratio) -> bool:
    """Whether it is a declared matrix or its inverse, and so is constant and positive definite."""
    atom = algebra.atoms[operator.variables[0]]
    return is_declared(algebra, atom.args[0]) if atom.op == "inverse" else atom.op == "matrix"


class Unbounded(Stalled):
    def __init__(self, value: Ratio) -> None:
        super().__init__("a factor of the Jacobian has no bound that holds at every state")
        self.value = value


class Unpaired(Stalled):
    """A declared matrix P occurs other than in P @ H, so L_P does not bound it."""

    def __init__(self, operator: Ratio) -> None:
        super().__init__("the step's Lipschitz constant needs a bound on a declared matrix")
        self.operator = operator


def chain_norm(algebra: Algebra, chain: Chain, caps: dict[Ratio, Ratio]) -> Ratio:
    """A bound on the norm of I minus the chain's matrix. `caps` are bounds taken as given."""
    norms = _operator_norms(algebra, chain, caps)

    def bound(value: Ratio) -> Ratio:
        value = simplify(algebra, value)
        for capped, cap in caps.items():
            if varying(algebra, value) and not varying(algebra, value / capped):
                return cap * algebra.abs(value / capped)
        return supremum(algebra, value)

    @cache
    def gain(weight: Ratio, aux: int | None) -> Ratio:
        """A bound on the norm of diag(weight) times an auxiliary unknown."""
        if aux is None or not weight:
            return bound(weight)
        inputs = [(chain.entries[aux], None), *((w, j) for j, w in enumerate(chain.links[aux]))]
        if chain.operators[aux] != algebra.ones:
            return bound(weight) * norms[aux] * total(gain(w, j) for w, j in inputs)
        squares = algebra.sum(weight * weight)  # the norm of outer(a, b) is norm(a)*norm(b)
        return total(
            bound(algebra.root(squares * algebra.sum(w * w), 2)) * gain(Ratio.of(1), j)
            for w, j in inputs
            if w
        )

    return total(gain(weight, aux) for aux, weight in enumerate(chain.exits))


def _operator_norms(algebra: Algebra, chain: Chain, caps: dict[Ratio, Ratio]) -> list[Ratio]:
    atoms = [algebra.atoms[operator.variables[0]] for operator in chain.operators]
    declared = [
        x for x, atom in zip(chain.operators, atoms, strict=True) if atom.op not in ("hess", "ones")
    ]
    if all(operator in caps for operator in declared):
        return [caps.get(x, algebra.symbol(smoothness(), POSITIVE)) for x in chain.operators]
    # With a matrix P, measure lengths by inv(P): there P @ H has the norm L_P. That needs every
    # path to be a product of such pairs and of scalars.
    matrices = {atom.label.value for atom in atoms if atom.op == "matrix"}
    weights = [*chain.entries, *chain.exits, *sum(chain.links, ())]
    first, second = atoms[0].op, {"hess": "matrix", "matrix": "hess"}.get(atoms[0].op)
    is_paired = len(matrices) == 1 and not any(map(algebra.is_vector, weights))
    for i, atom in enumerate(atoms):
        sources = [atoms[j].op for j, link in enumerate(chain.links[i]) if link]
        is_first = atom.op == first and not chain.exits[i] and set(sources) <= {second}
        is_second = atom.op == second and not chain.entries[i] and set(sources) <= {first}
        is_paired &= is_first or is_second
    if not is_paired:
        raise Unpaired(declared[0])
    relative = algebra.symbol(smoothness(*matrices), POSITIVE)
    return [relative if atom.op == "hess" else Ratio.of(1) for atom in atoms]


def is_never_below_one(algebra: Algebra, gain: Ratio) -> bool:
    """If so, "gain < 1" is a condition that nothing meets, as max(1 + mu, abs(1 - mu)) < 1 is."""
    if algebra.signs.is_non_negative(gain - 1):
        return True
    with suppress(Stalled):
        leaves = Case(algebra, algebra.signs).leaves([gain - 1])
        return all(case.signs.is_non_negative(excess) for case, (excess,) in leaves)
    return False


def varying(algebra: Algebra, value: Ratio) -> list[int]:
    """The outermost atoms of `value` that depend on the state or the objective."""
    sources = [
        v for v in algebra.within(value) if algebra.atoms[v].op in _READING or v in algebra.changing
    ]
    return algebra.reaching(value, sources)


def supremum(algebra: Algebra, value: Ratio, moving: frozenset[int] | None = None) -> Ratio:
    """A bound on |value| at every state, for every objective; or as only `moving` varies."""

    def moves(part: Ratio) -> bool:
        return bool(varying(algebra, part) if moving is None else algebra.reaching(part, moving))

    def bounds_in(case: Case, part: Ratio) -> list[Ratio] | None:
        facts, own = case.signs.context(part)
        free = [v for v in own if moves(Ratio.variable(v))]
        # Zero itself is covered by continuity, unless this very case is a tie.
        tied = {v for fact, stated in facts if stated == ZERO for v in fact.variables}
        facts += [(Ratio.variable(v), NON_ZERO) for v in free if own[v] == ANY and v not in tied]
        found = []
        for chart in charts(part, facts, own, free):
            if (more := _termwise(algebra, chart, free)) is None:
                return None
            found += more
        return found

    if not moves(value):
        return algebra.abs(value)
    rest = product(f**n for f, n in factorise(value)[1] if moves(f))
    bounds = []
    for case, (part,) in Case(algebra, algebra.signs).leaves([rest]):
        part = simplify(algebra, part)
        found = bounds_in(case, part)
        if found is None and algebra.having(part.variables, "root"):
            # Its square may be free of roots, as that of 1/sqrt(eps + s) is.
            squares = bounds_in(case, lowered(algebra, part * part))
            found = None if squares is None else [split_root(algebra, x, 2) for x in squares]
        if found is None:
            # Without cases, abs(x)^p keeps its sign.
            if (whole := bounds_in(Case(algebra, algebra.signs), rest)) is None:
                raise Unbounded(value)
            bounds = whole
            break
        bounds += found
    largest = reduce(lambda a, b: algebra.branch("max", a, b), bounds, Ratio.of(0))
    return simplify(algebra, algebra.abs(value / rest) * largest)


def _termwise(algebra: Algebra, chart: Chart, free: list[int]) -> list[Ratio] | None:
    """For t >= 0 and b >= 0, |sum a_i t^i| / sum b_i t^i is at most the largest |a_i|/b_i."""
    value = chart.values[0]
    used = [v for v in free if v in value.variables]
    for v in used:
        if chart.signs[v] >= NON_ZERO:
            halves = (
                replace(chart, signs=chart.signs | {v: s}) for s in (NON_NEGATIVE, NON_POSITIVE)
            )
            up, down = (_termwise(algebra, half, free) for half in halves)
            return None if up is None or down is None else up + down
    value = value.substitute({v: -Ratio.variable(v) for v in used if -1 in chart.signs[v]})
    below = value.denominator.collect(used)
    one_sign = any(all(algebra.signs.is_positive(b * s) for b in below.values()) for s in (1, -1))
    above = value.numerator.collect(used)
    if not (one_sign or len(below) == 1) or not above.keys() <= below.keys():
        return None
    return [algebra.abs(a / below[power]) for power, a in above.items()]
