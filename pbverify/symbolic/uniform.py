"""Exact values at states whose coordinates are all equal, on a quadratic objective.

There a vector is one number, and a matrix has two eigenvalues: one along the all-ones vector and
one across it. So a single evaluation can cover every dimension.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.limits import Undefined
from pbverify.algebra.ratio import Ratio, total
from pbverify.algebra.signs import NON_ZERO, POSITIVE, SignSet
from pbverify.rules.domain import is_whole
from pbverify.rules.expr import COMPARISONS, DIMENSION, Expr, Kind, fold, names_in
from pbverify.rules.functions import FUNCTIONS

_Eigenvalues = tuple[Ratio, Ratio]


@dataclass(frozen=True)
class UniformPoint:
    algebra: Algebra
    leaves: Mapping[Expr, Ratio]  # a declared matrix is this multiple of I
    # grad(x) = curvature*x + slope. So is a potential's gradient, and a function of a sum x.
    curvature: Ratio
    slope: Ratio
    # Whether to insist that each operation is shown to be defined, and continuous, nearby.
    strict: bool = True

    def __call__(self, expr: Expr) -> Ratio:
        value = fold(expr, self._guarded)
        if isinstance(value, Undefined):
            raise value
        return value

    def _guarded(self, expr: Expr, args: list[Any]) -> Any:
        """The value, or the error in its place: a branch that is not taken may have one."""
        if expr.op == "where" and isinstance(args[0], Ratio):
            is_zero = self.algebra.branch("zero", args[0]).constant
            if is_zero is not None:
                return args[2 if is_zero else 1]
        try:
            return next((a for a in args if isinstance(a, Undefined)), None) or self._node(
                expr, args
            )
        except Undefined as error:
            return error

    def _require(self, value: Ratio, signs: SignSet) -> None:
        if self.strict and not self.algebra.signs(value) <= signs:
            raise Undefined("it is not known to be defined there")

    def _node(self, expr: Expr, args: list[Any]) -> Ratio | _Eigenvalues:
        algebra, d = self.algebra, self.leaves[DIMENSION]
        if expr.kind is Kind.MATRIX:
            return self._matrix(expr, args)
        match expr.op, args:
            case "name" | "next", _:
                return self.leaves[expr]
            case "grad" | "potential_grad" | "function", _:
                return self.curvature * total(args) + self.slope
            case "objective" | "potential", [x]:
                return d * (self.curvature * x / 2 + self.slope) * x
            case "sum", [x]:
                return d * x
            case "@", [(along, _), x]:
                return along * x
            case "trace", [(along, across)]:
                return along + (d - 1) * across
            case "logdet", [(along, across)]:
                self._require(along * across, NON_ZERO)
                return algebra.log(along) + (d - 1) * algebra.log(across)
            case "/", [_, x]:
                self._require(x, NON_ZERO)
            case "^", [x, _] if not is_whole(expr.args[1]):
                self._require(x, POSITIVE)
            case "^", [x, exponent] if not algebra.signs.is_non_negative(exponent):
                self._require(x, NON_ZERO)
            case op, [x, y] if op in COMPARISONS:
                self._require_no_jump(expr, x - y)
            case op, [x] if op in FUNCTIONS:
                row = FUNCTIONS[op]
                for gap, wanted in algebra.requirements(op, x):
                    self._require(gap, wanted & NON_ZERO)
                if row.switch and row.smoothness == "jump":
                    self._require_no_jump(expr, algebra.evaluate(row.switch, x))
        return algebra.operate(expr, args)

    def _require_no_jump(self, expr: Expr, switch: Ratio) -> None:
        if set(names_in(expr)) - {"d", "k"}:  # at a jump, nearby points may be undefined
            self._require(switch, NON_ZERO)

    def _matrix(self, expr: Expr, args: list[Any]) -> _Eigenvalues:
        match expr.op, args:
            case "name", _:
                return self.leaves[expr], self.leaves[expr]
            case "I", _:
                return Ratio.of(1), Ratio.of(1)
            case "hess" | "potential_hess" | "jac", _:
                return self.curvature, self.curvature
            case "third", _:
                return Ratio.of(0), Ratio.of(0)
            case "diag", [x]:
                return x, x
            case "outer", [a, b]:
                return self.leaves[DIMENSION] * a * b, Ratio.of(0)
            case "transpose", [matrix]:
                return matrix
            case "inv", [(along, across)]:
                self._require(along * across, NON_ZERO)
                return 1 / along, 1 / across
            case "/", [_, x]:
                self._require(x, NON_ZERO)
        pairs = [arg if isinstance(arg, tuple) else (arg, arg) for arg in args]
        scalar = Expr("*" if expr.op == "@" else expr.op, (), Kind.SCALAR)
        along, across = (self.algebra.operate(scalar, list(x)) for x in zip(*pairs, strict=True))
        return along, across
