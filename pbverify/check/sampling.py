"""Seeded points at which a rule's assumptions hold, each with an objective of its own."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from pbverify.check.arithmetic import Array, Map, array, entrywise, identity, mp
from pbverify.check.point import BareRule, Point
from pbverify.rules.expr import DIMENSION, UNKNOWNS, Expr, Kind, nodes

_REPAIRS = 60


@dataclass(frozen=True)
class _Ridges:
    """sum_j w_j*(u_j^2/2 + bend*sqrt(1 + u_j^2)), where u = A @ x + b.

    A has more rows than columns, so Hessians at different points do not commute unless bend = 0.
    """

    A: Array
    b: Array
    w: Array
    bend: int

    def value(self, x: Array) -> Array:
        squares = (self.A @ x + self.b) ** 2
        return np.array([self.w @ (squares / 2 + entrywise(mp.sqrt, squares + 1) * self.bend)])

    def slopes(self, x: Array) -> Array:
        u = self.A @ x + self.b
        return self.w * (u + u * self.bend / entrywise(mp.sqrt, u * u + 1))

    def gradient(self, x: Array) -> Array:
        return self.slopes(x) @ self.A


class Sampler:
    def __init__(
        self, step: BareRule, exprs: Sequence[Expr], fixed: Mapping[str, float], quadratic: bool
    ) -> None:
        self.step, self.fixed, self.quadratic = step, fixed, quadratic
        self.random = random.Random(0)
        self.parts = list(nodes(step.clock, *step.state, *step.updates, *step.assumptions, *exprs))
        self.landmarks = self._landmarks(self.parts)

    def draw(self, d: int, boldness: float, *wanted: Expr) -> Point | None:
        """A point at which the assumptions hold, and the comparisons in `wanted` too.

        `boldness` is the chance that a number is extreme, or next to one in the rule.
        """
        signs = self.random.choice([(1, -1), (1, -1), (1,)]) if boldness else (1, -1)
        leaves = {}
        for leaf in self.parts:
            if leaf.op == "name" and leaf.kind is Kind.MATRIX:
                root = self._uniform(d, d)
                leaves[leaf] = (root @ root.T + identity(d)) / 2
            elif leaf.op == "name" and leaf is not DIMENSION:
                entries = range(d if leaf.kind is Kind.VECTOR else 1)
                leaves[leaf] = array(
                    [self._entry(leaf, boldness, self.landmarks, signs) for _ in entries]
                )
        point = Point(self.step, d, leaves, self._maps(d, boldness))
        for _ in range(_REPAIRS):
            if not sum(self._repairs(point, x) for x in (*self.step.assumptions, *wanted)):
                return point
        return None

    def _repairs(self, point: Point, comparison: Expr) -> int:
        """The number of entries at which it fails. For each, one of its names is drawn again."""
        failing = np.flatnonzero(point(comparison) != 1)
        parts = list(nodes(comparison))
        names = [p for p in parts if p in point.leaves and p.kind is not Kind.MATRIX]
        for index in failing if names else ():
            entries = point.leaves[leaf := self.random.choice(names)]
            place = index if comparison.kind is Kind.VECTOR else self.random.randrange(point.d)
            entries[place % len(entries)] = mp.mpf(self._entry(leaf, 0.7, self._landmarks(parts)))
        return len(failing)

    def _landmarks(self, parts: list[Expr]) -> list[float]:
        """A narrow domain or a rare branch tends to lie next to a number that is written there."""
        numbers = (p.value if p.op == "number" else self.fixed.get(p.value, 0) for p in parts)
        return sorted({1.0, *(float(abs(x)) for x in numbers if 1e-30 < abs(x) < 1e30)})

    def _entry(
        self, leaf: Expr, boldness: float, landmarks: list[float], signs: Sequence[int] = (1, -1)
    ) -> float:
        pick, uniform = self.random.choice, self.random.uniform
        is_bold = self.random.random() < boldness
        if leaf.value in self.fixed:
            return self.fixed[leaf.value]
        if leaf is self.step.clock and not self.step.flow:
            return int(pick(landmarks)) + pick((0, 1)) if is_bold else pick((0, 1, 2, 3, 7))
        size = uniform(0.1, 0.9)
        if is_bold:
            near, other = pick(landmarks), pick(landmarks)
            beside = near * (1 + pick((1, -1)) * 10 ** uniform(-6, 0))
            size = pick((10 ** uniform(-3, 3), beside, beside, uniform(near, other)))
        if leaf.kind is Kind.VECTOR or leaf in self.step.state or leaf.value in self.step.real:
            return size * pick(signs) * (1 if is_bold else 2)
        return size

    def _uniform(self, *shape: int) -> Array:
        return array([self.random.uniform(-1, 1) for _ in range(np.prod(shape))]).reshape(shape)

    def _ridges(self, size: int, scale: float, bend: int) -> _Ridges:
        A, b, w = self._uniform(size + 1, size), self._uniform(size + 1), self._uniform(size + 1)
        is_convex = self.random.random() < 0.5
        return _Ridges(A, b, (abs(w) if is_convex else w) * scale, bend)

    def _maps(self, d: int, boldness: float) -> dict[tuple[str, Any], Map]:
        scale = 10 ** (boldness * self.random.uniform(-3, 3))
        objective = self._ridges(d, scale, bend=not self.quadratic)
        maps: dict[tuple[str, Any], Map] = {
            ("objective", None): objective.value,
            ("grad", None): _remembered(objective.gradient),
        }
        for part in (p for p in self.parts if p.op in UNKNOWNS):
            ridges = self._ridges(d * len(part.args), 1, bend=1)
            if part.op in ("function", "jac"):
                function = part.value[0] if part.op == "jac" else part.value
                maps["function", function] = _mixed(ridges, self._uniform(len(ridges.w), d))
            else:
                maps["potential", part.value] = ridges.value
                maps["potential_grad", part.value] = ridges.gradient
        return maps


def _remembered(function: Map) -> Map:
    """Most columns of a Jacobian move the other state, and leave the gradient's point alone."""
    at = lru_cache(maxsize=8)(lambda entries, _bits: function(np.array(entries)))
    return lambda x: at(tuple(x), mp.prec).copy()


def _mixed(ridges: _Ridges, mixing: Array) -> Map:
    """A map whose Jacobian, unlike a gradient's, is not symmetric."""
    return lambda x: ridges.slopes(x) @ mixing
