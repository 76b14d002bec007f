"""A rule's expressions in plain NumPy, for checks too small to be worth compiling."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pbverify.rules.expr import COMPARISONS, Expr, fold

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power},
    **{"neg": np.negative, "min": np.minimum, "max": np.maximum},
    **{"@": np.matmul, "inv": np.linalg.inv},
    **{op: getattr(np, op) for op in ("sqrt", "exp", "log", "tanh", "abs", "sign", "where", "sum")},
    **COMPARISONS,
}


def evaluate(
    expr: Expr, values: Mapping[str, Any], gradient: Callable[[Any], Any] | None = None
) -> Any:
    """`values` holds every name in `expr`, and `d`."""
    operations = {**_OPERATIONS, "fill": lambda x: np.full(values["d"], x)}
    if gradient:
        operations["grad"] = gradient

    def combine(part: Expr, args: list[Any]) -> Any:
        if args:
            return np.asarray(operations[part.op](*args), float)
        return np.asarray(values[part.value] if part.op == "name" else part.value, float)

    with np.errstate(all="ignore"):
        return fold(expr, combine)
