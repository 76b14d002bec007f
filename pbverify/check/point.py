"""A rule at one point, with a given dimension and objective: its values, step and Jacobian."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from operator import add, mul, neg, pos, sub, truediv
from typing import Any

import numpy as np

from pbverify.check.arithmetic import (
    Array,
    Map,
    array,
    derivative,
    entrywise,
    identity,
    is_defined,
    logdet,
    mp,
    noise,
    solve,
)
from pbverify.rules.expr import COMPARISONS, DIMENSION, Expr, Kind, name, next_value, nodes
from pbverify.rules.functions import FUNCTIONS
from pbverify.rules.rule import Rule

_NEWTON_STEPS = 16
_ARITHMETIC: dict[str, Any] = {"+": add, "-": sub, "*": mul, "neg": neg}
_GUARDED: dict[str, Any] = {"/": truediv, "^": pow, "min": min, "max": max}
_GRADIENT_OF = {"hess": "grad", "potential_hess": "potential_grad"}


@dataclass(frozen=True)
class BareRule:
    """What the checker takes from a rule. Equal rules give equal steps, which key its caches."""

    state: tuple[Expr, ...]
    updates: tuple[Expr, ...]
    assumptions: tuple[Expr, ...]
    real: frozenset[str]
    clock: Expr
    flow: bool

    @staticmethod
    def of(rule: Rule) -> "BareRule":
        order = sorted(rule.state, key=lambda variable: variable != rule.weights)
        state, updates = zip(*((rule.before(v), rule.updates[v]) for v in order), strict=True)
        return BareRule(state, updates, rule.assumptions, rule.real, name(rule.clock), rule.flow)

    @cached_property
    def following(self) -> list[Expr]:
        return [next_value(leaf.value, leaf.kind) for leaf in self.state]

    @cached_property
    def implicit(self) -> dict[Expr, Expr]:
        """Each `next(x)` that has to be solved for, and the update that it must equal."""
        used = set(nodes(*self.updates))
        return {y: f for y, f in zip(self.following, self.updates, strict=True) if y in used}


@dataclass(frozen=True)
class Point:
    step: BareRule
    d: int
    leaves: Mapping[Expr, Array]
    # The objective, the potentials, their gradients and the functions, by a node's op and value.
    maps: Mapping[tuple[str, Any], Map]

    def __call__(self, *exprs: Expr) -> Array:
        """The values of scalars and vectors, end to end."""
        values = self.everything(*exprs)
        return np.concatenate([values[expr] for expr in exprs])

    def everything(self, *exprs: Expr) -> dict[Expr, Array]:
        values = {DIMENSION: array(self.d), **self.leaves}
        for part in _in_order(exprs):
            if part not in values:
                values[part] = self._value(part, [values[arg] for arg in part.args])
        return values

    def moved(self, leaves: Sequence[Expr], values: Array) -> "Point":
        ends = np.cumsum([self.d if leaf.kind is Kind.VECTOR else 1 for leaf in leaves])
        changed = dict(zip(leaves, np.split(values, ends[:-1]), strict=True))
        return replace(self, leaves={**self.leaves, **changed})

    def slope(self, exprs: Sequence[Expr], leaves: Sequence[Expr]) -> Array:
        return derivative(lambda x: self.moved(leaves, x)(*exprs), self(*leaves))

    def solved(self) -> "Point":
        """With an implicit rule's next state, by Newton's method from a guess or the state."""
        unknowns, updates = list(self.step.implicit), list(self.step.implicit.values())
        if not unknowns:
            return self
        y = self(*(u if u in self.leaves else name(u.value, u.kind) for u in unknowns))
        for _ in range(_NEWTON_STEPS):
            point = self.moved(unknowns, y)
            residual = point(*updates) - y
            if not is_defined(residual):
                break
            if max(abs(residual)) < mp.ldexp(1, 24 - mp.prec):
                return point
            y = y + solve(identity(len(y)) - point.slope(updates, unknowns), residual)
        return self.moved(unknowns, y * mp.nan)

    def jacobian(self) -> Array:
        """Of the step, or of a flow's field. Call `solved` first."""
        step = self.step
        direct = self.slope(step.updates, step.state)
        if not step.implicit:
            return direct
        # y = F(x, y) gives dy = F_x dx + F_y dy.
        after = self.moved(step.following, self(*step.updates))
        return solve(identity(len(direct)) - after.slope(step.updates, step.following), direct)

    def log_volume(self) -> Array:
        """log|det J|, or a flow's divergence."""
        return np.array([self.jacobian().trace()]) if self.step.flow else logdet(self.jacobian())

    def _value(self, expr: Expr, args: list[Array]) -> Array:
        op = expr.op
        if op in _ARITHMETIC:
            return _ARITHMETIC[op](*args)
        if op in FUNCTIONS:
            return entrywise(partial(_elementary, op), *args)
        if op in COMPARISONS:
            return entrywise(partial(_compare, op), *args)
        if (op, expr.value) in self.maps:
            return self.maps[op, expr.value](np.concatenate(args))
        match op, args:
            case "number", []:
                return array(expr.value)
            case "pi" | "-inf", []:
                return np.array([+mp.pi if op == "pi" else mp.ninf])
            case "/" | "^" | "min" | "max", [a, b]:
                return entrywise(_GUARDED[op], a, b)
            case "where", [test, a, b]:  # the side that is not taken may be NaN
                holds = entrywise(partial(_compare, "!="), test, array(0))
                return np.where(holds == 1, a, np.where(holds == 0, b, mp.nan))
            case "fill", [x]:
                return np.repeat(x, self.d)
            case "sum" | "trace", [x]:
                return np.array([getattr(x, op)()])
            case "I", []:
                return identity(self.d)
            case "diag", [x]:
                return identity(self.d) * x
            case "outer" | "transpose", _:
                return getattr(np, op)(*args)
            case "@", [a, b]:
                return a @ b
            case "inv", [matrix]:
                return solve(matrix, identity(self.d))
            case "logdet", [matrix]:
                return entrywise(pos, logdet(matrix))
            case "hess" | "potential_hess", [x]:
                return derivative(self.maps[_GRADIENT_OF[op], expr.value], x)
            case "third", [x, v]:
                return derivative(lambda y: derivative(self.maps["grad", None], y) @ v, x)
            case "jac", _:
                function, index = expr.value
                whole = derivative(self.maps["function", function], np.concatenate(args))
                return np.hsplit(whole, len(args))[index]
        raise NotImplementedError(f"it has no value for '{expr.value or op}'")


@lru_cache(maxsize=256)
def _in_order(exprs: tuple[Expr, ...]) -> list[Expr]:
    return list(nodes(*exprs))


def _compare(op: str, a: Any, b: Any) -> Any:
    return mp.nan if 0 < abs(a - b) < noise() else int(COMPARISONS[op](a, b))


def _elementary(op: str, x: Any) -> Any:
    row = FUNCTIONS[op]
    if row.smoothness == "jump" and 0 < abs(x - mp.nint(x)) < noise():
        return mp.nan
    value = row.mpmath or op
    return value(mp, x) if callable(value) else getattr(mp, value)(x)
