"""A blog post on McAllester's quantifier reversal, the simplest PAC-Bayes argument."""

from fractions import Fraction
from itertools import product

from proofs_checks.checks import for_each, holds
from proofs_checks.claims import BEARS_ON, Evidence, claim

TITLE = "Blog post on quantifier reversal"


@claim(
    "Blog post, from (1) to the test-set bound",
    "If (1 - err)^n >= delta, then err <= log(1/delta)/n, because err <= -log(1 - err).",
    in_prose="taking logarithms of (1 - err)^n >= delta",
    taken_as_known="that independent examples multiply their probabilities, which is (1)",
)
def holdout_bound(factor: str = "1") -> Evidence:
    return [holds(f"{factor}*err <= -log(1 - err)", "0 <= err < 1")]


@claim(
    "Blog post, (2) and (3)",
    "What holds for each classifier on nearly all samples holds, on nearly all samples, for nearly "
    "all classifiers.",
    in_prose=BEARS_ON,
    obstacle="Both displays are missing from the text that was checked. The check is the post's "
    "own picture of the reversal, on small matrices.",
)
def reversal() -> Evidence:
    size = 4
    # A matrix is given by the row of the single 1 in each column, or `size` for none.
    matrices = product(range(size + 1), repeat=size)
    return [
        for_each(
            "in a 4 x 4 matrix with at most one 1 in each column, at most 1/j of the rows hold j",
            (
                Fraction(sum(ones.count(row) >= j for row in range(size)), size) <= Fraction(1, j)
                for ones in matrices
                for j in range(1, size + 1)
            ),
        )
    ]


@claim(
    "Blog post, the moment behind (4)",
    "A classifier fits an example with probability 1 - err <= exp(-err), so exp(n err), counted "
    "only on a perfect fit, has mean at most 1. The bound c/n that this gives is within (4).",
    in_prose="raising the first check to the power n, and that c and l are the terms of (4)",
    taken_as_known="Markov's inequality, once over samples and once over classifiers",
    note="(4) needs n >= 2, and holds without its log n and with n for n - 1.",
)
def perfect_fit_bound(rate: str = "1") -> Evidence:
    return [
        holds(f"(1 - err)*exp({rate}*err) <= 1", "0 <= err <= 1"),
        holds("c/n <= (c + l)/(n - 1)", "c >= 0", "l >= 0", "n >= 2"),
    ]
