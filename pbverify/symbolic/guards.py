"""Making every branch of `where` defined even where it is not taken.

The algebra reasons about a value "where it is defined", so from 1/k it may conclude that k is not
zero. Under where(k > 0, 1/k, 1) that would be false. So the division becomes 1/where(k > 0, k, 1),
whose denominator really is non-zero wherever the whole expression is defined.
"""

from collections.abc import Callable

from pbverify.algebra.signs import SIGNS_OF, SignSet
from pbverify.rules.expr import (
    OF_OBJECTIVE,
    ONE,
    TWO,
    UNKNOWNS,
    ZERO,
    Expr,
    Kind,
    node,
    with_args,
)
from pbverify.rules.functions import FUNCTIONS

_MIXING = ("sum", "@", "trace", "logdet", *OF_OBJECTIVE, *UNKNOWNS)  # these read every coordinate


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
        position, conditions, harmless = _restriction(expr, args)
        if needed is not None and not all(map(self._holds, conditions)):
            args[position] = self._where(needed, args[position], harmless)
        return with_args(expr, args)

    def _holds(self, comparison: Expr) -> bool:
        # A root needs a positive argument too, for the sake of its derivative.
        left, right = comparison.args
        strict = comparison.op if comparison.op == "!=" else comparison.op[0]
        return self._signs_of(left if right is ZERO else left - right) <= SIGNS_OF[strict]

    def _where(self, condition: Expr, first: Expr, second: Expr) -> Expr:
        made = node("where", condition, first, second)
        self.safe.add(made)
        return made


def _restriction(expr: Expr, args: list[Expr]) -> tuple[int, list[Expr], Expr]:
    """Which argument is restricted, by which comparisons, and a value that meets them."""
    if expr.op == "/":
        return 1, [node("!=", args[1], ZERO)], ONE
    if expr.op == "^":
        is_whole = args[1].op == "number" and args[1].value.denominator == 1
        is_total = is_whole and args[1].value >= 0
        return 0, [] if is_total else [node("!=" if is_whole else ">", args[0], ZERO)], ONE
    if expr.op not in FUNCTIONS:
        return 0, [], ONE
    row = FUNCTIONS[expr.op]
    low, high = row.domain.low, row.domain.high
    if low and high:
        return 0, row.requirements(args[0]), (low + high) / TWO
    return 0, row.requirements(args[0]), low + ONE if low else high - ONE if high else ONE
