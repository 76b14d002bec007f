"""Running bounds on the rounding errors in an expression, to first order.

An error is in units of `UNIT`, so one rounding of x is an error of |x|. The state is exact. The
user's code is taken to round once, at its end; `response` looks for what it rounds inside.
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pbverify.numeric.evaluate import OPAQUE, Evaluator, State, operate
from pbverify.rules.domain import is_whole
from pbverify.rules.expr import COMPARISONS, Expr, Kind, fold, nodes
from pbverify.rules.rule import Rule

UNIT = 2.0**-53

_WORST_CONSTANT = 1e-6  # an error, relative to the larger of the constant and 1
_STEPWISE = ("sign", "floor", *COMPARISONS)
_NO_ROUNDING = ("neg", "abs", "min", "max", "fill")

Error = Array | None  # None for a value that is exact


def error_of(expr: Expr, value: Evaluator, known: dict[Expr, Error] | None = None) -> Array:
    """`known` holds errors to take as given."""
    error = fold(expr, lambda part, errors: _propagate(part, errors, value), known)
    return jnp.zeros_like(value(expr)) if error is None else error


def update_errors(rule: Rule, value: Evaluator) -> State:
    """Of each variable after the step, or of its rate. Infinite if a coefficient is inaccurate.

    A coefficient's error is the same for every state, so it cannot stall one. It only has to be
    small, and is then left out.
    """
    varying = {part: rule.reads_state(part) for part in nodes(*rule.updates.values())}
    coefficients = [a for p in varying if varying[p] for a in p.args if not varying[a] and a.args]
    penalty = jnp.zeros(())
    for constant in dict.fromkeys(coefficients):
        if constant.kind is not Kind.MATRIX:
            size, error = abs(value(constant)), UNIT * error_of(constant, value)
            unused = ~jnp.isfinite(size)  # or else the state shows it
            accurate = unused | (error <= _WORST_CONSTANT * jnp.maximum(size, 1))
            penalty += jnp.where(jnp.all(accurate), 0, jnp.inf)
    known: dict[Expr, Error] = {part: None for part in varying if not varying[part]}
    errors = {v: error_of(update, value, known) + penalty for v, update in rule.updates.items()}
    for v in rule.implicit:  # the root is that of an equation which is off by its residual
        errors[v] += abs(value(rule.updates[v]) - value.after[v]) / UNIT
    return errors


def _propagate(expr: Expr, errors: list[Error], value: Evaluator) -> Error:
    if not expr.args or expr.kind is Kind.MATRIX or expr.op in _STEPWISE:
        return None
    size = abs(value(expr))
    if expr.op in (*OPAQUE, "trace", "logdet"):
        return size
    if expr.op == "@":
        return size + _through_matrix(expr, errors[1], value)
    args = [value(arg) for arg in expr.args]
    if expr.op == "sum":
        return jnp.sum(abs(args[0]) + _or_zero(errors[0]))
    if expr.op == "where":
        chosen = jnp.where(args[0] != 0, _or_zero(errors[1]), _or_zero(errors[2]))
        return jnp.broadcast_to(chosen, size.shape)
    if expr.op == "^" and is_whole(expr.args[1]):
        errors = [errors[0], None]
    passed = [_passed_on(expr, args, i, e) for i, e in enumerate(errors) if e is not None]
    parts = passed if expr.op in _NO_ROUNDING else [size, *passed]
    return jnp.broadcast_to(reduce(jnp.add, parts), size.shape) if parts else None


def _passed_on(expr: Expr, args: list[Array], index: int, error: Array) -> Array:
    """What the error in one argument does to the result."""
    if expr.op in ("+", "-", "neg", "abs", "fill"):
        return error
    if expr.op == "/":  # one reciprocal serves both arguments, and a division is slow
        inverse = abs(1 / args[1])
        passed = error * inverse * (abs(args[0]) * inverse if index else 1)
        return jnp.where(inverse == 0, 0, passed) if index else passed

    def along(x: Array) -> Array:
        return operate(expr, [*args[:index], x, *args[index + 1 :]])

    return abs(jax.jvp(along, (args[index],), (error,))[1])


def _through_matrix(product: Expr, error: Error, value: Evaluator) -> Array:
    """An estimate, by norms, since the matrix may be no more than a linear map."""
    matrix, vector = product.args
    given, result = value(vector), value(product)
    error = abs(given) + _or_zero(error)
    if matrix.op != "inv":  # the error is taken to be magnified no more than the vector is
        return _typical(result) * _typical(error) / jnp.maximum(_typical(given), 1e-300)
    # The result solves a system that is off by its residual, and errors have no common sign.
    error += abs(value.operator(matrix.args[0])(result) - given) / UNIT
    signs = np.random.default_rng(0).standard_normal(given.shape)
    magnified = value.operator(matrix)(error * signs)
    return abs(magnified) + _typical(magnified)


def _typical(x: Array) -> Array:
    return jnp.mean(abs(x))


def _or_zero(error: Error) -> Array | float:
    return 0.0 if error is None else error
