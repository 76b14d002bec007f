"""Tokens to syntax trees. Nothing here knows what a name means, and nothing is executed."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TypeVar

from pbverify.errors import InputError
from pbverify.rules.expr import COMPARISONS
from pbverify.rules.headers import END_OF_LOOP, EQUALS, LOOP, LOST
from pbverify.rules.juxtaposition import APPLIED, JUXTAPOSED, made_explicit
from pbverify.rules.paper import FRACTION, TRANSPOSED, Style, asides, looks_like_paper
from pbverify.rules.tokens import Token, tokenize

T = TypeVar("T")

MAX_NESTING = 60  # of brackets, signs and powers
MAX_DEPTH = 250  # of a tree, which a long sum also deepens
MAX_DIGITS = 400
MAX_EXPONENT = 1000

DECLARATIONS = ("state", "scalar", "real", "weights", "matrix")
CONSTANTS = ("matrix", "vector", "noise", "function", "potential")  # declared, and never assigned
KEYWORDS = tuple(dict.fromkeys(("assume", *DECLARATIONS, *CONSTANTS, "default", "define")))
_AFTER_TARGET = {
    **dict.fromkeys("+-", "A time index goes in braces, as in x_{t+1}."),
    ",": "Assign one name at a time. With time indices, as in x_{t+1}, the order does not matter.",
}


@dataclass(frozen=True)
class Tree:
    """`op` is "number", "name", "call", "neg", "and", "or", "not" or an operator's symbol.

    A name, or the function called, is `token.text`. `a < b < c` is read as `a < b and b < c`.
    A product with no sign is a "*" whose token's text is JUXTAPOSED.
    """

    op: str
    token: Token
    args: tuple["Tree", ...] = ()
    depth: int = 1

    def walk(self) -> Iterator["Tree"]:
        """Every node, in the order of the text."""
        stack = [self]
        while stack:
            yield (tree := stack.pop())
            stack.extend(reversed(tree.args))

    def rewritten(self, change: Callable[["Tree"], "Tree"]) -> "Tree":
        """With `change` applied to every node, inner ones first."""
        args = []
        for arg in self.args:  # a comprehension would double the stack that a deep tree needs
            args.append(arg.rewritten(change))
        return change(replace(self, args=tuple(args)))

    def is_call(self, *functions: str) -> bool:
        return self.op == "call" and self.token.text in functions

    @property
    def number(self) -> Fraction:
        return Fraction(self.token.text)


@dataclass(frozen=True)
class Statement:
    """`kind` is "assign", "rate" (dx/dt), or one of the KEYWORDS, about the name `target`.

    In pseudocode it may also be LOOP or END_OF_LOOP.
    """

    kind: str
    target: Token
    value: Tree | None = None
    parameters: tuple[Token, ...] = ()  # of a function that is given a default or a definition
    text: str = ""  # of a default or a definition, as written after its keyword


def either_way(text: str, read: Callable[[bool], T]) -> T:
    """`read(paper)` as plain notation, and only if that fails, in the looser way of a paper."""
    try:
        return read(False)
    except InputError:
        if not looks_like_paper(text):
            raise
    return read(True)


def parse_expression(text: str, paper: bool | None = None, style: Style = ()) -> Tree:
    if paper is None:
        return either_way(text, lambda paper: parse_expression(text, paper))
    parser = _Parser(text, paper, style)
    source = parser.peek().source
    for line, offset in asides(source) if paper else ():
        if re.search(EQUALS, line):  # here there is no step to judge it by
            raise Token("symbol", "", source, offset).error(LOST)
    parser.skip_ends()
    tree = parser.expression()
    parser.end_statement()
    parser.skip_ends()
    if not parser.finished():
        raise parser.peek().error("expected one expression. To continue a line, end it with '+'.")
    return tree


def parse_statements(text: str, paper: bool) -> list[Statement]:
    parser = _Parser(text, paper)
    statements: list[Statement] = []
    parser.skip_ends()
    while not parser.finished():
        statements.extend(parser.statement())
        if parser.peek().text == "," and parser.peek(1).kind == "name":
            parser.take()
        else:
            parser.end_statement()
        parser.skip_ends()
    return statements


def _tree(op: str, token: Token, *args: Tree) -> Tree:
    depth = 1 + max((arg.depth for arg in args), default=0)
    if depth > MAX_DEPTH:
        raise token.error(f"more than {MAX_DEPTH} operations in a row. Shorten the expression.")
    return Tree(op, token, args, depth)


class _Parser:
    def __init__(self, text: str, paper: bool, style: Style = ()) -> None:
        tokens = tokenize(text, paper, style)
        self.tokens = made_explicit(tokens, KEYWORDS) if paper else tokens
        self.paper = paper
        self.position = 0
        self.nesting = 0

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def take(self) -> Token:
        self.position += 1
        return self.peek(-1)

    def accept(self, *texts: str) -> Token | None:
        return self.take() if self.peek().text in texts else None

    def finished(self) -> bool:
        return self.position >= len(self.tokens) - 1

    def skip_ends(self) -> None:
        while self.peek().kind == "end" and not self.finished():
            self.take()

    def end_statement(self) -> None:
        if self.peek().kind != "end":
            raise self.peek().error(self.complaint())

    def complaint(self) -> str:
        """Why the next token cannot follow a complete expression."""
        token = self.peek()
        if token.text == "if":
            return "write a branch as where(condition, a, b)."
        if token.kind in ("name", "number") or token.text == "(":
            return f"an operator is missing. For a product write {self.peek(-1).text}*{token.text}."
        return {
            ")": "this ')' closes nothing. Remove it, or add a '(' before it.",
            "=": "a statement has one '='. Write '==' to compare, or ';' between statements.",
            ",": "unexpected ','. Write decimals with a point, and ';' between statements.",
        }.get(token.text, f"unexpected '{token.text}'. Start a new statement with ';'.")

    def statement(self) -> list[Statement]:
        first = self.take()
        if first.text in (LOOP, END_OF_LOOP):
            counter = self.bare_name() if self.peek().kind == "name" else None
            return [Statement(first.text, first, counter)]
        if first.kind != "name":
            raise first.error(
                "a statement starts with a name, as in h = h - eta*grad(h). To continue the "
                "line above, end that line with the operator."
            )
        if sign := self.accept("=", "+=", "-=", "*=", "/="):
            value = self.expression()
            if sign.text != "=":
                value = _tree(sign.text[0], sign, Tree("name", first), value)
            return [Statement("assign", first, value)]
        if [self.peek(i).text for i in range(2)] == ["<", "-"] and first.text != "assume":
            self.position += 2
            return [Statement("assign", first, self.expression())]
        if arrow := self.accept("↦"):
            value = self.expression()
            if all(part.token.text != first.text for part in value.walk()):
                raise arrow.error("this arrow could assign either way. Write x = y, or y = x.")
            return [Statement("assign", first, value)]
        if first.text == "assume":
            return [Statement("assume", first, tree) for tree in self.listed(self.expression)]
        if first.text in ("default", "define"):
            return self.listed(lambda: self.definition(first.text))
        if first.text in KEYWORDS:
            return [Statement(first.text, tree.token) for tree in self.listed(self.bare_name)]
        if first.text[0] == "d" and [self.peek(i).text for i in range(3)] == ["/", "dt", "="]:
            self.position += 3
            target = Token("name", first.text[1:], first.source, first.offset)
            if not target.text.isidentifier():
                raise first.error("name the variable that changes, as in dh/dt = -grad(h).")
            return [Statement("rate", target, self.expression())]
        if advice := _AFTER_TARGET.get(self.peek().text):
            raise self.peek().error(f"expected '=' after '{first.text}'. {advice}")
        raise self.peek().error(
            f"expected '=' after '{first.text}'. A statement is an assignment such as "
            f"h = h - eta*grad(h), or starts with one of: {', '.join(KEYWORDS)}."
        )

    def definition(self, kind: str) -> Statement:
        target, parameters = self.bare_name().token, []
        if bracket := self.accept("("):
            parameters = [tree.token for tree in self.listed(self.bare_name)]
            self.close(bracket)
        if not self.accept("="):
            raise self.peek().error(f"expected '=' and a value, as in {kind} mu = 0.9.")
        value = self.expression()
        last = self.peek()
        text = target.source[target.offset : last.offset].strip()
        return Statement(kind, target, value, tuple(parameters), text)

    def listed(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def bare_name(self) -> Tree:
        token = self.take()
        if token.kind != "name":
            raise token.error("expected a name. A declaration lists names, as in state h, v.")
        if self.peek().kind == "name":
            raise self.peek().error("put a comma between the names.")
        return Tree("name", token)

    def expression(self) -> Tree:
        tree = self.conjunction()
        while word := self.accept("or"):
            tree = _tree("or", word, tree, self.conjunction())
        return tree

    def conjunction(self) -> Tree:
        tree = self.comparison()
        while word := self.accept("and"):
            tree = _tree("and", word, tree, self.comparison())
        return tree

    def comparison(self) -> Tree:
        if word := self.accept("not"):
            return _tree("not", word, self.nested(self.comparison))
        left = self.terms()
        chain = None
        while sign := self.accept(*COMPARISONS):
            right = self.terms()
            link = _tree(sign.text, sign, left, right)
            chain = link if chain is None else _tree("and", sign, chain, link)
            left = right
        return chain or left

    def terms(self) -> Tree:
        tree = self.factors()
        while sign := self.accept("+", "-"):
            tree = _tree(sign.text, sign, tree, self.factors())
        return tree

    def factors(self) -> Tree:
        tree = self.juxtaposed()
        while sign := self.accept("*", "/", "@", "%"):
            right = self.juxtaposed() if sign.text in "*@" else self.signed()
            self.refuse_factor(f"a{sign.text}b c", f"a{sign.text}(b*c)", f"(a{sign.text}b)*c")
            tree = _tree(sign.text, sign, tree, right)
        return tree

    def juxtaposed(self) -> Tree:
        if sign := self.accept("+", "-"):
            operand = self.nested(self.juxtaposed)
            return operand if sign.text == "+" else _tree("neg", sign, operand)
        tree = self.signed()
        while sign := self.accept(JUXTAPOSED):
            tree = _tree("*", sign, tree, self.signed())
        return tree

    def refuse_factor(self, written: str, one: str, other: str) -> None:
        if self.peek().text == JUXTAPOSED:
            raise self.peek().error(f"{written} could mean {one} or {other}. Write one of them.")

    def signed(self) -> Tree:
        if sign := self.accept("+", "-"):
            operand = self.nested(self.signed)
            return operand if sign.text == "+" else _tree("neg", sign, operand)
        base = self.atom()
        if sign := self.accept(TRANSPOSED):
            return _tree("call", replace(sign, kind="name", text="transpose"), base)
        if sign := self.accept("^"):
            return _tree("^", sign, base, self.nested(self.signed))
        return base

    def nested(self, inner: Callable[[], Tree]) -> Tree:
        self.nesting += 1
        if self.nesting > MAX_NESTING:
            raise self.peek().error(
                f"nested more than {MAX_NESTING} levels deep. Give the inner parts names."
            )
        tree = inner()
        self.nesting -= 1
        return tree

    def atom(self) -> Tree:
        token = self.take()
        if token.kind == "number":
            exponent = token.text.lower().partition("e")[2]
            if len(token.text) > MAX_DIGITS or abs(int(exponent or 0)) > MAX_EXPONENT:
                raise token.error(
                    f"a number may have {MAX_DIGITS} digits and an exponent up to {MAX_EXPONENT}."
                )
            return Tree("number", token)
        if token.kind == "name" and token.text not in ("and", "or", "not"):
            if self.accept(APPLIED):
                argument = self.nested(self.signed)
                self.refuse_factor(f"{token.text} a b", f"{token.text}(a*b)", f"{token.text}(a)*b")
                return self.call(token, [argument])
            if (bracket := self.accept("(")) is None:
                return Tree("name", token)
            args = self.listed(lambda: self.nested(self.expression))
            self.close(bracket)
            return self.call(token, args)
        if token.text == FRACTION:
            top = self.nested(self.atom)
            self.accept(JUXTAPOSED)
            return _tree("/", replace(token, text="/"), top, self.nested(self.atom))
        if token.text == "(":
            tree = self.nested(self.expression)
            self.close(token)
            return tree
        found = "the end of the statement" if token.kind == "end" else f"'{token.text}'"
        raise token.error(f"expected a number, a name or '(' here, but found {found}.")

    def call(self, function: Token, args: list[Tree]) -> Tree:
        """In a paper, log|det M| is logdet(M), and tr is the trace."""
        is_log_abs = function.text in ("log", "ln") and args[0].is_call("abs")
        if self.paper and is_log_abs and args[0].args[0].is_call("det"):
            return _tree("call", replace(function, text="logdet"), *args[0].args[0].args)
        if self.paper and function.text in ("tr", "Tr"):
            function = replace(function, text="trace")
        return _tree("call", function, *args)

    def close(self, bracket: Token) -> None:
        if self.accept(")"):
            return
        # Lines join inside brackets, so an unclosed one usually trips on a later line.
        if self.peek().kind == "end" or "\n" in bracket.source[bracket.offset : self.peek().offset]:
            raise bracket.error("this '(' is not closed. Add ')', or the operator that is missing.")
        raise self.peek().error(self.complaint())
