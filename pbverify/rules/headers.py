"""The lines around a step in pseudocode: its inputs, and the loop with its counter."""

import re

from pbverify.rules.rewriting import GROUP, Unclear

LOOP, END_OF_LOOP = "⟳", "⟲"

EQUALS = r":=|(?<![=<>!])=(?!=)|[←⟵≔≜]|<-"
LOST = (
    "this line is left out of the rule, so the equation on it could be lost. Give the equation a "
    "line of its own, or remove it. A hyperparameter's usual value is written as in "
    "'default eta = 0.1'."
)

_ASSIGNS = rf"(?:{EQUALS}|∼|\\sim\b|(?<![0-9])(?<![0-9] )(?:[↦→]|->))"
_ARROW = r"(?:^\W*\w+:?|[;,]) *\w+ *(?:[↦→]|->)"
# A start at zero such as m_0 = 0, the limits of a sum or a set, and a remark on a usual value
_NO_STATEMENT = rf"(?:_0|_\{{0\}}|₀) *(?:{EQUALS}) *0(?![\w./])|_{GROUP}|\((?i:default)[^()]*\)"
_DO = r"(?:\bdo\b *\}?:?)"
_DOTS = r"\\[lc]?dots[bc]?|[…⋯]|\.{2,}|[.·](?: [.·]){2}|···"
_END = r"[\w∞]+(?: *[-+*/^·×] *\w+)?"
_COUNTER = r"for\W*(?:[a-z]{3,} ){0,2}([a-z]) *(?::?=|<-|[←∈≥]|>=|\\in\b| in\b| from\b)(.*)"

# What follows the keyword: up to a statement on the same line, or else all of it.
HEADER = (
    rf"(?:(?>.*?{_DO}| *{GROUP}(?! *[:=←]))(?=.*{_ASSIGNS})|.*?:(?!=)(?=[^:\n]*{_ASSIGNS})"
    rf"|(?<=repeat)(?= +[^\s=]+ *{_ASSIGNS})|.*)"
)


def opening(match: re.Match[str]) -> str:
    """A `for` line is a counter that starts below its first value and is raised at each step."""
    header = match[0].lower()
    is_closed = re.search(rf"(?:{_DO}|:|(?:for|while) *{GROUP})[ {{]*$", header)
    ranged = rf"[\w ]+{_ASSIGNS} *\d+[ ,\d]*(?:to\b|{_DOTS})"
    own = bool(re.match(rf"[\W\d]*for\W*(?:\w+ *{_ASSIGNS}|{ranged})", header))
    if not is_closed and len(re.findall(_ASSIGNS, header)) > own:
        raise Unclear(
            "this line could be the loop's header alone, or hold a statement too. End the header "
            "with 'do', and start each statement on a line of its own."
        )
    if (counter := re.search(_COUNTER, match[0], re.IGNORECASE)) is None:
        return f"{LOOP}\n"
    t, first = counter[1], _first_value(counter[2])
    if first is None:  # the loop keeps the letter, so that a step which reads it is refused
        return f"{LOOP} {t}\n"
    return f"{t} = {first - 1}; {LOOP}; {t} = {t} + 1\n"


def left_out(match: re.Match[str]) -> str:
    """A line such as 'Require: ...' or 'end', whose keyword is the first group."""
    aside(match)
    return END_OF_LOOP if match[1].lower().startswith(("end", "until")) else ""


def aside(match: re.Match[str]) -> str:
    """The part of such a line whose equations can be judged only once the step is known."""
    keyword, line, before = match[1].lower(), match[0], match.string[: match.start()]
    is_inside = before.count(LOOP) != before.count(END_OF_LOOP)
    is_result = keyword in ("ensure", "output", "return")
    if (is_result and LOOP in match.string and not is_inside) or keyword in ("algorithm", "until"):
        line = line.partition(";")[2]  # their own words may well hold an equation
    if is_result and END_OF_LOOP not in match.string:
        is_inside = False  # a loop with no 'end' may stop here
    is_in_step = is_inside or keyword.startswith(("end", "until"))
    if re.search(f"{EQUALS}|{_ARROW}" if is_in_step else _ARROW, re.sub(_NO_STATEMENT, "", line)):
        raise Unclear(LOST)
    return line.removeprefix(match.string[match.start() : match.end(1)]).lstrip(": ")


def closing_range(match: re.Match[str]) -> str:
    """The 'k = 0, 1, ...' after an equation."""
    first = _first_value(re.sub(r"\([0-9.]+\)[ .]*$|\\q?quad", "", match[2]))  # less its number
    if first is None or re.search(_ASSIGNS, match[2]):
        raise Unclear(
            f"{match[1]} must rise by 1 at each step, and its values must end the line, as in "
            f"{match[1]} = 0, 1, ..."
        )
    return f"; {match[1]} = {first}"


def _first_value(values: str) -> int | None:
    """None unless they plainly rise by 1 from a whole number."""
    values = re.sub(rf"_{GROUP}|\b(?:by|step) 1\b(?![./])", "", re.sub(_DOTS, " … ", values))
    values = re.sub(r"\\(?:text|math)\w*|[{}]", " ", values)
    values = re.sub(r"(?i)\\?\b(?:do|until)\b.*|[\s:.,;]+$", "", values).strip()
    if call := re.fullmatch(r"range\((?: *(\d{1,9}) *,)?[^,]+(?(1)(?:, *1 *)?)\)", values):
        return int(call[1] or 0)
    if re.fullmatch(r"\[ *\w+ *\]", values):
        return 1
    listed = re.fullmatch(
        r"\[? *(\d{1,9}(?:(?: *, *| +)\d{1,9})*)"
        rf"(?:[ ,]*(?:\\?(?i:to|kwto)\b|[…↦→:]|->)[ ,…]*({_END}(?:, *{_END})?)?)?\]?",
        values,
    )
    if listed is None:
        return None
    numbers, last = [int(n) for n in re.findall(r"\d+", listed[1])], listed[2] or ""
    is_rising = numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    ends_lower = last.isdecimal() and int(last[:18]) < numbers[-1]
    return numbers[0] if is_rising and not ends_lower else None
