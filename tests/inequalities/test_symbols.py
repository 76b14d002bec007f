"""Symbols mean in a statement what they meant to its writer."""

import pytest
from sympy import Abs, Determinant, MatrixSymbol, Symbol, Trace, log

import pbverify as pb

d, n = (Symbol(name, positive=True, integer=True) for name in "dn")


def prove(statement, *given):
    return pb.prove(statement, ["symmetric X", *given], timeout=60)


@pytest.mark.parametrize("size", [2, n, d])
def test_a_matrix_keeps_its_size(size):
    X = MatrixSymbol("X", size, size)
    assert prove(Trace(X) ** 2 <= size * Trace(X * X)).verdict == "proved"


def test_a_counterexample_has_that_size():
    X = MatrixSymbol("X", 5, 5)
    assert prove(Trace(X) ** 2 <= 2 * Trace(X * X)).counterexample["d"] == "5"


def test_a_determinant_keeps_its_sign():
    X = MatrixSymbol("X", d, d)
    assert prove(log(Determinant(X)) <= Trace(X) - 1, "d == 1").verdict != "refuted"
    assert prove(r"\log\det X \le \operatorname{tr}(X) - 1", "d == 1").verdict != "refuted"
    assert prove(log(Abs(Determinant(X))) <= Trace(X) - 1, "d == 1").verdict == "refuted"
    assert prove(log(Determinant(X)) <= Trace(X) - d, "X > 0").verdict == "proved"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (Trace(MatrixSymbol("X", n, n)) <= d, "could be the dimension"),
        (Trace(MatrixSymbol("X", 2, 2)) <= Trace(MatrixSymbol("Y", 3, 3)), "one dimension"),
        (Trace(MatrixSymbol("Z", 2, 2)) <= 1, "symmetric Z"),
        (r"\epsilon \le \varepsilon", "one symbol or two"),
        (r"\mathbf{a} \le a", "one symbol or two"),
    ],
)
def test_what_is_not_clear_is_an_error(statement, message):
    with pytest.raises(pb.InputError, match=message):
        prove(statement, "symmetric Y")


def test_two_shapes_of_a_letter_are_said_to_be_one():
    assert pb.prove("ε <= ϵ", timeout=60).assumptions == ["ε and ϵ are one variable, epsilon"]
