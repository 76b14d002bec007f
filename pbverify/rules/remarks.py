"""Labels and conditions after an equation, which must never be taken for a part of it."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise

from pbverify.rules.expr import COMPARISONS
from pbverify.rules.functions import SPELLINGS
from pbverify.rules.names import GREEK
from pbverify.rules.tokens import Token

_CONDITION = "Remove a condition, or give it a line that starts with 'assume'."
_OPENS_REMARK = re.compile(r"[(\[]|\\(?:text|math)")  # and not a fraction's braces
_TEXT = re.compile(r"\\text(?:rm|it)?\s*\{([^{}]*)\}(?![_^])")


def refuse_remarks(tokens: list[Token], product: str, keywords: Collection[str]) -> None:
    """`product` is the text of the token that stands between two factors with no sign."""
    uses = Counter(token.text for token in tokens if token.kind == "name")
    for statement in _statements(tokens):
        if statement[0].text not in keywords:
            _refuse_comparison(statement)
        _refuse_text(statement, product)
        outer = [position for position, depth in enumerate(_depths(statement)) if depth == 0]
        for start, end in pairwise(outer[2:]):
            is_factor = statement[start].text == "(" and statement[start - 1].text == product
            if is_factor and _ends_line(statement, end):
                inside = statement[start + 1 : end]
                _refuse_label(statement[start - 2], statement[start], inside, uses)


def _refuse_text(statement: list[Token], product: str) -> None:
    """Upright text that has no sign before it, and holds a space or ends the line."""
    for position, token in enumerate(statement[1:], 1):
        text = _TEXT.match(token.source, token.offset)
        if not (text and token.kind == "name" and statement[position - 1].text == product):
            continue
        if token.text not in SPELLINGS and (" " in text[1] or _ends_line(statement, position)):
            raise token.error(
                "this text could be a remark or a factor. Remove a remark, or write * before a "
                "factor."
            )


def _ends_line(statement: list[Token], position: int) -> bool:
    if position == len(statement) - 1:
        return True
    last, following = statement[position : position + 2]
    return bool(re.search(r"\n|\\\\", last.source[last.offset : following.offset]))


def _depths(tokens: list[Token]) -> Iterator[int]:
    """How many brackets are around each token."""
    depth = 0
    for token in tokens:
        depth -= token.text == ")"
        yield depth
        depth += token.text == "("


def _statements(tokens: list[Token]) -> Iterator[list[Token]]:
    start = 0
    for position, (token, depth) in enumerate(zip(tokens, _depths(tokens), strict=True)):
        if token.kind == "end" or (token.text == "," and depth == 0):
            if position > start:
                yield tokens[start:position]
            start = position + 1


def _refuse_comparison(statement: list[Token]) -> None:
    """In x = y t >= 0 the condition would swallow the whole right side."""
    outer = [t for t, depth in zip(statement, _depths(statement), strict=True) if depth == 0]
    texts = [token.text for token in outer]
    signs = [i for i, text in enumerate(texts) if text in ("=", "+=", "-=", "*=", "/=", "↦")]
    is_arrow = texts[1:3] == ["<", "-"] and _is_equation(statement[0])
    for token in outer[signs[0] if signs else 2 if is_arrow else len(outer) :]:
        if token.text in COMPARISONS:
            raise token.error(
                "this could be a condition on the equation, or make its whole right side 1 or 0. "
                f"{_CONDITION} For 1 or 0, write where(a {token.text} b, 1, 0)."
            )


def _is_equation(first: Token) -> bool:
    """Whether a < -b is an arrow. In a statement for `prove` it is two signs."""
    return "<-" in first.source[first.offset :].partition("\n")[0]


def _refuse_label(before: Token, bracket: Token, inside: list[Token], uses: Counter[str]) -> None:
    if not _OPENS_REMARK.match(bracket.source, bracket.offset):
        return
    if list(_depths(inside)).count(0) == 2 and inside[0].text == "(":  # as \text{(HB)} has
        inside = inside[1:-1]
    outer = [t.text for t, depth in zip(inside, _depths(inside), strict=True) if depth == 0]
    if set(outer) & set(COMPARISONS):
        raise bracket.error(
            f"this could be a condition, or a factor that is 1 or 0. {_CONDITION} For a factor, "
            "write * before it."
        )
    is_apart = not re.fullmatch(r"[\w)}\]|]", bracket.source[bracket.offset - 1])
    has_sign = bool({"+", "-"} & set(outer))
    is_text = bracket.source.startswith(r"\text", bracket.offset)
    if is_text or (
        (is_apart or (before.text == ")" and not has_sign)) and _may_be_label(inside, uses)
    ):
        raise bracket.error(
            "this could be the equation's label or a factor. Remove a label, or write * before "
            "a factor."
        )


def _may_be_label(inside: list[Token], uses: Counter[str]) -> bool:
    """As (2a), [12], (HB), (β) and (heavy-ball) may, but not (1 - a) or (x - y)."""
    texts = [token.text for token in inside if token.text.strip()]
    names = [token.text for token in inside if token.kind == "name"]
    new = [name for name in names if uses[name] == names.count(name)]
    words = [re.split(r"[_\d]", name)[0].removeprefix("Delta") for name in new]
    if "(" in texts:
        return False
    if len(texts) == 1 and re.sub(r"_?\d+$", "", texts[0]) in GREEK:
        return True
    if any(re.match("[A-Z].", word) and word not in GREEK for word in words):
        return True
    if set(texts) & set("*/^@%⁄") or any(re.sub(r"\d", "", n) in GREEK or "_" in n for n in names):
        return False
    if re.fullmatch(r"[\d.]*[A-Za-z]?", "".join(texts)):
        return True
    if new != names:
        return False
    if re.fullmatch(r"\d+[a-z]-\d*[a-z]", "".join(texts)):
        return True
    is_algebra = texts[0] == "1" or all(len(name) == 1 and name.islower() for name in names)
    return not (names and is_algebra and {"+", "-"} & set(texts))
