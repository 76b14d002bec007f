"""Valid rules that are probably not what was meant get a warning, and ordinary ones get none."""

import re
import tomllib
from pathlib import Path

import pytest

from pbverify.loading import builtin_names, load_rule

CASES = tomllib.loads((Path(__file__).parents[1] / "cases" / "rules.toml").read_text())
GD = "h = h - eta*grad(h)"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("h = h - eta*g", r"'g' .* number.*g = grad\(h\)"),
        ("h = h - eta*g", "no gradient"),
        ("v = mu*v + grad_f; w = w - lr*v", "'grad_f'"),
        ("s = s + g^2; h = h - eta*g/sqrt(s)", "'g'"),
        ("h = h - eta*g/(1 + norm(grad(h)))", "'g'"),
        ("h = h - eta*g*tanh(grad(h))", None),
        ("m_t = b*m_{t-1} + g_t; x_t = x_{t-1} - eta*m_t", r"g = grad\(x\)"),
        ("x = x - eta*grad(x) + beta*(x - x_prev)", r"x_\{t-1\}"),
        ("w = w - eta*(2*grad(w) - grad(w + 0*old_w))", "previous value of w"),
        ("g = grad(x); x = x - eta*(2*g - g_km1)", "previous value of g"),
        ("v = mu*v - grad(h); h = h + v_new", r"next\(v\)"),
        ("v_new = mu*v - eta*grad(h); h = h + v_new", "v = v_new"),
        ("x = x - eta*grad(x) + b*(x - x_t)", "braces"),
        ("m_t = b*m_t-1 + grad(h); h = h - m_t", "m_t - 1"),
        (f"{GD} + mu*v", "give it an update"),
        (f"{GD} - lam*(h - h0)", "vector h0"),
        (f"{GD} + sqrt(2*eta)*xi", "noise xi"),
        (r"x_{t+1} = x_t - \eta\nabla f(x_t) + \sqrt{2\eta}\epsilon_t", "noise epsilon"),
        ("v = e^(-gamma*eta)*v - eta*grad(h); h = h + eta*v", r"'e' .*hyperparameter.*exp"),
        ("h = h - eta/pi*grad(h)", "3.14"),
        ("h = h - eta/t*grad(h)", "step number is k"),
        ("t = t + 1; h = h - grad(h)/t", "scalar t"),
        (f"{GD}; eta = 0.99*eta", "scalar eta"),
        ("h = h - eta*P*grad(h)", "matrix P"),
        ("θ ← θ − η*∇f(θ) − ηλθ", r"etalambda\*theta"),
        ("h = h - eta*g; g = grad(h)", "previous step's gradient"),
        ("x = x - grad(x) + b*(x - x_prev); x_prev = x", "equal after every step"),
        ("m = 0; m = b*m + grad(h); h = h - m", "starting values"),
        (f"y = h - grad(h); {GD}", "never read"),
        ("m = beta1*m + (1 - beta_1)*grad(h); h = h - m", "different names"),
        ("h = h - eta*grad(h - etta*grad(h))", "different names"),
        ("g = ∇f(h); h = h - η*g/(g·g)", r"dot\(a, b\)"),
        ("h ← h − η∇f(h)/|∇f(h)|", r"norm\(x\)"),
        ("p = p - η*∇U(q); q = q + η*∇K(p)", "potential K"),
        ("x^{k+1} = x^k - a^k*grad(x^k)", "as a power"),
        ("θ ← θ − β∇_θ L(θ − α∇_θ L(θ))", "chain rule"),
        ("x_{k+1} = x_k - H_k^{-1} ∇f(x_k)", "matrix H"),
        ("x_t = x_t - grad(x_t) + b*(x_t - x_t_1)", "earlier value of x_t"),
        ("g = grad(h); h = h - g/sum(g^T*g)", "transpose"),
        ("h = h - grad(h)/sqrt(n + 1)", "step number is k"),
        ("g = grad(h); v = b*v + dot(g, g); h = h - g/sqrt(v)", "scalar v"),
        ("v = v - sum(v)/d; h = h + v/norm(h) - grad(h)", None),
        ("x_{t+1} = x_t - k*grad(x_t)", "k is the step number too"),
        ("v = mu*v + (1 - d)*grad(h); h = h - v", "the dimension"),
        (r"x_{t+1} = x_t - \nabla f(x_t)/\sqrt{t}", "divides by zero"),
        ("h = h - grad(h)/(1 - b^k)", "divides by zero"),
        (r"x \gets x - \epsilon\nabla f(x)/\varepsilon", "one letter"),
        (r"x \gets x - M^{-1} \nabla f(x)", "matrix M"),
        (r"x \gets x - \mathbf{C} \nabla f(x)", "'C' is written like"),
        (r"x \gets x - \eta m \odot \nabla f(x)", "'m' is written like"),
        (r"x_{t+1} = x_t - \eta(\nabla f(x_t) + \epsilon_t)", "noise epsilon"),
        ("j = j + 1; h = h - grad(h)/j", "scalar j"),
        ("g_t = grad(x_t); x_{t+1} = x_t - 2*g_t + g_{t-1}", None),
        ("x_k = x_{k-1} - grad(x_{k-1})/k", r"k \+ 1"),
        ("g = grad(h); s = b*s + g^2 + eps; h = h - eta*g/(sqrt(s) + e)", None),
        ("h = h - step*clip(grad(h), -c, c)*min(1, v_max/norm(h))", None),
        ("real g; h = h - eta*(grad(h) + g)", None),
        ("g = grad(h); h = h - eta*(2*g - g_prev); g_prev = g", None),
        ("p = p - eta*grad(q); q = q + eta*p/m", None),
    ],
)
def test_warnings(text, advice):
    warnings = load_rule(text).warnings
    assert any(re.search(advice, warning) for warning in warnings) if advice else not warnings


def test_known_rules_get_no_warning():
    texts = [*builtin_names(), *(case["rule"] for case in CASES.values())]
    assert {text: found for text in texts if (found := load_rule(text).warnings)} == {}
