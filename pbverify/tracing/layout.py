"""The code's state, on weights of given shapes, laid out in the vectors and scalars of a rule.

A rule's vectors all have d entries. An array that is shaped like a leaf of the weights lies where
that leaf does, and other arrays are packed end to end into as many vectors as they need. The step
leaves spare entries as they are, which changes neither det J nor whether it is injective.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pbverify.errors import InputError
from pbverify.rules.expr import Kind
from pbverify.tracing.code import STEP_SIZES, Code, Objective, fresh_name
from pbverify.tracing.graph import Graph, Node, ancestors, cast
from pbverify.tracing.objective import any_objective
from pbverify.tracing.shapes import Shapes, size_of

Path = tuple[Any, ...]


class Place(NamedTuple):
    """The entries `start:stop` of a vector hold those of a flattened array from `offset` on."""

    start: int
    stop: int
    offset: int
    total: int  # the array's size


@dataclass(eq=False)
class Array:
    """One array of the code's state."""

    name: str  # shared by the arrays that play the same role for different leaves
    before: Node
    after: Node
    start: Node
    leaf: int | None  # the leaf of the weights that it belongs to and is shaped like
    places: Sequence[tuple[str, Place | None]] = ()  # in which variables; None in a scalar


class Layout:
    def __init__(self, code: Code, shapes: Shapes, objective: Objective = any_objective) -> None:
        self.code, self.shapes, self.dimension = code, shapes, size_of(shapes)
        hyper = dict.fromkeys(code.defaults, 0.5)
        # An OrderedDict, since JAX sorts the keys of a plain one.
        start = jax.jit(lambda *given: OrderedDict(code.start(*given))).trace(shapes, hyper)
        state = start.out_info

        def step(old: Any, settings: Any, k: Any) -> Any:
            new = code.step(dict(old), settings, k, objective)
            return OrderedDict((key, new[key]) for key in old)

        stepped = jax.jit(step).trace(state, hyper, 0)
        if _outline(state) != _outline(stepped.out_info):
            raise InputError(
                f"{code.title} returns a state of other shapes than it takes. Each state argument "
                "of a step function is shaped like the weights, unless annotated as in `xi: float`."
            )
        entries, self.structure = jax.tree.flatten_with_path(state)
        self._keys, self.graph = list(state), Graph()
        self.hyper = {key: Node("input", (), np.dtype(float)) for key in sorted(hyper)}
        self.clock = Node("input", (), np.dtype(np.int64))
        befores = [Node("input", array.shape, array.dtype) for _, array in entries]
        pairs = zip(entries, befores, strict=True)
        self.weights = [before for (path, _), before in pairs if path[0].key == code.weights]
        afters = self.graph.inline(stepped.jaxpr, [*befores, *self.hyper.values(), self.clock])
        starts = self.graph.inline(start.jaxpr, [*self.weights, *self.hyper.values()])
        ends = np.cumsum([leaf.size for leaf in self.weights]).tolist()
        self.leaves = [
            Place(end - leaf.size, end, 0, leaf.size)
            for leaf, end in zip(self.weights, ends, strict=True)
        ]
        self.arrays = [
            Array(variable, before, after, first, leaf)
            for (variable, leaf), before, after, first in zip(
                self._roles(entries), befores, afters, starts, strict=True
            )
        ]
        self.weights_name = next(a.name for a in self.arrays if a.before is self.weights[0])
        self.clocks = self._clocks() if code.has_start else []
        self.live = self._live()
        self.state: dict[str, Kind] = {}
        groups = defaultdict(list)
        for array in self.live:
            if array.before.is_real and array.before.size:
                groups[array.name].append(array)
        for variable, arrays in groups.items():
            self._place(variable, arrays)

    @property
    def names(self) -> set[str]:
        return {*self.hyper, *self.state, *(array.name for array in self.arrays)}

    def pieces(self, variable: str) -> list[tuple[Array, Place | None]]:
        return [(a, place) for a in self.live for owner, place in a.places if owner == variable]

    def pack(
        self, state: Mapping[str, Any], spare: Mapping[str, Any], library: Any = jnp
    ) -> dict[str, Any]:
        """The rule's variables for a state of the code. Spare entries are those of `spare`."""
        values = dict(zip(self.arrays, self.flatten(state), strict=True))
        packed = {}
        for variable, kind in self.state.items():
            pieces = [(place, values[array]) for array, place in self.pieces(variable)]
            if kind is Kind.SCALAR:
                packed[variable] = library.asarray(pieces[0][1], float).reshape(())
            else:
                packed[variable] = assemble(pieces, spare[variable], library)  # type: ignore[arg-type]
        return packed

    def unpack(self, variables: Mapping[str, Any], others: Mapping[Array, Any]) -> dict[str, Any]:
        """The state of the code, with `others` for the arrays that the rule leaves out."""
        values = []
        for array in self.arrays:
            parts = [
                jnp.ravel(variables[v])[slice(place.start, place.stop) if place else ...]
                for v, place in array.places
            ]
            value = jnp.concatenate(parts).reshape(array.before.shape) if parts else others[array]
            values.append(cast(value, array.before))
        return dict(jax.tree.unflatten(self.structure, values))

    def flatten(self, state: Mapping[str, Any]) -> list[Any]:
        """The arrays of a state of the code, in the order of `arrays`."""
        return jax.tree.leaves([state[key] for key in self._keys])

    def as_weights(self, flat: Any) -> Any:
        pairs = zip(self.leaves, self.weights, strict=True)
        arrays = [flat[place.start : place.stop].reshape(leaf.shape) for place, leaf in pairs]
        return jax.tree.unflatten(jax.tree.structure(self.shapes), arrays)

    def _roles(self, entries: Sequence[tuple[Path, Any]]) -> Iterator[tuple[str, int | None]]:
        """Each array's name, and the leaf that it is shaped like."""
        leaves = [path for path, _ in jax.tree.leaves_with_path(self.shapes)]
        longest_first = sorted(enumerate(leaves), key=lambda entry: -len(entry[1]))
        names: dict[Path, str] = {}
        for path, array in entries:
            owners = ((i, rest) for i, leaf in longest_first if (rest := _without(path, leaf)))
            leaf, role = next(owners, (None, path))
            if leaf is not None and array.shape != self.weights[leaf].shape:
                leaf = None
            if role not in names:
                taken, field = [*self.hyper, *names.values()], _field(role)
                is_eta = field in STEP_SIZES and array.ndim == 0 and "eta" not in taken
                names[role] = "eta" if is_eta else fresh_name(field, taken)
            yield names[role], leaf if jnp.issubdtype(array.dtype, jnp.floating) else None

    def _clocks(self) -> list[Array]:
        """The arrays that never depend on the weights, such as counters and random keys."""
        # Beside a leaf of one element, a scalar may only seem to be shaped like it.
        shaped = {a.name for a in self.arrays if a.leaf is not None and a.before.size > 1}
        moving = set(self.weights) | {
            array.before
            for array in self.arrays
            if array.leaf is not None and array.name in shaped and array.after is not array.before
        }
        reads = {array: _inputs([array.start, array.after]) for array in self.arrays}
        while more := {a.before for a in self.arrays if reads[a] & moving} - moving:
            moving |= more
        return [array for array in self.arrays if array.before not in moving]

    def _live(self) -> list[Array]:
        """The arrays that are shaped like weights, and whatever else their updates read."""
        others = [array for array in self.arrays if array not in self.clocks]
        live = [a for a in others if a.leaf is not None or not self.code.has_start]
        while True:
            read = _inputs([array.after for array in live])
            grown = [array for array in others if array in live or array.before in read]
            if len(grown) == len(live):
                return live
            live = grown

    def _place(self, variable: str, arrays: list[Array]) -> None:
        if len({array.leaf for array in arrays} - {None}) == len(arrays):
            self.state[variable] = Kind.VECTOR
            for array in arrays:
                array.places = [(variable, self.leaves[array.leaf or 0])]
        elif sum(array.before.size for array in arrays) == 1:
            self.state[variable], arrays[0].places = Kind.SCALAR, [(variable, None)]
        else:
            self.state[variable], start = Kind.VECTOR, 0
            current = variable
            for array in arrays:
                offset, total = 0, array.before.size
                while offset < total:
                    if start == self.dimension:
                        current, start = fresh_name(variable, self.names), 0
                        self.state[current] = Kind.VECTOR
                    stop = min(self.dimension, start + total - offset)
                    array.places = [*array.places, (current, Place(start, stop, offset, total))]
                    offset, start = offset + stop - start, stop


def assemble(pieces: Sequence[tuple[Place, Any]], spare: Any, library: Any = jnp) -> Any:
    """A vector with each array's part in its place, and `spare` in the other entries.

    An array with one element is repeated.
    """
    parts, position = [], 0
    for place, array in sorted(pieces, key=lambda piece: piece[0]):
        flat = library.broadcast_to(library.ravel(library.asarray(array, float)), (place.total,))
        parts += [spare[position : place.start], flat[place.offset :][: place.stop - place.start]]
        position = place.stop
    return library.concatenate([part for part in (*parts, spare[position:]) if part.size])


def _inputs(roots: Sequence[Node]) -> set[Node]:
    return {source for source in ancestors(roots) if source.op == "input"}


def _outline(state: Any) -> list[tuple[Path, tuple[int, ...]]]:
    return [(path, array.shape) for path, array in jax.tree.leaves_with_path(state)]


def _without(path: Path, leaf: Path) -> Path | None:
    """What comes before the path of a leaf of the weights, if only indices follow that."""
    for end in range(len(path), len(leaf), -1):
        if path[end - len(leaf) : end] == leaf:
            return path[: end - len(leaf)]
        if not isinstance(path[end - 1], jax.tree_util.SequenceKey):
            break
    return None


def _field(path: Path) -> str:
    """The innermost name on a path, such as `mu` in `['v'][0].mu[1]`."""
    labels = (getattr(key, "name", getattr(key, "key", None)) for key in reversed(path))
    return next(label for label in labels if isinstance(label, str))
