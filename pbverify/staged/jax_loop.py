"""A step written in JAX, compiled into a loop in the model's own precision, on every device."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from pbverify.errors import InputError
from pbverify.models.model import Batch, FlatModel
from pbverify.models.native import in_precision
from pbverify.numeric import devices
from pbverify.numeric.batches import deal
from pbverify.staged.batching import Batching
from pbverify.staged.instalments import one_way
from pbverify.staged.training import Column, Loop

Hyper = Mapping[str, Any]

_CHUNK = 256  # the most steps in one compiled call


class Turn(NamedTuple):
    """What one step is given, besides its weights and its state."""

    k: Array
    hyper: Hyper
    objective: Callable[[Any], Array]  # on this step's batch
    row_gradients: Callable[[Any], Any]  # stacked, for differential privacy
    key: Array  # for the rule's own noise


@dataclass(frozen=True, eq=False)
class Method:
    """An optimiser as pure functions. Its weights are shaped like the model's, or flat."""

    rest: Callable[[Any, Hyper], Any]  # the state that goes with these weights at the start
    step: Callable[[Any, Any, Turn], tuple[Any, Any]]
    result: Callable[[Any, Any], Any] = lambda weights, state: weights  # the ones to evaluate
    flat: bool = False
    needs_float64: bool = False
    # Whether a number may be passed to the compiled loop. Any other is compiled in, since the
    # optimiser's code may branch on it.
    may_vary: Callable[[str], bool] = lambda name: True


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Shuffled:
    """One epoch's batches, picked out of all the rows as they are needed."""

    rows: Batch
    turns: Any
    shared: bool = field(metadata={"static": True})

    def __getitem__(self, turn: Array) -> Batch:
        batch = tuple(part[self.turns[turn]] for part in self.rows)
        if self.shared:
            by_row = NamedSharding(devices.mesh(), PartitionSpec(*devices.mesh().axis_names))
            batch = jax.lax.with_sharding_constraint(batch, by_row)
        return batch[0], batch[1]


class JaxTrainer:
    def __init__(self, method: Method, model: FlatModel, rows: Batch, batching: Batching) -> None:
        self.method, self.model, self.batching, self._rows = method, model, batching, rows
        self.precision = np.float64 if method.needs_float64 else model.precision
        self._shared = jax.device_count() > 1
        self._turns = lru_cache(2)(batching.epoch)

    def loop(self, hyper: Hyper, steps: int) -> Loop:
        """`hyper` holds numbers, arrays, `Partial` maps, and a column for each schedule."""
        return _JaxLoop(self, hyper, steps)

    def batches(self, k: int) -> tuple[Any, int]:
        """Those that step k takes its own from, and how many steps they serve from there."""
        if not self.batching.reshuffles:
            return self._on_devices, _CHUNK
        epoch, turn = divmod(k, self.batching.per_epoch)
        shuffled = _Shuffled(self._on_devices, self._turns(epoch), self._shared)
        return shuffled, min(_CHUNK, self.batching.per_epoch - turn)

    @cached_property
    def _on_devices(self) -> Any:
        rows = in_precision(self._rows, self.precision)
        if not self.batching.reshuffles:
            return deal(rows, self.batching.epoch(0), self._shared)
        if not self._shared:
            return jax.device_put(rows)
        whole = NamedSharding(devices.mesh(), PartitionSpec())
        return tuple(jax.make_array_from_callback(p.shape, whole, p.__getitem__) for p in rows)


class _Program(NamedTuple):
    """All that a compiled loop depends on, so that another run can use it again."""

    method: Method
    model: FlatModel
    fixed: tuple[tuple[str, Any], ...]  # the hyperparameters that are compiled in
    per_epoch: int

    def shaped(self, weights: Array) -> Any:
        return weights if self.method.flat else self.model.weights_only(self.model.typed(weights))

    def tensors(self, shaped: Any) -> list[Array]:
        if not self.method.flat:
            return self.model.tensors(shaped)
        return (self.model.split if self.method.needs_float64 else self.model.typed)(shaped)

    def flattened(self, shaped: Any) -> Array:
        return shaped if self.method.flat else self.model.flatten(shaped)

    def hyper(self, varying: Hyper, columns: Hyper, row: Any) -> Hyper:
        return {**dict(self.fixed), **varying, **{n: c[row] for n, c in columns.items()}}

    def shifted(self, state: Any, shaped: Any, hyper: Hyper, sign: int) -> Any:
        """Between stages, state that began as a copy of the weights is kept relative to them.

        A kick then moves it too. Otherwise lookahead would undo the kick, and a lagged weight
        would turn it into momentum.
        """

        def shift(leaf: Any, here: Any, at_zero: Any) -> Any:
            if not jnp.issubdtype(jnp.result_type(leaf), jnp.floating):
                return leaf
            return leaf + sign * jnp.where(jnp.isfinite(here - at_zero), here - at_zero, 0)

        rests = (self.method.rest(x, hyper) for x in (shaped, jax.tree.map(jnp.zeros_like, shaped)))
        return jax.tree.map(shift, state, *rests)


@partial(jax.jit, static_argnums=0)
def _init(program: _Program, weights: Array, varying: Hyper, columns: Hyper) -> Any:
    shaped, hyper = program.shaped(weights), program.hyper(varying, columns, 0)
    state = program.shifted(program.method.rest(shaped, hyper), shaped, hyper, -1)
    return jax.tree.map(_strongly_typed, state)


def _strongly_typed(leaf: Any) -> Any:
    """So that a state which has been through the loop does not have it compiled again."""
    return jnp.array(leaf, jnp.result_type(leaf)) if jax.typeof(leaf).weak_type else leaf


@partial(jax.jit, static_argnums=0)
def _advance(
    program: _Program,
    carry: tuple[Array, Any],
    span: tuple[int, int, bool],
    varying: Hyper,
    columns: Hyper,
    batches: Any,
    seed: Any,
) -> tuple[Array, Any]:
    (first, last, is_end), method = span, program.method

    def step(k: Array, before: tuple[Any, Any]) -> tuple[Any, Any]:
        batch = batches[k % program.per_epoch]
        for_model, for_rule = jax.random.split(jax.random.fold_in(jax.random.key(seed), k))

        def objective(shaped: Any, batch: Batch = batch, key: Array = for_model) -> Array:
            return program.model.mean_objective(program.tensors(shaped), batch, key)

        def row_gradients(shaped: Any) -> Any:
            rows, keys = (
                tuple(p[:, None] for p in batch),
                jax.random.split(for_model, len(batch[0])),
            )
            return jax.vmap(jax.grad(objective), (None, 0, 0))(shaped, rows, keys)

        turn = Turn(
            k, program.hyper(varying, columns, k - first), objective, row_gradients, for_rule
        )
        return jax.tree.map(_typed_like, method.step(*before, turn), before)

    shaped, hyper = program.shaped(carry[0]), program.hyper(varying, columns, 0)
    start = shaped, program.shifted(carry[1], shaped, hyper, 1)
    shaped, state = jax.lax.fori_loop(first, last, step, start)
    result = method.result(shaped, state)
    weights = jnp.where(is_end, program.flattened(result), program.flattened(shaped))
    end = weights.astype(carry[0].dtype), program.shifted(state, shaped, hyper, -1)
    return devices.everywhere(end) if batches.shared else end


def _typed_like(new: Any, old: Any) -> Any:
    return new if jnp.result_type(new) == old.dtype else jnp.asarray(new, old.dtype)


class _JaxLoop:
    def __init__(self, trainer: JaxTrainer, hyper: Hyper, steps: int) -> None:
        self._trainer, self._steps, method = trainer, steps, trainer.method
        self._columns = {n: v.values for n, v in hyper.items() if isinstance(v, Column)}
        others = {name: value for name, value in hyper.items() if name not in self._columns}
        self._varying = jax.tree.map(
            lambda leaf: np.asarray(leaf, trainer.precision),
            {name: value for name, value in others.items() if method.may_vary(name)},
        )
        fixed = tuple(sorted(pair for pair in others.items() if pair[0] not in self._varying))
        self._program = _Program(method, trainer.model, fixed, trainer.batching.per_epoch)
        self._seed = np.uint32(one_way("jax", trainer.batching.seed) % 2**32)

    def init(self, weights: np.ndarray) -> Any:
        weights = _rounded(weights, self._trainer.precision)
        with self._tracing():
            return _init(self._program, weights, self._varying, self._from(0))

    def advance(
        self, weights: np.ndarray, state: Any, first: int, last: int
    ) -> tuple[np.ndarray, Any]:
        carry = _rounded(weights, self._trainer.precision), state
        with self._tracing():
            while first < last:
                batches, most = self._trainer.batches(first)
                end = min(last, first + most)
                inputs = self._varying, self._from(first), batches, self._seed
                carry = _advance(self._program, carry, (first, end, end == self._steps), *inputs)
                first = end
                jax.block_until_ready(carry)  # or Ctrl-C would wait for the whole stage
        return np.asarray(carry[0]), carry[1]

    def _from(self, first: int) -> dict[str, np.ndarray]:
        rows, precision = np.arange(first, first + _CHUNK), self._trainer.precision
        return {n: c.take(rows, mode="clip").astype(precision) for n, c in self._columns.items()}

    @contextmanager
    def _tracing(self) -> Iterator[None]:
        try:
            with jax.enable_x64(self._trainer.precision is np.float64):
                yield
        except (InputError, MemoryError, jax.errors.JaxRuntimeError):
            raise
        except Exception as error:  # the user's code can raise anything
            raise InputError(
                f"the optimiser failed under JAX on this model: {type(error).__name__}: {error}"
            ) from error


def _rounded(weights: np.ndarray, precision: type) -> Any:
    with np.errstate(over="ignore"):
        return weights.astype(precision)
