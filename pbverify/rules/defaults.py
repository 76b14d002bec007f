"""A rule made ready to run, with something definite for each matrix, vector and function."""

from collections.abc import Mapping
from dataclasses import replace

from pbverify.errors import InputError
from pbverify.rules.parse import parse_rule
from pbverify.rules.rule import Rule
from pbverify.rules.syntax import parse_statements


def concrete(rule: Rule, given: Mapping[str, object]) -> Rule:
    """The rule with the defaults of those that `given` leaves out, and those that it gives as text.

    Such text is a value, as in "I", or a whole definition, as in "F(m) = tanh(m)". It is added to
    the rule's own text, which therefore parses to the rule that is returned.
    """
    lines = []
    for name in (*rule.matrices, *rule.vectors, *rule.functions):
        value = given.get(name, rule.stand_ins.get(name))
        if isinstance(value, str):
            is_whole = name in rule.functions or name not in given
            lines.append(f"define {value if is_whole else f'{name} = {value}'}")
            statements = parse_statements(lines[-1], paper=bool(rule.plain))
            if [statement.target.text for statement in statements] != [name]:
                raise InputError(f"the text given for {name} must define it and nothing else.")
    if not lines:
        return rule
    return replace(parse_rule("\n".join([rule.text, *lines])), origin=rule.origin)
