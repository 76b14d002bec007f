"""Code to a `Rule`: for the shapes that `params` gives, or else for every dimension."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax

from pbverify.errors import InputError
from pbverify.rules.expr import Expr
from pbverify.rules.rule import Rule
from pbverify.tracing import probes
from pbverify.tracing.code import Code, Untranslatable, running
from pbverify.tracing.compose import compose
from pbverify.tracing.dimension import Mismatch, generalise
from pbverify.tracing.masks import may_go_by_names
from pbverify.tracing.objective import OnTrees, Ripples
from pbverify.tracing.quick import double_precision
from pbverify.tracing.shapes import (
    Shapes,
    arrangements,
    as_shapes,
    coverage,
    describe,
    is_vector,
    size_of,
)
from pbverify.tracing.trace import Trace
from pbverify.tracing.witness import agrees

_VECTORS = [as_shapes((size,)) for size in (2, 7, 100_003)]
_WANTS_PLAIN_VALUES = jax.errors.JAXTypeError, jax.errors.JAXIndexError
_AS_TRACED = "the code takes the path on which it was traced, which was in float64"
_ON_PROBES = f"{_AS_TRACED} and on a few shapes and names of weights; give params for your own"
_ONE_ARRAY = (
    "the weights are one flat array: the code treats each leaf of a model by itself, so give "
    "params for several"
)
_DIFFERS = "a path that tracing does not see: run beside it, the rule differs"


@dataclass
class Traced:
    """The code behind a rule."""

    code: Code
    shapes: Shapes | None  # None where the rule is for flat weights of any length
    elsewhere: Shapes | None = None  # shapes on which the code was seen to take another path
    _traces: dict[str, Trace] = field(default_factory=dict)

    def on(self, shapes: Shapes) -> Trace:
        if (key := repr(shapes)) not in self._traces:
            self._traces[key] = Trace(self.code, shapes)
        return self._traces[key]

    def at(self, dimension: int) -> Trace:
        return self.on(as_shapes((dimension,)) if self.shapes is None else self.shapes)


def translate(code: Code, params: Any = None) -> Rule:
    shapes = None if params is None else as_shapes(params)
    with double_precision(), running(code, shapes):
        return _for_any_size(code) if shapes is None else _for_shapes(code, shapes)


def prepare(code: Code, shapes: Shapes | None) -> Traced:
    """The code, traced once. A step function that takes no pytree gets one array."""
    errors = []
    for option in [shapes] if code.has_start or shapes is None else arrangements(shapes):
        first = _VECTORS[0] if option is None else option
        for adapted in (lambda: code, partial(_with_traceable_settings, code, first)):
            try:
                traced = Traced(adapted(), option)
                traced.on(first)
                return traced
            except Exception as error:
                errors.append(error)
    raise errors[1]


def _for_shapes(code: Code, shapes: Shapes) -> Rule:
    traced = prepare(code, shapes)
    has_matrix = any(leaf.ndim > 1 for leaf in jax.tree.leaves(shapes))
    # A step function that is given the weights flattened must not have a path for matrices.
    if has_matrix and is_vector(traced.shapes) and another_path(traced, probes.arrays(code)):
        raise InputError(
            f"{code.title} treats a matrix specially, but fails on params ({describe(shapes)}). "
            "Give params as one array, or let the step take a pytree."
        )
    return _amended(_on_own_shapes(traced), coverage(shapes), _AS_TRACED)


def _on_own_shapes(traced: Traced) -> Rule:
    trace = traced.on(traced.shapes)
    written = trace.written
    functions = {unknown.name: unknown for unknown in written.lowering.unknowns}
    rule = compose(trace, written.updates, written.initial, functions)
    if not agrees(rule, trace):
        raise Untranslatable(_DIFFERS)
    return _amended(rule, dimension=trace.layout.dimension, code=traced)


def _for_any_size(code: Code) -> Rule:
    try:
        traced = prepare(code, None)
    except Untranslatable:
        raise
    except Exception:
        with suppress(Exception):
            on_matrix = _on_own_shapes(prepare(code, probes.MATRIX))
            return _amended(on_matrix, obstacle=_needs_params("takes matrices, and no vector"))
        raise
    first = traced.on(_VECTORS[0])
    try:
        updates, initial = _merge([traced.on(shapes) for shapes in _VECTORS])
    except Mismatch:
        updates, initial = first.written.updates, first.written.initial
        traced.elsewhere = _VECTORS[-1]
    functions = {
        f.name: partial(_at_any_size, traced, f.name) for f in first.written.lowering.unknowns
    }
    rule = compose(first, updates, initial, functions)
    if not agrees(rule, first):
        raise Untranslatable(_DIFFERS)
    # A trace cannot tell a vector of one element from a scalar, so d = 1 is run instead.
    if not (traced.elsewhere or rule.functions or agrees(rule, traced.at(1), is_brief=True)):
        traced.elsewhere = as_shapes((1,))
    is_leafwise = False
    if traced.elsewhere is None:
        is_leafwise, traced.elsewhere = _beyond_vectors(traced)
    if traced.elsewhere is None and not rule.functions and _differs_on_a_scalar(rule, traced):
        traced.elsewhere = probes.SCALAR
    if traced.elsewhere is not None:
        obstacle = _needs_params(_cause(traced))
        return _amended(rule, code=traced, single_leaf=True, obstacle=obstacle)
    caveats = (_ONE_ARRAY, _ON_PROBES) if is_leafwise else (_ON_PROBES,)
    return _amended(rule, *caveats, code=traced, single_leaf=is_leafwise)


def _beyond_vectors(traced: Traced) -> tuple[bool, Shapes | None]:
    """Whether the code treats each leaf by itself, and shapes on which it takes another path."""
    code = traced.code
    trees = probes.trees(code)
    differing = [tree for tree in trees if another_path(traced, [tree]) is not None]
    if (differing or not code.has_start) and (matrix := another_path(traced, probes.arrays(code))):
        return bool(differing), matrix
    if may_go_by_names(code, _VECTORS[0]):
        return bool(differing), trees[0]
    if not differing:
        return False, another_path(traced, [probes.WITH_SCALAR])
    return True, next((tree for tree in differing if not _treats_alike(traced, tree)), None)


def _differs_on_a_scalar(rule: Rule, traced: Traced) -> bool:
    with suppress(Exception):  # a step function need not take one
        return not (traced.code.has_start or agrees(rule, traced.on(probes.SCALAR)))
    return False


def _cause(traced: Traced) -> str:
    """Why the rule for vectors does not cover the shapes on which it was not confirmed."""
    try:
        traced.on(traced.elsewhere)
    except Untranslatable as error:
        return f"could be traced on one vector, but on other weights it uses {error.construct}"
    except Exception:
        pass
    return "depends on the names or the shapes of the weights"


def _needs_params(cause: str) -> str:
    return (
        f"The code's step {cause}, so no one formula covers it. Give the weights as params, as in "
        "params={'w': np.zeros((2, 3))} or --params w=2x3."
    )


def _amended(rule: Rule, *assumptions: str, **changes: Any) -> Rule:
    assert rule.origin is not None
    assumptions += rule.origin.assumptions
    return replace(rule, origin=replace(rule.origin, assumptions=assumptions, **changes))


def _merge(
    traces: Sequence[Trace], size: Callable[[Shapes], int] = size_of
) -> tuple[dict[str, Expr], dict[str, Expr]]:
    """The updates and the initial values that all the traces share."""
    first = traces[0]
    if any(trace.layout.state != first.layout.state for trace in traces):
        raise Mismatch
    sized = [(size(trace.shapes), trace.written) for trace in traces]
    started = [v for v in first.written.initial if all(v in w.initial for _, w in sized)]
    return (
        {v: generalise([(n, w.updates[v]) for n, w in sized]) for v in first.layout.state},
        {v: generalise([(n, w.initial[v]) for n, w in sized]) for v in started},
    )


def another_path(traced: Traced, others: Iterable[Shapes]) -> Shapes | None:
    """The first of `others` on which the code is not the rule for flat weights."""
    is_function = not traced.code.has_start
    is_for_vectors = is_function and _takes_no_matrix(traced)
    for shapes in others:
        try:
            trace = traced.on(shapes)
        except Exception as error:
            # A function that takes only vectors is about all the weights, flattened. One that
            # fails for want of plain values does take these shapes, on a path of their own.
            if is_function and not isinstance(error, _WANTS_PLAIN_VALUES):
                continue
            return shapes
        if is_for_vectors and _runs_by_accident(traced, trace):
            continue
        # A step function may take len(h) for the number of weights.
        by_length = is_function and not isinstance(shapes, dict) and _fits(traced, trace, len)
        if not (by_length or _fits(traced, trace)):
            return shapes
    return None


def _takes_no_matrix(traced: Traced) -> bool:
    try:
        traced.on(probes.MATRIX)
    except Exception as error:
        return not isinstance(error, _WANTS_PLAIN_VALUES)
    return False


def _runs_by_accident(traced: Traced, trace: Trace) -> bool:
    """Whether an array goes through the operations meant for a vector, as in dot(g, g)."""
    if isinstance(trace.shapes, dict) or trace.shapes.ndim < 2:
        return False
    # The constants may hold h.size or len(h).
    vectors = (as_shapes((size,)) for size in (trace.shapes.size, len(trace.shapes)))
    return any(trace.outline == traced.on(vector).outline for vector in vectors)


def _fits(traced: Traced, trace: Trace, size: Callable[[Shapes], int] = size_of) -> bool:
    try:
        _merge([*map(traced.on, _VECTORS), trace], size)
    except (Mismatch, Untranslatable):
        return False
    return True


def _treats_alike(traced: Traced, tree: Shapes) -> bool:
    """Whether all that sets a tree apart is that each leaf is summed or searched by itself."""
    with suppress(Exception):
        lowering = traced.on(tree).written.lowering
        return bool(lowering.unknowns) and lowering.is_alike
    return False


def _at_any_size(traced: Traced, name: str, *vectors: Any) -> Any:
    """The code of an unknown function, on vectors of whatever length."""
    trace = traced.at(vectors[0].size)
    if trace.shapes != _VECTORS[0] and not _fits(traced, trace):
        raise InputError(_needs_params("depends on the number of weights"))
    return next(f for f in trace.written.lowering.unknowns if f.name == name)(*vectors)


def _with_traceable_settings(code: Code, shapes: Shapes) -> Code:
    """The code, with each hyperparameter that Python branches on held at its default."""
    example = code.example_hyper()

    def run(symbolic: Sequence[str]) -> None:
        def step(weights: Any, hyper: dict[str, Any], k: Any) -> None:
            state = code.start(weights, example | hyper)
            code.step(state, example | hyper, k, OnTrees(Ripples()))

        jax.eval_shape(step, shapes, dict.fromkeys(symbolic, 0.5), 0)

    def runs(*symbolic: str) -> bool:
        try:
            run(symbolic)
        except Exception:
            return False
        return True

    if runs(*example):
        return code
    run(())  # so that a failure with another cause is reported as it is
    held = {key: example[key] for key in example if not runs(key)}
    if required := [key for key in held if code.defaults[key] is None]:
        raise InputError(
            f"{code.title} needs '{required[0]}' as a plain Python value, so it cannot be a "
            "hyperparameter. Give it a default, or fix it with an option or functools.partial."
        )

    def holding(function: Any) -> Any:
        return function and (lambda first, hyper, *rest: function(first, {**hyper, **held}, *rest))

    return replace(
        code,
        defaults={key: value for key, value in code.defaults.items() if key not in held},
        **{
            key: holding(getattr(code, key))
            for key in ("start", "step", "native_step", "native_run")
        },
        notes=(
            *code.notes,
            *(f"{key} is fixed at {held[key]}: the code needs a plain number." for key in held),
        ),
    )
