"""`default` and `define`: values for a rule's hyperparameters and declared constants."""

from dataclasses import replace
from fractions import Fraction

from pbverify.errors import did_you_mean
from pbverify.rules.constants import constant
from pbverify.rules.elaborate import elaborate, matrix_product
from pbverify.rules.expr import (
    IDENTITY,
    OF_OBJECTIVE,
    UNKNOWNS,
    Expr,
    Kind,
    as_vector,
    contains,
    fold,
    name,
    names_in,
    substitute,
    with_args,
)
from pbverify.rules.roles import Roles, names_read
from pbverify.rules.rule import Rule
from pbverify.rules.syntax import Statement
from pbverify.rules.tokens import Token


def with_definitions(rule: Rule, statements: list[Statement]) -> Rule:
    """The rule with its defaults noted, and each definition in the place of what it defines."""
    numbers, stand_ins = {}, {}
    seen = set()
    for statement in statements:
        target = statement.target
        if (statement.kind, target.text) in seen:
            raise target.error(f"'{target.text}' is given two values. Keep one.")
        seen.add((statement.kind, target.text))
        if statement.kind == "default" and target.text in rule.hyperparameters:
            numbers[target.text] = _number(statement, rule)
        elif statement.kind == "default":
            _body(statement, rule)
            stand_ins[target.text] = statement.text
    rule = replace(rule, defaults=numbers, stand_ins=stand_ins)
    for statement in statements:
        if statement.kind == "define":
            rule = _defined(rule, statement)
    return rule


def _number(statement: Statement, rule: Rule) -> float:
    assert statement.value is not None
    target, roles = statement.target, Roles.of(rule)
    is_plain = not statement.parameters and not any(names_read(statement.value))
    value = constant(elaborate(statement.value, roles.scope(roles.meaning))) if is_plain else None
    if value is None or not (value == 0 or Fraction(1, 10**300) < abs(value) < 10**300):
        raise target.error(f"the default of {target.text} must be a number, such as 0.9 or 1/3.")
    if value <= 0 and target.text not in rule.real:
        raise target.error(
            f"a hyperparameter is positive. To allow this default, declare 'real {target.text}'."
        )
    return float(value)


def _parameter(position: int) -> Expr:
    return name(f"#{position}", Kind.VECTOR)


def _body(statement: Statement, rule: Rule) -> Expr:
    """The value that the statement gives, in terms of `_parameter`s if it is a function's."""
    assert statement.value is not None
    target, roles = statement.target, Roles.of(rule)
    known = [*rule.matrices, *rule.vectors, *rule.functions]
    if target.text not in known:
        known += rule.hyperparameters * (statement.kind == "default")
        raise target.error(
            f"'{target.text}' is not one of the names that '{statement.kind}' can give a value: "
            f"{', '.join(known) or 'there are none'}.{did_you_mean(target.text, known)}"
        )
    count = rule.functions.get(target.text, 0)
    bound = {token.text: _parameter(i) for i, token in enumerate(statement.parameters)}
    if not len(bound) == len(statement.parameters) == count:
        brackets = f"({', '.join(f'x{i + 1}' for i in range(count))})" * bool(count)
        raise target.error(f"write {statement.kind} {target.text}{brackets} = ...")

    def current(token: Token) -> Expr:
        return bound.get(token.text) or roles.meaning(token)

    body = elaborate(statement.value, roles.scope(current))
    others = {*rule.state, *rule.matrices, *rule.vectors, *rule.noises}
    if contains(body, "next", *OF_OBJECTIVE, *UNKNOWNS) or others & set(names_in(body)):
        raise target.error(f"the value of {target.text} can use only its arguments and scalars.")
    if target.text not in rule.matrices and body.kind is not Kind.MATRIX:
        return as_vector(body)
    if target.text in rule.matrices and body is IDENTITY:
        return body
    raise target.error(
        "the only matrix that text can give is I, and only for a declared matrix. "
        "Give any other as an array."
    )


def _defined(rule: Rule, statement: Statement) -> Rule:
    target, body = statement.target.text, _body(statement, rule)

    def change(part: Expr, args: list[Expr]) -> Expr:
        if part.op in ("name", "function") and part.value == target:
            return substitute(body, {_parameter(i): arg for i, arg in enumerate(args)})
        if part.op == "inv" and args[0] is IDENTITY:
            return IDENTITY
        if part.op == "@" and args[0] is IDENTITY:
            return matrix_product(*args)
        return with_args(part, args)

    return replace(
        rule,
        updates={v: fold(value, change) for v, value in rule.updates.items()},
        temporaries={v: fold(value, change) for v, value in rule.temporaries.items()},
        statements=tuple((v, fold(value, change)) for v, value in rule.statements),
        assumptions=tuple(fold(value, change) for value in rule.assumptions),
        matrices=tuple(m for m in rule.matrices if m != target),
        vectors=tuple(v for v in rule.vectors if v != target),
        functions={f: count for f, count in rule.functions.items() if f != target},
        stand_ins={v: text for v, text in rule.stand_ins.items() if v != target},
    )
