"""Proofs for every dimension and objective. Each raises `Stalled` if it does not go through."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce

from pbverify.algebra.cases import Case
from pbverify.algebra.limits import Stalled, check_time, time_limit
from pbverify.algebra.ratio import Ratio
from pbverify.algebra.relations import simplify
from pbverify.geometry.forms import pulled_back
from pbverify.geometry.mirrors import Mirror, mirror_of
from pbverify.geometry.stages import composed, stages
from pbverify.rules.expr import ONE, ZERO, Expr, names_in
from pbverify.rules.rule import Rule
from pbverify.symbolic.display import Display
from pbverify.symbolic.equality import vanishes
from pbverify.symbolic.jacobian import Jacobian
from pbverify.symbolic.proof import off_switches, prove_equal, where_defined
from pbverify.symbolic.translation import Translation

Translate = Callable[[Rule], Translation]


def prove(rule: Rule, property: str, quadratic: bool = False) -> Expr | None:
    """For "conformal" it gives the factor c, or for a flow the rate at which log(c) grows."""
    translate = partial(Translation, opened=True, quadratic=quadratic)
    # Stage by stage, or else in one piece, in which the assumptions on the state can be used.
    if len(parts := stages(rule)) > 1:
        with suppress(Stalled), time_limit():
            return _prove(parts, property, translate)
    with time_limit():
        return _prove([rule], property, translate)


def _prove(parts: list[Rule], property: str, translate: Translate) -> Expr | None:
    if property in ("reversible", "symmetric"):
        _prove_return(parts, mirror_of(parts[0], property), translate)
        return None
    if property == "volume_preserving":
        total, neutral = reduce(Expr.__add__, _in_groups(parts, _log_volume, translate)), ZERO
    else:
        total = reduce(Expr.__mul__, _in_groups(parts, _factor, translate))
        neutral = ZERO if parts[0].flow else ONE
    translation = translate(parts[0])
    total = _constant(translation, translation(total), neutral, where_defined(translation, [total]))
    if property != "conformal" and total is not neutral:
        raise Stalled("the factor by which volume changes was not shown to be 1")
    return total if property == "conformal" else None


def _in_groups(
    parts: list[Rule], measure: Callable[[Translation], Expr], translate: Translate
) -> list[Expr]:
    """The measure of each stage. One that has none is joined to the next."""
    found, waiting = [], None
    for stage in parts:
        group = replace(stage, updates=composed(waiting, stage.updates)) if waiting else stage
        try:
            found.append(measure(translate(group)))
            waiting = None
        except Stalled:
            check_time()
            if stage is parts[-1]:
                raise
            waiting = group
    return found


def _log_volume(translation: Translation) -> Expr:
    jacobian = Jacobian(translation)
    with suppress(Stalled):
        prove_equal(jacobian, ZERO)
        return ZERO
    return _constant(translation, jacobian.value, ZERO, off_switches(translation))


def _factor(translation: Translation) -> Expr:
    factor, rest = pulled_back(translation)
    case = off_switches(translation)
    if not all(vanishes(value, case) for value in rest):
        raise Stalled("the symplectic form was not shown to go to a multiple of itself")
    return _constant(translation, factor, ZERO if translation.rule.flow else ONE, case)


def _constant(translation: Translation, value: Ratio, neutral: Expr, case: Case) -> Expr:
    """`value`, written without the state: as `neutral`, if it is that."""
    if vanishes(value - translation(neutral), case):
        return neutral
    algebra = translation.algebra
    value = simplify(algebra, value)
    if algebra.signs.is_positive(value) and not algebra.having(algebra.log(value).variables, "log"):
        value = algebra.exp(algebra.log(value))  # one exponential for a product of them
    written = Display(translation, abbreviate=False)(value)
    if translation.rule.reads_state(written):
        raise Stalled("the change in volume was not shown to be the same at every state")
    return written


def _prove_return(parts: list[Rule], mirror: Mirror, translate: Translate) -> None:
    """That the step back undoes the step."""
    rule = parts[0]
    if rule.flow and rule.clock in names_in(*rule.updates.values()):
        raise Stalled("the field changes with time")
    if len(parts) == 1:
        trip, start = mirror.round_trip(rule)
    else:  # from the middle outwards: the first stage back undoes the last stage, and so on
        trip = start = mirror.flip({v: rule.before(v) for v in rule.state})
        for forth, back in zip(reversed(parts), parts, strict=True):
            trip = composed(replace(rule, updates=composed(forth, trip)), mirror.updates_back(back))
            with suppress(Stalled):
                _prove_same(translate(rule), trip, start)
                trip = start
            check_time()
    _prove_same(translate(rule), trip, start)


def _prove_same(translation: Translation, left: dict[str, Expr], right: dict[str, Expr]) -> None:
    rule, algebra = translation.rule, translation.algebra
    differences = [translation(left[v]) - translation(right[v]) for v in rule.state]
    equations = [translation(rule.updates[v]) - translation(rule.after(v)) for v in rule.implicit]
    while equations:  # each gives one of its outermost terms by the others
        equation = equations.pop()
        for variable in algebra.vectors(equation) or equation.variables:
            if (line := equation.line_in(variable)) and algebra.signs.is_non_zero(line[0]):
                value = {variable: -line[1] / line[0]}
                equations = [other.substitute(value) for other in equations]
                differences = [other.substitute(value) for other in differences]
                break
    case = where_defined(translation, left.values())
    if not all(vanishes(difference, case) for difference in differences):
        raise Stalled("the step back was not shown to lead to the state that the step began at")
