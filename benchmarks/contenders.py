"""The things that are timed. Each function returns a call that takes its steps, and their count."""

from dataclasses import replace
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from benchmarks.clock import now
from pbverify.certification.dynamics.curvatures import Curvatures
from pbverify.certification.dynamics.loop import follow, launch
from pbverify.certification.request import make_request
from pbverify.certification.settings import Settings
from pbverify.certification.setup import set_up
from pbverify.certification.store.journal import NO_JOURNAL
from pbverify.certification.task import no_progress
from pbverify.data.sources import load_data

SIGMA = 1.2
HYPER = {
    "gd": {"eta": 1.0},
    "preconditioned_gd": {"eta": 0.2, "P": "whitening:0.003"},
    "heavy_ball": {"eta": 0.1, "mu": 0.9},
    "adam": {"eta": 0.01, "b1": 0.9, "b2": 0.999, "eps": 1e-8},
    "rmsprop": {"eta": 0.01, "b2": 0.99, "eps": 1e-8},
}


def unit_rows(source):
    x, y = load_data(source).train
    x = x.reshape(len(x), -1).astype(float)
    x -= x.mean(axis=1, keepdims=True)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return x, y.astype(int)


def make_setup(rows, model, rule, batch_size=200, **settings):
    """What `certify` has made before it plans a run."""
    given = Settings(hyper=HYPER[rule], sigma=SIGMA, batch_size=batch_size, **settings)
    request = make_request(rule, model, rows, None, None, None, given)
    return set_up(request, request.models, 0, NO_JOURNAL, no_progress)[0]


def least_seconds(contenders, rounds):
    """For one step of each. They take turns, and a first round that compiles is not counted."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, (run, steps) in contenders.items():
            start = now()
            jax.block_until_ready(run())
            times[name].append((now() - start) / steps)
    return {name: min(taken[1:]) for name, taken in times.items()}


def certified(setup, steps, volume="auto", **program):
    """What `certify` does for a run: the proof of injectivity, the draw, the steps and checks."""
    setup = setup.with_task(settings=replace(setup.task.settings, volume=volume, steps=steps))
    dynamics, plan, system = setup.dynamics, setup.plan(), setup.dynamics.system

    def run():
        # Like a plain loop, it keeps only the shuffled rows from one round to the next.
        system.curvatures = Curvatures(system.task, system.matrices, lambda: system.data)
        course = dynamics.course(plan)
        course = replace(course, program=replace(course.program, **program))
        start = launch(plan.pairs[0][0], np.random.default_rng(0))
        return next(follow(system, course, start, "")).final

    return run, steps


def plain(setup, rule_name, steps, by_output):
    """A loop with no part of pbverify in it. Which layout of weights is faster varies."""
    hyper = setup.dynamics.hyper

    def objective(layers, x, y):
        axis = 0 if by_output else 1  # of the units
        x, labels = x.T if by_output else x, jax.nn.one_hot(y, 10, axis=axis)
        for index, layer in enumerate(layers):
            x = jnp.tanh(x) / x.shape[axis] ** 0.5 if index else x
            x = layer @ x if by_output else x @ layer
        return jnp.mean(jax.nn.logsumexp(x, axis) - jnp.sum(x * labels, axis))

    @jax.jit
    def train(state, data, matrices):
        def step(state, k):
            slopes = jax.grad(objective)([s["h"] for s in state], *_batch(data, k))
            for matrix in matrices:
                slopes = [g @ matrix if by_output else matrix @ g for g in slopes]
            pairs = zip(state, slopes, strict=True)
            return [_update(rule_name, hyper, own, g, k) for own, g in pairs], None

        return jax.lax.scan(step, state, jnp.arange(steps))[0]

    trees = {v: setup.task.problem.model.unflatten(x) for v, x in _start(setup).items()}
    leaves = {v: [x.T if by_output else x for x in jax.tree.leaves(t)] for v, t in trees.items()}
    state = [dict(zip(leaves, own, strict=True)) for own in zip(*leaves.values(), strict=True)]
    matrices = [matrix.root @ matrix.root.T for matrix in setup.dynamics.system.matrices.values()]
    arguments = jax.device_put((state, _batched(setup), matrices))
    return lambda: train(*arguments), steps


@lru_cache(maxsize=1)
def _batched(setup):
    """Shuffled beforehand, which makes a plain step up to a third faster than gathering rows."""
    return jax.device_put(tuple(part[setup.task.batches] for part in setup.task.problem.rows))


def _batch(data, k):
    return tuple(part[k % len(part)] for part in data)


def _start(setup):
    return setup.dynamics.space.density("sigma", SIGMA).draw(np.random.default_rng(0))


def _update(rule_name, hyper, state, g, k):
    h, eta = state["h"], hyper["eta"]
    if rule_name == "heavy_ball":
        v = hyper["mu"] * state["v"] - eta * g
        return {"h": h + v, "v": v}
    if rule_name == "adam":
        b1, b2 = hyper["b1"], hyper["b2"]
        m, s = b1 * state["m"] + (1 - b1) * g, b2 * state["s"] + (1 - b2) * g**2
        scale = jnp.sqrt(s / (1 - b2 ** (k + 1))) + hyper["eps"]
        return {"h": h - eta * m / (1 - b1 ** (k + 1)) / scale, "m": m, "s": s}
    if rule_name == "rmsprop":
        s = hyper["b2"] * state["s"] + (1 - hyper["b2"]) * g**2
        return {"h": h - eta * g / (jnp.sqrt(s) + hyper["eps"]), "s": s}
    return {"h": h - eta * g}


def dense(setup, rule_name):
    """`jacfwd` and `slogdet` on the whole state."""
    start = _start(setup)
    flat, unravel = ravel_pytree(start)

    @jax.jit
    def volume(flat, batch):
        def step(flat):
            state = unravel(flat)
            slope = jax.grad(setup.task.problem.model.objective)(state["h"], batch)
            return ravel_pytree(_update(rule_name, setup.dynamics.hyper, state, slope, 0))[0]

        return jnp.linalg.slogdet(jax.jacfwd(step)(flat))[1]

    batch = _batch(_batched(setup), 0)
    return lambda: volume(flat, batch), 1


def lanczos(setup, steps, depth):
    """Gradient descent with matfree's estimate of each log-determinant. It certifies nothing."""
    from matfree import decomp, funm, stochtrace

    eta, objective = setup.dynamics.hyper["eta"], setup.task.problem.model.objective
    start = _start(setup)["h"]
    integrand = funm.monte_carlo_funm_sym_logdet(decomp.tridiag_sym(depth))
    estimate = stochtrace.estimator_monte_carlo(integrand, stochtrace.sampler_signs(start, num=1))

    @jax.jit
    def train(h, data):
        def step(h, k):
            batch = _batch(data, k)
            slope, hessian = jax.linearize(lambda h: jax.grad(objective)(h, batch), h)
            return h - eta * slope, estimate(lambda v: v - eta * hessian(v), jax.random.key(k))

        return jax.lax.scan(step, h, jnp.arange(steps))

    arguments = jax.device_put((start, _batched(setup)))
    return lambda: train(*arguments), steps
