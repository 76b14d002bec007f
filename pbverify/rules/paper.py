"""LaTeX, Unicode and pseudocode as papers have them, rewritten to text that can be tokenized.

The rewriting is a list of regular expressions. Each character keeps the place in the user's text
that it came from, so that errors point there.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator

from pbverify.rules.names import GREEK, plain_name

Rewrite = tuple[str, str | Callable[[re.Match[str]], str]]

LOOP, END_OF_LOOP, FRACTION, TRANSPOSED = "⟳", "⟲", "⁄", "⊤"
MAX_CHARACTERS = 10_000
_MAX_PASSES = 4  # of one rewrite, for accents and fonts inside one another

_MARKS = re.compile(
    r"""[^\x00-\x7f] | [\\{\[$] | \|\| | <- | -> | \^\+ | \)[ ]*:?=(?!=)
    | \b(grad|nabla)[ _]?\w+\( | \w[ ]grad\( | '\( | ^[ \t]*(while|for|repeat)\b""",
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_OPERATORS = "exp log ln sin cos tan sinh cosh tanh arcsin arctan min max sign sgn det diag tr"
_IGNORED = """left right big bigl bigr Big Bigl Bigr bigg biggl biggr Bigg Biggl Biggr
nonumber notag displaystyle textstyle State STATE Statex"""
_COMMANDS = {
    **GREEK,
    **{f"var{word}": GREEK[word] for word in ("epsilon", "phi", "theta", "rho")},
    **dict.fromkeys(("cdot", "times", "odot", "ast"), " * "),
    **dict.fromkeys(("leftarrow", "longleftarrow", "gets", "coloneqq", "triangleq"), " = "),
    **dict.fromkeys(("to", "rightarrow", "mapsto"), " ↦ "),
    **dict.fromkeys(("oslash", "div"), " / "),
    **dict.fromkeys(("frac", "dfrac", "tfrac"), FRACTION),
    **dict.fromkeys(("top", "intercal"), TRANSPOSED),
    **dict.fromkeys(("Vert", "lVert", "rVert"), "‖"),
    **dict.fromkeys(("vert", "lvert", "rvert"), " | "),
    **dict.fromkeys(("le", "leq"), "≤"),
    **dict.fromkeys(("ge", "geq"), "≥"),
    **dict.fromkeys(("ne", "neq"), "≠"),
    **dict.fromkeys(("bmod", "mod"), " % "),
    **{"nabla": "∇", "infty": "∞", "ell": " l", "star": "*", "partial": "∂", "sqrt": "√"},
    **{"langle": " dot(", "rangle": ")", "lfloor": " floor(", "rfloor": ")"},
    **{word: f" {word} " for word in _OPERATORS.split()},
    **dict.fromkeys(_IGNORED.split(), " "),
}
_FONTS = "math(?:bf|cal|rm|it|sf|op)|boldsymbol|bm|vec|text(?:bf|it|rm)?|operatorname\\*?"
_ACCENTS = {"hat": "hat", "widehat": "hat", "bar": "bar", "overline": "bar"}
_ACCENTS |= {"tilde": "tilde", "widetilde": "tilde"}
_COMBINING = {"\u0302": "hat", "\u0304": "bar", "\u0305": "bar", "\u0303": "tilde", "\u0307": "dot"}

_GREEK = "[α-ωΓ-Ωϵϕϑµ]"
_NAME = r"(?<![\w\\])[^\W\d]\w*+"
_GROUP = r"\{(?:[^{}\n]|\{[^{}\n]*\})*\}"
_LETTER = rf"[A-Za-z0-9]|\\(?:var)?(?:{'|'.join(GREEK)})(?![A-Za-z])"
_TWICE = r"\^2|\^\{2\}|²"
_TIME = r"[a-z](?: *[-+] *[0-9][0-9/.]*)?"
_SHIFTED = r"[a-z] *[-+] *[0-9][0-9/.]*"
_START = r"^[ \t]*(?:[0-9]+:[ \t]*)?\\?"
_IS_ASSIGNED = r"(?= *(?:=(?!=)|←|:=|<-))"
_NOT_ASSIGNED = r"\b(?! *(?:[-+*/:]?=|←|<-))"


def looks_like_paper(text: str) -> bool:
    is_short = isinstance(text, str) and len(text) <= MAX_CHARACTERS
    return is_short and bool(_MARKS.search(re.sub("#.*", "", text)))


def _command(match: re.Match[str]) -> str:
    return _COMMANDS.get(match[1], match[0])


def _decomposed(match: re.Match[str]) -> str:
    letter, *marks = list(unicodedata.normalize("NFD", match[0]))
    accents = [_COMBINING.get(mark) for mark in marks]
    return rf" \{accents[0]} {letter}" if len(accents) == 1 and accents[0] else match[0]


def _loop(match: re.Match[str]) -> str:
    """A `for` line is a counter that starts below its first value and is raised at each step."""
    if re.search(r"(?i)for\W*[a-z] *[=←] *[a-z]|down ?to", match[0]):
        return match[0]  # where it starts is not known, so the line stays, and is an error
    counter = re.search(
        r"(?i)for\W*([a-z]) *(?:[=←∈]|\\?in)\W*(range\((?!\d+,))?\D*(\d*)", match[0]
    )
    if counter is None or not (counter[2] or counter[3]):
        return LOOP
    t, first = counter[1], 0 if counter[2] else int(counter[3][:9])
    return f"{t} = {first - 1}; {LOOP}; {t} = {t} + 1"


def _remark(match: re.Match[str]) -> str:
    return match[0] if match[1] in GREEK else ""


def _font_or_accent(match: re.Match[str]) -> str:
    command, inside = match["command"], (match["group"] or match["letter"]).strip()
    if command not in _ACCENTS:
        return f" {inside} " if re.fullmatch(r"[\w ]+(_\{.*\})?|⊤", inside) else f"({inside})"
    parts = re.fullmatch(r"([^\W\d_]+)(_.*)?", inside)
    return f" {parts[1]}_{_ACCENTS[command]}{parts[2] or ''} " if parts else match[0]


def _subscript(match: re.Match[str]) -> str:
    """A label joins the name. A time stays in braces, after it."""
    inside = re.sub(
        rf"{FRACTION}\{{?(\d)\}}?\{{?(\d)\}}?", r"\1/\2", match[0][2:-1].replace(" ", "")
    )
    if time := re.fullmatch(rf"(?:(\d+),?|(\w+),)?({_SHIFTED}|[tkn])", inside):
        label = time[1] or time[2]
        return f"{f'_{label}' if label else ''}_{{{time[3]}}} "
    return f"_{inside} " if re.fullmatch(r"\w+", inside) else match[0]


def _gradient(match: re.Match[str]) -> str:
    objective = re.sub(r"\W", "", match[3] or "")
    return f" ∇{'²' * bool(match[1] or match[2])}{objective}"


_LAYOUT: list[Rewrite] = [
    # Comments and labels
    (r"#.*|▷.*|(?<=\s)// *[A-Za-z]+ [A-Za-z].*", ""),
    (r"^[ \t]*+%.*|(?<!\\)% *(?:[A-Za-z]+,? [A-Za-z].*)?$", ""),
    (rf"\\(?:label|tag\*?|caption|Comment|COMMENT) *{_GROUP}", ""),
    # Environments, line breaks and spacing
    (r"\\left\\\{\s*(?=\\begin)|\\right\.", ""),
    (r"\\(?:begin|end)\{\w+\*?\}(?:\{[lcr0-9]+\}|\[\w+\])?|\\\\(?:\[\w+\])?", "\n"),
    (r"\\[ \t]*\n|\\[,;:! ]|[&~\t]|\\[\[\]()]|\$", " "),
    # Commands become characters; \frac12 first gets its braces
    (r"\\([{}%])", r"\1"),
    (r"\\\||\|\|", "‖"),
    (r"[−–‐‑]", "-"),
    (rf"\\[dt]?frac *({_LETTER})", r"\\frac{\1}"),
    (rf"(\\[dt]?frac *{_GROUP}) *({_LETTER})", r"\1{\2}"),
    (r"\\log_\{?2\}?", " log2 "),
    (r"\\([A-Za-z]+)", _command),
    (r"[^\W\d_][\u0300-\u036f]+|[À-ỹ]", _decomposed),
    (r"ℓ", "l"),
    (r"½", "1/2"),
    (r"\s+", lambda match: "\n" if "\n" in match[0] else " "),
]
_PSEUDOCODE: list[Rewrite] = [
    # The lines around the step, and line numbers
    (r"\\text(?:bf)?\{ *((?i:while|for|end|return|repeat|until|input|require)\b[^{}]*)\}", r"\1 "),
    (rf"(?i){_START}(?:require|ensure|input|output|return|algorithm){_NOT_ASSIGNED}.*", ""),
    (rf"(?i){_START}(?:end *(?:while|for)?|until){_NOT_ASSIGNED}.*", END_OF_LOOP),
    (rf"(?i){_START}(?:while|for|repeat){_NOT_ASSIGNED}.*", _loop),
    (r"(?i)^ *(?:[0-9]+: *)?(?:initiali[sz]e:? (?=\w))?", ""),
    # A remark in brackets at the end of a line, and a closing 'k = 0, 1, ...'
    (r"(?<=[^\s(,*/+=←-]) +\(([A-Z][a-z]{2,}) [a-z0-9][-\w .,']*\) *$", _remark),
    (
        r"(?:\\text\{ *for *\}|\bfor)? *\b([tkn]) *= *([01]) *,[\d, ]*(?:\\l?dots|…|\.\.\.).*",
        r"; \1 = \2",
    ),
    # 'where' or \quad between equations, punctuation, and a line that continues a sum
    (r"\\text\{ *(?:where|with|and) *\}|\b(?:where|with) +(?=[^\s(]+ *=(?!=))", ";"),
    (r"\\q?quad(?=[^=\n+*/-]*(?:\{[^{}\n]*\}[^=\n+*/-]*)?=(?!=))", ";"),
    (r"\\q?quad", " "),
    (rf"(?<![0-9.])\.(?= *(?:$|;))|,(?=\s*(?:\Z|{END_OF_LOOP}))", ""),
    (r"\n\s*(?=[-+])", " "),
]
_NAMES: list[Rewrite] = [
    # x_\text{max}, xₜ₊₁ and βᵗ
    (rf"_(\\(?:{_FONTS})\{{\w+\}})", r"_{\1}"),
    (r"[₀-₉]*+[ₜₖₙ][₊₋₀-₉]*+", lambda m: f"_{{{unicodedata.normalize('NFKC', m[0])}}}"),
    (r"−", "-"),
    (r"[ᵗᵏⁿ]", lambda m: f"^{unicodedata.normalize('NFKC', m[0])} "),
    # A Greek letter, or a letter with its time, is a whole name: ηλx, η_tg_t
    (rf"(?<=[^\W_Δ])(?={_GREEK})", " "),
    (rf"(?<!Δ)(?<!_)((?!Δ){_GREEK}(?:_[0-9]|[0-9₀-₉]*+))(?=[A-Za-z])", r"\1 "),
    (rf"({_GREEK}_[tkn])(?=[A-Za-z](?![a-z]))|(_[tkn])(?=[A-Za-z]_)", r"\1\2 "),
    # \hat{m} is m_hat, \mathbf{x} is x, Δ x is Δx, and E[g^2] is Eg2
    (
        rf"\\(?P<command>{_FONTS}|{'|'.join(_ACCENTS)})(?![A-Za-z]) *"
        r"(?:\{(?P<group>(?:[^{}\\]|_\{[^{}\\]*\})+)\}|(?P<letter>[^\W_]))",
        _font_or_accent,
    ),
    (r"(?<=\w) +(?=_)", ""),
    (r"Δ +(?=[^\W\d_])", "Δ"),
    (rf"\bE *\[ *(\w+) *(?:{_TWICE}) *\] *?(?=_)", r"E\g<1>2"),
    # ‖g‖_2, β^tg_t, ξ ~ N(0, I), ∂L/∂w and f'(x)
    (rf"‖ *({_TWICE})?_ *(?:2|\{{2\}})", r"‖\1"),
    (r"(?<=\^[tkn])(?=[A-Za-z]_[{tkn])", " "),
    (rf"({_NAME}(?:{_GROUP})?) *(?:\\sim|∼) *[N𝒩] *\( *0 *, *(?:1|I|I_d) *\)", r"; noise \1"),
    (rf"{FRACTION}\{{ *∂ *(\w+) *\}}\{{ *∂ *(?!t\b)(\w+(?:{_GROUP})?) *\}}", r"∇\1(\2)"),
    (rf"∂ *(\w+) */ *∂ *(?!t\b)(\w+(?:{_GROUP})?)", r"∇\1(\2)"),
    (r"\b([fFLJCUV])'(?=\()", r"∇\1"),
    # x^*, g^T and g^{⊙2}
    (r"(?<=\w) *(?:\^ *(?:\* ?|\{ *\* *\})|_ *(?:\* ?|\{ *\* *\}))", "_star "),
    (rf"\^ *(?:\{{ *[T{TRANSPOSED}] *\}}|T(?![a-z]{{2}})|{TRANSPOSED})|ᵀ", f" {TRANSPOSED} "),
    (r"\^\{ *(?:[*⊙∘]|\\circ)", "^{"),
    # g^2_t is g_t^2, and x_(t+1), x[t+1] and m[0] get subscripts
    (r"(?<=\w)(\^(?:\{[^{}]*\}|[^\W_]))(_(?:\{[^{}]*\}|[^\W_](?![^\W_])))", r"\2\1"),
    (rf"(?<=\w)(?:_\(({_TIME})\)|\[({_TIME})\])", r"_{\1\2}"),
    (rf"(?<=\w)\[([0-9])\]{_IS_ASSIGNED}", r"_\1"),
    # 'grad f(x)' and ∇_θ f_t(θ) become ∇ and the objective's name
    (r"\b(?:grad|nabla)(?:[ _]+(?=[^\W\d])|(?=[fCJL]\())(?=[\w{}+-]+ *\()|\bnabla(?=\()", "∇"),
    (
        rf"∇({_TWICE})?(?:_(?:{_GROUP}|\w(?:_[tkn])?))?({_TWICE})? *+"
        rf"([^\W\d]\w*+(?:(?<=_){_GROUP})?)? *+(?=\()",
        _gradient,
    ),
]
_SIGNS: list[Rewrite] = [
    (r", *(?=;)", ""),
    (rf"_{_GROUP}", _subscript),
    (r"⟨", " dot("),
    (r"⌊", " floor("),
    (r"[⟩⌋]", ")"),
    (r"⊘", "/"),
    (r"√(?! *\[)", " sqrt "),
    (r"≔|⟵", "="),
    (r"→|->", "↦"),
]


def _own_indices(text: str) -> Iterator[Rewrite]:
    """Ways to write a time that only the left side of an equation can establish."""

    def targets(suffix: str) -> str:
        names = re.findall(f"({_NAME}){suffix}{_IS_ASSIGNED}", text)
        return "|".join(sorted(set(names) - {"next"}))

    if targets(bracketed := rf"\^\{{\((?:{_TIME})\)\}}"):
        yield bracketed, lambda match: f"_{{{match[0][3:-2]}}}"
    if names := targets(rf"\^(?:\{{{_TIME}\}}|\({_TIME}\)|[tkn])"):
        yield rf"\b({names})\^(?:\{{({_TIME})\}}|\(({_TIME})\)|([tkn])\b)", r"\1_{\2\3\4}"
    if names := targets(rf"\((?:{_SHIFTED}|[tkn])\)"):
        yield rf"\b({names})\(({_TIME})\)", r"\1_{\2}"
    after = r"(?:\^\+|\^\{\+\}|⁺)"
    spelled = re.findall(rf"\bnext\((\w+)\){_IS_ASSIGNED}", text)
    if names := "|".join(filter(None, [targets(after), *spelled])):
        yield rf"\bnext\(({names})\)|\b({names}){after}", r"\1\2_{k+1}"
        yield rf"\b({names})(?:\^\{{-\}}|\^-(?! *[\w(])|⁻)", r"\1_{k-1}"
        yield rf"(?<!∇)\b({names})(?![^\W²³])", r"\1_{k}"


def _rates(text: str) -> Iterator[Rewrite]:
    """A flow's left sides, and the (t) or _t that its variables carry."""
    x, at = r"([^\W\d_]+[0-9]*)", r"(?: *\(t\)|_t|_\{t\})"
    spellings = (
        rf"\\dot *\{{? *{x}{at}? *\}}?{at}?",
        rf"{FRACTION}\{{ *[d∂] *{x}{at}? *\}}\{{ *[d∂] *t *\}}",
        rf"(?:{FRACTION}\{{ *d *\}}\{{ *d *t *\}}|∂_t) *{x}{at}?",
        rf"\bd *{x}{at}? */ *d *t",
        rf"\b{x}'\(t\)",
    )
    left = f"(?:{'|'.join(spellings)}){_IS_ASSIGNED}"
    if names := {"".join(groups) for groups in re.findall(left, text)}:
        yield left, lambda match: f" d{plain_name(''.join(match.groups('')))}/dt"
        yield rf"\b({'|'.join(sorted(names))}){at}(?!\w)", r"\1"


def simplified(source: str) -> tuple[str, list[int]]:
    """The rewritten text, and for each of its characters an offset in `source`."""
    text, offsets = source, list(range(len(source)))

    def apply(rewrites: Iterator[Rewrite] | list[Rewrite]) -> None:
        nonlocal text, offsets
        for pattern, replacement in rewrites:
            for _ in range(_MAX_PASSES if replacement is _font_or_accent else 1):
                text, offsets = _replaced(text, offsets, pattern, replacement)

    apply([*_LAYOUT, *_PSEUDOCODE, *_NAMES])
    apply(_rates(text))
    apply(_own_indices(text))
    apply(_SIGNS)
    return text, offsets


def _replaced(
    text: str, offsets: list[int], pattern: str, replacement: str | Callable[[re.Match[str]], str]
) -> tuple[str, list[int]]:
    pieces, places, end = [], [], 0
    for match in re.finditer(pattern, text, re.MULTILINE):
        new = replacement(match) if callable(replacement) else match.expand(replacement)
        if new != match[0]:
            pieces += [text[end : match.start()], new]
            first = match.end() - len(match[0].lstrip() or match[0])
            places += offsets[end : match.start()] + [offsets[min(first, len(text) - 1)]] * len(new)
            end = match.end()
    return "".join([*pieces, text[end:]]), places + offsets[end:]
