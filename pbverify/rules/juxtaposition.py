"""What a paper leaves unwritten between tokens: products, and the brackets of a function."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from pbverify.rules.functions import SPELLINGS
from pbverify.rules.names import GREEK
from pbverify.rules.paper import FRACTION, TRANSPOSED, objective_name
from pbverify.rules.remarks import refuse_remarks
from pbverify.rules.tokens import Token

JUXTAPOSED, APPLIED = " ", "  "  # the texts of the tokens that are put in

_COMMENT = re.compile(r"% *[A-Za-z][^()\n]*$", re.MULTILINE)
_NUMBERING = re.compile(r"(?<=\s)\([0-9]+(\.[0-9]+)?\)")
_BARS = {"|": "abs", "‖": "norm"}
_WORDS = ("and", "or", "not", "if")
_WITHOUT_BRACKETS = (*SPELLINGS, "det", "tr", "Tr")
# Letters that papers use for numbers. Others, such as sigma or P, may as well be functions.
_COEFFICIENT = re.compile(
    r"(alpha|beta|gamma|delta|epsilon|eta|theta|kappa|lambda|mu|nu|rho|tau|omega|Deltat|lr|[abchs])"
    r"(\d+|_.+)?"
)


def made_explicit(tokens: list[Token], keywords: Collection[str]) -> list[Token]:
    tokens = list(_with_objective(list(_without_bars(_without_numbering(tokens)))))
    values, declared = _uses(tokens)
    result: list[Token] = []
    for position, token in enumerate(tokens):
        last = result[-1] if result else None
        if doubt := _doubt(last.text if last else "", token):
            raise token.error(doubt)
        is_keyword = last and last.text in keywords and (position < 2 or result[-2].kind == "end")
        if last and _ends_operand(last) and _starts_operand(token) and not is_keyword:
            ahead = [t.text for t in tokens[position : position + 5]]
            is_exponent = position > 1 and result[-2].text == "^" and last.text in ("t", "k", "n")
            if (
                sign := JUXTAPOSED
                if is_exponent
                else _between(last, token, ahead, values, declared)
            ):
                result.append(replace(token, kind="symbol", text=sign, of=""))
        result.append(token)
    refuse_remarks(result, JUXTAPOSED, keywords)
    return result


def _doubt(before: str, token: Token) -> str | None:
    if token.kind == "name" and "_" in (token.text[0], token.text[-1]):
        norms = " The only norm is the Euclidean one; write sum(abs(x)) for the 1-norm."
        return "this subscript is neither a word nor a time, as in x_{t+1}." + norms * (
            before == ")"
        )
    if token.text == "%" and _COMMENT.match(token.source, token.offset):
        return "'%' could start a comment or be a remainder. Write # or \\bmod."
    if token.text == "^" and before in _WITHOUT_BRACKETS:
        return f"put the power after the argument, as in {before}(x)^2."
    if (before, token.text) == ("delta", "t"):
        return "this could be one name or a product. Write delta_time, or delta*t."
    return None


def _without_numbering(tokens: list[Token]) -> list[Token]:
    """Without the (3) that numbers an equation."""
    result: list[Token] = []
    for token in tokens:
        if token.kind == "end" and len(result) > 3:
            last, opening = result[-4:-2]
            is_call = last.kind == "name" and last.text in (*_WITHOUT_BRACKETS, "grad", "objective")
            is_free = (_ends_operand(last) or last.text in (",", *_BARS)) and not is_call
            if is_free and opening.text == "(" and _NUMBERING.match(opening.source, opening.offset):
                del result[-4 if last.text == "," else -3 :]
        result.append(token)
    return result


def _ends_operand(token: Token) -> bool:
    is_word = token.kind in ("name", "number") and token.text not in _WORDS
    return is_word or token.text in (")", TRANSPOSED)


def _starts_operand(token: Token) -> bool:
    is_word = token.kind in ("name", "number") and token.text not in _WORDS
    return is_word or token.text in ("(", FRACTION)


def _between(
    left: Token, right: Token, ahead: list[str], values: set[str], declared: set[str]
) -> str | None:
    """The sign between two operands. With none, the parser sees a call or a missing operator."""
    if left.text in _WITHOUT_BRACKETS:
        return None if right.text == "(" else APPLIED
    if left.kind == "name" and right.text == "(":
        # x(t + 1) and eta(g) look too much like an index and a call.
        is_short = ahead[2:3] == [")"] or re.fullmatch(r"\([tkn][-+]\d\)", "".join(ahead))
        is_value = left.text in values or _COEFFICIENT.fullmatch(left.text)
        return JUXTAPOSED if is_value and not is_short and left.text not in declared else None
    is_prose = right.text.isalpha() and len(right.text) > 1 and right.text not in GREEK
    is_call = ahead[1:2] == ["("] or right.text in _WITHOUT_BRACKETS
    is_known = is_call or right.text.removeprefix("Delta") in (
        *GREEK,
        *"abcdefghijklmnopqrstuvwxyz",
    )
    return None if right.kind == "number" or (is_prose and not is_known) else JUXTAPOSED


def _uses(tokens: list[Token]) -> tuple[set[str], set[str]]:
    """The names that stand somewhere as a value, and those that are declared to be functions."""
    values, declared, opening = set(), set(), tokens[0].text
    for position, token in enumerate(tokens[:-1]):
        following = tokens[position + 1].text
        caller = tokens[position - 2].text if position > 1 else ""
        is_differentiated = caller in ("jac", "grad", "hess") and following == ","
        if token.kind == "end":
            opening = following
        elif opening in ("function", "potential") or is_differentiated:
            declared.add(token.text)
        elif token.kind == "name" and following != "(":
            values.add(token.text)
    return values, declared


def _without_bars(tokens: list[Token]) -> Iterator[Token]:
    """|x| as abs(x), and likewise the norm. A bar closes if it can, and opens otherwise."""
    opened: list[Token] = []
    last = tokens[-1]
    for token in tokens:
        if token.text not in _BARS:
            opened = [*opened, token] if token.text == "(" else opened
            if token.text == ")" or token.kind == "end":
                if opened and opened[-1].text in _BARS:
                    raise opened[-1].error("this bar is not closed.")
                opened = opened[:-1] if token.text == ")" else opened
            yield (last := token)
        elif opened and opened[-1].text == token.text and _ends_operand(last):
            opened.pop()
            yield (last := replace(token, text=")"))
        else:
            opened.append(token)
            yield replace(token, kind="name", text=_BARS[token.text])
            yield (last := replace(token, text="("))


def _with_objective(tokens: list[Token]) -> Iterator[Token]:
    """Where the text has ∇f, f(x) is the objective. A batch, as in ∇f(x; b), joins its name."""
    named = {token.of for token in tokens if token.of}
    callers: list[int] = []
    result: list[Token] = []
    in_batch = False
    for token in tokens:
        if token.text == "(":
            plain = objective_name(result[-1].text) if result else ""
            if plain in named and not result[-1].of:
                result[-1] = replace(result[-1], text="objective", of=plain)
            callers.append(len(result) - 1)
        elif token.text == ")" and callers:
            callers.pop()
            in_batch = False
        elif callers and result[callers[-1]].of and (token.text == ";" or in_batch):
            caller, in_batch = result[callers[-1]], True
            result[callers[-1]] = replace(caller, of=caller.of + token.text)
            continue
        result.append(token)
    yield from result
