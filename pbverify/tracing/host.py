"""Plain NumPy or PyTorch code inside a JAX computation, differentiated by finite differences."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, mlir

ACCURACY = 1e-10  # of a derivative that is reported, relative to the largest
_STEP, _KINK = 1e-4, 1e-5
_HOST = Primitive("host")


def on_host(function: Callable[..., Any], like: Any, varying: Any, *fixed: Any) -> Any:
    """`function(varying, *fixed)` on pytrees of NumPy arrays, with a result shaped as `like`.

    Only `varying` is differentiated. The result is NaN where the function raises an error.
    """
    (point, read_point), (rest, read_rest) = _flatten(varying), _flatten(fixed)
    structure: Any = jax.tree.structure(like)
    results = jax.tree.leaves(like)
    sizes = [int(np.prod(result.shape)) for result in results]

    def flat_function(x: np.ndarray, others: np.ndarray) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                found = structure.flatten_up_to(function(read_point(x), *read_rest(others)))
            return np.concatenate([np.ravel(part) for part in found], dtype=float).reshape(
                sum(sizes)
            )
        except Exception:  # as math.sqrt does outside its domain
            return np.full(sum(sizes), np.nan)

    flat = _HOST.bind(point, rest, function=flat_function, shape=(sum(sizes),))
    parts = zip(jnp.split(flat, np.cumsum(sizes)[:-1]), results, strict=True)
    return jax.tree.unflatten(
        structure, [x.reshape(result.shape).astype(result.dtype) for x, result in parts]
    )


def _flatten(tree: Any) -> tuple[Any, Callable[[np.ndarray], Any]]:
    """The arrays and numbers as one vector, and the way back. Other leaves stay as they are."""
    leaves, structure = jax.tree.flatten(tree)
    is_array = [isinstance(x, jax.Array | np.ndarray | np.number | float | int) for x in leaves]
    arrays = [jnp.asarray(x) for x, chosen in zip(leaves, is_array, strict=True) if chosen]
    kinds = [(x.shape, float if jnp.issubdtype(x.dtype, jnp.floating) else x.dtype) for x in arrays]
    others = [None if chosen else x for x, chosen in zip(leaves, is_array, strict=True)]
    ends = np.cumsum([x.size for x in arrays], dtype=int).tolist()

    def read(flat: np.ndarray) -> Any:
        found = (
            flat[start:end].reshape(shape).astype(dtype)[()]
            for start, end, (shape, dtype) in zip([0, *ends], ends, kinds, strict=False)
        )
        return jax.tree.unflatten(structure, [next(found) if x is None else x for x in others])

    return jnp.concatenate([jnp.ravel(x).astype(float) for x in arrays or [jnp.zeros(1)]]), read


def _call(point: Any, rest: Any, *, function: Callable[..., np.ndarray], shape: Any) -> Any:
    # JAX may run a callback on a thread where float64 is off, so the numbers travel as bits.
    def through_bits(*arrays: Any) -> np.ndarray:
        result = function(*(np.array(bits).view(np.float64)[..., 0] for bits in arrays))
        return np.ascontiguousarray(result[..., None]).view(np.uint32)

    arguments = (jax.lax.bitcast_convert_type(x, jnp.uint32) for x in (point, rest))
    bits = jax.pure_callback(through_bits, jax.ShapeDtypeStruct((*shape, 2), np.uint32), *arguments)
    return jax.lax.bitcast_convert_type(bits, jnp.float64)


def _differences(
    function: Callable[..., np.ndarray], x: np.ndarray, rest: np.ndarray
) -> np.ndarray:
    """The Jacobian to fourth order, or NaN where two step sizes disagree, as they do at a kink."""
    steps = np.diag(_STEP * np.maximum(np.abs(x), 0.01))
    near, far = (
        np.stack([(function(x + s, rest) - function(x - s, rest)) / s.sum() / 2 for s in shifts], 1)
        for shifts in (steps, 2 * steps)
    )
    is_smooth = np.abs(near - far).max() <= _KINK * (1 + np.abs(near).max())
    return (4 * near - far) / 3 if is_smooth else np.full_like(near, np.nan)


def _derivative(given: Any, tangents: Any, *, function: Any, shape: Any) -> tuple[Any, Any]:
    slopes = partial(_differences, function)
    jacobian = _HOST.bind(*given, function=slopes, shape=(*shape, given[0].size))
    value = _HOST.bind(*given, function=function, shape=shape)
    return value, jacobian @ ad.instantiate_zeros(tangents[0])


_HOST.def_impl(_call)
_HOST.def_abstract_eval(lambda *_, function, shape: jax.core.ShapedArray(shape, np.float64))
mlir.register_lowering(_HOST, mlir.lower_fun(_call, multiple_results=False))
ad.primitive_jvps[_HOST] = _derivative


def in_any_framework(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of NumPy arrays and of functions of them, from one that may want torch tensors."""
    wants_torch: list[bool] = []

    def call(**arguments: Any) -> Any:
        if wants_torch == [True]:
            return _with_tensors(function, arguments)
        try:
            result = function(
                **{k: x if callable(x) else jax.tree.map(_copy, x) for k, x in arguments.items()}
            )
        except Exception as error:
            if wants_torch or "torch" not in sys.modules:
                raise
            try:
                with warnings.catch_warnings():  # NumPy code warns of tensors it never asked for
                    warnings.filterwarnings("ignore", "__array_wrap__", DeprecationWarning)
                    result = _with_tensors(function, arguments)
            except Exception:
                raise error from None
            wants_torch[:] = [True]
            return result
        wants_torch[:] = [False]
        return jax.tree.map(to_numpy, result)

    return call


def to_numpy(value: Any) -> Any:
    return value.detach().cpu().double().numpy().copy() if hasattr(value, "detach") else value


def _copy(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _with_tensors(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    import torch

    def to_torch(value: Any) -> Any:
        if callable(value):
            return lambda x: jax.tree.map(to_torch, value(jax.tree.map(to_numpy, x)))
        return torch.tensor(value) if isinstance(value, np.ndarray | np.number) else value

    given = {
        key: to_torch(x) if callable(x) else jax.tree.map(to_torch, x)
        for key, x in arguments.items()
    }
    return jax.tree.map(to_numpy, function(**given))
