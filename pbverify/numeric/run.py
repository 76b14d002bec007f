"""The certified run: steps with their charges and checks, compiled to go a chunk at a time.

All that a run carries is in `Carry`, and step k's probe depends on the key and k alone, so the
result does not depend on where the chunks end.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from pbverify.numeric import dither, flow, narrow, rest, round_trip, volume
from pbverify.numeric.batches import Batch, Batches
from pbverify.numeric.evaluate import Evaluator, Hyper, Objective, State, smoothness_key
from pbverify.numeric.probes import draw_probe
from pbverify.numeric.step import compile_step, dimension_of, evaluator_at
from pbverify.numeric.terms import split_terms
from pbverify.rules.expr import Expr
from pbverify.rules.rule import Rule

CHUNK = 64
# Keys of a step's inputs, beside the hyperparameters and the clock. No rule can spell them.
BATCH, END_TIME = "batch()", "end()"


class Failure(IntEnum):
    NONE = 0
    DIVERGED = 1
    OUTSIDE = 2  # of the rule's assumptions on the state
    ROUND_TRIP = 3
    VOLUME = 4


@dataclass(frozen=True)
class Program:
    """All that is fixed at compile time. Equal programs share one compilation."""

    rule: Rule = field(compare=False)
    formula: Expr | None
    objective: Callable[[Array, Batch], Array]
    hessian_trace: Callable[..., Array] | None  # (batch, point, weight, lengths) -> a trace
    route: volume.Route | None  # None trains without counting volume
    round_trip: bool = False
    from_rest: bool = False
    surrogates: bool = False
    # Shortcuts that the model offers. They change the time, and not the result's distribution.
    log_determinant: Callable[..., Array] | None = None  # a `LogDeterminant`, the batch first
    factored: Callable[[Batch], narrow.Factored | None] | None = None
    _rule_key: tuple[Any, ...] = field(init=False)

    def __post_init__(self) -> None:
        key = (tuple(self.rule.updates.items()), self.rule.assumptions, self.rule.flow)
        object.__setattr__(self, "_rule_key", key)


class Context(NamedTuple):
    """The arrays that stay the same throughout a run."""

    data: Batches
    matrices: Mapping[str, Any]
    roots: Mapping[str, Array]
    widths: State  # of the start
    key: Array
    # |z|^2, or |R'z|^2 for a root: by `smoothness_key`, batch and row, as far as they are known.
    lengths: Mapping[str, Array] | None = None


class Carry(NamedTuple):
    state: State  # on failure, `run_chunk` gives the state before the step that failed
    k: Array  # the steps completed
    tallies: dict[str, Array]  # "volume", and any surrogates
    failure: Array
    round_trip_error: Array  # the largest so far
    basis: State | None  # the sensitivity of a run from rest


def begin(program: Program, state: Mapping[str, Any]) -> Carry:
    names = ("volume", "frobenius", "trace_norm", "outside") if program.surrogates else ("volume",)
    weights = program.rule.weights
    basis = rest.initial_basis(state, weights) if program.from_rest and weights else None
    zero, no_steps = jnp.asarray(np.float64(0)), jnp.asarray(np.int64(0))
    arrays = {variable: jnp.asarray(value) for variable, value in state.items()}
    return Carry(arrays, no_steps, dict.fromkeys(names, zero), no_steps, zero, basis)


def run_chunk(
    program: Program, carry: Carry, table: Mapping[str, np.ndarray], stop: int, context: Context
) -> Carry:
    """Go on towards step `stop`, for at most a chunk. `table` has each step's inputs."""
    inputs, end = chunk_inputs(table, int(carry.k), stop)
    reached = _compile(program)(carry, inputs, end, context)
    if int(reached.failure):  # keeping a copy at every step would cost more than going over them
        before = _compile(program)(carry, inputs, int(reached.k), context)
        return reached._replace(state=before.state)
    return reached


def chunk_inputs(
    table: Mapping[str, np.ndarray], first: int, stop: int
) -> tuple[dict[str, np.ndarray], int]:
    """The table's rows for one chunk, always equally many, and the step at which it ends."""
    rows = np.minimum(np.arange(first, first + CHUNK), stop - 1)
    return {name: column[rows] for name, column in table.items()}, min(stop, first + CHUNK)


@lru_cache(maxsize=32)
def _compile(program: Program) -> Callable[..., Carry]:
    return jax.jit(partial(run_steps, program))


def run_steps(
    program: Program, start: Carry, inputs: Mapping[str, Array], stop: int, context: Context
) -> Carry:
    pattern, placed = dither.draw(start.state, context.key), context.data.gathered

    def step(carry: Carry) -> Carry:
        row = {name: jnp.asarray(column)[carry.k - start.k] for name, column in inputs.items()}
        return placed(advance(program, carry, row, context, pattern))

    def unfinished(carry: Carry) -> Array:
        return (carry.k < stop) & (carry.failure == 0)

    return placed(jax.lax.while_loop(unfinished, step, placed(start)))


def advance(
    program: Program, carry: Carry, inputs: Hyper, context: Context, pattern: State
) -> Carry:
    rule, state, basis = program.rule, carry.state, carry.basis
    here = _Step(program, inputs, context, carry.k, dimension_of(rule, state))
    if program.route is None:
        after, charges = here.move(state), {"volume": jnp.zeros(())}
    elif basis is not None:
        after, basis, charge = here.carry_basis(state, basis)
        charges = {"volume": charge}
    else:
        after, charges = here.follow_flow(state) if rule.flow else here.take_step(state)
    error = jnp.zeros(())
    if program.round_trip:
        objective = (round_trip.is_descent(rule) and here.factored) or here.objective
        error = round_trip.round_trip_error(
            rule, objective, state, after, here.names, context.widths
        )
    outside = jnp.asarray(False)
    if basis is None and program.route is not None:
        value = Evaluator(here.objective, dimension_of(rule, state), {**here.names, **state})
        for assumption in filter(rule.reads_state, rule.assumptions):
            outside |= ~jnp.all(value(assumption) == 1)
    if program.route is not None:
        after = dither.disturb(after, pattern, carry.k, {rule.weights, *context.widths})
    failure = jnp.select(
        [
            outside,
            ~jnp.isfinite(sum(jnp.sum(x) for x in after.values())),  # one bad term spoils a sum
            ~(error <= round_trip.TOLERANCE),
            ~jnp.isfinite(charges["volume"]),
        ],
        [Failure.OUTSIDE, Failure.DIVERGED, Failure.ROUND_TRIP, Failure.VOLUME],
    ).astype(carry.failure.dtype)
    return Carry(
        after,
        carry.k + (failure == 0),
        {name: total + charges[name] for name, total in carry.tallies.items()},
        failure,
        jnp.maximum(carry.round_trip_error, error),
        basis,
    )


class _Step:
    """One step's batch and inputs, and the ways to take it."""

    def __init__(
        self, program: Program, inputs: Hyper, context: Context, k: Array, size: int
    ) -> None:
        key = jax.random.fold_in(context.key, k)
        self.program, self.rule, self.roots, self.key = program, program.rule, context.roots, key
        self.names = {**inputs, **context.matrices}
        source = jax.random.fold_in(jax.random.fold_in(context.key, 2**32 - 2), k)
        for index, noise in enumerate(self.rule.noises):
            self.names[noise] = draw_probe(jax.random.fold_in(source, index), size)
        self.clock = inputs[self.rule.clock]
        self.lengths, self.turn = context.lengths or {}, inputs.get(BATCH, 0)
        self.batch = context.data[self.turn]
        self.widths = context.widths
        self.objective: Objective = lambda weights: program.objective(weights, self.batch)

    def site(self, state: State, clock: Array, **extra: Array) -> volume.Site:
        value = evaluator_at(self.rule, self.objective, state, {**self.names, **extra}, clock)
        closed = self.program.log_determinant
        return volume.Site(
            value,
            self.roots,
            self.hessian_trace,
            self.key,
            closed and partial(closed, self.batch),
            self.factored if self.program.route == "solve" else None,
        )

    @cached_property
    def factored(self) -> narrow.Factored | None:
        return self.program.factored(self.batch) if self.program.factored else None

    def hessian_trace(self, point: Array, weight: Array, matrix: str | None) -> Array:
        assert self.program.hessian_trace is not None
        lengths = None
        if smoothness_key(matrix) in self.lengths:
            lengths = self.lengths[smoothness_key(matrix)][self.turn]
        elif matrix:
            lengths = jnp.sum((self.batch[0] @ self.roots[matrix]) ** 2, axis=1)
        return self.program.hessian_trace(self.batch, point, weight, lengths)

    def field(self, clock: Array, state: State) -> State:
        return compile_step(self.rule, self.objective)(state, self.names, clock)

    def move(self, state: State) -> State:
        if self.rule.flow:
            return flow.follow(self.field, state, self.interval)
        return self.field(self.clock, state)

    @property
    def interval(self) -> flow.Interval:
        width = jnp.min(ravel_pytree(self.widths)[0])
        return flow.Interval(self.clock, self.names[END_TIME], width)

    def carry_basis(self, state: State, basis: State) -> tuple[State, State, Array]:
        if self.rule.flow:
            return rest.carry_basis_along(self.field, state, basis, self.interval)
        return rest.carry_basis(self.move, state, basis)

    def take_step(self, state: State) -> tuple[State, dict[str, Array]]:
        route, formula = self.program.route, self.program.formula
        assert route is not None
        terms = split_terms(formula) if formula else None
        if terms is None:
            flat, unravel = ravel_pytree(state)
            moved, push = jax.linearize(lambda x: ravel_pytree(self.move(unravel(x)))[0], flat)
            charge = volume.jacobian_charge(route, push, flat.size, self.key)
            return unravel(moved), {"volume": charge}
        site = self.site(state, self.clock)
        charges = {"volume": volume.formula_charge(route, terms, site)}
        if self.program.surrogates:
            charges |= volume.surrogates(terms.determinants[0], site)
            for name in ("frobenius", "trace_norm"):
                charges[name] -= site.value(terms.scalar)
        return {v: site.value(self.rule.after(v)) for v in state}, charges

    def follow_flow(self, state: State) -> tuple[State, dict[str, Array]]:
        def field(time: Array, point: State) -> State:
            """NaN outside the rule's assumptions, on which its formula and its proof rest."""
            value = evaluator_at(self.rule, self.objective, point, self.names, time)
            inside = jnp.all(jnp.array([jnp.all(value(a) == 1) for a in self.rule.assumptions]))
            return {v: jnp.where(inside, value(self.rule.updates[v]), jnp.nan) for v in point}

        if self.program.route == "product":
            after, charge = flow.follow_with_probe(field, state, self.interval, self.key)
        else:
            after, charge = flow.follow_with_divergence(
                field, self.divergence, state, self.interval
            )
        return after, {"volume": charge}

    def divergence(self, time: Array, state: State) -> Array:
        formula, site = self.program.formula, self.site(state, time)
        if formula is None:
            return flow.jacobian_trace(self.field, time, state)
        if self.program.route == "exact":
            return site.value(formula)
        formula, matrices = flow.without_traces(formula)
        traces = {name: flow.closed_form_trace(matrix, site) for name, matrix in matrices.items()}
        return self.site(state, time, **traces).value(formula)
