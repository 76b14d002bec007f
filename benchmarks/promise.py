"""The guarantee itself, measured over many runs on problems whose true risk is known.

python benchmarks/promise.py [RUNS]

Each run draws its own sample, start and probes. The proof of the bound needs the mean of
1[certified] exp(-prior - volume) to be at most 1, and promises a failure rate of at most delta.
"""

import sys
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import rel_entr

from pbverify.bounds.tails import BOUNDED
from pbverify.certification.densities import Space
from pbverify.loading import load_rule
from pbverify.models.builtin import build, parse_architecture
from pbverify.models.model import FlatModel, Model
from pbverify.numeric import rest
from pbverify.numeric.batches import Batches
from pbverify.numeric.evaluate import smoothness_key
from pbverify.numeric.run import END_TIME, Context, Program, begin, run_steps
from pbverify.symbolic.formula import log_determinant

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


@dataclass(frozen=True)
class Case:
    rule: str
    model: str
    route: str
    hyper: dict = field(default_factory=dict)
    steps: int = 3
    prior: float = 0.4  # narrower than the start, which keeps the variance of the mean small
    round_trip: bool = False
    from_rest: bool = False
    least_mean: float = 0.0  # where the run is onto and the route exact, the mean is 1


CASES = {
    "gd, exact": Case("gd", "linear", "exact", {"eta": 1.2}, least_mean=1),
    "gd, trace": Case("gd", "least_squares", "trace", {"eta": 0.2}, least_mean=0.5),
    "gd, one product": Case("gd", "least_squares", "product", {"eta": 0.45}, 1, least_mean=0.1),
    "nesterov, round trip and solve": Case(
        "nesterov", "mlp:1", "solve", {"eta": 0.5, "mu": 0.7}, 2, round_trip=True, least_mean=0.9
    ),
    "heavy ball": Case("heavy_ball", "linear", "exact", {"eta": 1.0, "mu": 0.8}, 2, least_mean=1),
    "heavy ball from rest": Case(
        "heavy_ball", "linear", "exact", {"eta": 0.6, "mu": 0.3}, 6, from_rest=True, least_mean=1
    ),
    "power damping": Case("power_damping", "linear", "exact", {"eta": 0.3, "gamma": 1, "p": 1.5}),
    "adam": Case("adam", "linear", "exact", {"eta": 0.05, "b1": 0.8, "b2": 0.8, "eps": 0.1}, 2),
    "proximal point": Case("proximal_point", "linear", "product", {"eta": 1.2}, least_mean=1),
    "gradient flow, trace": Case("gradient_flow", "linear", "trace", least_mean=1),
    "gradient flow, probe": Case("gradient_flow", "linear", "product", least_mean=1),
    "staircase, round trip": Case("gd", "staircase", "exact", {"eta": 1.0}, 1, 0.03, True),
}


@dataclass(frozen=True)
class Figures:
    mean: float
    error: float  # the standard error of the mean
    at_least: float  # a lower confidence bound on the mean, which a heavy tail cannot spoil
    issued: float
    failure_rate: float


def measure(case, runs, seed=0):
    with jax.enable_x64(True):
        rule, (model, linear) = load_rule(case.rule), _model(case.model)
        space = Space(rule, model, ("h",) if case.from_rest else tuple(rule.state), {})
        start, prior = space.density("sigma", 1.0), space.density("prior", case.prior)
        generator = np.random.default_rng(seed)
        picks = generator.choice(len(CHANCES), (runs, M), p=CHANCES)
        resting = {variable: np.zeros(model.size) for variable in rule.state}
        starts = [resting | start.draw(generator) for _ in range(runs)]
        end = _run_all(case, rule, model, linear, starts, picks, start.widths)
        losses = np.asarray(jax.vmap(model.losses, (0, None))(end.state["h"], ATOMS))
    nats = end.tallies["volume"] + [
        start.log_density(x) - prior.log_density({v: end.state[v][run] for v in end.state})
        for run, x in enumerate(starts)
    ]
    if case.from_rest:
        nats += rest.final_charge(end.basis["h"])
    nats = np.where((end.failure == 0) & np.isfinite(nats), nats, np.inf)
    empirical, true = np.take_along_axis(losses, picks, 1).mean(axis=1), losses @ CHANCES
    true = np.minimum(true, 1)
    divergence = rel_entr(empirical, true) + rel_entr(1 - empirical, 1 - true)
    wrong = (true > empirical) & (M * divergence > nats + BOUNDED.confidence(M, DELTA, 1))
    weights = np.exp(-nats)
    capped = np.minimum(weights, 30)
    return Figures(
        weights.mean(),
        weights.std() / runs**0.5,
        capped.mean() - 4 * capped.std() / runs**0.5,
        np.isfinite(nats).mean(),
        wrong.mean(),
    )


def _model(name):
    if name == "staircase":
        return FlatModel(
            Model(np.zeros(1), staircase, lambda h, x, y: (h[0] * x[0] > 0) != y)
        ), None
    return build(parse_architecture(name), 2, 2)[:2]


def _run_all(case, rule, model, linear, starts, picks, widths):
    trace = linear.hessian_trace if linear else None
    formula = log_determinant(rule)
    program = Program(
        rule, formula, model.objective, trace, case.route, case.round_trip, case.from_rest
    )
    clock = np.arange(case.steps, dtype=float)
    table = {name: np.full(case.steps, float(value)) for name, value in case.hyper.items()}
    table |= {rule.clock: clock, END_TIME: clock + 1}

    def run(state, data, smoothness, key):
        inputs = table | {smoothness_key(None): jnp.full(case.steps, smoothness)}
        context = Context(Batches((data[0][None], data[1][None]), M), {}, {}, widths, key)
        return run_steps(program, begin(program, state), inputs, case.steps, context)

    samples = ATOMS[0][picks], ATOMS[1][picks]
    bounds = np.array([linear.smoothness(rows, None) if linear else np.nan for rows in samples[0]])
    states = {variable: np.stack([x[variable] for x in starts]) for variable in rule.state}
    keys = jax.random.split(jax.random.key(0), len(starts))
    return jax.device_get(jax.jit(jax.vmap(run))(states, samples, bounds, keys))


def main(count=50_000):
    print(f"{count:,} runs of each, m = {M}, delta = {DELTA}")
    for title, one in CASES.items():
        found = measure(one, count)
        print(
            f"{title:<32} mean {found.mean:.3f} +- {found.error:.3f}   "
            f"issued {found.issued:.3f}   wrong {found.failure_rate:.4f}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
