import json

import pytest

from pbverify.cli import main


@pytest.mark.parametrize(
    ("words", "status", "verdict"),
    [
        (["-log(1-u) <= u + u^2", "--given", "-1<u", "--given", "u <= 1/2"], 0, "proved"),
        (["-x^2<0"], 1, "refuted"),
        (["x > 0", "--given", "1 < x < 0"], 3, "unknown"),
    ],
)
def test_exit_status_follows_the_verdict(capsys, words, status, verdict):
    assert main(["prove", *words, "--timeout", "120", "--json"]) == status
    result = json.loads(capsys.readouterr().out)
    assert list(result) == ["verdict", "counterexample", "assumptions", "reason"]
    assert result["verdict"] == verdict


def test_a_counterexample_is_printed(capsys):
    assert main(["prove", "exp(x) > 1 + x", "--timeout", "120"]) == 1
    assert capsys.readouterr().out.split()[:6] == ["verdict", "refuted", "at", "x", "=", "0"]


def test_bad_input_points_at_the_fault(capsys):
    assert main(["prove", "2x > 0"]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert "write 2*x" in printed.err


def test_an_explanation_leaves_the_json_alone(capsys):
    words = ["prove", "2*dot(a, b) <= dot(a, a) + dot(b, b)", "--given", "vector a, b"]
    assert main([*words, "--explain", "--json", "--timeout", "120"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["verdict"] == "proved"
    assert "It factors as (a[i] - b[i])^2" in printed.err
