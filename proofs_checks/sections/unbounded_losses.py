"""Appendix B."""

from collections.abc import Iterator
from fractions import Fraction

import sympy as sp
from flint import arb

from proofs_checks.beds import ball, empirical_risks, shown
from proofs_checks.checks import exactly, holds, identity, sampled
from proofs_checks.claims import A_SAMPLE, Evidence, Refutation, claim

TITLE = "Appendix B: unbounded losses"


@claim(
    "Lemma 10 for finite b",
    "With B the limit of psi(lambda)/lambda at b, and A that of lambda B - psi(lambda), the "
    "conjugate is psi*(u) = A + b(u - B) for u > B.",
    in_prose="that the case meets the printed hypotheses, and that convexity gives the "
    "correction's condition on psi",
    note="For psi* to be continuously differentiable, psi must also be strictly convex.",
)
def lemma_10(by_slope: bool = False) -> Evidence:
    tilt, u = sp.Symbol("tilt", positive=True), sp.Rational(3, 4)
    psi = tilt**2 / 2
    B = sp.limit(psi.diff(tilt) if by_slope else psi / tilt, tilt, 1)
    A = sp.limit(tilt * B - psi, tilt, 1)
    attained, printed = (tilt * u - psi).subs(tilt, u), A + (u - B)
    b, slope, last, point = sp.symbols("b slope last point", positive=True)
    return Refutation(
        kind="result",
        case=f"psi(lambda) = lambda^2/2 on [0, 1), so that B = {B} and A = {A}.",
        witness=[
            exactly(
                f"psi*({u}) >= {attained}, from lambda = {u}, while the printed formula gives "
                f"{printed}",
                u > B and attained > printed,
            )
        ],
        corrected="Define B as the limit of psi'(lambda) at b. For u > B, lambda u - psi(lambda) "
        "then increases in lambda, so its supremum is its limit at b. When b is infinite the two "
        "definitions agree. The last check is the corrected value in this example.",
        correction=[
            # By convexity, psi rises from lambda to b by at most B (b - lambda).
            holds(
                "lambda*u - psi <= (b*B - psi_b) + b*(u - B)",
                "lambda < b",
                "psi_b - psi <= B*(b - lambda)",
                "u > B",
            ),
            identity(
                "that limit, b u - psi(b), is A + b(u - B)",
                b * point - last,
                (b * slope - last) + b * (point - slope),
            ),
            holds("lambda*u - lambda^2/2 <= 1/2 + (u - 1)", "0 <= lambda < 1", "u >= 1"),
        ],
        impact="None on Corollary 12 or Proposition 14, which need only that psi* can be inverted "
        "and the formula for the inverse as an infimum.",
    )


@claim(
    "Lemma 11, Chernoff's steps",
    "For lambda >= 0, exp(lambda (gap - u)) is at least 1 where gap >= u, and m moments of at most "
    "exp(psi(lambda)) turn its mean into exp(-m (lambda u - psi(lambda))).",
    in_prose="taking the mean of the first check",
    taken_as_known="that independent examples multiply their moments",
    note="The proof's last '=' stands for '<=', and lambda ranges over [0, b).",
)
def lemma_11(tilts: str = "lambda >= 0") -> Evidence:
    m, tilt, u, psi = sp.symbols("m tilt u psi", positive=True)
    return [
        # The right side is 1 where gap >= u, and else 0.
        holds("exp(lambda*(gap - u)) >= 1 + min(sign(gap - u), 0)", tilts),
        identity(
            "the exponents combine",
            sp.exp(-m * tilt * u) * sp.exp(psi) ** m,
            sp.exp(-m * (tilt * u - psi)),
        ),
    ]


@claim(
    "Corollary 12",
    "For a loss with sub-psi concentration, m psi*(L_Z - L_s) is at least v with probability at "
    "most exp(-v).",
    in_prose=A_SAMPLE,
)
def corollary_12(curvature: int = 2) -> Evidence:
    def tails() -> Iterator[bool]:
        for m in (1, 2, 5, 20, 50):
            for p in (Fraction(j, 10) for j in range(1, 10)):
                tail = Fraction(0)
                for risk, mass in empirical_risks(m, p).items():
                    tail += mass
                    if risk < p:
                        yield ball(tail) <= (-ball(m * curvature * (p - risk) ** 2)).exp()

    what = (
        "Bernoulli losses with psi(lambda) = lambda^2/8 obey it at every v > 0 where the tail jumps"
    )
    return [sampled(what, tails(), "each decided in ball arithmetic")]


@claim(
    "Lemma 13 for negative m'",
    "For any m' < m, the mean of exp(m' psi*(L_Z - L_s)) is at most m/(m - m').",
    in_prose="that the case meets the printed hypotheses; for the correction, that a mean is the "
    "integral of its tail",
    note="The proof cites Corollary 12 as Lemma 12.",
)
def lemma_13(exponent: int = -2) -> Evidence:
    m, u = 2, sp.Symbol("u", positive=True)
    used, spare = sp.symbols("used spare", positive=True)
    primitive = -(used / spare) * u ** (-spare / used)
    printed = Fraction(m, m - exponent)
    return Refutation(
        kind="remark",
        case="A constant loss, so that psi*(L_Z - L_s) = 0, with m = 2 and m' = -2.",
        witness=[exactly(f"the mean is 1, and the printed bound is {printed}", printed < 1)],
        corrected="Require 0 <= m' < m, which is surely what is meant. The lemma then follows from "
        "Corollary 12 by the printed integral.",
        correction=[
            identity(
                "u^(-m/m') has the primitive -m'/(m - m') u^(1 - m/m')",
                primitive.diff(u),
                u ** (-(used + spare) / used),
            ),
            identity(
                "1 plus its integral from 1 to infinity is m/(m - m')",
                1 + sp.limit(primitive, u, sp.oo) - primitive.subs(u, 1),
                (used + spare) / spare,
            ),
        ],
        impact="None. The paper uses only m' = m - 1.",
    )


@claim(
    "Proposition 14, from Theorem 1 (eq 12)",
    "For m >= 2, the tail in Corollary 12 gives xi <= m at m' = m - 1, and (m - 1) psi*(gap) <= c "
    "gives gap <= c/(lambda (m - 1)) + psi(lambda)/lambda for every lambda > 0.",
    in_prose="that a mean is the integral of its tail, and that the conjugate is at least lambda "
    "gap - psi(lambda)",
    taken_as_known="Theorem 1 and Corollary 12",
    note="In (12), h_t stands for h_T. In the proof, the exponent in xi is m Psi, the bound is "
    "xi <= m and not log m, and it comes from Lemma 13.",
)
def proposition_14(used: str = "m - 1") -> Evidence:
    u, spare = sp.symbols("u spare", positive=True)  # spare is m - 1
    primitive = -spare * u ** (-1 / spare)
    return [
        identity(
            "the tail bound u^(-m/(m - 1)) has the primitive -(m - 1) u^(-1/(m - 1))",
            primitive.diff(u),
            u ** (-(spare + 1) / spare),
        ),
        identity(
            "1 plus its integral from 1 to infinity is m",
            1 + sp.limit(primitive, u, sp.oo) - primitive.subs(u, 1),
            spare + 1,
        ),
        holds(
            f"gap <= c/(lambda*({used})) + psi/lambda",
            "m >= 2",
            "lambda > 0",
            "conjugate >= lambda*gap - psi",
            "(m - 1)*conjugate <= c",
        ),
    ]


@claim(
    "Corollary 15 and its definition",
    "The printed sub-exponential condition forces the mean loss to be 0: otherwise lambda times "
    "the mean exceeds R^2 lambda^2/2 for small lambda of the same sign. With psi(lambda) = R^2 "
    "lambda^2/2, (12) is the corollary.",
    in_prose="that the mean, times lambda, is a lower bound on the log-moment",
    taken_as_known="Jensen's inequality and Proposition 14",
    note="The definition is not centred, so a non-negative loss that meets it is 0. Centring it, "
    "as footnote 2 does, gives the corollary its intended scope.",
)
def corollary_15(reach: str = "2") -> Evidence:
    R, tilt = sp.symbols("R tilt", positive=True)
    return [
        holds("lambda*mu > R^2*lambda^2/2", "R > 0", "mu != 0", f"0 < lambda*R^2/mu < {reach}"),
        identity("psi(lambda)/lambda is R^2 lambda/2", R**2 * tilt**2 / 2 / tilt, R**2 * tilt / 2),
    ]


@claim(
    "Corollary 16, from Proposition 14",
    "For c > 0, the least value of c/lambda + R^2 lambda/2 over lambda > 0 is R sqrt(2c), at the "
    "printed lambda.",
    in_prose="that the square is 0 at the printed lambda and never negative",
    taken_as_known="Proposition 14",
)
def corollary_16(factor: int = 2) -> Evidence:
    c, R, tilt = sp.symbols("c R tilt", positive=True)
    return [
        identity(
            "the excess over R sqrt(2c) is the square R^2 (lambda - sqrt(2c)/R)^2/(2 lambda)",
            c / tilt + R**2 * tilt / 2 - R * sp.sqrt(factor * c),
            R**2 * (tilt - sp.sqrt(2 * c) / R) ** 2 / (2 * tilt),
        )
    ]


@claim(
    "Recovering Corollary 2 from (12)",
    "Setting lambda = 1 in (12) gives Corollary 2, up to m - 1 for m and a term log m.",
    in_prose="that the two numbers are the two bounds in this case",
)
def tilt_of_one(chosen: str = "1") -> Evidence:
    size = 10_000
    least = ball(chosen) / 2 + arb(20).log() / (size * ball(chosen))
    wanted = (ball("1/2") + arb(20).log()) / arb(size).sqrt()
    c, R, n = sp.symbols("c R n", positive=True)
    tilt = 1 / sp.sqrt(n)
    return Refutation(
        kind="remark",
        case="R = 1, m = 10,000, delta = 1/20 and no trajectory terms.",
        witness=[
            exactly(
                f"with both adjustments made, lambda = 1 gives {shown(least)}, and Corollary 2 "
                f"gives {shown(wanted)}",
                least > wanted,
            )
        ],
        corrected="Set lambda = 1/sqrt(m - 1).",
        correction=[
            identity(
                "(12) is then (c + R^2/2)/sqrt(m - 1), with c the bracketed sum",
                c / (tilt * n) + R**2 * tilt / 2,
                (c + R**2 / 2) / sp.sqrt(n),
            )
        ],
        impact="None.",
    )


@claim(
    "Corollary 16 against Corollary 2",
    "For large m, Corollary 16 can be expected to be tighter than Corollary 2.",
    in_prose="that the two sides are the squares of the two bounds",
)
def tighter_for_large_m(complexity: str = "log(20)") -> Evidence:
    return Refutation(
        kind="remark",
        case="R = 1, delta = 1/20 and no trajectory terms. The paper words this as an expectation, "
        "and it fails when the trajectory terms stay fixed as m grows. The checks compare the "
        "squares of the two bounds.",
        witness=[holds(f"2*({complexity} + log(m))/(m - 1) > ({complexity} + 1/2)^2/m", "m >= 15")],
        corrected="Corollary 16 is at least as tight when c, the trajectory terms plus "
        "log(1/delta), is at least both log m and 8r, with r = R^2.",
        correction=[
            holds(
                "2*r*(c + log(m))/(m - 1) <= (c + r/2)^2/m",
                "m >= 2",
                "c >= log(m)",
                "0 <= r <= c/8",
            )
        ],
        impact="None. Both corollaries are valid.",
    )
