"""The result of the elimination, written as a short formula in the notation."""

from contextlib import suppress
from itertools import islice

from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio, common_denominator, factorise, product, total
from pbverify.algebra.relations import simplify
from pbverify.algebra.signs import ZERO
from pbverify.rules.expr import DIMENSION, MINUS_INFINITY, Expr, Kind, node
from pbverify.symbolic.display import Display, Term, add
from pbverify.symbolic.elimination import FeedbackLoop, Singular
from pbverify.symbolic.jacobian import Jacobian
from pbverify.symbolic.loops import Chain, as_polynomial, blocks, chains, untangle_sums
from pbverify.symbolic.matrices import chain_matrix, polynomial_matrix, schur_complements


def write_formula(jacobian: Jacobian) -> Expr:
    if jacobian.guard is not None:
        first, second = map(write_formula, jacobian.sides)
        if first is second:
            return first
        if MINUS_INFINITY not in (first, second):
            return node("where", jacobian.guard, first, second)
    try:
        if jacobian.translation.rule.flow:
            display, terms = _divergence(jacobian)
        else:
            display, terms = _log_determinant(jacobian)
    except Singular:
        return MINUS_INFINITY
    formula = add(terms)
    display.text(formula)  # stalls if it is too long to print
    return formula


def _divergence(jacobian: Jacobian) -> tuple[Display, list[Term]]:
    value = jacobian.value
    display = Display(jacobian.translation)
    # A norm and its square, say, are separate atoms until here.
    spellings = map(display.addends, (value, simplify(display.algebra, value)))
    return display, min(spellings, key=lambda terms: display.length(add(terms)))


def _log_determinant(jacobian: Jacobian) -> tuple[Display, list[Term]]:
    reductions = jacobian.reductions
    display = Display(jacobian.translation)
    algebra, plain = display.algebra, Ratio.of(0)
    logs: list[Term] = []
    matrices: dict[Expr, int] = {}  # how often the logdet of each counts
    for reduction, sign in zip(reductions, (1, -1), strict=False):
        vector, scalar = (reduction.scale(algebra, scalar) for scalar in (False, True))
        found = [(display(operator), 1) for operator in reduction.factors]
        for loop in reduction.loops:
            if len(loop.operators) > 1 and (polynomial := as_polynomial(algebra, loop)):
                operator, value = polynomial
                for factor, exponent in factorise(value)[1]:
                    if operator.variables[0] in factor.variables:
                        found.append((polynomial_matrix(display, factor, operator), exponent))
                        value /= factor**exponent
                vector *= value
            elif best := _best_chain(display, loop, vector):
                absorbed = _absorbed(display, best[1], vector)
                vector, scalar = vector / absorbed, scalar * best[0]
                found.append((chain_matrix(display, best[1], absorbed), 1))
            else:
                found += [(m, 1) for m in schur_complements(display, blocks(algebra, loop))]
        if display.is_guarded(vector):  # its factors make sense only together
            log = node("log", node("abs", display(vector / display.unguarded_part(vector))))
            summed = node("sum", log) if log.kind is Kind.VECTOR else DIMENSION * log
            logs.append((sign < 0, summed))
            vector = display.unguarded_part(vector)
        plain += sign * (_summed_logs(display, vector) + algebra.log(scalar))
        for matrix, count in found:
            matrices[matrix] = matrices.get(matrix, 0) + sign * count
    logs += [display.term(Ratio.of(n), node("logdet", m)) for m, n in matrices.items() if n]
    return display, [*display.addends(plain), *logs]


def _best_chain(display: Display, loop: FeedbackLoop, scale: Ratio) -> tuple[Ratio, Chain] | None:
    """A scalar factor of the loop's determinant, and the rest as one matrix."""
    algebra = display.algebra
    forms = [(Ratio.of(1), loop)]
    if algebra.ones in loop.operators:
        with suppress(Stalled):
            forms.append(untangle_sums(algebra, loop))
    options = [(f, chain) for f, form in forms for chain in islice(chains(algebra, form), 8)]

    def cost(option: tuple[Ratio, Chain]) -> tuple[int, int]:
        factor, chain = option
        absorbed = _absorbed(display, chain, scale)
        gains = [*chain.entries, *sum(chain.links, ()), *(x * absorbed for x in chain.exits)]
        poles = factorise(common_denominator(gains))[1]
        length = display.length(chain_matrix(display, chain, absorbed)) + display.length(
            display(factor)
        )
        return sum(len(algebra.signs(pole) - ZERO) > 1 for pole, _ in poles), length

    return min(options, key=cost, default=None)


def _summed_logs(display: Display, vector: Ratio) -> Ratio:
    algebra = display.algebra
    content, factors = factorise(vector)
    parts = [(Ratio.of(content), 1), *factors]
    return total(n * algebra.sum(algebra.log(factor)) for factor, n in parts)


def _absorbed(display: Display, chain: Chain, scale: Ratio) -> Ratio:
    """The part of the pivots to put back into a loop, so that they cannot leave a pole."""
    poles = dict(factorise(common_denominator(chain.exits))[1])
    content, factors = factorise(scale)
    needed = product(f ** min(n, poles.get(f, 0)) for f, n in factors if n > 0)

    def length(absorbed: Ratio) -> int:
        outside = add(display.addends(_summed_logs(display, scale / absorbed)))
        return display.length(chain_matrix(display, chain, absorbed)) + display.length(outside)

    return min((needed, needed * content), key=length)
