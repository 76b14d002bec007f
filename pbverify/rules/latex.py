"""Expressions as LaTeX. Whatever the names are, the result is plain ASCII that compiles."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from pbverify.rules.expr import COMPARISONS, UNKNOWNS, Expr, Kind, fold
from pbverify.rules.functions import FUNCTIONS
from pbverify.rules.names import GREEK
from pbverify.rules.printing import ATOM, COMPARISON, POWER, PRODUCT, SUM, Printed, spelled_call

_LETTERS = {word: rf"\{word}" for word in GREEK} | {"lam": r"\lambda", "eps": r"\epsilon"}
_RELATIONS = {"<=": r"\le", ">=": r"\ge", "==": "=", "!=": r"\ne"}
SPECIALS = {
    **{character: rf"\{character}" for character in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_SPECIALS_IN_MATHEMATICS = SPECIALS | {
    **{"\\": r"\backslash{}", "^": r"\hat{\ }", "~": r"{\sim}"},
    **{"<": "{<}", ">": "{>}", "|": r"\vert{}"},
}
_CALLS = {
    **{name: row.latex for name, row in FUNCTIONS.items() if row.latex},
    "objective": r"\mathcal{C}\!\left(#0\right)",
    "third": r"\nabla^3\mathcal{C}\!\left(#0\right)\!\left[#1\right]",
    "norm": r"\left\|#0\right\|",
    "dot": r"\left\langle #0, #1\right\rangle",
    "grad": r"\nabla\mathcal{C}\!\left(#0\right)",
    "hess": r"\nabla^2\mathcal{C}\!\left(#0\right)",
    "logdet": r"\log\left|\det\!\left(#0\right)\right|",
    "sum": r"\left\langle \mathbf{1}, #0\right\rangle",
    "where": r"\begin{cases}#1 & \text{if } #0 \\ #2 & \text{otherwise}\end{cases}",
}


def escape(text: str) -> str:
    """Text that stays text."""
    return "".join(
        SPECIALS.get(c, c) if " " <= c <= "~" else " " if c.isspace() else f"[U+{ord(c):04X}]"
        for c in text
    )


def escape_in_mathematics(text: str) -> str:
    """Likewise for a notebook, where only letters and plain signs are safe inside \\text."""
    pieces = re.findall(r"[#$%&_{}\\^~<>|]|[^#$%&_{}\\^~<>|]+", text)
    return "".join(
        _SPECIALS_IN_MATHEMATICS.get(piece) or rf"\text{{{escape(piece)}}}" for piece in pieces
    )


def symbols(names: Iterable[str]) -> dict[str, str]:
    """A symbol for each name. Names that would look alike, such as b1 and b_1, are spelled out."""
    drawn = {name: _symbol(name) for name in names}
    counts = Counter(drawn.values())
    return {name: tex if counts[tex] == 1 else _upright(name) for name, tex in drawn.items()}


def _symbol(name: str) -> str:
    if accented := re.fullmatch(r"([A-Za-z]+)_(hat|bar|tilde)", name):
        return rf"\{accented[2]}{{{_symbol(accented[1])}}}"
    parts = re.fullmatch(r"([A-Za-z]+)(?:_?([0-9]+)|_([A-Za-z0-9]+))?", name)
    if parts is None:
        return _upright(name)

    def word(text: str) -> str:
        return _LETTERS.get(text, text if len(text) == 1 or text.isdigit() else _upright(text))

    subscript = parts[2] or parts[3]
    return word(parts[1]) + (f"_{{{word(subscript)}}}" if subscript else "")


def _upright(name: str) -> str:
    return (
        rf"\text{{{escape(name)}}}" if not name.isascii() or "_" in name else rf"\mathrm{{{name}}}"
    )


def to_latex(expr: Expr, drawn: Mapping[str, str], short: Mapping[Expr, str] | None = None) -> str:
    """`drawn` has each name's symbol, and `short` a symbol for whole subexpressions."""
    done: dict[Expr, Printed] = {part: (tex, ATOM) for part, tex in (short or {}).items()}
    return fold(expr, lambda part, _: _draw(part, drawn, done), done)[0]


def _draw(expr: Expr, drawn: Mapping[str, str], done: Mapping[Expr, Printed]) -> Printed:
    def operand(index: int, least: int) -> str:
        return within(expr.args[index], least)

    def within(part: Expr, least: int) -> str:
        tex, binding = done[part]
        if part.op in COMPARISONS and binding == COMPARISON:
            return rf"\mathbf{{1}}\!\left[{tex}\right]"
        return tex if binding >= least else rf"\left({tex}\right)"

    match expr.op:
        case "number":
            top, bottom = abs(expr.value).as_integer_ratio()
            tex = str(top) if bottom == 1 else rf"\tfrac{{{top}}}{{{bottom}}}"
            if bottom > 4 and 10**6 % bottom == 0:
                tex = f"{top // bottom}.{top % bottom * 10**6 // bottom:06d}".rstrip("0")
            return (tex, ATOM if bottom == 1 else POWER) if expr.value >= 0 else (f"-{tex}", SUM)
        case "name":
            return drawn.get(expr.value) or _symbol(expr.value), ATOM
        case "next":
            return f"{{{drawn[expr.value]}}}^{{+}}", POWER
        case "I":
            return "I", ATOM
        case "pi":
            return r"\pi", ATOM
        case "-inf":
            return r"-\infty", SUM
        case "fill":
            scale = "" if done[expr.args[0]][0] == "1" else operand(0, PRODUCT)
            return rf"{scale}\mathbf{{1}}", PRODUCT if scale else ATOM
        case "neg":
            return f"-{operand(0, PRODUCT)}", SUM
        case "-" if (call := spelled_call(expr))[0] == "%" and all(a in done for a in call[1]):
            return (
                rf"\left({within(call[1][0], POWER)} \bmod {within(call[1][1], POWER)}\right)",
                ATOM,
            )
        case "+" | "-":
            return f"{operand(0, SUM)} {expr.op} {operand(1, PRODUCT)}", SUM
        case "*" | "@":
            left = expr.args[0]
            # A leading minus needs no brackets, as in -d log(mu).
            first = operand(0, SUM if left.op == "neg" else PRODUCT)
            second = operand(1, PRODUCT)
            if left.op == "@" and expr.kind is expr.args[1].kind is left.kind is Kind.VECTOR:
                first = operand(0, POWER)  # (P v) * g, and not P (v * g)
            if expr.op == "@" and expr.args[1].op == "*" and expr.kind is Kind.VECTOR:
                second = operand(1, POWER)
            both = expr.op == "*" and left.kind is expr.args[1].kind is Kind.VECTOR
            sign = (
                r" \odot "
                if both
                else r" \cdot "
                if re.match(r"\{*(\\t?frac\{)?\d", second)
                else r"\,"
            )
            return first + sign + second, SUM if left.op == "neg" else PRODUCT
        case "/":
            return rf"\frac{{{operand(0, SUM)}}}{{{operand(1, SUM)}}}", POWER
        case "^":
            return f"{{{operand(0, ATOM)}}}^{{{operand(1, SUM)}}}", POWER
        case "inv" | "transpose":
            return (
                f"{{{operand(0, ATOM)}}}^{{{'-1' if expr.op == 'inv' else chr(92) + 'top'}}}",
                POWER,
            )
        case "outer":
            return rf"{operand(0, POWER)}\,{{{operand(1, ATOM)}}}^{{\top}}", PRODUCT
        case op if op in COMPARISONS:
            return f"{operand(0, SUM)} {_RELATIONS.get(op, op)} {operand(1, SUM)}", COMPARISON
    function, args = spelled_call(expr)
    if not all(arg in done for arg in args):  # the inside has a symbol of its own
        function, args = expr.op, expr.args
    parts = [done[arg][0] for arg in args]
    for index, arg in enumerate(args):
        if function == "where" and index == 0:
            parts[0] += "" if done[arg][1] == COMPARISON else r" \ne 0"
        elif done[arg][1] == COMPARISON:
            parts[index] = rf"\mathbf{{1}}\!\left[{parts[index]}\right]"
    if function in _CALLS:
        return re.sub(r"#(\d)", lambda m: parts[int(m[1])], _CALLS[function]), ATOM
    label = rf"\operatorname{{{'tr' if function == 'trace' else function}}}"
    if function in UNKNOWNS:
        label = _unknown(expr, drawn)
    return rf"{label}\!\left({', '.join(parts)}\right)", ATOM


def _unknown(expr: Expr, drawn: Mapping[str, str]) -> str:
    """A declared function or potential, or the derivative of it that `expr` takes."""
    name, position = expr.value if expr.op == "jac" else (expr.value, 0)
    derivatives = {
        "jac": r"\mathrm{D}" + f"_{{{position + 1}}}" * (len(expr.args) > 1),
        "potential_grad": r"\nabla ",
        "potential_hess": r"\nabla^2 ",
    }
    return derivatives.get(expr.op, "") + (drawn.get(name) or _symbol(name))
