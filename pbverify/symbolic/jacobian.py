"""A rule's Jacobian as a linear system, and its log-determinant as a value in the algebra."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from pbverify.algebra.limits import Stalled, Undefined
from pbverify.algebra.ratio import Ratio, total
from pbverify.rules.domain import requirements
from pbverify.rules.expr import Expr, Kind, as_vector, fold, next_value, nodes, with_args
from pbverify.rules.rule import Rule
from pbverify.symbolic.differentials import differentiate
from pbverify.symbolic.elimination import Reduction, Singular
from pbverify.symbolic.linear import Equation, System, combine
from pbverify.symbolic.operators import trace
from pbverify.symbolic.stages import has_dependent_output
from pbverify.symbolic.translation import Translation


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

    @property
    def reductions(self) -> list[Reduction]:
        """One for each system. Raises `Singular` if det J = 0."""
        if isinstance(self._eliminated, Stalled):
            raise self._eliminated
        return self._eliminated

    @cached_property
    def _eliminated(self) -> list[Reduction] | Stalled:
        """A failure is kept too, so that its time is not spent again."""
        try:
            try:
                divisors = [self.translation.reduce(system) for system in self.systems[1:]]
            except Singular:
                return Undefined("the implicit equation does not determine the next state")
            return [self.translation.reduce(self.systems[0]), *divisors]
        except Singular as singular:
            return singular
        except Stalled as stall:
            with suppress(Stalled):
                if has_dependent_output(self.translation.rule):
                    return Singular("one of the outputs follows from the others")
            return stall

    @cached_property
    def value(self) -> Ratio:
        """log|det J|, or a flow's divergence."""
        if self.translation.rule.flow:
            system = self.systems[0]
            return total(trace(system, row.form, i) for i, row in enumerate(system.equations))
        reductions = self.reductions
        first, *divisors = map(self.translation.log_magnitude, self.systems, reductions)
        return first - total(divisors)

    @cached_property
    def guard(self) -> Expr | None:
        """A scalar test of the state that guards a division or a root, as in clipping."""
        rule = self.translation.rule
        branches = [part for part in nodes(*rule.updates.values()) if part.op == "where"]
        inside = set(nodes(*(arg for part in branches for arg in part.args)))
        for part in branches:
            condition, *sides = part.args
            is_test = condition.kind is Kind.SCALAR and rule.reads_state(condition)
            if part not in inside and is_test and requirements(*sides) and not rule.implicit:
                return condition
        return None

    @cached_property
    def sides(self) -> list["Jacobian"]:
        """The Jacobians where the guard holds and where it fails, each simpler than their blend."""
        rule, guard = self.translation.rule, self.guard
        assert guard is not None
        updates = ({v: on_side(e, guard, side) for v, e in rule.updates.items()} for side in (0, 1))
        return [self._of(replace(rule, updates=side), opened=False) for side in updates]

    @cached_property
    def opened(self) -> "Jacobian":
        """The same Jacobian, from a translation in which more spellings come out alike."""
        return self._of(self.translation.rule, opened=True)

    def _of(self, rule: Rule, opened: bool) -> "Jacobian":
        return Jacobian(Translation(rule, opened=opened, quadratic=self.translation.quadratic))


def on_side(expr: Expr, condition: Expr, side: int) -> Expr:
    """With the first (0) or the second (1) branch of each `where` on this condition."""

    def choose(old: Expr, args: list[Expr]) -> Expr:
        if old.op == "where" and old.args[0] is condition:
            return as_vector(args[side + 1]) if old.kind is Kind.VECTOR else args[side + 1]
        return with_args(old, args)

    return fold(expr, choose)
