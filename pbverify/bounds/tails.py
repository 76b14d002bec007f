"""What is known of the loss's distribution, and the bound that follows from it."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from flint import arb

from pbverify.bounds.kl import PRECISION, first_float, kl_inverse, log_xi, round_up
from pbverify.errors import InputError, did_you_mean
from pbverify.precision import working_precision

_KEYS = {
    "sub_gaussian": ("linear",),
    "sub_exponential": ("alpha",),
    "psi": ("limit",),
    "Psi": ("xi",),
}
_USER_ROUNDING = 1e-12  # allowed for in a function of the user's, which works in floats


@dataclass(frozen=True)
class Tail:
    statement: str | None  # what the user declared; None for a loss in [0, 1]
    log_xi: Callable[[int], float]
    invert: Callable[[float, float, int], float]  # (empirical risk, nats, m) -> bound

    def confidence(self, m: int, delta: float, choices: int) -> float:
        """log(N xi/delta)."""
        with working_precision(PRECISION):
            return round_up(arb(self.log_xi(m)) + (arb(choices) / arb(delta)).log())

    def bound(self, risk: float, terms: Iterable[float], m: int) -> float:
        """Infinite where nothing finite follows."""
        with working_precision(PRECISION):
            nats = round_up(sum(map(arb, terms), arb(0)))
            return self.invert(risk, nats, m)


def rate(nats: float, m: int) -> float:
    return math.nextafter(nats / m, math.inf)


def _bounded(risk: float, nats: float, m: int) -> float:
    return kl_inverse(min(1.0, math.nextafter(risk, 1)) if risk else 0.0, rate(nats, m))


BOUNDED = Tail(None, log_xi, _bounded)


def make_tail(declared: Mapping[str, Any] | None) -> Tail:
    if declared is None:
        return BOUNDED
    kind = _kind_of(declared)
    if kind == "Psi":
        return _own_comparison(_function(declared, "Psi"), _positive(declared, "xi"))
    if kind == "psi":
        limit = _positive(declared, "limit") if "limit" in declared else math.inf
        return _sub_psi(_function(declared, "psi"), limit)
    scale = _positive(declared, kind)
    if kind == "sub_exponential":
        return _sub_exponential(scale, _positive(declared, "alpha"))
    return _linear_sub_gaussian(scale) if declared.get("linear") else _sub_exponential(scale, 0.0)


def _linear_sub_gaussian(scale: float) -> Tail:
    """Corollary 2: Psi(u, v) = (v - u)/sqrt(m)."""

    def half_variance(m: int) -> float:
        return round_up(arb(scale) * scale / 2)

    def invert(risk: float, nats: float, m: int) -> float:
        return round_up(_above(risk) + nats / arb(m).sqrt())

    return Tail(f"The loss is sub-Gaussian with R = {scale:g}.", half_variance, invert)


def _sub_exponential(scale: float, alpha: float) -> Tail:
    """Corollary 15 for the centred loss; at alpha = 0 it is Corollary 16."""

    def invert(risk: float, nats: float, m: int) -> float:
        budget, variance = arb(max(nats, 0.0)) / (m - 1), arb(scale) * scale
        if 2 * budget * alpha * alpha <= variance:  # the best lambda is below 1/alpha
            return round_up(_above(risk) + (2 * variance * budget).sqrt())
        return round_up(_above(risk) + budget * alpha + variance / (2 * arb(alpha)))

    shape = f"sub-exponential with alpha = {alpha:g} and" if alpha else "sub-Gaussian with"
    return Tail(f"The loss is {shape} R = {scale:g}.", _log_m, invert)


def _sub_psi(psi: Callable[..., float], limit: float) -> Tail:
    """Proposition 14. Every lambda gives a valid bound, so the search need not be exact."""

    def invert(risk: float, nats: float, m: int) -> float:
        budget = rate(max(nats, 0.0), m - 1)

        def gap(scale: float) -> float:
            value = _call(psi, scale)
            return (budget + value) / scale if value >= 0 else math.inf

        high = min(limit * (1 - _USER_ROUNDING), 1e15)
        low = high * 1e-30
        for _ in range(8):
            scales = np.geomspace(low, high, 41).tolist()
            best = int(np.argmin([gap(scale) for scale in scales]))
            low, high = scales[max(best - 1, 0)], scales[min(best + 1, 40)]
        least = gap(scales[best]) * (1 + _USER_ROUNDING)
        return round_up(_above(risk) + least) if math.isfinite(least) else math.inf

    statement = f"The log moment generating function of L - loss is below psi on [0, {limit:g})."
    return Tail(statement, _log_m, invert)


def _own_comparison(comparison: Callable[..., float], xi: float) -> Tail:
    def invert(risk: float, nats: float, m: int) -> float:
        budget = rate(nats, m)
        budget += _USER_ROUNDING * abs(budget)

        def value(gap: float) -> float:
            return _call(comparison, risk, risk + gap)

        # Undefined counts as too large while searching, but cannot stand as the answer.
        gap = first_float(lambda gap: not value(gap) <= budget, 0.0, 1e100)
        further = [value(gap * factor) for factor in (1.01, 1.1, 1.5, 2, 4, 16)]
        if not value(gap) > budget or any(later < budget for later in further):
            return math.inf
        return round_up(_above(risk) + gap)

    statement = f"E exp(m Psi) is at most {xi:g}, and Psi(u, v) does not decrease in v above u."
    return Tail(statement, lambda m: round_up(arb(xi).log()), invert)


def _above(risk: float) -> arb:
    return arb(math.nextafter(risk, math.inf))


def _log_m(m: int) -> float:
    if m < 2:
        raise InputError("this tail's bound needs at least two rows.")
    return round_up(arb(m).log())


def _call(function: Callable[..., float], *args: float) -> float:
    try:
        with np.errstate(all="ignore"):
            return float(function(*args))
    except (ArithmeticError, ValueError):
        return math.nan
    except Exception as error:  # the user's code can raise anything
        raise InputError(
            f"the tail's function must take {len(args)} number(s) and give one: {error}"
        ) from error


def _kind_of(declared: object) -> str:
    kinds = [key for key in declared if key in _KEYS] if isinstance(declared, Mapping) else []
    if not isinstance(declared, Mapping) or len(kinds) != 1:
        raise InputError(
            "a tail is one of {'sub_gaussian': R}, {'sub_exponential': R, 'alpha': a}, "
            f"{{'psi': function, 'limit': b}} and {{'Psi': function, 'xi': x}}, not {declared!r}."
        )
    known = (kinds[0], *_KEYS[kinds[0]])
    for key in declared:
        if key not in known:
            raise InputError(
                f"this tail takes {' and '.join(known)}, not {key!r}."
                + did_you_mean(str(key), known)
            )
    return kinds[0]


def _positive(declared: Mapping[str, Any], key: str) -> float:
    value: Any = declared.get(key)
    value = value.item() if getattr(value, "shape", None) == () else value
    unlimited = key == "limit" and value == math.inf
    if not (unlimited or (isinstance(value, Real) and not value <= 0 and value < 1e308)):
        raise InputError(f"the tail's '{key}' must be a positive number, not {value!r}.")
    return float(value)


def _function(declared: Mapping[str, Any], key: str) -> Callable[..., float]:
    if not callable(declared[key]):
        raise InputError(f"the tail's '{key}' must be a Python function, not {declared[key]!r}.")
    return declared[key]
