"""Text to tokens, each of which remembers its place for error messages."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pbverify.errors import InputError
from pbverify.rules.headers import END_OF_LOOP, LOOP
from pbverify.rules.names import plain_name
from pbverify.rules.paper import FRACTION, TRANSPOSED, Style, simplified
from pbverify.rules.rewriting import Unclear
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
    **dict.fromkeys("[{", "("),
    **dict.fromkeys("]}", ")"),
}
_ADVICE = {
    "|": "write abs(x) for each element's magnitude, or norm(x) for a vector's length",
    "√": "write sqrt(x), or x^(1/n) for another root",
    "'": "write next(x) for a value after the step, dx/dt for a rate, or transpose(M)",
    ".": "write functions without a module, as sqrt(x), and a transpose as transpose(M)",
    "&": "write 'and'",
    "!": "write '!=' or 'not'",
    "∇": "give the point, as in grad(x) or ∇f(x)",
    r"\ddot": "write two equations, as in dx/dt = v; dv/dt = -grad(x)",
    r"\dot": "a rate stands alone on the left of its equation, as in dx/dt = v",
    r"\sum": "write sum(x) over a vector's entries, and keep a sum over the steps as state",
    r"\arg": "write the condition for the minimum, as in x = x - eta*grad(next(x))",
    r"\sim": "declare 'noise xi' for a standard Gaussian vector",
    r"\circ": "write '*' for a product entry by entry, or F(G(x)) for a composition",
    **dict.fromkeys("\a\b", r"in Python, write LaTeX as a raw string, r'\beta'"),
}
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_WORD = rf"(?![{_SUPERSCRIPTS}])[^\W\d] (?:(?![{_SUPERSCRIPTS}])\w)*"
_CLOSERS = (")", "|", "‖", TRANSPOSED, LOOP, END_OF_LOOP)  # a line may end with one of these


def _pattern(index: str, symbols: str) -> re.Pattern[str]:
    return re.compile(
        rf"""
          (?P<blank>  [^\S\n]+ | [\ufeff\u200b] | \#[^\n]* | \\[^\S\n]*\n )
        | (?P<end>    [\n;] )
        | (?P<number> (?:[0-9]+\.?[0-9]*|\.[0-9]+) (?:[eE][-+−]?[0-9]+)? )
        | (?P<nabla>  ∇ (?:²|\^2)? (?P<of> {_WORD} )? (?=\s*\() )
        | (?P<power>  ⁻?[{_SUPERSCRIPTS}]+ )
        | (?P<name>   ∞ | {_WORD} {index} )
        | (?P<symbol> \*\* | := | [-+*/<>=!−]= | [-+*/%^@<>=(),−–‐‑·⋅×∗⊙←≤≥≠÷{symbols}] )
        """,
        re.VERBOSE,
    )


_PLAIN = _pattern("", "")
_PAPER = _pattern(r"(?:(?<=_)\{[a-z][-+0-9/.]*\})?", r"{}\[\]↦" + FRACTION + "".join(_CLOSERS))


@dataclass(frozen=True)
class Token:
    kind: str  # "name", "number", "symbol" or "end"
    text: str
    source: str
    offset: int
    of: str = ""  # for grad and its kin, what the text calls the objective: the f of ∇f(x)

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


def tokenize(text: str, paper: bool = False, style: Style = ()) -> list[Token]:
    """The tokens of `text`, the last of which is always an end of statement.

    With `paper`, the text may also be LaTeX or pseudocode, and names may have a time index.
    """
    if not isinstance(text, str):
        raise InputError(f"expected text in the notation, not {type(text).__name__}.")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the text has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
    source = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        text, offsets = simplified(source, style) if paper else (source, list(range(len(source))))
    except Unclear as doubt:
        raise Token("symbol", "", source, doubt.offset).error(str(doubt)) from None
    tokens: list[Token] = []
    position = depth = 0
    while position < len(text):
        match = (_PAPER if paper else _PLAIN).match(text, position)
        token = Token("symbol", text[position], source, offsets[position])
        if match is None:
            raise _stray(token, text[position:])
        if token.text == "[" and _is_subscript(text, position):
            raise token.error(
                "a vector's entries have no indices. An index is a time, as in x[k+1]."
            )
        token = replace(token, kind=match.lastgroup or "", text=match[0])
        position = match.end()
        depth += (token.text in ("(", "[", "{")) - (token.text in (")", "]", "}"))
        is_open = tokens and tokens[-1].kind == "symbol" and tokens[-1].text not in _CLOSERS
        if token.kind != "blank" and not (token.text == "\n" and (depth > 0 or is_open)):
            of = plain_name(match["of"] or "")
            tokens.extend(Token(*plain, source, token.offset, of) for plain in _respell(token))
    return [*tokens, Token("end", "", source, len(source.rstrip()))]


def _stray(token: Token, rest: str) -> InputError:
    command = re.match(r"\\[A-Za-z]+", rest)
    text = command[0] if command else token.text
    advice = _ADVICE.get(text, "write it another way" if command else "remove it")
    return token.error(f"'{text}' is not part of the notation: {advice}.")


def _is_subscript(text: str, position: int) -> bool:
    """Whether the square bracket there picks out an entry, rather than grouping a factor."""
    before = text[position - 1 : position]
    is_short = re.match(r"\[ *\w+ *\]", text[position : position + 40])
    return bool(re.fullmatch("[A-Za-z]", before) or (is_short and re.fullmatch(r"[\w)}]", before)))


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
        if re.fullmatch("[α-ωµϵ][A-Za-zα-ωµϵ]", token.text):  # read as a paper's, it is a product
            product = "*".join(map(plain_name, token.text))
            raise token.error(f"a product needs its sign: write {product}.")
        if not plain_name(token.text).partition("{")[0].isidentifier():
            raise token.error(f"'{token.text}' is neither a name nor a number. Write it in ASCII.")
        yield "name", plain_name(token.text)
    else:
        yield token.kind, _SPELLINGS.get(token.text, token.text.replace("−", "-"))
