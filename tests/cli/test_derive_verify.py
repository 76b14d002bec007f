import json
import subprocess
import sys

import pytest

import pbverify as pb
from pbverify.cli import main

HEAVY_BALL = "v = mu*v - eta*grad(h); h = h + v"


@pytest.mark.parametrize(
    ("words", "status", "shown"),
    [
        (["verify", HEAVY_BALL, "--claim", "d*log(mu)"], 0, "proved"),
        (["verify", HEAVY_BALL, "--claim", "-d*log(mu)"], 1, "true value = "),
        (["verify", "--claim=-d*log(1/mu)", "heavy_ball"], 0, "proved"),
        (["verify", "state h, v; v = -grad(h); h = h + v", "--claim", "-inf"], 0, "proved"),
        (["verify", "heavy_ball", "--claim", "d*log(mu) + 0*log(-1 - eta)"], 3, "defined nowhere"),
        (["derive", "adam"], 0, "m = (next(m) - (1 - b1)*grad(h))/b1"),
        (["derive", "nesterov", "--explain"], 0, "d next(v) for d v: pivot mu"),
        (["derive", "proximal_point", "--explain"], 0, "implicit function theorem"),
        (["derive", "relativistic_gd", "--explain"], 0, "none does"),
        (["derive", "gd", "--latex"], 0, r"\end{document}"),
        (["derive", "heavy_ball", "--latex", "--part", "formula"], 0, r"\left(\mu\right)"),
        (["derive", "heavy_ball"], 0, "conformal (factor mu)"),
        (["derive", "gd", "--series", "1"], 0, "-eta*trace(hess(h)) + O(eta^2)"),
        (["derive", "nesterov", "--objective", "quadratic"], 0, "logdet(I - eta*hess(h))"),
        (["verify", "leapfrog", "--property", "symplectic"], 0, "proved"),
        (["verify", "heavy_ball", "--property", "reversible"], 1, "refuted"),
        (["verify", "heavy_ball", "--claim", "6*log(mu)", "--params", "w=2x3"], 0, "d = 6"),
    ],
)
def test_exit_status_and_output(words, status, shown, capsys):
    assert main(words) == status
    output = capsys.readouterr().out
    assert shown in " ".join(output.split())
    assert "--latex" in words or max(map(len, output.splitlines())) <= 80


def test_json_is_the_result_as_a_dictionary(capsys):
    main(["derive", "rmsprop", "--json", "--explain"])
    derived = json.loads(capsys.readouterr().out)
    assert derived == pb.derive("rmsprop").to_dict()
    assert list(derived) == [
        "logdet",
        "injective",
        "condition",
        "reason",
        "reading",
        "warnings",
        "assumptions",
        "properties",
    ]
    main(["verify", "gd", "--claim", "0", "--json"])
    verified = json.loads(capsys.readouterr().out)
    assert verified == pb.verify("gd", "0").to_dict()
    assert list(verified) == [
        "verdict",
        "counterexample",
        "assumptions",
        "injective",
        "reason",
        "reading",
        "warnings",
    ]


def test_bad_input_goes_to_standard_error(capsys):
    assert main(["derive", "h = h - beta(1 - grad(h))"]) == 2
    captured = capsys.readouterr()
    assert (captured.out, "beta*(...)" in captured.err) == ("", True)


def test_work_on_a_text_rule_never_imports_jax():
    script = (
        "import sys; from pbverify.cli import main\n"
        "main(['derive', 'adam', '--latex']); main(['verify', 'gd', '--claim', '0', '--explain'])\n"
        "sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
