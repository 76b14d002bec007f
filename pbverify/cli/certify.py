"""`pbverify certify`."""

import argparse

from pbverify.cli import machines, run_options
from pbverify.cli.output import FAILURE, SUCCESS, report
from pbverify.cli.progress import progress_bar
from pbverify.cli.run_options import DEFAULTS, gather


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="RUN.toml", help="settings, under the flags' names"
    )
    run_options.configure(parser)


def run(arguments: argparse.Namespace) -> int:
    from pbverify.certification.settings import Settings

    given = gather(arguments)
    rule, model, data, target, columns, out, overwrite = (
        given.pop(key, default) for key, default in DEFAULTS.items()
    )
    settings = Settings(**given)
    with machines.joined(arguments), machines.reused_compilations(), progress_bar() as progress:
        progress("Loading", 0, None)
        from pbverify.certification.job import carry_out
        from pbverify.certification.request import make_request

        request = make_request(rule, model, data, target, columns, None, settings)
        certificate = carry_out(request, out, overwrite, progress)
    report(certificate, arguments)
    return FAILURE if certificate.bound is None else SUCCESS
