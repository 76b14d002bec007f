"""Whether an optax optimiser picks leaves in a way that no trace on other weights can show."""

import inspect
from typing import Any

import jax

from pbverify.tracing.code import Code
from pbverify.tracing.shapes import Shapes


def may_go_by_names(code: Code, shapes: Shapes) -> bool:
    """Whether it has a mask other than a plain True or False, such as a function of the tree."""
    if code.framework != "jax" or code.build is None:
        return False
    optimiser = code.build(code.example_hyper())
    state = jax.eval_shape(lambda weights: code.start(weights, code.example_hyper()), shapes)
    return _masked_states(state) > _constant_masks(optimiser.init, set())


def _masked_states(state: Any) -> int:
    def is_masked(part: object) -> bool:
        return type(part).__name__ == "MaskedState"

    found = filter(is_masked, jax.tree.leaves(state, is_leaf=is_masked))
    return sum(1 + _masked_states(part.inner_state) for part in found)


def _constant_masks(init: Any, seen: set[int]) -> int:
    """Optax keeps a transformation's parts only in the closure of its `init`."""
    if not inspect.isfunction(init) or id(init) in seen:
        return 0
    seen.add(id(init))
    kept = inspect.getclosurevars(init).nonlocals
    if init.__qualname__.startswith("masked."):
        return (type(kept.get("mask")) is bool) + _constant_masks(
            getattr(kept.get("inner"), "init", None), seen
        )
    is_chain = init.__qualname__.startswith("chain.")
    return sum(_constant_masks(part, seen) for part in kept.get("init_fns", ())) if is_chain else 0
