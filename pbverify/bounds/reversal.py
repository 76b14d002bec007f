"""Bounds on the error of a classifier that fits every row, by quantifier reversal."""

import math
from numbers import Integral, Real

from flint import arb

from pbverify.bounds.kl import PRECISION, round_up
from pbverify.errors import InputError
from pbverify.precision import working_precision


def realisable_bound(m: int, delta: float = 0.05) -> float:
    """1 - delta^(1/m), for a classifier that was fixed before the m rows and then fitted them all.

    The chance that it fits them and its true error exceeds this is at most `delta`.
    """
    check_count("m", m, 1)
    check_chance("delta", delta)
    with working_precision(PRECISION):
        return perfect_fit_bound(-arb(float(delta)).log(), int(m))


def evidence_bound(log_evidence: float, m: int, delta: float = 0.05, gamma: float = 0.05) -> float:
    """(log(1/P) + log(m/(gamma delta)))/(m - 1), or 1 if that is less.

    The evidence P is the prior's chance of fitting all m rows, and a lower bound on it will do.
    On all but a fraction `delta` of samples, this bounds the true error of all but a fraction
    `gamma` of the classifiers that fit, as the prior weighs them.
    """
    if not isinstance(log_evidence, Real) or not float(log_evidence) <= 0:
        raise InputError(
            f"log_evidence is the logarithm of a probability, so at most 0, not {log_evidence!r}."
        )
    check_count("m", m, 2)
    check_chance("delta", delta)
    check_chance("gamma", gamma)
    if log_evidence == -math.inf:
        return 1.0
    with working_precision(PRECISION):
        confidence = (int(m) / (arb(float(gamma)) * float(delta))).log()
        return min(1.0, round_up((confidence - float(log_evidence)) / (int(m) - 1)))


def perfect_fit_bound(nats: arb, m: int) -> float:
    """The largest error e with -m log(1 - e) <= nats."""
    return min(1.0, max(0.0, round_up(-(-nats / m).expm1())))


def check_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def check_chance(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} is a chance of failure, above 0 and below 1, not {value!r}.")
