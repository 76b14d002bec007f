"""When equations that cannot be solved in closed form still have at most one solution."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

from flint import fmpq, fmpq_poly

from pbverify.algebra.atoms import JUMPS, KINKS, Algebra, switch_of
from pbverify.algebra.cases import Case, is_thin
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio, factorise, product
from pbverify.algebra.relations import simplify
from pbverify.algebra.signs import NEGATIVE, POSITIVE
from pbverify.rules.expr import name
from pbverify.symbolic.continuity import is_continuous, is_defined, is_smooth
from pbverify.symbolic.differentials import differentiate
from pbverify.symbolic.elimination import FeedbackLoop, reduce
from pbverify.symbolic.gains import (
    Unbounded,
    Uniqueness,
    Unpaired,
    chain_norm,
    is_declared,
    is_never_below_one,
    new_bound,
    supremum,
    varying,
)
from pbverify.symbolic.linear import Equation, System
from pbverify.symbolic.loops import Chain, as_polynomial, chains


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
    for operator in (aux.operator for aux in system.auxiliaries):
        if not is_declared(algebra, operator) and not algebra.having(
            operator.variables, "hess", "ones"
        ):
            raise Stalled("no bound is known on a matrix in the step's Jacobian")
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
    non-singular if each loop's matrix is within a distance below 1 of the identity.
    """
    algebra, reduction = system.algebra, reduce(system)
    linear = [loop for loop in reduction.loops if _is_constant(algebra, loop)]
    others = [loop for loop in reduction.loops if loop not in linear]
    options = [list(chains(algebra, loop))[:1] for loop in others]
    if not all(is_declared(algebra, x) for x in reduction.factors) or not all(options):
        raise Stalled("the Hessian is not a small part of what is left")
    return Uniqueness(
        tuple(chain_norm(algebra, chain, {}) for (chain,) in options),
        tuple(reduction.scale(algebra, scalar) for scalar in (False, True)),
        if_regular=not all(_is_regular(algebra, loop) for loop in linear),
    )


def _is_constant(algebra: Algebra, loop: FeedbackLoop) -> bool:
    is_fixed = all(x == algebra.ones or is_declared(algebra, x) for x in loop.operators)
    return is_fixed and not any(varying(algebra, gain) for row in loop.gains for gain in row)


def _is_regular(algebra: Algebra, loop: FeedbackLoop) -> bool:
    """Whether its determinant is det p(P), with P positive definite and p(x) != 0 for x > 0."""
    if (found := as_polynomial(algebra, loop)) is None:
        return False
    eigenvalue = algebra.symbol(name("an eigenvalue"), POSITIVE)
    factors = factorise(found[1].substitute({found[0].variables[0]: eigenvalue}))[1]
    return all(algebra.signs.is_non_zero(f) or _has_no_root(algebra, f) for f, _ in factors)


def _has_no_root(algebra: Algebra, factor: Ratio) -> bool:
    """For a polynomial in one product of positive variables, such as 1 - t + t^2 in t = eta^2*x."""
    if not all(algebra.signs.is_positive(Ratio.variable(v)) for v in factor.variables):
        return False
    degrees = [sum(powers.values()) for _, powers in factor.terms]
    shapes = {
        frozenset((v, Fraction(n, degree)) for v, n in powers.items())
        for (_, powers), degree in zip(factor.terms, degrees, strict=True)
        if degree
    }
    coefficients = {
        n: fmpq(*c.as_integer_ratio()) for n, (c, _) in zip(degrees, factor.terms, strict=True)
    }
    roots = fmpq_poly([coefficients.get(n, 0) for n in range(max(degrees) + 1)]).complex_roots()
    return len(shapes) == 1 and all(z.imag != 0 or z.real < 0 for z, _ in roots)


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
        cap = new_bound(algebra)[1]
        gain = drift + chain_norm(algebra, chain, {value: cap})
        return Uniqueness((gain,), (scale,), capped=((ceiling, cap),))
    except Unpaired as error:
        cap = new_bound(algebra)[1]
        gain = drift + chain_norm(algebra, chain, {error.operator: cap})
        return Uniqueness((gain,), (scale,), capped=((error.operator, cap),))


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
