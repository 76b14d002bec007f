"""A loop's determinant, det(I - diag(operators) K), in terms of d x d matrices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import permutations

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio, common_denominator, determinant
from pbverify.algebra.relations import reduces_to_zero, simplify
from pbverify.symbolic.elimination import FeedbackLoop

_MAX_REORDERED = 5


@dataclass(frozen=True)
class Chain:
    """A d x d matrix, nested as the chain rule nests the Hessians of successive gradients.

    It is I - sum_j exits[j] Y_j, with Y_i = operators[i] (entries[i] + sum_{j<i} links[i][j] Y_j).
    """

    operators: tuple[Ratio, ...]
    entries: tuple[Ratio, ...]
    links: tuple[tuple[Ratio, ...], ...]
    exits: tuple[Ratio, ...]


def as_polynomial(algebra: Algebra, loop: FeedbackLoop) -> tuple[Ratio, Ratio] | None:
    """An operator M and p(M), where the loop's determinant is +-det p(M).

    That takes scalar gains and no operator but M and inv(M), so that everything commutes.
    """
    values = [
        1 / algebra.inverse(x) if algebra.having(x.variables, "inverse") else x
        for x in loop.operators
    ]
    operator, *others = {Ratio.variable(x.variables[0]) for x in values}
    if others or any(algebra.is_vector(gain) for row in loop.gains for gain in row):
        return None
    if algebra.having(operator.variables, "combination"):
        return None
    rows = enumerate(zip(values, loop.gains, strict=True))
    matrix = [[int(i == j) - x * gain for j, gain in enumerate(row)] for i, (x, row) in rows]
    return operator, simplify(algebra, determinant(matrix))


def blocks(algebra: Algebra, loop: FeedbackLoop) -> list[list[Chain]]:
    """A block matrix with the loop's determinant. Off its diagonal, the chains lack their I.

    With K = (strictly lower triangular) + E X, where E has r columns, Sylvester's identity leaves
    r x r blocks. The rows of X are found by elimination from the right.
    """
    count, zero = len(loop.operators), Ratio.of(0)
    exits: dict[int, list[Ratio]] = {}  # each under the last column in which it is not zero
    entries: list[dict[int, Ratio]] = []
    links = []
    for i, gains in enumerate(loop.gains):
        row = list(gains)
        entries.append({})
        for j in reversed(range(i, count)):
            if not reduces_to_zero(algebra, row[j]):
                weight = entries[i][j] = row[j] / exits.setdefault(j, row)[j]
                row = [
                    simplify(algebra, a - weight * b) for a, b in zip(row, exits[j], strict=True)
                ]
        links.append(tuple(row[:i]))
    columns = [tuple(entry.get(j, zero) for entry in entries) for j in exits]
    return [
        [Chain(loop.operators, column, tuple(links), tuple(row)) for column in columns]
        for row in exits.values()
    ]


def untangle_sums(algebra: Algebra, loop: FeedbackLoop) -> tuple[Ratio, FeedbackLoop]:
    """A scalar factor of the loop's determinant, and the loop with no sum that feeds itself."""
    gains, factor = [list(row) for row in loop.gains], Ratio.of(1)
    sums = [i for i, operator in enumerate(loop.operators) if operator == algebra.ones]
    for i in sums:
        pivot = simplify(algebra, 1 - algebra.sum(gains[i][i]))
        if not pivot:
            raise Stalled("a sum inside a loop with the Hessian cannot be solved for")
        factor *= pivot
        gains[i] = [gain / pivot * int(j != i) for j, gain in enumerate(gains[i])]
        for other in sums:
            weight = algebra.sum(gains[other][i])
            gains[other] = [a + weight * b for a, b in zip(gains[other], gains[i], strict=True)]
            gains[other][i] = Ratio.of(0)
    return factor, replace(loop, gains=tuple(map(tuple, gains)))


def chains(algebra: Algebra, loop: FeedbackLoop) -> Iterator[Chain]:
    """The loop as one d x d matrix. That needs K = strictly lower triangular + rank one."""
    count = len(loop.operators)
    rotations = ((*range(start, count), *range(start)) for start in range(count))
    for order in permutations(range(count)) if count <= _MAX_REORDERED else rotations:
        gains = [[loop.gains[i][j] for j in order] for i in order]
        if not gains[0][-1]:
            continue
        entries = [row[-1] / gains[0][-1] for row in gains]
        similarity = algebra.split(common_denominator(entries))[1]
        entries = [entry * similarity for entry in entries]
        exits = [gain / similarity for gain in gains[0]]
        links = [
            [gain - entry * out for gain, out in zip(row, exits, strict=True)]
            for row, entry in zip(gains, entries, strict=True)
        ]
        if all(reduces_to_zero(algebra, link) for i, row in enumerate(links) for link in row[i:]):
            yield Chain(
                tuple(loop.operators[i] for i in order),
                tuple(entries),
                tuple(tuple(simplify(algebra, x) for x in row[:i]) for i, row in enumerate(links)),
                tuple(exits),
            )
