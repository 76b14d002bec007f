"""Rigorous values of expressions, in Arb's ball arithmetic. A value that is undefined is NaN."""

from collections.abc import Mapping

from flint import arb, fmpq

from pbverify.algebra.balls import polynomial_at, side
from pbverify.inequalities.forms import ZERO, Form, FormAtom
from pbverify.precision import working_precision
from pbverify.rules.functions import FUNCTIONS

PRECISION = 256
_PRECISIONS = (PRECISION, 2048, 16384)


class RealPoint:
    """Values for the variables. With balls as values, it encloses an expression over a box."""

    def __init__(self, values: Mapping[str, fmpq | arb]) -> None:
        self.values = values
        self._atoms: dict[str, arb] = {}
        self._known: dict[str, arb] = {}

    def __call__(self, f: Form) -> arb:
        if (value := self._known.get(f.text)) is None:
            value = self._known[f.text] = self._value(f)
        return value

    def _value(self, f: Form) -> arb:
        if not f.bottom.is_one():
            return self(f.numerator) / self(f.denominator)
        return polynomial_at(f.monomials, self._of_atom)

    def _of_atom(self, atom: FormAtom) -> arb:
        if (value := self._atoms.get(atom.text)) is None:
            value = self._atoms[atom.text] = self._atom(atom)
        return value

    def _atom(self, atom: FormAtom) -> arb:
        if atom.kind == "variable":
            return arb(self.values.get(atom.text, "nan"))
        if atom.kind == "pi":
            return arb.pi()
        u = self(atom.arg)
        if not u.is_finite() or (atom.kind in ("log", "root") and not u > 0):
            return arb.nan()
        if atom.kind == "root":
            return u.root(atom.index)
        return FUNCTIONS[atom.kind].evaluate("arb", u / atom.index)


def constant_sign(f: Form) -> int | None:
    if f == ZERO:
        return 0
    for precision in _PRECISIONS:
        with working_precision(precision):
            if sign := side(RealPoint({})(f)):
                return sign
    return None


def simplest_between(low: fmpq, high: fmpq) -> fmpq:
    """The fraction with the smallest terms strictly between the two, by continued fractions."""
    if low < 0 < high:
        return fmpq(0)
    if high <= 0:
        return -simplest_between(-high, -low)
    wholes = []
    while low.floor() + 1 >= high:
        wholes.append(whole := low.floor())
        if low == whole:
            low = 1 / (high - whole)
            break
        low, high = 1 / (high - whole), 1 / (low - whole)
    result = fmpq(low.floor() + 1)
    for whole in reversed(wholes):
        result = whole + 1 / result
    return result
