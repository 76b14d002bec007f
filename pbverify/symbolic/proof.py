"""Proving that an expression equals a rule's log-determinant, wherever both are defined."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from pbverify.algebra.cases import Case
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio
from pbverify.rules.domain import requirements, switches
from pbverify.rules.expr import MINUS_INFINITY, Expr, Kind, nodes
from pbverify.symbolic.elimination import Singular
from pbverify.symbolic.equality import vanishes
from pbverify.symbolic.jacobian import Jacobian, on_side
from pbverify.symbolic.lemma import as_loops
from pbverify.symbolic.translation import Translation


def prove_equal(jacobian: Jacobian, claim: Expr) -> None:
    """Raises `Stalled`, with the obstacle, if it is not shown."""
    if jacobian.guard is not None:
        # Off the switch, which the assumptions exclude, the step is one side's step nearby.
        with suppress(Stalled):
            for side, one_sided in enumerate(jacobian.sides):
                prove_equal(one_sided, on_side(claim, jacobian.guard, side))
            return
    try:
        _prove(jacobian, claim)
    except Stalled:
        is_closed = any(atom.op in ("same", "apply") for atom in jacobian.translation.algebra.atoms)
        if not is_closed and not any(p.op == "@" and p.kind is Kind.VECTOR for p in nodes(claim)):
            raise
        _prove(jacobian.opened, claim)


def _prove(jacobian: Jacobian, claim: Expr) -> None:
    try:
        true = jacobian.value
    except Singular as singular:
        if claim is MINUS_INFINITY:
            return
        raise Stalled(f"det J = 0, because {singular}, so the formula is -inf") from None
    translation = jacobian.translation.copy()  # what holds where this claim is defined stays here
    if claim is MINUS_INFINITY:
        raise Stalled("the elimination did not find the Jacobian singular")
    try:
        difference = _on_solutions(translation, translation(claim) - true)
    except Singular:
        raise Stalled("one of its matrices is singular, so it is not defined") from None
    # Only now, after differentiating, since these facts need not hold on an open set.
    case = off_switches(translation, claim)
    case = replace(case, non_zero=tuple(translation.guarded_logs(claim)))
    if not any(vanishes(spelling, case) for spelling in _spellings(translation, difference)):
        raise Stalled("it could not be rewritten into the derived formula")


def where_defined(translation: Translation, exprs: Iterable[Expr]) -> Case:
    facts = [translation.fact(needed) for needed in requirements(*exprs)]
    return Case(translation.algebra, translation.algebra.signs.given(*facts))


def off_switches(translation: Translation, *claims: Expr) -> Case:
    """Where the step has a Jacobian, which it lacks on a switch, and the claims are defined."""
    updates = translation.rule.updates.values()
    case = where_defined(translation, [*claims, *updates])
    avoided = tuple(translation.fact(switch)[0] for switch in switches(*updates))
    return replace(case, avoided=avoided, moving=frozenset(translation.state.values()))


def _spellings(translation: Translation, value: Ratio) -> Iterator[Ratio]:
    """Values that equal `value` on every step."""
    rule, algebra = translation.rule, translation.algebra
    yield value
    yield as_loops(translation, value)
    for v in rule.implicit:  # the implicit equation may give the state before in closed form
        equation = translation(rule.updates[v]) - translation(rule.after(v))
        found = algebra.isolate(equation, translation.state[v])
        if found and algebra.signs.is_non_zero(found[0]):
            yield algebra.replace(value, {translation.state[v]: found[1]})


def _on_solutions(translation: Translation, value: Ratio) -> Ratio:
    """With next(x) for each argument that is the right side of x's implicit equation."""
    rule, algebra = translation.rule, translation.algebra
    solved = {translation(rule.updates[v]): translation(rule.after(v)) for v in rule.implicit}

    def change(variable: int, args: list[Ratio]) -> Ratio | None:
        atom = algebra.atoms[variable]
        is_at_solution = atom.op in ("grad", "hess") and args and args[0] in solved
        return algebra.atom(atom.op, solved[args[0]]) if is_at_solution else None

    return algebra.rewrite(value, change) if solved else value
