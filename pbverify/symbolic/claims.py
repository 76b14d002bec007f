"""The verdict on a claimed formula."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from pbverify.algebra.cases import Case
from pbverify.algebra.limits import Stalled, time_limit
from pbverify.algebra.ratio import Ratio
from pbverify.rules.domain import requirements, switches
from pbverify.rules.expr import MINUS_INFINITY, Expr, nodes
from pbverify.rules.printing import printed_size, show
from pbverify.rules.rule import Rule
from pbverify.symbolic.counterexamples import Outcome, Search
from pbverify.symbolic.diagnosis import describe, likely_slip
from pbverify.symbolic.elimination import Singular
from pbverify.symbolic.equality import vanishes
from pbverify.symbolic.formula import Jacobian, guarding_condition, on_one_side
from pbverify.symbolic.lemma import as_loops
from pbverify.symbolic.translation import Translation
from pbverify.symbolic.witness import is_defined_in_every_dimension

_MAX_QUOTED_SIZE = 300


@dataclass(frozen=True)
class Judgement:
    verdict: Literal["proved", "refuted", "unknown"]
    reason: str
    assumptions: tuple[str, ...] = ()
    counterexample: dict[str, str] | None = None


def judge(rule: Rule, claim: Expr) -> Judgement:
    search = Search(rule, claim)
    assumptions = _stated(rule)
    with suppress(Stalled), time_limit():
        Translation(rule)  # reports assumptions that cannot hold, before any verdict
    # The search goes first. It is independent of the algebra, so it also guards every proof.
    with suppress(Stalled), time_limit():
        if found := search.quick():
            return _refuted(search, found, assumptions)
    try:
        with time_limit():
            translation = Translation(rule)
            assumptions += _added(translation, claim)
            proof = _prove_either_way(translation, claim)
            if not is_defined_in_every_dimension(rule, claim):
                raise Stalled(
                    "it equals the true value wherever both are defined, but no open set was "
                    "found on which they are defined for every d. Check its logarithms, roots "
                    "and denominators, and the rule's assumptions"
                )
            return Judgement("proved", proof, assumptions)
    except Stalled as stall:
        obstacle = str(stall)
    with suppress(Stalled), time_limit():
        if found := search.thorough():
            return _refuted(search, found, _stated(rule))
    reason = f"No counterexample was found, and the claim was not proved: {obstacle}."
    return Judgement("unknown", reason, assumptions)


def _refuted(search: Search, found: Outcome, assumptions: tuple[str, ...]) -> Judgement:
    reason = "At this point the two values differ by more than their error bounds."
    with suppress(Stalled):
        reason = f"{reason} {likely_slip(search, found)}".strip()
    return Judgement("refuted", reason, assumptions, describe(search, found))


def _prove_either_way(translation: Translation, claim: Expr) -> str:
    rule = translation.rule
    if claim.op == "where" and claim.args[0] is guarding_condition(rule):
        # Off the switch, which the assumptions exclude, the step is one side's step nearby.
        with suppress(Stalled):
            for side in (1, 2):
                one_sided = Translation(on_one_side(rule, claim.args[0], side))
                proof = _prove_either_way(one_sided, claim.args[side])
            return proof
    try:
        return _prove(translation, claim)
    except Stalled:
        if not any(atom.op in ("same", "apply") for atom in translation.algebra.atoms):
            raise
    return _prove(Translation(rule, opened=True), claim)


def _prove(translation: Translation, claim: Expr) -> str:
    """How the claim follows. Raises `Stalled` if it is not shown."""
    rule, algebra = translation.rule, translation.algebra
    try:
        true = Jacobian(translation).value()
    except Singular as singular:
        if claim is MINUS_INFINITY:
            return f"det J = 0 for every d and every C^2 objective, because {singular}."
        raise Stalled(f"det J = 0, because {singular}, so the formula is -inf") from None
    if claim is MINUS_INFINITY:
        raise Stalled("the elimination did not find the Jacobian singular")
    try:
        difference = _on_solutions(translation, translation(claim) - true)
    except Singular:
        raise Stalled("one of its matrices is singular, so it is not defined") from None
    # Only now, after differentiating, since these facts need not hold on an open set.
    facts = [translation.fact(c) for c in requirements(claim, *rule.updates.values())]
    avoided = tuple(translation.fact(s)[0] for s in switches(*rule.updates.values()))
    # On a switch the step has no Jacobian, so the claim need not hold there.
    moving = frozenset(translation.state.values())
    case = Case(
        algebra,
        algebra.signs.given(*facts),
        (),
        avoided,
        moving,
        tuple(translation.guarded_logs(claim)),
    )
    if not any(vanishes(spelling, case) for spelling in _spellings(translation, difference)):
        raise Stalled("it could not be rewritten into the derived formula")
    what = "divergence" if rule.flow else "log-determinant"
    return f"The claim and the derived {what} are identical for every d and every C^2 objective."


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
        is_at_solution = atom.op in ("grad", "hess") and args[0] in solved
        return algebra.atom(atom.op, solved[args[0]]) if is_at_solution else None

    return algebra.rewrite(value, change) if solved else value


def _stated(rule: Rule) -> tuple[str, ...]:
    positive = [h for h in rule.hyperparameters if h not in rule.real]
    return (
        *([f"{', '.join(positive)} > 0"] if positive else []),
        *(f"{matrix} is symmetric positive definite" for matrix in rule.matrices),
        *map(show, rule.assumptions),
    )


def _added(translation: Translation, claim: Expr) -> tuple[str, ...]:
    """What it takes, beyond the stated assumptions, for both sides to be defined."""
    rule = translation.rule
    smooth = [s for s in switches(*rule.updates.values()) if rule.reads_state(s)]
    added = []
    for update in rule.updates.values():  # first, so that the claim's long vectors match them
        translation(update)
    for comparison in (*requirements(claim, *rule.updates.values()), *smooth):
        value, wanted = translation.fact(comparison)
        possible = translation.algebra.signs(value)
        if not possible <= wanted:
            is_short = printed_size(comparison, rule) < _MAX_QUOTED_SIZE
            text = show(comparison, rule) if is_short else "a long expression is in its domain"
            if not possible & wanted and comparison not in smooth:
                raise Stalled(f"it is defined nowhere, since it needs {text}")
            added.append(
                f"{text}, so that the step is differentiable" if comparison in smooth else text
            )
    if any(part.op == "where" and requirements(*part.args[1:]) for part in nodes(claim)):
        added.append("each branch of the claim is defined where it is taken")
    if any(part.op == "inv" and part.args[0].op != "name" for part in nodes(claim)):
        added.append("the matrices that the claim inverts are invertible")
    if rule.implicit:
        added.append("the implicit equation has a non-singular solution next(...), on any branch")
    return tuple(dict.fromkeys(added))
