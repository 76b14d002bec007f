"""Warnings for a rule that is valid as it stands, but probably not what its writer meant."""

import re
from collections.abc import Iterator
from itertools import combinations

from pbverify.rules.domain import requirements
from pbverify.rules.expr import (
    COMPARISONS,
    DIMENSION,
    OF_OBJECTIVE,
    ONE,
    UNKNOWNS,
    Expr,
    Kind,
    name,
    names_in,
    node,
    nodes,
)
from pbverify.rules.faces import clashes, symbols_in
from pbverify.rules.names import GREEK
from pbverify.rules.paper import SUPERSCRIPT
from pbverify.rules.rule import Rule
from pbverify.rules.syntax import Statement
from pbverify.rules.tokens import Token

_EARLIER = "prev|previous|old|last|lag|[tkn]m1|[tkn]_?minus_?1"
_LATER = "new|next|plus|[tkn]p1|[tkn]_?plus_?1|[tkn]1"
_FIXED = "0|star|init|start|ref|target|anchor|opt|bar|hat|tilde|avg|mean"
_GRADIENT = r"g(_?\w)?|(grad|nabla)(ient|s|[A-Zf]|_\w+)?|d[fCJL]|d_?loss"
_NOISE = r"(xi|zeta|noise|randn?|z|Z|N|d?W|dB|eps|epsilon)(_?[tkn])?"
_VECTORS = r"([hmsuvwxyzpq]|theta|momentum|velocity|buf|buffer|update)(_?[tkn]|_?hat)?"
_COUNTERS = ("t", "iter", "iteration", "epoch", "timestep")
_SCALARS = (*_COUNTERS, "n", "i", "step", "count", "eta", "lr", "alpha", "beta", "gamma", "lam")
_MATRICES = ("A", "B", "G", "H", "P", "Sigma")
_SYNONYMS = {"epsilon": "eps", "lambda": "lam", "lamda": "lam", "lmbda": "lam"}


def misreadings(rule: Rule, statements: list[Statement]) -> tuple[str, ...]:
    declared = {s.target.text for s in statements if s.kind in ("real", "default", "state")}
    found = [
        *(_of_hyperparameter(rule, text) for text in rule.hyperparameters if text not in declared),
        *(_of_state(rule, variable) for variable in rule.state if variable not in declared),
        *_of_whole_rule(rule, statements),
        *_of_reserved_names(rule),
        *_of_signs(rule, statements),
        *_of_letters(rule, statements),
    ]
    return tuple(dict.fromkeys(filter(None, found)))


def symbols_of(statements: list[Statement]) -> Iterator[Token]:
    """The names in the equations. A declaration may leave out a name's font."""
    for statement in statements:
        if statement.kind in ("assign", "rate") and statement.value:
            yield statement.target
            yield from symbols_in(statement.value)


def _of_letters(rule: Rule, statements: list[Statement]) -> Iterator[str]:
    tokens = list(symbols_of(statements))
    for clash in clashes(tokens):
        yield f"{clash} were read as one letter. If not, rename one."
    for token in tokens if not rule.plain else ():
        if raised := re.match(
            rf"\w+?(?![⁰¹²³⁴-⁹])(?=\w){SUPERSCRIPT}", token.source[token.offset :]
        ):
            yield f"{raised[0]} was read as the one name {token.text}. For a power, write ^."


def _vectors(rule: Rule) -> list[str]:
    temporaries = [text for text, value in rule.temporaries.items() if value.kind is Kind.VECTOR]
    return [*(v for v, kind in rule.state.items() if kind is Kind.VECTOR), *temporaries]


def _ignores_objective(rule: Rule) -> bool:
    return not any(p.op in (*OF_OBJECTIVE, *UNKNOWNS) for p in nodes(*rule.updates.values()))


def _stem(text: str, affixes: str, known: list[str]) -> str | None:
    """x, if `text` is a known x with one of the affixes, as x_prev and prev_x are."""
    for x in known:
        for rest in (text.removeprefix(x), text.removesuffix(x)):
            if rest != text and re.fullmatch(affixes, rest.strip("_")):
                return x
    return None


def _letters(text: str) -> str:
    """A name without its subscript or number."""
    return re.split("[_0-9]", text)[0]


def _factors(expr: Expr) -> Iterator[Expr]:
    """The factors of a product, with the base for a power, and without its divisors."""
    seen, stack = set(), [expr]
    while stack:
        if (part := stack.pop()) not in seen:
            seen.add(part)
            stack += part.args[: {"*": 2, "/": 1, "^": 1, "neg": 1}.get(part.op, 0)]
            yield part


def _stands_for_vector(rule: Rule, text: str) -> bool:
    """Whether it is a factor of a scalar term that is added to a vector, as g is in h - eta*g."""
    sums = (p for p in nodes(*rule.updates.values()) if p.op in "+-" and p.kind is Kind.VECTOR)
    terms = (arg for part in sums for arg in part.args if arg.kind is Kind.SCALAR)
    return any(factor.value == text for term in terms for factor in _factors(term))


def _of_hyperparameter(rule: Rule, text: str) -> str | None:
    parts, vectors = list(nodes(*rule.updates.values())), _vectors(rule)
    read = f"'{text}' is never assigned, so it was read as a hyperparameter: one positive number."
    weights = rule.weights or next(iter(rule.state))
    is_added = _stands_for_vector(rule, text)
    powers = [part.args for part in parts if part.op == "^"]
    if x := _stem(text, _EARLIER, vectors):
        return (
            f"{read} For the previous value of {x}, write the lag with time indices, as in "
            f"{x}_{{t+1}} = {x}_t + beta*({x}_t - {x}_{{t-1}}), or assign {text} the old {x}."
        )
    if x := _stem(text, _LATER, list(rule.state)):
        return f"{read} For {x} after the step, write next({x})."
    if x := _stem(text, "[tkn]", vectors):
        return f"{read} An index counts as time only if the text has one in braces, as {x}_{{t+1}}."
    if later := next((t for t in rule.temporaries if _stem(t, _LATER, [text])), None):
        return f"{read} To keep {later} for the next step, end with {text} = {later}."
    if (is_added or _ignores_objective(rule)) and re.fullmatch(_GRADIENT, text):
        return f"{read} For the gradient, begin with {text} = grad({weights})."
    if is_added and _stem(text, _FIXED, vectors):
        return f"{read} For a constant vector, declare 'vector {text}'."
    is_fixed_offset = _is_offset(parts, text) and text not in rule.indexed.values()
    if is_added and re.fullmatch(_NOISE, text) and not is_fixed_offset:
        return f"{read} For a Gaussian vector drawn at each step, declare 'noise {text}'."
    if is_added and re.fullmatch(_VECTORS, text):
        return f"{read} For state, give it an update; for a constant, declare 'vector {text}'."
    kin = [x for x in vectors if _letters(x) == _letters(text)]
    if is_added and kin and not text.endswith(("max", "min", "eps")):
        return (
            f"{read} For an earlier value of {kin[0]}, write the lag with time indices, as in "
            f"x_{{t-1}}; for a constant, declare 'vector {text}'."
        )
    if text == "T" and any(x.kind is Kind.VECTOR and power.value == text for x, power in powers):
        return f"{read} For a transpose, write dot(a, b) or outer(a, b)."
    if text in ("e", "E") and any(base.value == text for base, _ in powers):
        return f"{read} For the exponential function, write exp(x)."
    if text == "pi":
        return f"{read} It is 3.14... only in a rule that calls a function such as sin or cos."
    # The t of a bias correction, 1 - beta^t, is commonly left as a number: formulas hold for each.
    is_counter = text in _COUNTERS and not any(power.value == text for _, power in powers)
    if is_counter or (text in ("n", "i", "step", "count") and name(text) + ONE in parts):
        return f"{read} The step number is k, from 0; write k + 1 to count from 1."
    products = (part.args for part in parts if part.op == "*" and part.args[1].kind is Kind.VECTOR)
    is_matrix = text in _MATRICES or (text.isupper() and name(text) ** -ONE in parts)
    if is_matrix and any(text in (f.value for f in _factors(a)) for a, _ in products):
        return f"{read} For a matrix, declare 'matrix {text}' and apply it as {text} @ x."
    scalars = "|".join([*GREEK, *rule.hyperparameters])
    for x in vectors if is_added and text not in GREEK else ():
        front = text.removesuffix(x)
        if front != text and re.fullmatch(f"({scalars}){{1,3}}|[A-Za-z]", front):
            return f"{read} For a product, write its signs, as in {front}*{x}."
    return None


def _is_offset(parts: list[Expr], text: str) -> bool:
    """Whether it is a small constant that is added as it is, as in sqrt(s) + eps."""
    sums = (part for part in parts if part.op in "+-")
    return text.startswith("eps") and any(a.value == text for part in sums for a in part.args)


def holds_a_number(rule: Rule, variable: str) -> bool:
    """Whether a state vector counts steps or gathers norms, so that all its entries move alike."""
    update, own = rule.updates[variable], rule.before(variable)
    if update.kind is Kind.SCALAR or rule.flow or variable == rule.weights or len(rule.state) == 1:
        return False
    parts = list(nodes(update))
    outer = {update}  # the vectors that reach the update without a sum in between
    for part in reversed(parts):
        if part in outer:
            outer.update(arg for arg in part.args if arg.kind is Kind.VECTOR)
    if any(p is not own and (not p.args or p.op in ("grad", "@", *UNKNOWNS)) for p in outer):
        return False
    added = [a for p in outer if p.op in ("+", "-", "min", "max", "fill") for a in p.args]
    gathered = set(names_in(*(arg for arg in added if arg not in outer)))
    return (
        variable in _SCALARS
        or update is own + ONE
        or bool(gathered & (set(rule.state) - {variable}))
    )


def _of_state(rule: Rule, variable: str) -> str | None:
    update = rule.updates[variable]
    read = f"'{variable}' is read before it is assigned, so it was taken for a vector of state."
    if holds_a_number(rule, variable):
        return (
            f"{read} For one number, declare 'scalar {variable}'; for a schedule, write it in "
            "terms of the step number k."
        )
    if update.op in COMPARISONS:
        return f"The whole update of '{variable}' is a comparison, so each entry becomes 1 or 0."
    is_meant = rule.flow or variable in rule.indexed.values()
    if update.op == "grad" and not is_meant and re.fullmatch("g|gr?a?d|gradient", variable):
        return f"{read} It holds the previous step's gradient; for this step's, assign it first."
    return None


def _of_whole_rule(rule: Rule, statements: list[Statement]) -> Iterator[str]:
    if _ignores_objective(rule):
        yield "The rule has no gradient, so it ignores the objective. The gradient is grad(x)."
    for a, b in combinations(rule.state, 2):
        if rule.updates[a] is rule.updates[b] and not rule.flow:
            yield (
                f"{a} and {b} are equal after every step, since statements run in order. To keep "
                "an old value, copy it before it is changed, or write the rule with time indices."
            )
    read = {t.token.text for s in statements if s.value for t in s.value.walk() if t.op == "name"}
    for text in rule.temporaries:
        if text not in read and rule.temporaries[text].kind is Kind.VECTOR:
            yield f"'{text}' is assigned but never read, so it has no part in the step."
    constants = set()
    for text, value in rule.statements:
        if text in constants and text in names_in(value):
            yield (
                f"'{text}' is set to a number at every step, so it is not state. "
                "A rule is one step: leave starting values out."
            )
        if value.op == "number" and text not in rule.state:
            constants.add(text)
    spellings: dict[str, str] = {}
    for b in (*rule.hyperparameters, *rule.names):
        if (a := spellings.setdefault(_loosely(b), b)) != b and a in rule.hyperparameters:
            yield f"'{a}' and '{b}' were read as different names. If they are one, spell it once."


def _of_reserved_names(rule: Rule) -> Iterator[str]:
    parts, k = list(nodes(*rule.updates.values())), name("k")
    scales = (p.args[0] for p in parts if p.op == "*" and p.args[1].kind is Kind.VECTOR)
    if ONE - DIMENSION in parts or any(DIMENSION in _factors(scale) for scale in scales):
        yield "'d' was read as the dimension. If it is a hyperparameter, give it another name."
    divisors = (need.args[0] for need in requirements(*rule.updates.values()) if need.op == "!=")
    for factor in (factor for divisor in divisors for factor in _factors(divisor)):
        is_correction = factor.op == "-" and factor.args[0] is ONE and factor.args[1].op == "^"
        if factor in (k, node("sqrt", k)) or (is_correction and factor.args[1].args[1] is k):
            yield "The step number starts from 0, so the first step divides by zero. Add 1 to it."


def _loosely(text: str) -> str:
    plain = re.sub(r"([a-z])\1", r"\1", text) if len(text) > 3 else text
    plain = plain.replace("_", "")
    return _SYNONYMS.get(plain, plain)


def _of_signs(rule: Rule, statements: list[Statement]) -> Iterator[str]:
    """Signs that papers use in two senses."""
    vectors = _vectors(rule)
    trees = [tree for s in statements if s.value for tree in s.value.walk()]
    has_upper_index = re.search(r"\^[{(][tkn] ?\+ ?1[})] *&?=", rule.text)
    for tree in trees:
        written = tree.token.source[tree.token.offset : tree.token.offset + 8]
        of_vectors = all(
            arg.token.text in vectors if arg.op == "name" else arg.token.text == "grad"
            for arg in tree.args
        )
        if tree.op == "*" and of_vectors and written.startswith(("·", "⋅", r"\cdot")):
            yield "A dot between vectors was read entry by entry. For a number, write dot(a, b)."
        if tree.token.text == "abs" and of_vectors and not written.startswith("abs"):
            yield "|x| of a vector was read entry by entry. For its length, write norm(x)."
        if tree.op == "^" and tree.args[1].token.text in ("t", "k", "n") and has_upper_index:
            power = "^".join(arg.token.text for arg in tree.args)
            yield f"{power} was read as a power. An index on a hyperparameter goes below it."
        is_bold = tree.op == "name" and written.startswith((r"\mathbf", r"\bolds", r"\bm", r"\vec"))
        is_entrywise = tree.op == "*" and written.startswith(("⊙", r"\odot"))
        for side in [tree] * is_bold + list(tree.args) * is_entrywise:
            names = [p.token.text for p in side.walk() if p.op in ("name", "call")]
            if names and set(names) <= set(rule.hyperparameters):
                yield (
                    f"'{names[-1]}' is written like a vector or a matrix, but was read as one "
                    "number. Give it an equation, or declare it with 'vector' or 'matrix'."
                )
        inner = (part.token.text for arg in tree.args for part in arg.walk())
        if tree.op == "call" and re.match(r"(∇|\\nabla) ?_", written) and "grad" in inner:
            yield (
                "A gradient was taken at the point in its brackets, with no chain rule through "
                "that point. For the chain rule, write it out with hess(x) @ v."
            )
        is_timed = tree.op == "name" and re.fullmatch(r".+_[tkn]|.+[tk]", tree.token.text)
        rest = tree.token.source[tree.token.offset :][:80]
        if is_timed and tree.token.text in vectors and (lag := re.match(r"\w+([-−+])1\b", rest)):
            yield (
                f"{lag[0]} was read as {tree.token.text} {lag[1]} 1. A time index goes in braces, "
                "as in x_{t-1}."
            )
    objectives = sorted({tree.token.of for tree in trees} - {"", *rule.potentials})
    if len(objectives) > 1:
        yield (
            f"{' and '.join(objectives)} were read as the one objective. "
            f"For another function, declare 'potential {objectives[0]}'."
        )
