"""Lipschitz constants, built up along an expression, and the uniqueness that they give.

Two solutions of y = A x + N(x) differ by inv(A) (N(x') - N(x)), so there is only one if N is small
enough. Lengths are Euclidean. Every rule below holds between any two states at which its stated
limits hold, so those states need not form a convex set.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import permutations

from pbverify.algebra.cases import Case
from pbverify.algebra.limits import Stalled, check_time
from pbverify.algebra.ratio import Ratio, determinant, product, total
from pbverify.algebra.relations import simplify
from pbverify.algebra.signs import NON_ZERO, POSITIVE
from pbverify.rules.expr import (
    OF_OBJECTIVE,
    ONE,
    UNKNOWNS,
    ZERO,
    Expr,
    Kind,
    as_vector,
    dot,
    fold,
    name,
    node,
    nodes,
    norm,
    smoothness,
    substitute,
    with_args,
)
from pbverify.symbolic.continuity import is_continuous, is_defined
from pbverify.symbolic.differentials import differentiate
from pbverify.symbolic.gains import KEPT, Limit, Uniqueness, is_never_below_one, new_bound, supremum
from pbverify.symbolic.linear import System, combine
from pbverify.symbolic.stages import Stage, bottlenecks
from pbverify.symbolic.translation import Translation

_MIXING = ("sum", "@", *OF_OBJECTIVE, *UNKNOWNS)
_MAX_COUPLED = 6
_MAX_TRANSLATED = 60  # a larger part is not searched for a bound or a sign

Constants = tuple[Ratio, ...]  # one for each unknown


def near_linear(translation: Translation, stage: Stage) -> Uniqueness:
    """Raises `Stalled` if the stage is not shown to be a linear map plus a small part."""
    try:
        return _near_linear(Lipschitz(translation, stage.unknowns), stage)
    except _TooLarge:  # a factor such as tanh(x) is bounded, but must be kept smaller still
        return _near_linear(Lipschitz(translation, stage.unknowns, limit_all=True), stage)


class _TooLarge(Stalled):
    pass


def _near_linear(lipschitz: "Lipschitz", stage: Stage) -> Uniqueness:
    algebra, size = lipschitz.algebra, len(stage.unknowns)
    if size > _MAX_COUPLED or size != len(stage.updates):
        raise Stalled("too many variables stay coupled")
    terms = [lipschitz.terms(lipschitz.off_ties(update)) for update in stage.updates]
    linear = [[row.pop(x, Ratio.of(0)) for x in stage.unknowns] for row in terms]
    if not (pivot := simplify(algebra, determinant(linear))):
        raise Stalled("the step is not shown to be near an invertible linear map")
    rests = [lipschitz.of_terms(row) for row in terms]

    def inverse(i: int, j: int) -> Ratio:
        minor = [row[:i] + row[i + 1 :] for n, row in enumerate(linear) if n != j]
        return algebra.abs(determinant(minor) / pivot)

    places = range(size)
    gains = [[total(inverse(i, n) * rests[n][j] for n in places) for j in places] for i in places]
    # The spectral radius of such a matrix is below 1 if the gains of its cycles add up to less.
    cycles = (c for n in places for c in permutations(places, n + 1) if c[0] == min(c))
    gain = total(product(gains[c[n - 1]][j] for n, j in enumerate(c)) for c in cycles)
    if is_never_below_one(algebra, gain := simplify(algebra, gain)):
        raise _TooLarge("the step is not shown to be monotone or near the identity")
    return Uniqueness((gain,), (pivot,), tuple(lipschitz.limits))


class Lipschitz:
    def __init__(
        self, translation: Translation, unknowns: Sequence[Expr], limit_all: bool = False
    ) -> None:
        """With `limit_all`, the states are limited even where a bound holds without that."""
        self.limit_all = limit_all
        self.translation, self.algebra, self.unknowns = translation, translation.algebra, unknowns
        self.limits: list[Limit] = []  # what the constants take for granted
        self.has_pole = False  # whether a limit keeps the states away from a point
        self._moves = dict.fromkeys(unknowns, True)
        self._bounds: dict[tuple[str, Expr], Ratio] = {}
        self._root_of_d = self.algebra.root(self.algebra.d, 2)
        self.of = cache(self._of)

    def moves(self, expr: Expr) -> bool:
        return fold(expr, lambda _, args: any(args), self._moves)

    def _is_coefficient(self, expr: Expr) -> bool:
        rule = self.translation.rule
        names = {part.value for part in nodes(expr) if part.op == "name"}
        return names <= {*rule.hyperparameters, "d", rule.clock} and not rule.reads_state(expr)

    def off_ties(self, expr: Expr) -> Expr:
        """Without the branches taken only on a tie, such as a guard against norm(h) == 0."""

        def change(old: Expr, args: list[Expr]) -> Expr:
            if old.op == "where" and self.moves(old.args[0]) and (usual := _usual(args[0])):
                self.limits += [Limit(KEPT + "{}", (tie,)) for tie in usual[1]]
                taken = args[1 if usual[0] else 2]
                return as_vector(taken) if old.kind is Kind.VECTOR else taken
            return with_args(old, args)

        return fold(expr, change)

    def terms(self, expr: Expr) -> dict[Expr, Ratio]:
        """`expr`, less what is known, as a sum of multiples of parts that are not sums."""
        check_time()
        if not self.moves(expr):
            return {}
        args = [as_vector(arg) if expr.kind is Kind.VECTOR else arg for arg in expr.args]
        scaled: list[tuple[Ratio | int, Expr]]
        match expr.op:
            case "+" | "-":
                scaled = [(1, args[0]), (1 if expr.op == "+" else -1, args[1])]
            case "neg":
                scaled = [(-1, args[0])]
            case "*" | "/" if self._is_scalar_coefficient(expr.args[1]):
                scaled = [(self.translation(expr.args[1]) ** (-1) ** (expr.op == "/"), args[0])]
            case "*" if self._is_scalar_coefficient(expr.args[0]):
                scaled = [(self.translation(expr.args[0]), args[1])]
            case _:
                return {expr: Ratio.of(1)}
        return combine((weight, self.terms(inner)) for weight, inner in scaled)

    def _is_scalar_coefficient(self, expr: Expr) -> bool:
        return expr.kind is Kind.SCALAR and self._is_coefficient(expr)

    def of_terms(self, terms: dict[Expr, Ratio]) -> Constants:
        return self._sum([(self.algebra.abs(weight), part) for part, weight in terms.items()])

    def _sum(self, parts: Sequence[tuple[Ratio, Expr]]) -> Constants:
        rows = [[weight * x for x in self.of(part)] for weight, part in parts if weight]
        return tuple(total(row[i] for row in rows) for i in range(len(self.unknowns)))

    def _of(self, expr: Expr) -> Constants:
        """How far `expr` moves, at most, for each unit that each unknown moves."""
        if expr in self.unknowns or not self.moves(expr):
            return tuple(Ratio.of(int(x is expr)) for x in self.unknowns)
        if list(terms := self.terms(expr)) != [expr]:
            return self.of_terms(terms)
        return self._sum(self._through(expr))

    def _through(self, expr: Expr) -> list[tuple[Ratio, Expr]]:
        """Parts of `expr`, each with how much `expr` can magnify a change in it."""
        args = expr.args
        match expr.op:
            case "fill" | "sum":
                return [(self._root_of_d, args[0])]
            case "grad":
                return [(self._norm(node("hess", args[0])), args[0])]
            case "objective" | "potential" | "potential_grad" | "function":
                what = "the gradient of " * (expr.op == "potential_grad")
                subject = name(f"{what}{expr.value or 'the objective'}")
                return [(self._bound("{} is {}-Lipschitz", subject), arg) for arg in args]
            case "@":
                matrix, vector = args
                turning = self._of_matrix(matrix)
                length = self._largest(norm(vector)) if turning else 0
                return [(self._norm(matrix), vector), *((length * x, at) for x, at in turning)]
        if not self._is_scaling(expr):
            for inner in bottlenecks(expr, self.unknowns)[1:]:
                with suppress(Stalled):
                    if measured := _normed(node("sqrt", inner)):  # a function of a length
                        r = _stand_in(self.translation, Kind.SCALAR)
                        return [(self._slope(substitute(expr, {inner: r * r}), r), measured)]
                    return [(self._slope(expr, inner), inner)]
        if expr.op in ("min", "max") or (expr.op == "where" and not self.moves(args[0])):
            sides = (as_vector(x) if expr.kind is Kind.VECTOR else x for x in args[-2:])
            return [(Ratio.of(1), side) for side in sides]  # each entry follows one of them
        return self._of_product(expr)

    def _norm(self, matrix: Expr) -> Ratio:
        if matrix.op == "hess":
            return self.algebra.symbol(smoothness(), POSITIVE)
        return self._bound("the norm of {} is at most {}", matrix)

    def _of_matrix(self, matrix: Expr) -> list[tuple[Ratio, Expr]]:
        """As `_through`, for the norm of a change in a matrix."""
        if not self.moves(matrix):
            return []
        if matrix.op == "hess":
            return [(self._bound("{} is {}-Lipschitz", name("the Hessian")), matrix.args[0])]
        if matrix.op == "inv":
            self.has_pole = True
            return [(self._norm(matrix) ** 2 * x, at) for x, at in self._of_matrix(matrix.args[0])]
        if matrix.kind is not Kind.MATRIX or list(terms := self.terms(matrix)) == [matrix]:
            raise Stalled("a matrix in the step is not shown to be Lipschitz")
        scaled = ((self.algebra.abs(weight), part) for part, weight in terms.items())
        return [(weight * x, at) for weight, part in scaled for x, at in self._of_matrix(part)]

    def _is_scaling(self, expr: Expr) -> bool:
        """Whether it multiplies or divides by what is known."""
        fixed = [not self.moves(arg) for arg in expr.args]
        return (expr.op == "*" and any(fixed)) or (expr.op == "/" and fixed[1])

    def _of_product(self, expr: Expr) -> list[tuple[Ratio, Expr]]:
        args = expr.args
        # A map of each entry by itself is monotone or folds. Limits would only hide which.
        mixes = any(part.op in _MIXING and self.moves(part) for part in nodes(expr))
        is_alone = not mixes and len(self.unknowns) == 1 and not self.translation.rule.flow
        if is_alone and not self._is_scaling(expr):
            raise Stalled("a factor of the Jacobian has no bound that holds at every state")
        if found := _scaled_direction(expr):  # a direction turns by at most 2 |du|/|u|
            scale, vector = found
            self.has_pole = True
            return [(Ratio.of(1), scale), (2 * self._largest(scale / norm(vector)), vector)]
        if expr.op == "/" and args[0] is ONE:
            self.has_pole = True
            return [(self._largest(expr) ** 2, args[1])]
        if expr.op in ("*", "/"):
            a, b = args[0], args[1] if expr.op == "*" else ONE / args[1]
            return [
                (self._largest(norm(y) if x.kind is not expr.kind else y), x)
                for x, y in ((a, b), (b, a))
                if self.moves(x)
            ]
        if expr.op == "^" and args[1].op == "number" and args[1].value in range(2, 9):
            power = int(args[1].value)
            return [(power * self._largest(args[0]) ** (power - 1), args[0])]
        raise Stalled("a part of the step is not shown to be Lipschitz")

    def _slope(self, expr: Expr, inner: Expr) -> Ratio:
        """The Lipschitz constant of `expr` as an element-wise or a radial function of `inner`."""
        algebra, translation = self.algebra, self.translation
        if inner.kind is not expr.kind:
            raise Stalled("it is not element-wise")
        x = inner if inner in self.unknowns else _stand_in(translation, inner.kind, inner)
        outer = substitute(expr, {inner: x})
        if any(part.op in _MIXING and x in nodes(part) for part in nodes(outer)):
            outer, x = along_a_ray(translation, outer, x)  # which has the same constant
        value, index, system = translation(outer), translation(x).variables[0], System(algebra)
        if not is_continuous(value, Case(algebra, algebra.signs, moving=frozenset([index]))):
            raise Stalled("it may jump")
        (form,) = differentiate(system, [value], {index: system.unknown("x")})
        slope = simplify(algebra, form.get(0, Ratio.of(0)))
        if translation.rule.flow and is_defined(algebra, slope, frozenset([index]), algebra.signs):
            return self._bound("the slope of {} is at most {}", expr)  # as it is near each state
        return supremum(algebra, slope)

    def _largest(self, expr: Expr) -> Ratio:
        """A bound on every entry's magnitude: at all states, or else as a limit on them."""
        factors = list(_factors(expr))
        fixed = [(x, n) for x, n in factors if self._is_scalar_coefficient(x)]
        scale = self.algebra.abs(product(self.translation(x) ** n for x, n in fixed))
        rest = _product([factor for factor in factors if factor not in fixed])
        vector = _normed(rest)
        with suppress(Stalled):
            if rest is ONE or (rest.size <= _MAX_TRANSLATED and not self.limit_all):
                largest = supremum(self.algebra, self.translation(vector or rest))
                return scale * largest * (self._root_of_d if vector else 1)
        size = rest if vector else node("abs", rest)
        return scale * self._bound(KEPT + "{} <= {}", size)

    def _bound(self, words: str, subject: Expr) -> Ratio:
        if (words, subject) not in self._bounds:
            label, self._bounds[words, subject] = new_bound(self.algebra)
            self.limits.append(Limit(words, (subject, label)))
        return self._bounds[words, subject]


def along_a_ray(translation: Translation, expr: Expr, x: Expr) -> tuple[Expr, Expr]:
    """For a map a(norm(x))*x of vectors, the same map of a number, and that number."""
    mixing = {part for part in nodes(expr) if part.op in _MIXING and x in nodes(part)}
    if mixing != {dot(x, x)} or translation.algebra.is_vector(translation(expr / x)):
        raise Stalled("it is not radial")
    r = _stand_in(translation, Kind.SCALAR)
    return substitute(expr, {dot(x, x): r * r, x: r}), r


def _stand_in(translation: Translation, kind: Kind, meaning: Expr | None = None) -> Expr:
    x = name(f"part {len(translation.algebra.atoms)}", kind)
    declare(translation, x, meaning)
    return x


def declare(translation: Translation, x: Expr, meaning: Expr | None) -> None:
    """Make `x` a name for a part of the step, which keeps its sign if that leaves an interval."""
    algebra = translation.algebra
    algebra.changing.update(translation(x).variables)
    if meaning is not None and meaning.size <= _MAX_TRANSLATED:
        signs = algebra.signs(translation(meaning))
        if signs and not signs >= NON_ZERO:
            algebra.learn(translation(x), signs)


def _usual(condition: Expr) -> tuple[bool, list[Expr]] | None:
    """The truth of a scalar test wherever the comparisons listed hold, each of which is a !=."""
    if condition.kind is not Kind.SCALAR:
        return None
    if condition.op in ("min", "max"):
        first, second = map(_usual, condition.args)
        if not first or not second:
            return None
        return (min if condition.op == "min" else max)(first[0], second[0]), first[1] + second[1]
    is_length = condition.op == ">" and _normed(condition.args[0]) and condition.args[1] is ZERO
    if condition.op in ("==", "!=") or is_length:
        return condition.op != "==", [node("!=", *condition.args)]
    return None


def _normed(expr: Expr) -> Expr | None:
    """x, if this is norm(x)."""
    inner = expr
    for op in ("sqrt", "sum", "*"):
        if inner.op != op:
            return None
        inner = inner.args[0]
    return inner if expr is norm(inner) else None


def _factors(expr: Expr, exponent: int = 1) -> Iterator[tuple[Expr, int]]:
    if expr.op in ("*", "/"):
        yield from _factors(expr.args[0], exponent)
        yield from _factors(expr.args[1], exponent if expr.op == "*" else -exponent)
    else:
        yield expr, exponent


def _product(factors: list[tuple[Expr, int]]) -> Expr:
    result = ONE
    for x, exponent in sorted(factors, key=lambda factor: -factor[1]):
        result = result / x if exponent < 0 else x if result is ONE else result * x
    return result


def _scaled_direction(expr: Expr) -> tuple[Expr, Expr] | None:
    """A scalar s and a vector u, if this is s*u/norm(u)."""
    factors = list(_factors(expr))
    vectors = [factor for factor in factors if factor[0].kind is Kind.VECTOR]
    if len(vectors) != 1 or vectors[0][1] < 0 or (norm(vectors[0][0]), -1) not in factors:
        return None
    factors.remove(vectors[0])
    factors.remove((norm(vectors[0][0]), -1))
    return _product(factors), vectors[0][0]
