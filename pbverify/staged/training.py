"""What the staged start asks of training: to begin, and to go on for some steps."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from pbverify.errors import InputError


@dataclass(frozen=True)
class Training:
    """A training loop of your own, in any framework, for `start="staged"`.

    `init(params)` gives the loop's state. `advance(params, state, data, first, last, seed)` makes
    steps `first` to `last - 1`, and returns `(params, state)`. `params` are NumPy arrays, `data` is
    `(X, y)`, and `seed` is one integer for the whole run.

    Stages are run more than once. So the loop must keep all that it learns in `params` and
    `state`, and take all its randomness from `seed` and the step's number.
    """

    init: Callable[[Any], Any]
    advance: Callable[[Any, Any, Any, int, int, int], Any]

    def __post_init__(self) -> None:
        if not (callable(self.init) and callable(self.advance)):
            raise InputError(
                "Training takes two functions: init(params) -> state, and "
                "advance(params, state, data, first, last, seed) -> (params, state)."
            )


class Failure(Exception):
    """A run that gives no bound. The message is the reason, with the remedy."""


class Loop(Protocol):
    """Training on one flat vector of weights, with its data and its randomness fixed."""

    def init(self, weights: np.ndarray) -> Any: ...

    def advance(
        self, weights: np.ndarray, state: Any, first: int, last: int
    ) -> tuple[np.ndarray, Any]: ...


class Column(NamedTuple):
    """A hyperparameter's value at each step."""

    values: np.ndarray


class Moment(NamedTuple):
    """A run before one of its steps. Before step 0 it has no state."""

    weights: np.ndarray
    state: Any = None


def train(loop: Loop, before: Moment, kick: np.ndarray | float, first: int, last: int) -> Moment:
    """Add the kick, and make steps `first` to `last - 1`. The loop is only ever handed copies.

    The state is made from the kicked weights, so every run of the first stage makes its own.
    """
    weights = np.add(before.weights, kick, dtype=np.float64)
    state = loop.init(weights.copy()) if first == 0 else _copy(before.state)
    weights, state = loop.advance(weights, state, first, last)
    return Moment(np.array(weights), _copy(state))


def _copy(state: Any) -> Any:
    try:
        return deepcopy(state)
    except MemoryError:
        raise
    except Exception as error:  # the user's objects can raise anything
        raise InputError(
            f"the loop's state must be something that copy.deepcopy can copy: {error}"
        ) from error
