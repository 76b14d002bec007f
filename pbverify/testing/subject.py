"""What is under test: a rule, or code that may have no translation, behind one step function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from pbverify.loading import resolve
from pbverify.numeric.step import compile_step
from pbverify.rules.expr import Kind
from pbverify.rules.parse import parse_rule
from pbverify.rules.rule import Rule
from pbverify.tracing.code import Code, Hyper, Objective, Untranslatable
from pbverify.tracing.translate import running, translate, with_traceable_settings

State = dict[str, Any]
Step = Callable[[State, Hyper, Any, Objective], State]
_PROBE_SIZE = 7


@dataclass(frozen=True)
class Subject:
    # Without a translation, a stand-in that has the code's names and leaves every next(x) open.
    rule: Rule
    code: Code | None = None
    obstacle: str | None = None  # why the code has no translation

    @property
    def defaults(self) -> dict[str, float]:
        given = self.rule.origin.defaults if self.rule.origin else {}
        of_code = self.code.defaults if self.code else {}
        return {key: value for key, value in {**of_code, **given}.items() if value is not None}

    def shapes(self, dimension: int) -> dict[str, tuple[int, ...]]:
        if self.code and self.obstacle:
            return _real_arrays(self.code, dimension)
        return {v: () if k is Kind.SCALAR else (dimension,) for v, k in self.rule.state.items()}

    def step(self, state: State, hyper: Hyper, k: Any, objective: Objective) -> State:
        """The state after step k, or a flow's rates.

        A translation is preferred, since stop_gradient in the code would mislead autodiff.
        """
        if self.obstacle:
            return self.step_as_given(state, hyper, k, objective)
        return compile_step(self.rule, objective)(state, hyper, k)

    def step_as_given(self, state: State, hyper: Hyper, k: Any, objective: Objective) -> State:
        """The step by the user's own code, where there is any."""
        code = self.code
        if code is None:
            return self.step(state, hyper, k, objective)
        assert self.rule.weights is not None
        weights, settings = state[self.rule.weights], {**code.example_hyper(), **hyper}
        paths = {path: variable for path, (variable, _) in code.variables(weights.size).items()}
        given = {**hyper, **state}

        def advance(index: Any, old: Any) -> Any:
            new = code.step(old, settings, index, objective)
            return jax.tree.map(lambda a, b: jnp.asarray(a).astype(jnp.asarray(b).dtype), new, old)

        with running(code):
            whole = code.start(jax.lax.stop_gradient(weights), settings)
            if not set(paths.values()) <= set(given):  # counters and keys are those of k real steps
                whole = jax.lax.fori_loop(0, k, advance, whole)
            whole = jax.tree.map_with_path(lambda path, old: given.get(paths[path], old), whole)
            after = jax.tree.leaves_with_path(code.step(whole, settings, k, objective))
        return {paths[path]: jnp.asarray(new, float) for path, new in after if paths[path] in state}


def load_subject(source: object) -> Subject:
    found = source if isinstance(source, Subject) else resolve(source)
    if isinstance(found, Subject):
        return found
    if isinstance(found, Rule):
        return Subject(found)
    with jax.enable_x64(True), running(found):
        code = with_traceable_settings(found)
        try:
            return Subject(translate(code), code)
        except Untranslatable as error:
            return Subject(_stand_in(code), code, error.construct)


def _real_arrays(code: Code, dimension: int) -> dict[str, tuple[int, ...]]:
    with jax.enable_x64(True):
        variables = code.variables(dimension).values()
    return {v: array.shape for v, array in variables if jnp.issubdtype(array.dtype, jnp.floating)}


def _stand_in(code: Code) -> Rule:
    shapes = _real_arrays(code, _PROBE_SIZE)
    vectors = [variable for variable, shape in shapes.items() if shape == (_PROBE_SIZE,)]
    scalars = [variable for variable, shape in shapes.items() if shape == ()]
    weights, _ = code.variables(_PROBE_SIZE)[jax.tree_util.DictKey(code.weights),]
    declared: Mapping[str, list[str]] = {
        "state": vectors,
        "scalar": scalars,
        "weights": [weights],
        "real": [key for key, value in code.defaults.items() if value is not None and value <= 0],
    }
    lines = [f"{word} {', '.join(names)}" for word, names in declared.items() if names]
    lines += [f"{v} = {' + '.join([f'next({v})', *code.defaults])}" for v in vectors + scalars]
    return parse_rule("\n".join(lines))
