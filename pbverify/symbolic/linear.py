"""Linear systems whose determinant is that of a Jacobian or of a matrix in a formula.

Whatever does not commute is kept out of the coefficients. Each use of an *operator* (a Hessian,
a declared matrix, an unknown function's Jacobian, or a sum over coordinates) gets an *auxiliary*
unknown u, equal to that operator times a linear form in earlier unknowns.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio

MAX_AUXILIARIES = 48

LinearForm = dict[int, Ratio]  # each unknown's coefficient, which acts element-wise
_Key = TypeVar("_Key")


def combine(parts: Iterable[tuple[Ratio | int, dict[_Key, Ratio]]]) -> dict[_Key, Ratio]:
    result: dict[_Key, Ratio] = {}
    for weight, form in parts:
        for unknown, coefficient in form.items():
            result[unknown] = coefficient * weight + result.get(unknown, 0)
    return {unknown: coefficient for unknown, coefficient in result.items() if coefficient}


@dataclass(frozen=True)
class Auxiliary:
    """unknown = operator @ form."""

    operator: Ratio
    unknown: int
    form: LinearForm


@dataclass(frozen=True)
class Equation:
    name: str
    form: LinearForm
    scalar: bool = False


@dataclass
class System:
    algebra: Algebra
    names: list[str] = field(default_factory=list)  # of the unknowns
    scalars: set[int] = field(default_factory=set)
    auxiliaries: list[Auxiliary] = field(default_factory=list)
    equations: list[Equation] = field(default_factory=list)

    def unknown(self, name: str, scalar: bool = False) -> LinearForm:
        if scalar:
            self.scalars.add(len(self.names))
        self.names.append(name)
        return {len(self.names) - 1: Ratio.of(1)}

    @property
    def forms(self) -> list[LinearForm]:
        return [equation.form for equation in self.equations] + [
            aux.form for aux in self.auxiliaries
        ]

    def through(self, operator: Ratio, form: LinearForm) -> LinearForm:
        """`operator` times `form`."""
        for aux in self.auxiliaries:  # inv(H) @ H cancels
            weight = form.get(aux.unknown)
            cancels = weight and self.algebra.are_inverses(operator, aux.operator)
            if weight and cancels and not self.algebra.is_vector(weight):
                rest = {u: x for u, x in form.items() if u != aux.unknown}
                return combine([(weight, aux.form), (1, self.through(operator, rest))])
        if not form:
            return {}
        for aux in self.auxiliaries:
            if (aux.operator, aux.form) == (operator, form):
                return {aux.unknown: Ratio.of(1)}
        if len(self.auxiliaries) == MAX_AUXILIARIES:
            raise Stalled(
                f"there are more than {MAX_AUXILIARIES} gradients, sums and matrix products"
            )
        result = self.unknown(f"u{len(self.auxiliaries) + 1}", scalar=operator == self.algebra.ones)
        self.auxiliaries.append(Auxiliary(operator, min(result), form))
        return result


def with_products_opened(system: System) -> System:
    """The same determinant, with outer(a, M @ b) as outer(a, b) @ M, and likewise on the left.

    Only unknowns that feed nothing back are added, and each rewriting is an identity: for a scalar
    u, (M @ x)*u = M @ (x*u); and sum((M @ x)*y) = sum(x*(transpose(M) @ y)).
    """
    algebra, result = system.algebra, System(system.algebra)
    outputs = {aux.unknown for aux in system.auxiliaries}
    renamed = {
        u: result.unknown(label, u in system.scalars)
        for u, label in enumerate(system.names)
        if u not in outputs
    }

    def times(weight: Ratio, form: LinearForm, scalar: bool, summed: bool) -> LinearForm:
        products = [
            v
            for v in algebra.having(weight.variables, "apply")
            if v not in weight.denominator.variables
        ]
        if not products or not (scalar or summed):
            return combine([(weight, form)])
        operator, vector = algebra.atoms[products[0]].args
        without = weight.substitute({products[0]: Ratio.of(0)})
        rest = (weight - without) / Ratio.variable(products[0])
        if scalar:
            inner = result.through(operator, times(vector, form, True, False))
            opened = times(rest, inner, False, summed)
        else:
            inner = result.through(algebra.transposed(operator), combine([(rest, form)]))
            opened = times(vector, inner, False, True)
        return combine([(1, opened), (1, times(without, form, scalar, summed))])

    def rewritten(form: LinearForm, summed: bool) -> LinearForm:
        return combine(
            (1, times(weight, renamed[u], u in system.scalars, summed))
            for u, weight in form.items()
        )

    for aux in system.auxiliaries:  # each reads only earlier ones
        form = rewritten(aux.form, aux.operator == algebra.ones)
        renamed[aux.unknown] = result.through(aux.operator, form)
    result.equations = [replace(e, form=rewritten(e.form, False)) for e in system.equations]
    return result
