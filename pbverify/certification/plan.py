"""`Plan`: the alternatives that a certificate is the best of, all of which it pays for.

They are listed before anything is trained. Tuning then fills in the settings that were left out.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import inf, prod
from typing import Any

import numpy as np

from pbverify.certification.certificate import Refusal
from pbverify.certification.densities import Density, Space
from pbverify.certification.settings import Settings, is_list, listed

SIGMA_GRID = tuple(float(f"{2 ** (j / 2):.3g}") for j in range(-20, 12))

Pair = tuple[Density, tuple[Density, ...]]  # a start, and the priors that it is scored against


@dataclass(frozen=True)
class Tuning:
    """The values found for what was left out. It is plain JSON, and a replay starts from it."""

    hyper: Mapping[str, float] = field(default_factory=dict)
    stop: float | None = None  # None where the user gave the stopping times
    widths: tuple[int, ...] = ()  # an index into each of the grids of widths
    draws: int = 1  # of the start, under each seed
    families: int = 1  # of grids, among which this one was chosen
    details: Mapping[str, Any] = field(default_factory=dict)  # what only one kind of run has
    estimate: float = inf  # of the bound, from a trial run; the lower the better


@dataclass(frozen=True)
class Widths:
    """The priors that tuning may choose from. They must not depend on the certified rows."""

    grids: tuple[Sequence[float], ...] = (SIGMA_GRID,)  # one for each width that is chosen apart
    sigma: Callable[[Sequence[float]], Any] = lambda chosen: chosen[0]  # the setting that they make


@dataclass(frozen=True)
class Draw:
    """One of the runs that a certificate is the best of."""

    seed: int
    index: int  # among the draws under this seed
    start: Density
    priors: tuple[Density, ...]
    foreseen: float = -inf  # its bound, where several devices have raced it against the others


@dataclass(frozen=True, eq=False)
class Plan:
    space: Space
    hyper: Mapping[str, Any]  # numbers and schedules
    stops: tuple[float, ...]  # empty where they are left to tuning
    pairs: tuple[Pair, ...]  # likewise
    widths: Widths  # with no grid where the user gave the widths
    seeds: tuple[int, ...]
    counts: Mapping[str, int]  # how many alternatives there are of each kind
    tuning: Tuning = field(default_factory=Tuning)

    @property
    def total(self) -> int:
        return prod(self.counts.values())

    def tuned(self, tuning: Tuning) -> "Plan":
        pairs = self.pairs
        if self.widths.grids:
            chosen = [grid[i] for grid, i in zip(self.widths.grids, tuning.widths, strict=True)]
            start = self.space.density("sigma", self.widths.sigma(chosen))
            pairs = ((start, (start,)),)
        return replace(
            self,
            hyper={**self.hyper, **tuning.hyper},
            stops=self.stops or (tuning.stop or 0,),
            pairs=pairs,
            counts={"draws": tuning.draws, **self.counts, "families of priors": tuning.families},
            tuning=tuning,
        )

    def draws(self) -> Iterator[Draw]:
        for seed in self.seeds:
            runs = product(self.pairs, range(self.tuning.draws))
            yield from (Draw(seed, index, *pair) for index, (pair, _) in enumerate(runs))


def make_plan(
    settings: Settings,
    space: Space,
    hyper: Mapping[str, Any],
    widths: Widths,
    seed: int,
    others: Mapping[str, int],
) -> Plan:
    """`others` counts the alternatives that the caller runs through, such as models."""
    stops = sorted({*listed("steps", settings.steps), *listed("horizon", settings.horizon)})
    seeds = tuple(dict.fromkeys(listed("seed", settings.seed))) or (seed,)
    starts = space.densities("sigma", settings.sigma)
    priors = space.densities("prior", settings.prior)
    pairs = [(s, tuple(priors or [s])) for s in starts] or [(prior, (prior,)) for prior in priors]
    declared = settings.candidates if is_list(settings.candidates) else None
    if declared is not None:
        grid = sorted(set(listed("candidates", declared)))
        widths, priced = Widths((grid,)), len(grid) * _most_uses(priors or starts, grid)
    else:
        priced = len(priors or starts) or prod(map(len, widths.grids))
    counts = {
        "stopping times": len(stops) or 1,
        "seeds": len(seeds),
        **others,
        "prior widths": priced,
        "start widths": len(starts) if priors and starts else 1,
        "declared candidates": int(settings.candidates) if declared is None else 1,
    }
    offered = Widths(()) if pairs else widths
    return Plan(space, hyper, tuple(stops), tuple(pairs), offered, seeds, counts)


def _most_uses(priors: Sequence[Density], declared: Sequence[float]) -> int:
    """How often one of the declared widths is listed, since each listing is drawn on its own."""
    uses: Counter[float] = Counter()
    for prior in priors:
        widths = np.concatenate([width.ravel() for width in prior.widths.values()])
        if not (widths[0] in declared and np.all(widths == widths[0])):
            raise Refusal(
                f"The prior width {prior.given} is not among the declared candidates "
                f"{', '.join(f'{width:g}' for width in declared)}, so their union bound does not "
                "cover it. Use one of them."
            )
        uses[widths[0]] += 1
    return max(uses.values(), default=1)
