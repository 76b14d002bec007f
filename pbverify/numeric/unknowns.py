"""The user's code in a rule, other than the gradient, put in a form that `kinks` can search.

Derivatives describe a step only if each thing that it calls is continuous. `kinks` looks for a jump
in an objective's gradient, so each is presented as the gradient of something.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pbverify.numeric import kinks
from pbverify.numeric.evaluate import Hyper
from pbverify.rules.expr import nodes
from pbverify.rules.rule import Rule

Map = Callable[[Array, Any], Array]  # (its arguments end to end, a batch) -> a vector or a number


@dataclass(frozen=True, eq=False)
class Unknown:
    title: str
    arguments: int
    suspects: tuple[str, ...]  # operations in it that are not smooth by themselves
    search: Callable[[np.ndarray, np.ndarray, Any], str | None]

    def fault_between(self, start: np.ndarray, end: np.ndarray, batch: Any) -> str | None:
        """As `kinks.compile_search`. Positive points are tried too, as a root may need them."""
        first, last = (
            np.concatenate([np.roll(point, shift) * 0.7**shift for shift in range(self.arguments)])
            for point in (start, end)
        )
        return self.search(first, last, batch) or self.search(abs(first), abs(last), batch)


def suspect_unknowns(
    rule: Rule, objective: Map | None, constants: Hyper, size: int, batch: Any
) -> Iterator[Unknown]:
    """Those that are not evidently smooth. An objective that is known to be may be left out."""
    calls = {(part.op, part.value): len(part.args) for part in nodes(*rule.updates.values())}
    for (op, name), count in calls.items():
        if op in ("function", "potential", "potential_grad"):
            source, title = _on_flat(constants[name], count), name
        elif op in ("objective", "hess") and objective:
            source, title = objective, "the objective"
        else:
            continue
        found = kinks.inspect(_summed(source), count * size, batch)
        if found.suspects:
            phrase, derive = _CALLS[op]
            search = kinks.compile_search(_with_gradient(derive(source), count * size))
            yield Unknown(phrase.format(title), count, found.suspects, search)


def _on_flat(function: Callable[..., Array], count: int) -> Map:
    return lambda x, _: function(*jnp.split(x, count))


def _summed(values: Map) -> Map:
    return lambda x, batch: jnp.sum(values(x, batch))


def _hessian_product(objective: Map) -> Map:
    def product(x: Array, batch: Any) -> Array:
        direction = jnp.asarray(np.random.default_rng(1).standard_normal(x.size))
        return jax.jvp(lambda point: jax.grad(objective)(point, batch), (x,), (direction,))[1]

    return product


_CALLS: dict[str, tuple[str, Callable[[Map], Map]]] = {
    "function": ("{}", lambda source: source),
    "potential": ("{}", lambda source: source),
    "objective": ("{}'s value", lambda source: source),
    "potential_grad": ("the gradient of {}", jax.grad),
    "hess": ("{}'s Hessian", _hessian_product),
}


def _with_gradient(values: Map, size: int) -> Map:
    """A stand-in that has no value of its own. Its gradient is `values`, repeated to this size."""
    return lambda x, batch: _pairing(x, jnp.resize(values(x, batch), (size,)))


@jax.custom_jvp
def _pairing(x: Array, gradient: Array) -> Array:
    return jnp.zeros(())


_pairing.defjvps(lambda change, _, x, gradient: gradient @ change, None)
