"""One run of the code on abstract weights of given shapes, read as expressions."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from pbverify.errors import InputError
from pbverify.rules.expr import Expr, Kind, name, names_in
from pbverify.tracing.code import Code, Untranslatable
from pbverify.tracing.interpret import Array, Interpreter, Opaque, Value, any_objective

Path = tuple[Any, ...]
Shapes = tuple[int, ...] | Mapping[str, tuple[int, ...]]  # of one array, or of several by key


@dataclass(frozen=True)
class Trace:
    size: int
    state: dict[str, Kind]  # without the scalars that no vector depends on
    discrete: frozenset[str]  # the integers and flags among them
    # What each leaf of the weights undergoes, and starts from. The same for all, if all is well.
    updates: dict[str, list[Expr]]
    initial: dict[str, list[Expr]]
    notes: tuple[str, ...]
    single_precision: bool


def abstract_weights(shapes: Shapes) -> Any:
    if isinstance(shapes, Mapping):
        return {key: abstract_weights(shape) for key, shape in shapes.items()}
    return jax.ShapeDtypeStruct(shapes, jnp.float64)


def trace(code: Code, names: Mapping[Path, str], shapes: Shapes) -> Trace:
    """`names` gives each array of the state its name, by its path when the weights are flat."""
    weights, hyper = abstract_weights(shapes), dict.fromkeys(code.defaults, 0.5)
    keys = sorted(shapes) if isinstance(shapes, Mapping) else []
    leaves = jax.tree.leaves(weights)
    start = jax.jit(code.start).trace(weights, hyper)
    state = start.out_info
    step = jax.jit(lambda x, given, k: code.step(x, given, k, any_objective)).trace(state, hyper, 0)
    _check_same_layout(code, state, step.out_info)

    interpreter = Interpreter([leaf.size for leaf in leaves])
    variables, inputs, discrete = [], [], set()
    for path, array in jax.tree.leaves_with_path(state):
        owners = [keys.index(key.key) for key in path if getattr(key, "key", None) in keys]
        variable = names.get(tuple(k for k in path if getattr(k, "key", None) not in keys), "?")
        variables.append(variable)
        inputs.append(_input(variable, array, leaves, owners if keys else [0]))
        if not jnp.issubdtype(array.dtype, jnp.floating):
            discrete.add(variable)
    settings = [Array(name(key)) for key in sorted(hyper)]
    updates = interpreter.run(step.jaxpr, [*inputs, *settings, Array(name("k"))])
    weights_name = name(names[jax.tree_util.DictKey(code.weights),], Kind.VECTOR)
    initial = interpreter.run(
        start.jaxpr, [*(Array(weights_name, leaf) for leaf in range(len(leaves))), *settings]
    )

    def results(values: list[Value], variable: str) -> list[Expr]:
        return [
            _expression(value, before)
            for value, before, owner in zip(values, inputs, variables, strict=True)
            if owner == variable
        ]

    vectors = [v for v, value in zip(variables, inputs, strict=True) if _leaf(value) is not None]
    wanted = list(dict.fromkeys([weights_name.value, *(vectors if code.has_start else variables)]))
    live: dict[str, list[Expr]] = {}
    for variable in wanted:  # which grows with the scalars that these read
        live[variable] = results(updates, variable)
        wanted += [v for v in names_in(*live[variable]) if v in variables and v not in wanted]
    starts = {}
    for variable in live if code.has_start else ():
        with suppress(Untranslatable):  # the step may be known though its start is not
            starts[variable] = results(initial, variable)
    notes = list(interpreter.notes)
    if unread := [v for v in names.values() if v not in live and v not in discrete]:
        notes.append(f"Left out, since the step does not depend on them: {', '.join(unread)}.")
    return Trace(
        size=sum(interpreter.sizes),
        state={
            v: Kind.VECTOR if v in vectors else Kind.SCALAR for v in names.values() if v in live
        },
        discrete=frozenset(discrete),
        updates=live,
        initial=starts,
        notes=tuple(notes),
        single_precision=interpreter.single_precision,
    )


def _input(variable: str, array: Any, leaves: list[Any], owners: list[int]) -> Value:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return Opaque("random numbers")
    if owners and array.shape == leaves[owners[0]].shape:
        if array.dtype not in (jnp.float32, jnp.float64):
            return Opaque(f"the state '{variable}', which is rounded to {array.dtype}")
        return Array(name(variable, Kind.VECTOR), owners[0])
    if array.size != 1 or (owners and len(leaves) > 1):
        return Opaque(
            f"the state '{variable}', which is neither a scalar nor shaped like the weights"
        )
    if array.dtype not in (jnp.float32, jnp.float64, jnp.int32, jnp.int64, jnp.bool_):
        return Opaque(f"the state '{variable}', which has the type {array.dtype}")
    return Array(name(variable))


def _leaf(value: Value) -> int | None:
    return value.leaf if isinstance(value, Array) else None


def _expression(value: Value, before: Value) -> Expr:
    if isinstance(value, Opaque):
        raise Untranslatable(value.construct)
    if not isinstance(value, Array) or value.leaf not in (None, _leaf(before)):
        raise Untranslatable("a quantity of each leaf by itself")
    return value.expr


def _check_same_layout(code: Code, before: Any, after: Any) -> None:
    def layout(state: Any) -> list[tuple[Path, tuple[int, ...]]]:
        return [(path, array.shape) for path, array in jax.tree.leaves_with_path(state)]

    if layout(before) != layout(after):
        raise InputError(
            f"{code.title} returns a state of other shapes than it takes. Each state argument "
            "of a step function is a vector, unless it is annotated as in `xi: float`."
        )
