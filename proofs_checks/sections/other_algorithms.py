"""Section 6 and Appendices D and E."""

from fractions import Fraction

import sympy as sp

from proofs_checks.beds import NULL, ball, log_moment, null_confidence, shown
from proofs_checks.checks import exactly, holds, identity, injective, logdet_is, logdet_is_not
from proofs_checks.claims import Evidence, Refutation, claim
from proofs_checks.sections import shared_steps as steps

TITLE = "Section 6: other algorithms"

DAMPED = "v = exp(-eps*eta)*v - eta*grad(h); h = h + eta*v"


@claim(
    "Theorem 9, injectivity and determinant steps",
    "If V is 1/2-Lipschitz, h + V(h) keeps at least half of each distance, and each eigenvalue 1 + "
    "a + ib of its Jacobian has a positive real part, so that tr log exists.",
    in_prose="that a + ib is an eigenvalue of the Jacobian of V",
    taken_as_known="that a norm bounds every eigenvalue; for the "
    f"rest of the theorem, {steps.MARKOV}",
    note="The note on Theorem 4 applies. In the lead-in, it is the Jacobian of V that replaces -H.",
)
def theorem_9(lipschitz: str = "1/2") -> Evidence:
    return [
        steps.step_keeps_points_apart(lipschitz),
        holds("1 + a > 0", f"a^2 + b^2 <= ({lipschitz})^2"),
    ]


@claim(
    "SGD bound in Section 6 and Proposition 25",
    "The bound for mini-batch steps holds with the volume term -sum tr log(Id + eta H).",
    in_prose="that the case meets the printed hypotheses, and that the first check makes the "
    "log-density ratio at most 0",
    note="Section 6 writes the Laplacian for H, and the update in Proposition 25 lacks its "
    "gradient.",
)
def sgd_sign(sign: int = 1) -> Evidence:
    eta, K = Fraction(1, 2), 10
    # The step contracts, so the density ratio is at most 0 and only these terms can help.
    ceiling = -K * ball(1 + sign * eta).log() + null_confidence()
    return Refutation(
        kind="result",
        case=f"{NULL}. Each example's objective is h^2/2 in one dimension, eta = 1/2 and K = 10.",
        witness=[
            holds(f"((1 - {eta})^{K}*h)^2 - h^2 <= 0"),
            exactly(
                f"m times the right side is at most {shown(ceiling)} from every start, and the "
                "left side is 0, so the bound fails with probability 1",
                ceiling < 0,
            ),
            logdet_is_not(steps.GD, "logdet(I + eta*hess(h))"),
        ],
        corrected="Use Id - eta H, with H the Hessian on the batch, as Theorem 9 gives.",
        correction=[logdet_is(steps.GD, "logdet(I - eta*hess(h))")],
        impact="Certificates computed from the printed formula can be invalid. Theorems 4 and 9 "
        "have the right sign.",
    )


@claim(
    "Momentum bound in Section 6",
    "The bound for momentum holds with the volume term -d sum log(1/mu_k).",
    in_prose="that the case meets the printed hypotheses, and that a Frobenius norm below 1 "
    "makes the log-density ratio at most 0",
    note="The display comes with no condition of its own. It is presented as a case of Theorem 9, "
    "whose Lipschitz condition no momentum step meets; with the sign corrected it needs none.",
)
def momentum_sign(sign: int = -1) -> Evidence:
    mu, eta, K = sp.Rational(1, 2), sp.Rational(1, 4), 10
    run = sp.Matrix([[1 - eta, mu], [-eta, mu]]) ** K
    stretch = sum(entry**2 for entry in run)
    ceiling = sign * K * ball(str(1 / mu)).log() + null_confidence()
    return Refutation(
        kind="result",
        case=f"{NULL}. The objective is h^2/2 in one dimension, mu = 1/2, eta = 1/4 and K = 10.",
        witness=[
            exactly(
                f"the run is linear with squared Frobenius norm {shown(stretch)}, so the "
                "log-density ratio is never positive",
                stretch <= 1,
            ),
            exactly(
                f"m times the right side is at most {shown(ceiling)} from every start, and the "
                "left side is 0, so the bound fails with probability 1",
                ceiling < 0,
            ),
            logdet_is_not(steps.HEAVY_BALL, "d*log(1/mu)"),
        ],
        corrected="The term is +d sum log(1/mu_k), as Appendix D.2 derives.",
        correction=[logdet_is(steps.HEAVY_BALL, "d*log(mu)"), injective(steps.HEAVY_BALL)],
        impact="Certificates computed from the printed formula can be invalid. Theorem 9 and "
        "Appendix D.2 have the right sign.",
    )


@claim(
    "Appendix D.2 needs no Lipschitz condition",
    "Momentum's vector field stretches a change of velocity by at least sqrt(1/2), so it is never "
    "1/2-Lipschitz. For mu > 0 its step is injective all the same, for every objective.",
    in_prose="that the two vectors in the first check are the field's change when only the "
    "velocity changes",
    note="So Theorem 9 does not cover momentum as stated, but its conclusion holds with no bound "
    "on the smoothness, and log(xi/delta) suffices. The value mu = 0 must be excluded.",
)
def momentum_is_injective(floor: str = "1/2") -> Evidence:
    stretch = holds(f"norm(mu*v)^2 + norm((mu - 1)*v)^2 >= {floor}*norm(v)^2", "vector v")
    return [stretch, injective(steps.HEAVY_BALL)]


@claim(
    "Appendix D.2, the determinant",
    "A momentum step has determinant mu^d. With mu_k = 1 - alpha/(k + 1) and 0 <= alpha < 1, the "
    "volume term is alpha d log K plus a bounded remainder.",
    in_prose="the sum of the bounds over the steps",
    taken_as_known="that the sum of 1/n^2 converges",
)
def momentum_determinant(formula: str = "d*log(mu)") -> Evidence:
    return [
        logdet_is(steps.HEAVY_BALL, formula),
        holds("-log(1 - x) >= x", "0 <= x < 1"),
        holds("-log(1 - x) <= x + x^2/(1 - x)", "0 <= x < 1"),
        *steps.harmonic_sum_is_logarithmic(),
    ]


@claim(
    "Theorem 24, density step",
    "Along the flow of a C^1 field V, the log-density falls at the rate of V's divergence.",
    in_prose="the sum of the check over the coordinates",
    taken_as_known=f"the continuity equation; for the rest of the theorem, {steps.MARKOV}",
)
def theorem_24(sign: int = -1) -> Evidence:
    x, t = sp.symbols("x t")
    field = sp.Function("V")(x, t)
    return [steps.density_follows_divergence(field, x, sign * field.diff(x))]


@claim(
    "Appendix E, the density formulas (eq 19)",
    "Where psi(v) != 0, damping changes the log-density by log(psi(v_k)/psi(v_(k+1/2))) in each "
    "coordinate, and the symplectic step leaves it alone. For psi = eps |v|^p v that is eps eta at "
    "p = 0, and (1 + 1/p) log(1 + p eps eta |v|^p) at p > 0.",
    in_prose="the integral of the first identity over the step, and its sum over the coordinates",
    taken_as_known="Theorem 24's density step; and that psi is odd, so that v > 0 is enough",
    note="The Jacobian is written with the Laplacian for H, and the last display has a stray log "
    "in its denominator. At v = 0, (19) is read as its limit.",
)
def damped_hamiltonian(formula: str = "-d*eps*eta") -> Evidence:
    t, v, p, eps = sp.symbols("t v p eps", positive=True)
    psi, path = sp.Function("psi"), sp.Function("v")(t)
    log_rate = -sp.log(psi(path)).diff(t).subs(path.diff(t), -psi(path))
    damped = v / (1 + p * eps * t * v**p) ** (1 / p)
    return [
        identity("-log psi(v_t) grows at the rate psi'(v_t)", log_rate, psi(path).diff(path)),
        logdet_is("v = v - eta*grad(h); h = h + eta*v", "0"),
        logdet_is(DAMPED, formula),
        identity(
            "the printed update for p > 0 solves v' = -eps v^(p+1)",
            damped.diff(t) / damped,
            -eps * sp.expand_power_base(damped**p),
        ),
        logdet_is(
            "v = v/(1 + p*eps*eta*abs(v)^p)^(1/p) - eta*grad(h); h = h + eta*v",
            "-(1 + 1/p)*sum(log(1 + p*eps*eta*abs(v)^p))",
        ),
    ]


@claim(
    "Proposition 26 (eq 20)",
    "For any measurable Psi, the bound for damped Hamiltonian dynamics holds for Psi(L_Z, L_s), "
    "with xi defined from Psi(L_s, L_Z).",
    in_prose="that the case meets the printed hypotheses, and that h v <= 0 has probability 1/2",
)
def proposition_26(order: int = -1) -> Evidence:
    p, delta, slope = Fraction(4, 5), Fraction(1, 20), 10
    log_xi = log_moment(1, p, lambda u: ball(slope * (u - p)))
    left, right = ball(order * slope * (0 - p)), log_xi + ball(2 / delta).log()
    failure = (1 - p) / 2
    h, v = sp.symbols("h v", real=True)
    ratio = ((h + v / 2) ** 2 + (v / 2) ** 2 - h**2 - v**2) / 2
    precision = sp.hessian((h**2 + v**2) / 2 + ratio, (h, v))
    return Refutation(
        kind="misprint",
        case="Psi(u, v) = 10(u - v), m = 1, and a loss that is 1 with probability 4/5 whatever h "
        "is. The objective is constant, the start is standard normal, d = K = eta = 1, and "
        "psi(v) = v log 2, so the damping term is log 2. The confidence is delta = 1/20.",
        witness=[
            identity("the log-density ratio is h v/2 - v^2/4", ratio, h * v / 2 - v**2 / 4),
            exactly(
                f"when L_s = 0 and h v <= 0, the left side is {shown(left)} and the right side at "
                f"most {shown(right)}; that has probability {failure}",
                left > right and failure > delta,
            ),
        ],
        corrected="Write Psi(L_s, L_Z) on the left, as in the other theorems. Markov's inequality "
        "then applies as it does there.",
        correction=[
            logdet_is(DAMPED, "-d*eps*eta"),
            injective(DAMPED),
            identity(
                "in this case exp(m Psi - trajectory terms) then has mean xi",
                1 / (2 * sp.sqrt(precision.det())),
                1,
            ),
        ],
        impact="Only this proposition, and only for a Psi that is not symmetric, such as kl.",
    )
