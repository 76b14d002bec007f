"""The shapes of weights on which code is tried when no `params` are given."""

import numpy as np

from pbverify.tracing.code import Code
from pbverify.tracing.shapes import Shapes, as_shapes

SCALAR = as_shapes(np.zeros(()))
MATRIX = as_shapes((2, 3))
WITH_SCALAR = as_shapes({"bias": (11,), "scale": SCALAR})
# Wide, square, tall, a column, a row and each higher rank, all small enough for a property test.
SMALL_ARRAYS = [
    MATRIX,
    *map(as_shapes, [(3, 3), (8, 2), (4, 1), (1, 4), (2, 2, 3), (2, 2, 2, 2), (2, 2, 1, 2, 2)]),
]
# Tracing JAX holds no arrays, so large shapes cost nothing, and they reach code that treats large
# leaves specially. Other code is also run for real.
_LARGE = [
    (1031, 2053),
    (2053, 1031),
    (1024, 1024),
    (16, 256, 128),
    (128, 64, 3, 3),
    (3, 3, 64, 128),
]
_LARGE_FOR_REAL = [(131, 137), (137, 131), (128, 128), (32, 16, 3, 3)]


def large_arrays(code: Code) -> list[Shapes]:
    is_run = code.framework != "jax" or code.is_opaque
    return [*map(as_shapes, _LARGE_FOR_REAL if is_run else _LARGE)]


def arrays(code: Code) -> list[Shapes]:
    return [*SMALL_ARRAYS, *large_arrays(code)]


def trees(code: Code) -> list[Shapes]:
    """Each has few leaves, since the paths of torch code multiply with them."""
    usual = {"bias": (11,), "kernel": (3, 5, 4, 6), "weight": (9, 8)}
    return [
        as_shapes({**usual, "embedding": large_arrays(code)[0]}),
        as_shapes({"attention": (3, 4, 5), "head": (64, 64), "norm": (64,)}),
        as_shapes({"column": (5, 1), "table": (40, 3), "volume": (2, 3, 2, 3, 2)}),
    ]
