"""`Dynamics`: what a kind of run must provide. The rest of `certify` knows no more of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from pbverify.certification.certificate import Assumption
from pbverify.certification.densities import Arrays, Space
from pbverify.certification.plan import Draw, Plan, Tuning, Widths
from pbverify.certification.task import Task

Course = TypeVar("Course")  # all that a kind of run works out from a plan, before any draw
Story = tuple[tuple[str, str], ...]  # labelled paragraphs


@dataclass(frozen=True)
class Ending:
    """The state of a run at one of its stopping times, with the volume term up to then.

    The prior term is log start(initial) - log prior(final). The caller works that out.
    """

    stop: float
    initial: Arrays
    final: Arrays
    volume: float
    # Earlier moments, for the plots: the time, the risk, the volume term, and each prior's term.
    points: Sequence[Sequence[float]] = ()
    readings: Mapping[str, float] = field(default_factory=dict)  # for the run's own `Account`
    ledger: Mapping[str, Any] = field(default_factory=dict)  # the volume term's parts, as JSON


@dataclass(frozen=True)
class Account:
    """The paragraphs and assumptions that a kind of run adds to its certificate."""

    route: str  # how the volume term was computed
    story: Story
    assumptions: tuple[Assumption, ...]  # all but injectivity and those about the data
    differences: tuple[Assumption, ...] = ()  # from the optimiser as its own library runs it
    comparisons: Mapping[str, float] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # of this kind of run alone


class Dynamics(ABC, Generic[Course]):
    """How one rule is trained on one task, and how its volume term is found.

    The constructor raises `InputError` for bad input. The methods raise `Refusal` where no bound
    can be given.
    """

    start: ClassVar[str]  # the value of the setting
    clock: ClassVar[str] = "steps"  # the setting that says when to stop

    task: Task
    space: Space
    hyper: Mapping[str, Any]  # the numbers and schedules that were given, over their defaults
    widths: Widths = Widths()
    opening: Story  # the rule, and what was derived from it
    formula: str | None = None

    @abstractmethod
    def admit(self) -> None:
        """Refuse what no settings could make certifiable."""

    @abstractmethod
    def tune(self, plan: Plan) -> Tuning:
        """Values for what the plan leaves out, from trial draws that the run never uses."""

    @abstractmethod
    def trial(self, plan: Plan, tuning: Tuning) -> Tuning:
        """Try the values on a trial draw, to fill in `stop` and `estimate` (inf on failure)."""

    @abstractmethod
    def prepare(self, plan: Plan) -> Course:
        """Work out what all the draws of a tuned plan share, such as the proof of injectivity."""

    @abstractmethod
    def run(self, course: Course, draw: Draw) -> Iterator[Ending]:
        """Train from one draw, and yield the run at each of the plan's stopping times."""

    @abstractmethod
    def losses(self, weights: np.ndarray) -> np.ndarray:
        """The certified loss on every row, in float64."""

    @abstractmethod
    def injectivity(self, course: Course | None, ending: Ending | None) -> Assumption:
        """The evidence that training is one-to-one. An early refusal has no course or ending."""

    @abstractmethod
    def account(self, course: Course, ending: Ending) -> Account: ...

    def ordered(self, course: Course, draws: list[Draw]) -> list[Draw]:
        """The draws, the most promising first."""
        return draws

    def unavoidable_nats(self, course: Course) -> float:
        """Roughly the least that the prior and volume terms can come to, for a warning."""
        return 0.0

    def remedy(self, course: Course, ending: Ending, cause: str) -> str | None:
        """Advice that only this kind of run can give, where `cause` makes a bound useless.

        The cause is "risk" or the name of a term.
        """
        return None
