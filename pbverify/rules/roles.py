"""What each name in a rule is: state, a temporary, a hyperparameter or a declared constant."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from pbverify.errors import InputError, did_you_mean
from pbverify.rules.elaborate import FUNCTIONS, SIGNATURES, Scope
from pbverify.rules.expr import DIMENSION, IDENTITY, PI, Expr, Kind, name, next_value
from pbverify.rules.rule import Rule
from pbverify.rules.syntax import CONSTANTS, KEYWORDS, Statement, Tree
from pbverify.rules.tokens import Token

MAX_STATE_VARIABLES = 16

RESERVED = {"d": "the dimension", "I": "the identity", "k": "the step number", "inf": "infinity"}
_BRING_PI = ("sin", "cos", "tan", "asin", "arcsin", "atan", "arctan", "erf")


@dataclass(frozen=True)
class Roles:
    state: Mapping[str, Kind]
    hyperparameters: tuple[str, ...]
    matrices: tuple[str, ...]
    vectors: tuple[str, ...]
    noises: tuple[str, ...]
    functions: Mapping[str, int]
    potentials: tuple[str, ...]
    flow: bool

    @classmethod
    def of(cls, rule: Rule) -> "Roles":
        return cls(**{role: getattr(rule, role) for role in cls.__dataclass_fields__})

    def scope(self, current: Callable[[Token], Expr]) -> Scope:
        """The scope of a rule's statement."""
        return Scope(current, self.after_step, True, self.functions, self.potentials)

    def meaning(self, token: Token, temporaries: tuple[str, ...] = ()) -> Expr:
        """What a name that is not a temporary stands for before the step."""
        text = token.text
        kinds = {
            **self.state,
            **dict.fromkeys(self.hyperparameters, Kind.SCALAR),
            **dict.fromkeys(self.matrices, Kind.MATRIX),
            **dict.fromkeys((*self.vectors, *self.noises), Kind.VECTOR),
        }
        if text in kinds or text == ("t" if self.flow else "k"):
            return name(text, kinds.get(text, Kind.SCALAR))
        if text in self.functions or text in self.potentials or text in SIGNATURES:
            raise token.error(f"'{text}' is a function: write {text}({SIGNATURES.get(text, 'x')}).")
        if constant := {"d": DIMENSION, "I": IDENTITY, "pi": PI}.get(text):
            return constant
        if text == "k":
            raise token.error("a flow has no step number. Write t for its time.")
        if text == "inf":
            raise token.error("infinity stands only as the whole formula -inf, for det J = 0.")
        known = [*kinds, *temporaries]
        advice = {"H": " Write hess(x) for a Hessian.", "e": " Write exp(x) for e^x."}
        raise token.error(
            f"'{text}' is not one of the names that can stand here: {', '.join(known)}."
            + (advice.get(text) or did_you_mean(text, known))
        )

    def after_step(self, token: Token) -> Expr:
        if self.flow:
            raise token.error("a flow has no next step. Use the state itself.")
        if token.text not in self.state:
            raise token.error(f"next takes a state variable: one of {', '.join(self.state)}.")
        return next_value(token.text, self.state[token.text])


def names_read(tree: Tree | None) -> Iterator[Token]:
    return (part.token for part in (tree.walk() if tree else ()) if part.op == "name")


def assign_roles(statements: list[Statement], steps: list[Statement]) -> Roles:
    flow = any(step.kind == "rate" for step in steps)
    calls = [part for s in statements if s.value for part in s.value.walk() if part.op == "call"]
    reserved = {**RESERVED, **dict.fromkeys(FUNCTIONS, "a function")}
    if flow:
        reserved["t"] = "the flow's time"
    if any(call.token.text in _BRING_PI for call in calls):
        reserved["pi"] = "the constant 3.14..."
    for statement in statements:
        text = statement.target.text
        is_taken = text in SIGNATURES and statement.kind in ("function", "potential")
        if statement.kind != "assume" and (text in reserved or is_taken):
            raise statement.target.error(
                f"'{text}' is reserved for {reserved.get(text, 'a function')}. Use another name."
            )
    declared = {
        kind: {s.target.text: s.target for s in statements if s.kind == kind} for kind in KEYWORDS
    }
    assigned: dict[str, Token] = {}
    read_first: dict[str, Token] = {}
    for step in steps:
        for token in names_read(step.value):
            if token.text not in assigned:
                read_first.setdefault(token.text, token)
        assigned.setdefault(step.target.text, step.target)
    _check_constants(declared, assigned, flow)
    state = _state(steps, declared, assigned, read_first)

    constants = {text for kind in CONSTANTS for text in declared[kind]}
    for statement in statements:
        tokens = list(names_read(statement.value))
        # As in assume eta*L < 1. A new name on its own is a misspelling.
        is_anchored = any(token.text in read_first or token.text in state for token in tokens)
        if statement.kind == "define" or (statement.kind == "assume" and is_anchored):
            bound = {parameter.text for parameter in statement.parameters}
            read_first |= {token.text: token for token in tokens if token.text not in bound}
    taken = {*state, *assigned, *reserved, *constants}
    hyperparameters = tuple(text for text in read_first if text not in taken)
    for text, token in declared["real"].items():
        if text not in hyperparameters:
            raise token.error(
                f"'{text}' is not a hyperparameter of this rule."
                + did_you_mean(text, hyperparameters)
            )
    counts = {call.token.text: len(call.args) for call in reversed(calls)}
    return Roles(
        state=state,
        hyperparameters=hyperparameters,
        matrices=tuple(declared["matrix"]),
        vectors=tuple(declared["vector"]),
        noises=tuple(declared["noise"]),
        functions={function: counts.get(function, 1) for function in declared["function"]},
        potentials=tuple(declared["potential"]),
        flow=flow,
    )


def _check_constants(
    declared: dict[str, dict[str, Token]], assigned: dict[str, Token], flow: bool
) -> None:
    seen: dict[str, str] = {}
    for kind in CONSTANTS:
        for text, token in declared[kind].items():
            if text in assigned or text in declared["state"] or text in declared["scalar"]:
                raise token.error(f"'{text}' is a {kind}, so it cannot be state or be assigned.")
            if seen.setdefault(text, kind) != kind:
                raise token.error(f"'{text}' cannot be both a {seen[text]} and a {kind}.")
            if kind == "noise" and flow:
                raise token.error("noise is drawn at each step, so a flow has none. Write a step.")


def _state(
    steps: list[Statement],
    declared: dict[str, dict[str, Token]],
    assigned: dict[str, Token],
    read_first: dict[str, Token],
) -> dict[str, Kind]:
    rates = [step.target.text for step in steps if step.kind == "rate"]
    inferred = rates or [text for text in assigned if text in read_first]
    variables = [*(declared["state"] or inferred), *declared["scalar"]]
    for text in assigned:
        if text not in variables and (text in read_first or text in rates):
            remedy = f"give it a rate d{text}/dt" if rates and text not in rates else "declare it"
            raise read_first.get(text, assigned[text]).error(
                f"'{text}' carries a value from one step to the next but is not state: "
                f"{remedy}, or assign it before it is read."
            )
    state = {v: Kind.SCALAR if v in declared["scalar"] else Kind.VECTOR for v in variables}
    if Kind.VECTOR not in state.values():
        raise steps[-1].target.error(
            "the rule has no state vector. State is read and then assigned under the same name, "
            "as h is in h = h - eta*grad(h), or has time indices, as in h_{t+1} = h_t - ..."
        )
    if len(state) > MAX_STATE_VARIABLES:
        raise InputError(f"a rule may have {MAX_STATE_VARIABLES} state variables.")
    return state
