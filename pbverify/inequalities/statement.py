"""What may be asked: reading and checking a statement, and writing its parts back as text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pbverify.errors import InputError, did_you_mean
from pbverify.rules.syntax import Tree, parse_expression

RELATIONS = {"<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}, "==": {0}, "!=": {-1, 1}}
CONSTANTS = {"e": "e is Euler's number, 2.718...", "pi": "pi is the constant 3.141..."}
_UNARY = "abs atan atanh cos cosh exp log sin sinh sqrt tan tanh"
_ARGUMENTS = {**dict.fromkeys(_UNARY.split(), 1), "kl": 2, "min": 2, "max": 2}
_RENAMED = {"ln": "log", "arctan": "atan", "artanh": "atanh", "arctanh": "atanh"}
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "neg": 2, "^": 3}
MAX_CONDITIONS = 100


@dataclass(frozen=True)
class Problem:
    """Every comparison in `claims` is to hold wherever all of `givens` do."""

    claims: tuple[Tree, ...]
    givens: tuple[Tree, ...]

    @property
    def nodes(self) -> Iterator[Tree]:
        return (node for tree in (*self.givens, *self.claims) for node in walk(tree))

    @property
    def names(self) -> list[str]:
        return sorted({name for tree in (*self.givens, *self.claims) for name in variables(tree)})


def read(statement: str, given: Sequence[str]) -> Problem:
    if len(given) > MAX_CONDITIONS:
        raise InputError(f"there are {len(given):,} conditions; the limit is {MAX_CONDITIONS}.")
    claims = tuple(_conjuncts(parse_expression(statement)))
    for claim in claims:
        if claim.op in ("or", "not", "!="):
            raise claim.token.error(
                f"a statement cannot use '{claim.op}'. State an inequality or an identity, and "
                "put the conditions for it in the given."
            )
        _check_condition(claim)
    givens = [tree for text in given for tree in _conjuncts(parse_expression(text))]
    for tree in givens:
        _check_condition(tree)
        for node in walk(tree) if not variables(tree) else ():
            if node.op == "name":
                raise node.token.error(
                    f"{CONSTANTS[node.token.text]} It takes no condition: give your variable "
                    "another name."
                )
    # Plain conditions come first, since they keep the functions in the others defined.
    givens.sort(key=lambda tree: (any(n.op == "call" for n in walk(tree)), tree.depth))
    return Problem(claims, tuple(givens))


def _conjuncts(tree: Tree) -> list[Tree]:
    return [part for arg in tree.args for part in _conjuncts(arg)] if tree.op == "and" else [tree]


def _check_condition(tree: Tree) -> None:
    if tree.op not in (*RELATIONS, "and", "or", "not"):
        raise tree.token.error("expected a comparison, such as log(1 + x) <= x.")
    for arg in tree.args:
        (_check_number if tree.op in RELATIONS else _check_condition)(arg)


def _check_number(tree: Tree) -> None:
    token, name = tree.token, tree.token.text
    if tree.op == "call":
        if name not in _ARGUMENTS:
            hint = (
                f" Write {_RENAMED[name]}." if name in _RENAMED else did_you_mean(name, _ARGUMENTS)
            )
            raise token.error(
                f"unknown function '{name}'.{hint} The functions are "
                f"{', '.join(sorted(_ARGUMENTS))}; for a product write {name}*(...)."
            )
        count, open_ended = _ARGUMENTS[name], name in ("min", "max")
        if len(tree.args) < count or (len(tree.args) > count and not open_ended):
            wanted = "1 argument" if count == 1 else f"2{' or more' * open_ended} arguments"
            raise token.error(f"{name} takes {wanted}, not {len(tree.args)}.")
    elif tree.op == "name" and name in _ARGUMENTS:
        raise token.error(f"{name} is a function: write {name}(...), or rename the variable.")
    elif tree.op == "name" and name in ("inf", "oo", "infinity"):
        raise token.error("every variable is finite. For an unbounded range, leave the bound out.")
    elif tree.op not in ("number", "name", *_PRECEDENCE):
        raise token.error(f"'{name}' does not give a real number. Use + - * / ^ and functions.")
    for arg in tree.args:
        _check_number(arg)


def walk(tree: Tree) -> Iterator[Tree]:
    """Every node, inner ones first."""
    for arg in tree.args:
        yield from walk(arg)
    yield tree


def variables(tree: Tree) -> set[str]:
    return {node.token.text for node in walk(tree) if node.op == "name"} - set(CONSTANTS)


def show(tree: Tree, needed: int = 0) -> str:
    """The tree as text, in brackets if it binds less tightly than `needed`."""
    if tree.op == "call":
        return f"{tree.token.text}({', '.join(map(show, tree.args))})"
    if not tree.args:
        return tree.token.text
    level = _PRECEDENCE.get(tree.op, 0)
    if tree.op == "neg":
        text = f"-{show(tree.args[0], level)}"
    else:
        left, right = show(tree.args[0], level + (tree.op == "^")), show(tree.args[1], level + 1)
        text = f"{left} {tree.op} {right}" if level < 2 else f"{left}{tree.op}{right}"
    return f"({text})" if level < needed else text
