"""Making every branch of `where` defined even where it is not taken.

The algebra reasons about a value "where it is defined", so from 1/k it may conclude that k is not
zero. Under where(k > 0, 1/k, 1) that would be false. So the division becomes 1/where(k > 0, k, 1),
whose denominator really is non-zero wherever the whole expression is defined.
"""

from collections.abc import Callable

from pbverify.algebra.signs import NON_ZERO, POSITIVE, SignSet
from pbverify.rules.expr import ONE, ZERO, Expr, Kind, node

_MIXING = ("grad", "sum", "@", "trace", "logdet")  # each result needs every coordinate


class Guards:
    def __init__(self, signs_of: Callable[[Expr], SignSet]) -> None:
        self._signs_of = signs_of
        self._done: dict[tuple[Expr, Expr | None], Expr] = {}
        self.safe: set[Expr] = set()  # the `where` nodes made here, which need no more work

    def total(self, expr: Expr, needed: Expr | None = None) -> Expr:
        """`expr` where `needed` is 1, or everywhere if it is None, and harmless elsewhere."""
        if not expr.args:
            return expr
        if (expr, needed) not in self._done:
            self._done[expr, needed] = self._rebuild(expr, needed)
        return self._done[expr, needed]

    def _rebuild(self, expr: Expr, needed: Expr | None) -> Expr:
        is_whole_array = expr.kind is Kind.MATRIX or expr.op in _MIXING
        if needed is not None and needed.kind is Kind.VECTOR and is_whole_array:
            needed = node(">", node("sum", needed), ZERO)
        if expr.op == "where":
            condition = self.total(expr.args[0], needed)
            taken = (node(op, condition, ZERO) for op in ("!=", "=="))
            sides = [
                self.total(side, mask if needed is None else needed * mask)
                for side, mask in zip(expr.args[1:], taken, strict=True)
            ]
            return self._where(condition, *sides)
        args = [self.total(arg, needed) for arg in expr.args]
        position, allowed = _restriction(expr)
        if needed is not None and allowed and not self._signs_of(args[position]) <= allowed:
            args[position] = self._where(needed, args[position], ONE)
        return node(expr.op, *args)

    def _where(self, condition: Expr, first: Expr, second: Expr) -> Expr:
        made = node("where", condition, first, second)
        self.safe.add(made)
        return made


def _restriction(expr: Expr) -> tuple[int, SignSet | None]:
    """Which argument must have which signs for the operation to be defined."""
    if expr.op == "/":
        return 1, NON_ZERO
    if expr.op == "^" and expr.args[1].op == "number" and expr.args[1].value.denominator == 1:
        return 0, None if expr.args[1].value >= 0 else NON_ZERO
    # A root needs a positive argument too, for the sake of its derivative.
    return 0, POSITIVE if expr.op in ("sqrt", "log", "^") else None
