"""The evidence bound for the sign of a function whose prior is a centred Gaussian process."""

import math
import secrets
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from flint import arb

from pbverify.bounds.kl import PRECISION, round_up
from pbverify.bounds.orthant import sample_orthant
from pbverify.bounds.reversal import check_chance, check_count, evidence_bound, perfect_fit_bound
from pbverify.errors import InputError
from pbverify.precision import working_precision

_ASYMMETRY = 1e-12  # what rounding may leave in a matrix of inner products


@dataclass(frozen=True, eq=False)
class GaussianEvidenceBound:
    """The chance that either bound is below the classifier's true error is at most delta."""

    bound: (
        float  # `evidence_bound`, with a third of delta each for the data, gamma and the estimate
    )
    joint_bound: float  # one Markov inequality over all three at once, which is never worse
    log_evidence: float  # the logarithm of an unbiased estimate
    log_evidence_lower: float
    m: int
    delta: float
    jitter: float
    samples: int
    seed: int
    outputs: np.ndarray = field(repr=False)  # of one such classifier on the rows, noise included


def gaussian_evidence_bound(
    covariance: Any,
    labels: Any,
    *,
    delta: float = 0.05,
    jitter: float = 0.0,
    samples: int = 1000,
    seed: int | None = None,
    candidates: int = 1,
) -> GaussianEvidenceBound:
    """Bound the error of a classifier drawn from the prior, given that it fits every row.

    That is not the classifier that gradient descent finds. It predicts the sign of f(x), plus
    fresh Gaussian noise of variance `jitter` on each prediction, and its error includes that noise.

    covariance: of f between the m rows, from a kernel that was fixed before seeing them.
    labels: -1 and 1, or 0 and 1.
    samples: paths in the estimate of the evidence, fixed beforehand.
    seed: None draws a fresh one. A given seed must not have been picked by its result.
    candidates: how many kernels, jitters, seeds and numbers of samples you try, fixed beforehand.
    """
    check_chance("delta", delta)
    check_count("samples", samples, 1)
    check_count("candidates", candidates, 1)
    seed = secrets.randbits(48) if seed is None else seed
    check_count("seed", seed, 0)
    if not isinstance(jitter, Real) or not 0 <= float(jitter) < math.inf:
        raise InputError(f"jitter is a variance, so a finite number from 0 up, not {jitter!r}.")
    signs = _signs(labels)
    m = len(signs)
    signed = _symmetric_matrix(covariance, m) * np.outer(signs, signs)
    signed[np.diag_indices(m)] += float(jitter)
    log_evidence, margins = sample_orthant(signed, int(samples), np.random.default_rng(seed))
    with working_precision(PRECISION):
        allowed = arb(float(delta)) / int(candidates)
        third = -round_up(-allowed / 3)
        # Markov: an unbiased estimate exceeds P/third with chance at most third.
        lower = -round_up(-log_evidence - arb(third).log())
        joint_bound = perfect_fit_bound(-log_evidence - allowed.log(), m)
    return GaussianEvidenceBound(
        bound=evidence_bound(lower, m, third, third),
        joint_bound=joint_bound,
        log_evidence=log_evidence,
        log_evidence_lower=lower,
        m=m,
        delta=float(delta),
        jitter=float(jitter),
        samples=int(samples),
        seed=int(seed),
        outputs=signs * margins,
    )


def _signs(labels: Any) -> np.ndarray:
    values = _finite_array("labels", labels)
    if values.ndim != 1 or len(values) < 2:
        raise InputError(f"labels must be a vector of two or more, not of shape {values.shape}.")
    if not (np.isin(values, (-1, 1)).all() or np.isin(values, (0, 1)).all()):
        raise InputError("labels must be -1 and 1, or 0 and 1. Compare them first, as in y == 7.")
    return np.where(values > 0, 1.0, -1.0)


def _symmetric_matrix(covariance: Any, m: int) -> np.ndarray:
    matrix = _finite_array("covariance", covariance)
    if matrix.shape != (m, m):
        raise InputError(f"{m} labels need a covariance of shape {(m, m)}, not {matrix.shape}.")
    if abs(matrix - matrix.T).max() > _ASYMMETRY * abs(matrix).max():
        raise InputError("the covariance is not symmetric. Compute it in float64.")
    return matrix


def _finite_array(name: str, given: Any) -> np.ndarray:
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length.") from None
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise InputError(f"{name} must hold real, finite numbers only.")
    return array.astype(float, copy=False)
