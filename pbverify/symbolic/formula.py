"""A rule's log|det J|, or a flow's divergence, for every dimension."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from pbverify.algebra.limits import Stalled, Undefined, time_limit
from pbverify.algebra.ratio import Ratio, common_denominator, factorise, product, total
from pbverify.algebra.relations import simplify
from pbverify.algebra.signs import ZERO
from pbverify.rules.domain import requirements
from pbverify.rules.expr import (
    DIMENSION,
    MINUS_INFINITY,
    Expr,
    Kind,
    as_vector,
    fold,
    next_value,
    node,
    nodes,
)
from pbverify.rules.rule import Rule
from pbverify.symbolic.display import Display, Term, add
from pbverify.symbolic.elimination import (
    Chain,
    Loop,
    Reduction,
    Singular,
    chains,
    log_magnitude,
    untangle_sums,
)
from pbverify.symbolic.linear import Equation, System, combine, differentiate
from pbverify.symbolic.matrices import chain_matrix
from pbverify.symbolic.translation import Translation, trace


def log_determinant(rule: Rule) -> Expr | None:
    """The formula, or None where the elimination stalls."""
    try:
        with time_limit():
            return Jacobian(Translation(rule)).formula()
    except Stalled:
        return None


@dataclass
class Jacobian:
    translation: Translation

    @cached_property
    def systems(self) -> list[System]:
        """The Jacobian. For an implicit y = F(x, y): dF/dx, then I - dF/dy, to be divided by."""
        rule = self.translation.rule
        systems = [self._system(list(rule.state), implicit=False)]
        return [*systems, self._system(list(rule.implicit), True)] if rule.implicit else systems

    def _system(self, variables: list[str], implicit: bool) -> System:
        rule, system = self.translation.rule, System(self.translation.algebra)
        seeds = {}
        for v in variables:
            leaf = next_value(v, rule.state[v]) if implicit else rule.before(v)
            label = f"d next({v})" if implicit else f"d {v}"
            seeds[self.translation(leaf).variables[0]] = system.unknown(
                label, leaf.kind is Kind.SCALAR
            )
        forms = differentiate(system, [self.translation(rule.updates[v]) for v in variables], seeds)
        for v, seed, form in zip(variables, seeds.values(), forms, strict=True):
            name = (
                f"d (d{v}/dt)"
                if rule.flow
                else f"the equation of {v}"
                if implicit
                else f"d next({v})"
            )
            row = combine([(1, seed), (-1, form)]) if implicit else form
            system.equations.append(Equation(name, row, rule.state[v] is Kind.SCALAR))
        return system

    @cached_property
    def reductions(self) -> list[Reduction]:
        """One for each system. Raises `Singular` if det J = 0."""
        try:
            divisors = [self.translation.reduce(system) for system in self.systems[1:]]
        except Singular:
            raise Undefined("the implicit equation does not determine the next state") from None
        return [self.translation.reduce(self.systems[0]), *divisors]

    def value(self) -> Ratio:
        """The log-determinant in the algebra, which exists even where no formula can be printed."""
        algebra = self.translation.algebra
        if self.translation.rule.flow:
            system = self.systems[0]
            return total(trace(system, row.form, i) for i, row in enumerate(system.equations))
        first, *divisors = (log_magnitude(algebra, reduction) for reduction in self.reductions)
        return first - total(divisors)

    def formula(self) -> Expr:
        rule = self.translation.rule
        if (condition := guarding_condition(rule)) is None:
            return self._formula()
        # Two short formulas, in place of a long one that blends both sides.
        sides = [
            Jacobian(Translation(on_one_side(rule, condition, side))).formula() for side in (1, 2)
        ]
        if MINUS_INFINITY in sides and sides[0] is not sides[1]:
            return self._formula()
        return sides[0] if sides[0] is sides[1] else node("where", condition, *sides)

    def _formula(self) -> Expr:
        try:
            reductions = [] if self.translation.rule.flow else self.reductions
        except Singular:
            return MINUS_INFINITY
        algebra = self.translation.algebra
        plain = Ratio.of(0) if reductions else self.value()
        display = Display(self.translation)
        if not reductions:  # a norm and its square, say, are separate atoms until here
            plain = min(
                (plain, simplify(algebra, plain)),
                key=lambda value: display.length(add(display.addends(value))),
            )
        determinants: list[Term] = []
        for reduction, sign in zip(reductions, (1, -1), strict=False):
            vector, scalar = (reduction.scale(algebra, scalar) for scalar in (False, True))
            matrices = [display(letter) for letter in reduction.factors]
            for loop in reduction.loops:
                factor, chain = self._best_chain(display, loop, vector)
                absorbed = self._absorbed(display, chain, vector)
                vector, scalar = vector / absorbed, scalar * factor
                matrices.append(chain_matrix(display, chain, absorbed))
            if display.is_guarded(vector):  # its factors make sense only together
                cases = display(vector / display.unguarded_part(vector))
                logs = node("log", node("abs", cases))
                summed = node("sum", logs) if logs.kind is Kind.VECTOR else DIMENSION * logs
                determinants.append((sign < 0, summed))
                vector = display.unguarded_part(vector)
            plain += sign * (self._summed_logs(vector) + algebra.log(scalar))
            for term in (node("logdet", matrix) for matrix in matrices):
                if sign < 0 and (False, term) in determinants:
                    determinants.remove((False, term))
                else:
                    determinants.append((sign < 0, term))
        formula = add([*display.addends(plain), *determinants])
        display.text(formula)  # stalls if it is too long to print
        return formula

    def _best_chain(self, display: Display, loop: Loop, scale: Ratio) -> tuple[Ratio, Chain]:
        """A scalar factor of the loop's determinant, and the rest as one matrix."""
        algebra = self.translation.algebra
        forms = [(Ratio.of(1), loop)]
        if algebra.ones in loop.letters:
            with suppress(Stalled):
                forms.append(untangle_sums(algebra, loop))
        options = [(f, chain) for f, form in forms for chain in islice(chains(algebra, form), 8)]
        if not options:
            raise Stalled(
                "several Hessians feed one another through more than one state vector, so what "
                "remains is a block determinant with no block known to be invertible"
            )

        def cost(option: tuple[Ratio, Chain]) -> tuple[int, int]:
            factor, chain = option
            absorbed = self._absorbed(display, chain, scale)
            gains = [*chain.entries, *sum(chain.links, ()), *(x * absorbed for x in chain.exits)]
            poles = factorise(common_denominator(gains))[1]
            length = display.length(chain_matrix(display, chain, absorbed)) + display.length(
                display(factor)
            )
            return sum(len(algebra.signs(pole) - ZERO) > 1 for pole, _ in poles), length

        return min(options, key=cost)

    def _summed_logs(self, vector: Ratio) -> Ratio:
        algebra = self.translation.algebra
        content, factors = factorise(vector)
        parts = [(Ratio.of(content), 1), *factors]
        return total(n * algebra.sum(algebra.log(factor)) for factor, n in parts)

    def _absorbed(self, display: Display, chain: Chain, scale: Ratio) -> Ratio:
        """The part of the pivots to put back into a loop, so that they cannot leave a pole."""
        poles = dict(factorise(common_denominator(chain.exits))[1])
        content, factors = factorise(scale)
        needed = product(f ** min(n, poles.get(f, 0)) for f, n in factors if n > 0)

        def length(absorbed: Ratio) -> int:
            outside = add(display.addends(self._summed_logs(scale / absorbed)))
            return display.length(chain_matrix(display, chain, absorbed)) + display.length(outside)

        return min((needed, needed * content), key=length)


def guarding_condition(rule: Rule) -> Expr | None:
    """A scalar test of the state that guards a division or a root, as in clipping by the norm."""
    inside: set[Expr] = set()
    branches = [part for part in nodes(*rule.updates.values()) if part.op == "where"]
    for part in branches:
        inside.update(nodes(*part.args))
    for part in branches:
        condition, *sides = part.args
        is_test = condition.kind is Kind.SCALAR and rule.reads_state(condition)
        if part not in inside and is_test and requirements(*sides) and not rule.implicit:
            return condition
    return None


def on_one_side(rule: Rule, condition: Expr, side: int) -> Rule:
    def choose(old: Expr, args: list[Expr]) -> Expr:
        if old.op == "where" and old.args[0] is condition:
            return as_vector(args[side]) if old.kind is Kind.VECTOR else args[side]
        return node(old.op, *args) if args else old

    return replace(rule, updates={v: fold(e, choose) for v, e in rule.updates.items()})
