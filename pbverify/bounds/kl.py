"""The inverse of the binary relative entropy, and the constant of its PAC-Bayes bound."""

import math
import struct
from collections.abc import Callable
from functools import lru_cache
from numbers import Real

from flint import arb

from pbverify.errors import InputError
from pbverify.precision import working_precision

PRECISION = 256


def round_up(value: arb) -> float:
    """A float that is not below any point of the ball."""
    nearest = float(value.upper())
    return nearest if arb(nearest) >= value else math.nextafter(nearest, math.inf)


def first_float(passes: Callable[[float], bool], low: float, high: float) -> float:
    """Bisect the floats of (low, high], both non-negative, for the first that passes, or `high`."""
    below, above = struct.unpack("2q", struct.pack("2d", abs(low), high))
    while above - below > 1:
        middle = (below + above) // 2
        if passes(struct.unpack("d", struct.pack("q", middle))[0]):
            above = middle
        else:
            below = middle
    return struct.unpack("d", struct.pack("q", above))[0]


def kl_inverse(q: float, c: float) -> float:
    """The largest p with kl(q || p) <= c, rounded up. A negative c counts as 0."""
    q, c = _as_float("q", q), _as_float("c", c)
    if not 0 <= q <= 1:
        raise InputError(f"q is a mean loss, so it lies in [0, 1], not at {q}.")
    if c <= 0 or q == 1:
        return q
    if c == math.inf:
        return 1.0
    with working_precision(PRECISION):
        mean = arb(q)

        def surely_beyond(p: float) -> bool:
            gap = arb(p) - mean
            divergence = -(1 - mean) * (-gap / (1 - mean)).log1p()
            return bool((divergence - mean * (gap / mean).log1p() if q else divergence) >= c)

        p = first_float(surely_beyond, q, 1.0)
    # A few more units in the last place cover the rounding of q and c on their way to floats.
    return min(1.0, p * (1 + 2**-50))


def _as_float(name: str, value: object) -> float:
    number = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[attr-defined]
    if not isinstance(number, Real) or number != number:
        raise InputError(f"{name} must be a number, not {value!r}.")
    try:
        nearest = float(number)
    except OverflowError:
        return -math.inf if number < 0 else math.inf
    return nearest if number <= nearest else math.nextafter(nearest, math.inf)  # as from 1/3


@lru_cache(maxsize=64)
def log_xi(m: int) -> float:
    """log E exp(m kl) at its worst, which is log of the sum over k of m!/((m - k)! m^k)."""
    with working_precision(PRECISION):
        total, term, k = arb(0), arb(1), 0
        while k <= m and term > 1e-30:
            total, term, k = total + term, term * (m - k) / m, k + 1
        # The terms decrease, so each of those left out is at most the first of them.
        return round_up((total + term * (m + 1 - k)).log())


def relaxations(q: float, c: float) -> dict[str, float]:
    """Closed forms that are never below kl_inverse(q, c)."""
    with working_precision(PRECISION):
        mean, rate = arb(q), arb(max(c, 0.0))
        return {
            "pinsker": round_up(mean + (rate / 2).sqrt()),
            "fast_rate": round_up(mean + (2 * mean * rate).sqrt() + rate),
        }
