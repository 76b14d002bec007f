"""Text to a `Rule`, or to a formula about one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from textwrap import dedent

from pbverify.errors import InputError
from pbverify.rules.asides import check_asides
from pbverify.rules.definitions import with_definitions
from pbverify.rules.elaborate import elaborate
from pbverify.rules.expr import (
    COMPARISONS,
    MINUS_INFINITY,
    OF_OBJECTIVE,
    ZERO,
    Expr,
    Kind,
    as_vector,
    contains,
    fold,
    name,
    names_in,
    next_value,
    nodes,
    substitute,
)
from pbverify.rules.faces import clashes
from pbverify.rules.indices import without_index, without_time
from pbverify.rules.misreadings import holds_a_number, misreadings, symbols_of
from pbverify.rules.paper import has_style, style_of, two_variables, variables_of
from pbverify.rules.printing import show
from pbverify.rules.roles import Roles, assign_roles
from pbverify.rules.rule import Rule
from pbverify.rules.syntax import Statement, Tree, either_way, parse_expression, parse_statements
from pbverify.rules.tokens import Token

MAX_OPERATIONS = 2000
# The "log|det J| =" with which a pasted formula may begin.
_LEFT_SIDE = re.compile(r"[\s$]*\\?(?:log|ln)[^=<>!+\n]{0,20}det\W{0,3}J[^=<>!+\n]{0,20}=(?!=)")
_BY_VARIABLE = re.compile("∇[_ₐ-ₜᵢ-ᵪ]")
_AFTER_WHERE = re.compile(r"\b(?:where|with)\b[^=(;\n]*\Z")
_USUAL_WEIGHTS = ("theta", "w", "x", "q")


def parse_rule(text: str) -> Rule:
    try:
        return either_way(text, lambda paper: _paper_rule(text) if paper else _plain_rule(text))
    except InputError as error:
        if isinstance(text, str) and re.search("\theta|\nabla|\frac|\right|\tau|\varep", text):
            raise InputError(f"{error}\nIn Python, write LaTeX as a raw string: r'...'.") from None
        raise


def _plain_rule(text: str) -> Rule:
    statements = parse_statements(text, paper=False)
    rule = _rule(text, statements)
    gradients = {t.of: t for t in symbols_of(statements) if _BY_VARIABLE.match(t.source, t.offset)}
    if len(gradients) > 1:  # ∇_xf and ∇_yf, which only a paper's reading tells apart
        raise [*gradients.values()][1].error("these gradients are by different variables.")
    return replace(rule, warnings=misreadings(rule, statements))


def _paper_rule(text: str) -> Rule:
    written = parse_statements(text, paper=True)
    for clash in clashes(symbols_of(written)):
        if clash.in_font:
            clash.refuse()
    timeless = without_time(written)
    statements = timeless.statements
    trees = [tree for s in statements if s.value for tree in s.value.walk()]
    uses = sum(tree.op == "name" and tree.token.text == "e" for tree in trees)
    if uses == sum(map(_is_power_of_e, trees)) and all(s.target.text != "e" for s in statements):
        statements = [replace(s, value=s.value and _with_exp(s.value)) for s in statements]
    rule = _with_scalars(text, statements)
    named = {tree.token.of: tree.token for tree in trees if tree.token.of not in rule.potentials}
    if len(objectives := [token for of, token in named.items() if of]) > 1:
        first, second = (token.of for token in objectives[:2])
        raise objectives[1].error(
            f"{first} and {second} could be one objective or two functions. For one, write "
            f"grad(x) for both. For two, declare the other, as in 'potential {second}'."
        )
    _refuse_two_variables(rule, trees, timeless.letter)
    _refuse_late_settings(rule, statements, timeless.indexed)
    left = {v: f"d{v}/dt" for v in rule.state if rule.flow}
    rule = replace(
        rule,
        weights=rule.weights or _likely_weights(rule, timeless.lags),
        plain=tuple(f"{left.get(v, v)} = {show(value)}" for v, value in rule.statements),
        indexed=timeless.indexed,
        style=tuple(style_of(text.replace("\r", "\n"))),
    )
    unused = check_asides(rule, written, statements, timeless.letter)
    return replace(rule, warnings=(*timeless.warnings, *unused, *misreadings(rule, statements)))


def _refuse_two_variables(rule: Rule, trees: list[Tree], letter: str | None) -> None:
    """∇_x f(x) beside ∇_y f(y) is one gradient only if y is made from x, as a look-ahead is."""

    def made_from(part: Expr, below: list[set[str]]) -> set[str]:
        if part.op in ("name", "next") and rule.state.get(part.value) is Kind.VECTOR:
            return {without_index(part.value, letter)}
        # A gradient does not count: in a Hamiltonian method, each variable moves by the other's.
        return set() if part.op in OF_OBJECTIVE else set().union(*below)

    points = {x: value for x, value in rule.temporaries.items() if rule.reads_state(value)}
    points |= {x: rule.before(x) for x in rule.state}
    origins = {without_index(x, letter): fold(value, made_from) for x, value in points.items()}
    calls = [tree.token for tree in trees if tree.is_call("grad", "hess")]
    for f, subscripts in variables_of(calls[0].source).items() if calls else ():
        known = [x for x in (without_index(x, letter) for x in subscripts) if x in origins]
        for x, y in combinations(dict.fromkeys(known), 2):
            if origins[x].isdisjoint(origins[y]):
                place = next((call for call in reversed(calls) if call.of == f), calls[-1])
                raise place.error(two_variables(f, x, y))


def _refuse_late_settings(
    rule: Rule, statements: list[Statement], indexed: Mapping[str, str]
) -> None:
    """After its equation, 'where beta = 0.9' would make state of beta."""
    declared = (s.target.text for s in statements if s.kind in ("state", "rate"))
    meant = {*indexed.values(), *declared}
    for target in (
        s.target for s in statements if s.kind == "assign" and s.target.text in rule.state
    ):
        x, is_defined = target.text, _AFTER_WHERE.search(target.source, 0, target.offset)
        if x not in meant and (is_defined or not rule.reads_state(rule.updates[x])):
            raise target.error(
                f"{x} is read before this line, so it could be a definition or state. For a "
                f"definition, put this line first. For state, list {x} after 'state'."
            )


def _with_scalars(text: str, statements: list[Statement]) -> Rule:
    """A paper does not declare that a counter, or a sum of norms, is one number."""
    rule = _rule(text, statements)
    if any(s.kind == "state" for s in statements):
        return rule
    for step in statements:
        if step.target.text in rule.state and holds_a_number(rule, step.target.text):
            with suppress(InputError):  # it is used as a vector, and gets a warning
                return _with_scalars(text, [Statement("scalar", step.target), *statements])
    return rule


def _is_power_of_e(tree: Tree) -> bool:
    return tree.op == "^" and tree.args[0].op == "name" and tree.args[0].token.text == "e"


def _with_exp(tree: Tree) -> Tree:
    def change(part: Tree) -> Tree:
        exp = replace(part.token, kind="name", text="exp")
        return Tree("call", exp, part.args[1:]) if _is_power_of_e(part) else part

    return tree.rewritten(change)


def _likely_weights(rule: Rule, lags: frozenset[str]) -> str | None:
    vectors = [v for v, kind in rule.state.items() if kind is Kind.VECTOR and v not in lags]
    points = [part.args[0].value for part in nodes(*rule.updates.values()) if part.op == "grad"]
    choices = ([v for v in vectors if v in names] for names in (vectors, _USUAL_WEIGHTS, points))
    return next((found[0] for found in choices if len(found) == 1), None)


def _rule(text: str, statements: list[Statement]) -> Rule:
    steps = [s for s in statements if s.kind in ("assign", "rate")]
    if not steps:
        raise InputError("the rule has no update. Write one, such as h = h - eta*grad(h).")
    roles = assign_roles(statements, steps)
    values, written = _run(steps, roles)
    state = roles.state
    solved = _explicit_next_values({variable: values[variable] for variable in state})
    values = {target: substitute(value, solved) for target, value in values.items()}
    assumptions = [
        comparison
        for s in statements
        if s.kind == "assume" and s.value
        for comparison in _assumptions(s.value, roles)
    ]
    rule = Rule(
        text=dedent(text).strip(),
        updates={variable: values[variable] for variable in state},
        temporaries={target: value for target, value in values.items() if target not in state},
        statements=tuple(written),
        real=frozenset(s.target.text for s in statements if s.kind == "real"),
        assumptions=tuple(assumptions),
        weights=_weights(statements, state),
        **vars(roles),
    )
    return with_definitions(rule, [s for s in statements if s.kind in ("default", "define")])


def parse_formula(text: str, rule: Rule) -> Expr:
    """A scalar in the state before the step, the temporaries and `next(...)`."""
    if isinstance(text, str) and (left := _LEFT_SIDE.match(text)):
        text = " " * left.end() + text[left.end() :]

    def read(paper: bool) -> Expr:
        tree = parse_expression(text, paper, rule.style)
        _refuse_upper_index(tree, rule)
        return _formula(tree.rewritten(_as_logdet) if paper else tree, rule)

    if not isinstance(text, str) or not has_style(text, rule.style):
        return either_way(text, read)
    if _has_powers_of_time(rule):
        raise InputError(
            "the rule has both indices and powers of time above a name, so x^k could be either. "
            "Write x_{k} for the index, or x^(1*k) for the power."
        )
    return read(True)  # x^k is valid plain text too, as a power


def _as_logdet(tree: Tree) -> Tree:
    """A formula is about |det J|, so its log det M is log|det M|."""
    if tree.is_call("log", "ln") and len(tree.args) == 1 and tree.args[0].is_call("det"):
        return replace(tree.args[0], token=replace(tree.token, text="logdet"))
    return tree


def _has_powers_of_time(rule: Rule) -> bool:
    powers = (part.args for part in nodes(*rule.updates.values()) if part.op == "^")
    return any(rule.reads_state(base) and "k" in names_in(power) for base, power in powers)


def _refuse_upper_index(formula: Tree, rule: Rule) -> None:
    """x^k, where the rule writes its indices in another way."""
    for base, power in (part.args for part in formula.walk() if part.op == "^"):
        time = power.args[0] if power.op in ("+", "-") and power.args[1].op == "number" else power
        x, t = base.token.text, time.token.text
        is_vector = x in rule.state or (
            x in rule.temporaries and rule.reads_state(rule.temporaries[x])
        )
        is_sequence = any(spelling.startswith(f"{x}_{{{t}") for spelling in rule.indexed)
        if (
            base.op == time.op == "name"
            and is_vector
            and is_sequence
            and not _has_powers_of_time(rule)
        ):
            raise base.token.error(
                f"{x}^{t} could be {x} at step {t}, or a power. Write {x}_{{{t}}}, or {x}^(1*{t})."
            )


def _formula(tree: Tree, rule: Rule) -> Expr:
    if tree.op in (*COMPARISONS, "and", "or", "not"):
        raise tree.token.error(
            "a claim is a formula for log|det J|, such as d*log(mu), and this is a comparison. "
            "Use prove for an inequality or an identity."
        )
    tree = tree if "e" in rule.names else _with_exp(tree)
    if tree.op == "neg" and tree.args[0].op == "name" and tree.args[0].token.text == "inf":
        return MINUS_INFINITY
    roles = Roles.of(rule)

    def current(token: Token) -> Expr:
        text = rule.indexed.get(token.text, token.text)
        if text.startswith("next("):
            return rule.after(text[5:-1])
        token = replace(token, text=text)
        alike = [n for n in rule.names if n.replace("_", "") == token.text.replace("_", "")]
        token = replace(token, text=alike[0]) if len(alike) == 1 and len(token.text) > 2 else token
        return rule.temporaries.get(token.text) or roles.meaning(token, tuple(rule.temporaries))

    def after_step(token: Token) -> Expr:
        return rule.after(roles.after_step(token).value)

    formula = elaborate(tree, replace(roles.scope(current), after_step=after_step, in_rule=False))
    if formula.kind is not Kind.SCALAR:
        advice = "sum(...)" if formula.kind is Kind.VECTOR else "logdet(...) or trace(...)"
        raise tree.token.error(
            f"a formula is a scalar, and this is a {formula.kind.value}. Wrap it in {advice}."
        )
    return formula


def _run(steps: list[Statement], roles: Roles) -> tuple[dict[str, Expr], list[tuple[str, Expr]]]:
    """Each assigned name's last value in terms of the old state, and the steps as written."""
    values = {variable: name(variable, kind) for variable, kind in roles.state.items()}
    rates: dict[str, Expr] = {}
    written = []

    def value_of(token: Token) -> Expr:
        return values.get(token.text) or roles.meaning(token)

    def name_of(token: Token) -> Expr:
        value = value_of(token)
        is_named = token.text in values and value.kind is not Kind.MATRIX
        return name(token.text, value.kind) if is_named else value

    for step in steps:
        assert step.value is not None
        target = step.target.text
        value = elaborate(step.value, roles.scope(value_of))
        written.append((target, elaborate(step.value, roles.scope(name_of))))
        if target in roles.state:
            if roles.flow and (step.kind == "assign" or target in rates):
                raise step.target.error(
                    f"a flow gives '{target}' one rate: write d{target}/dt once."
                )
            value = _fit(value, roles.state[target], step.target)
        (rates if step.kind == "rate" else values)[target] = value
        if sum(1 for _ in nodes(*values.values(), *rates.values())) > MAX_OPERATIONS:
            raise step.target.error(f"a rule may have {MAX_OPERATIONS} operations.")
    if roles.flow:
        for variable, kind in roles.state.items():
            values[variable] = rates.get(variable, ZERO if kind is Kind.SCALAR else as_vector(ZERO))
    return values, written


def _fit(value: Expr, kind: Kind, target: Token) -> Expr:
    if value.kind is Kind.MATRIX:
        raise target.error(f"'{target.text}' is not a matrix. Apply the matrix, as in P @ g.")
    if kind is Kind.SCALAR and value.kind is Kind.VECTOR:
        raise target.error(f"'{target.text}' is a scalar. Reduce the vector by sum, dot or norm.")
    return value if kind is Kind.SCALAR else as_vector(value)


def _explicit_next_values(updates: dict[str, Expr]) -> dict[Expr, Expr]:
    """Replacements for each `next(x)` that need not be solved for, being on no cycle."""
    unknowns = {next_value(variable, update.kind): update for variable, update in updates.items()}
    solved: dict[Expr, Expr] = {}
    for unknown, update in unknowns.items():
        value = substitute(update, solved)
        if unknown not in nodes(value):
            solved = {old: substitute(new, {unknown: value}) for old, new in solved.items()}
            solved[unknown] = value
    return solved


def _assumptions(tree: Tree, roles: Roles) -> Iterator[Expr]:
    if tree.op == "and":
        for part in tree.args:
            yield from _assumptions(part, roles)
        return
    if tree.op == "==":
        raise tree.token.error("an assumption cannot be an equation. Assign the value instead.")
    if tree.op not in ("<", "<=", ">", ">=", "!="):
        raise tree.token.error("an assumption is an inequality, such as assume 0 < mu < 1.")

    def refuse_next(token: Token) -> Expr:
        raise token.error("an assumption is about the state before the step. Remove next(...).")

    comparison = elaborate(tree, replace(roles.scope(roles.meaning), after_step=refuse_next))
    if contains(comparison, *OF_OBJECTIVE):
        raise tree.token.error("an assumption cannot restrict the objective or its derivatives.")
    if set(names_in(comparison)) & set(roles.noises):
        raise tree.token.error("an assumption cannot restrict a noise, which is Gaussian.")
    yield comparison


def _weights(statements: list[Statement], state: Mapping[str, Kind]) -> str | None:
    vectors = [variable for variable, kind in state.items() if kind is Kind.VECTOR]
    declared = [s.target for s in statements if s.kind == "weights"]
    for token in declared:
        if token.text not in vectors or token.text != declared[0].text:
            raise token.error(f"the weights are one state vector: one of {', '.join(vectors)}.")
    if declared:
        return declared[0].text
    return "h" if "h" in vectors else vectors[0] if len(vectors) == 1 else None
