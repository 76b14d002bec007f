"""Where an expression is defined, and where it switches between branches."""

from pbverify.rules.expr import COMPARISONS, ZERO, Expr, fold, node, nodes
from pbverify.rules.functions import FUNCTIONS


def is_whole(expr: Expr) -> bool:
    """Whether the expression is evidently an integer, so that any base may be raised to it."""
    return fold(
        expr,
        lambda part, wholes: (
            part.op == "floor"
            or (part.op in ("+", "-", "*", "neg") and all(wholes))
            or (part.op == "number" and part.value.denominator == 1)
            or (part.op == "name" and part.value in ("d", "k"))
        ),
    )


def requirements(*roots: Expr) -> list[Expr]:
    """Comparisons that hold wherever all of `roots` are defined.

    What a branch of `where` needs is left out, as it is needed only where that branch is taken.
    """
    reached = list(roots)
    seen = set(reached)
    found = []
    for part in reached:
        inner = [a for a in part.args[: 1 if part.op == "where" else None] if a not in seen]
        reached += inner
        seen.update(inner)
        if part.op == "/":
            found.append(node("!=", part.args[1], ZERO))
        elif part.op in FUNCTIONS:
            found += FUNCTIONS[part.op].requirements(part.args[0])
        elif part.op == "^" and not is_whole(part.args[1]):
            found.append(node(">=", part.args[0], ZERO))
    return list(dict.fromkeys(found))


def switches(*roots: Expr) -> list[Expr]:
    """For each branch, the comparison `a != b` that holds away from its switch."""
    found = []
    for part in nodes(*roots):
        row = FUNCTIONS.get(part.op)
        if row and row.switch and row.smoothness != "cusp":
            found.append(node("!=", row.switch(part.args[0]), ZERO))
        elif part.op in ("min", "max", *COMPARISONS) and not is_truth(part.args[0]):
            found.append(node("!=", *part.args))
        elif part.op == "where" and not is_truth(part.args[0]):
            found.append(node("!=", part.args[0], ZERO))
    return list(dict.fromkeys(found))


def is_truth(expr: Expr) -> bool:
    return expr.op in COMPARISONS or (expr.op in ("min", "max") and all(map(is_truth, expr.args)))
