"""A formula as a number, with its matrices formed in full."""

from collections.abc import Callable
from typing import Any

from jax import Array

from pbverify.numeric.evaluate import Hyper, Objective, State
from pbverify.numeric.stable import stabilised
from pbverify.numeric.step import evaluator_at
from pbverify.rules.expr import Expr
from pbverify.rules.rule import Rule


def compile_formula(
    expr: Expr, rule: Rule, objective: Objective
) -> Callable[[State, Hyper, Any], Array]:
    """The value of `expr` at the state before step k: NaN where it is undefined."""
    stable = stabilised(expr)
    return lambda state, hyper, k: evaluator_at(rule, objective, state, hyper, k)(stable)
