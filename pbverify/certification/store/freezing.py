"""A rule and settings as JSON and arrays, from which a run is replayed without running any code."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pbverify.certification.request import Untraced
from pbverify.certification.settings import MOST_TUNED_STEPS, Settings, listed, plain
from pbverify.errors import InputError
from pbverify.rules.parse import parse_formula, parse_rule
from pbverify.rules.printing import show
from pbverify.rules.rule import Origin, Rule

Arrays = dict[str, np.ndarray]


def freeze_origin(rule: Rule | Untraced) -> dict[str, Any] | None:
    """With its text, this is all of a traced rule: the code is not needed again."""
    if isinstance(rule, Untraced) or (origin := rule.origin) is None:
        return None
    return {
        "defaults": {name: float(value) for name, value in origin.defaults.items()},
        "initial": {variable: show(value) for variable, value in origin.initial.items()},
        "single_leaf": origin.single_leaf or origin.obstacle is not None,
        "notes": list(origin.notes),
    }


def thaw_rule(text: str, origin: Mapping[str, Any] | None) -> Rule:
    rule = parse_rule(text)
    if origin is None:
        return rule
    initial = {
        variable: parse_formula(value, rule) for variable, value in origin["initial"].items()
    }
    notes = tuple(origin["notes"])
    return replace(rule, origin=Origin(origin["defaults"], initial, origin["single_leaf"], notes))


def freeze_settings(settings: Settings, rule: Rule | Untraced) -> tuple[dict[str, Any], Arrays]:
    """The settings that differ from the defaults. A schedule is stored as its values."""
    arrays: Arrays = {}
    frozen = {k: _freeze(value, k, arrays) for k, value in vars(settings).items() if k != "hyper"}
    defaults = Settings()
    frozen = {name: value for name, value in frozen.items() if value != getattr(defaults, name)}
    steps = max(listed("steps", settings.steps), default=MOST_TUNED_STEPS)
    objects = (*rule.matrices, *rule.functions, *rule.potentials) if isinstance(rule, Rule) else ()
    for name, value in settings.plain_hyper.items():
        if callable(value) and name not in objects:
            arrays[f"hyper.{name}"] = _tabulate(value, steps)
            stored = {"$schedule": f"hyper.{name}"}
        else:
            stored = _freeze(value, f"hyper.{name}", arrays)
        frozen.setdefault("hyper", {})[name] = stored
    return frozen, arrays


def thaw_settings(frozen: Mapping[str, Any], arrays: Arrays, code: Mapping[str, Any]) -> Settings:
    """`code` has the user's own objects again, for the settings that held any."""
    for name in code:
        if '"$python"' not in json.dumps(frozen.get(name)):
            raise InputError(
                f"the record holds all of {name}, and is replayed as it is. Leave it out."
            )
    return Settings(
        **{name: _thaw(value, name, arrays, code.get(name)) for name, value in frozen.items()}
    )


def _freeze(value: Any, path: str, arrays: Arrays) -> Any:
    value = plain(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) in (list, tuple, set, range):
        items = [_freeze(item, f"{path}.{index}", arrays) for index, item in enumerate(value)]
        return {"$tuple": items} if isinstance(value, tuple) else items
    if type(value) is dict and all(isinstance(key, str) and key[:1] != "$" for key in value):
        return {key: _freeze(item, f"{path}.{key}", arrays) for key, item in value.items()}
    if hasattr(value, "__array__") and np.asarray(value).dtype.kind in "biuf":
        arrays[path] = np.asarray(value)
        return {"$array": path}
    return {"$python": getattr(value, "__name__", type(value).__name__)}


def _thaw(value: Any, path: str, arrays: Arrays, code: Any) -> Any:
    match value:
        case {"$float": str(text)}:
            return float(text)
        case {"$array": str(name)}:
            return arrays[name]
        case {"$schedule": str(name)}:
            return arrays[name].item
        case {"$tuple": list(items)}:
            return tuple(_thaw(items, path, arrays, code))
        case {"$python": _} if code is None:
            raise InputError(
                f"{path} was a Python object, which a record cannot hold. Give it again, as in "
                f"pb.recheck(path, {path.partition('.')[0]}=...)."
            )
        case {"$python": _}:
            return code
        case dict():
            return {
                key: _thaw(item, f"{path}.{key}", arrays, _part(code, key))
                for key, item in value.items()
            }
        case list():
            return [_thaw(item, path, arrays, _part(code, i)) for i, item in enumerate(value)]
    return value


def _part(code: Any, key: str | int) -> Any:
    try:
        return code[key]
    except (LookupError, TypeError):
        return None


def _tabulate(schedule: Callable[[int], Any], steps: int) -> np.ndarray:
    values = []
    with suppress(Exception):  # the run reports it, if it needs that step
        for k in range(steps):
            values.append(float(schedule(k)))
    return np.array(values)
