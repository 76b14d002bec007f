"""The shapes on which code leaves the path that it takes on vectors. Each path needs its cases."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import jax
import numpy as np

from pbverify.rules.expr import Expr
from pbverify.tracing import probes
from pbverify.tracing.code import Code
from pbverify.tracing.objective import OnTrees, Ripples
from pbverify.tracing.shapes import Shapes, as_shapes, size_of
from pbverify.tracing.translate import Traced, another_path

Paths = tuple[list[Shapes], bool]  # small shapes to test on, and whether a path is out of reach


def traced_paths(traced: Traced) -> Paths:
    """For code that has a rule, if only for some shapes."""
    small, large = (
        [shapes for shapes in listed if _leaves_the_path(traced, shapes)]
        for listed in (probes.SMALL_ARRAYS, probes.large_arrays(traced.code))
    )
    distinct: list[Shapes] = []
    for shapes in small:
        if not any(_same_rule(traced, shapes, other) for other in distinct):
            distinct.append(shapes)
    return distinct, not all(any(_alike(traced, x, y) for y in small) for x in large)


def untraced_paths(code: Code) -> Paths:
    """For code that can only be run: where it gives other numbers than on the weights flattened."""
    if code.untraced is None:
        return [], False
    opaque = code.untraced()
    small, large = (
        [shapes for shapes in listed if _differs_from_flat(opaque, shapes)]
        for listed in ([*probes.SMALL_ARRAYS, probes.SCALAR], probes.large_arrays(opaque))
    )
    return small, not {x.ndim for x in large} <= {x.ndim for x in small}


def _leaves_the_path(traced: Traced, shapes: Shapes) -> bool:
    if traced.shapes is None:
        return another_path(traced, [shapes]) is not None
    with suppress(Exception):  # it takes no vector, so all the shapes that it does take count
        return bool(traced.on(shapes))
    return False


def _same_rule(traced: Traced, left: Shapes, right: Shapes) -> bool:
    """An unknown function has the same name for different code, so it tells nothing."""
    with suppress(Exception):
        ours, theirs = traced.on(left).written, traced.on(right).written
        return not ours.lowering.unknowns and ours.updates == theirs.updates
    return False


def _alike(traced: Traced, large: Shapes, small: Shapes) -> bool:
    """Whether the small shape stands for the large. Constants of matrix code vary with sizes."""

    @cache
    def outline(expr: Expr) -> int:
        return hash((expr.op, *map(outline, expr.args)))

    with suppress(Exception):
        ours, theirs = traced.on(large).written, traced.on(small).written
        if ours.lowering.unknowns and large.ndim == small.ndim:
            return [*map(outline, ours.updates.values())] == [
                *map(outline, theirs.updates.values())
            ]
    return _same_rule(traced, large, small)


def _differs_from_flat(opaque: Code, shapes: Shapes) -> bool:
    try:
        ours = _results(opaque, shapes)
    except Exception:  # it does not take this shape
        return False
    with suppress(Exception):
        flat = _results(opaque, as_shapes((size_of(shapes),)))
        return not all(np.allclose(a, b, 1e-12, 0, True) for a, b in zip(ours, flat, strict=True))
    return True


def _results(opaque: Code, shapes: Shapes) -> Sequence[Any]:
    """The state after an early step and after a late one, from numbers that no shape affects."""
    assert opaque.native_step is not None
    draw, hyper = np.random.default_rng(0), opaque.example_hyper()
    like = opaque.start(np.ones(shapes.shape), hyper)
    state = jax.tree.map(lambda x: draw.uniform(0.5, 1.5, np.shape(x)), like)
    with np.errstate(all="ignore"):
        after = [opaque.native_step(state, hyper, k, OnTrees(Ripples())) for k in (1, 10**6)]
    if any(jax.tree.map(np.shape, x) != jax.tree.map(np.shape, state) for x in after):
        raise ValueError("the state changes its shape")
    return [np.ravel(leaf) for leaf in jax.tree.leaves(after)]
