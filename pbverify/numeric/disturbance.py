"""What is added to a run, so that rounding cannot hold its state still.

Real numbers never land on a fixed point, but floats do. Steps that expand around it would then be
credited with volume while nothing moved. Noise that is independent of the start leaves the theorem
as it is, and makes the expansion happen. docs/theory.md has the argument.
"""

from collections.abc import Callable
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pbverify.numeric.evaluate import JITTER, Evaluator, Hyper, State
from pbverify.numeric.program import DISTURBANCE_STREAM, Context, Program
from pbverify.numeric.rounding import UNIT, update_errors
from pbverify.rules.expr import ZERO, Expr, contains, names_in

_JITTER = 2.0**-40  # of a point's size plus the start's width
_NOISE, _DRIFT = 64 * UNIT, 2 * UNIT  # of the bound on a step's rounding error, in its units
_LOUDEST = 2.0**-12  # of the state's size; beyond this the step has lost its digits
_PUSH = 2.0**-48
_UNDERFLOW, _OVERFLOW = 1e-290, 1e300


class Noise:
    """Fresh at each step, and far above that step's rounding errors in each coordinate."""

    def __init__(self, program: Program, state: State, context: Context) -> None:
        self.rule, self.widths = program.rule, context.widths
        self.jitters = program.trusts_derivatives
        key = jax.random.fold_in(context.key, DISTURBANCE_STREAM)
        seeds = jax.random.bits(key, (len(state) + 3,), jnp.uint32)
        self._jitter, self._test, self._turn = seeds[:3]
        self._seeds = dict(zip(sorted(state), seeds[3:], strict=True))
        self._positive = {
            side.value for a in self.rule.assumptions if ZERO in a.args for side in a.args
        }

    def names(self, k: Array) -> Hyper:
        """The user's code is run at a jittered point, since its own rounding is out of sight."""

        def jitter(argument: Expr, point: Array) -> Array:
            return point + self.reach(argument, point) * _uniform(self._jitter, k, point.shape)

        return {JITTER: jitter} if self.jitters else {}

    def reach(self, argument: Expr, point: Array) -> Array:
        """The largest jitter of each coordinate. Constants get none, and signs must not change."""
        names = set(names_in(argument))
        if not names & self.rule.state.keys() and not contains(argument, "next"):
            return jnp.zeros_like(point)
        width = 0.0 if names & self._positive else self.widths.get(self.rule.weights or "", 0.0)
        return _JITTER * (abs(jax.lax.stop_gradient(point)) + width)

    def test_move(self, k: Array, argument: Expr, point: Array) -> Array:
        """As large as a jitter, in every coordinate."""
        amounts = _uniform(self._test, k, point.shape)
        return self.reach(argument, point) * (amounts + jnp.sign(amounts)) / 2

    def chance(self, k: Array) -> Array:
        """Uniform between 0 and 1."""
        return abs(_uniform(self._turn, k, ()))

    def push(self, state: State, speed: Array) -> State:
        """A rate to add to a flow, which may contract and expand again within one interval."""
        rates = {}
        for v, amounts in _fixed_pattern(state).items():
            jitter = self.reach(self.rule.before(v), state[v]) if self.jitters else 0.0
            size = _PUSH * state[v] + _UNDERFLOW + (v == self.rule.weights) * jitter
            rates[v] = speed * amounts * size
        return rates

    def disturb(self, value: Evaluator, duration: Array | None, after: State, k: Array) -> State:
        """The state after a step: NaN where it diverged, and infinite where it lost its digits.

        A slow expansion rounds away, so the noise must add up until it does not. The drift sees to
        that. It acts on every other step, which serves a direction that flips as well.
        """
        errors, moved = update_errors(self.rule, value), {}
        for v, x in after.items():
            error = errors[v] if duration is None else abs(x) + duration * errors[v]
            steady = _signed(_count(x.shape) * (self._seeds[v] | 1) + self._seeds[v])
            drift = jnp.where(k % 2 == 0, _DRIFT, 0.0) * (steady + jnp.sign(steady))
            amounts = _uniform(self._seeds[v], k, x.shape)
            # Underflow would end at 0, which no expansion leaves.
            least = _UNDERFLOW * (v in self.widths or v == self.rule.weights)
            noisy = x + (error * (_NOISE * amounts + drift) + least * (amounts + 2))
            size = abs(x) + abs(value.names[v]) + self.widths.get(v, jnp.inf)
            kept = error <= _LOUDEST / _NOISE * size
            moved[v] = jnp.where(abs(x) < _OVERFLOW, jnp.where(kept, noisy, jnp.inf), jnp.nan)
        return moved


class Scaling:
    """A fixed pattern of factors near 1. It does nothing near 0, so it only replays old records."""

    def __init__(self, program: Program, state: State, context: Context) -> None:
        self._drawn = {program.rule.weights, *context.widths}
        keys = jax.random.split(jax.random.fold_in(context.key, DISTURBANCE_STREAM), len(state))
        self._pattern = {}
        for v, key in zip(sorted(state), keys, strict=True):
            words = jax.random.bits(key, (-(-state[v].size // 4),), jnp.uint32)
            halved = jax.lax.bitcast_convert_type(words, jnp.int8).ravel()[: state[v].size] >> 1
            units = halved + jnp.where(halved < 0, -64, 64).astype(jnp.int8)
            self._pattern[v] = units.reshape(state[v].shape)

    def names(self, k: Array) -> Hyper:
        return {}

    def push(self, state: State, speed: Array) -> State:
        pattern = _fixed_pattern(state).items()
        return {v: speed * (_PUSH * a * state[v] + _UNDERFLOW * abs(a)) for v, a in pattern}

    def disturb(self, value: Evaluator, duration: Array | None, after: State, k: Array) -> State:
        size, moved = jnp.where(k % 2 == 0, 2.0**-48, -(2.0**-48)) + 2.0**-52, {}
        for v, x in after.items():
            amounts = self._pattern[v].astype(float) / 64
            scaled = jnp.where(jnp.isinf(x), jnp.nan, x * (1 + size * amounts))
            moved[v] = _raised(scaled, abs(amounts)) if v in self._drawn else scaled
        return moved


Disturbance = Noise | Scaling
DISTURBANCES: dict[str, Callable[[Program, State, Context], Disturbance]] = {
    "noise": Noise,
    "scaling": Scaling,
}


def _raised(x: Array, amounts: Array) -> Array:
    return jnp.where(abs(x) < _UNDERFLOW, jnp.where(x < 0, -_UNDERFLOW, _UNDERFLOW) * amounts, x)


def _fixed_pattern(state: State) -> dict[str, np.ndarray]:
    fixed = np.random.default_rng(0)
    return {
        v: fixed.uniform(1, 2, x.shape) * fixed.choice([-1, 1], x.shape)
        for v, x in sorted(state.items())
    }


def _uniform(seed: Array, k: Array, shape: tuple[int, ...]) -> Array:
    """Between -1 and 1, by hashing. JAX's generator would take longer than the step itself."""
    return _signed(_hash(_count(shape) + _hash(_hash(k.astype(jnp.uint32)) ^ seed)))


def _hash(x: Array) -> Array:
    """MurmurHash3's finaliser, less the last shift, which leaves the leading bits as they are."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    return (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)


def _count(shape: tuple[int, ...]) -> Array:
    return jax.lax.iota(jnp.uint32, prod(shape)).reshape(shape)


def _signed(bits: Array) -> Array:
    return (jax.lax.bitcast_convert_type(bits, jnp.int32).astype(float) + 0.5) * 2.0**-31
