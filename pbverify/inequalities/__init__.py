"""Prove or refute real inequalities and identities in a few variables."""

from collections.abc import Iterable
from numbers import Real

from pbverify.errors import InputError
from pbverify.inequalities.result import Judgement
from pbverify.inequalities.statement import read
from pbverify.inequalities.worker import decide_within

__all__ = ["prove"]

_MAX_SECONDS = 86_400


def prove(
    statement: str, given: str | Iterable[str] | None = (), *, timeout: float = 10.0
) -> Judgement:
    """Decide a statement for all real values of its variables that satisfy every `given`.

    The verdict is "proved", "refuted" with a rational counterexample, or "unknown" with the
    reason, at the latest after `timeout` seconds. The statement is judged where it is defined,
    and the result's `assumptions` say what that adds.

    >>> prove("log(1 + x) <= x", given=["x > -1"]).verdict
    'proved'
    """
    is_number = isinstance(timeout, Real) and not isinstance(timeout, bool)
    if not is_number or not 0 < timeout <= _MAX_SECONDS:
        raise InputError(
            f"timeout is {timeout!r}; give a number of seconds above 0, up to {_MAX_SECONDS:,}."
        )
    if given is not None and not isinstance(given, Iterable):
        raise InputError(f'given is {given!r}; give a list of conditions, such as ["x > 0"].')
    conditions = [given] if isinstance(given, str) else list(given or ())
    read(statement, conditions)  # bad input is reported here, in the caller's process
    return decide_within(statement, conditions, float(timeout))
