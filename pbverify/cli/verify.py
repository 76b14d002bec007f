"""`pbverify verify`."""

import argparse

from pbverify.cli.derive import add_rule
from pbverify.cli.output import VERDICT_STATUS, explain, report


def configure(parser: argparse.ArgumentParser) -> None:
    add_rule(parser)
    claim = parser.add_mutually_exclusive_group(required=True)
    claim.add_argument(
        "--claim",
        metavar="FORMULA",
        help="log|det J| of one step, or a flow's divergence, such as d*log(mu)",
    )
    claim.add_argument(
        "--property",
        metavar="NAME",
        help="volume_preserving, symplectic, conformal, reversible or symmetric",
    )
    parser.add_argument("--explain", action="store_true", help="show the elimination step by step")


def run(arguments: argparse.Namespace) -> int:
    from pbverify.results import verify

    keywords = {key: getattr(arguments, key) for key in ("property", "params", "objective")}
    result = verify(arguments.rule, arguments.claim, **keywords)
    report(result, arguments)
    if arguments.explain:
        explain(result.explain(), arguments)
    return VERDICT_STATUS[result.verdict]
