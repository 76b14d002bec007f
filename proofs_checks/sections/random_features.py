"""Section 5.1 and Appendix C.1."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy as sp

from proofs_checks.beds import ball, shown
from proofs_checks.checks import Check, exactly, holds, identity
from proofs_checks.claims import BEARS_ON, Evidence, Refutation, claim

TITLE = "Section 5.1: random features"

HERMITE = "the recurrence x He_j = He_(j+1) + j He_(j-1) of the Hermite polynomials"


def hermite_expansion(base: int = 2) -> list[Check]:
    """By induction on the degree, x^(j+2i) holds He_j with a positive weight."""
    i, j = sp.symbols("i j", integer=True, positive=True)

    def weight(j: sp.Expr, i: sp.Expr) -> sp.Expr:
        return sp.gamma(j + 2 * i + 1) / (sp.gamma(j + 1) * sp.gamma(i + 1) * base**i)

    return [
        identity(
            "the positive weights (j + 2i)!/(j! i! 2^i) of He_j in x^(j+2i) obey the recurrence",
            sp.gammasimp((weight(j - 1, i) + (j + 1) * weight(j + 1, i - 1)) / weight(j, i)),
            1,
        ),
        identity("they obey it at j = 0", sp.gammasimp(weight(1, i - 1) / weight(0, i)), 1),
        identity("He_j has weight 1 in x^j", weight(j, 0), 1),
    ]


@claim(
    "Proposition 6",
    "As d grows, the two trajectory terms add up to at most T (E phi^2 + 2 sqrt(C_s(h_0))).",
    in_prose="that the case meets the printed hypotheses, and its limit as d grows; for the "
    "correction, the integral over time",
    taken_as_known="the law of large numbers, by which |Phi(x)|^2/d tends to E phi^2, "
    "and that the flow does not increase the objective",
    note="C_s(h_0) is random, and converges in law only.",
)
def proposition_6(factor: int = 1) -> Evidence:
    t, start, y, h, feature, rest = sp.symbols("t start y h feature rest", real=True)
    output = y + (start - y) * sp.exp(-2 * t)
    left = "2 + ((1/2 + (F - 1/2)*exp(-2))^2 - F^2)/2"
    mass = (ball("4/5") / ball(2).sqrt()).erf() / 2
    return Refutation(
        kind="result",
        case="m = 1, phi(x) = x, y = 1/2 and T = 1. In the limit, the first output F is standard "
        "normal, the Laplacian is 2, and the log-density ratio is (F_T^2 - F^2)/2.",
        witness=[
            identity("F_t = y + (F - y) exp(-2t) is the flow", output.diff(t), 2 * (y - output)),
            identity(
                "F_t^2/2 grows at the rate -h . grad C_s = 2 F_t (y - F_t)",
                (output**2 / 2).diff(t),
                2 * output * (y - output),
            ),
            holds(f"{left} > {factor} + 2*abs(F - 1/2)", "0 <= F <= 4/5"),
            exactly(f"that range of F has probability {shown(mass)}", mass > 0),
        ],
        corrected="The limit is at most T (2 E phi^2 + 2 sqrt(C_s(h_0))), and also at most "
        "T (2 E phi^2 + 1/2). The proof finds the factor 2 in the Laplacian and then drops it.",
        correction=[
            identity(
                "each weight adds twice its squared feature to the Laplacian",
                ((feature * h + rest - y) ** 2).diff(h, 2),
                2 * feature**2,
            ),
            holds("mean(2*F*(y - F)) <= 2*mean(abs(F - y))", "vector F, y", "0 <= y <= 1"),
            holds("mean(abs(r))^2 <= mean(r^2)", "vector r"),
            holds("mean(2*F*(y - F)) <= 1/2", "vector F, y", "0 <= y <= 1"),
        ],
        impact="One constant changes. The limit is still finite, and the rate in Proposition 7 is "
        "unaffected.",
    )


@claim(
    "Clipping in Appendix C.1", "min{0, max{1, F}} is the output F clipped to [0, 1].", in_prose=""
)
def clipping(outer: Callable[..., Any] = min, inner: Callable[..., Any] = max) -> Evidence:
    F = Fraction(1, 2)
    printed = outer(0, inner(1, F))
    return Refutation(
        kind="misprint",
        case="F = 1/2, which clipping leaves alone.",
        witness=[exactly(f"the printed formula gives {printed}", printed != F)],
        corrected="max{0, min{1, F}}, as in Section 5.1.",
        correction=[
            holds("max(0, min(1, F)) == F", "0 <= F <= 1"),
            holds("max(0, min(1, F)) == 0", "F <= 0"),
            holds("max(0, min(1, F)) == 1", "F >= 1"),
        ],
        impact="None.",
    )


@claim(
    "Proposition 7 at J = 1",
    "With phi(x) the sum of (x/e)^k from k = 1 to J, and any target of degree at most J, the risk "
    "is O(log m / m).",
    in_prose="that an odd model is at most 0 on half the sphere; for the correction, the "
    "induction on the degree",
    taken_as_known=HERMITE,
    note="The sphere is S^(p-1), where the statement has S^(d-1).",
)
def proposition_7_linear(lowest: int = 1) -> Evidence:
    x, weight, row = sp.symbols("x weight row", real=True)
    term = weight * sum((row * x / sp.E) ** k for k in range(lowest, 2))
    return Refutation(
        kind="result",
        case="J = 1, the constant target 1/2, and inputs uniform on the sphere. The model is odd, "
        "so F <= 0 on half the sphere, and the risk is at least 1/8 for every m, d and T.",
        witness=[
            identity("each term of the model is odd in x", term.subs(x, -x), -term),
            holds("(max(0, min(1, F)) - 1/2)^2 == 1/4", "F <= 0"),
        ],
        corrected="Require J >= 2, or start the sum at k = 0 as Lemma 17 does. Then phi holds "
        "every Hermite polynomial up to degree J, the constant included, which is what the proof "
        "needs. That is the part checked here; the rate itself is asymptotic.",
        correction=hermite_expansion(),
        impact="Only the case J = 1 of this example.",
    )


@claim(
    "Proposition 7 for J >= 2",
    "Training until T = log(m)/(4 lambda) gives a risk of O(log m / m) as d grows.",
    in_prose=BEARS_ON,
    obstacle="It is a double limit with unspecified constants.",
)
def proposition_7_rate() -> Evidence:
    m, floor = sp.symbols("m floor", positive=True)
    horizon = sp.log(m) / (4 * floor)
    return [
        # The flow takes the residuals r to exp(-2 T G) r, with G the Gram matrix.
        holds(
            "norm(exp(-2*T*G) @ r)^2 <= exp(-4*least*T)*norm(r)^2",
            "symmetric G",
            "vector r",
            "G >= least",
            "T >= 0",
        ),
        identity(
            "at that T the objective has shrunk by a factor m", sp.exp(-4 * floor * horizon), 1 / m
        ),
    ]


@claim(
    "Footnote 6, the Hermite coefficients",
    "Each Hermite coefficient of a polynomial of degree J is a non-zero linear form in its "
    "ordinary coefficients. So all are non-zero outside J + 1 hyperplanes.",
    in_prose="the induction on the degree, and that positive weights make each form non-zero",
    taken_as_known=HERMITE,
)
def footnote_6(base: int = 2) -> Evidence:
    return hermite_expansion(base)


@claim(
    "Lemma 17, positivity of the coefficients",
    "For any gamma != 0 and p >= 3, the sum of (gamma x)^k from k = 0 to J has J + 1 non-zero "
    "Hermite coefficients, and its kernel has J + 1 positive Gegenbauer coefficients.",
    in_prose="both inductions on the degree, and that sums of positive weights cannot cancel",
    taken_as_known=f"{HERMITE}, that of the Gegenbauer polynomials, and the cited formulas that "
    "turn the coefficients into eigenvalues",
    note="The lemma holds, but by positivity. The printed argument takes the powers of an "
    "irrational gamma to be independent over the rationals, which fails at sqrt(2). There are "
    "J + 1 non-zero eigenvalues, and the Gegenbauer formula needs p >= 3.",
)
def lemma_17(least: int = 3) -> Evidence:
    return [
        *hermite_expansion(),
        # So coefficient j is gamma^j (1 + positive multiples of powers of gamma^2), which is not 0.
        # Multiplying Q_j by u gives Q_(j+1) and Q_(j-1), with these two weights: nothing cancels.
        holds("(j + 1)/(2*j + p - 2) > 0", "j >= 0", f"p >= {least}"),
        holds("(j + p - 3)/(2*j + p - 2) > 0", "j >= 1", f"p >= {least}"),
    ]


@claim(
    "Remark 18",
    "For q classes with softmax probabilities p_i, the cross entropy's Laplacian in the outputs is "
    "the sum of p_i (1 - p_i). That is at most 1 - 1/q, and so at most the printed 1.",
    in_prose="the sum of the identity over the outputs",
)
def remark_18(offset: str = "1") -> Evidence:
    F, others = sp.symbols("F others", positive=True)
    p = sp.exp(F) / (sp.exp(F) + others)
    return [
        identity("each output adds p (1 - p)", sp.log(sp.exp(F) + others).diff(F, 2), p * (1 - p)),
        holds(f"sum(p*(1 - p)) <= {offset} - 1/d", "vector p", "sum(p) == 1"),
    ]
