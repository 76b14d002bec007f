"""Optimiser code of every accepted kind, behind one calling convention."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp

from pbverify.errors import InputError
from pbverify.rules.elaborate import FUNCTIONS
from pbverify.rules.syntax import DECLARATIONS
from pbverify.rules.tokens import plain_name

Hyper = Mapping[str, Any]
Objective = Callable[[Any], Any]

_RESERVED = {*FUNCTIONS, *DECLARATIONS, "d", "I", "k", "inf", "assume", "and", "or", "not", "if"}
_STEP_SIZES = ("learning_rate", "lr", "step_size", "stepsize")
# What a step function receives in the argument that ends its state, by that argument's name.
_ORACLES: dict[str, Callable[[Objective, Any], Any]] = {
    **dict.fromkeys(("grad", "grad_fn"), lambda objective, _: jax.grad(objective)),
    **dict.fromkeys(("objective", "loss_fn"), lambda objective, _: objective),
    **dict.fromkeys(("g", "grads"), lambda objective, weights: jax.grad(objective)(weights)),
}
_CONVENTION = (
    "A step function takes its state, then grad, then its hyperparameters, and returns the new "
    "state, as in: def step(h, v, grad, eta, mu): ...; return h, v"
)


class Untranslatable(InputError):
    """Code that runs, but that the notation cannot express. It can still be property-tested."""

    def __init__(self, construct: str) -> None:
        super().__init__(construct)
        self.construct = construct

    def __str__(self) -> str:
        hint = (
            "For a schedule, certify the factory, as in optax.sgd, with hyper={'eta': schedule}. "
        )
        return (
            f"this code cannot be written in the notation, because it uses {self.construct}. "
            f"{hint if self.construct.endswith('.cos') else ''}"
            "`pbverify test` and pbverify.testing can still test the code itself."
        )


@dataclass(frozen=True)
class Code:
    title: str
    weights: str  # their key in the state
    defaults: Mapping[str, float | None]  # every hyperparameter, under its name in the notation
    # From the weights to the whole state: a dictionary of pytrees that holds them under `weights`.
    start: Callable[[Any, Hyper], dict[str, Any]]
    step: Callable[[dict[str, Any], Hyper, Any, Objective], dict[str, Any]]  # also given k
    has_start: bool  # if not, `start` gives shapes only
    notes: tuple[str, ...] = ()

    def example_hyper(self) -> dict[str, float]:
        """The defaults, and distinct ordinary values where there are none."""
        return {
            name: 0.1 + 0.8 * (0.618 * index % 1) if default is None else default
            for index, (name, default) in enumerate(self.defaults.items())
        }

    def variables(self, size: int) -> dict[tuple[Any, ...], tuple[str, jax.ShapeDtypeStruct]]:
        """The name and type of each array of the state, by its path, for flat weights."""
        hyper = self.example_hyper()
        # An OrderedDict, since JAX sorts the keys of a plain one.
        state = jax.eval_shape(lambda: OrderedDict(self.start(jnp.zeros(size), hyper)))
        found: dict[tuple[Any, ...], tuple[str, jax.ShapeDtypeStruct]] = {}
        for path, array in jax.tree.leaves_with_path(state):
            taken = [*self.defaults, *(name for name, _ in found.values())]
            field = _field(path)
            is_eta = field in _STEP_SIZES and array.ndim == 0 and "eta" not in taken
            found[path] = "eta" if is_eta else fresh_name(field, taken), array
        return found


def fresh_name(wanted: str, taken: Collection[str]) -> str:
    """A name that the notation accepts, as close to `wanted` as those taken allow."""
    base = plain_name(wanted) if wanted.isidentifier() else "x"
    candidates = (f"{base}_{count}" for count in range(2, len(taken) + 3))
    first = f"{base}_" if base in _RESERVED else base
    return next(name for name in (first, *candidates) if name not in taken)


def as_code(source: object) -> Code:
    """An optax transformation, a function that makes one, or a step function."""
    if isinstance(source, Code):
        return source
    if _is_transformation(source):
        note = (
            "The optimiser was already built, so its settings are plain numbers here. Give the "
            "function that builds it, such as optax.adam, to keep them symbolic."
        )
        return _transformation("an optax transformation", lambda _: source, {}, (note,))
    try:
        parameters = inspect.signature(source).parameters  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise InputError(
            "a rule is text, a built-in name, a file, an optax optimiser or a JAX step function, "
            f"not {type(source).__name__}."
        ) from None
    assert callable(source)
    if any(name in _ORACLES for name in list(parameters)[1:]):
        return _step_function(source, parameters)
    return from_factory(source, {})


def from_factory(factory: Callable[..., Any], options: Mapping[str, Any]) -> Code:
    """Required and float arguments become hyperparameters; a number in `options` is a default."""
    title = _title(factory)
    parameters = inspect.signature(factory).parameters
    settings = _settings(parameters) | dict(options)
    symbolic = [
        argument
        for argument, value in settings.items()
        if _is_hyperparameter(value)
        # An integer default is a size or a count, unless it is the step size.
        and (argument in _STEP_SIZES or type(parameters[argument].default) is not int)
    ]
    names = _hyperparameter_names(symbolic, taken=["h"], step_size_first=True)

    def build(hyper: Hyper) -> Any:
        made = factory(**{**options, **{argument: hyper[names[argument]] for argument in names}})
        if not _is_transformation(made):
            raise InputError(f"{title} does not return an optax transformation. {_CONVENTION}")
        return made

    notes = tuple(
        f"{argument} defaults to None and stays off, so the update is neither scaled nor negated. "
        f"Switch it on with {argument}=1.0."
        for argument in _STEP_SIZES
        if settings.get(argument, 0) is None
    )
    defaults = {names[argument]: _default(settings[argument]) for argument in symbolic}
    return _transformation(title, build, defaults, notes)


def _transformation(
    title: str,
    build: Callable[[Hyper], Any],
    defaults: Mapping[str, float | None],
    notes: tuple[str, ...],
) -> Code:
    def start(weights: Any, hyper: Hyper) -> dict[str, Any]:
        return {"h": weights, "v": build(hyper).init(weights)}

    def step(state: dict[str, Any], hyper: Hyper, k: Any, objective: Objective) -> dict[str, Any]:
        value, grads = jax.value_and_grad(objective)(state["h"])
        update, arguments = build(hyper).update, (grads, state["v"], state["h"])
        try:
            change, rest = update(*arguments)
        except TypeError as error:
            if "required keyword-only" not in str(error):
                raise
            change, rest = update(*arguments, value=value, grad=grads, value_fn=objective)
        return {"h": jax.tree.map(jnp.add, state["h"], change), "v": rest}

    return Code(title, "h", defaults, start, step, has_start=True, notes=notes)


def _step_function(
    function: Callable[..., Any], parameters: Mapping[str, inspect.Parameter]
) -> Code:
    title, arguments = _title(function), list(parameters)
    # With both, as in (h, g, grad), the value is state and the function is the oracle.
    oracle = next(name for name in _ORACLES if name in arguments[1:])
    variables = [name for name in arguments[: arguments.index(oracle)] if name != "k"]
    scalars = [name for name in variables if parameters[name].annotation in (float, "float")]
    vectors = [name for name in variables if name not in scalars]
    if not vectors:
        raise InputError(f"{title} takes no state vector. {_CONVENTION}")
    weights = "h" if "h" in vectors else vectors[0]
    settings = _settings(
        {n: p for n, p in parameters.items() if n not in (*variables, oracle, "k")}
    )
    symbolic = [name for name, value in settings.items() if _is_hyperparameter(value)]
    names = _hyperparameter_names(symbolic, variables, step_size_first="eta" not in arguments)

    def start(like: Any, hyper: Hyper) -> dict[str, Any]:
        return {name: jnp.zeros(()) if name in scalars else like for name in variables}

    def step(state: dict[str, Any], hyper: Hyper, k: Any, objective: Objective) -> dict[str, Any]:
        given = {**state, **{argument: hyper[name] for argument, name in names.items()}}
        given |= {oracle: _ORACLES[oracle](objective, state[weights]), "k": k}
        positional = [n for n, p in parameters.items() if p.kind is p.POSITIONAL_ONLY]
        result = function(
            *(given.get(name, parameters[name].default) for name in positional),
            **{name: given[name] for name in arguments if name in given and name not in positional},
        )
        if isinstance(result, Mapping) and set(result) == set(variables):
            return dict(result)
        results = result if isinstance(result, tuple | list) else [result]
        if len(results) != len(variables) or result is None:
            raise InputError(
                f"{title} must return its state ({', '.join(variables)}), which is what it takes "
                f"before '{oracle}'. {_CONVENTION}"
            )
        return dict(zip(variables, results, strict=True))

    defaults = {names[argument]: _default(settings[argument]) for argument in symbolic}
    return Code(title, weights, defaults, start, step, has_start=False)


def _settings(parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    return {
        name: parameter.default
        for name, parameter in parameters.items()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def _hyperparameter_names(
    arguments: list[str], taken: list[str], step_size_first: bool
) -> dict[str, str]:
    names: dict[str, str] = {}
    for argument in sorted(arguments, key=lambda a: (a in _STEP_SIZES) != step_size_first):
        used = [*taken, *names.values()]
        is_eta = argument in _STEP_SIZES and "eta" not in used
        names[argument] = "eta" if is_eta else fresh_name(argument, used)
    return names


def _is_hyperparameter(default: object) -> bool:
    return default is inspect.Parameter.empty or (
        isinstance(default, Real)
        and not isinstance(default, bool)
        and abs(float(default)) < jnp.inf
    )


def _default(value: Any) -> float | None:
    if value is inspect.Parameter.empty:
        return None
    return value if isinstance(value, int) else float(value)


def _is_transformation(candidate: object) -> bool:
    return all(callable(getattr(candidate, method, None)) for method in ("init", "update"))


def _title(function: Any) -> str:
    function = getattr(function, "func", function)  # through functools.partial
    name = getattr(function, "__name__", type(function).__name__)
    return (
        f"optax.{name}" if str(getattr(function, "__module__", "")).startswith("optax.") else name
    )


def _field(path: tuple[Any, ...]) -> str:
    """The innermost name on a path, such as `mu` in `['v'][0].mu[1]`."""
    labels = (getattr(key, "name", getattr(key, "key", None)) for key in reversed(path))
    return next(label for label in labels if isinstance(label, str))
