"""Equations on lines such as 'Require: ...', which are left out unless the step needs them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from pbverify.rules.headers import EQUALS, LOST
from pbverify.rules.indices import without_index
from pbverify.rules.names import plain_name
from pbverify.rules.paper import SUPERSCRIPT, asides
from pbverify.rules.rewriting import GROUP
from pbverify.rules.roles import names_read
from pbverify.rules.rule import Rule
from pbverify.rules.syntax import Statement
from pbverify.rules.tokens import Token

_NAME = rf"\\[A-Za-z]+|(∇|(?!{SUPERSCRIPT})[^\W\d_](?:(?!{SUPERSCRIPT})\w)*)"
_LIMITS = r"_\{[^{}=]*=[^{}]*\}"
_REMARK = r"(?<= )\([A-Za-z][a-z]{3,} [a-z]{3,}[\w ]*\)"
_END_INDEX = (  # x^0, x(0), x_{-1} and x_{T+1} are as fixed as x_0
    r"(?<=\w)(?:\^?(?:\{\(0\)\}|\(0\)|\[0\]|\{0\})|\^0(?![\d.])|⁽⁰⁾|(?<=[^\W\d])(?<![¹²³⁴-⁹])⁰"
    r"|_\{[TKN]? *[-+] *\d\})"
)
_ARGUMENTS = rf"(?<=\w)(?:\^?\([^()]*\)|\[[^][]*\]|\^(?:{GROUP}|\w))"  # as in f(x) and x^k
_PROSE = r"(?<=\d) +(?:for|is|as) +(?:the|an?)\b.*"  # after a number
_FURTHER_VALUE = r"(?! *[a-z]{5,} +[a-z∇])(?!.*[=←<>≤≥∈:]|.*\\in\b) *(?:[-\d.(]|.*[*/‖∇⁄])"
_FIXED = r"_?(?:\d|[TKN]|star|init)$"  # one member of a sequence, as x_0 and x_T are


@dataclass(frozen=True)
class _Equation:
    place: Token
    targets: list[str]  # with any words before them
    reads: list[str]
    is_negative: bool


def check_asides(
    rule: Rule, written: list[Statement], statements: list[Statement], letter: str | None
) -> list[str]:
    """Refuses an equation whose loss could change a verdict, and warns of a value not used."""

    def bare(name: str) -> str:
        return without_index(name, letter)

    def varies(name: str) -> bool:
        is_member = _stem(name) in stems and not re.search(_FIXED, name)
        return is_member or name in (*varying, "∇", "grad", "hess")

    temporaries = [name for name, value in rule.temporaries.items() if rule.reads_state(value)]
    varying = {*rule.state, *temporaries, *rule.noises}
    stems = set(map(_stem, varying))
    # The clock, and names such as d that would keep their usual meaning
    built_in = (_read(written) & _read(statements)) - (set(rule.names) - {letter})
    free = {bare(name): name for name in rule.hyperparameters}
    equations = list(_equations(written[0].target))
    needed = _needed(set(map(bare, rule.names)), equations, bare)
    warnings = []
    for equation in equations:
        for target in equation.targets:
            name = free.get(bare(target))
            is_start = target in (f"{letter}_0", f"{letter}0") and not name
            if (
                (letter if is_start else target) in built_in
                or (bare(target) in needed and any(map(varies, equation.reads)))
                or (bare(target) != target and bare(target) in varying)
                or (name and equation.is_negative and name not in rule.real)
            ):
                raise equation.place.error(LOST)
            if name and name not in (*rule.defaults, *rule.real):
                warnings.append(
                    f"The value given for '{name}' was left out, so it is a hyperparameter: any "
                    "positive number. To use the value, give its equation a line of its own."
                )
    return list(dict.fromkeys(warnings))


def _needed(names: set[str], equations: list[_Equation], bare: Callable[[str], str]) -> set[str]:
    """The step's names, and those on which their definitions rest."""
    pairs = [(set(map(bare, e.targets)), set(map(bare, e.reads))) for e in equations]
    new = names
    while new := {name for targets, reads in pairs if targets & new for name in reads} - names:
        names = names | new
    return names


def _stem(name: str) -> str:
    return re.split("[_0-9]", name)[0]


def _read(statements: list[Statement]) -> set[str]:
    return {token.text for s in statements for token in names_read(s.value)}


def _names(text: str) -> list[str]:
    text = re.sub(r"_\{([a-z])[^{}]*\}", r"_\1", text)
    return [plain_name(name).rstrip("_") for name in re.findall(_NAME, text) if name]


def _split(text: str, separator: str) -> list[str]:
    """At the separators that are outside brackets."""
    parts, start, depth = [], 0, 0
    for match in re.finditer(rf"([(\[{{])|([)\]}}])|{separator}", text):
        depth += bool(match[1]) - bool(match[2])
        if depth <= 0 and not match[1] and not match[2]:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def _equations(token: Token) -> Iterator[_Equation]:
    """These lines are half prose, so they are searched for names and not parsed."""
    for line, offset in asides(token.source):
        line = re.sub(_END_INDEX, "_0", re.sub(f"{_LIMITS}|{_REMARK}", " ", line))
        line = re.sub(r"\b(\w+) *[-+*/]=", r"\1 = \1 ", line)
        clauses = _split(line, r"[,;]|\band\b|\\q?quad")
        for i in (i for i, clause in enumerate(clauses) if re.search(EQUALS, clause)):
            # In 'a, b = 1, 2' the clauses on both sides belong to the equation.
            more = len([*takewhile(re.compile(_FURTHER_VALUE).match, clauses[i + 1 :])])
            *left, last = re.split(EQUALS, " ".join(clauses[max(0, i - more) : i + more + 1]))
            chained = [side for side in left[1:] if not re.fullmatch(r" *\w+ *", side)]
            yield _Equation(
                replace(token, offset=offset),
                _names(re.sub(_ARGUMENTS, " ", " ".join(left))),
                _names(" ".join([*chained, re.sub(_PROSE, "", _split(last, ":")[0])])),
                last.lstrip().startswith("-"),
            )
