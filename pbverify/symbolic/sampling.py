"""Exact points at which to try a claim: plain ones first, then extreme ones and near misses."""

import random
from fractions import Fraction
from typing import Any

from pbverify.algebra.balls import ball
from pbverify.algebra.limits import Undefined
from pbverify.rules.expr import (
    DIMENSION,
    OF_OBJECTIVE,
    UNKNOWNS,
    Expr,
    Kind,
    contains,
    name,
    names_in,
    nodes,
)
from pbverify.rules.rule import Rule
from pbverify.symbolic.balls import BallEvaluator, Dual

Values = dict[str, list[Fraction]]

_MAX_REPAIRS = 100
_PLAIN = [
    Fraction(n, m) for n, m in ((1, 2), (1, 4), (3, 4), (1, 3), (2, 3), (1, 5), (3, 5), (1, 8))
]


class TrialSampler:
    def __init__(self, rule: Rule, claim: Expr, generator: random.Random) -> None:
        self.rule, self.random = rule, generator
        # A claim that is wrong only somewhere tends to say where, in its own numbers.
        parts = nodes(claim, *rule.updates.values(), *rule.assumptions)
        self.constants = sorted({abs(p.value) for p in parts if p.op == "number"} - {0}) or [1]

    def draw(self, dimension: int, boldness: float) -> Values:
        """Values for the hyperparameters, the clock and the state. Assumptions may still fail."""
        rule = self.rule
        values = {
            text: [
                self._value(text, boldness)
                for _ in range(dimension if kind_of(rule, text) is Kind.VECTOR else 1)
            ]
            for text in (
                *rule.hyperparameters,
                rule.clock,
                *rule.state,
                *rule.vectors,
                *rule.noises,
            )
        }
        for repair in range(_MAX_REPAIRS):
            broken = self._broken(values, dimension)
            if not broken:
                break
            for text, index in broken:
                values[text][index % len(values[text])] = self._value(text, repair / 10)
        return values

    def _broken(self, values: Values, dimension: int) -> list[tuple[str, int]]:
        """For each entry at which an assumption fails, one of its names to draw again."""
        evaluate = BallEvaluator(dimension, {}, as_leaves(self.rule, values, dimension))
        broken = []
        for assumption in self.rule.assumptions:
            names = [text for text in names_in(assumption) if text != "d"]
            is_plain = not contains(assumption, *OF_OBJECTIVE, *UNKNOWNS)
            if names and is_plain and all(text in values for text in names):
                try:
                    failing = [i for i, x in enumerate(evaluate(assumption).entries) if x.is_zero()]
                except Undefined:
                    failing = [self.random.randrange(dimension)]
                broken += [(self.random.choice(names), index) for index in failing]
        return broken

    def _value(self, text: str, boldness: float) -> Fraction:
        if text in self.rule.vectors and self.random.random() < 0.3:  # it may serve as a mask
            return Fraction(0)
        if text in (*self.rule.state, *self.rule.vectors, *self.rule.noises):
            return self._entry(boldness)
        if text == "k":
            return Fraction(self._count(boldness))
        if text in self.rule.real and self.random.random() < boldness / 4:
            return Fraction(0)
        return self._magnitude(boldness) * (self._sign() if text in self.rule.real else 1)

    def dimensions(self, largest: int) -> list[int]:
        """Dimensions next to the whole numbers that the claim mentions."""
        near = {int(c) + step for c in self.constants for step in (0, 1)}
        return sorted(n for n in near if 1 <= n <= largest)

    def _sign(self) -> int:
        return self.random.choice((-1, 1))

    def _count(self, boldness: float) -> int:
        if self.random.random() < boldness:
            return int(self.random.choice(self.constants)) + self.random.randint(0, 1)
        return self.random.choice((0, 0, 1, 1, 2, 5))

    def _entry(self, boldness: float) -> Fraction:
        if self.random.random() < boldness / 8:
            return Fraction(0)
        return self._magnitude(boldness) * self.random.choice((1, 2, 3)) * self._sign()

    def _magnitude(self, boldness: float) -> Fraction:
        choose = self.random.choice
        if self.random.random() >= boldness:
            return choose(_PLAIN)
        if self.random.random() < 0.5:
            return choose(_PLAIN) * choose((2, 4, 8, 40, 1000, Fraction(1, 10), Fraction(1, 1000)))
        constant, other = (Fraction(choose(self.constants)) for _ in range(2))
        offset = choose((0, constant, constant / 2, other / 2, (other - constant) / 2))
        return abs(constant + self._sign() * offset) or constant


def kind_of(rule: Rule, text: str) -> Kind:
    is_constant = text in (*rule.vectors, *rule.noises)
    return Kind.VECTOR if is_constant else rule.state.get(text, Kind.SCALAR)


def as_leaves(rule: Rule, values: Values, dimension: int) -> dict[Expr, Any]:
    leaves = {DIMENSION: Dual([ball(dimension)])}
    for text, entries in values.items():
        leaves[name(text, kind_of(rule, text))] = Dual(list(map(ball, entries)))
    return leaves
