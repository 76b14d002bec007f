import tomllib
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import pytest

import pbverify as pb
from pbverify.testing import (
    assert_invertible,
    assert_logdet,
    assert_same_step,
    assert_symplectic,
    assert_volume_preserving,
)

CASES = tomllib.loads((Path(__file__).parents[1] / "cases" / "rules.toml").read_text("utf-8"))
FEW = {"examples": 25}


@pytest.mark.parametrize("name", ["runge_kutta3", "proximal_point", "zero_momentum_buffer"])
def test_the_listed_formula_passes_and_the_wrong_one_fails(name):
    case = CASES[name]
    assert_logdet(case["rule"], case["logdet"], **FEW)
    with pytest.raises(AssertionError, match="the formula is not"):
        assert_logdet(case["rule"], case["wrong"], **FEW)


def test_a_failure_is_shrunk_and_repeats():
    messages = []
    for _ in range(2):
        with pytest.raises(AssertionError) as failure:
            assert_logdet("heavy_ball", "2*log(mu)")  # right at d = 2 only
        messages.append(str(failure.value))
    assert messages[0] == messages[1]
    assert "d = 5" in messages[0] and "h = [1, 1, 1, 1, 1]" in messages[0]
    assert not jax.config.jax_enable_x64


def test_ill_conditioned_draws_raise_no_alarm():
    assert_logdet("v = exp(-30*gamma*eta)*v - eta*grad(h); h = h + v", "-30*d*gamma*eta", **FEW)


@pytest.mark.parametrize(
    ("rule", "claim", "cause"),
    [
        ("gd", "log(-eta)", "the formula is not defined"),
        ("h = h - sqrt(-1 - h^2)", "0", "not finite"),
        ("assume eta < 1, eta > 2; h = h - eta", "0", "few draws met the assumptions"),
    ],
)
def test_nothing_passes_for_want_of_cases(rule, claim, cause):
    with pytest.raises(AssertionError, match=cause.replace(" ", r"\s+")):
        assert_logdet(rule, claim, examples=5)


def test_flows():
    assert_logdet("damped_flow", **FEW)
    assert_symplectic("dh/dt = v; dv/dt = -grad(h)", **FEW)
    with pytest.raises(AssertionError, match="not the divergence"):
        assert_volume_preserving("damped_flow")


def test_preserving_volume_is_less_than_being_symplectic():
    assert_symplectic("leapfrog", **FEW)
    with pytest.raises(AssertionError, match="not preserved"):
        assert_symplectic("v = v - eta*tanh(grad(h)); h = h + eta*v")


@pytest.mark.parametrize("rule", ["sign_sgd", "gd", "h = max(h, -0.5) + 1"])
def test_folds_and_collapses_are_found(rule):
    with pytest.raises(AssertionError, match="two states have the same image"):
        assert_invertible(rule)


def test_invertible_steps():
    assert_invertible("gd", hyper={"eta": 0.03}, **FEW)
    assert_invertible("adam", **FEW)


def test_a_wrong_inverse():
    with pytest.raises(AssertionError, match="does not undo"):
        assert_invertible("heavy_ball", "v = (v + eta*grad(h))/mu; h = h - v")


def test_a_step_without_a_translation():
    def kick(h, v, grad, eta, mu):
        v = mu * v - eta * jnp.sin(jnp.cumsum(grad(h)))
        return h + v, v

    assert_logdet(kick, lambda d, mu: d * jnp.log(mu), **FEW)
    with pytest.raises(AssertionError, match="the formula is not"):
        assert_logdet(kick, "d*log(mu) + sum(next(v))")


def test_autodiff_is_not_believed_through_stop_gradient():
    def hidden(h, grad):
        return jax.lax.fori_loop(0, 51, lambda _, x: x - jax.lax.stop_gradient(grad(x)) / 99, h)

    with pytest.raises(AssertionError, match="stop_gradient"):
        assert_volume_preserving(hidden, examples=5)


def test_the_same_step():
    assert_same_step(optax.adam, "adam", **FEW)
    names = {"decay": "b2"}
    with pytest.raises(AssertionError, match="different values of h"):
        assert_same_step(optax.rmsprop, "rmsprop", names=names)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: assert_symplectic("gd"), "two vectors"),
        (lambda: assert_invertible("gradient_flow"), "a flow has no step"),
        (lambda: assert_logdet("gd", "0", hyper={"etta": 1}), "Did you mean 'eta'"),
        (lambda: assert_logdet("gd", "0", hyper={"eta": -1}), "eta is positive"),
        (lambda: assert_logdet("adam", "0", hyper={"b1": 2}), "b1 < 1"),
        (lambda: assert_logdet("gd", "0", examples=0), "at least 1"),
        (lambda: assert_logdet("gd", lambda mu: mu), "the claim takes 'mu'"),
        (lambda: assert_same_step("gd", "heavy_ball"), "states do not match"),
        (lambda: assert_same_step("h = h - a*grad(h)", "gd"), "no counterpart"),
        (lambda: assert_same_step("gradient_flow", "gd"), "a flow cannot be compared"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(pb.InputError, match=message):
        call()
