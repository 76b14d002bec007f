"""The start and the prior: independent Gaussians, folded onto x > 0 for a positive variable."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pbverify.certification.settings import is_list, is_number, listed, positive_number
from pbverify.errors import InputError
from pbverify.models.model import FlatModel
from pbverify.rules.expr import ZERO
from pbverify.rules.rule import Rule

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Density:
    widths: Arrays  # for each coordinate of each variable that is drawn
    centres: Arrays  # 0 for a variable that is left out
    positive: frozenset[str]
    given: Any  # the widths in short, for the record

    def draw(self, generator: np.random.Generator) -> Arrays:
        points = {
            v: self.centres.get(v, 0.0) + width * generator.standard_normal(width.shape)
            for v, width in self.widths.items()
        }
        return {v: np.asarray(abs(x) if v in self.positive else x) for v, x in points.items()}

    def log_density(self, state: Mapping[str, np.ndarray]) -> float:
        """Up to a constant that depends only on the number of coordinates."""
        total = 0.0
        for v, width in self.widths.items():
            x, centre = state[v], self.centres.get(v, 0.0)
            with np.errstate(over="ignore", invalid="ignore"):
                exponent = -(((x - centre) / width) ** 2) / 2
                if v in self.positive:
                    folded = np.logaddexp(exponent, -(((x + centre) / width) ** 2) / 2)
                    exponent = np.where(x > 0, folded, -math.inf)
                total += float(np.sum(exponent - np.log(width)))
        return total


@dataclass(frozen=True)
class Space:
    """The part of the state that is drawn at random."""

    model: FlatModel
    weights: str  # the variable that holds the model
    shapes: Mapping[str, tuple[int, ...]]  # of each variable that is drawn
    centre: np.ndarray | None = None  # of the weights
    positive: frozenset[str] = frozenset()
    resting: frozenset[str] = frozenset()  # the variables that are not drawn

    def densities(self, name: str, given: Any) -> list[Density]:
        """One density for each alternative. A list shaped like the weights is a single one."""
        several = is_list(given) and not self.is_one_width(given)
        if given is None:
            return []
        return [self.density(name, one) for one in (listed(name, given) if several else [given])]

    def is_one_width(self, given: Any) -> bool:
        return isinstance(given, list | tuple) and self.model.spread(given) is not None

    def density(self, name: str, given: Any) -> Density:
        by_variable = isinstance(given, Mapping) and self.weights in given
        if by_variable and set(given) <= {*self.shapes, *self.resting}:
            if missing := [v for v in self.shapes if v not in given]:
                raise InputError(f"{name} gives no width for the state variable '{missing[0]}'.")
            widths = {v: self._widths(name, v, given[v]) for v in self.shapes}
        else:
            widths = {v: self._widths(name, v, given) for v in self.shapes}
        summary = float(given) if is_number(given) else {v: _runs(w) for v, w in widths.items()}
        centres = {} if self.centre is None else {self.weights: self.centre}
        return Density(widths, centres, self.positive, summary)

    def _widths(self, name: str, variable: str, given: Any) -> np.ndarray:
        shape = self.shapes[variable]
        if is_number(given) or isinstance(given, str | bool):
            return np.full(shape, positive_number(name, given))
        widths = self.model.spread(given) if shape else None
        if widths is None:
            raise InputError(
                f"{name} is a number, a pytree like params with a number for each leaf, or a "
                f"dict of those for the state variables {', '.join(self.shapes)}. "
                f"This does not fit '{variable}': {given!r}."
            )
        for width in (widths.min(), widths.max()):
            positive_number(name, width.item())
        return widths


def positive_variables(rule: Rule) -> frozenset[str]:
    ordered = [a.args if a.op[0] == "<" else a.args[::-1] for a in rule.assumptions if a.op != "!="]
    return frozenset(v for v in rule.state if (ZERO, rule.before(v)) in ordered)


def _runs(widths: np.ndarray) -> float | list[float]:
    """The widths with each run of equal values, which is usually a leaf, given once."""
    flat = widths.ravel()
    values: list[float] = flat[np.append(True, flat[1:] != flat[:-1])].tolist()
    return values[0] if len(values) == 1 else values
