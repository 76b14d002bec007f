"""diffrax's solver, made to fail where it crosses a layer that it has not resolved.

A thin enough layer is crossed as a jump, with no stage inside it to see the volume lost there.
"""

from collections.abc import Callable
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from pbverify.numeric.evaluate import largest

Field = Callable[[Any, Any], Any]

_MAX_STEPS = 4096
_SHORT_STEP = 1e-3  # as a share of the interval; a jump forces steps far shorter
_UNEXPLAINED, _ROUNDING = 10, 1e-9


def solve(
    rates: Field, field: Field, start: Any, span: tuple[Array, Array], rtol: float, atol: float
) -> Any:
    """The point at the end of the span, or NaN. `field` is the rate of its first part alone."""
    length = span[1] - span[0]
    controller = diffrax.PIDController(rtol, atol, norm=_largest)
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(lambda time, point, _: rates(time, point)),
        diffrax.Dopri8(),
        *span,
        dt0=length,
        y0=start,
        stepsize_controller=_Watchful(controller, field, length),
        adjoint=diffrax.ForwardMode(),
        max_steps=_MAX_STEPS,
        throw=False,
    )
    solved = solution.result == diffrax.RESULTS.successful
    return jax.tree.map(lambda path: jnp.where(solved, path[-1], jnp.nan), solution.ys)


class _Watchful(diffrax.AbstractStepSizeController):
    inner: diffrax.AbstractStepSizeController
    field: Field
    length: Array

    def wrap(self, direction: Any) -> "_Watchful":
        return _Watchful(self.inner.wrap(direction), self.field, self.length)

    def init(self, *arguments: Any) -> Any:
        return self.inner.init(*arguments)

    def adapt_step_size(self, t0: Any, t1: Any, y0: Any, y1: Any, *rest: Any) -> Any:
        kept, *found, result = self.inner.adapt_step_size(t0, t1, y0, y1, *rest)
        jumped = jax.lax.cond(
            kept & (t1 - t0 < _SHORT_STEP * self.length),
            lambda: self._jumps(t1, y0[0], y1[0]),
            lambda: jnp.asarray(False),
        )
        return kept, *found, diffrax.RESULTS.where(jumped, diffrax.RESULTS.dt_min_reached, result)

    def _jumps(self, time: Array, first: Any, second: Any) -> Array:
        """Whether the field changes by far more than its slope at either end can explain.

        A corner passes, and so does a switch in time alone, which hides no volume.
        """
        (one, unravel), other = ravel_pytree(first), ravel_pytree(second)[0]

        def with_slope(point: Array) -> Any:
            return jax.jvp(
                lambda x: ravel_pytree(self.field(time, unravel(x)))[0], (point,), (other - one,)
            )

        values, slopes = jax.lax.map(with_slope, jnp.stack([one, other]))
        rounding = _ROUNDING * (_largest(values) + _largest(one) / self.length)
        return ~(_largest(values[1] - values[0]) <= _UNEXPLAINED * _largest(slopes) + rounding)


def _largest(errors: Any) -> Array:
    """Unlike the usual root mean square, this cannot hide one coordinate among many."""
    return largest(abs(ravel_pytree(errors)[0]))
