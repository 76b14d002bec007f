"""What a run is given, and what it carries from step to step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from jax import Array

from pbverify.numeric.batches import Batch, Batches
from pbverify.numeric.evaluate import State
from pbverify.numeric.narrow import Factored
from pbverify.numeric.terms import needs_matrix
from pbverify.numeric.volume import Route
from pbverify.rules.expr import Expr
from pbverify.rules.rule import Rule

# Keys of a step's inputs, beside the hyperparameters and the clock. No rule can spell them.
BATCH, END_TIME = "batch()", "end()"
# A run's key gives each step's probes under the step's number, and all else under these.
DISTURBANCE_STREAM, NOISE_STREAM = 2**32 - 1, 2**32 - 2


class FailedCheck(IntEnum):
    NONE = 0
    DIVERGED = 1  # the state is not finite, or a solver gave up
    OUTSIDE = 2  # of the rule's assumptions on the state
    ROUND_TRIP = 3
    VOLUME = 4  # the charge is not finite, or what its route needs does not hold
    DIGITS = 5  # rounding errors in the step or its formula are too large to allow for
    FOLD = 6  # of a run from rest
    TOO_FINE = 7  # the rule has a feature that is too small for the tests of a fold to see


@dataclass(frozen=True)
class Program:
    """All that is fixed at compile time. Equal programs share one compilation."""

    rule: Rule = field(compare=False)
    formula: Expr | None
    objective: Callable[[Array, Batch], Array]
    hessian_trace: Callable[..., Array] | None  # (batch, point, weight, lengths) -> a trace
    route: Route | None  # None trains without counting volume
    round_trip: bool = False
    from_rest: bool = False
    surrogates: bool = False
    # Shortcuts that the model offers. They change the time, and not the result's distribution.
    log_determinant: Callable[..., Array] | None = None  # a `LogDeterminant`, the batch first
    factored: Callable[[Batch], Factored | None] | None = None
    hessian: Callable[[Batch, Array], Array] | None = None  # as an array
    disturbance: str = "noise"  # a key of `DISTURBANCES`
    watch_folds: bool = False  # for a run from rest that is not proved to be injective
    affine: bool = False  # whether the step is, on this objective
    _rule_key: tuple[Any, ...] = field(init=False)

    def __post_init__(self) -> None:
        rule = self.rule
        key = tuple(rule.updates.items()), rule.assumptions, rule.flow, rule.weights, rule.noises
        object.__setattr__(self, "_rule_key", key)

    @property
    def trusts_derivatives(self) -> bool:
        """Whether the volume depends on how the gradient, or other code of the user's, varies."""
        return self.from_rest or self.formula is None or needs_matrix(self.formula)


class Context(NamedTuple):
    """The arrays that stay the same throughout a run."""

    data: Batches
    matrices: Mapping[str, Any]  # and the rule's constant vectors, functions and potentials
    roots: Mapping[str, Array]
    widths: State  # of the start
    key: Array
    # |z|^2, or |R'z|^2 for a root: by `smoothness_key`, batch and row, as far as they are known.
    lengths: Mapping[str, Array] | None = None


class Carry(NamedTuple):
    state: State  # on failure, `run_chunk` gives the state before the step that failed
    k: Array  # the steps completed
    # Sums over the steps: "volume", the part of it that is "unresolved", and any surrogates.
    tallies: dict[str, Array]
    failure: Array
    round_trip_error: Array  # the largest so far
    basis: State | None  # the sensitivity of a run from rest
