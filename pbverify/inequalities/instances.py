"""A problem about vectors and matrices in one dimension, which is a problem in real variables.

The entries fall into a few groups of equal ones, so a large dimension needs no more variables than
a small one. Matrices are diagonal.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from flint import fmpq

from pbverify.inequalities.arrays import INDEX, Arrays, entries, entry_of
from pbverify.inequalities.counterexamples import failing_claims
from pbverify.inequalities.sampling import Values
from pbverify.inequalities.statement import Conjecture, posed
from pbverify.inequalities.trees import call, filled, integer, joined, name, replaced, variables
from pbverify.rules.syntax import Tree

MAX_DIMENSION = 100_000
_LARGEST_FULL_MATRIX = 32


@dataclass(frozen=True, eq=False)
class Instance:
    """The first `singles` entries are free, and all the others equal one more.

    Without a `size`, the dimension is a real variable. That only serves to find one worth trying.
    """

    general: Conjecture
    singles: int
    size: int | None

    @property
    def arrays(self) -> Arrays:
        assert self.general.arrays is not None
        return self.general.arrays

    @cached_property
    def problem(self) -> Conjecture:
        d = name(self.arrays.dimension)
        values = {} if self.size is None else {self.arrays.dimension: integer(self.size)}
        rest = filled("d - n", d=d, n=integer(self.singles))
        count = rest if self.size is None else integer(self.size - self.singles)
        for text, fold in self.arrays.folds.items():
            *first, last = self._by_group(replaced(fold.entry, values))
            if fold.op in ("min", "max"):
                values[text] = call(fold.op, *first, last) if first else last
            else:
                op, repeated = ("+", "n*x") if fold.op == "sum" else ("*", "x^n")
                values[text] = joined(op, [*first, filled(repeated, n=count, x=last)])

        def written_out(trees: tuple[Tree, ...]) -> Iterator[Tree]:
            for tree in (replaced(tree, values) for tree in trees):
                yield from self._by_group(tree) if entries(tree) else [tree]

        ends = {"low": integer(self.singles + 1), "high": integer(MAX_DIMENSION)}
        bounds = [filled("low <= d < high", d=d, **ends)] * (self.size is None)
        return posed(written_out(self.general.claims), [*written_out(self.general.givens), *bounds])

    def _by_group(self, tree: Tree) -> list[Tree]:
        return [
            replaced(tree, {x: name(_in_group(x, group)) for x in entries(tree)})
            for group in range(self.singles + 1)
        ]

    def sized(self, size: int) -> "Instance":
        return Instance(self.general, self.singles, size)

    def near(self, values: Values) -> list["Instance"]:
        """The whole dimensions next to the real one in `values`."""
        d = values[self.arrays.dimension]
        sizes = sorted({int(d.floor()), int(d.ceil())})
        return [self.sized(size) for size in sizes if size > self.singles]

    def smallest(self, values: Values) -> "Instance":
        """A low dimension in which the same values are a counterexample too."""
        low, high = self.singles, self.size or 0
        while high - low > 1:
            middle = (low + high) // 2
            fails = failing_claims(self.sized(middle).problem, values)
            low, high = (low, middle) if fails else (middle, high)
        return self.sized(high)

    def written(self, values: Values) -> dict[str, str]:
        """The dimension, each vector and matrix, and the numbers, as text."""
        assert self.size is not None
        point = {self.arrays.dimension: str(self.size)}
        for array, shape in self.arrays.shapes.items():
            keys = (_in_group(entry_of(array, shape), g) for g in range(self.singles + 1))
            *first, last = (str(values.get(key, fmpq(0))) for key in keys)
            row = first + [last] * (self.size - self.singles)
            point[array] = _listed(row) if shape == "vector" else _diagonal(row)
        numbers = variables(*self.problem.claims, *self.problem.givens)
        return point | {x: str(values[x]) for x in sorted(numbers) if not x.endswith("]")}


def _in_group(entry: str, group: int) -> str:
    return f"{entry.removesuffix(INDEX)}[{group + 1}]"


def _listed(items: list[str]) -> str:
    return f"[{', '.join(items)}]"


def _diagonal(row: list[str]) -> str:
    if len(row) > _LARGEST_FULL_MATRIX:
        return f"diag({_listed(row)})"
    return _listed(
        [_listed(["0"] * i + [x] + ["0"] * (len(row) - i - 1)) for i, x in enumerate(row)]
    )
