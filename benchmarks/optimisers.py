"""How many stock optimisers reach a formula, and whether autodiff of their own code bears it out.

    python -m benchmarks.optimisers [optax] [contrib] [chains] [torch] [NAME ...]

The weights are a 2 x 3 matrix and a bias. Each formula is compared with the log-determinant of the
dense Jacobian of the optimiser's own step, which never goes through the translation.
Torch's step is differentiated by finite differences.
"""

import sys
import time
import warnings
from collections import Counter
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import pbverify as pb
from pbverify.loading import load_rule
from pbverify.numeric.step import evaluator_at
from pbverify.rules.expr import Kind
from pbverify.rules.parse import parse_formula
from pbverify.tracing.objective import Ripples
from pbverify.tracing.quick import compile_quickly

PARAMS = {"bias": np.zeros(2), "weight": np.zeros((2, 3))}
STEPS = (1, 2, 3, 9, 10, 200)

_OPTAX = """adabelief adadelta adafactor adagrad adam adamax adamaxw adamw adan amsgrad fromage lamb
lars lbfgs lion nadam nadamw noisy_sgd novograd optimistic_adam optimistic_adam_v2
optimistic_gradient_descent polyak_sgd radam rmsprop rprop sgd sign_sgd signum sm3 yogi"""
_CONTRIB = """acprop ademamix adopt cocob dadapt_adamw dog dowg dpsgd galore madgrad momo momo_adam
muon prodigy schedule_free_adamw schedule_free_sgd simplified_ademamix sophia"""
_TORCH = (
    "ASGD Adadelta Adafactor Adagrad Adam AdamW Adamax LBFGS Muon NAdam RAdam RMSprop Rprop SGD"
)
_LABELS = {"bias": "plain", "weight": "adaptive"}
GROUPS: dict[str, dict[str, Any]] = {
    "optax": {name: f"optax:{name}" for name in _OPTAX.split()},
    "contrib": {name: f"optax:{name}" for name in _CONTRIB.split()}
    | {
        "mechanize": optax.contrib.mechanize(optax.sgd(0.1)),
        "sam": optax.contrib.sam(optax.sgd(0.1), optax.sgd(0.05), opaque_mode=True),
        "schedule_free": optax.contrib.schedule_free(optax.sgd(0.1), 0.1),
    },
    "chains": {
        "warmup_cosine": optax.adamw(optax.warmup_cosine_decay_schedule(0.0, 0.1, 5, 1000)),
        "masked": optax.masked(optax.adam(0.1), {"bias": False, "weight": True}),
        "decay_mask": optax.adamw(0.1, mask={"bias": False, "weight": True}),
        "multi_transform": optax.multi_transform(
            {"plain": optax.sgd(0.1, 0.9), "adaptive": optax.adam(0.1)}, _LABELS
        ),
        "MultiSteps": optax.MultiSteps(optax.adam(0.1), 4, accumulator_dtype=None),
        "lookahead": optax.lookahead(optax.sgd(0.1, 0.9), 4, 0.5),
        "factored": optax.adafactor(0.1, min_dim_size_to_factor=2),
    },
    # With Nesterov's term, Muon's formula has the derivative of code that rounds to bfloat16.
    "torch": {name: f"torch:{name}" for name in _TORCH.split()}
    | {"Muon": "torch:Muon(nesterov=false)"},
}


@jax.enable_x64(True)
def disagreement(source: Any, formula: str, params: Any) -> tuple[float, int]:
    """The largest gap between the formula and autodiff, and at how many points det J is not 0."""
    rule, objective = load_rule(source, params), Ripples()
    origin, draw = rule.origin, np.random.default_rng(0)
    assert origin is not None
    trace, claim = origin.code.at(origin.dimension), parse_formula(formula, rule)
    # Off the defaults, where an eps of 1e-8 or a decay of 0 would hide a misplaced term.
    defaults = {**trace.code.example_hyper(), **origin.defaults}
    hyper = {key: 0.03 if 0 <= x < 0.01 else 0.97 * x for key, x in defaults.items()}

    def both(state: dict[str, Any], k: Any) -> tuple[Any, Any]:
        point, unravel = ravel_pytree(state)
        matrix = jax.jacfwd(lambda x: ravel_pytree(trace.step(unravel(x), hyper, k, objective))[0])
        value = evaluator_at(rule, objective, state, {**origin.bindings, **hyper}, k)(claim)
        return value, jnp.linalg.svd(matrix(point), compute_uv=False)

    run, gaps, regular = compile_quickly(both), [], 0
    shapes = {v: origin.dimension if kind is Kind.VECTOR else () for v, kind in rule.state.items()}
    # With each variable large in turn, so that both sides of a running maximum are reached.
    for k, large in product(STEPS, [None, *shapes]):
        state = {
            v: draw.uniform(0.3, 1.3, shape) * (9 if v == large else 1)
            for v, shape in shapes.items()
        }
        claimed, sizes = run(state, k)
        if np.isfinite(sizes).all() and not np.isnan(claimed):
            is_singular = sizes[-1] < 1e-9 * sizes[0]
            gaps.append(float(claimed > -15) if is_singular else abs(np.log(sizes).sum() - claimed))
            regular += not is_singular
    return max(gaps, default=np.nan), regular


def main(wanted: list[str]) -> int:
    warnings.simplefilter("ignore")
    reached, wrong = Counter[str](), 0
    for group, sources in GROUPS.items():
        for name, source in sources.items():
            if wanted and group not in wanted and name not in wanted:
                continue
            params = PARAMS["weight"] if name == "Muon" else PARAMS  # it takes only matrices
            began = time.process_time()
            try:
                formula = pb.derive(source, params=params).logdet
            except pb.InputError as error:
                print(f"{name:28} no rule: {str(error)[:100]}", flush=True)
                continue
            seconds, check = time.process_time() - began, "no formula"
            if formula is not None:
                gap, points = disagreement(source, formula, params)
                reached[group] += gap < 1e-4
                wrong += gap >= 1e-4
                check = f"off by {gap:.0e} ({points} points with det J != 0)  {formula[:60]}"
            print(f"{name:28} {seconds:4.1f} s  {check}", flush=True)
    print(", ".join(f"{group}: {n} of {len(GROUPS[group])}" for group, n in reached.items()))
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
