"""Equations with time indices, and pseudocode's loop, turned into statements that run in order.

A name such as x_{t+1} is a member of a sequence. Where the text computes that member from earlier
ones, the one before it is the state x, and any before that are the lags x_prev, x_prev2, ...
"""

import re
from dataclasses import dataclass, field, replace
from fractions import Fraction

from pbverify.errors import InputError
from pbverify.rules.elaborate import FUNCTIONS
from pbverify.rules.loops import counter_in, loop_body
from pbverify.rules.roles import MAX_STATE_VARIABLES, RESERVED, names_read
from pbverify.rules.syntax import Statement, Tree
from pbverify.rules.tokens import Token

MAX_STATEMENTS = 200

Key = tuple[str, Fraction]  # a sequence: its name, and whether it lives on whole or half steps


@dataclass(frozen=True)
class Timeless:
    statements: list[Statement]
    indexed: dict[str, str]  # what a formula means by each name with an index
    lags: frozenset[str]
    warnings: tuple[str, ...]
    letter: str | None = None  # that stands for time


@dataclass
class _Sequence:
    newest: Fraction  # the index, less t, of the member that is computed, or else of the one read
    is_computed: bool
    depth: int = 0  # how many earlier members are read
    names: list[str] = field(default_factory=list)  # of the state, and then of its lags
    copy: str | None = None  # holds the state's old value once it has been assigned


def without_time(statements: list[Statement]) -> Timeless:
    if len(statements) > MAX_STATEMENTS:
        raise InputError(f"a rule in a paper's notation may have {MAX_STATEMENTS} statements.")
    letter = _letter(statements)
    statements, letter, first = counter_in(loop_body(statements), letter)
    if letter is None:
        return Timeless(statements, {}, frozenset(), ())
    reader = _Reader(statements, letter)
    if first is None:  # the first step starts from the members with index 0
        first = max([0, *(1 - s.newest // 1 for s in reader.sequences.values() if s.depth)])
    statements, warnings = _with_clock(reader.plain_statements(), letter, first)
    if letter != "k" and any(token.text == "k" for token in _tokens(reader.steps)):
        warnings += (
            f"Time is {letter}, but k is the step number too. If it is a constant, rename it.",
        )
    lags = frozenset(name for s in reader.sequences.values() for name in s.names[1:])
    return Timeless(statements, reader.spellings(), lags, warnings, letter)


def without_index(name: str, letter: str | None) -> str:
    """The x of x_t, where `letter` or a usual one is the time."""
    return re.sub(rf"_[tkn{letter or ''}]$", "", name)


def _tokens(statements: list[Statement]) -> list[Token]:
    return [token for s in statements for token in (s.target, *names_read(s.value))]


def _letter(statements: list[Statement]) -> str | None:
    """The letter that stands for time."""
    indices = [(t, t.text.partition("{")[2]) for t in _tokens(statements) if "{" in t.text]
    shifted = [(token, index) for token, index in indices if len(index) > 2] or indices
    for token, index in indices if shifted else ():
        if index[0] != shifted[0][1][0]:
            raise token.error(f"time could be {shifted[0][1][0]} or {index[0]}. Use one letter.")
    return shifted[0][1][0] if shifted else None


def _with_clock(
    statements: list[Statement], letter: str, first: int
) -> tuple[list[Statement], tuple[str, ...]]:
    """With the letter as the step number, which is `first` at the first step."""
    token = next((t for t in _tokens(statements) if t.text == letter), None)
    if token is None or (letter, first) == ("k", 0):
        return statements, ()
    if own := next((s.target for s in statements if s.target.text == letter), None):
        raise own.error(f"{letter} is the time index, so it cannot be a variable too.")
    clock = _name(token, "k")
    if first:
        shift = Tree("number", replace(token, kind="number", text=str(abs(first))))
        clock = Tree("+" if first > 0 else "-", token, (clock, shift))
    if letter != "k":
        return [Statement("assign", token, clock), *statements], ()

    def change(tree: Tree) -> Tree:
        return clock if tree.op == "name" and tree.token.text == "k" else tree

    warning = (
        f"The text's k starts from {first}. In formulas k starts from 0, so the text's k is "
        f"k {'+' if first > 0 else '-'} {abs(first)} there."
    )
    return [replace(s, value=s.value and s.value.rewritten(change)) for s in statements], (warning,)


def _name(place: Token, text: str) -> Tree:
    return Tree("name", replace(place, kind="name", text=text))


def _assign(place: Token, target: str, source: str) -> Statement:
    return Statement("assign", replace(place, text=target), _name(place, source))


class _Reader:
    def __init__(self, statements: list[Statement], letter: str) -> None:
        self.letter = letter
        self.steps = [s for s in statements if s.kind in ("assign", "rate")]
        self.declarations = [s for s in statements if s.kind not in ("assign", "rate")]
        self.sequences: dict[Key, _Sequence] = {}
        self.places: dict[Key, Token] = {}
        for step in self.steps:
            self._note(step.target, is_target=True)
        self._drop_initial_values()
        for token in (token for step in self.steps for token in names_read(step.value)):
            self._note(token, is_target=False)
        self.taken = {token.text for token in _tokens(self.steps)}
        for key in self.sequences:
            self._christen(key)

    def member(self, token: Token) -> tuple[Key, Fraction] | None:
        """The sequence that a name belongs to, and its index less t."""
        t = self.letter
        if parts := re.fullmatch(rf"(.+)_(?:{t}|\{{{t}(.*)\}})", token.text):
            if not re.fullmatch(r"([-+]\d{1,3}(/[1-9]|\.\d+)?)?", parts[2] or ""):
                raise token.error(f"an index is {t} plus or minus a number, such as 1 or 1/2.")
            offset = Fraction(parts[2] or 0)
            return (parts[1], offset % 1), offset
        return None

    def _note(self, token: Token, is_target: bool) -> None:
        if (member := self.member(token)) is None:
            return
        key, offset = member
        sequence = self.sequences.setdefault(key, _Sequence(offset, is_target))
        first = self.places.setdefault(key, token)
        if is_target and offset != sequence.newest:
            raise token.error(f"one step cannot compute both {first.text} and {token.text}.")
        if sequence.is_computed and 0 <= sequence.newest - offset <= MAX_STATE_VARIABLES:
            sequence.depth = max(sequence.depth, int(sequence.newest - offset))
        elif offset != sequence.newest or any(
            other[0] == key[0] and other != key for other in self.sequences
        ):
            raise token.error(
                f"{token.text} is not computed by this step or kept from a recent one. Give it an "
                "equation, or another name if it is a hyperparameter of its own."
            )

    def _drop_initial_values(self) -> None:
        """Such as m_0 = 0. A formula is about any state, and a run has its own start."""
        read = {token.text for step in self.steps for token in names_read(step.value)}
        initial = {f"{name}{index}" for name, _ in self.sequences for index in ("_0", "0", "_1")}
        self.steps = [s for s in self.steps if s.target.text not in initial - read]

    def _christen(self, key: Key) -> None:
        (base, part), sequence = key, self.sequences[key]
        if sequence.depth and base in self.taken and base != self.letter:
            bare = next(token for token in _tokens(self.steps) if token.text == base)
            raise bare.error(
                f"'{base}' has an index elsewhere. Here it could be {self.places[key].text} or "
                f"{self.spelling(base, sequence.newest - 1)}. Write one of them."
            )
        name = f"{base}_half" if part and (base, 0) in self.sequences else base
        if name in (*RESERVED, *FUNCTIONS, self.letter) or name in self.taken:
            name = f"{name}_{self.letter}"
        lags = [f"{name}_prev{n if n > 1 else ''}" for n in range(1, sequence.depth)]
        sequence.names = [name, *map(self._fresh, lags)]
        self.taken.add(name)

    def _fresh(self, name: str) -> str:
        while name in self.taken or any(name == base for base, _ in self.sequences):
            name += "_"
        self.taken.add(name)
        return name

    def spelling(self, base: str, offset: Fraction) -> str:
        return f"{base}_{{{self.letter}{'+' * (offset > 0)}{offset or ''}}}"

    def spellings(self) -> dict[str, str]:
        found = {}
        for (base, _), sequence in self.sequences.items():
            names = [f"next({sequence.names[0]})"] * bool(sequence.depth) + sequence.names
            for back, name in enumerate(names):
                found[self.spelling(base, sequence.newest - back)] = name
                if sequence.newest == back:
                    found[f"{base}_{self.letter}"] = name
        return found

    def _in_order(self) -> list[Statement]:
        """With the equation of a sequence that is not state moved before its first use."""
        ordered: list[Statement] = []
        waiting = list(self.steps)

        def key_of(token: Token) -> Key | None:
            return (self.member(token) or (None,))[0]

        def place(step: Statement, is_moved: bool) -> None:
            waiting.remove(step)
            for token in names_read(step.value):
                key = key_of(token)
                if any(
                    key_of(s.target) == key if key else s.target.text == token.text for s in ordered
                ):
                    continue
                if key is None and is_moved and any(s.target.text == token.text for s in waiting):
                    raise step.target.error("this is used before its equation. Put the line first.")
                if key and not self.sequences[key].depth and key != key_of(step.target):
                    equation = next((s for s in waiting if key_of(s.target) == key), None)
                    if equation and key not in map(key_of, names_read(equation.value)):
                        place(equation, is_moved=True)
            ordered.append(step)

        while waiting:
            place(waiting[0], is_moved=False)
        return ordered

    def plain_statements(self) -> list[Statement]:
        assigned: dict[Key, int] = {}  # the position of each sequence's first equation

        def plain(tree: Tree) -> Tree:
            if tree.op != "name" or (member := self.member(tree.token)) is None:
                return tree
            sequence = self.sequences[member[0]]
            back, name = int(sequence.newest - member[1]), sequence.names[0]
            if back == 0 and sequence.depth and member[0] not in assigned:
                return Tree("call", replace(tree.token, text="next"), (_name(tree.token, name),))
            if back == 1 and member[0] in assigned:
                name = sequence.copy = sequence.copy or self._fresh(f"{name}_old")
            return _name(tree.token, sequence.names[back - 1] if back > 1 else name)

        steps: list[Statement] = []
        for step in self._in_order():
            assert step.value is not None
            step = replace(step, value=step.value.rewritten(plain))
            if member := self.member(step.target):
                assigned.setdefault(member[0], len(steps))
                name = self.sequences[member[0]].names[0]
                step = replace(step, target=replace(step.target, text=name))
            steps.append(step)
        for key in reversed(assigned):
            sequence, place = self.sequences[key], self.places[key]
            state, *lags = sequence.names
            if lags or sequence.copy:
                copy = sequence.copy or self._fresh(f"{state}_old")
                steps.insert(assigned[key], _assign(place, copy, state))
                steps += reversed([*map(_assign, [place] * len(lags), lags, [copy, *lags])])
        return [*self._plain_declarations(), *steps]

    def _plain_declarations(self) -> list[Statement]:
        """An index in a declaration or an assumption is dropped, and a lag is like its state."""

        def plain(tree: Tree) -> Tree:
            member = self.member(tree.token) if tree.op == "name" else None
            if member is None:
                return tree
            sequence = self.sequences.get(member[0])
            return _name(tree.token, sequence.names[0] if sequence else member[0][0])

        lags = {sequence.names[0]: sequence.names[1:] for sequence in self.sequences.values()}
        found = []
        for old in self.declarations:
            target = plain(Tree("name", old.target)).token
            found.append(
                replace(old, target=target, value=old.value and old.value.rewritten(plain))
            )
            if old.kind in ("state", "scalar"):
                found += [
                    Statement(old.kind, replace(target, text=n)) for n in lags.get(target.text, ())
                ]
        return found
