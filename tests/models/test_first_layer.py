"""Finding a dense first layer must change the time of a run, and which probes it draws, only."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pbverify as pb
from pbverify.certification.dynamics.system import NumericRule
from pbverify.models import first_layer
from pbverify.models.model import FlatModel
from pbverify.numeric.step import evaluator_at
from pbverify.numeric.terms import split_terms
from pbverify.numeric.volume import Site, formula_charge
from pbverify.rules.parse import parse_rule
from pbverify.symbolic.analysis import analyse

GENERATOR = np.random.default_rng(0)
BATCH = GENERATOR.normal(size=(6, 128)) / 8, np.arange(6) % 2
SHAPES = {"a": np.zeros(32), "w": np.zeros((128, 32)), "z": np.zeros(())}


@pytest.fixture(autouse=True)
def quick_compilation():
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


def model(hidden, shapes=SHAPES):
    def output(p, x):
        return jnp.tanh(hidden(p, x)) @ p["a"] / 4 + p["z"]

    return pb.Model(
        shapes,
        lambda p, x, y: (output(p, x) - y) ** 2,
        lambda p, x, y: (output(p, x) > 0) != y,
    )


PLAIN = model(lambda p, x: jnp.sin(x) @ p["w"])


@pytest.mark.parametrize(
    "network", [PLAIN, model(lambda p, x: p["w"] @ x, SHAPES | {"w": np.zeros((32, 128))})]
)
def test_the_factored_objective_is_the_objective(network):
    flat = FlatModel(network)
    point, vector = np.random.default_rng(1).normal(size=(2, flat.size))

    @jax.jit
    def pairs(point, vector):
        def derivatives(objective):
            return jax.jvp(jax.grad(lambda h: objective(h, BATCH)), (point,), (vector,))

        factored, (slope, _) = flat.factored(BATCH), derivatives(flat.objective)
        inner = jax.grad(factored.inner)(factored.project(point))
        root, transposed_root = factored.roots()
        return [
            *zip(derivatives(flat.fast_objective), derivatives(flat.objective), strict=True),
            (factored.lift(inner), slope),
            (factored.overlap(inner), factored.project(slope)),
            (root(transposed_root(inner)), factored.overlap(inner)),
            (
                inner @ root(factored.project(vector)),
                transposed_root(inner) @ factored.project(vector),
            ),
        ]

    for found, expected in pairs(point, vector):
        np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize(
    "hidden",
    [
        lambda p, x: x @ p["w"] + p["w"][0],
        lambda p, x: (x * p["z"]) @ p["w"],
        lambda p, x: x @ p["w"] + (x**2) @ p["w"],
        lambda p, x: x @ jnp.tanh(p["w"]),
    ],
)
def test_weights_that_act_in_any_other_way_are_no_such_layer(hidden):
    assert FlatModel(model(hidden)).factored(BATCH) is None


def test_the_probe_in_the_span_of_the_batch_is_exact_in_the_mean(monkeypatch):
    monkeypatch.setattr(first_layer, "_FEWEST_WEIGHTS", 1)
    shapes = {"a": np.zeros(3), "w": np.zeros((20, 3)), "z": np.zeros(())}
    flat = FlatModel(model(lambda p, x: x @ p["w"], shapes))
    # One row repeats and one is 0, so the Gram matrix is singular.
    rows = BATCH[0][[0, 1, 1, 2, 3], :20] * np.array([[9], [5], [5], [0], [2]])
    batch, point = (rows, BATCH[1][:5]), np.random.default_rng(2).normal(size=flat.size)
    rule = parse_rule("h = 0.9*h - grad(h)/8")

    def objective(h):
        return flat.objective(h, batch)

    def charge(key):
        value = evaluator_at(rule, objective, {"h": point}, {}, 0)
        site = Site(value, {}, None, key, factored=flat.factored(batch))
        assert site.factored
        return formula_charge("solve", split_terms(analyse(rule).formula), site)

    jacobian = 0.9 * np.eye(flat.size) - jax.jit(jax.hessian(objective))(point) / 8
    charges = jax.jit(jax.vmap(charge))(jax.random.split(jax.random.key(0), 4000))
    ratios = np.exp(-np.asarray(charges)) / np.linalg.det(jacobian)
    assert abs(np.linalg.det(jacobian) / 0.9**flat.size - 1) > 0.2
    assert abs(ratios.mean() - 1) < 3 * ratios.std() / 4000**0.5 < 0.05


def certify(eta):
    rule = "h = (1 - 1/50)*h - eta*grad(h) + 1/100"
    return pb.certify(rule, "mlp:32", BATCH, {"eta": eta}, 5, 1.0, seed=0)


def test_a_step_that_folds_is_still_refused():
    folding = certify(1000.0)
    assert (folding.bound, folding.injectivity) == (None, "violated")


def test_the_trained_weights_do_not_depend_on_it(monkeypatch):
    fast, program = certify(1.0), NumericRule.program
    monkeypatch.setattr(FlatModel, "fast_objective", FlatModel.objective)
    monkeypatch.setattr(NumericRule, "program", lambda *a: replace(program(*a), factored=None))
    slow = certify(1.0)
    assert fast.injectivity == slow.injectivity == "checked"
    assert fast.params["w1"] == pytest.approx(slow.params["w1"], abs=1e-12)
