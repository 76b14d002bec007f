"""A log-determinant as a series in the step size.

A loop gives log det(I - M) = -sum_j trace(M^j)/j, and element-wise coefficients give Taylor series.
A gradient or a Hessian stays at its own point even if that moves with eta: it is bounded, so the
remainder keeps its order, and no third derivative is needed.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product as choices
from math import factorial, inf

from pbverify.algebra.atoms import ELEMENTWISE, JUMPS, KINKS, TABULATED, Algebra, Atom, switch_of
from pbverify.algebra.limits import Stalled, Undefined
from pbverify.algebra.ratio import Ratio, factorise, total
from pbverify.algebra.relations import simplify
from pbverify.rules.expr import Expr, Kind, name, node
from pbverify.rules.functions import FUNCTIONS
from pbverify.symbolic.differentials import differentiate
from pbverify.symbolic.display import Display, add
from pbverify.symbolic.jacobian import Jacobian
from pbverify.symbolic.linear import System
from pbverify.symbolic.operators import trace_of_word

_Series = dict[int, Ratio]  # the coefficient of each power of eta
_Path = tuple[Ratio, ...]  # operators and diagonals in turn


def expand(jacobian: Jacobian, order: int) -> Expr:
    if "eta" not in jacobian.translation.rule.hyperparameters:
        raise Stalled("the rule has no hyperparameter eta")
    if jacobian.guard is not None:
        first, second = (expand(side, order) for side in jacobian.sides)
        return first if first is second else node("where", jacobian.guard, first, second)
    value, translation = jacobian.value, jacobian.translation.copy()
    algebra = translation.algebra
    expansion = _TaylorSeries(algebra, translation(name("eta")))
    if algebra.having(value.variables, "logdet"):
        raise Stalled("the formula has the logdet of a Hessian or a matrix by itself")
    loops = algebra.having(value.variables, "loop")
    # Such as log(eta), which has no series and is kept whole.
    singular = [v for v in algebra.having(value.variables, "log") if expansion.is_singular(v)]
    slopes, rest = value.affine_in([*loops, *singular]) or ({}, value)
    terms: _Series = defaultdict(lambda: Ratio.of(0), expansion.taylor(rest, order))
    terms[0] += total(slopes[v] * Ratio.variable(v) for v in singular)
    for v in loops:
        for power, term in expansion.of_loop(algebra.atoms[v], order):
            terms[power] += slopes[v] * term
    display = Display(translation)
    parts = (simplify(algebra, terms[n]) * expansion.eta**n for n in sorted(terms))
    result = add(term for part in parts for term in display.addends(part))
    display.text(result)  # stalls if it is too long to print
    return result


class _TaylorSeries:
    def __init__(self, algebra: Algebra, eta: Ratio) -> None:
        self.algebra, self.eta, self.index = algebra, eta, eta.variables[0]

    def _at_zero(self, value: Ratio) -> Ratio:
        def change(variable: int, args: list[Ratio]) -> Ratio | None:
            is_power = self.algebra.atoms[variable].op == "power"
            if is_power and not args[0] and not self.algebra.signs.is_positive(args[1]):
                raise Undefined("a power of eta may be negative")
            return Ratio.of(0) if variable == self.index else None

        return self.algebra.rewrite(value, change)

    def is_singular(self, variable: int) -> bool:
        try:
            self._at_zero(Ratio.variable(variable))
        except Undefined:
            return True
        return False

    def _is_analytic(self, atom: Atom) -> bool:
        """Whether the function is smooth at the value that its arguments have at eta = 0."""
        if atom.op not in (*ELEMENTWISE, "sum", "symbol"):
            return False
        if atom.op in (*JUMPS, *KINKS):
            return bool(self._at_zero(switch_of(atom)))
        if atom.op in FUNCTIONS and (switch := FUNCTIONS[atom.op].switch):
            return bool(self._at_zero(self.algebra.evaluate(switch, atom.args[0])))
        return atom.op not in ("root", "power") or bool(self._at_zero(atom.args[0]))

    def _divisors(self, value: Ratio) -> Iterator[Ratio]:
        """The parts at whose zeros the value may be unbounded."""
        atoms = [self.algebra.atoms[v] for v in self.algebra.within(value)]
        parts = [arg for atom in atoms if atom.op in ELEMENTWISE for arg in atom.args]
        for part in (value, *parts):
            if self.index in self.algebra.within(part):
                yield from (factor for factor, power in factorise(part)[1] if power < 0)
        for atom in atoms:
            if atom.op in FUNCTIONS and not FUNCTIONS[atom.op].domain.closed:
                yield from (side for side, _ in self.algebra.requirements(atom.op, atom.args[0]))

    def _may_hide_zero(self, value: Ratio) -> bool:
        """The algebra does not see that sin(pi) is 0, and k or max(a - 1, 0) often is."""
        atoms = (self.algebra.atoms[v] for v in self.algebra.within(value))
        doubtful = (*TABULATED, *JUMPS, "min", "max")
        is_doubtful = any(atom.op in doubtful or atom.label is name("k") for atom in atoms)
        return not value or (is_doubtful and not self.algebra.signs.is_non_zero(value))

    def _check_bounded(self, value: Ratio) -> None:
        self._at_zero(value)
        for divisor in self._divisors(value):
            moves = self.index in self.algebra.within(divisor)
            if moves and self._may_hide_zero(self._at_zero(divisor)):
                raise Stalled("a divisor in the formula may vanish as eta goes to 0")

    def _evident_power(self, value: Ratio) -> float:
        return dict(factorise(value)[1]).get(self.eta, 0) if value else inf

    def lowest_power(self, value: Ratio) -> float:
        """An n for which the value is O(eta^n). A factor such as 1 - exp(-eta) counts too."""
        evident = self._evident_power(value)
        return evident if evident >= 1 else min(self.taylor(value, 0), default=1)

    def taylor(self, value: Ratio, order: int) -> _Series:
        """Up to eta^order. The coefficients may hold eta too, inside atoms that stay bounded."""
        if not value:
            return {}
        algebra, lowest = self.algebra, self._evident_power(value)
        value /= self.eta ** int(lowest)
        try:
            self._check_bounded(value)  # first, since a divisor such as tanh(eta) lowers the power
            if lowest > order:
                return {}
            held, whole = {}, {}
            for v in algebra.within(value):
                atom = Ratio.variable(v)
                if self.index in algebra.within(atom) and not self._is_analytic(algebra.atoms[v]):
                    kind = Kind.VECTOR if algebra.is_vector(atom) else Kind.SCALAR
                    held[v] = algebra.symbol(name(f"atom {v}", kind), algebra.signs(atom))
                    whole[held[v].variables[0]] = atom
            value, series = algebra.replace(value, held), {}
            for n in range(order - int(lowest) + 1):
                value = self._derivative(value) if n else value
                series[n + int(lowest)] = algebra.replace(self._at_zero(value), whole) / factorial(
                    n
                )
        except Undefined:
            raise Stalled("a part of the formula is not bounded as eta goes to 0") from None
        return {n: coefficient for n, coefficient in series.items() if coefficient}

    def _derivative(self, value: Ratio) -> Ratio:
        system = System(self.algebra)
        (form,) = differentiate(system, [value], {self.index: system.unknown("eta", scalar=True)})
        rates = {0: Ratio.of(1)}
        for aux in system.auxiliaries:
            operand = total(weight * rates[u] for u, weight in aux.form.items())
            rates[aux.unknown] = self.algebra.apply(aux.operator, operand)
        return total(weight * rates[u] for u, weight in form.items())

    def of_loop(self, loop: Atom, order: int) -> Iterator[tuple[int, Ratio]]:
        """Powers of eta with their terms: one for each closed walk among the loop's operators."""
        size = loop.label
        operators, places = loop.args[:size], range(size)
        for operator in operators:
            if self.is_singular(operator.variables[0]):
                raise Stalled("a matrix in the formula has no limit as eta goes to 0")
        gains = dict(zip(choices(places, places), loop.args[size:], strict=True))
        least = {edge: self.lowest_power(gain) for edge, gain in gains.items()}  # along any walk
        for middle, i, j in choices(places, places, places):
            least[i, j] = min(least[i, j], least[i, middle] + least[middle, j])
        if any(least[i, i] < 1 for i in places):
            raise Stalled("a logdet in the formula does not vanish at eta = 0")
        series = {
            (i, j): self.taylor(gain, int(order - (least[j, i] if i != j else 0)))
            for (i, j), gain in gains.items()
        }
        for start in places:
            walks: dict[tuple[int, int, _Path], Ratio] = {(start, 0, ()): Ratio.of(1)}
            while walks:
                longer: dict[tuple[int, int, _Path], Ratio] = defaultdict(lambda: Ratio.of(0))
                for ((i, power, path), weight), j in choices(walks.items(), places):
                    for more, gain in series[i, j].items():
                        if power + more + (least[j, start] if j != start else 0) <= order:
                            scalar, vector = self.algebra.split(gain)
                            longer[j, power + more, (*path, operators[i], vector)] += (
                                weight * scalar
                            )
                walks = {walk: weight for walk, weight in longer.items() if weight}
                for (end, power, path), weight in walks.items():
                    if end == start:
                        yield power, -weight * self._trace(path) / (len(path) // 2)

    def _trace(self, path: _Path) -> Ratio:
        """From the same rotation of every product, so that equal traces add up."""
        cycle = [path[-1], *path[:-1]]
        turns = (cycle[i:] + cycle[:i] for i in range(0, len(cycle), 2))
        first = min(turns, key=lambda turn: [part.key for part in turn])
        return trace_of_word(self.algebra, [*first, Ratio.of(1)])
