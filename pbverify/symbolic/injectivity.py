"""Whether a step is one-to-one, without which its log-determinant is not the change of density."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import permutations

from pbverify.algebra.limits import Stalled, time_limit
from pbverify.errors import InputError
from pbverify.rules.analysis import Injectivity
from pbverify.rules.domain import switches
from pbverify.rules.expr import Expr, name, names_in, node, substitute
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule
from pbverify.symbolic.elimination import Singular
from pbverify.symbolic.flows import of_flow
from pbverify.symbolic.folds import find_fold
from pbverify.symbolic.gains import varying
from pbverify.symbolic.jacobian import Jacobian
from pbverify.symbolic.stages import split
from pbverify.symbolic.translation import Translation
from pbverify.symbolic.undoing import (
    shears,
    stage_by_stage,
    unsigned_factors,
    verdict,
    whole_step,
)


def decide_injectivity(jacobian: Jacobian) -> Injectivity:
    rule = jacobian.translation.rule
    if rule.flow:
        try:
            with time_limit():
                return of_flow(_on_a_box(rule))
        except Stalled as stall:
            return unknown(stall)
    found = _of_shears(rule) or _singular(jacobian) or _undone(jacobian)
    if found.verdict == "unknown" or (found.verdict == "conditional" and found.proviso):
        with suppress(Stalled), time_limit(share=0.4 if found.proviso else 1):
            return _folding(rule) or _with_partial_fold(rule, found)
    return found


def unknown(stall: Stalled) -> Injectivity:
    return Injectivity("unknown", f"Injectivity was not established: {stall}.")


def _of_shears(rule: Rule) -> Injectivity | None:
    """For a chain of shears, det J is the product of their slopes."""
    with suppress(Stalled), time_limit():
        translation, (stages, meanings) = _on_a_box(rule), split(rule)
        translation.algebra.changing.update(translation(x).variables[0] for x in meanings)
        if moves := shears(translation, stages):
            return verdict(translation, moves, meanings, lambda _: True)
    return None


def _singular(jacobian: Jacobian) -> Injectivity | None:
    try:
        with time_limit():
            _ = jacobian.reductions
    except Singular as singular:
        return Injectivity("never", f"det J = 0, because {singular}. The state loses its density.")
    except Stalled:
        pass
    return None


def _undone(jacobian: Jacobian) -> Injectivity:
    """The better of two attempts: on the whole step, and on its stages."""
    rule, makes_singular = jacobian.translation.rule, partial(_makes_singular, jacobian)
    try:
        with time_limit(share=0.4):
            translation = _on_a_box(rule)
            found = verdict(translation, whole_step(translation), {}, makes_singular)
    except Stalled as stall:
        found = unknown(stall)
    with suppress(Stalled), time_limit():
        stages, meanings = split(rule)
        may_improve = len(stages) > 1 or any(c.op == "!=" for c in found.conditions)
        if found.verdict == "unknown" or (found.verdict == "conditional" and may_improve):
            translation = _on_a_box(rule)
            moves = stage_by_stage(translation, stages, meanings)
            better = verdict(translation, moves, meanings, makes_singular)
            if found.verdict == "unknown" and better.conditions and not rule.hyperparameters:
                found = better  # with no step size to lower, a fold on x^2/2 says more
                return _folding(rule) or better
            return min(found, better, key=_rank)
    return found


def _rank(found: Injectivity) -> tuple[int, bool]:
    return ("always", "conditional", "unknown").index(found.verdict), bool(found.proviso)


def _makes_singular(jacobian: Jacobian, value: Expr) -> bool:
    """Whether det J is zero at every state if `value` is."""
    with suppress(Stalled):
        reduction, translation = jacobian.reductions[0], jacobian.translation.copy()
        algebra = translation.algebra
        gains = [gain for loop in reduction.loops for row in loop.gains for gain in row]
        scales = [reduction.scale(algebra, scalar) for scalar in (False, True)]
        poles = {f for x in (*gains, *scales) for f in unsigned_factors(algebra, x.denominator)}
        zeros = {f for scale in scales for f in unsigned_factors(algebra, scale)} - poles
        return zeros.issuperset(unsigned_factors(algebra, translation(value)))
    return False


def _folding(rule: Rule) -> Injectivity | None:
    if (fold := find_fold(rule)) is None:
        return None
    state = ", ".join(rule.state)
    when = f" and every small enough {fold.step_size}" if fold.step_size else ""
    where = "the objective x^2/2" if fold.dimension == 1 else "equal entries, dot(x, x)/2"
    return Injectivity(
        "never",
        f"With d = {fold.dimension}, {where}{when}, the states "
        f"{state if len(rule.state) == 1 else f'({state})'} = {fold.first} and {fold.second} both "
        f"go to {fold.image}. The step folds, so log|det J| is not the change of density.",
    )


def _with_partial_fold(rule: Rule, found: Injectivity) -> Injectivity:
    """Say so if it turns on two hyperparameters: Lion folds for b1 < b2, and not if b1 == b2."""
    deciding = {*names_in(*switches(*rule.updates.values()))} & {*rule.hyperparameters}
    bounded = {*names_in(*rule.assumptions)} & {*rule.hyperparameters} - rule.real
    pairs = permutations(map(name, sorted(bounded)), 2) if len(bounded) == 2 and deciding else ()
    for smaller, larger in pairs:
        order = node("<", smaller, larger)
        with suppress(InputError):
            if fold := _folding(replace(rule, assumptions=(*rule.assumptions, order))):
                updates = {v: substitute(e, {larger: smaller}) for v, e in rule.updates.items()}
                if equal := _of_shears(replace(rule, updates=updates)):
                    tie = node("==", smaller, larger)
                    reason = f"If {show(tie)}, the step can be undone one variable at a time."
                    conditions = (tie, *equal.conditions)
                    found = replace(
                        equal, verdict="conditional", reason=reason, conditions=conditions, undo=()
                    )
                return replace(found, reason=f"{found.reason} Suppose {show(order)}. {fold.reason}")
    return found


def _on_a_box(rule: Rule) -> Translation:
    """With only the assumptions that bound one coordinate at a time, as the arguments need.

    Leaving the others out proves injectivity on a larger set, which is enough.
    """
    translation = Translation(rule, [])
    algebra, kept = translation.algebra, []
    for assumption in rule.assumptions:
        value = translation.fact(assumption)[0]
        moving = varying(algebra, value)
        is_bound = len(moving) == 1 and moving[0] in algebra.changing and assumption.op != "!="
        if not moving or (is_bound and value.line_in(moving[0])):
            kept.append(assumption)
    return Translation(rule, kept, opened=True)
