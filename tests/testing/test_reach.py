"""Late steps, trees, small step sizes, other frameworks and the open vocabulary."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pbverify as pb
from pbverify.testing import (
    assert_conformal,
    assert_logdet,
    assert_reversible,
    assert_same_step,
    assert_symmetric,
    assert_symplectic,
)

ONE_SHAPE = {"params": (2,), "examples": 10}
RUNGE_KUTTA = """
a1 = p; b1 = -grad(q)
a2 = p + eta/2*b1; b2 = -grad(q + eta/2*a1)
a3 = p + eta/2*b2; b3 = -grad(q + eta/2*a2)
a4 = p + eta*b3; b4 = -grad(q + eta*a3)
q = q + eta/6*(a1 + 2*a2 + 2*a3 + a4); p = p + eta/6*(b1 + 2*b2 + 2*b3 + b4)
"""


@pytest.mark.parametrize("when", [lambda k: k > 100, lambda k: (k > 200.5) & (k < 300.5)])
def test_a_change_at_a_late_step(when):
    def doubling(h, g, k, eta):
        return h - jnp.where(when(k), 2, 1) * eta * g

    with pytest.raises(AssertionError, match=r"k = (101|201)\n"):
        assert_same_step(doubling, "gd", params=(2,), examples=5)


@pytest.mark.parametrize(
    "step",
    [
        lambda h, v, g, eta, mu: (h + (w := mu * v - eta * jnp.clip(g, -1e4, 1e4)), w),
        lambda h, v, g, eta, mu=0.9: (h + (w := (mu if mu > 0.5 else 0.5) * v - eta * g), w),
    ],
)
def test_a_change_at_an_unusual_value(step):
    with pytest.raises(AssertionError, match="different values"):
        assert_same_step(step, "heavy_ball", params=(2,), examples=30)


def test_a_norm_of_each_leaf_is_not_the_norm():
    def step(h, grads, eta):
        return jax.tree.map(lambda x, g: x - eta * g / jnp.linalg.norm(g), h, grads)

    with pytest.raises(AssertionError, match="bias: 2, weight: 2 x 3"):
        assert_same_step(step, "g = grad(h); h = h - eta*g/norm(g)", examples=6)


def test_a_path_that_no_case_takes_is_not_passed():
    with pytest.raises(AssertionError, match=r"as\s+params"):
        assert_same_step(lambda h, g, eta: h - eta * g * (1 + (h.size > 5000)), "gd", examples=2)


def test_a_small_step_hides_nothing():
    small = {"hyper": {"eta": 0.01}, **ONE_SHAPE}
    with pytest.raises(AssertionError, match="not preserved"):
        assert_symplectic(RUNGE_KUTTA, **small)
    with pytest.raises(AssertionError, match=r"too\s+small\s+to\s+tell"):
        assert_symplectic(RUNGE_KUTTA.replace("grad", ""), **small)
    assert_symplectic("leapfrog", hyper={"eta": 1e-5}, **ONE_SHAPE)


def test_conformal():
    assert_conformal("heavy_ball", "mu", **ONE_SHAPE)
    with pytest.raises(AssertionError, match="not the factor times"):
        assert_conformal("heavy_ball", "mu^2", **ONE_SHAPE)
    with pytest.raises(AssertionError, match="not a multiple"):
        assert_conformal("nesterov", **ONE_SHAPE)


@pytest.mark.parametrize("assertion", [assert_reversible, assert_symmetric])
def test_a_mirrored_step(assertion):
    assertion("leapfrog", **ONE_SHAPE)
    with pytest.raises(AssertionError, match="not undone"):
        assertion("symplectic_euler", **ONE_SHAPE)


def test_friction_cannot_be_reversed_and_the_midpoint_rule_is_symmetric():
    with pytest.raises(AssertionError, match="not undone"):
        assert_reversible("damped_flow", **ONE_SHAPE)
    assert_symmetric("h = h - eta*grad((h + next(h))/2)", **ONE_SHAPE)


def test_generated_and_supplied_functions():
    rule = "function F; noise xi; m = mu*m + grad(h); h = h - eta*F(m) + xi"
    assert_logdet(rule, "d*log(mu)", **ONE_SHAPE)
    with pytest.raises(AssertionError, match=r"F = \[\["):
        assert_logdet("function F; h = F(h)", "0", **ONE_SHAPE)
    assert_logdet("function F; h = F(h)", "0", hyper={"F": np.cumsum}, **ONE_SHAPE)


def test_a_step_in_numpy_that_treats_a_matrix_specially():
    def step(h, grad, eta):
        h -= np.asarray(eta * h.ndim) * grad(h)
        return h

    with pytest.raises(AssertionError, match=r"(?s)different values.*2 x 3"):
        assert_same_step(step, "gd", examples=3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: assert_reversible("gd"), "two vectors"),
        (lambda: assert_symmetric("h = h - a*grad(h)"), "no eta"),
        (lambda: assert_logdet("gd", "0", params=(30, 30)), "smaller shapes"),
        (lambda: assert_logdet("gd", lambda h: np.log(h).missing), "the claim fails"),
        (lambda: assert_logdet("function F; h = F(h)", "0", hyper={"F": jnp.sum}), "must return"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(pb.InputError, match=message):
        call()
