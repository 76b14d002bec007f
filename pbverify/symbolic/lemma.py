"""The determinant lemma, read backwards: log|1 + dot(a, M @ b)| as a log-determinant.

A claim may use the lemma where the derived formula keeps a rank-one term inside `logdet`.
"""

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio
from pbverify.symbolic.linear import Equation, LinearForm, System, combine
from pbverify.symbolic.translation import Translation


def as_loops(translation: Translation, value: Ratio) -> Ratio:
    """`value`, with each logarithm that is linear in a quadratic form of Hessians as a loop."""
    algebra, changes = translation.algebra, {}
    for variable in algebra.having(value.variables, "log"):
        inside = algebra.atoms[variable].args[0]
        if not algebra.is_vector(inside) and _matrix_products(algebra, inside):
            changes[variable] = _log_as_loop(translation, inside)
    return value.substitute(changes)


def _matrix_products(algebra: Algebra, value: Ratio) -> list[int]:
    """The outermost sums and products of `value` that hold a Hessian times a vector."""
    hessians = algebra.having(
        algebra.within(value), "hess", "potential_hess", "third", "jac", "combination"
    )
    return algebra.having(algebra.reaching(value, hessians), "sum", "apply")


def _log_as_loop(translation: Translation, inside: Ratio) -> Ratio:
    algebra = translation.algebra
    system = System(algebra)
    source = system.unknown("the lemma's scalar", scalar=True)

    def times_source(value: Ratio) -> LinearForm:
        parts = value.affine_in(_matrix_products(algebra, value))
        if parts is None:
            raise Stalled("a logarithm in it is not linear in the Hessian")
        pieces = [(slope, through(*algebra.atoms[v].args)) for v, slope in parts[0].items()]
        return combine([*pieces, (parts[1], source)])

    def through(*args: Ratio) -> LinearForm:
        operator, vector = args if len(args) == 2 else (algebra.ones, *args)
        return system.through(operator, times_source(vector))

    system.equations.append(Equation("the lemma", times_source(inside), scalar=True))
    return translation.log_magnitude(system)
