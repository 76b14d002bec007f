"""The verifier against dense autodiff, on generated rules.

The tests run a sample. For a full run: python -m tests.symbolic.selfcheck COUNT [THOROUGH [FIRST]]
Every rule is held against forward-mode derivatives in ball arithmetic. The first THOROUGH, by
default all, are also held against JAX, respelled and given wrong formulas.
"""

import sys
from collections import Counter
from random import Random

import jax
import numpy as np

from pbverify.rules.expr import MINUS_INFINITY
from pbverify.rules.parse import parse_formula, parse_rule
from pbverify.rules.printing import show
from pbverify.symbolic import claims
from pbverify.symbolic.analysis import analyse
from pbverify.symbolic.counterexamples import CounterexampleSearch
from tests.symbolic.autodiff import Point
from tests.symbolic.conditions import is_undone, keeps_lipschitz_constants, keeps_orientation
from tests.symbolic.generated import mutate, random_rule, respell

MUTANTS = 2


def agree(true, claimed):
    """NaN is a point that cannot be judged, and is counted apart."""
    if np.isnan(true) or np.isnan(claimed):
        return True
    if true == -np.inf:
        return claimed < -15
    return abs(true - claimed) <= 1e-6 * (1 + abs(true))


def check(random, thorough=True):
    """What happened to one generated rule. Any disagreement is an AssertionError."""
    rule = parse_rule(random_rule(random))
    generator = np.random.default_rng(random.getrandbits(32))
    analysis = analyse(rule)
    counts = Counter(["rules", *check_injectivity(analysis, generator)])
    if analysis.formula is None:
        return counts + Counter(["no formula"])
    text = show(analysis.formula, rule)
    formula = parse_formula(text, rule)
    compared = list(CounterexampleSearch(rule, formula).outcomes([2, 3]))
    assert not any(found.differs for found in compared), (rule.text, text)
    counts["formula matches ball arithmetic" if compared else "formula not evaluated"] += 1
    counts["formula: a block determinant, or not proved"] += not analysis.formula_for_runs
    if not thorough:
        return counts
    with jax.enable_x64(True):
        point = Point.random(rule, generator)
        true, value = point.true_value(), point.value_of(formula)
        assert agree(true, value), (rule.text, text, true, value)
        assert analysis.injectivity.verdict != "always" or true != -np.inf, rule.text
        counts["JAX could not judge" if np.isnan(true + value) else "formula matches autodiff"] += 1
        verdict = analysis.judge(formula).verdict
        assert verdict != "refuted", (rule.text, text)
        counts[f"true formula: {verdict}"] += 1
        counts[f"respelled: {check_respelling(rule, text, random)}"] += 1
        for _ in range(MUTANTS * (formula is not MINUS_INFINITY)):
            mutant = mutate(formula, rule, random)
            counts[f"mutant: {check_mutant(analysis, point, true, mutant)}"] += 1
    return counts


def check_injectivity(analysis, generator):
    rule, found = analysis.rule, analysis.injectivity
    label = f"injective: {found.verdict}{', with a proviso' * bool(found.proviso)}"
    if found.verdict not in ("always", "conditional"):
        return [label]
    if found.undo and not rule.implicit:
        kept = is_undone(rule, found.undo, generator)
    elif found.proviso:
        kept = keeps_lipschitz_constants(rule, generator)
    else:
        kept = keeps_orientation(rule, found, generator)
    assert kept is not False, (rule.text, found)
    return [label, f"{label}: {'held' if kept else 'not tested'}"]


def check_respelling(rule, text, random):
    other = parse_rule(respell(rule, random))
    analysis = analyse(other)
    verdict = analysis.judge(parse_formula(text, other)).verdict
    assert verdict != "refuted", (rule.text, other.text)
    formula = analysis.formula
    return "same text" if formula and show(formula, other) == text else f"other text, {verdict}"


def check_mutant(analysis, point, true, mutant):
    rule = point.rule
    judgement = analysis.judge(mutant)
    context = rule.text, show(mutant, rule), judgement
    if judgement.verdict == "proved":
        assert "1e-25" not in show(mutant), context
        assert agree(true, point.value_of(mutant)), context
    if judgement.verdict == "refuted" and not rule.implicit:  # JAX may find another branch
        shown = judgement.counterexample
        true = Point.of_counterexample(rule, shown).true_value()
        assert not np.isfinite(true) or agree(true, float(shown["true value"])), context
        assert shown["true value"] != shown["claimed value"], context
    return judgement.verdict


if __name__ == "__main__":
    given = [int(text) for text in sys.argv[1:]]
    count, thorough, first = given + [given[0], given[0], 0][len(given) :]
    claims.likely_slip = lambda *_: ""  # only a hint for people, and a third of the time
    totals = Counter()
    for seed in range(first, first + count):
        try:
            totals += check(Random(seed), seed < first + thorough)
        except AssertionError as error:
            totals["DISAGREEMENTS"] += 1
            print(f"seed {seed}: {error}", flush=True)
        if seed % 100 == 99:
            print(f"{seed + 1 - first} rules so far: {dict(totals)}", file=sys.stderr, flush=True)
    for label, number in sorted(totals.items()):
        print(f"{number:6d}  {label}")
    sys.exit(totals["DISAGREEMENTS"] > 0)
