"""What a PyTorch optimiser and its scheduler remember, as plain data that fresh ones can take over.

A `state_dict` often leaves some out: a counter, a list of averages, or an optimiser inside another.
Loading one also parts what a wrapper shares with that optimiser, so this writes in place. It never
writes to the user's own objects, which every fresh optimiser shares: that would carry a later kick
into a rehearsal.
"""

from collections import deque
from collections.abc import Container, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from inspect import isroutine
from itertools import chain, repeat
from logging import Logger
from random import Random
from types import ModuleType
from typing import Any, NoReturn

import jax
import numpy as np
import torch

from pbverify.errors import InputError

_NUMBERS = (int, float, np.generic, np.ndarray, torch.Tensor)
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, Random)
_PLAIN = (*_NUMBERS, *_GENERATORS, str, type(None))
_CONSTANTS = (type, Enum, torch.dtype, torch.device, torch.Size)
_CONTAINERS = (dict, list, deque, set)
_CODE = (partial, torch.nn.Module, ModuleType, Logger)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Constant:
    """To a checkpoint this is part of the layout, so it need not be a number."""

    value: Any


def shared_objects(one: list[Any], other: list[Any]) -> list[Any]:
    """What two optimisers that were built apart both hold."""
    theirs = reachable(other)
    return [value for key, value in reachable(one).items() if key in theirs]


def remembered(
    things: list[Any], params: Sequence[Any], shared: Sequence[Any], built: Container[int]
) -> list[Any]:
    """A table of objects, `things` first: each is an empty one of its kind, and its parts.

    A label stands for a row of the table, a shared object or a parameter. `built` has the ids of
    what `things` held when they were fresh: no other code will be there next time.
    """
    places = {id(tensor): index for index, tensor in enumerate(params)}
    storages = {(p.data_ptr(), p.shape): index for index, p in enumerate(params)}
    labels = {id(value): f"<shared {index}>" for index, value in enumerate(shared)}
    table: list[Any] = []

    def kept(value: Any) -> Any:
        if id(value) in places:
            return f"<parameter {places[id(value)]}>"
        if type(value) is int and value in places:
            return f"<id of parameter {places[value]}>"
        if type(value) is torch.Tensor and value.layout is torch.strided:
            index = storages.get((value.data_ptr(), value.shape))
            return value if index is None else f"<data of parameter {index}>"
        if isinstance(value, _CONSTANTS):
            return _Constant(value)
        if isinstance(value, _PLAIN):
            return value
        if _is_tuple(value):
            return _refilled(value, [*map(kept, value)])
        if id(value) not in labels:
            if (parts := _parts(value)) is None:
                return _code_label(value) if id(value) in built else "<code made in training>"
            labels[id(value)] = f"<object {len(table)}>"
            is_container = isinstance(value, _CONTAINERS)
            empty = _refilled(value.copy(), []) if is_container else _Constant(type(value))
            table.append((empty, stored := list[Any]()))
            stored += map(kept, parts)
        return labels[id(value)]

    kept(things)
    return table


def remind(things: list[Any], params: Sequence[Any], shared: Sequence[Any], table: Any) -> None:
    """`table` is used up."""
    named = {f"<shared {index}>": value for index, value in enumerate(shared)}
    for index, tensor in enumerate(params):
        ways = {"": tensor, "id of ": id(tensor), "data of ": tensor.data}
        named |= {f"<{way}parameter {index}>": value for way, value in ways.items()}
    rows = {f"<object {index}>": row for index, row in enumerate(table)}
    taken = set(map(id, shared))

    def merged(fresh: Any, saved: Any) -> Any:
        if isinstance(saved, _Constant):
            return saved.value
        if _is_tuple(saved):
            return _refilled(saved, [*map(merged, _counterparts(fresh, saved), saved)])
        if not isinstance(saved, str):
            return saved
        if saved.startswith("<code "):
            return fresh if _code_label(fresh) == saved else _lost
        return restored(fresh, saved) if saved in rows else named.get(saved, saved)

    def restored(fresh: Any, label: str) -> Any:
        empty, parts = rows.pop(label)
        kind: Any = empty.value if isinstance(empty, _Constant) else type(empty)
        is_alike = kind.__qualname__ in (base.__qualname__ for base in type(fresh).__mro__)
        is_alike &= not isinstance(empty, _Constant) or type(fresh).__name__ == kind.__name__
        if not is_alike or id(fresh) in taken:
            fresh = kind.__new__(kind) if isinstance(empty, _Constant) else empty
        named[label] = fresh
        taken.add(id(fresh))
        target = vars(fresh) if isinstance(empty, _Constant) else fresh
        if isinstance(target, dict):
            keys = [merged(None, key) for key in parts[::2]]
            # PyTorch numbers its hooks anew each time, so those are matched by their order.
            by_order = zip(keys, _counterparts([*target.values()], keys), strict=False)
            values = map(merged, [target.get(*pair) for pair in by_order], parts[1::2])
            _refilled(target, [*zip(keys, values, strict=True)])
        else:
            _refilled(target, [*map(merged, _counterparts(target, parts), parts)])
        return fresh

    merged(things, "<object 0>")


def reachable(things: list[Any]) -> dict[int, Any]:
    """The objects and the code that they hold, by id."""
    found: dict[int, Any] = {}
    pending: list[Any] = [things]
    while pending:
        value = pending.pop()
        if _is_tuple(value):
            pending += value
        elif not isinstance(value, (*_PLAIN, *_CONSTANTS)) and id(value) not in found:
            found[id(value)] = value
            pending += _parts(value) or ()
    return found


def _parts(value: Any) -> list[Any] | None:
    """Entries, or else keys and values in turn. None for code, and for what cannot be opened."""
    if isinstance(value, _CONTAINERS):
        return [*chain(*value.items())] if isinstance(value, dict) else [*value]
    if isroutine(value) or isinstance(value, (*_CODE, tuple)) or not hasattr(value, "__dict__"):
        return None
    return [*chain(*vars(value).items())]


def _code_label(value: Any) -> str:
    """Equal for what the same source makes. A copy would still read the last stretch's weights."""
    line = getattr(getattr(value, "__code__", None), "co_firstlineno", "")
    return f"<code {getattr(value, '__qualname__', type(value).__qualname__)} {line}>"


def _lost(*_: Any, **__: Any) -> NoReturn:
    raise InputError(
        "the optimiser calls a function that it made during training, which a fresh one cannot "
        "take over at a kick. Make it in __init__, or write the loop as a Training."
    )


def _is_tuple(value: Any) -> bool:
    return type(value) is tuple or (isinstance(value, tuple) and hasattr(value, "_make"))


def _counterparts(fresh: Any, saved: Sequence[Any]) -> Any:
    is_alike = isinstance(fresh, list | deque | tuple) and len(fresh) == len(saved)
    return fresh if is_alike else repeat(None)


def _refilled(container: Any, parts: list[Any]) -> Any:
    """It keeps its kind: a deque its length, and a dict its default. A tuple is made anew."""
    if isinstance(container, tuple):
        return getattr(container, "_make", tuple)(parts)
    container.clear()
    if isinstance(container, dict):
        for key, part in parts:
            container[key] = part
    else:
        (container.update if isinstance(container, set) else container.extend)(parts)
    return container
