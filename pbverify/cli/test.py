"""`pbverify test RULE [--claim FORMULA]`."""

import argparse
import sys

from pbverify.cli.output import FAILURE, RULE_HELP, SUCCESS, UNKNOWN, report
from pbverify.text import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rule", metavar="RULE", help=RULE_HELP)
    parser.add_argument(
        "--claim", metavar="FORMULA", help="log|det J| of one step (default: the derived formula)"
    )
    parser.add_argument(
        "--params", metavar="SHAPES", help="the shapes of the weights, as in w=2x3,b=3"
    )
    parser.add_argument(
        "--examples", type=int, default=100, metavar="N", help="cases per property (default: 100)"
    )
    parser.add_argument("--seed", type=int, default=0, help="for the cases drawn (default: 0)")


def run(arguments: argparse.Namespace) -> int:
    from pbverify.testing.suite import run_suite

    result = run_suite(
        arguments.rule, arguments.claim, arguments.params, arguments.examples, arguments.seed
    )
    report(result, arguments)
    if arguments.json:  # which has no key for the reasons and notes
        print(printable(str(result)), file=sys.stderr)
    if not result.outcomes:
        return UNKNOWN
    return SUCCESS if result.passed else FAILURE
