"""Newton's method with a line search, from optimistix."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optimistix as optx
from jax import Array

Function = Callable[[Array], Array]

_MAX_EVALUATIONS = 600
_SOLVED = 1e-15  # a residual, relative to the size of the root


def newton(residual: Function, guess: Array, solve: Callable[[Function, Array], Array]) -> Array:
    """The last iterate, which the caller must judge. `solve` inverts a linear map on a vector."""
    # It stops when it no longer moves, since no absolute tolerance suits every scale.
    solver = _DampedNewton(
        rtol=0.0,
        atol=float(jnp.finfo(guess.dtype).tiny),
        norm=optx.max_norm,
        descent=_NewtonDirection(solve),
        search=optx.BacktrackingArmijo(slope=1e-4),
        verbose=lambda **_: None,
    )
    return optx.least_squares(
        lambda x, _: residual(x), solver, guess, max_steps=_MAX_EVALUATIONS, throw=False
    ).value


class _NewtonDirection(optx.AbstractDescent):
    """The library's own direction takes lineax's GMRES, which makes a step three times slower."""

    solve: Callable[[Function, Array], Array]

    def init(self, y: Array, f_info_struct: Any) -> Array:
        return y

    def query(self, y: Array, f_info: Any, state: Array) -> Array:
        return jax.lax.cond(
            jnp.linalg.norm(f_info.residual) > _SOLVED * jnp.linalg.norm(y),
            lambda: self.solve(f_info.jac.mv, -f_info.residual),
            lambda: jnp.zeros_like(y),
        )

    def step(self, step_size: Any, state: Array) -> tuple[Array, Any]:
        return step_size * state, optx.RESULTS.successful


class _DampedNewton(optx.AbstractGaussNewton):
    rtol: float
    atol: float
    norm: Callable[..., Array]
    descent: _NewtonDirection
    search: optx.BacktrackingArmijo
    verbose: Callable[..., None]
