"""The settings of `certify` and `compare`, from a TOML file and from flags, the flags winning."""

import argparse
import os
import re
import tomllib
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Any

from pbverify.cli import machines
from pbverify.cli.output import RULE_HELP
from pbverify.errors import InputError, did_you_mean
from pbverify.text import read_text

# What is not a field of `Settings`.
DEFAULTS: dict[str, Any] = {
    "rule": "gd",
    "model": "auto",
    "data": "digits",
    "target": None,
    "columns": None,
    "out": None,
    "overwrite": False,
}
_TABLES = {"hyper": "{eta = 1.0}", "columns": '{id = "ignore"}'}
# A word processor changes quotation marks and spaces. Within a string they stay as they are.
_OUTSIDE_STRINGS = re.compile(r"""("(?:[^"\\\n]|\\.)*"|'[^'\n]*')|[^\x00-\x7f]""")
_TYPOGRAPHY = str.maketrans("“”„‘’−\N{NO-BREAK SPACE}", '"""\'\'- ')
_TOML_KINDS = {**dict.fromkeys(("model", "tune", "classes"), (str, list)), "centre": (str, int)}
_ALIASES = {"set": "hyper", "column": "columns", "normalise": "normalize", "center": "centre"}
# Each flag's placeholder and help. Its value is read as a number wherever it looks like one.
_NUMERIC = {
    "steps": ("N", "the number of steps; N,N,... certifies the best (default: tuned)"),
    "horizon": ("T", "the time at which a flow stops (default: tuned)"),
    "sigma": ("S", "the start's standard deviation; S,S,... or h=S,v=S (default: tuned)"),
    "prior": ("S", "the prior's standard deviation, in the same forms (default: sigma)"),
    "batch-size": ("N", "rows in a step (default: all)"),
    "delta": ("P", "the chance allowed for a wrong bound (default: 0.05)"),
    "seed": ("N", "repeat a run; N,N,... certifies the best (default: a fresh draw)"),
    "candidates": ("N", "how many alternatives you tried, or a list of prior widths, to pay for"),
    "split": ("F", "the fraction of rows set aside to train the prior's centre"),
    "stages": ("N", "of a staged start: a number, quick, or as in count=8,first=0.5"),
    "tail": ("KIND=R", "for an unbounded loss: sub_gaussian=R, or sub_exponential=R,alpha=A"),
}
_WORDS = {
    "rule": ("RULE", f"{RULE_HELP} (default: gd)"),
    "model": (
        "MODEL",
        "auto (default), linear, least_squares, features:512, mlp:64, cnn:8, "
        "gradients(cells=7)+corners, or file.py:name",
    ),
    "data": (
        "DATA",
        "a table (CSV, Parquet, Excel, ARFF, libsvm, JSON Lines), NPZ, IDX, or digits",
    ),
    "target": ("COLUMN", "the column to predict, or a test such as 'label >= 5'"),
    "out": ("DIR", "a folder for the record, weights and report; the same command resumes there"),
    "normalize": ("HOW", "columns (the default for tables), rows (the default for digits) or none"),
    "volume": ("ROUTE", "auto (default), exact, trace or probe"),
    "start": (
        "START",
        "random (default); rest: auxiliary state starts at zero; or staged: for any training",
    ),
    "centre": ("params", "centre the prior and the start on the model's own weights"),
    "shuffle": ("WHEN", "once (default), or epoch"),
    "tune": ("NAMES", "further hyperparameters to tune, as in mu,lam"),
    "classes": ("LABELS", "the labels, if known beforehand, as in cat,dog or 0..9"),
}
_SWITCHES = {
    "intercept": "give a built-in model a constant feature",
    "surrogates": "show the two bounds of Lemma 5 beside the exact volume term",
    "assume-injective": "accept a run from rest that cannot be proved injective",
    "baselines": "also show a hold-out bound and a Gaussian PAC-Bayes bound",
    "by-class": "also bound the error on each class",
    "overwrite": "replace the run that --out already holds",
}


def configure(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a hyperparameter, as in eta=1; repeat it for others (default for eta: tuned)",
    )
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="NAME=KIND",
        help="as in id=ignore: number, category, ignore, decimal-point or decimal-comma",
    )
    for flag, (placeholder, text) in (_WORDS | _NUMERIC).items():
        if flag not in without:
            parser.add_argument(f"--{flag}", metavar=placeholder, help=text)
    for flag, text in _SWITCHES.items():
        parser.add_argument(f"--{flag}", action="store_true", default=None, help=text)
    machines.configure(parser)


def gather(arguments: argparse.Namespace) -> dict[str, Any]:
    """What the file and the flags give, under the names of the keywords in Python."""
    from pbverify.certification.settings import Settings

    known = [*DEFAULTS, *(field.name for field in fields(Settings))]
    given = _from_file(Path(arguments.file.strip()), known) if arguments.file else {}
    flags = _from_flags(arguments)
    return given | flags | {table: given.get(table, {}) | flags[table] for table in _TABLES}


def _from_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    given: dict[str, Any] = {table: {} for table in _TABLES}
    for flag in (*_WORDS, *_NUMERIC, *_SWITCHES):
        key = flag.replace("-", "_")
        if (value := getattr(arguments, key, None)) is not None:
            given[key] = _read(flag, value)
    for text in arguments.set:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, as in --set eta=1, not '{text.strip()}'.")
        given["hyper"] |= _value("--set", text) if "=" in value else {name: _hyper(name, value)}
    for text in arguments.column:
        name, equals, kind = text.rpartition("=")
        if not equals:
            raise InputError(f"--column takes NAME=KIND, as in id=ignore, not '{text.strip()}'.")
        given["columns"][name.strip()] = kind
    return given


def _hyper(name: str, value: Any) -> Any:
    """Text is a number, unless it starts with a letter, as the name of a matrix does."""
    is_number = isinstance(value, str) and not value.strip()[:1].isalpha()
    return _number(name, value) if is_number else value


def _read(flag: str, value: Any) -> Any:
    """A setting that is given as text, on the command line or in a file."""
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    if flag in _NUMERIC:
        return word if flag == "stages" and word.isalpha() else _value(f"--{flag}", value)
    if flag == "classes":
        return _labels(value)
    if flag == "centre":
        return 0 if word == "0" else word
    if flag in _SWITCHES:
        return {"true": True, "false": False}.get(word, value)
    return word if flag in ("normalize", "volume", "start", "shuffle") else value.strip()


def _labels(text: str) -> list[Any]:
    """Each is matched to the targets as text or as a number, whichever those are."""
    if span := re.fullmatch(r"\s*(-?[0-9]{1,6})\.\.(-?[0-9]{1,6})\s*", text):
        return list(range(int(span[1]), int(span[2]) + 1))
    return [label.strip() for label in text.split(",")]


def _value(flag: str, text: str) -> Any:
    """A number, a list of numbers, or named numbers."""
    parts = [part.partition("=") for part in text.split(",")]
    if all(equals for _, equals, _ in parts):
        return {name.strip(): _number(flag, value) for name, _, value in parts}
    numbers = [_number(flag, part) for part in text.split(",")]
    return numbers if len(numbers) > 1 else numbers[0]


def _number(flag: str, text: str) -> float:
    for kind in (int, float):
        try:
            return kind(text.replace("−", "-"))
        except ValueError:
            continue
    raise InputError(f"{flag} takes numbers, such as 2, 0.5 or 1e-3, not '{text.strip()}'.")


def _from_file(path: Path, known: list[str]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for spelling, value in _read_toml(path).items():
        key = spelling.strip().lower().replace("-", "_")
        key = _ALIASES.get(key, key)
        if key not in known:
            raise InputError(
                f"{path}: there is no setting '{spelling}'."
                + (did_you_mean(key, known) or " Hyperparameters go in the table [hyper].")
            )
        if key in given:
            raise InputError(f"{path}: {key} is set twice, the second time as '{spelling}'.")
        if key in _WORDS and not isinstance(value, _TOML_KINDS.get(key, str)):
            raise InputError(f"{path}: {key} must be text in quotes, not {value!r}.")
        if key in _TABLES and not isinstance(value, dict):
            raise InputError(f"{path}: {spelling} is a table. Write {key} = {_TABLES[key]}.")
        given[key] = _read(key.replace("_", "-"), value)
        if key == "hyper":
            given[key] = {name: _hyper(name, entry) for name, entry in value.items()}
        if key in ("rule", "model", "data", "out") and isinstance(value, str):
            given[key] = _beside(path, key, given[key])
    if not given:
        raise InputError(f"{path} has no settings. Leave it out to run with the defaults.")
    return given


def _read_toml(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in (".csv", ".tsv", ".parquet", ".npz"):
        raise InputError(f"{path} is data, not a file of settings. Write --data {path}.")
    text = read_text(path)
    try:
        return tomllib.loads(
            _OUTSIDE_STRINGS.sub(lambda m: m[1] or m[0].translate(_TYPOGRAPHY), text)
        )
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Write a path with / or in single quotes." if "\\" in text else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from None


def _beside(file: Path, key: str, text: str) -> str:
    """A file or folder that the TOML file names is looked for next to it first."""
    name = text.rpartition(":")[0] if ".py:" in text else text
    is_path = name.endswith((".py", ".rule")) or (key == "data" and text != "digits")
    found = key == "out" or (is_path and os.path.exists(file.parent / name))
    return str(file.parent / os.path.expanduser(text)) if found and text else text
