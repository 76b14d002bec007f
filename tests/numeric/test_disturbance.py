"""A run that lands exactly on a minimiser must not be refunded volume while it sits there."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pbverify as pb
from pbverify.loading import load_rule
from pbverify.numeric.batches import Batches
from pbverify.numeric.run import Context, Program, begin, run_chunk
from pbverify.symbolic.analysis import analyse

LABELS = np.arange(128) % 2


@pytest.mark.parametrize(
    ("rule", "options", "seen"),
    [
        ("gd", {}, range(8)),
        ("gd", {}, [0, 0, 1, 2, 3, 4, 5, 6]),  # some directions contract while others expand
        ("heavy_ball", {"mu": 1e-3}, range(8)),
    ],
)
def test_memorised_labels_are_not_certified(rule, options, seen):
    rows = np.eye(128)[list(seen)], LABELS[list(seen)]
    hyper = {"eta": lambda k: 3.0 if k < 40 else 400.0, **options}
    cert = pb.certify(rule, "least_squares", rows, hyper, 60, 1.0, seed=0, start="rest")
    assert cert.bound >= np.mean((cert.params > 0) != LABELS) > 0.3


def test_a_fixed_point_reached_by_underflow_is_left_again():
    rule = load_rule("gd")
    program = Program(rule, analyse(rule).formula, lambda h, _: jnp.sum(h**2) / 2, None, "exact")
    table = {"eta": np.repeat([1 - 2.0**-40, 1e10], 30), "k": np.arange(60.0)}
    context = Context(Batches((np.ones((1, 1)),) * 2, 1), {}, {}, {}, jax.random.key(0))
    end = run_chunk(program, begin(program, {"h": np.ones(1)}), table, 60, context)
    # The state must have grown by at least the factor for which volume was refunded.
    assert np.log(abs(end.state["h"][0])) >= -end.tallies["volume"]


def test_a_stable_run_is_disturbed_only_by_roundings():
    rows = np.eye(128)[:8], LABELS[:8]
    cert = pb.certify("gd", "least_squares", rows, {"eta": 3.0}, 1001, 1.0, seed=0)
    assert cert.params[8:] == pytest.approx(cert.initial_params[8:], rel=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_a_slow_expansion_does_not_round_away(seed):
    generator = np.random.default_rng(100 + seed)
    rows = generator.choice([-1.0, 1.0], size=(9, 1)), generator.integers(2, size=9)
    hyper = {"eta": lambda k: 0.2 if k < 80 else -0.0025}
    rule = "real eta; h = h - eta*grad(h)"
    cert = pb.certify(rule, "least_squares", rows, hyper, 14_000, 1.0, seed=seed)
    assert cert.bound >= 0.5  # the labels are coin flips


def test_auxiliary_state_that_underflows_is_not_refunded():
    rows = np.eye(128)[:8], LABELS[:8]
    hyper = {"eta": 3.0, "mu": lambda k: 1e-100 if k < 4 else 1e100}
    cert = pb.certify(
        "v = mu*v; h = h - eta*grad(h)", "least_squares", rows, hyper, 10, 1.0, seed=0
    )
    assert cert.bound is None or cert.bound == 1
