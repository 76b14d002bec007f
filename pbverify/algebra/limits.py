"""The ways in which exact work stops short, each of which ends in `unknown` and not in a hang."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

SECONDS_PER_STAGE = 3.0  # of processor time, so that a busy machine gives the same answers

_deadline: ContextVar[float] = ContextVar("deadline", default=float("inf"))


class Stalled(Exception):
    """The method ran out of moves, space or time. The message says which."""


class Undefined(Stalled):
    """An expression has no value, or is not known to have one."""


@contextmanager
def time_limit() -> Iterator[None]:
    token = _deadline.set(min(_deadline.get(), time.thread_time() + SECONDS_PER_STAGE))
    try:
        yield
    except RecursionError:
        raise Stalled("the expression is nested too deeply") from None
    finally:
        _deadline.reset(token)


def check_time() -> None:
    if time.thread_time() > _deadline.get():
        raise Stalled("the time limit was reached")
