"""Text that is easy to misread is read as its writer meant it, or refused."""

import pytest

import pbverify as pb
from pbverify.rules.parse import parse_formula, parse_rule

HEAVY_BALL = r"x_{t+1} = x_t - \eta \nabla f(x_t) + \beta(x_t - x_{t-1})"
TIMED = "\n x ← x − ∇f(x)/(t + 1)"


def same(text, plain):
    return parse_rule(text).updates == parse_rule(plain).updates


def refused(text, message):
    with pytest.raises(pb.InputError, match=message):
        parse_rule(text)


@pytest.mark.parametrize(
    ("by_q", "by_p"),
    [
        (r"\frac{\partial H}{\partial q}", r"\frac{\partial H}{\partial p}"),
        ("∂H/∂q", "∂H/∂p"),
        (r"\nabla_q H(q)", r"\nabla_{p} H(p)"),
        ("∇_{q_t} H(q)", "∂H/∂p"),
        ("∇_qH(q)", "∇_pH(p)"),
        (r"\nabla_{\mathbf{q}} \mathcal{H}(q)", r"\partial \mathcal{H} / \partial p"),
    ],
)
def test_one_function_has_one_variable(by_q, by_p):
    refused(f"p ← p − η*{by_q}; q ← q + η*{by_p}", "by both q and p.*potential K")


@pytest.mark.parametrize(
    "text",
    [
        "y = x - a*∇_x f(x); x = x - b*∇_y f(y)",
        r"y_t = x_t - a \nabla_x f(x_t); x_{t+1} = x_t - b \nabla_{y} f(y_t)",
    ],
)
def test_a_gradient_may_be_named_after_its_own_point(text):
    assert same(text, "x = x - b*grad(x - a*grad(x))")
    assert not parse_rule(text).warnings


@pytest.mark.parametrize(
    "text",
    [
        "w ← w − η ∇_w L(w); b ← b − η ∇_b L(b)",
        "w_{t+1} = w_t − η ∇_w L(w_t); b_{t+1} = b_t − η ∇^2_b L(b_t) b_t",
        "x_{t+1/2} = x_t + β(x_t − x_{t-1}); y_{t+1/2} = y_t + β(y_t − y_{t-1})\n"
        "x_{t+1} = x_{t+1/2} − η ∇_x f(x_{t+1/2}); y_{t+1} = y_{t+1/2} + η ∇_y f(y_{t+1/2})",
        "r_{t+1/2} = r_t − η ∇_θ E(θ_t); θ_{t+1} = θ_t + η ∇_r E(r_{t+1/2})\n"
        "r_{t+1} = r_{t+1/2} − η ∇_θ E(θ_{t+1})",
        "u = r − η ∇_θ E(θ); θ ← θ + η ∇_u E(u); r ← u − η ∇_θ E(θ)",
        "u = ∇_x f(x); x ← x − η ∇_u f(u)",
        "u = β x; z = β y; x ← u − η ∇_u f(u); y ← z + η ∇_z f(z)",
        "x_{s+1} = x_s − ∇_{x_s} f(x_s); d_{s+1} = d_s + ∇_{d_s} f(d_s)",
        r"\dot{x} = -\nabla_x f(x) \\ \dot{y} = \nabla_y f(y)",
    ],
)
def test_gradients_by_two_state_vectors_may_be_partial(text):
    refused(text, "function of two vectors")


def test_a_look_ahead_point_is_no_second_variable():
    text = "y_t = x_t + β(x_t − x_{t-1}); x_{t+1} = y_t − η ∇_y f(y_t) − γ ∇_x f(x_t)"
    assert same(text, text.replace("∇_y", "∇").replace("∇_x", "∇"))


@pytest.mark.parametrize("by_y", ["∇_y f(x)", "∇_y f(x, y)", "∂f/∂y"])
def test_a_partial_gradient_is_not_the_gradient_at_another_point(by_y):
    refused(f"x ← x − ∇_x f(x); y ← y + {by_y}", "by both x and y")
    refused(f"y ← y + {by_y}; x ← x − ∇_x f(x)", "by both y and x")


@pytest.mark.parametrize(
    "line",
    [
        *("Require: x ← 2x", "Input: η = 1/‖x‖", r"\Require $x_0$; $x \gets 2x$", "Input: x ↦ 2x"),
        *("Input: η = 0.1 x", "Algorithm 1; x ← 2x", "Input: x *= 2", "Input: x_{t+1} = 0"),
        *("Input: η = 1/L, L = ‖x‖", "Input: η = 0.1 exp(-x)", "Input: η_t = 1/‖∇f(x_t)‖"),
        *("Input: β, η = 0.9, 1/‖x‖", "Input: η, β = 1/‖x‖, 0.9", "Input: (η, β) = (xᵀx, 1)"),
        *("Input: η (step size) = 1/‖𝐱‖", "Input: η: step size = min(1, x²)", "Input: η = -1"),
        *(r"Input: $\eta = \max\{c : f(\mathbf{x}_{t-1}) > c\}$", "Input: x^{k+1} = 2 x^k"),
        *("Input: η(x) = 1/‖x‖", "Input: η = β = 1/‖x‖", "Input: η (default η = 1/‖x‖)"),
    ],
)
def test_a_line_that_is_left_out_hides_no_statement(line):
    refused(f"{line}\n x ← x − η∇f(x)", "could be lost")
    refused(f"{line}\nrepeat\n x ← x − η∇f(x)\nuntil done", "could be lost")


@pytest.mark.parametrize("line", ["end; x ← 2x", "until x = 0; x ← 2x", "Output: x ← 2x\nend"])
def test_a_loops_last_line_hides_no_statement(line):
    refused(f"while not converged do\n x ← x − η∇f(x)\n{line}", "could be lost")


@pytest.mark.parametrize(
    "line",
    [
        *(r"Require: $\{(a_i, b_i)\}_{i=1}^n$, $f: R^d \to R$", "Input: x_0 = 0, η >= 0"),
        *("Require: η (default 0.1)", "Ensure: x = argmin f", "Algorithm 1: with η = 1"),
        *(
            "Require: η = 0.1",
            "Input: η = 0.1, gradient oracle ∇f",
            "Input: η = 2 for the step in x",
            r"\Require $\eta_0 = 10^{-3}$: step size, $\epsilon = 1e-8$",
        ),
        *("Require: η = 1/L", "Input: x_0 = 0, η := 2β", "Input: k = 1", "Input: t = 0"),
        *("Require: η = 0.001 (step size for x)", "Require: η ← 0.1", "Require: η = 3×10^{-4}"),
        *("Require: ε = 10⁻⁸, β = (0.9, 0.999)", "Require: η = 0.9 by default, nesterov = False"),
        *(r"Require: $v_0 = \mathbf{0}$", "Input: m_0 = v_0 = 0, y_0 = x_0, x_0 = x_{-1}"),
        *(r"Input: data S = \{(x_i,y_i)\}_{i=1}^n", "Input: number of samples n = 100"),
        *("Input: f(x) = (1/n) Σ f_i(x)", "Input: x ← x^{(0)}, η_t = α/√t", "Input: x = v = 0"),
        *("Input: η = 0.1: step size for x", "Input: η = 0.1, weights x", "Input: x_0, η ← 0, 1"),
    ],
)
def test_inputs_and_results_are_left_out(line):
    text = f"{line}\nrepeat\n x ← x − η∇f(x)\nuntil x = 0\nreturn y = x/2"
    assert same(text, "x = x - eta*grad(x)")


@pytest.mark.parametrize("header", ["", "for t = 1 to T:\n"])
def test_a_result_needs_no_end_before_it(header):
    step = f"{header} x_{{t+1}} = x_t − η∇f(x_t)\n"
    for result in (r"Output: \bar{x} = \frac{1}{T}\sum_{t=1}^T x_t", "Output: x = x_{T+1}"):
        assert same(step + result, "x = x - eta*grad(x)")
    assert same(step + "Output: x = x_T", "x = x - eta*grad(x)")
    for result in ("Output: x ← 2x", "Output: x -= λ x", "return η = 1/‖x_t‖"):
        refused(step + result, "could be lost")


@pytest.mark.parametrize(
    ("start", "t"),
    [
        *[(f"{t} = 5", t) for t in "tksmlr"],
        *[(f"{t} = 5", "t") for t in ("𝑡", r"\mathit{t}", "{t}", "t_0", "x_0,t", "counter t")],
        *[("t, v = 5, 0", "t"), ("η (default 0.1, t = 5)", "t"), ("s ← 5 (first step)", "s")],
    ],
)
def test_the_start_of_a_counter_that_is_read_is_not_lost(start, t):
    text = f"Input: {start}\nwhile not converged do\n x_{{{t}+1}} = x_{t} − ∇f(x_{t})"
    refused(f"{text}/({t} + 3)\nend", "could be lost")
    assert same(f"{text}\nend", "x = x - grad(x)")


@pytest.mark.parametrize("name", ["d", "k"])
def test_an_input_is_not_taken_for_the_dimension_or_the_step_number(name):
    refused(f"Require: {name} = 0.5\n x ← x − ∇f(x)/({name} + 1)", "could be lost")


def test_a_value_that_is_left_out_gets_a_warning_if_the_step_reads_it():
    text = "Require: η = 1/L, T = 100, t_0 = 5\n x_{t+1} = x_t − η∇f(x_t)/(t + t_0)"
    first, second = parse_rule(text).warnings
    assert "'eta' was left out" in first
    assert "'t_0' was left out" in second
    assert not parse_rule(f"{text}\ndefault eta = 0.1, t_0 = 5").warnings


def test_a_formula_loses_no_equation():
    with pytest.raises(pb.InputError, match="could be lost"):
        parse_formula("Input: β = 1/η\n d log(β)", parse_rule(HEAVY_BALL))


def test_a_bracket_after_a_derivative_may_be_its_point():
    refused(r"x \gets x - \frac{\partial f}{\partial x}(x + c)", "a point or a factor")


def test_one_variable_may_be_taken_at_two_times():
    text = r"x_{t+1} = x_t - ∂f/∂x_t - \nabla_{x_{t+1}} f(x_{t+1}) - \nabla_x f(2 x_t)"
    assert same(text, "x = x - grad(x) - grad(next(x)) - grad(2*x)")


@pytest.mark.parametrize(
    "derivative", [r"\frac{dH}{dq}", r"\frac{\mathrm{d}H}{\mathrm{d}q}", "dH/dq"]
)
def test_a_straight_d_is_no_factor(derivative):
    refused(rf"q \gets q - \eta {derivative}", "derivative or a quotient")


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ("x^{k+1}", "x^k"),
        ("x^{k}", "x^{k-1}"),
        ("x^(k+1)", "x^(k)"),
        ("x^{(t+1)}", "x^{(t)}"),
        (r"\mathbf{x}^{(k+1)}", r"\mathbf{x}^{(k)}"),
        ("x(t+1)", "x(t)"),
        ("x^+", "x"),
        ("x⁺", "x"),
        ("xᵏ⁺¹", "xᵏ"),
        ("x⁽ᵗ⁺¹⁾", "x⁽ᵗ⁾"),
    ],
)
def test_a_claim_has_its_rules_indices(new, old):
    rule = parse_rule(rf"{new} = {old} - \eta \nabla f({new})")
    plain = parse_formula("sum(next(x) - x) + eta^k + sum(x^2)", rule)
    assert parse_formula(f"sum({new} - {old}) + eta^k + sum(x^2)", rule) is plain


def test_an_upper_index_in_a_claim():
    rule, claim = r"x^{k+1} = x^k - \eta \nabla f(x^k)", r"\log\det(I - \eta \nabla^2 f(x^k))"
    assert pb.verify(rule, claim).verdict == "proved"
    with pytest.raises(pb.InputError, match="at step k, or a power"):
        pb.verify(rule.replace("^", "_"), claim)
    with pytest.raises(pb.InputError, match="could be either"):
        pb.verify("x^{k+1} = (x^k)^k", "sum(x^k)")


@pytest.mark.parametrize(
    "label", [r"\quad (2a)", r"\quad \text{(HB)}", r"\quad [12]", r", \qquad (Polyak).", " (3)"]
)
def test_a_label_is_left_out(label):
    assert same(HEAVY_BALL + label, HEAVY_BALL)


@pytest.mark.parametrize(
    "remark",
    [
        *("(Polyak)", "(2a)", "[12]", "(1-2)", "(ii)", "(b)", "(x)", "(heavy-ball)", "(A-1)"),
        *(r"\text{(HB)}", r"\text{heavy-ball}", r"\;(S1)", "&& (HB)", r"\quad \beta"),
        *(r"\quad (t \ge 1)", r"\quad (0 < \beta < 1)", r"\qquad t \ge 0", r"\; t \ge 0"),
        *("(t ≥ 1)", "[0 < β < 1]", r"\quad -1 < \beta < 1", r"\quad (\beta - 1)"),
        *("(HB_1)", "(β-HB)", "(1a–b)", r"(2a) \\ + x_t", "(t ≥ 1)\n + x_t"),
        *(r"(\beta)", "(γ)", r"(\alpha_1)", r"\text{ a}", r"\text{a}", r"\textrm{ a} b"),
        *(r"\quad \beta = 0.9", r", \text{ where } \eta = 1/L"),
    ],
)
def test_a_remark_is_never_a_factor(remark):
    refused(f"{HEAVY_BALL} {remark}", "could be")


@pytest.mark.parametrize("factor", ["(1 - a)", "(1 - λ)", "(x - c)", "[a + b]", "(1/2)", "(2 η)"])
def test_a_factor_may_come_last(factor):
    assert same(f"x ← x − ∇f(x) {factor}", f"x ← x − ∇f(x) * {factor}")


@pytest.mark.parametrize(
    "header",
    [
        "for t = 1 to T do",
        "while not converged:",
        "for t in range(T):",
        "for t = 1:T do",
        "for t = 1, · · · , T do",
        "for t = 1, 2, . . . do",
        r"\For{$t = 1, \dots, T$} \State",
        r"\textbf{for} t = 1 \textbf{to} T \textbf{do}",
        "repeat",
    ],
)
def test_a_statement_may_share_the_headers_line(header):
    plain = "x = (1 - lambda)*x; x = x - eta*grad(x)"
    assert same(f"{header} x ← (1 − λ) x\n x ← x − η∇f(x)\nend", plain)
    assert same(f"{header} x ← (1 − λ) x; x ← x − η∇f(x) end for", plain)


@pytest.mark.parametrize("header", ["for t = 1 to T", "while not converged,", "for each batch"])
def test_a_header_with_no_end_hides_no_statement(header):
    refused(f"{header} x ← 2 x\n x ← x − ∇f(x)", "hold a statement too")


@pytest.mark.parametrize(
    "values",
    [
        *("= 10, 9, ..., 1", "= 10, ..., 1", "= 10 to 1", "= 0, 2, 4, …", "= 1 to T step 2"),
        *("= 1:2:T", "= -1, 0, ...", "= 0.5, 1.5, ...", "= 10 downto 1", "= T, ..., 1"),
        *("in range(0, T, 2)", "in range(9, 0, -1)", "in range(a, T)", "in reversed(range(9))"),
    ],
)
def test_a_counter_that_is_read_rises_by_one(values):
    refused(f"for t {values} do{TIMED}", "rise by 1")
    assert same(f"for t {values} do\n x ← x − ∇f(x)", "x = x - grad(x)")


@pytest.mark.parametrize(
    "values",
    [
        *("= 1, 2, ...", "= 1, …, T − 1", "← 1 to 10", "= 1:T", r"= 1 \to T", "= 1..T", "∈ [T]"),
        *(r"\in \{1, \ldots, T\}", "in range(1, T + 1)", "in range(1, T, 1)", r"= 1 to \ldots"),
        *(r"= 1, \dots, T_{\max}", "= 1, 2, ..., T-1, T", "= 1 to T by 1"),
    ],
)
def test_a_counter_starts_where_its_loop_says(values):
    assert same(f"for t {values} do{TIMED}", "x = x - grad(x)/(k + 1 + 1)")


def test_a_definition_after_where_is_not_state():
    refused(r"x \gets x - \eta g \quad \text{where } g = \nabla f(x)", "definition or state")


def test_values_after_an_equation_rise_by_one():
    assert same(r"x_{k+1} = x_k/k, \quad k = 1, 2, \dots, K \quad (3)", "x = x/(k + 1)")
    refused(r"x_{k+1} = x_k/(k + 1), \quad k = 0, 2, 4, \dots", "rise by 1")


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        *[("x^½", "x^(1/2)"), ("x^¾", "x^(3/4)"), ("x^-⅓", "x^-(1/3)"), ("x/½", "x/(1/2)")],
        *[("½η x", "(1/2)*eta*x"), ("1⁄2 η x", "(1/2)*eta*x"), ("x^⅒", "x^(1/10)")],
        *[("x¹ᐟ²", "x^(1/2)"), ("x⁻¹⁄²", "x^(-1/2)"), ("βᵏ⁻¹ x", "beta^(k - 1)*x")],
        *[("β²ᵏ x", "beta^(2*k)*x"), ("η xᵖ", "eta*x^p"), ("η x⁻¹²", "eta*x^-12")],
    ],
)
def test_fractions_and_superscripts_hold_together(written, plain):
    assert same(f"x ← {written}", f"x = {plain}")


def test_a_fraction_in_an_index_or_after_a_number():
    assert same("v_{t+½} = v_{t-½} - ∇f(x_t); x[t+1] = x[t] + v[t+½]", "v = v - grad(x); x = x + v")
    refused("x ← 2½ x", "a sum or a product")


@pytest.mark.parametrize(
    "text",
    [
        r"\mathbf{m} \gets m \mathbf{m} + \nabla f(x) \\ x \gets x - \eta \mathbf{m}",
        r"\boldsymbol{\mu} \gets \mu \boldsymbol\mu + \nabla f(x) \\ x \gets x - \bm{\mu}",
        r"\vec h \gets \vec h - h \nabla f(\vec h)",
        r"\mathbf{x}_{t+1} = x_t \mathbf{x}_t",
        r"x \gets x - \nabla \mathcal{L}(x) + \nabla L(x)",
        "𝐦 ← m 𝐦 + ∇f(x); x ← x − η 𝐦",
        r"x \gets x - \eta^* \nabla f(x) + \eta_* x",
        r"y \gets x - 2c_{\ast} \nabla f(x) \\ x \gets c^\star y",
    ],
)
def test_two_fonts_are_not_one_symbol(text):
    refused(text, "one symbol or two")


def test_stars_and_upright_letters_may_be_symbols():
    text = r"x \gets \text{a} x - \eta^* \text{ sign}(\nabla f(x)) + \eta^\star \text{b} x + c_*"
    assert same(text, "x = a*x - eta_star*sign(grad(x)) + eta_star*b*x + c_star")


def test_objectives_at_two_times_are_not_one():
    refused(r"x_{t+1} = x_t - \nabla f_{t+1}(x_t) + \nabla f_{t-1}(x_t)", "one objective or two")


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("x = x - ε*grad(x)/ϵ", "one letter"),
        ("𝐦 = m*𝐦 + grad(x); x = x - 𝐦", "one letter"),
        (r"x \gets x - \rho \nabla f(x)/\varrho", "one letter"),
        (r"x \gets x - \ell \nabla f(x)/l", "one letter"),
        ("x = x - βᵏ*grad(x)", "one name betak"),
        ("x = x - eta*grad(x) > 0", "is a comparison"),
    ],
)
def test_what_keeps_its_meaning_gets_a_warning(text, warning):
    assert any(warning in found for found in parse_rule(text).warnings)
