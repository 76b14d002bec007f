import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from flint import arb, fmpq

import pbverify as pb
from pbverify.cli import main
from pbverify.inequalities.counterexamples import simplified
from pbverify.inequalities.decision import decide
from pbverify.inequalities.statement import read


def judge(statement, *given):
    return decide(read(statement, given), rounds=2)


def test_result_has_the_documented_keys_and_fits_a_terminal():
    result = pb.prove("log(1+x) < x", timeout=120)
    assert result.to_dict() == {
        "verdict": "refuted",
        "counterexample": {"x": "0"},
        "assumptions": ["1 + x > 0"],
        "reason": result.reason,
    }
    assert "x = 0" in str(result)
    assert max(map(len, str(result).splitlines())) <= 80


def test_a_counterexample_beside_a_point_of_equality_is_short():
    problem = read("(x-1)^4 >= (x-1)^2/10000", [])
    x = simplified(problem, {"x": 1 + fmpq(1, 10**70)})["x"]
    assert 0 < abs(x - 1) < fmpq(1, 100)
    assert x.q < 10_000


def test_a_counterexample_too_long_for_int_is_shown_whole(capsys):
    words = ["prove", "log(log(x)) <= 10", "--timeout", "120"]
    assert main([*words, "--json"]) == 1
    x = json.loads(capsys.readouterr().out)["counterexample"]["x"]
    assert len(x) > 4_300
    assert arb(fmpq(x)).log().log() > 10
    assert main(words) == 1
    assert x in capsys.readouterr().out


def test_a_proof_says_how():
    assert "monotonicity in x" in judge("exp(x) >= 1 + x").reason
    assert "root isolation" in judge("x^4 - x + 1 > 0").reason


@pytest.mark.parametrize(
    ("statement", "given", "assumptions"),
    [
        ("log(1+x) <= x", ["x > -1"], []),
        ("log(1+x) <= x", ["x >= -1"], ["1 + x > 0"]),
        ("x/x == 1", [], ["x != 0"]),
        ("sqrt(x)^2 == x", [], ["x >= 0"]),
        ("0*log(x) == 0", [], ["x > 0"]),
        ("x^(1/3) >= 0", [], ["x >= 0"]),
        ("x^y >= 0", [], ["x > 0, or x == 0 and y >= 0"]),
        ("x > 1", ["log(x) > 0"], ["x > 0"]),
        ("sqrt(-x^2) == 0", [], ["-x^2 >= 0"]),
        ("kl(u, 1/2) >= 0", [], ["0 <= u <= 1"]),
        ("kl(u, 0) > 5", ["0 < u <= 1"], []),
        ("log(e) == 1", [], ["e is Euler's number, 2.718..."]),
    ],
)
def test_assumptions_list_what_the_domain_adds(statement, given, assumptions):
    result = judge(statement, *given)
    assert (result.verdict, result.assumptions) == ("proved", assumptions)


@pytest.mark.parametrize(
    ("statement", "given"),
    [
        ("x > 5", ["x > 2", "x < 1"]),
        ("x > 5", ["x^2 < 0"]),
        ("x > 5", ["exp(x) < 1 + x"]),
        ("x >= x", ["1 > 2"]),
        ("x*y > 5", ["x^2 + y^2 == -1"]),
        ("x >= x", ["x*exp(x) == -1"]),
        ("log(-x^2) > 1", []),
        ("1/0 > 1", []),
    ],
)
def test_nothing_is_proved_about_an_empty_set(statement, given):
    assert judge(statement, *given).verdict == "unknown"


def test_an_equation_without_a_formula_can_be_given():
    assert judge("x < 0.57", "x*exp(x) == 1").verdict == "proved"
    assert judge("x < 0.56", "x*exp(x) == 1").verdict == "unknown"


@pytest.mark.parametrize("statement", ["log(x) < x/e", "(x^2 - 2)^2 > 0"])
def test_failure_only_at_an_irrational_point_is_explained(statement):
    result = judge(statement)
    assert result.verdict == "unknown"
    assert "is false where x = " in result.reason


@pytest.mark.parametrize(
    "statement",
    [
        "(x^3 - x - 1)^2 > 0",
        "(x - y)^2 + (y - z)^2 + (x*y*z - 2)^2 > 0",
        "(x + y - 3)^2 + (y*z - 5)^2 + (z - x - 7)^2 > 0",
        "abs(exp(x) - 3 - x) > 0",
    ],
)
def test_a_zero_that_is_hard_to_find_still_blocks_a_strict_claim(statement):
    assert decide(read(statement, []), rounds=1).verdict == "unknown"


@pytest.mark.parametrize(
    ("statement", "given", "message"),
    [
        ("x + 1", [], "expected a comparison"),
        ("x > 0", ["x"], "expected a comparison"),
        ("ln(x) < x", [], "Write log"),
        ("exp(x, 2) > 0", [], "takes 1 argument"),
        ("exp > 0", [], "is a function"),
        ("x != 0", [], "cannot use '!='"),
        ("(x > 0) + 1 > 0", [], "does not give a real number"),
        ("x > 0", ["x < inf"], "leave the bound out"),
        ("e^2 < e", ["0 < e < 1"], "another name"),
        ("① > 0", [], "neither a name nor a number"),
        ("__import__('os') > 0", [], "not part of the notation"),
        ("x > 0", 3, "list of conditions"),
        ("x > 0", [3], "expected text"),
        ("x > 0", ["x > 1"] * 101, "the limit is 100"),
    ],
)
def test_bad_input_names_the_remedy(statement, given, message):
    with pytest.raises(pb.InputError, match=message):
        pb.prove(statement, given)


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf"), "3", True])
def test_the_time_limit_is_a_positive_number(timeout):
    with pytest.raises(pb.InputError, match="number of seconds"):
        pb.prove("1 > 0", timeout=timeout)


def test_the_time_limit_holds_off_the_main_thread():
    with ThreadPoolExecutor() as pool:
        result = pool.submit(pb.prove, "x^y + y^x > 1", ["x > 0", "y > 0"], timeout=0.05).result()
    assert result.verdict == "unknown"
    assert "time limit of 0.05 s" in result.reason


@pytest.mark.parametrize("statement", ["(10^1000)^1000^1000 > x^2 - x^2", "(a+b+c+d)^1000 >= 0"])
def test_huge_expressions_are_not_expanded(statement):
    assert decide(read(statement, []), rounds=1).verdict != "refuted"


def test_the_caller_loads_no_numerical_library():
    script = (
        "import sys, pbverify as pb\n"
        "assert pb.prove('x^2 >= x', given='x >= 1', timeout=120).verdict == 'proved'\n"
        "assert not {'jax', 'flint', 'mpmath'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
