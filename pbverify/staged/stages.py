"""The setting `stages`, and the instalments that it stands for. None of it affects validity."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from pbverify.errors import InputError, did_you_mean
from pbverify.models.model import FlatModel
from pbverify.staged.instalments import Instalments
from pbverify.staged.survey import Survey

_MOST_STAGES = 24


@dataclass(frozen=True)
class Stages:
    count: int = 8
    shrink: float = 0.5  # each stage's length, and each kick's variance, over the one before
    first: Any = None  # the first kick's share, as a number or a pytree; by default 1 - shrink
    trust: float = 0.5  # see `guess`
    survey: bool = True  # spend a trial run on finding the schedule and the weight decay

    def instalments(self, steps: int, found: Survey, model: FlatModel) -> Instalments:
        ends = found.times(steps, self.shrink ** np.arange(1, self.count))
        times = tuple(sorted({0, *map(int, ends), steps}))
        first = self.first_shares(model)
        remaining = np.outer(self.shrink ** np.arange(len(times) - 1), 1 - first)
        shares = -np.diff(remaining, axis=0, prepend=1, append=0) if steps else first[None]
        shares = shares / shares.sum(axis=0)
        return Instalments(times, tuple(model.sizes), shares, found.survival(times), self.trust)

    def first_shares(self, model: FlatModel) -> np.ndarray:
        shares = model.spread(1 - self.shrink if self.first is None else self.first)
        if shares is None or not np.all((shares > 0) & (shares < 1)):
            raise InputError(
                "the stages' first is a number between 0 and 1, or a pytree like params with one "
                f"for each leaf, not {self.first!r}."
            )
        return np.array([part.mean() if part.size else 0.5 for part in model.split(shares)])


QUICK = Stages(count=4, shrink=0.25, survey=False)


def read_stages(given: Any) -> tuple[Stages, frozenset[str]]:
    """The stages, and the names of the fields that the user fixed."""
    names = [field.name for field in fields(Stages)]
    if isinstance(given, str) and given == "quick":
        return QUICK, frozenset(names)
    table = {} if given is None else {"count": given} if isinstance(given, Integral) else given
    if not isinstance(table, Mapping):
        raise InputError(
            f'stages is "quick", a number of stages, or a table of {", ".join(names)}, '
            f"not {given!r}."
        )
    for name in table:
        if name not in names:
            hint = did_you_mean(str(name), names)
            raise InputError(f"stages has no '{name}'.{hint} It has {', '.join(names)}.")
    stages = replace(Stages(), **table)
    limits = {"count": (1, _MOST_STAGES), "shrink": (0.05, 0.95), "trust": (0, 1)}
    for name, (least, most) in limits.items():
        value, kind = getattr(stages, name), Integral if name == "count" else Real
        if isinstance(value, bool) or not (
            isinstance(value, kind) and least <= float(value) <= most
        ):
            what = "a whole number" if kind is Integral else "a number"
            raise InputError(f"the stages' {name} is {what} from {least} to {most}, not {value!r}.")
    if not isinstance(stages.survey, bool):
        raise InputError(f"the stages' survey is true or false, not {stages.survey!r}.")
    return stages, frozenset(table)
