"""`pbverify recheck`."""

import argparse

from pbverify.cli import machines
from pbverify.cli.output import FAILURE, SUCCESS, report
from pbverify.cli.progress import progress_bar


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="what certify --out wrote")
    parser.add_argument("--data", metavar="DATA", help="where the data is, if it has moved")
    parser.add_argument(
        "--model",
        metavar="file.py:name",
        help="the run's own model, if it had one; no file is imported unless it is named here",
    )
    parser.add_argument(
        "--rule", metavar="file.py:name", help="likewise, the optimiser or loop of a staged run"
    )


def run(arguments: argparse.Namespace) -> int:
    data = arguments.data and arguments.data.strip()
    given = {"data": data, "model": arguments.model, "rule": arguments.rule}
    with machines.reused_compilations(), progress_bar() as progress:
        progress("Loading", 0, None)
        from pbverify.certification.store.replay import replay

        result = replay(arguments.folder.strip(), given, progress)
    report(result, arguments)
    return SUCCESS if result.reproduced else FAILURE
