"""What a PyTorch optimiser and its scheduler remember, as plain data that fresh ones can take over.

A `state_dict` often leaves some out: a counter, a list of averages, or an optimiser inside another.
Loading one also parts what a wrapper shares with that optimiser, so this writes in place.
"""

from collections import deque
from collections.abc import Sequence
from enum import Enum
from functools import partial
from inspect import isroutine
from logging import Logger
from random import Random
from types import ModuleType
from typing import Any

import numpy as np
import torch

_NUMBERS = (int, float, np.generic, np.ndarray, torch.Tensor)
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, Random)
_PLAIN = (*_NUMBERS, *_GENERATORS, str, Enum, type(None))
_CODE = (type, partial, torch.nn.Module, ModuleType, Logger)
_FRESH = "<as it is in the fresh one>"  # for code, and for what is met a second time
_ATTRIBUTES = "<attributes>"


def remembered(things: list[Any], params: Sequence[Any]) -> Any:
    """Each way of naming a parameter is stored as a label, since the fresh ones have their own."""
    places = {id(tensor): index for index, tensor in enumerate(params)}
    storages = {(p.data_ptr(), p.shape): index for index, p in enumerate(params)}
    seen: set[int] = set()

    def kept(value: Any) -> Any:
        if id(value) in places:
            return f"<parameter {places[id(value)]}>"
        if type(value) is int and value in places:
            return f"<id of parameter {places[value]}>"
        if type(value) is torch.Tensor and value.layout is torch.strided:
            index = storages.get((value.data_ptr(), value.shape))
            return value if index is None else f"<data of parameter {index}>"
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, tuple):
            return _refilled(value, [*map(kept, value)])
        if id(value) in seen or isroutine(value) or isinstance(value, _CODE):
            return _FRESH
        seen.add(id(value))
        if isinstance(value, dict):
            return _refilled(value.copy(), {kept(k): kept(v) for k, v in value.items()})
        if isinstance(value, list | deque | set):
            return _refilled(value.copy(), [*map(kept, value)])
        if hasattr(value, "__dict__"):  # as a key, the class is no obstacle to a checkpoint
            return {_ATTRIBUTES: {type(value): kept(vars(value))}}
        return _FRESH

    return kept(things)


def remind(things: list[Any], params: Sequence[Any], memory: Any) -> None:
    """`memory` is used up."""
    named: dict[str, Any] = {}
    for index, tensor in enumerate(params):
        ways = {"": tensor, "id of ": id(tensor), "data of ": tensor.data}
        named |= {f"<{way}parameter {index}>": value for way, value in ways.items()}

    def merged(fresh: Any, saved: Any) -> Any:
        if isinstance(saved, str):
            return fresh if saved == _FRESH else named.get(saved, saved)
        if isinstance(saved, dict) and _ATTRIBUTES in saved:
            ((kind, attributes),) = saved[_ATTRIBUTES].items()
            # An object that training made has no counterpart in a fresh optimiser.
            own = fresh if type(fresh).__qualname__ == kind.__qualname__ else kind.__new__(kind)
            merged(vars(own), attributes)
            return own
        if isinstance(saved, dict):
            target = fresh if isinstance(fresh, dict) else saved
            old = {} if target is saved else target
            pairs = [(merged(None, key), value) for key, value in saved.items()]
            return _refilled(target, {k: merged(old.get(k), v) for k, v in pairs})
        if isinstance(saved, list | deque | set | tuple):
            alike = type(fresh) is type(saved)
            olds = fresh if alike and len(fresh) == len(saved) else [None] * len(saved)
            return _refilled(fresh if alike else saved, [*map(merged, olds, saved)])
        return saved

    merged(things, memory)


def _refilled(container: Any, parts: Any) -> Any:
    """It keeps its kind: a deque its length, and a dict its default. A tuple is made anew."""
    if isinstance(container, tuple):
        return getattr(container, "_make", type(container))(parts)
    container.clear()
    if isinstance(container, dict):
        for key, part in parts.items():
            container[key] = part
    else:
        (container.update if isinstance(container, set) else container.extend)(parts)
    return container
