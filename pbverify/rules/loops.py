"""The one step that pseudocode repeats, without its loop, counter and starting values."""

from pbverify.rules.headers import END_OF_LOOP, LOOP
from pbverify.rules.syntax import Statement, Tree

_COUNTERS = ("t", "k", "n", "i")


def loop_body(statements: list[Statement]) -> list[Statement]:
    """Before the loop, only declarations, constants and the counter's start are kept."""
    marks = [
        (position, s) for position, s in enumerate(statements) if s.kind in (LOOP, END_OF_LOOP)
    ]
    if not marks:
        return statements
    for number, (_, mark) in enumerate(marks):
        if mark.kind != (LOOP, END_OF_LOOP, None)[min(number, 2)]:
            raise mark.target.error("a rule is the body of one loop. Write any inner loop out.")
    start, end = marks[0][0], marks[1][0] if marks[1:] else len(statements)
    body = statements[start + 1 : end]
    if late := [s for s in statements[end + 1 :] if s.kind == "assign"]:
        raise late[0].target.error(
            "this comes after the loop, so it is no part of a step. Remove it."
        )
    _refuse_unknown_counter(marks[0][1], body)
    changed = {s.target.text for s in body if s.kind == "assign"}
    before = []
    for statement in statements[:start]:
        target = statement.target.text
        if statement.kind == "assign" and target in changed and target not in _COUNTERS:
            continue
        read = statement.value.walk() if statement.kind == "assign" and statement.value else ()
        if any(part.token.text in changed for part in read):
            raise statement.target.error(
                f"{target} keeps a starting value. Declare 'vector {target}' in place of this line."
            )
        before.append(statement)
    return [*before, *body, *statements[end + 1 :]]


def _refuse_unknown_counter(loop: Statement, body: list[Statement]) -> None:
    """A loop has a value only where its counter does not plainly rise by 1 from a number."""
    letter = loop.value.token.text if loop.value else None
    for part in (part for s in body if s.value for part in s.value.walk()):
        if part.op == "name" and part.token.text == letter:
            raise part.token.error(
                f"the step reads {letter}, so after 'for' it must rise by 1 from a number, as in "
                f"'for {letter} = 1 to T'. Count that way, and write the value that you need in "
                f"terms of it, such as 2*{letter} or T - {letter}."
            )


def counter_in(
    statements: list[Statement], letter: str | None
) -> tuple[list[Statement], str | None, int | None]:
    """The statements without `t = 0` and `t = t + 1`; t; and t's first value, if they give it."""
    steps = [s for s in statements if s.kind == "assign"]
    raised = [s for s in steps if _is_increment(s) and s.target.text in (letter or _COUNTERS)]
    letter = letter or (raised[0].target.text if raised else None)
    starts = [s for s in steps if s.target.text == letter and _whole(s.value) is not None]
    rest = [s for s in statements if s not in (*raised[:1], *starts)]
    first = _whole(starts[-1].value) if starts else None
    if not raised:
        return rest, letter, first
    position = steps.index(raised[0])
    is_early = not any(_mentions(s, letter) for s in steps[:position] if s not in starts)
    if not is_early and any(_mentions(s, letter) for s in steps[position + 1 :]):
        raise raised[0].target.error(f"{letter} changes within the step. Raise it first or last.")
    return rest, letter, (first or 0) + 1 if is_early else first


def _mentions(statement: Statement, letter: str | None) -> bool:
    names = (
        [statement.target, *(part.token for part in statement.value.walk())]
        if statement.value
        else []
    )
    return any(t.text == letter or "{" in t.text or t.text.endswith(f"_{letter}") for t in names)


def _is_increment(statement: Statement) -> bool:
    value = statement.value
    if value is None or value.op != "+" or any(arg.args for arg in value.args):
        return False
    return {arg.token.text for arg in value.args} == {statement.target.text, "1"}


def _whole(tree: Tree | None) -> int | None:
    if tree and tree.op == "neg" and (value := _whole(tree.args[0])) is not None:
        return -value
    return (
        int(tree.number) if tree and tree.op == "number" and tree.number.denominator == 1 else None
    )
