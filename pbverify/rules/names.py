"""One name for each way of writing it: `β₁` is `beta1`."""

import re
import unicodedata


def plain_name(text: str) -> str:
    """A name with its Greek letters and subscripts spelled out."""
    return "inf" if text == "∞" else "".join(map(_spell, unicodedata.normalize("NFKC", text)))


def _spell(letter: str) -> str:
    greek = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(letter, ""))
    if greek is None:
        return letter
    word = greek[2].lower().replace("lamda", "lambda")
    return word if greek[1] == "SMALL" else word.capitalize()


GREEK = {_spell(letter): letter for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"}
