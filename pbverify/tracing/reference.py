"""`optax:name(option=value, ...)` and `torch:Name(...)`, which are parsed and never evaluated."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pbverify.errors import InputError, did_you_mean
from pbverify.tracing.code import STEP_SIZES, Code, from_factory

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_MAX_CHARACTERS = 1000
_FORMS = {
    "optax": "Write optax:adam, or with options optax:rmsprop(eps_in_sqrt=false, momentum=0.9).",
    "torch": "Write torch:AdamW, or with options torch:SGD(momentum=0.9, nesterov=true).",
}


def from_reference(text: str, library: str = "optax") -> Code:
    """The optimiser that `text`, the part after `optax:` or `torch:`, names."""
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"a reference may have {_MAX_CHARACTERS} characters. {_FORMS[library]}")
    name, bracket, rest = (piece.strip() for piece in text.partition("("))
    factory = _factory(name, library)
    try:
        call = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        call = None
    if not (
        isinstance(call, ast.Call)
        and isinstance(call.func, ast.Name)
        and all(keyword.arg for keyword in call.keywords)
    ):
        raise InputError(f"cannot read the options in {library}:{text}. {_FORMS[library]}")
    known = list(inspect.signature(factory).parameters)[library == "torch" :]
    given = [*zip(known, call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
    options: dict[str, Any] = {}
    for option, value in given:
        if option == "eta" and option not in known:
            option = next((size for size in STEP_SIZES if size in known), option)
        if option not in known:
            raise InputError(
                f"{library}.{name} has no option '{option}'.{did_you_mean(str(option), known)} "
                f"Its options are {', '.join(known)}."
            )
        options[str(option)] = _literal(value, str(option))
    if len(options) != len(call.args) + len(call.keywords):
        raise InputError(
            f"{library}:{text} gives an option twice, or too many. Name each one once."
        )
    if library == "torch":
        from pbverify.tracing.pytorch import from_torch

        code = from_torch(factory, options)
    else:
        code = from_factory(factory, options)
    return replace(code, title=f"{library}:{text.strip()}")


def _factory(name: str, library: str) -> Callable[..., Any]:
    factories = _torch_classes() if library == "torch" else _optax_factories()
    wanted = name.lower().replace("-", "_").removeprefix("contrib.").removeprefix("optim.")
    factory = next((made for known, made in factories.items() if known.lower() == wanted), None)
    if factory is None:
        advice = did_you_mean(name, factories) or f" {_FORMS[library]}"
        raise InputError(f"{library} has no optimiser '{name}'.{advice}")
    return factory


def _optax_factories() -> dict[str, Any]:
    import optax

    members = {**vars(optax.contrib), **vars(optax)}
    return {known: function for known, function in members.items() if _is_factory(function)}


def _torch_classes() -> dict[str, Any]:
    try:
        from torch import optim
    except ImportError:
        raise InputError("PyTorch is not installed. Install it with: pip install torch") from None
    classes = {known: made for known, made in vars(optim).items() if isinstance(made, type)}
    return {known: made for known, made in classes.items() if optim.Optimizer in made.__mro__[1:]}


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
        case ast.Tuple(items):
            return tuple(_literal(item, option) for item in items)
    raise InputError(
        f"the option '{option}' must be a number, true, false, none, quoted text or a tuple of "
        "these. For anything else, build the optimiser in Python and give file.py:name."
    )
