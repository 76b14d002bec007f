"""What may be asked: reading a statement and its conditions, and checking their form."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pbverify.errors import InputError, did_you_mean
from pbverify.inequalities import arrays
from pbverify.inequalities.arrays import Arrays
from pbverify.inequalities.trees import (
    ARITHMETIC,
    CONSTANTS,
    call,
    filled,
    operands,
    show,
    variables,
    with_args,
    without_not,
)
from pbverify.rules.expr import COMPARISONS
from pbverify.rules.faces import clashes, symbols_in
from pbverify.rules.functions import FUNCTIONS, SPELLINGS
from pbverify.rules.syntax import Tree, parse_expression

MAX_CONDITIONS = 100
_MANY = 10**6
# The least and the greatest number of arguments, where those are not both 1.
_ARGUMENTS = {
    "log": (1, 2),
    "kl": (2, 2),
    **dict.fromkeys(("min", "max"), (1, _MANY)),
    **arrays.ARGUMENTS,
}
# Without brackets these are surely a slip. Others, such as sign and norm, may name a variable.
_NEVER_VARIABLES = "abs atan atanh cos cosh exp kl log max min sin sinh sqrt tan tanh"


@dataclass(frozen=True)
class Conjecture:
    """Each of `claims` is to hold wherever all of `givens` do. Neither holds a `not`.

    With `arrays`, some names stand for an entry of a vector, or for a sum over the entries.
    """

    claims: tuple[Tree, ...]
    givens: tuple[Tree, ...]
    arrays: Arrays | None = None
    notes: tuple[str, ...] = ()  # on how the text was read

    @property
    def names(self) -> list[str]:
        return sorted(variables(*self.givens, *self.claims))


def posed(claims: Iterable[Tree], givens: Iterable[Tree]) -> Conjecture:
    # Plain conditions come first, since they keep the functions in the others defined.
    def difficulty(tree: Tree) -> tuple[bool, int]:
        return any(part.op == "call" for part in tree.walk()), tree.depth

    distinct = {show(given): given for given in _conjuncts(givens)}
    return Conjecture(tuple(_conjuncts(claims)), tuple(sorted(distinct.values(), key=difficulty)))


def read(statement: str, given: Sequence[str]) -> Conjecture:
    if len(given) > MAX_CONDITIONS:
        raise InputError(f"there are {len(given):,} conditions; the limit is {MAX_CONDITIONS}.")
    written = [parse_expression(statement)]
    claim = _condition(written[0])
    for part in claim.walk():
        if part.op in ("not", "!="):
            raise part.token.error(
                f"a statement cannot use '{part.op}'. State an inequality or an identity, or "
                "several joined by 'and' and 'or'."
            )
    shapes, conditions = arrays.declarations(given)
    written += map(parse_expression, conditions)
    givens = _conjuncts(map(_condition, written[1:]))
    for tree in givens:
        for part in tree.walk() if not variables(tree) else ():
            if part.op == "name":
                raise part.token.error(
                    f"{CONSTANTS[part.token.text]} It takes no condition: give your variable "
                    "another name."
                )
    used = {part.token.text for tree in (claim, *givens) for part in tree.walk()}
    reader = arrays.Reader(shapes)
    givens = [without_not(tree) for tree in reader.conditions(givens)]
    plain = posed([reader.condition(claim)], givens)
    notes = [note for constant, note in CONSTANTS.items() if constant in used] + reader.notes()
    notes += _look_alikes(written)
    return Conjecture(plain.claims, plain.givens, reader.arrays(), tuple(notes))


def _look_alikes(trees: list[Tree]) -> list[str]:
    """Plain text spells each letter out, so ε and ϵ are both epsilon. LaTeX has no such rule."""
    found = list(clashes(token for tree in trees for token in symbols_in(tree)))
    for clash in found:
        if "\\" in str(clash):
            clash.refuse()
    return [f"{clash} are one variable, {clash.second.token.text}" for clash in found]


def _conjuncts(trees: Iterable[Tree]) -> list[Tree]:
    return [part for tree in trees for part in operands(tree, "and")]


def _condition(tree: Tree) -> Tree:
    if tree.op not in (*COMPARISONS, "and", "or", "not"):
        raise tree.token.error("expected a comparison, such as log(1 + x) <= x.")
    return with_args(tree, map(_quantity if tree.op in COMPARISONS else _condition, tree.args))


def _quantity(tree: Tree) -> Tree:
    """The checked tree, with each function in its one spelling."""
    token, text = tree.token, tree.token.text
    if tree.op == "call":
        _check_call(tree)
    elif tree.op == "name" and text in _NEVER_VARIABLES.split():
        raise token.error(f"{text} is a function: write {text}(...), or rename the variable.")
    elif tree.op == "name" and text in ("inf", "oo", "infinity"):
        raise token.error("every variable is finite. For an unbounded range, leave the bound out.")
    elif tree.op not in ("number", "name", *ARITHMETIC):
        raise token.error(f"'{text}' does not give a real number. Use + - * / ^ and functions.")
    args = [_quantity(arg) for arg in tree.args]
    if tree.op == "%":
        return filled("a - b*floor(a/b)", a=args[0], b=args[1])
    if tree.op == "call" and text == "log" and len(args) == 2:
        return filled("log(x)/log(b)", x=args[0], b=args[1])
    if tree.op == "call" and text in SPELLINGS:
        return call(SPELLINGS[text].name, *args)
    return with_args(tree, args)


def _check_call(tree: Tree) -> None:
    function, count = tree.token.text, len(tree.args)
    if function not in (*SPELLINGS, *_ARGUMENTS):
        known = sorted({*FUNCTIONS, *_ARGUMENTS})
        raise tree.token.error(
            f"unknown function '{function}'.{did_you_mean(function, known)} The functions "
            f"are {', '.join(known)}; for a product write {function}*(...)."
        )
    least, most = _ARGUMENTS.get(function, (1, 1))
    if not least <= count <= most:
        wanted = " or ".join(map(str, sorted({least, most})))
        raise tree.token.error(
            f"{function} takes {wanted} argument{'s' * (most > 1)}, not {count}."
        )
