"""A rule and its formula as MathML, which browsers typeset with no script and no download."""

from html import escape

from latex2mathml.converter import convert

from pbverify.errors import InputError
from pbverify.rules.parse import parse_formula, parse_rule
from pbverify.rules.typesetting import Typesetter, quantity


def typeset(rule_text: str, formula_text: str | None) -> tuple[str, str]:
    """HTML for the rule and for the formula."""
    try:
        rule = parse_rule(rule_text)
        formula = None if formula_text is None else parse_formula(formula_text, rule)
    except InputError:  # a record that was edited by hand is still shown, as it stands
        return f"<pre>{escape(rule_text)}</pre>", f"<pre>{escape(formula_text or '')}</pre>"
    typesetter = Typesetter(rule)
    statements = display(typesetter.statements())
    if formula is None:
        return statements, "<p>No closed form was found, so the whole Jacobian was used.</p>"
    equation = f"{quantity(rule)} &= {typesetter(formula)}"
    return statements, display([equation, *typesetter.take_definitions()])


def display(lines: list[str]) -> str:
    blocks = []
    for line in lines:
        line = line.replace("&", "", 1)  # the alignment mark
        for unsupported, plain in ((r"\!", ""), (r"\_", "_")):
            line = line.replace(unsupported, plain)
        blocks.append(f'<div class="math">{convert(line, display="block")}</div>')
    return "".join(blocks)
