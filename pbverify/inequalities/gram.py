"""Sums read as dot products of a few vectors, of which only the Cauchy-Schwarz inequality is kept.

Each vector is expanded in a small basis. The basis vectors' norms and dot products then become real
variables, and no dimension is left in the problem.
"""

from collections.abc import Mapping
from itertools import combinations

from flint import fmpq

from pbverify.inequalities.arrays import INDEX, entries
from pbverify.inequalities.forms import Form, number, total, variable
from pbverify.inequalities.functions import derivative, operate, substitute, unsigned
from pbverify.inequalities.meaning import tree_of
from pbverify.inequalities.trees import call, filled, integer, name, replaced, show
from pbverify.rules.syntax import Tree

_ONES = "[1, ..., 1]"
_MAX_BASIS = 4


def as_dot_products(
    terms: Mapping[str, Tree], dimension: str
) -> tuple[dict[str, Tree], list[Tree], list[Tree]] | None:
    """Each sum in norms and dot products, the signs of the first, and bounds on the second."""
    space = _Space()
    pairs = {s: [space.vector(factor) for factor in _factors(term)] for s, term in terms.items()}
    for s, side in sorted(
        ((s, side) for s in pairs for side in (0, 1)), key=lambda at: len(pairs[at[0]][at[1]].top)
    ):
        if exchange := space.exchange(pairs[s][side], show(_factors(terms[s])[side])):
            pairs = {t: [substitute(u, exchange, unsigned) for u in us] for t, us in pairs.items()}
    used = {x for pair in pairs.values() for u in pair for x in u.variables}
    basis = sorted(used & set(space.labels))
    if len(basis) > _MAX_BASIS:
        return None
    squares = {
        b: variable(dimension)
        if space.labels[b] == _ONES
        else variable(f"norm({space.labels[b]})") ** 2
        for b in basis
    }
    products = {(b, b): squares[b] for b in basis}
    for b, c in combinations(basis, 2):
        products[b, c] = products[c, b] = variable(f"dot({space.labels[b]}, {space.labels[c]})")
    forms = {
        s: total(derivative(u, b) * derivative(v, c) * dot for (b, c), dot in products.items())
        for s, (u, v) in pairs.items()
    }
    present = {dimension}.union(*(f.variables for f in forms.values()))
    # A bound by a norm that occurs nowhere else would say nothing.
    norms = {b: _root(square) for b, square in squares.items() if square.variables <= present}
    signs = [filled("a >= 0", a=norm) for norm in norms.values() if norm.op == "name"]
    bounds = [
        filled("-a*b <= dot <= a*b", a=norms[b], b=norms[c], dot=tree_of(products[b, c]))
        for b, c in combinations(norms, 2)
        if products[b, c].variables <= present
    ]
    values: dict[str, Tree] = {}
    for s, f in forms.items():
        values[s] = replaced(replaced(tree_of(f), space.scalars), values)
    return values, signs, bounds


def _root(square: Form) -> Tree:
    letter = name(square.atoms[0].text)
    return call("sqrt", letter) if square.atom else letter


def _factors(term: Tree) -> tuple[Tree, Tree]:
    if term.op == "*" and all(entries(arg) for arg in term.args):
        return term.args[0], term.args[1]
    if term.op == "^" and show(term.args[1]) == "2":
        return term.args[0], term.args[0]
    return term, integer(1)


class _Space:
    """A vector is a `Form` that is linear in the variables that stand for vectors."""

    def __init__(self) -> None:
        self.labels: dict[str, str] = {}  # of those variables
        self.scalars: dict[str, Tree] = {}
        self.basis: set[str] = set()

    def vector(self, tree: Tree) -> Form:
        varying = [bool(entries(arg)) for arg in tree.args]
        if not entries(tree):
            return self._scalar(tree) * self._piece("1", _ONES)
        if tree.op in ("+", "-", "neg"):
            parts = [self.vector(arg) for arg in tree.args]
            return operate(tree.op, parts[0], parts[-1], unsigned)
        if tree.op == "*" and not all(varying):
            scale, rest = tree.args if varying[1] else tree.args[::-1]
            return self._scalar(scale) * self.vector(rest)
        if tree.op == "/" and not varying[1]:
            return self._scalar(filled("1/x", x=tree.args[1])) * self.vector(tree.args[0])
        return self._piece(show(tree), show(tree))

    def exchange(self, u: Form, text: str) -> dict[str, Form]:
        """Take `u` into the basis if it can replace a vector, which is returned in terms of it."""
        for piece in sorted(u.variables & set(self.labels) - self.basis):
            if (weight := derivative(u, piece)).rational is not None:
                new = variable(piece) if len(u.top) == 1 else self._piece(f"basis {text}", text)
                self.basis |= new.variables
                return {} if len(u.top) == 1 else {piece: variable(piece) + (new - u) / weight}
        return {}

    def _piece(self, key: str, text: str) -> Form:
        label = text.replace(INDEX, "")
        while label in self.labels.values():  # variables are named after labels
            label += "'"
        self.labels.setdefault(f"<{key}>", label)
        return variable(f"<{key}>")

    def _scalar(self, tree: Tree) -> Form:
        if tree.op == "number":
            return number(fmpq(*tree.number.as_integer_ratio()))
        parts = [self._scalar(arg) for arg in tree.args if tree.op in ("+", "-", "*", "/", "neg")]
        if parts and (tree.op != "/" or parts[1].rational):
            return operate(tree.op, parts[0], parts[-1], unsigned)
        self.scalars[f"{{{show(tree)}}}"] = tree
        return variable(f"{{{show(tree)}}}")
