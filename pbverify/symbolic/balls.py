"""Rules and formulas at one point, in ball arithmetic, with dense forward derivatives.

This uses none of the algebra's reasoning, so that a counterexample does not rest on it. Every step
either encloses the true value or raises `Undefined`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flint import arb, arb_mat

from pbverify.algebra.balls import Ball, ball, power, side
from pbverify.algebra.limits import Undefined, check_time
from pbverify.rules.expr import COMPARISONS, OF_OBJECTIVE, UNKNOWNS, Expr, Kind, fold, name
from pbverify.rules.functions import FUNCTIONS, Function
from pbverify.symbolic.polynomials import Matrix, RidgeSum, column, diagonal

_X = name("the argument")
_MIXING = ("sum", "@", "trace", "logdet", *OF_OBJECTIVE, *UNKNOWNS)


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


@dataclass(frozen=True)
class DualMatrix:
    """A matrix, and its derivative in each direction; none if it is constant."""

    value: Matrix
    slopes: Sequence[Matrix] = ()


class BallEvaluator:
    """`functions` holds the objective (under None), each potential, and each function's entries."""

    def __init__(
        self,
        dimension: int,
        functions: Mapping[str | None, Sequence[RidgeSum]],
        leaves: Mapping[Expr, Dual | DualMatrix],
    ) -> None:
        self.dimension, self.functions = dimension, functions
        self.done: dict[Expr, Any] = dict(leaves)

    def __call__(self, expr: Expr) -> Dual:
        value = fold(expr, self._node, self.done)
        if value.missing:
            raise Undefined("not defined, or not differentiable, at this point")
        return value

    def _node(self, expr: Expr, args: list[Any]) -> Any:
        check_time()
        length = self.dimension if expr.kind is Kind.VECTOR else 1
        if expr.op in ("number", "pi"):
            return Dual([arb.pi() if expr.op == "pi" else ball(expr.value)])
        if expr.op == "fill":
            return args[0].spread(length)
        if expr.kind is not Kind.MATRIX and expr.op not in _MIXING:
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
        entries = result.entries if isinstance(result, Dual) else result.value.entries()
        return result if all(entry.is_finite() for entry in entries) else nothing

    def _whole(self, expr: Expr, args: list[Any]) -> Dual:
        """An operation that mixes coordinates."""
        x = args[-1]
        if expr.op in ("trace", "logdet"):
            if x.slopes:
                raise Undefined("a trace or a determinant in a rule is not differentiated")
            return Dual([x.value.trace() if expr.op == "trace" else abs(x.value.det()).log()])
        if expr.op in ("sum", "@"):
            matrix = args[0] if expr.op == "@" else DualMatrix(arb_mat([[1] * self.dimension]))
            vector = column(x.entries)
            slopes = [] if x.slope is None else [matrix.value * x.slope]
            if matrix.slopes:
                slopes.append(arb_mat([(m * vector).entries() for m in matrix.slopes]).transpose())
            return Dual((matrix.value * vector).entries(), _total(slopes))
        polynomials = self.functions[expr.value]
        if expr.op in ("grad", "potential_grad"):
            slope = None if x.slope is None else polynomials[0].hessian(x.entries) * x.slope
            return Dual(polynomials[0].gradient(x.entries), slope)
        point = [entry for arg in args for entry in arg.entries]
        slopes = [
            self._jacobian(expr.value, args, i) * arg.slope
            for i, arg in enumerate(args)
            if arg.slope is not None
        ]
        return Dual([polynomial.value(point) for polynomial in polynomials], _total(slopes))

    def _jacobian(self, function: str | None, args: list[Dual], i: int) -> Matrix:
        point, d = [entry for arg in args for entry in arg.entries], self.dimension
        return arb_mat([p.gradient(point)[i * d : (i + 1) * d] for p in self.functions[function]])

    def _matrix(self, expr: Expr, args: list[Any]) -> DualMatrix:
        match expr.op, args:
            case "I", _:
                return DualMatrix(diagonal([1] * self.dimension))
            case "hess" | "potential_hess", [x]:
                (p,) = self.functions[expr.value]
                return DualMatrix(p.hessian(x.entries), [p.third(x.entries, v) for v in _moves(x)])
            case "third", [x, v]:
                return DualMatrix(self.functions[None][0].third(x.entries, v.entries))
            case "jac", _:
                return DualMatrix(self._jacobian(expr.value[0], args, expr.value[1]))
            case "diag", [x]:
                return DualMatrix(diagonal(x.entries), list(map(diagonal, _moves(x))))
            case "outer", _:
                a, b = (DualMatrix(column(x.entries), list(map(column, _moves(x)))) for x in args)
                return _product(a, _each(b, arb_mat.transpose))
            case "transpose" | "neg", [m]:
                return _each(m, arb_mat.transpose if expr.op == "transpose" else arb_mat.__neg__)
            case "inv", [m]:
                inverse = m.value.inv()
                return DualMatrix(inverse, [-inverse * slope * inverse for slope in m.slopes])
            case "+" | "-", [a, b]:
                b = b if expr.op == "+" else _each(b, arb_mat.__neg__)
                return DualMatrix(a.value + b.value, _sums(a.slopes, b.slopes))
            case "/", [m, x]:
                args = [m, _elementwise("/", [Dual([arb(1)]), x])]
                if args[1].missing:
                    raise ZeroDivisionError
        factors = (
            DualMatrix(x.entries[0], [move[0] for move in _moves(x)]) if isinstance(x, Dual) else x
            for x in args
        )
        return _product(*factors)


def _moves(x: Dual) -> list[list[Ball]]:
    """The derivative in each direction."""
    return [] if x.slope is None else x.slope.transpose().tolist()


def _each(matrix: DualMatrix, linear: Callable[[Matrix], Matrix]) -> DualMatrix:
    return DualMatrix(linear(matrix.value), list(map(linear, matrix.slopes)))


def _product(a: DualMatrix, b: DualMatrix) -> DualMatrix:
    slopes = _sums([x * b.value for x in a.slopes], [a.value * x for x in b.slopes])
    return DualMatrix(a.value * b.value, slopes)


def _sums(first: Sequence[Matrix], second: Sequence[Matrix]) -> Sequence[Matrix]:
    if first and second:
        return [a + b for a, b in zip(first, second, strict=True)]
    return first or second


def _total(parts: list[Matrix]) -> Matrix | None:
    return sum(parts[1:], parts[0]) if parts else None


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
    is_flat = op in COMPARISONS or (op in FUNCTIONS and FUNCTIONS[op].smoothness == "jump")
    slope = None if is_flat else _total(parts)
    return Dual(entries, slope, frozenset(missing), frozenset(steady))


def sign_of(x: Ball, may_tie: bool = True) -> int:
    if sign := side(x):
        return sign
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
            return power(x, n), [n * power(x, n - 1) if n else 0, 0]
        case "^" if x.is_zero() and y > 0 and may_tie:
            return x, [0, 0]
        case "^":
            value = (y * x.log()).exp()
            return value, [y * value / x, value * x.log()]
        case _ if op in FUNCTIONS:
            return _tabulated(FUNCTIONS[op], x, may_tie)
        case "min" | "max" if may_tie:
            return getattr(x, op)(y), [0, 0]
        case "min" | "max":
            return (x, [1, 0]) if (sign_of(x - y, may_tie) > 0) == (op == "max") else (y, [0, 1])
        case "where":
            return (xs[1], [0, 1, 0]) if sign_of(x, not varying[0]) else (y, [0, 0, 1])
    return arb(int(COMPARISONS[op](sign_of(x - y, may_tie), 0))), [0, 0]


def _tabulated(row: Function, x: Ball, may_tie: bool) -> tuple[Ball, list[Any]]:
    def at_x(formula: Expr) -> Ball:
        evaluate = BallEvaluator(1, {}, {_X: Dual([x])})
        return evaluate(formula).entries[0]

    value = row.evaluate("arb", x)
    if row.smoothness == "jump" and not value.is_exact():
        raise Undefined("a jump is too close to call")
    if row.switch and not may_tie:
        sign_of(at_x(row.switch(_X)), may_tie)
    return value, [0 if may_tie else at_x(row.derivative(_X))]
