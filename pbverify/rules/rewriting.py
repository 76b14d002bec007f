"""Rewriting by regular expressions, in which each character keeps its place in the user's text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

Rewrite = tuple[str, str | Callable[[re.Match[str]], str]]

GROUP = r"\{(?:[^{}\n]|\{[^{}\n]*\})*\}"


class Unclear(Exception):
    """Raised by a replacement whose match could mean two things. The tokenizer reports it."""

    offset = 0


def refusal(message: str) -> Callable[[re.Match[str]], str]:
    def refuse(_: re.Match[str]) -> str:
        raise Unclear(message)

    return refuse


@dataclass
class Draft:
    text: str
    offsets: list[int]

    def apply(self, rewrites: Iterable[Rewrite]) -> None:
        for pattern, replacement in rewrites:
            self._replace(pattern, replacement)

    def _replace(self, pattern: str, replacement: str | Callable[[re.Match[str]], str]) -> None:
        pieces, places, end = [], [], 0
        for match in re.finditer(pattern, self.text, re.MULTILINE):
            try:
                new = replacement(match) if callable(replacement) else match.expand(replacement)
            except Unclear as doubt:
                doubt.offset = self._place(match)
                raise
            if new != match[0]:
                pieces += [self.text[end : match.start()], new]
                places += self.offsets[end : match.start()] + [self._place(match)] * len(new)
                end = match.end()
        self.text, self.offsets = "".join([*pieces, self.text[end:]]), places + self.offsets[end:]

    def _place(self, match: re.Match[str]) -> int:
        first = match.end() - len(match[0].lstrip() or match[0])
        return self.offsets[min(first, len(self.text) - 1)]
