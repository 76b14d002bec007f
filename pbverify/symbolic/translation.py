"""Expressions in the notation to values in the algebra."""

from collections.abc import Iterator, Sequence
from itertools import islice

from pbverify.algebra.atoms import JUMPS, KINKS, Algebra
from pbverify.algebra.limits import Stalled, Undefined
from pbverify.algebra.ratio import Ratio, total
from pbverify.algebra.signs import ANY, NON_NEGATIVE, POSITIVE, SIGNS_OF, Fact
from pbverify.errors import InputError
from pbverify.rules.expr import COMPARISONS, Expr, Kind, fold, name, nodes
from pbverify.rules.printing import show, spelled_call
from pbverify.rules.rule import Rule
from pbverify.symbolic.elimination import Reduction, log_magnitude, reduce
from pbverify.symbolic.guards import Guards
from pbverify.symbolic.linear import Equation, Form, System, combine, with_products_opened

_MAX_PATHS = 500


class Translation:
    """A rule's names as symbols of a fresh algebra that knows `assumptions`.

    A long vector whose norm the rule takes stays one atom. With `opened` it does not, and the
    matrix products in rank-one terms are opened too: slower, but more spellings come out alike.
    """

    def __init__(
        self, rule: Rule, assumptions: Sequence[Expr] | None = None, opened: bool = False
    ) -> None:
        self.rule, self.algebra, self.opened = rule, Algebra(), opened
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
                if expr.value in self.rule.state:
                    algebra.changing.update(algebra.symbol(expr).variables)
                return algebra.symbol(expr)
            case "@":
                return algebra.apply(self._letter(expr.args[0]), self(expr.args[1]))
            case "logdet":
                return self._logdet(expr.args[0])
            case "trace":
                system = System(algebra)
                source = system.unknown("x")
                return trace(system, self.push(system, expr.args[0], source, None), *source)
            case "grad":
                return algebra.atom("grad", self(expr.args[0]))
            case "sum":
                return algebra.sum(self(expr.args[0]))
        value = elementwise(algebra, expr, [self(arg) for arg in expr.args])
        if expr in self._normed and _is_long(algebra, value):
            self._long[value] = algebra.atom("same", value)
        return self._long.get(value, value)

    def _letter(self, matrix: Expr) -> Ratio:
        if matrix.op == "hess":
            return self.algebra.atom("hess", self(matrix.args[0]))
        if matrix.op == "inv" and matrix.args[0].op in ("hess", "name"):
            return self.algebra.inverse(self._letter(matrix.args[0]))
        # Any other inverse is opaque. It need not be symmetric, so it is no letter of a loop.
        return self.algebra.atom("matrix" if matrix.op == "name" else "opaque", label=matrix)

    def _logdet(self, matrix: Expr) -> Ratio:
        system, inverted = System(self.algebra), list[Expr]()
        image = self.push(system, matrix, system.unknown("x"), inverted)
        system.equations.append(Equation("the matrix", image))
        return self.log_magnitude(system, inverted)

    def reduce(self, system: System) -> Reduction:
        return reduce(with_products_opened(system) if self.opened else system)

    def log_magnitude(self, system: System, inverted: list[Expr]) -> Ratio:
        # Each inverse entered as an equation of its own, whose determinant does not belong.
        return log_magnitude(self.algebra, self.reduce(system)) - total(map(self._logdet, inverted))

    def push(
        self,
        system: System,
        matrix: Expr,
        form: Form,
        inverted: list[Expr] | None,
        flip: bool = False,
    ) -> Form:
        """`matrix`, or with `flip` its transpose, times `form`."""

        def push(inner: Expr, source: Form = form, flip: bool = flip) -> Form:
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
            case "inv" if inverted is None and args[0].op not in ("hess", "name"):
                raise Stalled("the trace of an inverse is beyond this method")
            case "inv" if inverted is not None:
                solution = system.unknown("an inverse")
                residual = combine([(1, push(args[0], solution)), (-1, form)])
                system.equations.append(Equation("an inverse", residual))
                inverted.append(args[0])
                return solution
        return system.through(self._letter(matrix), form)


def _normed(rule: Rule) -> set[Expr]:
    calls = (spelled_call(part) for part in nodes(*rule.updates.values()))
    return {args[0] for function, args in calls if function == "dot" and args[0] is args[1]}


def _is_long(algebra: Algebra, value: Ratio) -> bool:
    """As m/sqrt(s) + lam*h is. A value with a branch stays open, for the sake of its cases."""
    has_branch = algebra.having(algebra.within(value), *JUMPS, *KINKS)
    return len(value.terms) > 1 and algebra.is_vector(value.denominator) and not has_branch


def elementwise(algebra: Algebra, expr: Expr, args: list[Ratio]) -> Ratio:
    """The node `expr` applied to the values `args`."""
    match expr.op, args:
        case "number", []:
            return Ratio.of(expr.value)
        case "fill", [x]:
            return x
        case "neg", [x]:
            return -x
        case "+" | "-", [a, b]:
            return a + b if expr.op == "+" else a - b
        case "*" | "/", [a, b]:
            return a * b if expr.op == "*" else a / b
        case "^", [a, b]:
            return algebra.power(a, b)
        case "sqrt", [x]:
            return algebra.root(x, 2)
        case "exp" | "log" | "tanh" | "abs", [x]:
            return getattr(algebra, expr.op)(x)
        case "where", [condition, a, b]:
            return a + algebra.branch("zero", condition) * (b - a)
        case op, [a, b] if op in COMPARISONS:
            if op in ("==", "!="):
                holds = algebra.branch("zero", a - b)
            else:
                holds = algebra.branch("positive", a - b if op in (">", "<=") else b - a)
            return holds if op in ("==", "<", ">") else 1 - holds
    assert expr.op in (*JUMPS, *KINKS), expr.op
    return algebra.branch(expr.op, *args)


def trace(system: System, image: Form, source: int) -> Ratio:
    """The trace of the map from the unknown `source` to `image`: a sum over paths."""
    algebra, ports = system.algebra, {port.unknown: port for port in system.ports}

    def paths(form: Form) -> Iterator[list[Ratio]]:
        """Products [diagonal, letter, diagonal, ..., diagonal] that add up to the map."""
        for unknown, coefficient in form.items():
            if unknown == source:
                yield [coefficient]
            elif unknown in ports:
                for rest in paths(ports[unknown].form):
                    yield [coefficient, ports[unknown].letter, *rest]

    words = list(islice(paths(image), _MAX_PATHS + 1))
    if len(words) > _MAX_PATHS:
        raise Stalled(f"a trace has more than {_MAX_PATHS} terms")
    if source in system.scalars:  # the block is 1 x 1
        return total(_along(algebra, word, Ratio.of(1)) for word in words)
    return total(_trace_of_word(algebra, word) for word in words)


def _along(algebra: Algebra, word: list[Ratio], vector: Ratio) -> Ratio:
    for position in reversed(range(len(word))):
        vector = algebra.apply(word[position], vector) if position % 2 else word[position] * vector
    return vector


def _trace_of_word(algebra: Algebra, word: list[Ratio]) -> Ratio:
    if len(word) == 1:
        return algebra.sum(word[0])
    cycle = [word[0] * word[-1], *word[1:-1]]
    if algebra.ones in cycle:  # trace(A ones B) = sum(B A 1)
        cut = cycle.index(algebra.ones)
        return algebra.sum(_along(algebra, cycle[cut + 1 :] + cycle[:cut], Ratio.of(1)))
    scale = Ratio.of(1)
    for position in range(0, len(cycle), 2):
        scalar, cycle[position] = algebra.split(cycle[position])
        scale *= scalar
    return scale * algebra.atom("trace", *cycle)
