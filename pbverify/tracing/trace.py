"""One run of the code on abstract weights of given shapes, read as expressions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pbverify.algebra.expressions import ExpressionSigns
from pbverify.rules.expr import Expr, contains
from pbverify.tracing.assumptions import signs_of_settings
from pbverify.tracing.clocks import Clocks
from pbverify.tracing.code import Code, Hyper, Objective, State, Untranslatable, running
from pbverify.tracing.graph import Node, ancestors, run
from pbverify.tracing.host import on_host
from pbverify.tracing.layout import Layout
from pbverify.tracing.lower import Lowering
from pbverify.tracing.objective import OnTrees, Ripples
from pbverify.tracing.operations import EXACT
from pbverify.tracing.quick import double_precision
from pbverify.tracing.shapes import Shapes

_REARRANGING = ("broadcast_in_dim", "reshape", "squeeze", "transpose")


@dataclass(frozen=True)
class Written:
    updates: dict[str, Expr]
    initial: dict[str, Expr]  # as far as the notation can write it
    lowering: Lowering


class Trace:
    """The code on weights of these shapes. It can be run even where it cannot be written."""

    def __init__(self, code: Code, shapes: Shapes) -> None:
        self.code, self.shapes = code, shapes
        self._obstacle = "NumPy or PyTorch operations that cannot be traced" * code.is_opaque
        with double_precision():
            try:
                self.layout = Layout(code, shapes)
            except NotImplementedError:  # which the objective that stands for all may cause
                self.layout = Layout(code, shapes, OnTrees(Ripples()))
                self._obstacle = "a jax.vmap or a second derivative of the gradient"
            self.clocks = Clocks(self.layout, ExpressionSigns(signs_of_settings(code.defaults)))

    @cached_property
    def written(self) -> Written:
        layout = self.layout
        if self._obstacle:
            raise Untranslatable(self._obstacle)
        for array in layout.live:
            if not array.before.is_real:
                raise Untranslatable(
                    f"the integer, flag or key '{array.name}', which depends on the weights"
                )
            if array.before.dtype not in EXACT:
                raise Untranslatable(
                    f"the state '{array.name}', which is rounded to {array.before.dtype}"
                )
        lowering = Lowering(layout, self.clocks.scalars)
        updates = {variable: lowering.update(variable) for variable in layout.state}
        starts = {v: lowering.start(v) for v in layout.state if v != layout.weights_name}
        known = {v: x for v, x in starts.items() if not contains(x, "function")}
        return Written(updates, known if self.code.has_start else {}, lowering)

    @cached_property
    def outline(self) -> list[object]:
        """The step's operations, their order and their constants, with no regard to shapes."""
        layout, lines = self.layout, list[object]()
        sources = {node: key for key, node in layout.hyper.items()}
        sources |= {array.before: array.name for array in layout.arrays}
        places: dict[Node, int] = {}
        for part in ancestors(array.after for array in self.layout.arrays):
            if part.op in _REARRANGING:
                places[part] = places[part.inputs[0]]
                continue
            places[part] = len(lines)
            power = part.params.get("y")  # of integer_pow
            if part.op != "dot_general":  # g.T @ g is also written for a vector
                lines += [given.op for given in part.inputs if given.op == "transpose"]
            lines.append(
                (part.op, repr(part.fill), power, sources.get(part), *map(places.get, part.inputs))
            )
        return lines

    @cached_property
    def resolution(self) -> float:
        """The spacing of the coarsest floating-point type that the step computes in."""
        parts = ancestors(array.after for array in self.layout.arrays)
        types = {part.dtype for part in parts if part.is_real and part.op != "constant"}
        return max(float(jnp.finfo(dtype).eps) for dtype in {np.dtype(float), *types})

    def step(
        self, variables: Mapping[str, Any], hyper: Hyper, k: Any, objective: Objective
    ) -> dict[str, Any]:
        """The code's own step, on the rule's variables. `objective` takes a flat vector."""
        layout, code = self.layout, self.code
        settings = {key: hyper.get(key, value) for key, value in code.example_hyper().items()}
        others = self.clocks.at({**hyper, **settings}, k)
        unread = [array for array in layout.arrays if not array.places and array not in others]
        weights = jax.tree.leaves(layout.as_weights(variables[layout.weights_name]))
        given = dict(zip(layout.weights, map(jax.lax.stop_gradient, weights), strict=True))
        given |= {source: settings[key] for key, source in layout.hyper.items()}
        others |= zip(unread, run([array.start for array in unread], given), strict=True)
        with running(code, self.shapes):
            after = self._as_given(
                layout.unpack(variables, others), settings, k, OnTrees(objective)
            )
        return layout.pack(after, spare=variables)

    def _as_given(self, state: State, hyper: Hyper, k: Any, objective: Objective) -> State:
        """The step by the user's own code, inside a JAX computation."""
        layout, native = self.layout, self.code.native_step
        if native is None:
            return self.code.step(state, hyper, k, objective)

        def step(placed: list[Any], others: list[Any], *rest: Any) -> list[Any]:
            sources = iter(others), iter(placed)
            arrays = [next(sources[bool(array.places)]) for array in layout.arrays]
            after = native(dict(jax.tree.unflatten(layout.structure, arrays)), *rest)
            return layout.flatten(after)

        # Finite differences must leave the clocks alone: moving a count would look like a kink.
        values = layout.flatten(state)
        placed, others = (
            [
                x
                for array, x in zip(layout.arrays, values, strict=True)
                if bool(array.places) == side
            ]
            for side in (True, False)
        )
        after = on_host(step, values, placed, others, dict(hyper), k, objective)
        return dict(jax.tree.unflatten(layout.structure, after))
