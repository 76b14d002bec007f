import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pbverify.numeric.evaluate import Evaluator
from pbverify.numeric.formula import compile_formula
from pbverify.numeric.step import compile_step
from pbverify.numeric.terms import affine_form, split_terms
from pbverify.rules.expr import Kind, name, node, number, remainder
from pbverify.rules.parse import parse_formula, parse_rule

GD = parse_rule("matrix P; h = h - eta*P @ grad(h); v = v + h")


def quadratic(h):
    return h @ h / 2


def weights_after(text, objective=quadratic, **hyper):
    step = compile_step(parse_rule(text), objective)
    return lambda h: step({"h": h}, hyper, 0)["h"]


@pytest.mark.parametrize("derivative", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize(
    ("text", "slopes"),
    [
        ("h = where(h > 0, sqrt(h) + log(h), 3*h)", [3, 3, 0.5]),
        ("h = h/(1 + abs(h)^0.5)", [3 / 8, 1, 2 / 9]),
    ],
)
def test_derivatives_survive_unselected_branches_and_cusps(derivative, text, slopes):
    jacobian = jax.jit(derivative(weights_after(text)))(jnp.array([-1.0, 0.0, 4.0]))
    np.testing.assert_allclose(jacobian, np.diag(slopes), atol=1e-14)


def test_an_undefined_condition_is_not_taken_for_false():
    assert np.isnan(weights_after("h = where(log(h) > 0, h, 2*h)")(jnp.array([-1.0]))).all()


def test_a_large_implicit_step_is_solved_without_a_matrix():
    h = jnp.linspace(-3, 3, 80)
    step = weights_after("h = h - 5*grad(next(h))", lambda h: jnp.sum(h**4) / 4)
    after = jax.jit(step)(h)
    np.testing.assert_allclose(after + 5 * after**3, h, atol=1e-12)


def test_an_implicit_step_with_no_solution_is_nan():
    assert np.isnan(jax.jit(weights_after("h = h + next(h)^2"))(jnp.ones(1))).all()


def test_matrices_in_a_formula_mean_what_they_say():
    h, v, matrix = np.array([1.0, 2.0]), np.array([0.5, -1.0]), np.array([[2.0, 1.0], [1.0, 3.0]])
    text = "trace(transpose(outer(h, v) @ inv(P)) @ diag(h) @ inv(I + hess(h)/2))"
    formula = compile_formula(parse_formula(text, GD), GD, quadratic)
    expected = np.trace((np.outer(h, v) @ np.linalg.inv(matrix)).T @ np.diag(h)) / 1.5
    for given in (matrix, lambda x: matrix @ x):
        value = jax.jit(lambda state, given=given: formula(state, {"P": given}, 0))(
            {"h": h, "v": v}
        )
        assert value == pytest.approx(expected)


@pytest.mark.parametrize(
    ("matrix", "is_affine"),
    [
        ("I - eta*hess(h)", True),
        ("(2*I - hess(h) @ P*eta)/3 - I", True),
        ("diag(v) - diag(h) @ (hess(h) + I) @ diag(v)", True),
        ("I - hess(h) - hess(v)", False),
        ("I - hess(h) @ hess(h)", False),
        ("I - diag(v) @ hess(h) - hess(h) @ diag(h)", False),
        ("I - P @ hess(h) - hess(h)", False),
        ("diag(v) - P @ hess(h)", False),
        ("I - outer(h, v) @ hess(h)", False),
        ("I - trace(hess(h))*hess(h)", False),
    ],
)
def test_affine_matrices_are_recognised_by_structure(matrix, is_affine):
    found = affine_form(parse_formula(f"logdet({matrix})", GD).args[0])
    assert (found is not None) == is_affine


def test_a_formula_splits_into_signed_determinants():
    terms = split_terms(parse_formula("d - (logdet(hess(h)) - logdet(I + hess(v)))", GD))
    assert [term.sign for term in terms.determinants] == [-1, 1]
    assert split_terms(parse_formula("eta*logdet(hess(h))", GD)) is None


def test_the_users_code_and_its_derivatives():
    h, v = np.array([0.3, -0.7]), np.array([1.5, 2.0])
    x, y = name("h", Kind.VECTOR), name("v", Kind.VECTOR)
    names = {"h": h, "v": v, "F": lambda a, b: a * b[::-1] ** 2, "K": lambda p: jnp.sum(p**3)}
    value = Evaluator(lambda w: jnp.sum(w**4), 2, names)
    expected = {
        node("function", x, y, value="F"): h * v[::-1] ** 2,
        node("jac", x, y, value=("F", 1)): np.diag(2 * h * v[::-1])[:, ::-1],
        node("potential", y, value="K"): np.sum(v**3),
        node("potential_grad", y, value="K"): 3 * v**2,
        node("potential_hess", y, value="K"): np.diag(6 * v),
        node("objective", x): np.sum(h**4),
        node("inv", node("hess", x)) @ y: v / (12 * h**2),
        node("third", x, y): np.diag(24 * h * v),
    }
    for expr, right in expected.items():
        np.testing.assert_allclose(value(expr), right, rtol=1e-14)


def test_a_remainder_is_zero_at_every_multiple():
    left = remainder(name("k"), number(49))
    found = jax.jit(lambda k: Evaluator(quadratic, 1, {"k": k})(left))(49.0 * np.arange(100))
    assert not found.any()
