"""LaTeX, Unicode and pseudocode as papers have them, rewritten to text that can be tokenized.

The rewriting is a list of regular expressions. Each character keeps the place in the user's text
that it came from, so that errors point there.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pbverify.rules.headers import END_OF_LOOP, HEADER, aside, closing_range, left_out, opening
from pbverify.rules.names import GREEK, plain_name
from pbverify.rules.rewriting import GROUP, Draft, Rewrite, Unclear, refusal

Style = Sequence[tuple[str, str]]  # the rewrites that turn a rule's own indices into subscripts

FRACTION, TRANSPOSED = "⁄", "⊤"
SUPERSCRIPT = "[⁰¹²³⁴-⁹⁺⁻⁽⁾ⁱⁿʰʲʳʷʸˡˢˣᵃᵅᵇᵈᵉᵋᵍᵏᵐᵒᵖᵗᵘᵛᵝᵞᵟᵠᵡᶜᶠᶻᶿᴬᴮᴰᴱᴳᴴᴵᴶᴷᴸᴹᴺᴼᴾᴿᵁᵂ]"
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
_SIGNS_IN_WORDS = str.maketrans({"+": "_plus_", "-": "_minus_", "/": "_over_", ",": "_", ".": "_"})
_LOOK_GREEK = str.maketrans("ɑɛ", "αε")  # what ᵅ and ᵋ are the superscripts of

_GREEK = "[α-ωΓ-Ωϵϕϑµ]"
_NAME = r"(?<![\w\\])[^\W\d]\w*+"
_LETTER = rf"[A-Za-z0-9]|\\(?:var)?(?:{'|'.join(GREEK)})(?![A-Za-z])"
_TWICE = r"\^2|\^\{2\}|²"
_TIME = r"[a-z](?: *[-+] *[0-9][0-9/.]*)?"
_SHIFTED = r"[a-z] *[-+] *[0-9][0-9/.]*"
_START = r"^[ \t]*(?:[0-9]+:[ \t]*)?\\?"
_IS_ASSIGNED = r"(?= *(?:=(?!=)|←|:=|<-))"
_NOT_ASSIGNED = r"\b(?! *(?:[-+*/:]?=|←|<-))"
_ASIDE = rf"(?i){_START}(require|ensure|input|output|return|algorithm){_NOT_ASSIGNED}.*"
_AFTER = r"(?:\^\+|\^\{\+\}|⁺)"
_STAR = r" *(?:\* ?|\{ *\* *\})"
_STARRED_OTHERWISE = rf"(?<![^\W\d])\1 *(?!\2)[_^]{_STAR}"  # after a name and its ^ or _
_VULGAR = "[¼-¾⅐-⅞↉]"
_QUADS = r"(?:\\q?quad *)++"
_LABEL = r"\((?:[A-Z]?[0-9][0-9.]*[a-z]?'?|[A-Z][A-Za-z0-9.]+)\)|\[[0-9][-0-9, ]*\]"


def looks_like_paper(text: str) -> bool:
    is_short = isinstance(text, str) and len(text) <= MAX_CHARACTERS
    return is_short and bool(_MARKS.search(re.sub("#.*", "", text)))


def _command(match: re.Match[str]) -> str:
    return _COMMANDS.get(match[1], match[0])


def _decomposed(match: re.Match[str]) -> str:
    letter, *marks = list(unicodedata.normalize("NFD", match[0]))
    accents = [_COMBINING.get(mark) for mark in marks]
    return rf" \{accents[0]} {letter}" if len(accents) == 1 and accents[0] else match[0]


def _quotient(match: re.Match[str]) -> str:
    top, bottom = unicodedata.normalize("NFKC", match[0]).split(FRACTION)
    return rf"\frac{{{top}}}{{{bottom}}}"


def _shift(match: re.Match[str]) -> str:
    return match[1] + unicodedata.normalize("NFKC", match[2]).replace(FRACTION, "/")


def _exponent(match: re.Match[str]) -> str:
    """A run of superscripts is one exponent."""
    if re.fullmatch("⁻?[⁰¹²³⁴-⁹]*|⁺.*", match[0]):  # a whole number is a token, and x⁺ an index
        return match[0]
    text = unicodedata.normalize("NFKC", re.sub(f"[ᐟ{FRACTION}]", "/", match[0]).replace("˙", "."))
    text = re.sub(r"(?<=[^\W\d])(?=\w)", " ", text.replace("−", "-").translate(_LOOK_GREEK))
    return f"^{text} " if text in ("t", "k", "n") else f"^{{{text}}}"


def _remark(match: re.Match[str]) -> str:
    return match[0] if match[1] in GREEK else ""


def _stars(match: re.Match[str]) -> str:
    raise Unclear(
        f"{match[1]}^* and {match[1]}_* could be one symbol or two. For one, write it the same way "
        "each time. For two, give one of them another letter."
    )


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


def objective_name(text: str) -> str:
    """One word for f_{t+1}, which is not that for f_{t-1}."""
    return re.sub(r"\W", "", text.translate(_SIGNS_IN_WORDS))


def _variable(subscript: str) -> str:
    """The x of ∇_x, ∇_{x_t} or ∇²_{xx}."""
    text = re.sub(r"[\s{}]", "", subscript)
    text = plain_name(re.sub(r"\^.*|_[tkni](?:[-+].*)?$", "", text))
    return re.sub(r"^(.+),?\1$", r"\1", text)


def two_variables(f: str, first: str, x: str) -> str:
    return (
        f"{f or 'f'} is differentiated by both {first} and {x}, so it could be a function of two "
        f"vectors, or of one at two points. For one, write grad({first}) and grad({x}). "
        f"For a sum of two parts, declare 'potential K' and write grad({first}) and "
        f"grad(K, {x}). For any other, declare 'function F, G' and write F({first}, {x}) "
        f"and G({first}, {x})."
    )


def _gradients(variables: dict[str, list[str]]) -> Iterator[Rewrite]:
    """∇_θ f_t(θ) becomes ∇ and the objective's name. ∇∂ stands for a partial derivative."""
    partial: set[str] = set()  # the functions that may have further, unwritten arguments

    def gradient(match: re.Match[str]) -> str:
        f, x = objective_name(match["f"] or ""), _variable(match["by"] or "")
        # Mechanics writes H(q) and H(p) for the two parts of an energy.
        if x and (match["partial"] or _variable(match["at"]) != x or f == "H" or x == "p"):
            partial.add(f)
        seen = variables.setdefault(f, [])
        seen += [x] if x and x not in seen else []
        if len(seen) > 1 and f in partial:
            raise Unclear(two_variables(f, *seen[:2]))
        return f" ∇{'²' * bool(match['twice'] or match['again'])}{f}"

    yield (
        rf"∇(?P<partial>∂)?(?P<twice>{_TWICE})?(?:_(?P<by>{GROUP}|\w(?:_[tkn])?))?"
        rf"(?P<again>{_TWICE})? *+(?P<f>[^\W\d]\w*+(?:(?<=_){GROUP})?)? *+(?=\((?P<at>[^();]*))",
        gradient,
    )


_LAYOUT: list[Rewrite] = [
    # Comments and labels
    (r"#.*|▷.*|(?<=\s)// *[A-Za-z]+ [A-Za-z].*", ""),
    (r"^[ \t]*+%.*|(?<!\\)% *(?:[A-Za-z]+,? [A-Za-z].*)?$", ""),
    (rf"\\(?:label|tag\*?|caption|Comment|COMMENT) *{GROUP}", ""),
    # Environments, line breaks and spacing
    (r"\\left\\\{\s*(?=\\begin)|\\right\.", ""),
    (r"\\(?:begin|end)\{\w+\*?\}(?:\{[lcr0-9]+\}|\[\w+\])?|\\\\(?:\[\w+\])?", "\n"),
    (r"\\[ \t]*\n|\\[,;:! ]|[&~\t]|\\[\[\]()]|\$", " "),
    # ½ and 1⁄2 are whole fractions, and superscripts are whole exponents
    (rf"{SUPERSCRIPT}(?:[ᐟ{FRACTION}˙]?{SUPERSCRIPT})*", _exponent),
    (
        rf"(?<![\w.])[0-9]++ ?(?:{_VULGAR}|(?<= )[0-9]+{FRACTION})",
        refusal("this could be a sum or a product, as 2 + 1/2 or 2*(1/2). Write one of them."),
    ),
    (rf"([a-z] *[-+−] *)({_VULGAR})(?= *[)}}\]])", _shift),
    (rf"{_VULGAR}|(?<![\w.])[0-9]+{FRACTION}[0-9]++(?!\.[0-9])", _quotient),
    (FRACTION, "/"),
    # Commands become characters; \frac12 first gets its braces
    (r"\\([{}%])", r"\1"),
    (r"\\\||\|\|", "‖"),
    (r"[−–‐‑]", "-"),
    (rf"\\[dt]?frac *({_LETTER})", r"\\frac{\1}"),
    (rf"(\\[dt]?frac *{GROUP}) *({_LETTER})", r"\1{\2}"),
    (r"\\log_\{?2\}?", " log2 "),
    (r"\\([A-Za-z]+)", _command),
    (r"[^\W\d_][\u0300-\u036f]+|[À-ỹ]", _decomposed),
    (r"ℓ", "l"),
    (r"\s+", lambda match: "\n" if "\n" in match[0] else " "),
]
_LOOP: list[Rewrite] = [
    (r"\\text(?:bf)?\{ *((?i:while|for|end|return|repeat|until|input|require)\b[^{}]*)\}", r"\1 "),
    (r"(?i)(?<=\S) +(?=\\?end *(?:while|for)\b)", "\n"),
    (rf"(?i){_START}(end *(?:while|for)?|until){_NOT_ASSIGNED}.*", left_out),
    (rf"(?i){_START}(?:while|for|repeat){_NOT_ASSIGNED}{HEADER}", opening),
]
_PSEUDOCODE: list[Rewrite] = [
    # The lines around the step, and line numbers
    *_LOOP,
    (_ASIDE, left_out),
    (r"(?i)^ *(?:[0-9]+: *)?(?:initiali[sz]e:? (?=\w))?", ""),
    # A label or a remark in brackets at the end of a line, and a closing 'k = 0, 1, ...'
    (rf",? *{_QUADS}(?:{_LABEL}|\\text\w*\{{ *(?:{_LABEL}) *\}})(?=[ .,]*$)", ""),
    (r"(?<=[^\s(,*/+=←-]) +\(([A-Z][a-z]{2,}) [a-z0-9][-\w .,']*\) *$", _remark),
    (
        r"(?:\\text\{ *for *\}|\bfor)? *\b([tkn]) *= *([01] *,[\d, ]*(?:\\l?dots|…|\.\.\.).*)",
        closing_range,
    ),
    # 'where' or \quad between equations, punctuation, and a line that continues a sum
    (r"\\text\{ *(?:where|with|and) *\}|\b(?:where|with) +(?=[^\s(]+ *=(?!=))", ";"),
    (r"\\q?quad(?=[^=\n+*/-]*(?:\{[^{}\n]*\}[^=\n+*/-]*)?=(?!=))", ";"),
    (
        rf"(?<=[\w)}}\]|‖]) *{_QUADS}(?=[\w(\[{{|‖∇∂√{FRACTION}\\])",
        refusal(
            "what follows this space could be a remark or a factor. Remove a remark, give a "
            "condition a line that starts with 'assume', or write * before a factor."
        ),
    ),
    (r"\\q?quad", " "),
    (rf"(?<![0-9.])\.(?= *(?:$|;))|,(?=\s*(?:\Z|{END_OF_LOOP}))", ""),
    (r"\n\s*(?=[-+])", " "),
]
_NAMES: list[Rewrite] = [
    # x_\text{max} and xₜ₊₁
    (rf"_(\\(?:{_FONTS})\{{\w+\}})", r"_{\1}"),
    (r"[₀-₉]*+[ₜₖₙ][₊₋₀-₉]*+", lambda m: f"_{{{unicodedata.normalize('NFKC', m[0])}}}"),
    (r"−", "-"),
    # A Greek letter, or a letter with its time, is a whole name: ηλx, η_tg_t
    (rf"(?<=[^\W_Δ])(?={_GREEK})", " "),
    (rf"(?<!Δ)(?<!_)((?!Δ){_GREEK}(?:_[0-9]|[0-9₀-₉]*+))(?=[A-Za-z])", r"\1 "),
    (rf"({_GREEK}_[tkn])(?=[A-Za-z](?![a-z]))|(_[tkn])(?=[A-Za-z]_)", r"\1\2 "),
    # \hat{m} is m_hat, \mathbf{x} is x, Δ x is Δx, and E[g^2] is Eg2
    *[
        (
            rf"\\(?P<command>{_FONTS}|{'|'.join(_ACCENTS)})(?![A-Za-z]) *"
            r"(?:\{(?P<group>(?:[^{}\\]|_\{[^{}\\]*\})+)\}|(?P<letter>[^\W_]))",
            _font_or_accent,
        )
    ]
    * _MAX_PASSES,
    (r"(?<=\w) +(?=[_^⁺])", ""),
    (r"Δ +(?=[^\W\d_])", "Δ"),
    (rf"\bE *\[ *(\w+) *(?:{_TWICE}) *\] *?(?=_)", r"E\g<1>2"),
    # ‖g‖_2, β^tg_t, ξ ~ N(0, I), ∂L/∂w and f'(x)
    (rf"‖ *({_TWICE})?_ *(?:2|\{{2\}})", r"‖\1"),
    (r"(?<=\^[tkn])(?=[A-Za-z]_[{tkn])", " "),
    (rf"({_NAME}(?:{GROUP})?) *(?:\\sim|∼) *[N𝒩] *\( *0 *, *(?:1|I|I_d) *\)", r"; noise \1"),
    (
        rf"∂ *\w+(?:{GROUP})? *\}} *(?=\()",
        refusal("the bracket after this could be a point or a factor. Write ∇f(x), or a * sign."),
    ),
    (rf"{FRACTION}\{{ *∂ *(\w+) *\}}\{{ *∂ *(?!t\b)(\w+(?:{GROUP})?) *\}}", r"∇∂_{\2}\1(\2)"),
    (rf"∂ *(\w+) */ *∂ *(?!t\b)(\w+(?:{GROUP})?)", r"∇∂_{\2}\1(\2)"),
    (
        rf"{FRACTION}\{{ *[dδ] *[A-Za-z] *\}}\{{ *[dδ] *(?!t\b)[^\W\d](?:_[^{{}}]+|_{GROUP})? *\}}"
        r"|(?<![\w/])d *[fA-Z] */ *d *(?!t\b)[^\W\d](?![^\W_])",
        refusal("this could be a derivative or a quotient. Write ∂f/∂x, or (d*f)/(d*x)."),
    ),
    (r"\b([fFLJCUV])'(?=\()", r"∇\1"),
    # x^*, g^T and g^{⊙2}
    (rf"(?s)(?<![^\W\d])([^\W\d]\w{{,30}}) *([_^]){_STAR}(?=.*?{_STARRED_OTHERWISE})", _stars),
    (rf"(?<=\w) *[_^]{_STAR}", "_star "),
    (rf"\^ *(?:\{{ *[T{TRANSPOSED}] *\}}|T(?![a-z]{{2}})|{TRANSPOSED})|ᵀ", f" {TRANSPOSED} "),
    (r"\^\{ *(?:[*⊙∘]|\\circ)", "^{"),
    # g^2_t is g_t^2, and x_(t+1), x[t+1] and m[0] get subscripts
    (r"(?<=\w)(\^(?:\{[^{}]*\}|[^\W_]))(_(?:\{[^{}]*\}|[^\W_](?![^\W_])))", r"\2\1"),
    (rf"(?<=\w)(?:_\(({_TIME})\)|\[({_TIME})\])", r"_{\1\2}"),
    (rf"(?<=\w)\[([0-9])\]{_IS_ASSIGNED}", r"_\1"),
    # 'grad f(x)' becomes ∇f(x)
    (r"\b(?:grad|nabla)(?:[ _]+(?=[^\W\d])|(?=[fCJL]\())(?=[\w{}+-]+ *\()|\bnabla(?=\()", "∇"),
]
_SIGNS: list[Rewrite] = [
    (r", *(?=;)", ""),
    (rf"_{GROUP}", _subscript),
    (r"⟨", " dot("),
    (r"⌊", " floor("),
    (r"[⟩⌋]", ")"),
    (r"⊘", "/"),
    (r"√(?! *\[)", " sqrt "),
    (r"≔|⟵", "="),
    (r"→|->", "↦"),
]


def _targets(text: str, suffix: str) -> str:
    names = re.findall(f"({_NAME}){suffix}{_IS_ASSIGNED}", text)
    return "|".join(sorted(set(names) - {"next"}))


def _stepped(text: str) -> str:
    """The names whose new values are written x^+ or next(x)."""
    spelled = re.findall(rf"\bnext\((\w+)\){_IS_ASSIGNED}", text)
    return "|".join(filter(None, [_targets(text, _AFTER), *spelled]))


def _own_indices(text: str) -> Iterator[tuple[str, str]]:
    """Ways to write a time that only the left side of an equation can establish."""
    if _targets(text, rf"\^\{{\({_TIME}\)\}}"):
        yield rf"\^\{{\(({_TIME})\)\}}", r"_{\1}"
    if names := _targets(text, rf"\^(?:\{{{_TIME}\}}|\({_TIME}\)|[tkn])"):
        yield rf"\b({names})\^(?:\{{({_TIME})\}}|\(({_TIME})\)|([tkn])\b)", r"\1_{\2\3\4}"
    if names := _targets(text, rf"\((?:{_SHIFTED}|[tkn])\)"):
        yield rf"\b({names})\(({_TIME})\)", r"\1_{\2}"
    if names := _stepped(text):
        yield rf"\b({names}){_AFTER}", r"\1_{k+1}"
        yield rf"\b({names})(?:\^\{{-\}}|\^-(?! *[\w(])|⁻(?![⁰¹²³⁴-⁹]))", r"\1_{k-1}"


def _unmarked(names: str) -> Iterator[Rewrite]:
    """Beside x^+, a bare x is the value before the step."""
    if names:
        yield rf"\bnext\(({names})\)", r"\1_{k+1}"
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


def _draft(source: str, variables: dict[str, list[str]] | None = None) -> Draft:
    """With everything rewritten that comes before the indices."""
    draft = Draft(source, list(range(len(source))))
    draft.apply(
        [*_LAYOUT, *_PSEUDOCODE, *_NAMES, *_gradients({} if variables is None else variables)]
    )
    draft.apply(_rates(draft.text))
    return draft


def asides(source: str) -> Iterator[tuple[str, int]]:
    """Each line such as 'Require: ...', with names spelled as in the step, and its offset."""
    draft = Draft(source, list(range(len(source))))
    draft.apply([*_LAYOUT, *_LOOP])
    for match in re.finditer(_ASIDE, draft.text, re.MULTILINE):
        line = Draft(text := aside(match), [0] * len(text))
        for rewrite in (*_NAMES, *_SIGNS):
            with suppress(Unclear):  # only its names are needed
                line.apply([rewrite])
        yield line.text, draft.offsets[match.start(1)]


def variables_of(source: str) -> dict[str, list[str]]:
    """For each function, the subscripts of its gradients and Hessians."""
    variables: dict[str, list[str]] = {}
    _draft(source, variables)
    return variables


def style_of(rule: str) -> Style:
    return tuple(_own_indices(_draft(rule).text))


def has_style(formula: str, style: Style) -> bool:
    try:
        text = _draft(formula).text if style and len(formula) <= MAX_CHARACTERS else ""
    except Unclear:  # reading it will say why
        return False
    return any(re.search(pattern, text) for pattern, _ in style)


def simplified(source: str, style: Style = ()) -> tuple[str, list[int]]:
    """The rewritten text, and for each of its characters an offset in `source`."""
    draft = _draft(source)
    draft.apply([*style, *_own_indices(draft.text), *_unmarked(_stepped(draft.text)), *_SIGNS])
    return draft.text, draft.offsets
