"""`Request`: the rule, models, data and settings of one call, read and checked."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pbverify.certification.settings import Settings
from pbverify.data.dataset import Dataset
from pbverify.data.sources import is_path, read_data
from pbverify.errors import InputError
from pbverify.loading import load_rule
from pbverify.models.builtin import parse_architecture
from pbverify.models.model import Model
from pbverify.models.problem import as_model
from pbverify.rules.defaults import concrete
from pbverify.rules.python_objects import is_reference, load_object
from pbverify.rules.rule import Rule

AUTO = "auto"
LIBRARY = re.compile(r"(?i)\s*(optax|torch)\s*[:.](?!=)")
_AS_IT_IS = 'With start="staged" (--start staged), code is run as it is.'
_WRITTEN = Rule | os.PathLike
# Fixed here, before any data is seen, so that the choice between them can be charged.
_TABLE_MODELS = ("linear", "features:256")


@dataclass(frozen=True)
class DataSource:
    """Where the data came from, so that it can be read again."""

    name: str | None  # a path or a built-in name; None for rows given in Python
    target: str | None
    columns: dict[str, str]
    given_test: bool  # test rows came apart from the data


@dataclass(frozen=True)
class Untraced:
    """An optimiser or a training loop that is run as it is, and never read as a rule."""

    source: object
    text: str  # its name, for people

    @property
    def reference(self) -> str | None:
        """Text such as optax:adam, from which a library makes it again."""
        return self.source if isinstance(self.source, str) else None


@dataclass(frozen=True, eq=False)
class Request:
    rule: Rule | Untraced
    models: tuple[str | Model, ...]  # the best is certified
    data: Dataset
    source: DataSource
    settings: Settings
    replaces: bool = False  # whether it overwrites an earlier run in its folder

    @property
    def own_model(self) -> Model | None:
        return self.models[0] if isinstance(self.models[0], Model) else None

    @property
    def normalize(self) -> str:
        """A user's own model gets a table's columns unscaled, since its loss is in their units."""
        default = (
            "none" if self.own_model and self.data.normalize == "columns" else self.data.normalize
        )
        return self.settings.normalize or default

    @property
    def intercept(self) -> bool:
        """Whether a built-in model gets a constant feature, which centred columns need."""
        if self.settings.intercept is not None:
            return bool(self.settings.intercept)
        takes_one = all(isinstance(m, str) and "cnn" not in m.lower() for m in self.models)
        return takes_one and self.normalize == "columns"


def make_request(
    rule: object, model: object, data: Any, target: Any, columns: Any, test: Any, settings: Settings
) -> Request:
    loaded, settings = read_rule(rule, settings)
    dataset = read_data(data, target, columns, test)
    if settings.classes is not None:
        dataset = replace(dataset, labelled=True)
    name = os.fspath(data) if is_path(data) or isinstance(data, str) else None
    kinds = {str(key): kind for key, kind in (columns or {}).items()}
    source = DataSource(name, target, kinds, test is not None)
    if isinstance(model, str) and model.strip().lower() == AUTO:
        # A given width or matrix was meant for one model, and the simplest is the likeliest.
        shaped = (settings.sigma, settings.prior, settings.centre)
        fixed = any(one is not None for one in shaped) or bool(getattr(loaded, "matrices", None))
        is_table = (settings.normalize or dataset.normalize) == "columns"
        models = _TABLE_MODELS if is_table and not fixed else _TABLE_MODELS[:1]
        return Request(loaded, models, dataset, source, settings)
    return Request(loaded, read_models(model), dataset, source, settings)


def read_rule(given: object, settings: Settings) -> tuple[Rule | Untraced, Settings]:
    """The rule, and the settings without any definitions that have been written into it."""
    name = name_of(given)
    if isinstance(given, str) and is_reference(given):
        given = load_object(given)
    is_code = LIBRARY.match(given) if isinstance(given, str) else not isinstance(given, _WRITTEN)
    if is_code and settings.start == "staged":
        return Untraced(given, name), settings
    try:
        rule = load_rule(given)
    except InputError as error:
        if not is_code:
            raise
        raise InputError(f"{error} {_AS_IT_IS}") from None
    if rule.origin and rule.origin.bindings:
        raise InputError(f"a part of {name} has no translation into the notation. {_AS_IT_IS}")
    hyper = settings.plain_hyper
    written = {name: text for name, text in hyper.items() if _is_definition(rule, name, text)}
    if written:
        settings = replace(settings, hyper={k: v for k, v in hyper.items() if k not in written})
    return concrete(rule, dict.fromkeys(hyper) | written), settings


def name_of(rule: object) -> str:
    if isinstance(rule, str | os.PathLike | Rule):
        return str(rule).strip()
    kind = type(rule).__name__
    return str(
        getattr(rule, "__name__", "an optax optimiser" if "Transformation" in kind else kind)
    )


def _is_definition(rule: Rule, name: str, value: object) -> bool:
    """Other text for a matrix, such as whitening:0.01, asks for one that is made from the data."""
    if not isinstance(value, str):
        return False
    if name in rule.matrices:
        return re.search(r"\bI\b", value) is not None
    return name in (*rule.vectors, *rule.functions)


def read_models(given: object) -> tuple[str | Model, ...]:
    """One model, or a list of built-in ones. A Python file that is named here is run."""
    if isinstance(given, str) and ".py:" in given:
        name, given = given, load_object(given)
        if not isinstance(given, Model):
            raise InputError(f"{name} is a {type(given).__name__}, not a pbverify.Model.")
    if isinstance(given, list | tuple):
        return builtin_models(given)
    model = as_model(given)
    return (model,) if isinstance(model, Model) else builtin_models([model])


def builtin_models(names: Sequence[Any]) -> tuple[str, ...]:
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError("a list of models holds built-in names, such as ['linear', 'mlp:16'].")
    for name in names:
        parse_architecture(name)
    return tuple(dict.fromkeys(name.strip() for name in names))
