"""`pbverify compare`."""

import argparse
from pathlib import Path

from pbverify.cli import machines, run_options
from pbverify.cli.output import FAILURE, RULE_HELP, SUCCESS, report
from pbverify.cli.progress import progress_bar
from pbverify.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rules", nargs="+", metavar="RULE", help=RULE_HELP)
    parser.add_argument(
        "--budget", type=float, default=60, metavar="SECONDS", help="for the search (default: 60)"
    )
    parser.add_argument("--plot", metavar="FILE", help="also save the plot, as PNG, SVG or PDF")
    parser.add_argument(
        "--settings", dest="file", metavar="RUN.toml", help="settings, under the flags' names"
    )
    run_options.configure(parser, without=("rule", "baselines"))


def run(arguments: argparse.Namespace) -> int:
    given = run_options.gather(arguments)
    if "rule" in given:
        raise InputError("compare takes its rules on the command line. Remove rule from the file.")
    plot = arguments.plot and Path(arguments.plot.strip())
    if plot and not (plot.suffix.lower() in (".png", ".svg", ".pdf") and plot.parent.is_dir()):
        raise InputError(
            f"--plot takes a .png, .svg or .pdf file in an existing folder, not {plot}."
        )
    model, data = (given.pop(name, run_options.DEFAULTS[name]) for name in ("model", "data"))
    with machines.joined(arguments), machines.reused_compilations(), progress_bar() as progress:
        progress("Loading", 0, None)
        from pbverify.certification.comparison import compare_rules

        result = compare_rules(arguments.rules, model, data, arguments.budget, given, progress)
    report(result, arguments)
    if plot:
        result.figure().savefig(plot, dpi=150)
    return FAILURE if result.certificate is None or result.certificate.bound is None else SUCCESS
