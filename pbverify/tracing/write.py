"""Simultaneous updates, written out as statements that run in order."""

from collections import Counter
from collections.abc import Collection, Mapping

from pbverify.rules.expr import Expr, Kind, name, names_in, node, nodes, with_args
from pbverify.rules.printing import show
from pbverify.tracing.code import fresh_name

_WORTH_SHARING = 4  # nodes
_LONGEST = 28


def write_statements(
    updates: Mapping[str, Expr], state: Mapping[str, Kind], taken: Collection[str]
) -> list[str]:
    pending = _split(updates, state, taken)
    spelling: dict[str, str] = {}
    lines, deferred = [], []

    def is_still_read(target: str) -> bool:
        old = target.removesuffix("'")
        return old != target and any(
            old in names_in(value) for other, value in pending.items() if other != target
        )

    while pending:
        ready = [t for t, value in pending.items() if not set(names_in(value)) & set(pending)]
        target = min(ready, key=is_still_read)
        spelling[target] = variable = target.removesuffix("'")
        if is_still_read(target):
            spelling[target] = fresh_name("x", [*taken, *pending, *spelling.values()])
            deferred.append(f"{variable} = {spelling[target]}")
        lines.append(f"{spelling[target]} = {show(_respell(pending.pop(target), spelling))}")
    return lines + deferred


def _split(
    updates: Mapping[str, Expr], state: Mapping[str, Kind], taken: Collection[str]
) -> dict[str, Expr]:
    """Short definitions in terms of one another. `x'` stands for x after the step."""
    order = list(nodes(*updates.values()))
    uses = Counter(arg for part in order for arg in part.args)
    uses.update(updates.values())
    owners = {value: v for v, value in reversed([*updates.items()]) if value.kind is state[v]}
    definitions: dict[str, Expr] = {}
    short: dict[Expr, Expr] = {}

    def define(part: Expr, target: str | None = None) -> None:
        stem = "g" if part.op == "grad" else "u" if part.kind is Kind.VECTOR else "c"
        target = target or fresh_name(stem, [*taken, *definitions])
        definitions[target] = short[part]
        short[part] = name(target, part.kind)

    for part in order:
        if not part.args:
            short[part] = part
            continue
        while (made := with_args(part, [short[arg] for arg in part.args])).size > _LONGEST:
            long = [arg for arg in part.args if short[arg].args and arg.kind is not Kind.MATRIX]
            if not long:
                break
            define(max(long, key=lambda arg: short[arg].size))
        short[part] = made
        if part.op == "grad" and (uses[part] > 1 or part.args[0].op == "name"):
            define(part)
        elif part in owners:
            define(part, f"{owners[part]}'")
        elif uses[part] > 1 and made.size >= _WORTH_SHARING and part.op not in ("fill", "hess"):
            define(part)
    return definitions | {
        f"{v}'": short[u] for v, u in updates.items() if f"{v}'" not in definitions
    }


def _respell(expr: Expr, spelling: Mapping[str, str]) -> Expr:
    """With the final names, and with `a*(b/c)` as `a*b/c`."""
    if not expr.args:
        return name(spelling[expr.value], expr.kind) if expr.value in spelling else expr
    if expr.op == "sum":  # its product is printed as dot or norm, so must stay as it is
        inner = expr.args[0]
        parts = (_respell(arg, spelling) for arg in inner.args)
        return node("sum", node("*", *parts) if inner.op == "*" else _respell(inner, spelling))
    args = [_respell(arg, spelling) for arg in expr.args]
    return _times(*args) if expr.op == "*" else with_args(expr, args)


def _times(left: Expr, right: Expr) -> Expr:
    if right.op in ("*", "/"):
        return node(right.op, _times(left, right.args[0]), right.args[1])
    return left * right
