"""What SymPy's symbols bring to a statement: their signs, and the size of a matrix."""

from collections.abc import Iterable, Mapping
from typing import Any

from pbverify.errors import InputError
from pbverify.inequalities.arrays import Shape
from pbverify.rules.from_sympy import notation_of, symbol_name

_SIZED = ("MatrixSymbol", "Identity", "ZeroMatrix")


def size_of(objects: Iterable[Any], shapes: Mapping[str, Shape]) -> Any:
    """The one size that all the matrices and vectors have, or None if there are none."""
    leaves = {leaf for part in objects for leaf in _leaves(part)}
    for leaf in sorted(leaves, key=str):
        _check_declared(leaf, shapes)
    if len(sizes := sorted({leaf.shape[0] for leaf in leaves}, key=str)) > 1:
        raise InputError(
            f"there are matrices of sizes {sizes[0]} and {sizes[1]}, but a statement has one "
            "dimension. Give them one size."
        )
    return sizes[0] if sizes else None


def with_dimension(
    conditions: list[str], size: Any, scalars: set[str], shapes: Mapping[str, Shape]
) -> list[str]:
    """The symbols' conditions, with the size tied to the dimension."""
    if not shapes:
        return conditions
    d = "dim" if "d" in shapes else "d"
    text = d if size is None else notation_of(size)
    if text != d and d in scalars:
        raise InputError(
            f"{d} could be the dimension, which is {text} here, or another number. Write {text} "
            f"for the dimension, or give the symbol {d} another name."
        )
    if "I" in scalars and "matrix" in shapes.values():
        raise InputError("I is the identity. Give the symbol I another name.")
    # True of every dimension, and a floor would only be in the prover's way.
    evident = {f"{text} > 0", f"{text} >= 0", f"{text} != 0", f"{text} == floor({text})"}
    tie = f"{text} == {d}" if text.isidentifier() else f"{d} == {text}"
    return [tie] * (text != d) + [c for c in conditions if c not in evident]


def _leaves(value: Any) -> list[Any]:
    if type(value).__name__ in _SIZED:
        return [value]
    return [leaf for arg in value.args for leaf in _leaves(arg)]


def _check_declared(leaf: Any, shapes: Mapping[str, Shape]) -> None:
    rows, columns = leaf.shape
    if type(leaf).__name__ != "MatrixSymbol":
        return
    name = symbol_name(leaf)
    fits = {"matrix": rows == columns, "vector": columns == 1}
    if not fits.get(shapes.get(name, "")):
        raise InputError(
            f"{name} is {rows} by {columns}. Among the conditions, declare a square matrix as "
            f'"symmetric {name}" and a column as "vector {name}". No other can be used.'
        )
