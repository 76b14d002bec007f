"""A condition for injectivity, put to the test at the largest curvature that it allows.

Where a continuous step's det J takes both signs, the step folds. So on objectives whose Hessians
reach L and -L, the sign must stay as it is with no curvature. This uses plain differences.
"""

import numpy as np

from pbverify.rules.expr import Kind, contains, name, nodes, substitute
from pbverify.tracing.evaluate import evaluate

_D, _STATES, _LARGEST, _NUDGE = 2, 12, 30.0, 1e-6


def keeps_orientation(rule, found, generator, excess=0.98):
    """None if the condition cannot be judged so. `excess` multiplies the curvature allowed."""
    updates = [rule.updates[v] for v in rule.state]
    if found.proviso or rule.flow or any(contains(update, "sign") for update in updates):
        return None  # a jump can mirror a piece of the space without folding it
    values = {h: generator.uniform(0.2, 0.9) for h in rule.hyperparameters} | {"d": _D, "k": 2}
    root = generator.normal(size=(_D, _D)) + 2 * np.eye(_D)
    values |= dict.fromkeys(rule.matrices, root @ root.T)
    constants = [p for p in nodes(*found.conditions) if p.op == "smoothness"]
    conditions = [substitute(c, dict.fromkeys(constants, name("L_"))) for c in found.conditions]
    allowed = [
        bound
        for bound in np.geomspace(_LARGEST, 1e-3, 600)
        if all(evaluate(c, values | {"L_": bound}) for c in conditions)
    ][:1]
    if not allowed or len(constants) > 1:
        return None
    metric = np.linalg.inv(root) if constants and constants[0].value else np.eye(_D)
    # An implicit step is undone with the next state held fixed.
    held = {p: name(f"next {p.value}", p.kind) for p in nodes(*updates) if p.op == "next"}
    updates = [substitute(update, held) for update in updates]
    shapes = {v: _D if kind is Kind.VECTOR else 1 for v, kind in rule.state.items()}
    cuts = np.cumsum(list(shapes.values()))[:-1]

    def step(flat, gradient):
        state = dict(zip(shapes, np.split(flat, cuts), strict=True))
        return np.hstack([evaluate(update, values | state, gradient) for update in updates])

    def orientation(flat, gradient):
        moves = _NUDGE * np.eye(len(flat))
        columns = [step(flat + move, gradient) - step(flat - move, gradient) for move in moves]
        jacobian = np.array(columns) / (2 * _NUDGE)
        is_clear = abs(jacobian).max() < 1e3 and np.linalg.cond(jacobian) < 1e6
        return np.sign(np.linalg.det(jacobian)) if is_clear else 0

    signs = set()
    for _ in range(_STATES):
        values |= {leaf.value: generator.normal(size=_D) for leaf in held.values()}
        size = generator.choice([0.01, 0.3, 2])
        state = {v: size * generator.normal(size=n) for v, n in shapes.items()}
        flat = np.hstack([abs(x) if v == "s" else x for v, x in state.items()])
        axes = np.linalg.qr(generator.normal(size=(_D, _D)))[0] @ metric
        phases = np.pi * generator.integers(2, size=_D)
        for bound in (0, excess * allowed[0]):
            signs.add(orientation(flat, lambda x: bound * np.sin(axes @ x + phases) @ axes))  # noqa: B023
    return not {1, -1} <= signs
