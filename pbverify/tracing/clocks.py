"""Scalar state that never depends on the weights, such as a counter, as a function of `k`."""

from collections.abc import Collection, Mapping

from pbverify.rules.expr import ONE, ZERO, Expr, name, names_in, node, substitute
from pbverify.tracing.simplify import simplify

_K = name("k")


def solve_clocks(
    updates: Mapping[str, Expr], initial: Mapping[str, Expr], scalars: Collection[str]
) -> dict[Expr, Expr]:
    """The value before step k of each of the `scalars` that has a closed form."""
    solved: dict[Expr, Expr] = {}
    pending = [
        variable
        for variable in scalars
        if variable in initial and not set(names_in(initial[variable])) & set(updates)
    ]
    for _ in range(len(pending)):  # one clock may be driven by another
        for variable in pending:
            update = simplify(substitute(updates[variable], solved), {})
            if name(variable) in solved or set(names_in(update)) & set(updates) - {variable}:
                continue
            if value := _closed_form(name(variable), update, initial[variable]):
                solved[name(variable)] = value
    return solved


def _closed_form(clock: Expr, update: Expr, start: Expr) -> Expr | None:
    if update is clock:
        return start
    if clock.value not in names_in(update):
        return node("where", node("==", _K, ZERO), start, substitute(update, {_K: _K - ONE}))
    if update.op in ("+", "*") and clock in update.args:
        stride = update.args[update.args[0] is clock]
        if not {"k", clock.value} & set(names_in(stride)):
            return stride * _K + start if update.op == "+" else start * stride**_K
    return None
