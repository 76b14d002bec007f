"""Showing that a rule and a claim are defined on an open set, in every dimension.

Without this, a claim such as d*log(-mu) would be true wherever it is defined, that is, nowhere.
"""

import random
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.limits import Undefined
from pbverify.algebra.ratio import Ratio
from pbverify.algebra.signs import SIGNS_OF, ZERO
from pbverify.rules.expr import DIMENSION, MINUS_INFINITY, Expr, Kind, name, next_value, nodes
from pbverify.rules.rule import Rule
from pbverify.symbolic.sampling import TrialSampler
from pbverify.symbolic.uniform import UniformPoint

_ATTEMPTS = 160


def is_defined_in_every_dimension(rule: Rule, claim: Expr) -> bool:
    for point in _points(rule, claim):
        with suppress(Undefined):
            if rule.implicit:
                point = _solved(rule, point)
            for assumption in rule.assumptions:
                left, right = map(point, assumption.args)
                is_discrete = {p.value for p in nodes(assumption) if p.op == "name"} <= {"d", "k"}
                allowed = SIGNS_OF[assumption.op] - (frozenset() if is_discrete else ZERO)
                if not point.algebra.signs(left - right) <= allowed:
                    raise Undefined("an assumption fails")
            for expr in (*rule.updates.values(), claim):
                if expr is not MINUS_INFINITY:
                    point(expr)
            return True
    return False


def _points(rule: Rule, claim: Expr) -> Iterator[UniformPoint]:
    generator = random.Random(0)
    sampler = TrialSampler(rule, claim, generator)
    for attempt in range(_ATTEMPTS):
        algebra = Algebra()
        d, one = algebra.d, Ratio.of(1)
        # Sums grow with d, so a point that suits every d may have to shrink with it.
        shrinkings = [one, one, 1 / d, 1 / d**2, d] if attempt % 2 else [one]
        length = generator.choice([one, 1 / d, 1 / algebra.root(d, 2)]) if attempt % 4 > 1 else one
        values = sampler.draw(dimension=1, boldness=attempt / _ATTEMPTS)
        leaves = {DIMENSION: d, name(rule.clock): Ratio.of(values[rule.clock][0])}
        for text in rule.hyperparameters:
            leaves[name(text)] = values[text][0] * generator.choice(shrinkings)
        for text in rule.matrices:
            leaves[name(text, Kind.MATRIX)] = Ratio.of(Fraction(generator.randint(1, 9), 7))
        for text, kind in rule.state.items():
            leaves[rule.before(text)] = values[text][0] * (length if kind is Kind.VECTOR else one)
        for text in (*rule.vectors, *rule.noises):
            leaves[name(text, Kind.VECTOR)] = values[text][0] * length
        curvature = Fraction(generator.randint(-5, 9) or 1, 11) * generator.choice(shrinkings)
        yield UniformPoint(
            algebra, leaves, curvature, length * Fraction(generator.randint(-9, 9), 13)
        )


def _solved(rule: Rule, point: UniformPoint) -> UniformPoint:
    """A point on an implicit rule: solved for the next state, or else for the state before."""
    algebra = point.algebra
    following = {v: next_value(v, rule.state[v]) for v in rule.implicit}
    start = {**point.leaves, **{following[v]: point.leaves[rule.before(v)] for v in following}}
    for unknowns in (list(following.values()), [rule.before(v) for v in rule.state]):
        leaves = start | {leaf: algebra.symbol(leaf) for leaf in unknowns}
        loose = UniformPoint(algebra, leaves, point.curvature, point.slope, strict=False)
        equations = [loose(rule.updates[v]) - leaves[leaf] for v, leaf in following.items()]
        solution = algebra.solve(equations, [leaves[leaf].variables[0] for leaf in unknowns])
        if solution is not None:
            free = {leaves[leaf].variables[0]: start[leaf] for leaf in unknowns}
            leaves = {
                leaf: algebra.replace(algebra.replace(value, solution), free)
                for leaf, value in leaves.items()
            }
            solved = UniformPoint(algebra, leaves, point.curvature, point.slope)
            for value in leaves.values():
                if not algebra.signs.is_non_zero(value.denominator):
                    raise Undefined("the solution has a pole")
            return solved
    raise Undefined("the implicit equation could not be solved")
