"""Steps that more than one claim relies on."""

from fractions import Fraction

import sympy as sp

from proofs_checks.beds import ball, chance, shown
from proofs_checks.checks import Check, exactly, holds, identity

GD = "h = h - eta*grad(h)"
HEAVY_BALL = "v = mu*v - eta*grad(h); h = h + v"
MARKOV = "the change of variables for a density, Fubini's theorem and Markov's inequality"


def kl_relaxation() -> list[Check]:
    """kl(u, v) <= c implies v <= u + sqrt(2uc) + 2c."""
    return [
        holds("kl(u, v) >= (v - u)^2/(2*v)", "0 <= u <= v", "0 < v < 1"),
        holds("v <= u + sqrt(2*u*c) + 2*c", "0 <= u <= v", "v > 0", "(v - u)^2/(2*v) <= c"),
    ]


def relaxed_bound_fails(m: int, p: Fraction, delta: Fraction, odds: Fraction, c: str) -> Check:
    """L_s + sqrt(c L_s B/m) + c B/m with B = log(odds)/2 fails too often on the frozen bed.

    `odds` is exp(2B), which is rational even where B holds log sqrt(m).
    """
    slack = ball(c) * ball(odds).log() / (2 * m)
    failure = chance(m, p, lambda u: ball(u) + (ball(u) * slack).sqrt() + slack < ball(p))
    return exactly(
        f"at L_s = 0 the bound is {shown(slack)}, below the true risk {shown(p)}; "
        f"it fails with probability {shown(failure)}, above delta = {shown(delta)}",
        failure > delta,
    )


def maurer_bound(least: int = 8) -> list[Check]:
    """The binomial sum xi(m) is at most 2 + sqrt(pi m/2), and so 2 sqrt(m) from m = 8 on."""
    j, k, x = sp.symbols("j k x", positive=True)

    def stirling(n: sp.Expr) -> sp.Expr:
        return sp.log(2 * sp.pi * n) / 2 + n * sp.log(n) - n

    m = j + k
    term = stirling(m) - stirling(j) - stirling(k) + j * sp.log(j / m) + k * sp.log(k / m)
    arcsine = 1 / sp.sqrt(x * (1 - x))
    return [
        identity(
            "by Stirling's formula, term j of xi(j + k) is sqrt((j + k)/(2 pi j k))",
            sp.expand_log(term),
            sp.expand_log(sp.log(m / (2 * sp.pi * j * k)) / 2),
        ),
        # Robbins' bounds on the three remainders: they only make the term smaller.
        holds("1/(12*(j + k)) <= 1/(12*j + 1) + 1/(12*k + 1)", "j >= 1", "k >= 1"),
        identity(
            "f = 1/sqrt(x(1 - x)) has f'' = (1 + 8(x - 1/2)^2) f^5/4, so it is convex",
            arcsine.diff(x, 2) / arcsine**5,
            (1 + 2 * (2 * x - 1) ** 2) / 4,
        ),
        identity("f has integral pi over (0, 1)", sp.gamma(sp.S.Half) ** 2 / sp.gamma(1), sp.pi),
        exactly("pi < 22/7", ball(1).pi() < ball("22/7")),
        holds("2 + sqrt(11*m/7) <= 2*sqrt(m)", f"m >= {least}"),
    ]


MAURER = (
    "Maurer's reduction from losses in [0, 1] to Bernoulli losses, Robbins' bounds on n!, Euler's "
    "beta integral, and that the midpoint rule underestimates the integral of a convex function"
)


def step_keeps_points_apart(lipschitz: str) -> Check:
    """The points x and y are moved by u and v, the values there of a Lipschitz field."""
    return holds(
        "norm((x + u) - (y + v)) >= norm(x - y)/2",
        "vector x, y, u, v",
        f"norm(u - v) <= {lipschitz}*norm(x - y)",
    )


def harmonic_sum_is_logarithmic() -> list[Check]:
    """Summed over n, these put 1 + 1/2 + ... + 1/K between log(K + 1) and 1 + log K."""
    return [holds("log(1 + 1/n) <= 1/n", "n >= 1"), holds("log(1 + 1/n) >= 1/(n + 1)", "n >= 1")]


def density_follows_divergence(field: sp.Expr, x: sp.Symbol, rate: sp.Expr) -> Check:
    """The continuity equation is a sum over coordinates, so one coordinate settles every d."""
    rho = sp.Function("rho")(x)
    along_the_flow = -(rho * field).diff(x) + rho.diff(x) * field
    return identity(
        "by the continuity equation, each coordinate adds its term to d/dt log rho_t(h_t)",
        along_the_flow / rho,
        rate,
    )
