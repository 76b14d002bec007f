"""Prove or refute inequalities and identities in real numbers, vectors and a symmetric matrix."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

from pbverify.errors import InputError
from pbverify.inequalities.arrays import declarations
from pbverify.inequalities.result import Conclusion
from pbverify.inequalities.statement import read
from pbverify.inequalities.symbols import size_of, with_dimension
from pbverify.inequalities.trees import CONSTANTS
from pbverify.inequalities.worker import decide_within
from pbverify.rules.from_sympy import is_sympy, notation_of, symbol_name

__all__ = ["prove"]

_MAX_SECONDS = 86_400
# What a SymPy symbol may be created with. The first of each table that holds becomes a condition.
_SIGNS = {
    "positive": "{0} > 0",
    "negative": "{0} < 0",
    "zero": "{0} == 0",
    "nonnegative": "{0} >= 0",
    "nonpositive": "{0} <= 0",
    "nonzero": "{0} != 0",
}
_INTEGERS = {"even": "{0} % 2 == 0", "odd": "{0} % 2 == 1", "integer": "{0} == floor({0})"}


def prove(
    statement: Any,
    given: Any = (),
    *,
    timeout: float = 10.0,
    progress: Callable[[int], None] = lambda _: None,
) -> Conclusion:
    """Decide a statement for all real values of its variables that satisfy every `given`.

    The statement and each condition are text or SymPy objects. With "vector a, b" or "symmetric X"
    among the conditions, the statement is decided for every dimension.

    The verdict is "proved", "refuted" with a rational counterexample, or "unknown" with the
    reason, at the latest after `timeout` seconds of processor time. The statement is judged where
    it is defined, and the result's `assumptions` say what that adds. `progress` is told the number
    of each round of the search that ends without a verdict.

    >>> prove("log(1 + x) <= x", given=["x > -1"]).verdict
    'proved'
    """
    is_number = isinstance(timeout, Real) and not isinstance(timeout, bool)
    if not is_number or not 0 < timeout <= _MAX_SECONDS:
        raise InputError(
            f"timeout is {timeout!r}; give a number of seconds above 0, up to {_MAX_SECONDS:,}."
        )
    if isinstance(given, str) or is_sympy(given):
        given = [given]
    if given is not None and not isinstance(given, Iterable):
        raise InputError(f'given is {given!r}; give a list of conditions, such as ["x > 0"].')
    parts = [statement, *(given or ())]
    text, *conditions = [
        notation_of(part, signed=True) if is_sympy(part) else part for part in parts
    ]
    implied = _implied([part for part in parts if is_sympy(part)], conditions)
    read(text, conditions + implied)  # bad input is reported here, in the caller's process
    result = decide_within(text, conditions + implied, float(timeout), progress)
    result.assumptions[:0] = implied
    return result


def _implied(objects: list[Any], conditions: list[str]) -> list[str]:
    if not objects:
        return []
    shapes, _ = declarations(conditions)
    size = size_of(objects, shapes)
    objects = objects + [size] * (size is not None)
    found = _conditions_of_symbols(objects)
    scalars = {symbol_name(s) for part in objects for s in part.free_symbols if not s.is_Matrix}
    return with_dimension(found, size, scalars, shapes)


def _conditions_of_symbols(objects: Iterable[Any]) -> list[str]:
    """SymPy has simplified under these, so the statement is about no other values."""
    conditions, seen = [], set()
    for symbol in sorted({s for part in objects for s in part.free_symbols}, key=str):
        text = symbol_name(symbol)
        if text in CONSTANTS:
            raise InputError(f"{CONSTANTS[text]} Give the symbol {symbol} another name.")
        if text in seen:
            raise InputError(f"two different symbols are called {text}. Use one, or rename one.")
        seen.add(text)
        if symbol.is_Symbol and not symbol.is_Matrix:
            conditions += [form.format(text) for form in _conditions_of(symbol)]
    return conditions


def _conditions_of(symbol: Any) -> list[str]:
    kinds = [
        kind
        for table in (_SIGNS, _INTEGERS)
        for kind in [kind for kind in table if getattr(symbol, f"is_{kind}")][:1]
    ]
    plain = type(symbol)(symbol.name, real=True, **dict.fromkeys(kinds, True))
    if lost := sorted(symbol.assumptions0.items() - plain.assumptions0.items()):
        raise InputError(
            f"the symbol {symbol} has the assumption {lost[0][0]}={lost[0][1]}, which cannot be "
            "stated. Create it with at most a sign and integer, even or odd."
        )
    return [(_SIGNS | _INTEGERS)[kind] for kind in kinds]
