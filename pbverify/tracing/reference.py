"""`optax:name(option=value, ...)`, which is parsed and never evaluated."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import optax

from pbverify.errors import InputError, did_you_mean
from pbverify.tracing.code import Code, from_factory

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_MAX_CHARACTERS = 1000
_FORM = "Write optax:adam, or with options optax:rmsprop(eps_in_sqrt=false, momentum=0.9)."


def from_reference(text: str) -> Code:
    """The optimiser that `text`, the part after `optax:`, names."""
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"an optax reference may have {_MAX_CHARACTERS} characters. {_FORM}")
    name, bracket, rest = (piece.strip() for piece in text.partition("("))
    factory = _factory(name)
    try:
        call = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        call = None
    if not (
        isinstance(call, ast.Call)
        and isinstance(call.func, ast.Name)
        and all(keyword.arg for keyword in call.keywords)
    ):
        raise InputError(f"cannot read the options in optax:{text}. {_FORM}")
    known = list(inspect.signature(factory).parameters)
    given = [*zip(known, call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
    options: dict[str, Any] = {}
    for option, value in given:
        option = "learning_rate" if option == "eta" and option not in known else option
        if option not in known:
            raise InputError(
                f"optax.{name} has no option '{option}'.{did_you_mean(str(option), known)} "
                f"Its options are {', '.join(known)}."
            )
        options[str(option)] = _literal(value, str(option))
    if len(options) != len(call.args) + len(call.keywords):
        raise InputError(f"optax:{text} gives an option twice, or too many. Name each one once.")
    return replace(from_factory(factory, options), title=f"optax:{text.strip()}")


def _factory(name: str) -> Callable[..., Any]:
    factories = {
        known: function
        for module in (optax.contrib, optax)
        for known, function in vars(module).items()
        if _is_factory(function)
    }
    factory = factories.get(name.lower().replace("-", "_").removeprefix("contrib."))
    if factory is None:
        raise InputError(
            f"optax has no optimiser '{name}'.{did_you_mean(name, factories) or ' ' + _FORM}"
        )
    return factory


def _is_factory(candidate: Any) -> bool:
    if not inspect.isfunction(getattr(candidate, "func", candidate)):  # some are partials
        return False
    signature = inspect.signature(candidate)
    result = str(signature.return_annotation)
    return "learning_rate" in signature.parameters or "Transformation" in result


def _literal(value: ast.expr, option: str) -> object:
    match value:
        case ast.Name(word) if word.lower() in _WORDS:
            return _WORDS[word.lower()]
        case ast.Constant(None | int() | float() | str() as constant):
            return constant
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as magnitude)):
            return -magnitude
    raise InputError(
        f"the option '{option}' must be a number, true, false, none or quoted text. For anything "
        "else, build the optimiser in Python and give file.py:name."
    )
