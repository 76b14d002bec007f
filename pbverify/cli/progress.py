"""The progress of a run."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pbverify.cli.streams import discard
from pbverify.text import printable

CACHE_NOT_WRITTEN = "Error writing persistent compilation"  # how JAX's warning begins


class _Expendable:
    """Standard error, whose failure must not cost the result of a run."""

    def write(self, text: str) -> None:
        try:
            sys.stderr.write(text)
            sys.stderr.flush()
        except OSError:
            discard(sys.stderr)

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """On standard error: a bar that a terminal clears, and that a log keeps as one line."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    file: Any = _Expendable()
    console = Console(file=file)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    bar = Progress(
        *columns,
        console=console,
        transient=console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task("", total=None)

    def update(stage: str, done: int, total: int | None) -> None:
        bar.update(
            task,
            description=stage,
            completed=done,
            total=total,
            visible=bool(total) or console.is_terminal,
        )

    def show(message: object, *_: object, **__: object) -> None:
        text = str(message)
        if text.startswith(CACHE_NOT_WRITTEN):  # JAX says so again for each compilation
            warnings.filterwarnings("ignore", CACHE_NOT_WRITTEN)
            cause = text.partition("': ")[2]
            text = f"compiled code could not be stored, so the next run will be slower: {cause}"
        console.print(f"warning: {printable(text)}", markup=False, highlight=False)

    with bar, warnings.catch_warnings():
        warnings.showwarning = show  # above the bar, and with no line of source
        yield update
