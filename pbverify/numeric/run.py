"""The certified run: steps with their charges and checks, compiled to go a chunk at a time.

All that a run carries is in `Carry`, and all that is random in step k depends on the key and k
alone, so the result does not depend on where the chunks end.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pbverify.numeric import response, rest, round_trip, turning
from pbverify.numeric.disturbance import DISTURBANCES, Disturbance, Noise
from pbverify.numeric.evaluate import Evaluator, Hyper, State
from pbverify.numeric.motion import Charged, Flow, Motion, Step
from pbverify.numeric.program import BATCH, END_TIME, Carry, Context, FailedCheck, Program
from pbverify.numeric.step import dimension_of
from pbverify.numeric.threads import lapack_threads_for

__all__ = ["BATCH", "END_TIME", "Carry", "Context", "FailedCheck", "Program"]

CHUNK = 64

_WORST_ROUNDING = 1e-4  # nats, in one step's formula
# The gradient's response is tested at every step where that is cheap beside the step itself.
# Elsewhere it is tested at a random share of them, and at each one that earns much credit.
_CHEAP_STEP, _TESTED_SHARE, _MUCH_CREDIT = 1e5, 1 / 32, 2.0


class _Taken(NamedTuple):
    """A step, as the kind of run accounts for it."""

    charged: Charged
    checks: dict[FailedCheck, Array]  # each is true where it passes
    basis: State | None = None
    repeats: Array | int = 1  # for how many steps an error in this one goes on acting


def begin(program: Program, state: Mapping[str, Any]) -> Carry:
    names = ["volume", "unresolved", *("frobenius", "trace_norm", "outside") * program.surrogates]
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
    dense = program.route == "exact" and program.trusts_derivatives
    with lapack_threads_for(dimension_of(program.rule, carry.state) if dense else 0):
        reached = _compile(program)(carry, inputs, end, context)
        failed = int(reached.failure)
    if failed:  # keeping a copy at every step would cost more than going over them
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
    disturbance = DISTURBANCES[program.disturbance](program, start.state, context)
    placed = context.data.gathered

    def step(carry: Carry) -> Carry:
        row = {name: jnp.asarray(column)[carry.k - start.k] for name, column in inputs.items()}
        return placed(_advance(program, carry, row, context, disturbance))

    def unfinished(carry: Carry) -> Array:
        return (carry.k < stop) & (carry.failure == 0)

    return placed(jax.lax.while_loop(unfinished, step, placed(start)))


def _advance(
    program: Program, carry: Carry, inputs: Hyper, context: Context, disturbance: Disturbance
) -> Carry:
    kind = Flow if program.rule.flow else Step
    if program.route is None:
        after = kind(program, carry, inputs, context, None).move(carry.state)
        finite = jnp.isfinite(_total(after))
        return _unless_failed(carry._replace(state=after), {FailedCheck.DIVERGED: finite})
    motion = kind(program, carry, inputs, context, disturbance)
    taken = _whole_state(motion) if carry.basis is None else _from_rest(motion, carry.basis)
    error = _round_trip_error(motion, taken.charged.state) if program.round_trip else jnp.zeros(())
    after = disturbance.disturb(motion.value, motion.duration, taken.charged.state, carry.k)
    tallies = dict(carry.tallies)
    for name, charge in taken.charged.charges.items():
        tallies[name] += charge
    if isinstance(disturbance, Noise) and program.trusts_derivatives:
        tallies["unresolved"] += _doubt(motion, disturbance, taken)
        now, before = (t["unresolved"] - response.ALLOWANCE for t in (tallies, carry.tallies))
        tallies["volume"] += jnp.maximum(now, 0) - jnp.maximum(before, 0)
    total = _total(after)
    checks = {
        FailedCheck.OUTSIDE: taken.checks.get(FailedCheck.OUTSIDE, jnp.asarray(True)),
        FailedCheck.DIVERGED: ~jnp.isnan(total),
        FailedCheck.ROUND_TRIP: error <= round_trip.TOLERANCE,
        FailedCheck.VOLUME: jnp.isfinite(tallies["volume"]),
        FailedCheck.DIGITS: jnp.isfinite(total) & (taken.charged.error <= _WORST_ROUNDING),
    }
    if program.round_trip or (program.watch_folds and motion.duration is None):
        checks[FailedCheck.TOO_FINE] = round_trip.is_straight(program.rule, motion.value)
    error = jnp.maximum(carry.round_trip_error, error)
    reached = Carry(after, carry.k, tallies, carry.failure, error, taken.basis)
    return _unless_failed(reached, checks | taken.checks)


def _unless_failed(reached: Carry, checks: Mapping[FailedCheck, Array]) -> Carry:
    """Counts the step, or names the first check that did not pass. A NaN passes none."""
    failure = jnp.select([~passed for passed in checks.values()], list(checks))
    failure = failure.astype(reached.failure.dtype)
    return reached._replace(k=reached.k + (failure == 0), failure=failure)


def _total(state: State) -> Array:
    """One term that is NaN or infinite makes the sum so."""
    return sum((jnp.sum(x) for x in state.values()), jnp.zeros(()))


def _whole_state(motion: Motion) -> _Taken:
    """All of the state has a density, on the set where the rule's assumptions hold."""
    rule, state, inside = motion.rule, motion.state, jnp.asarray(True)
    value = Evaluator(motion.objective, dimension_of(rule, state), {**motion.names, **state})
    for assumption in filter(rule.reads_state, rule.assumptions):
        inside &= jnp.all(value(assumption) == 1)
    return _Taken(motion.charged(), {FailedCheck.OUTSIDE: inside})


def _from_rest(motion: Motion, basis: State) -> _Taken:
    """Only the weights have a density, and the rest of the state is a function of them."""
    after, columns, lost = motion.carry_basis(basis)
    checks, weights = {}, motion.rule.weights
    if motion.program.watch_folds and weights:
        sensitivities = basis[weights], rest.by_variable(basis, columns)[weights]
        kept = turning.keeps_orientation(*sensitivities)
        checks[FailedCheck.FOLD] = kept & motion.crosses_no_fold(weights, after[weights])
    basis, charge = rest.renewed(basis, columns)
    return _Taken(Charged(after, {"volume": lost + charge}), checks, basis, motion.k + 1)


def _round_trip_error(motion: Motion, after: State) -> Array:
    objective = (round_trip.is_descent(motion.rule) and motion.factored) or motion.objective
    widths = motion.context.widths
    if motion.program.affine:  # it has no fold to miss, however far the state has spread
        widths = dict.fromkeys(widths, jnp.asarray(jnp.inf))
    return round_trip.round_trip_error(
        motion.rule, objective, motion.state, after, motion.names, widths
    )


def _doubt(motion: Motion, noise: Noise, taken: _Taken) -> Array:
    """The credit to withhold. A step that is tested by chance stands for those that were not."""
    program, chance = motion.program, noise.chance(motion.k)
    work = dimension_of(motion.rule, motion.state) * len(motion.batch[0])
    always = work <= _CHEAP_STEP or program.route == "exact" or motion.duration is not None
    certain = always | (taken.charged.charges["volume"] < -_MUCH_CREDIT)

    def test() -> Array:
        value, repeats = motion.sampled(chance), jnp.asarray(taken.repeats)
        found = response.doubt(motion.rule, value, noise, motion.k, motion.duration, repeats)
        return jnp.where(certain, found, found / _TESTED_SHARE)

    due = jnp.logical_not(taken.charged.contracts) & (certain | (chance < _TESTED_SHARE))
    return jax.lax.cond(due, test, lambda: jnp.zeros(()))
