"""The geometric properties of a step: the symplectic form, and being undone by a mirrored step."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from pbverify.errors import InputError
from pbverify.numeric.evaluate import Evaluator
from pbverify.rules.expr import Kind
from pbverify.testing.jacobian import (
    MARGIN,
    WIDEST,
    as_claim,
    at_larger_steps,
    balanced,
    jacobian,
    rounding_error,
    unusable,
)
from pbverify.testing.search import (
    ILL_CONDITIONED,
    UNDEFINED,
    Example,
    FailedCase,
    Judge,
    Skip,
    on_jittered,
    spread,
)
from pbverify.testing.subject import State, Subject

# The image of the form W, the c at which W is preserved, and what is then 0.
_STEP_WORDS = "J'WJ", "1", "J'WJ - W"
_FLOW_WORDS = "J'W + WJ", "0", "J'W + WJ"


def has_phase_space(subject: Subject) -> bool:
    return list(subject.rule.state.values()) == [Kind.VECTOR] * 2


def form_judge(subject: Subject, factor: object = "1") -> Judge:
    """Whether J'WJ = cW, where c is `factor`, or any number if that is None.

    For a flow, whether J'W + WJ = cW, where c is the rate at which the factor's logarithm grows.
    """
    _momentum(subject, "a symplectic form")
    flow, is_symplectic = subject.rule.flow, factor == "1"
    label, unchanged, change_label = _FLOW_WORDS if flow else _STEP_WORDS
    claim = None if factor is None else as_claim(subject, unchanged if is_symplectic else factor)

    def measure(state: State, *rest: Any) -> tuple[Any, ...]:
        after, matrix, is_sound = jacobian(subject, state, *rest)
        return matrix, is_sound, claim(state, after, *rest) if claim else 0.0

    run = on_jittered(measure)

    def judge(case: Example) -> tuple[FailedCase | Skip | None, Any]:
        matrices, is_sound, claims = run(case)
        if skip := unusable(matrices, is_sound):
            return skip, None
        if not np.isfinite(claims).all():
            return Skip("the factor is not defined"), None
        matrices = matrices if flow else balanced(subject, matrices)
        # Which vector is the position changes only the form's sign.
        matrix, form = matrices[0], np.kron([[0, 1], [-1, 0]], np.eye(case.dimension))
        image = matrix.T @ form + form @ matrix if flow else matrix.T @ form @ matrix
        found = np.sum(image * form) / np.sum(form * form)
        change = np.abs(image - (claims[0] if claim else found) * form).max()
        error = rounding_error(subject, matrices) * (1 + np.linalg.norm(matrix))
        tolerance = MARGIN * (error + spread(claims))
        if change <= tolerance:
            return None if tolerance < WIDEST else ILL_CONDITIONED, matrix
        if is_symplectic:
            evidence = {f"largest entry of {change_label}": change}
            return FailedCase("the symplectic form W is not preserved.", case, evidence), matrix
        evidence = {"the nearest c": found, f"largest entry of {label} - cW": change}
        evidence |= {"the factor": claims[0]} if claim else {}
        wanted = "the factor times" if claim else "a multiple of"
        return FailedCase(f"{label} is not {wanted} the symplectic form W.", case, evidence), matrix

    return at_larger_steps(subject, judge, must_tell=True)


def mirror_judge(subject: Subject, flips_momentum: bool) -> Judge:
    """Whether flipping the momentum before and after the step, or negating eta, undoes it."""
    rule = subject.rule
    flipped = _momentum(subject, "reversibility") if flips_momentum else None
    if not flips_momentum and "eta" not in rule.hyperparameters and not rule.flow:
        raise InputError(
            "a symmetric step is undone by negating its step size eta, and this one has no eta. "
            "Give the function that builds the optimiser, or name its step size eta."
        )

    def flip(state: State) -> State:
        return {v: -x if v == flipped else x for v, x in state.items()}

    def measure(state: State, hyper: Any, k: Any, objective: Any) -> tuple[Any, ...]:
        after, matrix, _ = jacobian(subject, state, hyper, k, objective)
        mirrored = {key: -x if key == "eta" and not flipped else x for key, x in hyper.items()}
        if rule.flow:  # the mirrored rates must be the opposite ones
            opposite = {v: -x for v, x in after.items()}
            if not flipped and "eta" not in hyper:  # its duration is its step size
                return matrix, after, opposite, opposite
            rates = subject.step(flip(state), mirrored, k, objective)
            return matrix, after, flip(rates), opposite
        if subject.obstacle or not rule.implicit:
            back = subject.step(flip(after), mirrored, k, objective)
        else:  # the state must solve the equations of the step back, whichever a solver would find
            names = {**subject.constants, **mirrored, **flip(after), "k": k}
            value = Evaluator(objective, subject.dimension, names, flip(state))
            back = {v: jnp.asarray(value(update)) for v, update in rule.updates.items()}
        return matrix, after, flip(back), state

    run = on_jittered(measure)
    change = "the momentum flipped" if flipped else "eta negated"

    def judge(case: Example) -> tuple[FailedCase | Skip | None, Any]:
        matrices, afters, found, expected = run(case)
        if not all(np.isfinite(x).all() for x in (matrices, *afters.values(), *found.values())):
            return UNDEFINED, None
        verdict = None
        for v in case.state:
            gaps = found[v] - expected[v]
            scale = 1 + sum(np.abs(side[v]).max() for side in (afters, expected))
            resolution = subject.trace.resolution if subject.obstacle and subject.trace else 0
            tolerance = max(1e-12, 100 * resolution) * scale + 3 * MARGIN * spread(gaps)
            # The step back can magnify a rounding error that is the same in every copy.
            tolerance += 1e-14 * scale * (1 + np.abs(matrices[0]).max())
            if np.abs(gaps).reshape(len(gaps), -1).max(axis=1).min() > tolerance:
                what = (
                    f"d{v}/dt with {change}"
                    if rule.flow
                    else f"{v} after a second step with {change}"
                )
                evidence = {what: found[v][0], "it should be": expected[v][0]}
                failure = FailedCase(f"the step is not undone with {change}.", case, evidence)
                return failure, matrices[0]
            if tolerance > WIDEST * scale:
                verdict = ILL_CONDITIONED
        return verdict, matrices[0]

    return at_larger_steps(subject, judge, must_tell=True)


def _momentum(subject: Subject, needed_for: str) -> str:
    rule = subject.rule
    if not has_phase_space(subject):
        raise InputError(
            f"{needed_for} needs a state of two vectors, a position and its momentum, and this "
            f"one is {', '.join(rule.state)}. Try assert_volume_preserving."
        )
    return [variable for variable in rule.state if variable != rule.weights][-1]
