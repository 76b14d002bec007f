"""The second opinion, on SymPy and mpmath. It shares the parsed rule with the rest, and no more."""

from pbverify.check.counterexamples import check_counterexample
from pbverify.check.formulas import check_formula, check_inverse
from pbverify.check.opinion import Opinion
from pbverify.check.properties import check_property

__all__ = ["Opinion", "check_counterexample", "check_formula", "check_inverse", "check_property"]
