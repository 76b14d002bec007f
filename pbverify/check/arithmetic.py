"""Arrays of mpmath numbers, in which NaN stands for a value that is undefined or in doubt.

A scalar is an array of length 1. Derivatives are difference quotients, so the checker uses no rule
of differentiation, and cannot share a mistake in one with the code that it checks.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np

Array = Any  # of dtype object
Map = Callable[[Array], Array]

MAX_BITS = 8192

mp = mpmath.MPContext()  # its own precision, so the user's mpmath is left alone
_lock = threading.RLock()


@contextmanager
def precision(bits: int) -> Iterator[None]:
    with _lock, mp.workprec(bits):
        yield


def _number(value: float | Fraction) -> Any:
    top, bottom = value.as_integer_ratio()
    return mp.mpf(top) if bottom == 1 else mp.mpf(top) / bottom


def array(values: Any) -> Array:
    return np.frompyfunc(_number, 1, 1)(np.array(values, dtype=object, ndmin=1))


def is_defined(values: Array) -> bool:
    return not any(map(mp.isnan, values.flat))


def noise() -> Any:
    """Anything smaller may be nothing but rounding."""
    return mp.ldexp(1, -(mp.prec * 3 // 4))


def entrywise(function: Callable[..., Any], *args: Array) -> Array:
    """Where `function` has no real value, or an argument is too large to compute with, NaN."""

    def guarded(*xs: Any) -> Any:
        if not all(mp.mag(x) < MAX_BITS for x in xs):
            return mp.nan
        try:
            value = mp.convert(function(*xs))
        except ZeroDivisionError:
            return mp.nan
        return value if isinstance(value, mp.mpf) and mp.isfinite(value) else mp.nan

    return np.frompyfunc(guarded, len(args), 1)(*args)


def derivative(function: Map, x: Array) -> Array:
    """The Jacobian matrix, to about the working precision.

    An odd precision takes the quotients from the left and an even one from the right, so that a
    kink shows as a value that changes with the precision.
    """
    step = mp.ldexp((-1) ** mp.prec, -mp.prec)
    with mp.workprec(2 * mp.prec):
        here = function(x)
        columns = [
            (function(x + shift) - here) / step for shift in np.eye(len(x), dtype=int) * step
        ]
    return np.stack(columns, axis=1)


def _eliminate(matrix: Array, right: Array) -> tuple[Any, Array]:
    """log|det| and the solution, by Gauss and Jordan. A pivot that is noise counts as zero."""
    if not is_defined(matrix):
        return mp.nan, right * mp.nan
    size, rows, product = len(matrix), np.hstack([matrix, right]) * mp.one, mp.one
    for i in range(size):
        best = max(range(i, size), key=lambda row: abs(rows[row, i]))
        rows[[i, best]] = rows[[best, i]]
        if abs(rows[i, i]) < noise():
            return mp.ninf, right * mp.nan
        product *= rows[i, i]
        rows[i, i:] /= rows[i, i]
        for row in range(size):
            if row != i and rows[row, i]:
                rows[row, i:] -= rows[i, i:] * rows[row, i]
    return mp.log(abs(product)), rows[:, size:]


def logdet(matrix: Array) -> Array:
    return np.array([_eliminate(matrix, matrix[:, :0])[0]])


def solve(matrix: Array, right: Array) -> Array:
    return _eliminate(matrix, right.reshape(len(matrix), -1))[1].reshape(right.shape)


def identity(size: int) -> Array:
    return np.eye(size, dtype=int) * mp.one
