"""pbverify's own estimates Q of the volume term. Each is valid if E exp(-Q) <= |det J|."""

import sympy as sp

from proofs_checks.checks import Check, exactly, holds, identity, logdet_is
from proofs_checks.claims import Evidence, claim

TITLE = "pbverify's own results: the volume term without the Hessian"

SPECTRAL = "that a Gaussian probe has independent coordinates in any orthonormal basis"


def gaussian_moment() -> Check:
    z, precision = sp.Symbol("z", real=True), sp.Symbol("precision", positive=True)
    mean = sp.integrate(sp.exp(-precision * z**2 / 2), (z, -sp.oo, sp.oo)) / sp.sqrt(2 * sp.pi)
    return identity("E exp(-M z^2) = (1 + 2M)^(-1/2) if 1 + 2M > 0", mean, 1 / sp.sqrt(precision))


@claim(
    "Solve route",
    "Q = (|J^-1 z|^2 - |z|^2)/2 has E exp(-Q) = |det J| for every invertible J, and so has J^-T.",
    in_prose="the product over the singular values",
    taken_as_known=f"the singular value decomposition, and {SPECTRAL}",
)
def solve_route(divisor: int = 2) -> Evidence:
    s = sp.Symbol("s", positive=True)
    weight = (1 / s**2 - 1) / divisor
    return [
        gaussian_moment(),
        identity("a singular value s adds the factor s", 1 + 2 * weight, 1 / s**2),
    ]


@claim(
    "Inexact solve",
    "If |J^-1| <= kappa and r = z - J u, then (|u| + kappa |r|)^2 >= |J^-1 z|^2.",
    in_prose="that w = J^-1 r has a norm of at most the charge kappa |r|",
)
def inexact_solve(factor: str = "1") -> Evidence:
    J, z, u = sp.symbols("J z u", commutative=False)
    return [
        identity("J^-1 z = u + J^-1 r", J**-1 * z, u + J**-1 * (z - J * u)),
        holds(
            f"norm(u + w)^2 <= (norm(u) + {factor}*charge)^2", "vector u, w", "norm(w) <= charge"
        ),
    ]


@claim(
    "Implicit step",
    "The proximal step has log|det J| = -log|det(I + eta H)|, with H taken after the step.",
    in_prose="",
)
def implicit_step(point: str = "next(h)") -> Evidence:
    return [logdet_is("h = h - eta*grad(next(h))", f"-logdet(I + eta*hess({point}))")]


@claim(
    "One-product route",
    "If J = I - X with X symmetric and its eigenvalues x <= b, where 0 < b < 1, then "
    "Q = z'Xz + c |Xz|^2 is valid with c = (3 - 2b)/(2(1 - b)^2). Negative x is allowed.",
    in_prose="the product over the eigenvalues, and that the last check makes the bracket in the "
    "identity non-negative",
    taken_as_known=SPECTRAL,
)
def one_product(numerator: str = "3 - 2*b") -> Evidence:
    x, c = sp.symbols("x c", real=True)
    return [
        gaussian_moment(),
        # Valid means (1 + 2x + 2c x^2)^(-1/2) <= 1 - x for each eigenvalue.
        identity(
            "(1 - x)^2 (1 + 2x + 2c x^2) - 1 = x^2 (2c (1 - x)^2 - (3 - 2x))",
            (1 - x) ** 2 * (1 + 2 * x + 2 * c * x**2) - 1,
            x**2 * (2 * c * (1 - x) ** 2 - (3 - 2 * x)),
        ),
        holds(f"({numerator})*(1 - x)^2 >= (3 - 2*x)*(1 - b)^2", "x <= b", "0 < b < 1"),
    ]


@claim(
    "Route with n products",
    "The mean of z'Xz + c |Xz|^2 over n probes is valid with c = ((n/2)((1 - b)^(-2/n) - 1) - "
    "b)/b^2.",
    in_prose="the product over the eigenvalues and the probes",
    taken_as_known=f"{SPECTRAL}; and Taylor's formula, by which (f(x) - x)/x^2 is a mean of f''/2 "
    "between 0 and x, and so increases if f'' does",
)
def n_products(power: int = 2) -> Evidence:
    # Write y = 1 - x > 0. Valid means x + c x^2 >= f(x), and c is (f(x) - x)/x^2 at x = b.
    y, n = sp.symbols("y n", positive=True)
    f = n / 2 * (y ** (-power / n) - 1)
    return [
        gaussian_moment(),
        identity(
            "f(x) = (n/2)((1 - x)^(-2/n) - 1) is the weight at which n probes give exactly 1 - x",
            sp.expand(1 + 2 * f / n) ** (-n / 2),
            y,
        ),
        identity("f(0) = 0", f.subs(y, 1), 0),
        identity("f'(0) = 1", -f.diff(y).subs(y, 1), 1),
        exactly("f''' > 0 for all x < 1", sp.factor(-f.diff(y, 3)).is_positive),
    ]


@claim(
    "Trace route",
    "If the eigenvalues x of X lie in [0, b] with 0 < b < 1, then "
    "-log det(I - X) <= tr X (-log(1 - b))/b.",
    in_prose="",
)
def trace_route(factor: str = "1") -> Evidence:
    statement = f"-logdet(I - X) <= {factor}*trace(X)*(-log(1 - b))/b"
    return [holds(statement, "symmetric X", "0 <= X <= b", "0 < b < 1")]


@claim(
    "Flow route",
    "If dw/dt = -(grad V)^T w starts at z, then w = J^-T z at all times, so the solve route "
    "applies.",
    in_prose="that J^T w is z at the start",
)
def flow_route(sign: int = -1) -> Evidence:
    J_transposed, A_transposed, w = sp.symbols("J_transposed A_transposed w", commutative=False)
    # With A = grad V, the Jacobian obeys dJ/dt = A J and starts at I.
    rate = (J_transposed * A_transposed) * w + J_transposed * (sign * A_transposed * w)
    return [identity("J^T w is constant in time", rate, 0)]


@claim(
    "Preconditioning by similarity",
    "With P = R R', the Jacobian I - eta P H is similar to the symmetric I - eta R'HR.",
    in_prose="that similar matrices have one determinant",
)
def similarity(sign: int = -1) -> Evidence:
    R, R_transposed, H = sp.symbols("R R_transposed H", commutative=False)
    eta = sp.Symbol("eta")
    return [
        logdet_is("matrix P; h = h - eta*P @ grad(h)", "logdet(I - eta*P @ hess(h))"),
        identity(
            "R^-1 (I - eta P H) R = I - eta R'HR",
            R**-1 * (1 - eta * R * R_transposed * H) * R,
            1 + sign * eta * R_transposed * H * R,
        ),
    ]


@claim(
    "Hutchinson's estimate is not valid",
    "Hutchinson's estimate z'(X + X^2)z of Lemma 5's bound has E exp(-Q) > det J, for a Gaussian "
    "probe and any X with all its eigenvalues in (0, 1/2].",
    in_prose="that the left side of the last check is log E exp(-Q), by the product over the "
    "eigenvalues",
    taken_as_known=SPECTRAL,
)
def hutchinson(square: str = "1") -> Evidence:
    statement = f"-logdet(I + 2*(X + {square}*X @ X))/2 > logdet(I - X)"
    return [gaussian_moment(), holds(statement, "symmetric X", "0 < X <= 1/2")]
