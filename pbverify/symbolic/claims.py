"""The verdict on a claimed formula."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from pbverify.algebra.limits import Stalled, time_limit
from pbverify.rules.expr import MINUS_INFINITY, Expr
from pbverify.rules.rule import Rule
from pbverify.symbolic.assumptions import objectives, stated
from pbverify.symbolic.counterexamples import BothSides, CounterexampleSearch
from pbverify.symbolic.diagnosis import describe, likely_slip
from pbverify.symbolic.witness import is_defined_in_every_dimension


@dataclass(frozen=True)
class Judgement:
    verdict: Literal["proved", "refuted", "unknown"]
    reason: str
    assumptions: tuple[str, ...] = ()
    counterexample: dict[str, str] | None = None


def judge_claim(
    rule: Rule, claim: Expr, quadratic: bool, prove: Callable[[Expr], tuple[str, ...]]
) -> Judgement:
    """`prove` gives what its proof assumes beyond the rule's own statements, or stalls."""
    search = CounterexampleSearch(rule, claim, "quadratic" if quadratic else "general")
    assumptions = stated(rule, quadratic)
    # The search goes first. It is independent of the algebra, so it also guards every proof.
    with suppress(Stalled), time_limit():
        if found := search.quick():
            return _refuted(search, found, assumptions)
    try:
        with time_limit():
            added = prove(claim)
            if not is_defined_in_every_dimension(rule, claim):
                raise Stalled(
                    "it equals the true value wherever both are defined, but no open set was "
                    "found on which they are defined for every d. Check its logarithms, roots "
                    "and denominators, and the rule's assumptions"
                )
            return Judgement("proved", _proved(rule, claim, quadratic), assumptions + added)
    except Stalled as stall:
        obstacle = str(stall)
    with suppress(Stalled), time_limit():
        if found := search.thorough():
            return _refuted(search, found, assumptions)
    reason = f"No counterexample was found, and the claim was not proved: {obstacle}."
    return Judgement("unknown", reason, assumptions)


def _proved(rule: Rule, claim: Expr, quadratic: bool) -> str:
    unknowns = ", ".join((*rule.functions, *rule.potentials))
    scope = f"every d and every {objectives(rule, quadratic)} objective"
    scope += f", whatever {unknowns} may be" if unknowns else ""
    if claim is MINUS_INFINITY:
        return f"det J = 0 for {scope}."
    what = "divergence" if rule.flow else "log-determinant"
    return f"The claim and the derived {what} are identical for {scope}."


def _refuted(
    search: CounterexampleSearch, found: BothSides, assumptions: tuple[str, ...]
) -> Judgement:
    reason = "At this point the two values differ by more than their error bounds."
    with suppress(Stalled):
        reason = f"{reason} {likely_slip(search, found)}".strip()
    return Judgement("refuted", reason, assumptions, describe(search, found))
