"""Sums of products of operators: their traces, and their place inside an inverse.

A *word* is a product [diagonal, operator, diagonal, ..., diagonal]. A matrix such as
hess(h) + lam*I is a sum of words, and is an operator of its own, a "combination", only so that it
can be inverted.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from pbverify.algebra.atoms import Algebra, Atom
from pbverify.algebra.limits import Stalled, Undefined
from pbverify.algebra.ratio import Ratio, total
from pbverify.symbolic.linear import Equation, LinearForm, System, combine

Word = list[Ratio]

_MAX_WORDS = 500


def words_of(system: System, image: LinearForm, source: int) -> list[Word]:
    """The words that add up to the map from the unknown `source` to `image`."""
    auxiliaries = {aux.unknown: aux for aux in system.auxiliaries}

    def paths(form: LinearForm) -> Iterator[Word]:
        for unknown, coefficient in form.items():
            if unknown == source:
                yield [coefficient]
            elif aux := auxiliaries.get(unknown):
                yield from ([coefficient, aux.operator, *rest] for rest in paths(aux.form))

    words = list(islice(paths(image), _MAX_WORDS + 1))
    if len(words) > _MAX_WORDS:
        raise Stalled(f"a matrix has more than {_MAX_WORDS} terms")
    return words


def combination(algebra: Algebra, words: list[Word]) -> Ratio:
    if not words:
        raise Undefined("it inverts a matrix of zeros")
    words = sorted(words, key=lambda word: [part.key for part in word[1::2]])
    parts = (part for word in words for part in word)
    return algebra.atom("combination", *parts, label=tuple(map(len, words)))


def words_in(algebra: Algebra, operator: Ratio) -> list[Word]:
    match algebra.atom_of(operator):
        case Atom("combination", args, lengths):
            parts = iter(args)
            return [list(islice(parts, length)) for length in lengths]
        case Atom("transpose", (inner,)) if algebra.having(inner.variables, "combination"):
            return [
                [algebra.transposed(x) if i % 2 else x for i, x in enumerate(reversed(word))]
                for word in words_in(algebra, inner)
            ]
    return [[Ratio.of(1), operator, Ratio.of(1)]]


def push_word(system: System, word: Word, form: LinearForm) -> LinearForm:
    for position, part in reversed(list(enumerate(word))):
        form = system.through(part, form) if position % 2 else combine([(part, form)])
    return form


def push_operator(system: System, operator: Ratio, form: LinearForm) -> LinearForm:
    return combine((1, push_word(system, w, form)) for w in words_in(system.algebra, operator))


def with_inverses_opened(system: System) -> tuple[System, list[Ratio]]:
    """With u = inv(M) @ x as the equation M @ u = x, for each combination M; and those M.

    The determinant is then the old one times each det M.
    """
    algebra, inverted = system.algebra, []
    result = replace(
        system,
        names=[*system.names],
        scalars={*system.scalars},
        auxiliaries=[*system.auxiliaries],
        equations=[*system.equations],
    )

    def is_closed(operator: Ratio) -> bool:
        atom = algebra.atoms[operator.variables[0]]
        return atom.op == "inverse" and words_in(algebra, atom.args[0])[0][1:2] != [atom.args[0]]

    while aux := next((aux for aux in result.auxiliaries if is_closed(aux.operator)), None):
        result.auxiliaries.remove(aux)
        inverted.append(algebra.inverse(aux.operator))
        image = push_operator(result, inverted[-1], {aux.unknown: Ratio.of(1)})
        result.equations.append(Equation("an inverse", combine([(1, image), (-1, aux.form)])))
    return result, inverted


def trace(system: System, image: LinearForm, source: int) -> Ratio:
    """The trace of the map from the unknown `source` to `image`."""
    words = words_of(system, image, source)
    if source in system.scalars:  # the block is 1 x 1
        return total(apply_word(system.algebra, word, Ratio.of(1)) for word in words)
    return total(trace_of_word(system.algebra, word) for word in words)


def apply_word(algebra: Algebra, word: Word, vector: Ratio) -> Ratio:
    for position, part in reversed(list(enumerate(word))):
        vector = algebra.apply(part, vector) if position % 2 else part * vector
    return vector


def trace_of_word(algebra: Algebra, word: Word) -> Ratio:
    if len(word) == 1:
        return algebra.sum(word[0])
    cycle = [word[0] * word[-1], *word[1:-1]]
    if algebra.ones in cycle:  # trace(A ones B) = sum(B A 1)
        cut = cycle.index(algebra.ones)
        return algebra.sum(apply_word(algebra, cycle[cut + 1 :] + cycle[:cut], Ratio.of(1)))
    scale = Ratio.of(1)
    for position in range(0, len(cycle), 2):
        scalar, cycle[position] = algebra.split(cycle[position])
        scale *= scalar
    return scale * algebra.atom("trace", *cycle)
