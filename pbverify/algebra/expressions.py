"""The signs of expressions in the notation that are not part of a rule."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.limits import Stalled, time_limit
from pbverify.algebra.ratio import Ratio
from pbverify.algebra.signs import ANY, NEGATIVE, NON_NEGATIVE, SignSet
from pbverify.rules.expr import Expr, Kind, fold, name


class ExpressionSigns:
    """The signs that the entries of an expression can take, wherever it is defined."""

    def __init__(self, names: Mapping[str, SignSet], below_one: Iterable[str] = ()) -> None:
        self._names, self._values = {**names, "k": NON_NEGATIVE}, dict[Expr, Ratio]()
        self._algebra = algebra = Algebra()
        bounds = ((self._value(name(text), []) - 1, NEGATIVE) for text in below_one)
        algebra.signs = algebra.signs.given(*bounds)

    def __call__(self, expr: Expr) -> SignSet:
        with suppress(Stalled), time_limit():
            return self._algebra.signs(fold(expr, self._value, self._values)) or ANY
        return ANY

    def _value(self, expr: Expr, args: list[Ratio]) -> Ratio:
        """A part that is not spelled out is a symbol, of which only the signs are kept."""
        algebra = self._algebra
        if expr.op == "name":
            return algebra.symbol(expr, self._names.get(expr.value, ANY))
        if expr.op == "where":  # the branch that is not taken need not be defined
            return algebra.symbol(expr, algebra.signs(args[1]) | algebra.signs(args[2]) or ANY)
        if expr.op == "sum":
            return algebra.sum(args[0])
        with suppress(Stalled):  # as it does at a gradient, which is not element-wise
            if expr.kind is not Kind.MATRIX:
                value = algebra.operate(expr, args)
                is_hidden = _hides_signs(expr.op, args, value)
                return algebra.symbol(expr, algebra.signs(value) or ANY) if is_hidden else value
        return algebra.symbol(expr)


@cache
def is_always_positive(function: str) -> bool:
    """Of a function of the table."""
    algebra = Algebra()
    return algebra.signs.is_positive(algebra.call(function, algebra.symbol(name("x"))))


def _hides_signs(op: str, args: list[Ratio], value: Ratio) -> bool:
    """Whether a sum would hide the sign of this term, as x^2 - 2*x*y + y^2 + 1 hides a square."""
    if op == "/":
        return args[1].constant is None
    is_product = op == "^" or (op == "*" and all(arg.constant is None for arg in args))
    return is_product and len(value.terms) > 1
