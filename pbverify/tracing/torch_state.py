"""The state of a torch optimiser, read out of it and put back.

That is what it keeps for each parameter, and whatever else changes in its groups or attributes.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from pbverify.tracing.code import State
from pbverify.tracing.tensors import Symbol, value_of

Slot = tuple[int | str, str]  # an entry's owner (a parameter's index, or a name) and key
_BOOKKEEPING = ("_optimizer_", "_warned", "_zero_grad")


@dataclass(frozen=True)
class ObservedState:
    """What real steps show of the state, on weights of some shapes."""

    kinds: tuple[type, ...]  # the optimiser's classes
    state: dict[Slot, Any]  # after those steps
    counters: set[Slot]  # entries that counted the steps
    from_gradient: set[Slot]  # those that are created from the first gradient
    landmarks: tuple[int, ...]  # the steps beside the whole numbers that its code names or holds
    starts_apart: bool  # whether the first step is not the usual one from the starting state


def entries_of(optimiser: Any, params: Sequence[Any]) -> dict[Slot, Any]:
    parameters = set(map(id, params))
    return {
        (owner, key): value
        for owner, holder in holders_of(optimiser, params).items()
        for key, value in holder.items()
        if owner != "state" or isinstance(key, str)
        if owner != "self" or not (key in ("state", "defaults") or key.startswith(_BOOKKEEPING))
        if not isinstance(value, Iterator)  # which is refused, and which JAX would warn of
        if not parameters & set(map(id, jax.tree.leaves(value)))
    }


def snapshot(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: snapshot(part) for key, part in value.items()}

    def copy(x: Any) -> Any:
        return x.detach().clone() if isinstance(x, torch.Tensor) else x

    return jax.tree.map(copy, value)


def same(left: Any, right: Any, tolerance: float = 1e-12) -> bool:
    ours, theirs = ([*map(value_of, jax.tree.leaves(side))] for side in (left, right))
    return len(ours) == len(theirs) and all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, tolerance, 0, equal_nan=True)
        if isinstance(a, np.ndarray | int | float) and isinstance(b, np.ndarray | int | float)
        else a is b or (isinstance(a, str) and a == b)
        for a, b in zip(ours, theirs, strict=True)
    )


def first_values(optimiser: Any, params: Sequence[Any], step: Callable[[], Any]) -> dict[Slot, Any]:
    """Each entry as it is built, or as the first step creates it."""
    first = snapshot(entries_of(optimiser, params))

    class Recorder(dict[str, Any]):
        index: int

        def __setitem__(self, key: str, value: Any) -> None:
            first.setdefault((self.index, key), snapshot(value))
            super().__setitem__(key, value)

        def setdefault(self, key: str, default: Any = None) -> Any:
            if key not in self:
                self[key] = default
            return self[key]

        def update(self, *others: Any, **more: Any) -> None:
            for key, value in dict(*others, **more).items():
                self[key] = value

    recorders: dict[Any, Any] = defaultdict(dict, optimiser.state)
    for index, param in enumerate(params):
        recorders[param] = Recorder(recorders[param])
        recorders[param].index = index
    optimiser.state = recorders
    step()
    return first


def starting_state(first: Mapping[Slot, Any], survey: ObservedState) -> dict[Slot, Any]:
    """An entry that is created from the first gradient, or out of sight, starts at 0."""

    def zeros(later: Any) -> list[Any]:
        return [np.zeros(np.shape(value_of(x))) for x in _numbers(later)]

    return {
        slot: first[slot]
        if slot not in survey.from_gradient and len(_numbers(first.get(slot))) == len(zeros(later))
        else zeros(later)
        for slot, later in survey.state.items()
    }


def as_arrays(
    entries: Mapping[Slot, Any], survey: ObservedState, library: Any = jnp
) -> dict[Slot, list[Any]]:
    """The numbers in each entry of the state, in the shapes and types that they settle to."""

    def array(value: Any, later: Any) -> Any:
        like = np.asarray(value_of(later))
        return library.broadcast_to(library.asarray(value_of(value)).astype(like.dtype), like.shape)

    return {
        slot: [array(*pair) for pair in zip(_numbers(entries[slot]), _numbers(later), strict=True)]
        for slot, later in survey.state.items()
        if _numbers(later)
    }


def as_state(weights: Any, arrays: Mapping[Slot, list[Any]]) -> State:
    """With the entries of each name in a tree like that of the weights."""
    structure: Any = jax.tree.structure(weights)
    own, shared = OrderedDict[str, Any](), OrderedDict[str, Any]()
    for owner, key in arrays:
        if isinstance(owner, str):
            shared.setdefault(owner, OrderedDict())[key] = arrays[owner, key]
        elif key not in own:
            own[key] = jax.tree.unflatten(
                structure, [arrays.get((i, key)) for i in range(structure.num_leaves)]
            )
    return {"h": weights, "v": own, "shared": shared}


def as_slots(state: State) -> dict[Slot, list[Any]]:
    structure: Any = jax.tree.structure(state["h"])
    slots: dict[Slot, Any] = {
        (index, key): arrays
        for key, tree in state["v"].items()
        for index, arrays in enumerate(structure.flatten_up_to(tree))
        if arrays is not None
    }
    return slots | {(o, key): x for o, kept in state["shared"].items() for key, x in kept.items()}


def restore(
    optimiser: Any,
    params: Sequence[Any],
    survey: ObservedState,
    arrays: Mapping[Slot, list[Any]],
    convert: Callable[[Any, Any], Any],
) -> None:
    """Gives the optimiser this state. `convert` makes a value from an array and a model of it."""
    holders = holders_of(optimiser, params)
    for (owner, key), later in survey.state.items():
        leaves, structure = jax.tree.flatten(later)
        given = iter(arrays.get((owner, key), ()))
        values = [convert(next(given), x) if _numbers(x) else x for x in leaves]
        holders[owner][key] = jax.tree.unflatten(structure, values)


def symbol_like(array: Any, model: Any) -> Symbol:
    return Symbol.of(array, is_number=not isinstance(model, torch.Tensor))


def tensor_like(array: Any, model: Any) -> Any:
    if isinstance(model, torch.Tensor):
        return torch.tensor(np.array(array), dtype=model.dtype)
    return type(model)(array)


def holders_of(optimiser: Any, params: Sequence[Any]) -> dict[int | str, dict[str, Any]]:
    holders: dict[int | str, Any] = {index: optimiser.state[p] for index, p in enumerate(params)}
    holders |= {f"group {index}": group for index, group in enumerate(optimiser.param_groups)}
    return holders | {
        "self": vars(optimiser),
        "state": optimiser.state,
        "defaults": optimiser.defaults,
    }


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | np.ndarray | int | float)


def _numbers(value: Any) -> list[Any]:
    return [*filter(is_numeric, jax.tree.leaves(value))]
