"""A step's Jacobian, and whether a claim is its log-determinant."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from pbverify.errors import InputError, did_you_mean
from pbverify.numeric.evaluate import Evaluator
from pbverify.rules.expr import Expr
from pbverify.rules.from_sympy import is_sympy, notation_of
from pbverify.rules.parse import parse_formula
from pbverify.testing.objective import Objective
from pbverify.testing.search import (
    ILL_CONDITIONED,
    TOO_SMALL,
    UNDEFINED,
    Example,
    FailedCase,
    Judge,
    Skip,
    on_jittered,
    spread,
)
from pbverify.testing.subject import State, Subject
from pbverify.tracing.host import ACCURACY, in_any_framework, on_host

_ROUNDING = 1e-13  # of an entry of a Jacobian, relative to the matrix's norm
MARGIN = 10  # on the variation among jittered copies
WIDEST = 1e-5  # a tolerance above this, and the case is not counted
_DIFFERENCE = 1e-6
LARGEST_JACOBIAN = 400
_STEEPNESS = 100.0 ** np.arange(1, 9)
# A step below the first size is a shear, and one above the second shows an error of order 8.
_SHEAR, _TELLING = 1e-7, 0.1
_EARLY = 3  # steps, after which a formula is not tried on steeper objectives, to save time
_MISLEADING = Skip(
    "autodiff disagrees with finite differences, as it does at a kink or through stop_gradient"
)

Claim = Callable[[State, State, Any, Any, Objective], Any]  # before, after, hyper, k, objective
# A verdict on a case, and the Jacobian there if the verdict is not a `Skip`.
Measuring = Callable[[Example], tuple[FailedCase | Skip | None, Any]]


def logdet_judge(subject: Subject, claim: object, must_tell: bool = False) -> Judge:
    formula, flow = as_claim(subject, claim), subject.rule.flow

    def measure(state: State, *rest: Any) -> tuple[Any, ...]:
        after, matrix, is_sound = jacobian(subject, state, *rest)
        return matrix, is_sound, formula(state, after, *rest)

    run = on_jittered(measure)

    def judge(case: Example) -> tuple[FailedCase | Skip | None, Any]:
        matrices, is_sound, claims = run(case)
        if skip := unusable(matrices, is_sound):
            return skip, None
        if np.isnan(claims).any() or (claims == np.inf).any():
            return Skip("the formula is not defined"), None
        scaled = balanced(subject, matrices)
        low, value, high = _enclose(scaled[0], rounding_error(subject, scaled), flow)
        if (claims == -np.inf).all():
            wrong, width = low > -np.inf, 0.0
        else:
            slack = MARGIN * spread(claims) + 1e-10 * (1 + abs(claims[0]))
            wrong = claims[0] + slack < low or claims[0] - slack > high
            width = high - low + slack
        if wrong:
            truth = "divergence" if flow else "log|det J|"
            evidence = {"the formula": claims[0], f"{truth} by autodiff": value}
            return FailedCase(f"the formula is not the {truth}.", case, evidence), matrices[0]
        return None if width < WIDEST else ILL_CONDITIONED, matrices[0]

    return at_larger_steps(subject, judge, must_tell)


def at_larger_steps(subject: Subject, judge: Measuring, must_tell: bool) -> Judge:
    """The judge, on ever steeper multiples of the objective while the step hardly moves.

    An error of high order in a small step size is far below rounding. With `must_tell`, a case is
    not counted unless the step became large enough to show one.
    """

    def escalating(case: Example) -> FailedCase | Skip | None:
        verdict, matrix = judge(case)
        if verdict or subject.rule.flow or not (must_tell or case.k < _EARLY):
            return verdict
        largest = size = _step_size(matrix)
        for steepness in _STEEPNESS:
            if size > 1:
                break
            verdict, steeper = judge(replace(case, objective=case.objective.times(steepness)))
            if isinstance(verdict, FailedCase):
                return verdict
            if verdict or np.array_equal(steeper, matrix):
                break
            size, matrix = _step_size(steeper), steeper
            largest = max(largest, size)
        return TOO_SMALL if must_tell and _SHEAR < largest < _TELLING else None

    return escalating


def balanced(subject: Subject, matrices: Any) -> Any:
    """The Jacobians of two vectors, with one rescaled so that each moves the other as much.

    That keeps det J, and whether J'WJ = cW, and lets a small step on a steep objective be judged.
    """
    size = subject.dimension
    if matrices.shape[1] != 2 * size:
        return matrices
    upper, lower = np.abs(matrices[0, :size, size:]).max(), np.abs(matrices[0, size:, :size]).max()
    if max(upper, lower) < 10 or min(upper, lower) == 0:
        return matrices
    factor = np.repeat([1, np.sqrt(upper / lower)], size)
    return matrices * factor[:, None] / factor


def _step_size(matrix: Any) -> float:
    """How far the step is from the identity, in a way that does not depend on the units."""
    return float(np.abs(np.linalg.eigvals(matrix - np.eye(len(matrix)))).max())


def jacobian(subject: Subject, state: State, *rest: Any) -> tuple[State, Any, Any]:
    """The result of the step, its Jacobian, and whether autodiff can be believed."""
    point, unravel = ravel_pytree(state)
    if point.size > LARGEST_JACOBIAN:
        raise InputError(
            f"the state has {point.size:,} entries, and a Jacobian is formed for at most "
            f"{LARGEST_JACOBIAN}. Give params with the same structure and smaller shapes."
        )

    def step(flat: Any) -> tuple[Any, State]:
        after = subject.step(unravel(flat), *rest)
        return ravel_pytree(after)[0], after

    matrix, after = jax.jacfwd(step, has_aux=True)(point)
    matrix = jnp.where(jnp.isfinite(ravel_pytree(after)[0]).all(), matrix, jnp.nan)
    runs_code = subject.obstacle or any(map(callable, subject.constants.values()))
    if not runs_code or _is_opaque(subject):
        return after, matrix, True
    shifts = _DIFFERENCE * jnp.eye(point.size)
    ahead, behind = jnp.split(jax.lax.map(step, point + jnp.vstack([shifts, -shifts]))[0], 2)
    gap = jnp.abs((ahead - behind).T / (2 * _DIFFERENCE) - matrix).max()
    return after, matrix, gap < 1e-6 * (1 + jnp.abs(matrix).max())


def unusable(matrices: Any, is_sound: Any) -> Skip | None:
    if not np.isfinite(np.linalg.norm(matrices)):
        return UNDEFINED
    return None if is_sound.all() else _MISLEADING


def rounding_error(subject: Subject, matrices: Any) -> float:
    """A generous bound on the norm of the rounding error in the first matrix."""
    scale = 1 + float(np.linalg.norm(matrices[0]))
    return (ACCURACY if _is_opaque(subject) else _ROUNDING) * scale + MARGIN * float(
        np.linalg.norm(np.ptp(matrices, axis=0))
    )


def _is_opaque(subject: Subject) -> bool:
    """Whether its Jacobian comes from finite differences, which check themselves."""
    return bool(subject.traced and subject.traced.code.is_opaque)


def _enclose(matrix: Any, error: float, flow: bool) -> tuple[float, float, float]:
    """The value for `matrix`, between the least and greatest for any matrix within `error`."""
    if flow:
        trace, slack = np.trace(matrix), len(matrix) * error
        return trace - slack, trace, trace + slack
    sizes = np.linalg.svd(matrix, compute_uv=False)
    low, value, high = (np.log(np.maximum(sizes + e, 0)).sum() for e in (-error, 0, error))
    return low, value if low > -np.inf else -np.inf, high


def as_claim(subject: Subject, claim: object) -> Claim:
    rule = subject.rule
    if is_sympy(claim):
        claim = notation_of(claim)
    if callable(claim):
        return _python_claim(subject, claim)
    if isinstance(claim, int | float):
        claim = repr(claim)
    formula = claim if isinstance(claim, Expr) else parse_formula(claim, rule)  # type: ignore[arg-type]

    def value(state: State, after: State, hyper: Any, k: Any, objective: Objective) -> Any:
        names = {**subject.constants, **hyper, **state, rule.clock: k}
        return Evaluator(objective, subject.dimension, names, after)(formula)

    return value


def _python_claim(subject: Subject, claim: Callable[..., Any]) -> Claim:
    rule = subject.rule
    known = [*rule.state, *rule.hyperparameters, *rule.non_scalars]
    known += [rule.clock, "d", "objective", "grad", "hess"]
    parameters = inspect.signature(claim).parameters
    for key, parameter in parameters.items():
        if key not in known and parameter.default is parameter.empty:
            raise InputError(
                f"the claim takes '{key}', and may take any of {', '.join(known)}."
                + did_you_mean(key, known)
            )

    plain = in_any_framework(claim)

    def call(function: Any, oracles: tuple[Any, ...], state: State, hyper: Any, k: Any) -> Any:
        given = dict(zip(("objective", "grad", "hess"), oracles, strict=True))
        given |= {**subject.constants, **state, **hyper, rule.clock: k, "d": subject.dimension}
        result = function(**{key: given[key] for key in parameters if key in given})
        if np.shape(result):
            raise InputError(f"the claim must return a scalar, not the shape {np.shape(result)}.")
        return result

    def outside_jax(state: State, hyper: Any, k: Any, objective: Objective) -> Any:
        return call(plain, (objective, objective.gradient, objective.hessian), state, hyper, k)

    def value(state: State, after: State, hyper: Any, k: Any, objective: Objective) -> Any:
        oracles = objective, jax.grad(objective), jax.hessian(objective)
        try:
            return jnp.asarray(call(claim, oracles, state, hyper, k), float)
        except InputError:
            raise
        except Exception:  # it may be written in NumPy or PyTorch
            _try_once(outside_jax, state, hyper, k, objective)
            return on_host(outside_jax, np.zeros(()), state, hyper, k, objective)

    return value


def _try_once(claim: Callable[..., Any], *like: Any) -> None:
    """Reports a mistake in a claim now, since later it would only make the claim undefined."""
    draw = np.random.default_rng(0)
    example = jax.tree.map(lambda x: draw.uniform(0.3, 0.6, x.shape)[()], like)
    try:
        claim(*example[:2], 1, example[3])
    except (ArithmeticError, np.linalg.LinAlgError):
        return
    except Exception as error:
        if "math domain" not in str(error) and "expected a" not in str(error):
            raise InputError(f"the claim fails: {type(error).__name__}: {error}") from error
