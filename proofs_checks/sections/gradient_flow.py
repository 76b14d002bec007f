"""Section 3 and its proofs in Appendix A."""

from fractions import Fraction

import sympy as sp

from proofs_checks.beds import FROZEN, ball, kl, log_moment, shown, xi
from proofs_checks.checks import exactly, holds, identity, logdet_is
from proofs_checks.claims import BEARS_ON, Evidence, Refutation, claim
from proofs_checks.sections import shared_steps as steps

TITLE = "Section 3: gradient flow"


@claim(
    "Theorem 1, density step (eqs 2, 5)",
    "Along the gradient flow of a C^2 objective, the log-density grows at the rate of the "
    "objective's Laplacian, in every dimension.",
    in_prose="the sum of the second check over the coordinates",
    taken_as_known=f"the continuity equation; for the rest of the theorem, {steps.MARKOV}",
    note="We read 'twice differentiable' as C^2, which makes the flow unique.",
)
def theorem_1(sign: int = 1) -> Evidence:
    x = sp.Symbol("x")
    objective = sp.Function("C")(x)
    return [
        logdet_is("dh/dt = -grad(h)", f"{-sign}*trace(hess(h))"),
        steps.density_follows_divergence(-objective.diff(x), x, sign * objective.diff(x, 2)),
    ]


@claim(
    "Choice of Psi before Corollary 2",
    "Corollary 3 comes from Theorem 1 with Psi = m kl.",
    in_prose="that the case meets the printed hypotheses; for the correction, the sum of the "
    "terms of xi, and its comparison with the integral",
    taken_as_known=steps.MAURER,
)
def psi_is_m_kl(factor: int = 8) -> Evidence:
    m, p = 8, Fraction(1, 2)
    log_xi = log_moment(m, p, lambda u: m * factor * kl(u, p))
    allowed = (2 * ball(m).sqrt()).log()
    return Refutation(
        kind="misprint",
        case=f"{FROZEN} = 1/2, and m = 8.",
        witness=[
            exactly(
                f"log xi = {shown(log_xi)}, where Corollary 3 needs at most {shown(allowed)}",
                log_xi > allowed,
            )
        ],
        corrected="Take Psi = kl, as Appendix A does: Theorem 1 already has m in the exponent.",
        correction=[
            exactly(f"then xi = {shown(xi(m))} <= 2 sqrt(8)", xi(m) ** 2 <= 4 * m),
            *steps.maurer_bound(),
        ],
        impact="None. The proof of Corollary 3 uses Psi = kl.",
    )


@claim(
    "Corollary 2, from Theorem 1",
    "For an R-sub-Gaussian loss and Psi = (v - u)/sqrt(m), the bound on log xi is R^2/2, and "
    "Theorem 1 rearranges to the corollary.",
    in_prose="that the two identities are the whole rearrangement",
    taken_as_known="Theorem 1, and that independent examples multiply their moments",
    note="The proof ends with xi <= R^2/2, where log xi is meant.",
)
def corollary_2(divisor: int = 2) -> Evidence:
    m, R, gap = sp.symbols("m R gap", positive=True)
    tilt = 1 / sp.sqrt(m)
    return [
        identity(
            "m log-moments at 1/sqrt(m) add to R^2/2", m * (R * tilt) ** 2 / 2, R**2 / divisor
        ),
        identity("m Psi / sqrt(m) is L_Z - L_s", m * gap * tilt / sp.sqrt(m), gap),
    ]


@claim(
    "Corollary 3, the bound on xi (eq 3)",
    "With Psi = kl and a loss in [0, 1], xi <= 2 sqrt(m) for every m >= 8. Equation (3) is "
    "Theorem 1 with this bound.",
    in_prose="the sum of the terms of xi, and its comparison with the integral",
    taken_as_known=steps.MAURER,
)
def corollary_3(least: int = 8) -> Evidence:
    return steps.maurer_bound(least)


@claim(
    "Bound on the kl inverse in Appendix A",
    "kl^-1(u | c) <= u + sqrt(uc/2) + c/2.",
    in_prose="that kl(u, v) <= c puts v below the inverse; for the correction, chaining the "
    "checks in pairs",
)
def kl_inverse_relaxation(factor: str = "1/2") -> Evidence:
    witness = []
    for case in (("0", "1/10", "9/100"), ("1/10", "1/100", "7/50")):
        u, c, v = map(Fraction, case)
        printed = ball(u) + (ball(factor) * ball(u * c)).sqrt() + ball(factor) * ball(c)
        what = (
            f"kl({u}, {v}) = {shown(kl(u, v))} <= {c}, so kl^-1({u} | {c}) >= {shown(v)}, "
            f"while the printed bound is {shown(printed)}"
        )
        witness.append(exactly(what, kl(u, v) <= ball(c) and ball(v) > printed))
    return Refutation(
        kind="result",
        case="One point with u = 0 and one with u > 0.",
        witness=witness,
        corrected="kl^-1(u | c) <= u + sqrt(2uc) + 2c. By the last two checks, the final 2c can "
        "even be c.",
        correction=[
            *steps.kl_relaxation(),
            holds("kl(u, v) >= v - sqrt(u*(2*v - u))", "0 <= u <= v", "0 < v < 1"),
            holds("(v - c)^2 > u*(2*v - u)", "u >= 0", "c >= 0", "v > u + sqrt(2*u*c) + c"),
        ],
        impact="Equation (4) and the bound in Section 7.2 inherit it. Equation (3) does not.",
    )


@claim(
    "Pinsker's bound on the kl inverse",
    "kl(u, v) >= 2(v - u)^2, which is to say kl^-1(u | c) <= u + sqrt(c/2).",
    in_prose="that the bound on the inverse is the same inequality, solved for v",
)
def pinsker(constant: str = "2") -> Evidence:
    return [holds(f"kl(u, v) >= {constant}*(v - u)^2", "0 <= u <= 1", "0 < v < 1")]


@claim(
    "Equation (4)",
    "For a loss in [0, 1] and m >= 8, L_Z <= L_s + sqrt(L_s B/(2m)) + B/(2m) with probability at "
    "least 1 - delta.",
    in_prose="that the case meets the printed hypotheses; for the correction, chaining the two "
    "checks to equation (3)",
)
def equation_4(factor: str = "1/2") -> Evidence:
    m, p, delta = 8, Fraction(3, 10), Fraction(1, 20)
    return Refutation(
        kind="result",
        case=f"{FROZEN} = 3/10, with m = 8 and delta = 1/20. Then B = log(2 sqrt(m)/delta).",
        witness=[steps.relaxed_bound_fails(m, p, delta, 4 * m / delta**2, factor)],
        corrected="L_Z <= L_s + sqrt(2 L_s B/m) + 2B/m, from equation (3) and the corrected bound "
        "on the kl inverse.",
        correction=steps.kl_relaxation(),
        impact="The constants in the second half of Corollary 3 change. Theorem 1, equation (3) "
        "and the rates drawn from equation (4) do not.",
    )


@claim(
    "Rates after Corollary 3",
    "If B = O(log m) and L_s = O(1/m), the bound is O(log m / m).",
    in_prose=BEARS_ON,
    obstacle="The constants in O(.) are not given.",
)
def fast_rate() -> Evidence:
    a, B, m = sp.symbols("a B m", positive=True)
    return [
        identity(
            "at L_s = a/m the corrected equation (4) is (a + sqrt(2aB) + 2B)/m",
            a / m + sp.sqrt(2 * (a / m) * B / m) + 2 * B / m,
            (a + sp.sqrt(2 * a * B) + 2 * B) / m,
        )
    ]


@claim(
    "Union over horizons",
    "Giving each of kappa horizons the confidence delta/kappa adds log kappa to log(xi/delta).",
    in_prose="",
    taken_as_known="the union bound",
)
def union_over_horizons(price: str = "log(kappa)") -> Evidence:
    statement = f"log(xi/(delta/kappa)) == log(xi/delta) + {price}"
    return [holds(statement, "xi > 0", "delta > 0", "kappa >= 1")]


@claim(
    "Divergence as T grows",
    "The right side of Theorem 1 tends to infinity with T.",
    in_prose="that the two terms are as written for a quadratic, and that the integral of the "
    "Laplacian is T times its mean",
)
def diverges_with_time(flat: int = 0) -> Evidence:
    h, t, T, curvature = sp.symbols("h t T curvature", positive=True)

    def trajectory_terms(c: sp.Expr) -> sp.Expr:
        """For the objective c h^2/2 and a standard normal start."""
        return ((h * sp.exp(-c * T)) ** 2 - h**2) / 2 + sp.integrate(c, (t, 0, T))

    return Refutation(
        kind="remark",
        case="A constant objective. This is degenerate, but the theorem allows it.",
        witness=[
            identity("both trajectory terms are 0 at every T", trajectory_terms(sp.S(flat)), 0)
        ],
        corrected="It diverges for a Gaussian start when the Laplacian stays above a positive "
        "constant, as it does for a strongly convex objective.",
        correction=[
            holds("trace(H) >= c*d", "symmetric H", "H >= c"),
            # The terms pass any level B by an explicit time, wherever the flow ends.
            holds(
                "log(exp(-dot(h, h)/2)/exp(-dot(end, end)/2)) + T*mean_laplacian >= B",
                "vector h, end",
                "mean_laplacian >= c > 0",
                "B > 0",
                "T >= (B + dot(h, h)/2)/c",
            ),
            exactly(
                "the terms tend to infinity on every strictly convex quadratic in one dimension",
                sp.limit(trajectory_terms(curvature), T, sp.oo) == sp.oo,
            ),
        ],
        impact="None.",
    )
