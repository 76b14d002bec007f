"""`pbverify prove`: decide a real inequality or identity."""

import argparse
from contextlib import ExitStack
from functools import cache

import pbverify as pb
from pbverify.cli.output import VERDICT_STATUS, explain, report
from pbverify.cli.progress import progress_bar
from pbverify.inequalities.worker import ROUND_COUNT


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("statement", metavar="STATEMENT", help='such as "log(1+x) <= x"')
    parser.add_argument(
        "--given",
        action="append",
        default=[],
        metavar="CONDITION",
        help='a condition on the variables, such as "0 < x <= 1", or a declaration, such as '
        '"vector a, b" or "symmetric X"; may be repeated',
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=10.0,
        metavar="SECONDS",
        help="answer unknown after this much processor time (default: 10)",
    )
    parser.add_argument("--explain", action="store_true", help="show the proof step by step")


def run(arguments: argparse.Namespace) -> int:
    with ExitStack() as stack:
        # Most statements are decided in the first round, and need no bar.
        bar = cache(lambda: stack.enter_context(progress_bar()))
        result = pb.prove(
            arguments.statement,
            arguments.given,
            timeout=arguments.timeout,
            progress=lambda done: bar()("Rounds of the search", done, ROUND_COUNT),
        )
    report(result, arguments)
    if arguments.explain:
        explain(result.explain(), arguments)
    return VERDICT_STATUS[result.verdict]
