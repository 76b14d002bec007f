"""A claim about sums over the entries, proved by an inequality for one entry.

Let G be a function of sums S_k = sum_i f_k(i), and let w(i) be weights that add up to 1. For any
numbers c_k, the terms

    sum_k c_k f_k(i) + (G - sum_k c_k S_k) w(i)

add up over i to G. So G >= 0 if every term is, whatever the dimension. That is a claim in a few
real variables: one entry, and the sums as parameters. Only the identity matters for soundness, and
the rest of this file guesses c and w. With the slopes of G for c it is the proof of Jensen's
inequality by a tangent, and gives those of Cauchy-Schwarz, Hoelder and Gibbs as well.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, repeat, zip_longest

from pbverify.algebra.limits import Stalled
from pbverify.inequalities.arrays import entries
from pbverify.inequalities.forms import ZERO, Form, total, variable
from pbverify.inequalities.functions import NoValue, derivative, substitute
from pbverify.inequalities.meaning import Meaning, OutsideDomain, tree_of
from pbverify.inequalities.prover import Prover
from pbverify.inequalities.search import Attempts, Goal, Shown
from pbverify.inequalities.solving import threshold
from pbverify.inequalities.trees import (
    bearing_on,
    combine,
    filled,
    integer,
    joined,
    name,
    replaced,
    show,
)
from pbverify.rules.syntax import Tree


@dataclass(frozen=True)
class Sums:
    terms: Mapping[str, Tree]  # the term of each sum, by the sum's name
    nonnegative: frozenset[str]  # the sums whose terms are known not to be negative
    conditions: Sequence[Tree]  # which every entry meets
    dimension: str


def by_one_entry(
    sums: Sums, attempts: Attempts, effort: int, prover: Prover, goal: Goal
) -> Shown | None:
    cell, values = goal.case.cell, goal.case.values
    known = [filled("g > 0", g=tree_of(g)) for g in cell.region]
    known += [filled("g == 0", g=tree_of(g)) for g in cell.unsolved]
    known += [filled("d >= 1", d=name(sums.dimension)), *sums.conditions]
    vanishing = [_at_most(sums, s) for s in sorted(sums.nonnegative) if values.get(s) == ZERO]
    solved = {x: tree_of(value) for x, value in values.items()}

    def prove(relation: str, term: Tree, facts: list[Tree]) -> Shown | None:
        claim = combine(relation, term, integer(0))
        needed = [replaced(tree, solved) for tree in (claim, *vanishing, *facts)]
        givens = bearing_on(needed, [replaced(tree, solved) for tree in known])
        return attempts.prove(needed[:1], needed[1:] + givens, effort)

    def somewhere_positive(term: Tree, facts: list[Tree]) -> Shown | None:
        """A sum that is positive has a positive term, and it is enough to be strict at that one."""
        for s, witness in sums.terms.items():
            is_positive = prover.sign(values.get(s, variable(s)), cell.region) == 1
            if is_positive and (there := prove(">", term, [*facts, filled("x > 0", x=witness)])):
                return there.under(f"It is positive at an entry with {show(witness)} > 0")
        return prove(">", term, facts)

    streams = [zip(repeat(g), _terms(sums, prover, goal, g)) for g in _forms(sums, prover, goal)]
    for g, (term, facts) in filter(None, chain.from_iterable(zip_longest(*streams))):
        shown = prove(">=", term, facts)
        if shown and goal.strict:
            shown = (there := somewhere_positive(term, facts)) and shown + there
        if shown:
            same = "It is" if g == goal.f else f"It has the sign of {g}, which is"
            heading = f"{same} the sum over i of {show(replaced(term, solved))}"
            # The factors were checked to be defined, and the rest are parts of the statement.
            return shown.where_defined().under(heading, "one entry at a time")
    return None


def _at_most(sums: Sums, s: str) -> Tree:
    return combine("<=", sums.terms[s], name(s))


def _forms(sums: Sums, prover: Prover, goal: Goal) -> list[Form]:
    """The goal solved for a sum, which is concave if any form of it is, and the goal itself."""
    region, f, solved = goal.case.cell.region, goal.f, []
    if all(not derivative(f, s).variables & set(sums.terms) for s in sums.terms):
        return [f]
    for s in sorted(f.variables & set(sums.terms)):
        size = variable(s) * (prover.sign(variable(s), region) or 1)
        flip = {s: size}  # solving for a square needs a positive unknown

        def sign(u: Form, flip: dict[str, Form] = flip) -> int | None:
            return prover.sign(substitute(u, flip, lambda _: None), region)

        with suppress(NoValue, Stalled):
            found = threshold(substitute(f, flip, sign), s, sign)
            if found and prover.is_analytic(found[1], region):
                solved.append((size - found[1]) * found[0])
    return list(dict.fromkeys([*sorted(solved, key=lambda g: g.size)[:1], f]))


def _terms(sums: Sums, prover: Prover, goal: Goal, g: Form) -> Iterator[tuple[Tree, list[Tree]]]:
    """Terms that add up to `g`, each with true facts about an entry that may help."""
    region, values = goal.case.cell.region, goal.case.values
    value = {s: values.get(s, variable(s)) for s in (*sums.terms, sums.dimension)}

    def term(slopes: dict[str, Form], spread: str) -> Tree:
        """What the slopes leave over is shared out evenly, or as the terms of the sum `spread`."""
        rest = g - total(c * value[s] for s, c in slopes.items())
        slopes = {**slopes, spread: slopes.get(spread, ZERO) + rest / value[spread]}
        if not all(prover.is_analytic(c, region) for c in slopes.values()):
            raise Stalled("a factor may be undefined")
        parts = [_multiple(c, sums.terms.get(s)) for s, c in slopes.items() if c != ZERO]
        return joined("+", parts or [integer(0)])

    slopes = {s: derivative(g, s) for s in sums.terms if s in g.variables}
    with suppress(Stalled):
        yield term(slopes, sums.dimension), []
    with suppress(Stalled, NoValue, OutsideDomain):
        yield term(_level_at_the_mean(sums, prover, goal, slopes, value), sums.dimension), []
    for s in sums.terms:
        if prover.sign(value[s], region):
            with suppress(Stalled):
                yield term(slopes, s), [_at_most(sums, s)] * (s in sums.nonnegative)


def _multiple(c: Form, term: Tree | None) -> Tree:
    if term is None:
        return tree_of(c)
    plain = {"1": term, "-1": combine("neg", term)}
    return plain.get(c.text) or combine("*", tree_of(c), term)


def _level_at_the_mean(
    sums: Sums, prover: Prover, goal: Goal, slopes: dict[str, Form], value: dict[str, Form]
) -> dict[str, Form]:
    """Add Lagrange multipliers for the plain sums, as if all entries were equal at the minimum."""
    region = goal.case.cell.region
    plain = {show(term): s for s, term in sums.terms.items() if term.op == "name"}
    if not entries(*(sums.terms[s] for s in slopes)) <= set(plain):
        raise Stalled("the mean of an entry is not known")
    means = {x: value[s] / value[sums.dimension] for x, s in plain.items()}

    def sign(u: Form) -> int:
        return prover.sign(substitute(u, means, prover.signs(region)), region) or 1

    meaning = Meaning(goal.case.values, sign)
    terms = {s: meaning.gap(combine(">", sums.terms[s], integer(0))) for s in slopes}
    f = total(c * terms[s] for s, c in slopes.items())
    tilts = {s: substitute(derivative(f, x), means, prover.signs(region)) for x, s in plain.items()}
    return slopes | {s: slopes.get(s, ZERO) - tilt for s, tilt in tilts.items()}
