"""A hunt for wrong certificates, on generated problems whose true error is known.

python benchmarks/hunt.py [--runs 22] [--rules rmsprop,adam] [--starts random,rest] [--log FILE]

It uses nothing but `pb.certify`, so it also runs on other versions of the package. Each problem is
a finite population with a known chance of each label. Runs come in groups that share a rule, a
route and a shape, since compiling takes longer than training.
"""

import argparse
import inspect
import json
import os
import re
import warnings
import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from importlib.metadata import version
from importlib.resources import files

import numpy as np

import pbverify as pb

DELTA, POPULATION = 0.05, 200
RULES = {
    path.name.removesuffix(".rule"): re.sub(r"(?m)^(#|default).*", "", path.read_text())
    for path in sorted((files("pbverify") / "rules" / "builtin").iterdir(), key=str)
}
SHAPES = [(5, 8), (12, 16), (28, 24), (40, 48)]  # rows and features
FEATURES = ["gaussian", "sparse", "one-hot", "tied", "badly scaled"]
TEMPERS = ["sensible", "long", "wild"], [0.35, 0.1, 0.55]
# For each hyperparameter but the step size: a usual value, and some that nobody should choose.
VALUES = {
    **dict.fromkeys(("mu", "b1", "beta"), (0.9, [1e-12, 0.01, 0.5, 0.999])),
    **dict.fromkeys(("b2", "b3"), (0.99, [0.1, 0.9, 0.99999])),
    **dict.fromkeys(("gamma", "delta", "alpha"), (1.0, [1e-6, 0.01, 30.0])),
    **dict.fromkeys(("lam", "T"), (1e-3, [1e-12, 0.1, 10.0])),
    "eps": (1e-8, [1e-30, 1e-16, 1e-3]),
    "rho": (0.01, [1e-9, 1.0, 100.0]),
    "p": (1.0, [0.2, 2.0, 8.0]),
    "Q": (100.0, [1e-2, 1.0, 1e6]),
}
SCHEDULES = {
    "constant": lambda k, steps: 1.0,
    "cosine": lambda k, steps: (1 + np.cos(np.pi * k / steps)) / 2,
    "growing": lambda k, steps: 1e4 ** (k / steps),
    "late jump": lambda k, steps: 1.0 if k < 0.8 * steps else 300.0,
    "spikes": lambda k, steps: 1e6 if k % 50 == 49 else 1.0,
}
KNOWN = inspect.signature(pb.certify).parameters


@dataclass(frozen=True)
class Group:
    rule: str
    start: str
    volume: str

    def generator(self, *branch):
        return np.random.default_rng([zlib.crc32(repr(self).encode()), *branch])

    @property
    def is_flow(self):
        return "/dt" in RULES[self.rule]


def groups(rules, starts):
    for rule in rules:
        text = RULES[rule]
        random = ["auto"]
        if "hess" in (pb.derive(rule).logdet or "hess"):
            random += ["probe", "trace"]
        several = len({*re.findall(r"(?m)^d?(\w+)(?:/dt)? =", text)} - {"g", "x", "y"}) > 1
        volumes = {"random": random, "rest": ["auto"] * several, "staged": ["auto"]}
        yield from (Group(rule, start, volume) for start in starts for volume in volumes[start])


def population(kind, size, rng):
    rows = rng.normal(size=(POPULATION, size)) / size**0.5
    if kind == "sparse":
        return rows * (rng.random(rows.shape) < 2 / size) * size**0.5
    if kind == "one-hot":
        return np.eye(size)[rng.integers(size, size=POPULATION)]
    if kind == "tied":  # few distinct rows, and columns in equal pairs
        return np.repeat(rows[rng.integers(size // 2, size=POPULATION), : size // 2], 2, axis=1)
    return rows * 10 ** rng.uniform(-6, 3, size) if kind == "badly scaled" else rows


def hyperparameters(group, wild, steps, size, rng):
    names = set(re.findall(r"\w+", RULES[group.rule]))
    hyper = {
        name: float(rng.choice(odd)) if wild and rng.random() < 0.4 else usual
        for name, (usual, odd) in VALUES.items()
        if name in names
    }
    if wild and not group.is_flow:  # each new number, unlike a schedule, is checked by algebra
        hyper = {name: (lambda k, value=value: value) for name, value in hyper.items()}
    if "P" in names:
        rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
        hyper["P"] = rotation * np.geomspace(1, 1e-9 if wild else 0.1, size) @ rotation.T
    if "eta" in names:
        eta = float(10 ** (rng.uniform(-4, 4) if wild else rng.uniform(-2, -0.7)))
        shape = SCHEDULES[rng.choice(list(SCHEDULES)[: None if wild else 2])]
        hyper["eta"] = lambda k: eta * shape(k, steps)
    return hyper


def problem(group, index):
    """The arguments of `certify`, the population, its chances of the label 1, and a description."""
    shared, rng = group.generator(), group.generator(1, index)
    m, size = SHAPES[shared.integers(len(SHAPES))]
    linear = group.volume == "trace" or "matrix" in RULES[group.rule] or shared.random() < 0.85
    model = str(shared.choice(["linear", "linear", "least_squares"])) if linear else "mlp:2"
    batch = m // 2 if shared.random() < 0.2 and not group.is_flow else None
    if (group.start, group.volume) == ("random", "auto"):  # every rule gets room to memorise
        (m, size), model, batch = (12, 40), "linear", None
    temper = str(rng.choice(TEMPERS[0], p=TEMPERS[1]))
    wild = temper == "wild"
    kind = str(
        rng.choice({"sensible": FEATURES[:4], "long": FEATURES[2:4], "wild": FEATURES}[temper])
    )
    scale = float(10 ** rng.uniform(-6, 2)) if wild and rng.random() < 0.3 else 1.0
    rows = population(kind, size, rng) * scale
    chances = np.full(POPULATION, 0.5)
    if rng.random() < 0.25:
        chances = np.where(rows @ rng.normal(size=size) > 0, 0.9, 0.1)
    picks = rng.integers(POPULATION, size=m)
    labels = (rng.random(m) < chances[picks]).astype(int)
    steps = int(
        rng.choice({"sensible": [10, 40, 150], "long": [5000], "wild": [1, 4, 30, 300]}[temper])
    )
    sigma = float(10 ** (rng.uniform(-6, 4) if wild else rng.uniform(-0.5, 0.5)))
    arguments = {
        "rule": group.rule,
        "model": model,
        "data": (rows[picks], labels),
        "hyper": hyperparameters(group, wild, steps, size, rng),
        "sigma": sigma,
        "batch_size": batch,
        "delta": DELTA,
        "seed": index,
        "start": group.start,
        "volume": group.volume,
        "assume_injective": group.start == "rest",
    }
    if group.is_flow:  # a stiff one would take minutes
        arguments["horizon"] = min(steps, 1000) / 10 / max(1, float(np.max(rows**2)))
    else:
        arguments["steps"] = steps
    if wild and rng.random() < 0.3 and group.start != "staged":
        arguments["prior"] = float(10 ** rng.uniform(-1, 2))
    if wild and rng.random() < 0.15 and linear and "centre" in KNOWN:
        arguments["centre"] = rng.normal(size=size) * 10 ** rng.uniform(0, 9)
    if group.start == "staged" and index % 8:  # the survey costs more than the run
        arguments["stages"] = {"survey": False}
    if "classes" in KNOWN:
        arguments["classes"] = [0, 1]
    described = {"temper": temper, "features": kind, "model": model, "m": m, "steps": steps}
    return arguments, rows, chances, described


def attempt(group, index):
    arguments, rows, chances, described = problem(group, index)
    found = {**vars(group), "index": index, **described}
    try:
        with warnings.catch_warnings(action="ignore"):
            cert = pb.certify(**arguments)
    except pb.InputError as error:  # such as a value outside the rule's assumptions
        return found | {"outcome": "refused", "reason": str(error)}
    if cert.bound is None:
        return found | {"outcome": "refused", "reason": cert.reason}
    error = float(np.mean(np.where(cert.predict(rows) == 1, 1 - chances, chances)))
    return found | {
        "outcome": "wrong" if cert.bound < error else "right",
        "route": cert.settings["volume"],
        "bound": cert.bound,
        "error": error,
        "nats": cert.terms["prior"] + cert.terms["volume"],
    }


def hunt(chosen, runs):
    """Routes that a rule does not have are refused at once, and are left out."""
    for group in chosen:
        for index in range(runs):
            found = attempt(group, index)
            if "trace route needs" in found.get("reason", ""):
                break
            yield found


def report(results):
    for key in ("start", "volume", "temper"):
        counts = defaultdict(Counter)
        for found in results:
            counts[found[key]][found["outcome"]] += 1
        print(f"{key:<10}{'runs':>8}{'issued':>8}{'refused':>9}{'wrong':>7}")
        for name, c in counts.items():
            issued = c["right"] + c["wrong"]
            print(f"  {name:<8}{c.total():>8}{issued:>8}{c['refused']:>9}{c['wrong']:>7}")
    issued = [found for found in results if "bound" in found]
    print("Issued, by route:", dict(Counter(found["route"] for found in issued)))
    print("Issued and below 0.99:", sum(found["bound"] < 0.99 for found in issued))
    for found in results:
        if found["outcome"] == "wrong" or "terms sum to" in found.get("reason", ""):
            print("Look into", found)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=22, help="in each group")
    parser.add_argument("--rules", default=",".join(RULES))
    parser.add_argument("--starts", default="random,rest" + ",staged" * ("stages" in KNOWN))
    parser.add_argument("--log", default=os.devnull, help="a file for each run's result, as JSON")
    given = parser.parse_args()
    # These programs are small, so optimising their machine code takes longer than running it.
    flags = "--xla_backend_optimization_level=0"
    flags += " --xla_cpu_use_fusion_emitters=false" * version("jaxlib").startswith("0.10.")
    os.environ.setdefault("XLA_FLAGS", flags)
    results = []
    with open(given.log, "w") as log:
        for found in hunt(groups(given.rules.split(","), given.starts.split(",")), given.runs):
            results.append(found)
            print(json.dumps(found), file=log, flush=True)
    report(results)


if __name__ == "__main__":
    main()
