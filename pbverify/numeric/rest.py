"""A run from rest, as a map of the weights alone: its volume, and when it is injective."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from pbverify.numeric import flow
from pbverify.numeric.evaluate import (
    Objective,
    Operator,
    State,
    largest,
    map_columns,
    smoothness_key,
)
from pbverify.rules.expr import Expr, Kind, name, nodes
from pbverify.rules.rule import Rule

_SINGULAR = 1e-10  # below this, rounding cannot tell a direction from one that has collapsed
_LONG = 1e3  # beside columns longer than this, that threshold grows in proportion
_MARGIN = 1e-9


def initial_basis(state: Mapping[str, np.ndarray], weights: str) -> State:
    """The derivative of each variable by the initial weights: the identity, or 0."""
    size = state[weights].size
    return {
        v: jnp.asarray(np.eye(size) if v == weights else np.zeros((np.size(x), size)))
        for v, x in state.items()
    }


def pushed(step: Callable[[State], State], state: State, basis: State) -> tuple[State, Array]:
    """The next state, and the columns that the step's Jacobian makes of the basis."""
    flat, unravel = ravel_pytree(state)
    after, push = jax.linearize(lambda x: ravel_pytree(step(unravel(x)))[0], flat)
    return unravel(after), map_columns(push, jnp.concatenate(jax.tree.leaves(basis)))


def carried_along(
    field: flow.Field, state: State, basis: State, interval: flow.Interval
) -> tuple[State, Array, Array]:
    """The same for a flow. The sensitivity is part of what the solver keeps within tolerance.

    Its motion within its own span changes only the volume, so that part is left out and returned
    as a third result, and the columns keep their lengths however much the flow contracts.
    """
    unravel = ravel_pytree(state)[1]

    def rates(time: Array, point: State, carried: tuple[Array, Array]) -> tuple[State, Any]:
        columns = carried[0]
        velocity, push = flow.linearised(field, time, point)
        moved = map_columns(push, columns)
        within = jnp.linalg.solve(columns.T @ columns, columns.T @ moved)
        return unravel(velocity), (moved - columns @ within, -jnp.trace(within))

    start = jnp.concatenate(jax.tree.leaves(basis)), jnp.zeros(())
    after, (columns, lost) = flow.follow_with(field, rates, state, start, interval)
    return after, columns, lost


def with_hessian(objective: Objective, hessian: Operator) -> Objective:
    """The same function. Its Hessian is formed once, in place of a product for each column."""
    value, gradient = jax.custom_jvp(objective), jax.custom_jvp(jax.grad(objective))
    value.defjvps(lambda change, _, point: gradient(point) @ change)
    gradient.defjvps(lambda change, _, point: hessian(point) @ change)
    return value


def renewed(basis: State, columns: Array) -> tuple[State, Array]:
    """The columns made orthonormal and shaped like `basis`, and the volume that they had lost."""
    longest = largest(jnp.linalg.norm(columns, axis=0))
    columns, stretches = orthonormalise(columns)
    distinct = stretches > _SINGULAR * jnp.maximum(1, longest / _LONG)
    return by_variable(basis, columns), -jnp.sum(jnp.log(jnp.where(distinct, stretches, jnp.nan)))


def by_variable(basis: State, columns: Array) -> State:
    """The columns' rows, shared out as those of `basis` are."""
    blocks, structure = jax.tree.flatten(basis)
    ends = np.cumsum([len(block) for block in blocks])[:-1]
    return jax.tree.unflatten(structure, jnp.split(columns, ends))


def orthonormalise(columns: Array) -> tuple[Array, Array]:
    """Q and the diagonal of R. Rescaling alone would let the columns collapse onto one another."""
    q, r = jnp.linalg.qr(columns)
    return q, abs(jnp.diag(r))


def final_charge(weights_block: np.ndarray) -> np.ndarray:
    """The volume lost in projecting the basis onto the weights."""
    values = np.linalg.svd(weights_block, compute_uv=False)
    return -np.sum(np.log(np.where(values > _SINGULAR, values, np.nan)), axis=-1)


class _Slope(NamedTuple):
    """A vector as a function of the weights h: linear * h, plus a rest that is Lipschitz."""

    linear: float
    lipschitz: float

    @property
    def total(self) -> float:
        return abs(self.linear) + self.lipschitz


_UNBOUNDED = _Slope(0.0, inf)


def coefficients(rule: Rule) -> tuple[Expr, ...]:
    """The scalars that multiply or divide the state, whose values `injective_steps` needs."""
    scaled = [p for p in nodes(*rule.updates.values()) if p.op in "*/" and rule.reads_state(p)]
    factors = (arg for part in scaled for arg in part.args if arg.kind is Kind.SCALAR)
    return tuple(dict.fromkeys(factor for factor in factors if not rule.reads_state(factor)))


def is_linear(rule: Rule) -> bool:
    """Whether the step is affine in the state on every quadratic objective."""
    for part in nodes(*rule.updates.values()):
        varying = [rule.reads_state(arg) for arg in part.args]
        additive = part.op in ("+", "-", "neg", "grad", "sum", "fill", "@")
        scaled = (part.op == "*" and not all(varying)) or (part.op == "/" and not varying[1])
        if any(varying) and not (additive or scaled):
            return False
    return True


def injective_steps(
    rule: Rule, values: Mapping[Expr, np.ndarray], table: Mapping[str, np.ndarray]
) -> int:
    """For how many steps the map from the initial weights is proved to be injective.

    Each variable is bounded as a function of the current weights. While the new weights are a
    multiple of the old plus something less steep, they determine the old ones, and so the rest.
    With a declared matrix P, lengths are measured in the norm of P^-1.
    """
    assert rule.weights is not None
    metric = rule.matrices[0] if rule.matrices else None
    smoothness = table[smoothness_key(metric)]
    parts = {part: rule.reads_state(part) for part in nodes(*rule.updates.values())}
    constant = {part: _Slope(0.0, 0.0) for part, varies in parts.items() if not varies}
    constant |= {name(v, Kind.VECTOR): _Slope(0.0, 0.0) for v in (*rule.vectors, *rule.noises)}
    slopes = {v: _Slope(float(v == rule.weights), 0.0) for v in rule.state}
    for k, bound in enumerate(smoothness.tolist()):
        known = constant | {rule.before(v): slope for v, slope in slopes.items()}
        for part in parts:
            if part not in known:
                factors = [float(values[arg][k]) if arg in values else None for arg in part.args]
                known[part] = _slope(part, known, factors, bound, metric)
        after = {v: known[update] for v, update in rule.updates.items()}
        multiple, steepness = after[rule.weights]
        room = abs(multiple) * (1 - _MARGIN) - steepness
        if not room > 0:
            return k
        for v, (linear, lipschitz) in after.items():
            ratio = linear / multiple
            slopes[v] = _Slope(ratio, (lipschitz + abs(ratio) * steepness) / room)
        slopes[rule.weights] = _Slope(1.0, 0.0)
    return len(smoothness)


def _slope(
    part: Expr,
    known: Mapping[Expr, _Slope],
    factors: list[float | None],
    bound: float,
    metric: str | None,
) -> _Slope:
    if part.kind is not Kind.VECTOR:
        return _UNBOUNDED
    args = [known[arg] for arg in part.args]
    match part.op, args, factors:
        case "+" | "-", [a, b], _:
            sign = 1 if part.op == "+" else -1
            return _Slope(a.linear + sign * b.linear, a.lipschitz + b.lipschitz)
        case "neg", [a], _:
            return _Slope(-a.linear, a.lipschitz)
        case ("*", [_, a], [float() as c, _]) | ("*", [a, _], [_, float() as c]):
            return _Slope(c * a.linear, abs(c) * a.lipschitz)
        case "/", [a, _], [_, float() as c] if c != 0:
            return _Slope(a.linear / c, a.lipschitz / abs(c))
        case "grad", [a], _ if metric is None:
            return _Slope(0.0, bound * a.total)
        case "@", _, _ if metric and part.args[0].value == metric and part.args[1].op == "grad":
            return _Slope(0.0, bound * known[part.args[1].args[0]].total)
        case "tanh" | "abs" | "min" | "max", _, _ if metric is None:
            return _Slope(0.0, sum(a.total for a in args))
    return _UNBOUNDED
