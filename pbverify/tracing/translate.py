"""Code to a `Rule`: for the shapes that `params` gives, or else for every dimension."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax

from pbverify.errors import InputError
from pbverify.rules.expr import Expr
from pbverify.rules.rule import Origin, Rule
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

# Tracing holds no arrays, so large shapes cost nothing, and they reach code that treats large
# leaves or matrices specially.
_VECTORS = [as_shapes((size,)) for size in (2, 7, 100_003)]
_MATRICES = [as_shapes((2, 3)), as_shapes((1031, 2053))]
_TREE = as_shapes(
    {"bias": (11,), "embedding": (1031, 2053), "kernel": (3, 5, 4, 6), "weight": (9, 8)}
)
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
    rule = _on_own_shapes(traced)
    assert rule.origin is not None
    if size_of(shapes) > 1 and is_vector(traced.shapes) and not is_vector(shapes):
        # The code is being given the weights flattened, which must not hide a path for matrices.
        is_flat = all(leaf.ndim < 2 for leaf in jax.tree.leaves(shapes))
        if not is_flat and _another_path(traced, [traced.on(x) for x in _VECTORS], _MATRICES):
            raise InputError(
                f"{code.title} treats a matrix specially, but fails on params "
                f"({describe(shapes)}). Give params as one array, or let the step take a pytree."
            )
    assumptions = (coverage(shapes), *rule.origin.assumptions)
    return replace(rule, origin=replace(rule.origin, assumptions=assumptions))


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
    except Exception as error:
        with suppress(Exception):
            on_matrix = _on_own_shapes(prepare(code, _MATRICES[0]))
            return _amended(on_matrix, obstacle=_needs_params("takes matrices, and no vector"))
        raise error
    traces = [traced.on(shapes) for shapes in _VECTORS]
    elsewhere = None
    try:
        updates, initial = _merge(traces)
    except Mismatch:
        updates, initial = traces[0].written.updates, traces[0].written.initial
        elsewhere = _VECTORS[-1]
    unknowns = traces[0].written.lowering.unknowns
    functions = {unknown.name: _at_any_size(traced, traces, unknown.name) for unknown in unknowns}
    rule = compose(traces[0], updates, initial, functions)
    if not agrees(rule, traces[0]):
        raise Untranslatable(_DIFFERS)
    # A trace cannot tell a vector of one element from a scalar, so d = 1 is run instead.
    if not (elsewhere or rule.functions or agrees(rule, traced.at(1))):
        elsewhere = as_shapes((1,))
    treats_leaves_apart = False
    if not elsewhere and (
        treats_leaves_apart := _another_path(traced, traces, [_TREE]) is not None
    ):
        elsewhere = _another_path(traced, traces, _MATRICES) or _beyond_sums(traced)
    elif not elsewhere and not code.has_start:
        elsewhere = _another_path(traced, traces, _MATRICES)
    if elsewhere is None and may_go_by_names(traced.code, _VECTORS[0]):
        elsewhere = _TREE
    traced.elsewhere = elsewhere
    assert rule.origin is not None
    return _amended(
        rule,
        code=traced,
        single_leaf=treats_leaves_apart or elsewhere is not None,
        assumptions=(
            *[_ONE_ARRAY][: treats_leaves_apart and not elsewhere],
            *rule.origin.assumptions,
        ),
        obstacle=elsewhere and _needs_params("depends on the names or the shapes of the weights"),
    )


def _needs_params(cause: str) -> str:
    return (
        f"The code's step {cause}, so no one formula covers it. Give the weights as params, as in "
        "params={'w': np.zeros((2, 3))} or --params w=2x3."
    )


def _amended(rule: Rule, **changes: Any) -> Rule:
    assert isinstance(rule.origin, Origin)
    return replace(rule, origin=replace(rule.origin, **changes))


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


def _another_path(traced: Traced, flat: list[Trace], others: Iterable[Shapes]) -> Shapes | None:
    """The first of `others` on which the code is not the rule for flat weights."""
    is_function = not traced.code.has_start
    for shapes in others:
        try:
            trace = traced.on(shapes)
        except Exception:
            if is_function:  # one that takes only vectors is about all the weights, flattened
                continue
            return shapes
        sizes = (
            [size_of, lambda x: x.shape[0]] if is_function and shapes is not _TREE else [size_of]
        )
        for size in sizes:  # a step function may take len(h) for the number of weights
            with suppress(Mismatch, Untranslatable):
                _merge([*flat, trace], size)
                break
        else:
            return shapes
    return None


def _beyond_sums(traced: Traced) -> Shapes | None:
    """A tree, unless all that sets it apart is that each leaf is summed or searched by itself."""
    with suppress(Exception):
        lowering = traced.on(_TREE).written.lowering
        if lowering.unknowns and lowering.is_alike:
            return None
    return _TREE


def _at_any_size(traced: Traced, traces: list[Trace], name: str) -> Callable[..., Any]:
    def function(*vectors: Any) -> Any:
        trace = traced.at(vectors[0].size)
        try:
            _merge([*traces, trace] if trace not in traces else traces)
        except Mismatch:
            if trace is not traces[0]:
                raise InputError(_needs_params("depends on the number of weights")) from None
        return next(f for f in trace.written.lowering.unknowns if f.name == name)(*vectors)

    return function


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
