"""Section 5.2 and Appendix C.2."""

import sympy as sp

from proofs_checks.beds import ball, shown
from proofs_checks.checks import exactly, holds, identity
from proofs_checks.claims import BEARS_ON, Evidence, Refutation, claim

TITLE = "Section 5.2: wide networks"


@claim(
    "Assumption 1",
    "The limiting tangent kernel has a positive least eigenvalue.",
    in_prose=BEARS_ON,
    obstacle="It is a hypothesis. The check shows what it asks for: the least eigenvalue of a Gram "
    "matrix is at most half the squared distance between two feature vectors.",
    note="For a continuous kernel on a compact space without atoms, no positive bound holds for "
    "the operator, or for all samples at once. We read it as a statement about the Gram matrix of "
    "the sample at hand, so the constants depend on the sample.",
)
def assumption_1() -> Evidence:
    a, b, c = sp.symbols("a b c", real=True)
    direction = sp.Matrix([1, -1]) / sp.sqrt(2)
    rayleigh = (direction.T * sp.Matrix([[a, b], [b, c]]) * direction)[0]
    what = "the Gram matrix [[a, b], [b, c]] has a Rayleigh quotient (a - 2b + c)/2"
    return [identity(what, rayleigh, (a - 2 * b + c) / 2)]


@claim(
    "Lemma 19",
    "Near a typical start, the network's gradient is O(sqrt(n)) and O(sqrt(n))-Lipschitz.",
    in_prose=BEARS_ON,
    obstacle="The constants and the least width are not given. The checks show the scaling for "
    "one tanh layer with |x| <= 1: a unit with output weight w adds at most 1 + 2 w^2 to |grad "
    "F|^2.",
    note="R_1 is not introduced, and the bound on f_h - f_h' lacks the factor |h - h'| that "
    "Lemma 21 uses.",
)
def lemma_19() -> Evidence:
    a, b, w, x = sp.symbols("a b w x", real=True)
    t = sp.tanh(a * x + b)
    return [
        identity(
            "a unit with activation t adds t^2 + w^2 (1 - t^2)^2 (1 + x^2)",
            sum((w * t).diff(weight) ** 2 for weight in (a, b, w)),
            t**2 + w**2 * (1 - t**2) ** 2 * (1 + x**2),
        ),
        holds("t^2 + 2*w^2*(1 - t^2)^2 <= 1 + 2*w^2", "-1 <= t <= 1"),
    ]


@claim(
    "Lemma 20",
    "For wide networks and scaled steps below 2/(lambda_min + lambda_max), the mean square "
    "objective decays like R_0 exp(-lambda_min/3 times the sum of the steps).",
    in_prose="that the case meets the printed hypotheses; the correction is checked for one step "
    "of the linearised dynamics only",
    note="R_0 must also depend on delta.",
)
def lemma_20(step: str = "99/100") -> Evidence:
    n, eta, residual = sp.symbols("n eta residual", positive=True)
    # All n + 1 output parameters have derivative 1, so each takes the same step.
    moved = residual - (n + 1) * (eta / n) * (residual**2).diff(residual)
    floor, promised = (1 - 2 * sp.Rational(step)) ** 2, (-ball(step) / 3).exp()
    return Refutation(
        kind="result",
        case="m = 1 and the constant activation 1, which makes the network exactly linear at every "
        "width n. Its Gram matrix is 1 in the limit, so the scaled step 99/100 is allowed. "
        "Assumption 1 is read as a condition on that matrix.",
        witness=[
            identity(
                "a scaled step eta multiplies the residual by 1 - 2 eta (1 + 1/n)",
                moved / residual,
                1 - 2 * eta * (1 + 1 / n),
            ),
            holds(f"(1 - 2*({step})*(1 + 1/n))^2 >= {floor}", "n >= 1"),
            exactly(
                f"each step keeps at least {shown(floor)} of the objective, against the stated "
                f"{shown(promised)}, so no R_0 serves for all k",
                ball(str(floor)) > promised,
            ),
        ],
        corrected="Take the eigenvalues from 2 Theta/m. The printed constants fit half the summed "
        "square loss, while C_s is the mean square. The check covers the linearised dynamics, with "
        "X the step times that matrix, a its least eigenvalue and r the residuals.",
        correction=[
            holds(
                "norm(r - X @ r)^2 <= exp(-a/3)*norm(r)^2",
                "symmetric X",
                "vector r",
                "0 <= a <= 1",
                "a <= X <= 2 - a",
            )
        ],
        impact="The constants of Lemma 21 and Proposition 8 change, and depend on m. Theorem 4 "
        "does not use it.",
    )


@claim(
    "Lemma 21 (eqs 14 to 17)",
    "Training increases |h|^2 by at most a constant times (J_s(h_0) + R_2)/(lambda_min n).",
    in_prose=BEARS_ON,
    obstacle="R_2 and R_3 are not given. The checks are the inequality in (14), the use of "
    "Cauchy-Schwarz after it, and the step from a sum to an integral in (17), with x a step times "
    "lambda_min/6, and X the largest such product.",
    note="The sum over layers runs to L + 1, 2 R_1 C stands for 2 R_1^2 C, and J* for J_s(h_0).",
)
def lemma_21() -> Evidence:
    return [
        holds("-dot(u, g) <= -dot(h, g) + norm(u - h)*norm(g)", "vector u, h, g"),
        holds("mean(r*s)^2 <= mean(r^2)*mean(s^2)", "vector r, s"),
        holds("x <= exp(X)*(1 - exp(-x))", "0 <= x <= X"),
    ]


@claim(
    "Proposition 8",
    "Theorem 4 applies to wide networks, with a log-density ratio controlled by J_s(h_0).",
    in_prose=BEARS_ON,
    obstacle="The constants and the least width are not given. The checks compute the two "
    "quantities that the proof bounds, and its bound on the change of |h|^2.",
    note="The smoothness constant misses the 2 from the square, which halves the allowed step. The "
    "bound on the density ratio gives the biases the variance of the weights. Lemma 19 holds in "
    "one ball but is applied across A_s. Theorem 4 needs probability 1 - delta/2, where the proof "
    "has 1 - delta. The informal J_s^2 lacks the square of equation (13).",
)
def proposition_8() -> Evidence:
    n, sigma_w, sigma_b = sp.symbols("n sigma_w sigma_b", positive=True)
    w, b, y, w_0, b_0 = sp.symbols("w b y w_0 b_0", real=True)
    F = sp.Function("F")(w)
    density = sp.exp(-n * w**2 / (2 * sigma_w**2)) * sp.exp(-(b**2) / (2 * sigma_b**2))
    return [
        identity(
            "the curvature of (F - y)^2 is 2 (F'^2 + (F - y) F''), with the factor 2",
            ((F - y) ** 2).diff(w, 2),
            2 * (F.diff(w) ** 2 + (F - y) * F.diff(w, 2)),
        ),
        identity(
            "the log-density ratio weighs w^2 by n/(2 sigma_w^2), but b^2 by 1/(2 sigma_b^2)",
            sp.expand_log(sp.log(density.subs({w: w_0, b: b_0}) / density)),
            n * (w**2 - w_0**2) / (2 * sigma_w**2) + (b**2 - b_0**2) / (2 * sigma_b**2),
        ),
        holds(
            "abs(norm(h)^2 - norm(h0)^2) <= norm(h - h0)*(norm(h - h0) + 2*norm(h0))",
            "vector h, h0",
        ),
    ]


@claim(
    "Remark 22, the identity behind (18)",
    "<h, grad F> is the sum of <delta^l, f^l> over the layers l = 1 to L.",
    in_prose="that the two sums are those of the remark; for the correction, the sum over units "
    "and layers",
)
def remark_22(layers_summed: int = 1) -> Evidence:
    w_1, b_1, w_2, b_2, x = weights = sp.symbols("w_1 b_1 w_2 b_2 x")
    hidden = x * w_1 + b_1
    output = hidden * w_2 + b_2
    ones = dict.fromkeys(weights, 1)
    true = sp.Add(*(p * output.diff(p) for p in (w_1, b_1, w_2, b_2))).subs(ones)
    printed = sp.Add(*[w_2 * hidden, output][:layers_summed]).subs(ones)
    later_layers, u = sp.Function("g"), sp.Symbol("u")
    F = later_layers(hidden)
    return Refutation(
        kind="remark",
        case="One hidden unit, the identity activation, and every parameter and the input at 1.",
        witness=[
            exactly(f"<h, grad F> = {true}, and the printed sum is {printed}", true != printed)
        ],
        corrected="Sum to L + 1. The output layer adds F(x) itself, and (18) gains that term.",
        correction=[
            identity(
                "in any layer, the parameters of a unit add its delta times its f",
                w_1 * F.diff(w_1) + b_1 * F.diff(b_1),
                hidden * later_layers(u).diff(u).subs(u, hidden),
            )
        ],
        impact="The proof of Lemma 21 uses the same identity, and gains one term.",
    )


@claim(
    "Remark 23, the limit of tr log",
    "If tr S^r vanishes for r > 2, the series of the logarithm makes S add e tr S - e^2 tr S^2 to "
    "tr log(Id - eta H), where e is the scaled step.",
    in_prose="that the case meets the printed hypotheses, and that the remainder vanishes in the "
    "limit",
    note="The next display bounds tr log, while Theorem 4 needs its negative, in which tr S^2 "
    "cannot be dropped. Its 3 tr(Theta)/(2m) is 3 tr(Theta)/m in Section 5.2, and the latter is "
    "right. The formula for tr S lacks a factor 2/n.",
)
def remark_23(weights: tuple[str, str] = ("1", "-1")) -> Evidence:
    x, e = sp.Symbol("x", positive=True), sp.Rational(1, 10)
    eigenvalues, copies = (x**2 + x, x**2 - x), 1 / (2 * x**2)
    trace, square, cube, fourth = (
        sp.limit(copies * sum(s**r for s in eigenvalues), x, 0) for r in (1, 2, 3, 4)
    )
    true = sp.limit(copies * sum(sp.log(1 - e * s) for s in eigenvalues), x, 0)
    printed = sp.Rational(weights[0]) * e * trace + sp.Rational(weights[1]) * e**2 * square
    return Refutation(
        kind="remark",
        case="e = 1/10, and S has N eigenvalues at each of x^2 + x and x^2 - x, where x^2 = 1/(2N) "
        "and N grows. This meets the premises from which the formula is derived.",
        witness=[
            exactly(
                "tr S, tr S^2, tr S^3 and tr S^4 tend to 1, 1, 0 and 0",
                (trace, square, cube, fourth) == (1, 1, 0, 0),
            ),
            exactly(
                f"the limit is {true}, and the printed formula gives {printed}", true < printed
            ),
        ],
        corrected="S adds -e tr S - (e^2/2) tr S^2. The remainder is at most the sum of |e s|^3 "
        "over its eigenvalues s, which vanishes with tr S^4.",
        correction=[
            holds(
                "abs(logdet(I - X) + trace(X) + trace(X @ X)/2) <= trace(abs(X)^3)",
                "symmetric X",
                "-1/2 <= X <= 1/2",
            )
        ],
        impact="None on Proposition 8, which keeps the exact tr log.",
    )


@claim(
    "Limit of the curvature term in Section 5.2",
    "For large k and n, a step costs at most 3 e tr(Theta)/m, and a time of order log m suffices.",
    in_prose=BEARS_ON,
    obstacle="It rests on limits without rates. The check is the Gauss-Newton part, which "
    "is 2X with X = e Theta/m.",
)
def curvature_limit(constant: str = "3") -> Evidence:
    return [holds(f"-logdet(I - 2*X) <= {constant}*trace(X)", "symmetric X", "0 <= X <= 1/4")]
