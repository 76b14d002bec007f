"""Rules as papers print them, each against the same rule in the plain notation."""

import pytest

import pbverify as pb
from pbverify.rules.parse import parse_formula, parse_rule
from pbverify.rules.printing import show

GD = "x = x - eta*grad(x)"
LAG = "y = x - eta*grad(x) + beta*(x - x_prev); x_prev = x; x = y"
MOMENTUM = "v = mu*v - eta*grad(x); x = x + v"
ADAM = """g = grad(theta); m = beta_1*m + (1 - beta_1)*g; v = beta_2*v + (1 - beta_2)*g^2
theta = theta - alpha*(m/(1 - beta_1^(k + 1)))/(sqrt(v/(1 - beta_2^(k + 1))) + epsilon)"""
ADAM_PRINTED = """
Algorithm 1: Adam, our proposed algorithm for stochastic optimization.
Require: α: Stepsize
Require: β_1, β_2 ∈ [0, 1): Exponential decay rates for the moment estimates
  m_0 ← 0 (Initialize 1st moment vector)
  v_0 ← 0 (Initialize 2nd moment vector)
  t ← 0 (Initialize timestep)
  while θ_t not converged do
    t ← t + 1
    g_t ← ∇_θ f_t(θ_{t−1}) (Get gradients w.r.t. stochastic objective at timestep t)
    m_t ← β_1 · m_{t−1} + (1 − β_1) · g_t (Update biased first moment estimate)
    v_t ← β_2 · v_{t−1} + (1 − β_2) · g_t² (Update biased second raw moment estimate)
    m̂_t ← m_t/(1 − β_1^t) (Compute bias-corrected first moment estimate)
    v̂_t ← v_t/(1 − β_2^t)
    θ_t ← θ_{t−1} − α · m̂_t/(√v̂_t + ϵ) (Update parameters)
  end while
  return θ_t (Resulting parameters)
"""
ADAM_LATEX = r"""
\begin{algorithmic}[1]
\Require $\alpha$: Stepsize
\State $m_0 \gets 0$, $v_0 \gets 0$
\For{$t = 1, \dots, T$}
\State $g_t \gets \nabla_{\theta} f_t(\theta_{t-1})$ \Comment{Get gradients}
\State $m_t \gets \beta_1 \cdot m_{t-1} + (1-\beta_1) \cdot g_t$
\State $v_t \gets \beta_2v_{t-1} + (1-\beta_2) g^2_t$ % the second moment
\State $\widehat{m}_t \gets m_t / (1-\beta^t_1)$
\State $\hat v_t \gets \frac{v_t}{1-\beta_{2}^{t}}$
\State $\theta_t \gets \theta_{t-1} - \alpha \widehat{m_t} / (\sqrt{\hat{v}_t} + \varepsilon)$
\EndFor
\end{algorithmic}
"""
SPELLINGS = {
    GD: [
        "x_{t+1} = x_t - eta*grad f(x_t)",
        "x_{k+1} = x_{k} - eta*grad(x_{k})",
        "x_t = x_{t-1} - eta*grad(x_{t-1})",
        "x_{n + 1} = x_n - eta grad(x_n)",
        "x[k+1] = x[k] - eta*grad(x[k])",
        "x[i+1] = x[i] - eta*grad_f(x[i])",
        "x_(t+1) = x_t - eta*grad(x_t)",
        "x(t+1) = x(t) - eta*grad(x(t))",
        "x^{k+1} = x^k - eta*grad(x^k)",
        r"x^{(t+1)} = x^{(t)} - \eta \nabla f(x^{(t)})",
        r"x^+ = x - \eta\nabla f(x)",
        "next(x) = x - eta*grad(x)",
        "x <- x - eta*grad(x)",
        "x = x - eta grad(x)",
        r"x_{t+1} = x_t - \eta \nabla f(x_t) (3)",
        r"x_{t+1} = x_t - \eta \nabla f(x_t), \quad (2.1)",
        "x = x - eta*f'(x)",
        r"x := x - \eta \frac{\partial L}{\partial x}",
        "x_{t+1} = x_t - η ∂L/∂x_t",
        r"x_{k+1} = x_k - \eta \nabla f(x_k), \quad k = 0, 1, 2, \ldots",
        "x -> x - eta*grad(x)",
        "x ← x − η∇f(x)",
        "x = x - η∇C(x)",
        "xₜ₊₁ = xₜ − η∇ℓ(xₜ)",
        r"x \leftarrow x - \eta \, \nabla_x \mathcal{L}(x).",
        r"$$ x_{t+1} := x_t - \eta_t \nabla f_{i_t}(x_t) $$",
        r"\[ \mathbf{x}_{t+1} = \mathbf{x}_t - \eta \nabla F(\mathbf{x}_t; \xi_t), \]",
        r"x_{t+1} = x_t - \eta g_t, \quad \text{where } g_t = \nabla f(x_t)",
        r"g_t = \nabla f(x_t), \qquad x_{t+1} = x_t - \eta_tg_t",
        r"x_{t} = x_{t} - \eta \left[ \nabla f \left( x_{t} \right) \right]",
        "for t in range(T):\n    x = x - eta*grad(x)",
        "x = 0\nrepeat\n  x <- x - eta*grad(x)\nuntil it converges",
    ],
    LAG: [
        "x_{t+1} = x_t - eta*grad f(x_t) + beta*(x_t - x_{t-1})",
        r"x_{k+1} = x_k - \eta \nabla f(x_k) + \beta (x_k - x_{k-1})",
        "x[n] = x[n-1] - eta*grad(x[n-1]) + beta*(x[n-1] - x[n-2])",
        "\\begin{align*}\nx_{k+1} &= x_k - \\eta\\nabla f(x_k) \\\\\n"
        "&\\quad + \\beta\\bigl(x_k - x_{k-1}\\bigr) \\label{eq:hb}\n\\end{align*}",
    ],
    MOMENTUM: [
        r"v_{t+1} = \mu v_t - \eta \nabla f(x_t) \\ x_{t+1} = x_t + v_{t+1}",
        "x_{t+1} = x_t + v_{t+1}; v_{t+1} = mu*v_t - eta*grad(x_t)",
        "v_t = mu*v_{t-1} - eta*grad(x_t); x_{t+1} = x_t + v_t",
        "v_{t+1/2} = mu*v_{t-1/2} - eta*grad(x_t); x_{t+1} = x_t + v_{t+1/2}",
        r"""\left\{\begin{array}{l} v \gets \mu v - \eta\nabla f(x), \\
        x \gets x + v. \end{array}\right.""",
        "v ← μv − η∇f(x), x ← x + v",
        "g = grad(x); v = μv - ηg; x = x + v",
    ],
    ADAM: [ADAM_PRINTED, ADAM_LATEX],
    "theta = theta - eta*grad(theta)": [
        r"\theta_{t+1} = \theta_t - \eta \nabla f(\theta_t)",
        "θ ← θ − η∇f(θ)",
        r"\boldsymbol\theta \gets \boldsymbol{\theta} - \eta \nabla_{\boldsymbol\theta} J(\theta)",
    ],
    "y = x + eta*v; v = v - eta*grad(x); x = y": [
        "x_{t+1} = x_t + eta*v_t; v_{t+1} = v_t - eta*grad(x_t)"
    ],
    "x = x - eta*grad(next(x))": [r"x_{k+1} = x_k - \eta \nabla f(x_{k+1})"],
    "p = p - eta/2*grad(q); q = q + eta*p; p = p - eta/2*grad(q)": [
        r"""p_{n+1/2} = p_n - \frac{\eta}{2} \nabla U(q_n) \\ q_{n+1} = q_n + \eta p_{n+\frac12} \\
        p_{n+1} = p_{n+\frac{1}{2}} - \tfrac\eta2 \nabla U(q_{n+1})"""
    ],
    "g = grad(x); x = x - eta*(g/norm(g))": [
        r"g = \nabla f(x); x \gets x - \eta \frac{g}{\|g\|}",
        r"x \gets x - \eta \frac{\nabla f(x)}{\left\lVert \nabla f(x) \right\rVert_2}",
        "g = grad(x); x = x - eta*(g/||g||)",
        r"g = \nabla f(x); x \gets x - \eta \frac{g}{\sqrt{g^\top g}}",
        r"g = \nabla f(x); x \gets x - \eta \frac{g}{\sqrt{\langle g, g \rangle}}",
    ],
    "g = grad(x); s = s + g*g; x = x - eta/sqrt(s + epsilon)*g": [
        r"""g_t = \nabla f(x_t) \\ s_t = s_{t-1} + g_t \odot g_t \\
        x_{t+1} = x_t - \frac{\eta}{\sqrt{s_t + \epsilon}} g_t"""
    ],
    "Eg2 = gamma*Eg2 + grad(x)^2; x = x - beta^(k + 1)*Eg2/norm(x)^2": [
        r"""E[g^2]_t = \gamma E[g^2]_{t-1} + \nabla f(x_t)^2
        x_{t+1} = x_t - \beta^t E[g^2]_t/\|x_t\|^2_2"""
    ],
    "scalar v; v = beta*v + norm(grad(x))^2; x = x - grad(x)/sqrt(v)*(x/2)": [
        r"""v_{t+1} = \beta v_t + \|\nabla f(x_t)\|^2
        x_{t+1} = x_t - \frac{\nabla f(x_t)}{\sqrt{v_{t+1}}} \frac{x_t}{2}"""
    ],
    "x = x - b^k*(x + grad(x))/(k + 1)": [r"x_{t+2} = x_{t+1} - b^t (x_{t+1} + ∇f(x_{t+1}))/(t+1)"],
    "x = x - eta*(grad(x) + lambda*x)": [
        "x ← x − η(∇f(x) + λx)",
        r"g_t = \nabla f(x_{t-1}); g_t = g_t + \lambda x_{t-1}; x_t \gets x_{t-1} - \eta g_t",
    ],
    "x = x - eta*sign(grad(x))": [r"x_{t+1} = x_t - \eta\,\operatorname{sign}(\nabla f(x_t))"],
    "x = x - alpha/sqrt(k + 1)*grad(x)": [
        r"\alpha_t = \alpha/\sqrt t; x_t = x_{t-1} - \alpha_t \nabla f(x_{t-1})",
        "for t = 1 to T do\n x ← x − α/√t · ∇f(x)\nend for",
    ],
    "v = exp(-gamma*eta)*v - eta*grad(x); x = x + eta*v": [
        r"v \gets e^{-\gamma\eta} v - \eta\nabla f(x); x \gets x + \eta v"
    ],
    "x = x - inv(hess(x)) @ grad(x)": [r"x_{k+1} = x_k - [\nabla^2 f(x_k)]^{-1} \nabla f(x_k)"],
    "matrix P; x = x - eta*P @ grad(x)": [r"matrix P; x \gets x - \eta P \nabla f(x)"],
    "g = grad(x); x = x - (objective(x) - f_star)/norm(g)^2*g": [
        r"x_{t+1} = x_t - \frac{f(x_t) - f^*}{\|\nabla f(x_t)\|^2} \nabla f(x_t)"
    ],
    "noise xi; x = x - eta*grad(x) + sqrt(2*eta)*xi": [
        r"noise \xi_t; x_{t+1} = x_t - \eta \nabla U(x_t) + \sqrt{2\eta}\,\xi_t",
        r"x \gets x - \eta\nabla U(x) + \sqrt{2\eta}\xi, \quad \xi \sim \mathcal{N}(0, I)",
    ],
    "potential K; p = p - eta*grad(q); q = q + eta*grad(K, p)": [
        r"potential K; p \gets p - \eta \nabla U(q); q \gets q + \eta \nabla K(p)",
        "potential K; p = p - η*∇U(q); q = q + η*∇K(p)",
    ],
    "dx/dt = v; dv/dt = -(gamma*v) - grad(x)": [
        r"\dot{x} = v, \quad \dot v = -\gamma v - \nabla f(x)",
        r"\frac{dx}{dt} = v(t) \\ \frac{\mathrm{d}v}{\mathrm{d}t} = -\gamma v(t) - \nabla f(x(t))",
        "ẋ = v; v̇ = −γv − ∇f(x)",
    ],
}


def steps(rule):
    return {variable: show(update) for variable, update in rule.updates.items()}


@pytest.mark.parametrize(
    ("text", "plain"), [(text, plain) for plain, texts in SPELLINGS.items() for text in texts]
)
def test_a_spelling_is_read_as_the_plain_rule(text, plain):
    rule, expected = parse_rule(text), parse_rule(plain)
    assert steps(rule) == steps(expected)
    assert rule.state == expected.state
    assert (rule.flow, rule.warnings) == (expected.flow, ())
    assert rule.weights in ("x", "theta", "q") or not rule.plain


def test_adam_as_printed_gives_its_formula():
    assert pb.derive(ADAM_PRINTED).logdet == "d*log(beta_1) + d*log(beta_2)"
    assert pb.verify(ADAM_LATEX, r"d \log \beta_1 + d\log(\beta_2)").verdict == "proved"


def test_longer_lags_shift_along():
    rule = parse_rule("x_{t+1} = a*x_t + b*x_{t-2} - grad(x_t)")
    assert steps(rule) == {"x": "a*x + b*x_prev2 - grad(x)", "x_prev": "x", "x_prev2": "x_prev"}


@pytest.mark.parametrize(
    ("claim", "plain"),
    [
        ("sum(x_t*x_{t-1}*x_{t+1})", "sum(x*x_prev*next(x))"),
        (r"\log|\det J| = \log|\det(I - \eta \nabla^2 f(x_t))|", "logdet(I - eta*hess(x))"),
        (r"d\,\ln\beta + \operatorname{tr}(x x^\top)", "d*log(beta) + trace(outer(x, x))"),
        (r"x^T \nabla^2 f(x) x e^{\eta}", "dot(hess(x) @ x, x)*exp(eta)"),
    ],
)
def test_a_formula_may_be_written_likewise(claim, plain):
    rule = parse_rule(SPELLINGS[LAG][0])
    assert parse_formula(claim, rule) is parse_formula(plain, rule)


@pytest.mark.parametrize(
    ("text", "state", "hyperparameters"),
    [
        ("x_t = x_t - eta_t*grad(x_t)", ["x_t"], ("eta_t",)),
        ("θ ← θ − ηλθ", ["theta"], ("etalambdatheta",)),
        ("h = where(\nh <-1, e^a, h^T)", ["h"], ("e", "a", "T")),
    ],
)
def test_plain_text_is_never_read_as_a_paper(text, state, hyperparameters):
    rule = parse_rule(text)
    assert (list(rule.state), rule.hyperparameters) == (state, hyperparameters)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (r"x \gets x - \eta/2 \nabla f(x)", r"a/\(b\*c\) or \(a/b\)\*c"),
        (r"x \gets x - \eta/\beta(1 - x)", r"a/\(b\*c\) or \(a/b\)\*c"),
        ("x ← x − √2η∇f(x)", r"sqrt\(a\*b\) or sqrt\(a\)\*b"),
        (r"x \gets x - \sigma(1 - x)", r"sigma\*\(\.\.\.\).*function sigma"),
        (r"x \gets x - \eta(t) \nabla f(x)", r"eta\*\(\.\.\.\).*function eta"),
        ("x_{t+1} = x - eta*grad(x_t)", r"x_\{t\+1\} or x_\{t\}"),
        ("x' = x - eta*grad(x)", "next.*dx/dt"),
        (r"p \gets p - \nabla U(q); q \gets q + \nabla K(p)", "one objective or two"),
        (r"x \gets x - \nabla f(x; a) + \nabla f(x; b)", "one objective or two"),
        (r"x_{t+1} = x_t - \beta^T x_t", r"power x\^\(T\)"),
        ("x_{t+1} = x_{k-1}", "time could be t or k"),
        ("x_{t+1} = x_t - x_{t+2}", "not computed"),
        ("x_{t+1} = x_t - x_{t+1/2}", "not computed"),
        ("x_{t+1} = a_t*x_t/a_{t-1}", "not computed"),
        ("x_{t+1} = x_t; x_{t+2} = x_t", "cannot compute both"),
        ("x_{t+1} = x_{t-1/0}", "an index is t plus"),
        ("x_{t+1,i} = x_{t,i}", "neither a word nor a time"),
        (r"x \gets [x - \nabla f(x)]_+", "neither a word nor a time"),
        (r"x \gets x - \eta x % decay", "comment or be a remainder"),
        (r"x \gets x - \sin^2 x", r"sin\(x\)\^2"),
        (r"x \gets x - \delta t \nabla f(x)", "one name or a product"),
        (r"x \gets x/\|x\|_1", r"sum\(abs\(x\)\)"),
        ("for t = T to 1 do\nx = x/t", "after 'for'"),
        ("h = h - eta*h[0]", "no indices"),
        (r"x \gets \sqrt[3]{x}", "another root"),
        (r"x \gets x - \nabla f", "give the point"),
        (r"\ddot{x} = -\nabla f(x)", "two equations"),
        (r"x \gets x - \|x", "not closed"),
        (r"x \gets x - \eta \nabla f(x) for all x", "operator is missing"),
        ("x \\gets x\n  x \\gets \\alpha \\foo{x}", r"line 2, column 18: '\\foo'"),
        ("while 1:\nfor i = 1 to 5:\nx = x - grad(x)", "one loop"),
        ("z = x\nwhile 1:\nx = x - z", "vector z"),
        ("\theta_{t+1} = \theta_t - \nabla f(\theta_t", "raw string"),
    ],
)
def test_what_is_not_clear_is_an_error(text, message):
    with pytest.raises(pb.InputError, match=message):
        parse_rule(text)
