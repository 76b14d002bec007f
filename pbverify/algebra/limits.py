"""The ways in which exact work stops short, each of which ends in `unknown` and not in a hang."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf

SECONDS_PER_STAGE = 3.0  # of processor time, so that a busy machine gives the same answers

_deadline: ContextVar[float] = ContextVar("deadline", default=inf)


class Stalled(Exception):
    """The method ran out of moves, space or time. The message says which."""


class Undefined(Stalled):
    """An expression has no value, or is not known to have one."""


@contextmanager
def time_limit(share: float = 1.0) -> Iterator[None]:
    """Allow this share of a stage's time, or what is left of an outer limit."""
    token = _deadline.set(min(_deadline.get(), time.thread_time() + share * SECONDS_PER_STAGE))
    try:
        yield
    except RecursionError:
        raise Stalled("the expression is nested too deeply") from None
    finally:
        _deadline.reset(token)


def check_time() -> None:
    deadline = _deadline.get()
    if deadline < inf and time.thread_time() > deadline:
        raise Stalled("the time limit was reached")
