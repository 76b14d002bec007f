"""The shapes that `params` gives the weights, and formulas at those shapes."""

import math
import re
from dataclasses import replace
from numbers import Integral
from typing import Any

import jax
import numpy as np

from pbverify.errors import InputError
from pbverify.rules.expr import (
    DIMENSION,
    MINUS_INFINITY,
    UNKNOWNS,
    ZERO,
    Expr,
    Kind,
    fold,
    name,
    nodes,
    number,
    substitute,
    with_args,
)
from pbverify.rules.rule import Origin, Rule
from pbverify.tracing.simplify import simplify

Shapes = Any  # a pytree of jax.ShapeDtypeStruct
_MOST_LISTED = 8
_FORM = (
    "Give the weights, as in params={'w': np.zeros((2, 3))}, or their shapes, as in 'w=2x3,b=3'."
)


def as_shapes(params: Any) -> Shapes:
    """From a pytree of arrays, tensors or shapes, a torch module, or text such as w=2x3,b=3."""
    if isinstance(params, str):
        params = _parse(params)
    elif hasattr(params, "named_parameters"):
        params = {key: x for key, x in params.named_parameters() if x.requires_grad}
    elif all(hasattr(params, half) for half in ("fast", "slow")):  # optax.LookaheadParams
        params = params.fast

    def is_shape(part: Any) -> bool:
        listed = type(part) in (tuple, list) and len(part) > 0
        return listed and all(isinstance(length, Integral) for length in part)

    def abstract(leaf: Any) -> jax.ShapeDtypeStruct:
        shape = leaf if is_shape(leaf) else () if isinstance(leaf, float) else None
        shape = getattr(leaf, "shape", shape)
        if shape is None or min(shape, default=1) < 1:
            raise InputError(f"params holds {leaf!r}, which is not an array of weights. {_FORM}")
        if "complex" in str(getattr(leaf, "dtype", "")):
            raise InputError("params holds complex numbers, and only real weights are supported.")
        return jax.ShapeDtypeStruct(tuple(map(int, shape)), np.float64)

    try:
        shapes = jax.tree.map(abstract, params, is_leaf=is_shape)
    except InputError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            "params is not a tree of arrays: each needs a shape of whole numbers, and the keys "
            f"of each dictionary must be of one sortable type. {_FORM}"
        ) from error
    if not jax.tree.leaves(shapes):
        raise InputError(f"params holds no weights. {_FORM}")
    return shapes


def size_of(shapes: Shapes) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes))


def arrangements(shapes: Shapes) -> list[Shapes]:
    """The ways to hand over these weights: as they are, as their only leaf, and flattened."""
    leaves = jax.tree.leaves(shapes)
    options = (shapes, *leaves[: len(leaves) == 1], as_shapes((size_of(shapes),)))
    return list({repr(option): option for option in options}.values())


def is_vector(shapes: Shapes) -> bool:
    return getattr(shapes, "ndim", None) == 1


def describe(shapes: Shapes) -> str:
    """As in `b: 3, w: 2 x 3`."""
    parts = [
        f"{label(path)}{': ' if path else ''}{' x '.join(map(str, leaf.shape)) or 'a number'}"
        for path, leaf in jax.tree.leaves_with_path(shapes)
    ]
    more = len(parts) - _MOST_LISTED
    return ", ".join(parts[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def label(path: tuple[Any, ...]) -> str:
    return " ".join(jax.tree_util.keystr(path, simple=True, separator=".").split())


def coverage(shapes: Shapes) -> str:
    return f"the weights have the shapes given ({describe(shapes)}), so d = {size_of(shapes)}"


def at_dimension(rule: Rule, params: Any) -> Rule:
    """A rule written as text, for as many weights as `params` has."""
    if rule.origin and rule.origin.code:
        raise InputError("this rule was traced already. Give params with the code itself.")
    shapes = as_shapes(params)
    origin = rule.origin or Origin({}, {}, False, ())
    assumptions = (*origin.assumptions, coverage(shapes))
    return replace(rule, origin=replace(origin, dimension=size_of(shapes), assumptions=assumptions))


def specialised(formula: Expr, rule: Rule) -> Expr:
    """An equal formula for the rule's own masks, in which sums over them have been counted."""
    origin = rule.origin
    if origin is None or origin.dimension is None or formula is MINUS_INFINITY:
        return formula
    masks = {
        name(key, Kind.VECTOR): value
        for key, value in origin.bindings.items()
        if not callable(value) and np.isin(value, (0, 1)).all()
    }
    if not masks:
        return formula
    patterns, counts = np.unique(np.stack([*masks.values()], 1), axis=0, return_counts=True)

    def count(part: Expr, args: list[Expr]) -> Expr:
        if part.op != "sum" or not _varies_only_by(args[0], set(masks)):
            return with_args(part, args)
        totals: dict[Expr, int] = {}
        for pattern, entries in zip(patterns, counts, strict=True):
            values = {mask: number(int(x)) for mask, x in zip(masks, pattern, strict=True)}
            term = simplify(substitute(args[0], values))
            totals[term] = totals.get(term, 0) + int(entries)
        return simplify(sum((number(n) * term for term, n in totals.items()), ZERO))

    counted = fold(formula, count)
    return formula if counted is formula else _without_zeros(counted)


def with_dimension(formula: Expr, dimension: int | None) -> Expr:
    return formula if dimension is None else substitute(formula, {DIMENSION: number(dimension)})


def _varies_only_by(vector: Expr, masks: set[Expr]) -> bool:
    """Whether each entry is a function of scalars and of the same entry of each mask."""
    return all(
        part in masks
        if part.kind is Kind.VECTOR and not part.args
        else part.op not in ("sum", "grad", "objective", "next", *UNKNOWNS)
        and part.kind is not Kind.MATRIX
        for part in nodes(vector)
    )


def _without_zeros(formula: Expr) -> Expr:
    if formula.op not in ("+", "-"):
        return formula
    left, right = map(_without_zeros, formula.args)
    if right is ZERO:
        return left
    return right if left is ZERO and formula.op == "+" else with_args(formula, [left, right])


def _parse(text: str) -> Any:
    shapes: dict[str, tuple[int, ...]] = {}
    for entry in text.split(","):
        match = re.fullmatch(
            r"\s*(?:([\w./]+)\s*[=:])?\s*(\d{1,9}(?:\s*[x×]\s*\d{1,9})*)\s*", entry
        )
        if match is None or (match[1] or "") in shapes or (not match[1] and "," in text):
            raise InputError(f"cannot read the shapes {text!r}. {_FORM}")
        shapes[match[1] or ""] = tuple(map(int, re.findall(r"\d+", match[2])))
    return shapes.get("", shapes)
