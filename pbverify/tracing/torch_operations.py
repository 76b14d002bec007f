"""Torch's operations in JAX, under torch's names and with its arguments.

Only those that the notation can write need to be here. Any other is run by torch itself, and
becomes part of an unknown function.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

CASTS = {"float": jnp.float32, "half": jnp.float16, "bool": jnp.bool_}
CASTS |= {name: getattr(jnp, name) for name in ("bfloat16", "float16", "float32", "float64")}
CASTS |= {name: getattr(jnp, name) for name in ("int32", "int64")}


def _shape(sizes: tuple[Any, ...]) -> tuple[int, ...]:
    return tuple(sizes[0] if sizes and not isinstance(sizes[0], int) else sizes)


def _scaled_sum(sign: int) -> Callable[..., Any]:
    def add(x: Any, *others: Any, other: Any = None, alpha: Any = None) -> Any:
        *factors, y = (*others, other)[: len(others) + (other is not None)]
        for factor in (*factors, alpha):  # old code writes x.add_(alpha, y)
            y = y if factor is None else factor * y
        return x + y if sign > 0 else x - y

    return add


def _adding(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def add(x: Any, *others: Any, value: Any = 1) -> Any:
        if len(others) == 3:  # old code puts the factor first, and the foreach functions last
            value, *others = others if jnp.ndim(others[0]) == 0 else (others[2], *others[:2])  # type: ignore[assignment]
        return x + value * combine(*others)

    return add


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False: function(x, axis=dim, keepdims=keepdim)


def _norm(x: Any, p: Any = 2, dim: Any = None, keepdim: bool = False, ord: Any = None) -> Any:
    p = 2 if p in (None, "fro") else p
    return jnp.linalg.vector_norm(x, axis=dim, keepdims=keepdim, ord=p if ord is None else ord)


def _filled(x: Any, value: Any, dtype: Any = None) -> Any:
    kind = CASTS[str(dtype).removeprefix("torch.")] if dtype else x.dtype
    return jnp.full(x.shape, value, float if kind == jnp.float32 else kind)


def _power(x: Any, exponent: Any) -> Any:
    is_whole = isinstance(exponent, int | float) and float(exponent).is_integer()
    return jnp.asarray(x, float) ** (int(exponent) if is_whole else exponent)


def _extreme(pairwise: Callable[..., Any], whole: Callable[..., Any], where: Any) -> Any:
    def extreme(x: Any, other: Any = None, keepdim: bool = False, dim: Any = None) -> Any:
        axis = other if isinstance(other, int) else dim
        if axis is None:
            return whole(x) if other is None else pairwise(x, other)
        return whole(x, axis, keepdims=keepdim), where(x, axis, keepdims=keepdim)

    return extreme


def _amax(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, int) and x.shape[dim] == 2 and x.ndim > 1 and not keepdim:
        return jnp.maximum(*jnp.moveaxis(x, dim, 0))
    return jnp.max(x, axis=dim, keepdims=keepdim)


_SAME_NAME = """abs sign sqrt exp expm1 log log1p log2 sin cos tan sinh cosh tanh asin atan
asinh atanh floor ceil square reciprocal maximum minimum where matmul dot outer remainder conj
floor_divide logical_and logical_or logical_not isnan isfinite isinf nan_to_num"""
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _SAME_NAME.split()},
    **{name: _reduction(getattr(jnp, name)) for name in ("sum", "mean", "any", "all")},
    **dict.fromkeys(("clone", "item"), lambda x: x),
    **dict.fromkeys(("tensor", "as_tensor"), lambda x, dtype=None: jnp.asarray(x)),
    **dict.fromkeys(("clamp", "clip"), lambda x, min=None, max=None: jnp.clip(x, min, max)),
    **dict.fromkeys(("norm", "linalg_vector_norm"), _norm),
    **{"add": _scaled_sum(1), "sub": _scaled_sum(-1), "mul": jnp.multiply, "div": jnp.divide},
    **{"addcmul": _adding(jnp.multiply), "addcdiv": _adding(jnp.divide), "pow": _power},
    **{"neg": jnp.negative, "sgn": jnp.sign, "rsqrt": jax.lax.rsqrt, "sigmoid": jax.lax.logistic},
    **{"clamp_min": jnp.maximum, "clamp_max": jnp.minimum, "mm": jnp.matmul, "amax": _amax},
    **{"lt": jnp.less, "le": jnp.less_equal, "gt": jnp.greater, "ge": jnp.greater_equal},
    **{"eq": jnp.equal, "ne": jnp.not_equal, "zero": jnp.zeros_like, "full_like": _filled},
    **dict.fromkeys(("copy", "fill"), lambda _, new: new),
    "max": _extreme(jnp.maximum, jnp.max, jnp.argmax),
    "min": _extreme(jnp.minimum, jnp.min, jnp.argmin),
    "lerp": lambda x, end, weight: (1 - weight) * x + weight * end,
    "addmm": lambda x, a, b, beta=1, alpha=1: beta * x + alpha * (a @ b),
    "masked_fill": lambda x, mask, value: jnp.where(mask, value, x),
    "zeros_like": lambda x, dtype=None: _filled(x, 0, dtype),
    "ones_like": lambda x, dtype=None: _filled(x, 1, dtype),
    "new_zeros": lambda x, *sizes: jnp.zeros(_shape(sizes), x.dtype),
    "full": lambda shape, value, dtype=None: jnp.full(tuple(shape), value, float),
    "cat": lambda parts, dim=0: jnp.concatenate(parts, dim),
    "stack": lambda parts, dim=0: jnp.stack(parts, dim),
}
# These share memory with their argument, so that writing to the result changes it.
VIEWS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("view", "reshape"), lambda x, *sizes: x.reshape(_shape(sizes))),
    **dict.fromkeys(("view_as", "reshape_as"), lambda x, other: x.reshape(other.shape)),
    "flatten": lambda x, start_dim=0: x.reshape(*x.shape[:start_dim], -1),
    "unsqueeze": lambda x, dim: jnp.expand_dims(x, dim),
    "squeeze": lambda x, dim=None: jnp.squeeze(x, dim),
    "t": jnp.transpose,
    "transpose": jnp.swapaxes,
    "permute": lambda x, *axes: jnp.transpose(x, _shape(axes)),
}
