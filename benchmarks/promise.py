"""The guarantee itself, measured over many runs on problems whose true risk is known.

python benchmarks/promise.py [RUNS]

The proof of the bound needs the mean of 1[certified] exp(-prior - volume) to be at most 1, and
promises a failure rate of at most delta. For each sample, `certify`'s own code chooses the route,
argues for injectivity and builds the program. That program then runs from many draws at once.
"""

import sys
from dataclasses import dataclass, field
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import rel_entr

import pbverify as pb
from pbverify.certification.dynamics.loop import ending_at, launch_of
from pbverify.certification.precision import own_jax_settings
from pbverify.certification.request import make_request
from pbverify.certification.settings import Settings
from pbverify.certification.setup import set_up
from pbverify.certification.store.journal import NO_JOURNAL
from pbverify.certification.task import no_progress
from pbverify.numeric.run import begin, chunk_inputs, run_steps

M, DELTA = 12, 0.2
# The distribution: one of these points at random, whose label is flipped one time in five.
POINTS = np.array([[1.0, 0.2], [-0.3, 1.0], [-1.0, 0.3], [0.1, -1.0]])
ATOMS = np.tile(POINTS, (2, 1)), np.array([1, 1, 0, 0, 0, 0, 1, 1])
CHANCES = np.repeat([0.2, 0.05], 4)
TREAD = 0.25


def staircase(h, x, y):
    """Its gradient follows h in smooth steps, so that one step of size 1 folds the line up."""
    frequency = 2 * jnp.pi / TREAD
    return jnp.sum(h**2 / 2 + jnp.cos(frequency * h) / frequency**2)


STAIRCASE = pb.Model(np.zeros(1), staircase, lambda h, x, y: (h[0] * x[0] > 0) != y)


@dataclass(frozen=True)
class Case:
    rule: str
    model: object
    route: str  # the one that `certify` is expected to take
    hyper: dict = field(default_factory=dict)
    steps: int = 3
    prior: float = 0.4  # narrower than the start, which keeps the variance of the mean small
    start: str = "random"
    least_mean: float = 0.0  # where the run is onto and the route exact, the mean is 1

    @property
    def settings(self):
        """For `certify`."""
        return {
            "hyper": self.hyper,
            "horizon" if "flow" in self.rule else "steps": self.steps,
            "sigma": 1.0,
            "prior": self.prior,
            "delta": DELTA,
            "start": self.start,
            "volume": "probe" if self.route in ("product", "solve") else self.route,
            "classes": [0, 1] if isinstance(self.model, str) else None,
        }


CASES = {
    "gd, exact": Case("gd", "linear", "exact", {"eta": 1.2}, least_mean=1),
    "gd, trace": Case("gd", "least_squares", "trace", {"eta": 0.2}, least_mean=0.5),
    "gd, one product": Case("gd", "least_squares", "product", {"eta": 0.28}, 2, least_mean=0.1),
    "nesterov, round trip and solve": Case(
        "nesterov", "mlp:1", "solve", {"eta": 0.4, "mu": 0.7}, 2, least_mean=0.9
    ),
    "heavy ball": Case("heavy_ball", "linear", "exact", {"eta": 1.0, "mu": 0.8}, 2, least_mean=1),
    "heavy ball from rest": Case(
        "heavy_ball", "linear", "exact", {"eta": 0.6, "mu": 0.3}, 6, start="rest", least_mean=1
    ),
    "power damping": Case("power_damping", "linear", "exact", {"eta": 0.3, "gamma": 1, "p": 1.5}),
    "adam": Case("adam", "linear", "exact", {"eta": 0.05, "b1": 0.8, "b2": 0.8, "eps": 0.1}, 2),
    "proximal point": Case("proximal_point", "linear", "product", {"eta": 1.2}, least_mean=1),
    "gradient flow, trace": Case("gradient_flow", "linear", "trace", least_mean=1),
    "gradient flow, probe": Case("gradient_flow", "linear", "product", least_mean=1),
    "staircase, round trip": Case("gd", STAIRCASE, "exact", {"eta": 1.0}, 1, 0.03),
}


@dataclass(frozen=True)
class Figures:
    mean: float
    error: float  # the standard error of the mean
    at_least: float  # a lower confidence bound on the mean, which a heavy tail cannot spoil
    issued: float
    failure_rate: float
    first: float  # prior + volume on `sample(0)` under the seed 0, to hold against `certify`


def sample(index):
    picks = np.random.default_rng(index).choice(len(CHANCES), M, p=CHANCES)
    return ATOMS[0][picks], ATOMS[1][picks]


def measure(case, runs, samples):
    @cache
    def compiled(program):
        def run(carry, key, inputs, stop, context):
            return run_steps(program, carry, inputs, stop, context._replace(key=key))

        return jax.jit(jax.vmap(run, (0, 0, None, None, None)))

    with own_jax_settings():
        found = [_on_sample(case, index, runs // samples, compiled) for index in range(samples)]
    nats, wrong = np.concatenate(found, axis=1)
    weights = np.exp(-nats)
    capped = np.minimum(weights, 30)
    return Figures(
        weights.mean(),
        weights.std() / runs**0.5,
        capped.mean() - 4 * capped.std() / runs**0.5,
        np.isfinite(nats).mean(),
        wrong.mean(),
        nats[0],
    )


def _on_sample(case, index, count, compiled):
    """Each run's prior + volume, which is infinite if it is refused, and whether it is wrong."""
    rows, settings = sample(index), Settings(**case.settings)
    request = make_request(case.rule, case.model, rows, None, None, None, settings)
    (setup,) = set_up(request, request.models, index, NO_JOURNAL, no_progress)
    system, plan, task = setup.dynamics.system, setup.plan(), setup.task
    course, (draw,) = setup.dynamics.prepare(plan), plan.draws()
    assert course.program.route == case.route

    first, source = launch_of(draw), np.random.default_rng([1, index])
    starts = [first.drawn, *(draw.start.draw(source) for _ in range(count - 1))]
    starts = [course.resting | drawn for drawn in starts]
    keys = jnp.concatenate([first.key[None], jax.random.split(first.key, count - 1)])
    carry = jax.tree.map(
        lambda x: np.stack([x] * count), jax.device_get(begin(course.program, starts[0]))
    )
    carry = carry._replace(state={v: np.stack([x[v] for x in starts]) for v in starts[0]})
    context = system.context(system.data, first.widths, None)
    inputs, stop = chunk_inputs(course.table, 0, len(course.times) - 1)
    ends = jax.device_get(compiled(course.program)(carry, keys, inputs, stop, context))
    assert stop == len(course.times) - 1

    nats = np.full(count, np.inf)
    for run in np.flatnonzero(ends.failure == 0):
        end = ending_at(system, stop, starts[run], jax.tree.map(lambda x, run=run: x[run], ends))
        prior = draw.start.log_density(end.initial) - draw.priors[0].log_density(end.final)
        nats[run] = np.nan_to_num(prior + end.volume, nan=np.inf, posinf=np.inf)
    losses = jax.vmap(task.problem.model.losses, (0, None))
    empirical = np.mean(np.asarray(losses(ends.state["h"], rows)), axis=1)
    true = np.minimum(np.asarray(losses(ends.state["h"], ATOMS)) @ CHANCES, 1)
    divergence = rel_entr(empirical, true) + rel_entr(1 - empirical, 1 - true)
    allowed = nats + task.tail.confidence(task.m, DELTA, plan.total)
    return nats, (true > empirical) & (M * divergence > allowed)


def main(count=50_000):
    samples = max(1, count // 1000)
    print(f"{count:,} runs of each, on {samples:,} samples, m = {M}, delta = {DELTA}")
    for title, one in CASES.items():
        found = measure(one, count, samples)
        print(
            f"{title:<32} mean {found.mean:.3f} +- {found.error:.3f}   "
            f"issued {found.issued:.3f}   wrong {found.failure_rate:.4f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
