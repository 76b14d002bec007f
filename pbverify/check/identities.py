"""Identities that follow from the four operations alone, proved with SymPy's polynomials.

Every other operation is an unknown function, equal wherever its arguments are. So an identity
found here holds entry by entry for every dimension and objective, wherever its sides are defined.
"""

from collections.abc import Sequence
from typing import Any

from pbverify.rules.expr import Expr, nodes

_MAX_SYMBOLS = 100
_MAX_TERMS = 60  # of a factor in a product
_MAX_POWER = 4

_Fraction = tuple[Any, Any]  # not reduced, since greatest common divisors can take very long


def reduces_to(exprs: Sequence[Expr], leaves: Sequence[Expr]) -> bool:
    """Whether each expression is its leaf. False means not shown."""
    parts = list(nodes(*leaves, *exprs))
    unknown = [part for part in parts if not _is_arithmetic(part)]
    if len(unknown) > _MAX_SYMBOLS:
        return False
    from sympy import QQ, ring

    polynomials, *symbols = ring(f"x:{len(unknown)}", QQ)
    one = polynomials.one
    values: dict[Expr, _Fraction] = {}
    known: dict[tuple[Any, ...], list[tuple[list[_Fraction], _Fraction]]] = {}
    for part in parts:
        args = [values[arg] for arg in part.args]
        if _is_arithmetic(part):
            value = _arithmetic(part, args, one)
            if not value[1] or max(map(len, value)) > _MAX_TERMS:
                return False
            # A state variable that has been recovered gets its own short name back.
            value = next((values[x] for x in leaves if _equal(values[x], value)), value)
        else:
            earlier = known.setdefault((part.op, part.value, part.kind, len(args)), [])
            same = (result for given, result in earlier if all(map(_equal, given, args)))
            value = next(same, None) or (symbols.pop(), one)
            earlier.append((args, value))
        values[part] = value
    return all(_equal(values[a], values[b]) for a, b in zip(exprs, leaves, strict=True))


def _is_arithmetic(expr: Expr) -> bool:
    if expr.op == "^":
        return expr.args[1].op == "number" and expr.args[1].value in range(1, _MAX_POWER)
    return expr.op in ("number", "fill", "neg", "+", "-", "*", "/")


def _arithmetic(expr: Expr, args: list[_Fraction], one: Any) -> _Fraction:
    if expr.op == "number":
        return one * expr.value.numerator, one * expr.value.denominator
    (a, b), (c, d) = args[0], args[-1]
    match expr.op:
        case "fill" | "neg":
            return a if expr.op == "fill" else -a, b
        case "^":
            return a ** int(expr.args[1].value), b ** int(expr.args[1].value)
        case "*" | "/":
            return (a * c, b * d) if expr.op == "*" else (a * d, b * c)
    c = c if expr.op == "+" else -c
    return (a + c, b) if b == d else (a * d + c * b, b * d)


def _equal(x: _Fraction, y: _Fraction) -> bool:
    return x[0] * y[1] == y[0] * x[1]
