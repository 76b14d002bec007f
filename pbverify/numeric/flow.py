"""A flow over one interval of time, with the volume that it loses there."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from pbverify.numeric.evaluate import Operator, State, largest, map_columns
from pbverify.numeric.probes import draw_probe
from pbverify.numeric.terms import affine_form
from pbverify.numeric.volume import Site, stretch_charge, weighted_trace
from pbverify.rules.expr import Expr, name, nodes, substitute

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-10, 1e-12

Field = Callable[[Any, Any], Any]  # (time, point) -> rates
Rates = Callable[[Any, State, Any], tuple[State, Any]]  # likewise, with something carried along


class Interval(NamedTuple):
    begin: Array
    end: Array
    width: Array  # the least of the start's, to which the absolute tolerance is relative
    push: Callable[[State, Array], State] | None  # (state, the field's speed) -> a rate to add


def linearised(field: Field, time: Array, state: State) -> tuple[Array, Operator]:
    """The rates at a state and their derivative there, on flat vectors."""
    flat, unravel = ravel_pytree(state)
    return jax.linearize(lambda x: ravel_pytree(field(time, unravel(x)))[0], flat)


def speed(field: Field, time: Array, state: State) -> Array:
    """Roughly the largest rate at which nearby paths meet, part or turn, by power iteration."""
    velocity, push = linearised(field, time, state)
    first = jnp.asarray(np.random.default_rng(0).standard_normal(velocity.size))
    second = push(first)
    lengths = [jnp.linalg.norm(vector) for vector in (first, second, push(second))]
    last_ratio = lengths[2] / jnp.where(lengths[1] == 0, 1, lengths[1])
    return jnp.maximum(last_ratio, jnp.sqrt(lengths[2] / lengths[0]))


def follow(field: Field, start: State, interval: Interval) -> State:
    return _follow(field, lambda time, x, _: (field(time, x), None), start, None, interval)[0]


def follow_with(
    field: Field, rates: Rates, start: State, carried: Any, interval: Interval
) -> tuple[State, Any]:
    """The state and what is carried beside it, which has a size near 1, at the interval's end.

    A distance below the tolerance does not shorten the solver's steps, and long steps expand it by
    less than the volume that is refunded. So the solver also follows a dial that turns at the
    field's speed.
    """

    def with_dial(time: Array, state: State, both: tuple[Any, Array]) -> tuple[State, Any]:
        velocity, others = rates(time, state, both[0])
        pace = speed(field, time, state)
        if interval.push:
            velocity = jax.tree.map(jnp.add, velocity, interval.push(state, pace))
        return velocity, (others, pace / 2 * jnp.array([-both[1][1], both[1][0]]))

    end, (carried, _) = _follow(field, with_dial, start, (carried, jnp.ones(2)), interval)
    return end, carried


def _follow(
    field: Field, rates: Rates, start: State, carried: Any, interval: Interval
) -> tuple[State, Any]:
    from pbverify.numeric.solver import solve  # diffrax is slow to load, and only flows need it

    # An absolute error must be small beside the start's spread, and beside a state that has shrunk.
    size = largest(abs(ravel_pytree(start)[0]))
    unit = jnp.minimum(interval.width, jnp.where(size > 0, size, jnp.inf))

    def scaled(state: State, factor: Array) -> State:
        return {variable: x * factor for variable, x in state.items()}

    def scaled_rates(time: Array, point: tuple[State, Any]) -> tuple[State, Any]:
        velocity, others = rates(time, scaled(point[0], unit), point[1])
        return scaled(velocity, 1 / unit), others

    end, carried = solve(
        scaled_rates,
        lambda time, state: scaled(field(time, scaled(state, unit)), 1 / unit),
        (scaled(start, 1 / unit), carried),
        (interval.begin, interval.end),
        RELATIVE_TOLERANCE,
        ABSOLUTE_TOLERANCE,
    )
    return scaled(end, unit), carried


def follow_with_divergence(
    field: Field, divergence: Field, start: State, interval: Interval
) -> tuple[State, Array]:
    def rates(time: Array, state: State, _: Array) -> tuple[State, Array]:
        return field(time, state), -divergence(time, state)

    return follow_with(field, rates, start, jnp.zeros(()), interval)


def follow_with_probe(
    field: Field, start: State, interval: Interval, key: Array
) -> tuple[State, Array]:
    """Carries w' = -(grad V)'w from a Gaussian probe, which ends at J^-T times the probe."""
    flat, unravel = ravel_pytree(start)
    probe = draw_probe(key, flat.size)

    def rates(time: Array, state: State, carried: Array) -> tuple[State, Array]:
        velocity, pull = jax.vjp(lambda x: field(time, x), state)
        return velocity, -ravel_pytree(pull(unravel(carried)))[0]

    end, solution = follow_with(field, rates, start, probe, interval)
    return end, stretch_charge(solution, probe)


def jacobian_trace(field: Field, time: Array, state: State) -> Array:
    velocity, push = linearised(field, time, state)
    return jnp.trace(map_columns(push, jnp.eye(velocity.size)))


def without_traces(formula: Expr) -> tuple[Expr, dict[str, Expr]]:
    """The formula with a name for each trace of an affine matrix, and the matrix of each name."""
    traces = [part for part in nodes(formula) if part.op == "trace" and affine_form(part.args[0])]
    names = {trace: name(f"trace({index})") for index, trace in enumerate(traces)}
    return substitute(formula, names), {n.value: trace.args[0] for trace, n in names.items()}


def closed_form_trace(matrix: Expr, site: Site) -> Array:
    affine = affine_form(matrix)
    assert affine is not None
    constant = jnp.broadcast_to(site.value(affine.constant), site.value.dimension)
    return jnp.sum(constant) + weighted_trace(affine, site.value(affine.coefficient), site)
