"""Everything that a user may set, checked as far as it can be without the rule and the model."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np

from pbverify.data.rows import NORMALIZATIONS
from pbverify.errors import InputError, did_you_mean
from pbverify.rules.tokens import plain_name

MAX_STEPS = 10_000_000
MOST_TUNED_STEPS = 4096
VOLUMES = ("auto", "exact", "trace", "probe")
STARTS = ("random", "rest", "staged")
SHUFFLES = ("once", "epoch")


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `certify`, which documents them."""

    hyper: Mapping[str, Any] | None = None
    steps: Any = None
    horizon: Any = None
    sigma: Any = None
    batch_size: int | None = None
    delta: float = 0.05
    seed: Any = None
    volume: str = "auto"
    start: str = "random"
    prior: Any = None
    tail: Mapping[str, Any] | None = None
    candidates: Any = 1
    assume_injective: bool = False
    split: float | None = None
    surrogates: bool = False
    normalize: str | None = None
    intercept: bool | None = None
    centre: Any = None
    shuffle: str = "once"
    stages: Any = None
    classes: Any = None
    tune: Any = None
    baselines: bool = False
    by_class: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, plain(getattr(self, field.name)))
        if self.hyper is not None and not isinstance(self.hyper, Mapping):
            raise InputError(
                f"hyper maps names to values, as in {{'eta': 1.0}}, not {self.hyper!r}."
            )
        for steps in listed("steps", self.steps):
            whole_number("steps", steps, 0, MAX_STEPS)
        for horizon in listed("horizon", self.horizon):
            positive_number("horizon", horizon)
        for seed in listed("seed", self.seed):
            whole_number("seed", seed, 0)
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size, 1)
        if is_list(self.candidates):
            for width in listed("candidates", self.candidates):
                positive_number("a candidate width", width)
        else:
            whole_number("candidates", self.candidates, 1)
        _fraction("delta", self.delta)
        if self.split is not None:
            _fraction("split", self.split)
        one_of("volume", self.volume, VOLUMES)
        one_of("start", self.start, STARTS)
        if self.normalize is not None:
            one_of("normalize", self.normalize, NORMALIZATIONS)
        if self.intercept is not None:
            true_or_false("intercept", self.intercept)
        for name in ("assume_injective", "surrogates", "baselines", "by_class"):
            true_or_false(name, getattr(self, name))
        if self.by_class and self.tail is not None:
            raise InputError(
                "by_class needs a loss in [0, 1]: a tail need not hold within a class."
            )
        one_of("shuffle", self.shuffle, SHUFFLES)
        if isinstance(self.centre, str):
            one_of("centre", self.centre, ("params",))
        if self.classes is not None:
            object.__setattr__(self, "classes", _labels(self.classes))
        if self.tune is not None:
            object.__setattr__(self, "tune", _names(self.tune))

    @property
    def plain_hyper(self) -> dict[str, Any]:
        """Under the names as a rule spells them: beta1 for β₁."""
        return {plain_name(str(name)): value for name, value in (self.hyper or {}).items()}

    @property
    def tunable(self) -> list[str]:
        return [plain_name(name) for name in self.tune or ()]


def check_keywords(function: str, given: Iterable[str], others: Iterable[str]) -> None:
    """Each must be a setting, or one of the `others`."""
    known = [*others, *(field.name for field in fields(Settings))]
    for name in set(given) - set(known):
        raise InputError(f"{function} takes no '{name}'.{did_you_mean(name, known)}")


def _labels(given: Any) -> list[Any]:
    labels = listed("classes", given) if is_list(given) else []
    kinds = {isinstance(label, str) for label in labels}
    plain_kinds = all(isinstance(label, str | Real) and label == label for label in labels)
    if not (plain_kinds and len(kinds) == 1 and len(set(labels)) > 1):
        raise InputError(
            "classes lists two labels or more, all numbers or all text, as in range(10) or "
            f"['cat', 'dog'], not {given!r}."
        )
    return sorted(set(labels))


def _names(given: Any) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not (is_list(names) and all(isinstance(name, str) for name in names)):
        raise InputError(f"tune lists hyperparameters by name, as in ['mu'], not {given!r}.")
    return sorted({part.strip() for name in names for part in name.split(",")})


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | set | range) or getattr(value, "ndim", 0) == 1


def listed(name: str, value: Any) -> list[Any]:
    """The alternatives that a setting stands for: none, one or several."""
    if not is_list(value):
        return [] if value is None else [plain(value)]
    if len(value) == 0:
        raise InputError(f"{name} is an empty list. Give a value, or leave it out.")
    return [plain(item) for item in value]


def plain(value: Any) -> Any:
    """An int or a float for any other kind of number, and NaN for one that fits no float."""
    if isinstance(value, int | Fraction | Decimal) and not _fits_a_float(value):
        return math.nan
    if isinstance(value, Fraction | Decimal):
        return float(value)
    return value.item() if getattr(value, "shape", None) == () else value


def _fits_a_float(value: Any) -> bool:
    try:
        float(value)
    except (OverflowError, ValueError):
        return False
    return True


def is_number(value: Any) -> bool:
    number = plain(value)
    return isinstance(number, Real) and not isinstance(number, bool) and _fits_a_float(value)


def positive_number(name: str, value: Any) -> float:
    if not (is_number(value) and 0 < value < math.inf):
        raise InputError(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if not (is_number(value) and isinstance(plain(value), Integral) and least <= value <= most):
        span = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")


def true_or_false(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} is true or false, not {value!r}.")


def _fraction(name: str, value: Any) -> None:
    if not (is_number(value) and 0 < value < 1):
        raise InputError(f"{name} must be a number strictly between 0 and 1, not {value!r}.")


def one_of(name: str, value: Any, allowed: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(
            f"{name} is one of {', '.join(allowed)}, not {value!r}."
            + did_you_mean(str(value), allowed)
        )
