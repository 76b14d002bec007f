import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import sympy
from flint import arb, fmpq

import pbverify as pb
from pbverify import inequalities
from pbverify.cli import main
from pbverify.inequalities.counterexamples import simplified
from pbverify.inequalities.decision import decide
from pbverify.inequalities.search import ROUNDS
from pbverify.inequalities.statement import read
from pbverify.inequalities.worker import ROUND_COUNT
from pbverify.rules.functions import FUNCTIONS, SPELLINGS, Function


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


@pytest.mark.parametrize(
    ("statement", "given", "verdict", "assumptions"),
    [
        ("x > 0", ["x < 0 or log(x) > 0"], "refuted", []),
        ("x > 0", ["log(x) > 0 or x < 0"], "refuted", []),
        ("x > 0", ["not (x >= 0 and log(x) <= 0)"], "refuted", []),
        ("x^2 > 0", ["x < 0 or sqrt(x - 1) > 0"], "proved", []),
        ("x^2 > 1", ["log(x) > 0 or log(-x) > 0"], "proved", []),
        ("x^n > 0", ["n == 3 or n > 5", "x < -1 or x > 1"], "refuted", []),
        ("x <= 0 or log(x) < x", [], "proved", []),
        ("log(x) < x or x < 0", [], "proved", ["x > 0, unless x < 0"]),
        # (-2)^2 > 1 meets the condition, so the proof must say that it left such points out.
        (
            "x > 1",
            ["x^y > 1 or x > 5", "y > 0"],
            "proved",
            ["x > 0, or x == 0 and y >= 0, unless x > 5"],
        ),
    ],
)
def test_one_alternative_assumes_nothing_of_another(statement, given, verdict, assumptions):
    result = judge(statement, *given)
    assert (result.verdict, result.assumptions) == (verdict, assumptions)


@pytest.mark.parametrize("function", sorted(FUNCTIONS))
def test_every_function_of_the_table_has_its_value(function):
    value = FUNCTIONS[function].evaluate("arb", arb(3) / 4).mid().str(12, radius=False)
    assert judge(f"abs({function}(3/4) - {value}) < 1e-9").verdict == "proved"


def test_a_new_function_is_one_row(monkeypatch):
    slope = FUNCTIONS["erf"].derivative
    row = Function("erfc", lambda x: -slope(x))
    for table in (FUNCTIONS, SPELLINGS):
        monkeypatch.setitem(table, "erfc", row)
    assert judge("erfc(x) <= erfc(0)", "x >= 0").verdict == "proved"
    assert judge("erfc(x) >= 1/2", "x >= 0").verdict == "refuted"


def test_names_of_functions_that_could_name_a_variable_still_can():
    assert judge("sign^2 + norm^2 + vector^2 >= 0", "vector > 0").verdict == "proved"


def test_sympy_objects_are_read_with_their_signs():
    x, n = sympy.Symbol("x"), sympy.Symbol("n", positive=True, integer=True)
    assert pb.prove(sympy.log(1 + x) <= x, given=x > -1, timeout=120).verdict == "proved"
    result = pb.prove(n**2 >= n, timeout=120)
    assert (result.verdict, result.assumptions) == ("proved", ["n > 0", "n == floor(n)"])
    with pytest.raises(pb.InputError, match="another name"):
        pb.prove(sympy.Symbol("e") > 2)
    with pytest.raises(pb.InputError, match="two different symbols"):
        pb.prove(x + sympy.Symbol("x", positive=True) > 0)
    with pytest.raises(pb.InputError, match="cannot be stated"):
        pb.prove(sympy.Symbol("p", irrational=True) > 2)
    assert inequalities._conditions_of_symbols([sympy.Symbol("k", odd=True)]) == [
        "k != 0",
        "k % 2 == 1",
    ]


def test_an_explanation_gives_the_intermediate_claims():
    text = judge("log(1 + x) <= x", "x > -1").explain()
    assert "1. -log(x + 1) + x >= 0, where x + 1 > 0" in text
    assert "derivative in x is x/(x + 1)" in text
    assert "as x falls to 0" in text
    assert "as x rises to 0" in text
    assert "left side is 1 and the right side 1" in judge("exp(x) > 1 + x").explain()
    assert "no proof to show" in judge("x > 5", "x^2 < 0").explain()


def test_progress_counts_the_rounds():
    rounds = []
    result = pb.prove("log(x) < x/e", timeout=120, progress=rounds.append)
    assert (result.verdict, rounds) == ("unknown", [1, 2])
    assert len(ROUNDS) == ROUND_COUNT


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
        ("lgo(x) < x", [], "Did you mean '?log"),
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
