"""When a weighted sum of log det(I - diag(operators) K) is zero, whatever the operators are.

Its power series is a sum of f(w) trace(w), over *words* w: products of operators and diagonals.
Here f(w) is a weighted trace of a product of small scalar matrices. A trace does not change under
transposition, so the sum is zero if f(w) + f(transposed w) is zero for every word. Those products
span a space of finite dimension, and so finitely many words decide it. This one test covers
Sylvester's identity, transposes, similarities and products split into factors.

The series converges only for small operators. That is enough: logarithms of distinct irreducible
polynomials are linearly independent, so the identity between log|det|s then holds everywhere.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from pbverify.algebra.ratio import Ratio, total
from pbverify.symbolic.linear import combine

_Matrix = dict[tuple[int, int], Ratio]  # sparse, and block diagonal


@dataclass(frozen=True)
class Block:
    weight: Ratio
    operators: list[Ratio]
    transposes: list[Ratio]
    gains: list[dict[Hashable, Ratio]]  # K by rows, each entry in coordinates


def cycle_sums(blocks: list[Block]) -> Iterator[Ratio]:
    """f(w) + f(transposed w), for words w whose products span those of all words."""
    steps: dict[Hashable, _Matrix] = defaultdict(dict)  # an operator, then a diagonal
    weights: list[Ratio] = []
    for block in blocks:
        size = len(block.operators)
        for transposed, operators in enumerate((block.operators, block.transposes)):
            start = len(weights)
            weights += [block.weight] * size
            for position, gain in enumerate(block.gains):
                i, j = divmod(position, size)[:: -1 if transposed else 1]
                for basis, coefficient in gain.items():
                    steps[operators[i], basis][start + i, start + j] = coefficient

    spanning: dict[tuple[int, int], _Matrix] = {}  # each under the entry that it alone leads with
    waiting = list(steps.values())
    for word in waiting:
        yield total(weights[i] * entry for (i, j), entry in word.items() if i == j)
        if remainder := _remainder(word, spanning):
            lead = min(remainder, key=lambda place: remainder[place].size)
            spanning[lead] = {place: x / remainder[lead] for place, x in remainder.items()}
            waiting += filter(None, (_product(word, step) for step in steps.values()))


def _remainder(matrix: _Matrix, spanning: dict[tuple[int, int], _Matrix]) -> _Matrix:
    for lead, known in spanning.items():
        if multiple := matrix.get(lead):
            matrix = combine([(1, matrix), (-multiple, known)])
    return matrix


def _product(left: _Matrix, right: _Matrix) -> _Matrix:
    return combine(
        (a, {(i, j): b})
        for (i, middle), a in left.items()
        for (row, j), b in right.items()
        if row == middle
    )
