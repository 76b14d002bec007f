"""A jaxpr to expressions: arrays become vectors or scalars, and the rest is named as opaque."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive

from pbverify.rules.expr import COMPARISONS, ONE, TWO, ZERO, Expr, as_vector, node, number
from pbverify.tracing import CALLS

MAX_UNROLLED = 50


@dataclass(frozen=True)
class Array:
    expr: Expr
    # The leaf of the weights whose elements this array follows in order. With None, every
    # element equals the scalar `expr`.
    leaf: int | None = None


@dataclass(frozen=True)
class PartialSum:
    """The sum of a vector over some of the leaves. Only adding up all of them gives `sum`."""

    expr: Expr
    leaves: frozenset[int]


@dataclass(frozen=True)
class Opaque:
    """What the notation cannot express. It stops the translation only if the step depends on it."""

    construct: str


Value = Array | PartialSum | Opaque

_VALUE, _GRADIENT = Primitive("objective"), Primitive("gradient")
_VALUE.def_abstract_eval(lambda *leaves: jax.core.ShapedArray((), leaves[0].dtype))
_GRADIENT.def_abstract_eval(lambda *leaves: leaves)
_GRADIENT.multiple_results = True


@jax.custom_jvp
def any_objective(weights: Any) -> Any:
    """Stands for every objective: it can be traced, and differentiated once, but not run."""
    return _VALUE.bind(*jax.tree.leaves(weights))


@any_objective.defjvp
def _directional_derivative(primals: Any, tangents: Any) -> tuple[Any, Any]:
    pairs = zip(_GRADIENT.bind(*jax.tree.leaves(primals)), jax.tree.leaves(tangents), strict=True)
    return any_objective(*primals), sum(jnp.sum(slope * tangent) for slope, tangent in pairs)


def _named(op: str) -> Callable[..., Expr]:
    return lambda *args: node(op, *args)


_SYMBOLS = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "div": "/", "pow": "^"}
_SYMBOLS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_SYMBOLS |= {op: op for op in ("neg", "sqrt", "exp", "log", "tanh", "abs", "sign", "min", "max")}
_ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    **{primitive: _named(op) for primitive, op in _SYMBOLS.items()},
    "square": lambda x: x**TWO,
    "rsqrt": lambda x: ONE / node("sqrt", x),
    "cbrt": lambda x: node("sign", x) * node("abs", x) ** number(Fraction(1, 3)),
    "exp2": lambda x: TWO**x,
    "expm1": lambda x: node("exp", x) - ONE,
    "log1p": lambda x: node("log", ONE + x),
    "logistic": lambda x: ONE / (ONE + node("exp", -x)),
    "sinh": lambda x: (node("exp", x) - node("exp", -x)) / TWO,
    "cosh": lambda x: (node("exp", x) + node("exp", -x)) / TWO,
    "asinh": lambda x: node("log", x + node("sqrt", x**TWO + ONE)),
    "atanh": lambda x: node("log", (ONE + x) / (ONE - x)) / TWO,
    "clamp": lambda low, x, high: node("min", node("max", x, low), high),
}
_LOGIC: dict[str, Callable[..., Expr]] = {
    "and": _named("min"),
    "or": _named("max"),
    "xor": _named("!="),
    "not": lambda x: ONE - x,
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, **COMPARISONS}
# stop_gradient changes what autodiff reports, and not the map whose Jacobian is wanted.
_UNCHANGED = {"copy", "stop_gradient", "real", "conj", "device_put", "name", "sharding_constraint"}
_RESHAPES = {"reshape", "squeeze", "broadcast_in_dim", "slice", "split", "concatenate"}
_CHOICES = {"reduce_max", "reduce_min", "reduce_and", "reduce_or", "transpose", "rev"}
_DESCRIPTIONS = {
    "objective": "the objective's value, where a rule sees only its gradient",
    "while": "a loop whose length depends on values (lax.while_loop)",
    "dot_general": "a matrix product (lax.dot_general)",
    "reduce_max": "the largest element of a vector (lax.reduce_max)",
    "reduce_min": "the smallest element of a vector (lax.reduce_min)",
    "rem": "a remainder (lax.rem)",
    "div": "integer division (lax.div)",
    **dict.fromkeys(
        ("slice", "dynamic_slice", "gather", "scatter", "split", "concatenate", "rev", "iota"),
        "indexing, which treats the elements of a vector differently (lax.{})",
    ),
}
_FINITE_ONLY = "The code tests for NaN or infinity; the rule is its step where neither occurs."
_ABOVE_ALL, _BELOW_ALL = Opaque("the constant inf"), Opaque("the constant -inf")
_PER_LEAF = Opaque("a sum or norm of each leaf by itself")


def constant(value: Any) -> Value:
    """A constant array. A float becomes the shortest decimal that rounds to it."""
    if jnp.issubdtype(jnp.result_type(value), jax.dtypes.prng_key):
        return Opaque("random numbers")
    elements = np.asarray(value).ravel()
    if elements.size == 0 or elements.dtype.kind not in "biuf":
        return Opaque(f"a constant of type {elements.dtype}")
    if not np.isfinite(elements).all():
        return Opaque(f"the constant {', '.join(map(str, np.unique(elements)[:2]))}")
    if (elements != elements[0]).any():
        return Opaque("a constant array whose elements differ")
    return Array(number(Fraction(str(int(elements[0]) if elements.dtype == bool else elements[0]))))


@dataclass
class Interpreter:
    sizes: Sequence[int]  # of the leaves of the weights
    notes: dict[str, None] = field(default_factory=dict)  # an ordered set
    single_precision: bool = False

    def run(self, program: Any, inputs: Sequence[Value]) -> list[Value]:
        jaxpr = getattr(program, "jaxpr", program)
        given = [*map(constant, getattr(program, "consts", ())), *inputs]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(atom: Any) -> Value:
            if hasattr(atom, "val"):  # a literal
                return constant(np.asarray(atom.val, atom.aval.dtype))
            return values[atom]

        for equation in jaxpr.eqns:
            results = self._equation(equation, [read(atom) for atom in equation.invars])
            if not isinstance(results, list):
                results = [results] * len(equation.outvars)
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _equation(self, equation: Any, args: list[Value]) -> Value | list[Value]:
        primitive, params = equation.primitive.name, equation.params
        if not equation.outvars:
            return []
        out = equation.outvars[0].aval
        if primitive in CALLS:
            return self.run(params.get("jaxpr") or params["call_jaxpr"], args)
        if primitive == "cond":
            branches = [self.run(branch, args[1:]) for branch in params["branches"]]
            return [
                self._select(args[0], cases, result.aval.size)
                for result, *cases in zip(equation.outvars, *branches, strict=True)
            ]
        if primitive == "scan":
            return self._unroll(equation, args)
        if primitive == "select_n":
            return self._select(args[0], args[1:], out.size)
        if primitive.startswith(("random_", "threefry")):
            return Opaque("random numbers")
        if primitive in _UNCHANGED:
            return args
        if primitive == "convert_element_type":
            return self._convert(args[0], equation.invars[0].aval.dtype, out.dtype)
        if primitive in ("add", "add_any") and (total := self._add_sums(*args)):
            return total
        if primitive == "reduce_sum" and not params["axes"]:
            return args
        if settled := self._among_finite_numbers(primitive, args):
            return settled
        if obstacle := _obstacle(args):
            return obstacle
        arrays = [arg for arg in args if isinstance(arg, Array)]
        described = _DESCRIPTIONS.get(primitive, "the operation lax.{}").format(primitive)
        return self._operation(equation, arrays) or Opaque(described)

    def _operation(self, equation: Any, args: list[Array]) -> Value | list[Value] | None:
        primitive, params = equation.primitive.name, equation.params
        inputs, out = [atom.aval for atom in equation.invars], equation.outvars[0].aval
        if primitive == "gradient":
            return self._gradient(args, [aval.size for aval in inputs])
        if primitive == "integer_pow":
            return Array(args[0].expr ** number(params["y"]), args[0].leaf)
        if primitive in _LOGIC and out.dtype == bool:
            return self._elementwise(_LOGIC[primitive], args, out.size)
        if primitive == "lt" and args[1] == _largest(inputs[1].dtype):
            return Array(ONE)  # a counter that saturates only past 2^31 steps
        if primitive == "div" and not jnp.issubdtype(out.dtype, jnp.floating):
            return None
        if primitive in _ELEMENTWISE:
            return self._elementwise(_ELEMENTWISE[primitive], args, out.size)
        if primitive == "reduce_sum":
            return self._sum(args[0], inputs[0].size, out.size)
        if primitive == "dot_general":
            (left, right), _ = params["dimension_numbers"]
            if out.size == 1 and inputs[0].shape == inputs[1].shape and left == right:
                product = self._elementwise(operator.mul, args, inputs[0].size)
                return self._sum(product, inputs[0].size, 1)
        if primitive in _RESHAPES | _CHOICES and len(set(args)) == 1 and args[0].leaf is None:
            return args[0]
        if primitive in _RESHAPES and len(args) == 1 and inputs[0].size == out.size:
            permuted = params.get("dimensions") if primitive == "reshape" else None
            order = list(params.get("broadcast_dimensions") or permuted or ())
            return args[0] if order == sorted(order) else None
        return None

    def _among_finite_numbers(self, primitive: str, args: list[Value]) -> Value | None:
        """The result of a guard against NaN or infinity, neither of which a rule has."""
        if primitive in _RESHAPES and set(args) in ({_ABOVE_ALL}, {_BELOW_ALL}):
            return args[0]
        if primitive == "neg" and args[0] in (_ABOVE_ALL, _BELOW_ALL):
            return _BELOW_ALL if args[0] == _ABOVE_ALL else _ABOVE_ALL
        idle = {"min": _ABOVE_ALL, "max": _BELOW_ALL}.get(primitive)
        if idle in args:
            return args[args[0] == idle]
        if primitive not in ("is_finite", "eq", "ne") or not isinstance(args[0], Array):
            return None
        if primitive == "is_finite" or args[1] == args[0]:
            truth = primitive != "ne"
        elif args[1] in (_ABOVE_ALL, _BELOW_ALL):
            truth = primitive == "ne"
        else:
            return None
        if args[0].expr.op != "number":
            self.notes[_FINITE_ONLY] = None
        return Array(ONE if truth else ZERO)

    def _elementwise(self, build: Callable[..., Expr], args: Sequence[Array], size: int) -> Value:
        leaves = {arg.leaf for arg in args if arg.leaf is not None}
        if len(leaves) > 1 or any(self.sizes[leaf] != size for leaf in leaves):
            return Opaque("a matrix built from vectors, such as an outer product")
        expr = build(*(arg.expr for arg in args))
        if expr.op in _ARITHMETIC and all(arg.op == "number" for arg in expr.args):
            expr = number(Fraction(_ARITHMETIC[expr.op](*(arg.value for arg in expr.args))))
        return Array(expr, min(leaves, default=None))

    def _select(self, index: Value, cases: Sequence[Value], size: int) -> Value:
        if isinstance(index, Array) and index.expr.op == "number":
            return cases[min(max(int(index.expr.value), 0), len(cases) - 1)]
        if obstacle := _obstacle([index, *cases]):
            return obstacle
        arrays = [arg for arg in (index, *cases) if isinstance(arg, Array)]

        def choose(which: Expr, chosen: Expr, *others: Expr) -> Expr:
            for position, other in enumerate(others):
                test = which if len(others) == 1 else node(">", which, number(position))
                chosen = node("where", test, other, chosen)
            return chosen

        return self._elementwise(choose, arrays, size)

    def _convert(self, value: Value, old: Any, new: Any) -> Value:
        if old == new or (isinstance(value, Opaque) and jnp.issubdtype(new, jnp.floating)):
            return value
        if isinstance(value, Opaque):  # as a flag or an integer, inf is no longer infinite
            return _obstacle([value]) or value
        if new == np.bool_ and isinstance(value, Array):
            return Array(node("!=", value.expr, ZERO), value.leaf)
        if new in (np.float32, np.float64):
            self.single_precision |= new == np.float32
            return value
        if new in (np.int32, np.int64) and old in (np.bool_, np.int32, np.int64):
            return value
        return Opaque(f"rounding to {new}")

    def _sum(self, value: Value, size: int, results: int) -> Value:
        if not isinstance(value, Array) or size == results:
            return value
        if value.leaf is None:
            return self._elementwise(operator.mul, [Array(number(size // results)), value], results)
        if results > 1:
            return Opaque("a sum along one axis of a matrix")
        return self._summed(as_vector(value.expr), frozenset([value.leaf]))

    def _summed(self, expr: Expr, leaves: frozenset[int]) -> Value:
        if len(leaves) == len(self.sizes):
            return Array(node("sum", expr))
        return PartialSum(expr, leaves)

    def _add_sums(self, left: Value, right: Value) -> Value | None:
        # A sum over leaves starts from 0, and must end as the same expression for any number.
        for zero, other in ((left, right), (right, left)):
            if zero == Array(ZERO) and not (isinstance(other, Array) and other.leaf is not None):
                return other
        if not (isinstance(left, PartialSum) and isinstance(right, PartialSum)):
            return None
        if left.expr is not right.expr or left.leaves & right.leaves:
            return _PER_LEAF
        return self._summed(left.expr, left.leaves | right.leaves)

    def _gradient(self, point: list[Array], sizes: list[int]) -> Value | list[Value]:
        if sizes != list(self.sizes) or any(
            part.expr is not point[0].expr or part.leaf not in (None, leaf)
            for leaf, part in enumerate(point)
        ):
            return Opaque("a gradient at a point that is not shaped like the weights")
        return [Array(node("grad", as_vector(point[0].expr)), leaf) for leaf in range(len(point))]

    def _unroll(self, equation: Any, args: list[Value]) -> Value | list[Value]:
        params = equation.params
        # JAX's releases count the arguments differently. In all, a stack has one axis more.
        body = getattr(params["jaxpr"], "jaxpr", params["jaxpr"])
        carried = _same_ranks(equation.outvars, body.outvars)
        fixed = _same_ranks(equation.invars, body.invars) - carried
        if params["length"] > MAX_UNROLLED or len(args) > fixed + carried:
            return Opaque(f"a loop over an array or of over {MAX_UNROLLED} turns (lax.scan)")
        carry = args[fixed:]
        for _ in range(params["length"]):
            carry = self.run(params["jaxpr"], args[:fixed] + carry)[:carried]
        stacked = Opaque("the stacked results of a loop (lax.scan)")
        return [*carry, *[stacked] * (len(equation.outvars) - carried)]


def _same_ranks(outer: Sequence[Any], inner: Sequence[Any]) -> int:
    return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))


def _obstacle(args: Sequence[Value]) -> Opaque | None:
    other = next((arg for arg in args if not isinstance(arg, Array)), None)
    if other in (_ABOVE_ALL, _BELOW_ALL):  # only the constants themselves may drop out of a min
        return Opaque("a value computed from inf")
    return _PER_LEAF if isinstance(other, PartialSum) else other


def _largest(dtype: Any) -> Value | None:
    return constant(np.iinfo(dtype).max) if dtype in (np.int32, np.int64) else None
