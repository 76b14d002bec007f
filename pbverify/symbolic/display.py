"""Values in the algebra back to short expressions in the notation."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import reduce
from math import lcm

from pbverify.algebra.atoms import Atom
from pbverify.algebra.cases import Case, in_this_coordinate
from pbverify.algebra.limits import Stalled, Undefined
from pbverify.algebra.ratio import Ratio, factorise, product
from pbverify.algebra.signs import NON_POSITIVE
from pbverify.rules.domain import is_truth
from pbverify.rules.expr import (
    DIMENSION,
    IDENTITY,
    OF_OBJECTIVE,
    PI,
    UNKNOWNS,
    ZERO,
    Expr,
    Kind,
    as_vector,
    dot,
    fold,
    node,
    number,
)
from pbverify.rules.printing import next_names, printed_size, show, spelled_call
from pbverify.symbolic.operators import Word, words_in
from pbverify.symbolic.translation import Translation

MAX_PRINTED_SIZE = 5000

Term = tuple[bool, Expr]  # whether it is subtracted, and its magnitude
_HEADS = ("log", "sum", "trace", "logdet")  # atoms that a formula is a sum of multiples of


class Display:
    def __init__(self, translation: Translation, abbreviate: bool = True) -> None:
        self.algebra, self.rule = translation.algebra, translation.rule
        self._abbreviated = self.rule if abbreviate else None
        self._lengths = dict.fromkeys(next_names(self.rule) if abbreviate else (), 2)
        self._done: dict[Ratio, Expr] = {}
        # The rule's own spelling of a value is used where it is shorter.
        self._written: dict[Ratio, Expr] = {}
        for expr, value in translation.values.items():
            if value is not None and (expr.kind is Kind.VECTOR) == self.algebra.is_vector(value):
                self._written[value] = min(self._written.get(value, expr), expr, key=self.length)
        # Temporaries such as u = m/sqrt(s) + lam*h, which factoring would take apart.
        named = ((translation.values.get(expr), expr) for expr in self.rule.temporaries.values())
        self._quotients = [
            (value, expr)
            for value, expr in named
            if value
            and abbreviate
            and len(value.terms) > 1
            and self.algebra.is_vector(value.denominator)
        ]

    def length(self, expr: Expr) -> int:
        """The number of operations that a reader sees."""

        def count(part: Expr, _: object) -> int:
            return 1 + sum(self._lengths.get(arg, arg.size) for arg in spelled_call(part)[1])

        return fold(expr, count, self._lengths)

    def text(self, value: Ratio | Expr) -> str:
        expr = self(value) if isinstance(value, Ratio) else value
        if printed_size(expr, self._abbreviated) > MAX_PRINTED_SIZE:
            raise Stalled(f"the result has more than {MAX_PRINTED_SIZE} operations")
        return show(expr, self._abbreviated)

    def __call__(self, value: Ratio) -> Expr:
        if value not in self._done:
            built = self._branches(value) or add([self.term(value)])
            if len(value.terms) > 1 and built.op != "where":
                built = min([built, *self._as_sums(value)], key=self.length)
            written = self._written.get(value) if value.variables else None
            self._done[value] = min(built, written or built, key=self.length)
        return self._done[value]

    def _as_sums(self, value: Ratio) -> Iterator[Expr]:
        if value.denominator == 1:
            yield from [self._sum(value)] if len(value.terms) <= 3 else []
            return
        outside = set(self.algebra.vectors(value)) - set(value.denominator.variables)
        parts = value.collect(outside)
        if 1 < len(parts) <= 4:
            yield self._ordered([self.term(part * c) for part, c in parts.items()])

    def _ordered(self, terms: list[Term]) -> Expr:
        return add(sorted(terms, key=self._rank))

    def addends(self, value: Ratio) -> list[Term]:
        """A formula's terms: a multiple of each logarithm, sum and trace, then the rest."""
        heads = self.algebra.having(value.variables, *_HEADS)
        heads = [v for v in heads if value.line_in(v) and not self._is_coefficient(v, value)]
        slopes, rest = value.affine_in(heads) or ({}, value)
        parts = {v: self(Ratio.variable(v)) for v in slopes}
        logs = self.algebra.having(slopes, "log")
        for slope in {slopes[v] for v in logs if factorise(slopes[v])[0] > 0}:
            # One logarithm for a quotient such as k/(k + 3), but two for b1 and b2.
            group = [v for v in logs if slopes.get(v) in (slope, -slope)]
            arguments = [
                self.algebra.atoms[v].args[0] ** (1 if slopes[v] == slope else -1) for v in group
            ]
            if len(group) > 1 and any(a.constant or a.denominator != 1 for a in arguments):
                slopes = {v: s for v, s in slopes.items() if v not in group[1:]} | {group[0]: slope}
                parts[group[0]] = self._atom(Atom("log", (product(arguments),)))
        for v in logs:  # log(norm(x)) for log(dot(x, x))/2
            inside = parts[v].args[0]
            if (
                v in slopes
                and _is_halved(slopes[v])
                and spelled_call(node("sqrt", inside))[0] == "norm"
            ):
                slopes[v], parts[v] = 2 * slopes[v], node("log", node("sqrt", inside))
        terms = [self.term(slope, parts[v]) for v, slope in slopes.items()]
        terms.sort(key=self._rank)
        return [self.term(rest), *terms] if rest else terms

    def _rank(self, term: Term) -> tuple[bool, int, str]:
        negative, expr = term
        return negative, self.length(expr), show(expr) if expr.size < 100 else ""

    def _is_coefficient(self, variable: int, value: Ratio) -> bool:
        others = self.algebra.having(value.derivative(variable).variables, "log", "trace")
        return bool(others) and self.algebra.atoms[variable].op == "sum"

    def term(self, value: Ratio, last: Expr | None = None) -> Term:
        """`value`, factored, times `last`."""
        above, below = list[Expr](), list[Expr]()
        if self.is_guarded(value):
            plain = self.unguarded_part(value)
            if cases := self._branches(value / plain):
                value, above = plain, [cases]
        for quotient, expr in self._quotients:
            numerator = dict(factorise(quotient.numerator)[1])
            count = min(dict(factorise(value)[1]).get(f, 0) // n for f, n in numerator.items())
            if count > 0 and _weight(value / quotient**count) < _weight(
                value / quotient.numerator**count
            ):
                value /= quotient**count
                above.append(expr if count == 1 else expr ** number(count))
        content, factors = factorise(value)
        for factor, exponent in factors:
            if len(factor.terms) > 1:
                # Whole coefficients, if that shrinks the number in front: k + 3, not 3*(1 + k/3).
                whole = lcm(*(coefficient.denominator for coefficient, _ in factor.terms))
                spent = content / Fraction(whole) ** exponent
                scale = whole if _height(spent) < _height(content) else 1
                spare_minus = (
                    content < 0
                    and exponent == 1
                    and last is None
                    and self.algebra.is_vector(factor)
                )
                scale *= -1 if self._reads_better_negated(factor * scale, spare_minus) else 1
                factor, content = factor * scale, content / Fraction(scale) ** exponent
            (above if exponent > 0 else below).append(self._power(factor, abs(exponent)))
        return content < 0, _quotient(abs(content), above, below, last)

    def _reads_better_negated(self, factor: Ratio, spare_minus: bool) -> bool:
        if (factor in self._written) != (-factor in self._written):
            return -factor in self._written
        if spare_minus and any(coefficient < 0 for coefficient, _ in factor.terms):
            return True
        return self.algebra.signs(factor) <= NON_POSITIVE

    def _power(self, factor: Ratio, exponent: int) -> Expr:
        atom = self.algebra.atom_of(factor)
        if atom and atom.op == "root" and exponent % atom.label == 0:
            base, exponent = self(atom.args[0]), exponent // atom.label
        else:
            built = self._atom(atom) if atom else self._branches(factor) or self._sum(factor)
            base = min(built, self._written.get(factor, built), key=self.length)
        return base if exponent == 1 else base ** number(exponent)

    def _sum(self, polynomial: Ratio) -> Expr:
        """Flat, or grouped by its vectors, or by its most frequent atom: whichever is shortest."""
        variables = polynomial.variables
        frequent = max(variables, key=lambda v: sum(v in powers for _, powers in polynomial.terms))
        spellings = []
        for chosen in (variables, self.algebra.vectors(polynomial), [frequent]):
            parts = polynomial.collect(chosen)
            if len(parts) > 1 and (chosen is variables or len(parts) < len(polynomial.terms)):
                spellings.append(self._ordered([self.term(part * c) for part, c in parts.items()]))
        return min(spellings, key=self.length)

    def is_guarded(self, value: Ratio) -> bool:
        """Whether a comparison is in a denominator or a root, as `guards` puts it."""
        algebra = self.algebra
        inner = [value.denominator]
        for variable in algebra.having(value.variables, "root", "power", "log"):
            inner += algebra.atoms[variable].args
        return bool(algebra.having(in_this_coordinate(algebra, inner), "positive", "zero"))

    def unguarded_part(self, value: Ratio) -> Ratio:
        """The product of the factors that hold no comparison."""
        content, factors = factorise(value)
        inside = ((f, n, in_this_coordinate(self.algebra, [f])) for f, n in factors)
        return content * product(
            f**n for f, n, atoms in inside if not self.algebra.having(atoms, "positive", "zero")
        )

    def _branches(self, value: Ratio) -> Expr | None:
        """`where(...)` around a comparison, with each side in its own plain form."""
        algebra = self.algebra
        comparisons = algebra.having(in_this_coordinate(algebra, [value]), "positive", "zero")
        is_plain = algebra.having([value.lone_variable or 0], "positive", "zero", "log")
        if not comparisons or is_plain or len(comparisons) > 4:
            return None
        atom, whole = algebra.atoms[comparisons[0]], Case(algebra, algebra.signs)
        sides = ((1,), (0, -1)) if atom.op == "positive" else ((0,), (1, -1))
        try:
            yes, no = (whole.given(atom.args[0], *signs).settle(value) for signs in sides)
        except Undefined:
            return None
        if comparisons[0] in in_this_coordinate(algebra, [yes, no]):
            return None
        if yes == no:
            return self(yes)
        if (yes, no) in ((1, 0), (0, 1)):
            relations = (">", "<=") if atom.op == "positive" else ("==", "!=")
            return self.comparison(atom.args[0], relations[yes == 0])
        if atom.op == "zero" and is_truth(self(atom.args[0])):
            return node("where", self(atom.args[0]), self(no), self(yes))
        return node("where", self._atom(atom), self(yes), self(no))

    def _atom(self, atom: Atom) -> Expr:
        match atom.op, atom.args:
            case "symbol" | "matrix" | "hess", ():
                return atom.label
            case "pi", ():
                return PI
            case "combination", _:
                operator = self.algebra.atom(atom.op, *atom.args, label=atom.label)
                return add(map(self._word, words_in(self.algebra, operator)))
            case "same", (x,):
                return self(x)
            case "inverse", (operator,):
                return node("inv", self(operator))
            case "log", (x,):
                if self.algebra.signs.is_non_negative(x) or self.algebra.signs.is_non_negative(-x):
                    return node("log", self(self.algebra.abs(x)))
                return node("log", node("abs", min(self(x), self(-x), key=self.length)))
            case "root", (x,):
                root = number(Fraction(1, atom.label))
                return node("sqrt", self(x)) if atom.label == 2 else self(x) ** root
            case "power", (base, exponent):
                return self(base) ** self(exponent)
            case "positive" | "zero", (x,):
                return self.comparison(x, ">" if atom.op == "positive" else "==")
            case "apply", (operator, x):
                return self(operator) @ self.vector(x)
            case "trace", cycle:
                return node("trace", add([self._word([*cycle, Ratio.of(1)])]))
            case "sum", (x,) if self(x).kind is Kind.SCALAR:  # both sides of a branch are alike
                return DIMENSION * self(x)
            case "sum", (x,) if all(n % 2 == 0 for _, n in factorise(x)[1]):
                half = self.vector(product(f ** (n // 2) for f, n in factorise(x)[1]))
                return dot(half, half)
            case op, points if op in (*OF_OBJECTIVE, *UNKNOWNS):
                vectors = (
                    self.vector(x) if self(x).op == "name" else as_vector(self(x)) for x in points
                )
                return node(op, *vectors, value=atom.label)
        return node(atom.op, *map(self, atom.args))

    def _word(self, word: Word) -> Term:
        scalars, parts = map(list, zip(*map(self.algebra.split, word[::2]), strict=True))
        factors = []
        for i, operator in enumerate([*word[1::2], None]):
            if operator == self.algebra.ones:  # with the diagonals beside it, an outer product
                factors.append(node("outer", *(as_vector(self(x)) for x in parts[i : i + 2])))
                parts[i + 1] = Ratio.of(1)
                continue
            factors += [] if parts[i] == 1 else [node("diag", self.vector(parts[i]))]
            factors += [] if operator is None else [self(operator)]
        return self.matrix_product(product(scalars), factors)

    def matrix_product(self, scalar: Ratio, matrices: list[Expr]) -> Term:
        first, *others = matrices or [IDENTITY]
        negative, head = self.term(scalar, first)
        return negative, reduce(Expr.__matmul__, others, head)

    def vector(self, value: Ratio) -> Expr:
        """A spelling that is a vector, as diag and @ need, even if the shortest is a scalar."""
        if self(value).kind is Kind.VECTOR:
            return self(value)
        vector = next(v for v, kind in self.rule.state.items() if kind is Kind.VECTOR)
        return self(value) + ZERO * self.rule.before(vector)

    def comparison(self, difference: Ratio, op: str) -> Expr:
        """`difference op 0`, with the negative terms moved across."""
        moved = Ratio.of(0)
        if difference.denominator == 1:
            for part, coefficient in difference.collect(difference.variables).items():
                moved -= part * coefficient * int((coefficient.constant or 0) < 0)
        inner = self.algebra.within(difference)
        written = [side for side in self._written if self.algebra.within(side) <= inner]
        sides = [moved, *(side for side in written if difference + side in self._written)]
        left, right = min(
            ((self(difference + side), self(side)) for side in sides),
            key=lambda pair: self.length(pair[0]) + self.length(pair[1]),
        )
        if left.op == "number" and right.op != "number":
            return node({">": "<", ">=": "<=", "<": ">", "<=": ">="}.get(op, op), right, left)
        return node(op, left, right)


def add(terms: Iterable[Term]) -> Expr:
    result = None
    for negative, magnitude in terms:
        if result is None:
            result = -magnitude if negative else magnitude
        else:
            result = result - magnitude if negative else result + magnitude
    return result or ZERO


def _is_halved(value: Ratio) -> bool:
    return any(coefficient.denominator == 2 for coefficient, _ in value.terms)


def _weight(value: Ratio) -> int:
    return sum(factor.size for factor, _ in factorise(value)[1])


def _height(number: Fraction) -> int:
    return abs(number.numerator) * number.denominator


def _quotient(content: Fraction, above: list[Expr], below: list[Expr], last: Expr | None) -> Expr:
    def order(expr: Expr) -> tuple[object, ...]:
        base = expr.args[0] if expr.op == "^" else expr
        rank = {"name": 1, "smoothness": 2}.get(base.op, 3)
        return (
            expr.kind is Kind.VECTOR,
            rank,
            base.value != "d",
            base.size,
            str(base.value).swapcase(),
        )

    above, below = sorted(above, key=order), sorted(below, key=order)
    is_decimal = content.denominator % 5 == 0 and 10**12 % content.denominator == 0
    top, bottom = (content, 1) if is_decimal else content.as_integer_ratio()
    if top != 1:
        above.insert(0, number(top))
    if bottom != 1:
        below.insert(0, number(bottom))
    if not above:
        above, last = [last or number(1)], None
    result = reduce(Expr.__mul__, above)
    result = result / reduce(Expr.__mul__, below) if below else result
    return result * last if last else result
