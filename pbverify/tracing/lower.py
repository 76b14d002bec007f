"""A graph of arrays to expressions. What the notation cannot write becomes an unknown function.

`Lowering.at(array, place)` is a vector expression whose entries in that place are the array's
elements, or a scalar expression if the elements are all equal. Its other entries mean nothing.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import mul
from typing import Any

import jax.numpy as jnp
import numpy as np

from pbverify.rules.expr import ONE, TWO, Expr, Kind, as_vector, name, node, number
from pbverify.tracing.code import Untranslatable, fresh_name
from pbverify.tracing.graph import SELECTIONS, Node, ancestors, mentions, run
from pbverify.tracing.layout import Layout, Place, assemble
from pbverify.tracing.objective import OBJECTIVE_PRIMITIVES
from pbverify.tracing.operations import elementwise, literal, summands

Home = tuple[Place, ...]  # where an array lies: in several places only if it needs several vectors
REPLAYED = "the state "  # how the operation of a clock that has no closed form is named
_FIRST_ENTRY = Place(0, 1, 0, 1)


@dataclass(frozen=True)
class Facts:
    home: Home = ()
    is_uniform: bool = False  # one scalar expression gives every element
    is_plain: bool = False  # an element-wise function of state, new state and gradients
    is_odd: bool = False  # it cannot be written without an unknown function
    sources: frozenset[Node] = frozenset()  # the plain arrays that it is computed from
    # If it adds up whole leaves, the factors that it multiplies in each.
    terms: Mapping[Home, tuple[Node, ...]] | None = None


@dataclass(eq=False)
class OpaqueCode:
    """The real code of an unknown function, which is 0 outside the places that it has code for."""

    name: str
    dimension: int
    # The array for each place, and for each of that array's sources, where the arguments hold it.
    pieces: dict[Place, tuple[Node, dict[Node, list[tuple[int, Place | None]]]]] = field(
        default_factory=dict
    )

    def __call__(self, *vectors: Any) -> Any:
        results = []
        for place, (array, sources) in self.pieces.items():
            given = {}
            for source, parts in sources.items():
                found = [vectors[i][slice(p.start, p.stop) if p else slice(1)] for i, p in parts]
                given[source] = jnp.concatenate(found).reshape(source.shape if parts[0][1] else ())
            results.append((place, run([array], given)[0]))
        return assemble(results, jnp.zeros(self.dimension))

    def can_hold(self, array: Node, place: Place) -> bool:
        return all(
            (other == place and held is array)
            or other.stop <= place.start
            or place.stop <= other.start
            for other, (held, _) in self.pieces.items()
        )

    @property
    def operations(self) -> list[str]:
        """The names of the JAX operations that it stands for."""
        odd = (
            part.op
            for array, sources in self.pieces.values()
            for part in ancestors([array], sources.__contains__)
            if part.inputs and part not in sources and not elementwise(part)
        )
        return list(dict.fromkeys(odd))


class Lowering:
    def __init__(self, layout: Layout, scalars: Mapping[Node, Expr]) -> None:
        """`scalars` says what the hyperparameters and the clocks stand for."""
        self.layout = layout
        self.unknowns: list[OpaqueCode] = []
        self.masks: dict[str, np.ndarray] = {}
        self.is_alike = True  # whether every leaf is given the same expressions
        self._shared: dict[tuple[Any, ...], list[OpaqueCode]] = defaultdict(list)
        self._done: dict[tuple[Node, Place | None], Expr] = {}
        self._updates: dict[str, Expr | None] = {}  # None while it is being written
        self._facts: dict[Node, Facts] = {}
        # The new state. Whatever reads it does so by its variable, so that the algebra sees this.
        self._results: dict[Node, dict[Place | None, str]] = {}
        for source, expr in scalars.items():
            self._facts[source], self._done[source, None] = _plain(source, ()), expr
        for array in layout.live:
            self._facts[array.before] = _plain(array.before, tuple(p for _, p in array.places if p))
            for variable, place in array.places:
                self._done[array.before, place] = name(variable, layout.state[variable])
            if array.after.inputs:
                self._results.setdefault(array.after, {place: v for v, place in array.places})

    def update(self, variable: str) -> Expr:
        if known := self._updates.get(variable):
            return known
        self._updates[variable] = None
        pieces = [(p, self._own(array.after, p)) for array, p in self.layout.pieces(variable)]
        joined = self._join(pieces, spare=name(variable, self.layout.state[variable]))
        self._updates[variable] = joined
        return joined

    def start(self, variable: str) -> Expr:
        return self._join([(p, self._own(a.start, p)) for a, p in self.layout.pieces(variable)])

    def at(self, array: Node, place: Place | None) -> Expr:
        if not self._is_result(array):
            return self._own(array, place)
        owners = self._results[array]
        variable = owners.get(None) or owners.get(place)
        if variable is None:
            return self._unknown(array, place, [array])
        is_open = self._updates.get(variable, True) is None
        return self._own(array, place) if is_open else self.update(variable)

    def _own(self, array: Node, place: Place | None) -> Expr:
        """The array, by its own operation."""

        def is_leaf(part: Node) -> bool:
            return (part is not array and self._is_result(part)) or not self._splits(part, place)

        if (array, place) not in self._done:
            for part in ancestors([array], is_leaf):  # from the leaves up, to keep the stack short
                if (part, place) not in self._done and (part is array or not self._is_result(part)):
                    self._done[part, place] = self._write(part, place)
        return self._done[array, place]

    def _write(self, array: Node, place: Place | None) -> Expr:
        facts, leaves = self._own_facts(array), self.layout.leaves
        if facts.is_uniform and place:
            return self._own(array, None)
        if facts.is_uniform and not array.inputs:
            return literal(array)
        if self._splits(array, place) and (build := elementwise(array)):
            return build(*(self.at(source, place) for source in array.inputs))
        if array.op == "objective":
            return node("objective", self._vector(array.inputs))
        if array.op in OBJECTIVE_PRIMITIVES and place in facts.home:
            point, direction = array.inputs[: len(leaves)], array.inputs[len(leaves) :]
            if not direction:
                return node("grad", self._vector(point))
            return node("hess", self._vector(point)) @ self._vector(direction)
        if facts.is_uniform and facts.terms:
            products = [
                (leaf, reduce(mul, (self.at(factor, leaf) for factor in facts.terms[leaf,])))
                for leaf in leaves
            ]
            return node("sum", as_vector(self._join(products)))
        if facts.is_uniform and (factors := summands(array)):
            return reduce(
                mul, (self.at(factor, None) for factor in factors), number(factors[0].size)
            )
        if facts.is_uniform and array.op in SELECTIONS:
            return self.at(array.inputs[0], None)
        return self._unknown(array, place, [array] if facts.is_plain else self._sources(array))

    def _splits(self, array: Node, place: Place | None) -> bool:
        """Whether the array is written as an element-wise operation on its inputs."""
        facts = self._own_facts(array)
        if not elementwise(array) or (facts.is_uniform and facts.terms):
            return False
        if facts.is_uniform:
            return place is None
        if array.size != (place.total if place else 1):
            return False
        if any(self._seen(x).is_odd and x.dtype.kind in "iu" for x in array.inputs):
            return False  # a function with whole numbers for values is not one that may be any
        # One unknown function is simpler than a sum of several in the same arguments.
        varying = [self._seen(source) for source in array.inputs]
        varying = [seen for seen in varying if not seen.is_uniform]
        vectors = {source for source in facts.sources if not self._seen(source).is_uniform}
        absorbs = len(varying) > 1 and any(x.is_odd and vectors <= x.sources for x in varying)
        return not absorbs or array in self._results

    def _unknown(self, array: Node, place: Place | None, sources: Sequence[Node]) -> Expr:
        arguments: dict[Expr, int] = {}
        located: dict[Node, list[tuple[int, Place | None]]] = {}
        for source in sources or [self.layout.clock]:  # a constant array is a function of k
            places: Sequence[Place | None] = self._seen(source).home or [None]
            found = [(as_vector(self.at(source, where)), where) for where in places]
            located[source] = [(arguments.setdefault(x, len(arguments)), p) for x, p in found]
        # Leaves that are treated alike share a function, each with its own code.
        alike = self._shared[array.op, place is None, *arguments]
        target = place or _FIRST_ENTRY
        unknown = next((known for known in alike if known.can_hold(array, target)), None)
        if unknown is None:
            unknown = OpaqueCode(self._fresh("F"), self.layout.dimension)
            alike.append(unknown)
            self.unknowns.append(unknown)
        unknown.pieces[target] = array, located
        call = node("function", *arguments, value=unknown.name)
        value = call if place else node("sum", call)
        return _above_half(value) if array.dtype == bool else value

    def _sources(self, array: Node) -> list[Node]:
        def is_plain(part: Node) -> bool:
            return self._seen(part).is_plain

        def follows(source: Node) -> bool:
            """Whether it is computed from the other sources alone, as a square is."""
            others = set(found) - {source}
            parts = ancestors([source], lambda part: part in others or not is_derived(part))
            return all(p in others or is_derived(p) or not is_plain(p) for p in parts)

        def is_derived(part: Node) -> bool:
            return bool(elementwise(part)) and not self._is_result(part)

        found = [part for part in ancestors(array.inputs, is_plain) if is_plain(part)]
        return [source for source in found if not follows(source)]

    def _vector(self, arrays: Sequence[Node]) -> Expr:
        pairs = zip(arrays, self.layout.leaves, strict=True)
        return as_vector(self._join([(leaf, self.at(array, leaf)) for array, leaf in pairs]))

    def _join(self, pieces: Sequence[tuple[Place | None, Expr]], spare: Expr | None = None) -> Expr:
        """One vector that is each piece in its place, and `spare`, if given, elsewhere."""
        groups: dict[Expr, list[Place]] = {}
        for place, expr in pieces:
            groups.setdefault(expr, []).append(place or Place(0, self.layout.dimension, 0, 1))
        self.is_alike &= len(groups) == 1
        filled = sum(place.stop - place.start for places in groups.values() for place in places)
        joined = spare if spare and filled < self.layout.dimension else groups.popitem()[0]
        for expr, places in groups.items():
            mask = np.zeros(self.layout.dimension)
            for place in places:
                mask[place.start : place.stop] = 1
            joined = self._choose(mask, expr, joined)
        return joined

    def _choose(self, mask: np.ndarray, inside: Expr, outside: Expr) -> Expr:
        for key, known in self.masks.items():
            if (known == mask).all() or (known != mask).all():
                sides = (inside, outside) if known[0] == mask[0] else (outside, inside)
                return node("where", _above_half(name(key, Kind.VECTOR)), *sides)
        self.masks[self._fresh("part")] = mask
        return self._choose(mask, inside, outside)

    def _fresh(self, wanted: str) -> str:
        taken = [*self.layout.names, *self.masks, *(unknown.name for unknown in self.unknowns)]
        return fresh_name(wanted, taken)

    def _is_result(self, array: Node) -> bool:
        owners = self._results.get(array, {})
        return None in owners or (bool(owners) and not self._own_facts(array).is_uniform)

    def _seen(self, array: Node) -> Facts:
        """What the operations that read the array know of it."""
        if self._is_result(array):
            return _plain(array, tuple(place for place in self._results[array] if place))
        return self._own_facts(array)

    def _own_facts(self, array: Node) -> Facts:
        if array not in self._facts:
            for part in ancestors([array], self._facts.__contains__):
                if part not in self._facts:
                    self._facts[part] = self._classify(part)
        return self._facts[array]

    def _classify(self, array: Node) -> Facts:
        inputs, leaves = [self._seen(source) for source in array.inputs], self.layout.leaves
        if array.op in OBJECTIVE_PRIMITIVES:
            sizes = [leaf.total for leaf in leaves] * (1 + (array.op == "hessian_product"))
            if [source.size for source in array.inputs] != sizes:
                raise Untranslatable("the objective at a point that is not shaped like the weights")
            return _plain(array, () if array.op == "objective" else (leaves[array.index],))
        if mentions(array.params, OBJECTIVE_PRIMITIVES):
            raise Untranslatable(
                "the objective inside a loop over an array, or one of great or varying length"
            )
        if not inputs:
            is_number = array.fill is not None and not array.is_not_finite
            return Facts(is_uniform=is_number, is_odd=not is_number)
        sources = frozenset().union(*(facts.sources for facts in inputs))
        largest = max(source.size for source in array.inputs)
        home = next((f.home for f in inputs if f.home and f.home[0].total == largest), ())
        terms = self._terms(array, home)
        if terms and set(terms) == {(leaf,) for leaf in leaves}:
            return Facts(is_uniform=True, sources=sources, terms=terms)
        is_uniform = all(facts.is_uniform for facts in inputs)
        if not elementwise(array):
            picks = array.op in SELECTIONS and len(set(array.inputs)) == 1
            is_clock = array.op.startswith(REPLAYED) and array.size == 1 and array.is_real
            is_uniform = is_uniform and (picks or is_clock or bool(summands(array)))
            return Facts((), is_uniform, False, not is_uniform, sources, terms)
        if home and home[0].total != array.size:
            home = ()
        fits = all(facts.is_uniform or (home and facts.home == home) for facts in inputs)
        if fits and sources and all(f.is_plain or (f.is_uniform and not f.sources) for f in inputs):
            return _plain(array, home)
        is_odd = not fits or any(facts.is_odd for facts in inputs)
        return Facts(home, is_uniform, False, is_odd, sources, terms)

    def _terms(self, array: Node, home: Home) -> Mapping[Home, tuple[Node, ...]] | None:
        if factors := summands(array):
            return {home: factors} if home else None
        if array.op not in ("add", "add_any") or array.size != 1 or not elementwise(array):
            return None
        terms: dict[Home, tuple[Node, ...]] = {}
        for source in array.inputs:
            seen = self._seen(source)
            if source.fill == 0:  # where a sum over the leaves starts
                continue
            own = seen.terms or ({seen.home: (source,)} if seen.home else {})
            if not own or own.keys() & terms.keys():
                return None
            terms |= own
        return terms or None


def _above_half(flag: Expr) -> Expr:
    """A test of a value that is 0 or 1. A proof may leave out the point where a test switches."""
    return node(">", flag, ONE / TWO)


def _plain(array: Node, home: Home) -> Facts:
    return Facts(home, is_uniform=not home, is_plain=True, sources=frozenset([array]))
