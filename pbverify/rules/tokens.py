"""Text to tokens, each of which remembers its place for error messages."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from pbverify.errors import InputError
from pbverify.text import printable

MAX_CHARACTERS = 50_000

_SPELLINGS = {
    "**": "^",
    **dict.fromkeys("−–‐‑", "-"),
    **dict.fromkeys("·⋅×∗⊙", "*"),
    **dict.fromkeys(("←", ":="), "="),
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "÷": "/",
}
_ADVICE = {
    "|": "write abs(x) for each element's magnitude, or norm(x) for a vector's length",
    "‖": "write norm(x)",
    "√": "write sqrt(x)",
    "'": "write next(x) for a value after the step, or transpose(M)",
    ".": "write functions without a module, as sqrt(x), and a transpose as transpose(M)",
    "\\": "write names without a backslash, as eta",
    "&": "write 'and'",
    "!": "write '!=' or 'not'",
    **dict.fromkeys("[]{}", "use round brackets; vectors have no indices"),
}
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_TOKEN = re.compile(
    rf"""
      (?P<blank>  [^\S\n]+ | [\ufeff\u200b] | \#[^\n]* | \\[^\S\n]*\n )
    | (?P<end>    [\n;] )
    | (?P<number> (?:[0-9]+\.?[0-9]*|\.[0-9]+) (?:[eE][-+−]?[0-9]+)? )
    | (?P<nabla>  ∇ (?:²|\^2)? (?:[A-Za-z](?:_?s)?)? (?=\s*\() )
    | (?P<power>  ⁻?[{_SUPERSCRIPTS}]+ )
    | (?P<name>   ∞ | (?![{_SUPERSCRIPTS}])[^\W\d] (?:(?![{_SUPERSCRIPTS}])\w)* )
    | (?P<symbol> \*\* | := | [-+*/<>=!−]= | [-+*/%^@<>=(),−–‐‑·⋅×∗⊙←≤≥≠÷] )
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Token:
    kind: str  # "name", "number", "symbol" or "end"
    text: str
    source: str
    offset: int

    def error(self, message: str) -> InputError:
        """An error that quotes this token's line and points at it."""
        start = self.source.rfind("\n", 0, self.offset) + 1
        line = self.source[start:].split("\n", 1)[0]
        column = self.offset - start
        first = max(0, column - 50)
        row = self.source.count("\n", 0, start) + 1
        return InputError(
            printable(
                f"line {row}, column {column + 1}: {message}\n"
                f"    {line[first : first + 74]}\n    {' ' * (column - first)}^"
            )
        )


def tokenize(text: str) -> list[Token]:
    """The tokens of `text`, the last of which is always an end of statement."""
    if not isinstance(text, str):
        raise InputError(f"expected text in the notation, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
    source = text.replace("\r\n", "\n").replace("\r", "\n")
    tokens: list[Token] = []
    offset = depth = 0
    while offset < len(source):
        match = _TOKEN.match(source, offset)
        if match is None:
            stray = Token("symbol", source[offset], source, offset)
            advice = _ADVICE.get(stray.text, "write grad(x)" if stray.text == "∇" else "remove it")
            raise stray.error(f"{stray.text!r} is not part of the notation: {advice}.")
        token = Token(match.lastgroup or "", match.group(), source, offset)
        offset = match.end()
        depth += {"(": 1, ")": -1}.get(token.text, 0)
        unfinished = depth > 0 or (
            tokens and tokens[-1].kind == "symbol" and tokens[-1].text != ")"
        )
        if token.kind != "blank" and not (token.text == "\n" and unfinished):
            tokens.extend(Token(*plain, source, token.offset) for plain in _respell(token))
    return [*tokens, Token("end", "", source, len(source.rstrip()))]


def _respell(token: Token) -> Iterator[tuple[str, str]]:
    """The token in ASCII, as kinds and texts."""
    if token.kind == "nabla":
        yield "name", "hess" if "²" in token.text or "^" in token.text else "grad"
    elif token.kind == "power":
        yield "symbol", "^"
        if token.text.startswith("⁻"):
            yield "symbol", "-"
        yield "number", unicodedata.normalize("NFKC", token.text.lstrip("⁻"))
    elif token.kind == "name":
        if re.fullmatch("[α-ωµϵ][A-Za-zα-ωµϵ]", token.text):
            product = "*".join(map(plain_name, token.text))
            raise token.error(f"a product needs its sign: write {product}.")
        if not plain_name(token.text).isidentifier():
            raise token.error(f"'{token.text}' is neither a name nor a number. Write it in ASCII.")
        yield "name", plain_name(token.text)
    else:
        yield token.kind, _SPELLINGS.get(token.text, token.text.replace("−", "-"))


def plain_name(text: str) -> str:
    """A name with its Greek letters and subscripts spelled out: `β₁` is `beta1`."""
    return "inf" if text == "∞" else "".join(map(_spell, unicodedata.normalize("NFKC", text)))


def _spell(letter: str) -> str:
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(letter, ""))
    if greek is None:
        return letter
    word = greek[2].lower().replace("lamda", "lambda")
    return word if greek[1] == "SMALL" else word.capitalize()
