"""Random rules, wrong formulas for them, and other spellings of them."""

import re
from fractions import Fraction

from pbverify.rules.expr import (
    DIMENSION,
    ONE,
    TWO,
    Kind,
    fold,
    node,
    nodes,
    number,
    substitute,
    with_args,
)
from pbverify.rules.printing import show

_ELEMENTWISE = ("sin", "cos", "sinh", "asinh", "atan", "erf", "sigmoid", "softplus")
# A declaration, vector terms in {x} and {y}, and scalars in the clock {k}.
_OPEN = [
    ("function F", ["F({x})"], []),
    ("function F", ["F({x}, {y})"], []),
    ("potential K", ["grad(K, {x})", "grad(K, {x})", "tanh(K({y}))*{x}"], []),
    ("vector x0", ["({x} - x0)", "x0*{x}", "where(x0 > 0, {x}, {y})"], []),
    ("noise z", ["({x} + sqrt(eta)*z)", "grad({x} + a*z)"], []),
    ("", ["objective({y})*{x}", "{x}/(1 + objective(h)^2)"], []),
    ("", ["(hess(h) @ {y})", "(hess({y}) @ ({x}))", "(inv(hess(h) + 3*I) @ ({x}))"], []),
    ("", [*(op + "({x})" for op in _ELEMENTWISE), "log1p(({x})^2)"], []),
    ("", [], ["eta*(2 + cos(pi*{k}/7))", "eta/(1 + floor({k}/3))", "(1 + {k} % 3)/4"]),
]


def random_rule(random):
    """A rule's text: statements of the kinds that optimisers have, around random terms."""
    pick = random.choice
    vectors = pick([["h"], ["h"], ["h", "v"], ["h", "v"], ["h", "v", "w"]])
    form = pick(["explicit"] * 8 + ["implicit", "flow"])
    has_scalar, has_squares, has_matrix = (random.random() < p for p in (0.15, 0.2, 0.1))
    clock = "t" if form == "flow" else "k"
    # Half the rules draw on one part of the open vocabulary, in about a third of their terms.
    declaration, terms, scalars = pick([("", [], [])] * len(_OPEN) + _OPEN)
    declaration = declaration.replace("noise", "vector") if form == "flow" else declaration

    def scalar():
        plain = ["eta", "mu", "a", "eta/2", "0.3", "(1 - mu)", "eta*a", "exp(-eta*a)"]
        plain += [text.format(k=clock) for text in scalars]
        return pick([*plain, *plain, f"eta/({clock} + 2)", *(["tanh(xi)"] * 3 * has_scalar)])

    def vector(depth):
        if depth == 0:
            return pick([*vectors, "grad(h)"])
        x = vector(depth - 1)
        if terms and random.random() < 0.4:
            return pick(terms).format(x=x, y=pick(vectors))
        return pick(
            [
                *[x, f"grad({x})", f"grad(h + {scalar()}*{x})", "grad(h)"] * 3,
                f"({x} + {scalar()}*{vector(depth - 1)})",
                f"tanh({x})",
                f"{x}/sqrt(1 + {x}^2)",
                f"{x}*{pick(vectors)}",
                f"{x}/(1 + norm({x}))",
                f"{x}/(1 + abs({x})^a)",
                f"clip({x}, -a, a)",
                f"where({x} > 0, {x}, {x}/2)",
                f"where({x} > 0, log(1 + {x}), {x})",
                f"where(norm({x}) > a, a*{x}/norm({x}), {x})",
                f"sign({x})",
                f"({x} - sum({x})/(2*d))",
                *[f"{x}/(sqrt(s) + a)"] * 8 * has_squares,
                *[f"(P @ {x})"] * 8 * has_matrix,
            ]
        )

    changes = [(v, f"{scalar()}*{vector(pick([0, 1, 1, 2]))}") for v in reversed(vectors)]
    changes += [(pick(vectors), f"{scalar()}*{vector(1)}")] * (form != "flow" and pick([0, 0, 1]))
    if form == "implicit":
        changes[-1] = (changes[-1][0], "eta/4*grad((next(h) + h)/2)")
    changes += [("xi", f"eta*dot({pick(vectors)}, {vector(0)})")] * has_scalar
    random.shuffle(changes)
    if form == "flow":
        lines = [f"d{v}/dt = -{change}" for v, change in changes]
        lines += ["ds/dt = grad(h)^2 - a*s"] * has_squares
    else:
        lines = ["s = mu*s + grad(h)^2"] * has_squares
        lines += [f"{v} = {pick(['', '', 'mu*'])}{v} - {change}" for v, change in changes]
    declared = [f"state {', '.join(vectors + ['s'] * has_squares)}"]
    declared += ["scalar xi"] * has_scalar + ["assume s > 0"] * has_squares
    declared += ["matrix P"] * has_matrix
    is_used = declaration and re.search(rf"\b{declaration.split()[-1]}\b", " ".join(lines))
    return "\n".join([*declared, *[declaration] * bool(is_used), *lines])


def mutate(formula, rule, random):
    """The formula with one slip in it. Now and then the slip changes nothing."""
    options = [-formula, formula + number(Fraction(1, 10**25)), formula + (DIMENSION - ONE)]
    for part in nodes(formula):
        changed = []
        if part.op in ("+", "-"):
            changed.append(node("-" if part.op == "+" else "+", *part.args))
        if part.op == "@" and part.kind is Kind.MATRIX:
            changed.append(part.args[1] @ part.args[0])
        if part.op == "hess":
            changed += [node("hess", rule.before("h")), node("hess", part.args[0] / TWO)]
        if part.op == "jac":
            changed.append(node("transpose", part))
        if part.op == "name" and part.kind is Kind.SCALAR:
            changed += [ONE, TWO * part]
        options += [substitute(formula, {part: new}) for new in changed if new is not part]
    return random.choice(options)


def respell(rule, random):
    """The same rule as simultaneous updates, with its arithmetic rearranged."""

    def rearranged(old, args):
        if not args:
            return old
        if random.random() < 0.5 and old.op in ("+", "*"):
            return node(old.op, *reversed(args))
        if random.random() < 0.5 and old.op == "-":
            return -args[1] + args[0]
        if random.random() < 0.5 and old.op == "/":
            return ONE / args[1] * args[0]
        return with_args(old, args)

    variables = random.sample(list(rule.state), len(rule.state))
    new = {v: show(fold(rule.updates[v], rearranged)) for v in variables}
    declared = [line for line in rule.text.split("\n") if "=" not in line]
    if rule.flow:
        return "\n".join([*declared, *(f"d{v}/dt = {new[v]}" for v in variables)])
    held = [f"new_{v} = {new[v]}" for v in variables]
    return "\n".join([*declared, *held, *(f"{v} = new_{v}" for v in variables)])
