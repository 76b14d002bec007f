"""Which JAX operations act element by element, and how the notation writes each."""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from pbverify.rules.expr import ONE, PI, TWO, ZERO, Expr, node, number, remainder
from pbverify.rules.functions import FUNCTIONS
from pbverify.tracing.graph import RESHAPES, Node

Build = Callable[..., Expr]
EXACT = (np.float32, np.float64, np.int32, np.int64, np.bool_)  # taken to hold numbers exactly


def _named(op: str) -> Build:
    return lambda *args: node(op, *args)


def _truncated(x: Expr) -> Expr:
    """Rounded towards zero, as XLA divides integers."""
    return node("where", node(">=", x, ZERO), node("floor", x), -node("floor", -x))


def _remainder(a: Expr, b: Expr) -> Expr:
    """XLA's, which has the sign of `a`."""
    size = node("abs", b)
    return node("where", node(">=", a, ZERO), remainder(a, size), -remainder(-a, size))


def _select(which: Expr, chosen: Expr, *others: Expr) -> Expr:
    for position, other in enumerate(others):
        test = which if len(others) == 1 else node(">", which, number(position))
        chosen = node("where", test, other, chosen)
    return chosen


_SYMBOLS = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "div": "/", "pow": "^"}
_SYMBOLS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_SYMBOLS |= {"logistic": "sigmoid"} | {op: op for op in ("neg", "min", "max", *FUNCTIONS)}
_ARITHMETIC: dict[str, Build] = {
    **{primitive: _named(op) for primitive, op in _SYMBOLS.items()},
    **dict.fromkeys(("real", "conj"), lambda x: x),
    "square": lambda x: x**TWO,
    "one_minus_square": lambda x: ONE - x**TWO,
    "rsqrt": lambda x: ONE / node("sqrt", x),
    "cbrt": lambda x: node("sign", x) * node("abs", x) ** number(Fraction(1, 3)),
    "exp2": lambda x: TWO**x,
    "erfc": lambda x: ONE - node("erf", x),
    "acos": lambda x: TWO * node("atan", ONE) - node("asin", x),
    "ceil": lambda x: -node("floor", -x),
    "rem": _remainder,
    "clamp": lambda low, x, high: node("min", node("max", x, low), high),
    "select_n": _select,
}
_LOGIC: dict[str, Build] = {
    "and": _named("min"),
    "or": _named("max"),
    "xor": _named("!="),
    "not": lambda x: ONE - x,
}


def elementwise(array: Node) -> Build | None:
    """How each element follows from the same element of each input, where the notation can say.

    An input with one element is repeated. A change of shape that keeps the order is no change.
    """
    op, inputs = array.op, array.inputs
    if not inputs or any(part.dtype not in EXACT for part in (array, *inputs)):
        return None
    if any(source.size not in (1, array.size) or source.is_not_finite for source in inputs):
        return None
    if op == "convert_element_type":
        if array.dtype == bool:
            return lambda x: node("!=", x, ZERO)
        return _truncated if inputs[0].is_real and not array.is_real else lambda x: x
    if op in (*RESHAPES, "transpose") and len(inputs) == 1:
        return (lambda x: x) if _keeps_order(array) else None
    if op == "integer_pow":
        return lambda x: x ** number(array.params["y"])
    if op == "div" and not array.is_real:
        return lambda a, b: _truncated(a / b)
    return _LOGIC.get(op) if op in _LOGIC and array.dtype == bool else _ARITHMETIC.get(op)


def summands(array: Node) -> tuple[Node, ...]:
    """If `array` adds up all the elements of one array, or of a product of two, those arrays."""
    inputs = array.inputs
    if array.size != 1 or any(part.dtype not in EXACT for part in (array, *inputs)):
        return ()
    if array.op == "dot_general":
        (left, right), _ = array.params["dimension_numbers"]
        return inputs if inputs[0].shape == inputs[1].shape and left == right else ()
    return inputs if array.op == "reduce_sum" else ()


def literal(array: Node) -> Expr:
    """A constant. A float becomes the shortest decimal that rounds to it."""
    if array.is_real and abs(array.fill) == array.dtype.type(np.pi):
        return PI if array.fill > 0 else -PI
    return number(Fraction(str(int(array.fill) if array.dtype == bool else array.fill)))


def _keeps_order(array: Node) -> bool:
    source, params = array.inputs[0], array.params
    if array.op == "broadcast_in_dim":
        order = list(params["broadcast_dimensions"])
    else:
        moved = params.get("permutation") or (array.op == "reshape" and params.get("dimensions"))
        order = [axis for axis in moved or () if source.shape[axis] > 1]
    return order == sorted(order)
