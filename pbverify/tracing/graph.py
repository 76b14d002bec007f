"""A jaxpr as one graph of arrays, with calls, branches and short loops written out.

Any part of the graph can be run again, which is how an unknown function keeps its real code.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pbverify.tracing import CALLS

MAX_UNROLLED = 50
RESHAPES = {"reshape", "squeeze", "broadcast_in_dim", "slice", "split", "concatenate", "stack"}
# Each element of the result is some element of an input.
SELECTIONS = RESHAPES | {"reduce_max", "reduce_min", "reduce_and", "reduce_or", "transpose", "rev"}
# stop_gradient changes what autodiff reports, and not the map whose Jacobian is wanted.
_UNCHANGED = {"copy", "stop_gradient", "device_put", "name", "sharding_constraint"}
_TESTS: dict[str, Any] = {
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "eq": np.equal,
}
_TESTS |= {"ne": np.not_equal, "lt": np.less, "le": np.less_equal}
_TESTS |= {"gt": np.greater, "ge": np.greater_equal}
_EXACT_ON_WHOLE_NUMBERS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "convert_element_type": np.asarray,
}


@dataclass(eq=False, repr=False)
class Node:
    """An array: an "input", a "constant", or a result of the JAX primitive that `op` names."""

    op: str
    shape: tuple[int, ...]
    dtype: Any
    inputs: tuple["Node", ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    compute: Callable[..., Any] | None = None  # from the values of `inputs`
    index: int = 0  # among the results of its operation
    fill: Any = None  # of a constant whose elements are all equal

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def is_real(self) -> bool:
        return bool(jnp.issubdtype(self.dtype, jnp.floating))

    @property
    def is_not_finite(self) -> bool:
        return self.fill is not None and not np.isfinite(self.fill)


def ancestors(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Each node once, after its inputs. The inputs of a node that meets `stop` are not visited."""
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        current, expanded = stack.pop()
        if expanded:
            yield current
        elif current not in seen:
            seen.add(current)
            stack.append((current, True))
            if not (stop and stop(current)):
                stack.extend((source, False) for source in reversed(current.inputs))


def run(roots: Sequence[Node], given: Mapping[Node, Any]) -> list[Any]:
    """The values of `roots`, computed by the code's own operations from the values given."""
    values = {}
    for current in ancestors(roots, given.__contains__):
        if current in given:
            values[current] = cast(given[current], current)
        else:
            assert current.compute is not None
            values[current] = current.compute(*(values[source] for source in current.inputs))
    return [values[root] for root in roots]


def cast(value: Any, like: Node) -> Any:
    if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
        return value
    value = jnp.asarray(value)
    if not like.is_real and jnp.issubdtype(value.dtype, jnp.floating):
        value = jnp.round(value)
    return jnp.broadcast_to(value.astype(like.dtype), like.shape)


def mentions(params: Mapping[str, Any], primitives: Collection[str]) -> bool:
    """Whether the body of a loop with these parameters has one of `primitives` inside."""
    bodies = (getattr(part, "jaxpr", part) for part in jax.tree.leaves(list(params.values())))
    return any(
        equation.primitive.name in primitives or mentions(equation.params, primitives)
        for body in bodies
        for equation in getattr(body, "eqns", ())
    )


class Graph:
    """Builds nodes. The same operation on the same inputs is one node."""

    def __init__(self) -> None:
        self._made: dict[tuple[Any, ...], Node] = {}
        self.drops_guards = False  # whether a test for NaN or infinity was taken to find none

    def inline(self, program: Any, inputs: Sequence[Node]) -> list[Node]:
        jaxpr = getattr(program, "jaxpr", program)
        given = [*map(self.constant, getattr(program, "consts", ())), *inputs]
        nodes = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(atom: Any) -> Node:
            if hasattr(atom, "val"):  # a literal
                return self.constant(np.asarray(atom.val, atom.aval.dtype))
            return nodes[atom]

        for equation in jaxpr.eqns:
            if equation.outvars:
                results = self._equation(equation, [read(atom) for atom in equation.invars])
                nodes.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def constant(self, value: Any) -> Node:
        if not jnp.issubdtype(jnp.result_type(value), jax.dtypes.prng_key):
            value = np.asarray(value)
            if value.size and value.dtype.kind in "biuf" and len(np.unique(value)) == 1:
                return self._filled(value.flat[0], value)
        return Node("constant", value.shape, value.dtype, compute=lambda: value)

    def _filled(self, fill: Any, like: Any) -> Node:
        shape, fill = like.shape, np.asarray(fill).astype(like.dtype)[()]
        made = Node("constant", shape, like.dtype, compute=lambda: jnp.full(shape, fill), fill=fill)
        return self._made.setdefault((shape, like.dtype, repr(fill)), made)

    def _equation(self, equation: Any, args: list[Node]) -> list[Node]:
        primitive, params = equation.primitive, equation.params
        results = [variable.aval for variable in equation.outvars]
        if primitive.name in CALLS:
            return self.inline(params.get("jaxpr") or params["call_jaxpr"], args)
        if primitive.name in _UNCHANGED or (primitive.name == "reduce_sum" and not params["axes"]):
            return args
        if primitive.name == "convert_element_type" and args[0].dtype == results[0].dtype:
            return args
        if primitive.name == "cond":
            branches = [self.inline(branch, args[1:]) for branch in params["branches"]]
            return [
                self._node(jax.lax.select_n_p, [args[0], *cases], {}, like)
                for like, *cases in zip(results, *branches, strict=True)
            ]
        whole = [self._node(primitive, args, params, like, i) for i, like in enumerate(results)]
        return self._unroll(equation, args, whole) if primitive.name == "scan" else whole

    def _node(
        self, primitive: Any, args: list[Node], params: Mapping[str, Any], like: Any, index: int = 0
    ) -> Node:
        if settled := self._settled(primitive.name, args, like):
            return settled

        def compute(*values: Any) -> Any:
            result = primitive.bind(*values, **params)
            return result[index] if primitive.multiple_results else result

        made = Node(primitive.name, like.shape, like.dtype, tuple(args), params, compute, index)
        return self._made.setdefault((primitive, *args, *params.items(), index), made)

    def _settled(self, op: str, args: list[Node], like: Any) -> Node | None:
        """The result, where constants decide it or the operation guards against NaN or infinity."""
        if op == "select_n":
            if args[0].fill is not None:
                return args[1 + min(max(int(args[0].fill), 0), len(args) - 2)]
            return args[1] if len(set(args[1:])) == 1 else None
        if args and all(arg.fill is not None for arg in args):
            fills = [arg.fill for arg in args]
            if op in SELECTIONS and len(set(args)) == 1:
                return self._filled(fills[0], like)
            if op in _TESTS and like.dtype == bool:
                return self._filled(_TESTS[op](*fills), like)
            if op in _EXACT_ON_WHOLE_NUMBERS and all(float(x).is_integer() for x in fills):
                return self._filled(_EXACT_ON_WHOLE_NUMBERS[op](*fills), like)
            if op == "neg" and args[0].is_not_finite:
                return self._filled(-fills[0], like)
            keeps_infinity = args[0].is_not_finite and jnp.issubdtype(like.dtype, jnp.floating)
            if op == "convert_element_type" and (keeps_infinity or like.dtype == bool):
                return self._filled(fills[0], like)
            return None
        for idle, other in zip(args, reversed(args), strict=True):
            if idle.fill == {"min": np.inf, "max": -np.inf}.get(op, np.nan):
                return other if other.shape == like.shape else None
        if op == "lt" and args[1].dtype in (np.int32, np.int64):
            saturates = args[1].fill == np.iinfo(args[1].dtype).max  # a counter, past 2^31 steps
            return self._filled(True, like) if saturates else None
        if op == "is_finite" or (op in ("eq", "ne") and args[0] is args[1]):
            truth = op != "ne"
        elif op in ("eq", "ne") and args[1].is_not_finite:
            truth = op == "ne"
        else:
            return None
        if any(source.is_not_finite for source in ancestors(args[:1])):
            return None  # the code makes an infinity of its own, so the test may find one
        self.drops_guards |= args[0].is_real
        return self._filled(truth, like)

    def _unroll(self, equation: Any, args: list[Node], whole: list[Node]) -> list[Node]:
        params = equation.params
        # JAX's releases count the arguments differently. In all, a stack has one axis more.
        body = getattr(params["jaxpr"], "jaxpr", params["jaxpr"])
        carried = _same_ranks(equation.outvars, body.outvars)
        fixed = _same_ranks(equation.invars, body.invars) - carried
        if params["length"] > MAX_UNROLLED or len(args) > fixed + carried:
            return whole
        carry = args[fixed:]
        for _ in range(params["length"]):
            carry = self.inline(params["jaxpr"], args[:fixed] + carry)[:carried]
        return [*carry, *whole[carried:]]


def _same_ranks(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))
