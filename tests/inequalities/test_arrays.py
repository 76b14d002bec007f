"""Verdicts on vectors and matrices, held against NumPy on matrices that are not diagonal.

For a longer run of random statements, set PBVERIFY_STATEMENTS to a range of seeds, such as 0:300.
"""

import json
import operator
import os
import re
from fractions import Fraction
from random import Random

import numpy as np
import pytest

import pbverify as pb
from pbverify.inequalities.decision import decide
from pbverify.inequalities.statement import read
from pbverify.rules.syntax import parse_expression

SEEDS = range(*map(int, os.environ.get("PBVERIFY_STATEMENTS", "3:8").split(":")))
SIMPLEX = "vector p, q; p > 0; q > 0; sum(p) == 1; sum(q) == 1"
# A statement, its conditions, and what fills {} to make it true and to make it false.
PAIRS = [
    ("{}*dot(a, b) <= dot(a, a) + dot(b, b)", "vector a, b", "2", "2.001"),
    ("abs(dot(a, b)) {} norm(a)*norm(b)", "vector a, b", "<=", "=="),
    ("norm(a - c) {} norm(a - b) + norm(b - c)", "vector a, b, c", "<=", "<"),
    ("norm(a + b)^2 == norm(a)^2 + norm(b)^2", "vector a, b; dot(a, b) {} 0", "==", ">="),
    ("dot(a, a) > 0", "vector a; {}", "a != 0", "a >= 0"),
    ("abs(a) <= {}*norm(a)", "vector a", "1", "0.99"),
    ("sum(a)^2 <= {}*dot(a, a)", "vector a", "d", "30"),
    ("sum(a) >= 5", "vector a; a >= 1; d >= {}", "5", "4"),
    ("sum(p*log(p/q)) {} 0", SIMPLEX, ">=", ">"),
    ("exp(mean(x)) {} mean(exp(x))", "vector x", "<=", ">="),
    ("sum(log(1 + x)) >= log(1 + sum(x))", "vector x; x > {}", "0", "-1/10"),
    ("max(x) <= log(sum(exp(x))) - {}", "vector x", "0", "0.01"),
    ("sum(p) == 1", "vector p, x; p == x/{}(x); x > 0", "sum", "mean"),
    ("-logdet(I - X) <= trace(X) + trace(X @ X)", "symmetric X; -1/2 <= X <= {}", "1/2", "0.7"),
    ("trace(X @ X) <= trace(X)^2", "symmetric X; X >= {}", "0", "-1/100"),
    ("det(X) {} (trace(X)/d)^d", "symmetric X; X > 0", "<=", "<"),
    ("dot(v, X @ v) <= {}*dot(v, v)", "symmetric X; vector v; 1 <= X <= L", "L", "0.99*L"),
    ("norm(v - X @ v) {} norm(v)/2", "symmetric X; vector v; 1/2 <= X <= 1", "<=", "<"),
    ("dot(v, X @ v) > 0", "symmetric X; vector v; v != 0; X {} 0", ">", ">="),
    ("X @ X <= X", "symmetric X; 0 <= X <= {}", "1", "1.01"),
]


def spectral(function, x):
    values, vectors = np.linalg.eigh(x)
    return vectors * function(values) @ vectors.T


OPERATIONS = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"^": operator.pow, "@": operator.matmul, "neg": operator.neg},
    **{"norm": np.linalg.norm, "det": np.linalg.det, "inv": np.linalg.inv},
    "logdet": lambda x: np.log(abs(np.linalg.det(x))),
}


def evaluate(tree, point, slack):
    """With `slack`, comparisons are lenient by that much, or harsh if it is negative."""
    if not tree.args:
        return float(tree.number) if tree.op == "number" else point[tree.token.text]
    args = [evaluate(arg, point, slack) for arg in tree.args]
    op, has_matrix = tree.token.text if tree.op == "call" else tree.op, 2 in map(np.ndim, args)
    if op == "and":
        return all(args)
    if op in ("<", "<=", ">", ">=", "==", "!="):
        left, right = (x * point["I"] if has_matrix and np.ndim(x) == 0 else x for x in args)
        gap = np.linalg.eigvalsh(left - right) if has_matrix else np.asarray(left - right)
        if not np.isfinite(gap).all():
            raise ArithmeticError
        if op in ("==", "!="):
            return bool((abs(gap) <= abs(slack)).all()) == (op == "==")
        margin = -gap if "<" in op else gap
        return bool((margin >= -abs(slack) if "=" in op else margin > -slack).all())
    if has_matrix and op in ("abs", "exp", "log", "sqrt"):
        return spectral(getattr(np, op), *args)
    return (OPERATIONS.get(op) or getattr(np, op))(*args)


def fails_at(statement, given, point, slack):
    conditions = [text for text in given if text.split()[0] not in ("vector", "symmetric")]
    point = {**point, "I": np.eye(int(point["d"]))}
    try:
        with np.errstate(all="ignore"):
            if all(evaluate(parse_expression(text), point, 1e-12) for text in conditions):
                return not evaluate(parse_expression(statement), point, slack)
    except ArithmeticError:
        pass
    return False


def is_counterexample(statement, given, result):
    point = {
        key: np.array(json.loads(re.sub(r"[-\d/]+", lambda n: repr(float(Fraction(n[0]))), text)))
        for key, text in result.counterexample.items()
    }
    return fails_at(statement, given, point, -1e-13)


def judge(statement, conditions, rounds=2):
    return decide(read(statement, conditions.split("; ")), rounds)


@pytest.mark.parametrize(("statement", "conditions", "true", "false"), PAIRS)
def test_a_tight_statement_and_its_neighbour(statement, conditions, true, false):
    assert judge(statement.format(true), conditions.format(true)).verdict == "proved"
    statement, conditions = statement.format(false), conditions.format(false)
    result = judge(statement, conditions)
    assert result.verdict == "refuted"
    assert is_counterexample(statement, conditions.split("; "), result)


@pytest.mark.parametrize(
    ("statement", "conditions"),
    [
        # Each is false, but true on the part of its domain that a careless proof would cover.
        ("prod(a) >= 0 and sum(a + b) > sum(b)", "vector a, b; a >= 0"),
        ("sum(kl(1, b)) < sum(kl(1, b)) + 1", "vector b; 0 <= b <= 1"),
        ("(-1)^d > 0", "vector a"),
        ("sum(a^d) >= 0", "vector a"),
        ("sum(a) >= 0", "vector a; sum(a) < 0 or sum(sqrt(a)) > 0"),
    ],
)
def test_no_part_of_the_domain_is_left_out(statement, conditions):
    assert judge(statement, f"{conditions}; d >= 2", rounds=1).verdict != "proved"


def test_a_counterexample_has_the_least_dimension_for_its_values():
    result = judge("trace(X) <= 2", "symmetric X; X == 1")
    assert result.counterexample == {"d": "3", "X": "[[1, 0, 0], [0, 1, 0], [0, 0, 1]]"}


@pytest.mark.parametrize(
    ("statement", "conditions", "reason"),
    [
        # Each is true of diagonal matrices, and false of others.
        ("X @ Y == Y @ X", "symmetric X, Y", "two matrices"),
        ("trace(X @ X @ Y @ Y) == trace(X @ Y @ X @ Y)", "symmetric X, Y", "two matrices"),
        ("dot(X @ v, Y @ w) == dot(Y @ v, X @ w)", "symmetric X, Y; vector v, w", "two matrices"),
        ("dot(X @ v, v*w) == dot(X @ w, v*v)", "symmetric X; vector v, w", "entry by entry"),
        ("X @ v > 0", "symmetric X; vector v; X > 0; v > 0", "entry by entry"),
        ("sum(a) >= 5", "vector a; a > 0; sum(a) < 0", "no point"),
    ],
)
def test_what_diagonal_matrices_or_no_vectors_satisfy_is_not_proved(statement, conditions, reason):
    result = judge(statement, conditions, rounds=1)
    assert result.verdict == "unknown"
    assert reason in result.reason


@pytest.mark.parametrize(
    ("statement", "conditions", "assumptions"),
    [
        ("sum(log(x)) <= sum(x)", "vector x", ["x[i] > 0"]),
        ("dot(a, a)/norm(a) == norm(a)", "vector a", ["sqrt(sum(a[i]^2)) != 0"]),
        ("sum(a^p) >= 0", "vector a; 1 < p < 2", ["a[i] > 0, or a[i] == 0 and p >= 0"]),
        ("sum(kl(a, b)) >= 0", "vector a, b; 0 < a < 1; 0 < b < 1", []),
        ("trace(I) == d", "symmetric X", ["d is the dimension"]),
        ("dot(d, d) >= 0", "vector d", []),
    ],
)
def test_assumptions(statement, conditions, assumptions):
    result = judge(statement, conditions)
    assert (result.verdict, result.assumptions) == ("proved", assumptions)


@pytest.mark.parametrize(
    ("statement", "conditions", "message"),
    [
        ("dot(a, b) >= 0", "a > 0", "Declare vectors"),
        ("trace(1 - X) >= 0", "symmetric X", "Write I"),
        ("trace(X*X) >= 0", "symmetric X", "@ for a matrix product"),
        ("norm(X) >= 0", "symmetric X", r"sqrt\(trace"),
        ("trace(X) >= 0", "matrix X", "only a symmetric"),
        ("X >= a", "symmetric X; vector a", "cannot be compared"),
        ("norm(a) > 0", "vector a; a > 0 or a < 0", "cannot stand under"),
        ("norm(a) > 0", "vector a; symmetric a", "both"),
        ("norm(a) > 0", "vector a b", "with commas"),
        ("norm(e) > 0", "vector e", "another name"),
    ],
)
def test_bad_input_names_the_remedy(statement, conditions, message):
    with pytest.raises(pb.InputError, match=message):
        pb.prove(statement, conditions.split("; "))


VECTORS = ["a", "a", "b", "(a + b)", "(a - 2*b)", "abs(a)", "(X @ a)", "(t*b)"]
MATRICES = ["X", "(X @ X)", "(I + X @ X)", "abs(X)"]
NUMBERS = [
    *["dot({u}, {v})", "norm({u})", "norm({u})^2", "norm({u})*norm({v})", "sum({u})"] * 2,
    *["trace({M})", "det({M})", "max({u})", "mean({u})^2", "sum(exp({u}))", "d", "t", "1"],
]
CONDITIONS = ["a > 0", "b <= 1", "norm(a) <= 1", "sum(b) >= 0", "X >= 0", "X <= 1", "t > 0"]


def number(random):
    parts = {"u": random.choice(VECTORS), "v": random.choice(VECTORS)}
    return random.choice(NUMBERS).format(M=random.choice(MATRICES), **parts)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_verdict_is_contradicted(seed):
    random, rng = Random(seed), np.random.default_rng(seed)
    relation = random.choice(["<=", "<=", "<"])
    statement = f"{number(random)} {relation} {number(random)} + abs({number(random)})"
    given = ["vector a, b", "symmetric X", *random.sample(CONDITIONS, random.randrange(3))]
    result = decide(read(statement, given), rounds=1)
    if result.verdict == "refuted":
        assert is_counterexample(statement, given, result), (statement, given, result)
    for _ in range(300 if result.verdict == "proved" else 0):
        d = rng.choice([1, 2, 3, 12])
        a, b, t = (rng.normal(size=n) * rng.choice([0.1, 1, 3]) for n in (d, d, ()))
        x = rng.normal(size=(d, d)) / d
        x, a = (x @ x.T, abs(a)) if rng.random() < 0.5 else (x + x.T, a)
        point = {"d": d, "a": a, "b": b, "t": t, "X": x}
        assert not fails_at(statement, given, point, 1e-7), (statement, given, point)
