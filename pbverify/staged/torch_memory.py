"""What a PyTorch optimiser remembers, as plain data that a fresh one can take over.

Its `state_dict` often leaves some out: a counter, a list of averages, or an optimiser inside it.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from logging import Logger
from types import ModuleType
from typing import Any

import numpy as np
import torch

_IN_STATE_DICT = ("state", "param_groups", "defaults")
_PLAIN = (int, float, str, type(None), np.number, np.ndarray, torch.Tensor)
_SEQUENCES = (list, tuple, deque)


def remembered(optimiser: Any, params: Sequence[Any]) -> dict[str, Any]:
    """By the path to each object that it holds. A parameter is stored as its label."""
    labels = {id(tensor): _label(index) for index, tensor in enumerate(params)}
    memory: dict[str, Any] = {}
    for path, holder in _holders(optimiser, "", set()):
        own = {name: value for name, value in vars(holder).items() if _is_data(value)}
        if isinstance(holder, torch.optim.Optimizer):
            own = {n: v for n, v in own.items() if n not in _IN_STATE_DICT and "hooks" not in n}
            memory[f"{path}:state"] = holder.state_dict()
        memory[path] = _mapped(lambda value: labels.get(id(value), value), own)
    return memory


def remind(optimiser: Any, params: Sequence[Any], memory: Mapping[str, Any]) -> None:
    tensors = {_label(index): tensor for index, tensor in enumerate(params)}

    def unlabelled(value: Any) -> Any:
        return tensors.get(value, value) if isinstance(value, str) else value

    for path, holder in list(_holders(optimiser, "", set())):
        if f"{path}:state" in memory:
            _load_in_place(holder, memory[f"{path}:state"])
        vars(holder).update(_mapped(unlabelled, memory.get(path, {})))


def _load_in_place(optimiser: Any, saved: Any) -> None:
    """Loading makes new groups and a new state, which a wrapper would no longer share."""
    groups, state = optimiser.param_groups, optimiser.state
    optimiser.load_state_dict(saved)
    for group, loaded in zip(groups, optimiser.param_groups, strict=True):
        group.update(loaded)
    state.update(optimiser.state)
    vars(optimiser).update(param_groups=groups, state=state)


def _label(index: int) -> str:
    return f"<parameter {index}>"


def _holders(thing: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(thing) in seen or isinstance(thing, (*_PLAIN, ModuleType, Logger)) or callable(thing):
        return
    seen.add(id(thing))
    if isinstance(thing, _SEQUENCES):
        parts: Any = enumerate(thing)
    elif isinstance(thing, dict):
        parts = enumerate(thing.values())
    elif parts := getattr(thing, "__dict__", {}).items():
        yield path, thing
    for name, part in parts:
        yield from _holders(part, f"{path}.{name}", seen)


def _is_data(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_data, (*value, *value.values())))
    return all(map(_is_data, value)) if type(value) in _SEQUENCES else isinstance(value, _PLAIN)


def _mapped(change: Any, value: Any) -> Any:
    """Keys too, and each container keeps its kind: a deque its length, a dict its default."""
    if not (isinstance(value, dict) or type(value) in _SEQUENCES):
        return change(value)
    if isinstance(value, tuple):
        return tuple(_mapped(change, part) for part in value)
    fresh = value.copy()
    fresh.clear()
    if isinstance(value, dict):
        for key, part in value.items():
            fresh[_mapped(change, key)] = _mapped(change, part)
    else:
        fresh.extend(_mapped(change, part) for part in value)
    return fresh
