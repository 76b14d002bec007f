"""`pbverify derive`."""

import argparse
import json

from pbverify.cli.output import RULE_HELP, SUCCESS, UNKNOWN, explain, report
from pbverify.errors import InputError
from pbverify.text import labelled


def add_rule(parser: argparse.ArgumentParser) -> None:
    """The arguments that `derive` and `verify` share."""
    parser.add_argument("rule", metavar="RULE", help=RULE_HELP)
    parser.add_argument(
        "--params",
        metavar="SHAPES",
        help="the shapes of the weights, such as w=2x3,b=3, for code that depends on them",
    )
    parser.add_argument("--objective", metavar="KIND", help="quadratic: the Hessian is constant")


def configure(parser: argparse.ArgumentParser) -> None:
    add_rule(parser)
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--explain", action="store_true", help="show the elimination step by step")
    output.add_argument("--latex", action="store_true", help="print the bound as a LaTeX theorem")
    parser.add_argument("--part", choices=("theorem", "formula"), help="what --latex prints")
    parser.add_argument("--series", type=int, metavar="N", help="expand the formula up to eta^N")


def run(arguments: argparse.Namespace) -> int:
    from pbverify.results import derive

    is_latex = arguments.latex or arguments.part
    if is_latex and (arguments.json or arguments.series is not None):
        raise InputError("--latex replaces the output, so it goes without --json and --series.")
    result = derive(arguments.rule, params=arguments.params, objective=arguments.objective)
    if is_latex:
        print(result.to_latex(arguments.part or "theorem"))
    elif arguments.series is None:
        report(result, arguments)
    elif arguments.json:
        print(json.dumps(result.to_dict() | {"series": result.series(arguments.series)}, indent=2))
    else:
        series = f"{result.series(arguments.series)} + O(eta^{arguments.series + 1})"
        print(f"{result}\n{labelled('Series', series)}")
    if arguments.explain:
        explain(result.explain(), arguments)
    return UNKNOWN if result.logdet is None else SUCCESS
