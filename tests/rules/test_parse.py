import pickle
from fractions import Fraction

import jax
import jax.numpy as jnp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pbverify as pb
from pbverify.numeric.evaluate import Evaluator
from pbverify.rules.elaborate import SIGNATURES
from pbverify.rules.expr import Kind, number
from pbverify.rules.parse import parse_formula, parse_rule
from pbverify.rules.printing import show
from pbverify.rules.syntax import KEYWORDS


def update(text):
    return parse_rule(text).updates["h"]


def test_names_get_their_roles_from_the_order_of_statements():
    rule = parse_rule("scalar xi; matrix P; real a\ng = grad(h); v = a*v + xi*g; h = h - eta*P @ v")
    assert rule.state == {"v": Kind.VECTOR, "h": Kind.VECTOR, "xi": Kind.SCALAR}
    assert (list(rule.temporaries), rule.hyperparameters) == (["g"], ("a", "eta"))
    assert (rule.real, rule.matrices, rule.weights) == ({"a"}, ("P",), "h")


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ("x = x - grad(x)", "x"),
        ("x = x + y; y = y - grad(x)", None),
        ("weights y; h = h + y; y = y/2", "y"),
    ],
)
def test_weights(text, weights):
    assert parse_rule(text).weights == weights


def test_only_a_cycle_of_next_makes_a_rule_implicit():
    assert parse_rule("h = h - eta*grad(next(h))").implicit == ("h",)
    assert update("h = h + next(v); v = mu*v") is update("v = mu*v; h = h + v")


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("h = h − η·∇C(h)", "h = h - eta*grad(h)"),
        ("h ← h - µ*β₁*h² + μ*λ", "h = h - mu*beta1*h^2 + mu*lambda"),
        ("h -= eta*(grad(h) +\n   h)  # a comment; h = 0", "h = h - eta*(grad(h) + h)"),
        ("\ufeffh = h -\r\n\teta*grad(h)\r\n", "h = h - eta*grad(h)"),
        ("h = -h**2", "h = -(h^2)"),
        ("h = h^2^3", "h = h^(2^3)"),
        ("h = h^-1*a", "h = (h^(-1))*a"),
        ("h = h - 0.1*grad(h)^2", "h = h - (0.1*(grad(h)^2))"),
        ("matrix P; h = a*P @ h/2", "matrix P; h = (a*(P @ h))/2"),
    ],
)
def test_spellings(text, plain):
    assert update(text) is update(plain)


def test_numbers_are_exact():
    assert parse_formula("0.1", parse_rule("h = h")) is number(Fraction(1, 10))


def test_names_special_to_python_or_sympy_are_ordinary():
    rule = parse_rule("h = E*S*N*h - lambda*beta*gamma*pi*__import__")
    assert len(rule.hyperparameters) == 8


@pytest.mark.parametrize(
    ("rule", "objective", "h", "hyper", "value"),
    [
        ("h = h - grad(h)/4", lambda x: x @ x, [1.0], {}, -0.693147181),
        ("v = 0.9*v + grad(h); h = h - 0.1*v", lambda x: x @ x, [1.0] * 3, {}, -0.316081547),
        (
            "h = h - 0.1*(grad(h) + lambda*h)",
            lambda x: x @ x / 2,
            [1.0],
            {"lambda": 0.5},
            -0.162518929,
        ),
        ("h = h - 0.1*grad(h)^2", lambda x: x @ x / 2, [2.0], {}, -0.510825624),
    ],
)
def test_known_values(rule, objective, h, hyper, value):
    with jax.enable_x64(True):
        state = {"h": jnp.array(h), "v": jnp.array(h)}
        assert float(jax.jit(pb.derive(rule).to_jax(objective))(state, hyper)) == pytest.approx(
            value, abs=1e-9
        )


def test_forward_and_inverse_are_not_confused():
    assert pb.verify("h = h - grad(h)/4", "log(2)").verdict == "refuted"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("h = h - beta(1 - grad(h))", r"line 1, column 9: .*beta\*\(\.\.\.\)"),
        ("g = grad(h)\nh = h - 2 g", r"line 2, column 11: .*2\*g"),
        ("h = h - eta*(grad(h)\nv = v", r"line 1, column 13: this '\(' is not closed"),
        ("h = h - eta*grad(h))", "closes nothing"),
        ("h = h - 0,1*grad(h)", "with a point"),
        ("h = h - np.sqrt(h)", "without a module"),
        ("h = h - |h|", r"abs\(x\)"),
        ("h = h - gard(h)", "Did you mean 'grad'"),
        ("h = h - relu(h)", r"max\(x, 0\)"),
        ("h = h if h > 0 else 0", "where"),
        ("h = h - trace(hess(h))*h", "belongs in a formula"),
        ("h = h - P @ grad(h)", "matrix P"),
        ("h = h - norm(eta)", r"abs\(x\)"),
        ("h = h - grad(w)", "'w' is a scalar"),
        ("x = h - eta*grad(h)", "no state vector"),
        ("state h; v = mu*v; h = h + v", "'v' carries a value"),
        ("scalar r; r = r + h; h = h", "sum, dot or norm"),
        ("d = d + 1", "reserved"),
        ("dh/dt = -k*h", "Write t"),
        ("dh/dt = -h; h = h", "one rate"),
        ("h = h - grad(next(g))", "next takes a state variable"),
        ("assume nu < 1; h = mu*h", "'nu' is not one of"),
        ("assume mu == 1; h = mu*h", "cannot be an equation"),
        ("h = h/(1 - 1)", "division by zero"),
        ("# nothing", "no update"),
        ("h = __import__('os').system('ls')", "not part of the notation"),
        ("h = h*9^9^9^9", "exponent may be at most"),
        ("h = h*((9^999)^999)^999", "bits"),
        ("h = h*1e999999999", "exponent up to"),
        ("h = " + "(" * 10_000 + "h" + ")" * 10_000, "nested more than"),
        ("h = " + "-" * 10_000 + "h", "nested more than"),
        ("h = h" + " + h" * 10_000, "operations in a row"),
        ("h = h;" * 10_000, "the limit is"),
        ("".join(f"h = h + {n};" for n in range(3000)), "may have 2000 operations"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_say_where_and_what_to_write(text, message):
    with pytest.raises(pb.InputError, match=message):
        parse_rule(text)


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ("logdet(1 - eta*hess(h))", "I for 1"),
        ("logdet(hess(h)^2)", "M @ M"),
        ("logdet(hess(h)*hess(h))", "A @ B"),
        ("logdet(h*hess(h))", r"diag\(x\) @ M"),
        ("log(det(hess(h)))", "logdet"),
        ("log(1 - eta*h)", r"sum\(\.\.\.\)"),
        ("logdet(I - eta*H)", r"hess\(x\)"),
        ("d*log(etta)", "Did you mean 'eta'"),
        ("d - inf", "whole formula"),
        ("", "expected a number"),
    ],
)
def test_errors_in_claims(claim, message):
    with pytest.raises(pb.InputError, match=message):
        pb.verify("gd", claim)


def test_an_error_cannot_carry_an_escape_sequence():
    with pytest.raises(pb.InputError) as caught:
        parse_rule("h = h \x1b[2J")
    assert "\x1b" not in str(caught.value)


def test_rules_survive_pickling():
    rule = parse_rule("h = h - eta*grad(h)")
    assert pickle.loads(pickle.dumps(rule)).updates["h"] is rule.updates["h"]


scalars = st.recursive(
    st.sampled_from(["a", "2", "0.25", "1e-30", "norm(h)", "dot(h, h*a)", "trace(hess(h))"]),
    lambda inner: st.one_of(
        st.builds(
            "({} {} {})".format, inner, st.sampled_from(["+", "-", "*", "/", "^", "<"]), inner
        ),
        st.builds("{}({})".format, st.sampled_from(["-", "sqrt", "abs"]), inner),
    ),
    max_leaves=6,
)


@given(scalars)
def test_printing_is_stable_and_keeps_the_value(text):
    rule = parse_rule("h = a*h")
    try:
        formula = parse_formula(text, rule)
    except pb.InputError:
        return
    again = parse_formula(show(formula), rule)
    assert show(again) == show(formula)
    with jax.enable_x64(True):
        value = Evaluator(lambda x: jnp.sum(x**4), 2, {"a": 0.7, "h": jnp.array([0.3, -1.1])})
        assert float(value(again)) == pytest.approx(float(value(formula)), nan_ok=True)


WORDS = [
    *("h", "v", "g", "I", "d", "k", "P", "eta", "η", "0", "1", "2", "0.5", "dh/dt"),
    *"==;(()),+-*/^@<²∇#\\①",
    *(*SIGNATURES, *KEYWORDS, "==", "not", "and"),
]


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from([*WORDS, "\n"]), max_size=14),
    st.sampled_from(["", "h = ", "matrix P; h = h + "]),
)
def test_any_text_is_a_rule_or_an_input_error(words, start):
    try:
        assert pb.derive(parse_rule(start + " ".join(words))).reason
    except pb.InputError as error:
        assert str(error)
