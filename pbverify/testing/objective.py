"""Smooth objectives and maps whose derivatives vary from point to point and do not commute."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

from pbverify.errors import InputError

# Hypothesis shrinks towards the front of each list.
_CURVATURES = (1.0, 0.5, 2.0, 0.25)
_AMPLITUDES = (1.0, -1.0, 0.5, -0.5, 0.25, -0.25)
_SLOPES = (1.0, -1.0, 0.5, -0.5, 0.25, -0.25, 0.75, -0.75, 1.5, -1.5)
_PHASES = (0.0, 1.0, 2.0, 0.5, 1.5, 2.5)
MOST_DRAWN = 29  # elements of an array; a larger one repeats them


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Objective:
    """A bowl with two ripples across it. As a pytree, it can be passed through jax.jit."""

    _curvatures: Any
    _amplitudes: Any
    _slopes: Any
    _phases: Any

    def __call__(self, x: Any) -> Any:
        angles = self._slopes @ x + self._phases
        ripples = self._amplitudes * (jnp if isinstance(angles, jax.Array) else np).cos(angles)
        return (self._curvatures * x**2).sum() / 2 + ripples.sum()

    def gradient(self, x: np.ndarray) -> np.ndarray:
        """In NumPy, as is `hessian`."""
        ripples = self._amplitudes * np.sin(self._slopes @ x + self._phases)
        return self._curvatures * x - ripples @ self._slopes

    def hessian(self, x: np.ndarray) -> np.ndarray:
        ripples = self._amplitudes * np.cos(self._slopes @ x + self._phases)
        return np.diag(self._curvatures) - self._slopes.T * ripples @ self._slopes

    @property
    def bowl(self) -> "Objective":
        """Without the ripples, and so quadratic."""
        return Objective(self._curvatures, 0 * self._amplitudes, self._slopes, self._phases)

    def times(self, factor: float) -> "Objective":
        curvatures, amplitudes = factor * self._curvatures, factor * self._amplitudes
        return Objective(curvatures, amplitudes, self._slopes, self._phases)

    @property
    def smoothness(self) -> float:
        """A bound on the norm of the Hessian everywhere."""
        ripples = np.abs(self._amplitudes) @ np.sum(self._slopes**2, axis=1)
        return float(np.max(self._curvatures) + ripples)

    def __repr__(self) -> str:
        def combination(factors: Any, power: str = "") -> str:
            return " + ".join(f"{factor:g}*x{i + 1}{power}" for i, factor in enumerate(factors))

        terms = [f"({combination(self._curvatures, '^2')})/2"] + [
            f"{amplitude:g}*cos({combination(slopes)}{f' + {phase:g}' if phase else ''})"
            for amplitude, slopes, phase in zip(
                self._amplitudes, self._slopes, self._phases, strict=True
            )
            if amplitude
        ]
        text = " + ".join(terms).replace("+ -", "- ")
        return text.replace(" 1*", " ").replace("(1*", "(").replace("(-1*", "(-")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # Hypothesis would list the fields


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Map:
    """A smooth map of vectors that is neither linear, element-wise nor a gradient."""

    _matrices: Any  # two for each argument

    def __call__(self, *vectors: Any) -> Any:
        linear, inner = jnp.einsum("aijk,ak->ij", self._matrices, jnp.stack(vectors))
        return linear + jnp.sin(inner)

    def __repr__(self) -> str:
        linear, inner = (
            " + ".join(f"{m.tolist()} @ x{i + 1}" for i, m in enumerate(self._matrices[:, part]))
            for part in (0, 1)
        )
        return f"{linear} + sin({inner})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


def maps(dimension: int, arity: int) -> st.SearchStrategy[Map]:
    def build(seed: int) -> Map:
        shape = (arity, 2, dimension, dimension)
        return Map(np.random.default_rng(seed).choice(_SLOPES, shape) / 2)

    return st.integers(0, 99).map(build)


def objectives(dimension: int = 3) -> st.SearchStrategy[Objective]:
    """Smooth functions of a vector, never quadratic and often not convex.

    Each has `smoothness`, a bound on the norm of its Hessian everywhere.
    """
    check_count("dimension", dimension)
    # Unequal curvatures keep the bowl's Hessian from commuting with a ripple's.
    tilt = np.arange(dimension) % 3 / 8
    amplitudes = st.tuples(st.sampled_from(_AMPLITUDES), st.sampled_from((0.0, *_AMPLITUDES)))
    return st.builds(
        Objective,
        arrays(_CURVATURES, (dimension,)).map(lambda curvatures: curvatures + tilt),
        amplitudes.map(np.array),
        arrays(_SLOPES, (2, dimension)),
        arrays(_PHASES, (2,)),
    )


def arrays(elements: Sequence[float], shape: tuple[int, ...]) -> st.SearchStrategy[Any]:
    drawn = st.tuples(*[st.sampled_from(elements)] * min(int(np.prod(shape)), MOST_DRAWN))
    return drawn.map(lambda flat: np.resize(flat, shape))


def check_count(label: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{label} must be a whole number, at least {least}, not {value!r}.")
