"""Each kind of optimiser is run as its own library would run it."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pbverify as pb
from pbverify.loading import resolve
from pbverify.models.native import native_model
from pbverify.staged.batching import Batching
from pbverify.staged.rule_method import INTERVAL
from pbverify.staged.trainers import make_trainer
from pbverify.staged.training import Column, Moment, train

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 3)).astype(np.float32)
Y = (X[:, 0] > 0).astype(np.float32)
PARAMS = {"b": np.zeros(2, np.float32), "w": np.zeros((3, 2), np.float32)}
START = RNG.normal(size=8).astype(np.float32)


def objective(params, x, y):
    return (jax.nn.leaky_relu(x @ params["w"] + params["b"]).sum() - y) ** 2


def loss(params, x, y):
    return jnp.minimum(objective(params, x, y), 1)


MODEL = native_model(pb.Model(PARAMS, objective, loss))


def flat(params):
    return np.asarray(MODEL.flatten(params))


def loop_of(rule, hyper=None, model=MODEL, steps=6, size=12, every_epoch=False):
    batching = Batching(12, size, every_epoch, seed=0)
    return make_trainer(resolve(rule), model, (X, Y), batching).loop(hyper or {}, steps)


def in_two_stages(loop, kick=0.0):
    return train(loop, train(loop, Moment(START), 0.0, 0, 4), kick, 4, 6).weights


@jax.jit
def on_all_rows(params):
    return jax.vmap(objective, (None, 0, 0))(params, X, Y).mean()


def by_optax(optimiser, wrap=lambda params: params, fast=lambda params: params):
    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(on_all_rows)(fast(params))
        update = optax.with_extra_args_support(optimiser).update
        change, state = update(grad, state, params, value=value, grad=grad, value_fn=on_all_rows)
        return optax.apply_updates(params, change), state

    params = wrap(MODEL.unflatten(jnp.asarray(START)))
    state = optimiser.init(params)
    for _ in range(6):
        params, state = step(params, state)
    return params, state


def test_a_masked_chain_with_a_schedule_that_wants_the_value():
    decay = optax.add_decayed_weights(0.5, mask={"b": False, "w": True})
    schedule = optax.scale_by_schedule(optax.cosine_decay_schedule(1.0, 6))
    optimiser = optax.chain(decay, optax.polyak_sgd(0.1), schedule)
    expected = flat(by_optax(optimiser)[0])
    assert in_two_stages(loop_of(optimiser)) == pytest.approx(expected, abs=1e-5)


def test_schedule_free_ends_at_its_evaluation_weights():
    optimiser = optax.contrib.schedule_free_sgd(0.05)
    params, state = by_optax(optimiser)
    expected = flat(optax.contrib.schedule_free_eval_params(state, params))
    assert np.abs(expected - flat(params)).max() > 1e-3
    assert in_two_stages(loop_of(optimiser)) == pytest.approx(expected, abs=1e-5)


def test_lookahead_ends_at_its_slow_weights():
    optimiser = optax.lookahead(optax.sgd(0.05), 5, 0.5)
    params, _ = by_optax(optimiser, optax.LookaheadParams.init_synced, lambda both: both.fast)
    assert in_two_stages(loop_of(optimiser)) == pytest.approx(flat(params.slow), abs=1e-5)


def test_dpsgd_clips_the_gradient_of_each_row():
    loop = loop_of(optax.contrib.dpsgd(1.0, l2_norm_clip=0.01, noise_multiplier=0.0, key=0))
    rows = jax.vmap(jax.grad(lambda w, *row: objective(MODEL.unflatten(w), *row)), (None, 0, 0))
    each = np.asarray(jax.jit(rows)(START, X, Y))
    expected = START - np.mean(
        each * np.minimum(1, 0.01 / np.linalg.norm(each, axis=1))[:, None], 0
    )
    assert train(loop, Moment(START), 0.0, 0, 1).weights == pytest.approx(expected, abs=1e-6)


def test_a_lagged_weight_starts_at_the_weights_and_is_kicked_with_them():
    eta = {"eta": Column(np.linspace(0.05, 0.01, 6)), "mu": 0.5}
    lagged = loop_of("x = h - eta*grad(h) + mu*(h - before); before = h; h = x", eta)
    with_momentum = in_two_stages(loop_of("heavy_ball", eta), kick=0.3)
    assert in_two_stages(lagged, kick=0.3) == pytest.approx(with_momentum, abs=1e-5)


def test_a_flow_is_followed_with_its_clock():
    loop = loop_of("dh/dt = -t*h", {INTERVAL: 0.25})
    assert in_two_stages(loop) == pytest.approx(START * np.exp(-(1.5**2) / 2), rel=2e-3)


def test_randomness_depends_on_the_step_alone():
    def dropped(params, x, y, key):
        return objective(params, x * jax.random.bernoulli(key, 0.5, x.shape), y)

    model = native_model(pb.Model(PARAMS, dropped, loss))
    rule = "noise xi; h = h - 0.01*grad(h) + c*xi"
    noisy, quiet = (loop_of(rule, {"c": c}, model, size=5, every_epoch=True) for c in (0.1, 0))
    whole = train(noisy, Moment(START), 0.0, 0, 6).weights
    assert in_two_stages(noisy) == pytest.approx(whole, abs=1e-6)
    assert np.std(whole - in_two_stages(quiet)) == pytest.approx(0.1 * 6**0.5, rel=0.6)


def test_rows_are_reshuffled_only_on_request():
    once, each = (Batching(12, 5, every_epoch, seed=0) for every_epoch in (False, True))
    assert np.array_equal(once.epoch(0), once.epoch(1))
    assert not np.array_equal(each.epoch(0), each.epoch(1))
    assert set(each.epoch(1).ravel()) == set(range(12))


def test_a_rule_with_no_settings_is_tuned_charged_and_rechecked(tmp_path):
    x = np.random.default_rng(1).normal(size=(400, 4))
    data = x, (x[:, 0] + x[:, 1] > 0).astype(int)
    cert = pb.certify("sign_sgd", "mlp:4", data, start="staged", seed=0, out=tmp_path)
    assert cert.empirical_risk < cert.bound < 0.25
    assert cert.settings["candidates"] == 4 * 44**2  # four draws, and a grid for each layer
    assert pb.recheck(tmp_path).reproduced


def test_a_rule_for_positive_weights_says_why_it_cannot():
    cert = pb.certify("mirror_descent", "linear", (X, Y), start="staged")
    assert cert.bound is None and "positive centre" in cert.reason


def test_running_statistics_among_the_weights_are_refused():
    model = pb.Model({"params": PARAMS, "batch_stats": np.ones(2)}, objective, loss)
    with pytest.raises(pb.InputError, match="use_running_average"):
        pb.certify("gd", model, (X, Y), start="staged")


def test_an_equinox_dropout_rate_is_not_a_weight(tmp_path):
    net = eqx.nn.Sequential([eqx.nn.Dropout(0.2), eqx.nn.Linear(3, 1, key=jax.random.key(0))])
    model = pb.Model(
        net,
        lambda net, x, y, key: (net(x, key=key)[0] - y) ** 2,
        lambda net, x, y: (eqx.nn.inference_mode(net)(x)[0] > 0.5) != y,
    )
    rows = np.random.default_rng(0).normal(size=(20, 3)), np.arange(20) % 2
    settings = {"start": "staged", "steps": 4, "sigma": 1.0, "out": tmp_path}
    cert = pb.certify(optax.sgd(0.1), model, rows, **settings)
    assert cert.params.layers[0].p == pb.load(tmp_path, model=model).params.layers[0].p == 0.2


def test_the_tuner_stays_within_the_rules_assumptions():
    rows = np.random.default_rng(0).normal(size=(20, 3)), np.arange(20) % 2
    rule = "assume eta < 0.01; h = h - eta*grad(h)"
    cert = pb.certify(rule, "linear", rows, steps=8, sigma=1.0, start="staged", seed=0)
    assert 0 < cert.settings["hyper"]["eta"] < 0.01
