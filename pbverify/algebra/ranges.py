"""What is known of an atom's range from its arguments: exp is positive, tanh is below 1."""

from fractions import Fraction
from typing import TYPE_CHECKING

from flint import arb

from pbverify.algebra.balls import Ball, ball, ends, middle, polynomial_at
from pbverify.algebra.ratio import Ratio
from pbverify.algebra.signs import (
    ANY,
    NEGATIVE,
    NON_NEGATIVE,
    NON_POSITIVE,
    POSITIVE,
    ZERO,
    Fact,
    Signs,
    SignSet,
    sign_power,
    sign_product,
    sign_sum,
)
from pbverify.precision import working_precision
from pbverify.rules.functions import FUNCTIONS

if TYPE_CHECKING:
    from pbverify.algebra.atoms import Algebra

Range = tuple[SignSet, list[Fact]]  # the signs that an atom can take, and further facts about it


def known_range(algebra: "Algebra", variable: int) -> Range:
    value = Ratio.variable(variable)
    own, facts = _from_arguments(algebra, value)
    with working_precision(80):
        x = _constant(algebra, value)
        # Wider than the ball, so that the bounds are strict.
        if 2.0**-200 < abs(x) < 2.0**200 and (bounds := ends(x + arb(0, abs(x) / 2**40))):
            facts = [(value - bounds[0], POSITIVE), (value - bounds[1], NEGATIVE)]
            return POSITIVE if x > 0 else NEGATIVE, facts
    # An empty set would mean an atom that is nowhere defined, as on a branch never taken.
    return own or ANY, [(fact, stated) for fact, stated in facts if stated and stated != ANY]


def _from_arguments(algebra: "Algebra", value: Ratio) -> Range:
    atom, signs = algebra.atoms[value.variables[0]], algebra.signs
    if not atom.args:
        return ANY, []
    x = atom.args[0]
    match atom.op:
        case "same":
            return signs(x), []
        case "log":
            return signs(x * x - 1), []
        case "floor":
            own = NON_NEGATIVE if signs.is_non_negative(x) else ANY
            return own, [(x - value, NON_NEGATIVE), (x - value - 1, NEGATIVE)]
        case "root":
            return sign_power(signs(x), 2), [(value - 1, signs(x - 1))]
        case "power" if signs.is_positive(x):
            return POSITIVE, [(value - 1, sign_product(signs(x - 1), signs(atom.args[1])))]
        case "power" if signs.is_non_negative(x):
            return NON_NEGATIVE, []
        case "abs":
            return sign_power(signs(x), 2), []
        case "sign":
            return signs(x), [(value - 1, NON_POSITIVE), (value + 1, NON_NEGATIVE)]
        case "positive" | "zero":
            return NON_NEGATIVE, [(value - 1, NON_POSITIVE)]
        case "min" | "max":
            pick, side = (max, NON_NEGATIVE) if atom.op == "max" else (min, NON_POSITIVE)
            own = frozenset(pick(a, b) for a in signs(x) for b in signs(atom.args[1]))
            return own, [(value - arg, side) for arg in atom.args]
        case "sum":
            return sign_sum(signs(x), signs(x) | ZERO), []
        case op if op in FUNCTIONS:
            return _from_table(algebra, value, op, x)
    return ANY, []


def _from_table(algebra: "Algebra", value: Ratio, function: str, x: Ratio) -> Range:
    """From the function's range and, if it is increasing, from one of its values."""
    facts = algebra.facts(FUNCTIONS[function].range.conditions, value)[::-1]
    if found := landmark(function):
        facts.append((value - found[1], algebra.signs(x - found[0])))
    own = Signs(lambda _: (ANY, []), facts)(value)
    return own, [fact for fact in facts if fact[0] != value]


def landmark(function: str) -> tuple[int, Ratio] | None:
    """For an increasing function, a and exactly f(a). Then f(x) - f(a) has the sign of x - a."""
    points = (0, 1) if FUNCTIONS[function].monotone == "increasing" else ()
    return next(((a, y) for a in points if (y := exact_value(function, a)) is not None), None)


def exact_value(function: str, x: Fraction | int) -> Ratio | None:
    """A function of the table, where Arb finds its value with no error: cos(0), floor(7/2)."""
    with working_precision(80):
        y = FUNCTIONS[function].evaluate("arb", ball(x))
        exact = middle(y) if y.is_exact() and abs(y) < 2**80 else None
    return None if exact is None else Ratio.of(exact)


def _constant(algebra: "Algebra", value: Ratio) -> Ball:
    """A ball around a value such as sqrt(2); NaN if the value is not a plain number."""
    balls = {}
    for variable in value.variables:
        atom = algebra.atoms[variable]
        if atom.op == "pi":
            balls[variable] = arb.pi()
            continue
        if atom.op not in ("root", "power", *FUNCTIONS):
            return arb("nan")
        x = _constant(algebra, atom.args[0])
        if not x.is_finite():
            return x
        if atom.op in ("root", "power"):
            exponent = (
                _constant(algebra, atom.args[1]) if atom.op == "power" else 1 / arb(atom.label)
            )
            balls[variable] = (x.log() * exponent).exp()
        else:
            balls[variable] = FUNCTIONS[atom.op].evaluate("arb", abs(x) if atom.op == "log" else x)
    top, bottom = (
        polynomial_at(((ball(c), powers.items()) for c, powers in part.terms), balls.__getitem__)
        for part in (value.numerator, value.denominator)
    )
    return top / bottom
