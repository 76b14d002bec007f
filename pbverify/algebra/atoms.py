"""The commutative algebra of scalars and of one coordinate of each vector.

A value is a `Ratio` whose variables are atoms: names, and functions of other values. Atoms are
treated as independent, so an identity found here holds for every dimension and objective, and a
pivot that is non-zero here is non-zero on a dense set of their values. The relations between
atoms, such as sqrt(x)^2 = x, are left to `relations`.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from flint import fmpz

from pbverify.algebra.limits import Stalled, Undefined
from pbverify.algebra.ranges import exact_value, known_range
from pbverify.algebra.ratio import Ratio, factorise, product, total
from pbverify.algebra.signs import (
    ANY,
    NON_NEGATIVE,
    NON_POSITIVE,
    POSITIVE,
    SIGNS_OF,
    Fact,
    Signs,
    SignSet,
)
from pbverify.rules.expr import COMPARISONS, DIMENSION, Expr, Kind, fold, name
from pbverify.rules.functions import FUNCTIONS, Rewrite

JUMPS = ("sign", "positive", "zero")  # the last two are 1 where their argument is so, else 0
KINKS = ("abs", "min", "max")
# The functions of the table that the algebra has no rules of its own for.
TABULATED = tuple(op for op in FUNCTIONS if op not in ("sqrt", "exp", "log", "abs", "sign"))
# Those of them that jump, as floor does. There may be no end to their cases, so none are split.
STAIRS = tuple(op for op in TABULATED if FUNCTIONS[op].smoothness == "jump")
NOT_SMOOTH = (*JUMPS, *KINKS, *(op for op in TABULATED if FUNCTIONS[op].smoothness != "smooth"))
# "log" is of the magnitude. "same" is the identity, which keeps a long value from being expanded.
ELEMENTWISE = ("root", "power", "exp", "log", "same", *TABULATED, *JUMPS, *KINKS)
# Vectors whose every entry depends on whole vectors. "apply" is an operator times a vector.
OF_WHOLE_VECTORS = ("grad", "inverse_grad", "potential_grad", "function", "apply")
_SYMMETRIC = ("ones", "matrix", "hess", "third", "potential_hess")
OPERATORS = (*_SYMMETRIC, "jac", "inverse", "transpose", "combination")
_MAX_EXPANDED = 24
_ARGUMENT = name("the argument")


@dataclass(frozen=True)
class Atom:
    """A function of values. Where `op` is that of an `Expr`, so is the meaning, with `label` as
    its value. "symbol" and "matrix" stand for the expression `label`.

    An *operator* is an atom that is a d x d matrix, and so commutes with nothing: one of
    `_SYMMETRIC` ("ones" has 1 in every entry), "jac", the "inverse" or "transpose" of an operator,
    or a "combination", which `symbolic.operators` describes. Operators give three scalars:
    "logdet" of one; "trace" of a product, whose arguments are diagonals and operators in turn; and
    "loop", log|det(I - diag(operators) K)|, whose arguments are `label` operators and K's rows.
    """

    op: str
    args: tuple[Ratio, ...]
    label: Any = None


class Algebra:
    def __init__(self, constant_hessian: Expr | None = None) -> None:
        """For a quadratic objective, `constant_hessian` is what its Hessian is called."""
        self.constant_hessian = constant_hessian
        self.atoms: list[Atom] = []
        self.changing: set[int] = set()  # the symbols that no condition may depend on: the state
        self._numbers: dict[Atom, int] = {}
        self._vectors: set[int] = set()
        self._within: list[frozenset[int]] = []
        self._ranges: dict[int, tuple[SignSet, list[Fact]]] = {}
        self.signs = Signs(self._range)
        self.d = self.symbol(DIMENSION, POSITIVE)
        self._ranges[0] = POSITIVE, [(self.d - 1, NON_NEGATIVE)]
        self.ones = self.atom("ones")

    def copy(self) -> "Algebra":
        """An algebra with the same atoms, whose further atoms and facts are its own."""
        other = copy(self)
        for key, part in vars(self).items():
            setattr(other, key, copy(part) if isinstance(part, list | set | dict) else part)
        other.signs = Signs(other._range, self.signs.facts)
        return other

    def atom(self, op: str, *args: Ratio, label: Hashable = None) -> Ratio:
        """The atom as it stands. The methods below simplify first."""
        atom = Atom(op, args, label)
        if atom not in self._numbers:
            index = len(self.atoms)
            Ratio.variable(index)  # raises if there is no room
            self._numbers[atom] = index
            self.atoms.append(atom)
            self._within.append(self.within(*args) | {index})
            is_vector = op in OF_WHOLE_VECTORS or (
                op == "symbol" and atom.label.kind is Kind.VECTOR
            )
            if is_vector or (op in ELEMENTWISE and any(map(self.is_vector, args))):
                self._vectors.add(index)
        return Ratio.variable(self._numbers[atom])

    def symbol(self, leaf: Expr, signs: SignSet = ANY) -> Ratio:
        value = self.atom("symbol", label=leaf)
        self._ranges.setdefault(value.variables[0], (signs, []))
        return value

    def learn(self, value: Ratio, signs: SignSet) -> None:
        """Keep a sign that is true of `value` everywhere, but that its spelling hides."""
        if not self.signs(value) <= signs:
            self.signs = self.signs.given((value, signs))

    def _range(self, variable: int) -> tuple[SignSet, list[Fact]]:
        if variable not in self._ranges:
            self._ranges[variable] = ANY, []  # the answer while its arguments are looked at
            self._ranges[variable] = known_range(self, variable)
        return self._ranges[variable]

    def atom_of(self, value: Ratio) -> Atom | None:
        return None if value.lone_variable is None else self.atoms[value.lone_variable]

    def having(self, variables: Iterable[int], *ops: str) -> list[int]:
        return sorted(v for v in variables if self.atoms[v].op in ops)

    def within(self, *values: Ratio) -> frozenset[int]:
        """The atoms of `values`, at any depth."""
        return frozenset().union(*(self._within[v] for value in values for v in value.variables))

    def reaching(self, value: Ratio, targets: Iterable[int]) -> list[int]:
        """The outermost atoms of `value` that are, or are functions of, one of `targets`."""
        return [v for v in value.variables if not self._within[v].isdisjoint(targets)]

    def vectors(self, value: Ratio) -> list[int]:
        return [v for v in value.variables if v in self._vectors]

    def is_vector(self, value: Ratio) -> bool:
        return not self._vectors.isdisjoint(value.variables)

    def split(self, value: Ratio) -> tuple[Ratio, Ratio]:
        """A scalar and a vector whose product is `value`, with all it can in the scalar."""
        vector = product(f**n for f, n in factorise(value)[1] if self.is_vector(f))
        return value / vector, vector

    def sum(self, value: Ratio) -> Ratio:
        scalar, vector = self.split(value)
        return scalar * (self.d if vector == 1 else self.atom("sum", vector))

    def apply(self, operator: Ratio, value: Ratio) -> Ratio:
        if operator == self.ones:
            return self.sum(value)
        scalar, vector = self.split(value)
        inner = self.atom_of(vector)
        if inner and inner.op == "apply" and self.are_inverses(inner.args[0], operator):
            return scalar * inner.args[1]
        return scalar * self.atom("apply", operator, vector)

    def hessian(self, point: Ratio) -> Ratio:
        if self.constant_hessian is None:
            return self.atom("hess", point)
        return self.atom("hess", label=self.constant_hessian)

    def third(self, point: Ratio, vector: Ratio) -> tuple[Ratio, Ratio]:
        """A scalar and an operator, whose product is the Jacobian of hess(point) @ vector."""
        if self.constant_hessian is not None or not vector:
            return Ratio.of(0), self.ones
        scalar, direction = self.split(vector)
        return scalar, self.atom("third", point, direction)

    def inverse(self, operator: Ratio) -> Ratio:
        atom = self.atom_of(operator)
        return atom.args[0] if atom and atom.op == "inverse" else self.atom("inverse", operator)

    def are_inverses(self, first: Ratio, second: Ratio) -> bool:
        atoms = self.atom_of(first), self.atom_of(second)
        return atoms[0] == Atom("inverse", (second,)) or atoms[1] == Atom("inverse", (first,))

    def transposed(self, operator: Ratio) -> Ratio:
        atom = self.atoms[operator.variables[0]]
        if atom.op == "inverse":
            return self.inverse(self.transposed(atom.args[0]))
        if atom.op == "transpose":
            return atom.args[0]
        return operator if atom.op in _SYMMETRIC else self.atom("transpose", operator)

    def log(self, value: Ratio) -> Ratio:
        """log|value|, as a sum over its factors."""
        content, factors = factorise(value)
        if content == 0:
            raise Undefined("it takes the logarithm of zero")
        logs = [n * self._log_of_factor(factor) for factor, n in factors]
        if abs(content) != 1:
            logs.append(self.atom("log", Ratio.of(abs(content))))
        return total(logs)

    def _log_of_factor(self, factor: Ratio) -> Ratio:
        match self.atom_of(factor):
            case Atom("exp", (exponent,)):
                return exponent
            case Atom("abs", (inner,)):
                return self.log(inner)
            case Atom("root", (base,), degree):
                return self.log(base) / degree
            # 0^0 is 1, though 0*log(0) is undefined.
            case Atom("power", (base, exponent)) if self.signs.is_non_zero(
                base
            ) or self.signs.is_non_zero(exponent):
                return exponent * self.log(base)
        return self.atom("log", factor)

    def exp(self, value: Ratio) -> Ratio:
        return self.atom("exp", value) if value else Ratio.of(1)

    def call(self, function: str, x: Ratio) -> Ratio:
        """A function of the table."""
        if function == "sqrt":
            return self.root(x, 2)
        if function == "sign":
            return self.branch("sign", x)
        if function in ("exp", "log", "abs"):
            return getattr(self, function)(x)
        exact = None if x.constant is None else exact_value(function, x.constant)
        return self.atom(function, x) if exact is None else exact

    def operate(self, expr: Expr, args: list[Ratio]) -> Ratio:
        """The element-wise operation of the node `expr`, on the values `args`."""
        match expr.op, args:
            case "number", []:
                return Ratio.of(expr.value)
            case "pi", []:
                return self.atom("pi")
            case "fill" | "neg", [x]:
                return x if expr.op == "fill" else -x
            case "+" | "-", [a, b]:
                return a + b if expr.op == "+" else a - b
            case "*" | "/", [a, b]:
                return a * b if expr.op == "*" else a / b
            case "^", [a, b]:
                return self.power(a, b)
            case "min" | "max", [a, b]:
                return self.branch(expr.op, a, b)
            case "where", [condition, a, b]:
                return a + self.branch("zero", condition) * (b - a)
            case op, [x] if op in FUNCTIONS:
                return self.call(op, x)
            case op, [a, b] if op in COMPARISONS:
                if op in ("==", "!="):
                    holds = self.branch("zero", a - b)
                else:
                    holds = self.branch("positive", a - b if op in (">", "<=") else b - a)
                return holds if op in ("==", "<", ">") else 1 - holds
        raise Stalled(f"the algebra has no rules for {expr.op}")

    def evaluate(self, formula: Rewrite, x: Ratio) -> Ratio:
        """A formula of the table, such as a derivative, at `x`."""
        return fold(formula(_ARGUMENT), self.operate, {_ARGUMENT: x})

    def facts(self, conditions: Callable[[Expr], list[Expr]], x: Ratio) -> list[Fact]:
        """Comparisons of the table, such as the ends of a range, at `x`."""
        return [
            (fold(c.args[0] - c.args[1], self.operate, {_ARGUMENT: x}), SIGNS_OF[c.op])
            for c in conditions(_ARGUMENT)
        ]

    def requirements(self, function: str, x: Ratio) -> list[Fact]:
        """What it takes for a function of the table to be defined at `x`."""
        return self.facts(FUNCTIONS[function].requirements, x)

    def power(self, base: Ratio, exponent: Ratio) -> Ratio:
        fraction = exponent.constant
        if fraction is not None and max(map(abs, fraction.as_integer_ratio())) <= _MAX_EXPANDED:
            return self.root(base, fraction.denominator) ** fraction.numerator
        if fraction is not None and fraction.denominator == 1 and base.constant is not None:
            return base**fraction.numerator
        if base == 1 or (not base and self.signs.is_positive(exponent)):
            return base
        return self.atom("power", base, exponent)

    def root(self, value: Ratio, degree: int) -> Ratio:
        """The non-negative root, with perfect powers taken out of it."""
        if degree == 1 or not value:
            return value
        content, factors = factorise(value)
        if not factors and content < 0:
            raise Undefined("it takes a root of a negative number")
        outside = product(self.abs(f) ** (n // degree) for f, n in factors if n % degree == 0)
        inside = product(f**n for f, n in factors if n % degree) * content
        if degree % 2 and outside != 1:  # an odd power hides a sign, which the rest must keep
            return self.atom("root", value, label=degree)
        exact = _exact_root(content, degree)
        if exact is not None and len(inside.terms) == len(inside.denominator.terms) == 1:
            outside, inside = outside * exact, inside / content
        return outside * (1 if inside == 1 else self.atom("root", inside, label=degree))

    def abs(self, value: Ratio) -> Ratio:
        content, factors = factorise(value)
        return abs(content) * product(
            f ** (n - n % 2) * self.branch("abs", f) ** (n % 2) if n > 0 else self.abs(f**-n) ** -1
            for f, n in factors
        )

    def branch(self, op: str, *args: Ratio, signs: Signs | None = None) -> Ratio:
        """A jump or a kink, resolved if the sign that it switches on is known."""
        known = (signs or self.signs)(switch_of(Atom(op, args)))
        if op in KINKS and (known <= NON_NEGATIVE or known <= NON_POSITIVE):
            larger, smaller = (args[0], -args[0]) if op == "abs" else args
            return larger if (known <= NON_NEGATIVE) == (op != "min") else smaller
        outcomes = {{"sign": s, "positive": s > 0, "zero": s == 0}.get(op) for s in known}
        if op in JUMPS and len(outcomes) == 1:
            return Ratio.of(int(outcomes.pop() or 0))
        if op in KINKS:
            return self.atom(op, *args)
        for atom in (self.atom_of(args[0]), self.atom_of(1 - args[0])):
            if op == "zero" and atom and atom.op in ("positive", "zero"):
                return 1 - args[0]
        known_part = product(f**n for f, n in factorise(args[0])[1] if self.signs.is_positive(f**n))
        return self.atom(op, args[0] / known_part)

    def rebuild(self, atom: Atom, args: list[Ratio]) -> Ratio:
        """`atom` with other arguments."""
        if atom.op == "root":
            return self.root(args[0], atom.label)
        if atom.op in ("sum", "apply", "power"):
            return getattr(self, atom.op)(*args)
        if atom.op in FUNCTIONS:
            return self.call(atom.op, *args)
        if atom.op in (*JUMPS, *KINKS):
            return self.branch(atom.op, *args)
        return self.atom(atom.op, *args, label=atom.label)

    def rewrite(self, value: Ratio, change: Callable[[int, list[Ratio]], Ratio | None]) -> Ratio:
        """Rebuild from the inside out. `change` gets each atom's number and new arguments."""
        done: dict[int, Ratio] = {}
        for variable in sorted(self.within(value)):  # an atom is numbered after its arguments
            atom = self.atoms[variable]
            args = [arg.substitute(done) for arg in atom.args]
            if (changed := change(variable, args)) is not None:
                done[variable] = changed
            elif tuple(args) != atom.args:
                done[variable] = self.rebuild(atom, args)
        return value.substitute(done)

    def replace(self, value: Ratio, values: Mapping[int, Ratio]) -> Ratio:
        """Substitute for atoms at any depth."""
        return self.rewrite(value, lambda variable, _: values.get(variable))

    def isolate(self, equation: Ratio, variable: int) -> tuple[Ratio, Ratio] | None:
        """The slope and solution, if `equation` is linear in a variable that is nowhere deeper."""
        line = equation.line_in(variable)
        if line is None or self.reaching(equation, [variable]) != [variable]:
            return None
        if self.is_vector(equation) and variable not in self._vectors:
            return None
        return line[0], -line[1] / line[0]

    def solve(self, equations: list[Ratio], unknowns: list[int]) -> dict[int, Ratio] | None:
        """Values for some of `unknowns` that make `equations` zero, one linear step at a time."""
        equations = [equation for equation in equations if equation]
        if not equations:
            return {}
        for equation in equations:
            for unknown in unknowns:
                if found := self.isolate(equation, unknown):
                    others = [self.replace(e, {unknown: found[1]}) for e in equations]
                    rest = self.solve(others, unknowns)
                    return None if rest is None else {unknown: self.replace(found[1], rest), **rest}
        return None


def switch_of(atom: Atom) -> Ratio:
    """The value on whose sign a jump or a kink switches."""
    return atom.args[0] - atom.args[1] if atom.op in ("min", "max") else atom.args[0]


def _exact_root(value: Fraction, degree: int) -> Fraction | None:
    if value < 0 or degree > _MAX_EXPANDED:
        return None
    top, bottom = (int(fmpz(n).root(degree)) for n in (value.numerator, value.denominator))
    return Fraction(top, bottom) if Fraction(top, bottom) ** degree == value else None
