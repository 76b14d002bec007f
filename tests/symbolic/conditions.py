"""The conditions for injectivity, put to the test in plain NumPy.

Where a continuous step's det J takes both signs, the step folds. So on objectives whose Hessians
reach L and -L, the sign must stay as it is with no curvature. Limits on the states come from
Lipschitz constants, which are held against pairs of states.
"""

from functools import partial

import numpy as np

from pbverify.algebra.limits import Stalled, time_limit
from pbverify.rules.expr import COMPARISONS, Kind, fold, name, nodes, substitute
from pbverify.rules.functions import FUNCTIONS
from pbverify.symbolic.display import Display
from pbverify.symbolic.jumps import may_jump
from pbverify.symbolic.lipschitz import Lipschitz
from pbverify.symbolic.translation import Translation

_D, _STATES, _LARGEST, _NUDGE = 2, 12, 30.0, 1e-6

# The unknown functions, potentials and their gradients are 1-Lipschitz.
_OPERATIONS = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power},
    **{"neg": np.negative, "min": np.minimum, "max": np.maximum, "where": np.where, "sum": np.sum},
    **{"@": np.matmul, "inv": np.linalg.inv, "I": lambda: np.eye(_D), "pi": lambda: np.pi},
    **{op: partial(row.evaluate, "numpy") for op, row in FUNCTIONS.items()},
    **COMPARISONS,
    "fill": lambda x: np.full(_D, x),
    "function": lambda *vectors: np.roll(np.sin(sum(vectors)), 1),
    "potential": lambda x: -np.cos(x).sum() / _D,
    "potential_grad": lambda x: np.sin(x) / _D,
}


def waves(size, axes, phases):
    """An objective whose Hessian's norm reaches `size`, if the axes are orthonormal."""
    return {
        "objective": lambda x: -size * np.cos(axes @ x + phases).sum(),
        "grad": lambda x: size * np.sin(axes @ x + phases) @ axes,
        "hess": lambda x: size * axes.T * np.cos(axes @ x + phases) @ axes,
    }


def evaluate(expr, values, objective=None):
    def combine(part, args):
        if part.op == "next":
            return values[f"next {part.value}"]
        if part.op in ("name", "number"):
            return np.asarray(values[part.value] if part.op == "name" else part.value, float)
        return np.asarray((_OPERATIONS.get(part.op) or objective[part.op])(*args), float)

    with np.errstate(all="ignore"):
        return fold(expr, combine)


def _constants(rule, generator):
    values = {h: generator.uniform(0.2, 0.9) for h in rule.hyperparameters}
    values |= {v: generator.normal(size=_D) for v in (*rule.vectors, *rule.noises)}
    return values | {"d": _D, rule.clock: 2}


def _state(rule, generator, size):
    shapes = {v: _D if kind is Kind.VECTOR else 1 for v, kind in rule.state.items()}
    state = {v: size * generator.normal(size=n) for v, n in shapes.items()}
    return {v: abs(x) if v == "s" else x for v, x in state.items()}


def is_undone(rule, inverse, generator):
    """Whether a closed-form inverse recovers a state. True where the step is not defined."""
    values = _constants(rule, generator) | dict.fromkeys(rule.matrices, np.eye(_D) + 1)
    state, objective = _state(rule, generator, 1), waves(1.0, np.eye(_D) + 0.3, np.ones(_D))
    after = {f"next {v}": evaluate(e, values | state, objective) for v, e in rule.updates.items()}
    return not np.isfinite(np.hstack([*after.values()])).all() or all(
        np.allclose(evaluate(value, values | after, objective), state[v], 1e-5, 1e-6)
        for v, value in inverse
    )


def keeps_lipschitz_constants(rule, generator):
    """With each R as small as the two states allow. None if no constants were found."""
    if rule.implicit or rule.flow:
        return None
    try:
        with time_limit():
            translation = Translation(rule)
            lipschitz = Lipschitz(translation, [rule.before(v) for v in rule.state])
            found = {e: lipschitz.of(e) for e in rule.updates.values()}
            display = Display(translation)
            constants = {e: list(map(display, row)) for e, row in found.items()}
    except Stalled:
        return None
    curvature = {
        p: name("L_") for row in constants.values() for p in nodes(*row) if p.op == "smoothness"
    }
    values = (
        _constants(rule, generator) | {"L_": 1.0} | dict.fromkeys(rule.matrices, np.eye(_D) + 1)
    )
    objective = waves(1.0, np.linalg.qr(generator.normal(size=(_D, _D)))[0], np.zeros(_D))
    for _ in range(_STATES):
        first = _state(rule, generator, generator.choice([0.01, 0.3, 2]))
        move = _state(rule, generator, generator.choice([1e-4, 1]))
        ends = [values | first, values | {v: first[v] + move[v] for v in first}]
        for subject, label in (limit.parts for limit in lipschitz.limits):
            if subject.op == "name" and subject.value not in values:  # a Lipschitz function
                values[label.value] = _D**0.5 if "objective" in subject.value else 1.0
                continue
            sizes = [evaluate(subject, end, objective) for end in ends]
            is_matrix = subject.kind is Kind.MATRIX
            values[label.value] = np.max(np.linalg.norm(sizes, 2, (1, 2)) if is_matrix else sizes)
        for update, row in constants.items():
            before, after = (evaluate(update, end, objective) for end in ends)
            allowed = sum(
                evaluate(substitute(c, curvature), values) * np.linalg.norm(move[v])
                for c, v in zip(row, rule.state, strict=True)
            )
            if np.linalg.norm(after - before) > allowed * (1 + 1e-6):
                return False
    return True


def keeps_orientation(rule, found, generator, excess=0.98):
    """None if the condition cannot be judged so. `excess` multiplies the curvature allowed."""
    updates = [rule.updates[v] for v in rule.state]
    if found.proviso or rule.flow or may_jump(rule):
        return None  # a jump can mirror a piece of the space without folding it
    values = _constants(rule, generator)
    root = generator.normal(size=(_D, _D)) + 2 * np.eye(_D)
    values |= dict.fromkeys(rule.matrices, root @ root.T)
    constants = [p for p in nodes(*found.conditions) if p.op == "smoothness"]
    conditions = [substitute(c, dict.fromkeys(constants, name("L_"))) for c in found.conditions]
    bounds = np.geomspace(_LARGEST, 1e-3, 600)
    holds = [evaluate(c, values | {"L_": bounds}) + 0 * bounds for c in conditions]
    allowed = list(bounds[np.all([bounds, *holds], axis=0)][:1])
    if not allowed or len(constants) > 1:
        return None
    metric = np.linalg.inv(root) if constants and constants[0].value else np.eye(_D)
    shapes = {v: _D if kind is Kind.VECTOR else 1 for v, kind in rule.state.items()}
    cuts = np.cumsum(list(shapes.values()))[:-1]

    def step(flat, objective):
        state = dict(zip(shapes, np.split(flat, cuts), strict=True))
        return np.hstack([evaluate(update, values | state, objective) for update in updates])

    def orientation(flat, objective):
        moves = _NUDGE * np.eye(len(flat))
        columns = [step(flat + move, objective) - step(flat - move, objective) for move in moves]
        jacobian = np.array(columns) / (2 * _NUDGE)
        is_clear = abs(jacobian).max() < 1e3 and np.linalg.cond(jacobian) < 1e6
        return np.sign(np.linalg.det(jacobian)) if is_clear else 0

    signs = set()
    for _ in range(_STATES):
        # An implicit step is undone with the next state held fixed.
        values |= {f"next {v}": generator.normal(size=_D) for v in rule.implicit}
        flat = np.hstack(list(_state(rule, generator, generator.choice([0.01, 0.3, 2])).values()))
        axes = np.linalg.qr(generator.normal(size=(_D, _D)))[0] @ metric
        phases = np.pi * generator.integers(2, size=_D)
        for bound in (0, excess * allowed[0]):
            signs.add(orientation(flat, waves(bound, axes, phases)))
    return not {1, -1} <= signs
