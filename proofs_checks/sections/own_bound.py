"""pbverify's own results on the bound and on injectivity, as set out in docs/theory.md."""

from fractions import Fraction
from itertools import product

import numpy as np
import sympy as sp

import pbverify as pb
from pbverify.precision import working_precision
from proofs_checks.beds import ball, kl, xi
from proofs_checks.checks import exactly, for_each, holds, identity, injective, logdet_is, sampled
from proofs_checks.claims import A_SAMPLE, Evidence, claim
from proofs_checks.sections import shared_steps as steps

TITLE = "pbverify's own results: the bound and injectivity"


@claim(
    "The certificate's bound, integrand step",
    "rho_0(x_0) exp(-prior - volume) is pi(x_K) |det dx_K/dx_0|, the integrand that a change of "
    "variables turns into a mean under pi.",
    in_prose="that the determinants of the steps multiply to that of the run",
    taken_as_known=f"for the rest of the bound, {steps.MARKOV}",
)
def certificate_integrand(sign: int = -1) -> Evidence:
    start, end, determinant = sp.symbols("start end determinant", positive=True)
    prior, volume = sp.log(start) - sp.log(end), sign * sp.log(determinant)
    return [identity("the two agree", start * sp.exp(-prior - volume), end * determinant)]


@claim(
    "The exact xi",
    "For Bernoulli losses, E exp(m kl) is the sum of C(m, j) (j/m)^j (1 - j/m)^(m-j), whatever the "
    "risk. That is at most 2 sqrt(m) for every m >= 1.",
    in_prose="the sum of the terms of xi, and its comparison with the integral",
    taken_as_known=steps.MAURER,
)
def exact_xi(constant: Fraction = Fraction(2)) -> Evidence:
    u, not_u, p, not_p = sp.symbols("u not_u p not_p", positive=True)
    divergence = u * sp.log(u / p) + not_u * sp.log(not_u / not_p)
    return [
        identity(
            "the risk p cancels from the logarithm of each term",
            sp.expand_log(divergence + u * sp.log(p) + not_u * sp.log(not_p)),
            u * sp.log(u) + not_u * sp.log(not_u),
        ),
        for_each("it holds for m = 1 to 7", (xi(m) ** 2 <= constant**2 * m for m in range(1, 8))),
        *steps.maurer_bound(),
    ]


@claim(
    "The price of an open-ended search",
    "If attempt n pays log(n(n + 1)), the shares of delta that all attempts use add up to 1.",
    in_prose="",
    taken_as_known="the union bound",
)
def open_ended_search(offset: int = 1) -> Evidence:
    n = sp.Symbol("n", integer=True, positive=True)
    return [
        identity("1/(n(n + 1)) sums to 1", sp.summation(1 / n / (n + offset), (n, 1, sp.oo)), 1)
    ]


@claim(
    "The kl inverse rounds up",
    "`pb.kl_inverse` is never below the true value, and within a relative 1e-9 of it.",
    in_prose=A_SAMPLE,
)
def kl_inverse_rounds_up() -> Evidence:
    def brackets(q: float, c: float) -> bool:
        above = Fraction(pb.kl_inverse(q, c))
        below, risk, budget = above * (1 - Fraction(1, 10**9)), Fraction(q), ball(Fraction(c))
        return bool(kl(risk, below) < budget <= kl(risk, above))

    with working_precision(256):
        grid = product((0.0, 1e-6, 0.01, 0.13, 0.5, 0.9), (1e-9, 1e-4, 0.02, 0.3, 1.0))
        cases = [brackets(q, c) for q, c in grid]
    return [sampled("the result brackets the root", cases, "each decided in ball arithmetic")]


@claim(
    "A correct determinant does not prevent folding",
    "Sign descent has log|det J| = 0 wherever it is differentiable, and is not injective.",
    in_prose="",
)
def sign_descent_folds(eta: int = 1) -> Evidence:
    images = {h - eta * sp.sign(h) for h in (sp.Rational(3, 4), sp.Rational(-5, 4))}
    return [
        logdet_is("h = h - eta*sign(grad(h))", "0"),
        exactly("on h^2/2 with eta = 1, the points 3/4 and -5/4 share an image", len(images) == 1),
    ]


@claim(
    "Injectivity by structure",
    "Heavy ball, leapfrog, Adam and the proximal step are injective for every C^2 objective, at "
    "hyperparameters where their determinant is not 0.",
    in_prose="",
)
def injective_by_structure(
    rules: tuple[str, ...] = ("heavy_ball", "leapfrog", "adam", "h = h - eta*grad(next(h))"),
) -> Evidence:
    return [injective(rule) for rule in rules]


@claim(
    "Injectivity by smoothness",
    "x + V(x) separates points if V is w-Lipschitz with w < 1, and a gradient step is increasing "
    "along each eigenvalue of eta P H below 1. In the outputs, the curvature is 2 for the square "
    "loss, at most 1/4 for the logistic loss and at most 1/2 for softmax.",
    in_prose="that u is the difference of two points and X the mean of eta P H between them, in "
    "the metric of P; for softmax, chaining the last two checks",
    taken_as_known="that a strictly monotone map on a convex set is "
    "injective; and that softmax's Hessian is a covariance, bounded by the mean square about any "
    "centre",
)
def injective_by_smoothness(logistic: str = "1/4", softmax: str = "1/2") -> Evidence:
    F, y = sp.symbols("F y", real=True)
    p = 1 / (1 + sp.exp(-F))
    return [
        holds("norm(u + v) > 0", "vector u, v", "u != 0", "norm(v) <= w*norm(u)", "w < 1"),
        holds("dot(u, u - X @ u) > 0", "vector u", "symmetric X", "u != 0", "X < 1"),
        identity("the square loss has curvature 2", ((F - y) ** 2).diff(F, 2), 2),
        identity(
            "the logistic loss has curvature p(1 - p)",
            sp.log(1 + sp.exp(F)).diff(F, 2),
            p * (1 - p),
        ),
        holds(f"p*(1 - p) <= {logistic}"),
        # For a unit direction whose entries x run from a to b, a^2 + b^2 <= 1.
        holds("(x - (a + b)/2)^2 <= (b - a)^2/4", "a <= x <= b"),
        holds(f"(b - a)^2/4 <= {softmax}*(a^2 + b^2)"),
    ]


@claim(
    "Injectivity by round trip",
    "A step is injective on the points that one fixed procedure recovers exactly from their "
    "images.",
    in_prose="that the three points may stand for any others",
    taken_as_known="that a failure involves two points and their image, so three points suffice",
)
def round_trip(procedures: int = 1) -> Evidence:
    points = range(3)
    maps = list(product(points, repeat=len(points)))

    def separates(step: tuple[int, ...], undos: tuple[tuple[int, ...], ...]) -> bool:
        images = [step[x] for x in points if any(undo[step[x]] == x for undo in undos)]
        return len(images) == len(set(images))

    cases = (separates(step, undos) for step in maps for undos in product(maps, repeat=procedures))
    return [for_each("it holds for every step and procedure on three points", cases)]


@claim(
    "From rest, the Lipschitz recursion",
    "If a step changes h by a w-Lipschitz map with w < 1, and gives v a Lipschitz constant N in "
    "the old h, then v has the constant N/(1 - w) in the new h. For heavy ball, w stays at most "
    "1 - sqrt(mu) for ever if eta M <= (1 - sqrt(mu))^2.",
    in_prose="that the numbers in the checks are the norms of the differences between two runs",
    taken_as_known="the triangle inequality, and induction on the step",
)
def from_rest_recursion(limit: str = "(1 - r)^2") -> Evidence:
    # Here r = sqrt(mu) and a = eta M. Heavy ball has w = N = a + mu L, and the invariant is
    # r L <= 1 - r, which holds at L = 0.
    return [
        holds("(1 - w)*dv <= N*new", "N >= 0", "w < 1", "dv <= N*old", "new >= (1 - w)*old"),
        holds("a + r^2*L <= 1 - r", "0 < r < 1", f"0 <= a <= {limit}", "L >= 0", "r*L <= 1 - r"),
        holds("r*w/(1 - w) <= 1 - r", "0 < r < 1", "0 <= w <= 1 - r"),
    ]


@claim(
    "From rest, the volume by QR",
    "Carrying [dh; dv] along the run with a QR factorisation at each step gives log|det "
    "dh_K/dh_0|.",
    in_prose=A_SAMPLE,
)
def from_rest_volume() -> Evidence:
    def error(seed: int, d: int = 3, length: int = 60) -> float:
        random = np.random.default_rng(seed)
        exact = sp.eye(2 * d)[:, :d]
        carried, total = np.eye(2 * d, d), 0.0
        for _ in range(length):
            root = sp.Matrix(random.integers(-2, 3, (d, d)).tolist())
            pull, mu = root * root.T / 256, sp.eye(d) / 4
            jacobian = (sp.eye(d) - pull).row_join(mu).col_join((-pull).row_join(mu))
            exact = jacobian * exact
            carried, triangle = np.linalg.qr(np.array(jacobian, dtype=float) @ carried)
            total += np.linalg.slogdet(triangle)[1]
        reference = float(ball(str(abs(exact[:d, :].det()))).log())
        return float(abs(total + np.linalg.slogdet(carried[:d])[1] - reference))

    what = "over 60 heavy-ball steps with changing Hessians, it matches the exact determinant"
    return [sampled(what, (error(seed) < 1e-9 for seed in range(3)), "float64, within 1e-9 nats")]
