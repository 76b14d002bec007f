"""Expressions in the notation to values in the algebra."""

from collections.abc import Sequence
from copy import copy

from pbverify.algebra.atoms import JUMPS, KINKS, Algebra
from pbverify.algebra.limits import Undefined
from pbverify.algebra.ratio import Ratio, total
from pbverify.algebra.signs import ANY, NON_NEGATIVE, POSITIVE, SIGNS_OF, Fact
from pbverify.errors import InputError
from pbverify.rules.expr import Expr, Kind, fold, name, node, nodes
from pbverify.rules.printing import show, spelled_call
from pbverify.rules.rule import Rule
from pbverify.symbolic.elimination import Reduction, log_magnitude, reduce
from pbverify.symbolic.guards import Guards
from pbverify.symbolic.linear import Equation, LinearForm, System, combine, with_products_opened
from pbverify.symbolic.operators import (
    combination,
    push_operator,
    trace,
    with_inverses_opened,
    words_of,
)

_SINGLE = ("name", "hess", "potential_hess", "jac")  # the matrices that are one operator


class Translation:
    """A rule's names as symbols of a fresh algebra that knows `assumptions`.

    A long vector whose norm the rule takes stays one atom. With `opened` it does not, and the
    matrix products in rank-one terms are opened too: slower, but more spellings come out alike.
    """

    def __init__(
        self,
        rule: Rule,
        assumptions: Sequence[Expr] | None = None,
        opened: bool = False,
        quadratic: bool = False,
    ) -> None:
        self.rule, self.opened, self.quadratic = rule, opened, quadratic
        vectors = [v for v, kind in rule.state.items() if kind is Kind.VECTOR]
        is_constant = quadratic and vectors
        self.algebra = Algebra(
            node("hess", rule.before(rule.weights or vectors[0])) if is_constant else None
        )
        self._normed = set[Expr]() if opened else _normed(rule)
        self._long: dict[Ratio, Ratio] = {}
        self.values: dict[Expr, Ratio | None] = {}  # None for a matrix
        self._guards = Guards(lambda expr: self.algebra.signs(self(expr)))
        # In a fixed order, so that the spelling of a result does not depend on the rule's.
        for hyperparameter in sorted(rule.hyperparameters):
            self.algebra.symbol(
                name(hyperparameter), ANY if hyperparameter in rule.real else POSITIVE
            )
        self.algebra.symbol(name(rule.clock), NON_NEGATIVE)
        self.state = {v: self(rule.before(v)).variables[0] for v in sorted(rule.state)}
        for assumption in rule.assumptions if assumptions is None else assumptions:
            try:
                fact = self.fact(assumption)
            except Undefined as error:
                raise InputError(
                    f"the assumption {show(assumption)} has no value: {error}."
                ) from None
            self.algebra.signs = self.algebra.signs.given(fact)
            if self.algebra.signs.contradictory():
                raise InputError(
                    f"the assumption {show(assumption)} cannot hold with the others. A "
                    "hyperparameter is positive unless it is declared 'real'."
                )

    def copy(self) -> "Translation":
        """One that agrees with this so far. Nothing that is learned in it comes back."""
        other = copy(self)
        other.algebra, other.values = self.algebra.copy(), dict(self.values)
        other._long = dict(self._long)
        other._guards = Guards(lambda expr: other.algebra.signs(other(expr)))
        other._guards.safe = set(self._guards.safe)
        return other

    def __call__(self, expr: Expr) -> Ratio:
        pending, seen = [expr], set[Expr]()
        while pending:  # the outermost branches first, so that no unguarded side is translated
            part = pending.pop()
            if part in self.values or part in seen:
                continue
            seen.add(part)
            if part.op == "where" and part not in self._guards.safe:
                self.values[part] = self(self._guards.total(part))
            else:
                pending += part.args
        value = fold(expr, self._node, self.values)
        assert value is not None
        return value

    def guarded_logs(self, expr: Expr) -> list[Ratio]:
        """The logarithms' arguments with a branch. Each is positive where `expr` is defined."""
        logs = (part for part in nodes(self._guards.total(expr)) if part.op == "log")
        values = (self(log.args[0]) for log in logs)
        return [x for x in values if self.algebra.having(self.algebra.within(x), *JUMPS, *KINKS)]

    def fact(self, comparison: Expr) -> Fact:
        left, right = comparison.args
        return self(left) - self(right), SIGNS_OF[comparison.op]

    def _node(self, expr: Expr, _: object) -> Ratio | None:
        algebra = self.algebra
        if expr.kind is Kind.MATRIX:
            return None
        match expr.op:
            case "name" | "next":
                if expr.value in self.rule.state or expr.kind is Kind.VECTOR:
                    algebra.changing.update(algebra.symbol(expr).variables)
                return algebra.symbol(expr)
            case "@":
                scalar, operator = self._operator(expr.args[0])
                return scalar * algebra.apply(operator, self(expr.args[1]))
            case "logdet":
                return self._logdet(expr.args[0])
            case "trace":
                system = System(algebra)
                source = system.unknown("x")
                return trace(system, self.push(system, expr.args[0], source, None), *source)
            case "objective" | "grad" | "potential" | "potential_grad" | "function":
                return algebra.atom(expr.op, *map(self, expr.args), label=expr.value)
            case "sum":
                return algebra.sum(self(expr.args[0]))
        value = algebra.operate(expr, [self(arg) for arg in expr.args])
        if expr in self._normed and _is_long(algebra, value):
            self._long[value] = algebra.atom("same", value)
        return self._long.get(value, value)

    def _operator(self, matrix: Expr) -> tuple[Ratio, Ratio]:
        """A scalar and an operator whose product is `matrix`."""
        algebra, one, args = self.algebra, Ratio.of(1), matrix.args
        match matrix.op:
            case "name":
                return one, algebra.atom("matrix", label=matrix)
            case "hess":
                return one, algebra.hessian(self(args[0]))
            case "third":
                return algebra.third(*map(self, args))
            case "jac" | "potential_hess":
                return one, algebra.atom(matrix.op, *map(self, args), label=matrix.value)
            case "transpose":
                scalar, operator = self._operator(args[0])
                return scalar, algebra.transposed(operator)
        assert matrix.op == "inv", "the parser leaves no other matrix before a vector"
        if args[0].op in _SINGLE:
            return one, algebra.inverse(self._operator(args[0])[1])
        system = System(algebra)
        source = system.unknown("x")
        words = words_of(system, self.push(system, args[0], source, None), *source)
        return one, algebra.inverse(combination(algebra, words))

    def _logdet(self, matrix: Expr | Ratio) -> Ratio:
        system, inverted = System(self.algebra), list[Expr]()
        source = system.unknown("x")
        if isinstance(matrix, Expr):
            image = self.push(system, matrix, source, inverted)
        else:
            image = push_operator(system, matrix, source)
        system.equations.append(Equation("the matrix", image))
        return self.log_magnitude(system) - total(map(self._logdet, inverted))

    def reduce(self, system: System) -> Reduction:
        return reduce(with_products_opened(system) if self.opened else system)

    def log_magnitude(self, system: System, reduction: Reduction | None = None) -> Ratio:
        """log|det| of the system, whose `reduction` may be at hand."""
        system = with_products_opened(system) if self.opened else system
        system, inverted = with_inverses_opened(system)
        if inverted or reduction is None:
            reduction = reduce(system)
        return log_magnitude(self.algebra, reduction) - total(map(self._logdet, inverted))

    def push(
        self,
        system: System,
        matrix: Expr,
        form: LinearForm,
        inverted: list[Expr] | None,
        flip: bool = False,
    ) -> LinearForm:
        """`matrix`, or with `flip` its transpose, times `form`.

        Given a list `inverted`, an inverse enters as an equation of its own and is listed there,
        since that equation's determinant does not belong.
        """

        def push(inner: Expr, source: LinearForm = form, flip: bool = flip) -> LinearForm:
            return self.push(system, inner, source, inverted, flip)

        args = matrix.args
        match matrix.op:
            case "I":
                return form
            case "diag":
                return combine([(self(args[0]), form)])
            case "outer":
                summed = system.through(self.algebra.ones, combine([(self(args[not flip]), form)]))
                return combine([(self(args[flip]), summed)])
            case "transpose":
                return push(args[0], flip=not flip)
            case "@":
                return push(args[flip], push(args[not flip]))
            case "+" | "-":
                return combine([(1, push(args[0])), (1 if matrix.op == "+" else -1, push(args[1]))])
            case "neg":
                return combine([(-1, push(args[0]))])
            case "*" | "/":
                inner, scalar = args if args[0].kind is Kind.MATRIX else reversed(args)
                return combine([(self(scalar) ** (1 if matrix.op == "*" else -1), push(inner))])
            case "inv" if inverted is not None:
                solution = system.unknown("an inverse")
                residual = combine([(1, push(args[0], solution)), (-1, form)])
                system.equations.append(Equation("an inverse", residual))
                inverted.append(args[0])
                return solution
        factor, operator = self._operator(matrix)
        operator = self.algebra.transposed(operator) if flip else operator
        return combine([(factor, system.through(operator, form))]) if factor else {}


def _normed(rule: Rule) -> set[Expr]:
    calls = (spelled_call(part) for part in nodes(*rule.updates.values()))
    return {args[0] for function, args in calls if function == "dot" and args[0] is args[1]}


def _is_long(algebra: Algebra, value: Ratio) -> bool:
    """Whether it is worth keeping whole, like m/sqrt(s) + lam*h. That would hide a branch."""
    has_branch = algebra.having(algebra.within(value), *JUMPS, *KINKS)
    return len(value.terms) > 1 and algebra.is_vector(value.denominator) and not has_branch
