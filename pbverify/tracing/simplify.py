"""Rewritings that keep the value, and undo the detours that array code takes."""

import math
from fractions import Fraction

from pbverify.algebra.expressions import ExpressionSigns
from pbverify.algebra.signs import NON_NEGATIVE, POSITIVE
from pbverify.rules.domain import is_whole
from pbverify.rules.expr import (
    COMPARISONS,
    DIMENSION,
    OF_OBJECTIVE,
    ONE,
    TWO,
    UNKNOWNS,
    ZERO,
    Expr,
    Kind,
    as_vector,
    dot,
    fold,
    node,
    number,
    substitute,
    with_args,
)

_HALF = number(Fraction(1, 2))


def simplify(expr: Expr, signs: ExpressionSigns | None = None) -> Expr:
    """An equal expression. A vector whose elements are all equal may come back as a scalar."""
    return _Simplifier(signs or ExpressionSigns({})).run(expr)


class _Simplifier:
    def __init__(self, signs: ExpressionSigns) -> None:
        self.signs = signs
        self.done: dict[Expr, Expr] = {}

    def run(self, expr: Expr) -> Expr:
        return fold(expr, self.rebuild, self.done)

    def rebuild(self, old: Expr, args: list[Expr]) -> Expr:
        if old.op in (*UNKNOWNS, *OF_OBJECTIVE):
            return with_args(old, [as_vector(arg) for arg in args])
        if old.op == "@":
            return args[0] @ as_vector(args[1])
        if not args or any(part.kind is Kind.MATRIX for part in (old, *args)):
            return with_args(
                old, [as_vector(x) if old.op in ("diag", "outer") else x for x in args]
            )
        return self.make(old.op, *args)

    def is_non_negative(self, expr: Expr) -> bool:
        return self.signs(expr) <= NON_NEGATIVE

    def make(self, op: str, *args: Expr) -> Expr:
        if op in ("+", "-"):
            return self.add(op, *args)
        if op in ("*", "/"):
            return self.multiply(op, *args)
        if op in COMPARISONS:
            return self.compare(op, *args)
        match op, args:
            case "where", _:
                return self.where(*args)
            case "neg", [a]:
                return _negated(a) or (number(-a.value) if a.op == "number" else -a)
            case "^", [a, b] if b is ONE or a is ONE:
                return a
            case "^", [a, b] if b is TWO and a.op == "number":
                return number(a.value**2)
            case "^", [a, b] if b is _HALF:
                return node("sqrt", a)
            case "^", [a, b] if _negated(b) is _HALF:
                return ONE / node("sqrt", a)
            case "^", [a, b] if b is TWO and a.op == "sqrt" and self.is_non_negative(a.args[0]):
                return a.args[0]
            case "^", [a, b] if b is TWO and a.op == "abs":
                return a.args[0] ** TWO
            case "min" | "max", [a, b] if ZERO in args and all(map(self.is_non_negative, args)):
                return ZERO if op == "min" else a if b is ZERO else b
            case "min" | "max", [a, b] if a.op == "where":
                sides = {self.make(op, side, b) for side in a.args[1:]}
                if len(sides) == 1:
                    return sides.pop()
            case "fill", [a]:
                return a
            case "abs", [a] if a.op == "number":
                return number(abs(a.value))
            case "log", [a] if a is ONE:
                return ZERO
            case "floor", [a] if a.op == "number":
                return number(math.floor(a.value))
            case "floor", [a] if is_whole(a):
                return a
            case "min" | "max", [a, b] if a.op == b.op == "number":
                return number({"min": min, "max": max}[op](a.value, b.value))
            case "min" | "max", [a, b] if a is b:
                return a
            case "sum", [a] if a.kind is Kind.SCALAR:
                return self.multiply("*", DIMENSION, a)
            case "sum", [a] if a.op == "^" and a.args[1] is TWO:
                return dot(a.args[0], a.args[0])
        return node(op, *args)

    def add(self, op: str, a: Expr, b: Expr) -> Expr:
        if a.op == b.op == "number":
            return number(a.value + b.value if op == "+" else a.value - b.value)
        if b is ZERO:
            return a
        if a is ZERO:
            return b if op == "+" else self.make("neg", b)
        if opposite := _negated(b):
            return self.add("-" if op == "+" else "+", a, opposite)
        if op == "+" and (opposite := _negated(a)):
            return self.add("-", b, opposite)
        if a.op == "+" and a.args[1].op == b.op == "number":
            return self.add("+", a.args[0], self.add(op, a.args[1], b))
        if op == "-" and b.op == "-" and b.args[0] is a:
            return b.args[1]
        if op == "+" and b.op == "-" and b.args[1] is a:
            return b.args[0]
        return node(op, a, b)

    def multiply(self, op: str, a: Expr, b: Expr) -> Expr:
        if b is ONE:
            return a
        if op == "*" and (a is ONE or b is ZERO):
            return b
        if a is ZERO and b is not ZERO:
            return a
        if op == "/" and a is ONE and b is TWO:
            return _HALF
        if op == "*" and a.op == b.op == "number":
            return number(a.value * b.value)
        if opposite := _negated(a):
            return self.make("neg", self.multiply(op, opposite, b))
        if opposite := _negated(b):
            return self.make("neg", self.multiply(op, a, opposite))
        if op == "/":
            return a / b
        for reciprocal, other in ((a, b), (b, a)):
            if reciprocal.op == "/" and reciprocal.args[0] is ONE:
                return other / reciprocal.args[1]
        if a is b:
            return self.make("^", a, TWO)
        return b * a if a.kind is Kind.VECTOR and b.kind is Kind.SCALAR else a * b

    def compare(self, op: str, a: Expr, b: Expr) -> Expr:
        if a.op == b.op == "number":
            return number(int(COMPARISONS[op](a.value, b.value)))
        if b is ZERO and self.signs(a) == POSITIVE:
            return number(int(COMPARISONS[op](1, 0)))
        if op in ("<", ">=") and b.op == "number" and b.value <= 0 and self.is_non_negative(a):
            return number(int(op == ">="))
        if op == "!=" and b is ZERO and a.op in COMPARISONS:
            return a
        if a.op == "+" and a.args[1].op == b.op == "number":
            return self.compare(op, a.args[0], number(b.value - a.args[1].value))
        return node(op, a, b)

    def where(self, test: Expr, a: Expr, b: Expr) -> Expr:
        if test.op == "number":
            return a if test.value else b
        # A scalar test is settled throughout each branch; a vector's is not, inside sum or grad.
        if test.op in COMPARISONS and test.kind is Kind.SCALAR:
            a, b = self.given(a, test, ONE), self.given(b, test, ZERO)
        if a is b:
            return a
        if test.op in COMPARISONS and (a, b) == (ONE, ZERO):
            return test
        if test.op in ("<", "<=", ">", ">=") and {a, b} == set(test.args):
            takes_lesser = (a is test.args[0]) == (test.op[0] == "<")
            return self.make("min" if takes_lesser else "max", *test.args)
        return node("where", test, a, b)

    def given(self, branch: Expr, test: Expr, truth: Expr) -> Expr:
        settled = substitute(branch, {test: truth})
        return branch if settled is branch else self.run(settled)


def _negated(expr: Expr) -> Expr | None:
    """`x`, if `expr` is written as `-x`."""
    if expr.op == "number" and expr.value < 0:
        return number(-expr.value)
    return expr.args[0] if expr.op == "neg" else None
