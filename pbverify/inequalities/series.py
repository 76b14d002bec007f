"""Terms that are written out, as in f(x) + f(y) + f(z), read as a sum over a vector's entries.

The problem is then an instance of one about vectors, whose proof needs a single entry. The vectors
may hold any expressions, such as (t, 1 - t), and all that is kept of them is proved first.
"""

from collections.abc import Iterator, Sequence

from pbverify.inequalities.arrays import INDEX, Arrays, EntryFold
from pbverify.inequalities.dimensions import in_every_dimension
from pbverify.inequalities.search import Attempts, Shown, domain
from pbverify.inequalities.statement import Conjecture, posed
from pbverify.inequalities.trees import (
    combine,
    divergences,
    filled,
    integer,
    joined,
    name,
    operands,
    operation,
    replaced,
    rewritten,
    show,
    variables,
    with_args,
)
from pbverify.rules.syntax import Tree

_COUNT = "count'"  # which no statement can use


def as_sums(problem: Conjecture, attempts: Attempts, effort: int) -> Shown | None:
    lengths = {len(operands(part, "+")) for claim in problem.claims for part in claim.walk()}
    # Two terms are usually quicker as they stand, so they wait for a later round.
    for length in sorted(lengths - ({1} if effort > 2 else {1, 2}), reverse=True)[:2]:
        series = _Series(length)
        claims = [rewritten(claim, series.summed) for claim in problem.claims]
        columns = dict(series.columns)
        hidden = variables(*(entry for column in columns.values() for entry in column))
        kept = variables(*claims, *(fold.entry for fold in series.folds.values()))
        if len(series.folds) < 2 or len(hidden) < 3 or hidden & kept:
            continue
        givens = [rewritten(given, series.summed) for given in problem.givens]
        givens = [given for given in givens if not variables(given) & hidden]
        givens += [filled("n == k", n=name(_COUNT), k=integer(length))]
        if divergences(*(entry for column in series.columns.values() for entry in column)):
            continue
        givens += _for_every_entry(problem.givens, columns)
        # What a vector's entries need in order to be defined is hidden from the general problem.
        lemmas = Shown()
        for entry in (entry for column in columns.values() for entry in column if entry.args):
            known = [given for given in problem.givens if variables(given) <= variables(entry)]
            lemmas += domain(posed([combine("==", entry, entry)], known))
        for fact, lemma in _of_expressions(series, columns, problem.givens, attempts):
            givens.append(fact)
            lemmas += lemma
        arrays = Arrays({}, _COUNT, series.folds, "")
        if shown := in_every_dimension(claims, posed((), givens).givens, arrays, attempts, effort):
            heading = f"Read it as {' and '.join(map(show, claims))}"
            return (lemmas + shown).under(heading, "a sum over a vector")
    return None


class _Series:
    def __init__(self, length: int) -> None:
        self.length = length
        self.columns: dict[str, Sequence[Tree]] = {}  # each vector's entries, by its name
        self.folds: dict[str, EntryFold] = {}

    def summed(self, tree: Tree) -> Tree | None:
        terms = operands(tree, "+")
        if len(terms) != self.length or not all(map(variables, terms)):
            return None
        return self.fold(self._common(terms))

    def fold(self, term: Tree) -> Tree:
        self.folds[text := f"sum({show(term)})"] = EntryFold("sum", term)
        return name(text)

    def _common(self, trees: Sequence[Tree]) -> Tree:
        """What the trees share, with an entry of a vector wherever they differ."""
        if len(set(map(show, trees))) == 1:
            return trees[0]
        if trees[0].args and len({(t.op, operation(t), len(t.args)) for t in trees}) == 1:
            return with_args(
                trees[0], map(self._common, zip(*(t.args for t in trees), strict=True))
            )
        self.columns[text := f"[{', '.join(map(show, trees))}]{INDEX}"] = trees
        return name(text)


def _for_every_entry(givens: Sequence[Tree], columns: dict[str, Sequence[Tree]]) -> Iterator[Tree]:
    """The givens about the first entries that are given for all the others too."""
    named = {text: column for text, column in columns.items() if column[0].op == "name"}
    rows = [dict(zip(named, row, strict=True)) for row in zip(*named.values(), strict=True)]
    stated = set(map(show, givens))
    for given in givens:
        general = replaced(given, {show(column[0]): name(text) for text, column in named.items()})
        if rows and all(show(replaced(general, row)) in stated for row in rows):
            yield from [general] * bool(variables(general) & set(named))


def _of_expressions(
    series: _Series, columns: dict[str, Sequence[Tree]], givens: Sequence[Tree], attempts: Attempts
) -> Iterator[tuple[Tree, Shown]]:
    """That entries such as t and 1 - t are not negative and add up to 1, where that is so."""
    for text, column in columns.items():
        if all(entry.op == "name" for entry in column):
            continue
        known = [given for given in givens if variables(given) <= variables(*column)]
        for bound in ("x > 0", "x >= 0"):
            if shown := attempts.prove([filled(bound, x=entry) for entry in column], known, 1):
                yield filled(bound, x=name(text)), shown
                break
        if shown := attempts.prove([combine("==", joined("+", column), integer(1))], known, 1):
            yield combine("==", series.fold(name(text)), integer(1)), shown
