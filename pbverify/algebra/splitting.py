"""The walk that splits a domain into cases by signs. Rules and inequalities both take it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

Part = TypeVar("Part")  # of the domain
Switch = TypeVar("Switch")  # a value whose sign decides a branch. Where it is zero is its *tie*
Subject = TypeVar("Subject")  # what is read


@dataclass
class Splitter(Generic[Part, Switch, Subject]):
    """The parts that it has yielded and those still pending always cover the parts added.

    That no longer holds once one of its functions has raised, as they do to limit the work.
    """

    # The subject under the signs known in a part, and a switch if one is still undecided.
    read: Callable[[Part, Subject], tuple[Subject, Switch | None]]
    # The signs that must be looked at, in order.
    signs: Callable[[Part, Switch], Sequence[int]]
    assume: Callable[[Part, Switch, int], Part]
    is_empty: Callable[[Part], bool | None]  # true only if that is certain
    # Parts that cover a tie. Without this, a tie is assumed like any other sign.
    solve: Callable[[Part, Switch], Iterable[Part]] | None = None
    pending: list[tuple[Part, Subject]] = field(default_factory=list, init=False)  # the next last

    def add(self, parts: Iterable[Part], subject: Subject) -> None:
        """Each is read after all that are pending."""
        for part in parts:
            self.pending.insert(0, (part, subject))

    def leaves(self, *start: tuple[Part, Subject]) -> Iterator[tuple[Part, Subject]]:
        """The parts in which no switch is undecided, depth first, each with its reading."""
        self.pending += start
        while self.pending:
            part, subject = self.pending.pop()
            if self.is_empty(part):
                continue
            subject, switch = self.read(part, subject)
            if switch is None:
                yield part, subject
                continue
            for sign in reversed(self.signs(part, switch)):
                if sign == 0 and self.solve:
                    self.add(self.solve(part, switch), subject)
                else:
                    self.pending.append((self.assume(part, switch, sign), subject))
