"""The expression type that rules, formulas and conditions share.

Equal expressions are one object, so a rule's statements can be substituted into one another
without growing, and identity is equality. The operations, by `op`:

    number  name  next  smoothness  pi    leaves, described by `value`
    + - * / ^ neg  min max                element-wise; on matrices, sums and scalar multiples
    sqrt exp log ...                      element-wise: the rows of `functions.FUNCTIONS`
    < <= > >= == !=  where                a comparison is 1 or 0; `where` tests for non-zero
    sum  fill                             vector to scalar, scalar to vector
    objective  grad  hess                 the objective's value, gradient and Hessian at a vector
    third                                 of (x, v): the Jacobian of x -> hess(x) @ v, for a fixed v
    potential  potential_grad  potential_hess
                                          the like for the unknown C^2 potential named by `value`
    function                              the unknown C^1 map named by `value`: vectors to a vector
    jac                                   its Jacobian; `value` is (name, which argument, from 0)
    I diag outer transpose inv @          matrices; `@` also applies a matrix to a vector
    trace logdet                          matrix to scalar

`dot`, `norm`, `clip` and `%` are built from these. A constant vector and a noise are each a `name`
of kind VECTOR that is not state. In a rule's updates a matrix is always applied to a vector, and
is a declared `matrix`, a `hess`, or an `inv` (perhaps transposed) of any matrix.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from fractions import Fraction
from typing import Any, ClassVar, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class Kind(Enum):
    SCALAR = "scalar"
    VECTOR = "vector"
    MATRIX = "matrix"


class Expr:
    """An immutable node. Build one with `number`, `name`, `node` or Python's operators."""

    __slots__ = ("__weakref__", "args", "kind", "op", "size", "value")
    _interned: ClassVar[WeakValueDictionary[tuple[Any, ...], Expr]] = WeakValueDictionary()

    op: str
    args: tuple[Expr, ...]
    kind: Kind
    value: Any
    size: int  # the number of nodes once written out, with nothing shared

    def __new__(cls, op: str, args: tuple[Expr, ...], kind: Kind, value: Any = None) -> Expr:
        made = super().__new__(cls)
        made.op, made.args, made.kind, made.value = op, args, kind, value
        made.size = 1 + sum(arg.size for arg in args)
        return cls._interned.setdefault((op, args, kind, value), made)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.op, self.args, self.kind, self.value)

    def __repr__(self) -> str:
        return f"Expr({self.op!r}, {self.value if not self.args else self.size})"

    def __add__(self, other: Expr) -> Expr:
        return node("+", self, other)

    def __sub__(self, other: Expr) -> Expr:
        return node("-", self, other)

    def __mul__(self, other: Expr) -> Expr:
        return node("*", self, other)

    def __truediv__(self, other: Expr) -> Expr:
        return node("/", self, other)

    def __pow__(self, other: Expr) -> Expr:
        return node("^", self, other)

    def __matmul__(self, other: Expr) -> Expr:
        return node("@", self, other)

    def __neg__(self) -> Expr:
        return node("neg", self)


def number(value: Fraction | int) -> Expr:
    return Expr("number", (), Kind.SCALAR, Fraction(value))


def name(text: str, kind: Kind = Kind.SCALAR) -> Expr:
    """State before the step, a hyperparameter, a declared constant, a noise, `d` or the clock."""
    return Expr("name", (), kind, text)


def next_value(text: str, kind: Kind) -> Expr:
    """State after the step, where an implicit rule leaves it to be solved for."""
    return Expr("next", (), kind, text)


def smoothness(matrix: str | None = None) -> Expr:
    """L, a bound on the Hessian's norm everywhere; with a matrix P = RR', on that of R'HR."""
    return Expr("smoothness", (), Kind.SCALAR, matrix)


# The operations on an unknown function or potential, which carry its name in `value`.
UNKNOWNS = ("function", "jac", "potential", "potential_grad", "potential_hess")
OF_OBJECTIVE = ("objective", "grad", "hess", "third")


def node(op: str, *args: Expr, value: Any = None) -> Expr:
    """An operation on arguments that are known to fit it."""
    assert (value is not None) == (op in UNKNOWNS), f"rebuild {op} with with_args"
    kinds = {arg.kind for arg in args}
    if op in ("sum", "trace", "logdet", "objective", "potential"):
        kind = Kind.SCALAR
    elif op in ("hess", "diag", "outer", "third", "jac", "potential_hess"):
        kind = Kind.MATRIX
    elif op == "@":
        kind = args[1].kind
    elif Kind.MATRIX in kinds:
        kind = Kind.MATRIX
    else:
        kind = Kind.VECTOR if op == "fill" or Kind.VECTOR in kinds else Kind.SCALAR
    return Expr(op, args, kind, value)


def with_args(expr: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other arguments."""
    return node(expr.op, *args, value=expr.value) if args else expr


ZERO, ONE, TWO = number(0), number(1), number(2)
DIMENSION = name("d")
IDENTITY = Expr("I", (), Kind.MATRIX)
PI = Expr("pi", (), Kind.SCALAR)
MINUS_INFINITY = Expr("-inf", (), Kind.SCALAR)  # only ever a whole formula: det J = 0


def as_vector(expr: Expr) -> Expr:
    return node("fill", expr) if expr.kind is Kind.SCALAR else expr


def dot(left: Expr, right: Expr) -> Expr:
    return node("sum", left * right)


def norm(vector: Expr) -> Expr:
    return node("sqrt", dot(vector, vector))


def remainder(left: Expr, right: Expr) -> Expr:
    """`left % right`, which has the sign of `right`, as in Python."""
    return left - right * node("floor", left / right)


def nodes(*roots: Expr) -> Iterator[Expr]:
    """Each distinct node once, after its arguments."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        current, expanded = stack.pop()
        if expanded:
            yield current
        elif current not in seen:
            seen.add(current)
            stack.append((current, True))
            stack.extend((arg, False) for arg in reversed(current.args))


def fold(root: Expr, combine: Callable[[Expr, list[T]], T], done: dict[Expr, T] | None = None) -> T:
    """Evaluate from the leaves up, without recursion. `done` holds and receives known results."""
    done = {} if done is None else done
    stack = [root]
    while stack:
        current = stack[-1]
        if current in done:
            stack.pop()
        elif missing := [arg for arg in current.args if arg not in done]:
            stack.extend(reversed(missing))
        else:
            done[current] = combine(current, [done[arg] for arg in current.args])
    return done[root]


def substitute(root: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    """Replace the outermost matching nodes by others of the same kind."""
    return fold(root, with_args, dict(replacements))


def contains(root: Expr, *ops: str) -> bool:
    return any(part.op in ops for part in nodes(root))


def names_in(*roots: Expr) -> list[str]:
    return [part.value for part in nodes(*roots) if part.op == "name"]
