"""Building, rewriting and printing the syntax trees that statements are made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce

from pbverify.rules.expr import COMPARISONS
from pbverify.rules.syntax import Tree, parse_expression
from pbverify.rules.tokens import Token

CONSTANTS = {"e": "e is Euler's number, 2.718...", "pi": "pi is the constant 3.141..."}
ARITHMETIC = {"+": 3, "-": 3, "*": 4, "/": 4, "%": 4, "@": 4, "neg": 4, "^": 5}
_PRECEDENCE = {"or": 0, "and": 1, **dict.fromkeys(COMPARISONS, 2), **ARITHMETIC}
_OPPOSITE = {"<": ">=", "<=": ">", "==": "!=", "and": "or"}
_OPPOSITE |= {b: a for a, b in _OPPOSITE.items()}


def name(text: str) -> Tree:
    """Any text will do, so a quantity that the prover names can be called `sum(a[i]^2)`."""
    return Tree("name", Token("name", text, text, 0))


def integer(n: object) -> Tree:
    digits = str(n).removeprefix("-")
    size = Tree("number", Token("number", digits, digits, 0))
    return size if digits == str(n) else combine("neg", size)


def combine(op: str, *args: Tree) -> Tree:
    return with_args(Tree(op, Token("symbol", op, op, 0)), args)


def call(function: str, *args: Tree) -> Tree:
    return with_args(Tree("call", name(function).token), args)


def with_args(tree: Tree, args: Iterable[Tree]) -> Tree:
    parts = tuple(args)
    return Tree(tree.op, tree.token, parts, 1 + max((part.depth for part in parts), default=0))


def joined(op: str, parts: Iterable[Tree]) -> Tree:
    return reduce(lambda a, b: combine(op, a, b), parts)


def filled(template: str, **parts: Tree) -> Tree:
    """The template, which is text in the notation, with trees for some of its names."""
    return replaced(_parsed(template), parts)


_parsed = cache(parse_expression)


def rewritten(tree: Tree, change: Callable[[Tree], Tree | None]) -> Tree:
    """From the outside in. Where `change` gives a tree, that is not looked into."""
    return change(tree) or with_args(tree, (rewritten(arg, change) for arg in tree.args))


def replaced(tree: Tree, values: Mapping[str, Tree]) -> Tree:
    return rewritten(tree, lambda part: values.get(part.token.text) if part.op == "name" else None)


def operation(tree: Tree) -> str:
    """The operator, or the name of the function."""
    return tree.token.text if tree.op == "call" else tree.op


def operands(tree: Tree, op: str) -> list[Tree]:
    """The parts of `a and b and c`, or of the like for another operator."""
    return [part for arg in tree.args for part in operands(arg, op)] if tree.op == op else [tree]


def without_not(condition: Tree, negated: bool = False) -> Tree:
    if condition.op == "not":
        return without_not(condition.args[0], not negated)
    op = _OPPOSITE[condition.op] if negated else condition.op
    if op in COMPARISONS:
        return Tree(op, condition.token, condition.args, condition.depth)
    return combine(op, *(without_not(arg, negated) for arg in condition.args))


def variables(*trees: Tree) -> set[str]:
    names = {part.token.text for tree in trees for part in tree.walk() if part.op == "name"}
    return names - set(CONSTANTS)


def divergences(*trees: Tree) -> list[Tree]:
    """The calls of kl. Only they can be infinite, and a variable cannot stand for that."""
    return [part for tree in trees for part in tree.walk() if part.args and operation(part) == "kl"]


def bearing_on(claims: Iterable[Tree], givens: Sequence[Tree]) -> list[Tree]:
    """The givens that share a variable with a claim, directly or through one another."""
    names, size = variables(*claims), -1
    while size < len(names):
        size = len(names)
        names.update(*(variables(given) for given in givens if variables(given) & names))
    return [given for given in givens if variables(given) & names or not variables(given)]


def show(tree: Tree, needed: int = 0) -> str:
    """The tree as text, in brackets if it binds less tightly than `needed`."""
    if tree.op == "call":
        return f"{tree.token.text}({', '.join(map(show, tree.args))})"
    if not tree.args:
        return tree.token.text
    level = _PRECEDENCE[tree.op]
    if tree.op == "neg":
        text = f"-{show(tree.args[0], level)}"
    else:
        left, right = show(tree.args[0], level + (tree.op == "^")), show(tree.args[1], level + 1)
        text = f"{left}{tree.op}{right}" if tree.op in "*/^" else f"{left} {tree.op} {right}"
    return f"({text})" if level < needed else text
