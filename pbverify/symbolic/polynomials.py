"""The concrete objectives and functions of counterexamples, in Arb's ball arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import perm
from typing import Any

from flint import arb, arb_mat

from pbverify.algebra.balls import Ball, ball, power

Matrix = Any  # flint.arb_mat


def diagonal(entries: Sequence[Ball]) -> Matrix:
    matrix = arb_mat(len(entries), len(entries))
    for i, entry in enumerate(entries):
        matrix[i, i] = entry
    return matrix


def column(entries: Sequence[Ball]) -> Matrix:
    return arb_mat(len(entries), 1, list(entries))


@dataclass(frozen=True)
class RidgeSum:
    """sum_j weight_j (direction_j . x)^degree_j / degree_j: its Hessians need not commute."""

    ridges: tuple[tuple[Fraction, tuple[int, ...], int], ...]

    def value(self, x: Sequence[Ball]) -> Ball:
        return sum(self._along(x, order=0)[1], arb(0))

    def gradient(self, x: Sequence[Ball]) -> list[Ball]:
        directions, slopes = self._along(x, order=1)
        return (directions.transpose() * column(slopes)).entries()

    def hessian(self, x: Sequence[Ball]) -> Matrix:
        directions, curvatures = self._along(x, order=2)
        return directions.transpose() * diagonal(curvatures) * directions

    def third(self, x: Sequence[Ball], v: Sequence[Ball]) -> Matrix:
        """The derivative of the Hessian along v."""
        directions, rates = self._along(x, order=3)
        speeds = diagonal((directions * column(v)).entries())
        return directions.transpose() * (diagonal(rates) * speeds) * directions

    def _along(self, x: Sequence[Ball], order: int) -> tuple[Matrix, list[Ball]]:
        """The directions, and each term's derivative along its own."""
        directions = arb_mat([list(direction) for _, direction, _ in self.ridges])
        heights = (directions * column(x)).entries()
        return directions, [
            ball(weight * perm(n, order) / n) * power(height, max(n - order, 0))
            for (weight, _, n), height in zip(self.ridges, heights, strict=True)
        ]

    def __str__(self) -> str:
        def ridge(weight: Fraction, direction: tuple[int, ...], degree: int) -> str:
            parts = [
                {1: "", -1: "-"}.get(c, f"{c}*") + f"x{i + 1}" for i, c in enumerate(direction) if c
            ]
            base = parts[0] if len(parts) == 1 and "x" in parts[0][:1] else f"({' + '.join(parts)})"
            scale = f"{weight / degree}*" if abs(weight) != degree else "-" * (weight < 0)
            return scale + base + (f"^{degree}" if degree > 1 else "")

        return " + ".join(ridge(*r) for r in self.ridges if any(r[1])).replace("+ -", "- ")
