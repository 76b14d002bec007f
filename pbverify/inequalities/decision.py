"""From a problem to a verdict, in rounds of growing effort.

`proved` needs a proof, of the problem or of a more general one, and a point of the problem's own
domain. `refuted` needs a point at which the problem itself is evaluated and found false.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from flint import arb

from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import allowing
from pbverify.inequalities.arrays import Arrays, entry_of
from pbverify.inequalities.balls import PRECISION, RealPoint, constant_sign
from pbverify.inequalities.counterexamples import failing_claims, simplified
from pbverify.inequalities.dimensions import in_every_dimension
from pbverify.inequalities.forms import SIZES, Form, number
from pbverify.inequalities.generalising import (
    for_any_power,
    large_power,
    with_named_floors,
    with_named_parts,
)
from pbverify.inequalities.instances import Instance
from pbverify.inequalities.meaning import Meaning, OutsideDomain
from pbverify.inequalities.proofs import ProofStep, methods, written
from pbverify.inequalities.result import Conclusion
from pbverify.inequalities.sampling import Values
from pbverify.inequalities.search import ROUNDS, Attempts, ProofSearch, Shown, points
from pbverify.inequalities.series import as_sums
from pbverify.inequalities.statement import Conjecture
from pbverify.inequalities.trees import show
from pbverify.precision import working_precision
from pbverify.rules.expr import COMPARISONS

_GENERALISATIONS = (with_named_floors, as_sums, for_any_power, with_named_parts)
_SLOW_TO_EXPAND = 25  # from this power of a sum on, one step of the plain search may take seconds
_LEGEND = (
    "Each claim is a side of the statement minus the other, or a step towards it. The lines below "
    "a claim show it. The signs of factors, and that a function is defined, are proved in the same "
    "way and not listed."
)


def decide(
    problem: Conjecture,
    rounds: int = len(ROUNDS),
    progress: Callable[[Conclusion], None] = lambda _: None,
) -> Conclusion:
    """The verdict, after a bounded number of steps. It sets Arb's precision while it runs.

    `progress` is told what is still unknown before each further round.
    """
    judge = _in_dimensions if problem.arrays else _in_numbers
    with working_precision(PRECISION), allowing(SIZES):
        for judgement, is_final in judge(problem, Attempts(), rounds):
            judgement = replace(judgement, assumptions=[*judgement.assumptions, *problem.notes])
            if is_final:
                break
            progress(judgement)
    return judgement


def _in_numbers(
    problem: Conjecture, attempts: Attempts, rounds: int
) -> Iterator[tuple[Conclusion, bool]]:
    """A judgement for each round, with whether it is the last."""
    plain = attempts.search(problem, hasty=False)
    is_slow = large_power(problem) >= _SLOW_TO_EXPAND
    if is_slow and (values := _plain_failure(problem)) is not None:
        yield _refuted(problem, simplified(problem, values), {}), True
    for effort in range(1, min(rounds, 3 if is_slow else 1) + 1):
        shown = _at_once(problem, attempts, effort, is_slow)
        if shown and _has_point(problem):
            yield _proved(shown), True
        if is_slow and (values := _counterexample(problem, attempts)) is not None:
            yield _refuted(problem, simplified(problem, values), {}), True
    for effort in range(1, rounds + 1):
        shown, assumptions = plain.advance(effort).shown, plain.cases.assumptions
        if shown is None and plain.counterexample is None and plain.irrational is None:
            shown = _more_generally(problem, attempts, plain, effort)
        if (values := _counterexample(problem, attempts)) is not None:
            yield _refuted(problem, simplified(problem, values), assumptions), True
        elif shown is None:
            yield Conclusion("unknown", plain.hindrance, None, list(assumptions)), attempts.are_over
        elif plain.inhabited or _has_point(problem):
            yield _proved(shown), True
        else:
            yield _vacuous(shown), True


def _at_once(problem: Conjecture, attempts: Attempts, effort: int, is_slow: bool) -> Shown | None:
    """The generalisations that are likely to be quicker than the problem's own first round."""
    for generalise in (as_sums, for_any_power) * is_slow + (with_named_parts,):
        if (shown := generalise(problem, attempts, effort)) and not _narrowing(problem, shown):
            return shown
    return None


def _more_generally(
    problem: Conjecture, attempts: Attempts, plain: ProofSearch, effort: int
) -> Shown | None:
    for generalise in _GENERALISATIONS:
        shown = generalise(problem, attempts, effort)
        if shown and _narrowing(problem, shown) <= set(plain.cases.assumptions):
            # The problem's own cases give its domain, if they could all be listed.
            own = Shown((), plain.cases.assumptions)
            return own + (shown if plain.obstacle else shown.where_defined())
    return None


def _narrowing(problem: Conjecture, shown: Shown) -> set[str]:
    """The assumptions of a more general proof that may leave out points of the problem's domain."""
    # Under an `or`, the statement can have a value where one of its parts has none.
    return {text for text, narrows in shown.assumptions.items() if narrows or _has_or(problem)}


def _has_or(problem: Conjecture) -> bool:
    return any(part.op == "or" for t in (*problem.claims, *problem.givens) for part in t.walk())


def _counterexample(problem: Conjecture, attempts: Attempts) -> Values | None:
    """Those of lemmas and of more general problems are tried too."""
    found = (search.counterexample for search in attempts.searches.values())
    for values in (values for values in found if values is not None):
        if set(problem.names) <= set(values) and failing_claims(problem, values):
            return {x: values[x] for x in problem.names}
    return None


def _plain_failure(problem: Conjecture) -> Values | None:
    return next((values for values in points(problem) if failing_claims(problem, values)), None)


def _has_point(problem: Conjecture) -> bool:
    return any(failing_claims(problem, values) is not None for values in points(problem))


def _in_dimensions(
    problem: Conjecture, attempts: Attempts, rounds: int
) -> Iterator[tuple[Conclusion, bool]]:
    arrays = problem.arrays
    assert arrays is not None
    reason = "no counterexample was found, and no proof for every dimension."
    if arrays.obstacle:
        reason = f"no diagonal matrix was found to break it, and others may: {arrays.obstacle}."
    line = Instance(problem, 0, 1)
    if (values := _plain_failure(line.problem)) is not None:
        yield _refuted_in(line, values), True
    for effort in range(1, rounds + 1):
        shown = None
        with suppress(Stalled):
            if not arrays.obstacle:
                shown = in_every_dimension(problem.claims, problem.givens, arrays, attempts, effort)
        narrowing = _narrowing(problem, shown) if shown else set()
        if shown is None or narrowing:
            for instance in _instances(problem, attempts, effort):
                if (values := _failing_point(instance.problem, attempts, effort)) is not None:
                    yield _refuted_in(instance, values), True
        if narrowing and not _is_narrowed_anyway(problem, attempts):
            needed = "; ".join(sorted(narrowing))
            shown, reason = None, f"the proof that was found needs a further condition: {needed}."
        if shown is None:
            yield Conclusion("unknown", reason), effort > 1 and attempts.are_over
        elif _has_instance(problem, attempts):
            steps = (ProofStep(_notation(arrays)), *shown.steps)
            yield _proved(replace(shown, steps=steps), " for every dimension"), True
        else:
            yield _vacuous(shown), True


def _is_narrowed_anyway(problem: Conjecture, attempts: Attempts) -> bool:
    """Whether it is so in one dimension too, as for x^p with a real p, and not for x^d."""
    line = attempts.search(Instance(problem, 0, 1).problem).advance(1)
    return line.inhabited and any(line.cases.assumptions.values()) and not _has_or(problem)


def _refuted_in(instance: Instance, values: Values) -> Conclusion:
    instance = instance.smallest(values)
    values = simplified(instance.problem, values)
    return replace(
        _refuted(instance.problem, values, {}),
        reason="the statement is false there, by exact and ball arithmetic.",
        counterexample=instance.written(values),
    )


def _notation(arrays: Arrays) -> str:
    words = {"vector": "entry", "matrix": "eigenvalue"}
    names = (f"{entry_of(x, s)} is the i-th {words[s]} of {x}" for x, s in arrays.shapes.items())
    basis = " Where a matrix acts on vectors, they are written in its eigenvectors."
    return f"{', '.join(names)}.{basis * (len(set(arrays.shapes.values())) > 1)}"


def _instances(problem: Conjecture, attempts: Attempts, effort: int) -> Iterator[Instance]:
    """Small dimensions, and large ones in which the statement seems to fail."""
    yield from (Instance(problem, 0, 1), Instance(problem, 1, 2))
    for singles in (0, 1):
        loose = Instance(problem, singles, None)
        if (values := _failing_point(loose.problem, attempts, effort)) is not None:
            yield from loose.near(values)
            yield loose.sized(2 * int(values[loose.arrays.dimension].ceil()))
    if effort > 1:
        yield Instance(problem, 2, 3)


def _failing_point(problem: Conjecture, attempts: Attempts, effort: int) -> Values | None:
    search = attempts.search(problem)
    if search.effort == 0 and (values := _plain_failure(problem)) is not None:
        return values
    return search.advance(effort).counterexample


def _has_instance(problem: Conjecture, attempts: Attempts) -> bool:
    def candidates() -> Iterator[Instance]:
        yield from (Instance(problem, size - 1, size) for size in (1, 2, 3))
        for loose in (Instance(problem, singles, None) for singles in (0, 1)):
            yield from (near for values in points(loose.problem, 4) for near in loose.near(values))

    return any(_has_point(x.problem) for x in candidates()) or any(
        attempts.search(x.problem).advance(1).inhabited for x in candidates()
    )


def _proved(shown: Shown, scope: str = "") -> Conclusion:
    steps = "; ".join(methods(shown.steps)[:12]) or "exact simplification"
    where = scope or (f" in each of {shown.cases} cases" if shown.cases > 1 else "")
    working = f"{_LEGEND}\n\n{written(shown.steps) or 'In every case an alternative holds.'}"
    return Conclusion(
        "proved", f"shown{where} by: {steps}.", None, list(shown.assumptions), working
    )


def _vacuous(shown: Shown) -> Conclusion:
    reason = (
        f"no point {'exists' if shown.cases == 0 else 'was found'} where the given holds and the "
        "statement is defined, so a proof would say nothing. Check the conditions."
    )
    return Conclusion("unknown", reason, None, list(shown.assumptions))


def _refuted(problem: Conjecture, values: Values, assumptions: dict[str, bool]) -> Conclusion:
    """The point is in the domain, so it meets each assumption but those that narrow the domain."""
    claim = (failing_claims(problem, values) or problem.claims)[0]
    reason = f"{show(claim)} is false{' there' * bool(values)}, by exact and ball arithmetic."
    meaning = Meaning({x: number(value) for x, value in values.items()}, constant_sign)
    lines = [f"At {', '.join(f'{x} = {values[x]}' for x in problem.names) or 'face value'}:"]
    for part in (part for part in claim.walk() if part.op in COMPARISONS):
        try:
            left, right = (_decimal(meaning.value(side)) for side in part.args)
        except (OutsideDomain, Stalled):
            continue
        lines.append(f"  in {show(part)}, the left side is {left} and the right side {right}.")
    kept = [text for text, narrows in assumptions.items() if not narrows]
    point = {x: str(values[x]) for x in problem.names}
    return Conclusion("refuted", reason, point, kept, "\n".join(lines))


def _decimal(value: object) -> str:
    if not isinstance(value, Form):
        return "infinite"
    exact, ball = value.rational, arb(RealPoint({})(value))
    return str(exact) if exact is not None and exact.height_bits() < 100 else ball.str(30)
