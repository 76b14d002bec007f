"""A counterexample in words, and a guess at the slip behind it. No verdict rests on the guess."""

from collections.abc import Callable, Sequence

from pbverify.algebra.balls import Ball
from pbverify.precision import working_precision
from pbverify.rules.expr import Kind, contains, names_in
from pbverify.symbolic.counterexamples import BothSides, CounterexampleSearch, Family, TrialPoint
from pbverify.symbolic.sampling import kind_of

_DIGITS = 12


def describe(search: CounterexampleSearch, found: BothSides) -> dict[str, str]:
    """Names and values. No name in a rule can clash with a key that has a space."""
    with working_precision(search.bits):
        is_finite = found.true is not None and found.claimed is not None
        digits = digits_to_differ(found.true, found.claimed) if is_finite else _DIGITS
        values = {"true value": found.true, "claimed value": found.claimed}
        return describe_point(search, found.point, digits) | {
            key: "-inf" if x is None else decimal(x, digits) for key, x in values.items()
        }


def digits_to_differ(a: Ball, b: Ball) -> int:
    """Enough to show the difference, however small."""
    gap = abs(a - b) / abs(a).max(abs(b))
    return _DIGITS + max(0, int(float(-gap.mid().log() / 2.302585)) - 6)


def describe_point(
    search: CounterexampleSearch, point: TrialPoint, digits: int = _DIGITS
) -> dict[str, str]:
    """Polynomials are in x1, x2, ...: the entries of their arguments, one after another."""
    rule, trial = search.rule, point.trial
    shown = {"d": str(trial.dimension)}
    for text, polynomials in trial.functions.items():
        key = text or ("objective" if "objective" not in trial.values else "the objective")
        shown[key] = _listed(polynomials) if text in rule.functions else str(polynomials[0])
    clock = [rule.clock] if rule.clock in names_in(search.claim, *rule.updates.values()) else []
    for text in (*rule.state, *rule.hyperparameters, *rule.vectors, *rule.noises, *clock):
        entries = trial.values[text]
        shown[text] = _listed(entries) if kind_of(rule, text) is Kind.VECTOR else str(entries[0])
    for text, rows in trial.matrices.items():
        shown[text] = _listed([_listed(row) for row in rows])
    for text in rule.implicit:
        solution = point.leaves[rule.after(text)].entries
        shown[f"next({text})"] = _listed([decimal(x, digits) for x in solution])
    return shown


def _listed(entries: Sequence[object]) -> str:
    return f"[{', '.join(map(str, entries))}]"


def decimal(value: Ball, digits: int) -> str:
    return "0" if value.contains(0) else value.mid().str(digits, radius=False)


def likely_slip(search: CounterexampleSearch, found: BothSides) -> str:
    def always(
        test: Callable[[BothSides], bool], dimensions: list[int], family: Family | None = None
    ) -> bool:
        outcomes = list(search.outcomes(dimensions, family=family, like=found.point.trial))
        with working_precision(search.bits):
            return len(outcomes) > 1 and all(map(test, outcomes))

    def times(factor: Callable[[int], int]) -> Callable[[BothSides], bool]:
        def matches(o: BothSides) -> bool:
            if o.true is None or o.claimed is None:
                return False
            return o.true.overlaps(o.claimed * factor(o.point.trial.dimension))

        return matches

    if found.true is None:
        return "The Jacobian is singular there, to the precision used."
    if always(times(lambda d: -1), [1, 2, 3]):
        return "It looks like a sign: log|det J| is minus the claim, which is the volume term."
    if always(times(lambda d: d), [1, 2, 3]):
        return "It looks like a missing factor d: each coordinate contributes the claimed amount."
    if always(times(lambda d: -d), [1, 2, 3]):
        return "It looks like a sign and a missing factor d."
    holds = times(lambda d: 1)
    has_hessian = contains(search.claim, "hess") and search.family == "general"
    if has_hessian and always(holds, [2, 2, 3, 3], "separable"):
        return "It held where the Hessians were diagonal: check the order of the matrix products."
    if always(holds, [1, 1, 1, 1]) and found.point.trial.dimension > 1:
        return "It held for d = 1: look for a missing factor d, a rank-one term or a wrong order."
    if has_hessian and always(holds, [1, 2, 2, 3], "quadratic"):
        return "It held on quadratics: a Hessian is probably taken at the wrong point."
    return ""
