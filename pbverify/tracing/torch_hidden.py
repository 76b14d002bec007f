"""All that a torch optimiser can reach besides its state, read so that any change shows.

A rule knows only the state. Whatever else a step changes, or could change unseen, is refused.
"""

import dis
import inspect
import logging
import random
import sys
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from numbers import Number
from types import CodeType, MemberDescriptorType, ModuleType
from typing import Any

import jax
import numpy as np
import torch

from pbverify.tracing.tensors import Symbol, value_of
from pbverify.tracing.torch_state import Slot, holders_of, is_numeric

_LIBRARIES = {"torch", "numpy", "scipy", "jax", "jaxlib", "pbverify", *sys.stdlib_module_names}
_PLAIN = (type(None), Number, np.generic, str, bytes, range, Enum, torch.dtype, torch.device)
_SYMBOL_FIELDS = {"read", "write", "gradient", "is_number", "is_positive", "is_parameter"}
_MOST_OBJECTS = 10**6
_MOST_LANDMARKS = 100


class Unreadable(Exception):
    """An object, such as a generator, that may change without any sign of it."""


def surroundings(optimiser: Any, params: Sequence[Any], state: Collection[Slot]) -> list[Any]:
    """A reading of all but the entries in `state`: attributes, classes, closures and globals."""
    roots: list[Any] = [type(optimiser), *map(_attributes, params), _slots(optimiser)]
    for owner, holder in holders_of(optimiser, params).items():
        roots += [
            (key, value)
            for key, value in holder.items()
            if not isinstance(key, str) or (owner, key) not in state
        ]
    return _reading(roots, _own(optimiser, params))


def outline(optimiser: Any, params: Sequence[Any], state: Collection[Slot]) -> list[Any]:
    """A reading of the entries in `state`, but for the numbers in them."""
    holders, roots = holders_of(optimiser, params), list[Any]()
    for owner, key in state:
        leaves, structure = jax.tree.flatten(holders[owner].get(key))
        roots += [str(structure), *(_attributes(x) if is_numeric(x) else x for x in leaves)]
    return _reading(roots, _own(optimiser, params))


def unchanged(before: Sequence[Any], after: Sequence[Any]) -> bool:
    return len(before) == len(after) and all(
        a is b or (type(a) is type(b) and isinstance(a, _PLAIN) and _equal(a, b))
        for a, b in zip(before, after, strict=True)
    )


def landmarks(reading: Iterable[Any]) -> tuple[int, ...]:
    """The steps beside each whole number in a reading, at which the code may change course."""
    whole = {int(x) for x in reading if type(x) in (int, float) and 2 < x < 2**31 and x == int(x)}
    return tuple(sorted({n + i for n in sorted(whole)[-_MOST_LANDMARKS:] for i in (-2, -1, 0, 1)}))


def _equal(left: Any, right: Any) -> bool:
    return bool(left == right or (left != left and right != right))


def _own(optimiser: Any, params: Sequence[Any]) -> list[Any]:
    return [optimiser, *params, *holders_of(optimiser, params).values()]


def _reading(roots: list[Any], skipped: Sequence[Any]) -> list[Any]:
    pending, found = list(roots), list[Any]()
    seen = {id(thing): index for index, thing in enumerate(skipped)}
    for thing in pending:  # which grows with what they hold in turn, and keeps them all alive
        if len(pending) > _MOST_OBJECTS:
            raise Unreadable("too many objects")
        if isinstance(thing, _PLAIN):
            found.append(thing)
        elif id(thing) in seen:
            found.append(f"object {seen[id(thing)]}")
        else:
            seen[id(thing)] = len(seen)
            mark, parts = _opened(thing)
            found += [mark, f"{len(parts)} parts"]
            pending += parts
    return found


def _opened(thing: Any) -> tuple[Any, list[Any]]:
    """What stands for an object in a reading, and what it holds."""
    if isinstance(thing, Symbol):
        return thing.read(), [_attributes(thing)]
    if isinstance(thing, torch.Tensor | np.ndarray | jax.Array):
        array = np.asarray(value_of(thing))
        held = [*array.flat] if array.dtype == object else []
        return array.tobytes(), [str(array.shape), _attributes(thing), *held]
    if isinstance(thing, type):
        return thing, [] if _is_library(thing) else [*thing.__bases__, *_members(thing)]
    if inspect.isfunction(thing):
        return thing.__code__, _reach_of(thing)
    if isinstance(thing, ModuleType | logging.Logger) or thing is sys.stdout or thing is sys.stderr:
        return thing, []
    return type(thing), [type(thing), *_contents(thing), _attributes(thing), _slots(thing)]


def _contents(thing: Any) -> list[Any]:
    if isinstance(thing, dict):
        return [*thing.keys(), *thing.values()]
    if isinstance(thing, list | tuple | set | frozenset | deque):
        return [*thing]
    if isinstance(thing, property):
        return [thing.fget, thing.fset]
    if isinstance(thing, staticmethod | classmethod):
        return [thing.__func__]
    if inspect.isroutine(thing) or inspect.isdatadescriptor(thing):
        return [getattr(thing, name, None) for name in ("__self__", "__func__")]
    if isinstance(thing, Iterator):
        raise Unreadable(f"an iterator ({type(thing).__name__})")
    if isinstance(thing, weakref.ref):
        return [thing()]
    if isinstance(thing, np.ufunc):
        return []
    try:  # as copying it would, which also shows what compiled code keeps
        recipe = thing.__reduce_ex__(4)
    except Exception:
        raise Unreadable(f"an object of the type {type(thing).__name__}") from None
    return [recipe] if isinstance(recipe, str) else [*recipe[1:3]]


def _attributes(thing: Any) -> Any:
    kept = getattr(thing, "__dict__", {})
    own = _SYMBOL_FIELDS if isinstance(thing, Symbol) else ()
    return [(key, value) for key, value in kept.items() if key not in own] or None


def _slots(thing: Any) -> Any:
    kinds = (kind for kind in type(thing).__mro__ if "__slots__" in vars(kind))
    names = [k for kind in kinds for k, x in vars(kind).items() if type(x) is MemberDescriptorType]
    return [getattr(thing, name, None) for name in names] or None


def _members(kind: type) -> list[Any]:
    """Python keeps notes on a class under names such as `__slotnames__`, which are left out."""
    return [
        (key, value)
        for key, value in vars(kind).items()
        if inspect.isfunction(value) or not key.startswith(("__", "_abc_"))
    ]


def _reach_of(function: Any) -> list[Any]:
    """Its closure, and for a user's own function also its constants, defaults and globals."""
    cells = [_filling(cell) for cell in function.__closure__ or ()]
    if function.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES:
        return cells
    codes = _codes(function.__code__)
    constants = [x for code in codes for x in code.co_consts if not isinstance(x, CodeType)]
    loads = (x for code in codes for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL")
    reached = [*cells, *(function.__globals__.get(load.argval) for load in loads)]
    names = [name for code in codes for name in code.co_names]
    reached += [x for x in (random, np) if x.__name__ in names]  # if imported in the function
    for thing in reached:  # which grows with what the function may name in a module
        if isinstance(thing, ModuleType):
            named = (vars(thing)[name] for name in names if name in vars(thing))
            reached += [x for x in named if not any(x is known for known in reached)]
    defaults = [function.__defaults__, function.__kwdefaults__, _attributes(function)]
    return [*reached, *constants, *defaults]


def _filling(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that has no value yet
        return None


def _codes(code: CodeType) -> list[CodeType]:
    return [code, *(y for x in code.co_consts if isinstance(x, CodeType) for y in _codes(x))]


def _is_library(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] in _LIBRARIES
