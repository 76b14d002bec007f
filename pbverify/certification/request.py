"""`Request`: all that was asked for, read and checked. With a seed, it fixes the certificate."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pbverify.certification.settings import Settings
from pbverify.data.dataset import Dataset
from pbverify.data.sources import is_path, read_data
from pbverify.errors import InputError
from pbverify.loading import load_rule
from pbverify.models.builtin import parse_architecture
from pbverify.models.model import Model
from pbverify.models.problem import as_model
from pbverify.rules.python_objects import load_object
from pbverify.rules.rule import Rule

AUTO = "auto"
# Fixed here, before any data is seen, so that the choice between them can be charged.
_TABLE_MODELS = ("linear", "features:256")


@dataclass(frozen=True)
class Source:
    """Where the data came from, so that it can be read again."""

    name: str | None  # a path or a built-in name; None for rows given in Python
    target: str | None
    columns: dict[str, str]
    given_test: bool  # test rows came apart from the data


@dataclass(frozen=True, eq=False)
class Request:
    rule: Rule
    models: tuple[str | Model, ...]  # the best is certified
    data: Dataset
    source: Source
    settings: Settings
    replaces: bool = False  # an earlier run in the same folder

    @property
    def normalize(self) -> str:
        own = isinstance(self.models[0], Model)  # whose loss is in the data's own units
        default = "none" if own and self.data.normalize == "columns" else self.data.normalize
        return self.settings.normalize or default

    @property
    def intercept(self) -> bool:
        """Centred columns need one."""
        if self.settings.intercept is not None:
            return bool(self.settings.intercept)
        takes_one = all(isinstance(m, str) and "cnn" not in m.lower() for m in self.models)
        return takes_one and self.normalize == "columns"


def make_request(
    rule: object, model: object, data: Any, target: Any, columns: Any, test: Any, settings: Settings
) -> Request:
    loaded = load_rule(rule)
    dataset = read_data(data, target, columns, test)
    name = os.fspath(data) if is_path(data) or isinstance(data, str) else None
    kinds = {str(key): kind for key, kind in (columns or {}).items()}
    source = Source(name, target, kinds, test is not None)
    if isinstance(model, str) and model.strip().lower() == AUTO:
        # A given width or matrix was meant for one model, and the simplest is the likeliest.
        fixed = settings.sigma is not None or settings.prior is not None or loaded.matrices
        is_table = (settings.normalize or dataset.normalize) == "columns"
        models = _TABLE_MODELS if is_table and not fixed else _TABLE_MODELS[:1]
        return Request(loaded, models, dataset, source, settings)
    return Request(loaded, read_models(model), dataset, source, settings)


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
