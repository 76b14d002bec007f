"""Real steps of a torch optimiser, which show what its state is and that it has no other."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import torch

from pbverify.errors import InputError
from pbverify.tracing.code import LONG_RUN
from pbverify.tracing.host import to_numpy
from pbverify.tracing.objective import OnTrees, Ripples
from pbverify.tracing.torch_hidden import Unreadable, landmarks, outline, surroundings, unchanged
from pbverify.tracing.torch_state import (
    ObservedState,
    Slot,
    as_arrays,
    entries_of,
    first_values,
    holders_of,
    restore,
    same,
    snapshot,
    starting_state,
    tensor_like,
)

Fresh = Callable[[], tuple[list[Any], Any]]
_PROBE_STEPS = 3
_ADVICE = (
    'Keep it in the optimiser\'s own state from the first step, or certify with start="staged".'
)


class HiddenState(InputError):
    """No step can be set up from the state alone, so the code can be neither traced nor tested."""


@contextmanager
def watching(
    optimiser: Any, params: Sequence[Any], state: Collection[Slot], is_first: bool = False
) -> Iterator[None]:
    """Refuses steps that change anything but the numbers in `state`, which the first creates."""

    def read() -> list[Any]:
        try:
            return surroundings(optimiser, params, state) + outline(
                optimiser, params, () if is_first else state
            )
        except Unreadable as error:
            raise HiddenState(
                f"{title} holds {error}, whose state cannot be read or set. {_ADVICE}"
            ) from None

    title = type(optimiser).__name__
    before = read()
    yield
    if not unchanged(before, read()):
        raise HiddenState(
            f"{title} keeps state inside another object, or in an entry that changes only after "
            f"some steps, where it cannot be read or set. {_ADVICE}"
        )


def audit(fresh: Fresh, survey: ObservedState) -> None:
    """Looks for other state that only shows late: in a long run, and at each landmark."""
    params, optimiser = fresh()
    _step(params, optimiser)
    holders = holders_of(optimiser, params)
    with watching(optimiser, params, survey.state), suppress(Exception):  # a schedule may run out
        for _ in range(LONG_RUN):
            _step(params, optimiser)
    for k in survey.landmarks if survey.counters else ():
        with watching(optimiser, params, survey.state), suppress(Exception):
            for owner, key in survey.counters:
                holders[owner][key] = jax.tree.map(partial(tensor_like, k), holders[owner][key])
            _step(params, optimiser)


def _step(params: list[Any], optimiser: Any) -> None:
    real_step(optimiser, params, [0] * len(params), OnTrees(Ripples()))


def survey_of(fresh: Fresh) -> ObservedState:
    """`fresh` gives new parameters, always with the same values, and an optimiser for them."""

    def step(params: list[Any], optimiser: Any) -> dict[Slot, Any]:
        _step(params, optimiser)
        return snapshot(entries_of(optimiser, params))

    params, optimiser = fresh()
    built = snapshot(entries_of(optimiser, params))
    # A bystander shows changes to classes and globals, which only the very first step may make.
    with watching(*fresh()[::-1], ()):
        first = first_values(optimiser, params, partial(step, params, optimiser))
        history, moved = [snapshot(entries_of(optimiser, params))], snapshot(params)
        history += [step(params, optimiser) for _ in range(_PROBE_STEPS - 1)]
    state = {
        slot: value
        for slot, value in history[-1].items()
        if isinstance(slot[0], int) or not all(same(x.get(slot), built.get(slot)) for x in history)
    }
    counters = {s for s in state if all(same(x.get(s), k + 1) for k, x in enumerate(history))}
    params, optimiser = fresh()
    steps = landmarks(surroundings(optimiser, params, ()))
    for is_first, count in ((True, 1), (False, _PROBE_STEPS - 1)):
        with watching(optimiser, params, state, is_first):
            for _ in range(count):
                _step(params, optimiser)
    params, optimiser = fresh()
    unmoved = first_values(optimiser, params, partial(advance, optimiser, params, flat))
    from_gradient = {slot for slot in state if not same(first.get(slot), unmoved.get(slot))}
    survey = ObservedState(
        type(optimiser).__mro__, state, counters, from_gradient, steps, starts_apart=True
    )
    params, optimiser = fresh()
    with suppress(Exception):  # the state at which the first step finds it may be no valid one
        start = as_arrays(starting_state(first, survey), survey, np)
        restore(optimiser, params, survey, start, tensor_like)
        again = step(params, optimiser)
        if same(params, moved) and all(same(again[s], history[0].get(s)) for s in state):
            return replace(survey, starts_apart=False)
    return survey


@contextmanager
def in_double() -> Iterator[None]:
    """Torch keeps counters and products of settings in its default type."""
    previous = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def advance(optimiser: Any, params: Sequence[Any], differentiate: Callable[[Any], Any]) -> None:
    def closure() -> Any:
        value, gradients = differentiate(params)
        for param, gradient in zip(params, gradients, strict=True):
            param.grad = gradient
        return value

    closure()
    optimiser.step(*[closure][: "closure" in inspect.signature(optimiser.step).parameters])


def flat(params: Sequence[Any]) -> Any:
    """The value and the gradient of a constant objective."""
    return torch.ones(()), [torch.zeros_like(param) for param in params]


def real_step(optimiser: Any, params: Sequence[Any], like: Any, objective: Any) -> Any:
    structure = jax.tree.structure(like)

    def differentiate(params: Sequence[Any]) -> Any:
        weights = jax.tree.unflatten(structure, map(to_numpy, params))
        gradients = jax.tree.leaves(objective.gradient(weights))
        return torch.tensor(objective(weights)), [*map(torch.tensor, gradients)]

    advance(optimiser, params, differentiate)
    return jax.tree.unflatten(structure, map(to_numpy, params))
