"""A `torch.optim` optimiser as `Code`: its own step, traced on tensors that hold JAX values."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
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
from pbverify.tracing.tensors import Symbol, on_all_paths, value_of
from pbverify.tracing.torch_state import (
    ObservedState,
    Slot,
    as_arrays,
    as_slots,
    as_state,
    entries_of,
    first_values,
    is_numeric,
    restore,
    same,
    starting_state,
    symbol_like,
    tensor_like,
)
from pbverify.tracing.torch_survey import (
    HiddenState,
    advance,
    audit,
    flat,
    in_double,
    real_step,
    survey_of,
    watching,
)

Build = Callable[[Hyper], Callable[[Any], Any]]
_MOST_AUDITED = 10_000  # weights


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
    code = replace(code, landmarks=optimiser.landmarks)

    def untraced() -> Code:
        return opaque(title, code, optimiser.shapes_without_counters, optimiser.native_step)

    return replace(
        code, native_step=optimiser.native_step, native_run=optimiser.native_run, untraced=untraced
    )


class _Optimiser:
    def __init__(self, build: Build, defaults: Mapping[str, float | None]) -> None:
        self._build = build
        self._marks = _marks(defaults)
        self._surveys: dict[tuple[tuple[int, ...], ...], ObservedState] = {}
        self._refusal: HiddenState | None = None

    def landmarks(self, weights: Any) -> tuple[int, ...]:
        return self._survey(_shapes(weights)).landmarks

    def start(self, weights: Any, hyper: Hyper) -> State:
        survey = self._survey(_shapes(weights))

        def run() -> State:
            params, optimiser = self._traced(weights, hyper)
            first = first_values(optimiser, params, lambda: advance(optimiser, params, flat))
            return as_state(weights, as_arrays(starting_state(first, survey), survey))

        return on_all_paths(run, survey.kinds)

    def step(self, state: State, hyper: Hyper, k: Any, objective: Any) -> State:
        survey, structure = self._survey(_shapes(state["h"])), jax.tree.structure(state["h"])

        def differentiate(params: Sequence[Any]) -> Any:
            value, slopes = jax.value_and_grad(objective)(
                jax.tree.unflatten(structure, map(value_of, params))
            )
            return Symbol.of(value), [*map(Symbol.of, jax.tree.leaves(slopes))]

        def run(is_first: bool, copies: Sequence[Sequence[Slot]]) -> State:
            params, optimiser = self._traced(state["h"], hyper)
            if not is_first:
                shared = {slot: slots[group[0]] for group in copies for slot in group}
                restore(optimiser, params, survey, slots | shared, symbol_like)
            with self._remembering(), watching(optimiser, params, survey.state, is_first):
                advance(optimiser, params, differentiate)
            entries = entries_of(optimiser, params)
            for group in copies:
                _check_in_step(
                    [entries[s] for s in group], None if is_first else slots[group[0]][0]
                )
                entries |= {s: Symbol.of(slots[s][0] + 1) for s in group if not is_first}
            weights = jax.tree.unflatten(structure, map(value_of, params))
            return as_state(weights, as_arrays(entries, survey))

        def joined(copies: Sequence[Sequence[Slot]]) -> State:
            later = on_all_paths(partial(run, False, copies), survey.kinds)
            if not survey.starts_apart:
                return later
            first = on_all_paths(partial(run, True, copies), survey.kinds)
            return jax.tree.map(partial(jnp.where, k == 0), first, later)

        # Each parameter counts its own steps. Taken as one count, a test of it forks only once.
        slots = as_slots(state)
        with suppress(_OutOfStep):
            return joined(_copies(survey))
        return joined(())

    def shapes_without_counters(self, weights: Any, hyper: Hyper) -> State:
        survey = self._survey(_shapes(weights))
        for slot, value in survey.state.items():
            if slot not in survey.counters and type(value) is int:  # it would never move in a test
                raise HiddenState(
                    f"this optimiser cannot be traced, and its whole number '{slot[1]}' is not "
                    "the number of steps taken, so its value at a late step cannot be read or set."
                )
        arrays = as_arrays(survey.state, survey)
        return as_state(weights, {s: x for s, x in arrays.items() if s not in survey.counters})

    def native_step(self, state: State, hyper: Hyper, k: Any, objective: Any) -> State:
        survey = self._survey(_shapes(state["h"]))
        slots = as_slots(state)
        with in_double():
            params, optimiser = self._real(state["h"], hyper)
            if k > 0 or not survey.starts_apart:
                counted = {slot: [k] for slot in survey.counters}
                restore(optimiser, params, survey, counted | slots, tensor_like)
            after = real_step(optimiser, params, state["h"], objective)
            arrays = as_arrays(entries_of(optimiser, params), survey, np)
        return as_state(after, {slot: arrays[slot] for slot in slots})

    def native_run(self, weights: Any, hyper: Hyper, objective: Any) -> Iterator[State]:
        survey = self._survey(_shapes(weights))
        with in_double():
            params, optimiser = self._real(weights, hyper)
        while True:
            with in_double():
                after = real_step(optimiser, params, weights, objective)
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

    def _survey(self, shapes: tuple[tuple[int, ...], ...]) -> ObservedState:
        if self._refusal:
            raise self._refusal
        if shapes not in self._surveys:
            draw = np.random.default_rng(0)
            weights = [draw.uniform(0.5, 1.5, shape) for shape in shapes]
            fresh = partial(self._real, weights, self._marks)
            with self._remembering(), torch._C.DisableTorchFunction(), in_double():
                survey = survey_of(fresh)
                if not self._surveys and sum(map(np.size, weights)) <= _MOST_AUDITED:
                    audit(fresh, survey)
            self._surveys[shapes] = survey
        return self._surveys[shapes]

    @contextmanager
    def _remembering(self) -> Iterator[None]:
        """Hidden state that has shown once also bars any other way to run the code."""
        try:
            yield
        except HiddenState as error:
            self._refusal = error
            raise


class _OutOfStep(InputError):
    """On some path, the parameters' counters do not all advance by one."""


def _copies(survey: ObservedState) -> list[list[Slot]]:
    """The counters that several parameters keep under one name."""
    groups: dict[tuple[str, type], list[Slot]] = {}
    for slot, value in survey.state.items():
        if slot in survey.counters and isinstance(slot[0], int) and is_numeric(value):
            groups.setdefault((slot[1], getattr(value, "dtype", type(value))), []).append(slot)
    return [group for group in groups.values() if len(group) > 1]


def _check_in_step(counts: Sequence[Any], before: Any) -> None:
    """Equal counts stay equal, by induction, if the first step and each later one keep them so."""
    expected = counts[0] if before is None else Symbol.of(before) + 1
    if any(value_of(count) is not value_of(expected) for count in counts):
        raise _OutOfStep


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
