"""Whether a value is defined and continuous for every value of some symbols."""

from collections.abc import Iterable

from pbverify.algebra.atoms import ELEMENTWISE, JUMPS, NOT_SMOOTH, STAIRS, TABULATED, Algebra, Atom
from pbverify.algebra.cases import Case, in_this_coordinate
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio, factorise
from pbverify.algebra.relations import simplify
from pbverify.algebra.signs import Signs
from pbverify.symbolic.equality import vanishes
from pbverify.symbolic.gains import is_declared
from pbverify.symbolic.linear import System


def is_defined(algebra: Algebra, value: Ratio, moving: frozenset[int], signs: Signs) -> bool:
    """Whether no pole, root or logarithm stands in the way as the `moving` symbols vary."""
    return _is_defined(
        algebra, value, _varying(algebra, algebra.within(value), moving), moving, signs
    )


def _is_defined(
    algebra: Algebra, value: Ratio, atoms: list[Atom], moving: frozenset[int], signs: Signs
) -> bool:

    def has_no_pole(part: Ratio) -> bool:
        poles = (f for f, _ in factorise(part.denominator)[1] if algebra.reaching(f, moving))
        return all(map(signs.is_non_zero, poles))

    def is_capped_pole(atom: Atom, part: Ratio) -> bool:
        """As in min(1, c/norm(g)), which is continuous where c/norm(g) goes to infinity."""
        top, bottom = part.numerator, part.denominator
        is_fixed = not algebra.reaching(top, moving) and signs.is_positive(top)
        has_cap = atom.op == "min" and any(map(has_no_pole, atom.args))
        return has_cap and is_fixed and signs.is_non_negative(bottom)

    def is_total(atom: Atom) -> bool:
        if not all(has_no_pole(arg) or is_capped_pole(atom, arg) for arg in atom.args):
            return False
        match atom.op, atom.args:
            case "root", (x,):
                return signs.is_non_negative(x)
            case "log", (x,):
                return signs.is_positive(x) or signs.is_positive(-x)
            case "power", (x, exponent):
                is_whole = exponent.constant is not None and exponent.constant.denominator == 1
                reaches_zero = (is_whole or signs.is_non_negative(x)) and signs.is_positive(
                    exponent
                )
                return signs.is_positive(x) or reaches_zero
            case "inverse", (operator,):
                return is_declared(algebra, operator)
            case op, (x,) if op in TABULATED:
                return all(signs(gap) <= wanted for gap, wanted in algebra.requirements(op, x))
        return True

    return has_no_pole(value) and all(map(is_total, atoms))


def has_bounded_derivative(system: System, moving: frozenset[int]) -> bool:
    """Whether the derivative of a continuous map is bounded near every state.

    A sum's rank-one term outer(a, b) has the norm norm(a)*norm(b), so a pole of `a` may be
    cancelled by `b`, as in the derivative of norm(v)*v. The map being defined, such a pole is
    where a root or a power is zero; along a stretch on which that stays zero, the term is absent.
    """
    algebra = system.algebra
    sums = {aux.unknown: aux.form for aux in system.auxiliaries if aux.operator == algebra.ones}

    def is_bounded(value: Ratio) -> bool:
        return is_defined(algebra, value, moving, algebra.signs)

    def is_tame(unknown: int, weight: Ratio) -> bool:
        if is_bounded(weight):
            return True
        entries = sums.get(unknown, {}).values()
        squares = (algebra.sum(weight * weight) * algebra.sum(x * x) for x in entries)
        return (
            unknown in sums
            and all(map(is_bounded, entries))
            and all(is_bounded(simplify(algebra, square)) for square in squares)
        )

    return all(is_tame(*item) for form in system.forms for item in form.items())


def is_continuous(value: Ratio, case: Case, may_jump_in: frozenset[int] = frozenset()) -> bool:
    """Whether `value` is defined and has no jump as the case's moving symbols vary.

    Across a boundary that depends only on `may_jump_in`, it need only have a limit on each side.
    """
    algebra, moving = case.algebra, case.moving
    here = _varying(algebra, in_this_coordinate(algebra, [value]), moving)
    if not any(atom.op in (*JUMPS, *STAIRS) for atom in here):
        inner = (arg for atom in here if atom.op not in ELEMENTWISE for arg in atom.args)
        if _is_defined(algebra, value, here, moving, case.signs) and all(
            is_continuous(arg, case.in_any_coordinate, may_jump_in) for arg in inner
        ):
            return True
    if not any(atom.op in JUMPS for atom in _varying(algebra, algebra.within(value), moving)):
        return False
    # A jump may be only apparent, as in where(abs(g) < c, g, c*sign(g)). Then each side is
    # continuous up to and on the boundary between them, and there both equal the value.
    factor = case.open_switch([value])
    if factor is None or not is_continuous(factor, case, may_jump_in):
        return False
    try:
        tie = case.given(factor, 0)
        has_boundary = not tie.signs.contradictory()
        if has_boundary and not algebra.reaching(factor, case.moving):  # a case apart, for good
            if not is_continuous(tie.settle(value), tie, may_jump_in):
                return False
            has_boundary = False
        for sign in case.signs(factor) - {0}:
            side = case.given(factor, sign)
            part = side.settle(value)
            if part == value:  # the jump switches on a product, which one factor does not decide
                return False
            must_meet = has_boundary and algebra.reaching(factor, moving - may_jump_in)
            if must_meet and not vanishes(part - value, tie):
                return False
            closed = case.given(factor, sign, 0) if has_boundary else side
            if not is_continuous(part, closed, may_jump_in):
                return False
    except Stalled:
        return False
    return True


def is_smooth(algebra: Algebra, value: Ratio, moving: frozenset[int]) -> bool:
    """Whether a continuous `value` is also differentiable everywhere."""
    return all(
        atom.op not in NOT_SMOOTH
        and (atom.op not in ("root", "power") or algebra.signs.is_positive(atom.args[0]))
        for atom in _varying(algebra, algebra.within(value), moving)
    )


def _varying(algebra: Algebra, variables: Iterable[int], moving: frozenset[int]) -> list[Atom]:
    return [algebra.atoms[v] for v in variables if algebra.reaching(Ratio.variable(v), moving)]
