"""A certificate's numbers, worked out again from its run's first and last state.

Nothing here is shared with the code that issued them. The volume term of a run that tracks its
density, and the loss on each row, are taken as given: only a replay can test those.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import mpmath
import numpy as np

from pbverify.check.opinion import Opinion

_mp = mpmath.mp.clone()  # so that the caller's precision is neither used nor changed
_mp.dps = 30
_CLOSE = 1e-9  # relative to the size of the numbers that were summed


@dataclass(frozen=True)
class Gaussian:
    """Independent coordinates, folded onto x > 0 for the variables in `positive`."""

    widths: Mapping[str, Any]  # by variable: a number, or one for each coordinate
    centres: Mapping[str, np.ndarray]
    positive: frozenset[str]


@dataclass(frozen=True)
class Run:
    first: Mapping[str, np.ndarray]
    last: Mapping[str, np.ndarray]
    start: Gaussian
    prior: Gaussian
    losses: np.ndarray  # on the certified rows
    settings: Mapping[str, Any]  # as the user gave them
    is_one_width: Callable[[Any], bool]  # whether a list has a width for each array of weights
    grids: Sequence[int]  # the sizes of those that a width was tuned over
    other_choices: Sequence[int]  # among models, draws and so on, which the settings do not show
    ledger: Mapping[str, Any]  # a staged run's sums of squares, and otherwise empty


def check_bound(run: Run, stated: Mapping[str, Any]) -> Opinion:
    """`stated` has the certificate's keys."""
    terms, m, count = stated["terms"], len(run.losses), _candidates(run)
    (drawn, size), (priced, other) = (
        _log_density(run.start, run.first),
        _log_density(run.prior, run.last),
    )
    risk, tail = math.fsum(run.losses / m), run.settings["tail"] or {}
    confidence = _log_xi(tail, m) + _mp.log(count) - _mp.log(run.settings["delta"])
    volume = _staged_volume(run) if run.ledger else terms["volume"]
    for what, said, found, scale in (
        ("m", stated["m"], m, 0),
        ("the count of candidates", stated["settings"]["candidates"], count, 0),
        ("the training risk", stated["empirical_risk"], risk, np.abs(run.losses).mean()),
        ("the prior term", terms["prior"], drawn - priced, 1 + (size + other) / 1000),
        ("the volume term", terms["volume"], volume, 1 + size / 1000),
        ("the confidence term", terms["confidence"], confidence, 1 + abs(confidence)),
    ):
        if not abs(said - found) <= _CLOSE * scale:
            reason = (
                f"The checker finds that {what} is {float(found):.10g}, not {float(said):.10g}."
            )
            return Opinion("disagrees", reason)
    nats = _mp.fsum(terms.values())
    if not _covers(tail, stated["empirical_risk"], stated["bound"], nats, m):
        return Opinion("disagrees", "The checker finds that the terms give a larger bound.")
    return Opinion("agrees", "The prior term, the count and the bound were worked out again.")


def _log_density(density: Gaussian, state: Mapping[str, np.ndarray]) -> tuple[float, float]:
    """Without the constant, and with the size of what was summed."""
    total = size = 0.0
    for variable, widths in density.widths.items():
        x, centre = state[variable], density.centres.get(variable, 0.0)
        each = -np.square((x - centre) / widths) / 2 - np.log(widths)
        if variable in density.positive:  # the mirror image's density is exp(-2xc/s^2) times this
            mirrored = np.logaddexp(0, -2 * (x / widths) * (centre / widths))
            each = np.where(x > 0, each + mirrored, -np.inf)
        total += float(np.sum(each, dtype=np.longdouble))
        size += float(np.sum(abs(each)))
    return total, size


def _staged_volume(run: Run) -> float:
    """|sum b z|^2/(2 sigma^2) - sum |z|^2/2 + sum |z - guess|^2/(2w), tensor by tensor."""
    ((variable, widths),) = run.start.widths.items()
    noise = (run.first[variable] - run.start.centres.get(variable, 0.0)) / widths
    shares = np.array(run.ledger["shares"], float)  # by kick and tensor
    if not (shares >= 0).all() or not np.allclose(shares.sum(axis=0), 1, rtol=1e-12, atol=0):
        return math.nan
    left = np.cumsum(shares[::-1], axis=0)[::-1]
    missed = np.reshape(run.ledger["misses"], left[1:].shape) * left[:-1] / left[1:]
    return math.fsum([noise @ noise, -math.fsum(run.ledger["kicks"]), *missed.ravel()]) / 2


def _candidates(run: Run) -> int:
    settings = run.settings
    starts, priors = (
        _listed(given) if not run.is_one_width(given) else [given]
        for given in (settings["sigma"], settings["prior"])
    )
    if _is_list(settings["candidates"]):  # the widths to pay for, each as often as it is drawn
        uses = Counter(map(_first_number, priors or starts))
        widths = len(set(_listed(settings["candidates"]))) * max(uses.values(), default=1)
        widths *= len(starts) if priors and starts else 1
    else:
        given = max(len(starts), 1) * max(len(priors), 1)
        widths = settings["candidates"] * (given if starts or priors else math.prod(run.grids))
    lists = (len(set(_listed(settings[name]))) or 1 for name in ("steps", "horizon", "seed"))
    return int(widths) * math.prod(lists) * math.prod(run.other_choices)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | set | range) or getattr(value, "ndim", 0) == 1


def _listed(value: Any) -> list[Any]:
    items = value if _is_list(value) else [value] * (value is not None)
    return [item.item() if getattr(item, "shape", None) == () else item for item in items]


def _first_number(width: Any) -> float:
    if isinstance(width, Mapping | list | tuple):
        return _first_number(next(iter(width.values() if isinstance(width, Mapping) else width)))
    return float(np.ravel(width)[0])


def _log_xi(tail: Mapping[str, Any], m: int) -> Any:
    if not tail:
        return _log_xi_of_kl(m)
    if "Psi" in tail:
        return _mp.log(float(tail["xi"]))
    return _mp.mpf(float(tail["sub_gaussian"])) ** 2 / 2 if tail.get("linear") else _mp.log(m)


@lru_cache(maxsize=64)
def _log_xi_of_kl(m: int) -> Any:
    """The sum over k of m!/((m - k)! m^k), as the integral of e^-x (1 + x/m)^m."""
    points = [0, *(c * math.sqrt(m) for c in (2, 12)), _mp.inf]
    return _mp.log(_mp.quad(lambda x: _mp.exp(m * _mp.log1p(x / m) - x), points))


def _covers(tail: Mapping[str, Any], risk: float, bound: float, nats: Any, m: int) -> bool:
    """Whether a true risk above the bound would make m Psi exceed the nats."""
    u, gap = _mp.mpf(risk), _mp.mpf(bound) - risk
    if not tail:
        if bound >= 1 or gap <= 0:
            return bound >= 1 or (gap == 0 and nats <= 0)
        kl = -(1 - u) * _mp.log1p(-gap / (1 - u)) - (u * _mp.log1p(gap / u) if u else 0)
        return bool(m * kl >= nats)
    if "Psi" in tail:
        return bool(m * float(tail["Psi"](risk, bound)) >= nats - _CLOSE * abs(nats))
    if tail.get("linear"):
        return bool(gap * _mp.sqrt(m) >= nats)
    if "psi" in tail:
        psi, limit = tail["psi"], float(tail.get("limit", math.inf))
    else:
        scale = float(tail.get("sub_gaussian", tail.get("sub_exponential")))
        limit = 1 / float(tail["alpha"]) if "alpha" in tail else math.inf

        def psi(slope: float) -> float:
            return (scale * slope) ** 2 / 2

    return gap >= 0 and (m - 1) * _conjugate(psi, limit, float(gap)) >= nats * (1 - 1e-6) - 1e-12


def _conjugate(psi: Callable[[float], float], limit: float, gap: float) -> float:
    """The largest slope*gap - psi(slope) that a search finds below the limit."""

    def value(slope: float) -> float:
        try:
            with np.errstate(all="ignore"):
                found = slope * gap - float(psi(slope))
        except (ArithmeticError, ValueError):
            return -math.inf
        return found if math.isfinite(found) else -math.inf

    high = min(limit * (1 - 1e-13), 1e150)
    low = high * 1e-280
    for _ in range(10):
        slopes = np.geomspace(low, high, 61).tolist()
        best = max(range(61), key=lambda index: value(slopes[index]))
        low, high = slopes[max(best - 1, 0)], slopes[min(best + 1, 60)]
    return max(value(slopes[best]), 0.0)
