"""Vectors and symmetric matrices, rewritten in terms of one entry and of sums over all entries.

A vector `a` becomes its entry `a[i]`, and a symmetric `X` its eigenvalue `eig(X)[i]`. So
`dot(a, b)` is the number named `sum(a[i]*b[i])`, and a comparison that holds an entry is one for
every i. By the spectral theorem this loses nothing while each trace, determinant or comparison
holds one matrix, and while vectors that meet a matrix are used only in ways that a rotation keeps.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pbverify.inequalities.trees import (
    CONSTANTS,
    call,
    combine,
    filled,
    integer,
    name,
    operation,
    show,
    variables,
    with_args,
)
from pbverify.rules.expr import COMPARISONS
from pbverify.rules.syntax import Tree
from pbverify.rules.tokens import Token, tokenize

Shape = Literal["scalar", "vector", "matrix"]
INDEX = "[i]"
_OF_VECTORS = {"dot": (2, 2), "norm": (1, 2), **dict.fromkeys(("sum", "mean", "prod"), (1, 1))}
_OF_MATRICES = dict.fromkeys(("trace", "logdet", "det", "inv", "transpose"), (1, 1))
ARGUMENTS = {**_OF_VECTORS, **_OF_MATRICES}
_KEYWORDS: dict[str, Shape] = {"vector": "vector", "symmetric": "matrix"}
_HOW = 'Declare vectors and matrices among the conditions, as "vector a, b" or "symmetric X".'
_ON_EIGENVALUES = "a function or a power of a matrix acts on its eigenvalues"


@dataclass(frozen=True)
class EntryFold:
    """One number made from all the entries."""

    op: str  # "sum", "prod", "max" or "min"
    entry: Tree


@dataclass(frozen=True)
class Arrays:
    shapes: Mapping[str, Shape]
    dimension: str  # its name
    folds: Mapping[str, EntryFold]  # by name, the inner ones first
    obstacle: str  # why diagonal matrices may not be the worst, if they may not


def entry_of(array: str, shape: Shape) -> str:
    return (f"eig({array})" if shape == "matrix" else array) + INDEX


def entries(*trees: Tree) -> set[str]:
    return {text for text in variables(*trees) if text.endswith(INDEX)}


def declarations(given: Sequence[str]) -> tuple[dict[str, Shape], list[str]]:
    """The shape of each declared name, and the conditions that declare nothing."""
    shapes: dict[str, Shape] = {}
    conditions = []
    for text in given:
        keyword, *rest = tokenize(text)
        rest = [token for token in rest if token.kind != "end"]
        if keyword.text not in (*_KEYWORDS, "matrix") or not rest or rest[0].kind != "name":
            conditions.append(text)
        elif keyword.text == "matrix":
            raise keyword.error(f"only a symmetric matrix can be used. {_HOW}")
        else:
            for position, token in enumerate(rest):
                if token.text != "," if position % 2 else token.kind != "name":
                    raise token.error(f"a declaration only lists names, with commas. {_HOW}")
            for token in rest[::2]:
                _declare(shapes, token, _KEYWORDS[keyword.text])
    return shapes, conditions


def _declare(shapes: dict[str, Shape], token: Token, shape: Shape) -> None:
    if token.text in (*CONSTANTS, "I", "dim"):
        raise token.error(f"{token.text} has a meaning already. Choose another name.")
    if shapes.setdefault(token.text, shape) != shape:
        raise token.error(f"{token.text} is declared both as a vector and as a matrix.")


@dataclass
class Reader:
    """Checks the shapes in a statement, and rewrites it by entries."""

    shapes: dict[str, Shape]
    folds: dict[str, EntryFold] = field(default_factory=dict)
    definitions: dict[str, Tree] = field(default_factory=dict)
    applied: set[str] = field(default_factory=set)  # the matrices that multiply a vector
    mixes_matrices: bool = False
    reads_entries: bool = False  # of a vector, which a rotation would change
    on_eigenvalues: bool = False
    names_dimension: bool = False

    @property
    def dimension(self) -> str:
        return "dim" if "d" in self.shapes else "d"

    def arrays(self) -> Arrays | None:
        obstacle = ""
        if self.mixes_matrices or len(self.applied) > 1:
            obstacle = "two matrices meet, and they need not have the same eigenvectors"
        elif self.applied and self.reads_entries:
            obstacle = "a matrix multiplies a vector, and vectors are also used entry by entry"
        return Arrays(self.shapes, self.dimension, self.folds, obstacle) if self.shapes else None

    def notes(self) -> list[str]:
        dimension = [f"{self.dimension} is the dimension"] * self.names_dimension
        return dimension + [_ON_EIGENVALUES] * self.on_eigenvalues

    def conditions(self, givens: Sequence[Tree]) -> list[Tree]:
        """A condition such as `y == x - eta*g` defines its name, which is then written out."""
        read, others = list[Tree](), list[Tree]()
        for given in givens:
            target = given.args[0].token.text if given.args[0].op == "name" else None
            # A name that is in use already keeps its meaning.
            taken = variables(
                *read, *self.definitions.values(), *(f.entry for f in self.folds.values())
            )
            if self.shapes and given.op == "==" and target not in (None, self.dimension, "I"):
                (shape, left), (other, right) = map(self._value, given.args)
                inner = variables(right, *(fold.entry for fold in self.folds.values()))
                if shape == other and variables(left) and show(left) not in taken | inner:
                    self.definitions.setdefault(show(left), right)
                    read.append(with_args(given, (left, right)))
                    continue
            others.append(given)
        return read + [self.condition(given) for given in others]

    def condition(self, tree: Tree, alone: bool = True) -> Tree:
        if tree.op not in COMPARISONS:
            return with_args(
                tree, (self.condition(a, alone and tree.op == "and") for a in tree.args)
            )
        shapes, (left, right) = self._values(tree)
        if {"vector", "matrix"} <= set(shapes):
            raise tree.token.error("a vector cannot be compared with a matrix.")
        if set(shapes) == {"scalar"}:
            return with_args(tree, (left, right))
        is_plain = shapes[0] == shapes[1] or "0" in (show(left), show(right))
        self.reads_entries |= "vector" in shapes and not (tree.op in ("==", "!=") and is_plain)
        self._matrices(left, right)
        if tree.op == "!=":  # they differ somewhere
            gap = left if show(right) == "0" else combine("-", left, right)
            return combine(">", self._dot(gap, gap), integer(0))
        if not alone:
            raise tree.token.error(
                "a comparison of vectors or matrices is about every entry or eigenvalue, so it "
                "cannot stand under 'or' or 'not'. Compare numbers, such as min(a) or norm(a)."
            )
        return with_args(tree, (left, right))

    def _values(self, tree: Tree) -> tuple[list[Shape], list[Tree]]:
        values = [self._value(arg) for arg in tree.args]
        return [shape for shape, _ in values], [value for _, value in values]

    def _value(self, tree: Tree) -> tuple[Shape, Tree]:
        if not tree.args:
            return self._leaf(tree)
        op, (shapes, args) = operation(tree), self._values(tree)
        if op in ARGUMENTS or (op in ("min", "max") and len(args) == 1):
            return self._of_arrays(tree, shapes, args)
        if op == "@":
            return self._product(tree, shapes, args)
        if op == "^" and show(args[1]) == "2" and _is_length(tree.args[0], args[0]):
            return "scalar", args[0].args[0]
        arrays = [shape for shape in shapes if shape != "scalar"]
        if not arrays:
            return "scalar", with_args(tree, args)
        scales = (op == "*" and len(arrays) == 1) or (op == "/" and shapes[1] == "scalar")
        is_linear = scales or (op in ("+", "-", "neg") and shapes == [arrays[0]] * len(args))
        if "matrix" not in arrays:
            self.reads_entries |= not is_linear
        elif not is_linear:
            if len(arrays) > 1 or (tree.op != "call" and (op != "^" or shapes[0] != "matrix")):
                raise tree.token.error(
                    f"'{op}' of a {' and a '.join(shapes)} could mean several things. Write I for "
                    "the identity, @ for a matrix product and inv(X) for an inverse."
                )
            self.on_eigenvalues = True
        return arrays[0], with_args(tree, args)

    def _leaf(self, tree: Tree) -> tuple[Shape, Tree]:
        text = tree.token.text
        if text == "I" and "matrix" in self.shapes.values():
            return "matrix", integer(1)
        self.names_dimension |= bool(self.shapes) and text == self.dimension
        shape = self.shapes.get(text, "scalar")
        leaf = tree if shape == "scalar" else name(entry_of(text, shape))
        return shape, self.definitions.get(leaf.token.text, leaf)

    def _product(self, tree: Tree, shapes: list[Shape], args: list[Tree]) -> tuple[Shape, Tree]:
        if "scalar" in shapes:
            raise tree.token.error(
                f"'@' multiplies matrices and vectors; for a number use *. {_HOW}"
            )
        if "matrix" not in shapes:
            return "scalar", self._dot(*args)
        if "vector" in shapes:
            self.applied |= self._matrices(args[shapes.index("matrix")])
        return "vector" if "vector" in shapes else "matrix", _times(*args)

    def _of_arrays(self, tree: Tree, shapes: list[Shape], args: list[Tree]) -> tuple[Shape, Tree]:
        function, x = tree.token.text, args[0]
        first: Shape = "matrix" if function in _OF_MATRICES else "vector"
        if shapes != [first, "vector" if function == "dot" else "scalar"][: len(args)]:
            hint = _HOW
            if "matrix" in shapes and first == "vector":
                hint = (
                    "For the norms of a matrix write sqrt(trace(X @ X)) or trace(abs(X)), and "
                    "bound its eigenvalues by a condition such as -M <= X <= M."
                )
            elif function in ("min", "max"):
                hint = f"For numbers, give 2 or more arguments. {_HOW}"
            raise tree.token.error(
                f"{function} takes a {first}, not a {' and a '.join(shapes)}. {hint}"
            )
        if function in ("inv", "transpose"):
            return "matrix", x if function == "transpose" else filled("1/x", x=x)
        if function == "dot":
            return "scalar", self._dot(*args)
        if function == "norm" and (len(args) == 1 or show(args[1]) == "2"):
            return "scalar", call("sqrt", self._dot(x, x))
        self.reads_entries |= first == "vector"
        self._matrices(x)
        match function:
            case "norm" if show(args[1]) == "1":
                value = self._fold("sum", call("abs", x))
            case "norm":
                powers = self._fold("sum", filled("abs(x)^p", x=x, p=args[1]))
                value = filled("s^(1/p)", s=powers, p=args[1])
            case "mean":
                value = combine("/", self._fold("sum", x), name(self.dimension))
            case "logdet":
                value = self._fold("sum", filled("log(abs(x))", x=x))
            case _:
                value = self._fold({"trace": "sum", "det": "prod"}.get(function, function), x)
        return "scalar", value

    def _matrices(self, *trees: Tree) -> set[str]:
        found = {entry for entry in entries(*trees) if entry.startswith("eig(")}
        self.mixes_matrices |= len(found) > 1
        return found

    def _dot(self, a: Tree, b: Tree) -> Tree:
        return self._fold("sum", combine("*", a, b))

    def _fold(self, op: str, entry: Tree) -> Tree:
        entry = _times(*sorted(entry.args, key=show)) if entry.op == "*" else entry
        text = f"{op}({show(entry)})"
        self.folds.setdefault(text, EntryFold(op, entry))
        return name(text)


def _is_length(written: Tree, read: Tree) -> bool:
    return written.op == read.op == "call" and (operation(written), operation(read)) == (
        "norm",
        "sqrt",
    )


def _times(a: Tree, b: Tree) -> Tree:
    return filled("a^2", a=a) if show(a) == show(b) else combine("*", a, b)
