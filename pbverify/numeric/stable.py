"""The same formula, in a form that keeps its digits in floating point.

A printed formula is the shortest one, such as log(1 - tanh(h)^2), which is -inf at h = 20. Here
differences that have a known form are rewritten, and logarithms are taken of exponentials before
these can underflow. What still cancels is left to `rounding` to find.
"""

from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache, reduce
from itertools import permutations
from operator import add, mul
from typing import NamedTuple

from pbverify.rules.expr import ONE, TWO, ZERO, Expr, Kind, as_vector, fold, node, number, with_args

_MOST_TERMS = 24  # pairs are tried only in sums up to this long


def _sigmoid(x: Expr) -> Expr:
    return node("sigmoid", x)


# For (op, n, c), what 1 + c*op(x)^n equals.
_ONE_PLUS: dict[tuple[str, int, int], Callable[[Expr], Expr]] = {
    ("tanh", 2, -1): lambda x: number(4) * _sigmoid(TWO * x) * _sigmoid(-TWO * x),
    ("tanh", 1, -1): lambda x: TWO * _sigmoid(-TWO * x),
    ("tanh", 1, 1): lambda x: TWO * _sigmoid(TWO * x),
    ("sigmoid", 1, -1): lambda x: _sigmoid(-x),
    ("exp", 1, -1): lambda x: -node("expm1", x),
    ("expm1", 1, 1): lambda x: node("exp", x),
    ("cos", 1, -1): lambda x: TWO * node("sin", x / TWO) ** TWO,
    ("cos", 1, 1): lambda x: TWO * node("cos", x / TWO) ** TWO,
    ("cos", 2, -1): lambda x: node("sin", x) ** TWO,
    ("sin", 2, -1): lambda x: node("cos", x) ** TWO,
}
# The logarithms of functions that are positive, and may underflow or overflow.
_LOGARITHMS: dict[str, Callable[[Expr], Expr]] = {
    "exp": lambda x: x,
    "sigmoid": lambda x: -node("softplus", -x),
    "cosh": lambda x: x + node("softplus", -TWO * x) - node("log", TWO),
}


class _Product(NamedTuple):
    coefficient: Fraction
    powers: dict[Expr, int]

    def times(self, other: "_Product", power: int = 1) -> "_Product":
        powers = Counter(self.powers)
        powers.update({base: n * power for base, n in other.powers.items()})
        coefficient = self.coefficient * other.coefficient**power
        return _Product(coefficient, {base: n for base, n in powers.items() if n})

    def expr(self) -> Expr:
        factors = [base if n == 1 else base ** number(n) for base, n in self.powers.items()]
        if abs(self.coefficient) != 1 or not factors:
            return reduce(mul, factors, number(self.coefficient))
        return reduce(mul, factors) if self.coefficient > 0 else -reduce(mul, factors)


_UNITY = _Product(Fraction(1), {})


@lru_cache(maxsize=256)
def stabilised(formula: Expr) -> Expr:
    def rewrite(old: Expr, args: list[Expr]) -> Expr:
        new = with_args(old, args)
        if new.kind is Kind.MATRIX:
            return new
        if new.op in ("+", "-"):
            new = _difference(new)
        elif new.op == "log":
            new = _logarithm(args[0])
        return as_vector(new) if old.kind is Kind.VECTOR else new  # a vector may have cancelled

    return fold(formula, rewrite)


def _difference(total: Expr) -> Expr:
    terms = _terms(total)
    pairs = permutations(range(len(terms)), 2) if len(terms) <= _MOST_TERMS else ()
    for i, j in pairs:
        if joined := _known_pair(terms[i], terms[j]) or _roots(terms[i], terms[j]):
            others = [term.expr() for n, term in enumerate(terms) if n not in (i, j)]
            return _difference(reduce(add, others, joined)) if others else joined
    return total


def _known_pair(first: _Product, second: _Product) -> Expr | None:
    ratio = second.times(first, -1)
    if len(ratio.powers) == 1 and abs(ratio.coefficient) == 1:
        ((base, n),) = ratio.powers.items()
        if form := _ONE_PLUS.get((base.op, n, int(ratio.coefficient))):
            return first.times(_product(form(base.args[0]))).expr()
    return None


def _roots(first: _Product, second: _Product) -> Expr | None:
    """a + b as (a^2 - b^2)/(a - b) where their signs differ, if terms cancel in the numerator."""
    if not any(base.op == "sqrt" and n == 1 for base, n in first.powers.items()):
        return None
    negated = [_Product(-term.coefficient, term.powers) for term in _square(second)]
    collected: dict[frozenset[tuple[Expr, int]], _Product] = {}
    for term in _square(first) + negated:
        old = collected.get(key := frozenset(term.powers.items()), _Product(Fraction(0), {}))
        collected[key] = _Product(old.coefficient + term.coefficient, term.powers)
    left = [term.expr() for term in collected.values() if term.coefficient]
    if len(left) == len(collected):
        return None
    a, b = first.expr(), second.expr()
    return node("where", node("<", a * b, ZERO), reduce(add, left or [ZERO]) / (a - b), a + b)


def _square(term: _Product) -> list[_Product]:
    """With each root that is squared multiplied out."""
    found = [_Product(term.coefficient**2, {})]
    for base, n in term.powers.items():
        is_root = base.op == "sqrt" and n == 1
        parts = _terms(base.args[0]) if is_root else [_Product(Fraction(1), {base: 2 * n})]
        found = [left.times(right) for left in found for right in parts]
    return found


def _logarithm(argument: Expr) -> Expr:
    signed = argument.op == "abs"
    inner = argument.args[0] if signed else argument
    product, terms = _product(inner), _terms(inner)
    if known := {base: n for base, n in product.powers.items() if base.op in _LOGARITHMS}:
        rest = product.times(_Product(Fraction(1), known), -1).expr()
        logs = [number(n) * _LOGARITHMS[base.op](base.args[0]) for base, n in known.items()]
        return reduce(add, logs, _logarithm(node("abs", rest) if signed else rest))
    if len(terms) < 2 or _UNITY not in terms:
        return node("log", argument)
    terms.remove(_UNITY)
    excess = reduce(add, (term.expr() for term in terms))
    if excess.op == "exp":
        return node("softplus", excess.args[0])
    if not signed:
        return node("log1p", excess)
    return node("where", node(">", excess, -ONE), node("log1p", excess), node("log", argument))


def _terms(expr: Expr) -> list[_Product]:
    found: list[_Product] = []
    pending = [(1, expr)]
    while pending:
        sign, part = pending.pop()
        if part.op in ("+", "-") and len(found) + len(pending) <= _MOST_TERMS:
            pending += [(sign if part.op == "+" else -sign, part.args[1]), (sign, part.args[0])]
        else:
            found.append(_Product(Fraction(sign), {}).times(_product(part)))
    return found


@lru_cache(maxsize=4096)
def _product(expr: Expr) -> _Product:
    match expr.op, expr.args:
        case "number", _ if expr.value:
            return _Product(expr.value, {})
        case "neg", [a]:
            return _Product(Fraction(-1), {}).times(_product(a))
        case "*" | "/", [a, b]:
            return _product(a).times(_product(b), 1 if expr.op == "*" else -1)
        case "^", [a, n] if n.op == "number" and n.value in range(-8, 9):
            return _UNITY.times(_product(a), int(n.value))
    return _Product(Fraction(1), {expr: 1})
