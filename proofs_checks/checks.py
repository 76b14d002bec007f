"""The kinds of check that evidence is made of. Nothing here knows about a particular paper."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import sympy as sp
from sympy.core.function import AppliedUndef

import pbverify as pb
from pbverify.inequalities.statement import read

Status = Literal["passed", "failed", "unknown"]

_PATIENCE = 120  # seconds of processor time; far more than any check needs


@dataclass(frozen=True)
class Check:
    """One thing that was computed. Only a check without an `error_level` is a proof of `what`."""

    what: str
    method: str
    outcome: Status
    reason: str = ""
    error_level: str = ""


@cache
def holds(statement: str, *given: str) -> Check:
    """`pb.prove` proves the statement for all values, and dimensions, that meet `given`."""
    result = pb.prove(statement, given=list(given), timeout=_PATIENCE)
    what = f"`{statement}`" + (" for " + ", ".join(f"`{g}`" for g in given) if given else "")
    added = [text for text in result.assumptions if text not in read(statement, given).notes]
    if result.verdict == "proved" and added:
        narrowed = f"proved only where {', '.join(added)}; add that to the given"
        return Check(what, "prove", "unknown", narrowed)
    return _from_verdict(what, "prove", result, wanted="proved")


@cache
def logdet_is(rule: str, formula: str) -> Check:
    """`pb.verify` proves that the formula is log|det J| of the rule, in every dimension."""
    what = f"`{rule}` has log-determinant `{formula}`"
    return _from_verdict(what, "verify", pb.verify(rule, formula), wanted="proved")


def logdet_is_not(rule: str, formula: str) -> Check:
    """`pb.verify` finds an exact counterexample to the formula."""
    what = f"`{rule}` does not have log-determinant `{formula}`"
    return _from_verdict(what, "verify", pb.verify(rule, formula), wanted="refuted")


@cache
def injective(rule: str) -> Check:
    """`pb.derive` shows that the step is injective for every C^2 objective, if det J != 0."""
    result = pb.derive(rule)
    undecided = result.injective == "unknown"
    outcome = "unknown" if undecided else _outcome(result.injective == "always")
    return Check(f"`{rule}` is injective for every objective", "derive", outcome, result.reason)


def identity(what: str, left: Any, right: Any) -> Check:
    """Two SymPy expressions are equal for all values of their symbols."""
    left, right = sp.sympify(left, strict=True), sp.sympify(right, strict=True)
    if left.has(sp.Float) or right.has(sp.Float):
        raise ValueError(f"{what}: an identity needs exact numbers, but got {left} = {right}")
    residue = sp.expand(left - right)
    if residue != 0 and residue.is_commutative:
        residue = sp.simplify(residue)
    if residue == 0:
        return Check(what, "identity", "passed")
    outcome: Status = "failed" if _has_nonzero_instance(residue) else "unknown"
    return Check(what, "identity", outcome, f"leaves {residue}")


def exactly(what: str, truth: bool) -> Check:
    """A comparison of fractions or of Arb balls, where it is true only if it is certain."""
    return Check(what, "exact or ball", _outcome(bool(truth)))


def for_each(what: str, cases: Iterable[bool]) -> Check:
    """A finite claim, decided exactly in every one of its cases."""
    truths = list(cases)
    return Check(what, "enumeration", _outcome(bool(truths) and all(truths)))


def sampled(what: str, cases: Iterable[bool], precision: str) -> Check:
    """Some cases of an infinite claim: evidence, and never a proof."""
    truths = list(cases)
    level = f"{len(truths)} cases, {precision}"
    return Check(what, "numerical", _outcome(bool(truths) and all(truths)), error_level=level)


def _has_nonzero_instance(residue: sp.Expr) -> bool:
    """What SymPy cannot cancel may still be zero, so it takes an instance to call it false."""
    functions = sorted(residue.atoms(AppliedUndef), key=str)
    instance = residue.subs({f: sp.exp(n * sum(f.args)) for n, f in enumerate(functions, 1)}).doit()
    symbols = sorted(instance.free_symbols, key=str)
    value = instance.subs({symbol: n for n, symbol in enumerate(symbols, 2)})
    return bool(value.is_finite) and value.is_zero is False


def _outcome(passed: bool) -> Status:
    return "passed" if passed else "failed"


def _from_verdict(what: str, method: str, result: Any, wanted: str) -> Check:
    if result.verdict == "unknown":
        return Check(what, method, "unknown", result.reason)
    return Check(what, method, _outcome(result.verdict == wanted), result.reason)
