"""The two ways in which a state moves: by a step of a rule, or along a flow for an interval."""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from pbverify.numeric import flow, narrow, rest, turning, volume
from pbverify.numeric.disturbance import Disturbance
from pbverify.numeric.evaluate import OPAQUE, Evaluator, Hyper, Objective, State, smoothness_key
from pbverify.numeric.probes import draw_probe
from pbverify.numeric.program import BATCH, END_TIME, NOISE_STREAM, Carry, Context, Program
from pbverify.numeric.stable import stabilised
from pbverify.numeric.step import compile_step, dimension_of, evaluator_at
from pbverify.numeric.terms import split_terms
from pbverify.rules.expr import contains


class Charged(NamedTuple):
    state: State
    charges: dict[str, Array]  # "volume", and any surrogates
    error: Array | float = 0.0  # how many nats of the volume are there to cover its rounding
    contracts: Array | bool = False  # whether the Hessian is known to earn no credit


class Motion(ABC):
    """One step or interval, from the state that `carry` holds."""

    duration: Array | None = None  # where the rule gives rates

    def __init__(
        self,
        program: Program,
        carry: Carry,
        inputs: Hyper,
        context: Context,
        disturbance: Disturbance | None,
    ) -> None:
        self.program, self.rule, self.context = program, program.rule, context
        self.state, self.k, self.disturbance = carry.state, carry.k, disturbance
        self.key = jax.random.fold_in(context.key, carry.k)
        self.clock, self.turn = inputs[self.rule.clock], inputs.get(BATCH, 0)
        self.batch = context.data[self.turn]
        self.formula = stabilised(program.formula) if program.formula else None
        self.terms = split_terms(self.formula) if self.formula else None
        self.names = {**inputs, **context.matrices, **self._noises()}
        if disturbance:
            self.names |= disturbance.names(carry.k)
        self.objective: Objective = lambda weights: program.objective(weights, self.batch)
        if program.from_rest and program.hessian:
            self.objective = rest.with_hessian(self.objective, partial(program.hessian, self.batch))

    @abstractmethod
    def move(self, state: State) -> State:
        """With no account of the volume."""

    @abstractmethod
    def charged(self) -> Charged:
        """With the charge for the volume that the whole state loses."""

    @abstractmethod
    def carry_basis(self, basis: State) -> tuple[State, Array, Array]:
        """The next state, the columns that the basis becomes, and volume that they do not show."""

    @abstractmethod
    def crosses_no_fold(self, weights: str, end: Array) -> Array:
        """As far as can be seen, on the way to these new weights."""

    @cached_property
    def value(self) -> Evaluator:
        """Expressions where the motion begins."""
        return evaluator_at(self.rule, self.objective, self.state, self.names, self.clock)

    def sampled(self, chance: Array) -> Evaluator:
        """The same, at a time within the motion that `chance` picks."""
        return self.value.copy()

    @cached_property
    def factored(self) -> narrow.Factored | None:
        return self.program.factored(self.batch) if self.program.factored else None

    def site(self, value: Evaluator) -> volume.Site:
        closed = self.program.log_determinant
        return volume.Site(
            value,
            self.context.roots,
            self._hessian_trace,
            self.key,
            closed and partial(closed, self.batch),
            self.factored if self.program.route == "solve" else None,
        )

    def field(self, clock: Array, state: State) -> State:
        return compile_step(self.rule, self.objective)(state, self.names, clock)

    def _noises(self) -> State:
        """The rule's own, which are independent of the start and of the probes."""
        size = dimension_of(self.rule, self.state)
        source = jax.random.fold_in(jax.random.fold_in(self.context.key, NOISE_STREAM), self.k)
        keys = {name: jax.random.fold_in(source, i) for i, name in enumerate(self.rule.noises)}
        return {name: draw_probe(key, size) for name, key in keys.items()}

    def _hessian_trace(self, point: Array, weight: Array, matrix: str | None) -> Array:
        assert self.program.hessian_trace is not None
        lengths, known = None, self.context.lengths or {}
        if smoothness_key(matrix) in known:
            lengths = known[smoothness_key(matrix)][self.turn]
        elif matrix:
            lengths = jnp.sum((self.batch[0] @ self.context.roots[matrix]) ** 2, axis=1)
        return self.program.hessian_trace(self.batch, point, weight, lengths)


class Step(Motion):
    def move(self, state: State) -> State:
        return self.field(self.clock, state)

    def charged(self) -> Charged:
        route, terms = self.program.route, self.terms
        assert route is not None
        if terms is None:
            flat, unravel = ravel_pytree(self.state)
            moved, push = jax.linearize(lambda x: ravel_pytree(self.move(unravel(x)))[0], flat)
            charge = volume.jacobian_charge(route, push, flat.size, self.key)
            return Charged(unravel(moved), {"volume": charge})
        site, error = self.site(self.value), volume.rounding_error(terms, self.value)
        charges = {"volume": volume.formula_charge(route, terms, site) + error}
        if self.program.surrogates:
            charges |= volume.surrogates(terms.determinants[0], site)
            for name in ("frobenius", "trace_norm"):
                charges[name] -= self.value(terms.scalar)
        after = {v: self.value(self.rule.after(v)) for v in self.state}
        convex = self.program.hessian_trace is not None
        return Charged(after, charges, error, convex and volume.contracts(terms, self.value))

    def carry_basis(self, basis: State) -> tuple[State, Array, Array]:
        return *rest.pushed(self.move, self.state, basis), jnp.zeros(())

    def crosses_no_fold(self, weights: str, end: Array) -> Array:
        def step(point: Array) -> Array:
            after = self.move(self.state | {weights: point})
            at_once = contains(self.rule.updates[weights], *OPAQUE)  # or through a velocity
            return (after if at_once else self.move(after))[weights]

        start = self.state[weights]
        # At step 0 the other state is the same for all weights, so any fold nearby is the run's.
        radius = jnp.linalg.norm(self.context.widths[weights])
        stretch = jnp.array([1, radius / (jnp.linalg.norm(end - start) + 1e-100 * radius)])

        def test(index: Array, passed: Array) -> Array:
            far = start + stretch[index] * (end - start)
            return passed & turning.crosses_no_fold(step, start, far)

        return jax.lax.fori_loop(0, 1 + (self.k == 0), test, jnp.asarray(True))


class Flow(Motion):
    @property
    def duration(self) -> Array:  # type: ignore[override]
        return self.names[END_TIME] - self.clock

    @property
    def interval(self) -> flow.Interval:
        width = jnp.min(ravel_pytree(self.context.widths)[0])
        push = self.disturbance.push if self.disturbance else None
        return flow.Interval(self.clock, self.names[END_TIME], width, push)

    def move(self, state: State) -> State:
        return flow.follow(self.field, state, self.interval)

    def charged(self) -> Charged:
        if self.program.route == "product":
            after, charge = flow.follow_with_probe(
                self._within, self.state, self.interval, self.key
            )
        else:
            after, charge = flow.follow_with_divergence(
                self._within, self._divergence, self.state, self.interval
            )
        terms = self.terms
        error = self.duration * volume.rounding_error(terms, self.value) if terms else 0.0
        return Charged(after, {"volume": charge + error}, error)

    def carry_basis(self, basis: State) -> tuple[State, Array, Array]:
        return rest.carried_along(self.field, self.state, basis, self.interval)

    def crosses_no_fold(self, weights: str, end: Array) -> Array:
        return jnp.asarray(True)  # the solver resolves every layer, or fails

    def sampled(self, chance: Array) -> Evaluator:
        return self._at(self.clock + chance * self.duration, self.state)

    def _at(self, time: Array, state: State, **extra: Array) -> Evaluator:
        return evaluator_at(self.rule, self.objective, state, {**self.names, **extra}, time)

    def _within(self, time: Array, state: State) -> State:
        """The rates. NaN outside the rule's assumptions, on which its formula and proof rest."""
        value = self._at(time, state)
        inside = jnp.all(jnp.array([jnp.all(value(a) == 1) for a in self.rule.assumptions]))
        return {v: jnp.where(inside, value(self.rule.updates[v]), jnp.nan) for v in state}

    def _divergence(self, time: Array, state: State) -> Array:
        if self.formula is None:
            return flow.jacobian_trace(self.field, time, state)
        site = self.site(self._at(time, state))
        if self.program.route == "exact":
            return site.value(self.formula)
        formula, matrices = flow.without_traces(self.formula)
        traces = {name: flow.closed_form_trace(matrix, site) for name, matrix in matrices.items()}
        return self._at(time, state, **traces)(formula)
