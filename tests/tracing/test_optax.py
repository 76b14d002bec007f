"""Each translation against optax's own step."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import pbverify as pb
from pbverify.loading import load_rule
from pbverify.numeric.step import compile_step
from pbverify.rules.printing import show
from pbverify.symbolic.analysis import analyse
from pbverify.tracing.evaluate import evaluate
from pbverify.tracing.quick import compile_quickly

ANY_MODEL = """adabelief adadelta adagrad adam adamax adamaxw adamw adan amsgrad lion nadam nadamw
optimistic_adam optimistic_adam_v2 optimistic_gradient_descent radam rmsprop rprop sgd sign_sgd
signum yogi""".split()  # noqa: SIM905
ONE_ARRAY = ["adafactor", "fromage", "lamb", "lars", "novograd", "sm3"]

load = functools.cache(load_rule)


def objective(x):
    return jnp.sum(x**4) / 4 + jnp.sin(jnp.sum(x * jnp.arange(x.size) / 3))


def assert_same_run(rule, optimiser, hyper, rtol=1e-10):
    """Eight steps from the optimiser's own start, on several leaves where the rule allows it."""
    flat = np.linspace(-1.1, 1.3, 6)
    tree = {"w": flat[2:].reshape(2, 2), "b": flat[:2]}

    def run(params):
        def stock(carry, _):
            grads = jax.grad(lambda p: objective(ravel_pytree(p)[0]))(carry[0])
            updates, state = optimiser.update(grads, carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), None

        def traced(state, k):
            return compile_step(rule, objective)(state, hyper, k), None

        start = {v: evaluate(x, {**hyper, "h": flat}) for v, x in rule.origin.initial.items()}
        start = {
            v: x * np.ones(6 if rule.state[v].value == "vector" else ()) for v, x in start.items()
        }
        (theirs, _), _ = jax.lax.scan(stock, (params, optimiser.init(params)), length=8)
        ours, _ = jax.lax.scan(traced, {"h": flat, **start}, jnp.arange(8))
        return ours["h"], ravel_pytree(theirs)[0]

    with jax.enable_x64(True):
        ours, theirs = compile_quickly(run)(flat if rule.origin.single_leaf else tree)
    assert np.isfinite(theirs).all() and not np.allclose(theirs, flat)
    np.testing.assert_allclose(ours, theirs, rtol=rtol)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ANY_MODEL + ONE_ARRAY)
def test_an_optimiser_runs_as_its_rule_and_has_a_formula(name):
    rule = load(f"optax:{name}(learning_rate=0.05)")
    assert rule.origin.single_leaf == (name in ONE_ARRAY)
    # Away from the defaults, where an eps of 1e-8 or a decay of 0 would hide a misplaced term.
    moved = {key: 0.03 if x < 0.01 else 0.97 * x for key, x in rule.origin.defaults.items()}
    options = {"learning_rate" if key == "eta" else key: x for key, x in moved.items()}
    optimiser = getattr(optax, name)(**{"learning_rate": 0.05, **options})
    in_float32 = any("float32" in note for note in rule.origin.notes)
    assert_same_run(rule, optimiser, moved, rtol=1e-5 if in_float32 else 1e-10)
    assert analyse(rule).formula is not None


def test_adam_reads_as_in_a_paper():
    rule = load(optax.adam)
    assert rule.text.splitlines()[1:] == [
        "state h, mu, nu",
        "real eps_root",
        "assume nu > 0, b1 < 1, b2 < 1, eps_root >= 0",
        "g = grad(h)",
        "mu = (1 - b1)*g + b1*mu",
        "nu = (1 - b2)*g^2 + b2*nu",
        "h = h - eta*mu/(1 - b1^(k + 1))/(sqrt(nu/(1 - b2^(k + 1)) + eps_root) + eps)",
    ]
    assert rule.origin.defaults == {"b1": 0.9, "b2": 0.999, "eps": 1e-8, "eps_root": 0}
    assert show(analyse(rule).formula, rule) == "d*log(b1) + d*log(b2)"


def test_eps_inside_and_outside_the_root_are_two_rules():
    inside = load("optax:rmsprop(learning_rate=0.05)")
    outside = load("optax:rmsprop(eps_in_sqrt=false)")
    assert "sqrt(nu + eps)" in inside.text
    assert "sqrt(nu) + eps" in outside.text
    hyper = {"eta": 0.1, "decay": 0.8, "eps": 0.3}
    assert_same_run(outside, optax.rmsprop(0.1, 0.8, 0.3, eps_in_sqrt=False), hyper)


@pytest.mark.parametrize(
    ("optimiser", "single_leaf"),
    [
        (optax.chain(optax.clip_by_global_norm(2.0), optax.sgd(0.1, 0.9, nesterov=True)), False),
        # The threshold is never reached in a run, so only the structure shows the per-leaf norm.
        (optax.chain(optax.clip_by_block_rms(1e9), optax.sgd(0.1)), True),
        (optax.chain(optax.add_decayed_weights(0.1, mask=lambda p: True), optax.sgd(0.1)), True),
        (optax.chain(optax.centralize(), optax.sgd(0.1)), True),
        (optax.chain(optax.zero_nans(), optax.sgd(optax.linear_schedule(0.1, 0.01, 4))), False),
    ],
)
def test_a_built_chain(optimiser, single_leaf):
    rule = load_rule(optimiser)
    assert rule.hyperparameters == ()
    assert rule.origin.single_leaf == single_leaf
    assert_same_run(rule, optimiser, {}, rtol=1e-6)  # optax keeps a schedule in float32


def test_injected_hyperparameters_stay_symbolic():
    rule = load_rule(optax.inject_hyperparams(optax.sgd)(learning_rate=0.25, momentum=0.5))
    assert list(rule.state) == ["h", "trace_"]
    assert rule.origin.defaults == {"eta": 0.25, "momentum": 0.5}


def test_a_start_that_depends_on_a_missing_setting_is_left_out():
    origin = load("optax:rprop").origin
    assert list(origin.initial) == ["prev_updates"]
    assert "step_sizes" in origin.notes[-1]


def test_arguments_that_default_to_none_stay_off():
    assert list(load("optax:sgd").state) == ["h"]
    assert load("optax:sgd(0.1, momentum=0.9)").origin.defaults == {"eta": 0.1, "momentum": 0.9}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("optax:lbfgs", "the objective inside a loop"),
        (optax.adam(0.1, mu_dtype=jnp.bfloat16), "bfloat16"),
        ("optax:adamm", "Did you mean 'adam'"),
        ("optax:apply_updates", "no optimiser"),
        ("optax:adam(beta=0.9)", "no option 'beta'"),
        ("optax:adam(b1=abs(1))", "must be a number"),
        ("optax:adam(b1=0.9", "cannot read the options"),
        ("optax:adam(0.1, learning_rate=0.2)", "twice"),
    ],
)
def test_a_refusal_names_its_cause(source, message):
    with pytest.raises(pb.InputError, match=message):
        load_rule(source)
