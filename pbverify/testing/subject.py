"""What is under test: a rule, or code that may have no translation, on weights of some shapes."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from pbverify.errors import InputError
from pbverify.loading import resolve
from pbverify.numeric.step import compile_step
from pbverify.rules.defaults import concrete
from pbverify.rules.expr import Kind, next_value
from pbverify.rules.parse import parse_rule
from pbverify.rules.rule import Rule
from pbverify.rules.tokens import plain_name
from pbverify.testing.paths import Paths, traced_paths, untraced_paths
from pbverify.testing.supplied import dimension_of_arrays, supplied_constants
from pbverify.tracing.code import Code, Hyper, Objective, running
from pbverify.tracing.objective import OnTrees, Ripples
from pbverify.tracing.probes import MATRIX
from pbverify.tracing.quick import double_precision
from pbverify.tracing.shapes import Shapes, arrangements, as_shapes, is_vector, size_of
from pbverify.tracing.trace import Trace
from pbverify.tracing.translate import Traced, prepare, translate

State = dict[str, Any]
Step = Callable[[State, Hyper, Any, Objective], State]

# Each costs a compilation. Two sizes are needed to tell d from a constant, and matrices of size 2
# or 3 obey identities that larger ones do not.
VECTORS = (as_shapes((2,)), as_shapes((5,)))
TREE = as_shapes({"bias": (2,), "weight": (2, 3)})
_MOST_WEIGHTS_UNASKED = 20


@dataclass(frozen=True, eq=False)
class Subject:
    # Without a translation, a stand-in that has the code's names and leaves every next(x) open.
    rule: Rule
    weights: Shapes
    traced: Traced | None = None
    obstacle: str | None = None  # why the code has no translation
    # The functions, vectors and matrices that the code or the user supplies. Others are generated.
    constants: Mapping[str, Any] = field(default_factory=dict)
    held: Mapping[str, float] = field(default_factory=dict)  # hyperparameters that are not drawn
    clocks: tuple[int, ...] = ()  # step numbers worth trying, beyond those that the rule suggests
    scales: tuple[float, ...] = ()  # and likewise sizes of the state

    @property
    def dimension(self) -> int:
        return size_of(self.weights)

    @property
    def trace(self) -> Trace | None:
        traced = self.traced
        if traced is None:
            return None
        return traced.on(self.weights if traced.shapes is None else traced.shapes)

    @property
    def defaults(self) -> dict[str, float]:
        given = self.rule.origin.defaults if self.rule.origin else {}
        of_code = self.traced.code.defaults if self.traced else {}
        merged = {**self.rule.defaults, **of_code, **given}
        return {key: value for key, value in merged.items() if value is not None}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        state = self.rule.state.items()
        return {v: () if kind is Kind.SCALAR else (self.dimension,) for v, kind in state}

    @property
    def unknowns(self) -> list[str]:
        """The names, other than scalars, for which each case has values."""
        return [key for key in self.rule.non_scalars if key not in self.constants]

    def step(self, state: State, hyper: Hyper, k: Any, objective: Objective) -> State:
        """The state after step k, or a flow's rates.

        A translation is preferred, since stop_gradient in the code would mislead autodiff.
        """
        if self.obstacle:
            return self.step_as_given(state, hyper, k, objective)
        return compile_step(self.rule, objective)(state, {**self.constants, **hyper}, k)

    def step_as_given(self, state: State, hyper: Hyper, k: Any, objective: Objective) -> State:
        """The step by the user's own code, where there is any."""
        return (self.trace or self).step(state, hyper, k, objective)


class RuleSource:
    """Anything that a user may give as a rule, from which a `Subject` is made for each shape."""

    def __init__(self, source: object, params: Any = None, hyper: Any = None) -> None:
        if not isinstance(hyper, Mapping | None):
            raise InputError("hyper maps names to numbers, as in hyper={'eta': 0.1}.")
        self.hyper = {plain_name(str(key)): value for key, value in (hyper or {}).items()}
        self._found: Rule | Code = resolve(source)
        self._general: Rule | None = None  # the code's rule for flat weights of any length
        self._given = None if params is None else as_shapes(params)
        if isinstance(self._found, Rule):
            self.use_defaults(but=self._found.non_scalars)
            self._use_origin(self._found)
        elif self._given is None:
            with suppress(InputError):  # `on` runs the code as it is, or reports the error
                self._general = translate(self._found)

    def use_defaults(self, but: Collection[str]) -> None:
        """Puts in each function or vector that is given as text, or has a default."""
        if isinstance(self._found, Rule):
            kept = dict.fromkeys([*but, *self._found.matrices])
            texts = [key for key in self._found.non_scalars if isinstance(self.hyper.get(key), str)]
            self._found = concrete(self._found, kept | self.hyper)
            self.hyper = {key: value for key, value in self.hyper.items() if key not in texts}

    def weights(self, as_given: bool = False) -> list[Shapes]:
        """The shapes to test on: the usual ones, and one for each other path of the code."""
        listed = [*self._usual_weights(as_given), *self._paths[0]]
        return list({repr(shapes): shapes for shapes in listed}.values())

    def _usual_weights(self, as_given: bool) -> list[Shapes]:
        """Flat vectors suffice for code whose traced rule holds for any tree of weights."""
        if self._given is not None:
            return [self._given]
        if isinstance(self._found, Rule):
            return [*VECTORS]
        origin = self._general and self._general.origin
        if origin and origin.dimension:  # the code takes no vector
            return [origin.code.shapes]
        if origin and not (as_given or origin.single_leaf or origin.bindings):
            return [*VECTORS]
        if origin is None and not self._takes_trees:  # no trace shows what it does with a matrix
            return [*VECTORS, *[MATRIX][: self._takes(MATRIX)]]
        elsewhere = origin and origin.code.elsewhere
        is_small = elsewhere is not None and size_of(elsewhere) <= _MOST_WEIGHTS_UNASKED
        return [*[elsewhere][:is_small], *VECTORS, *[TREE][: self._takes_trees]]

    @property
    def is_fixed(self) -> bool:
        """Whether it can be tested only on weights of particular shapes."""
        return len(self._usual_weights(as_given=False)) == 1

    @property
    def blind_spot(self) -> str | None:
        """Why passing on `weights()` would not be enough."""
        origin = self._general and self._general.origin
        elsewhere = origin and origin.code and origin.code.elsewhere
        is_large = elsewhere is not None and size_of(elsewhere) > _MOST_WEIGHTS_UNASKED
        if self._given is not None or not (is_large or self._paths[1]):
            return None
        return (
            "no case failed, but the code's step depends on names or shapes that these cases do "
            "not have. Give the weights as params."
        )

    def subjects(self) -> list[Subject]:
        return [self.on(shapes) for shapes in self.weights()]

    def on(self, shapes: Shapes) -> Subject:
        found = self._found
        if isinstance(found, Rule):
            bindings = found.origin.bindings if found.origin else {}
            constants = {**bindings, **supplied_constants(found, self.hyper, size_of(shapes))}
            return Subject(found, shapes, constants=constants)
        rule = self._general
        if rule and (origin := rule.origin) and not origin.dimension:
            is_flat = is_vector(shapes) or (not origin.single_leaf and not self._takes_trees)
            if is_flat and not is_vector(origin.code.elsewhere):
                flat = as_shapes((size_of(shapes),))
                return Subject(rule, flat, origin.code, constants=origin.bindings)
            if not (origin.single_leaf or origin.bindings):
                return Subject(rule, shapes, origin.code)
        return self._on_own_shapes(found, shapes)

    def as_given(self, shapes: Shapes) -> Subject:
        """Like `on`, but a step that branches on a setting in Python runs outside JAX."""
        subject, code = self.on(shapes), self._found
        if isinstance(code, Rule) or code.has_start or subject.traced is None:
            return subject
        held = [x for key, x in code.defaults.items() if key not in subject.traced.code.defaults]
        if not held or not all(isinstance(value, float) for value in held):
            return subject
        with double_precision():
            traced = _outside_jax(code, shapes)
            return Subject(_stand_in(traced.on(traced.shapes)), shapes, traced, "a Python branch")

    def _on_own_shapes(self, code: Code, shapes: Shapes) -> Subject:
        try:
            rule = translate(code, shapes)
        except InputError as error:
            obstacle = getattr(error, "construct", "operations that JAX cannot trace")
            with double_precision(), running(code, None if is_vector(shapes) else shapes):
                traced = _runnable(code, shapes, error)
                return Subject(_stand_in(traced.on(traced.shapes)), shapes, traced, obstacle)
        if general := self._general:  # a claim may name a setting that this path does not read
            unread = [key for key in general.hyperparameters if key not in rule.hyperparameters]
            real = rule.real | general.real.intersection(unread)
            rule = replace(rule, hyperparameters=(*rule.hyperparameters, *unread), real=real)
        assert rule.origin is not None
        return Subject(rule, shapes, rule.origin.code, constants=rule.origin.bindings)

    def _use_origin(self, rule: Rule) -> None:
        size = (rule.origin and rule.origin.dimension) or dimension_of_arrays(rule, self.hyper)
        if size and self._given is None:
            self._given = as_shapes((size,))

    @cached_property
    def _paths(self) -> Paths:
        if self._given is not None or isinstance(self._found, Rule):
            return [], False
        origin = self._general.origin if self._general else None
        with double_precision():
            if origin is None:
                return untraced_paths(self._found)
            # With a path that only large shapes take, no further case could earn a pass.
            is_large = size_of(origin.code.elsewhere) > _MOST_WEIGHTS_UNASKED
            return traced_paths(origin.code) if origin.obstacle and not is_large else ([], False)

    @cached_property
    def _takes_trees(self) -> bool:
        return self._takes(TREE)

    def _takes(self, shapes: Shapes) -> bool:
        """Whether the code runs on these weights without their being flattened."""
        code = self._found
        if isinstance(code, Rule) or code.has_start:
            return True
        with suppress(Exception), double_precision():
            return not is_vector(_runnable(code, shapes, InputError()).shapes)
        return False


def _runnable(code: Code, shapes: Shapes, failure: InputError) -> Traced:
    """The code under JAX, or else called from it, on the first of the shapes that it takes."""
    with suppress(Exception):
        return prepare(code, shapes)
    if code.untraced is None:
        raise failure
    return _outside_jax(code, shapes)


def _outside_jax(code: Code, shapes: Shapes) -> Traced:
    assert code.untraced is not None
    opaque = code.untraced()
    assert opaque.native_step is not None
    errors = []
    for option in arrangements(shapes):
        try:
            weights = jax.tree.map(lambda leaf: np.full(leaf.shape, 0.5), option)
            state = jax.device_get(opaque.start(weights, opaque.example_hyper()))
            state = jax.tree.map(
                lambda x: np.asarray(x + 0.25 * (x.dtype.kind == "f"), x.dtype), state
            )
            with np.errstate(all="ignore"):
                after = opaque.native_step(state, opaque.example_hyper(), 1, OnTrees(Ripples()))
            if jax.tree.map(np.shape, after) != jax.tree.map(np.shape, state):
                raise InputError(f"{code.title} returns a state of other shapes than it takes.")
            return Traced(opaque, option)
        except Exception as error:
            errors.append(error)
    with running(opaque, None if is_vector(shapes) else shapes):
        raise errors[0]


def _stand_in(trace: Trace) -> Rule:
    state, defaults = trace.layout.state, trace.code.defaults
    return replace(
        parse_rule("h = next(h)"),
        state=state,
        updates={variable: next_value(variable, kind) for variable, kind in state.items()},
        hyperparameters=tuple(defaults),
        real=frozenset(key for key, value in defaults.items() if value is not None and value <= 0),
        weights=trace.layout.weights_name,
    )
