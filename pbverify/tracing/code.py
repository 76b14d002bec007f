"""Optimiser code of every accepted kind, behind one calling convention."""

import inspect
import math
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp

from pbverify.errors import InputError
from pbverify.rules.elaborate import FUNCTIONS
from pbverify.rules.syntax import KEYWORDS
from pbverify.rules.tokens import plain_name
from pbverify.tracing.host import in_any_framework, on_host
from pbverify.tracing.shapes import Shapes, describe

Hyper = Mapping[str, Any]
Objective = Callable[[Any], Any]
State = dict[str, Any]  # of pytrees
Step = Callable[[State, Hyper, Any, Any], State]  # given the step number and the objective

STEP_SIZES = ("learning_rate", "lr", "step_size", "stepsize")
LONG_RUN = 300  # real steps of an optimiser whose own step tracing only mimics
PRIVATE_STATE = "DifferentiallyPrivateAggregateState"
_RESERVED = {*FUNCTIONS, *KEYWORDS, "d", "I", "k", "inf", "pi", "and", "or", "not", "if"}
# What a step function receives in the argument that ends its state, by that argument's name.
_ORACLES: dict[str, Callable[[Objective, Objective, Any], Any]] = {
    **dict.fromkeys(("grad", "grad_fn"), lambda objective, gradient, _: gradient),
    **dict.fromkeys(("objective", "loss_fn"), lambda objective, gradient, _: objective),
    **dict.fromkeys(("g", "grads"), lambda objective, gradient, weights: gradient(weights)),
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
        return (
            f"this code cannot be written in the notation, because it uses {self.construct}. "
            '`pbverify test` can still test the code itself, and start="staged" can certify it.'
        )


@dataclass(frozen=True)
class Code:
    title: str
    weights: str  # their key in the state
    defaults: Mapping[str, float | None]  # every hyperparameter, under its name in the notation
    start: Callable[[Any, Hyper], State]  # from the weights to the whole state
    step: Step  # which JAX can trace
    has_start: bool  # if not, `start` gives shapes only
    notes: tuple[str, ...] = ()
    framework: str = "jax"
    # The optimiser itself: an optax transformation, or a function from torch parameters to one.
    build: Callable[[Hyper], Any] | None = None
    # Where `step` only mimics the code: the code's own step, and a run of it, on NumPy arrays.
    native_step: Step | None = None
    native_run: Callable[[Any, Hyper, Any], Iterator[Any]] | None = None  # yields the weights
    # The code run outside JAX, for when it cannot be traced. That has `is_opaque` set.
    untraced: Callable[[], "Code"] | None = None
    is_opaque: bool = False
    takes_k: bool = True  # whether the step number can reach it
    # For weights of given shapes, the steps at which it may change course unseen by tracing.
    landmarks: Callable[[Shapes], tuple[int, ...]] = lambda _: ()

    def example_hyper(self) -> dict[str, float]:
        """The defaults, and distinct ordinary values where there are none."""
        return example_values(self.defaults)


def example_values(defaults: Mapping[str, float | None]) -> dict[str, float]:
    return {
        name: 0.1 + 0.8 * (0.618 * index % 1) if default is None else default
        for index, (name, default) in enumerate(defaults.items())
    }


def opaque(title: str, like: Code, start: Callable[[Any, Hyper], State], step: Step) -> Code:
    """Code whose step takes NumPy arrays, and which JAX can only call."""

    def called(state: State, hyper: Hyper, k: Any, objective: Objective) -> State:
        return on_host(step, state, state, dict(hyper), k, objective)

    return Code(
        title,
        like.weights,
        like.defaults,
        start,
        called,
        False,
        native_step=step,
        is_opaque=True,
        takes_k=like.takes_k,
        landmarks=like.landmarks,
    )


@contextmanager
def running(code: Code, shapes: Shapes | None) -> Iterator[None]:
    """Reports a failure inside a user's code as bad input."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [""])[0].rstrip(".")
        weights = "a flat vector of weights" if shapes is None else f"params ({describe(shapes)})"
        advice = " If it needs matrices or named leaves, give them as params." * (shapes is None)
        convention = (
            " It must run under jax.jit, and be an optax transformation, a function that returns "
            "one, or a step function such as step(h, v, grad, eta, mu) that returns h, v. There, "
            "grad is a function; call the argument g to receive the gradient's value."
        ) * (code.framework == "jax" and not code.is_opaque)
        raise InputError(
            f"{code.title} fails on {weights}: {type(error).__name__}: {cause}.{advice}{convention}"
        ) from error


def fresh_name(wanted: str, taken: Collection[str]) -> str:
    """A name that the notation accepts, as close to `wanted` as those taken allow."""
    base = plain_name(wanted) if wanted.isidentifier() else "x"
    candidates = (f"{base}_{count}" for count in range(2, len(taken) + 3))
    first = f"{base}_" if base in _RESERVED else base
    return next(name for name in (first, *candidates) if name not in taken)


def as_code(source: object) -> Code:
    """An optax or torch optimiser, a function that makes one, or a step function."""
    if isinstance(source, Code):
        return source
    if _is_torch(source):
        from pbverify.tracing.pytorch import from_torch

        return from_torch(source, {})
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
            "a rule is text, a built-in name, a file, an optax or torch optimiser or a step "
            f"function, not {type(source).__name__}."
        ) from None
    assert callable(source)
    if any(name in _ORACLES for name in list(parameters)[1:]):
        return _step_function(source, parameters)
    return from_factory(source, {})


def from_factory(factory: Callable[..., Any], options: Mapping[str, Any]) -> Code:
    """Required and float arguments become hyperparameters; a number in `options` is a default."""
    title = title_of(factory)
    parameters = inspect.signature(factory).parameters
    settings = settings_of(parameters) | dict(options)
    symbolic = [
        argument
        for argument, value in settings.items()
        if _is_hyperparameter(value)
        # An integer default is a size or a count, unless it is the step size.
        and (argument in STEP_SIZES or type(parameters[argument].default) is not int)
    ]
    names = hyperparameter_names(symbolic, taken=["h"], step_size_first=True)

    def build(hyper: Hyper) -> Any:
        made = factory(**{**options, **{argument: hyper[names[argument]] for argument in names}})
        if not _is_transformation(made):
            raise InputError(f"{title} does not return an optax transformation. {_CONVENTION}")
        return made

    notes = tuple(
        f"{argument} defaults to None and stays off, so the update is neither scaled nor negated. "
        f"Switch it on with {argument}=1.0."
        for argument in STEP_SIZES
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
    def start(weights: Any, hyper: Hyper) -> State:
        optimiser = build(hyper)
        if _looks_ahead(optimiser):
            both = _lookahead_params(weights, weights)
            return {"h": weights, "slow": weights, "v": optimiser.init(both)}
        return {"h": weights, "v": optimiser.init(weights)}

    def step(state: State, hyper: Hyper, k: Any, objective: Objective) -> State:
        optimiser, weights = build(hyper), state["h"]
        value, grads = jax.value_and_grad(objective)(weights)
        if has_part(state["v"], PRIVATE_STATE):
            grads = jax.tree.map(lambda leaf: leaf[None], grads)  # it takes a gradient for each row
        if _looks_ahead(optimiser):
            weights = _lookahead_params(weights, state["slow"])
        try:
            change, rest = optimiser.update(grads, state["v"], weights)
        except (TypeError, ValueError) as error:
            extras: dict[str, Any] = {"value": value, "grad": grads, "value_fn": objective}
            extras |= {"obj_fn": objective, "grad_fn": lambda x, *_: jax.grad(objective)(x)}
            if not (wanted := set(re.findall(r"\w+", str(error))) & set(extras)):
                raise
            change, rest = optimiser.update(
                grads, state["v"], weights, **{x: extras[x] for x in wanted}
            )
        moved = jax.tree.map(jnp.add, weights, change)
        if _looks_ahead(optimiser):
            return {"h": moved.fast, "slow": moved.slow, "v": rest}
        return {"h": moved, "v": rest}

    return Code(title, "h", defaults, start, step, has_start=True, notes=notes, build=build)


def has_part(state: Any, kind: str) -> bool:
    """Whether optax's state holds a part of the class with this name."""

    def is_kind(part: object) -> bool:
        return type(part).__name__ == kind

    return any(map(is_kind, jax.tree.leaves(state, is_leaf=is_kind)))


def _looks_ahead(optimiser: Any) -> bool:
    return getattr(optimiser.init, "__qualname__", "").startswith("lookahead.")


def _lookahead_params(fast: Any, slow: Any) -> Any:
    from optax import LookaheadParams

    return LookaheadParams(fast, slow)


def _step_function(
    function: Callable[..., Any], parameters: Mapping[str, inspect.Parameter]
) -> Code:
    title, arguments = title_of(function), list(parameters)
    # With both, as in (h, g, grad), the value is state and the function is the oracle.
    oracle = next(name for name in _ORACLES if name in arguments[1:])
    variables = [name for name in arguments[: arguments.index(oracle)] if name != "k"]
    scalars = [name for name in variables if parameters[name].annotation in (float, "float")]
    vectors = [name for name in variables if name not in scalars]
    if not vectors:
        raise InputError(f"{title} takes no state vector. {_CONVENTION}")
    weights = "h" if "h" in vectors else vectors[0]
    settings = settings_of(
        {n: p for n, p in parameters.items() if n not in (*variables, oracle, "k")}
    )
    symbolic = [name for name, value in settings.items() if _is_hyperparameter(value)]
    names = hyperparameter_names(symbolic, variables, step_size_first="eta" not in arguments)

    positional = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_ONLY]

    def start(like: Any, hyper: Hyper) -> State:
        return {name: jnp.zeros(()) if name in scalars else like for name in variables}

    def by_keyword(**given: Any) -> Any:
        first = [given.pop(name, parameters[name].default) for name in positional]
        return function(*first, **given)

    def stepping(call: Callable[..., Any], gradient_of: Callable[[Any], Objective]) -> Step:
        def step(state: State, hyper: Hyper, k: Any, objective: Objective) -> State:
            given = {**state, **{argument: hyper[name] for argument, name in names.items()}, "k": k}
            given[oracle] = _ORACLES[oracle](objective, gradient_of(objective), state[weights])
            result = call(**{name: given[name] for name in arguments if name in given})
            if isinstance(result, Mapping) and set(result) == set(variables):
                return dict(result)
            is_one_tree = len(variables) == 1 and type(result) is type(state[weights])
            results = result if isinstance(result, tuple | list) and not is_one_tree else [result]
            if len(results) != len(variables) or result is None:
                raise InputError(
                    f"{title} must return its state ({', '.join(variables)}), which is what it "
                    f"takes before '{oracle}'. {_CONVENTION}"
                )
            return dict(zip(variables, results, strict=True))

        return step

    def untraced() -> Code:
        return opaque(
            title, code, start, stepping(in_any_framework(by_keyword), lambda f: f.gradient)
        )

    defaults = {names[argument]: _default(settings[argument]) for argument in symbolic}
    code = Code(
        title,
        weights,
        defaults,
        start,
        stepping(by_keyword, jax.grad),
        False,
        untraced=untraced,
        takes_k="k" in arguments,
    )
    return code


def settings_of(parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
    return {
        name: parameter.default
        for name, parameter in parameters.items()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def hyperparameter_names(
    arguments: list[str], taken: list[str], step_size_first: bool
) -> dict[str, str]:
    names: dict[str, str] = {}
    for argument in sorted(arguments, key=lambda a: (a in STEP_SIZES) != step_size_first):
        used = [*taken, *names.values()]
        is_eta = argument in STEP_SIZES and "eta" not in used
        names[argument] = "eta" if is_eta else fresh_name(argument, used)
    return names


def _is_hyperparameter(default: object) -> bool:
    return default is inspect.Parameter.empty or (
        isinstance(default, Real) and not isinstance(default, bool) and math.isfinite(default)
    )


def _default(value: Any) -> float | None:
    if value is inspect.Parameter.empty:
        return None
    return value if isinstance(value, int) else float(value)


def _is_transformation(candidate: object) -> bool:
    return all(callable(getattr(candidate, method, None)) for method in ("init", "update"))


def title_of(function: Any) -> str:
    function = getattr(function, "func", function)  # through functools.partial
    name = getattr(function, "__name__", type(function).__name__)
    module = str(getattr(function, "__module__", ""))
    return next(
        (f"{x}.{name}" for x in ("optax", "torch.optim") if module.startswith(f"{x}.")), name
    )


def _is_torch(source: Any) -> bool:
    """Whether this is a torch optimiser, its class, or a function from parameters to one."""
    torch, maker = sys.modules.get("torch"), getattr(source, "func", source)
    if torch is None or title_of(source).startswith("optax."):
        return False
    if not inspect.isfunction(maker):
        return issubclass(maker if isinstance(maker, type) else type(maker), torch.optim.Optimizer)
    settings = settings_of(inspect.signature(source).parameters)
    if not settings or any(name in _ORACLES for name in settings):
        return False
    required = [key for key in list(settings)[1:] if settings[key] is inspect.Parameter.empty]
    weights = [torch.zeros(2, 3, requires_grad=True)]
    try:
        made = source(weights, **example_values(dict.fromkeys(required)))
    except Exception:
        return next(iter(settings)) in ("params", "parameters")
    return isinstance(made[0] if type(made) is tuple and made else made, torch.optim.Optimizer)
