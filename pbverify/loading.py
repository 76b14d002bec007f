"""Everything that a user may give as a rule, resolved to a `Rule`."""

import os
import re
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from pbverify.errors import InputError, did_you_mean
from pbverify.rules.parse import parse_rule
from pbverify.rules.python_objects import is_reference, load_object
from pbverify.rules.rule import Rule
from pbverify.text import read_text

if TYPE_CHECKING:
    from pbverify.tracing.code import Code

_BUILTIN = files("pbverify.rules") / "builtin"


def builtin_names() -> list[str]:
    names = (entry.name for entry in _BUILTIN.iterdir())
    return sorted(name.removesuffix(".rule") for name in names if name.endswith(".rule"))


def load_rule(source: object, params: object = None) -> Rule:
    """A `Rule`, from a built-in name, a file, the notation itself or optimiser code.

    `params` gives the shapes of the weights, and the rule is then about those alone.
    """
    found = resolve(source)
    if isinstance(found, Rule) and params is None:
        return found
    from pbverify.tracing.shapes import at_dimension
    from pbverify.tracing.translate import translate

    if isinstance(found, Rule):
        return at_dimension(found, params)
    # Tracing wrote this rule's text, so it cannot have been misread.
    return replace(translate(found, params), warnings=())


def resolve(source: object) -> "Rule | Code":
    """The rule, or the code that is yet to be translated. Only code makes this import JAX."""
    if isinstance(source, str) and is_reference(source):
        source = load_object(source)
    if isinstance(source, Rule):
        return source
    if isinstance(source, os.PathLike):
        return _from_file(Path(source))
    if not isinstance(source, str):
        from pbverify.tracing.code import as_code

        return as_code(source)
    if reference := re.fullmatch(r"(?is)(optax|torch)\s*[:.](?!=)(.*)", source.strip()):
        from pbverify.tracing.reference import from_reference

        return from_reference(reference[2], reference[1].lower())
    return _from_text(source)


def _from_text(source: str) -> Rule:
    text = source.strip()
    builtin = text.lower().replace("-", "_")
    if builtin in builtin_names():
        return parse_rule((_BUILTIN / f"{builtin}.rule").read_text(encoding="utf-8"))
    if os.path.isfile(text) or re.fullmatch(r"[^\n=]*\.rule", text, re.IGNORECASE):
        return _from_file(Path(text))
    if re.fullmatch(r"[\w-]+", text):
        raise InputError(
            f"there is no built-in rule or file '{text}'.{did_you_mean(text, builtin_names())} "
            f"The built-in rules are {', '.join(builtin_names())}."
        )
    return parse_rule(source)


def _from_file(path: Path) -> Rule:
    text = read_text(path)
    try:
        return parse_rule(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
