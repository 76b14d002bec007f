"""When equations that cannot be solved in closed form still have at most one solution."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from pbverify.algebra.atoms import JUMPS, KINKS, Algebra, switch_of
from pbverify.algebra.cases import Case, is_thin
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio, factorise, product
from pbverify.algebra.relations import simplify
from pbverify.algebra.signs import NEGATIVE, POSITIVE
from pbverify.rules.expr import Expr, name
from pbverify.symbolic.continuity import is_continuous, is_defined, is_smooth
from pbverify.symbolic.differentials import differentiate
from pbverify.symbolic.elimination import reduce
from pbverify.symbolic.gains import (
    Unbounded,
    Unpaired,
    chain_norm,
    is_never_below_one,
    supremum,
    varying,
)
from pbverify.symbolic.linear import Equation, System
from pbverify.symbolic.loops import Chain, chains


@dataclass(frozen=True)
class Uniqueness:
    """The solution is unique if each gain is below one and each pivot is not zero."""

    gains: tuple[Ratio, ...] = ()
    pivots: tuple[Ratio, ...] = ()
    capped: tuple[tuple[Ratio, Ratio], ...] = ()  # only where a value's norm is within its cap


def uniqueness(algebra: Algebra, equations: list[Ratio], unknowns: list[int]) -> Uniqueness:
    """Raises `Stalled` if no argument applies. The unknowns range over a box."""
    moving = frozenset(unknowns)
    case = Case(algebra, algebra.signs, moving=moving)
    if not all(is_continuous(equation, case) for equation in equations):
        raise Stalled(
            "what is left has a jump, a pole, or a root or logarithm that may be undefined"
        )
    system = System(algebra)
    kinds = [not algebra.is_vector(Ratio.variable(v)) for v in unknowns]
    if sorted(kinds) != sorted(not algebra.is_vector(equation) for equation in equations):
        raise Stalled("what is left has scalar equations for vector unknowns")
    seeds = {v: system.unknown("x", scalar) for v, scalar in zip(unknowns, kinds, strict=True)}
    for equation, form in zip(equations, differentiate(system, equations, seeds), strict=True):
        system.equations.append(Equation("", form, not algebra.is_vector(equation)))
    weights = [w for form in system.forms for w in form.values()]
    if not any(algebra.reaching(weight, moving) for weight in weights):
        with suppress(Stalled):
            return _small_gain(system)
    if len(unknowns) > 1 or (kinds[0] and system.auxiliaries):
        raise Stalled("several variables stay coupled, and not linearly")
    direct = simplify(algebra, system.equations[0].form.get(0, Ratio.of(0)))
    is_monotone = _keeps_its_sign(algebra, direct, moving)
    if (is_monotone and not system.auxiliaries) or _is_radial(system, direct, moving):
        return Uniqueness()
    obstacle = Stalled("the step is not shown to be monotone or near the identity")
    for scale in _scales(algebra, equations[0], direct, moving):
        try:
            return _near_identity(system, direct, scale, moving)
        except Stalled as stall:
            obstacle = stall
    raise obstacle


def _small_gain(system: System) -> Uniqueness:
    """For constant weights, two solutions differ by a solution of the linear system.

    Its Hessians are then means along segments, still symmetric and within L, and it is
    non-singular if no loop can return a signal at full size.
    """
    algebra, reduction = system.algebra, reduce(system)
    options = [list(chains(algebra, loop))[:1] for loop in reduction.loops]
    if reduction.factors or not all(options):
        raise Stalled("the Hessian is not a small part of what is left")
    gains = tuple(chain_norm(algebra, chain, {}) for (chain,) in options)
    return Uniqueness(gains, tuple(reduction.scale(algebra, scalar) for scalar in (False, True)))


def _keeps_its_sign(algebra: Algebra, slope: Ratio, moving: frozenset[int]) -> bool:
    """Whether a derivative has one strict sign, at all but finitely many points."""

    def signs(value: Ratio, case: Case) -> frozenset[int]:
        factors = (f for f, n in factorise(value)[1] if n > 0)
        isolated = all(case.signs.is_non_zero(f) or is_thin(algebra, f, moving) for f in factors)
        return case.signs(value) - {0} if value and isolated else case.signs(value)

    branches = algebra.having(algebra.within(slope), *JUMPS, *KINKS)
    avoided = tuple(switch_of(algebra.atoms[v]) for v in branches)
    whole = Case(algebra, algebra.signs, avoided=avoided, moving=moving)
    if signs(slope, whole) in (POSITIVE, NEGATIVE):
        return True
    found = frozenset().union(*(signs(part, case) for case, (part,) in whole.leaves([slope])))
    return found in (POSITIVE, NEGATIVE)


def _scales(
    algebra: Algebra, equation: Ratio, direct: Ratio, moving: frozenset[int]
) -> Iterator[Ratio]:
    """Diagonals A for which |I - J/A| < 1 everywhere would make the equation injective."""
    if direct and not algebra.reaching(direct, moving):
        yield direct  # by the mean value inequality
        return
    if is_smooth(algebra, equation, moving) and algebra.signs(direct) in (POSITIVE, NEGATIVE):
        yield direct  # J is then a P-matrix on a box, and the Gale-Nikaido theorem applies
    steady = direct.polynomial_part().collect(varying(algebra, direct)).get(Ratio.of(1))
    yield from (guess for guess in (Ratio.of(-1), Ratio.of(1), steady) if guess)


def _near_identity(
    system: System, direct: Ratio, scale: Ratio, moving: frozenset[int]
) -> Uniqueness:
    algebra, auxiliaries, zero = system.algebra, system.auxiliaries, Ratio.of(0)
    chain = Chain(
        tuple(aux.operator for aux in auxiliaries),
        tuple(aux.form.get(0, zero) for aux in auxiliaries),
        tuple(
            tuple(aux.form.get(p.unknown, zero) for p in auxiliaries[:i])
            for i, aux in enumerate(auxiliaries)
        ),
        tuple(system.equations[0].form.get(aux.unknown, zero) / scale for aux in auxiliaries),
    )
    drift = supremum(algebra, 1 - direct / scale)
    if is_never_below_one(algebra, drift):
        raise Stalled("the step is not shown to be monotone or near the identity")
    if drift and any(
        algebra.having(aux.operator.variables, "matrix", "inverse") for aux in auxiliaries
    ):
        raise Stalled("the step's Lipschitz constant needs a bound on a declared matrix")
    try:
        return Uniqueness(
            (drift + (chain_norm(algebra, chain, {}) if auxiliaries else 0),), (scale,)
        )
    except Unbounded as error:
        # The states where it is bounded must form a box for each value of the known variables.
        value = product(f**n for f, n in factorise(error.value)[1] if varying(algebra, f))
        is_box = value.lone_variable in moving or not algebra.reaching(value, moving)
        ceiling = value if is_box else supremum(algebra, value, moving)
        cap = algebra.symbol(_fresh_name(algebra), POSITIVE)
        gain = drift + chain_norm(algebra, chain, {value: cap})
        return Uniqueness((gain,), (scale,), ((ceiling, cap),))
    except Unpaired as error:
        cap = algebra.symbol(_fresh_name(algebra), POSITIVE)
        gain = drift + chain_norm(algebra, chain, {error.operator: cap})
        return Uniqueness((gain,), (scale,), ((error.operator, cap),))


def _is_radial(system: System, direct: Ratio, moving: frozenset[int]) -> bool:
    """Whether J = a*I + b*outer(w, w) is definite everywhere, which makes the map monotone."""
    algebra = system.algebra
    if [aux.operator for aux in system.auxiliaries] != [algebra.ones] or algebra.is_vector(direct):
        return False
    entry, out = (
        system.auxiliaries[0].form[0],
        system.equations[0].form.get(system.auxiliaries[0].unknown),
    )
    if out is None or algebra.is_vector(out / entry):
        return False
    eigenvalues = [direct, simplify(algebra, direct + algebra.sum(out * entry))]
    one_sign = {algebra.signs(value) for value in eigenvalues} in ({POSITIVE}, {NEGATIVE})
    return one_sign and all(
        is_defined(algebra, value, moving, algebra.signs) for value in eigenvalues
    )


def _fresh_name(algebra: Algebra) -> Expr:
    taken = {atom.label.value for atom in algebra.atoms if atom.op == "symbol"}
    return name(next(text for n in range(len(taken) + 1) if (text := f"R{n or ''}") not in taken))
