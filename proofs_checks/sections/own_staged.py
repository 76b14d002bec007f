"""pbverify's own result on the staged start, as set out in docs/staged.md.

Kick j is a_j z_j, with z_j standard normal. The prior's variance is split as b_0^2 + ... + b_J^2,
V_j is that sum from j on, w_j = V_(j+1)/V_j, and a_J = b_J. Every density is a product over the
entries of the weights, so one entry settles each dimension.
"""

import sympy as sp

from proofs_checks.checks import Check, holds, identity
from proofs_checks.claims import Evidence, claim

TITLE = "pbverify's own results: the staged start"


def log_normal(x: sp.Expr, mean: sp.Expr, variance: sp.Expr) -> sp.Expr:
    density = sp.exp(-((x - mean) ** 2) / (2 * variance)) / sp.sqrt(2 * sp.pi * variance)
    return sp.expand_log(sp.log(density))


def whole_run(stages: int, ahead: int, last_power: int) -> Check:
    """B against log(q/r), written out from the densities for one number of stages."""
    V = sp.symbols(f"V:{stages + 1}", positive=True)
    z, guess = (sp.symbols(f"{letter}:{stages + 1}", real=True) for letter in "zg")
    h, centre = sp.symbols("h c", real=True)
    w = [V[j + ahead] / V[j] for j in range(stages)]
    log_q = sum(log_normal(x, 0, 1) for x in z) - last_power * sp.log(V[stages]) / 2
    log_r = log_normal(h, centre, V[0]) + sum(map(log_normal, z, guess, w))
    B = (h - centre) ** 2 / (2 * V[0]) - sum(x**2 for x in z) / 2
    B += sum((z[j] - guess[j]) ** 2 / (2 * w[j]) for j in range(stages))
    return identity(f"B = log(q/r) with J = {stages}, for any shares and guesses", B, log_q - log_r)


@claim(
    "Staged start, B is log(q/r)",
    "Let q be the density of (z_0, ..., z_(J-1), h), and r = pi(h) times the product over j < J of "
    "N(z_j; guess_j, w_j). Then log(q/r) is B = |h - c|^2/(2 sigma^2) - sum |z_j|^2/2 + sum |z_j - "
    "guess_j|^2/(2 w_j), because the product of the w_j is a_J^2/sigma^2.",
    in_prose="the induction on J from the three steps, and the sum over the entries",
)
def staged_identity(ahead: int = 1, last_power: int = 1) -> Evidence:
    z, guess, h = sp.symbols("z guess h", real=True)
    first, this, following = sp.symbols("V_0 V_j V_next", positive=True)
    w = (this, following)[ahead] / this
    return [
        identity(
            "a stage adds its two terms of B to log(q/r), and (log w_j)/2",
            log_normal(z, 0, 1) - log_normal(z, guess, w),
            (z - guess) ** 2 / (2 * w) - z**2 / 2 + sp.log(w) / 2,
        ),
        identity(
            "if the earlier w multiply to V_j/V_0, then with w_j they multiply to V_(j+1)/V_0",
            this / first * w,
            following / first,
        ),
        identity(
            "the last kick and the prior add their two terms of B, and -log(V_J/V_0)/2",
            log_normal(z, 0, 1) - last_power * sp.log(this) / 2 - log_normal(h, 0, first),
            h**2 / (2 * first) - z**2 / 2 - sp.log(this / first) / 2,
        ),
        *(whole_run(stages, ahead, last_power) for stages in (1, 2, 4)),
    ]


@claim(
    "Staged start, what a guess may see",
    "Let J = 3, with one weight, and let training and the guesses be any differentiable functions, "
    "each guess of h and the earlier kicks alone. Then the map from the kicks to h and the misses "
    "z_j - guess_j has determinant a_J in magnitude, which is what gives exp(-B) the mean 1.",
    in_prose="that the map is triangular in the same way for every J and dimension. It then moves "
    "one block at a time by a function of the others, so it needs no derivative",
    taken_as_known="for the rest of the bound, Fubini's theorem and Markov's inequality",
)
def staged_guesses(later_kicks_seen: int = 0) -> Evidence:
    stages, a = 3, sp.Symbol("a", positive=True)
    *z, last = sp.symbols(f"z:{stages + 1}", real=True)
    h = sp.Symbol("h", real=True)
    seen = [z[:j] + z[j + 1 : j + 1 + later_kicks_seen] for j in range(stages)]
    misses = [z[j] - sp.Function(f"guess_{j}")(h, *seen[j]) for j in range(stages)]
    trained = [*z, sp.Function("training")(*z) + a * last]
    return [
        identity(
            "the map from the kicks to the earlier kicks and h has determinant a_J",
            sp.Matrix(trained).jacobian([*z, last]).det(),
            a,
        ),
        identity(
            "the map from there to the misses and h has determinant 1",
            sp.Matrix([*misses, h]).jacobian([*z, h]).det(),
            1,
        ),
    ]


@claim(
    "Staged start, the cost of no training",
    "If training does nothing, and guess_j = b_j e_j/V_j with e_j = b_j z_j + ... + b_J z_J, then "
    "B = 0.",
    in_prose="the sum of the check over j, which telescopes from |e_J|^2/V_J = |z_J|^2",
)
def staged_without_training(shrink: str = "b/(b^2 + V)") -> Evidence:
    # Here u is e_(j+1) and V is V_(j+1).
    miss = f"norm(z - {shrink}*(b*z + u))^2*(b^2 + V)/V"
    statement = f"norm(b*z + u)^2/(b^2 + V) + {miss} == norm(z)^2 + norm(u)^2/V"
    return [holds(statement, "vector z, u", "V > 0")]
