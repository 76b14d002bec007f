"""Textbook inequalities, and near misses of them. The search is bounded by steps, not by time."""

from pathlib import Path

import pytest

from pbverify.inequalities.decision import decide
from pbverify.inequalities.statement import read

LINES = (Path(__file__).parent / "corpus.txt").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("line", [line for line in LINES if line and not line.startswith("#")])
def test_verdict(line, fails_at):
    expected, statement, conditions = (*map(str.strip, line.split("|")), "")[:3]
    given = conditions.split(";") if conditions else []
    result = decide(read(statement, given), rounds=4)
    assert result.verdict == expected, result.reason
    if expected == "refuted":
        assert fails_at(statement, given, result.counterexample)
    else:
        assert result.counterexample is None
