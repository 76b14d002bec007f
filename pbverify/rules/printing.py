"""Expressions back to the notation, such that parsing the text gives the same value."""

from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction

from pbverify.rules.expr import COMPARISONS, UNKNOWNS, Expr, fold, nodes, remainder, smoothness
from pbverify.rules.rule import Rule

COMPARISON, SUM, PRODUCT, SIGN, POWER, ATOM = range(6)
PRECEDENCE = {
    **dict.fromkeys(COMPARISONS, COMPARISON),
    **dict.fromkeys("+-", SUM),
    **dict.fromkeys("*/@", PRODUCT),
    "^": POWER,
}
_WORTH_A_NAME = 4
# Only a formula longer than this uses temporaries. Without them it fits any spelling of the rule.
_LONG = 90

Printed = tuple[str, int]  # the text, and how tightly it binds


def show(expr: Expr, rule: Rule | None = None) -> str:
    """The notation for `expr`, using `next(x)` and the temporaries of `rule` where they fit."""
    return show_with(expr, abbreviations(rule, expr) if rule else {})


def show_with(expr: Expr, names: Mapping[Expr, str]) -> str:
    done: dict[Expr, Printed] = {part: (text, ATOM) for part, text in names.items()}
    return fold(expr, lambda part, _: _print(part, done), done)[0]


def printed_size(expr: Expr, rule: Rule | None) -> int:
    return _size_with(expr, abbreviations(rule, expr) if rule else {})


def _size_with(expr: Expr, names: Mapping[Expr, str]) -> int:
    return fold(expr, lambda _, sizes: 1 + sum(sizes), dict.fromkeys(names, 1))


def next_names(rule: Rule) -> dict[Expr, str]:
    values = {} if rule.flow else {rule.after(v): f"next({v})" for v in rule.state}
    return {value: text for value, text in values.items() if value.size >= _WORTH_A_NAME}


def abbreviations(rule: Rule, expr: Expr) -> dict[Expr, str]:
    names = next_names(rule)
    if _size_with(expr, names) > _LONG:
        names = {value: text for text, value in rule.temporaries.items() if value.args} | names
    for part in nodes(expr):
        if part.op == "smoothness":
            names[part] = _smoothness_name(part)
            while names[part] in rule.names:  # the rule has an L of its own
                names[part] += "_C"
    return names


def spelled_call(expr: Expr) -> tuple[str, tuple[Expr, ...]]:
    """The function and arguments that a reader expects: `norm(x)` for `sqrt(sum(x*x))`."""
    inner = expr.args[0] if expr.args else expr
    if expr.op == "sqrt" and inner.op == "sum":
        function, args = spelled_call(inner)
        if function == "dot" and args[0] is args[1]:
            return "norm", args[:1]
    if expr.op == "sum" and inner.op == "*" and inner.args[0].kind is inner.args[1].kind:
        return "dot", inner.args
    if expr.op == "-" and expr.args[1].op == "*":
        left, right = expr.args[0], expr.args[1].args[0]
        if expr is remainder(left, right):
            return "%", (left, right)
    return expr.op, expr.args


def show_number(value: Fraction) -> Printed:
    if value < 0:
        text, binding = show_number(-value)
        return f"-{text}", min(binding, SIGN)
    if value.denominator == 1:
        return str(value), ATOM
    decimal = Decimal(value.numerator) / value.denominator
    if value.denominator > 4 and Fraction(decimal) == value:
        return f"{decimal:g}", ATOM
    return str(value), PRODUCT


def _smoothness_name(expr: Expr) -> str:
    return "L" if expr is smoothness() else f"L_{expr.value}"


def within(printed: Printed, least: int) -> str:
    text, binding = printed
    return text if binding >= least else f"({text})"


def _print_unknown(expr: Expr, args: list[str]) -> str:
    if expr.op == "jac":
        function, position = expr.value
        return f"jac({', '.join([function, *args, *[str(position + 1)] * (len(args) > 1)])})"
    if derivative := expr.op.partition("_")[2]:
        return f"{derivative}({expr.value}, {args[0]})"
    return f"{expr.value}({', '.join(args)})"


def _print(expr: Expr, done: Mapping[Expr, Printed]) -> Printed:
    def operand(index: int, least: int) -> str:
        return within(done[expr.args[index]], least)

    match expr.op:
        case "number":
            return show_number(expr.value)
        case "name":
            return expr.value, ATOM
        case "next":
            return f"next({expr.value})", ATOM
        case "smoothness":
            return _smoothness_name(expr), ATOM
        case "I" | "-inf" | "pi":
            return expr.op, ATOM
        case "fill":
            return done[expr.args[0]]
        case "neg":
            return f"-{operand(0, PRODUCT)}", PRODUCT
        case "^":
            return f"{operand(0, ATOM)}^{operand(1, ATOM)}", POWER
        case "-" if (call := spelled_call(expr))[0] == "%" and all(a in done for a in call[1]):
            top, bottom = (done[arg] for arg in call[1])
            return f"({within(top, PRODUCT)} % {within(bottom, POWER)})", ATOM
        case op if op in UNKNOWNS:
            return _print_unknown(expr, [done[arg][0] for arg in expr.args]), ATOM
        case op if op in PRECEDENCE:
            binding = PRECEDENCE[op]
            sign = op if op in "*/" else f" {op} "
            left = operand(0, binding + (binding == COMPARISON))
            return f"{left}{sign}{operand(1, binding + 1)}", binding
    function, args = spelled_call(expr)
    if not all(arg in done for arg in args):  # the inside has a name of its own
        function, args = expr.op, expr.args
    return f"{function}({', '.join(done[arg][0] for arg in args)})", ATOM
