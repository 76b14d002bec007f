"""The derivative of a rule's update along a direction, as an expression."""

from collections.abc import Mapping
from functools import reduce

from pbverify.rules.expr import COMPARISONS, ONE, ZERO, Expr, Kind, as_vector, fold, node, with_args
from pbverify.rules.functions import FUNCTIONS


def tangent(root: Expr, seeds: Mapping[Expr, Expr]) -> Expr | None:
    """How `root` changes when each key of `seeds` moves by its value. None if it does not."""

    def combine(expr: Expr, changes: list[Expr | None]) -> Expr | None:
        terms = [
            _partial(expr, position, change)
            for position, change in enumerate(changes)
            if change and expr.op not in COMPARISONS and (expr.op, position) != ("where", 0)
        ]
        if not terms:
            return None
        total = reduce(Expr.__add__, terms)
        return as_vector(total) if expr.kind is Kind.VECTOR else total

    known: dict[Expr, Expr | None] = dict(seeds)
    return fold(root, combine, known)


def _partial(expr: Expr, position: int, change: Expr) -> Expr:
    """The part of the change that comes through one argument."""
    args, x = expr.args, expr.args[position]
    if expr.op in FUNCTIONS:
        return FUNCTIONS[expr.op].derivative(x) * change
    match expr.op, position:
        case ("+", _) | ("-", 0):
            return change
        case "-", 1:
            return -change
        case "/", 1:
            return -expr * change / x
        case "^", 0:
            return args[1] * x ** (args[1] - ONE) * change
        case "^", 1:
            return expr * node("log", args[0]) * change
        case "min" | "max", _:
            return node("<" if expr.op == "min" else ">", x, args[1 - position]) * change
        case "where", _:
            return node("where", args[0], *((change, ZERO) if position == 1 else (ZERO, change)))
        case "inv", _:
            return -(expr @ change @ expr)
        case "objective", _:
            return node("sum", node("grad", x) * change)
        case "grad", _:
            return node("hess", x) @ change
        case "hess", _:
            return node("third", x, change)
        case "potential", _:
            return node("sum", node("potential_grad", x, value=expr.value) * change)
        case "potential_grad", _:
            return node("potential_hess", x, value=expr.value) @ change
        case "function", _:
            return node("jac", *args, value=(expr.value, position)) @ change
    # Every other operation of a rule is linear in this argument.
    return with_args(expr, [*args[:position], change, *args[position + 1 :]])
