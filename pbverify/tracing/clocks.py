"""State that never depends on the weights, such as a counter or a random key, at step k."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from pbverify.algebra.expressions import ExpressionSigns
from pbverify.algebra.signs import NON_NEGATIVE
from pbverify.rules.expr import (
    ONE,
    ZERO,
    Expr,
    contains,
    name,
    names_in,
    node,
    nodes,
    number,
    remainder,
    substitute,
)
from pbverify.tracing.evaluate import evaluate
from pbverify.tracing.graph import Node, ancestors, cast, run
from pbverify.tracing.layout import Array, Layout
from pbverify.tracing.lower import REPLAYED, Lowering
from pbverify.tracing.operations import EXACT
from pbverify.tracing.simplify import simplify

_K = name("k")
_LONGEST_PERIOD = 1000


class Clocks:
    """Each clock is a setting that the state carries along, a closed form in k, or is replayed."""

    def __init__(self, layout: Layout, signs: ExpressionSigns) -> None:
        self._layout = layout
        self.settings: dict[str, float] = {}  # as optax.inject_hyperparams keeps them
        self.scalars = {layout.clock: _K} | {x: name(key) for key, x in layout.hyper.items()}
        updates, starts, arrays = self._recurrences()
        for clock, array in arrays.items():
            is_alone = [other.name for other in layout.arrays].count(array.name) == 1
            is_setting = array.before.is_real and is_alone and starts[clock].op == "number"
            if is_setting and updates[clock] is clock:
                self.settings[array.name] = float(starts[clock].value)
                self.scalars[array.before] = name(array.name)
        self._given = dict(self.scalars)
        solved = {c: self.scalars[a.before] for c, a in arrays.items() if a.before in self.scalars}
        while more := {  # one clock may be driven by another
            clock: simplify(value, signs)
            for clock in updates
            if clock not in solved
            if (
                value := _closed_form(
                    clock, substitute(updates[clock], solved), starts[clock], signs
                )
            )
        }:
            solved |= more
        self.scalars |= {arrays[clock].before: value for clock, value in solved.items()}
        unsolved = [array for array in layout.clocks if array.before not in self.scalars]
        self.replays = any(array.after is not array.before for array in unsolved)
        # All are built before any takes its place, since building follows the recurrences.
        for array, stand_in in [(array, self._replay(array)) for array in unsolved]:
            vars(array.before).update(vars(stand_in))
        # PyTorch keeps a copy of each clock for each leaf, and one function serves them all.
        first: dict[tuple[Expr, Expr], Node] = {}
        for clock in (clock for clock in updates if clock not in solved):
            recurrence = substitute(updates[clock], {**solved, clock: name("clock")}), starts[clock]
            own = arrays[clock].before
            twin = first.setdefault(recurrence, own)
            if twin is not own and (twin.shape, twin.dtype) == (own.shape, own.dtype):
                vars(own).update(op="convert_element_type", inputs=(twin,), compute=lambda x: x)

    def at(self, hyper: Mapping[str, Any], k: Any) -> dict[Array, Any]:
        """The value of each clock before step k."""
        values = {**self.settings, **hyper, "k": k}
        known = {x: evaluate(expr, values, library=jnp) for x, expr in self.scalars.items()}
        clocks = self._layout.clocks
        return dict(zip(clocks, run([array.before for array in clocks], known), strict=True))

    def _recurrences(self) -> tuple[dict[Expr, Expr], dict[Expr, Expr], dict[Expr, Array]]:
        """The update and the start of each scalar clock that the notation can write."""
        arrays = {
            name(f"clock {index}"): array
            for index, array in enumerate(self._layout.clocks)
            if array.before.size == 1 and array.before.dtype in EXACT
        }
        lowering = Lowering(self._layout, self.scalars | {a.before: c for c, a in arrays.items()})
        updates, starts = {}, {}
        for clock, array in arrays.items():
            update, start = (lowering.at(part, None) for part in (array.after, array.start))
            if not contains(update + start, "function"):
                updates[clock], starts[clock] = simplify(update), simplify(start)
        return updates, starts, {clock: arrays[clock] for clock in updates}

    def _replay(self, array: Array) -> Node:
        """The array before step k, by running the code's own recurrence k times."""
        if array.after is array.before and array.start.op != "input":
            return Node(**vars(array.start))
        free = {clock.before: clock for clock in self._layout.clocks}
        needed, fixed = [array], {self._layout.clock: None}
        for clock in needed:  # which grows with the clocks that these read
            for part in ancestors([clock.start, clock.after]):
                if part in self._given:
                    fixed[part] = None
                elif part in free and free[part] not in needed:
                    needed.append(free[part])
        befores = [clock.before for clock in needed]

        def compute(*values: Any) -> Any:
            given = dict(zip(fixed, values, strict=True))

            def advance(k: Any, old: list[Any]) -> list[Any]:
                known = {**given, self._layout.clock: k, **dict(zip(befores, old, strict=True))}
                return [*map(cast, run([clock.after for clock in needed], known), befores)]

            first = [*map(cast, run([clock.start for clock in needed], given), befores)]
            return jax.lax.fori_loop(0, values[0], advance, first)[0]

        shape, dtype = array.before.shape, array.before.dtype
        return Node(REPLAYED + array.name, shape, dtype, tuple(fixed), compute=compute)


def _closed_form(clock: Expr, update: Expr, start: Expr, signs: ExpressionSigns) -> Expr | None:
    """The solution of a recurrence, whose other clocks must already have been substituted."""
    update = simplify(update, signs)
    if any(key.startswith("clock ") and key != clock.value for key in names_in(update)):
        return None
    if update is clock:
        return start
    if clock.value not in names_in(update):
        return node("where", node("==", _K, ZERO), start, substitute(update, {_K: _K - ONE}))
    if update.op in ("+", "*", "max", "min") and clock in update.args:
        stride = update.args[update.args[0] is clock]
        if _is_free_of(stride, ("k", clock.value)):
            if update.op in ("+", "*"):
                return stride * _K + start if update.op == "+" else start * stride**_K
            return node("where", node("==", _K, ZERO), start, node(update.op, start, stride))
    periods = [p.args[0].args[1] for p in nodes(update) if p.op == "floor" and p.args[0].op == "/"]
    if not periods or periods[0].op != "number" or periods[0].value.denominator != 1:
        return None
    return _periodic(clock, update, start, periods[0]) if periods[0].value > 0 else None


def _periodic(clock: Expr, update: Expr, start: Expr, period: Expr) -> Expr | None:
    """A counter that wraps around, or one that advances only at some steps of each period."""
    counting = ExpressionSigns({clock.value: NON_NEGATIVE})
    if start is ZERO and simplify(update, counting) is remainder(clock + ONE, period):
        return remainder(_K, period)
    if period.value > _LONGEST_PERIOD:
        return None
    total = start
    for phase in range(int(period.value)):
        step = simplify(substitute(update, {remainder(_K, period): number(phase)}))
        if step is not clock:
            if step.op != "+" or step.args[0] is not clock or step.args[1].op != "number":
                return None
            total += step.args[1] * node("floor", (_K + number(period.value - 1 - phase)) / period)
    return total


def _is_free_of(expr: Expr, names: Collection[str]) -> bool:
    return not set(names) & set(names_in(expr))
