"""The elementary functions in a normal form, with substitution and differentiation.

A rewrite that needs a sign, such as log(a*b) = log(a) + log(b), asks for it and is skipped when
there is no answer.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache

from flint import fmpq

from pbverify.algebra.balls import middle
from pbverify.algebra.limits import Stalled
from pbverify.algebra.primes import prime_powers
from pbverify.algebra.ratio import addends
from pbverify.inequalities.balls import RealPoint
from pbverify.inequalities.forms import (
    ONE,
    PI,
    ZERO,
    Form,
    FormAtom,
    applied,
    form,
    number,
    of,
    product,
    total,
    variable,
)
from pbverify.rules import expr
from pbverify.rules.functions import FUNCTIONS

# The sign, -1, 0 or 1, that an expression has at every point of interest; None if not known.
SignOf = Callable[[Form], int | None]

MAX_MULTIPLE = 40  # exp(p/q*x) is a power of exp(x/q) only for p and q up to this
MAX_ANGLE_MULTIPLE = 6
MAX_EXPANDED_POWER = 1000
MAX_FLOOR = 8
_ARGUMENT = expr.name("x")


class NoValue(Exception):
    """A function was applied outside its domain at every point of interest."""


def divide(a: Form, b: Form, sign: SignOf) -> Form:
    if b == ZERO or sign(b) == 0:
        raise NoValue
    return a / b


def log(u: Form, sign: SignOf) -> Form:
    if u == ZERO or sign(u) in (0, -1):
        raise NoValue
    return total(_log_of_factor(base, sign) * n for base, n in _positive_factors(u, sign))


def _log_of_factor(base: Form, sign: SignOf) -> Form:
    if (atom := base.atom) and atom.kind in ("exp", "root"):
        return (atom.arg if atom.kind == "exp" else log(atom.arg, sign)) / atom.index
    return applied("log", base)


def _positive_factors(u: Form, sign: SignOf) -> list[tuple[Form, int]]:
    """Powers whose product is `u`, and whose bases are positive wherever `u` is."""
    content, factors = u.factors
    known, rest = [], ONE
    for base, n in factors:
        if side := sign(base):
            known.append((base * side, n))
            content *= side ** abs(n)
        else:
            rest *= base**n
    if content < 0:
        content, rest = -content, -rest
    if rest == -ONE:
        raise NoValue
    known += [(number(prime), n) for prime, n in prime_powers(content)]
    return known if rest == ONE else [*known, (rest, 1)]


def root(u: Form, index: int, sign: SignOf) -> Form:
    if u == ZERO or sign(u) == 0:
        return ZERO
    return exp(log(u, sign) / index)


@lru_cache(maxsize=4096)
def exp(u: Form) -> Form:
    return product(_exp_of_term(c, term) for c, term in _terms(u))


def _exp_of_term(c: fmpq, term: Form) -> Form:
    p, q = int(c.p), int(c.q)
    if (atom := term.atom) and atom.kind == "log" and q <= MAX_MULTIPLE:
        if abs(p) <= q * (MAX_MULTIPLE if atom.variables else 100 * MAX_MULTIPLE):
            return atom.arg ** (p // q) * applied("root", atom.arg, q) ** (p % q)
    elif max(abs(p), q) <= MAX_MULTIPLE:
        return applied("exp", term, q) ** p
    return applied("exp", term * number(abs(c))) ** (1 if c > 0 else -1)


def _terms(u: Form) -> list[tuple[fmpq, Form]]:
    return [(fmpq(*c.as_integer_ratio()), form(u.atoms, term)) for c, term in addends(u.ratio)]


def sin_cos(u: Form) -> tuple[Form, Form]:
    """The sine and cosine, expanded by the addition formulas."""
    sin, cos = ZERO, ONE
    for c, term in _terms(u):
        if term == PI and 12 % c.q == 0:
            two, three = applied("root", number(2), 2), applied("root", number(3), 2)
            s, k, count = two * (three - 1) / 4, two * (three + 1) / 4, int((12 * c).p % 24)
        else:
            count = int(abs(c.p)) if abs(c.p) <= MAX_ANGLE_MULTIPLE else 1
            angle = term * number(abs(c) / count)
            s, k = applied("sin", angle) * (1 if c > 0 else -1), applied("cos", angle)
        for _ in range(count):
            sin, cos = sin * k + cos * s, cos * k - sin * s
    return sin, cos


def is_odd(kind: str) -> bool:
    return kind in FUNCTIONS and FUNCTIONS[kind].parity == "odd"


def amplitude(kind: str) -> Form | None:
    """The least bound on a function's magnitude, if its range is centred on 0."""
    span = FUNCTIONS[kind].range if kind in FUNCTIONS else None
    if span is None or span.low is None or span.high is None:
        return None
    low, high = (_from_table(end, ZERO, unsigned) for end in (span.low, span.high))
    return high if low == -high else None


def operate(op: str, a: Form, b: Form, sign: SignOf) -> Form:
    """Arithmetic, or a function from the table, which ignores `b`."""
    match op:
        case "neg":
            return -a
        case "+":
            return a + b
        case "-":
            return a - b
        case "*":
            return a * b
        case "/":
            return divide(a, b, sign)
        case "^":
            return _power(a, b, sign)
        case "exp":
            return exp(a)
        case "log":
            return log(a, sign)
        case "sqrt":
            return root(a, 2, sign)
        case "sin" | "cos":
            return sin_cos(a)[op == "cos"]
        case "abs":
            return a * _known(a, sign)
        case "sign":
            return number(_known(a, sign))
        case "floor":
            return _floor(a, sign)
    if definition := FUNCTIONS[op].definition:
        return _from_table(definition(_ARGUMENT), a, sign)
    return _primitive(op, a)


def unsigned(_: Form) -> None:
    """The `SignOf` that knows no sign."""


def _known(u: Form, sign: SignOf) -> int:
    if (found := sign(u)) is None:
        raise Stalled("a sign could not be found")
    return found


def _from_table(formula: expr.Expr, u: Form, sign: SignOf) -> Form:
    """A formula of the function table, at the argument `u`."""
    if formula.op == "number":
        return number(fmpq(*formula.value.as_integer_ratio()))
    if not formula.args:
        return PI if formula.op == "pi" else u
    a, b, *_ = *(_from_table(arg, u, sign) for arg in formula.args), ZERO
    return operate(formula.op, a, b, sign)


def _primitive(kind: str, u: Form) -> Form:
    """A function such as atan or erf, known by its row's derivative, range and values."""
    if FUNCTIONS[kind].smoothness != "smooth" or FUNCTIONS[kind].requirements(_ARGUMENT):
        raise Stalled(f"{kind} is not smooth everywhere, and has no definition in other functions")
    if is_odd(kind) and u.top.leading_coefficient() <= 0:
        return ZERO if u == ZERO else -_primitive(kind, -u)
    return PI / 4 if (kind, u) == ("atan", ONE) else applied(kind, u)


def _power(base: Form, exponent: Form, sign: SignOf) -> Form:
    n = exponent.rational
    if n is not None and n.q == 1:
        if abs(n) <= MAX_EXPANDED_POWER:
            return base ** int(n.p) if n >= 0 else divide(ONE, base, sign) ** -int(n.p)
        if _known(base, sign) < 0:
            return exp(exponent * log(-base, sign)) * (-1 if n.p % 2 else 1)
    if _known(base, sign) == 0 and _known(exponent, sign) >= 0:
        return ZERO if _known(exponent, sign) else ONE
    return exp(exponent * log(base, sign))


def _floor(u: Form, sign: SignOf) -> Form:
    """Found by asking on which side of each integer `u` lies, from 0 or from a constant's size."""
    n = number((u.rational or middle(RealPoint({})(u)) or fmpq(0)).floor())
    for _ in range(MAX_FLOOR):
        if _known(u - n, sign) < 0:
            n -= 1
        elif _known(u - n - 1, sign) >= 0:
            n += 1
        else:
            return n
    raise Stalled("floor takes too many values")


def apply(atom: FormAtom, arg: Form, sign: SignOf) -> Form:
    """The atom's function at another argument."""
    if atom.kind == "root":
        return root(arg, atom.index, sign)
    return operate(atom.kind, arg / atom.index if atom.index > 1 else arg, ZERO, sign)


def substitute(f: Form, values: Mapping[str, Form], sign: SignOf) -> Form:
    """`f` with variables replaced at once, and every function applied afresh under `sign`."""

    def image(atom: FormAtom) -> Form:
        if atom.kind in ("variable", "pi"):
            return values.get(atom.text, of(atom))
        return apply(atom, substitute(atom.arg, values, sign), sign)

    if f.bottom.is_one():
        return f.replaced(image)
    return divide(f.numerator.replaced(image), f.denominator.replaced(image), sign)


@lru_cache(maxsize=4096)
def derivative(f: Form, name: str) -> Form:
    """The partial derivative, which is defined wherever `f` is."""
    if not f.bottom.is_one():
        top, bottom = f.numerator, f.denominator
        return (derivative(top, name) - f * derivative(bottom, name)) / bottom
    return total(
        form(f.atoms, f.ratio.derivative(position)) * _atom_derivative(atom, name)
        for position, atom in enumerate(f.atoms)
        if name in atom.variables
    )


def _atom_derivative(atom: FormAtom, name: str) -> Form:
    if of(atom) == variable(name):
        return ONE
    u, du = atom.arg, derivative(atom.arg, name)
    match atom.kind:
        case "root":
            return of(atom) * du / (u * atom.index)
        case "exp":
            return of(atom) * du / atom.index
    return _from_table(FUNCTIONS[atom.kind].derivative(_ARGUMENT), u, unsigned) * du
