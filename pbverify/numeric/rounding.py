"""Running bounds on the rounding errors in an expression, to first order.

An error is in units of `UNIT`, so one rounding of x is an error of |x|. The state is exact. The
user's code is taken to round once, at its end; `response` looks for what it rounds inside.
"""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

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
_POWERS = {"*": 1, "/": 1, "neg": 1, "abs": 1, "fill": 1, "sqrt": 0.5}


class Error(NamedTuple):
    """`share` times the value's size, plus `rest`.

    Products, quotients and roots only add to the share, which is known before the run. That
    spares the compiled step most of its arithmetic.
    """

    share: float = 0.0
    rest: Array | None = None

    def total(self, value: Array) -> Array:
        return _sum([self.share * abs(value) if self.share else None, self.rest], value)


_EXACT = Error()


def error_of(expr: Expr, value: Evaluator, known: dict[Expr, Error] | None = None) -> Array:
    """`known` holds errors to take as given."""
    error = fold(expr, lambda part, errors: _propagate(part, errors, value), known)
    return error.total(value(expr))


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
    known = {part: _EXACT for part in varying if not varying[part]}
    errors = {v: error_of(update, value, known) + penalty for v, update in rule.updates.items()}
    for v in rule.implicit:  # the root is that of an equation which is off by its residual
        errors[v] += abs(value(rule.updates[v]) - value.after[v]) / UNIT
    return errors


def _propagate(expr: Expr, errors: list[Error], value: Evaluator) -> Error:
    if not expr.args or expr.kind is Kind.MATRIX or expr.op in _STEPWISE:
        return _EXACT
    if expr.op in (*OPAQUE, "trace", "logdet"):
        return Error(1)
    if expr.op == "@":
        return Error(1, _through_matrix(expr, errors[1], value))
    args, result = [value(arg) for arg in expr.args], value(expr)
    totals = [error.total(arg) for error, arg in zip(errors, args, strict=True)]
    if expr.op == "sum":
        return Error(0, jnp.sum(abs(args[0]) + totals[0]))
    if expr.op == "where":
        return Error(0, jnp.where(args[0] != 0, totals[1], totals[2]))
    if expr.op == "^" and is_whole(expr.args[1]):
        errors = [errors[0], _EXACT]
    share, passed = float(expr.op not in _NO_ROUNDING), []
    power = _power_of_arguments(expr)
    for index, error in enumerate(errors):
        if power is not None:
            share += power * error.share
            rest = error.rest
        else:
            rest = totals[index] if error.share or error.rest is not None else None
        if rest is not None:
            rest = jnp.broadcast_to(rest, args[index].shape)
            passed.append(_passed_on(expr, args, result, index, rest))
    return Error(share, _sum(passed, result) if passed else None)


def _power_of_arguments(expr: Expr) -> float | None:
    """p, where the result's size goes as that of each argument to the power p or -p."""
    if expr.op == "^" and expr.args[1].op == "number":
        return abs(float(expr.args[1].value))
    return _POWERS.get(expr.op)


def _passed_on(expr: Expr, args: list[Array], result: Array, index: int, error: Array) -> Array:
    """What the error in one argument does to the result."""
    if expr.op in ("+", "-", "neg", "abs", "fill"):
        return error
    if expr.op == "/":  # one reciprocal serves both arguments, and a division is slow
        inverse = abs(1 / args[1])
        passed = error * inverse * (abs(result) if index else 1)
        return jnp.where(inverse == 0, 0, passed) if index else passed
    if expr.op == "sqrt":  # autodiff would take a second root
        return jnp.where(result == 0, 0, error / (2 * result))

    def along(x: Array) -> Array:
        return operate(expr, [*args[:index], x, *args[index + 1 :]])

    return abs(jax.jvp(along, (args[index],), (error,))[1])


def _through_matrix(product: Expr, before: Error, value: Evaluator) -> Array:
    """An estimate, by norms, since the matrix may be no more than a linear map."""
    matrix, vector = product.args
    given, result = value(vector), value(product)
    error = abs(given) + before.total(given)
    if matrix.op != "inv":  # the error is taken to be magnified no more than the vector is
        return _typical(result) * _typical(error) / jnp.maximum(_typical(given), 1e-300)
    # The result solves a system that is off by its residual, and errors have no common sign.
    error += abs(value.operator(matrix.args[0])(result) - given) / UNIT
    signs = np.random.default_rng(0).standard_normal(given.shape)
    magnified = value.operator(matrix)(error * signs)
    return abs(magnified) + _typical(magnified)


def _typical(x: Array) -> Array:
    return jnp.mean(abs(x))


def _sum(parts: Iterable[Array | None], like: Array) -> Array:
    present = [part for part in parts if part is not None]
    return jnp.broadcast_to(reduce(jnp.add, present or [jnp.zeros(())]), like.shape)
