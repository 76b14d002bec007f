"""Proofs that hold in every dimension, each from a few problems in real variables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pbverify.inequalities.arrays import INDEX, Arrays, EntryFold, entries
from pbverify.inequalities.averaging import Sums, by_one_entry
from pbverify.inequalities.gram import as_dot_products
from pbverify.inequalities.search import Attempts, Shown, domain
from pbverify.inequalities.statement import posed
from pbverify.inequalities.trees import (
    bearing_on,
    call,
    combine,
    divergences,
    filled,
    name,
    operation,
    replaced,
    show,
    variables,
    with_args,
)
from pbverify.rules.expr import ONE
from pbverify.rules.functions import FUNCTIONS
from pbverify.rules.syntax import Tree

_SIGNS = ("x >= 0", "x > 0"), ("x <= 0", "x < 0")


def in_every_dimension(
    claims: Sequence[Tree], givens: Sequence[Tree], arrays: Arrays, attempts: Attempts, effort: int
) -> Shown | None:
    squared = [part for claim in claims for part in _squared(claim, arrays.folds)]
    found = len(squared) > len(claims) and _as_stated(squared, givens, arrays, attempts, effort)
    if found:
        return found.under("Compare the squares of the norms")
    return _as_stated(claims, givens, arrays, attempts, effort)


def _as_stated(
    claims: Sequence[Tree], givens: Sequence[Tree], arrays: Arrays, attempts: Attempts, effort: int
) -> Shown | None:
    setting = _Setting.of(claims, givens, arrays, attempts)
    for divergence in divergences(*(fold.entry for fold in setting.folds.values())):
        # The sums become real variables, so no term may be infinite.
        finite = filled("0 < v < 1", v=divergence.args[1])
        known = [given for given in givens if not variables(given) & set(setting.folds)]
        lemma = attempts.prove([finite], bearing_on([finite], known), effort)
        if lemma is None or lemma.where_defined().assumptions:
            return None
    for product, fold in setting.folds.items():
        if fold.op == "prod" and product in setting.signs:
            return _by_logarithms(claims, setting, product, effort)
    shown = setting.lemmas
    for claim in claims:
        is_about_sums = variables(claim) & set(setting.folds) and not entries(claim)
        prove = _for_the_sums if is_about_sums else _for_each_entry
        if (found := prove(claim, setting, effort)) is None:
            return None
        shown += found.where_defined().under(show(claim))
    return shown + _domain(claims, setting)


@dataclass(frozen=True)
class _Setting:
    """What is known before any claim is looked at."""

    givens: list[Tree]
    arrays: Arrays
    attempts: Attempts
    folds: dict[str, EntryFold]  # those in use
    signs: dict[str, Tree]  # of folds, each from the same sign of every term
    lemmas: Shown

    @staticmethod
    def of(
        claims: Sequence[Tree], givens: Sequence[Tree], arrays: Arrays, attempts: Attempts
    ) -> "_Setting":
        givens = [*_without_idle_definitions(claims, givens, arrays)]
        used = variables(*claims, *givens)
        for text, fold in reversed(list(arrays.folds.items())):
            used |= variables(fold.entry) if text in used else set()
        if arrays.dimension in used:
            givens.append(filled("d >= 1", d=name(arrays.dimension)))
        folds = {text: fold for text, fold in arrays.folds.items() if text in used}
        signs, lemmas = dict[str, Tree](), Shown()
        inner = variables(*givens, *(fold.entry for fold in folds.values()))
        for text, fold in folds.items():
            # A sign doubles the cases, and a sum that is only added and scaled needs none.
            is_linear = all(not entries(claim) and _is_linear(claim, folds) for claim in claims)
            if fold.op == "sum" and is_linear and text not in inner:
                continue
            known = bearing_on([fold.entry], [*givens, *signs.values()])
            for bounds in _SIGNS[:1] if fold.op == "prod" else _SIGNS:
                found = attempts.strongest((filled(bound, x=fold.entry) for bound in bounds), known)
                if found:
                    signs[text] = with_args(found[0], (name(text), found[0].args[1]))
                    lemmas += found[1].where_defined()
                    break
        return _Setting(givens, arrays, attempts, folds, signs, lemmas)

    @property
    def of_numbers(self) -> list[Tree]:
        return [given for given in self.givens if not entries(given)] + list(self.signs.values())

    @property
    def sums(self) -> Sums:
        terms = {text: fold.entry for text, fold in self.folds.items() if fold.op == "sum"}
        nonnegative = frozenset(s for s in terms if s in self.signs and ">" in self.signs[s].op)
        conditions = [given for given in self.givens if entries(given)] + [
            combine("<=" if fold.op == "max" else ">=", fold.entry, name(text))
            for text, fold in self.folds.items()
            if fold.op in ("min", "max")
        ]
        return Sums(terms, nonnegative, conditions, self.arrays.dimension)

    @property
    def of_each_entry(self) -> list[Tree]:
        sums = self.sums
        bounds = [combine("<=", sums.terms[s], name(s)) for s in sorted(sums.nonnegative)]
        return [*sums.conditions, *bounds]


def _without_idle_definitions(
    claims: Sequence[Tree], givens: Sequence[Tree], arrays: Arrays
) -> list[Tree]:
    def is_idle(given: Tree) -> bool:
        target = show(given.args[0])
        others = [*claims, *(g for g in givens if g is not given), given.args[1]]
        used = variables(*others, *(fold.entry for fold in arrays.folds.values()))
        is_plain = given.args[0].op == "name" and target not in (*arrays.folds, arrays.dimension)
        return given.op == "==" and is_plain and target not in used

    return [given for given in givens if not is_idle(given)]


def _is_linear(tree: Tree, folds: Mapping[str, EntryFold]) -> bool:
    varying = [arg for arg in tree.args if variables(arg) & set(folds)]
    if tree.op in ("call", "^", "or") or (tree.op == "/" and tree.args[1] in varying):
        return not varying
    return (tree.op != "*" or len(varying) < 2) and all(_is_linear(arg, folds) for arg in varying)


def _for_each_entry(claim: Tree, setting: _Setting, effort: int) -> Shown | None:
    givens = bearing_on([claim], setting.of_numbers + setting.of_each_entry)
    return setting.attempts.prove([claim], givens, effort)


def _for_the_sums(claim: Tree, setting: _Setting, effort: int) -> Shown | None:
    givens, sums = setting.of_numbers, setting.sums
    is_plain = _is_linear(claim, setting.folds) and not variables(*givens) & set(sums.terms)
    if not is_plain and (shown := _by_dot_products(claim, setting, effort)):
        return shown
    for part in claim.walk():  # a square can be solved for once its base has a sign
        base = show(part.args[0]) if part.op == "^" else ""
        if base in sums.terms and base not in setting.signs:
            givens.append(filled("s > 0 or s <= 0", s=name(base)))
    attained = []
    for number, (text, fold) in enumerate(setting.folds.items()):
        if fold.op in ("min", "max"):  # some entry equals it
            facts = [combine("==", fold.entry, name(text)), *setting.of_each_entry]
            there = {x: name(x.removesuffix(INDEX) + f"[j{number}]") for x in entries(*facts)}
            attained += [replaced(fact, there) for fact in facts]
    fallback = partial(by_one_entry, sums, setting.attempts, effort)
    context = [name(sums.dimension), *sums.terms.values(), *sums.conditions]
    for known in (givens, [*givens, *attained, *_added_up(sums)]):
        search = setting.attempts.search(posed([claim], known), context=context)
        if shown := search.falling_back_on(fallback).advance(effort).shown:
            return shown
    return None


def _added_up(sums: Sums) -> Iterator[Tree]:
    """The bounds that the conditions put on every term of a sum, times the dimension."""
    d = name(sums.dimension)
    for s, term in sums.terms.items():
        for bound in (c for c in sums.conditions if c.op in ("<", "<=", ">", ">=")):
            for side, (own, other) in enumerate((bound.args, bound.args[::-1])):
                if show(own) == show(term) and not entries(other) and show(other) != "0":
                    pair = [name(s), combine("*", d, other)]
                    yield with_args(bound, pair[::-1] if side else pair)
                    yield filled("d >= 1", d=d)


def _by_dot_products(claim: Tree, setting: _Setting, effort: int) -> Shown | None:
    if (found := as_dot_products(setting.sums.terms, setting.arrays.dimension)) is None:
        return None
    values, signs, bounds = found
    # That a sum of squares is not negative follows from the bounds.
    others = [fact for s, fact in setting.signs.items() if not _is_square(setting.folds[s])]
    numbers = [given for given in setting.givens if not entries(given)]
    dimension = filled("d >= 1", d=name(setting.arrays.dimension))
    general, *givens = (replaced(tree, values) for tree in (claim, dimension, *numbers, *others))
    heading = f"With the dot products multiplied out, it is {show(general)}"
    for facts, method in ((signs, ""), (signs + bounds, "the Cauchy-Schwarz inequality")):
        known = bearing_on([general], givens + facts)
        if shown := setting.attempts.prove([general], known, effort):
            return shown.under(heading, method)
    return None


def _is_square(fold: EntryFold) -> bool:
    return fold.op == "sum" and fold.entry.op == "^" and show(fold.entry.args[1]) == "2"


def _squared(claim: Tree, folds: Mapping[str, EntryFold]) -> list[Tree]:
    """For a*norm(u) <= b*norm(v), claims that imply it and are linear in the sums."""

    def square(side: Tree) -> Tree | None:
        if not variables(side) & set(folds) and not entries(side):
            return filled("x^2", x=side)
        if side.op == "call" and operation(side) == "sqrt":
            fold = folds.get(show(side.args[0]))
            return side.args[0] if fold and _is_square(fold) else None
        parts = [square(arg) for arg in side.args if side.op in ("*", "/")]
        return with_args(side, filter(None, parts)) if parts and all(parts) else None

    if claim.op not in ("<", "<=", ">", ">=") or not variables(claim) & set(folds):
        return [claim]
    left, right = map(square, claim.args)
    if not (left and right and _is_linear(squares := with_args(claim, (left, right)), folds)):
        return [claim]
    factor = replaced(claim.args["<" in claim.op], dict.fromkeys(folds, filled("1")))
    return [squares, filled("x >= 0", x=factor)]


def _by_logarithms(
    claims: Sequence[Tree], setting: _Setting, product: str, effort: int
) -> Shown | None:
    """A product of numbers that are not negative is 0, or exp of the sum of their logarithms."""
    factor = setting.folds[product].entry
    logs = EntryFold("sum", call("log", factor))
    text = f"sum({show(logs.entry)})"
    cases = [(call("exp", name(text)), [filled("x > 0", x=factor)], f"Every {show(factor)} > 0")]
    if setting.signs[product].op == ">=":
        cases.append((filled("0"), [], f"{product} = 0"))
    shown = setting.lemmas
    for value, added, heading in cases:
        folds = {
            text if s == product else s: EntryFold(fold.op, replaced(fold.entry, {product: value}))
            for s, fold in (setting.folds | {product: logs}).items()
        }
        stated, givens = (
            [replaced(tree, {product: value}) for tree in trees]
            for trees in (claims, setting.givens)
        )
        arrays = replace(setting.arrays, folds=folds)
        found = in_every_dimension(stated, givens + added, arrays, setting.attempts, effort)
        if found is None:
            return None
        shown += found.under(heading)
    return shown


def _domain(claims: Sequence[Tree], setting: _Setting) -> Shown:
    """What the statement as a whole, and the term of each sum, need in order to be defined."""
    known = setting.givens + list(setting.signs.values())
    terms = [combine("==", fold.entry, fold.entry) for fold in setting.folds.values()]
    shown = Shown()
    for tree in (*claims, *terms, *setting.givens):
        if any(_may_be_undefined(part, setting) for part in tree.walk()):
            stated = [tree] * (tree not in known)
            nearest = [given for given in known if variables(given) <= variables(tree)]
            if domain(posed(stated, nearest)).assumptions:  # more givens take longer
                shown += domain(posed(stated, bearing_on([tree], known)))
    return shown


def _may_be_undefined(part: Tree, setting: _Setting) -> bool:
    op, last = operation(part), show(part.args[-1]) if part.args else ""
    if part.op != "call":
        return op in ("/", "^") and not (last.isdigit() and int(last) > 0)
    if op == "sqrt" and last in setting.folds and _is_square(setting.folds[last]):
        return False
    return op == "kl" or (op in FUNCTIONS and bool(FUNCTIONS[op].requirements(ONE)))
