"""One step's charge Q for lost volume: any Q with E exp(-Q) <= |det J| keeps the bound valid.

A charge is NaN where what its route needs does not hold. docs/theory.md has the proofs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from pbverify.numeric import anderson, narrow
from pbverify.numeric.evaluate import (
    Evaluator,
    Operator,
    largest,
    map_columns,
    smoothness_key,
    transposed_product,
)
from pbverify.numeric.probes import draw_probe
from pbverify.numeric.rounding import UNIT, error_of
from pbverify.numeric.terms import Affine, Determinant, Terms
from pbverify.rules.expr import Kind, as_vector, name, smoothness

Route = Literal["exact", "trace", "product", "solve"]
# (point, weight, matrix) -> tr(diag(weight) R'HR), for a positive semi-definite Hessian H and the
# root R of the matrix with that name, if any.
HessianTrace = Callable[[Array, Array, str | None], Array]
# (point, constant, coefficient) -> log|det(diag(constant) + diag(coefficient) H)|
LogDeterminant = Callable[[Array, Array, Array], Array]

ASSUMED_INVERSE_NORM = 1e3  # stands for |J^-1| in the price of an inexact solve
_RESIDUAL_NATS = 0.02  # a solve goes on until its residual costs less than this
_RESIDUAL_SHARE = 1e-6  # and less than this share of the probe's squared length
_WORST_RESIDUAL_SHARE = 1e-4  # beyond this it has failed
_LEAST_PIVOT = 1e-12  # relative to the entries that it is the difference of


@dataclass(frozen=True)
class Site:
    """What is known at one step."""

    value: Evaluator
    roots: Mapping[str, Array]  # R with P = RR', for the declared matrices that have one
    hessian_trace: HessianTrace | None
    key: Array
    log_determinant: LogDeterminant | None = None
    factored: narrow.Factored | None = None


def formula_charge(route: Route, terms: Terms, site: Site) -> Array:
    charge = -site.value(terms.scalar)
    for index, term in enumerate(terms.determinants):
        key, affine = jax.random.fold_in(site.key, index), term.affine
        solved = route == "solve" and term.sign > 0
        if solved and site.factored and affine and affine.symmetric and not affine.preconditioner:
            charge += _narrow_charge(affine, site.factored, site.value, key)
        else:
            charge += determinant_charge(route, term, site, draw_probe(key, site.value.dimension))
    return charge


def jacobian_charge(route: Route, jacobian: Operator, size: int, key: Array) -> Array:
    """For a rule with no formula: the same routes on the Jacobian of the whole state."""
    if route == "exact":
        return -log_determinant(map_columns(jacobian, jnp.eye(size)))
    return solve_charge(jacobian, draw_probe(key, size), symmetric=False)


def determinant_charge(route: Route, term: Determinant, site: Site, probe: Array) -> Array:
    value = site.value
    if route == "exact":
        return -term.sign * _log_determinant(term, site)
    # The probes are tight only near the identity, so the Hessian-free part is taken out exactly.
    diagonal = jnp.broadcast_to(value(term.diagonal) if term.diagonal else 1.0, probe.shape)
    charge = -term.sign * jnp.sum(jnp.log(abs(diagonal)))
    if route == "trace":
        assert term.affine is not None
        return charge + _trace_charge(term.sign, term.affine, site)
    if term.affine:
        curved = _curved_part(term.affine, site)
        if route == "product" and term.sign > 0:
            top = jnp.maximum(weight_of(term.affine, value) * _smoothness(term.affine, value), 0)
            return charge + product_charge(curved, top, probe)

    def scaled(vector: Array) -> Array:
        if term.affine:
            return vector - curved(vector)
        return value.operator(term.matrix)(vector) / diagonal

    if term.sign < 0:  # the matrix is J^-1 itself, as in an implicit step
        return charge + stretch_charge(scaled(probe), probe)
    affine = term.affine
    symmetric = bool(affine and affine.symmetric and affine.preconditioner in (None, *site.roots))
    return charge + solve_charge(scaled, probe, symmetric)


def _narrow_charge(
    affine: Affine, factored: narrow.Factored, value: Evaluator, key: Array
) -> Array:
    """The solve route for a*I + b*H, in the span of the batch. Outside it, H is 0."""
    hessian, size = narrow.hessian(factored, value.point(affine.hessian.args[0]))
    weight = weight_of(affine, value)
    solved = solve_charge(lambda u: u - weight * hessian(u), draw_probe(key, size), symmetric=True)
    return solved - value.dimension * jnp.log(abs(value(affine.constant)))


def _log_determinant(term: Determinant, site: Site) -> Array:
    affine, value = term.affine, site.value
    if site.log_determinant and affine and not affine.preconditioner:
        point = value.point(affine.hessian.args[0])
        return site.log_determinant(point, value(affine.constant), value(affine.coefficient))
    return log_determinant(value(term.matrix))


def log_determinant(matrix: Array) -> Array:
    """log|det|, or NaN where elimination has left a pivot that is mostly rounding."""
    # LAPACK wants columns, so the transpose saves a copy.
    upper = abs(jnp.triu(jax.lax.linalg.lu(matrix.T)[0]))
    return sum_of_log_pivots(jnp.diag(upper), jnp.sum(upper, axis=0))


def sum_of_log_pivots(pivots: Array, sizes: Array) -> Array:
    """`sizes` are those of the numbers that cancelled in each pivot."""
    return jnp.sum(jnp.log(jnp.where(pivots >= _LEAST_PIVOT * sizes, pivots, jnp.nan)))


def rounding_error(terms: Terms, value: Evaluator) -> Array:
    """In nats, a bound on that of the formula's scalar terms and its determinants' diagonals."""
    error = error_of(terms.scalar, value)
    for term in terms.determinants:
        if term.diagonal:
            size = abs(value(as_vector(term.diagonal)))
            # Where the diagonal is 0 the exact route rests on the Hessian, and the others fail.
            error += jnp.sum(jnp.where(size == 0, 0, error_of(term.diagonal, value) / size))
    return UNIT * error


def contracts(terms: Terms, value: Evaluator) -> Array | bool:
    """Whether a convex objective's Hessian is sure to shrink every direction, or leave it be."""
    sure: Array | bool = True
    for term in terms.determinants:
        affine = term.affine
        if affine is None or smoothness_key(affine.preconditioner) not in value.names:
            return False
        top = weight_of(affine, value) * _smoothness(affine, value)
        sure &= jnp.all((top >= 0) & (top <= 2) if term.sign > 0 else top <= 0)
    return sure


def stretch_charge(solution: Array, probe: Array) -> Array:
    """(|u|^2 - |z|^2)/2 for u = J^-1 z, written so that nothing large cancels."""
    return (solution - probe) @ (solution + probe) / 2


def solve_charge(matrix: Operator, probe: Array, symmetric: bool) -> Array:
    def price(solution: Array, residual: Array) -> Array:
        return residual_price(solution, residual, probe, symmetric)

    budget = jnp.minimum(_RESIDUAL_NATS, _RESIDUAL_SHARE * (probe @ probe))
    solution, residual = anderson.solve(
        lambda u: matrix(u) - probe, probe, lambda u, r: price(u, r) / budget
    )
    extra, length = price(solution, residual), jnp.linalg.norm(probe)
    # A solution this long would itself refute the assumed norm.
    plausible = jnp.linalg.norm(solution) <= ASSUMED_INVERSE_NORM * length
    solved = plausible & (extra <= _WORST_RESIDUAL_SHARE * length**2)
    return jnp.where(solved, stretch_charge(solution, probe) + extra, jnp.nan)


def residual_price(solution: Array, residual: Array, probe: Array, symmetric: bool) -> Array:
    """At least (|u - e|^2 - |u|^2)/2, where e = J^-1 r is the error of u, and r = Ju - z."""
    error = ASSUMED_INVERSE_NORM * jnp.linalg.norm(residual)
    if not symmetric:
        return error * (jnp.linalg.norm(solution) + error / 2)
    # Here u'e = u'r + (u - Ju)'e, and u - Ju is far shorter than u.
    moved = jnp.linalg.norm(solution - probe - residual)
    return abs(solution @ residual) + error * (moved + error / 2)


def product_charge(curved: Operator, top: Array, probe: Array) -> Array:
    """For J = I - X, with X symmetric and no eigenvalue above `top`."""
    image = curved(probe)
    price = (3 - 2 * top) / (2 * (1 - top) ** 2)
    return jnp.where(top < 1, probe @ image + price * (image @ image), jnp.nan)


def _trace_charge(sign: int, affine: Affine, site: Site) -> Array:
    weight = weight_of(affine, site.value)
    trace = weighted_trace(affine, weight, site)
    one_signed = jnp.all(weight >= 0) | jnp.all(weight <= 0)
    # The eigenvalues of X then lie between 0 and `end`, and none passes their sum.
    reach = largest(abs(weight)) * _smoothness(affine, site.value)
    end = jnp.sign(trace) * jnp.minimum(reach, abs(trace))
    # -log(1 - x) is convex, so it lies below its chord and above its tangent at 0.
    slope = jnp.where(end == 0, 1.0, -jnp.log1p(-end) / end) if sign > 0 else -1.0
    return jnp.where(one_signed & (end < 1), slope * trace, jnp.nan)


def weighted_trace(affine: Affine, weight: Array, site: Site) -> Array:
    assert site.hessian_trace is not None
    point = site.value.point(affine.hessian.args[0])
    return site.hessian_trace(point, weight, affine.preconditioner)


def surrogates(term: Determinant, site: Site) -> dict[str, Array]:
    """The two bounds of the paper's Lemma 5, which hold where |X| <= 1/2, in place of the term."""
    assert term.affine is not None
    size = site.value.dimension
    spectrum = jnp.linalg.eigvalsh(map_columns(_curved_part(term.affine, site), jnp.eye(size)))
    rest = -size * jnp.log(abs(site.value(term.affine.constant)))
    return {
        "frobenius": rest + jnp.sum(spectrum + spectrum**2),
        "trace_norm": rest + 1.5 * jnp.sum(abs(spectrum)),
        "outside": (largest(abs(spectrum)) > 0.5).astype(float),
    }


def weight_of(affine: Affine, value: Evaluator) -> Array:
    """W, where the matrix is a diagonal one times I - WH."""
    return -value(affine.coefficient) / value(affine.constant)


def _smoothness(affine: Affine, value: Evaluator) -> Array:
    return value(smoothness(affine.preconditioner))


def _curved_part(affine: Affine, site: Site) -> Operator:
    """X, similar to WH and as symmetric as it can be made."""
    weight, hessian = weight_of(affine, site.value), site.value.operator(affine.hessian)
    if affine.preconditioner is None:
        half = jnp.sqrt(abs(weight))
        return lambda z: jnp.sign(weight) * half * hessian(half * z)
    if affine.preconditioner in site.roots:
        root = site.roots[affine.preconditioner]

        def whitened(z: Array) -> Array:
            image = hessian(apply_block(root, z)).reshape(len(root), -1)
            return weight * transposed_product(root, image).ravel()

        return whitened
    matrix = site.value.operator(name(affine.preconditioner, Kind.MATRIX))
    return lambda z: weight * matrix(hessian(z))


def apply_block(matrix: Array, vector: Array) -> Array:
    """The matrix on a vector, or on each output's share of it if the matrix is smaller."""
    return (matrix @ vector.reshape(len(matrix), -1)).ravel()
