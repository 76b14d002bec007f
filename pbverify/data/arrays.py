"""Data that comes as an array of rows and an array of targets."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pbverify.data.dataset import Dataset, Features, name_key, unlabelled_note
from pbverify.data.rows import labelled_rows
from pbverify.data.target import looks_like_classes, parse_target
from pbverify.errors import InputError

_FEATURES = ("x", "data", "features", "images", "inputs", "arr 0")
_TARGETS: tuple[str, ...] = ("y", "target", "targets", "label", "labels", "arr 1")

Pair = tuple[Any, Any]


def from_rows(train: Pair, test: Pair | None, target: str | None, role: str = "data") -> Dataset:
    """Taken as they are. `target` is a test on y, as in `label >= 5`."""
    given = train[0] if isinstance(train[0], Features) else Features(train[0])
    (x, y), unlabelled = labelled_rows((given.values, train[1]), role)
    features, left_out = replace(given, values=x), None
    if target is not None:
        goal = parse_target(target)
        if goal.sign is None and name_key(target) not in _TARGETS:
            raise InputError(
                f"cannot read the target '{target}'. For this data it is a test that splits the "
                "labels in two, such as 'label >= 5' or 'label == 3'."
            )
        if goal.sign is not None:
            left_out = np.unique(y, axis=0, return_inverse=True)[1].ravel()
        y = goal.apply(y)
    return Dataset(
        features,
        y,
        labelled=y.dtype.kind != "f" or looks_like_classes(y),
        normalize="columns" if features.has_categories else "none",
        test=test and from_rows(test, None, target, "test data"),
        notes=(unlabelled_note(unlabelled),) if unlabelled else (),
        left_out=left_out,
    )


def from_named_arrays(
    arrays: Mapping[str, np.ndarray], source: object, target: str | None
) -> Dataset:
    """X and y, or their usual other names, with `train` and `test` before or after them."""
    goal = None if target is None else parse_target(target)
    names = _TARGETS
    if goal and name_key(goal.name) in map(name_key, arrays):
        names, target = (name_key(goal.name),), goal.sign and target
    x, y = named_features(arrays, source), _find(arrays, source, names, "train")
    if y is None:
        raise _unnamed(arrays, source)
    test = _find(arrays, source, _FEATURES, "test"), _find(arrays, source, names, "test")
    test_rows = None if test[0] is None or test[1] is None else (_pixels(test[0]), test[1])
    data = from_rows((x, y), test_rows, target, f"file {source}")
    if x.ndim > 2:  # images
        return data
    labelled = data.y.dtype.kind not in "if" or looks_like_classes(data.y)
    return replace(data, normalize="columns", labelled=labelled)


def named_features(arrays: Mapping[str, np.ndarray], source: object) -> np.ndarray:
    if (x := _find(arrays, source, _FEATURES, "train")) is None:
        raise _unnamed(arrays, source)
    return _pixels(x)


def _pixels(x: np.ndarray) -> np.ndarray:
    """Images of bytes are read as in an IDX file."""
    return x / 255 if x.dtype == np.uint8 and x.ndim > 2 else x


def _find(
    arrays: Mapping[str, np.ndarray], source: object, names: tuple[str, ...], part: str
) -> np.ndarray | None:
    spellings = {form for name in names for form in (f"{name} {part}", f"{part} {name}")}
    spellings |= set(names) if part == "train" else set()
    found = [name for name in arrays if name_key(name) in spellings]
    if len(found) > 1:
        raise InputError(f"{source} has both {' and '.join(found)}. Keep one of them.")
    return arrays[found[0]] if found else None


def _unnamed(arrays: Mapping[str, np.ndarray], source: object) -> InputError:
    return InputError(
        f"{source} must hold the rows as X and the targets as y, but it holds "
        f"{', '.join(arrays) or 'nothing'}. Save it with numpy.savez(path, X=X, y=y)."
    )
