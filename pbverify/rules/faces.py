"""Symbols that differ in print and come to one name, as a bold m and a plain m do."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pbverify.rules.names import plain_name
from pbverify.rules.syntax import Tree
from pbverify.rules.tokens import Token

_FONTS = {
    **dict.fromkeys(("mathbf", "boldsymbol", "bm", "textbf", "vec"), "BOLD"),
    **{"mathcal": "SCRIPT", "mathsf": "SANS-SERIF"},
    **dict.fromkeys(("mathrm", "mathit", "textit", "textrm", "text"), ""),
}
_UNICODE_FONTS = ("BOLD", "SCRIPT", "SANS-SERIF", "FRAKTUR", "DOUBLE-STRUCK")
_SHAPES = {
    **{"epsilon": "ϵ", "varepsilon": "ε", "phi": "ϕ", "varphi": "φ", "theta": "θ"},
    **{"vartheta": "ϑ", "rho": "ρ", "varrho": "ϱ", "ell": "ℓ"},
}
_TWO_SHAPES = "ϵεϕφθϑρϱκϰπϖβϐℓl"
_SYMBOL = re.compile(
    r"(?:\\[dt]?frac[ {]*)?"
    r"(?:(?:∇|\\nabla)(?:\^\{?2\}?|²)?(?:_(?:\{(?:[^{}]|\{[^{}]*\})*\}|\\[a-zA-Z]+|\w))? *)?"
    r"(?:(?:\\(?:(?:wide)?(?:hat|tilde)|bar|overline|dot|Delta)(?![A-Za-z])|Δ)[ {]*)*"
    rf"(?P<whole>(?:\\(?P<font>{'|'.join(_FONTS)})(?![A-Za-z])[ {{]*)?"
    r"(?:\\(?:wide)?(?:hat|tilde|bar)[ {]*)?(?:\\(?P<command>[A-Za-z]+)|(?P<letter>\w)))"
)


@dataclass(frozen=True)
class Face:
    token: Token
    written: str
    font: str
    shape: str  # empty for a letter that has just one, or is spelled out


@dataclass(frozen=True)
class Clash:
    first: Face
    second: Face

    @property
    def in_font(self) -> bool:
        return self.first.font != self.second.font

    def __str__(self) -> str:
        return f"{self.first.written} and {self.second.written}"

    def refuse(self) -> None:
        raise self.second.token.error(
            f"{self} could be one symbol or two. For one, write it the same way each time. "
            "For two, give one of them another letter."
        )


def symbols_in(tree: Tree) -> Iterator[Token]:
    """The tree's names, less the x of ∇f(x), which is the vector in whatever font it is set."""
    points = {id(part.args[0]) for part in tree.walk() if part.token.of and part.op == "call"}
    for part in tree.walk():
        if (part.op == "name" and id(part) not in points) or (part.op == "call" and part.token.of):
            yield part.token


def clashes(tokens: Iterable[Token]) -> Iterator[Clash]:
    seen: dict[tuple[bool, str], dict[tuple[str, str], Face]] = {}
    for face in filter(None, map(_face, tokens)):
        name = re.sub(r"_(?:[tkn]|\{.*\})$", "_t", face.token.of or face.token.text)
        others = seen.setdefault((bool(face.token.of), name), {})
        if (face.font, face.shape) not in others and name != "I":
            for other in others.values():
                if other.font != face.font or (other.shape and face.shape):
                    yield Clash(other, face)
            others[face.font, face.shape] = face


def _face(token: Token) -> Face | None:
    """How the name begins in the user's text, if its place there is known."""
    if (match := _SYMBOL.match(token.source, token.offset)) is None:
        return None
    letter = match["letter"] or _SHAPES.get(match["command"], match["command"])
    if not (token.of or token.text).removeprefix("Delta").startswith(plain_name(letter)):
        return None
    words = unicodedata.name(letter[0], "").split() if letter != "ℓ" else []
    font = _FONTS.get(match["font"]) or next((f for f in _UNICODE_FONTS if f in words), "")
    written = match["whole"] + "}" * match["whole"].count("{")
    return Face(token, written, font, letter if len(letter) == 1 and letter in _TWO_SHAPES else "")
