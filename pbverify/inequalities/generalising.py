"""A statement that is hard as written may be an instance of one that is easy.

Each function here puts new variables for parts of the problem, and keeps only some true facts about
them. So a proof of the general problem is one of the original, and a counterexample is only a hint.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from flint import fmpz

from pbverify.inequalities.search import Attempts, Shown, domain
from pbverify.inequalities.statement import Conjecture, posed
from pbverify.inequalities.trees import (
    combine,
    divergences,
    filled,
    integer,
    name,
    operation,
    rewritten,
    show,
    variables,
    with_args,
)
from pbverify.rules.expr import COMPARISONS
from pbverify.rules.syntax import Tree

_LARGE_POWER = 5
_NEAR = 2  # exponents this close to the large one are taken to move with it
_BOUNDS = ("x >= 0", "x > 0", "x >= 1", "x > 1"), ("x <= 1", "x < 1", "x <= 0", "x < 0")


def large_power(problem: Conjecture) -> int:
    """The largest whole exponent of a sum of unknowns, or 0 if none is large."""
    exponents = [
        abs(n)
        for part in _parts(problem)
        if part.op == "^" and (n := _whole(part.args[1])) is not None
        if variables(part.args[0]) and any(inner.op in "+-" for inner in part.args[0].walk())
    ]
    return max((n for n in exponents if n >= _LARGE_POWER), default=0)


def for_any_power(problem: Conjecture, attempts: Attempts, effort: int) -> Shown | None:
    """Prove (a + b)^50 <= 2^49*(a^50 + b^50) with N for 50, so that nothing is expanded."""
    if not (n := large_power(problem)):
        return None
    letter = _unused(problem, "N")

    def moving(m: int) -> Tree:
        return name(letter) if m == n else combine("+-"[m < n], name(letter), integer(abs(m - n)))

    def general(tree: Tree) -> Tree | None:
        if tree.op == "^" and (m := _whole(tree.args[1])) is not None:
            base = rewritten(tree.args[0], general)
            if abs(abs(m) - n) > _NEAR:
                return with_args(tree, (base, tree.args[1]))
            if base.op == "number":
                return with_args(tree, (base, moving(m))) if m > 0 and base.number else tree
            size = "abs(x)^n" if m > 0 else "1/abs(x)^n"
            return filled(size if m % 2 == 0 else f"sign(x)*({size})", x=base, n=moving(abs(m)))
        if tree.op == "^":  # a root, say, whose domain depends on the exact exponent
            return with_args(tree, (rewritten(tree.args[0], general), tree.args[1]))
        if tree.op == "number" and (m := _whole(tree)) is not None:
            if m == n or (abs(m - n) == 1 and n > 2 * _LARGE_POWER):
                return moving(m)
            for k in (n, n - 1, n + 1) if m > 1 else ():  # a power that was multiplied out
                if (base := fmpz(m).root(k)) ** k == m:
                    return combine("^", integer(base), moving(k))
        return None

    claims, givens = (
        [rewritten(t, general) for t in ts] for ts in (problem.claims, problem.givens)
    )
    around = filled("n - 1 < N < n + 1", n=integer(n), N=name(letter))
    shown = attempts.prove(claims, [*givens, around], effort)
    heading = f"It is the case {letter} = {n} of {_stated(claims)}"
    return shown and _in_old_names(shown, {letter: integer(n)}).under(heading, "a general exponent")


def with_named_parts(problem: Conjecture, attempts: Attempts, effort: int) -> Shown | None:
    """Name a quantity that is written out several times, and forget all of it but its range."""
    for general, lemmas, parts in reversed(list(_namings(problem, attempts))):
        if shown := attempts.prove(general.claims, general.givens, effort):
            names = " and ".join(f"{letter} for {show(part)}" for letter, part in parts.items())
            heading = f"With {names}, it follows from {_stated(general.claims)}"
            return _in_old_names(lemmas + shown.under(heading, "naming a part"), parts)
    return None


def _namings(
    problem: Conjecture, attempts: Attempts
) -> Iterator[tuple[Conjecture, Shown, dict[str, Tree]]]:
    """Ever more general problems, each with the proofs of its new givens, and the parts named."""
    lemmas, parts, original = Shown(), dict[str, Tree](), problem
    while (part := _repeated_part(problem)) is not None:
        letter = _unused(original, f"q{len(parts) + 1}")
        named = _naming(problem, part, letter)
        gone = variables(part) - variables(*named.claims, *_holding(named.givens, letter))
        givens = [given for given in named.givens if not variables(given) & gone]
        known = [given for given in problem.givens if variables(given) <= variables(part)]
        lemmas += domain(posed([combine("==", part, part)], known))
        for bounds in _BOUNDS:
            if found := attempts.strongest((filled(bound, x=part) for bound in bounds), known):
                givens.append(with_args(found[0], (name(letter), found[0].args[1])))
                lemmas += found[1]
        problem, parts = posed(named.claims, givens), {**parts, letter: part}
        yield problem, lemmas, parts


def _repeated_part(problem: Conjecture) -> Tree | None:
    """The longest one whose naming takes a variable out of the claims."""
    compound = [part for part in _parts(problem) if part.args and part.op not in COMPARISONS]
    counts = Counter(map(show, compound))
    repeated = {show(part): part for part in compound if counts[show(part)] > 1}
    for text in sorted(repeated, key=len, reverse=True)[:20]:
        part, named = repeated[text], _naming(problem, repeated[text], "part'")
        left = variables(*named.claims, *_holding(named.givens, "part'"))
        is_number = not divergences(part) and not any(x.op in COMPARISONS for x in part.walk())
        if is_number and "part'" in variables(*named.claims) and variables(part) - left:
            return part
    return None


def _naming(problem: Conjecture, part: Tree, letter: str) -> Conjecture:
    text = show(part)

    def named(tree: Tree) -> Tree:
        return rewritten(
            tree, lambda t: name(letter) if t.op == part.op and show(t) == text else None
        )

    return Conjecture(tuple(map(named, problem.claims)), tuple(map(named, problem.givens)))


def _holding(givens: tuple[Tree, ...], letter: str) -> list[Tree]:
    return [given for given in givens if letter in variables(given)]


def with_named_floors(problem: Conjecture, attempts: Attempts, effort: int) -> Shown | None:
    """Keep of n = floor(x) that n <= x < n + 1, and that integers differ by at least 1."""
    facts: dict[str, Tree] = {}
    stated = set(map(show, problem.givens))
    integers = {x for x in problem.names if {f"{x} == floor({x})", f"floor({x}) == {x}"} & stated}

    def is_whole(tree: Tree) -> bool:
        if tree.op in ("+", "-", "*", "neg") or operation(tree) in ("abs", "min", "max"):
            return all(map(is_whole, tree.args))
        if tree.op == "name":
            return show(tree) in integers
        return _whole(tree) is not None or (tree.op == "call" and operation(tree) == "floor")

    def general(tree: Tree, wanted: bool) -> Tree:
        """Between integers, a comparison is made weak if it is `wanted`, and else strong."""
        args = [general(arg, wanted) for arg in tree.args]
        if tree.op == "call" and operation(tree) == "floor":
            facts[show(tree)] = filled("n <= x < n + 1", n=name(show(tree)), x=args[0])
            return name(show(tree))
        if tree.op in COMPARISONS and all(map(is_whole, tree.args)):
            form = (_WEAK if wanted else _STRONG).get(tree.op, f"a {tree.op} b")
            return filled(form, a=args[0], b=args[1])
        return with_args(tree, args)

    claims = [general(claim, wanted=True) for claim in problem.claims]
    givens = [general(given, wanted=False) for given in problem.givens]
    if not facts or divergences(*facts.values()):
        return None
    shown = attempts.prove(claims, [*givens, *facts.values()], effort)
    heading = f"As floor(x) is an integer in (x - 1, x], it follows from {_stated(claims)}"
    return shown and shown.under(heading, "the bounds on floor")


_WEAK = {"<=": "a < b + 1", ">=": "a > b - 1", "==": "b - 1 < a < b + 1"}
_STRONG = {"<": "a <= b - 1", ">": "a >= b + 1", "!=": "abs(a - b) >= 1"}


def _parts(problem: Conjecture) -> list[Tree]:
    return [part for tree in (*problem.claims, *problem.givens) for part in tree.walk()]


def _whole(tree: Tree) -> int | None:
    if tree.op == "neg" and (n := _whole(tree.args[0])) is not None:
        return -n
    return int(tree.number) if tree.op == "number" and tree.number.denominator == 1 else None


def _unused(problem: Conjecture, letter: str) -> str:
    return _unused(problem, f"{letter}_") if letter in problem.names else letter


def _stated(claims: list[Tree] | tuple[Tree, ...]) -> str:
    return " and ".join(show(claim, 1) for claim in claims)


def _in_old_names(shown: Shown, parts: Mapping[str, Tree]) -> Shown:
    assumptions = shown.assumptions
    for letter, part in reversed(list(parts.items())):
        assumptions = {
            show(part, 6).join(re.split(rf"\b{letter}\b", text)): narrows
            for text, narrows in assumptions.items()
        }
    return replace(shown, assumptions=assumptions)
