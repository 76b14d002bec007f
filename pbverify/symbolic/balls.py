"""Rules and formulas at one point, in ball arithmetic, with dense forward derivatives.

This shares nothing with the algebra, so that a counterexample does not rest on it. Every step
either encloses the true value or raises `Undefined`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from flint import arb, arb_mat, fmpq

from pbverify.algebra.limits import Undefined, check_time
from pbverify.rules.expr import COMPARISONS, Expr, Kind, fold

Ball = Any  # flint.arb
Matrix = Any  # flint.arb_mat


def ball(value: Fraction | int) -> Ball:
    return arb(fmpq(value.numerator, value.denominator))


def diagonal(entries: Sequence[Ball]) -> Matrix:
    matrix = arb_mat(len(entries), len(entries))
    for i, entry in enumerate(entries):
        matrix[i, i] = entry
    return matrix


def column(entries: Sequence[Ball]) -> Matrix:
    return arb_mat(len(entries), 1, list(entries))


def whole_power(x: Ball, exponent: int) -> Ball:
    """By multiplication, since Arb's own power of a ball around zero is NaN."""
    if exponent < 0:
        return 1 / whole_power(x, -exponent)
    if exponent.bit_length() > 6:
        return x**exponent
    return arb(1) if exponent == 0 else x * whole_power(x, exponent - 1)


@dataclass(frozen=True)
class Objective:
    """sum_j weight_j (direction_j . x)^degree_j / degree_j: its Hessians need not commute."""

    ridges: tuple[tuple[Fraction, tuple[int, ...], int], ...]

    def gradient(self, x: Sequence[Ball]) -> list[Ball]:
        directions, slopes = self._along(x, order=1)
        return (directions.transpose() * column(slopes)).entries()

    def hessian(self, x: Sequence[Ball]) -> Matrix:
        directions, curvatures = self._along(x, order=2)
        return directions.transpose() * diagonal(curvatures) * directions

    def _along(self, x: Sequence[Ball], order: int) -> tuple[Matrix, list[Ball]]:
        directions = arb_mat([list(direction) for _, direction, _ in self.ridges])
        heights = (directions * column(x)).entries()
        return directions, [
            ball(weight) * (n - 1) ** (order - 1) * whole_power(height, max(n - order, 0))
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


@dataclass(frozen=True)
class Dual:
    """A scalar or vector, and its derivative with a row for each entry; None if it is constant."""

    entries: list[Ball]
    slope: Matrix | None = None
    # Entries with no value. Only a branch of `where` that is not taken may have them.
    missing: frozenset[int] = frozenset()
    steady: frozenset[int] = frozenset()  # entries that are constant near this point

    def spread(self, length: int) -> "Dual":
        if len(self.entries) == length:
            return self
        slope = None if self.slope is None else arb_mat(length, 1, [1] * length) * self.slope
        marks = (
            frozenset(range(length) if marked else ()) for marked in (self.missing, self.steady)
        )
        return Dual(self.entries * length, slope, *marks)


class Evaluator:
    def __init__(self, dimension: int, objective: Objective, leaves: Mapping[Expr, Any]) -> None:
        self.dimension, self.objective = dimension, objective
        self.done: dict[Expr, Any] = dict(leaves)  # a Dual, or a matrix

    def __call__(self, expr: Expr) -> Dual:
        value = fold(expr, self._node, self.done)
        if value.missing:
            raise Undefined("not defined, or not differentiable, at this point")
        return value

    def _node(self, expr: Expr, args: list[Any]) -> Any:
        check_time()
        length = self.dimension if expr.kind is Kind.VECTOR else 1
        if expr.op == "number":
            return Dual([ball(expr.value)])
        if expr.op == "fill":
            return args[0].spread(length)
        if expr.kind is not Kind.MATRIX and expr.op not in ("grad", "sum", "@", "trace", "logdet"):
            return _elementwise(expr.op, [arg.spread(length) for arg in args])
        nothing = Dual([arb(0)] * length, None, frozenset(range(length)))
        if any(isinstance(arg, Dual) and arg.missing for arg in args):
            return nothing
        try:
            result = (
                self._matrix(expr, args) if expr.kind is Kind.MATRIX else self._whole(expr, args)
            )
        except ZeroDivisionError:
            return nothing
        entries = result.entries if isinstance(result, Dual) else result.entries()
        return result if all(entry.is_finite() for entry in entries) else nothing

    def _whole(self, expr: Expr, args: list[Any]) -> Dual:
        """An operation that mixes coordinates."""
        if expr.op in ("trace", "logdet"):
            return Dual([args[0].trace() if expr.op == "trace" else abs(args[0].det()).log()])
        x = args[-1]
        if expr.op == "grad":
            slope = None if x.slope is None else self.objective.hessian(x.entries) * x.slope
            return Dual(self.objective.gradient(x.entries), slope)
        matrix = args[0] if expr.op == "@" else arb_mat([[1] * self.dimension])
        return Dual(
            (matrix * column(x.entries)).entries(), None if x.slope is None else matrix * x.slope
        )

    def _matrix(self, expr: Expr, args: list[Any]) -> Matrix:
        match expr.op:
            case "I":
                return diagonal([1] * self.dimension)
            case "hess":
                return self.objective.hessian(args[0].entries)
            case "diag":
                return diagonal(args[0].entries)
            case "outer":
                return column(args[0].entries) * column(args[1].entries).transpose()
            case "transpose" | "inv":
                return getattr(args[0], expr.op)()
            case "neg":
                return -args[0]
        a, b = (arg.entries[0] if isinstance(arg, Dual) else arg for arg in args)
        if expr.op in "+-":
            return a + b if expr.op == "+" else a - b
        return a * (1 / b) if expr.op == "/" else a * b


def _elementwise(op: str, args: list[Dual]) -> Dual:
    entries, partials, missing, steady = [], [], set(), set()
    for i, xs in enumerate(zip(*(arg.entries for arg in args), strict=True)):
        varying = [arg.slope is not None and i not in arg.steady for arg in args]
        try:
            value, slopes = _scalar(op, xs, varying)
            slopes = [slope if moves else 0 for slope, moves in zip(slopes, varying, strict=True)]
            # A branch needs only its condition and the side that it takes.
            used = [0, 2 - abs(sign_of(xs[0]))] if op == "where" else range(len(args))
            if any(i in args[j].missing for j in used):
                raise Undefined
            if not all(arb(x).is_finite() for x in (value, *slopes)):
                raise Undefined
        except Undefined:
            value, slopes = arb(0), [0] * len(args)
            missing.add(i)
        entries.append(value)
        partials.append(slopes)
        is_annulled = op == "*" and any(
            x.is_zero() and not v for x, v in zip(xs, varying, strict=True)
        )
        is_flat_branch = op in ("min", "max", "where") and not any(slopes)
        if is_annulled or is_flat_branch or not any(varying):
            steady.add(i)
    parts = [
        diagonal([row[j] for row in partials]) * arg.slope
        for j, arg in enumerate(args)
        if arg.slope is not None
    ]
    slope = sum(parts[1:], parts[0]) if parts and op not in (*COMPARISONS, "sign") else None
    return Dual(entries, slope, frozenset(missing), frozenset(steady))


def sign_of(x: Ball, may_tie: bool = True) -> int:
    if x > 0 or x < 0:
        return 1 if x > 0 else -1
    if may_tie and x.is_zero():
        return 0
    raise Undefined("a sign is too close to call")


def _scalar(op: str, xs: Sequence[Ball], varying: list[bool]) -> tuple[Ball, list[Any]]:
    """The value and the partial derivatives. A switch that moves with the state may not tie."""
    x, y, may_tie = xs[0], xs[-1], not any(varying)
    match op:
        case "neg":
            return -x, [-1]
        case "+" | "-":
            return (x + y, [1, 1]) if op == "+" else (x - y, [1, -1])
        case "*":
            return x * y, [y, x]
        case "/":
            return x / y, [1 / y, -x / (y * y)]
        case "^" if not varying[1] and y.is_integer():
            n = int(y.unique_fmpz())
            return whole_power(x, n), [n * whole_power(x, n - 1) if n else 0, 0]
        case "^" if x.is_zero() and y > 0 and may_tie:
            return x, [0, 0]
        case "^":
            value = (y * x.log()).exp()
            return value, [y * value / x, value * x.log()]
        case "sqrt":
            return x.sqrt(), [1 / (2 * x.sqrt())]
        case "exp":
            return x.exp(), [x.exp()]
        case "log":
            return x.log(), [1 / x]
        case "tanh":
            return x.tanh(), [1 - x.tanh() * x.tanh()]
        case "abs":
            return abs(x), [0 if may_tie else sign_of(x, may_tie)]
        case "sign":
            return arb(sign_of(x, may_tie)), [0]
        case "min" | "max" if may_tie:
            return getattr(x, op)(y), [0, 0]
        case "min" | "max":
            return (x, [1, 0]) if (sign_of(x - y, may_tie) > 0) == (op == "max") else (y, [0, 1])
        case "where":
            return (xs[1], [0, 1, 0]) if sign_of(x, not varying[0]) else (y, [0, 0, 1])
    return arb(int(COMPARISONS[op](sign_of(x - y, may_tie), 0))), [0, 0]
