"""The `pbverify` command.

Each subcommand is a module here with `configure(parser)` and `run(arguments)`, which returns the
exit status. They import the work they do inside `run`, so that `--help` is instant.
"""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from pbverify import __version__
from pbverify.cli.output import BAD_INPUT
from pbverify.cli.streams import discard
from pbverify.errors import InputError
from pbverify.text import printable

_COMMANDS = {
    "derive": "derive a rule's log-determinant and say whether its step is injective",
    "verify": "prove or refute a formula for a rule's log-determinant",
    "test": "run property tests on a rule against automatic differentiation",
    "prove": "prove or refute a real inequality",
    "certify": "train with a rule and bound the true risk of the result",
    "compare": "tune several rules on the same data, and certify the best",
    "recheck": "replay a run that certify --out recorded, and compare the results",
}
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports the signals


def main(argv: Sequence[str] | None = None) -> int:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed by the caller
            setattr(sys, name, io.StringIO())
        elif isinstance(stream, io.TextIOWrapper):  # users' text may not fit its encoding
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            arguments = _parse(list(sys.argv[1:] if argv is None else argv))
            status: int = arguments.run(arguments)
        finally:
            sys.stdout.flush()
    except InputError as error:
        return _complain(str(error))
    except MemoryError:
        return _complain("this needs more memory than there is. Use fewer rows or a smaller model.")
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        discard(sys.stdout)
        return _PIPE_CLOSED
    except OSError as error:
        discard(sys.stdout)
        return _complain(f"cannot use {error.filename or 'the output'}: {error.strerror or error}.")
    return status


def _complain(message: str) -> int:
    try:
        print(f"error: {printable(message)}", file=sys.stderr, flush=True)
    except OSError:
        discard(sys.stderr)
    return BAD_INPUT


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="pbverify",
        description="Verify an optimiser's density formula and certify its runs.",
        epilog="Exit status: 0 proved, passed or certified; 1 refuted, failed or refused; "
        "2 bad input; 3 unknown.",
    )
    parser.add_argument("--version", action="version", version=f"pbverify {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            module = import_module(f"pbverify.cli.{name}")
            module.configure(command)
            command.add_argument("--json", action="store_true", help="print the result as JSON")
            command.set_defaults(run=module.run)
    return parser.parse_args([_shield(word) for word in words])


def _shield(word: str) -> str:
    """Keep argparse from taking a value such as `-d*log(mu)` for an option.

    All options but `-h` have two dashes, and argparse treats a word with a space as a value.
    """
    is_value = word.startswith("-") and not word.startswith("--") and word != "-h"
    return f"{word} " if is_value else word
