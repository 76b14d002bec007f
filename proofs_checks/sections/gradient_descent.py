"""Section 4 and its proofs in Appendix A."""

import sympy as sp

from proofs_checks.beds import ball, null_confidence, shown
from proofs_checks.checks import exactly, holds, identity, logdet_is
from proofs_checks.claims import Evidence, claim
from proofs_checks.sections import shared_steps as steps

TITLE = "Section 4: gradient descent"

SMOOTH = ("symmetric H", "-M <= H <= M", "eta > 0", "2*eta*M <= 1")


@claim(
    "Theorem 4, density and injectivity steps (eq 6)",
    "A gradient step has log|det J| = log|det(I - eta H)| in every dimension, and it keeps at "
    "least half of each distance on a set where the gradient is M-Lipschitz and eta M <= 1/2.",
    in_prose="that -eta times the gradient is then a 1/2-Lipschitz field",
    taken_as_known=f"for the rest of the theorem, {steps.MARKOV}",
    note="In (6), h_T and the h_k of the density ratio stand for h_K. In the proof, the update map "
    "lacks its gradient, and the line on total probability conditions twice on the same event. The "
    "proof uses rho_0(A_s^0) >= 1 - delta/2 for each s, while the hypothesis gives that on average "
    "over s. Applying Markov's inequality with the indicator of A_s^0 inside the mean closes this "
    "gap and makes the '+ delta' unnecessary, so the theorem stands.",
)
def theorem_4(sign: str = "-", lipschitz: str = "1/2") -> Evidence:
    return [
        logdet_is(steps.GD, f"logdet(I {sign} eta*hess(h))"),
        steps.step_keeps_points_apart(lipschitz),
    ]


@claim(
    "Theorem 4 needs smoothness between all pairs of points",
    "If 'M-smooth on A_s' is weakened to a bound on the Hessian at each point of A_s, there is an "
    "objective for which the bound fails with probability above 0.9, at delta = 1/20.",
    in_prose="the construction of the staircase, and the threshold at which the bound then fails",
    taken_as_known="that a staircase can be smoothed on gaps of arbitrarily small probability, and "
    "that the squared norm of a standard normal vector has the chi-square law",
    note="This is a caution for readers and no fault of the paper, whose proof uses the pairwise "
    "meaning. A small Hessian at the visited points does not establish the hypothesis.",
)
def smoothness_is_pairwise(d: int = 16) -> Evidence:
    # On each cube of side 1/4 let the gradient be the cube's centre: the Hessian is 0 there, and a
    # step of size 1 lands within 1/8 of the origin in each coordinate. On the null bed the bound
    # then fails once |h_0|^2 > 2 (confidence) + d/64. The gaps between cubes take delta/2.
    threshold = 2 * null_confidence() + ball(d) / 64
    failure = (threshold / 2).gamma_upper(ball(d) / 2, regularized=1) - ball("1/40")
    what = (
        f"with Psi = 0, d = {d} and a staircase gradient, one step fails with probability at least "
        f"{shown(failure)}"
    )
    return [exactly(what, failure > ball("9/10"))]


@claim(
    "Equations (9) to (11), the algebra",
    "Conditioning on a set of mass a adds -log a to the log-density ratio, and that is at most "
    "delta when a >= 1 - delta/2. The eigenvalues of I - eta H are positive, so tr log exists.",
    in_prose="that the three densities in the identity are those of the proof",
)
def equations_9_to_11(slack: str = "delta") -> Evidence:
    end, start, prior_at_end, a = sp.symbols("end start prior_at_end a", positive=True)
    return [
        identity(
            "the conditioned log-density ratio splits into its three terms",
            sp.log(end / prior_at_end),
            sp.log(end / (start / a)) + sp.log(start / prior_at_end) - sp.log(a),
        ),
        holds(f"-log(1 - delta/2) <= {slack}", "0 < delta < 1"),
        holds("I - eta*H > 0", *SMOOTH),
        holds("logdet(I - eta*H) == trace(log(I - eta*H))", *SMOOTH),
    ]


@claim(
    "Lemma 5",
    "If -M <= H <= M and eta <= 1/(2M), then -tr log(I - eta H) <= eta tr H + "
    "eta^2 |H|_F^2 <= (3/2) eta |H|_TR.",
    in_prose="",
    note="The proof's first display has a stray sum over k, and its last '=' stands for '<='.",
)
def lemma_5(linear: str = "1", ratio: str = "3/2") -> Evidence:
    middle = f"{linear}*eta*trace(H) + eta^2*trace(H @ H)"
    return [holds(f"-trace(log(I - eta*H)) <= {middle} <= {ratio}*eta*trace(abs(H))", *SMOOTH)]


@claim(
    "Remarks after Lemma 5, and footnotes 4, 5 and 7",
    "eta |H|_TR is at most d/2. Per unit step, the volume term tends to the "
    "Laplacian. A standard normal h has E |h|^2/d = 1. The margin loss is at least the 0-1 loss.",
    in_prose="the sum of the two identities over eigenvalues and coordinates",
    taken_as_known="the singular value decomposition, which gives the definitions in footnote 4",
)
def small_remarks(bound: str = "d/2", margins: str = "gamma > 0") -> Evidence:
    eta, eigenvalue, z = sp.symbols("eta eigenvalue z", real=True)
    per_unit_step = -sp.log(1 - eta * eigenvalue) / eta
    second_moment = sp.integrate(z**2 * sp.exp(-(z**2) / 2), (z, -sp.oo, sp.oo))
    return [
        holds(f"eta*trace(abs(H)) <= {bound}", *SMOOTH),
        identity("-log(1 - eta l)/eta tends to l", sp.limit(per_unit_step, eta, 0), eigenvalue),
        identity("each coordinate has mean square 1", second_moment / sp.sqrt(2 * sp.pi), 1),
        # An example with the margin y is counted if y <= gamma, and is an error if y <= 0.
        holds(
            "mean(1 - sign(max(y - gamma, 0))) >= mean(1 - sign(max(y, 0)))", "vector y", margins
        ),
    ]
