import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pbverify.numeric.implicit import find_root


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_a_root_is_found_from_where_whole_newton_steps_diverge(size, scale):
    root = scale * np.linspace(1, 2, size)
    found = find_root(lambda x: scale * jnp.arctan((x - root) / scale), root + 10 * scale)
    np.testing.assert_allclose(found, root, rtol=1e-14)


@pytest.mark.parametrize("residual", [lambda x: x**2 + 1, lambda x: jnp.log(-x), jnp.ones_like])
def test_where_no_root_is_reached_the_result_is_nan(residual):
    assert np.isnan(find_root(residual, jnp.array([0.3]))).all()


def test_the_derivative_is_that_of_the_root():
    def cube_root(a):
        return find_root(lambda x: x**3 - a, jnp.ones(1))[0]

    assert jax.jit(jax.value_and_grad(cube_root))(8.0) == pytest.approx((2, 1 / 12), rel=1e-14)


def test_float32_is_held_to_its_own_precision():
    targets = np.linspace(1, 9, 20, dtype=np.float32)
    roots = jax.vmap(lambda a: find_root(lambda x: x**3 - a, jnp.ones(1, jnp.float32)))(targets)
    np.testing.assert_allclose(roots[:, 0], np.cbrt(targets), rtol=1e-6)
