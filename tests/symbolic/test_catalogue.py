"""Rules whose formulas are known from elsewhere."""

import tomllib
from pathlib import Path

import pytest

import pbverify as pb
from pbverify.loading import builtin_names
from pbverify.rules.expr import nodes
from pbverify.rules.parse import parse_formula, parse_rule

CASES = tomllib.loads((Path(__file__).parents[1] / "cases" / "rules.toml").read_text())
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def matrix_work(formula, rule):
    parts = list(nodes(parse_formula(formula, parse_rule(rule))))
    return [
        sum(part.op == op for part in parts) for op in ("hess", "logdet", "inv", "outer", "sum")
    ]


@each_case
def test_the_listed_formula_is_proved(case):
    result = pb.verify(case["rule"], case["logdet"])
    assert (result.verdict, result.counterexample) == ("proved", None)
    assert result.injective == case["injective"]


@each_case
def test_the_wrong_formula_is_refuted(case):
    result = pb.verify(case["rule"], case["wrong"])
    assert result.verdict == "refuted"
    assert result.counterexample["true value"] != result.counterexample["claimed value"]


@each_case
def test_the_derived_formula_is_as_simple_as_the_listed_one(case):
    derived = pb.derive(case["rule"]).logdet
    assert pb.verify(case["rule"], derived).verdict == "proved"
    assert matrix_work(derived, case["rule"]) == matrix_work(case["logdet"], case["rule"])
    # The listed formulas take 1 - eta*lam to be positive; the derived ones say abs(...).
    assert len(derived.replace("abs", "")) <= len(case["logdet"]) + 2


@pytest.mark.parametrize("name", builtin_names())
def test_every_builtin_has_a_formula_and_a_verdict(name):
    result = pb.derive(name)
    assert pb.verify(name, result.logdet).verdict == "proved"
    assert result.injective != "unknown"
