"""The signs of expressions in the notation that are not part of a rule."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.limits import Stalled, time_limit
from pbverify.algebra.ratio import Ratio
from pbverify.algebra.signs import ANY, NEGATIVE, NON_NEGATIVE, SignSet, sign_power
from pbverify.rules.expr import COMPARISONS, Expr, Kind, fold, name, nodes

_MAX_PARTS = 24
_BRANCHING = ("min", "max", "abs", "sign", "floor", *COMPARISONS)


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
        """A short scalar in full. Anything else is a product of symbols with known signs.

        So the work grows only with the expression's length, however its branches nest.
        """
        algebra = self._algebra
        if expr.op == "name":
            return algebra.symbol(expr, self._names.get(expr.value, ANY))
        if expr.op == "where":  # the branch that is not taken need not be defined
            return self._symbol(expr, algebra.signs(args[1]) | algebra.signs(args[2]))
        with suppress(Stalled):  # as it does at a gradient, which is not element-wise
            if _is_short_scalar(expr) and expr.op != "sum":
                value = algebra.operate(expr, args)
                is_hidden = _hides_signs(expr.op, args, value)
                return self._symbol(expr, algebra.signs(value)) if is_hidden else value
            if expr.kind is not Kind.MATRIX:
                return self._by_signs(expr, [*map(self._in_brief, expr.args, args)])
        return algebra.symbol(expr)

    def _by_signs(self, expr: Expr, args: list[Ratio]) -> Ratio:
        algebra = self._algebra
        if expr.op == "^" and (n := args[1].constant) is not None and n.denominator == 1:
            return self._symbol(expr, sign_power(algebra.signs(args[0]), int(n)))
        value = algebra.sum(args[0]) if expr.op == "sum" else algebra.operate(expr, args)
        is_product = expr.op in ("*", "neg", "fill")  # in which c*g*g shows its square
        return value if is_product else self._symbol(expr, algebra.signs(value))

    def _in_brief(self, expr: Expr, value: Ratio) -> Ratio:
        is_brief = value.constant is not None or not _is_short_scalar(expr)
        return value if is_brief else self._symbol(expr, self._algebra.signs(value))

    def _symbol(self, expr: Expr, signs: SignSet) -> Ratio:
        return self._algebra.symbol(expr, signs or ANY)


@cache
def is_always_positive(function: str) -> bool:
    """Of a function of the table."""
    algebra = Algebra()
    return algebra.signs.is_positive(algebra.call(function, algebra.symbol(name("x"))))


def _is_short_scalar(expr: Expr) -> bool:
    if expr.kind is not Kind.SCALAR:
        return False
    parts = [*islice(nodes(expr), _MAX_PARTS + 1)]
    return len(parts) <= _MAX_PARTS and sum(part.op in _BRANCHING for part in parts) <= 2


def _hides_signs(op: str, args: list[Ratio], value: Ratio) -> bool:
    """Whether a sum would hide the sign of this term, as x^2 - 2*x*y + y^2 + 1 hides a square."""
    if op == "/":
        return args[1].constant is None
    is_product = op == "^" or (op == "*" and all(arg.constant is None for arg in args))
    return is_product and len(value.terms) > 1
