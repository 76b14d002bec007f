"""Two states with one image, on the objective h^2/2 in one dimension, at every small step size.

Candidates come from the places where the rule switches. Each is then checked exactly, with the
hyperparameters left as symbols.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, combinations, islice

from pbverify.algebra.atoms import JUMPS, KINKS, STAIRS, Algebra, switch_of
from pbverify.algebra.cases import Case
from pbverify.algebra.limits import Stalled, Undefined
from pbverify.algebra.ratio import Ratio, factorise
from pbverify.algebra.relations import lowered
from pbverify.algebra.signs import POSITIVE, SIGNS_OF, Fact, Signs, SignSet
from pbverify.rules.domain import requirements
from pbverify.rules.expr import DIMENSION, Kind, name, names_in
from pbverify.rules.rule import Rule
from pbverify.symbolic.continuity import is_defined
from pbverify.symbolic.display import Display
from pbverify.symbolic.translation import Translation
from pbverify.symbolic.uniform import UniformPoint

_MAX_CANDIDATES = 60

State = dict[int, Ratio]


@dataclass(frozen=True)
class FoldedPair:
    first: str
    second: str
    image: str
    step_size: str | None
    dimension: int


def find_fold(rule: Rule) -> FoldedPair | None:
    # A fold for functions or masks of our choosing would say nothing of the user's.
    if rule.implicit or rule.functions or rule.potentials or (rule.origin and rule.origin.bindings):
        return None
    for step_size in _step_sizes(rule):
        with suppress(Stalled):
            if fold := _Line(rule, step_size).fold():
                return fold
    return None


def _step_sizes(rule: Rule) -> list[str | None]:
    """`eta`; without it, the hyperparameters at whose zero the weights do not move."""
    if "eta" in rule.hyperparameters:
        return ["eta"]
    translation, weights = Translation(rule), rule.weights or next(iter(rule.state))
    move = translation(rule.updates[weights]) - translation(rule.before(weights))
    factors = [factor for factor, exponent in factorise(move)[1] if exponent > 0]
    return [None, *(h for h in rule.hyperparameters if translation(name(h)) in factors)]


class _Line:
    def __init__(self, rule: Rule, step_size: str | None) -> None:
        self.rule, self.step_size = rule, step_size
        varying = {*rule.state, *rule.vectors, *rule.noises, step_size, "d"}
        self.checked = [a for a in rule.assumptions if varying & {*names_in(a)}]
        self.translation = Translation(rule, [a for a in rule.assumptions if a not in self.checked])
        self.algebra = algebra = self.translation.algebra
        self.unknowns = list(self.translation.state.values())
        self.constants = {name(h): self.translation(name(h)) for h in (*rule.hyperparameters, "k")}
        self.dimension = (rule.origin and rule.origin.dimension) or 1
        self.constants[DIMENSION] = Ratio.of(self.dimension)
        for vector in (name(text, Kind.VECTOR) for text in (*rule.vectors, *rule.noises)):
            self.constants[vector] = algebra.symbol(name(vector.value))
        for matrix in rule.matrices:
            self.constants[name(matrix, Kind.MATRIX)] = algebra.symbol(name(matrix), POSITIVE)
        for needed in requirements(*rule.updates.values()):  # or else there is no step at all
            if (
                needed.op == "!="
                and not varying & {*names_in(needed)}
                and not rule.reads_state(needed)
            ):
                algebra.signs = algebra.signs.given(self.translation.fact(needed))
        if step_size is not None:
            small = self.constants[name(step_size)].variables[0]
            algebra.signs = _SignsNearZero(algebra, small)

    def point(self, state: State, strict: bool) -> UniformPoint:
        leaves = {self.rule.before(v): state[i] for v, i in self.translation.state.items()}
        return UniformPoint(self.algebra, self.constants | leaves, Ratio.of(1), Ratio.of(0), strict)

    def image(self, state: State) -> list[Ratio]:
        algebra = self.algebra
        # A state such as 1/(eta*k) is missing at k = 0, and there the step may well be injective.
        if not all(
            is_defined(algebra, x, algebra.within(x), algebra.signs) for x in state.values()
        ):
            raise Undefined("the state may not exist")
        point = self.point(state, strict=True)
        for assumption in self.checked:
            left, right = map(point, assumption.args)
            if not algebra.signs(left - right) <= SIGNS_OF[assumption.op]:
                raise Undefined("an assumption may fail")
        return [lowered(algebra, point(update)) for update in self.rule.updates.values()]

    def fold(self) -> FoldedPair | None:
        seen: dict[tuple[Ratio, ...], list[State]] = {}
        rounds = (islice(self.candidates(moving), _MAX_CANDIDATES) for moving in (False, True))
        for state in chain.from_iterable(rounds):
            with suppress(Undefined):
                image = tuple(self.image(state))
                for other in seen.get(image, []):
                    if any(self.algebra.signs.is_non_zero(state[i] - other[i]) for i in state):
                        order = [self.translation.state[v] for v in self.rule.state]
                        first, second = (self.text([s[i] for i in order]) for s in (other, state))
                        return FoldedPair(
                            first, second, self.text(image), self.step_size, self.dimension
                        )
                seen.setdefault(image, []).append(state)
        return None

    def text(self, values: Sequence[Ratio]) -> str:
        display = Display(self.translation)
        texts = ", ".join(map(display.text, values))
        return texts if len(values) == 1 else f"({texts})"

    def candidates(self, moving: bool) -> Iterator[State]:
        """Near rest; or, since a jump can close there, near the state whose entries are all 1."""
        algebra = self.algebra
        symbols = {i: Ratio.variable(i) for i in self.unknowns}
        step = list(map(self.point(symbols, strict=False), self.rule.updates.values()))
        bounded = {*names_in(*self.checked)}
        rest = {i: Ratio.of(int(moving or v in bounded)) for v, i in self.translation.state.items()}
        branches = algebra.having(algebra.within(*step), *JUMPS, *KINKS)
        switches = tuple(switch_of(algebra.atoms[v]) for v in branches)
        whole = Case(algebra, algebra.signs, avoided=switches, moving=frozenset(self.unknowns))
        cells = list(whole.leaves(step))
        if moving and len(cells) == 1:
            return

        def solve(equations: list[Ratio], others: State = rest) -> State | None:
            solution = algebra.solve(equations, self.unknowns)
            if solution is None:
                return None
            return {i: algebra.replace(solution.get(i, symbols[i]), others) for i in symbols}

        def alone(gaps: list[Ratio], corner: State) -> Iterator[State | None]:
            """Each variable solved for from its own equation, with the others at the corner."""
            for v, gap in zip(self.rule.updates, gaps, strict=True):
                held = {i: x for i, x in corner.items() if i != self.translation.state[v]}
                yield solve([algebra.replace(gap, held)], corner)

        # Across a jump, aim at the middle of the gap: if the sides overlap, both can reach it.
        corners = [rest]
        for (case, one), (other_case, other) in combinations(cells, 2):
            facts = [set(c.signs.facts) for c in (case, other_case)]
            boundaries = {f for f, _ in facts[0] - facts[1]} & {f for f, _ in facts[1] - facts[0]}
            with suppress(Undefined):
                if len(boundaries) == 1 and (corner := solve(list(boundaries))):
                    corners += [corner] if corner not in corners else []
                    middle = [
                        algebra.replace((a + b) / 2, corner)
                        for a, b in zip(one, other, strict=True)
                    ]
                    for side in (one, other):
                        gaps = [a - b for a, b in zip(side, middle, strict=True)]
                        yield from filter(None, alone(gaps, corner) if moving else ())
                        yield from filter(None, [solve(gaps)])
        # Flat pieces and reflections show up among plain points around each switch.
        for corner in corners:
            for i in self.unknowns:
                shifts = (1, -1, 2, -2, corner[i] * Fraction(-1, 2), corner[i] * Fraction(-3, 4))
                yield from ({**corner, i: corner[i] + shift} for shift in shifts)
        # A smooth fold, as in v - eta*v^3, takes several points of an axis to zero.
        for _, side in cells:
            for v, value in zip(self.rule.updates, side, strict=True):
                with suppress(Undefined):
                    i = self.translation.state[v]
                    along = algebra.replace(value, {j: x for j, x in rest.items() if j != i})
                    yield from ({**rest, i: zero} for zero in _zeros(algebra, along, i))


def _zeros(algebra: Algebra, value: Ratio, variable: int) -> Iterator[Ratio]:
    """The real zeros of the factors that are linear in a variable, or in its square."""
    x = Ratio.variable(variable)
    for factor, _ in factorise(value.numerator)[1]:
        parts = factor.collect([variable])
        if algebra.reaching(factor, [variable]) != [variable] or len(parts) != 2:
            continue
        for degree in (1, 2) if Ratio.of(1) in parts else ():
            if x**degree in parts:
                power = -parts[Ratio.of(1)] / parts[x**degree]
                if degree == 1:
                    yield power
                elif algebra.signs.is_positive(power):
                    yield from (sign * algebra.root(power, 2) for sign in (1, -1))


class _SignsNearZero(Signs):
    """Signs for all small enough positive values of one symbol, from the limit at zero."""

    def __init__(self, algebra: Algebra, small: int, facts: Sequence[Fact] | None = None) -> None:
        super().__init__(algebra.signs.about, algebra.signs.facts if facts is None else facts)
        self.algebra, self.small = algebra, small

    def given(self, *facts: Fact) -> Signs:
        return _SignsNearZero(self.algebra, self.small, (*self.facts, *facts))

    def _find(self, factor: Ratio) -> SignSet:
        signs = super()._find(factor)
        is_constant = not self.algebra.reaching(factor, self.algebra.changing)
        if len(signs) > 1 and is_constant and self.small in self.algebra.within(factor):
            with suppress(Undefined):
                if self._is_continuous_at_zero(factor):
                    limit = self(self.algebra.replace(factor, {self.small: Ratio.of(0)}))
                    return limit if 0 not in limit else signs
        return signs

    def _is_continuous_at_zero(self, factor: Ratio) -> bool:
        """Given that it is defined there."""
        inner = (
            v
            for v in self.algebra.within(factor)
            if self.small in self.algebra.within(Ratio.variable(v))
        )
        return not self.algebra.having(inner, *JUMPS, *STAIRS, "power")
