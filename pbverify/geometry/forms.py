"""What a step or a flow does to the symplectic form, in every dimension.

Write x ^ y for the two-form sum_i x_i ^ y_i, so that the symplectic form is dq ^ dp. The
differential of the step is linear in dq, dp and unknowns u = M f, where M is a Hessian or another
d x d matrix, and f is linear in the unknowns. Coefficients act entry by entry, so they pass freely
across ^. A matrix passes as its transpose, which for u1 = M1 f1 and u2 = M2 f2 gives

    u1 ^ f2 + u2 ^ f1 = 0 if M1' = M2,        u1 ^ u2 = f1 ^ f2 if M1' = inv(M2).

For a Hessian the first says u ^ f = 0, which is why a kick by a gradient is symplectic.
The step is conformal if dQ ^ dP - c dq ^ dp is a combination of these with scalar weights.
"""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio, common_denominator
from pbverify.symbolic.differentials import differentiate
from pbverify.symbolic.linear import Equation, LinearForm, System, combine, with_products_opened
from pbverify.symbolic.translation import Translation

TwoForm = dict[tuple[int, int], Ratio]  # the coefficient of x_i ^ x_j, for i < j
Substitution = Callable[[LinearForm], LinearForm]
_ONE, _ZERO = Ratio.of(1), Ratio.of(0)


def pulled_back(translation: Translation) -> tuple[Ratio, list[Ratio]]:
    """A scalar c, and values that must be zero for dQ ^ dP to be c dq ^ dp.

    For a flow, c is the rate at which dq ^ dp grows.
    """
    system, solved = _linearised(translation)
    q, p, Q, P = map(
        solved, (*({i: _ONE} for i in (0, 1)), *(e.form for e in system.equations[:2]))
    )
    after = _wedge((Q, p), (q, P)) if translation.rule.flow else _wedge((Q, P))
    relations = list(_relations(system, solved))
    return _multiple(translation.algebra, after, _wedge((q, p)), relations)


def _linearised(translation: Translation) -> tuple[System, Substitution]:
    """The differentials of both updates, and a substitution that solves any implicit equations."""
    rule, system = translation.rule, System(translation.algebra)
    leaves = [*map(rule.before, rule.state), *map(rule.after, rule.implicit)]
    seeds = {translation(leaf).variables[0]: system.unknown(leaf.value) for leaf in leaves}
    images = differentiate(system, [translation(rule.updates[v]) for v in rule.state], seeds)
    system.equations = list(map(Equation, rule.state, images))
    system = with_products_opened(system)  # which keeps the numbers of the seeds
    zeros: dict[int, LinearForm] = {}  # each under the unknown that it removes

    def solved(form: LinearForm) -> LinearForm:
        for pivot, zero in zeros.items():
            form = combine([(1, form), (-form.get(pivot, _ZERO) / zero[pivot], zero)])
        return form

    for unknown, v in enumerate(rule.implicit, start=2):
        image = system.equations[list(rule.state).index(v)].form
        zero = solved(combine([(1, image), (-1, {unknown: _ONE})]))
        pivots = [i for i in zero if i < len(leaves) and system.algebra.signs.is_non_zero(zero[i])]
        if not pivots:
            raise Stalled("the implicit equation could not be solved for any differential")
        zeros[max(pivots)] = zero
    return system, solved


def _relations(system: System, solved: Substitution) -> Iterator[TwoForm]:
    algebra = system.algebra
    products = [(u.operator, {u.unknown: _ONE}, solved(u.form)) for u in system.auxiliaries]
    for (M1, u1, f1), (M2, u2, f2) in combinations_with_replacement(products, 2):
        if algebra.transposed(M1) == M2:
            yield _wedge((u1, f2), (u2, f1))
        elif algebra.are_inverses(algebra.transposed(M1), M2):
            yield _wedge((u1, u2), (f2, f1))


def _wedge(*pairs: tuple[LinearForm, LinearForm]) -> TwoForm:
    """The sum of left ^ right over the pairs."""
    return combine(
        (a, {(i, j): b} if i < j else {(j, i): -b})
        for left, right in pairs
        for i, a in left.items()
        for j, b in right.items()
        if i != j
    )


def _multiple(
    algebra: Algebra, target: TwoForm, unit: TwoForm, relations: list[TwoForm]
) -> tuple[Ratio, list[Ratio]]:
    """c and what is left of `target` - c*`unit`, by Gaussian elimination with scalar weights."""
    everything = [target, unit, *relations]
    bottoms = {
        place: common_denominator(form[place] for form in everything if place in form)
        for place in {place for form in everything for place in form}
    }

    def scalars(form: TwoForm, place: tuple[int, int]) -> dict[Ratio, Ratio]:
        """A coefficient as a combination of products of vectors."""
        top = form.get(place, _ZERO) * bottoms[place]
        return top.collect(algebra.vectors(top))

    def cleared(form: TwoForm, by: TwoForm) -> tuple[Ratio, TwoForm]:
        if not by or (place := max(by)) not in form:
            return _ZERO, form
        vector, pivot = next(iter(scalars(by, place).items()))
        weight = scalars(form, place).get(vector, _ZERO) / pivot
        return weight, combine([(1, form), (-weight, by)])

    while relations:
        relation = relations.pop()
        target, unit, *relations = (cleared(f, relation)[1] for f in (target, unit, *relations))
    factor, rest = cleared(target, unit)
    return factor, list(rest.values())
