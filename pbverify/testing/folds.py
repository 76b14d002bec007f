"""Whether a step can be undone: a search for a second state with the same image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from pbverify.errors import InputError
from pbverify.numeric.evaluate import Evaluator
from pbverify.rules.analysis import Injectivity
from pbverify.rules.expr import Expr, name, nodes, substitute
from pbverify.testing.search import UNDEFINED, Example, FailedCase, Judge, Skip
from pbverify.testing.strategies import holds
from pbverify.testing.subject import State, Step, Subject
from pbverify.tracing.quick import compile_quickly

_RADII = np.repeat([0.03, 0.3, 1.0, 3.0], 3)  # of the starting points, around the state
_ITERATIONS = 30
_CONDITION = 1e5  # above this, two nearby states can share an image through rounding alone
_SINGULAR = Skip("the Jacobian is singular to within rounding")


def invertible_judge(subject: Subject, inverses: Sequence[Step]) -> Judge:
    rule = subject.rule
    if rule.flow:
        raise InputError(
            "a flow has no step to invert, and that of a smooth field is always invertible. "
            "Test its divergence with assert_logdet."
        )
    run = compile_quickly(lambda *arguments: _explore(subject, inverses, *arguments))

    def judge(case: Example) -> FailedCase | Skip | None:
        case = _off_the_grid(case)
        known = {**case.hyper, "d": case.dimension, "k": case.k}
        if not holds(rule.assumptions, known | case.state):
            return Skip("the state is at the edge of the assumptions")
        point, image, matrices, undone, rivals = run(case.state, case.hyper, case.k, case.objective)
        if not np.isfinite(np.linalg.norm(image) + np.linalg.norm(matrices[0])):
            return UNDEFINED
        scale = 1 + np.abs(point).max() + np.abs(image).max()
        condition = _condition(matrices[0])
        # Extreme values can flatten an invertible step to nothing, and a hyperparameter can make
        # det J = 0 by coincidence. Neither is a collapse.
        collapses = _is_moderate(case) and all(map(_is_singular, matrices))
        if condition > _CONDITION and not collapses:
            return _SINGULAR
        for flat, residual, matrix in zip(*rivals, strict=True):
            if residual < 1e-12 * scale and np.abs(flat - point).max() > 1e-3 * scale:
                rival = _unflatten(flat, case.state)
                is_sharp = collapses or _condition(matrix) < _CONDITION
                if is_sharp and holds(rule.assumptions, known | rival):
                    evidence = {f"the other {v}": rival[v] for v in case.state}
                    evidence |= {f"next({v})": x for v, x in _unflatten(image, case.state).items()}
                    return FailedCase("two states have the same image.", case, evidence)
        if collapses:
            return _SINGULAR
        for state in undone:
            for variable, value in state.items():
                if not np.abs(value - case.state[variable]).max() < 1e-9 * condition * scale:
                    evidence = {f"{variable} after the inverse": value}
                    return FailedCase("the inverse does not undo the step.", case, evidence)
        return None

    return judge


def closed_inverse(subject: Subject, found: Injectivity) -> list[Step]:
    """The inverse that the algebra wrote out, if there is one in closed form."""

    def undo(after: State, hyper: Any, k: Any, objective: Any) -> State:
        value = Evaluator(
            objective, subject.dimension, {**subject.constants, **hyper, "k": k}, after
        )
        return {variable: value(expr) for variable, expr in found.undo}

    return [undo] if found.undo else []


def within(conditions: Sequence[Expr], judge: Judge) -> Judge:
    """The judge, at a step size reduced until the conditions hold for the case's objective."""
    constants = {
        part: name(f"L {part.value}") for part in nodes(*conditions) if part.op == "smoothness"
    }
    conditions = [substitute(condition, constants) for condition in conditions]

    def restricted(case: Example) -> FailedCase | Skip | None:
        known: dict[str, Any] = {"d": case.dimension, "k": case.k}
        for part, constant in constants.items():
            stretch = np.linalg.norm(case.hyper[part.value], 2) if part.value else 1
            known[constant.value] = case.objective.smoothness * stretch
        hyper = dict(case.hyper)
        for _ in range(20):
            if holds(conditions, known | hyper):
                return judge(replace(case, hyper=hyper))
            if "eta" in hyper:
                hyper["eta"] /= 2
        return Skip("the condition for injectivity does not hold")

    return restricted


def _explore(
    subject: Subject, inverses: Sequence[Step], state: State, hyper: Any, k: Any, objective: Any
) -> tuple[Any, ...]:
    point, unravel = ravel_pytree(state)

    def linearise(flat: Any, nudge: Any) -> tuple[Any, Any]:
        scalars = enumerate(sorted(subject.rule.hyperparameters))
        nudged = hyper | {key: hyper[key] * (1 - nudge / (2 + i)) for i, key in scalars}

        def step(x: Any) -> tuple[Any, Any]:
            after = ravel_pytree(subject.step(unravel(x), nudged, k, objective))[0]
            return after, after

        return jax.jacfwd(step, has_aux=True)(flat)

    matrices, images = jax.lax.map(lambda nudge: linearise(point, nudge), jnp.array([0, 1e-2]))

    def solve(start: Any) -> tuple[Any, Any, Any]:
        """Levenberg-Marquardt, which keeps its distance along any direction that J ignores."""

        def improve(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            count, x, *_ = carry
            matrix, image = linearise(x, 0.0)
            residual = image - images[0]
            damping = 1e-3 * jnp.minimum(residual @ residual, 1) + 1e-14 * jnp.sum(matrix**2)
            normal = matrix.T @ matrix + (damping + 1e-300) * jnp.eye(x.size)
            following = x - jnp.linalg.solve(normal, matrix.T @ residual)
            return count + 1, following, x, jnp.abs(residual).max(), matrix

        def unfinished(carry: tuple[Any, ...]) -> Any:
            return (carry[0] < _ITERATIONS) & (carry[3] > 1e-14 * (1 + jnp.abs(images[0]).max()))

        return jax.lax.while_loop(unfinished, improve, (0, start, start, jnp.inf, matrices[0]))[2:]

    noise = _RADII[:, None] * np.random.default_rng(0).normal(size=(len(_RADII), point.size))
    # The relative moves keep signs, for state that must stay positive.
    starts = jnp.vstack([point + noise, point * jnp.exp(noise / 2), images[:1], -point[None]])
    undone = [inverse(unravel(images[0]), hyper, k, objective) for inverse in inverses]
    return point, images[0], matrices, undone, jax.lax.map(solve, starts)


def _off_the_grid(case: Example) -> Example:
    """The case with its state moved a little, since round numbers tend to sit on kinks."""
    noise = np.random.default_rng(0)
    moved = {
        variable: x + (abs(x) + (x == 0)) * noise.integers(100, 1000, x.shape) / 100_000
        for variable, x in case.state.items()
    }
    return replace(case, state={variable: np.asarray(x) for variable, x in moved.items()})


def _unflatten(flat: Any, like: State) -> State:
    variables = sorted(like)  # as JAX flattens a dictionary
    pieces = np.split(flat, np.cumsum([like[variable].size for variable in variables])[:-1])
    return {v: piece.reshape(like[v].shape) for v, piece in zip(variables, pieces, strict=True)}


def _condition(matrix: Any) -> float:
    if not np.isfinite(matrix).all():
        return np.inf
    sizes = np.linalg.svd(matrix, compute_uv=False)
    return max(sizes[0], 1) / sizes[-1]


def _is_singular(matrix: Any) -> bool:
    """Singular even with each row and column scaled to unit size, so not merely contracting."""
    for axis in (0, 1):
        matrix = matrix / (np.abs(matrix).max(axis=axis, keepdims=True) + 1e-300)
    return bool(np.isfinite(matrix).all()) and _condition(matrix) > 1e14


def _is_moderate(case: Example) -> bool:
    settings = [abs(value) for value in case.hyper.values() if isinstance(value, float) and value]
    return all(0.25 <= value <= 2 for value in settings) and all(
        0.05 < np.abs(x).max() < 2.5 for x in case.state.values()
    )
