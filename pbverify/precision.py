"""Arb's working precision, which is one setting for the whole process."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

from flint import ctx

_TURN = RLock()


@contextmanager
def working_precision(bits: int) -> Iterator[None]:
    """Threads take turns, so that none computes at another's precision or restores a wrong one."""
    with _TURN, ctx.workprec(bits):
        yield
