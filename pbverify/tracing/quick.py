"""Compilation for functions that run a few times on tiny arrays, where compiling is the cost."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax

_OPTIONS = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


def compile_quickly(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, jitted with little optimisation, and returning NumPy arrays."""
    jitted = jax.jit(function, compiler_options=_supported_options())
    return lambda *args: jax.device_get(jitted(*args))


@cache
def _supported_options() -> dict[str, Any]:
    try:
        jax.jit(lambda: 0, compiler_options=_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:  # XLA's options come and go between releases
        return {}
    return _OPTIONS


@contextmanager
def double_precision() -> Iterator[None]:
    """float64, and the usual promotion of types and ranks, whatever the user has configured."""
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield
