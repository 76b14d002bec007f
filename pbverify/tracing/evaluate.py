"""A rule's expressions in plain NumPy, for checks too small to be worth compiling."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from pbverify.rules.expr import COMPARISONS, Expr, fold
from pbverify.rules.functions import FUNCTIONS

_NAMES = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "^": "power"}
_NAMES |= {"neg": "negative", "min": "minimum", "max": "maximum", "@": "matmul"}


def evaluate(
    expr: Expr,
    values: Mapping[str, Any],
    gradient: Callable[[Any], Any] | None = None,
    library: Any = np,
) -> Any:
    """`values` holds `d`, every name in `expr`, and any function that it calls.

    `hess` takes a point and a direction. With `jax.numpy` as the library, this can be traced.
    """
    calls = {**values, "grad": gradient}
    done: dict[Expr, Any] = {}

    def operate(part: Expr, args: list[Any]) -> Any:
        match part.op:
            case "name":
                return values[part.value]
            case "number" | "pi":
                return np.pi if part.value is None else float(part.value)
            case "fill":
                return library.full(values["d"], args[0])
            case "inv":
                return library.linalg.inv(*args)
            case "floor" if part.args[0].op == "/":  # a compiler may round k/49 below 1 at k = 49
                return library.floor_divide(*(done[side] for side in part.args[0].args))
            case "hess":  # it is applied to a vector where it is used, and never formed
                return args[0]
            case "@" if part.args[0].op == "hess":
                return calls["hess"](*args)
            case "function" | "objective" | "grad":
                return calls[part.value or part.op](*args)
            case op if op in FUNCTIONS:
                return FUNCTIONS[op].evaluate("jax" if library is jnp else "numpy", *args)
        return (COMPARISONS.get(part.op) or getattr(library, _NAMES.get(part.op, part.op)))(*args)

    with np.errstate(all="ignore"):
        return fold(expr, lambda part, args: library.asarray(operate(part, args), float), done)
