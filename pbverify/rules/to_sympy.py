"""Formulas and Jacobians as SymPy objects.

Symbols carry no assumptions, so they equal a user's own of the same name. What depends on the
objective or on an unknown function is a symbol named by its text, such as `hess(h)`.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy

from pbverify.rules.expr import (
    COMPARISONS,
    OF_OBJECTIVE,
    UNKNOWNS,
    ZERO,
    Expr,
    Kind,
    fold,
    name,
    next_value,
)
from pbverify.rules.functions import FUNCTIONS
from pbverify.rules.printing import next_names, show_with
from pbverify.rules.rule import Rule
from pbverify.rules.tangents import tangent

_OPAQUE = ("name", "next", *OF_OBJECTIVE, *UNKNOWNS)
_SYMMETRIC = ("name", "hess", "potential_hess")
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "@": operator.mul,
    "^": operator.pow,
    "neg": operator.neg,
    "min": sympy.Min,
    "max": sympy.Max,
    "where": lambda test, a, b: sympy.Piecewise((a, sympy.Ne(test, 0)), (b, True)),
    "fill": lambda x: x,
    "transpose": lambda matrix: matrix.T,
    "outer": lambda a, b: a * b.T,
    "pi": lambda: sympy.pi,
    "-inf": lambda: -sympy.oo,
}


def _arithmetic(expr: Expr, args: Any) -> Any:
    if expr.op == "number":
        return sympy.Rational(expr.value)
    if expr.op in FUNCTIONS:
        return FUNCTIONS[expr.op].evaluate("sympy", *args)
    if expr.op in COMPARISONS:
        return sympy.Piecewise((1, sympy.Rel(*args, expr.op)), (0, True))
    return _ARITHMETIC[expr.op](*args)


def formula_to_sympy(formula: Expr, rule: Rule) -> Any:
    """For the symbol `d`. A vector is held as its entry number `i`."""
    d, i, j = sympy.Symbol("d"), sympy.Dummy("i"), sympy.Dummy("j")
    names = next_names(rule)

    def symbol(expr: Expr) -> Any:
        text = show_with(expr, names)
        if expr.kind is Kind.SCALAR:
            return sympy.Symbol(text) if expr.op == "name" else sympy.MatrixSymbol(text, 1, 1)[0, 0]
        is_matrix = expr.kind is Kind.MATRIX
        return sympy.MatrixSymbol(text, d, d) if is_matrix else sympy.MatrixSymbol(text, d, 1)[i, 0]

    def column(entry: Any) -> Any:
        if isinstance(entry, sympy.matrices.expressions.matexpr.MatrixElement) and entry.i == i:
            return entry.parent
        return sympy.FunctionMatrix(d, 1, sympy.Lambda((i, j), entry))

    def combine(expr: Expr, args: list[Any]) -> Any:
        if expr.op in _OPAQUE or (expr in names and expr.kind is Kind.VECTOR):
            return symbol(expr)
        match expr.op:
            case "I":
                return sympy.Identity(d)
            case "sum":
                own = sympy.Dummy("i")
                return sympy.Sum(args[0].xreplace({i: own}), (own, 0, d - 1))
            case "diag":
                return sympy.DiagMatrix(column(args[0]))
            case "outer":
                return column(args[0]) * sympy.Transpose(column(args[1]))
            case "@" if expr.kind is Kind.VECTOR:
                product = args[0] * column(args[1])
                return sympy.matrices.expressions.matexpr.MatrixElement(product, i, 0)
            case "inv":
                return sympy.Inverse(args[0])
            case "trace":
                return sympy.Trace(args[0])
            case "logdet":
                return sympy.log(sympy.Abs(sympy.Determinant(args[0]), evaluate=False))
        return _arithmetic(expr, args)

    return fold(formula, combine)


def explicit_jacobian(rule: Rule, d: int) -> Any:
    """Of the step, or of a flow's field, with the state's entries in the order of `rule.state`."""
    before = _columns(rule, d, name, tuple(rule.state))
    if not rule.implicit:
        return before
    return _inverse(sympy.eye(before.rows) - _columns(rule, d, next_value, rule.implicit)) * before


def _columns(rule: Rule, d: int, leaf: Callable[[str, Kind], Expr], moving: tuple[str, ...]) -> Any:
    """The derivative of the updates in `leaf` of each variable, which is zero if not `moving`."""
    columns = []
    for variable, kind in rule.state.items():
        direction = name("#direction", kind)
        seeds = {leaf(variable, kind): direction} if variable in moving else {}
        slopes = [tangent(rule.updates[v], seeds) or ZERO * rule.before(v) for v in rule.state]
        units = [sympy.S.One] if kind is Kind.SCALAR else [sympy.eye(d)[:, i] for i in range(d)]
        for unit in units:
            value = _explicit(rule, d, {direction: unit, name("d"): sympy.Integer(d)})
            parts = [
                value(s) if s.kind is Kind.VECTOR else sympy.Matrix([value(s)]) for s in slopes
            ]
            columns.append(sympy.Matrix.vstack(*parts))
    return sympy.Matrix.hstack(*columns)


def _explicit(rule: Rule, d: int, given: Mapping[Expr, Any]) -> Callable[[Expr], Any]:
    names, done = next_names(rule), dict(given)

    def symbols(expr: Expr) -> Any:
        text = show_with(expr, names)
        if expr.kind is Kind.SCALAR:
            return sympy.Symbol(text)
        if expr.kind is Kind.VECTOR:
            return sympy.Matrix([sympy.Symbol(f"{text}[{i}]") for i in range(d)])
        order: Any = sorted if expr.op in _SYMMETRIC else list
        return sympy.Matrix(d, d, lambda *at: sympy.Symbol(f"{text}{order(at)}"))

    def combine(expr: Expr, args: list[Any]) -> Any:
        if expr.op == "third":
            point = show_with(expr.args[0], names)

            def entry(i: int, j: int) -> Any:
                labels = (f"third({point}){sorted([i, j, n])}" for n in range(d))
                return sum(
                    sympy.Symbol(label) * x for label, x in zip(labels, args[1], strict=True)
                )

            return sympy.Matrix(d, d, entry)
        if expr.op in _OPAQUE:
            return symbols(expr)
        match expr.op:
            case "I":
                return sympy.eye(d)
            case "sum":
                return sum(args[0])
            case "diag":
                return sympy.diag(*args[0])
            case "inv":
                return _inverse(args[0])
        if expr.kind is not Kind.VECTOR or expr.op == "@":
            return _arithmetic(expr, args)
        entries = [list(arg) if arg.is_Matrix else [arg] * d for arg in args]
        return sympy.Matrix([_arithmetic(expr, row) for row in zip(*entries, strict=True)])

    return lambda expr: fold(expr, combine, done)


def _inverse(matrix: Any) -> Any:
    """By cofactors, which need no test of whether a symbolic pivot is zero."""
    return matrix.adjugate(method="berkowitz") / matrix.det(method="berkowitz")
