"""A `torch.optim` optimiser as `Code`: its own step, traced on tensors that hold JAX values."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from pbverify.errors import InputError
from pbverify.tracing.code import (
    STEP_SIZES,
    Code,
    Hyper,
    State,
    example_values,
    hyperparameter_names,
    opaque,
    settings_of,
    title_of,
)
from pbverify.tracing.host import to_numpy
from pbverify.tracing.objective import OnTrees, Ripples
from pbverify.tracing.tensors import Symbol, on_all_paths, value_of
from pbverify.tracing.torch_state import (
    Slot,
    Survey,
    as_arrays,
    as_slots,
    as_state,
    entries_of,
    fingerprints,
    first_values,
    hidden_values,
    restore,
    same,
    snapshot,
    starting_state,
    symbol_like,
    tensor_like,
)

Build = Callable[[Hyper], Callable[[Any], Any]]
_PROBE_STEPS = 3


def from_torch(source: Any, options: Mapping[str, Any]) -> Code:
    """From an optimiser, its class, or a function from parameters to one.

    Positive float arguments become hyperparameters. One that is 0 stays off.
    """
    if isinstance(source, torch.optim.Optimizer):
        return from_torch(_factory_of(source), {})
    parameters = dict(list(inspect.signature(source).parameters.items())[1:])
    settings = settings_of(parameters) | dict(options)
    entries: dict[str, tuple[str, int | None, float | None]] = {}  # argument, index, default
    for argument, value in settings.items():
        is_count = type(value) is int and argument not in STEP_SIZES
        if value is inspect.Parameter.empty:
            entries[argument] = argument, None, None
        elif _is_positive(value) and not is_count:
            entries[argument] = argument, None, float(value)
        elif type(value) is tuple and all(type(x) is float and x > 0 for x in value):
            stem = "b" if argument == "betas" else argument.removesuffix("s")
            entries |= {f"{stem}{i + 1}": (argument, i, x) for i, x in enumerate(value)}
    names = hyperparameter_names(list(entries), taken=["h"], step_size_first=True)
    defaults = {names[key]: default for key, (_, _, default) in entries.items()}

    def build(hyper: Hyper) -> Callable[[Any], Any]:
        given, values = dict(options), example_values(defaults) | dict(hyper)
        for key, (argument, index, _) in entries.items():
            value = float(values[names[key]])
            given[argument] = value if index is None else (*given.get(argument, ())[:index], value)
        return partial(source, **given)

    title = title_of(source)
    try:
        held = [key for key in defaults if not _is_only_stored(build, defaults, key)]
    except Exception as error:
        raise InputError(f"{title} cannot be built: {type(error).__name__}: {error}.") from error
    if required := [key for key in held if defaults[key] is None]:
        raise InputError(
            f"{title} computes with '{required[0]}' as it is built, so give that a value."
        )
    notes = tuple(
        f"{key} is fixed at {defaults[key]}: the code needs a plain number." for key in held
    )
    free = {key: default for key, default in defaults.items() if key not in held}
    optimiser = _Optimiser(build, free)
    code = Code(title, "h", free, optimiser.start, optimiser.step, True, notes, "torch", build)

    def untraced() -> Code:
        return opaque(title, code, optimiser.shapes_without_counters, optimiser.native_step)

    return replace(
        code, native_step=optimiser.native_step, native_run=optimiser.native_run, untraced=untraced
    )


class _Optimiser:
    def __init__(self, build: Build, defaults: Mapping[str, float | None]) -> None:
        self._build = build
        self._marks = _marks(defaults)
        self._survey = cache(self._survey_on)

    def start(self, weights: Any, hyper: Hyper) -> State:
        survey = self._survey(_shapes(weights))

        def run() -> State:
            params, optimiser = self._traced(weights, hyper)
            first = first_values(optimiser, params, lambda: _advance(optimiser, params, _flat))
            return as_state(weights, as_arrays(starting_state(first, survey), survey))

        return on_all_paths(run, survey.kinds)

    def step(self, state: State, hyper: Hyper, k: Any, objective: Any) -> State:
        survey, structure = self._survey(_shapes(state["h"])), jax.tree.structure(state["h"])

        def differentiate(params: Sequence[Any]) -> Any:
            value, slopes = jax.value_and_grad(objective)(
                jax.tree.unflatten(structure, map(value_of, params))
            )
            return Symbol.of(value), [*map(Symbol.of, jax.tree.leaves(slopes))]

        def run(is_first: bool) -> State:
            params, optimiser = self._traced(state["h"], hyper)
            if not is_first:
                restore(optimiser, params, survey, as_slots(state), symbol_like)
            before = fingerprints(optimiser, params, survey)
            _advance(optimiser, params, differentiate)
            for slot, after in fingerprints(optimiser, params, survey).items():
                if [*map(id, after)] != [*map(id, before.get(slot, ()))]:
                    raise NotImplementedError(f"its '{slot[1]}' changes only after some steps")
            weights = jax.tree.unflatten(structure, map(value_of, params))
            return as_state(weights, as_arrays(entries_of(optimiser, params), survey))

        later = on_all_paths(partial(run, False), survey.kinds)
        if not survey.starts_apart:
            return later
        return jax.tree.map(
            partial(jnp.where, k == 0), on_all_paths(partial(run, True), survey.kinds), later
        )

    def shapes_without_counters(self, weights: Any, hyper: Hyper) -> State:
        survey = self._survey(_shapes(weights))
        arrays = as_arrays(survey.state, survey)
        return as_state(weights, {s: x for s, x in arrays.items() if s not in survey.counters})

    def native_step(self, state: State, hyper: Hyper, k: Any, objective: Any) -> State:
        survey = self._survey(_shapes(state["h"]))
        slots = as_slots(state)
        with _in_double():
            params, optimiser = self._real(state["h"], hyper)
            if k > 0 or not survey.starts_apart:
                counted = {slot: [k] for slot in survey.counters}
                restore(optimiser, params, survey, counted | slots, tensor_like)
            after = _real_step(optimiser, params, state["h"], objective)
            arrays = as_arrays(entries_of(optimiser, params), survey, np)
        return as_state(after, {slot: arrays[slot] for slot in slots})

    def native_run(self, weights: Any, hyper: Hyper, objective: Any) -> Iterator[State]:
        survey = self._survey(_shapes(weights))
        with _in_double():
            params, optimiser = self._real(weights, hyper)
        while True:
            with _in_double():
                after = _real_step(optimiser, params, weights, objective)
            yield as_state(after, as_arrays(entries_of(optimiser, params), survey, np))

    def _real(self, weights: Any, hyper: Hyper) -> tuple[list[Any], Any]:
        """The settings are put in afterwards, as a scheduler would, so no range is enforced."""
        params = [torch.tensor(x, requires_grad=True) for x in jax.tree.leaves(weights)]
        return params, self._made(params, {key: float(hyper[key]) for key in self._marks})

    def _traced(self, weights: Any, hyper: Hyper) -> tuple[list[Any], Any]:
        params = [Symbol.of(x, is_parameter=True) for x in jax.tree.leaves(weights)]
        symbols = {
            key: Symbol.of(hyper[key], is_number=True, is_positive=True) for key in self._marks
        }
        traced = {
            key: x if isinstance(hyper[key], jax.Array) else hyper[key]
            for key, x in symbols.items()
        }
        return params, self._made(params, traced)

    def _made(self, params: list[Any], hyper: Hyper) -> Any:
        optimiser = self._build(self._marks)(params)
        if not isinstance(optimiser, torch.optim.Optimizer):
            raise InputError(
                'a torch scheduler cannot be traced. Leave it out, or certify with start="staged".'
            )
        values = {mark: hyper[key] for key, mark in self._marks.items()}
        holders: list[Any] = [*optimiser.param_groups, optimiser.defaults, vars(optimiser)]
        for holder in holders:
            for key, value in holder.items():
                if key in ("foreach", "fused", "capturable") and value:
                    holder[key] = False  # the same step, for the device that the code runs on
                elif type(value) in (float, tuple):
                    holder[key] = jax.tree.map(
                        lambda x: values.get(x, x) if type(x) is float else x, value
                    )
        return optimiser

    def _survey_on(self, shapes: tuple[tuple[int, ...], ...]) -> Survey:
        draw = np.random.default_rng(0)
        weights = [draw.uniform(0.5, 1.5, shape) for shape in shapes]
        with torch._C.DisableTorchFunction(), _in_double():
            return _survey(partial(self._real, weights, self._marks))


def _survey(fresh: Callable[[], tuple[list[Any], Any]]) -> Survey:
    """`fresh` gives new parameters, always with the same values, and an optimiser for them."""

    def step(params: list[Any], optimiser: Any) -> dict[Slot, Any]:
        _real_step(optimiser, params, [0] * len(params), OnTrees(Ripples()))
        return snapshot(entries_of(optimiser, params))

    params, optimiser = fresh()
    built, hidden = snapshot(entries_of(optimiser, params)), hidden_values(optimiser, params)
    first = first_values(optimiser, params, partial(step, params, optimiser))
    history, moved = [snapshot(entries_of(optimiser, params))], snapshot(params)
    history += [step(params, optimiser) for _ in range(_PROBE_STEPS - 1)]
    if not same(hidden, hidden_values(optimiser, params)):
        raise InputError(
            f"{type(optimiser).__name__} keeps state inside another object, where it cannot be "
            'read or set. Keep it in the optimiser\'s own state, or certify with start="staged".'
        )
    state = {
        slot: value
        for slot, value in history[-1].items()
        if isinstance(slot[0], int) or not all(same(x.get(slot), built.get(slot)) for x in history)
    }
    counters = {s for s in state if all(same(x.get(s), k + 1) for k, x in enumerate(history))}
    params, optimiser = fresh()
    unmoved = first_values(optimiser, params, partial(_advance, optimiser, params, _flat))
    from_gradient = {slot for slot in state if not same(first.get(slot), unmoved.get(slot))}
    survey = Survey(type(optimiser).__mro__, state, counters, from_gradient, starts_apart=True)
    params, optimiser = fresh()
    with suppress(Exception):  # the state at which the first step finds it may be no valid one
        start = as_arrays(starting_state(first, survey), survey, np)
        restore(optimiser, params, survey, start, tensor_like)
        again = step(params, optimiser)
        if same(params, moved) and all(same(again[s], history[0].get(s)) for s in state):
            return replace(survey, starts_apart=False)
    return survey


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < np.inf


def _shapes(weights: Any) -> tuple[tuple[int, ...], ...]:
    return tuple(np.shape(leaf) for leaf in jax.tree.leaves(weights))


def _marks(defaults: Mapping[str, float | None]) -> dict[str, float]:
    """Values close to the defaults, by which each setting is found again in the built optimiser."""
    examples = example_values(defaults).items()
    # Each stays on its side of 1, where most ranges end.
    return {
        key: x * (1 + (i + 1) / (1009 if x >= 1 else -1009)) for i, (key, x) in enumerate(examples)
    }


def _is_only_stored(build: Build, defaults: Mapping[str, float | None], key: str) -> bool:
    """Whether the optimiser keeps this setting as it is given, and computes nothing from it."""

    def numbers(hyper: Hyper) -> list[Any]:
        params = [torch.zeros(2, 3, requires_grad=True)]
        made = build(hyper)(params)
        kept = entries_of(made[0] if isinstance(made, tuple) else made, params)
        return [
            x for x in jax.tree.leaves(list(kept.values())) if isinstance(x, Real | torch.Tensor)
        ]

    mark = _marks(defaults)[key]
    pairs = zip(numbers({}), numbers({key: mark}), strict=False)
    changed = [new for old, new in pairs if not same(old, new, tolerance=0)]
    return bool(changed) and all(type(new) is float and new == mark for new in changed)


def _factory_of(optimiser: Any) -> Callable[[Any], Any]:
    if len(optimiser.param_groups) > 1:
        raise InputError(
            "an optimiser with several parameter groups is tied to its own model. Give a function "
            "that builds it from parameters, as in lambda params: torch.optim.SGD(...)."
        )
    hooks = (optimiser._optimizer_step_pre_hooks, optimiser._optimizer_step_post_hooks)
    if any(hooks) or "step" in vars(optimiser):
        raise InputError(
            "this optimiser has hooks or a scheduler, which building it again would lose. Give a "
            "function that builds it from parameters, as in lambda params: torch.optim.SGD(...)."
        )
    kind, group = type(optimiser), optimiser.param_groups[0]
    arguments = list(inspect.signature(kind).parameters)[1:]
    if unknown := [key for key in arguments if key not in group]:
        raise InputError(
            f"this optimiser does not keep its argument '{unknown[0]}', so it cannot be built "
            "again. Give a function that builds it, as in lambda params: MyOptimiser(params, ...)."
        )
    return lambda params: kind(params, **{key: group[key] for key in arguments})


@contextmanager
def _in_double() -> Iterator[None]:
    """Torch keeps counters and products of settings in its default type."""
    previous = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def _advance(optimiser: Any, params: Sequence[Any], differentiate: Callable[[Any], Any]) -> None:
    def closure() -> Any:
        value, gradients = differentiate(params)
        for param, gradient in zip(params, gradients, strict=True):
            param.grad = gradient
        return value

    closure()
    optimiser.step(*[closure][: "closure" in inspect.signature(optimiser.step).parameters])


def _flat(params: Sequence[Any]) -> Any:
    """The value and the gradient of a constant objective."""
    return torch.ones(()), [torch.zeros_like(param) for param in params]


def _real_step(optimiser: Any, params: Sequence[Any], like: Any, objective: Any) -> Any:
    structure = jax.tree.structure(like)

    def differentiate(params: Sequence[Any]) -> Any:
        weights = jax.tree.unflatten(structure, map(to_numpy, params))
        gradients = jax.tree.leaves(objective.gradient(weights))
        return torch.tensor(objective(weights)), [*map(torch.tensor, gradients)]

    _advance(optimiser, params, differentiate)
    return jax.tree.unflatten(structure, map(to_numpy, params))
