import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pbverify.loading import load_rule
from pbverify.numeric import rest
from pbverify.numeric.constants import tabulate
from pbverify.numeric.evaluate import smoothness_key
from pbverify.numeric.step import compile_step

TWO_STEP = "x = h + mu*(h - p) - eta*grad(h); p = h; h = x"


def proved(source, eta, mu, steps=400):
    rule = load_rule(source)
    values = {"eta": eta, "mu": mu, "b2": mu, "eps": 1.0, "k": 0.0, smoothness_key(None): 1.0}
    table = {name: np.full(steps, value) for name, value in values.items()}
    factors = {factor: tabulate(factor, table, 1) for factor in rest.coefficients(rule)}
    return rest.injective_steps(rule, factors, table)


@pytest.mark.parametrize("mu", [0.25, 0.81])
def test_heavy_ball_is_proved_for_ever_exactly_up_to_its_threshold(mu):
    threshold = (1 - mu**0.5) ** 2
    assert proved("heavy_ball", 0.999 * threshold, mu) == 400
    assert proved("heavy_ball", 1.1 * threshold, mu) < 400


@pytest.mark.parametrize("source", ["heavy_ball", "nesterov", "nesterov_optax", TWO_STEP])
def test_no_proof_reaches_a_step_at_which_a_quadratic_run_turns_over(source):
    rule, hyper = load_rule(source), {"eta": 0.05, "mu": 0.8}
    step = compile_step(rule, lambda h: h @ h / 2)
    state = {variable: jnp.array([float(variable == "h")]) for variable in rule.state}
    steps = proved(source, **hyper)
    assert 0 < steps < 400
    for _ in range(steps):
        state = step(state, hyper, 0)
        assert state["h"][0] > 0


def test_an_adaptive_rule_is_not_proved():
    assert proved("rmsprop", 1e-6, 0.9) == 0
    assert not rest.is_linear(load_rule("rmsprop"))


def volume_error():
    """Against the closed form, on a quadratic whose directions shrink at very different rates."""
    spectrum, steps = np.array([0.01, 0.1, 0.3]), 150
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    hessian = rotation @ np.diag(spectrum) @ rotation.T
    step = compile_step(load_rule("heavy_ball"), lambda h: h @ hessian @ h / 2)

    def advance(carry, _):
        state, columns = rest.pushed(lambda x: step(x, {"eta": 1, "mu": 0.2}, 0), *carry)
        basis, charge = rest.renewed(carry[1], columns)
        return [state, basis], charge

    state = {"h": np.ones(3), "v": np.zeros(3)}
    (_, basis), charges = jax.lax.scan(
        advance, [state, rest.initial_basis(state, "h")], length=steps
    )
    powers = [np.linalg.matrix_power([[1 - a, 0.2], [-a, 0.2]], steps) for a in spectrum]
    exact = -sum(np.log(abs(power[0, 0])) for power in powers)
    return abs(charges.sum() + rest.final_charge(np.asarray(basis["h"])) - exact)


def test_the_volume_from_rest_matches_its_closed_form():
    assert volume_error() < 1e-9


def test_a_sensitivity_without_qr_is_caught(monkeypatch):
    def rescale(columns):
        lengths = jnp.linalg.norm(columns, axis=0)
        return columns / lengths, lengths

    monkeypatch.setattr(rest, "orthonormalise", rescale)
    assert not volume_error() < 1
