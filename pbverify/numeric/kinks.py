"""Whether an objective is smooth enough for autodiff's Hessian to describe its steps.

The traced program shows which operations could make a kink. Most programs have none. Where there
are some, they may still cancel, as in softplus and log-sum-exp, so the gradient is searched for a
jump along lines.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from heapq import nlargest
from itertools import pairwise
from math import inf
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from pbverify.tracing import CALLS

_LINEAR = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "reduce_window_sum", "copy"),
    *("reshape", "squeeze", "transpose", "broadcast_in_dim", "concatenate", "split", "slice"),
    *("stack", "unstack", "tile", "pad", "rev", "gather", "dynamic_slice", "select_n"),
    *("dynamic_update_slice", "scatter", "scatter-add", "convert_element_type"),
}
_PRODUCTS = {"mul", "dot_general", "conv_general_dilated"}
_SMOOTH = {
    *("exp", "exp2", "expm1", "logistic", "tanh", "sinh", "cosh", "asinh"),
    *("sin", "cos", "atan", "erf", "erfc"),
}
SINGLE_PRECISION = "arithmetic below float64"
_ALGORITHMS = jax.lax.DotAlgorithm, jax.lax.DotAlgorithmPreset, jax.lax.Tolerance
_FULL_PRECISION = jax.lax.DotAlgorithmPreset.DEFAULT, jax.lax.DotAlgorithmPreset.F64_F64_F64
# What to call a suspect and what to use instead, the likeliest culprits first.
_REMEDIES = {
    "ReLU": "jax.nn.softplus, gelu or tanh",
    "max-pooling": "average pooling",
    "abs": "sqrt(x*x + 0.01)",
    "max or min": "jnp.logaddexp or jax.nn.softplus",
    "a comparison": "a sigmoid",
    "a maximum over an axis": "jax.nn.logsumexp",
}
_NAMES = {
    "relu": "ReLU",
    **dict.fromkeys(("div", "integer_pow"), "division"),
    **dict.fromkeys(("log", "log1p"), "a logarithm"),  # exp(log(x*x)/2) is abs(x)
    **dict.fromkeys(("reduce_window_max", "reduce_window_min"), "max-pooling"),
    **dict.fromkeys(("max", "min", "clamp"), "max or min"),
    **dict.fromkeys(("gt", "ge", "lt", "le", "eq", "ne"), "a comparison"),
    **dict.fromkeys(("reduce_max", "reduce_min"), "a maximum over an axis"),
}
_ROWS_AT_ONCE = 500
_FIRST_GRIDS, _CELLS, _SUSPECT_CELLS, _ZOOMS = 8, 16, 6, 8
_JUMP, _MISMATCH = 1e-7, 1e-4  # relative to the size of the gradient, and of its derivative


@dataclass(frozen=True)
class Inspection:
    suspects: tuple[str, ...]  # operations on the weights that are not smooth by themselves
    quadratic: bool

    def advice(self) -> str:
        culprit = self.suspects[0]
        remedy = _REMEDIES.get(culprit, "a smooth function")
        return f"It uses {culprit}: replace that by {remedy}."


def inspect(objective: Callable[[Array, Any], Array], size: int, batch: Any) -> Inspection:
    traced = jax.make_jaxpr(objective)(jax.ShapeDtypeStruct((size,), float), batch).jaxpr
    suspects: list[str] = []
    (degree,) = _degrees(traced, [1.0] + [0.0] * (len(traced.invars) - 1), suspects)
    ranked = [name for name in _REMEDIES if name in suspects]
    return Inspection(tuple(dict.fromkeys(ranked + suspects)), degree <= 2)


def _degrees(jaxpr: core.Jaxpr, inputs: Sequence[float], suspects: list[str]) -> list[float]:
    """Each output's degree as a polynomial in the weights, noting suspects on the way."""
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def degree(variable: Any) -> float:
        return 0.0 if isinstance(variable, core.Literal) else known.get(variable, 0.0)

    for equation in jaxpr.eqns:
        args = [degree(variable) for variable in equation.invars]
        if any(args):
            results = _equation_degrees(equation, args, suspects)
            known.update(zip(equation.outvars, results, strict=True))
    return [degree(variable) for variable in jaxpr.outvars]


def _equation_degrees(equation: Any, args: list[float], suspects: list[str]) -> list[float]:
    op, params, count = equation.primitive.name, equation.params, len(equation.outvars)
    inner = list(core.jaxprs_in_params(params))
    if op in CALLS and len(inner) == 1 and len(inner[0].invars) == len(args):
        found: list[str] = []
        results = _degrees(inner[0], args, found)
        function = params.get("name") or inner[0].debug_info.func_name
        if found and function in ("relu", "logaddexp", "_logaddexp"):
            found = [_NAMES.get(function, "logaddexp")]
        suspects += found
        if not op.startswith("custom"):
            return results
        suspects.append("a custom derivative")
        return [inf] * count
    if not inner and _lowers_precision(equation, args):
        suspects.append(SINGLE_PRECISION)
        return [inf] * count
    if op == "convert_element_type" and params["new_dtype"] != np.float64:
        before = equation.invars[0].aval.dtype
        if before == np.float64 and params["new_dtype"] != np.bool_:
            suspects.append("rounding")
        return [inf]
    if op in _LINEAR or (op == "div" and not args[1]):
        return [max(args)] * count
    if op in _PRODUCTS:
        return [sum(args)]
    if op == "square" or (op == "integer_pow" and params["y"] > 0):
        return [args[0] * params.get("y", 2)]
    if op not in _SMOOTH:
        for body in inner:  # a loop or a branch
            _degrees(body, [inf] * len(body.invars), suspects)
        suspects.append(_NAMES.get(op, op))
    return [inf] * count


def _lowers_precision(equation: Any, degrees: list[float]) -> bool:
    """By a cast, or by an option such as `preferred_element_type` or `precision`, with no cast."""

    def bits(variable: Any) -> int:
        dtype = getattr(variable.aval, "dtype", np.bool_)
        return int(jnp.finfo(dtype).bits) if jnp.issubdtype(dtype, jnp.inexact) else 0

    if not any(bits(v) == 64 for v, d in zip(equation.invars, degrees, strict=True) if d):
        return False  # a mask or a count that is made of the weights has no digits to lose
    if equation.primitive.name == "reduce_precision":
        return bool(equation.params["mantissa_bits"] < 52)
    algorithms = [equation.params.get(name) for name in ("precision", "accuracy")]
    return any(0 < bits(variable) < 64 for variable in equation.outvars) or any(
        isinstance(one, _ALGORITHMS) and one not in _FULL_PRECISION for one in algorithms
    )


@partial(jax.jit, static_argnums=0)
def _profile(
    objective: Callable[[Array, Any], Array],
    start: Array,
    end: Array,
    view: Array,
    times: Array,
    batch: Any,
) -> Any:
    """One component of the gradient at points on a line, and autodiff's derivative of it."""

    def component(time: Array) -> Array:
        return view @ jax.grad(objective)(start + time * (end - start), batch)

    return jax.lax.map(lambda time: jax.jvp(component, (time,), (jnp.ones(()),)), times)


def compile_search(
    objective: Callable[[Array, Any], Array],
) -> Callable[[np.ndarray, np.ndarray, Any], str | None]:
    """A search of the line between two points: "jump", "mismatch" with autodiff, or None."""

    def search(start: np.ndarray, end: np.ndarray, batch: Any) -> str | None:
        fixed = np.random.default_rng(0)
        line = jax.device_put((start, end, fixed.standard_normal(start.size)))

        def sample(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, slopes = _profile(objective, *line, times, batch)
            return np.asarray(values), np.asarray(slopes)

        with np.errstate(all="ignore"):
            if _has_jump(sample):
                return "jump"
            return "mismatch" if _has_mismatch(sample, fixed.uniform(size=_CELLS + 1)) else None

    return search


Sample = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def _has_jump(sample: Sample) -> bool:
    """Zoom in on the cells that the derivative explains worst. Only a jump survives the zoom."""
    size = 0.0

    def cells(span: tuple[float, float]) -> list[tuple[float, tuple[float, float]]]:
        nonlocal size
        times = np.linspace(*span, _CELLS + 1)
        values, slopes = sample(times)
        size = max(size, np.max(abs(values), initial=0, where=np.isfinite(values)))
        # The trapezoidal rule with its end corrections, from the slopes' own derivative.
        width, bends = times[1] - times[0], np.gradient(slopes, times, edge_order=2)
        expected = width * (slopes[1:] + slopes[:-1]) / 2 - width**2 * np.diff(bends) / 12
        misfits = np.nan_to_num(abs(np.diff(values) - expected), nan=0, posinf=0)
        return list(zip(misfits, pairwise(times), strict=True))

    def survives(misfit: float, span: tuple[float, float], zooms: int) -> bool:
        return misfit > _JUMP * size and (not zooms or survives(*max(cells(span)), zooms - 1))

    # Irrational ends keep the grid off exact ties, where autodiff's value is arbitrary.
    edges = np.linspace(np.pi * 1e-5, 1 - np.e * 1e-5, _FIRST_GRIDS + 1)
    first = [cell for span in pairwise(edges) for cell in cells(span)]
    # A steep but smooth cell can look worse than a small jump, so several get their turns.
    return any(survives(*cell, _ZOOMS) for cell in nlargest(_SUSPECT_CELLS, first))


def _has_mismatch(sample: Sample, times: np.ndarray) -> bool:
    """Whether autodiff's Hessian is not the derivative of its gradient, at two scales alike."""
    values, slopes = sample(times)
    allowed = _MISMATCH * (abs(slopes) + np.nanmean(abs(slopes))) + _JUMP * np.nanmax(abs(values))
    wrong = np.ones(len(times), bool)
    for step in (1e-5, 1e-7):
        if wrong.any():
            difference = (sample(times + step)[0] - sample(times - step)[0]) / (2 * step)
            wrong &= abs(difference - slopes) > allowed
    return bool(wrong.any())


def is_mismatched_at(
    objective: Callable[[Array, Any], Array], start: np.ndarray, end: np.ndarray, batch: Any
) -> bool:
    """The same test at one point between two others, which is cheap enough for every row."""
    view = np.random.default_rng(0).standard_normal(start.size)
    blocks = [
        tuple(part[first : first + _ROWS_AT_ONCE] for part in batch)
        for first in range(0, len(batch[0]), _ROWS_AT_ONCE)
    ]

    def sample(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The objective is a mean, so blocks of rows combine by their sizes.
        found = [np.asarray(_profile(objective, start, end, view, times, b)) for b in blocks]
        values, slopes = np.average(found, axis=0, weights=[len(block[0]) for block in blocks])
        return values, slopes

    with np.errstate(all="ignore"):
        return _has_mismatch(sample, np.array([np.pi / 5]))
