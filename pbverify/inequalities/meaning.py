"""What a statement means on a set where every sign that matters is known.

This is the one place that fixes the domains of the functions and their values at the edges.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

from flint import fmpq

from pbverify.algebra.limits import Stalled
from pbverify.algebra.signs import SIGNS_OF
from pbverify.inequalities.forms import ONE, PI, ZERO, Form, FormAtom, number, variable
from pbverify.inequalities.functions import NoValue, SignOf, exp, log, operate
from pbverify.inequalities.trees import (
    call,
    combine,
    filled,
    integer,
    joined,
    name,
    operands,
    operation,
    show,
    variables,
)
from pbverify.rules import expr, printing
from pbverify.rules.functions import FUNCTIONS
from pbverify.rules.syntax import Tree

Obligation = tuple[str, Form]  # a relation, and what it compares with 0


@dataclass(frozen=True)
class Infinite:
    """The value of kl(u, v) where v is 0 or 1 and u is not, and what is computed from it."""

    sign: int


Value = Form | Infinite


class OutsideDomain(Exception):
    """Part of the statement has no value here. The message is the condition that it needs.

    The condition `narrows` the statement if that has a value at some points that break it, as x^y
    has where x is negative and y an integer.
    """

    def __init__(self, condition: str, narrows: bool = False) -> None:
        super().__init__(condition)
        self.narrows = narrows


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
        if condition.op == "and":
            return all(map(self.holds, condition.args))
        if condition.op != "or":
            return self.sign(self.gap(condition)) in SIGNS_OF[condition.op]
        try:
            return self._any(operands(condition, "or"))
        except OutsideDomain as outside:
            # An alternative that has no value does not hold, and the others do not assume it has.
            if outside.narrows:
                raise
            return False

    def _any(self, alternatives: list[Tree]) -> bool:
        """Whether one holds. If none does and some have no value, nor has the whole."""
        missing = {}
        for index, alternative in enumerate(alternatives):
            try:
                if self.holds(alternative):
                    return True
            except OutsideDomain as outside:
                missing[index] = outside
        if not missing:
            return False
        index = max(missing, key=lambda index: missing[index].narrows)
        others = " or ".join(show(other) for i, other in enumerate(alternatives) if i != index)
        raise OutsideDomain(f"{missing[index]}, unless {others}", missing[index].narrows)

    def obligations(self, claim: Tree) -> list[Obligation]:
        """Comparisons that all hold just where the claim does."""
        if claim.op == "and":
            return [found for part in claim.args for found in self.obligations(part)]
        if claim.op != "or":
            return [(claim.op, self.gap(claim))]
        # The easy alternatives are decided by cases, and the hardest is left to be proved.
        alternatives = sorted(operands(claim, "or"), key=lambda tree: len(show(tree)))
        try:
            return [] if self._any(alternatives[:-1]) else self.obligations(alternatives[-1])
        except OutsideDomain:
            self._any(alternatives)  # which raises in turn, unless one of them holds
            return []

    def gap(self, comparison: Tree) -> Form:
        """Something with the sign of the left side minus the right."""
        return _gap(*map(self.value, comparison.args))

    def value(self, tree: Tree) -> Value:
        if tree.op == "number":
            return number(fmpq(*tree.number.as_integer_ratio()))
        if tree.op == "name":
            return self.values.get(tree.token.text, variable(tree.token.text))
        op = operation(tree)
        args = [self.value(arg) for arg in tree.args]
        if op in ("min", "max"):
            wanted = 1 if op == "max" else -1
            return reduce(lambda a, b: b if self.sign(_gap(b, a)) == wanted else a, args)
        finite = [arg for arg in args if isinstance(arg, Form)]
        if len(finite) < len(args):
            return self._extended(tree, op, args)
        try:
            return (
                self._kl(*finite) if op == "kl" else operate(op, finite[0], finite[-1], self.sign)
            )
        except NoValue:
            raise _outside(tree, op, finite) from None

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
        raise OutsideDomain(f"every kl in {show(tree)} is finite", narrows=True)


def _gap(a: Value, b: Value) -> Form:
    if isinstance(a, Form) and isinstance(b, Form):
        return a - b
    left, right = (x.sign if isinstance(x, Infinite) else 0 for x in (a, b))
    return number(left - right)


def _outside(tree: Tree, op: str, args: list[Form]) -> OutsideDomain:
    """With the condition under which the outermost operation of the tree has a value."""
    first, last = show(tree.args[0]), show(tree.args[-1])
    if op == "kl":
        sides = [arg for arg in tree.args if variables(arg)]
        return OutsideDomain(" and ".join(f"0 <= {show(arg)} <= 1" for arg in sides or tree.args))
    if op == "^":
        n = None if variables(tree.args[1]) else args[1].rational
        if n is None:
            return OutsideDomain(f"{first} > 0, or {first} == 0 and {last} >= 0", narrows=True)
        return OutsideDomain(f"{first} {'!=' if n.q == 1 else '>=' if n > 0 else '>'} 0")
    if op == "/":
        return OutsideDomain(f"{last} != 0")
    needed = map(printing.show, FUNCTIONS[op].requirements(expr.name("x")))
    return OutsideDomain(" and ".join(show(filled(text, x=tree.args[0])) for text in needed))


def tree_of(f: Form) -> Tree:
    """A tree that has the value of `f` wherever `f` is defined."""
    if not f.bottom.is_one():
        return combine("/", tree_of(f.numerator), tree_of(f.denominator))
    terms = []
    for c, powers in f.monomials:
        factors = [_raised(_tree_of_atom(atom), integer(n)) for atom, n in powers]
        term = joined("*", factors if factors and c.p == 1 else [integer(c.p), *factors])
        terms.append(term if c.q == 1 else combine("/", term, integer(c.q)))
    return joined("+", terms or [integer(0)])


def _raised(base: Tree, exponent: Tree) -> Tree:
    return base if show(exponent) == "1" else combine("^", base, exponent)


def _tree_of_atom(atom: FormAtom) -> Tree:
    if atom.kind in ("variable", "pi"):
        return name(atom.text)
    if atom.kind == "root":
        return _raised(tree_of(atom.arg), tree_of(ONE / atom.index))
    return call(atom.kind, tree_of(atom.arg / atom.index))
