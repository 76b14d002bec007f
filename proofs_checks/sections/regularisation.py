"""Appendices F and G."""

import sympy as sp

from proofs_checks.beds import ball, shown
from proofs_checks.checks import exactly, holds, identity
from proofs_checks.claims import Evidence, Refutation, claim

TITLE = "Appendices F and G: the Laplacian and implicit regularisation"


@claim(
    "Equation (21)",
    "Where the gradient is not 0, the Laplacian equals -d/dt log|grad C| minus the speed times the "
    "divergence of the unit tangent. Equation (21) is the integral of this.",
    in_prose="the sum of the check over the coordinates",
    taken_as_known="the fundamental theorem of calculus",
)
def equation_21(sign: int = -1) -> Evidence:
    x = sp.Symbol("x")
    slope, speed = sp.Function("g")(x), sp.Function("speed")(x)
    log_speed_rate = sp.log(speed).diff(x) * -slope
    return [
        identity(
            "it holds for the terms of each coordinate",
            slope.diff(x),
            -log_speed_rate + sign * speed * (-slope / speed).diff(x),
        )
    ]


@claim(
    "Appendix G, the Langevin identities (eqs 22, 23)",
    "The flow (23) has the Fokker-Planck equation of (22) as its continuity equation. Hoeffding's "
    "bound on xi gives the term 1/(4 m sigma^2), and the bound is the potential of (23) up to a "
    "constant.",
    in_prose="the sum of the first identity over the coordinates, and that the other two are the "
    "terms of the bound",
    taken_as_known="the Fokker-Planck equation, Hoeffding's lemma and Theorem 1",
)
def langevin(divisor: int = 4) -> Evidence:
    x, m, sigma = sp.symbols("x m sigma", positive=True)
    risk, density, prior = sp.symbols("risk density prior", positive=True)
    objective, rho, heat = sp.Function("C")(x), sp.Function("rho")(x), sigma**2 / 2
    return [
        identity(
            "the two equations agree in each coordinate",
            (rho * (objective + heat * sp.log(rho)).diff(x)).diff(x),
            (rho * objective.diff(x)).diff(x) + heat * rho.diff(x, 2),
        ),
        identity(
            "sigma^2/2 times m log-moments, each (2/(m sigma^2))^2/8, is 1/(4 m sigma^2)",
            heat * m * (1 / (m * heat)) ** 2 / 8,
            1 / (divisor * m * sigma**2),
        ),
        identity(
            "with C_s = L_s - (sigma^2/2) log rho_0, the potential is the bound's varying part",
            (risk - heat * sp.log(prior)) + heat * sp.log(density),
            risk + heat * sp.log(density / prior),
        ),
    ]


@claim(
    "Label noise in Appendix G",
    "-tr log(Id - eta H/2) is Theorem 4's -tr log(Id - eta H), up to a constant factor.",
    in_prose="that two ratios that differ rule out a constant factor",
)
def label_noise(share: str = "1/2") -> Evidence:
    low, high = ((1 - ball(u)).log() / (1 - ball(u) * ball(share)).log() for u in ("1/4", "1/2"))
    return Refutation(
        kind="remark",
        case="One dimension, with eta H = 1/4 and then 1/2.",
        witness=[exactly(f"the ratio is {shown(low)} and then {shown(high)}", low < high)],
        corrected="It is Theorem 4's term at half the step. At the same step, with a convex "
        "objective, the ratio lies between 2 and 5/2.",
        correction=[
            holds(
                "-2*logdet(I - X/2) <= -logdet(I - X) <= -5/2*logdet(I - X/2)",
                "symmetric X",
                "0 <= X <= 1/2",
            )
        ],
        impact="None. The two terms are proportional to first order in the step.",
    )
