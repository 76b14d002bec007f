"""Section 7."""

from fractions import Fraction

import sympy as sp

from proofs_checks.beds import FROZEN, ball, chance, kl, xi
from proofs_checks.checks import Check, exactly, holds, identity
from proofs_checks.claims import BEARS_ON, Evidence, Refutation, claim
from proofs_checks.sections import shared_steps as steps
from proofs_checks.sections.gradient_descent import SMOOTH

TITLE = "Section 7: comparisons"


def xi_is_at_most_m() -> list[Check]:
    """From m = 3 on, given xi <= 2 sqrt(m) from m = 8 on."""
    return [
        exactly("xi(m) <= m for m = 3 to 7", all(xi(m) <= m for m in range(3, 8))),
        holds("2*sqrt(m) <= m", "m >= 8"),
    ]


@claim(
    "Equation (7)",
    "The cited margin bound has a penalty of order sqrt(d n Gamma/(gamma^2 m)).",
    in_prose=BEARS_ON,
    obstacle="It is quoted up to constants and logarithms. The checks rescale all L layers by c "
    "and the margin by c^L, which leaves the classifier and its margin loss as they were.",
    note="As printed, rescaling the layers sends Gamma/gamma^2 to 0. With the spectral norms "
    "squared it is invariant, so the squares seem to be missing.",
)
def equation_7() -> Evidence:
    c, L = sp.symbols("c L", positive=True)

    def scaling(power: int) -> sp.Expr:
        return c**2 * (c**power) ** (L - 1) / (c**L) ** 2

    return [
        identity("as printed, Gamma/gamma^2 is multiplied by c^(1-L)", scaling(1), c ** (1 - L)),
        identity("with squared spectral norms it is unchanged", scaling(2), 1),
    ]


@claim(
    "Density ratio in Section 7.1",
    "For a standard normal start, the log-density ratio is at most half the sum of the squared "
    "final weights.",
    in_prose="that the ratio is that of two standard normal densities",
    note="The Hessian term is of order d for each step, and the quoted rate 1/m hides a log m.",
)
def density_ratio(divisor: int = 2) -> Evidence:
    ratio = "log(exp(-norm(start)^2/2)/exp(-norm(end)^2/2))"
    return [holds(f"{ratio} <= sum(end^2)/{divisor}", "vector start, end")]


@claim(
    "Equation (8)",
    "The cited stability bound grows like K^(Mc/(Mc + 1)).",
    in_prose=BEARS_ON,
    obstacle="Its constant is not given, and the cited sources were not checked. The checks show "
    "that the exponent lies between 0 and 1.",
)
def equation_8() -> Evidence:
    return [holds(f"M*c/(M*c + 1) {side}", "M > 0", "c > 0") for side in ("> 0", "< 1")]


@claim(
    "Bound with B_K in Section 7.2",
    "For a smooth objective and a loss in [0, 1], L_Z <= L_s + sqrt(L_s B_K/(2m)) + B_K/(2m) with "
    "probability at least 1 - delta.",
    in_prose="that the case meets the printed hypotheses; for the correction, chaining the "
    "checks to Theorem 4",
    taken_as_known="Theorem 4, Lemma 5, and the bound on xi in Corollary 3",
    note="Theorem 4 also needs c <= 1/(2M), which is not among the assumptions listed there.",
)
def bound_with_b_k(factor: str = "1/2") -> Evidence:
    m, p, delta = 8, Fraction(21, 50), Fraction(1, 100)
    return Refutation(
        kind="result",
        case=f"{FROZEN} = 21/50, with m = 8 and delta = 1/100. Then B_K = log(m/delta).",
        witness=[steps.relaxed_bound_fails(m, p, delta, (m / delta) ** 2, factor)],
        corrected="L_Z <= L_s + sqrt(2 L_s B_K/m) + 2 B_K/m, for m >= 3.",
        correction=[*steps.kl_relaxation(), *xi_is_at_most_m()],
        impact="Constants only, inherited from equation (4). The comparison of rates stands.",
    )


@claim(
    "Footnote 8",
    "For a globally smooth objective, the confidence term is log(delta/m).",
    in_prose="that the case meets the printed hypotheses",
)
def footnote_8(power: int = 1) -> Evidence:
    m, p, delta = 8, Fraction(1, 2), Fraction(1, 20)
    failure = chance(m, p, lambda u: m * kl(u, p) > ball((delta / m) ** power).log())
    return Refutation(
        kind="misprint",
        case=f"{FROZEN} = 1/2, with Psi = kl, m = 8 and delta = 1/20.",
        witness=[exactly(f"the bound then fails with probability {failure}", failure > delta)],
        corrected="Both fractions are inverted: log(2m/delta) + delta becomes log(m/delta), as in "
        "B_K itself. That needs xi <= m, which holds for m >= 3 by the bound in Corollary 3.",
        correction=xi_is_at_most_m(),
        impact="None.",
    )


@claim(
    "Growth with K in Section 7.2",
    "The steps c/(k + 1) sum to c log K plus at most c. If eta M <= 1/2, each eigenvalue adds at "
    "most 3M/2 to the Laplacian and Frobenius terms, per unit of step size.",
    in_prose="the sum of the first two checks over the steps",
)
def step_sum(constant: str = "3/2") -> Evidence:
    return [
        *steps.harmonic_sum_is_logarithmic(),
        holds(f"trace(H) + eta*trace(H @ H) <= {constant}*d*M", *SMOOTH),
    ]


@claim(
    "Information-theoretic bound in Section 7.3",
    "The cited bound depends on the steps through the sum of their squares.",
    in_prose=BEARS_ON,
    obstacle="A and B are described but not defined, and the source was not checked. The checks "
    "bear out the comparison drawn from it, for the steps 1/k.",
    note="The sum's upper limit is K.",
)
def information_bound() -> Evidence:
    k = sp.Symbol("k", integer=True, positive=True)
    return [
        identity("the squares sum to pi^2/6", sp.summation(k**-2, (k, 1, sp.oo)), sp.pi**2 / 6),
        exactly("the steps sum to infinity", sp.summation(1 / k, (k, 1, sp.oo)) == sp.oo),
    ]
