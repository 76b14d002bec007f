"""Random schemes on (h, v), and the algebra's proofs about them held against JAX's autodiff.

The checker is left out, so that it cannot hide a wrong proof. Run as
`python -m tests.geometry.generated COUNT`.
"""

import sys
from collections import Counter
from random import Random

import jax
import numpy as np

from pbverify.algebra.limits import Stalled
from pbverify.geometry import PROPERTIES
from pbverify.geometry.proofs import prove
from pbverify.loading import load_rule
from tests.symbolic.autodiff import Point

_VELOCITIES = [
    *["v"] * 3,
    "inv(P) @ v",
    "tanh(v)",
    "v/sqrt(1 + dot(v, v))",
    "v/sqrt(1 + dot(v, P @ v))",
    "(v + sum(v)/d)",
    "exp(-v^2)",
    "v*tanh(sum(v))",
]
_FORCES = [
    *["grad(h)"] * 4,
    "(grad(h) + a*h)",
    "P @ grad(P @ h)",
    "P @ grad(h)",
    "clip(grad(h), -a, a)",
    "grad(h)/(1 + norm(grad(h)))",
    "grad(h + mu*v)",
]


def random_scheme(random):
    pick = random.choice
    velocity, force = pick(_VELOCITIES), pick(_FORCES)
    form = pick(["splitting"] * 6 + ["implicit", "flow"])
    if form == "flow":
        lines = [f"dh/dt = {velocity}", f"dv/dt = -{force}{pick(['', ' - mu*v', ' - v^3'])}"]
    elif form == "implicit":
        share = pick(["1/2", "1/2", "1/3"])
        other = pick([share, f"(1 - {share})"])
        lines = [
            f"x = h + {share}*(next(h) - h); u = v + {other}*(next(v) - v)",
            f"h = h + eta/2*{pick(['u', 'inv(P) @ u', 'tanh(u)'])}; v = v - eta/2*grad(x)",
        ]
    else:
        size = ["eta/2", "a*eta", "(1 - 2*a)*eta"]
        moves = [
            lambda: f"h = h + {pick(size)}*{velocity}",
            lambda: f"v = v - {pick(size)}*{force}",
            lambda: pick(["v = exp(-eta*a)*v", "v = mu*v", "h = h/mu", "v = -v"]),
        ]
        lines = [move() for move in random.sample(moves[: pick([2, 2, 3])] * 2, pick([2, 3]))]
        lines += lines[-2::-1] * pick([0, 1, 1])
    return "\n".join(["state h, v; matrix P", *lines])


def defects(point, constant):
    """For each property, how far it is from holding. `constant` is the conformal one, or 0."""
    rule, J, image = point.rule, point.jacobian(), point.step()
    omega = np.kron([[0, 1], [-1, 0]], np.eye(len(J) // 2))
    pulled = J.T @ omega + omega @ J if rule.flow else J.T @ omega @ J

    def round_trip(flip, sign):
        def flipped(state):
            return {"h": state["h"], "v": flip * state["v"]}

        hyper = point.hyper | {"eta": sign * point.hyper.get("eta", 1)}
        back = Point(rule, point.objective, point.state, hyper, point.clock)
        there = flipped(back.step(flipped(point.state if rule.flow else image)))
        return [there[x] + image[x] if rule.flow else there[x] - point.state[x] for x in "hv"]

    values = [
        np.trace(J) if rule.flow else abs(np.linalg.det(J)) - 1,
        pulled - (not rule.flow) * omega,
        pulled - (point.value_of(constant) if constant else pulled[0, len(J) // 2]) * omega,
        round_trip(-1, 1),
        round_trip(1, -1),
    ]
    return {name: np.max(np.abs(x)) for name, x in zip(PROPERTIES, values, strict=True)}


def check(seed):
    """Counts of (property, whether it was proved, whether autodiff finds it at a random point)."""
    rule, proved = load_rule(random_scheme(Random(seed))), {}
    for name in PROPERTIES:
        try:
            proved[name] = prove(rule, name)
        except Stalled:
            continue
    with jax.enable_x64(True):
        found = defects(Point.random(rule, np.random.default_rng(seed)), proved.get("conformal"))
    assert not [name for name in proved if not found[name] < 1e-8], (rule.text, found)
    return Counter((name, name in proved, bool(found[name] < 1e-8)) for name in PROPERTIES)


if __name__ == "__main__":
    totals = sum(map(check, range(int(sys.argv[1]))), Counter())
    for (name, is_proved, holds), count in sorted(totals.items()):
        print(f"{name:18} proved: {is_proved!s:6} holds at the point: {holds!s:6} {count}")
