"""What a statement means on a set where every sign that matters is known.

This is the one place that fixes the domains of the functions and their values at the edges.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

from flint import fmpq

from pbverify.algebra.limits import Stalled
from pbverify.inequalities.forms import ONE, PI, ZERO, Form, number, variable
from pbverify.inequalities.functions import (
    NoValue,
    SignOf,
    atan,
    divide,
    exp,
    log,
    root,
    sin_cos,
)
from pbverify.inequalities.statement import RELATIONS, show, variables
from pbverify.rules.syntax import Tree

MAX_EXPANDED_POWER = 1000


@dataclass(frozen=True)
class Infinite:
    """The value of kl(u, v) where v is 0 or 1 and u is not, and what is computed from it."""

    sign: int


Value = Form | Infinite


class OutsideDomain(Exception):
    """Part of the statement has no value. The message is the condition that it needs."""


class Meaning:
    def __init__(self, values: Mapping[str, Form], sign: SignOf) -> None:
        """`sign` must answer, or raise an exception, whenever it is asked."""
        self.values = {"e": exp(ONE), "pi": PI, **values}
        self.signs = sign

    def sign(self, value: Value) -> int:
        sign = value.sign if isinstance(value, Infinite) else self.signs(value)
        if sign is None:
            raise Stalled("the sign of a constant could not be found")
        return sign

    def holds(self, condition: Tree) -> bool:
        if condition.op == "not":
            return not self.holds(condition.args[0])
        if condition.op in ("and", "or"):
            return (all if condition.op == "and" else any)(map(self.holds, condition.args))
        return self.sign(self.gap(condition)) in RELATIONS[condition.op]

    def gap(self, comparison: Tree) -> Form:
        """Something with the sign of the left side minus the right."""
        return _gap(*map(self.value, comparison.args))

    def value(self, tree: Tree) -> Value:
        if tree.op == "number":
            return number(fmpq(*tree.number.as_integer_ratio()))
        if tree.op == "name":
            return self.values.get(tree.token.text, variable(tree.token.text))
        op = tree.token.text if tree.op == "call" else tree.op
        args = [self.value(arg) for arg in tree.args]
        if op in ("min", "max"):
            wanted = 1 if op == "max" else -1
            return reduce(lambda a, b: b if self.sign(_gap(b, a)) == wanted else a, args)
        finite = [arg for arg in args if isinstance(arg, Form)]
        if len(finite) < len(args):
            return self._extended(tree, op, args)
        try:
            return self._finite(op, *finite)
        except NoValue:
            raise OutsideDomain(_domain(tree, op, finite)) from None

    def _finite(self, op: str, a: Form, b: Form = ZERO) -> Value:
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
                return divide(a, b, self.sign)
            case "^":
                return self._power(a, b)
            case "abs":
                return a * self.sign(a)
            case "exp":
                return exp(a)
            case "log":
                return log(a, self.sign)
            case "sqrt":
                return root(a, 2, self.sign)
            case "sinh":
                return (exp(a) - exp(-a)) / 2
            case "cosh":
                return (exp(a) + exp(-a)) / 2
            case "tanh":
                return (exp(a * 2) - 1) / (exp(a * 2) + 1)
            case "atanh":
                return (log(a + 1, self.sign) - log(-a + 1, self.sign)) / 2
            case "sin" | "cos":
                return sin_cos(a)[op == "cos"]
            case "tan":
                return divide(*sin_cos(a), self.sign)
            case "atan":
                return atan(a)
        return self._kl(a, b)

    def _power(self, base: Form, exponent: Form) -> Form:
        n = exponent.rational
        if n is not None and n.q == 1:
            if abs(n) <= MAX_EXPANDED_POWER:
                return base ** int(n.p) if n >= 0 else divide(ONE, base, self.sign) ** -int(n.p)
            if self.sign(base) < 0:
                return exp(exponent * log(-base, self.sign)) * (-1 if n.p % 2 else 1)
        if self.sign(base) == 0 and self.sign(exponent) >= 0:
            return ZERO if self.sign(exponent) else ONE
        return exp(exponent * log(base, self.sign))

    def _kl(self, u: Form, v: Form) -> Value:
        pairs = (u, v), (-u + 1, -v + 1)
        if any(self.sign(x) < 0 for pair in pairs for x in pair):
            raise NoValue
        terms = [(p, q) for p, q in pairs if self.sign(p)]
        if any(self.sign(q) == 0 for _, q in terms):
            return Infinite(1)
        return sum((p * (log(p, self.sign) - log(q, self.sign)) for p, q in terms), ZERO)

    def _extended(self, tree: Tree, op: str, args: list[Value]) -> Value:
        """The usual arithmetic of the extended real line, for an argument that is infinite."""
        first, last = args[0], args[-1]
        if op in ("+", "-", "neg"):
            weights = {"+": (1, 1), "-": (1, -1), "neg": (-1,)}[op]
            pairs = zip(args, weights, strict=True)
            signs = {arg.sign * weight for arg, weight in pairs if isinstance(arg, Infinite)}
            if len(signs) == 1:
                return Infinite(*signs)
        elif op == "/" and isinstance(first, Form):
            return ZERO
        elif op == "*" or (op == "/" and isinstance(last, Form)):
            if sign := self.sign(first) * self.sign(last):
                return Infinite(sign)
        elif op == "exp" or (op == "^" and first == exp(ONE)):
            return last if last == Infinite(1) else ZERO
        elif op == "abs" or (op in ("sqrt", "log") and first == Infinite(1)):
            return Infinite(1)
        elif op == "^" and first == Infinite(1) and isinstance(last, Form):
            return {1: first, 0: ONE, -1: ZERO}[self.sign(last)]
        raise OutsideDomain(f"every kl in {show(tree)} is finite")


def _gap(a: Value, b: Value) -> Form:
    if isinstance(a, Form) and isinstance(b, Form):
        return a - b
    left, right = (x.sign if isinstance(x, Infinite) else 0 for x in (a, b))
    return number(left - right)


def _domain(tree: Tree, op: str, args: list[Form]) -> str:
    """The condition under which the outermost operation of the tree has a value."""
    first, last = show(tree.args[0]), show(tree.args[-1])
    if op == "kl":
        sides = [arg for arg in tree.args if variables(arg)]
        return " and ".join(f"0 <= {show(arg)} <= 1" for arg in sides or tree.args)
    if op == "^":
        n = None if variables(tree.args[1]) else args[1].rational
        if n is None:
            return f"{first} > 0, or {first} == 0 and {last} >= 0"
        return f"{first} {'!=' if n.q == 1 else '>=' if n > 0 else '>'} 0"
    return {
        "/": f"{last} != 0",
        "log": f"{first} > 0",
        "sqrt": f"{first} >= 0",
        "tan": f"cos({first}) != 0",
        "atanh": f"-1 < {first} < 1",
    }[op]
